"""Every operator of the table exports, and ONNX Runtime then gives the interpreter's result."""

import numpy as np
import pytest

import workbench as wb
from tests.formats.onnx.support import assert_exports, exported, ints, judge, noise
from workbench.formats.onnx.exporters import EXPORTERS
from workbench.ir import DTYPES, Fusion, RelationError
from workbench.op.result_type import result_type

F = np.float32
X, IMAGE, NHWC, CHANNELS = noise(2, 3, 4), noise(2, 4, 6, 7), noise(2, 6, 7, 4), noise(4)
WHOLE = noise(2, 3, 4, dtype="int32")
NORMS = [CHANNELS, noise(4, seed=1)]
CASES = []


def case(name, *inputs, **attrs):
    CASES.append(pytest.param(name, inputs, attrs, id=f"{name}-{len(CASES)}"))


case("cast", X * 9, dtype="int16")
case("cast_like", X * 9, WHOLE)
case("reinterpret", X, dtype="int32")
case("reinterpret", WHOLE, dtype="uint32")
case("clip", X, a_min=-0.5, a_max=np.inf)
case("clip", X, a_min=1, a_max=-1)
case("clip", WHOLE.astype("int8"), a_min=-5.5, a_max=300)
case("where", WHOLE, X, CHANNELS)
case("where", WHOLE > 0, WHOLE > 9, WHOLE < -9)
case("widen", X, axes=[1])
case("det", noise(2, 3, 3))
for name in ("zeros", "ones"):
    case(name, shape=[2, 0, 3], dtype="int8")
case("full", F(2.5), shape=[2, 3], dtype="int32")
case("dyn.full", F(2.5), ints(2, 3).astype("int32"))
case("full_like", WHOLE, F(2.5))
case("broadcast_to", CHANNELS, shape=[2, 4])
case("broadcast_to_like", CHANNELS, X)
case("dyn.broadcast_to", CHANNELS, ints(2, 4))
case("dyn.expand", X, ints(5, 1, 1, 4))
for reps in ([2], [2, 1, 3, 1]):
    case("tile", X, reps=reps)
    case("dyn.tile", X, ints(*reps))
case("repeat", X, repeats=2, axis=-2)
case("arange", F(1), F(3), F(0.5))
case("arange", np.int8(9), np.int8(-3), np.int8(-2), dtype="float32")
case("one_hot", ints(0, -1, 2, 7).reshape(2, 2), F(3), F(-1), depth=3, axis=1)
for newshape in ([0, -1], [-2], [-3, -4, 2, -1], [4, 6]):
    case("reshape", X, newshape=newshape)
case("reshape", noise(2, 0, 3), newshape=[0, 5], allowzero=True)
case("dyn.reshape", X, ints(0, -1))
case("reshape_like", X, noise(6, 4))
case("reshape_like", X, noise(9, 6, 2), lhs_begin=1, rhs_begin=1)
case("nn.batch_flatten", X)
case("expand_dims", X, axis=-2, num_newaxis=2)
case("squeeze", noise(1, 3, 1), axis=[-1])
case("squeeze", noise(1, 3, 1))
case("dyn.squeeze", noise(1, 3, 1), ints(2))
case("dyn.unsqueeze", X, ints(-1, 0))
case("transpose", X)
case("transpose", X, axes=[-1, 0, 1])
case("reverse", X, axis=-1)
case("concatenate", (X, noise(2, 1, 4)), axis=1)
case("stack", (X, X + 1), axis=-2)
for cuts in (2, [1, 1, 3], 1):
    case("split", X, indices_or_sections=cuts, axis=2)
case("layout_transform", IMAGE, src_layout="NCHW", dst_layout="NHWC")
case("layout_transform", noise(2, 2, 3, 3, 4), src_layout="NCHW4c", dst_layout="NHWC2c")
case("shape_of", X)
case("strided_slice", X, begin=[1, -1], end=[2, -9], strides=[1, -2])
case("strided_slice", X, begin=[-3], end=[3], axes=[-1], slice_mode="size")
case("strided_slice", X, begin=[1], end=[2**40], strides=[-1], axes=[2])
case("dyn.strided_slice", X, ints(1, -3), ints(3, 9), ints(1), axes=[1, 2])
case("dyn.strided_slice", X, ints(1, -2, 0), ints(-1, 2, 3), ints(1, 1, 1), slice_mode="size")
for mode in ("clip", "wrap"):
    case("take", X, ints(-5, 1, 9), axis=1, mode=mode)
