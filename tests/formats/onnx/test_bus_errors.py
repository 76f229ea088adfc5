"""A weight file that is cut short during the very call that reads it. Each case has a process of its own."""

import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the handler is for Linux")

PRELUDE = """
import faulthandler, mmap, os, threading
import numpy as np
import workbench as wb
from workbench.interpreter import Interpreter
from workbench.numerics.mapping import MappedFile

np.ones(2**16, "float32").tofile("weights")
with open("weights", "rb") as file:
    weight = MappedFile.of(file).array(0, np.dtype("float32"), (256, 256))
"""
CUT_DURING_THE_LAST_CALL = """
class Cutting(Interpreter):
    def apply_op(self, call, args):
        os.truncate("weights", 0)
        return super().apply_op(call, args)

x = wb.var("x", shape=(256, 256))
try:
    Cutting(wb.Function([x], x + wb.Constant(weight))).run([np.ones((256, 256), "float32")])
except wb.FormatError as error:
    print(error)
"""


def run(code, folder):
    return subprocess.run([sys.executable, "-c", PRELUDE + code], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("later_handler", ["", "faulthandler.enable()"])
def test_it_is_an_error(tmp_path, later_handler):
    result = run(later_handler + CUT_DURING_THE_LAST_CALL, tmp_path)
    assert (result.returncode, result.stdout.split(" after")[0]) == (0, "weights was changed or cut short")


def test_a_failed_read_in_any_thread_counts_though_the_file_looks_unchanged(tmp_path):
    code = """
status = os.stat("weights")
os.truncate("weights", 0)
(thread := threading.Thread(target=weight.sum)).start()
thread.join()
os.truncate("weights", status.st_size)
os.utime("weights", ns=(status.st_atime_ns, status.st_mtime_ns))
weight.base.check()
"""
    assert "FormatError: weights could not be read" in run(code, tmp_path).stderr


def test_a_bus_error_elsewhere_is_not_swallowed(tmp_path):
    code = """
import resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
np.ones(2**16).tofile("other")
other = np.memmap("other", mode="r")
os.truncate("other", 0)
other.sum()
"""
    assert run(code, tmp_path).returncode == -signal.SIGBUS
