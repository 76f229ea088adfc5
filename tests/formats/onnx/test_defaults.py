"""An initializer that is also an input stays overridable through an import and an export."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.formats.onnx.support import assert_same, exported, ints, model_of, noise
from workbench.formats.onnx.sessions import open_session

X, WEIGHT, BIAS = noise(2, 32), noise(32, 32), noise(2, 512)


@pytest.fixture
def model():
    """Converters build `shape` and `low` into attributes. Nothing uses `spare`."""
    model = model_of("""
        g (float[n, 32] x, float[32, 32] weight, int64[2] shape, float low, float spare) => (float[a, b] y, float z)
        <int64[2] shape = {-1, 16}, float low = {0}, float spare = {7}> {
            product = MatMul(x, weight)  clipped = Clip(product, low)  y = Reshape(clipped, shape)
            z = ReduceSum<keepdims = 0>(bias)
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "weight"))
    bias = onnx.numpy_helper.from_array(BIAS)
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["bias"], value=bias))
    return model


def assert_overridable(result, model):
    assert [each.name for each in result.graph.input] == ["x", "weight", "shape", "low", "spare"]
    for given in ({}, {"weight": -WEIGHT}, {"shape": ints(8, 8), "low": np.array(1, "float32")}):
        assert_same(*(open_session(each).run(None, {"x": X, **given}) for each in (result, model)))


@pytest.mark.parametrize("by_way_of", ["m.onnx", "m.wbir", "m.json"])
def test_load_and_save_keep_the_optional_inputs(model, by_way_of, tmp_path):
    onnx.save(model, tmp_path / "first.onnx")
    wb.save(wb.load(tmp_path / "first.onnx"), tmp_path / by_way_of)
    assert_overridable(exported(wb.load(tmp_path / by_way_of)), model)


def test_fixed_sizes_and_mapped_weights_are_written(model, tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.formats.onnx.external.SMALLEST_MAPPED_FILE", 0)
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT + 1, "unused"))
    onnx.save(onnx.ModelProto.FromString(model.SerializeToString()), tmp_path / "m.onnx", save_as_external_data=True)
    result = exported(wb.load(tmp_path / "m.onnx", dims={"n": 2}))
    assert result.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 2
    assert_overridable(result, model)


def test_the_module_holds_each_weight_once(model):
    assert len(wb.from_onnx(model).attrs["onnx_original"].value[0]) < 1000


@pytest.mark.parametrize("change", ["operator", "small constant", "weight"])
def test_a_changed_program_is_exported_as_it_is_now(model, change):
    model.graph.node.append(onnx.helper.make_node("Add", ["z", "spare"], ["w"]))
    model.graph.output[1].name = "w"

    def changed(old, new):
        if change == "operator" and getattr(new, "op_name", "") == "add":
            return wb.subtract(*new.args)
        is_chosen = new.value_name == {"small constant": "spare", "weight": "weight"}.get(change, "")
        return new.replace(data=new.data * 2) if is_chosen else new

    module = wb.from_onnx(model)
    before = wb.run(module, [X], "interpreter")
    module["main"] = wb.ir.rewrite(module["main"], changed)
    after = wb.run(module, [X], "interpreter")
    assert not all(map(np.array_equal, before, after))
    assert_same(open_session(exported(module)).run(None, {"x": X}), after, 1e-4)


def test_defaults_as_parameters_survive_passes(model, tmp_path):
    passes = wb.transform.Sequential(wb.transform.default_pipeline())
    wb.save(passes(wb.from_onnx(model, defaults_as_params=True)), tmp_path / "m.wbir")
    assert_overridable(exported(wb.load(tmp_path / "m.wbir")), model)
