from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.debug import programs
from tests.debug.programs import LIST, choke_on_tanh, floats, fold_pad_into_pool, residual_net
from workbench.widgets.project import Project

FIXTURE = Path(__file__).parent / "fixtures/trace-v1.wbir"


def kinds(trace):
    return [(step.name, step.verdict.kind) for step in trace.steps]


def test_the_first_saved_trace_opens_for_ever():
    trace = wb.load_trace(FIXTURE)
    assert kinds(trace) == [
        ("fold_pad_into_pool", "differs"),
        ("SimplifyInference", "equivalent"),
        ("FuseOps", "proved"),
        ("give_up", "crashed"),
    ]
    assert [node.origin for node in trace.first_bad.verdict.culprits] == [("pad0",), ("maxpool1",)]
    assert (trace.first_bad.verdict.counterexample["x"] == -1).all()
    assert "NotImplementedError" in trace.steps[-1].traceback


def test_weights_are_stored_once(tmp_path):
    def touch(model):
        model.doc_string += "."

    model = residual_net(2, channels=48, size=4)
    wb.save(wb.trace(model, [wb.onnx_pass(touch)] * 4 + [wb.onnx_pass(fold_pad_into_pool)]), tmp_path / "t.wbir")
    assert (tmp_path / "t.wbir").stat().st_size < 1.3 * model.ByteSize()
    again = wb.load_trace(tmp_path / "t.wbir")
    assert again.snapshots[0].artefact.restore() == model
    assert (again.first_bad.index, again.passes) == (4, None)


def test_inputs_tolerance_and_crashes_are_kept(tmp_path):
    module = wb.parse(LIST + "def @main(%l: List[int32], %x: float32) { (%l, tanh(%x)) }")
    numbers = wb.ConstructorValue(module.constructor("Cons"), [7, wb.ConstructorValue(module.constructor("Nil"))])
    wb.trace(module, choke_on_tanh, [numbers, 1.5], tolerance=0.25).save(tmp_path / "t.wbir")
    again = wb.load_trace(tmp_path / "t.wbir")
    assert (repr(again.settings.given), again.settings.tolerance) == (
        "[{'l': Cons(7, Nil), 'x': array(1.5, dtype=float32)}]",
        0.25,
    )
    assert kinds(again) == [("choke_on_tanh", "crashed")]


def test_a_stored_model_may_not_name_other_files(tmp_path):
    def point_elsewhere(model):
        tensor = model.graph.initializer[1]
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="other.bin")

    wb.trace(residual_net(2), wb.onnx_pass(point_elsewhere)).save(tmp_path / "t.wbir")
    with pytest.raises(wb.FormatError, match="in another file"):
        wb.load_trace(tmp_path / "t.wbir")


def test_a_folder_opens_in_natural_order(tmp_path):
    for name, body in [("10-last", "%x - %y"), ("2-swap", "%y + %x"), ("1-start", "%x + %y")]:
        wb.save(floats(body), tmp_path / f"{name}.relay")
    (tmp_path / "11-cut.RELAY").write_text("def @main(")
    (tmp_path / "notes.txt").write_text("not a program")
    assert kinds(wb.load_trace(tmp_path)) == [("2-swap", "proved"), ("10-last", "differs"), ("11-cut", "unchecked")]
    assert wb.load_trace(tmp_path, [np.ones((2, 3), "float32")] * 2).first_bad.verdict.counterexample["x"].sum() == 6


def report(name, body, moment="After", params="%x: float32"):
    header = f"{moment} Running Pass: The meta data of the pass - pass name: {name}, opt_level: 0, required passes: ["
    return f"{header}\nInferType, ]\n\ndef @main({params}) {{\n  {body}\n}}\n\n"


