import pytest

import workbench as wb
from tests.debug.programs import floats, fold_pad_into_pool, rename_everything, residual_net
from workbench.analysis import infer_types
from workbench.debug import Diff


def summary(diff):
    def name(node):
        return getattr(node, "op_name", None) or type(node).__name__

    return sorted(map(name, diff.removed)), sorted(map(name, diff.added)), [name(old) for old, _ in diff.changed]


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ("exp(sigmoid(tanh(%x) - %y) * 2f)", ([], [], [])),
        ("let %a = tanh(%x); let %b = %a - %y; exp(sigmoid(%b) * 2f)", ([], [], [])),
        ("exp(sigmoid(abs(%x) - %y) * 2f)", ([], [], ["tanh"])),
        ("exp(sigmoid(%y - tanh(%x)) * 2f)", ([], [], ["subtract"])),
        ("exp(sigmoid(tanh(%x) - %y) * 3f)", ([], [], ["multiply"])),
        ("exp((tanh(%x) - %y) * 2f)", (["sigmoid"], [], [])),
        ("exp(sigmoid(abs(tanh(%x)) - %y) * 2f)", ([], ["abs"], [])),
        ("abs(exp(sigmoid(tanh(%x) - %y) * 2f))", ([], ["abs"], [])),
    ],
)
def test_one_edit_is_one_change(after, expected):
    diff = Diff(infer_types(floats("exp(sigmoid(tanh(%x) - %y) * 2f)")), infer_types(floats(after)))
    assert summary(diff) == expected
    assert bool(diff) == any(expected)


def test_a_run_of_replaced_operators_is_a_run_of_changes():
    modules = [infer_types(floats(f"exp(%x {sign} %y {sign} tanh(%y) {sign} %x)")) for sign in "+-"]
    assert summary(Diff(*modules)) == ([], [], ["add"] * 3)


def test_another_field_is_a_change():
    modules = [infer_types(floats(f"exp(split(%x, indices_or_sections=2).{index})")) for index in (0, 1)]
    assert summary(Diff(*modules)) == ([], [], ["exp"])


def test_names_play_no_part():
    edit = wb.onnx_pass(lambda model: rename_everything(fold_pad_into_pool(model)))
    diff = wb.trace(residual_net(), edit).steps[0].diff
    assert summary(diff) == (["nn.pad"], [], ["nn.max_pool2d"])
    assert diff.explain(*diff.changed[0]) == "padding: (0, 0, 0, 0) → (1, 1, 1, 1)"


def test_the_matching_covers_all_that_survives():
    before = infer_types(floats("let %a = tanh(%x); (%a + 1f, %y).0"))
    diff = Diff(before, infer_types(floats("let %b = tanh(%x); (%b + 2f, %y).0")))
    assert {type(node).__name__ for node in diff.matching} >= {"Var", "Let", "Call", "Constant", "TupleGetItem"}
    assert {new: old for old, new in diff.matching.items()} == diff.inverse


def test_fusion_adds_only_its_boundaries():
    step = wb.trace(floats("exp(%x) + %y"), wb.transform.FuseOps()).steps[0]
    assert summary(step.diff) == ([], ["Call", "Function"], [])


def test_a_merged_copy_leads_to_the_survivor():
    step = wb.trace(floats("exp(%x) + exp(%x)"), wb.transform.EliminateCommonSubexpr()).steps[0]
    [gone] = step.diff.removed
    assert step.diff.forward(gone) == [step.after["main"].body.args[0]]


def test_a_node_is_followed_through_the_whole_trace():
    trace = wb.trace(residual_net(2), wb.transform.default_pipeline())
    norm = next(call for call in trace.snapshots[0].flow.nodes if getattr(call, "op_name", "") == "nn.batch_norm")
    found = trace.follow(norm)
    assert len(found) == len(trace.modules)
    assert all(found)
    assert [node.op_name for node in found[-1]] == ["nn.conv2d", "add"]
    assert norm in trace.follow(found[-1][1], -1)[0]
    with pytest.raises(wb.WorkbenchError, match="none of this trace"):
        trace.follow(wb.var("stranger"))


def test_an_edit_early_in_a_long_chain():
    def chain(first):
        x = wb.var("x", shape=(2,))
        body = first(x)
        for _ in range(5000):
            body = wb.tanh(body)
        return infer_types(wb.Function([x], body))

    assert summary(Diff(chain(wb.exp), chain(wb.abs))) == ([], [], ["exp"])
