import numpy as np

import workbench as wb
from workbench.backends import Backend


class Boxed(Backend):
    """Keeps its tensors in boxes, so that a missing transfer fails, and counts what it is asked to do."""

    name = "boxed"

    def __init__(self, ops=("add",), spoil=lambda result: result):
        self.ops, self.spoil = set(ops), spoil
        self.compilations, self.uploads = 0, []

    def supports(self, call):
        return call.op.name in self.ops

    def to_device(self, array):
        self.uploads.append(array)
        return [np.array(array)]

    def to_host(self, tensor):
        (array,) = tensor
        return array

    def compile(self, module):
        assert set(wb.analysis.op_counts(module)) <= self.ops
        self.compilations += 1

        def call(*tensors):
            result = wb.run(module, [self.to_host(tensor) for tensor in tensors], executor="interpreter")
            return tuple([self.spoil(each)] for each in result) if isinstance(result, tuple) else [self.spoil(result)]

        return call
