"""Relay's Python functions, where they differ from the operator that they call in arguments, defaults or result."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, Tuple, TupleWrapper, as_expr, const, get_op
from workbench.op.annotation import DEVICE_TYPES
from workbench.op.window import both_sides, per_axis

BUILDERS: dict[str, Callable[..., Any]] = {}


def _builds(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda fn: BUILDERS.setdefault(name, fn)


def _by_name(name: str, args: Sequence[Any], attrs: dict[str, Any]) -> dict[str, Any]:
    """The inputs and attributes of a call of this operator, whether they were given by position or by name."""
    op = get_op(name)
    names = [*op.definition.inputs, *(field.name for field in op.attrs_class.declared_fields)]
    if len(args) > len(names):
        raise WorkbenchError(f"{name} takes ({', '.join(names)})")
    return dict(zip(names, args, strict=False)) | attrs


def _spelling_out_windows(name: str, rank: int) -> Callable[..., Call]:
    """As in Relay, so that a built call equals a parsed one."""
    defaults = {"pool_size": 1} if "_pool" in name else {}

    def build(*args: Any, **attrs: Any) -> Call:
        call = get_op(name)(**defaults | _by_name(name, args, attrs))
        given = call.attrs.as_dict()
        for key in ("strides", "dilation", "pool_size", "kernel_size"):
            if given.get(key):
                given[key] = per_axis(given[key], rank, key)
        return call.replace(attrs={**given, "padding": both_sides(given["padding"], rank)})

    return build


for _rank in (1, 2, 3):
    for _name in (f"nn.conv{_rank}d", f"nn.conv{_rank}d_transpose", f"nn.max_pool{_rank}d", f"nn.avg_pool{_rank}d"):
        BUILDERS[_name] = _spelling_out_windows(_name, _rank)


def _reduce(name: str, /, *args: Any, **attrs: Any) -> Call:
    """As in Relay, an empty list of axes means all of them."""
    call = get_op(name)(*args, **attrs)
    return call.replace(attrs=call.attrs.replace(axis=None)) if call.attrs.axis == () else call


for _name in ("sum", "mean", "prod", "max", "min", "all", "any", "argmax", "argmin"):
    BUILDERS[_name] = partial(_reduce, _name)


@_builds("nn.batch_norm")
def batch_norm(*args: Any, **attrs: Any) -> TupleWrapper:
    """The normalised data, the mean and the variance."""
    return TupleWrapper(get_op("nn.batch_norm")(*args, **attrs), 3)


@_builds("nn.dropout")
def dropout(data: Expr, rate: float = 0.5) -> Expr:
    return get_op("nn.dropout")(data, rate)[0]


@_builds("nn.dropout_raw")
def dropout_raw(data: Expr, rate: float = 0.5) -> Expr:
    return get_op("nn.dropout")(data, rate)


@_builds("nn.batch_matmul")
def batch_matmul(
    tensor_a: Expr, tensor_b: Expr, out_dtype: str = "", transpose_a: bool = False, transpose_b: bool = True
) -> Expr:
    return get_op("nn.batch_matmul")(tensor_a, tensor_b, out_dtype, transpose_a, transpose_b)


@_builds("nn.leaky_relu")
def leaky_relu(data: Expr, alpha: float = 0.01) -> Expr:
    return get_op("nn.leaky_relu")(data, alpha)


@_builds("nn.pad")
def pad(data: Expr, pad_width: Any, pad_value: Any = 0, pad_mode: str = "constant") -> Expr:
    if isinstance(pad_width, Expr):
        return get_op("dyn.nn.pad")(data, pad_width, as_expr(pad_value, [data]), pad_mode)
    return get_op("nn.pad")(data, as_expr(pad_value, [data]), pad_width, pad_mode)


@_builds("split")
def split(data: Expr, indices_or_sections: int | Sequence[int], axis: int = 0) -> TupleWrapper:
    call = get_op("split")(data, indices_or_sections, axis)
    cuts = call.attrs.indices_or_sections
    return TupleWrapper(call, cuts if isinstance(cuts, int) else len(cuts) + 1)


@_builds("topk")
def topk(data: Expr, k: Any = 1, *args: Any, **attrs: Any) -> Expr | TupleWrapper:
    call = get_op("dyn.topk" if isinstance(k, Expr) else "topk")(data, k, *args, **attrs)
    return TupleWrapper(call, 2) if call.attrs.ret_type == "both" else call


@_builds("variance")
def variance(
    data: Expr,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
    with_mean: Expr | None = None,
) -> Expr:
    mean = with_mean or _reduce("mean", data, axis, True, exclude)
    return _reduce("variance", data, mean, axis, keepdims, exclude, unbiased)


@_builds("std")
def std(*args: Any, **attrs: Any) -> Expr:
    return get_op("sqrt")(variance(*args, **attrs))


@_builds("mean_variance")
def mean_variance(
    data: Expr, axis: Any = None, keepdims: bool = False, exclude: bool = False, unbiased: bool = False
) -> TupleWrapper:
    mean = _reduce("mean", data, axis, keepdims, exclude)
    return TupleWrapper(Tuple([mean, variance(data, axis, keepdims, exclude, unbiased, mean if keepdims else None)]), 2)


@_builds("mean_std")
def mean_std(data: Expr, axis: Any = None, keepdims: bool = False, exclude: bool = False) -> TupleWrapper:
    return TupleWrapper(Tuple([_reduce("mean", data, axis, keepdims, exclude), std(data, axis, keepdims, exclude)]), 2)


@_builds("logsumexp")
def logsumexp(data: Expr, axis: Any = None, keepdims: bool = False) -> Expr:
    peak = _reduce("max", data, axis, True)
    total = get_op("log")(_reduce("sum", get_op("exp")(data - peak), axis, True)) + peak
    return total if keepdims else get_op("squeeze")(total, peak.attrs.axis)


@_builds("gather")
def gather(data: Expr, axis: int, indices: Expr) -> Expr:
    return get_op("gather")(data, indices, axis)


@_builds("arange")
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: str = "float32") -> Expr:
    bounds = (0, start, step) if stop is None else (start, stop, step)
    return get_op("arange")(*(each if isinstance(each, Expr) else const(each, dtype) for each in bounds), dtype)


@_builds("reshape")
def reshape(data: Expr, newshape: Any, allowzero: bool = False) -> Expr:
    return get_op("dyn.reshape" if isinstance(newshape, Expr) else "reshape")(data, newshape, allowzero)


@_builds("broadcast_to")
def broadcast_to(data: Expr, shape: Any) -> Expr:
    return get_op("dyn.broadcast_to" if isinstance(shape, Expr) else "broadcast_to")(data, shape)


@_builds("tile")
def tile(data: Expr, reps: Any) -> Expr:
    return get_op("dyn.tile" if isinstance(reps, Expr) else "tile")(data, reps)


@_builds("full")
def full(fill_value: Any, shape: Any = (), dtype: str = "") -> Expr:
    return get_op("dyn.full" if isinstance(shape, Expr) else "full")(fill_value, shape, dtype)


@_builds("strided_slice")
def strided_slice(
    data: Expr, begin: Any, end: Any, strides: Any = None, axes: Sequence[int] | None = None, slice_mode: str = "end"
) -> Expr:
    bounds = (begin, end, [1] if strides is None else strides)
    name = "dyn.strided_slice" if any(isinstance(bound, Expr) for bound in bounds) else "strided_slice"
    return get_op(name)(data, *bounds, axes, slice_mode)


def _static_or_dynamic(name: str, *inputs: Any, computed: Any, **attrs: Any) -> Call:
    return get_op(f"dyn.{name}" if isinstance(computed, Expr) else name)(*inputs, computed, **attrs)


for _name in ("zeros", "ones"):
    BUILDERS[_name] = partial(
        lambda name, shape, dtype=None: _static_or_dynamic(name, computed=shape, dtype=dtype), _name
    )


@_builds("expand_dims")
def expand_dims(data: Expr, axis: Any, num_newaxis: int = 1) -> Expr:
    return _static_or_dynamic("expand_dims", data, computed=axis, num_newaxis=num_newaxis)


@_builds("one_hot")
def one_hot(indices: Expr, on_value: Any, off_value: Any, depth: Any = 1, axis: int = -1, dtype: str = "") -> Expr:
    return _static_or_dynamic("one_hot", indices, on_value, off_value, computed=depth, axis=axis, dtype=dtype)


@_builds("collapse_sum_to")
def collapse_sum_to(data: Expr, shape: Sequence[int]) -> Expr:
    return get_op("collapse_sum_to")(data, const(list(shape), "int32"), shape)


@_builds("squeeze")
def squeeze(data: Expr, axis: Any = None) -> Expr:
    return _static_or_dynamic("squeeze", data, computed=axis)


@_builds("image.resize2d")
def resize2d(*args: Any, **attrs: Any) -> Expr:
    given = {"rounding_method": ""} | _by_name("image.resize2d", args, attrs)
    if not any(isinstance(given.get(key), Expr) for key in ("size", "roi")):
        return get_op("image.resize2d")(**given)
    return get_op("dyn.image.resize2d")(sizes=given.pop("size"), region=given.pop("roi", None) or [0.0] * 4, **given)


@_builds("nn.upsampling")
def upsampling(data: Expr, scale_h: Any = 1.0, scale_w: Any = 1.0, *args: Any, **attrs: Any) -> Expr:
    is_dynamic = isinstance(scale_h, Expr) or isinstance(scale_w, Expr)
    return get_op("dyn.nn.upsampling" if is_dynamic else "nn.upsampling")(data, scale_h, scale_w, *args, **attrs)


def _cumulative(name: str, data: Expr, axis: Any = None, dtype: Any = None, exclusive: bool | None = None) -> Expr:
    return get_op(name)(data, axis, dtype, exclusive or False)


for _name in ("cumsum", "cumprod"):
    BUILDERS[_name] = partial(_cumulative, _name)


def _with_defaults(name: str, **defaults: Any) -> None:
    """For the inputs and attributes to which only Relay's Python function gives a default."""

    def build(*args: Any, **attrs: Any) -> Expr | TupleWrapper:
        op = get_op(name)
        built = _spelling_out_windows(name, 2) if "padding" in op.attrs_class.defaults else op
        call = built(**defaults | _by_name(name, args, attrs))
        count = _RESULT_COUNTS.get(name, lambda attrs: 0)(call.attrs)
        return TupleWrapper(call, count) if count else call

    BUILDERS[name] = build


