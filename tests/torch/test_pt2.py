import json
import pickle
import zipfile

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import workbench as wb
from tests.torch.programs import assert_agrees, blocks, export, module_of, randn, running_mean
from workbench.cli import main

X = randn(3, 4)


class Bomb:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.pt2"
    torch.export.save(export(blocks(), X, dynamic_shapes=[{0: torch.export.Dim("rows")}]), path)
    return path


def edited(source, folder, changes):
    """Each change is for the members whose names end in its key: new bytes, or a function on their text."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(folder / "edited.pt2", "w") as new:
        for name in old.namelist():
            data = old.read(name)
            for change in (change for end, change in changes.items() if name.endswith(end)):
                before, data = data, change(data.decode()) if callable(change) else change
                assert data not in (before, before.decode(errors="replace"))
            new.writestr(name, data)
    return folder / "edited.pt2"


def test_a_saved_program_is_the_program(tmp_path):
    def forward(self, x, more, count):
        with torch.no_grad():
            y = self.first(x) + self.second(x) * self.scale
        self.calls.add_(1)
        left, right = y.split(2, 1)
        chosen = torch.cond(y.sum() > 0, lambda a: a.sin(), lambda a: a.cos(), (y,))
        rows = chosen.reshape(x.shape[0] * 2, -1).to(torch.float64).clamp(max=float("inf")) * count
        return {"rows": rows, "rest": (left + more, None, right.max(1)[1], y[:, torch.tensor([1])])}

    tied = torch.nn.Linear(4, 4)
    module = module_of(forward, first=tied, second=tied, calls=torch.zeros(()), scale=randn(4, 2).T[1].bfloat16())
    program = export(module, X, torch.ones(2), 3, dynamic_shapes=[{0: torch.export.Dim("rows")}, None, None])
    for version in (program, program.run_decompositions()):
        torch.export.save(version, tmp_path / "model.pt2")
        imported = wb.load(tmp_path / "model.pt2")
        assert wb.analysis.alpha_equal(imported, wb.from_torch(version))
        bound = module_of(lambda self, x, more: self.inner(x, more, 3), inner=module)
        assert assert_agrees(imported, bound, [randn(5, 4), randn(2)]) == [1]


def test_a_pass_finds_what_it_would_in_the_export(saved):
    seen = {}
    wb.trace(saved, wb.fx_pass(lambda module: seen.update({node.name: node.meta for node in module.graph.nodes})))
    assert seen["softmax_1"]["val"].shape[1] == 4
    assert list(seen["linear_1"]["nn_module_stack"].values())[-1][0] == "2.linear"


def test_pickles_and_guards_are_never_run(saved, tmp_path):
    mark = tmp_path / "mark"
    guards = json.dumps([f"open({str(mark)!r}, 'w')"])
    changes = {
        "sample_inputs/model.pt": pickle.dumps(Bomb(mark)),
        "model.json": lambda text: json.dumps(json.loads(text) | {"guards_code": json.loads(guards)}),
    }
    assert_agrees(wb.load(edited(saved, tmp_path, changes)), blocks(), [X])
    changes = {
        "weight_0": pickle.dumps(Bomb(mark)),
        "weights_config.json": lambda t: t.replace('e": false', 'e": true'),
    }
    with pytest.raises(wb.FormatError, match=r"0\.linear\.weight.*pickle.*torch\.export\.load"):
        wb.load(edited(saved, tmp_path, changes))
    assert not mark.exists()


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("Symbol(", "open('MARK', 'w') and Symbol(", "never evaluated"),
        ("torch.ops.aten.tanh.default", "torch.save", "never run from a file"),
        ("torch.ops.aten.tanh.default", "torch.ops.aten.from_file.default", "never run from a file"),
        ("torch.ops.aten.tanh.default", "torch.ops.aten.save.default", "never run from a file"),
        ("torch.ops.aten.tanh.default", "torch.ops.load_library.__call__", "does not have"),
        ("torch.ops.aten.tanh.default", "torch.ops.theirs.special.default", "import the module that defines it"),
        ('"name": "input"', "\"name\": \"x=open('MARK', 'w')\"", "not safe"),
        ('"input": {', "\"x=open('MARK', 'w')\": {", "damaged"),
        ('"0.linear.weight"', "\"0\\\", open('MARK', 'w'), \\\"\"", "not safe"),
        ('"0.linear.weight"', '"__class__.forward"', "not safe"),
        ('"major": 8', '"major": 9', "version 9"),
    ],
)
def test_no_text_in_the_graph_becomes_code(saved, tmp_path, old, new, reason):
    def change(text):
        text = text.replace(old, new.replace("MARK", str(tmp_path / "mark")))
        return (
            text.replace('"input": {', f"{new.partition(': ')[2]}: {{".replace("MARK", str(tmp_path / "mark")))
            if old.endswith('"input"')
            else text
        )

    with pytest.raises(wb.FormatError, match=reason):
        wb.load(edited(saved, tmp_path, {"model.json": change}))
    assert not (tmp_path / "mark").exists()


def test_other_files_are_refused_with_the_cause(saved, tmp_path):
    torch.save(blocks().state_dict(), tmp_path / "weights.pt2")
    with pytest.raises(wb.FormatError, match=r"from torch\.save"):
        wb.load(tmp_path / "weights.pt2")
    (tmp_path / "short.pt2").write_bytes(saved.read_bytes()[:900])
    with pytest.raises(wb.FormatError, match="cut short"):
        wb.load(tmp_path / "short.pt2")
    with pytest.raises(wb.FormatError, match="damaged"):
        wb.load(edited(saved, tmp_path, {"weight_0": b"four"}))


def test_every_command_takes_the_file(saved, tmp_path):
    def command(*args):
        result = CliRunner().invoke(main, list(map(str, args)))
        return result.exit_code, result.output

    wrong = ["--passes", "tests.torch.programs:softmax_over_rows"]
    assert "nn.softmax(" in command("show", saved)[1]
    assert "axis=0" in command("show", saved, *wrong)[1]
    np.savez(tmp_path / "in.npz", input=X.numpy())
    assert command("run", saved, "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz")[0] == 0
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["output0"], blocks()(X).detach(), rtol=1e-5)
    status, text = command("trace", saved, *wrong, "--reduce", tmp_path / "case")
    assert status == 1 and "softmax_1 in 2, programs.py:" in text
    assert sorted(each.name for each in (tmp_path / "case").iterdir()) == ["inputs.npz", "repro.py"]
    assert command("show", saved, "-o", tmp_path / "model.onnx")[0] == 0
    assert command("diff", saved, tmp_path / "model.onnx")[0] == 0
    torch.export.save(export(running_mean(), X), tmp_path / "other.pt2")
    assert command("diff", saved, tmp_path / "other.pt2")[0] == 1
