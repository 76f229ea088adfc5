import json

import onnx
import pytest

import workbench as wb
from tests.debug.programs import choke_on_tanh, floats, ints, model, residual_net, segfault, swap_add, swap_subtract
from workbench import transform


def kinds(trace):
    return [step.verdict.kind for step in trace.steps]


def test_verdicts_are_lazy_and_kept():
    trace = wb.trace(floats("%x - (%x + %y)"), [swap_add, swap_subtract, swap_add])
    assert not any(step.has_verdict for step in trace.steps)
    assert trace.first_bad.name == "swap_subtract"
    assert [step.has_verdict for step in trace.steps] == [True, True, False]
    assert trace.steps[0].verdict is trace.steps[0].verdict
    assert "The first bad step is swap_subtract" in str(trace)
    assert json.loads(json.dumps(trace.summary(), allow_nan=False))["first_bad"] == 1


def test_a_crash_keeps_the_steps_before_it_and_its_traceback():
    trace = wb.trace(floats("tanh(%x + %y)"), [swap_add, choke_on_tanh, swap_add])
    assert kinds(trace) == ["proved", "crashed"]
    assert 'raise KeyError("tanh")' in trace.first_bad.traceback
    assert trace.notes == ["The last 1 of the passes could not be run."]


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit])
def test_an_interrupt_keeps_the_steps_before_it(error):
    @transform.module_pass
    def stop(module):
        raise error

    trace = wb.trace(floats("%x + %y"), [swap_add, stop])
    assert kinds(trace) == ["proved", "crashed"]
    assert trace.was_interrupted == (error is KeyboardInterrupt)


@pytest.mark.parametrize("claims_types", [False, True])
def test_an_ill_typed_result_is_shown_and_invalid(claims_types):
    @transform.function_pass
    def spoil(function):
        return function.replace(body=wb.add(function.body, wb.const(1)))

    spoil.keeps_types = claims_types
    step = wb.trace(floats("%x + %y"), [spoil, swap_add]).first_bad
    assert (step.name, step.verdict.kind, len(step.diff.added)) == ("spoil", "invalid", 1)


def test_later_edits_to_a_module_do_not_reach_the_trace():
    module = ints("%x + %y")
    trace = wb.trace(module, swap_add)
    module["main"] = trace.steps[0].before["main"] = ints("0")["main"]
    assert kinds(trace) == ["proved"]


def test_change_and_run_time():
    step = wb.trace(floats("exp(%x) + exp(%x)"), transform.EliminateCommonSubexpr()).steps[0]
    assert step.change.ops == {"exp": -1}
    assert (step.change.before.calls, step.change.after.calls) == (3, 2)
    assert step.change.before.bytes - step.change.after.bytes == 48
    assert step.change.before.flops > step.change.after.flops
    assert all(0 < seconds < 1 for seconds in step.measure())


def test_any_two_steps_are_compared():
    trace = wb.trace(floats("%x - %y"), [swap_subtract, swap_subtract])
    assert kinds(trace) == ["differs", "differs"]
    assert trace.between(0, 2).verdict.kind == "alpha_equal"
    assert trace.between(1, 2) is trace.steps[1]
    with pytest.raises(wb.WorkbenchError, match="no module 3"):
        trace.between(0, 3)


def test_retracing_reuses_the_common_start():
    trace = wb.trace(floats("%x - (%x + %y)"), [swap_add, swap_subtract])
    assert trace.first_bad
    again = trace.retrace([swap_add, transform.FuseOps()])
    assert again.steps[0].verdict is trace.steps[0].verdict
    assert kinds(again) == ["proved", "proved"]
    assert kinds(trace.retrace(trace.passes[::-1])) == ["differs", "proved"]


def test_the_guilty_rule_is_found_rewrite_by_rewrite():
    x = transform.wildcard("x")

    @transform.rule(transform.is_op("negative")(transform.is_op("negative")(x)))
    def cancel(x):
        return x

    @transform.rule(transform.is_op("abs")(x))
    def drop_abs(x):
        return x

    step = wb.trace(floats("abs(negative(negative(%x)))"), transform.RulePass([cancel, drop_abs], "Tidy")).first_bad
    assert step.rules == {"cancel": 1, "drop_abs": 1}
    assert [(each.name, each.verdict.kind) for each in step.rewrites().steps] == [
        ("cancel", "proved"),
        ("drop_abs", "differs"),
    ]


