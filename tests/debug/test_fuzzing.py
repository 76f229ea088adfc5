import pytest
from click.testing import CliRunner

import workbench as wb
from tests.debug.backends import FusesWrongly
from workbench.cli import main
from workbench.debug.frontends.onnx.programs import random_model


def test_random_models_are_seeded_varied_and_run():
    models = [random_model(seed) for seed in range(150)]
    assert random_model(7) == models[7]
    operators = {node.op_type for each in models for node in each.graph.node}
    assert operators >= {"Conv", "Pad", "BatchNormalization", "Softmax", "Cast", "Reshape", "Shape", "MatMul"}
    inputs = [value.type.tensor_type for each in models for value in each.graph.input]
    assert len({each.elem_type for each in inputs}) >= 5
    assert any(dim.dim_param for each in inputs for dim in each.shape.dim)
    for each in models[:50]:
        module = wb.from_onnx(each)
        wb.run(module, wb.debug.valid_inputs(module), executor="interpreter")


def test_a_pass_on_onnx_models_is_fuzzed_with_onnx_models(tmp_path):
    (tmp_path / "faulty.py").write_text("""
def drop_abs(model):
    for node in model.graph.node:
        node.op_type = "Identity" if node.op_type == "Abs" else node.op_type
""")
    arguments = ["fuzz", "--passes", f"{tmp_path}/faulty.py:drop_abs", "--count", "12", "-o", str(tmp_path / "found")]
    result = CliRunner().invoke(main, arguments)
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (1, "1 failure in 12 programs")
    [case] = (tmp_path / "found").iterdir()
    assert wb.analysis.op_counts(wb.load(case / "model.onnx")) == {"abs": 1}


def test_backends_are_fuzzed():
    def program(seed):
        return wb.parse(f"def @main(%x: Tensor[(4), float32]) {{ -tanh(%x {'+*'[seed % 2]} %x) }}")

    [case] = wb.fuzz(backends=("interpreter", FusesWrongly()), count=4, programs=program)
    assert (case.name, case.summary) == ("seed 1", "2 nodes: interpreter → fuses wrongly changes the result")


def test_no_window_slides_over_an_empty_image():
    for seed in (2559, 6916, 8623):
        wb.from_onnx(random_model(seed))


def test_a_program_that_does_not_open_loses_no_finding():
    def program(seed):
        return wb.parse(f"def @main(%x: Tensor[(4), float32]) {{ -tanh(%x * {['%x', '%x', '1'][seed]}) }}")

    backends = ("interpreter", FusesWrongly())
    with pytest.warns(match="1 of 3 programs were skipped; the program of seed 2 does not open"):
        assert [case.name for case in wb.fuzz(backends=backends, count=3, programs=program)] == ["seed 0"]
    with pytest.raises(wb.WorkbenchError, match="seed 2 does not open"):
        wb.fuzz(backends=backends, count=1, seed=2, programs=program)


def test_the_time_may_be_bounded():
    seen = []
    assert wb.fuzz(wb.transform.DeadCodeElimination(), 10**9, seconds=0, progress=seen.append) == []
    assert len(seen) == 1


def test_it_takes_passes_or_backends():
    with pytest.raises(wb.WorkbenchError, match="either"):
        wb.fuzz()
