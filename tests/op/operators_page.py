"""Writes docs/operators.md from the operator table: `python -m tests.op.operators_page`."""

import textwrap
from pathlib import Path

from onnx import defs

import workbench as wb
from workbench.formats.onnx.converters import CONVERTERS

PAGE = Path(__file__).parents[2] / "docs/operators.md"
INTRODUCTION = """# Operators

This page is generated from the operator table by `python -m tests.op.operators_page`.

Each operator is `wb.op.NAME` in Python, and has the same name in Relay text. Its inputs come before the semicolon and
its attributes after it, with their defaults. The fusion kind tells `FuseOps` what it may be joined with.

The defaults are those of the text. As in Relay, a few Python functions have others: `nn.lrn` has `alpha=1e-5`,
`nn.leaky_relu` has `alpha=0.01`, and `image.resize2d` has `rounding_method=""`, which rounds down unless corners are
aligned.

| Operator | Inputs; attributes | Fusion | Notes |
|---|---|---|---|"""


def row(op):
    definition, defaults = op.definition, op.attrs_class.defaults
    inputs = ", ".join([*definition.inputs, *["…"] * definition.is_variadic])
    names = [field.name for field in op.attrs_class.declared_fields]
    attributes = ", ".join(f"{name}={defaults[name]!r}" if name in defaults else name for name in names)
    signature = f"{inputs}; {attributes}" if attributes else inputs
    notes = " ".join(definition.doc.split()).replace("|", r"\|")
    return f"| `{op.name}` | `{signature.strip()}` | {op.fusion.name.lower().replace('_', ' ')} | {notes} |"


def section(title, lead, names):
    return f"### {title}\n\n{lead}\n\n{textwrap.fill(', '.join(sorted(names)), 120)}"


def operators_table():
    built_in = [op for op in wb.op.all_ops() if op.definition.is_built_in]
    converted = {".".join(filter(None, key)) for key in CONVERTERS}
    heading = "## ONNX operators\n\n[ONNX](onnx.md) says how they are imported."
    return (
        "\n".join([INTRODUCTION, *map(row, built_in)])
        + f"\n\n{heading}\n\n"
        + section("Converted", "These have a converter.", converted)
    )


def onnx_lists():
    """This part depends on the release of onnx."""
    rest = [each for each in defs.get_all_schemas() if not each.domain and ("", each.name) not in CONVERTERS]
    expanded = {each.name for each in rest if each.has_function or each.has_context_dependent_function}
    expanded.discard("SequenceMap")  # Its body is made of opaque operators.
    opaque = {each.name for each in rest} - expanded
    return "\n\n".join(
        [
            section(
                "Expanded",
                f"In opset {defs.onnx_opset_version()}, these are replaced by their function bodies.",
                expanded,
            ),
            section("Opaque", "These standard operators are run by ONNX Runtime.", opaque),
        ]
    )


def page():
    return f"{operators_table()}\n\n{onnx_lists()}\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
