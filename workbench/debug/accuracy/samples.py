"""The user's data, read once and a sample at a time, and kept on disk if there is much of it."""

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from workbench.errors import ExecutionError, WorkbenchError
from workbench.formats.tensors import read_tensors, sample_paths
from workbench.interpreter.arguments import Inputs, bind_arguments
from workbench.interpreter.values import Value
from workbench.ir import UNKNOWN_DTYPE, Array, IRModule, TensorType, Var
from workbench.limits import MIB

Data: TypeAlias = Iterable[Any] | Mapping[str, Any] | str | os.PathLike[str]
"""Samples, each a dict of inputs by name, a list of them in order, or a path. Or else one dict or one path."""
_HELD_IN_MEMORY = 64 * MIB


class DataSample(NamedTuple):
    inputs: dict[str, Value]
    expected: tuple[Value, ...]
    """The outputs of `before`."""


class SampleStore:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_HELD_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts: list[int] = []
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> DataSample:
        with self._lock:
            self._file.seek(self._starts[index])
            sample: DataSample = pickle.load(self._file)
        return sample

    def append(self, sample: DataSample) -> None:
        self._starts.append(self._file.seek(0, os.SEEK_END))
        pickle.dump(sample, self._file, pickle.HIGHEST_PROTOCOL)


def read_data(module: IRModule, data: Data) -> Iterator[dict[str, Value]]:
    """Each sample, checked against the module's parameters. An error says which sample is at fault."""
    main = module["main"]
    names = [param.name_hint for param in main.params]
    for place, inputs in _located(main.params, data):
        try:
            yield dict(zip(names, bind_arguments(module, main, inputs), strict=True))
        except ExecutionError as error:
            raise WorkbenchError(f"{place}: {error}") from error


def _located(params: Sequence[Var], data: Data) -> Iterator[tuple[str, Inputs]]:
    if not isinstance(data, Iterable | os.PathLike):
        raise WorkbenchError(f"the data is an iterable of samples, or a path, not a {type(data).__name__}")
    for number, each in enumerate([data] if isinstance(data, str | os.PathLike | Mapping) else data):
        if not isinstance(each, str | os.PathLike):
            is_only_input = len(params) == 1 and hasattr(each, "__array__")
            yield f"sample {number}", [each] if is_only_input else each
            continue
        for path in sample_paths(each):
            arrays = read_tensors(path, [param.name_hint for param in params])
            yield from ((str(path), sample) for sample in _unstacked(params, arrays))


def _unstacked(params: Sequence[Var], arrays: dict[str, Array]) -> list[dict[str, Array]]:
    """A file may hold many samples: along a first axis of their own, or as a batch where the program takes one."""
    types = {param.name_hint: param.checked_type for param in params}

    def suits(sample: dict[str, Array]) -> bool:
        wanted = ((types.get(name), array) for name, array in sample.items())
        return all(isinstance(t, TensorType) and TensorType(t.shape, UNKNOWN_DTYPE).admits(x) for t, x in wanted)

    counts = {array.shape[:1] for array in arrays.values()}
    if not suits(arrays) and len(counts) == 1 and any(count := counts.pop()):
        for places in (range(count[0]), [slice(at, at + 1) for at in range(count[0])]):
            samples = [{name: np.asarray(array[place]) for name, array in arrays.items()} for place in places]
            if suits(samples[0]):
                return samples
    return [arrays]
