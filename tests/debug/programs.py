"""Small programs, and passes with one known fault each."""

import os
import signal

import numpy as np
import onnx
from onnx import helper, numpy_helper

import workbench as wb

LIST = "type List[A] { Cons(A, List[A]), Nil }\n"


def ints(body, prefix=""):
    return wb.parse(f"{prefix}\ndef @main(%x: int32, %y: int32) {{ {body} }}")


def floats(body, shape="(2, 3)", dtype="float32"):
    return wb.parse(f"def @main(%x: Tensor[{shape}, {dtype}], %y: Tensor[{shape}, {dtype}]) {{ {body} }}")


def model(text, opset=17):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> graph {text}')


def residual_net(blocks=8, channels=4, size=12):
    """Convolutions with batch norms, and in their midst a zero Pad before a MaxPool that sees negatives."""
    random, nodes, weights = np.random.default_rng(0), [], []

    def add(op_type, *inputs, **attributes):
        name = f"{op_type.lower()}{len(nodes)}"
        nodes.append(helper.make_node(op_type, inputs, [f"{name}_out"], name=name, **attributes))
        return f"{name}_out"

    def weight(values, dtype=np.float32):
        weights.append(numpy_helper.from_array(np.asarray(values, dtype), f"weight{len(weights)}"))
        return weights[-1].name

    def convolution(data):
        kernel = weight(random.normal(0, (9 * channels) ** -0.5, (channels, channels, 3, 3)))
        statistics = (weight(centre + random.uniform(-0.1, 0.1, channels)) for centre in (1, 0, 0, 1))
        return add("BatchNormalization", add("Conv", data, kernel, pads=[1] * 4), *statistics)

    data = "x"
    for block in range(blocks):
        if block == blocks // 2:
            data = add("Pad", data, weight([0, 0, 1, 1, 0, 0, 1, 1], np.int64))
            data = add("MaxPool", data, kernel_shape=[3, 3], strides=[2, 2])
        data = add("LeakyRelu", add("Add", data, convolution(add("Relu", convolution(data)))), alpha=0.1)
    result = add("GlobalAveragePool", data)
    inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, channels, size, size])]
    outputs = [helper.make_tensor_value_info(result, onnx.TensorProto.FLOAT, [1, channels, 1, 1])]
    graph = helper.make_graph(nodes, "residual_net", inputs, outputs, weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def fold_pad_into_pool(model):
    """Wrong: a pool's own padding never wins the maximum, and a zero does."""
    pads = {node.output[0]: node for node in model.graph.node if node.op_type == "Pad"}
    for node in list(model.graph.node):
        if node.op_type == "MaxPool" and node.input[0] in pads:
            pad = pads[node.input[0]]
            node.input[0] = pad.input[0]
            node.attribute.append(helper.make_attribute("pads", [1] * 4))
            model.graph.node.remove(pad)
    return model


def rename_everything(model):
    kept = {each.name for each in (*model.graph.input, *model.graph.output, *model.graph.initializer)}
    for index, node in enumerate(model.graph.node):
        node.name = f"renamed{index}"
        node.input[:] = [name if name in kept else name[::-1] for name in node.input]
        node.output[:] = [name if name in kept else name[::-1] for name in node.output]
    return model


def segfault(model):
    os.kill(os.getpid(), signal.SIGSEGV)


class SwapOperands(wb.ExprMutator):
    def __init__(self, name):
        super().__init__()
        self.name = name

    def visit_call(self, call):
        call = super().visit_call(call)
        return wb.Call(call.op, call.args[::-1]) if call.op_name == self.name else call


@wb.transform.function_pass
def swap_subtract(function):
    return SwapOperands("subtract").visit(function)


@wb.transform.function_pass
def swap_add(function):
    return SwapOperands("add").visit(function)


@wb.transform.module_pass
def choke_on_tanh(module):
    if wb.analysis.op_counts(module)["tanh"]:
        raise KeyError("tanh")
    return module
