import pytest

import workbench as wb
from workbench.backends import Interpreter, Restricted
from workbench.widgets import PartitionView, VMPanel


def long_chain():
    body = wb.var("x", "float32")
    for _ in range(1200):
        body = -body
    return wb.IRModule.from_expr(body)


def test_a_large_program_is_previewed_and_then_opened_by_its_first_use():
    panel = VMPanel(long_chain(), [3.0], passes=[])
    assert list(panel.drawings) == ["preview"]
    assert "<svg" in panel.picture()
    assert panel.run() == 3
    assert list(panel.drawings) == ["graph"]


def test_a_failure_to_open_is_met_again_at_each_use():
    view = PartitionView(long_chain(), [Restricted(Interpreter(), {"add"})])
    for _ in range(2):
        with pytest.raises(wb.WorkbenchError, match="no backend supports negative"):
            _ = view.regions
