import hashlib
import itertools
import math
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import workbench as wb
from tests.accuracy import lowering
from tests.accuracy.lowering import conv_net, distance, epsilon_net, in_onnxruntime, norm_net, outlier_net, plain_net
from workbench.debug.accuracy.measures import top1_agreement
from workbench.debug.frontends.onnx.stored_model import stored_model
from workbench.numerics.mapping import MappedFile, mapped_file

QUANTISED = [
    (outlier_net, lowering.dynamic, "down", 0.05),
    (outlier_net, lowering.int4, "down", 0.2),
    (conv_net, lowering.static, "conv1", 0.05),
    (conv_net, lowering.qoperator, "conv1", 0.05),
]


def report_on(before, tool, **options):
    return wb.accuracy(before, tool(before), lowering.samples(before), **options)


def in_true_float16(model, data):
    return np.concatenate([each.ravel() for sample in data for each in ReferenceEvaluator(model).run(None, sample)])


def stop_at(word, count):
    calls = itertools.count(1)

    def progress(text):
        if word in text and next(calls) == count:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize(("net", "tool", "culprit", "target"), QUANTISED)
def test_a_quantisers_culprit_is_put_back_as_the_tool_itself_would_leave_it(net, tool, culprit, target):
    before, data = net(), lowering.samples(net())
    exact, report = in_onnxruntime(before, data), report_on(before, tool)
    assert report.error == pytest.approx(distance(exact, in_onnxruntime(tool(before), data)), rel=0.02)
    assert (report.is_healthy, report.ranking[0].name, report.ranking[0].cause) == (False, culprit, "rounding")
    assert report.ranking[0].evidence.channel.number == (5 if net is outlier_net else 2)
    repair = report.find_repair(target)
    onnx.checker.check_model(repair.model, full_check=True)
    assert [node.name for node in repair.kept] == [culprit]
    found = in_onnxruntime(repair.model, data)
    assert distance(exact, found) == pytest.approx(repair.error, rel=0.02)
    assert repair.error <= target
    sizes = [
        sum(onnx.numpy_helper.to_array(x).nbytes for x in m.graph.initializer) for m in (repair.model, tool(before))
    ]
    assert repair.added_bytes == pytest.approx(sizes[0] - sizes[1], abs=16)
    own = tool(before, **{repair.exclusions.option: repair.exclusions.names})
    assert distance(found, in_onnxruntime(own, data)) < repair.error / 2


@pytest.mark.parametrize("tool", [lowering.to_float16, lowering.dynamic, lowering.static, lowering.qoperator])
@pytest.mark.parametrize("net", [norm_net, conv_net])
def test_any_choice_of_nodes_splices_into_a_valid_model_that_computes_what_was_foreseen(net, tool):
    before, random = net(), np.random.default_rng(0)
    report = report_on(before, tool)
    names = [node.name for node in report.ranking]
    for chosen in [names, *([name for name in names if random.random() < 0.5] for _ in range(3))]:
        repair = report.keep(chosen)
        onnx.checker.check_model(repair.model, full_check=True)
        assert repair.error == pytest.approx(report.error_with(chosen), rel=1e-3, abs=1e-6)
    assert report.error_with(names) < 1e-6


def test_an_overflow_is_named_with_its_range_and_channel_and_mended_in_true_float16(capsys):
    before = norm_net()
    report, data = report_on(before, lowering.to_float16), lowering.samples(before)
    worst = report.ranking[0]
    assert (worst.name, worst.cause, worst.evidence.channel.number) == ("norm/Pow", "overflow", 5)
    assert worst.evidence.fits == (-65504, 65504)
    assert 160_000 < worst.evidence.seen[1] < 170_000
    assert report.output_errors == {"head_out": 1.0, "layer0/Relu_out": pytest.approx(4e-4, rel=0.5)}
    assert distance(in_onnxruntime(before, data), in_true_float16(report.repair(0.01), data)) < 0.002
    assert "With 2 nodes put back" in capsys.readouterr().err
    assert report.last_repair.exclusions is None


def test_a_small_ruined_output_is_not_hidden_by_a_large_sound_one():
    before = norm_net()
    before.graph.output[1].name = "loud_out"
    report = report_on(before, lowering.to_float16)
    assert report.error < 0.02 and not report.is_healthy
    assert report.find_repair(0.02).kept == []
    assert wb.accuracy(before, report.repair(), lowering.samples(before)).is_healthy


