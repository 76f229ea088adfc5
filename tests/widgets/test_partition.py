import numpy as np
import pytest

import workbench as wb
from tests.widgets.driving import DATA, call
from workbench.backends import Interpreter, Restricted
from workbench.widgets import PartitionView
from workbench.widgets.partition_view.assignment import Assignment

PROGRAM = "fn (%x: Tensor[(4), float32]) { exp(sum(exp(%x) + %x)) }"


class Adder(Interpreter):
    name = "adder"

    def supports(self, call):
        return call.op_name == "add"


def labels(assignment):
    return [region.label for region in assignment.layout.regions]


def test_ticks_move_calls_and_the_result_stays():
    module = wb.parse(PROGRAM)
    assignment = Assignment(module, [Restricted(Interpreter(), []), Interpreter()])
    assert labels(assignment) == ["interpreter#2"]
    assignment.tick("interpreter", "exp")
    assert labels(assignment) == ["interpreter", "interpreter#2", "interpreter"]
    assert assignment.hybrid.compile(module)(np.zeros(4, "float32")) == pytest.approx(np.exp(4))


def test_a_restriction_that_tells_calls_apart_stays_in_force():
    only_scalars = Restricted(Interpreter(), lambda call: not call.args[0].checked_type.shape)
    assert labels(Assignment(wb.parse(PROGRAM), [only_scalars, Interpreter()])) == ["interpreter#2", "interpreter"]


@pytest.mark.parametrize(
    ("tick", "message"),
    [
        (("adder", "exp", True), "adder does not support exp"),
        (("adder", "tanh", True), "the program does not use tanh"),
        (("gpu", "exp", True), "there is no backend gpu"),
        (("interpreter", "exp", False), "no backend supports exp"),
    ],
)
def test_a_refused_tick_changes_nothing(tick, message):
    assignment = Assignment(wb.parse(PROGRAM), [Adder(), Interpreter()])
    ticks, layout = assignment.ticks, assignment.layout
    with pytest.raises(wb.WorkbenchError, match=message):
        assignment.tick(*tick)
    assert assignment.ticks == ticks and assignment.layout is layout


def test_bytes_of_dynamic_shapes_are_a_formula():
    view = PartitionView(wb.parse(PROGRAM.replace("(4)", "(n)")), [Adder(), Interpreter()])
    assert view._partition["totals"][2]["text"].replace(" ", "") == "16*n+4B"
    view.tick("adder", "add", False)
    assert [total["change"] for total in view._partition["totals"]] == ["−2", "−3", ""]


def test_a_wrong_backend_is_named_in_the_widget():
    class Wrong(Adder):
        def compile(self, module):
            return lambda left, right: left - right

    assert "region 2 on adder (add) disagrees" in call(
        PartitionView(wb.parse(PROGRAM), [Wrong(), Interpreter()]), "run"
    )


@pytest.mark.parametrize("file", ["fibonacci.relay", "list_sum.relay", "resnet.onnx"])
def test_the_default_backends_run_and_every_row_can_be_chosen(file):
    view = PartitionView(wb.load(DATA / file))
    assert not call(view, "run")
    for index in range(min(len(view.regions), 3)):
        assert not call(view, "_select_row", index=index, is_region=True) and view._chosen == index
        assert not call(view, "_select_row", index=index, is_region=False)
