"""What we do not understand is carried along, run by ONNX Runtime, and written back."""

import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from tests.formats.onnx.support import assert_same, flat, interpret, ints, judge, model_of, noise
from workbench.analysis import opaque_ops

INVERSE = "g (float[n, n] x) => (float[n, n] y) <float[n, n] t> { t = com.microsoft.Inverse(x)  y = Relu(t) }"
CARRIED = {
    "another domain": (INVERSE, 17, [noise(3, 3)]),
    "an operator we lack": (
        "g (float[1, 4, 4] x, int64[2] size, int64[2] block) => (float[a, b, c, d] y) { y = Col2Im(x, size, block) }",
        18,
        [noise(1, 4, 4), ints(3, 3), ints(2, 2)],
    ),
    "an attribute value we lack": (
        """g (float[1, 1, 8] x) => (float[1, 1, n] y) {
            y = AveragePool<kernel_shape = [3], dilations = [2], strides = [2], ceil_mode = 1, count_include_pad = 1>(x)
        }""",
        19,
        [noise(1, 1, 8)],
    ),
    "sequences in a loop": (
        """g (int64 trips, float[2] x) => (float[k] y) {
            empty = SequenceEmpty()
            all = Loop(trips, "", empty) <body = b (int64 i, bool on, seq(float[2]) acc)
                    => (bool go, seq(float[2]) next) {
                go = Identity(on)  row = Neg(x)  next = SequenceInsert(acc, row)
            }>
            y = ConcatFromSequence<axis = 0>(all)
        }""",
        13,
        [np.int64(3), noise(2)],
    ),
    "a sequence of integers that starts empty": (
        """g (int64[2] x) => (int64[k] y) {
            empty = SequenceEmpty<dtype = 7>()  one = SequenceInsert(empty, x)  y = ConcatFromSequence<axis = 0>(one)
        }""",
        13,
        [ints(4, 5)],
    ),
    "a subgraph that captures": (
        """g (float[4] x, float[1] z) => (float[k] y) {
            parts = SplitToSequence(x)  outer = Exp(z)
            mapped = SequenceMap<body = b (float[1] a) => (float[1] c) { c = Add(a, outer) }>(parts)
            y = ConcatFromSequence<axis = 0>(mapped)
        }""",
        17,
        [noise(4), noise(1)],
    ),
    "shapes that only our operator refuses": (
        "g (float[1, 1, 2] x) => (float[1, 1, n] y) { y = MaxPool<kernel_shape = [3]>(x) }",
        17,
        [noise(1, 1, 2)],
    ),
    "strings": ("g (int64[2] x) => (int64[2] y) { t = Cast<to = 8>(x)  y = Cast<to = 7>(t) }", 17, [ints(4, -5)]),
}


def carried(name):
    graph, opset, inputs = CARRIED[name]
    return model_of(graph, opset, ', "com.microsoft": 1'), inputs


@pytest.mark.parametrize("name", CARRIED)
def test_opaque_call_runs_and_exports(name):
    model, inputs = carried(name)
    module, expected = wb.from_onnx(model), judge(model, inputs)
    assert opaque_ops(module)
    assert_same(interpret(module, inputs), expected)
    assert_same(flat(wb.run(module, inputs)), expected)
    assert_same(judge(wb.to_onnx(module), inputs), expected)


def test_an_optional_input_may_be_absent():
    model = model_of("g (optional(float[2]) x) => (bool y) { y = OptionalHasElement(x) }", 18)
    module = wb.from_onnx(model)
    assert [interpret(module, [given])[0].item() for given in (None, noise(2))] == [False, True]


def test_a_sequence_is_a_list():
    module = wb.from_onnx(model_of("g (float[2] x) => (seq(float[1]) y) { y = SplitToSequence(x) }"))
    for executor in ("interpreter", "vm"):
        assert_same(wb.run(module, [np.float32([1, 2])], executor), [np.float32([1]), np.float32([2])])


def test_an_unknown_attribute_is_never_ignored():
    module = wb.from_onnx(model_of("g (float[2] x) => (float[2] y) { y = Add<broadcast = 1>(x, x) }", 6))
    assert opaque_ops(module) == {"ai.onnx.Add": 1}


def test_result_sizes_follow_the_inputs():
    module = wb.from_onnx(carried("another domain")[0])
    assert str(wb.analysis.specialize(module, {"n": 5})["main"].ret_type) == "Tensor[(5, 5), float32]"


def test_a_false_declaration_is_caught_when_it_runs():
    model = model_of(INVERSE.replace("<float[n, n] t>", "<float[9, 9] t>"), 17, ', "com.microsoft": 1')
    with pytest.raises(wb.ExecutionError, match=r"Inverse gave Tensor\[\(3, 3\)"):
        interpret(wb.from_onnx(model), [noise(3, 3)])


def test_names_do_not_matter_and_attributes_do():
    graph, opset, _ = CARRIED["a subgraph that captures"]
    module = wb.from_onnx(model_of(graph, opset))
    renamed = graph.replace("outer", "other").replace(" c", " d").replace("mapped =", "[named] mapped =")
    assert wb.analysis.alpha_equal(wb.from_onnx(model_of(renamed, opset)), module)
    assert not wb.analysis.alpha_equal(wb.from_onnx(model_of(graph.replace("Add", "Sub"), opset)), module)


def test_an_operator_that_nobody_knows_opens_and_is_named_when_run():
    model = model_of("g (float[2] x) => (float[2] y) { t = my.Mystery(x)  y = Gelu(t) }", 20, ', "my": 1')
    module = wb.from_onnx(model)
    assert "my.Mystery" in opaque_ops(module)
    assert "Mystery" in [node.op_type for node in wb.to_onnx(module).graph.node]
    with pytest.raises(wb.ExecutionError, match="Mystery"):
        interpret(module, [noise(2)])


def test_a_reopened_module_runs_in_a_new_process(tmp_path):
    module = wb.from_onnx(carried("another domain")[0])
    for name in ("m.wbir", "m.relay"):
        wb.save(module, tmp_path / name)
    script = """
import numpy as np, workbench as wb
for name in ("m.wbir", "m.relay"):
    print(wb.run(wb.load(name), [np.float32([[4]])], "interpreter").item())
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split() == ["0.25"] * 2
