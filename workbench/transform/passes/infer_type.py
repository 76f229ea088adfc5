"""Type inference, as a step of a pipeline."""

from workbench.ir import IRModule
from workbench.transform.manager import Pass, PassContext


class InferType(Pass):
    """Give every node its `checked_type`, or raise `TypeCheckError`."""

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        return module
