"""bfloat16, float8, int4, strings and containers have types, and run, save and export."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import workbench as wb
from tests.formats.onnx.support import assert_same, exported, interpret, judge, model_of, noise
from workbench.backends import OnnxRuntime
from workbench.formats.onnx import input_defaults
from workbench.formats.onnx.sessions import open_session
from workbench.formats.onnx.types import tensor_proto

EXECUTORS = ("interpreter", "vm")


def with_weights(model, **weights):
    model.graph.initializer.extend(tensor_proto(np.asarray(value), name) for name, value in weights.items())
    return model


CASES = {
    "bfloat16": (
        """g (float[n, 4] x) => (bfloat16[n, 3] y) {
            h = Cast<to = 16>(x)  p = MatMul(h, w)  q = Add(p, b)  r = Relu(q)  s = Mul(r, half)  y = Div(s, b)
        }""",
        {
            "w": noise(4, 3).astype("bfloat16"),
            "b": np.array([3, 5, 7], "bfloat16"),
            "half": np.array(0.3, "bfloat16"),
        },
        noise(2, 4),
    ),
    "float8": (
        "g (float[4] x) => (float[4] y) { q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }",
        {"s": np.float32(0.5), "z": np.array(0, ml_dtypes.float8_e4m3fn)},
        np.float32([0.3, -1.7, 1e6, 100]),
    ),
    "int4": (
        """g (float[3] x) => (float[3] y) {
            q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)  b = DequantizeLinear(w, s)  y = Add(a, b)
        }""",
        {"s": np.float32(0.5), "z": np.array(1, ml_dtypes.int4), "w": np.array([-8, 7, 2], ml_dtypes.int4)},
        np.float32([0.3, -9, 9]),
    ),
    "strings": (
        "g (string[n] x) => (string[k] y) { is = Equal(x, cat)  z = Where(is, dog, x)  y = Concat<axis = 0>(z, w) }",
        {"cat": "cat", "dog": "a much longer dog", "w": ["é", ""]},
        np.array(["cat", "newt"], object),
    ),
}


def case(name):
    graph, weights, x = CASES[name]
    model = with_weights(model_of(graph, 21), **weights)
    return model, x, ReferenceEvaluator(model).run(None, {"x": x})[0]


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("name", CASES)
def test_runs_natively_in_its_own_width(name, executor):
    model, x, expected = case(name)
    module = wb.from_onnx(model)
    assert not wb.analysis.opaque_ops(module)
    result = wb.run(module, [x], executor)
    assert result.dtype == expected.dtype or name == "strings"
    assert result.tolist() == expected.tolist()


@pytest.mark.parametrize("suffix", ["wbir", "relay", "json", "onnx"])
@pytest.mark.parametrize("name", CASES)
def test_saves_and_opens(name, suffix, tmp_path):
    model, x, expected = case(name)
    module = wb.from_onnx(model)
    wb.save(module, tmp_path / f"m.{suffix}")
    reopened = wb.load(tmp_path / f"m.{suffix}")
    assert suffix == "onnx" or wb.analysis.alpha_equal(reopened, module)
    assert interpret(reopened, [x])[0].tolist() == expected.tolist()


@pytest.mark.parametrize("name", CASES)
def test_export_means_the_same_to_onnx(name):
    model, x, expected = case(name)
    assert ReferenceEvaluator(exported(wb.from_onnx(model))).run(None, {"x": x})[0].tolist() == expected.tolist()


@pytest.mark.parametrize("executor", EXECUTORS)
def test_bfloat16_rounds_at_each_node_and_sums_in_float32(executor):
    graph = "g (bfloat16[1000] x) => (bfloat16[1] total, bfloat16[1] y) { total = ReduceSum(x)  y = Add(total, one) }"
    model = with_weights(model_of(graph), one=np.array(1, "bfloat16"))
    results = wb.run(wb.from_onnx(model), [np.ones(1000, "bfloat16")], executor)
    assert [each.item() for each in results] == [1000, 1000]


def test_equal_bits_of_different_types_are_different_constants():
    signed, unsigned = (wb.const(np.ones(40, dtype)) for dtype in (ml_dtypes.int4, ml_dtypes.uint4))
    assert signed.digest != unsigned.digest


@pytest.mark.parametrize("executor", EXECUTORS)
def test_an_opaque_node_takes_and_gives_narrow_types(executor):
    graph = """g (float[2] x) => (float[2] y) {
        eight = Cast<to = 17>(x)  text = Cast<to = 8>(eight)  half = Cast<to = 16>(text)  y = Cast<to = 1>(half)
    }"""
    module = wb.from_onnx(model_of(graph, 21))
    assert wb.analysis.opaque_ops(module) == {"ai.onnx.Cast": 2}
    assert wb.run(module, [np.float32([1.5, 17])], executor).tolist() == [1.5, 16]


def test_an_opaque_node_gets_its_initializers_as_initializers(monkeypatch):
    from workbench.formats.onnx import runtime

    seen, open_session = [], runtime.open_session
    monkeypatch.setattr(runtime, "open_session", lambda model: seen.append(model) or open_session(model))
    graph = "g (float[1, 4, 4] x) => (float[] y) <int64[2] s = {3, 3}, int64[2] k = {2, 2}> { y = Col2Im(x, s, k) }"
    module = wb.from_onnx(model_of(graph, 18))
    runtime._session.cache_clear()
    for executor in EXECUTORS:
        assert_same([wb.run(module, [noise(1, 4, 4)], executor)], judge(model_of(graph, 18), [noise(1, 4, 4)]))
    assert [(len(each.graph.input), len(each.graph.initializer)) for each in seen] == [(1, 2)]


def test_a_container_tells_what_it_holds():
    graph = "g (seq(float[2, n]) s, map(string, float) m) => (int64 y) { y = SequenceLength(s) }"
    sequence, mapping = (each.checked_type for each in wb.from_onnx(model_of(graph))["main"].params)
    assert (sequence.container, str(sequence.element)) == ("seq", "Tensor[(2, n), float32]")
    assert (mapping.container, mapping.key, mapping.element.dtype) == ("map", "str", "float32")


@pytest.mark.parametrize(("ir_version", "names"), [(3, ["x"]), (4, ["x", "gain"])])
def test_an_initializer_among_the_inputs_is_a_default(ir_version, names):
    model = with_weights(
        model_of("g (float[2] x, float gain) => (float[2] y) { y = Mul(x, gain) }"), gain=np.float32(3)
    )
    model.ir_version = ir_version
    module = wb.from_onnx(model, defaults_as_params=True)
    assert [each.name_hint for each in module["main"].params] == names
    assert wb.run(module, {"x": [1, 2], **input_defaults(model)}, "interpreter").tolist() == [3, 6]
    assert len(wb.from_onnx(model)["main"].params) == 1


HALF = {
    "ReduceL2": ("y = ReduceL2(x)", 10),
    "LpNormalization": ("y = LpNormalization(x)", 10),
    "ReduceLogSum": ("y = ReduceLogSum(x)", 1000),
    "ReduceSumSquare": ("y = ReduceSumSquare(x)", 1e-4),
    "GlobalLpPool": ("y = GlobalLpPool(x)", 300),
    "LpPool": ("y = LpPool<kernel_shape = [2]>(x)", 300),
    "Mean": ("y = Mean(x, x)", 60000),
    "Sum": ("n = Neg(x)  y = Sum(x, x, n)", 60000),
    "Elu": ("y = Elu(x)", -1e-4),
    "Pow": ("e = Constant<value_int = 2049>()  y = Pow(x, e)", -1),
    "Gemm": ("m = Flatten(x)  y = Gemm<transB = 1, alpha = 0.01>(m, m)", 10),
}


@pytest.mark.parametrize("name", HALF)
def test_a_float16_node_rounds_only_its_result(name):
    nodes, value = HALF[name]
    half, full = (model_of(f"g ({each}[1, 1, 768] x) => ({each}[] y) {{ {nodes} }}") for each in ("float16", "float"))
    x = np.full((1, 1, 768), value, np.float16)
    (actual,), (expected,) = interpret(wb.from_onnx(half), [x]), judge(full, [x.astype(np.float32)])
    assert actual.dtype == np.float16
    np.testing.assert_allclose(actual, expected.astype(np.float16), rtol=2e-3)


def test_integer_norm_does_not_wrap():
    model = model_of("g (int32[2] x) => (int32[1] y) { y = ReduceL2(x) }")
    assert interpret(wb.from_onnx(model), [np.int32([300_000, 400_000])])[0].tolist() == [500_000]


@pytest.mark.parametrize("executor", EXECUTORS)
def test_an_archive_in_which_these_types_were_opaque_still_runs(executor):
    module = wb.load(Path(__file__).parents[1] / "fixtures/opaque_types_v1.wbir")
    inputs = [np.float32([1.001, 2]), np.array(["a"], object)]
    for results in (wb.run(module, inputs, executor), judge(wb.to_onnx(module), inputs)):
        assert [each.tolist() for each in results] == [[0.5, 3], ["a", "a"]]


def test_the_onnx_runtime_backend_takes_and_gives_every_type():
    graph = """g (bfloat16[2] x, string[1] s) => (bfloat16[4] y, string[1] t) {
        y = Concat<axis = 0>(x, x)  t = Identity(s)
    }"""
    y, t = OnnxRuntime().compile(wb.from_onnx(model_of(graph)))(np.array([1.5, 3], "bfloat16"), ["cat"])
    assert (y.dtype.name, y.tolist(), t.dtype.kind, t.tolist()) == ("bfloat16", [1.5, 3, 1.5, 3], "U", ["cat"])


def test_a_session_refuses_an_output_that_is_not_of_its_declared_type():
    with pytest.raises(Exception, match="does not match"):
        open_session(model_of("g (uint16[2] x) => (bfloat16[2] y) { y = Identity(x) }"))
