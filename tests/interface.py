"""The public interface, as lines of text. At a release, `python -m tests.interface` lists what the manual now shows."""

import ast
import importlib
import inspect
import json
import re
import textwrap
from enum import Enum
from pathlib import Path

import workbench as wb
from tests.examples import PAGES, ROOT
from workbench.cli import main
from workbench.widgets.builder.editor import Editor

RELEASED = Path(__file__).with_name("released_interface.txt")
PACKAGES = """
    workbench workbench.transform workbench.analysis workbench.debug workbench.debug.optimizers workbench.vm
    workbench.vm.passes workbench.backends workbench.draw workbench.widgets workbench.formats workbench.formats.onnx
    workbench.op workbench.prelude workbench.reflection workbench.testing
"""
# Users get objects of these classes from us, so their constructors are free to change.
MADE_BY_US = """
    Change Editor Executable KernelProfile Op Parting Profile ReducedCase Region Rewrite Session Size Step Trace Verdict
"""


def words_in_code(pages, notebooks):
    """The names and flags in the examples and code spans of a manual."""
    prose = [page.read_text("utf-8") for page in pages]
    code = []
    for cell in (cell for notebook in notebooks for cell in json.loads(notebook.read_text("utf-8"))["cells"]):
        (code if cell["cell_type"] == "code" else prose).append("".join(cell["source"]))
    code += [span for text in prose for span in re.findall(r"(?s:```.*?```)|`[^`]+`", text)]
    return {word for text in code for word in re.findall(r"\w+", text) + re.findall(r"(?<!\w)--?[\w-]+", text)}


def parameters(subject):
    """With no annotations. A default that is no literal is written as `...`."""

    def plain(parameter):
        try:
            default = ast.literal_eval(repr(parameter.default))
        except (ValueError, SyntaxError):
            default = parameter.empty if parameter.default is parameter.empty else ...
        return parameter.replace(annotation=parameter.empty, default=default)

    try:
        listed = inspect.signature(subject).parameters.values()
    except (TypeError, ValueError):
        return ""
    return str(inspect.Signature([plain(each) for each in listed if each.name != "self"])).replace("Ellipsis", "...")


def signature(subject):
    """The parameters that users call it with, or "" if they do not call it."""
    if inspect.isclass(subject):
        return "" if issubclass(subject, Enum) or subject.__name__ in MADE_BY_US.split() else parameters(subject)
    return parameters(subject) if inspect.isroutine(subject) and callable(subject) else ""


def members(cls, exported):
    """Its methods, its fields and what its constructor sets, less those that an exported base has."""
    bases = [each for each in cls.__mro__[1:] if each in exported]
    ours = [each for each in cls.__mro__ if each.__module__.startswith("workbench.")]
    names = {name for each in ours for name in (*vars(each), *inspect.get_annotations(each))}
    for method in (vars(each).get("__init__") for each in ours):
        if inspect.isfunction(method) and method.__code__.co_filename.endswith(".py"):
            nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method))))
            names.update(each.attr for each in nodes if isinstance(each, ast.Attribute) and type(each.ctx) is ast.Store)
    inherited = {name for base in bases for name in members(base, ())}
    return sorted(name for name in names - inherited if not name.startswith("_"))


def exports():
    found = {}
    for package in map(importlib.import_module, PACKAGES.split()):
        found.update((f"{package.__name__}.{name}", getattr(package, name)) for name in package.__all__)
    for name, network in list(found.items()):
        if name.startswith("workbench.testing.") and inspect.ismodule(network):
            found.update((f"{name}.{each}", getattr(network, each)) for each in network.__all__)
    return found | {"workbench.widgets.Builder.editor": Editor}


def current():
    """Each name with its parameters, if it has any."""
    found, exported = {}, exports()
    classes = [each for each in exported.values() if inspect.isclass(each)]
    for name, subject in exported.items():
        found[name] = signature(subject)
        cls = type(subject) if subject is wb.limits else subject
        for each in members(cls, classes) if inspect.isclass(cls) else ():
            found[f"{name}.{each}"] = signature(getattr(cls, each, None))
    for op in wb.op.all_ops():
        if op.definition.is_built_in:
            found[f"operator {op.name}"] = parameters(op.definition.reference)
    for name, builder in wb.op.builders.BUILDERS.items():
        found[f"builder {name}"] = parameters(builder)
    for command in main.commands.values():
        flags = (flag for each in command.params for flag in each.opts if flag.startswith("-"))
        found.update((f"command {command.name} {flag}".strip(), "") for flag in ("", *flags))
    return found


def released():
    return dict(re.fullmatch(r"([^(]*)(.*)", line).groups() for line in RELEASED.read_text("utf-8").splitlines())


def accepts_every_call_of(new, old):
    """Whether a function with the parameters `new` takes, with the same meaning, all that one with `old` took."""
    if not (new and old):
        return not old
    (new_order, new_defaults, new_named), (old_order, old_defaults, old_named) = map(parsed, (new, old))
    added = new_named - old_named - {"*", "**"}
    return (
        new_order[: len(old_order)] == old_order
        and ("*" not in old_named or new_order == old_order)
        and old_named <= new_named
        and old_defaults.items() <= new_defaults.items()
        and added <= new_defaults.keys()
    )


def parsed(text):
    """The positional parameters in order, the defaults, and all the names, with `*` and `**` for the rest."""
    args = ast.parse(f"def f{text}: pass").body[0].args
    order = [each.arg for each in (*args.posonlyargs, *args.args)]
    named = [each.arg for each in args.kwonlyargs]
    pairs = [*zip(reversed(order), reversed(args.defaults), strict=False), *zip(named, args.kw_defaults, strict=True)]
    rest = ["*"] * bool(args.vararg) + ["**"] * bool(args.kwarg)
    return order, {name: ast.dump(value) for name, value in pairs if value}, {*order, *named, *rest}


if __name__ == "__main__":
    kept, shown = released(), words_in_code(PAGES, (ROOT / "notebooks").glob("*.ipynb"))
    for name, new in current().items():
        if re.split(r"[ .]", name)[-1] in shown and accepts_every_call_of(new, kept.get(name, "")):
            kept[name] = new
    RELEASED.write_text("".join(f"{name}{kept[name]}\n" for name in sorted(kept)), "utf-8")
