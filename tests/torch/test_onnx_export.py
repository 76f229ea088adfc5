import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch

import workbench as wb
from tests.torch.programs import blocks, export, module_of, randn, running_mean
from tests.torch.test_passes import failure_of

X = randn(3, 4)


def to_onnx(program, **options):
    return torch.onnx.export(program, verbose=False, **options).model_proto


@pytest.fixture(scope="module")
def program():
    return export(blocks(), X, dynamic_shapes=[{0: torch.export.Dim("rows")}])


@pytest.fixture(scope="module")
def faithful(program):
    return to_onnx(program, input_names=["renamed"]).SerializeToString()


def with_softmax_axis(model, axis):
    for node in model.graph.node:
        if node.op_type == "Softmax":
            node.attribute[0].i = axis
    return model


def test_a_faithful_export_is_not_accused(program, faithful, tmp_path):
    (tmp_path / "model.onnx").write_bytes(faithful)
    assert wb.compare(program, tmp_path / "model.onnx").kind in ("alpha_equal", "proved", "equivalent", "tested")


def test_the_first_wrong_module_is_named_and_its_case_needs_only_torch_and_the_runtime(program, faithful, tmp_path):
    verdict = wb.compare(program, with_softmax_axis(onnx.load_from_string(faithful), 0))
    assert verdict.is_confirmed and verdict.culprits[0].scope == ("0",)
    case = wb.reduce(verdict)
    assert case.summary.startswith("1 node against 1:")
    case.save(tmp_path)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["after.onnx", "inputs.npz", "repro.py"]
    code = (
        "import runpy, sys; sys.modules.update(workbench=None, onnx=None); runpy.run_path('repro.py', None, '__main__')"
    )
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and "FAILED: element" in result.stderr
    onnx.save(with_softmax_axis(onnx.load(tmp_path / "after.onnx"), -1), tmp_path / "after.onnx")
    assert failure_of(tmp_path) is None


def test_the_onnx_model_may_come_first(program, faithful, tmp_path):
    wb.reduce(wb.compare(with_softmax_axis(onnx.load_from_string(faithful), 0), program)).save(tmp_path)
    assert "workbench" not in (tmp_path / "repro.py").read_text().partition("if __name__")[2]
    assert failure_of(tmp_path).startswith("FAILED: element")
    onnx.save(with_softmax_axis(onnx.load(tmp_path / "before.onnx"), -1), tmp_path / "before.onnx")
    assert failure_of(tmp_path) is None


def test_a_case_ends_at_values_that_should_agree(tmp_path):
    """The linear layer is a MatMul and an Add in ONNX, and the MatMul alone would differ from it in any export."""
    program = export(blocks(), randn(2, 3, 4))
    model = to_onnx(program)
    name = next(node for node in model.graph.node if node.op_type == "MatMul").input[1]

    def scale_the_weight(model, factor):
        [weight] = [each for each in model.graph.initializer if each.name == name]
        weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * np.float32(factor), name))
        return model

    case = wb.reduce(wb.compare(program, scale_the_weight(model, 2)))
    assert case.summary.startswith("1 node against 2:")
    case.save(tmp_path)
    assert failure_of(tmp_path).startswith("FAILED: element")
    onnx.save(scale_the_weight(onnx.load(tmp_path / "after.onnx"), 0.5), tmp_path / "after.onnx")
    assert failure_of(tmp_path) is None


def test_an_export_that_forgets_state_is_not_faithful(tmp_path):
    stateless = wb.to_onnx(wb.from_torch(module_of(lambda self, x: (x - 1).tanh()), [X]))
    verdict = wb.compare(export(running_mean(), X), stateless)
    assert verdict.is_confirmed and "It no longer writes to self.level." in verdict.notes
    wb.reduce(verdict).save(tmp_path)
    assert "the buffer level after the call" in failure_of(tmp_path)
    onnx.save(wb.to_onnx(wb.from_torch(running_mean(), [X])), tmp_path / "after.onnx")
    assert failure_of(tmp_path) is None