case("take", X, ints(-1, 20).astype("int8"), mode="fast")
case("take", IMAGE, ints(0, 5, -1, 2, 1, 1).reshape(2, 3), axis=2, batch_dims=1, mode="fast")
case("gather", X, ints(0, -1, 2, 1).reshape(2, 1, 2), axis=1)
case("gather_nd", X, ints(0, 2, -1, 3).reshape(2, 2), batch_dims=1)
for combination in ("update", "add", "mul", "max", "min"):
    case("scatter_elements", X, ints(0, -1, 2, 1).reshape(2, 1, 2), noise(2, 1, 2), axis=2, reduction=combination)
    case("scatter_nd", X, ints(0, 1, -1, 2).reshape(2, 2), noise(2, 4), mode=combination)
case("argwhere", WHOLE % 2)
case("argwhere", F(1))
for mode in ("constant", "edge", "reflect", "wrap"):
    case("nn.pad", X, F(7), pad_width=[[0, 0], [2, -1], [-1, 3]], pad_mode=mode)
    case("dyn.nn.pad", X, ints(0, 0, 2, 1, 0, 3).reshape(3, 2), F(7), pad_mode=mode)
case("trilu", X, np.int32(-1), upper=False)
case("reverse_sequence", X, ints(4, 1, 2), seq_axis=2, batch_axis=1)
case("distinct", ints(2, 1, 1, 3, 2).reshape(5, 1), sorted=False)
case("argsort", WHOLE % 3, axis=1, is_ascend=False)
case("topk", X, k=9)
case("topk", WHOLE % 3, k=2, axis=1, is_ascend=True, ret_type="indices")
for name in ("sum", "mean", "prod", "max", "min", "argmax", "argmin"):
    case(name, X, axis=[-1], keepdims=True)
    case(name, (WHOLE % 7 - 3).astype("int16"), axis=[1], exclude=True)
    case(name, X)
for name in ("all", "any", "max"):
    case(name, X > -1, axis=[0, 1])
    case(name, noise(0, 2) > 0, axis=[0])
case("dyn.reduce", X, ints(0, -1), kind="max")
case("variance", X, noise(2, 1, 4), axis=[1], unbiased=True)
case("variance", X, noise(2, 1, 4), axis=[1], keepdims=True)
case("cumsum", WHOLE > 0, dtype="int32", exclusive=True)
case("cumprod", X, axis=1)
case("dyn.cumulative", X, np.int32(-1), reverse=True, exclusive=True)
case("nn.dense", X, noise(5, 4))
case("nn.dense", noise(2, 4), noise(5, 4))
case("nn.dense", noise(2, 4, dtype="int8"), noise(5, 4, dtype="int8"), out_dtype="int32")
case("nn.matmul", noise(4, 2), noise(4, 5), transpose_a=True)
case("nn.batch_matmul", X, noise(1, 5, 4), transpose_b=True)
case("matmul", X, CHANNELS)
case("einsum", (X, CHANNELS), equation="...j, j -> ...")
case("nn.bias_add", IMAGE, CHANNELS)
case("nn.prelu", IMAGE, CHANNELS, axis=-3)
case("nn.leaky_relu", X, alpha=0.3)
case("nn.softmax", X, axis=1)
case("nn.log_softmax", X)
case("nn.dropout", X)
for data, axis in ((IMAGE, 1), (NHWC, -1)):
    case("nn.batch_norm", data, *NORMS, CHANNELS, abs(CHANNELS), axis=axis, scale=False)
    case("nn.layer_norm", data, *NORMS, axis=axis, center=False)
    case("nn.instance_norm", data, *NORMS, axis=axis)
    case("nn.group_norm", data, *NORMS, axis=axis, num_groups=2)
    case("nn.lrn", data, size=3, axis=axis, alpha=0.5)
    case("nn.lrn", data, size=2, axis=axis, alpha=0.5)
for rank in (1, 2, 3):
    data, weight = noise(2, 4, *[6] * rank), noise(4, 2, *[3] * rank)
    window = {"strides": [2], "padding": [1] * rank + [2] * rank}
    case(f"nn.conv{rank}d", data, weight, groups=2, dilation=[2], **window)
    case(f"nn.conv{rank}d_transpose", data, weight, groups=2, output_padding=[3], **window)
    for ceil_mode in (False, True):
        for size in (2, 4):
            pool = {"pool_size": [size], "ceil_mode": ceil_mode, "strides": [3], "padding": [1]}
            case(f"nn.max_pool{rank}d", data, **pool)
            case(f"nn.avg_pool{rank}d", data, **pool)
            case(f"nn.avg_pool{rank}d", data, count_include_pad=True, **pool)
