import numpy as np
import onnx
import pytest

import workbench as wb
from tests.debug.programs import LIST, floats, fold_pad_into_pool, ints, model, residual_net
from workbench.debug.frontend import Frontend
from workbench.debug.frontends.onnx.frontend import OnnxFrontend
from workbench.debug.prove.provers import by_normal_form
from workbench.debug.validate.verdict import Cause


def names(verdict):
    return [getattr(node, "op_name", None) or type(node).__name__ for node in verdict.culprits]


def test_renamed_variables_are_alpha_equal():
    assert wb.compare(ints("let %a = %x; %a"), ints("let %b = %x; %b")).kind == "alpha_equal"


def test_a_sound_rewrite_is_equivalent_and_shows_its_error():
    verdict = wb.compare(floats("%x / 3f"), floats("%x * 0.33333334f"))
    assert (verdict.kind, verdict.bad) == ("equivalent", False)
    assert 0 < verdict.largest_error < 1e-6
    assert verdict.trials > 50


@pytest.mark.parametrize(
    ("make", "before", "after", "culprit"),
    [
        (floats, "%x / (abs(%x) + 1e-8f)", "%x / abs(%x)", "add"),
        (floats, "sqrt(abs(%x) + 1e-12f)", "sqrt(abs(%x) * 1e-12f)", "add"),
        (floats, "greater(%x, %y)", "greater_equal(%x, %y)", "greater"),
        (floats, "minimum(%x, 5000f)", "%x", "minimum"),
        (floats, "where(%x == 0.3137f, %y, %x)", "%x", "where"),
        (floats, "tanh(%x) * %y", "tanh(%x + 0.01f) * %y", "tanh"),
        (ints, "if (%x == 12345) { 0 } else { %y }", "%y", "If"),
        (ints, "%x / 2", "right_shift(%x, 1)", "divide"),
        (ints, "%x + 1 > %x", "True", "greater"),
        (ints, "let %r = ref(%x); let %w = ref_write(%r, %y); ref_read(%r)", "ref_read(ref(%x))", "RefWrite"),
        (ints, "(fn (%z: int32) { %x - %z })(%y)", "(fn (%z: int32) { %z - %z })(%y)", "subtract"),
    ],
)
def test_a_fault_comes_with_an_input_that_shows_it(make, before, after, culprit):
    modules = make(before), make(after)
    verdict = wb.compare(*modules)
    assert verdict.kind == "differs"
    assert culprit in names(verdict)
    assert all(np.isfinite(value).all() for value in verdict.counterexample.values())
    results = [wb.run(module, verdict.counterexample, "interpreter") for module in modules]
    assert not np.allclose(*results, rtol=1e-5, atol=0)


def test_a_value_that_turns_up_elsewhere_by_chance_hides_no_culprit():
    before = floats("tanh(nn.relu(%x) * 0.5f + nn.relu(%x - 9f) * -2f)")
    verdict = wb.compare(before, floats("tanh(nn.relu(%x * 0.5f) + nn.relu((%x - 9f) * -2f))"))
    assert set(names(verdict)) <= {"nn.relu", "multiply"}


def test_the_reason_says_how_the_results_differ():
    verdict = wb.compare(floats("%x", "(3)"), floats("%x * 1.5f", "(3)"), [[0, 1, 2]] * 2)
    assert verdict.reason == "element [2] of the result was 2.0 and is 3.0 (2 of 3 elements differ)"
    assert wb.compare(floats("%x * 0f + 1f", "()"), floats("%x / %x", "()")).reason == "the result was 1.0 and is nan"


def test_of_large_values_the_worst_element_is_shown():
    inputs = [np.arange(20, dtype="float32")] * 2
    text = str(wb.compare(floats("%x * 2f", "(20)"), floats("%x * 3f", "(20)"), inputs))
    assert "element [19] of Tensor[(20), float32] was 38.0 and is 57.0" in text
    assert "with x = Tensor[(20), float32] from 0.0 to 19.0" in text


def test_a_function_that_main_does_not_use_is_checked_too():
    verdict = wb.compare(*(ints("%x", f"def @other(%z: int32) {{ %z * {number} }}") for number in (2, 3)))
    assert (verdict.kind, verdict.function, list(verdict.counterexample)) == ("differs", "other", ["z"])
    assert names(verdict) == ["multiply"]


def test_a_fault_inside_a_loop():
    loop = "def @f(%n: int32, %s: int32) -> int32 {{ if (%n < 1) {{ %s }} else {{ @f(%n - 1, %s {} %n) }} }}"
    assert names(wb.compare(*(ints("@f(3, %x) * 2", loop.format(sign)) for sign in "+*"))) == ["add"]


