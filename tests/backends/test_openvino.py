import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from workbench.backends import Hybrid, OpenVINO, Restricted

# Not `importorskip`: a plain import of it sends a telemetry event.
pytestmark = pytest.mark.skipif(importlib.util.find_spec("openvino") is None, reason="needs the extra openvino")

PROGRAM = """def @main(%x: Tensor[(8, 64), {0}], %unused: Tensor[(2), {0}], %w: Tensor[(16, 64), {0}]) {{
  let %y = nn.dense(%x, %w);
  (nn.relu(%y), tanh(%y))
}}"""


def test_it_takes_part_in_a_hybrid_and_computes_in_float32():
    module = wb.parse(PROGRAM.format("float32"))
    compiled = Hybrid([Restricted(OpenVINO(), {"nn.dense", "nn.relu"}), "interpreter"]).compile(module)
    assert [region.label for region in compiled.regions] == ["openvino", "interpreter"]
    x, _, w = inputs = wb.testing.random_inputs(module)
    np.testing.assert_allclose(compiled(*inputs)[0], np.maximum(x @ w.T, 0), atol=2e-5)


def test_a_whole_program_agrees_with_the_interpreter():
    assert wb.compare_backends(wb.parse(PROGRAM.format("float32")), "interpreter", "openvino").kind == "tested"


def test_float64_is_left_to_a_backend_that_has_it():
    layout = Hybrid(["openvino", "interpreter"]).partition(wb.parse(PROGRAM.format("float64")))
    assert [region.label for region in layout.regions] == ["interpreter"]


@pytest.mark.parametrize(("options", "text"), [({"device": "ABACUS"}, "no device"), ({"precision": "f8"}, "float32")])
def test_a_wrong_option_is_named(options, text):
    with pytest.raises(wb.WorkbenchError, match=text):
        OpenVINO(**options)


def test_it_never_loads_the_telemetry_package(tmp_path):
    """A mock stands in for that package. The converter does reach it, which shows that the mock would tell."""
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry was loaded')")
    code = """
import sys

def refuse(event, args):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise SystemExit(event)

sys.addaudithook(refuse)
import workbench as wb
module = wb.parse("def @main(%x: float32) { %x + %x }")
print(wb.backends.OpenVINO().compile(module)(2.0))
sys.modules["openvino"].convert_model
"""
    path = os.pathsep.join([str(tmp_path), *sys.path])
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env={**os.environ, "PYTHONPATH": path}
    )
    assert (done.stdout, done.stderr) == ("4.0\n", "telemetry was loaded\n")