_RESULT_COUNTS: dict[str, Callable[[Any], int]] = {
    "vision.get_valid_counts": lambda attrs: 3,
    "vision.non_max_suppression": lambda attrs: 2 * attrs.return_indices,
    "vision.all_class_non_max_suppression": lambda attrs: 2 if attrs.output_format == "onnx" else 3,
}
_with_defaults("nn.lrn", alpha=1e-5)
_with_defaults("vision.get_valid_counts")
_with_defaults("vision.non_max_suppression", max_output_size=-1, iou_threshold=0.5)
_with_defaults(
    "vision.all_class_non_max_suppression", max_output_boxes_per_class=-1, iou_threshold=-1.0, score_threshold=-1.0
)
_with_defaults("qnn.quantize", out_dtype="int8")
_with_defaults("qnn.requantize", out_dtype="int8")
_with_defaults("qnn.dequantize", out_dtype="float32")
_with_defaults("qnn.batch_matmul", out_dtype="int32", transpose_b=True)
_with_defaults("qnn.avg_pool2d")
for _name in ("qnn.conv2d", "qnn.conv2d_transpose", "qnn.dense"):
    _with_defaults(_name, out_dtype="int32")


@_builds("qnn.leaky_relu")
def qnn_leaky_relu(x: Expr, alpha: float, *args: Any, **inputs: Any) -> Expr:
    return get_op("qnn.leaky_relu")(x, *args, **inputs, alpha=alpha)


def _virtual_device(device: str) -> str:
    """`"cuda"` or `"cuda:1"` as TVM prints it. Any other name stays as it is."""
    name, _, index = device.partition(":")
    kind = next((number for number, each in DEVICE_TYPES.items() if each == name), None)
    return device if kind is None else f"VirtualDevice(device_type={kind}, virtual_device_id={index or 0})"


@_builds("on_device")
@_builds("annotation.on_device")
def on_device(body: Expr, device: str, constrain_result: bool = False, constrain_body: bool = True) -> Expr:
    return get_op("on_device")(body, _virtual_device(device), constrain_result, constrain_body)


@_builds("device_copy")
def device_copy(data: Expr, src_device: str, dst_device: str) -> Expr:
    return get_op("device_copy")(data, _virtual_device(src_device), _virtual_device(dst_device))
