import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import workbench as wb
from tests.debug.programs import floats, ints, residual_net
from workbench.cli import main

PASSES = Path(__file__).parent / "programs.py"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, body in [("sum", "%x + %y"), ("swapped", "%y + %x"), ("difference", "%x - %y")]:
        wb.save(floats(body, "(n)"), f"{name}.relay")
    for number in (1, 2):
        wb.save(ints(f"%x / 0 + {number}"), f"fails{number}.relay")
    onnx.save(residual_net(2), "net.onnx")
    Path("empty.onnx").touch()
    Path("ill.relay").write_text("def @main(%x: int32) { %x + 1f }")
    Path("exits.py").write_text("raise SystemExit(0)")
    Path("utf16.relay").write_text("def @main() { 1 }", encoding="utf-16")
    np.savez("matrix.npz", x=np.ones((2, 2), "float32"))
    np.savez("only_x.npz", x=np.ones(2, "float32"))
    newer = residual_net(1)
    newer.ir_version = 99
    onnx.save(newer, "newer.onnx")


def cli(*args):
    return CliRunner().invoke(main, list(map(str, args)))


@pytest.mark.parametrize(
    ("args", "status"),
    [
        ("diff sum.relay swapped.relay", 0),
        ("diff sum.relay difference.relay", 1),
        ("diff sum.relay difference.relay --text", 1),
        ("diff sum.relay ill.relay", 1),
        ("diff fails1.relay fails2.relay", 3),
        ("trace net.onnx", 0),
        ("trace net.onnx --passes SimplifyInference,FuseOps --json", 0),
    ],
)
def test_exit_status(args, status):
    assert cli(*args.split()).exit_code == status


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("diff sum.relay missing.onnx", "missing.onnx"),
        ("diff ill.relay sum.relay", "ill.relay:1"),
        ("show empty.onnx", "empty.onnx"),
        ("show sum.relay --dim n", "NAME=SIZE"),
        ("show sum.relay --dim m=2", "the names are: n"),
        ("show sum.relay -o no/folder/picture.svg", "cannot write"),
        ("trace net.onnx --passes FuseOp", "the passes are"),
        ("trace net.onnx --passes nowhere.py:mine", "nowhere.py"),
        ("trace net.onnx --passes FuseOps --optimizer onnxslim", "not both"),
        ("trace net.onnx --inputs sum.relay", "not a .npy"),
        ("trace . --passes FuseOps", "a trace already"),
        ("run sum.relay x=[1]", "the input y is missing"),
        ("trace net.onnx --passes exits.py:mine", "cannot import exits.py: SystemExit"),
        ("trace newer.onnx --optimizer onnxruntime", "newer.onnx is from a newer version of ONNX"),
        ("show utf16.relay", "save it as UTF-8"),
        ("show sum.relay -o picture.pdf", ".svg .png .dot .relay"),
        ("show sum.relay --limit file_bytes=10", "--limit file_bytes=N"),
        ("show sum.relay --limit file_bytes=1G", "NAME=NUMBER"),
        ("show sum.relay --limit size=1", "no limit named size"),
        ("run sum.relay --inputs only_x.npz --inputs matrix.npz", "matrix.npz: "),
        ("diff sum.relay swapped.relay --inputs only_x.npz", "only_x.npz: the input y is missing"),
        ("run sum.relay x=oops", "NAME=VALUE"),
        ("run fails1.relay x=1 y=1 --executor interpreter", "by zero"),
    ],
)
def test_a_mistake_gets_one_message(args, words):
    result = cli(*args.split())
    assert result.exit_code == 2
    assert words in result.stderr
    assert "Traceback" not in result.output


def test_trace_reports_saves_and_reduces():
    passes = f"{PASSES}:rename_everything,{PASSES}:fold_pad_into_pool"
    result = cli(
        "trace", "net.onnx", "--passes", passes, "--json", "--html", "r.html", "--save", "t.wbir", "--reduce", "case"
    )
    assert (result.exit_code, json.loads(result.stdout)["first_bad"]) == (1, 1)
    assert "<svg" in Path("r.html").read_text(encoding="utf-8")
    assert len(onnx.load("case/model.onnx").graph.node) == 2
    assert "The first bad step is fold_pad_into_pool" in cli("trace", "t.wbir").stdout


def test_given_inputs_are_the_counterexample():
    np.save("x.npy", np.float32([7]))
    np.save("y.npy", np.float32([8]))
    np.savez("both.npz", x=np.float32([5]), y=np.float32([6]))
    assert "x = [7.]" in cli("diff", "sum.relay", "difference.relay", "--inputs", "x.npy", "--inputs", "y.npy").stdout
    assert "x = [5.]" in cli("diff", "sum.relay", "difference.relay", "--inputs", "both.npz").stdout


def test_show_prints_draws_and_converts():
    assert "Tensor[(4), float32]" in cli("show", "sum.relay", "--dim", "n=4").stdout
    assert "Primitive=1" in cli("show", "sum.relay", "--passes", "default").stdout
    assert (
        cli("show", "net.onnx", "-o", "net.svg").exit_code == cli("show", "net.onnx", "-o", "net.relay").exit_code == 0
    )
    assert "<svg" in Path("net.svg").read_text(encoding="utf-8")
    assert wb.compare("net.onnx", "net.relay").kind == "alpha_equal"


def test_run():
    assert cli("run", "sum.relay", "x=[1,2]", "y=[0.5,0.5]", "-o", "out.npz").stdout == "[1.5, 2.5]\n"
    assert np.load("out.npz")["output0"].tolist() == [1.5, 2.5]
    assert cli("run", "net.onnx", "--random", "--executor", "interpreter").exit_code == 0


def test_lab_passes_jupyters_options_on(monkeypatch):
    calls = []
    monkeypatch.setattr("workbench.widgets.lab.launch", lambda *args: calls.append(args))
    cli("lab", "--port", "9999")
    cli("lab", "mine", "--no-browser")
    assert calls == [(None, ("--port", "9999")), ("mine", ("--no-browser",))]


def test_python_m_is_the_same_command():
    done = subprocess.run(
        [sys.executable, "-m", "workbench", "diff", "sum.relay", "difference.relay"], capture_output=True, check=False
    )
    assert done.returncode == 1
    assert b"add became subtract" in done.stdout


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("run own.relay x=2 --import Own.PY", "6"),
        ("show own.relay --passes Own.PY:idle", "cli_test.triple(%x)"),
        ("diff own.relay own.relay --import Own.PY", "alpha_equal"),
    ],
)
def test_a_users_operator_comes_from_their_file(args, words):
    Path("own.relay").write_text("def @main(%x: int32) { cli_test.triple(%x) }")
    Path("Own.PY").write_text(
        "import workbench as wb\n"
        "wb.op.register('cli_test.triple')(lambda data: 3 * data)\n"
        "idle = wb.transform.function_pass(lambda function: function)"
    )
    assert words in subprocess.check_output([sys.executable, "-m", "workbench", *args.split()], text=True)
