"""Loading the jitted loop: what it imports, and what a bad cache costs."""

import os
import subprocess
import sys

from workbench.vm.runtime import jitted

RUN = """
import sys
import workbench as wb, workbench.vm
assert not {"numba", "llvmlite"} & set(sys.modules)
n = wb.var("n", "int32")
print(wb.run(wb.Function([n], n * n), [7]))
"""


def start(cache, **settings):
    environment = {**os.environ, "WORKBENCH_CACHE_DIR": str(cache), **settings}
    return subprocess.Popen(
        [sys.executable, "-c", RUN], env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def compiled_again(process):
    output, errors = process.communicate()
    assert (process.returncode, output) == (0, "49\n"), errors
    return "Compiling the virtual machine" in errors


def test_a_damaged_cache_costs_one_compilation_whatever_numbas_settings(tmp_path):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels" / jitted._source_key()).write_bytes(b"define i64 @kernel(" * 9)
    assert compiled_again(start(tmp_path, NUMBA_DISABLE_JIT="1"))
    assert not compiled_again(start(tmp_path))
    assert not compiled_again(start(tmp_path, WORKBENCH_CPU="generic"))


def test_an_unusable_cache_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert compiled_again(start(tmp_path / "file"))
