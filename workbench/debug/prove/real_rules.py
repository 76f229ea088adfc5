"""How sums, products and convolutions of floats are read as real algebra. They may add in any order."""

from typing import Any

from workbench.debug.prove.algebra import REAL
from workbench.debug.prove.layouts import Move, quotient, size_of
from workbench.debug.prove.products import Contraction, LinearAlgebra
from workbench.debug.prove.rules import OperatorCall, Rule, TypedTerm, reads, stretched, transposed
from workbench.debug.prove.terms import TensorTerm
from workbench.ir import Dim, TensorType
from workbench.op.dynamic import known_axes, reduction_attrs
from workbench.op.reductions import reduced_axes
from workbench.op.relations import with_dim
from workbench.op.window import SPATIAL_LETTERS, Window, layout_order, per_axis

REAL_RULES: dict[str, Rule] = {}


def _algebra(site: OperatorCall) -> LinearAlgebra:
    assert isinstance(site.terms, LinearAlgebra)
    return site.terms


@reads("sum", "mean", "dyn.reduce", table=REAL_RULES)
def _reduce(site: OperatorCall, data: TypedTerm, given: TypedTerm | None = None) -> TensorTerm | None:
    terms, attrs, rank = _algebra(site), site.attrs, len(data.shape)
    if given is None:
        kind, axes = site.name, reduced_axes(attrs.axis, attrs.exclude, rank)
    elif (listed := known_axes(given.type)) is not None and attrs.kind in ("sum", "mean"):
        kind, axes = attrs.kind, reduced_axes(reduction_attrs(listed, False, attrs.empty_is_all)["axis"], False, rank)
    else:
        return None
    rows = transposed(terms, data, [*(axis for axis in range(rank) if axis not in axes), *axes])
    count, width = site.result.size, size_of(tuple(data.shape[axis] for axis in axes))
    mean = terms.mean(rows.term, count, width)
    if kind == "mean":
        return mean
    if isinstance(width, int):
        return terms.scaled(mean, float(width))
    size = terms.pointwise("cast", [terms.sizes((width,), "int64")], ["int64", REAL])
    return terms.times(mean, terms.move(size, Move.broadcasting((), (count,))))


@reads("nn.dense", "nn.matmul", "nn.batch_matmul", "matmul", table=REAL_RULES)
def _matmul(site: OperatorCall, left: TypedTerm, right: TypedTerm) -> TensorTerm | None:
    terms = _algebra(site)

    def oriented(tensor: TypedTerm, is_transposed: bool) -> TypedTerm:
        rank = len(tensor.shape)
        return transposed(terms, tensor, [*range(rank - 2), rank - 1, rank - 2]) if is_transposed else tensor

    left = oriented(left, getattr(site.attrs, "transpose_a", False))
    right = oriented(right, getattr(site.attrs, "transpose_b", site.name == "nn.dense"))
    if isinstance(needed := right.shape[-min(len(right.shape), 2)], int):
        left = _sized(terms, left, len(left.shape) - 1, needed)
    *left_batch, rows, depth = (1,) * (2 - len(left.shape)) + left.shape
    *right_batch, its_depth, columns = right.shape + (1,) * (2 - len(right.shape))
    if depth != its_depth or getattr(site.attrs, "units", None) not in (None, columns):
        return None
    if size_of(tuple(right_batch)) == 1:
        how = Contraction.matmul(1, size_of((*left_batch, rows)), depth, columns)
        return terms.product(how, left.term, right.term)
    batch = site.result.dims[: max(len(left_batch), len(right_batch))]
    first = stretched(terms, left.term, (*left_batch, rows, depth), (*batch, rows, depth))
    second = stretched(terms, right.term, (*right_batch, depth, columns), (*batch, depth, columns))
    return first and second and terms.product(Contraction.matmul(size_of(batch), rows, depth, columns), first, second)


