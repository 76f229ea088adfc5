"""ONNX Runtime's own operators import through smaller ones, and give what it gives."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import workbench as wb
from tests.formats.onnx.support import assert_same, flat, interpret, judge, model_of, noise
from workbench.formats.onnx.types import tensor_proto

F, U8, I8 = np.float32, np.uint8, np.int8
CASES = []


def codes(*shape, dtype=U8, seed=0, high=100):
    """Below 128, since ONNX Runtime's products saturate on some processors."""
    return np.random.default_rng([seed, *shape]).integers(0 if dtype == U8 else -high // 2, high, shape).astype(dtype)


def case(op_type, *inputs, outputs=1, fed=(0,), domain="com.microsoft", **attributes):
    CASES.append(pytest.param(op_type, domain, inputs, outputs, fed, attributes, id=f"{op_type}-{len(CASES)}"))


for T in (U8, I8):
    IMAGE, X, Y = (
        (codes(2, 4, 5, 6, dtype=T), F(0.05), T(30)),
        (codes(3, 8, dtype=T), F(0.05), T(30)),
        (F(0.0437), T(9)),
    )
    OTHER = (codes(3, 8, dtype=T, seed=1), F(0.02), T(50))
    case("QLinearAdd", *X, codes(8, dtype=T), F(0.02), T(7), *Y)
    case("QLinearMul", *X, *OTHER, Y[0])
    case("QLinearSigmoid", *X, F(1 / 256), T(0))
    case("QLinearLeakyRelu", *X, *Y, alpha=0.2)
    case("QLinearConcat", *Y, *X, *OTHER, axis=1, fed=[2])
    case("QLinearWhere", noise(3, 8, dtype="bool"), *X, *OTHER, *Y)
    for opset in (11, 13):
        case("QLinearSoftmax", *IMAGE, F(0.0031), T(0), axis=1, opset=opset)
    for last in (0, 1):
        case("QLinearGlobalAveragePool", *IMAGE, *Y, channels_last=last)
        case("QLinearAveragePool", *IMAGE, *Y, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 1], channels_last=last)
    WEIGHT = (codes(5, 8, dtype=I8), noise(5) ** 2 / 100, np.zeros(5, I8))
    case("QGemm", *X, *WEIGHT, noise(5, dtype="int32"), *Y, transB=1, alpha=0.5)
    case("NhwcMaxPool", IMAGE[0], kernel_shape=[2, 2])
    case("QLinearConv", *IMAGE, codes(3, 6, 2, 2, dtype=I8), F(0.001), I8(0), *Y, channels_last=1)
