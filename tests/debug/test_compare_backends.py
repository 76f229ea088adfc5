import json
import os
import subprocess
import sys
from importlib.metadata import EntryPoint

import numpy as np
import pytest
from click.testing import CliRunner

import workbench as wb
from tests.debug.backends import Dies, FusesWrongly, Refuses
from tests.debug.programs import model
from workbench import extras
from workbench.backends import Hybrid, Interpreter, OnnxRuntime, Restricted
from workbench.cli import main
from workbench.debug.tracing import storage
from workbench.interpreter.rounding import difference_beyond_rounding

PROGRAM = wb.parse("def @main(%x: Tensor[(4, 8), float32]) { exp(tanh(tanh(abs(%x) * %x) + %x) * %x) }")
RECIPROCAL = "(int64[4] x, int64[4] u) => (int64[4] y) <int64 one = {1}> { n = Neg(x) a = Div(one, n) y = Mul(a, u) }"


def run_script(folder):
    return subprocess.run([sys.executable, folder / "repro.py"], capture_output=True, text=True, check=False)


@pytest.fixture
def faulty_onnxruntime():
    if not pytest.importorskip("onnxruntime").__version__.startswith("1.32"):
        pytest.skip("the fault is that of ONNX Runtime 1.32")


def test_a_fault_of_fusion_is_cut_down_to_its_two_nodes(tmp_path):
    verdict = wb.compare_backends(PROGRAM, "interpreter", FusesWrongly())
    product, tanh = verdict.culprits
    assert (verdict.kind, product.op_name, tanh.args[0]) == ("differs", "multiply", product)
    assert tanh in verdict.step.snapshots[0].flow.exprs and not verdict.step.is_noop
    case = wb.reduce(verdict)
    assert wb.analysis.op_counts(case.module) == {"multiply": 1, "tanh": 1}
    case.save(tmp_path)
    done = run_script(tmp_path)
    assert (done.returncode, done.stderr) == (1, "") and "differs" in done.stdout


def test_the_last_culprit_has_its_values_on_the_counterexample():
    verdict = wb.compare_backends(PROGRAM, "interpreter", FusesWrongly())
    (x,), (product, tanh) = verdict.counterexample.values(), verdict.partings
    np.testing.assert_allclose(tanh.before, np.tanh(abs(x) * x), rtol=1e-6)
    np.testing.assert_allclose(tanh.after, 1 / (1 + np.exp(-abs(x) * x)), rtol=1e-5)
    assert product.after is None and verdict.node_errors == {tanh.node: tanh.error}
    assert "was" in repr(verdict).partition("at tanh")[2]


@pytest.mark.parametrize(
    "suspect", [Dies(), Restricted(Dies(), lambda call: True), Hybrid([Restricted(Dies(), "exp"), Interpreter()])]
)
def test_a_runtime_that_dies_is_a_verdict(suspect):
    verdict = wb.compare_backends(wb.parse("def @main(%x: float32) { exp(-%x) }"), "interpreter", suspect)
    assert (verdict.kind, [node.op_name for node in verdict.culprits]) == ("crashed", ["exp"])


@pytest.mark.parametrize(("dtype", "kind"), [("float32", "crashed"), ("float64", "unchecked")])
def test_failing_to_load_is_a_fault_only_if_every_call_is_supported(dtype, kind):
    verdict = wb.compare_backends(wb.parse(f"def @main(%x: {dtype}) {{ -%x }}"), "interpreter", Refuses())
    assert verdict.kind == kind
    assert ("out of registers" in verdict.reason) == verdict.bad


def test_what_a_backend_does_not_support_is_unchecked():
    verdict = wb.compare_backends(wb.parse("def @main(%x: float32) { cos(%x) }"), "interpreter", FusesWrongly())
    assert verdict.kind == "unchecked" and "cos" in verdict.reason


def test_a_restriction_holds_for_a_runtime_in_another_process():
    verdict = wb.compare_backends(wb.parse("def @main(%x: float32) { cos(%x) }"), "vm", Restricted(Dies(), "add"))
    assert verdict.kind == "unchecked" and "cos" in verdict.reason


class Changed(Interpreter):
    def __init__(self, change):
        self.change = change

    def compile(self, module):
        run = super().compile(module)
        return lambda *args: np.asarray(self.change(run(*args)), np.float32)


def test_an_approximation_near_zero_is_no_fault_but_a_larger_error_is():
    program = wb.parse("def @main(%x: Tensor[(64), float32]) { tanh(%x * 0.0001f) }")
    assert wb.compare_backends(program, "interpreter", Changed(lambda y: y + 3e-7)).kind == "tested"
    assert wb.compare_backends(program, "interpreter", Changed(lambda y: y + 2e-5)).kind == "differs"


def test_only_elements_that_have_a_meaning_count():
    program, x = wb.parse("def @main(%x: Tensor[(3), float32]) { sqrt(%x) }"), np.float32([-1, 1, 4])
    assert wb.compare_backends(program, "interpreter", Changed(np.nan_to_num), [x]).kind == "tested"
    verdict = wb.compare_backends(program, "interpreter", Changed(lambda y: np.nan_to_num(y) * 2), [x])
    assert "element [2] of the result was 2.0 and is 4.0" in verdict.reason


def test_a_saved_comparison_never_passes_for_two_equal_programs(tmp_path):
    wb.compare_backends(PROGRAM, "interpreter", Changed(np.negative)).step.trace.save(tmp_path / "a.wbir")
    assert wb.load_trace(tmp_path / "a.wbir").steps[0].verdict.kind == "unchecked"
    wb.compare_backends(PROGRAM, "interpreter", FusesWrongly()).step.trace.save(tmp_path / "b.wbir")
    assert wb.load_trace(tmp_path / "b.wbir").steps[0].verdict.kind == "differs"


