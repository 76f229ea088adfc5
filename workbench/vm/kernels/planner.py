"""From a typed call to the launches that compute it."""

import itertools
from collections.abc import Hashable, Iterator
from typing import Any

from workbench.interpreter.values import flattened
from workbench.ir import (
    DTYPES,
    Call,
    Constant,
    Expr,
    Function,
    Op,
    TensorType,
    Tuple,
    TupleGetItem,
    Type,
    nest,
    post_order,
    tensor_types,
)
from workbench.op.result_type import contents_key
from workbench.vm.kernels.codegen import jit
from workbench.vm.kernels.lazy import LazyGraph
from workbench.vm.kernels.operators import LOWERINGS, LoweringSite
from workbench.vm.kernels.operators.registry import require
from workbench.vm.kernels.schedule import SMALLEST_WEIGHT, LaunchSchedule, NoKernel
from workbench.vm.kernels.sinks import Sink
from workbench.vm.kernels.views import View
from workbench.vm.plan import Kernel, Plan, Pointer, Space
from workbench.vm.target import current_target

_HIGHEST_RANK = 16  # Lowerings double a rank at most, and NumPy broadcasts up to 32 axes.
_INDEXING = (
    "take",
    "gather",
    "gather_nd",
    "scatter_elements",
    "scatter_nd",
)  # These check their indices even when they have no result.


class Planner:
    """Plans calls for a machine with this many threads. Their kernels can run once `link` has been called."""

    def __init__(self, threads: int = 1) -> None:
        self._threads = threads
        self._target = current_target()
        self._unlinked: dict[str, Kernel] = {}

    def plan(self, call: Call) -> Plan | None:
        """None if the kernels do not cover this operator or fused function, with these attributes and dtypes."""
        kernels = dict(self._unlinked)
        try:
            plan = _plan(call, LazyGraph(LaunchSchedule(self._target, self._threads, kernels, _constant_inputs(call))))
        except NoKernel:
            return None
        self._unlinked = kernels
        return plan

    def link(self) -> None:
        """Load or compile the kernels of all plans so far."""
        jit.link(self._unlinked, self._target)
        self._unlinked = {}


def structure_of(call: Call) -> Hashable:
    """Equal for calls that compute the same from their arguments, and so share a plan if the types are the same.

    A plan with `packed_inputs` is the exception, since it may hold one call's `constant_weights`.
    """
    contents = repr([contents_key(each.checked_type) for each in (*call.args, call)])  # As text, 0.0 is not -0.0.
    if not isinstance(call.op, Function):
        return call.op, call.attrs, contents
    places: dict[Any, int] = {param: index for index, param in enumerate(call.op.params)}
    steps: list[Any] = []
    for term in post_order(call.op.body, stop_at=places):
        if term not in places:
            own = (
                (term.op, term.attrs)
                if isinstance(term, Call)
                else getattr(term, "index", isinstance(term, Tuple) or term)
            )
            steps.append((type(term), own, *(places[child] for child in term.children())))
            places[term] = len(places)
    return tuple(steps), places[call.op.body], contents


def constant_weights(call: Call) -> tuple[Constant | None, ...]:
    return tuple(
        each if isinstance(each, Constant) and each.data.nbytes >= SMALLEST_WEIGHT else None for each in call.args
    )


def _constant_inputs(call: Call) -> dict[int, Constant]:
    numbers = itertools.accumulate((len(_tensor_types(each.checked_type)) for each in call.args), initial=0)
    return {number: weight for number, weight in zip(numbers, constant_weights(call), strict=False) if weight}


