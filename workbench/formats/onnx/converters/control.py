"""`If` as `if`, and `Loop` and `Scan` as a local function that calls itself last."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto

from workbench.formats.onnx.converters.build import (
    Unsupported,
    call,
    dtype_of,
    inferred_list,
    ints,
    item,
    literal_list,
    moved_axis,
    reshaped,
    shape_of,
    size_of,
    tensor,
    typed,
    vector,
)
from workbench.formats.onnx.converters.registry import Body, NodeSite, converts
from workbench.formats.onnx.graphs import captured_names
from workbench.ir import (
    ANY,
    UNKNOWN_DTYPE,
    Atom,
    Call,
    Constant,
    Expr,
    Function,
    If,
    Let,
    TensorType,
    Tuple,
    TupleType,
    Type,
    Var,
    scalar_type,
    without_values,
)
from workbench.op.result_type import common_tensor_type

_LENGTH = -1
"""Among the values that a loop takes from outside, by name or by input number, the key of its trip count."""


def _covering(left: Type, right: Type) -> Type:
    if isinstance(left, TensorType) and isinstance(right, TensorType):
        if len({left.dtype, right.dtype} - {UNKNOWN_DTYPE}) > 1:
            raise Unsupported
        return common_tensor_type(left, right)
    if left != right:
        raise Unsupported
    return left


def _widened(value: Expr, wanted: Type) -> Expr:
    """Sizes that are not provably equal may turn out to differ, once the module is specialised."""
    if not isinstance(wanted, TensorType):
        return value
    axes = None if wanted.shape is None else [axis for axis, dim in enumerate(wanted.dims) if dim == ANY]
    return value if axes == [] else call("widen", value, axes=axes)


def _packed(values: Sequence[Expr]) -> Expr:
    return values[0] if len(values) == 1 else typed(Tuple(values))


def _unpacked(value: Expr, count: int) -> list[Expr]:
    return [value] if count == 1 else [item(value, index) for index in range(count)]


@converts("If")
def if_(condition: Expr, *, site: NodeSite, then_branch: GraphProto, else_branch: GraphProto) -> Sequence[Expr]:
    known = inferred_list(condition)
    taken = known and (then_branch if known[0] else else_branch)
    if taken and not site.is_users:
        return site.subgraph(taken, {}).outputs
    try:
        first, second = site.subgraph(then_branch, {}), site.subgraph(else_branch, {})
        pairs = zip(first.outputs, second.outputs, strict=True)
        types = [_covering(a.checked_type, b.checked_type) for a, b in pairs]
        if taken and any(getattr(each, "shape", ()) is None for each in types):
            raise Unsupported
    except Unsupported:
        if not taken:
            raise
        # Exporters test a rank or a size in order to choose the only branch that makes sense for it.
        return site.subgraph(taken, {}).outputs
    otherwise = second.keeping(_packed(list(map(_widened, second.outputs, types))))
    result_type = types[0] if len(types) == 1 else TupleType(types)
    chosen = If(reshaped(condition), first.keeping(_packed(first.outputs)), otherwise, known_type=result_type)
    return _unpacked(chosen, len(types))


@dataclass(frozen=True)
class _Iteration:
    """One iteration of a loop's body."""

    body: Body
    carried: Sequence[Expr]
    rows: Sequence[Expr]


def _recursion(
    site: NodeSite,
    outer: Mapping[Any, Expr],
    initial: Sequence[Expr],
    goes_on: Callable[[Mapping[Any, Expr], Expr, Sequence[Expr]], Expr],
    iterate: Callable[[Mapping[Any, Expr], Expr, Sequence[Expr]], _Iteration],
) -> list[Expr]:
    """The last carried values, and then the stack of each row that the iterations gave.

    The two functions get `outer` as it is named inside the loop, the index and the carried values.
    """
    # A shared node would run in every iteration if only the loop used it. A let keeps it outside.
    named = {
        key: value if isinstance(value, Atom) else Var("outer", known_type=value.known_type)
        for key, value in outer.items()
    }
    index, types = typed(Var("index", scalar_type("int64"))), [without_values(each.checked_type) for each in initial]
    while True:
        carried = [typed(Var("carried", each)) for each in types]
        step = iterate(named, index, carried)
        wider = [_covering(each, new.checked_type) for each, new in zip(types, step.carried, strict=True)]
        if wider == types:
            break
        types = wider
    empty = [_no_rows(row, site.params) for row in step.rows]
    starts = [call("rows.start", dtype=dtype_of(each)) for each in empty]
    stacks = [typed(Var("rows", each.known_type)) for each in starts]
    appended = [call("rows.append", *pair) for pair in zip(stacks, step.rows, strict=True)]
    loop, result = Var("loop"), _packed([*carried, *stacks])
    again = Call(loop, [call("add", index, 1), *step.carried, *appended], known_type=result.known_type)
    body = If(goes_on(named, index, carried), step.body.keeping(again), result)
    whole: Expr = Let(
        loop, Function([index, *carried, *stacks], body, result.known_type), Call(loop, [ints(0), *initial, *starts])
    )
    for key, variable in reversed(list(named.items())):
        if isinstance(variable, Var) and variable is not outer[key]:
            whole = Let(variable, outer[key], whole)
    results = _unpacked(whole.replace(known_type=result.known_type), len(carried) + len(stacks))
    stacked = (call("rows.stack", *pair) for pair in zip(results[len(carried) :], empty, strict=True))
    return [*results[: len(carried)], *stacked]