def test_a_saved_comparison_keeps_the_options_that_are_safe(tmp_path, faulty_onnxruntime, monkeypatch):
    def saved(reference):
        wb.compare_backends(model(RECIPROCAL), reference, "onnxruntime").step.trace.save(tmp_path / "a.wbir")
        return tmp_path / "a.wbir"

    trace = wb.load_trace(saved(OnnxRuntime(optimize=False)))
    assert trace.first_bad.verdict.kind == "differs" and len(wb.reduce(trace).model.graph.node) == 2
    with monkeypatch.context() as patch:  # As if someone else had written the file.
        patch.setattr(storage, "_are_safe", lambda options, maker: True)
        path = saved(OnnxRuntime(optimize=False, provider_options={"path": "library.so"}))
    trace = wb.load_trace(path)
    assert trace.steps[0].verdict.kind == "unchecked" and "may not set" in trace.steps[0].verdict.reason
    assert wb.compare_backends(trace.snapshots[0], OnnxRuntime(optimize=False), "onnxruntime").kind == "differs"


@pytest.mark.parametrize("reference", ["interpreter", "onnxruntime{optimize=false}"])
def test_a_real_runtime_gets_the_users_model_and_a_script_of_its_own(reference, tmp_path, faulty_onnxruntime):
    (tmp_path / "net.onnx").write_bytes(model(RECIPROCAL).SerializeToString())
    command = ["compare-backends", str(tmp_path / "net.onnx"), reference]
    result = CliRunner().invoke(main, [*command, "onnxruntime", "--json", "--reduce", str(tmp_path / "case")])
    assert result.exit_code == 1
    assert len(json.loads(result.stdout)["steps"][0]["verdict"]["culprits"]) == 2
    assert run_script(tmp_path / "case").stderr.startswith("FAILED: element")
    assert "workbench" not in (tmp_path / "case/repro.py").read_text()
    assert CliRunner().invoke(main, [*command, "onnxruntime{optimize=false}"]).exit_code == 0
    assert CliRunner().invoke(main, [*command, "abacus"]).exit_code == 2


def test_an_input_with_a_default_is_left_to_it():
    pytest.importorskip("onnxruntime")
    net = model("(float[2] k, float[2] x) => (float[2] y) <float[2] k = {3, 4}> { y = Sub(x, k) }")
    assert wb.compare_backends(net, "interpreter", OnnxRuntime()).kind == "tested"


def test_a_runtime_may_refuse_an_empty_tensor():
    pytest.importorskip("onnxruntime")
    net = model("(float[n] x) => (float[?, ?] y) <int64[2] s = {0, -1}> { y = Reshape(x, s) }")
    assert wb.compare_backends(net, "interpreter", "onnxruntime").kind == "tested"


def test_another_package_offers_a_backend_by_entry_point(monkeypatch):
    offered = {"theirs": [EntryPoint("theirs", "tests.debug.backends:FusesWrongly", "workbench.backends")]}
    monkeypatch.setattr(extras, "_entry_points", lambda kind: offered if kind == "backends" else {})
    assert isinstance(wb.backends.create("theirs"), FusesWrongly)


def test_onnxruntimes_telemetry_is_off_unless_the_user_sets_it():
    code = "import os, workbench; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    clean = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", code], env=clean, text=True) == "1\n"


@pytest.mark.parametrize(
    "text",
    [
        "(float[n,3] x) => (float[?,3] a, float[?,3] b) <int64[2] s = {1,1}> { a, b = Split(x, s) }",
        "(float[n,1] x, float[m,2] c) => (float[?,2] y) <float[1,2] w = {2,3}> { y = Gemm(x, w, c) }",
    ],
    ids=["split", "gemm"],
)
def test_sizes_that_onnx_forbids_are_no_finding(text):
    pytest.importorskip("onnxruntime")
    assert wb.compare_backends(model(text), "interpreter", "onnxruntime").kind == "tested"


def test_a_layer_norm_whose_bias_cancels_is_rounding():
    program = wb.parse("""def @main(%x: Tensor[(1, 2), float32]) {
      nn.layer_norm(%x, full(0.25f, shape=[2], dtype="float32"), full(0.25f, shape=[2], dtype="float32")) }""")
    module, x = wb.analysis.infer_types(program), np.float32([[2.0257957, -0.35330048]])
    expected = wb.run(module, [x], executor="interpreter")
    for error, is_found in [(3e-8, False), (1e-4, True)]:
        found = expected + np.float32([0, error])
        assert bool(difference_beyond_rounding(module, [x], expected, found, 1e-4)) == is_found


def test_a_threshold_that_float16_rounding_crosses_is_rounding():
    program = wb.parse(
        "def @main(%x: Tensor[(1), float16]) { let %t = %x / 1.3f16; where(%t < 1.75f16, %t, -0.625f16) }"
    )
    module, x = wb.analysis.infer_types(program), np.float16([1.75 * 1.3])
    expected = wb.run(module, [x], executor="interpreter")
    assert expected == -0.625
    assert difference_beyond_rounding(module, [x], expected, np.float16([1.75]), 1e-4) is None
    assert difference_beyond_rounding(module, [x], expected, np.float16([3]), 1e-4)


def test_a_tanh_that_saturates_early_is_rounding():
    program = wb.parse('def @main(%x: Tensor[(1), float32]) { cast(tanh(%x) + 1f, dtype="bool") }')
    module, exact, found = wb.analysis.infer_types(program), np.array([True]), np.array([False])
    assert difference_beyond_rounding(module, [np.float32([-8])], exact, found, 1e-4) is None
    assert difference_beyond_rounding(module, [np.float32([-4])], exact, found, 1e-4)