def test_a_new_failure_is_laid_to_the_edit_that_causes_it():
    before, after = (ints(f"let %d = {size}; abs(%x) + (%x + 1) / %d") for size in ("abs(%y) + 1", "abs(%y) * 1"))
    verdict = wb.compare(before, after, [3, 0])
    assert (verdict.results[1], [str(node.args[0].op) for node in verdict.culprits]) == (None, ["abs"])
    assert verdict.partings[0].after == 0


def test_a_new_failure_differs():
    verdict = wb.compare(ints("%x"), ints("let %dead = 1 / %y; %x"))
    assert (verdict.kind, verdict.counterexample["y"], verdict.results[1]) == ("differs", 0, None)


def test_data_types_are_made_up():
    total = "def @f(%l: List[int32]) -> int32 {{ match (%l) {{ Cons(%h, %t) => %h {} @f(%t), Nil => 0 }} }}"
    modules = [wb.parse(f"{LIST}{total.format(sign)} def @main(%l: List[int32]) {{ @f(%l) }}") for sign in "+-"]
    verdict = wb.compare(*modules)
    assert (verdict.kind, names(verdict)) == ("differs", ["add"])


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        ("sqrt(%x) * sqrt(%x)", "abs(%x)", "tested"),
        ("log(exp(clip(%x, a_min=-1f, a_max=1f)) * 2f)", "clip(%x, a_min=-1f, a_max=1f) + 0.6931472f", "tested"),
        ("%x * 1e32f * 1e-32f", "%x", "equivalent"),
        ("nn.softmax(%x * 3f * %y)", "nn.softmax(%x * %y * 3f)", "equivalent"),
        ("sin(%x * 0.3f * 7f)", "sin(%x * 2.1f)", "equivalent"),
    ],
    ids=["outside_domain", "cancellation", "overflow", "saturation", "ill_conditioned"],
)
def test_no_false_alarm(before, after, kind):
    assert wb.compare(floats(before), floats(after)).kind == kind


@pytest.mark.parametrize(("use", "dtype"), [("ones_like(%x) / {}", "float32"), ("{}", "float64")])
def test_a_softmax_that_underflows_in_float64_too_is_no_yardstick(use, dtype):
    before, after = (floats(use.format(each), "(2)", dtype) for each in ("log(nn.softmax(%x))", "nn.log_softmax(%x)"))
    samples = [[np.array([0, -gap], dtype)] * 2 for gap in (741, 5000)]
    assert not wb.compare(before, after, samples).bad
    assert wb.compare(before, floats(use.format("nn.log_softmax(%x + %x)"), "(2)", dtype), samples).kind == "differs"


def test_precision_may_be_gained_but_not_lost():
    absorbing, exact = floats("(%x + 1e8f) - 1e8f"), floats("%x")
    assert wb.compare(absorbing, exact).kind == "equivalent"
    verdict = wb.compare(exact, absorbing)
    assert (verdict.kind, verdict.cause) == ("differs", Cause.ROUNDING)


def test_an_unstable_rewrite_of_a_stable_program_differs():
    verdict = wb.compare(floats("nn.softmax(%x)"), floats("exp(%x) / sum(exp(%x), axis=[1], keepdims=True)"))
    assert verdict.kind == "differs"


def test_the_tolerance_can_be_set():
    modules = floats("%x * 2f"), floats("%x * 2.002f")
    assert wb.compare(*modules).kind == "differs"
    assert wb.compare(*modules, tolerance=1e-2).kind == "tested"
    assert wb.compare(floats("%x / 3f"), floats("%x * 0.33333334f"), tolerance=0).kind == "differs"
    with pytest.raises(wb.WorkbenchError, match="tolerance"):
        wb.compare(*modules, tolerance=-1)


def test_nan_inputs_and_signed_zeros_are_notes():
    verdict = wb.compare(floats("%x * 0f"), floats("zeros_like(%x)"))
    assert verdict.kind == "equivalent"
    assert {"They differ in the sign of a zero.", "They differ on an input that holds NaN or infinity."} <= {
        *verdict.notes
    }


def test_a_mask_value_does_not_hide_an_error():
    before, after = (floats(f"where(%y > 0f, %x * {factor}f, -1e30f)", "(64)") for factor in (2, 3))
    assert wb.compare(before, after).trials == 1


def test_given_inputs_come_first_one_sample_or_several():
    modules = ints("if (%x * 7 == %y + 4321) { 1 } else { 0 }"), ints("0")
    for inputs in ([1000, 2679], {"x": 1000, "y": 2679}, [[1, 2], [1000, 2679]], [{"x": 1000, "y": 2679}]):
        assert wb.compare(*modules, inputs=inputs).counterexample == {"x": 1000, "y": 2679}
    with pytest.raises(wb.ExecutionError, match="no input named z"):
        wb.compare(*modules, inputs={"z": 1})