def test_an_outside_pass_gets_the_users_own_model_and_cannot_change_it():
    mine, seen = residual_net(2, channels=8), []
    mine.doc_string = "mine"
    original = mine.SerializeToString()

    def look(given):
        seen.append(given.SerializeToString())
        given.doc_string = "theirs"

    trace = wb.trace(mine, [transform.InferType(), wb.onnx_pass(look), wb.onnx_pass(look)])
    assert seen[0] == original == mine.SerializeToString()
    assert onnx.load_from_string(seen[1]).doc_string == "theirs"
    assert kinds(trace) == ["alpha_equal"] * 3


def test_after_one_of_our_passes_the_export_is_a_step():
    trace = wb.trace(residual_net(2), [transform.SimplifyInference(), wb.onnx_pass(lambda model: model, "outside")])
    assert [step.name for step in trace.steps] == ["SimplifyInference", "export to ONNX", "outside"]
    assert trace.first_bad is None


def test_what_cannot_be_exported_accuses_no_one():
    loop = "def @f(%n: int32) -> int32 { if (%n < 1) { 0 } else { 1 + @f(%n - 1) * @f(%n - 2) } }"
    assert kinds(wb.trace(ints("@f(%x)", loop), wb.onnx_pass(lambda model: model))) == ["unchecked"]


def test_tuples_that_the_export_flattens_accuse_no_one():
    trace = wb.trace(floats("((%x + %y, %x), %y)"), wb.onnx_pass(lambda model: model))
    assert kinds(trace) == ["unchecked", "alpha_equal"]


def test_given_inputs_outlast_a_pass_that_drops_one():
    def drop_unused(model):
        del model.graph.input[0]

    def spoil(model):
        model.graph.node[0].op_type = "Abs"

    program = model("(float[1] unused, float[1] x) => (float[1] y) { y = Relu(x) }")
    trace = wb.trace(program, [wb.onnx_pass(drop_unused), wb.onnx_pass(spoil)], {"unused": [1.0], "x": [-7.0]})
    assert trace.first_bad.verdict.counterexample == {"x": -7}
    assert list(wb.reduce(trace).inputs) == ["x"]


def test_versions_of_a_model_share_their_weights():
    def touch(model):
        model.doc_string += "."

    trace = wb.trace(residual_net(2, channels=8), [wb.onnx_pass(touch)] * 2)
    arrays = [
        {
            id(each.data)
            for each in (*snapshot.flow.exprs, *snapshot.artefact.weights)
            if getattr(each, "data", None) is not None and each.data.nbytes > 1024
        }
        for snapshot in trace.snapshots
    ]
    assert len(arrays[0]) == 4
    assert arrays[0] == arrays[1] == arrays[2]


def test_a_segfault_in_an_isolated_pass_is_a_crashed_step():
    step = wb.trace(residual_net(2), wb.onnx_pass(segfault, isolate=True)).first_bad
    assert step.verdict.kind == "crashed"
    assert "Segmentation fault" in step.verdict.reason
    assert "segfault" in step.traceback
    with pytest.raises(wb.PassError, match="top level"):
        wb.onnx_pass(lambda model: model, isolate=True)


def test_the_assertion():
    wb.assert_same_program(floats("%x + %y"), swap_add)
    wb.assert_same_program(floats("%x + %y"), floats("%y + %x"))
    with pytest.raises(AssertionError, match=r"swap_subtract: differs(.|\n)*at subtract"):
        wb.assert_same_program(floats("%x - %y"), [swap_add, swap_subtract])
    failing = ints("%x / 0 + 1"), ints("%x / 0 + 2")
    with pytest.raises(AssertionError, match="unchecked"):
        wb.assert_same_program(*failing)
    wb.assert_same_program(*failing, allow_unchecked=True)


@pytest.mark.parametrize(
    ("program", "passes", "words"),
    [
        (3, [], "not a int"),
        ("missing.onnx", [], "missing.onnx"),
        (ints("%x + 1f"), [], "add"),
        (ints("%x"), [len], "is not a pass"),
        (ints("%x"), transform.FuseOps, r"FuseOps\(\)"),
        (ints("%x"), "FuseOps", "is not a pass"),
    ],
)
def test_mistakes_are_named(program, passes, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.trace(program, passes)
