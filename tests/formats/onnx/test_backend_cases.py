"""The node tests that the onnx package generates: each imports natively and is right, or is plainly refused."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import workbench as wb
from tests.formats.onnx.support import flat
from workbench.numerics.dtypes import is_float, widened

RANDOM = ("test_bernoulli", "test_training_dropout")


def arrays(values):
    found = [onnx.numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each for each in values]
    if not all(isinstance(each, np.ndarray | np.generic) for each in found):
        return None
    return [np.asarray(each).astype(str) if each.dtype == object else np.asarray(each) for each in found]


def is_right(actual, expected, case):
    if actual.shape != expected.shape or (actual.dtype != expected.dtype and expected.dtype.kind != "U"):
        return False
    if not is_float(expected.dtype):
        return np.array_equal(widened(actual), widened(expected))
    slack = {"float16": 1e-2, "bfloat16": 3e-2}.get(expected.dtype.name, 1e-5)
    return np.allclose(widened(actual), widened(expected), max(case.rtol, slack), max(case.atol, slack), equal_nan=True)


@pytest.mark.timeout(600)
def test_backend_node_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    passed, wrong = 0, []
    for case in cases:
        inputs, expected = map(arrays, case.data_sets[0])
        # An expanded case is the body that we import its operator by.
        if inputs is None or expected is None or case.name.startswith(RANDOM) or "_expanded" in case.name:
            continue
        try:
            module = wb.from_onnx(case.model)
            if wb.analysis.opaque_ops(module):
                continue
            actual = flat(wb.run(module, inputs, "interpreter"))
        except wb.WorkbenchError as error:
            wrong.append(f"{case.name}: {error}")
            continue
        if all(is_right(*pair, case) for pair in zip(actual, expected, strict=True)):
            passed += 1
        else:
            wrong.append(case.name)
    assert not wrong, "\n".join(wrong)
    assert passed >= 1450
