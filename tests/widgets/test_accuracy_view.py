import base64
import threading

import onnx
import pytest

import workbench as wb
from workbench.widgets import AccuracyView, Workbench
from workbench.widgets.lab import shipped_notebooks

BEFORE, FLOAT16, INT4, DATA = (
    shipped_notebooks() / "data" / f"encoder.{each}" for each in ("onnx", "float16.onnx", "int4.onnx", "data.npz")
)
OVERFLOWS = [f"/layers.2/norm{at}/{name}" for at in (1, 2) for name in ("Pow", "ReduceMean")]


def test_ticks_and_repairs_update_the_error_and_give_the_model(tmp_path):
    view = AccuracyView(BEFORE, FLOAT16, DATA)
    assert view.selection.name in OVERFLOWS
    exact, lowered = view._detail["histograms"]["sides"]
    assert (sum(exact["counts"]), lowered["note"]) == (24 * 32, "3.12% not finite")
    view.kept = OVERFLOWS[:2]
    view.wait()
    assert view._kept["error"] == view.report.error_with(OVERFLOWS[:2]) > 0.1
    view.repair(0.01)
    assert sorted(view.kept) == OVERFLOWS
    repaired = onnx.load_from_string(base64.b64decode(view.download("model")["data"]))
    assert wb.accuracy(BEFORE, repaired, DATA).error == view._kept["error"] < 0.01
    view.save_report(tmp_path / "report.html")
    assert '"ranks":[0,1,2,3]' in (tmp_path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(wb.WorkbenchError, match="input"):
        view.save_report(BEFORE)
    assert not view.error


def test_a_stopped_ranking_shows_estimates_and_can_be_made_again():
    may_go_on, is_ranking = threading.Event(), threading.Event()

    class Pausing(AccuracyView):
        def _tell(self, text):
            if text.startswith("Ranking"):
                is_ranking.set()
                may_go_on.wait()
            super()._tell(text)

    view = Pausing(BEFORE, INT4, DATA)
    assert is_ranking.wait(60)
    view.stop()
    may_go_on.set()
    view.wait()
    assert view._ranking["wasInterrupted"]
    assert view._ranking["rows"][0]["isEstimate"]
    view.rank_again()
    view.wait()
    assert not any(row["isEstimate"] for row in view._ranking["rows"])


def test_the_workbench_opens_a_step_and_says_when_its_inputs_are_generated():
    bench = Workbench(wb.debug.Trace.of_pair(BEFORE, INT4))
    assert bench.view._context["canOpenAccuracy"]
    bench.view.open_accuracy()
    view = bench.view
    assert (bench.tab, view.report.sample_count) == ("Accuracy", 1)
    assert "generated" in view._overview["notice"]
    view.receive_piece("data.npz", DATA.stat().st_size, 0, base64.b64encode(DATA.read_bytes()).decode())
    view.open_data(["data.npz"])
    assert (view.report.sample_count, view._overview["notice"]) == (4, "")
    bench.load(BEFORE)
    assert bench.view is None
    assert "quantised version" in bench.children[0].error
