"""Quantised weights and shared heads, as ONNX models spell them, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import workbench as wb
from tests.vm.kernels.guarded import assert_close, tensor
from workbench.ir import post_order


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compiled(text, inputs, tolerance=None, **weights):
    """The executable of a model, once it has given ONNX Runtime's result with no fallback."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> net {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), key) for key, value in weights.items())
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    executable = wb.vm.compile(wb.from_onnx(model))
    assert_close(wb.vm.VirtualMachine(executable).invoke("main", **inputs), expected, tolerance)
    assert executable.fallbacks == []
    return executable


def encodings(executable):
    calls = (term for term in post_order(executable.program.module["main"]) if isinstance(term, wb.Call))
    return [call.attrs.encoding for call in calls if "packed" in (call.op_name or "")]


@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize(
    ("codes", "real", "block", "encoding"),
    [
        ("int4", "float32", 32, "blocks4"),
        ("uint4", "float16", 16, "blocks4"),
        ("int8", "float32", 64, "blocks8"),
        ("int4", "float32", 20, "plain"),
    ],
)
def test_weights_in_blocks_stay_codes(rng, monkeypatch, rows, codes, real, block, encoding):
    monkeypatch.setattr("workbench.vm.kernels.operators.matmul._EXPANDED_BYTES", 20_000)
    kind, limits, shape = real.removesuffix("32"), ml_dtypes.iinfo(codes), (-(-100 // block), 70)
    text = f"""({kind}[{rows}, 100] x) => ({kind}[{rows}, 70] y) {{
        weight = DequantizeLinear<axis = 0, block_size = {block}>(codes, scale, zero)  y = MatMul(x, weight)
    }}"""
    weights = {
        name: rng.integers(limits.min, limits.max + 1, size).astype(codes)
        for name, size in (("codes", (100, 70)), ("zero", shape))
    }
    executable = compiled(text, {"x": tensor(rng, (rows, 100), real)}, scale=tensor(rng, shape, real), **weights)
    assert encodings(executable) == [encoding]


@pytest.mark.parametrize(
    ("call", "data", "shape", "axis", "encoding"),
    [
        ("Conv<pads = [1, 1, 1, 1]>", (1, 5, 6, 6), (9, 5, 3, 3), 0, "int8"),
        ("MatMul", (4, 40), (40, 9), 1, "int8"),
        ("Gemm<transB = 1>", (4, 40), (9, 40), 0, "int8"),
        ("MatMul", (4, 40), (40, 9), 0, "plain"),  # A scale for each input cannot be taken out of the sum.
    ],
)
def test_quantised_data_and_weights_are_multiplied_as_integers(rng, call, data, shape, axis, encoding):
    text = f"""(uint8{list(data)} x) => (float[{", ".join("?" * len(data))}] y) {{
        real = DequantizeLinear(x, step, zero)  weight = DequantizeLinear<axis = {axis}>(codes, scale)
        y = {call}(real, weight)
    }}"""
    weights = {"codes": rng.integers(-128, 128, shape, np.int8), "scale": tensor(rng, shape[axis])}
    inputs = {"x": rng.integers(0, 256, data, np.uint8)}
    assert encodings(compiled(text, inputs, step=np.float32(0.1), zero=np.uint8(37), **weights)) == [encoding]


@pytest.mark.parametrize("length", [9, "length"])
def test_heads_that_share_keys_read_them_in_place(rng, length):
    lines = [
        "size = Shape<start = 2>(k)  spread = Concat<axis = 0>(groups, size)  merged = Concat<axis = 0>(heads, size)"
    ]
    for x in "kv":
        lines.append(f"{x}1 = Unsqueeze({x}, axes)  {x}2 = Expand({x}1, spread)  {x}3 = Reshape({x}2, merged)")
    lines.append("t = Transpose<perm = [0, 1, 3, 2]>(k3)  s = MatMul(q, t)  w = Softmax(s)  y = MatMul(w, v3)")
    cache = f"float[1, 2, {length}, 48]"
    text = f"(float[1, 6, 1, 48] q, {cache} k, {cache} v) => (float[1, 6, 1, 48] y) {{ {' '.join(lines)} }}"
    inputs = {"q": tensor(rng, (1, 6, 1, 48)), "k": tensor(rng, (1, 2, 9, 48)), "v": tensor(rng, (1, 2, 9, 48))}
    executable = compiled(text, inputs, axes=[2], groups=[1, 2, 3], heads=[1, 6])
    assert len(executable.program.sites) == 1
    (site,) = executable.program_for("main", list(inputs.values())).sites
    assert [launch.kernel.name for launch in site.plan.launches] == ["Attention"]
