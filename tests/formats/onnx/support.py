"""Small ONNX models from text, and ONNX Runtime as the judge of what they mean."""

import numpy as np
import onnx
import onnxruntime

import workbench as wb


def model_of(graph, opset=17, domains=""):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}{domains}]> {graph}')


def judge(model, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return session.run(
        None, {each.name: np.asarray(value) for each, value in zip(session.get_inputs(), inputs, strict=True)}
    )


def flat(value):
    return [leaf for each in value for leaf in flat(each)] if isinstance(value, tuple | list) else [value]


def interpret(module, inputs):
    return flat(wb.run(module, list(inputs), executor="interpreter"))


def assert_same(actual, expected, tolerance=1e-5):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            slack = max(tolerance, 1e-2 if wanted.dtype == np.float16 else 0)
            np.testing.assert_allclose(got, wanted, rtol=slack, atol=slack)
        else:
            np.testing.assert_array_equal(got, wanted)


def exported(module):
    model = wb.to_onnx(module)
    has_ranks = all(each.type.tensor_type.HasField("shape") for each in model.graph.output)
    if has_ranks:  # The checker demands them, though runtimes do not.
        onnx.checker.check_model(model, full_check=True)
    return model


def assert_exports(module, inputs, tolerance=1e-5):
    assert_same(judge(exported(module), flat(inputs)), interpret(module, inputs), tolerance)


def assert_imports(model, inputs, tolerance=1e-5):
    """Natively, with ONNX Runtime's results, and back out again. Gives the module."""
    module, expected = wb.from_onnx(model), judge(model, inputs)
    assert not wb.analysis.opaque_ops(module)
    assert_same(interpret(module, inputs), expected, tolerance)
    assert_same(judge(exported(module), inputs), expected, tolerance)
    return module


def noise(*shape, dtype="float32", seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return np.asarray(
        values > 0 if dtype == "bool" else values if "float" in dtype else (values * 20).astype(int)
    ).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)