case("nn.conv2d", NHWC, noise(3, 3, 4, 5), data_layout="NHWC", kernel_layout="HWIO")
case("nn.conv2d", IMAGE.astype("int8").astype("uint8"), noise(2, 4, 3, 3, dtype="uint8"), out_dtype="int32")
case("nn.max_pool2d", noise(1, 5, 6, 2, dtype="int32"), pool_size=[2], strides=[2], padding=[1], layout="NHWC")
case("nn.argmax_pool", IMAGE, pool_size=[2, 2], strides=[3], ceil_mode=True, column_major=True)
for data, layout in ((IMAGE, "NCHW"), (NHWC, "NHWC")):
    case("nn.global_avg_pool2d", data, layout=layout)
    case("nn.global_max_pool2d", data, layout=layout)
    case("nn.adaptive_avg_pool2d", data, output_size=[4, 3], layout=layout)
    for method in ("nearest_neighbor", "linear", "cubic"):
        for mode in ("half_pixel", "align_corners", "asymmetric"):
            case(
                "image.resize2d", data, size=[11, 5], layout=layout, method=method, coordinate_transformation_mode=mode
            )
case(
    "image.resize2d", IMAGE, size=[4, 5], roi=[0.1, 0.2, 0.8, 1.3], coordinate_transformation_mode="tf_crop_and_resize"
)
for method in ("nearest_neighbor", "bilinear", "bicubic"):
    case("nn.upsampling", IMAGE, scale_h=2, scale_w=3, method=method)
for mode in ("DCR", "CRD"):
    case("nn.depth_to_space", noise(1, 2, 3, 8), block_size=2, layout="NHWC", mode=mode)
    case("nn.space_to_depth", noise(1, 2, 4, 6), block_size=2, mode=mode)
case("dyn.image.resize", IMAGE, F([0.6, 1.5]), noise(0), axes=[2, 3], mode="linear", antialias=True)
case("dyn.image.resize", X, ints(2, 3, 9), noise(0))
for mode in ("nearest", "linear", "cubic"):
    for padding in ("zeros", "border", "reflection"):
        case("image.sample_grid", IMAGE, noise(2, 3, 5, 2), mode=mode, padding_mode=padding)
case("image.align_regions", IMAGE, F([[0, 1, 5, 4], [2, -1, 9, 3]]), ints(1, 0), output_height=2, output_width=3)
case("image.suppress_boxes", noise(2, 9, 4), noise(2, 3, 9), np.int64(3), F(0.1), F(-0.5))
case("fourier", noise(2, 6, 2), np.int64(8), np.int64(1), inverse=True)
for name, gates in (("nn.rnn", 1), ("nn.gru", 3), ("nn.lstm", 4)):
    weights = [noise(2, gates * 5, 4), noise(2, gates * 5, 5), noise(2, gates * 10), ints(2, 0, 1), noise(2, 3, 5)]
    options = {"given": ["bias", "lengths", "hidden"], "direction": "bidirectional"}
    case(name, X, *weights, **options)
    case(name, X, *weights, clip=0.8, variant=gates > 1, **options)


def parameter(name, value, is_dynamic):
    if isinstance(value, tuple):
        return wb.Var(name, wb.TupleType([parameter(name, each, is_dynamic).type_annotation for each in value]))
    is_data = is_dynamic and name == "x0" and value.ndim > 1
    return wb.var(name, shape=[None] * value.ndim if is_data else value.shape, dtype=value.dtype.name)


def function_of(name, inputs, attrs, is_dynamic=False):
    params = [parameter(f"x{index}", value, is_dynamic) for index, value in enumerate(inputs)]
    return wb.analysis.infer_types(wb.Function(params, wb.op.get(name)(*params, **attrs)))


@pytest.mark.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(("name", "inputs", "attrs"), CASES)
def test_operator_exports(name, inputs, attrs, is_dynamic):
    module = function_of(name, inputs, attrs, is_dynamic)
    assert_exports(module, inputs, tolerance=1e-4)


