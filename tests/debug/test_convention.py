"""The calling convention is part of a program, and so is whether its own runtime runs it."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.debug.programs import floats, model
from workbench.debug.validate.verdict import Cause

HEADS = "(float[3] x) => ({}) {{ {} = Tanh(x)  {} = Sigmoid(x) }}"
SCALED = "(float[2] x{}) => (float[2] y) <float[2] gain = {{2, 3}}, float[2] copy = {{2, 3}}> {{ y = Mul(x, {}) }}"


def test_outputs_are_paired_by_name():
    before = model(HEADS.format("float[3] a, float[3] b", "a", "b"))
    assert wb.compare(before, model(HEADS.format("float[3] b, float[3] a", "a", "b"))).kind == "proved"
    swapped = wb.compare(before, model(HEADS.format("float[3] b, float[3] a", "b", "a")))
    assert (swapped.kind, swapped.is_confirmed) == ("differs", True)
    renamed = wb.compare(before, model(HEADS.format("float[3] a, float[3] c", "a", "c")))
    assert renamed.reason == "the signature changed: there is no output named b any more; it has a, c"


def test_an_input_keeps_its_name():
    verdict = wb.compare(*(model(f"(float[2] {name}) => (float[2] y) {{ y = Relu({name}) }}") for name in "xz"))
    assert (verdict.kind, verdict.cause) == ("invalid", Cause.SIGNATURE)


def test_a_default_can_still_be_overridden():
    before = model(SCALED.format(", float[2] gain", "gain"))
    assert wb.compare(before, model(SCALED.format("", "gain"))).cause == Cause.SIGNATURE
    given = {"x": np.float32([1, 1]), "gain": np.float32([5, 7])}
    assert wb.compare(before, before, given).kind == "alpha_equal"


def test_an_override_that_is_half_ignored_differs(tmp_path):
    text = SCALED.replace("y = Mul(x, {})", "a = Mul(x, gain)  y = Add(a, {})")
    before, after = (model(text.format(", float[2] gain", name)) for name in ("gain", "copy"))
    trace = wb.debug.Trace.of_pair(before, after, {"x": np.float32([1, 1]), "gain": np.float32([5, 7])})
    trace.save(tmp_path / "pair.wbir")
    verdict = wb.load_trace(tmp_path / "pair.wbir").first_bad.verdict
    assert [each.tolist() for each in verdict.results] == [[10, 14], [7, 10]]
    assert verdict.counterexample["gain"].tolist() == [5, 7]


def test_sizes_that_were_independent_stay_so():
    text = "def @main(%a: Tensor[(n), float32], %b: Tensor[({}), float32]) {{ {} }}"
    apart = wb.compare(*(wb.parse(text.format(size, "concatenate((%a, %b))")) for size in "mn"))
    assert (apart.kind, apart.cause) == ("invalid", Cause.SIGNATURE)
    assert len(apart.counterexample["a"]) != len(apart.counterexample["b"])
    assert wb.compare(*(wb.parse(text.format(size, "stack((%a, %b))")) for size in "mn")).kind == "tested"


def test_a_frozen_size_is_never_proved_and_must_take_the_users_input():
    before, after = floats("tanh(%x)", "(batch, 3)"), floats("tanh(%x)", "(1, 3)")
    assert wb.compare(before, after).kind == "tested"
    assert wb.compare(before, after, [np.ones((4, 3), "float32")] * 2).kind == "invalid"


@pytest.mark.parametrize(
    "body",
    [
        "let %p: Tensor[($), float32] = nn.relu(%x); tanh(%p)",
        "%0 = fn (%p: Tensor[($), float32], Primitive=1) { tanh(%p) }; %0(%x)",
        "let %dead: Tensor[($), float32] = %x; %x",
    ],
    ids=["let", "fused_parameter", "dead_let"],
)
def test_a_stale_shape_differs(body):
    verdict = wb.compare(*(floats(body.replace("$", size), "(n)") for size in "n5"))
    assert (verdict.kind, verdict.cause) == ("differs", Cause.FAILURE)
    assert len(verdict.counterexample["x"]) != 5


def test_another_function_keeps_its_signature():
    text = "def @double(%p: Tensor[(4), {}]) {{ %p + %p }}  def @main(%x: float32) {{ %x }}"
    verdict = wb.compare(*(wb.parse(text.format(dtype)) for dtype in ("float32", "int8")))
    assert (verdict.kind, "in @double" in verdict.reason) == ("invalid", True)


def test_a_function_that_takes_a_function_is_checked():
    text = "def @twice(%f: fn (int32) -> int32, %v: int32) -> int32 {{ {} }}  def @main(%x: int32) {{ %x }}"
    before = wb.parse(text.format("%f(%f(%v))"))
    assert wb.compare(before, wb.parse(text.format("%f(%v)"))).kind == "differs"
    assert not wb.compare(before, wb.parse(text.format("%f(%f(%v + 0))"))).bad


def test_a_model_that_its_runtime_no_longer_loads_is_invalid():
    text = '(float[2] x) => (float[2] y) {{ ["first"] a = Relu(x)  ["{}"] y = Tanh(a) }}'
    verdict = wb.compare(model(text.format("second")), model(text.format("first")))
    assert (verdict.kind, verdict.cause, verdict.is_confirmed) == ("invalid", Cause.REFUSED, True)


def test_a_result_that_only_its_runtime_cannot_run_differs():
    start = "(float[1, 2, 2] x) => (float[1, 2, 2] y) <float[1, 1, 2] g = {1, 2}, float[2] b = {0, 1}>"
    before = model(start + " { s = Add(x, x)  y = LayerNormalization<epsilon = 1e-5>(s, g, b) }")
    after = model(start + " { y = com.microsoft.SkipLayerNormalization<epsilon = 1e-5>(x, x, g, b) }")
    after.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    verdict = wb.compare(before, after)
    assert (verdict.kind, verdict.cause, verdict.is_confirmed) == ("differs", Cause.FAILURE, True)


def test_a_default_that_is_spelt_out_means_the_same():
    text = "(double[2] x) => (double[2] y) {{ y = LeakyRelu{}(x) }}"
    assert wb.compare(model(text.format("")), model(text.format("<alpha = 0.01>"))).kind == "alpha_equal"


def test_an_invalid_input_that_the_runtime_lets_pass_is_no_counterexample():
    """ONNX Runtime does not check an empty operand of a Concat. Only n = 2 is valid, and there both give 2."""
    pytest.importorskip("onnxruntime")
    text = """(float[n,1] x) => (float[2,2] y, int64 size) <float[2,1] c = {{4,5}}, int64 two = {{2}}> {{
        y = Concat<axis = 1>(c, x)  size = {} }}"""
    assert not wb.compare(model(text.format("Size(x)")), model(text.format("Identity(two)"))).bad
