"""Models whose weights stay in their files. The thresholds are lowered, so that small ones count as large."""

import copy
import gc
import hashlib
import json
import mmap
import os
import tempfile
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from workbench.debug.frontends.onnx import references
from workbench.debug.frontends.onnx.standalone import entry_points, lending, serve
from workbench.debug.runtimes import running
from workbench.formats.onnx import external
from workbench.interpreter import probes, reuse, shelf
from workbench.numerics.mapping import mapped_file

WIDTH, LAYERS = 32, 4
X = {"x": np.random.default_rng(1).standard_normal((2, WIDTH), dtype=np.float32)}


def stack():
    rng, nodes, weights, x = np.random.default_rng(0), [], [], "x"
    for layer in range(LAYERS):
        weights.append(numpy_helper.from_array(rng.standard_normal((WIDTH, WIDTH), dtype=np.float32), f"w{layer}"))
        nodes.append(helper.make_node("MatMul", [x, f"w{layer}"], [f"product{layer}"], f"product{layer}"))
        nodes.append(helper.make_node("Identity", [f"product{layer}"], [f"same{layer}"], f"same{layer}"))
        nodes.append(helper.make_node("Softmax", [f"same{layer}"], [x := f"softmax{layer}"], x, axis=1))
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, WIDTH])] for name in ("x", x))
    graph = helper.make_graph(nodes, "stack", *ends, weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(external, "SMALLEST_MAPPED_FILE", 0)
    (tmp_path / "model").mkdir()
    onnx.save(stack(), file := tmp_path / "model/net.onnx", save_as_external_data=True, location="net.data")
    return file


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where temporary files go. No weight may travel inside a model."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(lending, "LARGEST_LOOSE", 0)
    return folder


def files_of(snapshot):
    return [file and file.path.name for file in (mapped_file(each.data) for each in snapshot.artefact.weights)]


def wrong_axis(model):
    for node in model.graph.node:
        if node.name == "softmax2":
            node.attribute[0].i = 0


def doubled_by_helper(model):
    for tensor in (each for each in model.graph.initializer if each.name == "w1"):
        tensor.CopyFrom(numpy_helper.from_array(2 * numpy_helper.to_array(tensor), tensor.name))


def doubled_by_raw_data(model):
    tensor = model.graph.initializer[1]
    tensor.raw_data = (2 * np.frombuffer(tensor.raw_data, np.float32)).tobytes()


def doubled_as_a_list(model):
    model = copy.deepcopy(model)
    tensor = model.graph.initializer[1]
    tensor.float_data.extend(2 * np.frombuffer(tensor.raw_data, np.float32))
    tensor.ClearField("raw_data")
    return model


def doubled_after_inference(model):
    model = onnx.shape_inference.infer_shapes(model)
    doubled_by_helper(model)
    return model


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize("edit", [doubled_by_helper, doubled_by_raw_data, doubled_as_a_list, doubled_after_inference])
def test_a_pass_reads_and_replaces_a_weight_in_any_usual_way(path, edit, isolate):
    stored = path.with_name("net.data").read_bytes()
    trace = wb.trace(path, wb.onnx_pass(edit, isolate=isolate), X)
    after, expected = trace.snapshots[1], [numpy_helper.to_array(each) for each in stack().graph.initializer]
    found = map(numpy_helper.to_array, after.frontend.restore(after).graph.initializer)
    assert all((a == b * factor).all() for a, b, factor in zip(found, expected, [1, 2, 1, 1], strict=True))
    assert files_of(after) == ["net.data", None, "net.data", "net.data"]
    assert (trace.steps[0].verdict.kind, trace.steps[0].verdict.is_confirmed) == ("differs", True)
    assert path.with_name("net.data").read_bytes() == stored


def test_a_pass_that_saves_and_runs_its_model_sees_all_of_it(path, tmp_path):
    def look(model):
        assert model.ByteSize() > 4 * LAYERS * WIDTH**2
        assert onnx.load_from_string(model.SerializeToString()) == stack()
        onnxruntime.InferenceSession(model.SerializeToString()).run(None, X)
        onnx.save(copy.deepcopy(model), tmp_path / "copy.onnx", save_as_external_data=True, location="copy.data")

    assert wb.trace(path, wb.onnx_pass(look)).steps[0].is_noop
    saved = map(numpy_helper.to_array, onnx.load(tmp_path / "copy.onnx").graph.initializer)
    assert [each.tobytes() for each in saved] == [each.raw_data for each in stack().graph.initializer]
    assert "__getattribute__" not in vars(TensorProto)


def test_a_weight_may_move_into_a_node(path):
    def to_node(model):
        tensor = model.graph.initializer.pop(0)
        model.graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))

    trace = wb.trace(path, wb.onnx_pass(to_node))
    assert trace.steps[0].verdict.kind == "alpha_equal"
    assert files_of(trace.snapshots[1]) == ["net.data"] * LAYERS


