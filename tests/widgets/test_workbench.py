import base64

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.widgets.driving import DATA, call
from workbench.widgets import Workbench
from workbench.widgets.bench import TABS
from workbench.widgets.project import EXAMPLES, Project


def upload(bench, files):
    bar = bench.children[0]
    for name, contents in files.items():
        for offset in range(0, len(contents) or 1, 5000):
            data = base64.b64encode(contents[offset : offset + 5000]).decode()
            call(bar, "receive_piece", name=name, size=len(contents), offset=offset, data=data)
    return call(bar, "open_upload", names=list(files))


@pytest.mark.parametrize("title", EXAMPLES)
def test_every_example_opens_and_only_the_miscompiles_are_accused(title):
    project = Project.example(title)
    assert (project.trace(project.pipelines[0]).first_bad is not None) == title.startswith(("Miscompile", "Float16"))


def test_every_tab_shows_the_program_that_was_built():
    bench = Workbench()
    assert bench.tab == "Build"
    editor = bench.view.editor
    editor.add_call("exp", editor.add_input("x", (2,)))
    bench.view.refresh()
    for tab in TABS[:-1]:
        bench.tab = tab
        assert not bench.children[0].error and not bench.view.error
        assert all(wb.analysis.op_counts(each.module) == {"exp": 1} for each in bench.view.drawings.values())
        assert bench._repr_mimebundle_()["image/svg+xml"].startswith("<svg")
    editor.add_call("sum", editor.draft.outputs[0])
    bench.tab = "Run"
    assert bench.view.run().shape == ()


def test_a_tab_that_cannot_show_the_program_says_why():
    bench = Workbench(wb.parse("fn (%x: int32) { %x + 1f }"))
    bench.tab = "Run"
    assert bench.view is None and "add cannot take" in bench.children[0].error
    bench.tab = "Build"
    assert bench.view.editor.error and not bench.children[0].error


def test_opening_another_program_can_be_undone_in_the_builder():
    bench = Workbench()
    bench.view.editor.add_input("mine", (1,))
    bench.load(DATA / "fibonacci.relay")
    assert "fib" in bench.module
    bench.view.undo()
    assert [param.name_hint for param in bench.module["main"].params] == ["mine"]


def test_a_model_is_uploaded_in_pieces_with_its_external_weights(tmp_path):
    model = onnx.load(DATA / "resnet.onnx")
    onnx.save(model, tmp_path / "My Net.ONNX", format="protobuf", save_as_external_data=True, location="weights.bin")
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    bench = Workbench()
    assert "weights.bin" in upload(bench, {"My Net.ONNX": files["My Net.ONNX"]})
    assert not upload(bench, files)
    assert wb.analysis.alpha_equal(bench.module, wb.load(DATA / "resnet.onnx"))


def test_two_programs_or_a_saved_trace_open_in_the_stepper(tmp_path):
    pair = {"after.relay": b"fn (%x: int32) { %x - 1 }", "before.relay": b"fn (%x: int32) { %x + 1 }"}
    bench = Workbench()
    assert not upload(bench, pair)
    assert bench.tab == "Passes" and bench.view.trace.first_bad and wb.run(bench.module, [1], "interpreter") == 2
    bench.view.trace.save(tmp_path / "trace.wbir")
    assert Workbench(tmp_path / "trace.wbir").view.trace.first_bad
    assert not call(bench.children[0], "choose_pipeline", name="default passes")
    assert bench.view.trace.first_bad is None


@pytest.mark.parametrize("files", [{"empty.onnx": b""}, {"bad.relay": b"def @"}, {"../../up.wbir": b"PK"}])
def test_a_bad_upload_is_named_and_the_program_stays(files):
    bench = Workbench(DATA / "dense.relay")
    before = bench.module
    assert upload(bench, files).startswith(next(iter(files)).removeprefix("../../"))
    assert wb.analysis.alpha_equal(bench.module, before)


@pytest.mark.parametrize("suffix", [".relay", ".wbir", ".onnx"])
def test_a_download_holds_the_program(suffix, tmp_path):
    file = Workbench(wb.var("x", shape=(2,)) * np.float32([2, 3])).children[0].download(suffix)
    (tmp_path / file["name"]).write_bytes(base64.b64decode(file["data"]))
    assert wb.run(wb.load(tmp_path / file["name"]), [np.ones(2, "float32")], "interpreter").tolist() == [2, 3]


def test_a_download_holds_external_weights_and_the_builder_spares_their_files(tmp_path):
    path = tmp_path / "net.onnx"
    onnx.save(onnx.load(DATA / "resnet.onnx"), path, save_as_external_data=True, location="weights.wbir")
    bench = Workbench(path)
    (tmp_path / "elsewhere").mkdir()
    (copy := tmp_path / "elsewhere" / "net.onnx").write_bytes(base64.b64decode(bench._bar.download(".onnx")["data"]))
    inputs = wb.testing.random_inputs(bench.module, 0)
    expected = wb.run(bench.module, inputs, "interpreter")
    np.testing.assert_allclose(wb.run(wb.load(copy), inputs, "interpreter"), expected, rtol=1e-5)
    bench.tab = "Build"
    for name in ("net.onnx", "weights.wbir"):
        with pytest.raises(wb.FormatError, match="read as input"):
            bench.view.save(tmp_path / name)
