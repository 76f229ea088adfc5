"""What a program's text says about the dynamic sizes that are worth trying."""

from collections.abc import Sequence

from workbench.debug.flow import Flow
from workbench.ir import (
    Call,
    Op,
    RelationError,
    SymbolicDim,
    TensorType,
    Type,
    dim_names,
    map_leaves,
    substitute_dim,
    tensor_types,
)
from workbench.op.result_type import result_type

_LENGTHS_WORTH_TRYING = range(5, 4098)  # Less is tried anyway, and more usually means "to the end".
_ACCOMMODATING = 20_160  # Larger than any window, and a multiple of the usual strides.


def find_lengths(flows: Sequence[Flow]) -> list[int]:
    """The sizes at which the programs' slices of dynamic axes begin to cut, the smallest first."""
    found: set[int] = set()
    for node in (node for flow in flows for node in flow.nodes):
        if not (isinstance(node, Call) and node.op_name == "strided_slice"):
            continue
        if isinstance(data := node.args[0].checked_type, TensorType) and data.shape:
            for axis, *bounds in zip(
                node.attrs.axes or range(data.rank), node.attrs.begin, node.attrs.end, strict=False
            ):
                found.update(abs(bound) + 1 for bound in bounds if not isinstance(data.dims[axis], int))
    return sorted(length for length in found if length in _LENGTHS_WORTH_TRYING)


def find_forced_sizes(flow: Flow) -> dict[str, int]:
    """Named sizes that some call accepts at one value only, as a convolution does its input's channels."""
    forced: dict[str, int] = {}
    for node in flow.nodes:
        if not (isinstance(node, Call) and isinstance(node.op, Op)) or node.op_name == "opaque":
            continue
        tensors = [each for expr in (*node.args, node) for each in tensor_types(expr.checked_type) or ()]
        dims = [dim for each in tensors for dim in each.shape or ()]
        known = sorted({dim for dim in dims if isinstance(dim, int)}, reverse=True)
        candidates = [*known, *(size * getattr(node.attrs, "groups", 1) for size in known)]
        for name in sorted({name for dim in dims if isinstance(dim, SymbolicDim) for name in dim_names(dim)}):
            if name in forced or _accepts(node, {**forced, name: _ACCOMMODATING}):
                continue
            if not all(_accepts(node, {**forced, name: size}) for size in (2, 3)):  # Or it only has an upper limit.
                forced.update([(name, size) for size in candidates if _accepts(node, {**forced, name: size})][:1])
    return forced


def _accepts(call: Call, sizes: dict[str, int]) -> bool:
    def sized(leaf: Type) -> Type:
        if not isinstance(leaf, TensorType) or leaf.shape is None or leaf.is_static:
            return leaf
        return TensorType([substitute_dim(dim, sizes) for dim in leaf.dims], leaf.dtype)

    assert isinstance(call.op, Op)
    try:
        result_type(call.op, call.attrs, [map_leaves(arg.checked_type, sized) for arg in call.args])
    except RelationError:
        return False
    return True