def test_a_lost_epsilon_is_an_underflow_though_its_node_hardly_errs():
    add = next(node for node in report_on(epsilon_net(), lowering.to_float16).ranking if node.name == "Add")
    assert (add.cause, add.evidence.port.value) == ("underflow", "Add.1")
    assert add.own_error < 1e-3 < 0.1 < add.cost


@pytest.mark.parametrize("tool", [lowering.static, lowering.qoperator])
def test_a_narrow_calibration_is_clipping_and_a_folded_relu_is_not(tool):
    before = plain_net()
    narrow = report_on(before, lambda model: tool(model, lowering.samples(model, scale=0.2)))
    assert narrow.ranking[0].cause == "clipping"
    assert narrow.ranking[0].evidence.seen[1] > 2 * narrow.ranking[0].evidence.fits[1]
    sound = report_on(before, tool)
    assert sound.is_healthy
    assert {node.cause for node in sound.ranking} == {"rounding"}
    assert ["layer1/MatMul", "layer1/Relu"] in [node.nodes for node in sound.ranking]


@pytest.mark.parametrize("tool", [lambda model: lowering.to_float16(model, keep_io_types=False), lowering.to_bfloat16])
def test_retyped_inputs_and_outputs_are_cast_and_bound_what_can_be_reached(tool):
    report = report_on(plain_net(), tool)
    assert str(report).startswith(f"Healthy in {report.dtypes[0]}")
    assert report.find_repair().kept == []
    floor = report.find_repair(1e-6)
    assert not floor.is_reached
    assert 1e-4 < floor.error < report.error
    assert floor.model.graph.input == tool(plain_net()).graph.input
    with pytest.raises(wb.WorkbenchError, match="1e-06 cannot be reached"):
        report.repair(1e-6)


def test_the_casts_between_blocked_nodes_are_found_and_removed():
    blocked = ["norm/Pow", "norm/ReduceMean"]
    report = report_on(norm_net(), lambda model: lowering.to_float16(model, node_block_list=blocked))
    assert report.ranking[0].cause == "overflow"
    assert report.find_repair(0.01).error < 0.002


def test_nodes_without_names_and_a_branch_that_captures_a_value():
    before = norm_net()
    value = helper.make_tensor_value_info("inner", onnx.TensorProto.FLOAT, None)
    branch = helper.make_graph([helper.make_node("Mul", ["loud_out"] * 2, ["inner"], "square")], "branch", [], [value])
    before.graph.initializer.append(onnx.numpy_helper.from_array(np.array(True), "yes"))
    for node in before.graph.node:
        if node.name == "norm/Pow":
            node.CopyFrom(helper.make_node("If", ["yes"], node.output, then_branch=branch, else_branch=branch))
        node.name = ""
    report = report_on(before, lowering.to_float16)
    assert (report.ranking[0].name, report.ranking[0].cause) == ("If_3", "overflow")
    onnx.checker.check_model(report.repair(0.01), full_check=True)
    assert report.last_repair.error < 0.002


def test_nodes_go_back_in_the_opset_that_the_tool_raised_the_model_to():
    before = norm_net()
    report = report_on(before, lambda model: lowering.to_float16(onnx.version_converter.convert_version(model, 21)))
    onnx.checker.check_model(report.repair(0.01), full_check=True)
    assert [node.name for node in report.last_repair.kept] == ["norm/Pow", "norm/ReduceMean"]


def test_a_loss_that_is_spread_thin_is_shown_as_a_curve():
    report = report_on(plain_net(8), lowering.int4)
    curve = report.curve()
    assert report.is_spread_thin
    assert "nodes put back" in str(report)
    assert (curve[0], curve[-1].nodes, curve[-1].error) == ((0, 0, report.error), 9, pytest.approx(0, abs=1e-6))
    assert all(a.added_bytes < b.added_bytes for a, b in itertools.pairwise(curve))
    assert curve[3].error == pytest.approx(report.keep(node.name for node in report.ranking[:3]).error)