def _plan(call: Call, graph: LazyGraph) -> Plan:
    numbers = itertools.count()
    arguments = [_bind(argument.checked_type, numbers) for argument in call.args]
    if isinstance(call.op, Function):
        result, names = _evaluate(graph, call, call.op, arguments)
        name = "+".join(dict.fromkeys(names)) or "identity"
    else:
        result, name = _lower(graph, call, arguments, [_contents(argument) for argument in call.args]), str(call.op)
    if _is_reshape_of(result, arguments):
        graph.check_unused()
        if not graph.schedule.finish(name).launches:
            return Plan(name, view_of=result.pointer.index)
    for index, (tensor, type_) in enumerate(zip(flattened(result), _tensor_types(call.checked_type), strict=True)):
        graph.feed(tensor, Sink.plain(View.dense(Pointer(Space.OUTPUT, index), type_.dtype, type_.concrete_shape)))
    graph.check_unused()
    return graph.schedule.finish(name)


def _evaluate(graph: LazyGraph, call: Call, function: Function, arguments: list[Any]) -> tuple[Any, list[str]]:
    """The lazy result of a fused function, and the names of its operators."""
    values: dict[Any, Any] = dict(zip(function.params, arguments, strict=True))
    passed: dict[Expr, Expr] = dict(zip(function.params, call.args, strict=True))
    names = []
    for expr in post_order(function.body):
        if isinstance(expr, Call):
            contents = [_contents(passed.get(argument, argument)) for argument in expr.args]
            values[expr] = _lower(graph, expr, [values[argument] for argument in expr.args], contents)
            names.append(str(expr.op))
        elif isinstance(expr, Constant):
            values[expr] = graph.schedule.table(expr.data, expr.data.dtype.name)
        elif isinstance(expr, Tuple):
            values[expr] = tuple(values[field] for field in expr.fields)
        elif isinstance(expr, TupleGetItem):
            values[expr] = values[expr.tuple_value][expr.index]
        else:
            require(isinstance(expr, Op) or expr in values)
    return values[function.body], names


def _lower(graph: LazyGraph, call: Call, arguments: list[Any], contents: list[tuple[Any, ...] | None]) -> Any:
    name, types = call.op_name or "", _tensor_types(call.known_type)
    require(name in LOWERINGS and types)
    # With unknown bounds or sizes, only the reference can check that they give the result's shape.
    require(not name.startswith("dyn.") or None not in contents[1:])
    shapes = [type_.concrete_shape for type_ in types]
    if 0 in shapes[0] and isinstance(call.known_type, TensorType):
        require(name not in _INDEXING or 0 in arguments[1].shape)
        return graph.schedule.scratch(types[0].dtype, shapes[0])
    result = LOWERINGS[name](LoweringSite(graph, name, call.attrs, shapes, types[0].dtype, contents), *arguments)
    # Raw pointers are about to be trusted with these shapes.
    require([(each.shape, each.dtype) for each in flattened(result)] == [(each.shape, each.dtype) for each in types])
    return result


def _contents(expr: Expr) -> tuple[Any, ...] | None:
    value = getattr(expr.known_type, "value", None)
    return value if value is not None and all(isinstance(item, int | float) for item in value) else None


def _bind(type_: Type, numbers: Iterator[int]) -> Any:
    tensors = _tensor_types(type_)
    views = [View.dense(Pointer(Space.INPUT, next(numbers)), each.dtype, each.concrete_shape) for each in tensors]
    return nest(type_, iter(views))


def _tensor_types(type_: Type | None) -> list[TensorType]:
    tensors = tensor_types(type_) if type_ else None
    if tensors is None or not all(each.is_static and each.rank <= _HIGHEST_RANK for each in tensors):
        raise NoKernel
    require(all(each.dtype in DTYPES for each in tensors))  # bfloat16, int4, strings and so on are left to NumPy.
    return tensors


def _is_reshape_of(result: Any, arguments: list[Any]) -> bool:
    if not (isinstance(result, View) and result.is_dense):
        return False
    inputs = [leaf for leaf in flattened(tuple(arguments)) if isinstance(leaf, View)]
    return any((each.pointer, each.size) == (result.pointer, result.size) for each in inputs)
