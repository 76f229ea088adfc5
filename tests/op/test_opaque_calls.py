import subprocess
import sys

import numpy as np
import onnx.parser
import pytest

import workbench as wb

MODEL = """<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]>
g (float[3] x) => (float[3] y) { y = ai.onnx.ml.Binarizer <threshold = 0.5> (x) }"""


def test_a_saved_opaque_call_finds_its_runtime_in_a_new_process(tmp_path):
    module = wb.from_onnx(onnx.parser.parse_model(MODEL))
    assert wb.analysis.opaque_ops(module)
    wb.save(module, tmp_path / "model.wbir")
    script = """import sys, numpy, workbench as wb
print(wb.create_executor("debug", wb.load(sys.argv[1])).evaluate()(numpy.float32([0, 1, 2])).tolist())"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "model.wbir"], capture_output=True, text=True)
    assert done.stdout == "[0.0, 1.0, 1.0]\n", done.stderr


@pytest.mark.parametrize("name", ["later", "text", "archive", "onnx.converters", ""])
def test_an_opaque_call_in_an_unknown_format_says_so(name):
    call = wb.op.opaque(wb.const(np.float32(1)), name="Some", results=["float32[]"], model="", format=name)
    with pytest.raises(wb.ExecutionError, match="which this release cannot run"):
        wb.create_executor("debug").evaluate(call)
