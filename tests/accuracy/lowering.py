"""Small float32 models with a known weakness, and what the real tools make of them."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

WIDTH = 32


class Net:
    def __init__(self):
        self.nodes, self.weights, self.random = [], [], np.random.default_rng(0)

    def add(self, name, op_type, *inputs, **attributes):
        names = [each if isinstance(each, str) else f"{name}.{at}" for at, each in enumerate(inputs)]
        self.weights += [
            numpy_helper.from_array(np.asarray(each, np.float32), given)
            for given, each in zip(names, inputs, strict=True)
            if not isinstance(each, str)
        ]
        self.nodes.append(helper.make_node(op_type, names, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def matrix(self):
        return self.random.normal(0, WIDTH**-0.5, (WIDTH, WIDTH))

    def layer(self, name, x):
        return self.add(f"{name}/Relu", "Relu", self.add(f"{name}/MatMul", "MatMul", x, self.matrix()))

    def model(self, outputs, shape=("rows", WIDTH), opset=17):
        ends = [[helper.make_tensor_value_info(x, TensorProto.FLOAT, shape) for x in side] for side in (["x"], outputs)]
        graph = helper.make_graph(self.nodes, "net", *ends, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def one_loud(factor):
    return np.where(np.arange(WIDTH) == 5, factor, 1.0)


def plain_net(layers=4, opset=17):
    net, x = Net(), "x"
    for index in range(layers):
        x = net.layer(f"layer{index}", x)
    return net.model([net.add("head", "MatMul", x, net.matrix())], opset=opset)


def norm_net(layers=1):
    """Channel 5 is so loud that its square does not fit in float16."""
    net, x = Net(), "x"
    for index in range(layers):
        x = net.layer(f"layer{index}", x)
    x = net.add("loud", "Add", x, one_loud(400))
    mean = net.add("norm/ReduceMean", "ReduceMean", net.add("norm/Pow", "Pow", x, 2), axes=[-1])
    x = net.add("norm/Div", "Div", x, net.add("norm/Sqrt", "Sqrt", mean))
    return net.model([net.add("head", "MatMul", x, net.matrix()), "layer0/Relu_out"])


def epsilon_net(layers=1):
    """The 1e-10 before the logarithm does not fit in float16."""
    net, x = Net(), "x"
    for index in range(layers):
        x = net.add(f"pre{index}", "Mul", x, 1.01)
    x = net.add("Log", "Log", net.add("Add", "Add", net.add("Relu", "Relu", x), 1e-10))
    return net.model([net.add("head", "MatMul", x, net.matrix())])


def outlier_net():
    """One input channel of `down` is loud, and the weights that read it are small."""
    net = Net()
    x = net.add("gain", "Mul", net.add("Tanh", "Tanh", net.layer("first", "x")), one_loud(2000))
    x = net.add("down", "MatMul", x, net.matrix() / one_loud(400)[:, None])
    return net.model([net.add("head", "MatMul", net.add("Relu", "Relu", x), net.matrix())])


def conv_net():
    """One kernel of `conv1` is huge and never fires, and sets the scale for all the others."""
    net, x = Net(), "x"
    for index in range(3):
        weight = net.random.normal(0, 0.25, (4, 4, 3, 3))
        weight[2] = -60 if index == 1 else weight[2]
        x = net.add(f"conv{index}", "Conv", x, weight, np.full(4, 0.1), pads=[1] * 4)
        x = net.add(f"pool{index}", "MaxPool", net.add(f"relu{index}", "Relu", x), kernel_shape=[1, 1])
    return net.model([x], shape=[1, 4, 8, 8])


def samples(model, count=4, scale=1.0):
    shape = [each.dim_value or 16 for each in model.graph.input[0].type.tensor_type.shape.dim]
    random = np.random.default_rng(1)
    return [{"x": random.normal(0, scale, shape).astype(np.float32)} for _ in range(count)]


def copied(model):
    return onnx.load_from_string(model.SerializeToString())


def to_float16(model, keep_io_types=True, **options):
    return convert_float_to_float16(copied(model), keep_io_types=keep_io_types, **options)


def to_bfloat16(model):
    """With every type changed, as a framework's export of a bfloat16 model has it."""
    model = copied(model)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype("bfloat16"), tensor.name))
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = TensorProto.BFLOAT16
    return model


def _through_files(tool, model, *args, **options):
    with tempfile.TemporaryDirectory() as folder:
        tool(copied(model), Path(folder, "after.onnx"), *args, **options)
        return onnx.load(Path(folder, "after.onnx"))


def dynamic(model, **options):
    return _through_files(quantization.quantize_dynamic, model, **options)


def static(model, data=None, form="QDQ", **options):
    class Reader(quantization.CalibrationDataReader):
        left = iter(data or samples(model))

        def get_next(self):
            return next(self.left, None)

    unsigned = quantization.QuantType.QUInt8  # With signed weights, ONNX Runtime's sums saturate on some processors.
    options |= {"quant_format": quantization.QuantFormat[form], "activation_type": unsigned, "weight_type": unsigned}
    return _through_files(quantization.quantize_static, model, Reader(), **options)


def qoperator(model, data=None, **options):
    return static(model, data, "QOperator", **options)


def int4(model, **options):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(copied(model), block_size=16, **options)
    quantiser.process()
    return quantiser.model.model


def in_onnxruntime(model, data):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return np.concatenate([each.ravel() for sample in data for each in session.run(None, sample)])


def distance(expected, found):
    return np.linalg.norm(found.astype(np.float64) - expected) / np.linalg.norm(expected)
