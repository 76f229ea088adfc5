"""A tool whose steps each add a number to the result, so that a later one can undo an earlier one."""

import pytest

import workbench as wb
from workbench.child_process import ChildError
from workbench.debug.frontend import NativePass, ToolStep
from workbench.debug.frontends.onnx.step_results import RunResult, StepResults

PROGRAM = "def @main(%x: Tensor[(4), int32]) {{ %x * 3 + {} }}"


class Run(NativePass):
    frontend = "Relay"

    def __init__(self, amounts):
        self.amounts = amounts

    def prepare(self, before):
        def work():
            if self.amounts.count("crash") % 2:
                raise ValueError("half done")
            return wb.parse(PROGRAM.format(sum(each for each in self.amounts if each != "crash")))

        return work


class Add(ToolStep):
    frontend = "Relay"

    def __init__(self, amount):
        self.amount, self.name = amount, f"add {amount}"

    def continues(self, earlier):
        return True

    def prepare_in_run(self, given, earlier, before):
        return self.whole_run([*earlier, self]).prepare(given)

    def whole_run(self, steps):
        return Run([each.amount for each in steps])


def traced(*amounts):
    return wb.trace(wb.parse(PROGRAM.format(0)), [Add(each) for each in amounts])


@pytest.mark.parametrize(
    ("amounts", "first_bad"),
    [
        ((1, -1), None),
        ((0, 1, 0), 1),
        ((1, -1, 2, 0), 2),
        ((1, 2, -2), 0),
        (("crash", 0, "crash"), None),
        ((0, "crash", 0), 1),
        (("crash", "crash", 1), 2),
    ],
)
def test_only_a_fault_that_lasts_to_the_end_of_the_run_is_bad(amounts, first_bad):
    bad = traced(*amounts).first_bad
    assert (bad and bad.index) == first_bad


def test_an_undone_fault_is_a_note_in_a_saved_trace_too(tmp_path):
    traced(1, -1).save(tmp_path / "run.wbir")
    trace = wb.load_trace(tmp_path / "run.wbir")
    assert trace.first_bad is None
    assert "On its own this step is differs" in trace.steps[0].verdict.notes[0]


def test_switching_off_the_mending_step_shows_the_fault():
    trace = traced(1, -1)
    assert trace.first_bad is None
    assert trace.retrace(trace.passes[:1]).first_bad.index == 0
    assert trace.retrace(trace.passes[:1]).retrace(trace.passes).first_bad is None


def step_through(results, reported):
    """Each character is what the tool makes with that many steps on. It starts from 0, and ! is a crash."""
    runs, names = [], [str(step) for step in range(len(results))]

    def run(step, known):
        runs.append(step)
        if results[step] == "!":
            raise ChildError("Crash", "", "")
        idle = None if reported is None else {name for name in names if int(name) not in reported}
        return RunResult(results[step], None if results[step] in known else results[step], idle)

    found, current, seen = StepResults(run, names, "0"), "0", ""
    for step in range(len(results)):
        try:
            seen += (current := found.result(step) or current)
        except ChildError:
            seen += "!"
    return seen, len(runs)


@pytest.mark.parametrize("has_reports", [False, True])
@pytest.mark.parametrize("results", ["aaaabbbc", "0000", "ab0c", "a!bb", "aa!!", "0!0a", "aaabaaaa", "000a0000"])
def test_each_step_gives_what_a_run_of_its_own_would(results, has_reports):
    changes = {step for step, pair in enumerate(zip(results, "0" + results, strict=False)) if len(set(pair)) > 1}
    seen, runs = step_through(results, changes if has_reports else None)
    assert seen == results
    assert runs <= len(results) + 2


def test_steps_that_report_no_change_need_no_run():
    results = "a" * 12 + "b" * 19 + "c"
    assert step_through(results, {0, 12, 31}) == (results, 5)


def test_a_change_that_is_not_reported_is_still_laid_to_its_step():
    results = "a" * 12 + "b" * 19 + "c"
    seen, runs = step_through(results, {0, 31})
    assert seen == results and runs < 10
