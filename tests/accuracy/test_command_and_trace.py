import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import workbench as wb
from tests.accuracy import lowering
from tests.accuracy.lowering import norm_net, outlier_net, plain_net
from workbench.cli import main


@pytest.fixture
def accuracy(tmp_path, monkeypatch):
    """Runs the command on a model and its float16 version, with the samples as ONNX test data sets."""
    monkeypatch.chdir(tmp_path)

    def run(before, *options, keep_io_types=True):
        onnx.save(before, "before.onnx")
        onnx.save(lowering.to_float16(before, keep_io_types), "after.onnx")
        for index, sample in enumerate(lowering.samples(before)):
            (folder := tmp_path / "data" / f"test_data_set_{index}").mkdir(parents=True, exist_ok=True)
            onnx.save_tensor(onnx.numpy_helper.from_array(sample["x"]), folder / "input_0.pb")
        return CliRunner().invoke(main, ["accuracy", "before.onnx", "after.onnx", "--data", "data", *options])

    return run


def test_the_status_says_whether_the_model_will_do(accuracy):
    healthy, strict, damaged = accuracy(plain_net()), accuracy(plain_net(), "--target", "1e-5"), accuracy(norm_net())
    assert (healthy.exit_code, strict.exit_code, damaged.exit_code) == (0, 1, 1)
    assert "Healthy in float16" in healthy.stdout
    assert "layer0/MatMul" in strict.stdout
    assert "The worst node is norm/Pow: overflow" in damaged.stdout
    assert accuracy(plain_net(), "--metric", "top1", "--target", "0").exit_code == 0
    assert accuracy(plain_net(), "--data", "missing.npz").exit_code == 2


def test_a_repair_is_written_only_if_it_meets_the_target_and_never_over_an_input(accuracy, tmp_path):
    result = accuracy(norm_net(), "--repair", "out.onnx", "--json", "--html", "report.html")
    summary = json.loads(result.stdout)
    assert (result.exit_code, summary["repair"]["kept"]) == (0, ["norm/Pow", "norm/ReduceMean"])
    assert (summary["ranking"][0]["own_error"], summary["samples"]) == ("inf", 4)
    assert (
        max(wb.accuracy("before.onnx", "out.onnx", "data").output_errors.values()) == summary["repair"]["error"] < 0.01
    )
    assert "norm/Pow" in (tmp_path / "report.html").read_text(encoding="utf-8")
    missed = accuracy(plain_net(), "--target", "1e-6", "--repair", "none.onnx", keep_io_types=False)
    assert (missed.exit_code, (tmp_path / "none.onnx").exists()) == (1, False)
    assert "cannot be reached" in missed.stdout
    assert accuracy(norm_net(), "--repair", "after.onnx").exit_code == 2
    assert onnx.load("after.onnx") == lowering.to_float16(norm_net())


def step_through(before, tool, is_given=True):
    inputs = lowering.samples(before) if is_given else None
    return wb.debug.Trace.of_pair(before, tool(before), inputs).steps[0]


@pytest.mark.parametrize("tool", [lowering.dynamic, lowering.static, lowering.qoperator, lowering.int4])
def test_a_sound_quantisation_is_judged_by_its_precision(tool):
    step = step_through(plain_net(0), tool)
    assert (step.verdict.kind, step.lowers_precision) == ("tested", True)
    assert step.verdict.largest_error == pytest.approx(step.accuracy().error)


@pytest.mark.parametrize(
    ("net", "tool", "culprit"), [(outlier_net, lowering.dynamic, "down"), (norm_net, lowering.to_float16, "norm/Pow")]
)
def test_a_harmful_step_differs_and_leads_to_the_ranking(net, tool, culprit):
    step = step_through(net(), tool)
    assert step.verdict.kind == "differs"
    assert "AccuracyView(step)" in step.verdict.notes[-1]
    assert step.accuracy().ranking[0].name == culprit


def test_a_calibrated_model_is_not_blamed_for_inputs_that_nobody_gave():
    def narrowly(model):
        return lowering.static(model, lowering.samples(model, scale=0.01))

    assert step_through(plain_net(1), narrowly, is_given=False).verdict.kind == "unchecked"
    assert step_through(plain_net(1), narrowly).verdict.kind == "differs"


def test_a_step_between_two_quantised_models_must_keep_their_numbers():
    def nudged(model):
        model = lowering.copied(model)
        scale = next(each for each in model.graph.initializer if each.name == "head.1_scale")
        scale.CopyFrom(onnx.numpy_helper.from_array(np.float32(onnx.numpy_helper.to_array(scale) * 1.01), scale.name))
        return model

    step = step_through(lowering.dynamic(plain_net(1)), nudged)
    assert (step.verdict.kind, step.lowers_precision) == ("differs", False)