def test_token_ids_and_dynamic_sizes_are_valid():
    params = "%ids: Tensor[(batch, n), int64], %t: Tensor[(50, 2), float32]"
    text = f"def @main({params})" + '{{ take(%t, %ids, axis=0, mode="fast"){} }}'
    verdict = wb.compare(wb.parse(text.format(" * 2f / 2f")), wb.parse(text.format("")))
    assert verdict.kind == "equivalent"
    assert verdict.trials > 100


def test_a_fault_at_other_sizes_is_found():
    before, after = (
        floats(f"%x * {size}", "(n, 3)") for size in ('cast(take(shape_of(%x), 0), dtype="float32")', "2f")
    )
    verdict = wb.compare(before, after, inputs=[np.ones((2, 3), "float32")] * 2)
    assert verdict.kind == "differs"
    assert len(verdict.counterexample["x"]) != 2


def test_a_program_that_never_ends_is_unchecked():
    loop = "def @loop(%n: int32) -> int32 { @loop(%n + 1) }"
    with wb.limits.override(check_steps=100_000):
        assert wb.compare(ints("@loop(%x) + 1", loop), ints("@loop(%x) + 2", loop)).kind == "unchecked"
        assert wb.compare(ints("%x", loop), ints("if (%x < 0) { @loop(%x) } else { %x }", loop)).kind == "unchecked"


def counting(result, dtype):
    """The sum of the numbers below %x, which no generated input takes far enough."""
    return wb.parse(f"""
    def @main(%x: int32) {{
      let %sum = fn (%n: int32, %total: {dtype}) -> {dtype} {{
        if (%n < %x) {{ %sum(%n + 1, %total + cast(%n, dtype="{dtype}")) }} else {{ %total }}
      }};
      let %total = %sum(0, cast(0, dtype="{dtype}"));
      {result}
    }}""")


@pytest.mark.parametrize(
    ("dtype", "result", "kind"),
    [
        ("int32", "abs(%total)", "tested"),
        ("int32", "%total * 64 / 64", "differs"),
        ("int32", "%total * (1 / (1 - %total / 256 / 256 / 256 / 16))", "differs"),
        ("float32", 'cast(cast(%total, dtype="int16"), dtype="float32")', "unchecked"),
    ],
)
def test_a_given_input_that_is_too_long_for_the_interpreter_counts(dtype, result, kind):
    with wb.limits.override(check_steps=5_000):
        verdict = wb.compare(counting("%total", dtype), counting(result, dtype), inputs=[30_000])
    assert verdict.kind == kind
    assert not any("proves nothing" in note for note in verdict.notes)
    assert kind != "differs" or (verdict.counterexample, verdict.results[0]) == ({"x": 30_000}, sum(range(30_000)))


def test_a_fault_that_only_a_long_run_shows_is_reduced():
    with wb.limits.override(check_steps=5_000):
        case = wb.reduce(wb.compare(counting("%total", "int32"), counting("%total * 64 / 64", "int32"), [30_000]))
        assert (case.verdict.kind, case.verdict.counterexample) == ("differs", {"x": 30_000})


def test_a_program_that_grows_without_end_is_unchecked():
    grow = "def @grow(%t: Tensor[(?), int32]) -> int32 { @grow(concatenate((%t, %t))) }"
    modules = [ints(f"@grow(expand_dims(%x, axis=0)) + {number}", grow) for number in (1, 2)]
    with wb.limits.override(check_bytes=2**24):
        verdict = wb.compare(*modules)
    assert verdict.kind == "unchecked"
    assert "check_bytes" in verdict.reason


@pytest.mark.parametrize(
    ("after", "words"),
    [
        (ints("%x + 1f"), "ill-typed"),
        (ints("(%x, %y)"), "the result was int32"),
        (wb.parse("def @main(%x: int32) { %x }"), "takes 1 inputs"),
        (wb.parse("def @main(%x: int32, %y: int64) { %x }"), "the input y"),
        (wb.parse("def @other(%x: int32) { %x }"), "@main is gone"),
        (wb.Function([wb.var("x", "int32"), wb.var("y", "int32")], wb.var("z", "int32")), "%z is not bound"),
    ],
)
def test_invalid(after, words):
    verdict = wb.compare(ints("%x"), after)
    assert verdict.kind == "invalid"
    assert words in verdict.reason


def test_refining_a_size_is_no_change_of_signature():
    assert wb.compare(floats("%x * 1f", "(?, 3)"), floats("%x", "(7, 3)")).kind == "tested"


