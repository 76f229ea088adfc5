import json
import re
from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from tests.draw.programs import HOSTILE_NAME, chain, epsilon_trace, one_wrong_of_many, residual_chain, titles
from workbench.debug import Trace
from workbench.draw import StepView, html_report, text_diff
from workbench.draw.steps.evidence import compare_values
from workbench.draw.steps.stepping import Stepping


def step_between(before, after):
    return Trace.of_pair(before, after).steps[0]


def edited_lines(step):
    return [line for line in text_diff(step).split("\n")[2:] if line.startswith(("+", "-"))]


def test_a_removed_line_renumbers_nothing():
    before = wb.parse("def @main(%x: float32) { tanh(exp(abs(sqrt(negative(%x))))) }")
    after = wb.parse("def @main(%x: float32) { tanh(exp(abs(sqrt(%x)))) }")
    assert edited_lines(step_between(before, after)) == [
        "-  %0 = negative(%x);",
        "-  %1 = sqrt(%0);",
        "+  %1 = sqrt(%x);",
    ]
    assert text_diff(step_between(before, before)) == ""


def test_a_changed_weight_shows_in_the_text():
    x = wb.var("x", shape=(8,))
    programs = [wb.exp(x * wb.const(np.full(8, value, "float32"))) for value in (1, 2)]
    assert [line[0] for line in edited_lines(step_between(*programs))] == ["-", "+"]


def test_a_step_opens_on_its_change_with_the_rest_folded():
    view = StepView(step_between(chain(300), chain(300, edits=[150])))
    assert titles(view.after) == ["150 more nodes", "add", "exp", "add", "149 more nodes"]
    view.after.toggle_id(view.after.scene.cards[0].id)
    assert "110 more nodes" in titles(view.after)


def test_next_change_visits_every_change_in_order_and_wraps():
    view = StepView(step_between(chain(400), chain(400, edits=range(5, 400, 10))))
    assert len(view.changes) == 40
    seen = []
    for at in range(41):
        view.go_to_change(at)
        assert all(view.after.is_in_sight(node) for node in view.after.current)
        assert len(view.after.scene.cards) < 50
        seen += view.after.current
    assert seen == [*view.after.search("exp"), seen[0]]


def test_both_sides_of_a_fusion_show_the_same_operators():
    view = StepView(wb.trace(residual_chain(40), [wb.transform.FuseOps(fuse_opt_level=0)]).steps[0])
    view.go_to_change(100)
    assert [node.op_name for node in view.before.current] == [view.after.current[0].body.op_name]


def test_the_culprit_is_marked_once_there_is_a_verdict():
    stepping = Stepping(epsilon_trace(), 2)
    assert "culprit" not in stepping.view.svg()
    assert stepping.go_to_first_bad().name == "DropTiny"
    assert "✕ culprit" in stepping.view.svg()
    verdict = stepping.step_state()["verdict"]
    assert verdict["kind"] == "differs"
    assert [each["name"] for each in verdict["inputs"]] == ["x"]
    assert verdict["culprits"][0]["values"]["rows"]


def test_the_selection_follows_a_node_there_and_back():
    stepping = Stepping(epsilon_trace(), 0)
    (start,) = stepping.view.before.search("tanh")
    stepping.select("before", start)
    stepping.go_to(2)
    assert stepping.selection is stepping.step.after["main"].body
    stepping.go_to(0)
    assert stepping.view.before.selection is start


def test_switching_a_pass_off_keeps_its_row():
    stepping = Stepping(epsilon_trace())
    first, second, third = stepping.entries
    stepping.retrace([first, replace(third, is_on=False), second])
    assert [(row["name"], row["step"], row["entry"]) for row in stepping.rail_state()] == [
        ("DeadCodeElimination", 0, 0),
        ("DropTiny", None, 1),
        ("FoldConstant", 1, 2),
    ]
    assert stepping.go_to_first_bad() is None
    with pytest.raises(wb.WorkbenchError, match="at least one"):
        stepping.retrace([])


def test_values_are_compared_where_they_differ_most():
    before = np.array([[1, np.nan], [3, 4]], "float32")
    after = np.array([[1.5, np.nan], [3, np.nan]], "float32")
    assert compare_values(before, after) == {
        "summary": "2 of 4 differ",
        "rows": [["[1, 1]", "4.0", "nan"], ["[0, 0]", "1.0", "1.5"]],
    }
    assert compare_values(np.zeros((2, 3)), None)["rows"] == [["", "⟨2×3⟩", "no value"]]


def test_the_report_stands_alone_and_keeps_names_as_text():
    @wb.transform.module_pass(name=HOSTILE_NAME)
    def crash(module):
        raise ValueError(HOSTILE_NAME)

    trace = epsilon_trace()
    report = html_report(trace.retrace([*trace.passes, crash]))
    assert "<svg" in report
    assert "<img" not in report
    assert report.count("</script>") == 2
    assert set(re.findall(r"https?://[\w.]+", report)) == {"http://www.w3.org"}
    data = json.loads(re.search(r'id="trace">(.*?)</script>', report)[1])
    assert [row["verdict"] for row in data["rail"]] == ["proved", "alpha_equal", "differs", "crashed"]
    assert data["start"] == 2


def test_fusion_adds_a_comment_and_leaves_the_operators_as_they_were():
    before = wb.parse("def @main(%x: Tensor[(4), float32]) { nn.softmax(tanh(exp(%x) + 1f)) }")
    step = wb.trace(before, [wb.transform.FuseOps()]).steps[0]
    assert edited_lines(step) == ["+  // fused with %0, %1:", "+  // fused alone:"]


def test_a_change_inside_or_around_a_fused_function_still_shows_in_the_text():
    def fused(body, operands="%x, %y", params="%a: float32, %b: float32"):
        call = f"(fn ({params}, Primitive=1) {{ {body} }})({operands})"
        return wb.parse(f"def @main(%x: float32, %y: float32) {{ {call} }}")

    before = fused("exp(%a - %b)")
    assert edited_lines(step_between(before, fused("exp(%a - %b)", "%y, %x"))) == [
        "-  %0 = subtract(%x, %y);",
        "+  %0 = subtract(%y, %x);",
    ]
    assert edited_lines(step_between(before, fused("exp(%a - %b)", "%y, %x", "%b: float32, %a: float32")))


def test_identical_changes_are_one_group():
    view = StepView(step_between(chain(100), chain(100, edits=[10, 50, 90], dropped=[30, 70])))
    assert [(group.title, group.changes) for group in view.groups] == [
        ("add → exp", [0, 2, 4]),
        ("add removed", [1, 3]),
    ]


def test_operators_that_change_places_are_compared_by_what_they_give_together():
    before, after = (
        wb.parse(f"def @main(%x: Tensor[(4), float32]) {{ tanh(exp(%x) + {middle}) }}")
        for middle in ("nn.relu(%x - 1f) * -2f", "nn.relu((%x - 1f) * -2f)")
    )
    verdict = wb.compare(before, after)
    (compared,) = [each for each in verdict.partings if each.after is not None]
    shifted = verdict.counterexample["x"] - 1
    assert (compared.node.op_name, compared.counterpart.op_name) == ("multiply", "nn.relu")
    np.testing.assert_array_equal(compared.before, np.maximum(shifted, 0) * -2)
    np.testing.assert_array_equal(compared.after, np.maximum(shifted * -2, 0))


def test_a_folded_card_that_holds_the_culprit_counts_its_other_edits():
    step = one_wrong_of_many().steps[0]
    assert step.verdict.bad
    view = StepView(step)
    view.before.focus([])
    assert "✕ culprit, 11 more edits" in view.before.svg()