def _no_rows(row: Expr, params: Sequence[Var]) -> Expr:
    """An empty stack. Each size of a row is as its type says where the inputs tell it, and is otherwise unknown."""
    sizes: list[Expr | int] = [0]
    unknown = []
    for axis, dim in enumerate(tensor(row).dims, 1):
        shapes = ((param, getattr(param.known_type, "shape", None) or ()) for param in params)
        source = next((size_of(param, shape.index(dim)) for param, shape in shapes if dim in shape), None)
        if isinstance(dim, int) or (source and dim != ANY):
            sizes.append(dim if isinstance(dim, int) else source or 0)
        else:
            sizes.append(0)
            unknown.append(axis)
    shape, zero = vector(*sizes), Constant(np.zeros((), dtype_of(row)))
    known = literal_list(shape)
    empty = call("dyn.full", zero, shape) if known is None else Constant(np.zeros(known, dtype_of(row)))
    return call("widen", empty, axes=unknown) if unknown else empty


def _captured(site: NodeSite) -> dict[Any, Expr]:
    return {name: site.value(name) for name in captured_names(site.node)}


def _run_body(
    site: NodeSite, body: GraphProto, outer: Mapping[Any, Expr], args: Sequence[Expr], indices: Sequence[Expr]
) -> Body:
    captured = {name: value for name, value in outer.items() if isinstance(name, str)}
    bound = captured | {value.name: arg for value, arg in zip(body.input, args, strict=True)}
    return site.subgraph(body, bound, indices)


@converts("Loop", takes_any_type=True)
def loop(
    trips: Expr | None, condition: Expr | None = None, *initial: Expr, site: NodeSite, body: GraphProto
) -> list[Expr]:
    """Like ONNX Runtime, this stops when the body says so, even if the node has no condition of its own."""

    def goes_on(outer: Mapping[Any, Expr], index: Expr, carried: Sequence[Expr]) -> Expr:
        return call("logical_and", _is_before_the_end(outer, index, carried), carried[0]) if trips else carried[0]

    def iterate(outer: Mapping[Any, Expr], index: Expr, carried: Sequence[Expr]) -> _Iteration:
        # The body may declare the index and the condition as vectors of one.
        declared = [len(value.type.tensor_type.shape.dim) for value in body.input[:2]]
        scalars = [reshaped(each, *[1] * rank) for each, rank in zip((index, carried[0]), declared, strict=True)]
        imported = _run_body(site, body, outer, [*scalars, *carried[1:]], [index])
        going, *rest = imported.outputs
        return _Iteration(imported, [reshaped(going), *rest[: len(initial)]], rest[len(initial) :])

    outer = _captured(site) | ({_LENGTH: reshaped(trips)} if trips else {})
    first = reshaped(condition) if condition else Constant(np.array(True))
    return _recursion(site, outer, [first, *initial], goes_on, iterate)[1:]


@converts("Scan")
def scan(*inputs: Any, site: NodeSite, **attributes: Any) -> list[Expr]:
    if site.opset >= 9:
        return _scan(site, _captured(site), inputs, **attributes)
    # In opset 8 every input has a batch axis, and the first input gives each sequence its own length.
    lengths, *batched = inputs
    if lengths is not None:
        raise Unsupported
    attributes["scan_input_directions"] = attributes.pop("directions", ())

    def iterate(outer: Mapping[Any, Expr], index: Expr, carried: Sequence[Expr]) -> _Iteration:
        entries = [call("take", outer[number], index, axis=0, mode="fast") for number in range(len(batched))]
        captured = {name: value for name, value in outer.items() if isinstance(name, str)}
        return _Iteration(Body([], []), [], _scan(site, captured, entries, index, **attributes))

    outer = _captured(site) | dict(enumerate(batched)) | {_LENGTH: size_of(batched[0], 0)}
    return _recursion(site, outer, [], _is_before_the_end, iterate)


def _is_before_the_end(outer: Mapping[Any, Expr], index: Expr, carried: Sequence[Expr]) -> Expr:
    return call("less", index, outer[_LENGTH])


def _scan(
    site: NodeSite,
    captured: dict[Any, Expr],
    inputs: Sequence[Expr],
    *batch_index: Expr,
    body: GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Expr]:
    count = len(inputs) - num_scan_inputs
    axes = list(scan_input_axes or [0] * num_scan_inputs)
    scanned = [
        call("reverse", each, axis=axis) if backwards else each
        for each, axis, backwards in zip(inputs[count:], axes, scan_input_directions or [0] * len(axes), strict=True)
    ]

    def iterate(outer: Mapping[Any, Expr], index: Expr, carried: Sequence[Expr]) -> _Iteration:
        slices = [call("take", outer[number], index, axis=axis, mode="fast") for number, axis in enumerate(axes)]
        imported = _run_body(site, body, outer, [*carried, *slices], [*batch_index, index])
        return _Iteration(imported, imported.outputs[:count], imported.outputs[count:])

    length = size_of(scanned[0], axes[0])
    outer = captured | dict(enumerate(scanned)) | {_LENGTH: length}
    results = _recursion(site, outer, inputs[:count], _is_before_the_end, iterate)
    zeros = [0] * (len(results) - count)
    placing = zip(results[count:], scan_output_axes or zeros, scan_output_directions or zeros, strict=True)
    stacks = []
    for stack, axis, backwards in placing:
        # The stack's type does not say how many rows it has, and the input's does.
        stack = call("dyn.reshape", stack, vector(length, shape_of(stack, 1)), allowzero=True)
        stacks.append(moved_axis(call("reverse", stack, axis=0) if backwards else stack, 0, axis))
    return [*results[:count], *stacks]
