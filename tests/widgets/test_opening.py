import comm
import pytest

import workbench as wb
from workbench.backends import Interpreter, Restricted
from workbench.widgets import PartitionView, VMPanel


def long_chain():
    body = wb.var("x", "float32")
    for _ in range(1200):
        body = -body
    return wb.IRModule.from_expr(body)


def test_a_large_program_is_drawn_at_once_and_compiled_by_its_first_use():
    panel = VMPanel(long_chain(), [3.0], passes=[])
    assert "<svg" in panel.picture() and not panel._listing
    assert panel.run() == 3
    assert len(panel._listing) > 1200


def test_a_large_program_is_refused_at_once_if_a_call_has_no_backend():
    with pytest.raises(wb.WorkbenchError, match="no backend supports negative"):
        PartitionView(long_chain(), [Restricted(Interpreter(), {"add"})])


def test_a_large_program_is_partitioned_for_its_latest_ticks():
    view = PartitionView(long_chain(), [Interpreter(), Interpreter()])
    view.tick("interpreter", "negative", False)
    assert [region.label for region in view.regions] == ["interpreter#2"]
    view._jobs.wait()
    assert [region["label"] for region in view._partition["regions"]] == ["interpreter#2"]


def test_the_browser_is_first_told_of_a_widget_when_it_is_whole(monkeypatch):
    states, create = [], comm.create_comm

    def note(**args):
        states.append(args["data"]["state"])
        return create(**args)

    monkeypatch.setattr(comm, "create_comm", note)
    panel = VMPanel(wb.const(1))
    assert states[-1]["_id"] == panel.model_id and states[-1]["_status"]["text"] == "Ready"