case("QGemm", codes(8, 3), F(0.1), U8(3), codes(8, 5), F(0.2), U8(7), transA=1)
case(
    "MatMulIntegerToFloat", codes(2, 3, 8), codes(8, 5, dtype=I8), F(0.1), noise(5), U8(9), codes(5, dtype=I8), noise(5)
)
case("DynamicQuantizeMatMul", noise(2, 3, 8), codes(8, 5), F(0.01), U8(60), noise(5))
case("DequantizeLinear", codes(3, 8).astype(np.int16), noise(8), np.zeros(8, np.int16))
for bits in (2, 4, 8):
    PACKED = (noise(2, 3, 40), codes(5, 3, 2 * bits, high=256), noise(5, 3) / 50)
    case("MatMulNBits", *PACKED, K=40, N=5, bits=bits, block_size=16)
    case(
        "MatMulNBits",
        *PACKED,
        codes(5, -(-3 * bits // 8), high=256),
        None,
        noise(5),
        K=40,
        N=5,
        bits=bits,
        block_size=16,
    )
for bits, block in [(4, 16), (4, 32), (8, 32)]:
    PACKED = (noise(2, 3, 3 * block - 8), codes(5, 3, block * bits // 8, high=256), noise(5, 3) / 50)
    for level in (1, 2, 3, 4):
        case("MatMulNBits", *PACKED, K=3 * block - 8, N=5, bits=bits, block_size=block, accuracy_level=level)
case("MatMulNBits", noise(3, 64), codes(5, 2, 16), noise(10), noise(10), K=64, N=5, block_size=32, accuracy_level=4)
case("MatMulNBits", noise(3, 64), codes(5, 2, 16), noise(10), K=64, N=5, block_size=32, accuracy_level=4, fed=[0, 1])
case("MatMulNBits", noise(3, 32), codes(5, 2, 8), noise(10), noise(10, seed=1), K=32, N=5, block_size=16)
for T in ("int4", "uint4"):
    TABLE = (codes(6, 32, high=8).astype(T), np.int64([[1, 5, 0]]), noise(6, 2))
    case("GatherBlockQuantized", *TABLE, block_size=16, fed=[1])
    case("GatherBlockQuantized", *TABLE, codes(6, 2, high=8).astype(T), block_size=16, fed=[1])

TOKENS, PROJECTION = noise(2, 3, 8), (noise(8, 24) / 3, noise(24))
RAW = np.int32([[0, 1, 1], [1, 1, 0]])
QKV = [noise(2, 3, 8, seed=seed) for seed in range(3)]
for mask in (None, np.int32([3, 2]), RAW, np.int32(noise(2, 3, 3) > -0.5)):
    for causal in (0, 1):
        case("Attention", TOKENS, *PROJECTION, mask, num_heads=2, unidirectional=causal)
        case("MultiHeadAttention", *QKV, noise(24), mask, num_heads=2, unidirectional=causal)
case("Attention", TOKENS, *PROJECTION, RAW, None, noise(1, 2, 3, 3), num_heads=2, scale=0.3, mask_filter_value=-2.0)
case("Attention", TOKENS, *PROJECTION, None, noise(2, 2, 2, 4, 4), num_heads=2, unidirectional=1, outputs=2)
case("Attention", TOKENS, *PROJECTION, num_heads=2, qkv_hidden_sizes=[6, 6, 12])
case("QAttention", codes(2, 3, 8), codes(8, 24), noise(24), F(0.02), F(0.01), RAW, U8(50), U8(50), num_heads=2)
case("MultiHeadAttention", TOKENS, noise(2, 5, 8), noise(2, 5, 4), None, None, noise(2, 2, 3, 5), num_heads=2)
PAST = (noise(2, 2, 4, 4), noise(2, 2, 4, 4, seed=1))
case("MultiHeadAttention", *QKV, None, None, None, *PAST, num_heads=2, unidirectional=1, outputs=3)
IDS, NORM = np.int32([[4, 0, 2], [1, 1, 3]]), (noise(8), noise(8, seed=1))
case("EmbedLayerNormalization", IDS, RAW, noise(5, 8), noise(4, 8), noise(2, 8), *NORM, RAW[::-1], outputs=3)
case("EmbedLayerNormalization", IDS, None, noise(5, 8), noise(6, 8), None, *NORM, None, IDS, outputs=2)
TABLES = (codes(5, 8), codes(4, 8), codes(2, 8), codes(8), codes(8, seed=1))
case("QEmbedLayerNormalization", IDS, RAW, *TABLES, RAW, *[F(0.02)] * 5, *[U8(40)] * 5, outputs=2)
case("SimplifiedLayerNormalization", TOKENS, noise(3, 8), axis=1, epsilon=0.1, domain="")
case("SimplifiedLayerNormalization", np.float16(TOKENS * 300), noise(8, dtype="float16"), domain="")
case("SkipSimplifiedLayerNormalization", TOKENS, QKV[1], *NORM, epsilon=0.1)


def one_node(op_type, domain, inputs, outputs, fed, attributes):
    names = [f"in{index}" if each is not None else "" for index, each in enumerate(inputs)]
    tensors = {index: tensor_proto(np.asarray(inputs[index]), name) for index, name in enumerate(names) if name}
    node = helper.make_node(op_type, names, [f"out{index}" for index in range(outputs)], domain=domain, **attributes)
    given = [helper.make_tensor_value_info(names[at], tensors[at].data_type, tensors[at].dims) for at in fed]
    stored = [each for index, each in tensors.items() if index not in fed]
    graph = helper.make_graph([node], "g", given, [onnx.ValueInfoProto(name=name) for name in node.output], stored)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def assert_close(actual, expected):
    """A value on the edge between two codes may round either way."""
    for got, wanted in zip(actual, expected, strict=True):
        if wanted.dtype in (U8, I8):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            assert np.abs(got.astype(int) - wanted).max() <= 1
            assert np.mean(got != wanted) < 0.1
        else:
            assert_same([got], [wanted], 1e-4)


@pytest.mark.parametrize(("op_type", "domain", "inputs", "outputs", "fed", "attributes"), CASES)
def test_operator_agrees_with_onnx_runtime(op_type, domain, inputs, outputs, fed, attributes):
    model, given = one_node(op_type, domain, inputs, outputs, fed, attributes), [inputs[index] for index in fed]
    module, expected = wb.from_onnx(model), judge(model, given)
    assert not wb.analysis.opaque_ops(module)
    assert_close(interpret(module, given), expected)
    assert_close(judge(wb.to_onnx(module), given), expected)


def test_a_scale_that_would_widen_the_data_is_left_to_fail_in_onnx_runtime():
    model = one_node("SimplifiedLayerNormalization", "", [noise(1, 8), noise(3, 8)], 1, [0], {})
    with pytest.raises(wb.ExecutionError, match="SimplifiedLayerNormalization"):
        interpret(wb.from_onnx(model), [noise(1, 8)])


@pytest.mark.parametrize("size", ["n, 3, 12, 12", "n, 3, h, w"])
def test_blocked_layout(size, tmp_path):
    model = model_of(f"""g (float[{size}] x) => (float[] y, float[] z) {{
        a = Conv<pads = [1, 1, 1, 1]>(x, first, bias)  b = Relu(a)
        c = Conv<group = 32, pads = [1, 1, 1, 1]>(b, depthwise)  d = Conv<group = 2>(c, grouped)  e = Add(d, b)
        f = GlobalAveragePool(e)  gate = Conv(f, square)  gated = Add(e, gate)
        g = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(gated)  h = AveragePool<kernel_shape = [3, 3]>(g)
        i = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(h, "", scales)
        j = Tanh(i)  k = Concat<axis = 1>(i, j)  y = Conv(k, last)
        l = Softmax<axis = 1>(y)  m = Conv(l, narrow)  z = GlobalMaxPool(m)
    }}""")
    shapes = {"first": (32, 3, 3, 3), "bias": (32,), "depthwise": (32, 1, 3, 3), "grouped": (32, 16, 1, 1)}
    shapes |= {"square": (32, 32, 1, 1), "last": (20, 64, 3, 3), "narrow": (16, 20, 1, 1)}
    weights = {name: noise(*shape) / 5 for name, shape in shapes.items()} | {"scales": F([1, 1, 2, 2])}
    model.graph.initializer.extend(tensor_proto(value, name) for name, value in weights.items())
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 4, str(tmp_path / "blocked.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    if not any(node.domain.endswith("nchwc") for node in onnx.load(tmp_path / "blocked.onnx").graph.node):
        pytest.skip("ONNX Runtime has no blocked layout on this processor")
    module, x = wb.load(tmp_path / "blocked.onnx"), noise(2, 3, 12, 12)
    assert not wb.analysis.opaque_ops(module)
    for executor in ("interpreter", "vm"):
        assert_same(flat(wb.run(module, [x], executor)), judge(model, [x]), 1e-3)
