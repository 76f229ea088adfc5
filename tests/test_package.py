import subprocess
import sys

import pytest

import workbench as wb
from workbench.extras import import_extra


def test_importing_loads_nothing_heavy():
    script = "import sys, workbench; print([name for name in ('numba', 'onnx', 'ipywidgets') if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_the_debugger_and_the_widgets_leave_torch_alone():
    script = """
import sys, workbench as wb, workbench.cli, workbench.widgets
wb.fx_pass(print), wb.from_torch, wb.optimizers.inductor
x = wb.var("x", shape=[2])
wb.widgets.PassStepper(wb.Function([x], x + x)).close()
print("torch" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_pytorch_programs_say_how_to_install_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    for attempt in (wb.optimizers.inductor, lambda: wb.load("model.pt2"), lambda: wb.trace("model.pt2", [])):
        with pytest.raises(wb.WorkbenchError, match=r'pip install "\.\[torch\]"'):
            attempt()


def test_every_listed_name_exists():
    assert [name for name in dir(wb) if not hasattr(wb, name)] == []
    assert not hasattr(wb, "no_such_name")


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxslim", None)
    with pytest.raises(wb.WorkbenchError, match=r'onnxslim.*pip install "\.\[optimizers\]"'):
        import_extra("onnxslim")


def test_a_limit_can_be_changed_for_a_while():
    before = wb.limits.call_depth
    with wb.limits.override(call_depth=7):
        assert wb.limits.call_depth == 7
    assert wb.limits.call_depth == before
    with pytest.raises(wb.WorkbenchError, match="no limit named depth"), wb.limits.override(depth=1):
        pass


@pytest.mark.parametrize("value", ["1G", None, -1, float("inf")])
def test_a_limit_must_be_a_number(value):
    before = wb.limits.call_depth, wb.limits.file_bytes
    with pytest.raises(wb.WorkbenchError, match="must be a number"), wb.limits.override(call_depth=7, file_bytes=value):
        pass
    assert (wb.limits.call_depth, wb.limits.file_bytes) == before
