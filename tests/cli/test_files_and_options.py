import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import workbench as wb
from workbench import extras
from workbench.cli import main
from workbench.cli.naming import find_passes

MODEL = (
    '<ir_version: 8, opset_import: ["": 17]> net (float[2] x) => (float[2] y) { sum = Add(x, w)  y = Identity(sum) }'
)
PLUGIN = """
import workbench as wb

class Tidy(wb.transform.Pass):
    def __init__(self, depth=1):
        self.depth = depth

    def transform_module(self, module, context):
        return module
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    model = onnx.parser.parse_model(MODEL)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2]), "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, size_threshold=0, location="weights")
    wb.save(wb.load("m.onnx"), "m.wbir")
    np.savez("x.npz", x=np.float64([3, 4]))
    Path("tidy_plugin.py").write_text(PLUGIN)
    os.symlink("m.onnx", "link.svg")
    os.link("m.onnx", "hard.html")


def cli(text):
    return CliRunner().invoke(main, text.split())


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "run m.onnx --random -o m.onnx",
        "run m.onnx --random -o weights",
        "run m.onnx --inputs x.npz -o x.npz",
        "show m.onnx -o link.svg",
        "trace m.onnx --html hard.html --save new.wbir",
        "trace m.wbir --save m.wbir",
        "trace m.onnx --passes tidy_plugin.py:Tidy --html tidy_plugin.py",
        "diff m.wbir m.onnx --html ./m.onnx",
    ],
)
def test_no_input_is_written_over(command):
    before = contents()
    result = cli(command)
    assert (result.exit_code, contents()) == (2, before)
    assert "was read as input" in result.output


def test_converting_in_place_and_replacing_an_old_output_are_allowed():
    assert cli("show m.wbir --passes FuseOps -o m.wbir").exit_code == 0
    assert "Primitive" in wb.load("m.wbir").astext()
    assert cli("run m.onnx x=[3,4] -o x.npz").exit_code == 0
    assert np.load("x.npz")["y"].tolist() == [4, 6]


def test_trace_takes_float64_inputs_from_a_folder():
    Path("samples").mkdir()
    os.rename("x.npz", "samples/x.npz")
    assert cli("trace m.onnx --inputs samples").exit_code == 0


def test_options_of_passes():
    fuse, inference, dead, own = find_passes(
        "FuseOps{fuse_opt_level=0}, SimplifyInference{keep=nn.layer_norm,nn.dropout},"
        "DeadCodeElimination{inline-once=true, ignore_impurity=False},tidy_plugin.py:Tidy{depth=3}"
    )
    assert (fuse.fuse_opt_level, inference.keep, own.depth) == (0, ("nn.dropout", "nn.layer_norm"), 3)
    assert (dead.inline_once, dead.ignore_impurity) == (True, False)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("FuseOps{level=0}", "its options are: fuse_opt_level"),
        ("SimplifyExpr{exact_only=no}", "true or false"),
        ("FuseOps{fuse_opt_level}", "NAME=VALUE"),
        ("FuseOps{fuse_opt_level=0", "cannot read"),
        ("default{a=1}", "no options"),
    ],
)
def test_wrong_options_are_named(text, words):
    result = cli(f"show m.onnx --passes {text}")
    assert result.exit_code == 2 and words in result.output


def test_pass_of_another_package(tmp_path, monkeypatch, request):
    Path("tidy-1.0.dist-info").mkdir()
    Path("tidy-1.0.dist-info/METADATA").write_text("Name: tidy\nVersion: 1.0\n")
    entries = "[workbench.passes]\nTidy = tidy_plugin:Tidy\nBroken = no_such_module:Pass\nFuseOps = tidy_plugin:Tidy\n"
    Path("tidy-1.0.dist-info/entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(tmp_path)
    extras._entry_points.cache_clear()
    request.addfinalizer(extras._entry_points.cache_clear)
    tidy, fuse = find_passes("Tidy{depth=2},FuseOps")
    assert tidy.depth == 2 and isinstance(fuse, wb.transform.FuseOps)
    with pytest.raises(wb.WorkbenchError, match="cannot load Broken from no_such_module"):
        find_passes("Broken")


def test_a_pair_and_a_saved_trace_are_reduced():
    for name, sign in (("a", "+"), ("b", "-")):
        Path(f"{name}.relay").write_text(f"def @main(%x: float32, %y: float32) {{ tanh(exp(%x) {sign} %y) }}")
    assert cli("diff a.relay b.relay --save t.wbir --reduce pair").exit_code == 1
    assert cli("trace t.wbir --reduce loaded").exit_code == 1
    assert Path("pair/repro.py").exists() and Path("loaded/repro.py").exists()
