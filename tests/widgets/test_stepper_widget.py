import pytest

import workbench as wb
from tests.draw.programs import epsilon_trace, small_cnn
from workbench.debug import Trace
from workbench.widgets import PassStepper


def checked(stepper):
    stepper.start_checking()
    if checker := stepper._checker:
        checker.join()
    assert stepper.error == ""
    return stepper


def test_it_opens_before_any_verdict_and_then_fills_them_in():
    stepper = PassStepper(epsilon_trace())
    assert not any(step.has_verdict for step in stepper.trace.steps)
    assert [(row["verdict"], row["size"], row["isNoop"]) for row in checked(stepper)._rail] == [
        ("proved", "−1 op", False),
        ("alpha_equal", "", True),
        ("differs", "−1 op", False),
    ]


def test_rules_are_named_and_can_be_stepped_through():
    stepper = checked(PassStepper(epsilon_trace(), step=2))
    assert stepper._step["rules"] == [["tiny_is_zero", 1]]
    stepper.open_rewrites()
    assert stepper.go_to_first_bad().name == "tiny_is_zero"
    stepper.go_back()
    assert stepper.step.name == "DropTiny"
    stepper.close()


def test_editing_the_pipeline():
    stepper = PassStepper(epsilon_trace())
    stepper.move_pass(2, 0)
    stepper.switch_pass(1, False)
    stepper.add_pass("FuseOps")
    assert [step.name for step in stepper.trace.steps] == ["DropTiny", "FoldConstant", "FuseOps"]
    assert stepper.step.name == "FuseOps"
    for wrong in (
        lambda: stepper.add_pass("Nothing"),
        lambda: stepper.switch_pass(9, True),
        lambda: stepper.add_pass(3),
    ):
        with pytest.raises(wb.WorkbenchError):
            wrong()
    assert len(stepper._rail) == 4


def test_any_two_snapshots_can_be_compared():
    stepper = PassStepper(epsilon_trace())
    stepper.compare(0, 3)
    assert sorted(node.op_name for node in stepper.step.diff.removed) == ["add", "exp"]
    with pytest.raises(wb.WorkbenchError, match="in order"):
        stepper.compare(2, 1)


def test_saving_a_reduced_case_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stepper = PassStepper(epsilon_trace())
    stepper.go_to_first_bad()
    stepper.reduce()
    assert stepper.busy == ""
    stepper.save_case()
    stepper.save_case()
    stepper.save_report("report.html")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["reduced-case-1", "reduced-case-2", "report.html"]


def test_a_crash_and_an_ill_typed_result_are_shown():
    @wb.transform.module_pass
    def crash(module):
        raise ValueError("out of luck")

    @wb.transform.function_pass
    def mistype(function):
        return wb.Function(function.params, function.body + wb.const([1, 2, 3]))

    stepper = checked(PassStepper(small_cnn(), [crash]))
    assert "out of luck" in stepper._step["verdict"]["traceback"]
    stepper = checked(PassStepper(small_cnn(), [mistype]))
    assert stepper._step["verdict"]["kind"] == "invalid"
    assert "type error" in stepper._pictures["after"]["svg"]
    stepper.mode = "text"
    assert (stepper.error, len(stepper._text["rows"])) == ("", 8)


def test_a_loaded_trace_has_no_passes_to_edit_but_has_a_still_picture():
    stepper = PassStepper(Trace.of_pair(small_cnn(), wb.transform.FuseOps()(small_cnn())))
    assert stepper._context["offered"] == []
    with pytest.raises(wb.WorkbenchError, match="loaded"):
        stepper.switch_pass(0, False)
    assert ">After<" in stepper._repr_mimebundle_()[0]["image/svg+xml"]


def test_the_rewrite_that_breaks_the_types_shows_its_own_program():
    @wb.transform.rule(wb.transform.is_op("nn.relu")(wb.transform.wildcard("x")))
    def mistype(relu, x):
        return wb.tanh(x + wb.const([1.0, 2.0, 3.0]))

    stepper = checked(PassStepper(small_cnn(), wb.transform.RulePass(mistype)))
    stepper.open_rewrites()
    assert checked(stepper).step.verdict.kind == "invalid"
    assert stepper.view.after.current[0].op_name == "add"
    assert "type error" in stepper.view.after.svg()


def test_a_step_of_a_loaded_trace_is_reduced(tmp_path):
    epsilon_trace().save(tmp_path / "trace.wbir")
    stepper = PassStepper(wb.load_trace(tmp_path / "trace.wbir"))
    stepper.go_to_first_bad()
    assert stepper._context["canReduce"]
    stepper.reduce()
    assert stepper.step.verdict.kind == "differs" and "tanh" not in wb.analysis.op_counts(stepper.step.before)
    stepper.save_case(tmp_path / "case")
    assert (tmp_path / "case" / "repro.py").is_file()


def test_a_report_is_not_written_over_the_program(tmp_path):
    wb.save(small_cnn(), tmp_path / "net.relay")
    with pytest.raises(wb.FormatError, match="read as input"):
        PassStepper(tmp_path / "net.relay").save_report(tmp_path / "net.relay")