def test_no_native_tool_is_given_references_unawares(path, monkeypatch):
    monkeypatch.setattr(lending, "LARGEST_MESSAGE", 1000)
    verdict = wb.trace(path, wb.onnx_pass(lambda model: model.SerializeToString())).steps[0].verdict
    assert "past protobuf's 2 GiB" in verdict.reason


def test_unchanged_weights_are_hashed_once_and_never_copied(path, monkeypatch):
    def touch(model):
        model.doc_string += "."

    reads, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda file, length, offset: reads.append(length) or pread(file, length, offset))
    monkeypatch.setattr(lending, "_read", None)
    trace = wb.trace(path, [wb.onnx_pass(touch)] * 3 + [wb.onnx_pass(wrong_axis)], X)
    assert (trace.first_bad.index, trace.first_bad.verdict.is_confirmed) == (3, True)
    assert sum(reads) == path.with_name("net.data").stat().st_size
    assert all(files_of(each) == ["net.data"] * LAYERS for each in trace.snapshots)


@pytest.mark.parametrize("tool", ["onnxoptimizer", "onnxscript", "onnxslim", "onnxruntime"])
def test_an_optimiser_does_the_same_as_to_a_loaded_model(path, tool):
    lent, loaded = (wb.trace(each, getattr(wb.optimizers, tool)(), X) for each in (path, stack()))
    assert [step.verdict.kind for step in lent.steps] == [step.verdict.kind for step in loaded.steps]
    assert not all(step.is_noop for step in lent.steps)
    assert wb.analysis.alpha_equal(lent.modules[-1], loaded.modules[-1])
    assert files_of(lent.snapshots[-1]) == ["net.data"] * LAYERS


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_a_compared_runtime_maps_the_users_weight_file(path, runtime, monkeypatch):
    pytest.importorskip(runtime)
    sent, pickled = [], running._pickled
    monkeypatch.setattr(running, "_pickled", lambda value: sent.append(pickled(value)) or sent[-1])
    assert wb.compare_backends(path, "interpreter", runtime, X).kind == "tested"
    assert sent and not any(stack().graph.initializer[0].raw_data in each for each in sent)


def test_openvino_takes_weights_that_fit_in_no_message(path, monkeypatch):
    pytest.importorskip("openvino")
    monkeypatch.setattr("workbench.formats.onnx.weights.LARGEST_INLINE", 0)
    module = wb.load(path)
    np.testing.assert_allclose(wb.backends.OpenVINO().compile(module)(X["x"]), wb.run(module, X), atol=1e-5)


def test_onnxruntime_writes_weights_that_fit_in_no_message_to_a_file(scratch, monkeypatch):
    def run(model, options):
        if len(options["config"]) == 0:
            raise RuntimeError("INVALID_PROTOBUF : Protobuf serialization failed.")
        return entry_points.run_onnxruntime(model, **options), set()

    siblings = {"lending": vars(lending), "onnxruntime_steps": {"run_and_report": run}}
    monkeypatch.setattr(serve, "_sibling", siblings.get)
    call = stack().SerializeToString(), "run_onnxruntime", {}
    digest, data, _ = serve.optimise("key", *call, set())
    result = references.received(data)
    assert serve.optimise("key", *call, {digest})[1] is None  # Its file has another name, and is not kept.
    assert len(data) < 2000 and [each.path for each in result.files] == list(scratch.iterdir())
    np.testing.assert_allclose(*(wb.run(references.imported(each), X) for each in (result.model, stack())), atol=1e-6)


def test_weights_with_no_file_travel_by_one_that_goes_with_the_trace(path, scratch):
    trace = wb.trace(stack(), [wb.onnx_pass(doubled_by_raw_data)], X)
    assert len(trace.snapshots[1].artefact.serialised()) < 2000
    assert trace.first_bad.verdict.is_confirmed
    assert len(list(scratch.iterdir())) == 2
    del trace
    gc.collect()
    assert not list(scratch.iterdir())


def test_a_trace_outlives_the_weight_file(path, scratch):
    trace = wb.trace(path, [], X)
    path.with_name("net.data").unlink()
    assert trace.retrace(wb.onnx_pass(wrong_axis)).first_bad.verdict.is_confirmed


@pytest.mark.parametrize("fault", [wrong_axis, doubled_by_helper])
def test_a_reduced_case_stands_alone(path, tmp_path, fault):
    wb.reduce(wb.trace(path, wb.onnx_pass(fault), X)).save(tmp_path / "case")
    path.with_name("net.data").unlink()
    assert len(onnx.load(tmp_path / "case/model.onnx").graph.node) == 1
    assert wb.trace(tmp_path / "case/model.onnx", wb.onnx_pass(fault)).first_bad


