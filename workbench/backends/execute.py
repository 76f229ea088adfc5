"""Running a partitioned module: the interpreter keeps control, and hands each region to its backend."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from workbench.analysis import infer_types
from workbench.analysis.cost import op_calls
from workbench.backends.backend import Backend
from workbench.backends.layout import HOST, BackendRegion, PartitionedModule, Transfer
from workbench.backends.report import RegionMismatch, Report
from workbench.errors import ExecutionError, LimitError
from workbench.interpreter import Interpreter
from workbench.interpreter.arguments import bind_arguments
from workbench.interpreter.probes import is_random
from workbench.interpreter.rounding import difference_beyond_rounding
from workbench.interpreter.values import Closure, Value, map_tensors, owned_result
from workbench.ir import Array, Function, IRModule, OpaqueType, TensorType, TupleType, Type
from workbench.wording import reason_of


@dataclass(eq=False)
class _PlacedTensor:
    """One value, and its copy on each backend that has needed it."""

    home: str
    copies: dict[str, Any]
    maker: BackendRegion | None = None
    type: Type | None = None


@dataclass
class _RunState:
    report: Report | None
    tolerance: float | None
    references: dict[BackendRegion, Interpreter] = field(default_factory=dict)


class CompiledHybrid:
    """A module whose regions have been compiled by their backends. Call it with `main`'s arguments."""

    def __init__(self, layout: PartitionedModule, backends: Mapping[str, Backend]) -> None:
        self.module, self.regions, self.transfers = layout.module, layout.regions, layout.transfers
        self._backends = backends
        self._constants: dict[int, _PlacedTensor] = {}
        self._current = threading.local()
        calls = {}
        for region in self.regions:
            with _blaming(region, "could not be compiled"):
                calls[region.function] = partial(self._run_region, region, region.backend.compile(_as_module(region)))
        self._host = _Host(self.module, calls, partial(self._on, HOST))

    def __call__(self, *args: Any, out: Any = None) -> Value:
        """The result. With `out`, an array or a tuple of them like the result, it is written there."""
        result = self._run(args, _RunState(None, None))
        if out is None:
            return owned_result(result)
        # A result may be an input, and `out` may be one too, so every copy is made before the first write.
        for source, target in list(_output_pairs(owned_result(result), out, "out")):
            np.copyto(target, source)
        return out

    def report(self, *args: Any) -> Report:
        """Run once, and give each region's time and each transfer that took place."""
        report = Report({region: [] for region in self.regions})
        report.result = owned_result(self._run(args, _RunState(report, None)))
        return report

    def check(self, *args: Any, tolerance: float = 1e-4) -> Value:
        """Run, repeating each region on the interpreter. Raises `RegionMismatch` at the first that disagrees.

        Each float may differ by `tolerance` times its own size and its neighbours', or by what rounding explains.
        """
        return owned_result(self._run(args, _RunState(None, tolerance)))

    def _run(self, args: tuple[Any, ...], run: _RunState) -> Value:
        self._current.run = run
        checked = tuple(bind_arguments(self.module, self.module["main"], args))
        inputs = map_tensors(checked, lambda array: _PlacedTensor(HOST, {HOST: _read_only(array)}))
        return map_tensors(self._host.call(self._host.function("main"), list(inputs)), partial(self._on, HOST))

    def _run_region(self, region: BackendRegion, compiled: Callable[..., Any], *args: Value) -> Value:
        run: _RunState = self._current.run
        tensors = [self._on(region.label, arg) for arg in args]
        ret_type = region.function.ret_type
        with _blaming(region, "failed"):
            start = time.perf_counter()
            result = compiled(*tensors)
            if run.report:
                run.report.seconds[region].append(time.perf_counter() - start)
            if isinstance(ret_type, TupleType) and (
                not isinstance(result, tuple | list) or len(result) != len(ret_type.fields)
            ):
                raise ExecutionError(f"it must give a tuple of {len(ret_type.fields)} tensors")

        def held(tensor: Any, type_: Type | None) -> _PlacedTensor:
            if isinstance(type_, OpaqueType):  # A sequence or a map is no tensor, so every backend gets it as it is.
                return _PlacedTensor(HOST, dict.fromkeys([HOST, *self._backends], tensor))
            return _PlacedTensor(region.label, {region.label: tensor}, region, type_)

        value = tuple(map(held, result, ret_type.fields)) if isinstance(ret_type, TupleType) else held(result, ret_type)
        if run.tolerance is not None:
            if region not in run.references:
                run.references[region] = Interpreter(_as_module(region))
            inputs = [self._on(HOST, arg) for arg in args]
            actual = map_tensors(value, partial(self._on, HOST))
            _check_region(region, run.references[region], inputs, actual, run.tolerance)
        return value

    def _on(self, label: str, value: Value) -> Any:
        """`value` as the backend with this label holds it. It is copied there the first time only."""
        if isinstance(value, np.ndarray):  # Only the module's constants are bare, so they stay for all calls.
            value = self._constants.setdefault(id(value), _PlacedTensor(HOST, {HOST: value}))
        if not isinstance(value, _PlacedTensor):
            return value
        if label not in value.copies:
            if HOST not in value.copies:
                value.copies[HOST] = self._fetch(value)
            array = value.copies[HOST]
            if label != HOST:
                value.copies[label] = self._backends[label].to_device(array)
            if report := self._current.run.report:
                report.transfers.append(Transfer(value.home, label, TensorType.of(array)))
        return value.copies[label]

    def _fetch(self, value: _PlacedTensor) -> Array:
        assert value.maker is not None
        with _blaming(value.maker, "failed"):
            array = np.asarray(value.maker.backend.to_host(value.copies[value.home]))
            if isinstance(value.type, TensorType) and not value.type.admits(array):
                raise RegionMismatch(value.maker, f"gave {array.dtype} of shape {array.shape}, not {value.type}")
        return _read_only(array)


