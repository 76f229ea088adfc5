import base64
import io
import sys
import threading

import numpy as np
import pytest

import workbench as wb
from tests.widgets.driving import DATA, call, click
from workbench.widgets import VMPanel
from workbench.widgets.inputs import InputChoices


def upload(panel, name, contents):
    call(panel, "receive_piece", name=name, size=len(contents), offset=0, data=base64.b64encode(contents).decode())
    return call(panel, "_open_upload", names=[name])


def test_inputs_are_made_up_filled_typed_or_given():
    module = wb.parse("fn (%a: Tensor[(n, 2), float32], %b: Tensor[(n), int8], %c: (int32, bool)) { %a }")
    inputs = InputChoices(module, {"a": np.ones((3, 2), "float32")})
    inputs.choices[1:] = ["range", "(7, True)"]
    a, b, c = inputs.values()
    assert (a.sum(), b.tolist(), b.dtype, c) == (6, [0, 1, 2], "int8", (7, True))
    inputs.choices[0] = "random"
    first = inputs.values()[0]
    assert np.array_equal(first, inputs.values()[0])
    inputs.reseed()
    assert not np.array_equal(first, inputs.values()[0])


def test_a_list_can_be_typed_as_an_input():
    panel = VMPanel(wb.load(DATA / "list_sum.relay"))
    assert not call(panel, "_choose_input", index=0, choice="Cons(4, Cons(5, Nil))")
    assert panel.run() == (9, 2)
    assert "numbers needs a value of type List[int32]" in call(panel, "_choose_input", index=0, choice="3")


def test_every_register_of_every_step_can_be_shown():
    panel = VMPanel(wb.load(DATA / "list_sum.relay"))
    call(panel, "_choose_input", index=0, choice="Cons(4, Nil)")
    panel.debug()
    while panel.session:
        for register in panel._status["stack"]["registers"]:
            assert not call(panel, "_inspect", frame=0, register=register["index"])
            assert panel._status["stack"]["value"]
        panel.move("step")
    assert panel.result == (4, 1)


def test_a_failure_keeps_its_frames():
    panel = VMPanel(wb.parse("fn (%a: int32, %b: int32) { (%a + 1) / %b }"), [6, 0])
    panel.debug()
    with pytest.raises(wb.ExecutionError, match="zero"):
        panel.move("resume")
    assert (panel._status["text"], panel._status["canStep"]) == ("Failed", False)
    assert "7" in [register["text"] for register in panel._status["stack"]["registers"]]


def test_an_endless_run_is_stopped_and_refuses_a_second():
    panel = VMPanel(wb.parse("def @main(%n: int32) -> int32 { @main(%n + 1) }"))
    call(panel, "_start", command="run")
    call(panel, "_start", command="profile")  # Stop drops it too.
    with pytest.raises(wb.WorkbenchError, match="stop it first"):
        panel.profile()
    call(panel, "stop")
    assert (panel._status["text"], panel.error) == ("Stopped", "")


def test_the_listing_follows_the_sizes_and_the_passes():
    panel = VMPanel(wb.parse("fn (%x: Tensor[(n), float32]) { exp(%x) + tanh(%x) }"))
    call(panel, "_resize", name="n", size=5)
    assert [row.name for row in panel.profile().rows] == ["exp+tanh+add"]
    assert panel.result.shape == (5,)
    inner = panel.drawings["graph"].search("tanh")[0]
    click(panel, inner)
    assert [panel._listing[at]["text"].count("exp+tanh+add") for at in panel._status["linked"]][:1] == [1]
    call(panel, "_set_optimised", is_optimised=False)
    assert len(panel.profile().rows) == 3


def test_uploaded_inputs():
    panel = VMPanel(wb.parse("fn (%a: Tensor[(n), int64], %b: int64) { %a * %b }"))
    np.savez(good := io.BytesIO(), a=np.arange(3), b=2)
    np.save(pickled := io.BytesIO(), np.array([{}]), allow_pickle=True)
    assert not upload(panel, "my inputs.npz", good.getvalue())
    assert upload(panel, "a.npy", pickled.getvalue()).startswith("a.npy is not a .npy or .npz file of numbers")
    assert upload(panel, "cut.npz", good.getvalue()[:100]).startswith("cut.npz is not")
    assert panel.run().tolist() == [0, 2, 4]


def test_a_size_and_a_typed_value_follow_each_other():
    inputs = InputChoices(wb.parse("fn (%a: Tensor[(n), int32], %b: Tensor[(n), int32], %c: int32) { %a + %b * %c }"))
    inputs.choose(0, "[1, 2, 3]")
    inputs.choose(2, "7")
    assert [each.shape for each in inputs.values()] == [(3,), (3,), ()]
    inputs.resize("n", 5)
    assert inputs.choices == ["random", "random", "7"] and inputs.values()[0].shape == (5,)
    assert "[1, 2, 3]" in inputs.form()["rows"][0]["options"]


def test_a_breakpoint_stays_on_its_operator_with_the_passes_off_and_on():
    panel = VMPanel(wb.parse("fn (%x: Tensor[(4), float32]) { nn.softmax(exp(nn.softmax(%x)) + %x) }"), passes=[])

    def stops():
        return [panel.bytecode.instructions[each].node for each in panel.breakpoints]

    panel.toggle_breakpoint(next(line.address for line in panel.bytecode.listing() if "[exp]" in line.text))
    call(panel, "_set_optimised", is_optimised=True)
    assert ["exp" in wb.analysis.op_counts(each.op) for each in stops()] == [True]
    call(panel, "_set_optimised", is_optimised=False)
    assert [each.op_name for each in stops()] == ["exp"]


def test_where_a_threads_updates_would_be_dropped_they_wait_to_be_asked_for(monkeypatch):
    monkeypatch.setitem(sys.modules, "google.colab", sys)
    monkeypatch.setattr("anywidget.widget.in_colab", lambda: False)
    panel = VMPanel(wb.parse("def @main(%n: int32) -> int32 { @main(%n + 1) }"))
    arrived = {}

    def send(message, buffers=None):
        if threading.current_thread() is threading.main_thread():
            arrived.update(message.get("state", {}))

    monkeypatch.setattr(panel, "_send", send)
    call(panel, "_start", command="run")
    call(panel, "stop")
    assert arrived["_needs_polling"] and arrived["_status"]["text"] == "Running…"
    call(panel, "catch_up")
    assert not arrived["_needs_polling"] and arrived["_status"]["text"] == "Stopped"