def test_folded_batch_norms_are_equivalent_and_one_bad_pad_among_them_differs():
    passes = [wb.transform.SimplifyInference(), wb.transform.FoldConstant(), wb.transform.FoldScaleAxis()]
    sound, broken = (
        wb.trace(each, passes).modules[-1] for each in (residual_net(), fold_pad_into_pool(residual_net()))
    )
    assert wb.compare(residual_net(), sound).kind == "equivalent"
    verdict = wb.compare(residual_net(), broken)
    assert names(verdict) == ["nn.pad", "nn.max_pool2d"]
    parting = verdict.partings[-1]
    assert parting.before.min() > parting.after.min() or not np.allclose(parting.before, parting.after)
    assert verdict.node_errors[parting.node] == pytest.approx(parting.error, rel=1e-3)
    assert parting.error > 1e-2


def test_a_changed_weight_blames_its_user():
    after = residual_net()
    [convolution] = [node for node in after.graph.node if node.name == "conv7"]
    [weight] = [each for each in after.graph.initializer if each.name == convolution.input[1]]
    weight.raw_data = np.flip(onnx.numpy_helper.to_array(weight), -1).tobytes()
    assert [node.origin for node in wb.compare(residual_net(), after).culprits] == [("conv7",)]


def test_an_unused_onnx_input_may_go():
    before = model("(float[2] unused, float[2] x) => (float[2] y) { y = Relu(x) }")
    verdict = wb.compare(before, model("(float[2] x) => (float[2] y) { y = Relu(x) }"))
    assert (verdict.kind, verdict.notes) == ("alpha_equal", ["It no longer takes the input unused."])


def test_our_own_failure_to_run_is_no_accusation(monkeypatch):
    monkeypatch.setattr("workbench.interpreter.probes.apply_op", lambda call, args: {}["oops"])
    verdict = wb.compare(ints("%x"), ints("%x + 1"))
    assert (verdict.kind, verdict.reason) == ("unchecked", "checking it raised KeyError('oops')")


def test_both_sides_share_their_random_draws():
    text = "(float[8] x) => (float[8] y) {{ r = RandomNormalLike(x)  s = RandomNormalLike(x)  y = {} }}"
    assert wb.compare(model(text.format("Add(x, r)")), model(text.format("Add(r, x)"))).kind == "proved"
    assert wb.compare(model(text.format("Add(x, r)")), model(text.format("Sub(x, r)"))).kind == "differs"
    assert wb.compare(model(text.format("Add(r, s)")), model(text.format("Add(r, r)"))).kind == "differs"


RELU = "(float[4] x) => (float[4] y) { y = Relu(x) }"


@pytest.mark.parametrize("has_runtime", [True, False])
def test_a_broken_onnx_graph_is_invalid(has_runtime, monkeypatch):
    if not has_runtime:
        monkeypatch.setattr(OnnxFrontend, "run", Frontend.run)
    assert wb.compare(model(RELU), model(RELU.replace("Relu(x)", "Relu(nothing)"))).kind == "invalid"


def test_onnx_runtime_has_the_last_word(monkeypatch):
    assert wb.compare(model(RELU), model(RELU.replace("Relu", "Abs"))).is_confirmed
    same = model("(float[4] x) => (float[4] y) <float zero = {0}> { y = Max(x, zero) }")
    plain = wb.interpreter.probes.apply_op
    monkeypatch.setattr(
        "workbench.interpreter.probes.apply_op", lambda call, args: plain(call, args) + (call.op_name == "maximum")
    )
    monkeypatch.setattr("workbench.debug.prove.provers.PROVERS", [by_normal_form])
    verdict = wb.compare(model(RELU), same)
    assert verdict.kind == "tested"
    assert "On one input, our interpreter sees a difference that ONNX Runtime does not." in verdict.notes


def test_sequences_are_compared():
    text = "(float[2] x) => (seq(float[2]) y) {{ r = {}(x) y = SequenceConstruct(x, r) }}"
    assert wb.compare(model(text.format("Relu")), model(text.format("Abs"))).kind == "differs"


def test_a_step_to_float16_is_judged_by_that_precision_in_the_users_range():
    before, given = floats("%x * %x"), [np.linspace(-9, 9, 6, dtype="float32").reshape(2, 3)] * 2
    half = 'let %h = cast(%x, dtype="float16"); cast(%h * %h {}, dtype="float32")'
    verdict = wb.compare(before, floats(half.format("")), given)
    assert (verdict.kind, verdict.notes[-1]) == ("tested", "It lowers the precision, and was judged by the lower one.")
    assert wb.compare(before, floats(half.format("* 1.05f16")), given).kind == "differs"
    assert wb.compare(before, floats(half.format("")), [each * 100 for each in given]).cause == Cause.ROUNDING


def test_valid_inputs_run():
    module = wb.parse("def @main(%v: Tensor[(n), float32], %d: int32) { (sqrt(%v), 6 / %d) }")
    assert np.isfinite(wb.run(module, wb.debug.valid_inputs(module), "interpreter")[0]).all()
