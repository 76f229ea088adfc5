"""A quantised residual block in Relay text, against ONNX Runtime on the same block in ONNX."""

import numpy as np
import onnx
import pytest

import workbench as wb

RELAY = """
def @main(%x: Tensor[(1, 8, 12, 12), float32], %w1, %s1, %b1, %w2, %s2, %b2) {
  %q = qnn.quantize(%x, 0.0213f, 121, out_dtype="uint8");
  %0 = qnn.conv2d(%q, %w1, 121, 0, 0.0213f, %s1, padding=[1, 1], channels=8, kernel_size=[3, 3], out_dtype="int32");
  %1 = qnn.requantize(nn.bias_add(%0, %b1), %s1 * 0.0213f, 0, 0.0371f, 0, axis=1, out_dtype="uint8");
  %2 = qnn.conv2d(%1, %w2, 0, 0, 0.0371f, %s2, padding=[1, 1], channels=8, kernel_size=[3, 3], out_dtype="int32");
  %3 = qnn.requantize(nn.bias_add(%2, %b2), %s2 * 0.0371f, 0, 0.0597f, 130, axis=1, out_dtype="uint8");
  %4 = SUM;
  qnn.dequantize(clip(%4, a_min=128f, a_max=255f), 0.0641f, 128)
}
"""
ONNX = """
<ir_version: 9, opset_import: ["" : 19]>
block (float[1, 8, 12, 12] x) => (float[1, 8, 12, 12] y)
<float sx = {0.0213}, uint8 zx = {121}, float sh = {0.0371}, uint8 zh = {0}, float sr = {0.0597}, uint8 zr = {130},
 float sy = {0.0641}, uint8 zy = {128}, int8 zw = {0}> {
  q = QuantizeLinear(x, sx, zx)
  h = QLinearConv <pads = [1, 1, 1, 1]> (q, sx, zx, w1, s1, zw, sh, zh, b1)
  r = QLinearConv <pads = [1, 1, 1, 1]> (h, sh, zh, w2, s2, zw, sr, zr, b2)
  left = DequantizeLinear(r, sr, zr)
  right = DequantizeLinear(q, sx, zx)
  SUM
  rectified = Relu(sum)
  out = QuantizeLinear(rectified, sy, zy)
  y = DequantizeLinear(out, sy, zy)
}
"""
FLOAT_SUM = """qnn.quantize(
  qnn.dequantize(%3, 0.0597f, 130) + qnn.dequantize(%q, 0.0213f, 121), 0.0641f, 128, out_dtype="uint8")"""
QNN_ADD = "qnn.add(%3, %q, 0.0597f, 130, 0.0213f, 121, 0.0641f, 128)"
ADD = "sum = Add(left, right)"
ROUNDED_OPERANDS = """
  l8 = QuantizeLinear(left, sy, zy)  l = DequantizeLinear(l8, sy, zy)
  r8 = QuantizeLinear(right, sy, zy)  k = DequantizeLinear(r8, sy, zy)
  sum = Add(l, k)
"""


# As in TVM, `qnn.add` rounds each operand to the output's scale. So it may be a step from `Add`.
@pytest.mark.parametrize(
    ("relay_sum", "addition", "steps"),
    [(FLOAT_SUM, ADD, 0), (QNN_ADD, ROUNDED_OPERANDS, 0), (QNN_ADD, ADD, 1)],
    ids=["twins", "qnn.add and its exact form", "qnn.add and Add"],
)
def test_it_runs_compiled_with_the_values_of_onnx_runtime(relay_sum, addition, steps):
    onnxruntime, rng, weights = pytest.importorskip("onnxruntime"), np.random.default_rng(0), {}
    for layer in "12":
        weights[f"w{layer}"] = rng.integers(-60, 60, (8, 8, 3, 3), np.int8)
        weights[f"s{layer}"] = np.float32(rng.uniform(0.002, 0.005, 8))
        weights[f"b{layer}"] = rng.integers(-2000, 2000, 8, np.int32)
    x = np.float32(rng.normal(size=(1, 8, 12, 12)))
    model = onnx.parser.parse_model(ONNX.replace("SUM", addition))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    [expected] = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})

    block = wb.bind(wb.parse(RELAY.replace("SUM", relay_sum))["main"], weights)
    executable = wb.vm.compile(block)
    result = wb.vm.VirtualMachine(executable).invoke("main", x)
    assert executable.fallbacks == []
    assert len(np.unique(expected)) > 40
    assert round(float(np.abs(result - expected).max() / 0.0641), 2) == steps
    np.testing.assert_array_equal(result, wb.run(block, [x], executor="interpreter"))