def test_a_file_that_changes_is_not_laid_to_the_pass(path):
    def rewrite_file(model):
        path.with_name("net.data").write_bytes(hashlib.sha256().digest())
        wrong_axis(model)

    verdict = wb.trace(path, wb.onnx_pass(rewrite_file)).steps[0].verdict
    assert (verdict.kind, "net.data was changed or cut short" in verdict.reason) == ("unchecked", True)


def saved_by_reference(path, target):
    wb.trace(path, [wb.onnx_pass(doubled_by_helper)], X).save(target, copy_weights=False)
    gc.collect()
    return target


def with_table(archive, edit):
    with zipfile.ZipFile(archive) as source:
        members = {name: source.read(name) for name in source.namelist()}
    edit(table := json.loads(members["nodes.json"]))
    with zipfile.ZipFile(archive, "w") as target:
        for name, data in (members | {"nodes.json": json.dumps(table)}).items():
            target.writestr(name, data)


def test_a_saved_trace_holds_its_weights_unless_told_not_to(path, tmp_path):
    wb.trace(path, [wb.onnx_pass(doubled_by_helper)], X).save(whole := tmp_path / "whole.wbir")
    light = saved_by_reference(path, tmp_path / "light.wbir")
    assert whole.stat().st_size - light.stat().st_size > path.with_name("net.data").stat().st_size
    again = wb.load_trace(light)
    assert files_of(again.snapshots[1]) == ["net.data", None, "net.data", "net.data"]
    assert again.first_bad.verdict.is_confirmed
    path.with_name("net.data").unlink()
    assert wb.load_trace(whole).snapshots[0].artefact.restore() == stack()
    assert [json.loads(zipfile.ZipFile(each).read("nodes.json"))["version"] for each in (whole, light)] == [1, 2]


def test_weights_elsewhere_are_read_only_from_a_folder_that_the_user_names(path, tmp_path):
    (tmp_path / "traces").mkdir()
    archive = saved_by_reference(path, tmp_path / "traces/t.wbir")
    with pytest.raises(wb.FormatError, match=r"'net\.data', which is not in .*traces; put it there"):
        wb.load_trace(archive)
    assert wb.load_trace(archive, weights=path.parent).first_bad

    def point_outside(table):
        table["weight_files"] = {"../model/net.data": table["weight_files"]["net.data"]}
        for each in (each for each in table["arrays"] if isinstance(each, dict)):
            each["file"] = "../model/net.data"

    with_table(archive, point_outside)
    with pytest.raises(wb.FormatError, match="lies outside"):
        wb.load_trace(archive)


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda data: data[:-1] + b"!", "no longer holds the weights"), (lambda data: data[:-1], "has 16,383 bytes")],
)
def test_a_saved_trace_checks_its_weight_files(path, tmp_path, damage, message):
    archive, file = saved_by_reference(path, tmp_path / "t.wbir"), path.with_name("net.data")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(wb.FormatError, match=message):
        wb.load_trace(archive)


@pytest.mark.parametrize("change", [{"offset": -8}, {"offset": 2**20}, {"dtype": "object"}, {"shape": [2**40]}])
def test_a_malformed_reference_is_refused(path, tmp_path, change):
    archive = saved_by_reference(path, tmp_path / "t.wbir")
    with_table(archive, lambda table: next(each for each in table["arrays"] if isinstance(each, dict)).update(change))
    with pytest.raises(wb.FormatError, match=r"malformed|do not fit"):
        wb.load_trace(archive)


def test_a_product_that_a_step_leaves_alone_is_computed_once(path, monkeypatch):
    monkeypatch.setattr(reuse, "SMALLEST_WEIGHT", 4 * WIDTH**2)
    monkeypatch.setattr(probes, "results", reuse.Results())
    computed, apply_op = [], probes.apply_op

    def noting(call, args):
        computed.append((call.origin, args[0].tobytes()))
        return apply_op(call, args)

    monkeypatch.setattr(probes, "apply_op", noting)
    trace = wb.trace(path, wb.onnx_pass(wrong_axis), X)
    assert trace.first_bad.verdict.culprits[0].origin == ("softmax2",)
    products = [each for each in computed if each[0][0].startswith("product")]
    assert len(set(products)) == len(products) > LAYERS


def test_a_verdict_is_the_same_with_its_values_on_the_disk(path, monkeypatch):
    def judged():
        verdict = wb.trace(path, wb.onnx_pass(wrong_axis), X).first_bad.verdict
        return str(verdict), list(verdict.node_errors.values()), verdict

    expected = judged()
    monkeypatch.setattr(shelf, "MOST_HELD", 0)
    monkeypatch.setattr(shelf, "SMALLEST_SHELVED", 1)
    monkeypatch.setattr(shelf, "_SEGMENT_BYTES", 3 * mmap.PAGESIZE)
    assert (found := judged())[:2] == expected[:2]
    assert isinstance(found[2].partings[0].before.base, mmap.mmap)
    assert wb.reduce(found[2]).summary.startswith("1 node")