def test_a_log_of_every_pass(tmp_path):
    log = [
        report("sequential", "add(multiply(%x, 1f), add(1f, 2f))", "Before"),
        report("InferType", "add(1f, 2f)", params=""),
        report("InferType", "add(multiply(%x, 1f), 3f)"),
        report("FoldConstant", "add(multiply(%x, 1f), 3f)"),
        report("InferType", "multiply(%x, 1f)"),
        report("InferType", "%x", params="%x-malformed-ir"),
        report("SimplifyExpr", "subtract(%x, 3f)"),
        "the script is done\n",
    ]
    (tmp_path / "run.log").write_bytes(b"\xef\xbb\xbf" + "".join(log).replace("\n", "\r\n").encode())
    trace = wb.load_trace(tmp_path / "run.log")
    assert kinds(trace) == [("FoldConstant", "proved"), ("SimplifyExpr", "differs")]
    assert trace.notes[0].startswith("3 snapshots of scratch modules")


def test_constants_that_a_log_leaves_out_are_no_fault(tmp_path):
    text = "[10:00:00] ir/function.cc:143: PrintIR({}):\ndef @main(%x: float32) {{\n  {}\n}}\n/* omitted */\n"
    weight = "meta[relay.Constant][0] /* ty=Tensor[(2), float32] */"
    entries = [("start", f"add(%x, {weight})"), ("after Flip", f"subtract(%x, {weight})")]
    (tmp_path / "run.log").write_text("".join(text.format(*entry) for entry in entries))
    trace = wb.load_trace(tmp_path / "run.log")
    assert kinds(trace) == [("Flip", "unchecked")]
    assert len(trace.steps[0].diff.changed) == 1


def test_what_is_no_trace_is_refused(tmp_path):
    wb.save(floats("%x"), tmp_path / "module.wbir")
    (tmp_path / "other.log").write_text("hello")
    for name, words in [("module.wbir", "no trace"), ("other.log", "not a trace"), (".", "two or more"), ("no", "no")]:
        with pytest.raises(wb.FormatError, match=words):
            wb.load_trace(tmp_path / name)
    with pytest.raises(wb.FormatError, match=r"\.wbir"):
        wb.trace(floats("%x"), []).save(tmp_path / "trace.json")


@pytest.mark.parametrize("lost", [4, 30, 48])
def test_a_log_that_is_cut_short_keeps_its_whole_steps_and_says_so(lost, tmp_path):
    log = report("sequential", "add(%x, add(1f, 2f))", "Before") + report("FoldConstant", "add(%x, 3f)")
    (tmp_path / "run.log").write_text(log + report("SimplifyExpr", "subtract(%x, 3f)")[:-lost])
    trace = wb.load_trace(tmp_path / "run.log")
    assert kinds(trace) == [("FoldConstant", "proved"), ("SimplifyExpr", "unchecked")]
    assert trace.steps[-1].verdict.reason.endswith("run.log is cut short")


@pytest.mark.parametrize(("lost", "words"), [(0, "no step to check"), (10, "cut short")])
def test_a_log_with_no_step_is_refused(lost, words, tmp_path):
    text = report("InferType", "exp(%x)")
    (tmp_path / "run.log").write_text(text[: len(text) - lost])
    with pytest.raises(wb.FormatError, match=rf"run\.log.*{words}"):
        wb.load_trace(tmp_path / "run.log")


def test_the_workbench_knows_a_log_by_its_contents(tmp_path):
    (tmp_path / "run.txt").write_text(report("sequential", "exp(%x)", "Before") + report("Drop", "%x"))
    assert kinds(Project.open([tmp_path / "run.txt"]).saved_trace) == [("Drop", "differs")]


@pytest.mark.parametrize("place", ["float_data", "constant_node"])
def test_a_weight_is_stored_once_wherever_the_model_keeps_it(place, tmp_path):
    def touch(model):
        model.doc_string += "."

    weight = np.random.default_rng(0).standard_normal((100, 500), np.float32)
    model = programs.model("(float[1, 100] x) => (float[1, 500] y) { y = MatMul(x, w) }")
    if place == "float_data":
        model.graph.initializer.append(onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, weight.shape, weight))
    else:
        model.graph.node.insert(
            0, onnx.helper.make_node("Constant", [], ["w"], value=onnx.numpy_helper.from_array(weight))
        )
    wb.trace(model, [wb.onnx_pass(touch)] * 5).save(tmp_path / "trace.wbir")
    assert (tmp_path / "trace.wbir").stat().st_size < 1.2 * weight.nbytes
    assert wb.load_trace(tmp_path / "trace.wbir").snapshots[0].artefact.restore() == model
