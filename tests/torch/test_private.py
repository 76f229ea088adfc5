"""PyTorch's private names are used in one file."""

import ast
import re
import runpy
from pathlib import Path
from unittest import mock

import pytest
import torch

import workbench as wb
from workbench.formats.torch import private

# A name under torch that starts with an underscore, but for operators and the text of a .pt2 file.
PRIVATE_PATH = re.compile(r"\btorch(?!\.ops\.|\._sym_sqrt$)(\.\w+)*\.(_[A-Za-z]|experimental)")
NAMED_TUPLE = {"_replace", "_asdict"}
OF_PRIVATE_CLASSES = {"shape_env", "py_kernels", "from_tensor", "passname", "pass_name"}


def is_private(name):
    return bool(re.match("_[A-Za-z]", name)) and name not in NAMED_TUPLE


def private_uses(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names):
                found = any(PRIVATE_PATH.search(each.name) for each in names)
            case ast.ImportFrom(module, names):
                found = any(PRIVATE_PATH.search(f"{module}.{each.name}") for each in names)
            case ast.Constant(str(text)):
                found = PRIVATE_PATH.search(text)
            case ast.Attribute(ast.Name("self" | "cls" | "aten") | ast.Call(ast.Name("super"))):
                found = False
            case ast.Attribute(_, name):
                found = is_private(name) or name in OF_PRIVATE_CLASSES or PRIVATE_PATH.search(ast.unparse(node))
            case ast.Call(
                ast.Name("getattr" | "setattr") | ast.Attribute(_, "object"), [_, ast.Constant(str(name)), *_]
            ):
                found = is_private(name)
            case _:
                found = False
        if found:
            yield f"{node.lineno}: {ast.unparse(node)}"


def test_no_other_file_uses_a_private_name():
    root, home = Path(wb.__file__).parent, Path(private.__file__)
    sources = {path: path.read_text(encoding="utf-8") for path in root.rglob("*.py") if path != home}
    users = {
        path: text
        for path, text in sources.items()
        if "torch" in path.relative_to(root).parts or re.search(r"""(import|from) torch\b|\(["']torch["'.]""", text)
    }
    assert len(users) > 30
    assert not [f"{path}:{use}" for path, text in users.items() for use in private_uses(text)]


@pytest.mark.parametrize(
    "source",
    [
        "import torch._inductor",
        "from torch import _check",
        "from torch.utils._pytree import tree_map",
        "from torch.fx.experimental.proxy_tensor import make_fx",
        "torch.fx.experimental.symbolic_shapes",
        "module.graph._codegen",
        "getattr(op, '_schema')",
        "mock.patch.object(compile_fx, '_recursive_joint_graph_passes', hook)",
        "importlib.import_module('torch._guards')",
    ],
)
def test_each_way_to_a_private_name_is_found(source):
    assert list(private_uses(source))


@pytest.mark.parametrize(("owner", "name"), [(torch._decomp, "decomposition_table"), (torch, "_check")])
def test_a_moved_name_is_explained(owner, name):
    with mock.patch.dict(vars(owner)) as names:
        del names[name]
        with pytest.raises(wb.FormatError, match=rf"private parts of PyTorch 2\.13.*{name}.*torch==2\.13"):
            runpy.run_path(private.__file__)
