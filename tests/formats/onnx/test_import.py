"""What an import keeps: meaning, names, symbolic sizes, and every node."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import workbench as wb
from tests.formats.onnx.support import assert_imports, assert_same, interpret, ints, model_of, noise
from workbench.analysis import op_counts
from workbench.analysis.cost import op_calls
from workbench.formats.onnx import node_names

F = np.float32
IMAGE = noise(1, 4, 7, 6)

HEADS = """g (float[batch, seq, 64] x) => (float[a, b, c, d] y) {
    shape = Shape(x)
    zero = Constant<value = int64[1] {0}>()  two = Constant<value = int64[1] {2}>()
    leading = Slice(shape, zero, two)
    tail = Constant<value = int64[2] {4, -1}>()
    wanted = Concat<axis = 0>(leading, tail)
    y = Reshape(x, wanted)
}"""


def one_node(op_type, inputs, opset, outputs=1, constants=(), is_dynamic=False, domain="", **attributes):
    """A model of one node. The inputs numbered in `constants` are initializers, and None is one left out."""
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    given = [(index, name, np.asarray(inputs[index])) for index, name in enumerate(names) if name]
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(value.dtype),
            [f"d{axis}" for axis in range(value.ndim)] if is_dynamic and not index else value.shape,
        )
        for index, name, value in given
        if index not in constants
    ]
    results = [f"y{index}" for index in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, domain=domain, **attributes)],
        "g",
        declared,
        [onnx.ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(value, name) for index, name, value in given if index in constants],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return model, [value for index, _, value in given if index not in constants]


NODES = []


def node(op_type, *inputs, opset=21, **options):
    NODES.append(pytest.param(op_type, inputs, opset, options, id=f"{op_type}-{opset}-{len(NODES)}"))


# Where Relay's operator of the same name means something else.
node("Round", F([-2.5, -0.5, 0.5, 1.5]))
node("Gather", IMAGE, ints(-1, 0), axis=2)
node("Mod", ints(-7, 7), ints(3, -3))
node("Mod", F([-7, 7]), F([3, -3]), fmod=1)
node("Reshape", IMAGE, ints(0, 0, -1))
node("Clip", IMAGE, F(1), F(-1))
node("Clip", ints(2**60 + 3, 5), None, np.int64(2**60 + 1))
node("Slice", IMAGE, ints(-1), ints(-(2**63)), ints(3), ints(-2))
node("OneHot", ints(-1, 1, 9), np.int64(3), F([2, 5]), axis=0)
node("TopK", IMAGE, ints(0), outputs=2)
node("TopK", IMAGE, ints(2), outputs=2, axis=1, largest=0)
node("Softplus", F([-200, 0, 200]))
node("Pow", ints(2, 9), F([0.5, 0.5]))
node("Pad", noise(5), ints(-2, 2), mode="reflect")
node("Pad", IMAGE, ints(1, 2), F(3), ints(-2))
node("Expand", noise(3, 1), ints(2, 1, 4))
node("Unsqueeze", IMAGE, ints(-1, 1, 2))
node("Flatten", IMAGE, axis=-2)
node("Split", IMAGE, ints(2, 5), axis=2, outputs=2)
node("Split", IMAGE, axis=2, outputs=3, num_outputs=3)
node("CumSum", IMAGE, np.int64(-1), reverse=1, exclusive=1)
node("DynamicQuantizeLinear", np.zeros(3, F), outputs=3)
node("DynamicQuantizeLinear", IMAGE, outputs=3)
node("QuantizeLinear", IMAGE * 9, F([0.1, 0.2, 0.3, 0.4]), np.int8([1, -2, 3, 100]))
node("DequantizeLinear", noise(2, 5, dtype="int8"), noise(2, 3), noise(2, 3, dtype="int8"), block_size=2)
node("MatMulInteger", noise(2, 3, dtype="uint8"), noise(3, 4, dtype="int8"), np.uint8(7), np.int8([1, 2, 3, -4]))
node("ConvInteger", noise(1, 2, 4, 4, dtype="uint8"), noise(3, 2, 2, 2, dtype="uint8"), np.uint8(9), pads=[1] * 4)
for pool, extra in (("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1}), ("LpPool", {})):
    node(pool, IMAGE, kernel_shape=[2, 2], strides=[3, 3], pads=[0, 1, 1, 1], ceil_mode=1, **extra)
    node(pool, IMAGE, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_LOWER", **extra)
node("MaxPool", IMAGE, outputs=2, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1)
node("Conv", IMAGE, noise(6, 2, 3, 2), noise(6), group=2, strides=[2, 2], auto_pad="SAME_UPPER")
node("ConvTranspose", IMAGE, noise(4, 2, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER")
node("ConvTranspose", IMAGE, noise(4, 2, 3, 3), strides=[2, 2], pads=[1] * 4, output_padding=[1, 1])
for mode in ("nearest", "linear", "cubic"):
    for coordinates in ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"):
        options = {"mode": mode, "coordinate_transformation_mode": coordinates}
        node("Resize", IMAGE, None, F([1, 1, 2, 1.5]), **options)
        node("Resize", IMAGE, None, F([1, 1, 1.7, 0.6]), **options)
        node("Resize", IMAGE, None, None, ints(1, 4, 1, 11), **options)
node("Resize", IMAGE, None, F([1, 1, 2, 3]), coordinate_transformation_mode="asymmetric", nearest_mode="floor")
node("LayerNormalization", IMAGE, noise(6))
node("LayerNormalization", IMAGE, noise(7, 6), noise(7, 6, seed=1), axis=2, outputs=3)
node("GroupNormalization", IMAGE, noise(4), noise(4, seed=1), num_groups=2)
node("Gemm", noise(3, 2), noise(4, 3), noise(4), transA=1, transB=1, alpha=0.5, beta=2.0)
node("GRU", noise(3, 2, 4), noise(1, 15, 4), noise(1, 15, 5), outputs=2, hidden_size=5, direction="reverse")
node("LSTM", noise(3, 2, 4), noise(1, 20, 4), noise(1, 20, 5), *[None] * 4, noise(1, 15), outputs=3, hidden_size=5)
node("STFT", noise(1, 20, 1), np.int64(3), noise(8))
node("STFT", noise(1, 20), np.int64(3), noise(8))
node("HardSwish", IMAGE * 3)
node("Gelu", IMAGE, approximate="tanh")
node("MeanVarianceNormalization", IMAGE)
# Older opsets.
for name in ("Softmax", "LogSoftmax", "Hardmax"):
    node(name, IMAGE, opset=11)
    node(name, IMAGE, opset=11, axis=2)
node("Clip", IMAGE, opset=7, min=-0.5)
node("Slice", IMAGE, opset=9, starts=[1], ends=[-1], axes=[2])
node("Pad", IMAGE, opset=7, pads=[0, 0, 1, 0, 0, 0, 2, 1], value=1.5)
node("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 1.5])
node("Upsample", IMAGE, F([1, 1, 2, 2]), opset=9, mode="linear")
node("Resize", IMAGE, F([1, 1, 0.5, 0.7]), opset=10)
node("Resize", IMAGE, F([1, 1, 0.6, 2.5]), opset=10)
node("Resize", IMAGE, F([]), F([]), ints(1, 4, 9, 9), opset=11)
node("TopK", IMAGE, opset=9, outputs=2, k=2)
node("Split", IMAGE, opset=11, outputs=2, axis=1, split=[1, 3])
node("Squeeze", IMAGE, opset=11, axes=[0])
node("Dropout", IMAGE, opset=7, ratio=0.3)
node("PRelu", IMAGE, noise(4, 1, 1), opset=7)
node("Selu", IMAGE, opset=7)
node("HardSigmoid", IMAGE, opset=7, alpha=0.5)
node("BatchNormalization", IMAGE, *[abs(noise(4, seed=seed)) for seed in range(4)], opset=7)
for name in ("Sum", "Mean", "Max", "L1", "L2", "LogSumExp", "SumSquare"):
    node(f"Reduce{name}", IMAGE, opset=11, axes=[1, -1], keepdims=0)
    node(f"Reduce{name}", IMAGE, ints(2))
# What ONNX Runtime's optimiser writes.
MICROSOFT = {"domain": "com.microsoft"}
for activation, parameters in {"Relu": [], "LeakyRelu": [0.2], "Clip": [0.0, 1.0], "HardSigmoid": [0.2, 0.4]}.items():
    extra = {"activation_params": parameters} if parameters else {}
    node("FusedConv", IMAGE, noise(4, 4, 1, 1), noise(4), IMAGE * 2, activation=activation, **extra, **MICROSOFT)
node("FusedGemm", noise(2, 3), noise(3, 4), noise(4), activation="LeakyRelu", activation_alpha=0.3, **MICROSOFT)
node("FusedGemm", noise(2, 3), noise(3, 4), activation="Selu", activation_alpha=1.5, activation_gamma=2.0, **MICROSOFT)
node("FusedMatMul", noise(3, 2, 4), noise(2, 5, 3), alpha=0.5, transA=1, transB=1, transBatchA=1, **MICROSOFT)
node("BiasGelu", IMAGE, noise(6), **MICROSOFT)
node("FastGelu", IMAGE, noise(6), **MICROSOFT)
node("QuickGelu", IMAGE, alpha=1.0, **MICROSOFT)
node("SkipLayerNormalization", IMAGE[0], IMAGE[0] ** 2, noise(6), noise(6, seed=1), noise(6, seed=2), **MICROSOFT)


@pytest.mark.parametrize("form", ["inputs", "constants", "dynamic"])
@pytest.mark.parametrize(("op_type", "inputs", "opset", "options"), NODES)
def test_node_has_onnx_runtimes_result(op_type, inputs, opset, options, form):
    constants = () if form == "inputs" else range(1, len(inputs))
    model, given = one_node(op_type, inputs, opset, constants=constants, is_dynamic=form == "dynamic", **options)
    assert_imports(model, given, tolerance=1e-4)


def test_even_lrn_window_reaches_forward():
    model, _ = one_node("LRN", [F([[1, 2, 3]]).reshape(1, 3, 1, 1)], 13, size=2, alpha=2.0, beta=1.0, bias=0.0)
    [result] = interpret(wb.from_onnx(model), [F([1, 2, 3]).reshape(1, 3, 1, 1)])
    np.testing.assert_allclose(result.ravel(), [1 / 5, 2 / 13, 3 / 9], rtol=1e-6)


def test_half_precision_sums_do_not_overflow():
    for op_type, data, attributes, expected in [
        ("LRN", np.full((1, 1, 1, 1), 300, "float16"), {"size": 1, "alpha": 1.0, "beta": 0.5, "bias": 0.0}, 1),
        ("ReduceLogSumExp", np.zeros(2**16, "float16"), {}, np.log(2**16)),
    ]:
        model, inputs = one_node(op_type, [data], 18, **attributes)
        assert interpret(wb.from_onnx(model), inputs)[0].item() == pytest.approx(expected, rel=1e-2)


def test_training_dropout_and_bernoulli_draw_with_the_right_chance():
    ones = np.ones(20_000, F)
    model, inputs = one_node("Dropout", [ones, F(0.25), np.True_], 13, outputs=2)
    result, mask = interpret(wb.from_onnx(model), inputs)
    assert mask.mean() == pytest.approx(0.75, abs=0.03)
    np.testing.assert_allclose(result, mask / 0.75, rtol=1e-6)
    model, inputs = one_node("Bernoulli", [ones * 0.9], 15)
    assert interpret(wb.from_onnx(model), inputs)[0].mean() == pytest.approx(0.9, abs=0.03)


def test_sizes_stay_symbolic_until_they_are_fixed_and_nothing_is_folded():
    dynamic = assert_imports(model_of(HEADS), [noise(2, 3, 64)])
    assert str(dynamic["main"].ret_type) == "Tensor[(batch, seq, 4, 16), float32]"
    for fixing in ({"dims": {"batch": 1, "seq": 5}}, {"shapes": {"x": (1, 5, 64)}}):
        fixed = wb.from_onnx(model_of(HEADS), **fixing)
        assert str(fixed["main"].ret_type) == "Tensor[(1, 5, 4, 16), float32]"
        assert op_counts(fixed) == op_counts(dynamic)
        assert op_counts(wb.transform.Sequential(wb.transform.default_pipeline())(fixed)) == {"reshape": 1}


def test_identities_and_dead_nodes_are_kept():
    module = wb.from_onnx(model_of("g (float[2] x) => (float[2] y) { dead = Exp(x)  t = Identity(x)  y = Neg(t) }"))
    assert op_counts(module) == {"exp": 1, "copy": 1, "negative": 1}


def test_inner_names_and_node_order_do_not_matter():
    renamed = model_of(HEADS.replace("leading", "a").replace("wanted", "b"))
    nodes = list(renamed.graph.node)[::-1]
    del renamed.graph.node[:]
    renamed.graph.node.extend(nodes)
    assert wb.analysis.alpha_equal(wb.from_onnx(renamed), wb.from_onnx(model_of(HEADS)))


def test_initializers_listed_as_inputs_are_constants():
    model = model_of("g (float[2] w, float[2] x) => (float[2] y, float[2] w) <float[2] w = {1, 2}> { y = Add(x, w) }")
    before = model.SerializeToString()
    module = wb.from_onnx(model)
    assert [param.name_hint for param in module["main"].params] == ["x"]
    assert_same(interpret(module, [F([1, 1])]), [F([2, 3]), F([1, 2])])
    assert [each.name for each in wb.to_onnx(module).graph.output] == ["y", "w"]
    assert model.SerializeToString() == before


def test_sparse_initializer_is_made_dense():
    model = model_of("g (float[2, 2] x) => (float[2, 2] y) { y = Add(x, w) }")
    parts = numpy_helper.from_array(F([5, 7]), "w"), numpy_helper.from_array(ints(0, 1, 1, 0).reshape(2, 2))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 2]))
    assert_same(interpret(wb.from_onnx(model), [np.zeros((2, 2), F)]), [F([[0, 5], [7, 0]])])


def test_every_call_names_its_node_and_layer():
    model = model_of("g (float[2] x) => (float[2] y) { a = Relu(x)  b = HardSwish(a)  c = Neg(b)  y = Exp(c) }")
    first, second, third, _ = model.graph.node
    first.name = third.name = "/encoder/layer.3/Relu"
    second.metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'blocks.0', 'blocks.0.act', 'hardswish']")
    names = node_names(model)
    assert names == ["/encoder/layer.3/Relu", "HardSwish_1", "/encoder/layer.3/Relu_2", "Exp_3"]
    for module in (wb.from_onnx(model), wb.from_onnx(wb.to_onnx(wb.from_onnx(model)))):
        scopes = {call.origin: call.scope for call in op_calls(module)}
        assert [scopes[name,] for name in names] == [
            ("encoder", "layer.3"),
            ("blocks.0", "act"),
            ("encoder", "layer.3"),
            (),
        ]


FUNCTIONS = """g (float[3] x) => (float[3] y) { [outer] t = my.Leaky<slope = 0.5>(x, "")  y = my.Leaky(t, x) }
    <domain: "my", opset_import: ["": 17]>
    Leaky <slope: float = 0.25> (a, low) => (b) { [inner] c = LeakyRelu<alpha: float = @slope>(a)  b = Clip(c) }"""


def test_local_functions_are_expanded_with_their_attributes():
    module = wb.from_onnx(model_of(FUNCTIONS, domains=', "my": 1'))
    assert_same(interpret(module, [F([-8, 0, 2])]), [F([-1, 0, 2])])
    assert ("outer", "inner") in {call.origin for call in op_calls(module)}


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("y = Add(x, nowhere)", wb.FormatError, "'nowhere', which nothing defines"),
        ("t = Neg(x)", wb.FormatError, "nothing defines the output 'y'"),
        ("y = Neg(x)  y = Exp(x)", wb.FormatError, "defined twice"),
        ("t = Neg(y)  y = Exp(t)", wb.FormatError, "depends on itself"),
        ("[lone] y = Add(x)", wb.WorkbenchError, "lone"),
        ("[mixed] y = Add(x, n)", wb.WorkbenchError, "mixed"),
        ("[product] y = MatMul(x, x)", wb.TypeCheckError, r"product(.|\n)*3 is not 2"),
        ("s = Constant<value_ints = [4]>()  [fit] y = Reshape(x, s)", wb.TypeCheckError, r"fit(.|\n)*6 is not 4"),
        ("y = my.Endless(x)", wb.FormatError, "nested too deeply"),
    ],
)
def test_invalid_model_is_refused_with_the_cause(body, error, message):
    endless = '<domain: "my", opset_import: ["my": 1]> Endless (a) => (b) { b = my.Endless(a) }'
    with pytest.raises(error, match=message):
        wb.from_onnx(model_of(f"g (float[2, 3] x, int64 n) => (float[2, 3] y) {{ {body} }} {endless}"))


def test_a_path_is_not_a_model():
    with pytest.raises(wb.FormatError, match="ModelProto"):
        wb.from_onnx("model.onnx")


def test_functions_that_expand_without_bound_are_refused():
    header = '<domain: "my", opset_import: ["my": 1]>'
    doubling = " ".join(f"{header} F{n} (a) => (c) {{ b = my.F{n + 1}(a)  c = my.F{n + 1}(b) }}" for n in range(40))
    with pytest.raises(wb.FormatError, match="expand to 1,099,511,627,776 nodes"):
        wb.from_onnx(model_of(f"g (float x) => (float y) {{ y = my.F0(x) }} {doubling}"))


def test_scattered_mean_of_integers_rounds_down():
    model, inputs = one_node("ScatterElements", [ints(-2, 8), ints(0, 0), ints(-3, -3)], 29, reduction="mean")
    assert_same(interpret(wb.from_onnx(model), inputs), [ints(-3, 8)])


def test_multinomial_draws_with_the_given_chances():
    model = model_of("g (float[n, 3] x) => (int32[n, 4000] y) { y = Multinomial<sample_size = 4000, seed = 1.0>(x) }")
    with np.errstate(divide="ignore"):
        (drawn,) = interpret(wb.from_onnx(model), [np.log(np.float32([[2, 0, 6], [1, 1, 0]]))])
    assert drawn.dtype == np.int32
    shares = [np.bincount(row, minlength=3) / 4000 for row in drawn]
    np.testing.assert_allclose(shares, [[0.25, 0, 0.75], [0.5, 0.5, 0]], atol=0.03)
