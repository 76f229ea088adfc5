"""The words on cards. They are short: the inspector has the rest."""

import re
from collections import Counter
from itertools import takewhile
from typing import Any

import numpy as np

from workbench.draw.graph.graph import Graph
from workbench.draw.graph.kinds import importance
from workbench.draw.graph.parts import Item, NodeGroup
from workbench.ir import (
    Array,
    Atom,
    Call,
    Constant,
    Dim,
    Expr,
    Function,
    If,
    Match,
    MissingConstant,
    Op,
    RefCreate,
    RefRead,
    RefWrite,
    TensorType,
    Tuple,
    TupleGetItem,
    TupleType,
    Type,
    Var,
    describe,
)
from workbench.numerics.dtypes import is_float

_KEYWORDS = {If: "if", RefCreate: "ref", RefRead: "ref_read", RefWrite: "ref_write", Tuple: "tuple", Function: "fn"}
_IMPLIED_BY_WEIGHTS = ("channels", "kernel_size", "units")


def shorten(text: str, width: int) -> str:
    """One printable line of at most `width` characters. The middle goes, since names differ at their ends."""
    if len(text) > width:
        text = f"{text[: width // 2]}…{text[len(text) - (width - 1) // 2 :]}"
    return text if text.isprintable() else "".join(each if each.isprintable() else "�" for each in text)


def node_title(node: Expr) -> str:
    if isinstance(node, Call):
        if node.op_name == "opaque":
            return str(node.attrs.name)
        if isinstance(node.op, Function) and node.op.is_primitive:
            return "fused call"
        return describe(node.op) if isinstance(node.op, Atom) else "call"
    if isinstance(node, Match):
        return "match" if node.complete else "match?"
    if isinstance(node, TupleGetItem):
        return f".{node.index}"
    if isinstance(node, Atom):
        return value_text(node)
    return _KEYWORDS.get(type(node), type(node).__name__.lower())


def item_title(item: Item) -> str:
    if item.role == "result":
        return "output" if item.parent.kind == "module" else "return"
    if item.role == "value":
        return value_text(item.node) if isinstance(item.node, Atom) else "result"
    title = node_title(item.node)
    if isinstance(item.node, Call) and any(each.port == "callee" for each in item.inputs) and title != "call":
        title = f"call {title}"
    return f"{title} .{item.projection.index}" if item.projection else title


def item_name(item: Item) -> str:
    """What the user calls it: a let's variable, or the last part of an ONNX node's name."""
    if item.name:
        return f"let %{item.name}"
    origin = item.node.origin if item.role == "step" else ()
    if not origin:
        return value_name(item)
    return (origin[0].rsplit("/", 1)[-1] or origin[0]) + (f" +{len(origin) - 1}" if len(origin) > 1 else "")


def value_name(item: Item) -> str:
    """What the model's file calls the value that the item gives."""
    return (item.projection and item.projection.value_name) or item.node.value_name or ""


def output_names(graph: Graph, node: Expr) -> list[str]:
    """What the model's file calls its outputs, if `node` is its main function."""
    return list(graph.module.attrs.get("output_names", ())) if node is graph.module.functions.get("main") else []


def value_text(node: Expr, graph: Graph | None = None) -> str:
    """A value that is written inside its user: a small constant in full, and a weight by its shape."""
    if isinstance(node, Constant) and node.data.size <= 4 and node.data.ndim <= 1:
        numbers = ", ".join(number_text(each) for each in node.data.reshape(-1))
        return f"[{numbers}]" if node.data.ndim else numbers
    if isinstance(node, Constant) and node.data.size == 1:
        return f"{number_text(node.data.reshape(-1)[0])} ⟨{shape_text(node.known_type)}⟩"
    if isinstance(node, Constant | MissingConstant):
        return f"⟨{shape_text(node.known_type or getattr(node, 'type_annotation', None)) or '?'}⟩"
    if graph and isinstance(node, Var) and isinstance(type_ := graph.type_of(node), TensorType) and type_.shape:
        return f"⟨{shape_text(type_)}⟩"
    return describe(node, depth=0)


def number_text(number: Any) -> str:
    return f"{float(number):.4g}" if is_float(np.asarray(number).dtype) else str(number)


def shape_text(type_: Type | None) -> str:
    """`1×3×224×224`, with the dtype unless it is float32."""
    if isinstance(type_, TensorType):
        if type_.shape is None:
            return f"{type_.dtype} of any rank"
        dims = "×".join(f"({dim})" if " " in str(dim) else str(dim) for dim in type_.shape)
        return dims if dims and type_.dtype == "float32" else f"{dims} {type_.dtype}".strip()
    if isinstance(type_, TupleType):
        return f"({', '.join(shape_text(each) for each in type_.fields[:4])}{', …' * (len(type_.fields) > 4)})"
    return "" if type_ is None else str(type_)


def wire_text(type_: Type | None) -> str:
    """A lone number would not look like a shape."""
    if isinstance(type_, TensorType) and type_.shape is not None and len(type_.shape) == 1:
        return f"⟨{type_.shape[0]}⟩" + ("" if type_.dtype == "float32" else f" {type_.dtype}")
    text = shape_text(type_)
    # Of long names such as `sequence_length`, the first word says enough.
    return re.sub(r"(?<!\w)([a-z]{4,})_[a-z_]{4,}(?!\w)", r"\1", text) if isinstance(type_, TensorType) else text


def main_attributes(node: Expr) -> list[tuple[str, str]]:
    """The attributes that differ from their defaults and that the weight's shape does not give already."""
    if not (isinstance(node, Call) and isinstance(node.op, Op)) or node.op_name == "opaque":
        return []
    given = node.attrs.non_defaults()
    return [
        (name, attribute_text(value))
        for name, value in given.items()
        if name not in _IMPLIED_BY_WEIGHTS and not (name == "padding" and isinstance(value, tuple) and not any(value))
    ]


def attribute_text(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(f"({attribute_text(x)})" if isinstance(x, tuple) else attribute_text(x) for x in value) or "()"
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def operator_counts(members: list[Item]) -> list[tuple[str, int]]:
    """The operators among `members`, the most telling first."""
    nodes = {getattr(item.node, "op", type(item.node)): item.node for item in members if item.role == "step"}
    counts = Counter(getattr(item.node, "op", type(item.node)) for item in members if item.role == "step")
    totals: Counter[str] = Counter()
    for key in sorted(counts, key=lambda key: (-importance(nodes[key]), -counts[key])):
        totals[node_title(nodes[key])] += counts[key]
    return list(totals.items())


def layer_name(group: NodeGroup, members: list[Item]) -> str:
    """A block found by structure has only a number, but its weights' names often share a better one."""
    if group.kind != "layer" or not group.title.startswith(("block ", "part ")):
        return ""
    weights = [each.node for item in members for each in item.inputs if each.source is None]
    names = [weight.name_hint for weight in weights if isinstance(weight, Var)]
    columns = zip(*(re.split(r"(?=[_./])", name) for name in names), strict=False) if len(names) > 1 else ()
    return "".join(column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns))


def amount_text(amount: Dim | float, unit: str) -> str:
    """`1.2 GFLOP`. A formula stays a formula."""
    if not isinstance(amount, int | float):
        return f"{amount} {unit}"
    for prefix, scale in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(amount) >= scale * 0.9995:
            return f"{amount / scale:.3g} {prefix}{unit}"
    return f"{amount:.3g} {unit}"


def seconds_text(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.1f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} µs"


def array_shape_text(array: Array) -> str:
    return f"⟨{'×'.join(map(str, array.shape))}⟩"
