import importlib.util
import subprocess
import sys

import pytest

import workbench as wb
from tests.debug.programs import model, residual_net
from workbench.debug.frontends.onnx import optimizers
from workbench.debug.frontends.onnx.frontend import OnnxFrontend


@pytest.mark.parametrize("tool", OnnxFrontend.optimizers)
def test_each_optimiser_is_stepped_through(tool):
    if importlib.util.find_spec(tool) is None:
        pytest.skip(f"needs {tool}")
    text = """(float[1, 1, 4, 4] x) => (float[1, 1, 4, 4] y)
        <float[1, 1, 1, 1] w = {3}, float[1] a = {2}, float[1] b = {0.5}>
        { c = Conv(x, w) n = BatchNormalization(c, a, b, b, a) i = Identity(n) y = Relu(i) }"""
    trace = wb.trace(model(text), wb.optimizers.NAMES[tool]())
    assert len(trace.steps) == len(trace.passes) >= 3
    assert {step.verdict.kind for step in trace.steps} <= {"alpha_equal", "proved", "equivalent", "tested"}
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


@pytest.mark.parametrize("tool", ["onnxruntime", "onnxslim"])
def test_skipping_the_steps_that_a_tool_reports_as_idle_changes_no_result(tool, monkeypatch):
    pytest.importorskip(tool)
    net = model("""(float[2, 2] x) => (float[2, 2] y) <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {5, 6}>
        { a = Identity(x) m = MatMul(a, w) s = Add(m, b) y = Relu(s) }""")
    steps, runs, optimised = getattr(wb.optimizers, tool)(), [], optimizers._optimised
    monkeypatch.setattr(optimizers, "_optimised", lambda *args: runs.append(args) or optimised(*args))
    skipping = wb.trace(net, steps)
    assert len(runs) < len(steps) / 2
    monkeypatch.setattr(optimizers, "_optimised", lambda *args: optimised(*args)._replace(idle=None))
    one_by_one = wb.trace(net, steps)
    assert [each.artefact.skeleton for each in skipping.snapshots] == [
        each.artefact.skeleton for each in one_by_one.snapshots
    ]
    assert sum(not step.is_noop for step in skipping.steps) >= 2


def test_an_unknown_step_is_named():
    pytest.importorskip("onnxruntime")
    with pytest.raises(wb.PassError, match=r"its steps are: basic, extended, all, load, .*DivMulFusion"):
        wb.optimizers.onnxruntime(["fast"])


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxslim", None)
    with pytest.raises(wb.WorkbenchError, match=r'pip install "\.\[optimizers\]"'):
        wb.optimizers.onnxslim()


def test_a_fault_that_needs_the_tools_own_state_is_found():
    """With the model saved between its passes, onnxoptimizer gets this one right."""
    if pytest.importorskip("onnxoptimizer").__version__ != "0.4.2":
        pytest.skip("the fault is that of onnxoptimizer 0.4.2")
    text = """(float[2, 2, 2, 2] x) => (float[?, ?, ?, ?] y) <int64[4] s = {2, 2, 2, 2}, int64[4] t = {0, 2, -1, 0}>
        { a = Identity(x) b = Reshape(a, s) c = Reshape(b, t) y = Relu(c) }"""
    assert wb.trace(model(text), wb.optimizers.onnxoptimizer()).first_bad is not None


def test_onnxruntime_is_stepped_by_rule_and_called_with_the_users_options(tmp_path):
    if not pytest.importorskip("onnxruntime").__version__.startswith("1.32"):
        pytest.skip("the fault is that of ONNX Runtime 1.32")
    net = model("(int64[4] x, int64[4] u) => (int64[4] y) <int64 one = {1}> { a = Div(one, x) y = Mul(a, u) }")
    trace = wb.trace(net, wb.optimizers.onnxruntime(graph_optimization_level="basic"))
    assert trace.first_bad.name == "onnxruntime.DivMulFusion"
    assert trace.retrace([each for each in trace.passes if each.name != trace.first_bad.name]).first_bad is None
    assert wb.trace(net, wb.optimizers.onnxruntime(["basic"])).first_bad.name == "onnxruntime.basic"
    wb.reduce(trace).save(tmp_path)
    assert "run_onnxruntime(model, graph_optimization_level='ORT_ENABLE_BASIC')" in (tmp_path / "repro.py").read_text()
    done = subprocess.run([sys.executable, tmp_path / "repro.py"], capture_output=True, text=True, check=False)
    assert done.stderr.startswith("FAILED: element")


@pytest.mark.parametrize("tool", OnnxFrontend.optimizers)
def test_an_unknown_option_is_refused(tool):
    pytest.importorskip(tool)
    with pytest.raises(wb.PassError, match="no_such_option"):
        wb.optimizers.NAMES[tool](no_such_option=1)
