"""The models that `bench_models` runs, each with its inputs.

The convolutional networks are the onnx wheel's own, and the decoders and the LSTM are built here, all with seeded
weights. MiniLM (Xenova/all-MiniLM-L6-v2) and the piper voice (rhasspy/piper-voices) need huggingface_hub.
"""

import functools
import math
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import workbench as wb

WIDTH, HEADS, LAYERS, BLOCK = 768, 8, 12, 32


def seeded_weight(rng, shape, is_scale):
    """Sized so that the input neither fades nor explodes on its way through."""
    noise = rng.uniform(-1, 1, shape)
    lengths = [length for length in shape if length > 1]
    weight = noise * math.sqrt(6 / math.prod(lengths[1:])) if len(lengths) > 1 else is_scale + noise / 10
    return weight.astype(np.float32)


def convolutional_model(name):
    model = onnx.load(Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx")
    graph, rng = model.graph, np.random.default_rng(0)
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    (data,) = (value for value in graph.input if value.name not in arrays)
    sources = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Unsqueeze"}
    positions = {"BatchNormalization": (1, 4), "Mul": (1,)}
    scales = [node.input[at] for node in graph.node for at in positions.get(node.op_type, ())]
    scales = {sources.get(scale, scale) for scale in scales}
    nodes = []
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            arrays[node.output[0]] = seeded_weight(rng, arrays[node.input[0]], node.output[0] in scales)
        else:
            nodes.append(node)
    if nodes[-1].op_type == "Softmax":  # It saturates, and then any two runs agree.
        graph.output[0].name = nodes.pop().input[0]
    initializers = [numpy_helper.from_array(array, key) for key, array in arrays.items()]
    graph = onnx.helper.make_graph(nodes, name, [data], graph.output, initializers)
    shape = [dim.dim_value for dim in data.type.tensor_type.shape.dim]
    inputs = {data.name: rng.standard_normal(shape, dtype=np.float32)}
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=7), inputs


def downloaded(repository, file):
    from huggingface_hub import hf_hub_download

    return onnx.load(hf_hub_download(repository, file))


def minilm(file):
    tokens = np.random.default_rng(0).integers(1000, 20000, (1, 128))
    inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    return downloaded("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"), inputs


def piper():
    """Forty phonemes, with the noise scaled to nothing so that runs agree."""
    inputs = {"input": np.random.default_rng(0).integers(1, 100, (1, 40)), "input_lengths": np.array([40])}
    model = downloaded("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    return model, inputs | {"scales": np.float32([0, 1, 0])}


def parsed(text, weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]> net {text}')
    for name in list(weights):
        model.graph.initializer.append(numpy_helper.from_array(weights.pop(name), name))
    return model


def decoder(tokens, past, storage="float32", width=WIDTH):
    """Layers like Llama's, with a key-value cache. The weights' `storage` may also be float16 or int4."""
    rng, depth, lines = np.random.default_rng(0), width // HEADS, []
    weights = {"epsilon": np.float32(1e-5), "scale": np.float32(depth**-0.5)}
    weights |= {"split": np.array([0, 0, HEADS, depth]), "joined": np.array([0, 0, width])}

    def node(operator, *inputs):
        lines.append(f"v{len(lines)} = {operator}({', '.join(inputs)})")
        return f"v{len(lines) - 1}"

    def constant(array):
        weights[name := f"w{len(weights)}"] = array
        return name

    def linear(x, inputs, outputs):
        if storage == "int4":
            codes = rng.integers(0, 256, (outputs, inputs // BLOCK, BLOCK // 2), np.uint8)
            scales = rng.standard_normal(outputs * inputs // BLOCK, np.float32) / (5 * math.sqrt(inputs))
            operator = f"com.microsoft.MatMulNBits<K = {inputs}, N = {outputs}, bits = 4, block_size = {BLOCK}>"
            return node(operator, x, constant(codes), constant(scales))
        weight = constant((rng.standard_normal((inputs, outputs), np.float32) / math.sqrt(inputs)).astype(storage))
        return node("MatMul", x, weight if storage == "float32" else node("Cast<to = 1>", weight))

    def normalized(x):
        size = node("Sqrt", node("Add", node("ReduceMean<axes = [-1]>", node("Mul", x, x)), "epsilon"))
        return node("Mul", node("Div", x, size), constant(rng.standard_normal(width, np.float32)))

    def swap_heads(x):
        return node("Transpose<perm = [0, 2, 1, 3]>", x)

    x, inputs, caches = "x", {"x": rng.standard_normal((1, tokens, width), np.float32)}, []
    for layer in range(LAYERS):
        y = normalized(x)
        query, *fresh = (swap_heads(node("Reshape", linear(y, width, width), "split")) for _ in range(3))
        for name, piece in zip((f"keys{layer}", f"values{layer}"), fresh, strict=True):
            inputs[name] = rng.standard_normal((1, HEADS, past, depth), np.float32)
            caches.append(node("Concat<axis = 2>", name, piece))
        scores = node("Mul", node("MatMul", query, node("Transpose<perm = [0, 1, 3, 2]>", caches[-2])), "scale")
        mixed = swap_heads(node("MatMul", node("Softmax<axis = -1>", scores), caches[-1]))
        x = node("Add", x, linear(node("Reshape", mixed, "joined"), width, width))
        y = normalized(x)
        gate, up = (linear(y, width, 3 * width) for _ in range(2))
        x = node("Add", x, linear(node("Mul", node("Mul", gate, node("Sigmoid", gate)), up), 3 * width, width))

    def ends(hidden, cached, length):
        return ", ".join(
            [
                f"float[1, tokens, {width}] {hidden}",
                *(f"float[1, {HEADS}, {length}, {depth}] {name}" for name in cached),
            ]
        )

    signature = f"({ends('x', list(inputs)[1:], 'past')}) => ({ends(x, caches, 'total')})"
    return parsed(f"{signature} {{ {' '.join(lines)} }}", weights), inputs


def lstm():
    """Two layers of 256 units, over 200 steps."""
    rng = np.random.default_rng(0)
    weights = {name: rng.standard_normal((1, 1024, 256), np.float32) / 16 for name in ("w1", "r1", "w2", "r2")}
    text = """(float[steps, 1, 256] x) => (float[steps, 1, 256] y) {
        first = LSTM<hidden_size = 256>(x, w1, r1)  between = Squeeze(first, axes)
        second = LSTM<hidden_size = 256>(between, w2, r2)  y = Squeeze(second, axes)
    }"""
    return parsed(text, weights | {"axes": np.array([1])}), {"x": rng.standard_normal((200, 1, 256), np.float32)}


CONVOLUTIONAL = {
    name: functools.partial(convolutional_model, name)
    for name in ("resnet50", "inception_v2", "densenet121", "squeezenet", "shufflenet")
}
DOWNLOADED = {
    "minilm": functools.partial(minilm, "model"),
    "minilm_int8": functools.partial(minilm, "model_quantized"),
    "piper": piper,
}
BUILT = {
    "decode": functools.partial(decoder, 1, 256),
    "decode_float16": functools.partial(decoder, 1, 256, "float16"),
    "decode_int4": functools.partial(decoder, 1, 256, "int4"),
    "prefill": functools.partial(decoder, 128, 1),
    "lstm": lstm,
}
MODELS = CONVOLUTIONAL | DOWNLOADED | BUILT


def load(name):
    """The model, its inputs, and its module for just their sizes."""
    model, inputs = MODELS[name]()
    return model, inputs, wb.from_onnx(model, shapes={key: array.shape for key, array in inputs.items()})