class _Host(Interpreter):
    def __init__(
        self, module: IRModule, regions: Mapping[Function, Callable[..., Any]], fetch: Callable[[Value], Value]
    ) -> None:
        super().__init__(module)
        self._regions, self._fetch = regions, fetch

    def make_closure(self, closure: Closure) -> Value:
        # Writing out the checks of annotations rebuilds the functions that hold them.
        return self._regions.get(self._originals.get(closure.function, closure.function), closure)

    def condition(self, value: Value) -> Value:
        return self._fetch(value)


def _check_region(
    region: BackendRegion, reference: Interpreter, inputs: list[Value], actual: Value, tolerance: float
) -> None:
    if any(map(is_random, op_calls(region.function))):
        return
    expected = reference.run(inputs)
    if difference := difference_beyond_rounding(reference.module, inputs, expected, actual, tolerance):
        raise RegionMismatch(region, f"disagrees with the interpreter: {difference}", inputs, actual, expected)


def _as_module(region: BackendRegion) -> IRModule:
    return infer_types(IRModule.from_expr(region.function.replace(attrs=None)))


def _read_only(array: Array) -> Array:
    """Backends share host memory, so one that wrote to its input would corrupt the others, and the caller."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


@contextmanager
def _blaming(region: BackendRegion, verb: str) -> Iterator[None]:
    try:
        yield
    except RegionMismatch:
        raise
    except Exception as error:
        kind = LimitError if isinstance(error, LimitError) else ExecutionError
        raise kind(f"{region} {verb}: {reason_of(error)}") from error


def _output_pairs(result: Value, out: Any, name: str) -> Iterator[tuple[Array, Array]]:
    if isinstance(result, tuple):
        if not isinstance(out, tuple | list) or len(out) != len(result):
            raise ExecutionError(f"{name} must be a tuple of {len(result)}, as the result is")
        for index, pair in enumerate(zip(result, out, strict=True)):
            yield from _output_pairs(*pair, f"{name}[{index}]")
    elif not isinstance(result, np.ndarray):
        raise ExecutionError(f"{name} cannot hold a value of a data type")
    elif isinstance(out, np.ndarray) and out.flags.writeable and (out.dtype, out.shape) == (result.dtype, result.shape):
        yield result, out
    else:
        raise ExecutionError(f"{name} must be a writable array of {TensorType.of(result)}")
