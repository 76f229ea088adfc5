"""A tool whose steps each add a number to the result, so that a later one can undo an earlier one."""

import pytest

import workbench as wb
from workbench.child_process import ChildError
from workbench.debug.frontend import NativePass, ToolStep
from workbench.debug.frontends.onnx.bisection import Bisection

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


@pytest.mark.parametrize("results", ["aaaaaaaaaaaabbbbbbbbbbbbbbbbbbbc", "0000", "ab0c", "a!bb", "aa!!", "0!0a"])
def test_bisection_gives_what_a_run_for_each_step_would(results):
    """Each character is what the tool makes with that many steps on. It starts from 0, and ! is a crash."""
    runs = []

    def run(step, known):
        runs.append(step)
        if results[step] == "!":
            raise ChildError("Crash", "", "")
        return results[step], None if results[step] in known else results[step]

    bisection, current, seen = Bisection(run, len(results), "0"), "0", ""
    for step in range(len(results)):
        try:
            seen += (current := bisection.result(step) or current)
        except ChildError:
            seen += "!"
    assert seen == results
    assert len(runs) <= min(len(results) + 2, 14)
