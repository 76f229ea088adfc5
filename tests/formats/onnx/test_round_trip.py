"""A model that goes in and comes out keeps its notes, its names and its opset."""

import itertools

import numpy as np
import pytest

import workbench as wb
from tests.formats.onnx.support import assert_imports, assert_same, exported, interpret, ints, judge, model_of, noise
from workbench.formats.onnx.functions import opsets_of

LAYER = """g (float[2, 2] x) => (float[2, 2] y) <float[2, 2] weight = {1, 2, 3, 4}, float low = {1}, float high = {1}> {
    [dense] product = MatMul(x, weight)  shifted = Sub(product, low)  sum = Add(shifted, high)  y = Tanh(sum)
}"""


def described_parts(model):
    graph = model.graph
    dense = next(node for node in graph.node if node.name == "dense")
    weight = next(each for each in graph.initializer if each.name == "weight")
    return [model, graph, dense, weight, graph.input[0], graph.output[0]]


def test_notes_and_names_survive_a_pass_and_an_archive(tmp_path):
    model = model_of(LAYER, 13)
    model.ir_version, model.model_version, model.domain = 8, 3, "org.example"
    for number, part in enumerate(described_parts(model)):
        part.doc_string = f"Part {number}."
        part.metadata_props.add(key="number", value=str(number))
    passes = wb.transform.Sequential([wb.transform.EliminateCommonSubexpr(), wb.transform.FuseOps()])
    wb.save(passes(wb.from_onnx(model)), tmp_path / "m.wbir")
    result = exported(wb.load(tmp_path / "m.wbir"))
    for before, after in zip(described_parts(model), described_parts(result), strict=True):
        assert (after.doc_string, after.metadata_props) == (before.doc_string, before.metadata_props)
    assert (result.ir_version, result.model_version, result.domain, opsets_of(result)) == (
        8,
        3,
        "org.example",
        {"": 13},
    )


def test_weights_and_values_keep_their_names():
    module = wb.from_onnx(model_of(LAYER))
    product = module["main"].body.args[0].args[0].args[0]
    assert (product.value_name, product.args[1].value_name) == ("product", "weight")
    graph = exported(module).graph
    assert [each.name for each in graph.initializer] == ["weight", "low", "high"]
    assert [node.output[0] for node in graph.node] == ["product", "shifted", "sum", "y"]


OLD = {
    "axes as attributes": (
        9,
        "m = ReduceMean<axes = [1], keepdims = 0>(x)  u = Unsqueeze<axes = [0]>(m)  y = Squeeze(u)",
    ),
    "bounds as attributes": (9, "c = Clip<min = 0.0>(x)  y = Slice<starts = [1], ends = [3], axes = [2]>(c)"),
    "pads as attributes": (9, "y = Pad<pads = [0, 0, 1, 0, 1, 0], value = 2.0>(x)"),
    "softmax of later axes": (9, "y = Softmax<axis = 1>(x)"),
    "top k": (9, "y, i = TopK<k = 2>(x)"),
    "equal parts": (11, "a, b = Split<axis = 2>(x)  y = Sub(a, b)"),
    "unequal parts": (11, "a, b = Split<axis = 2, split = [1, 3]>(x)  y = Sub(a, b)"),
    "resize": (
        11,
        "r = Constant<value = float[0] {}>()  s = Constant<value = float[3] {1, 1, 2}>()  y = Resize(x, r, s)",
    ),
    "softmax of one axis": (13, "y = Softmax<axis = 1>(x)"),
    "newer than ours": (23, "y = Relu(x)"),
}


@pytest.mark.parametrize("name", OLD)
def test_the_models_own_opset_is_kept(name):
    opset, nodes = OLD[name]
    module = assert_imports(model_of(f"g (float[2, 3, 4] x) => (float[] y) {{ {nodes} }}", opset), [noise(2, 3, 4)])
    assert opsets_of(wb.to_onnx(module)) == {"": opset}


def test_the_opset_rises_only_as_far_as_the_program_needs():
    module = wb.from_onnx(model_of("g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Relu(x) }", 9))
    (x,) = module["main"].params
    module["main"] = wb.Function([x], wb.op.nn.softmax(x, axis=1))
    result = exported(module)
    assert opsets_of(result) == {"": 13}
    assert_same(judge(result, [noise(2, 3, 4)]), interpret(module, [noise(2, 3, 4)]))


@pytest.mark.parametrize(("pad", "dilation", "order"), list(itertools.product([0, 1], [1, 2], [0, 1])))
def test_max_pool_with_indices_and_ceil_mode(pad, dilation, order):
    options = f"pads = {[pad] * 4}, dilations = [{dilation}, 1], storage_order = {order}"
    graph = f"""g (float[1, 2, 5, 7] x) => (float[1, 2, ?, ?] y, int64[1, 2, ?, ?] at) {{
        y, at = MaxPool<kernel_shape = [2, 2], strides = [3, 2], ceil_mode = 1, {options}>(x)
    }}"""
    assert_imports(model_of(graph, 22), [noise(1, 2, 5, 7)])


@pytest.mark.parametrize("size", ["3", "n"])
@pytest.mark.parametrize("start", [-10, -4, -3, -1, 1, 10])
def test_a_backward_slice_starts_inside_the_data(size, start):
    stored = "int64[1] end = {-100}, int64[1] axes = {-1}, int64[1] step = {-1}"
    body = "{ y = Slice(x, start, end, axes, step) }"
    written = f"g (float[{size}] x) => (float[?] y) <{stored}, int64[1] start = {{{start}}}> {body}"
    assert_imports(model_of(written), [noise(3)])
    computed = f"g (float[{size}] x, int64[1] start) => (float[?] y) <{stored}> {body}"
    assert_imports(model_of(computed), [noise(3), ints(start)])


def test_an_old_clip_has_finite_default_bounds():
    assert_imports(model_of("g (float[2] x) => (float[2] y) { y = Clip(x) }", 9), [np.float32([-np.inf, np.inf])])


def test_batch_norm_of_a_vector():
    graph = "g (float[3] x) => (float[3] y) <float[1] c = {4}> { y = BatchNormalization(x, c, c, c, c) }"
    assert_imports(model_of(graph), [noise(3)])
