import importlib.util
import subprocess
import sys

import pytest

import workbench as wb
from tests.debug.programs import model, residual_net


@pytest.mark.parametrize("tool", wb.optimizers.NAMES)
def test_each_optimiser_is_stepped_through(tool):
    if importlib.util.find_spec(tool) is None:
        pytest.skip(f"needs {tool}")
    text = """(float[1, 1, 4, 4] x) => (float[1, 1, 4, 4] y)
        <float[1, 1, 1, 1] w = {3}, float[1] a = {2}, float[1] b = {0.5}>
        { c = Conv(x, w) n = BatchNormalization(c, a, b, b, a) i = Identity(n) y = Relu(i) }"""
    trace = wb.trace(model(text), wb.optimizers.NAMES[tool]())
    assert len(trace.steps) == len(trace.passes) >= 3
    assert {step.verdict.kind for step in trace.steps} <= {"alpha_equal", "proved", "tested"}
    assert "nn.batch_norm" not in wb.analysis.op_counts(trace.modules[-1])


def test_a_live_fault_is_traced_and_its_script_stands_alone(tmp_path):
    if pytest.importorskip("onnxoptimizer").__version__ != "0.4.2":
        pytest.skip("the fault is that of onnxoptimizer 0.4.2")
    trace = wb.trace(residual_net(), wb.optimizers.onnxoptimizer())
    assert trace.first_bad.name == "onnxoptimizer.fuse_pad_into_pool"
    wb.reduce(trace).save(tmp_path)
    done = subprocess.run([sys.executable, tmp_path / "repro.py"], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (
        1,
        "FAILED: element [0, 0, 0, 0] of the output maxpool29_out was 0.0 and is -1.0\n",
    )
    assert "workbench" not in (tmp_path / "repro.py").read_text()


def test_an_unknown_step_is_named():
    pytest.importorskip("onnxruntime")
    with pytest.raises(wb.PassError, match="its steps are: basic, extended, all"):
        wb.optimizers.onnxruntime(["fast"])


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxslim", None)
    with pytest.raises(wb.WorkbenchError, match=r'pip install "\.\[optimizers\]"'):
        wb.optimizers.onnxslim()
