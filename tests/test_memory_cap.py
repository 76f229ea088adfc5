"""With too little memory there is a message, and the process lives on."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")

CAPPED = """
import resource, psutil, workbench as wb, workbench.formats.onnx
wb.run(wb.parse("def @main(%x: float32) {{ exp(%x) }}"), [1.0])
wb.limits.file_bytes = wb.limits.memory_bytes = 2**33
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29,) * 2)
try:
    {statement}
except wb.WorkbenchError as error:
    print(error)
"""
ENDLESS_LIST = """
type List { Cons(Tensor[(200), int32], List), Nil }
def @main(%row: Tensor[(200), int32], %rows: List) -> int32 { @main(%row + 1, Cons(%row, %rows)) }
"""


def message_of(statement):
    return subprocess.check_output([sys.executable, "-c", CAPPED.format(statement=statement)], text=True, timeout=100)


@pytest.mark.parametrize("name", ["large.onnx", "large.relay"])
def test_a_file_that_does_not_fit(name, tmp_path):
    with (tmp_path / name).open("wb") as file:
        file.truncate(2**30)
    assert message_of(f"wb.load({str(tmp_path / name)!r})").endswith(f"{name} does not fit in memory\n")


def test_the_vm_blames_the_system_and_not_its_limit():
    assert "the system refused 1,073,741,824 bytes" in message_of("wb.run(wb.ones((2**28,), 'float32'))")


def test_the_interpreter_counts_small_values_too():
    inputs = "[[0] * 200, wb.ConstructorValue(program.constructor('Nil'))]"
    setup = f"wb.limits.memory_bytes = 2**23; program = wb.parse({ENDLESS_LIST!r})"
    assert "limits.memory_bytes" in message_of(f"{setup}; wb.run(program, {inputs}, 'interpreter')")