EXPORTED = [wb.op.get(name) for name in sorted(EXPORTERS)]
POINTWISE = [
    op.name
    for op in EXPORTED
    if op.fusion <= Fusion.BROADCAST
    and not op.attrs_class.declared_fields
    and op.name not in {each.values[0] for each in CASES}
]


def test_every_exporter_has_a_case():
    tested = {each.values[0] for each in CASES} | {*POINTWISE, "random_normal", "random_uniform", "opaque"}
    tested |= {"nn.dense_nbits", "rows.start", "rows.append", "rows.stack"}  # With the converters that make them.
    assert {op.name for op in EXPORTED} <= tested


@pytest.mark.parametrize(
    ("name", "inputs", "attrs"),
    [("log2", [abs(X)], {}), ("nn.conv2d", [IMAGE, noise(4, 2, 3, 3)], {"groups": 4, "channels": 8})],
)
def test_an_operator_exports_by_its_definition(name, inputs, attrs):
    assert_exports(function_of(name, inputs, attrs), inputs)


@pytest.mark.parametrize("name", POINTWISE)
def test_pointwise_operator_exports_in_every_dtype(name):
    op, ran = wb.op.get(name), []
    for dtype in DTYPES:
        values = np.array([-2.5, -1, -0.5, -1e-9, 0, 1e-9, 0.5, 1, 1.5, 7, 90, np.inf])
        values = (values if "float" in dtype else np.array([-100, -7, -1, 0, 1, 2, 3, 100])).astype(dtype)
        right = values[values != 0] if name.endswith(("divide", "mod")) else values
        inputs = [values[:, None], ints(0, 1, 7).astype(dtype) if "shift" in name else right[np.isfinite(right)]]
        inputs = inputs[: op.num_inputs]
        try:
            result_type(op, op.attrs_class(), [wb.TensorType.of(each) for each in inputs])
        except RelationError:
            continue
        module = function_of(name, inputs, {})
        exported(module)
        try:
            assert_exports(module, inputs)
            ran.append(dtype)
        except Exception as error:
            if "NOT_IMPLEMENTED" not in str(error):  # Valid, but ONNX Runtime has no kernel for this dtype.
                raise AssertionError(dtype) from error
    assert {"float32", "int32", "bool"} & set(ran)


@pytest.mark.parametrize(
    ("name", "attrs", "mean", "deviation"),
    [("random_normal", {"mean": 3, "scale": 2}, 3, 2), ("random_uniform", {"low": 1, "high": 7}, 4, 3**0.5)],
)
def test_random_operator_exports_with_its_distribution(name, attrs, mean, deviation):
    module = function_of(name, [ints(200, 100)], {"dtype": "float32", "seed": 1, **attrs})
    for sample in (judge(exported(module), [ints(200, 100)])[0], wb.run(module, [ints(200, 100)], "interpreter")):
        assert sample.shape == (200, 100)
        assert (sample.mean(), sample.std()) == pytest.approx((mean, deviation), abs=0.1)


def test_what_onnx_lacks_is_refused_by_name():
    module = function_of("nn.conv2d", [IMAGE.astype("int64"), noise(2, 4, 3, 3, dtype="int64")], {})
    with pytest.raises(wb.FormatError, match=r"nn\.conv2d.*does not take int64"):
        wb.to_onnx(module)


@pytest.mark.parametrize("length", [2, 5, 6])
@pytest.mark.parametrize(
    "body",
    [
        "strided_slice(%x, begin=[-5], end=[-100], strides=[-1])",
        "dyn.strided_slice(%x, %start, %start - 95i64, sign(%start))",
        "dyn.strided_slice(%x, %start, %start - 95i64, sign(%start), axes=[-1])",
    ],
)
def test_a_backward_slice_from_before_the_start_is_empty(body, length):
    module = wb.parse(f"def @main(%x: Tensor[(n), int64], %start: Tensor[(1), int64]) {{ {body} }}")
    x = np.arange(length)
    [result] = judge(exported(module), [x, np.array([-5])])
    assert result.tolist() == x[-5:-100:-1].tolist()


def test_an_exported_float16_variance_does_not_overflow_in_its_squares():
    module = wb.parse("def @main(%x: Tensor[(64), float16]) { variance(%x, mean(%x, keepdims=True)) }")
    x = np.array([400] + [0] * 63, np.float16)
    assert wb.run(wb.from_onnx(exported(module)), [x], "interpreter") == pytest.approx(x.astype(float).var(), rel=1e-3)