@reads(*(f"nn.conv{rank}d{suffix}" for rank in (1, 2, 3) for suffix in ("", "_transpose")), table=REAL_RULES)
def _convolution(site: OperatorCall, data: TypedTerm, weight: TypedTerm) -> TensorTerm | None:
    terms, attrs, is_transposed = _algebra(site), site.attrs, site.name.endswith("_transpose")
    letters, groups = SPATIAL_LETTERS[len(data.shape) - 2], attrs.groups
    data = transposed(terms, data, layout_order(attrs.data_layout, "NC" + letters))
    weight = transposed(terms, weight, layout_order(attrs.kernel_layout, ("IO" if is_transposed else "OI") + letters))
    if not weight.type.is_static:
        return None
    major, minor, *kernel = weight.type.concrete_shape
    depth, outputs = (major // groups, minor) if is_transposed else (minor, major // groups)
    if (groups == major != 1 and minor > 1 and not is_transposed) and data.shape[1] != groups * depth:
        return None  # It may be a depthwise weight with a multiplier, which its expansion reshapes.
    data = _sized(terms, data, 1, groups * depth)
    window = Window.of(kernel, attrs.strides, attrs.dilation, attrs.padding)
    padding = list(zip(window.before, window.after, strict=True))
    if is_transposed:
        extra = per_axis(attrs.output_padding, len(letters), "output_padding")
    else:
        data, extra = _without_zeros(terms, data, padding), None
    geometry = data.shape[2:], tuple(kernel), window.strides, window.dilation, tuple(padding), extra
    if not all(isinstance(size, int) for size in data.shape[2:]):
        terms.obligations.add(geometry)
    layout = attrs.out_layout or attrs.data_layout
    shape = [site.result.dims[axis] for axis in layout_order(layout, "NC" + letters)]
    spatial = [("S", data.shape[2:]), ("W", tuple(kernel)), ("T", tuple(shape[2:]))]
    sizes = (("b", shape[0]), ("g", groups), ("k", depth), ("n", outputs), *((a, size_of(b)) for a, b in spatial))
    is_padded = is_transposed or any(map(any, padding))
    how = Contraction(("bgkS", "gknW" if is_transposed else "gnkW", "bgnT"), sizes, geometry, is_padded)
    result = TypedTerm(terms.product(how, data.term, weight.term), TensorType(shape, site.result.dtype))
    return transposed(terms, result, layout_order("NC" + letters, layout)).term


def _sized(terms: LinearAlgebra, data: TypedTerm, axis: int, size: int) -> TypedTerm:
    """`data`, for an operator that fails unless `axis` has this size."""
    if data.shape[axis] == size:
        return data
    terms.obligations.add(("equal", data.shape[axis], size))
    shape = tuple(with_dim(data.shape, axis, size))
    term = terms.make("opaque", ("sized", data.shape, shape), [data.term], REAL, size_of(shape))
    return TypedTerm(term, TensorType(shape, data.type.dtype))


def _without_zeros(terms: LinearAlgebra, data: TypedTerm, padding: list[tuple[int, int]]) -> TypedTerm:
    """`data` less the zeros that were joined to its image, which are added to `padding`."""
    term, shape = data.term, list(data.shape)
    for axis in range(2, len(shape)):
        outer = size_of(tuple(shape[:axis]))
        if (term.kind, term.head) != ("join", outer):
            continue
        slab: Dim = size_of((outer, *shape[axis + 1 :]))
        parts, added = list(term.args), [0, 0]
        for end in (0, -1):
            width: Any = quotient(parts[end].size, slab)
            if len(parts) > 1 and parts[end].number == 0 and isinstance(width, int):
                added[end] = width
                del parts[end]
        term, shape[axis] = terms.join(outer, parts), shape[axis] - sum(added)
        padding[axis - 2] = padding[axis - 2][0] + added[0], padding[axis - 2][1] + added[1]
    return TypedTerm(term, TensorType(shape, data.type.dtype))
