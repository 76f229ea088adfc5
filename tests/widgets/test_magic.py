import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import workbench as wb


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_cell("%load_ext workbench")
    yield shell
    shell.cleanup()
    InteractiveShell.clear_instance()


def test_a_cell_defines_a_typed_module(shell):
    shown = shell.run_cell("%%relay\nfn (%x: int32) { %x * 2 }").result
    assert shown is shell.user_ns["mod"] and str(shown["main"].checked_type) == "fn (int32) -> int32"
    assert shell.run_cell("%%relay twice --quiet\nfn (%x: int32) { %x + %x }").result is None
    assert wb.run(shell.user_ns["twice"], [4], "interpreter") == 8


def test_an_error_points_at_the_cells_line_and_keeps_the_old_module(shell, capsys):
    shell.user_ns["mod"] = "kept"
    error = shell.run_cell("%%relay\nfn (%x: int32) {\n  %x + 1f\n}").error_in_exec
    printed = capsys.readouterr().out
    assert isinstance(error, wb.TypeCheckError) and "cell:3:3" in printed and "Traceback" not in printed
    assert shell.user_ns["mod"] == "kept"


@pytest.mark.parametrize("line", ["a b", "class", "--loud", "a.b"])
def test_a_bad_name_is_refused(shell, line):
    assert "write %%relay NAME" in str(shell.run_cell(f"%%relay {line}\n1").error_in_exec)
