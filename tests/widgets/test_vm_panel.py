import base64
import io
import time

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
    assert "stop it first" in call(panel, "_start", command="profile")
    call(panel, "stop")
    deadline = time.monotonic() + 60
    while panel._status["isRunning"] and time.monotonic() < deadline:
        time.sleep(0.02)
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
