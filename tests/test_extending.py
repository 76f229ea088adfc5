"""A pass and a backend are one new file each, and an operator is one definition."""

import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from tests.examples import EXAMPLE, ROOT
from workbench.vm.kernels.operators import LOWERINGS, POINTWISE
from workbench.vm.kernels.operators.registry import lowers

PASSES = """
from workbench.transform.decorators import function_pass
from workbench.transform.manager import Pass

@function_pass
def ReturnInput(function):
    return function.replace(body=function.params[0])

class NeedsOptions(Pass):
    def __init__(self, factor):
        self.factor = factor
"""
BACKEND = """
from workbench.backends.native import Interpreter

class Twin(Interpreter):
    name = "twin"
"""


def printed_with_file(package, text, script, folder):
    """What `script` prints in a process where `package` has one more file."""
    (folder / "added.py").write_text(text)
    start = f"import sys, workbench as wb, {package}; {package}.__path__.append(sys.argv[1])"
    return subprocess.check_output([sys.executable, "-B", "-c", f"{start}\n{script}", folder], text=True).splitlines()


def test_a_pass_is_one_file(tmp_path):
    script = """
from workbench.cli.naming import find_passes
program = wb.parse("def @main(%x: float32) { exp(%x) }")
print(wb.compare(program, wb.transform.ReturnInput(program)).kind, find_passes("ReturnInput,FuseOps"))
stepper = wb.widgets.PassStepper(program, wb.transform.FuseOps())
stepper.add_pass("ReturnInput")
print(stepper.trace.first_bad.name)
try:
    stepper.add_pass("NeedsOptions")
except wb.PassError as error:
    print(str(error).partition(":")[0])
"""
    assert printed_with_file("workbench.transform.passes", PASSES, script, tmp_path) == [
        "differs [<pass ReturnInput>, <pass FuseOps>]",
        "ReturnInput",
        "cannot make NeedsOptions with no options",
    ]


def test_a_backend_is_one_file(tmp_path):
    script = 'print(wb.backends.Hybrid(["twin"]).compile(wb.parse("def @main(%x: int32) { %x + 1 }"))(2))'
    assert printed_with_file("workbench.backends", BACKEND, script, tmp_path) == ["3"]


def test_another_package_offers_a_front_end(tmp_path):
    """The manual's example, laid out as pip installs it, beside an entry point that is broken."""
    examples = EXAMPLE.finditer((ROOT / "docs/extending.md").read_text(encoding="utf-8"))
    (tmp_path / "my_package.py").write_text(next(each["code"] for each in examples if "ChainFrontend" in each["code"]))
    (info := tmp_path / "my_package-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-package\nVersion: 1.0\n")
    entries = "[workbench.frontends]\nChain = my_package:ChainFrontend\nBroken = no_such_module:Frontend\n"
    (info / "entry_points.txt").write_text(entries)
    (tmp_path / "a.chain").write_text("negative abs")
    (tmp_path / "b.chain").write_text("negative")
    script = """
import my_package, workbench as wb
from workbench.cli import main
module = wb.load("a.chain", dims={"n": 2})
print(module["main"].ret_type or module["main"].body.checked_type, wb.run(module, [[1, -2]], "interpreter"))
main(["diff", "a.chain", "b.chain", "--reduce", "case"])
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.startswith("Tensor[(2), float32] [1. 2.]"), result.stderr
    assert result.returncode == 1 and (tmp_path / "case/repro.py").exists()
    assert result.stderr.count("the front end Broken is left out: cannot load Broken from no_such_module") == 1


@pytest.fixture
def squared():
    yield wb.op.register("extending.squared", fusion=wb.op.Fusion.ELEMENTWISE)(lambda data: data * data)
    LOWERINGS.pop("extending.squared", None)
    POINTWISE.discard("extending.squared")


def test_an_operator_needs_no_kernel_or_converter_and_its_kernel_fuses(squared):
    x, image = wb.var("x", shape=(1, 4, 5, 5)), np.linspace(-1, 1, 100, dtype="float32").reshape(1, 4, 5, 5)
    weight = wb.const(np.linspace(-1, 1, 16, dtype="float32").reshape(4, 4, 1, 1))
    program = wb.nn.conv2d(squared(wb.nn.conv2d(x, weight)), weight)
    expected = wb.run(program, [image], executor="interpreter")
    assert wb.vm.compile(program).fallbacks == ["extending.squared"]
    np.testing.assert_allclose(wb.run(program, [image]), expected, atol=1e-5)
    with pytest.raises(wb.FormatError, match=r"no counterpart of extending\.squared"):
        wb.to_onnx(program)

    lowers("extending.squared", is_pointwise=True)(lambda site, data: site.graph.apply("multiply", data, data))
    names = [site.name for site in wb.vm.compile(program).program.sites]
    assert names == ["transpose+packed.conv2d+extending.squared", "packed.conv2d+transpose"]
    np.testing.assert_allclose(wb.run(program, [image]), expected, atol=1e-5)


@pytest.mark.parametrize(("reference", "dtype"), [(lambda data: data > 0, "float32"), (lambda data: data / 2, "int32")])
def test_a_result_of_another_kind_than_the_relation_says_is_refused(reference, dtype):
    op = wb.op.register("extending.mistyped")(reference)
    with pytest.raises(wb.ExecutionError, match="but its type relation says"):
        wb.run(op(wb.const([1, 3], dtype)), executor="interpreter")