def test_the_users_metric_is_measured_ranked_by_and_repaired_to():
    before, data = outlier_net(), lowering.samples(outlier_net())
    report = report_on(before, lowering.dynamic, metric=top1_agreement)
    old, new = (in_onnxruntime(m, data).reshape(64, -1).argmax(1) for m in (before, lowering.dynamic(before)))
    assert report.error == pytest.approx(np.mean(old != new)) != 0
    assert report.ranking[0].name == "down"
    assert np.mean(old != in_onnxruntime(report.repair(0.04), data).reshape(64, -1).argmax(1)) <= 0.04


def test_with_too_many_nodes_to_try_each_a_quiet_culprit_is_still_found():
    before = epsilon_net(layers=130)
    with wb.limits.override(accuracy_work=1):
        report = report_on(before, lowering.to_float16)
        assert {(node.name, node.is_estimate) for node in report.ranking[:2]} == {("Add", False), ("Log", False)}
    assert report.ranked_samples == 1
    assert any(node.is_estimate for node in report.ranking)


def test_an_interrupt_leaves_the_best_so_far():
    ranked = report_on(norm_net(), lowering.to_float16, progress=stop_at("Ranking", 3))
    assert [node.is_estimate for node in ranked.ranking].count(False) >= 2
    assert ranked.was_interrupted
    report = report_on(plain_net(8), lowering.int4, progress=stop_at("Trying", 10))
    repair = report.find_repair(0.01)
    assert (repair.was_interrupted, repair.is_reached, len(repair.kept)) == (True, False, 2)
    assert report.keep(node.name for node in repair.kept).error == pytest.approx(repair.error)
    assert repair.error < report.error


def test_data_comes_from_a_generator_a_folder_or_one_stacked_file(tmp_path):
    before = conv_net()
    after, data = lowering.dynamic(before), lowering.samples(before)
    for index, sample in enumerate(data):
        np.savez(tmp_path / f"{index}.npz", **sample)
    (tmp_path / "other").mkdir()
    for name, join in (("stack", np.stack), ("batch", np.concatenate)):
        np.savez(tmp_path / "other" / name, x=join([sample["x"] for sample in data]))
    forms = [iter(data), (sample["x"] for sample in data), tmp_path, *(tmp_path / "other").iterdir()]
    reports = [wb.accuracy(before, after, form) for form in forms]
    assert {(each.error, each.sample_count) for each in reports} == {(wb.accuracy(before, after, data).error, 4)}
    assert reports[0].find_repair(0.05).is_reached


def test_unusable_input_is_named():
    before = plain_net()
    after, data = lowering.to_float16(before), lowering.samples(before)
    for args, message in [
        ((before, after, []), "no samples"),
        ((before, after, [data[0], {"y": 1}]), "sample 1: there is no input named y"),
        ((before, norm_net(), data), "only one has 'layer0/Relu_out'"),
        ((wb.from_onnx(before), after, data), "of one format"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.accuracy(*args)
    report = wb.accuracy(before, after, data)
    with pytest.raises(wb.WorkbenchError, match="'nothing' is not the name"):
        report.keep(["nothing"])
    with pytest.raises(wb.WorkbenchError, match="0 or more"):
        report.repair(math.nan)


def test_mapped_weights_are_neither_copied_nor_hashed_again(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.formats.onnx.external.SMALLEST_MAPPED_FILE", 0)
    before, data = outlier_net(), lowering.samples(outlier_net())
    for name, model in (("after", lowering.dynamic(before)), ("before", outlier_net())):
        onnx.save(model, tmp_path / f"{name}.onnx", save_as_external_data=True, location=f"{name}.data")
    old, new = (wb.debug.snapshot.Snapshot.open(tmp_path / f"{name}.onnx") for name in ("before", "after"))
    with (
        mock.patch.object(MappedFile, "chunks", side_effect=AssertionError("a weight was read into memory")),
        mock.patch.object(hashlib, "sha256", wraps=hashlib.sha256) as sha256,
    ):
        repair = wb.accuracy(old, new, data).find_repair(0.05)
    assert not [call for call in sha256.call_args_list if call.args and len(call.args[0]) >= 1024]
    weights = stored_model(repair._snapshot).weights
    assert {mapped_file(each.data).path.name for each in weights} == {"before.data", "after.data"}
    repair.save(tmp_path / "repaired.onnx")
    for model in (repair.model, onnx.load(tmp_path / "repaired.onnx")):
        assert distance(in_onnxruntime(before, data), in_onnxruntime(model, data)) < 0.05
