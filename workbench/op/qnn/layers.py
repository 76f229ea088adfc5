"""Quantised convolutions, matrix products and pools. A product ignores its scales, as in TVM."""

from typing import Any

from workbench.ir import Attrs, Dim, DType, Expr, Fusion, Ints, TensorType, get_op
from workbench.op.convolution import plain_weight
from workbench.op.expansion import call, cast, define, type_of
from workbench.op.qnn.conversion import centred, saturated
from workbench.op.qnn.elementwise import requantized_to_int32


def _costing_as(name: str) -> dict[str, Any]:
    def flops(attrs: Attrs, result: TensorType, data: TensorType, weight: TensorType, *rest: TensorType) -> Dim:
        counted: Any = get_op(name).definition.flops
        return counted(attrs, result, data, weight)  # type: ignore[no-any-return]

    return {"fusion": Fusion.OUT_ELEMENTWISE_FUSABLE, "flops": flops}


def _accumulator(out_dtype: str | None) -> str:
    return "int64" if out_dtype == "int64" else "int32"


def _convolved(name: str, given: dict[str, Any]) -> Expr:
    attrs = {key: value for key, value in given.items() if not isinstance(value, Expr) and key != "out_dtype"}
    data, weight, dtype = given["data"], given["weight"], _accumulator(given["out_dtype"])
    if name == "nn.conv2d":
        weight = plain_weight(get_op(name).attrs_class.make(**attrs), data, weight)
    # The padding is added after the zero point is taken away, so it stands for a real zero.
    data = centred(data, given["input_zero_point"], attrs["data_layout"].find("C"), dtype)
    weight = centred(weight, given["kernel_zero_point"], attrs["kernel_layout"].find("O"), dtype)
    return cast(call(name, data, weight, **attrs), given["out_dtype"] or dtype)


@define("qnn.conv2d", **_costing_as("nn.conv2d"))
def conv2d(
    data: Expr,
    weight: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    *,
    kernel_size: Ints | None = None,
    channels: int | None = None,
    strides: Ints = (1, 1),
    padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: DType | None = None,
) -> Expr:
    return _convolved("nn.conv2d", locals())


@define("qnn.conv2d_transpose", **_costing_as("nn.conv2d_transpose"))
def conv2d_transpose(
    data: Expr,
    weight: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    *,
    strides: Ints = (1, 1),
    padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Ints | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "IOHW",
    out_layout: str = "",
    output_padding: Ints = (0, 0),
    out_dtype: DType | None = None,
) -> Expr:
    return _convolved("nn.conv2d_transpose", locals())


@define("qnn.dense", **_costing_as("nn.dense"))
def dense(
    data: Expr,
    weight: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    *,
    units: int | None = None,
    out_dtype: DType | None = None,
) -> Expr:
    dtype = _accumulator(out_dtype)
    operands = centred(data, input_zero_point, -1, dtype), centred(weight, kernel_zero_point, 0, dtype)
    return cast(call("nn.dense", *operands, units=units), out_dtype or dtype)


@define("qnn.batch_matmul", **_costing_as("nn.batch_matmul"))
def batch_matmul(
    x: Expr,
    y: Expr,
    x_zero_point: Expr,
    y_zero_point: Expr,
    x_scale: Expr,
    y_scale: Expr,
    *,
    out_dtype: DType | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Expr:
    dtype = _accumulator(out_dtype)
    operands = centred(x, x_zero_point, -1, dtype), centred(y, y_zero_point, -1, dtype)
    return cast(
        call("nn.batch_matmul", *operands, transpose_a=transpose_a, transpose_b=transpose_b), out_dtype or dtype
    )


@define("qnn.avg_pool2d", fusion=Fusion.OUT_ELEMENTWISE_FUSABLE)
def avg_pool2d(
    data: Expr,
    input_scale: Expr,
    input_zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    *,
    pool_size: Ints,
    strides: Ints = (1, 1),
    padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: str = "NCHW",
    out_layout: str = "",
) -> Expr:
    attrs = {name: value for name, value in locals().items() if not isinstance(value, Expr)}
    steps = requantized_to_int32(data, input_scale, input_zero_point, output_scale, output_zero_point)
    return saturated(call("nn.avg_pool2d", steps, **attrs), type_of(data).dtype)
