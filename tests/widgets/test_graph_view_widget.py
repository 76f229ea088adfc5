import pytest

import workbench as wb
from tests.draw.programs import residual_chain, small_cnn
from workbench.widgets import GraphView


def send(widget, action, **args):
    replies = []
    widget.send = replies.append
    widget._receive(widget, {"id": 1, "action": action, "args": args}, [])
    return replies[0]["result"]


def test_the_selection_can_be_read_set_and_observed():
    view, seen = GraphView(residual_chain(100)), []
    view.observe(lambda change: seen.append(change.new), "selection")
    hit = send(view, "search_pane", pane="graph", text="tanh")["hits"][7]
    send(view, "select_in_pane", pane="graph", id=hit["id"])
    assert seen == [view.search("tanh")[7]]
    view.selection = view.search("exp")[90]
    assert view._selections["graph"]["inspector"]["title"] == "exp"
    assert f'data-id="{view._selections["graph"]["id"]}"' in view._pictures["graph"]["svg"]
    with pytest.raises(wb.WorkbenchError, match="not a node"):
        view.selection = wb.var("stranger")


def test_an_error_is_shown_until_the_next_action_and_only_actions_can_be_called(tmp_path):
    view = GraphView(small_cnn())
    send(view, "save", path=str(tmp_path / "a.svg"))
    assert view.error == "GraphView has no action named save"
    assert not list(tmp_path.iterdir())
    send(view, "color_pane", pane="graph", by="cost")
    assert (view.error, view.color_by, view.busy) == ("", "cost", "")


def test_a_viewer_with_no_kernel_gets_a_picture():
    data, _ = GraphView(small_cnn())._repr_mimebundle_()
    assert "nn.conv2d" in data["image/svg+xml"]
    assert data["text/plain"] == "<GraphView>"


def test_a_type_error_is_shown_and_goes_with_its_program():
    view = GraphView(wb.var("a", shape=(2,)) + wb.var("b", shape=(3,)))
    assert "add" in view.error
    view.module = small_cnn()
    assert view.error == ""
    assert "nn.softmax" in view._pictures["graph"]["svg"]
