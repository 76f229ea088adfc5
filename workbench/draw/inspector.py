"""What the inspector says of a node or a layer, as plain data. A node's fields come from reflection."""

from collections.abc import Iterator, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from workbench.analysis import node_cost
from workbench.draw.graph import labels
from workbench.draw.graph.graph import Graph
from workbench.draw.graph.labels import amount_text, number_text, shorten
from workbench.draw.graph.parts import Item, NodeGroup, items_of
from workbench.ir import Array, Attrs, Call, Constant, Effect, Expr, Op, Term, describe
from workbench.ir.reflection import get_attr, list_attr_names, type_key
from workbench.numerics.dtypes import dtype_name
from workbench.wording import count_text

Json = dict[str, Any]

_BINS = 32
_MOST_ROWS = 40
_FIRST_VALUES = 12
_SAMPLE = 2**20  # The histogram, mean and deviation of a larger tensor come from an even sample.
_summaries: WeakKeyDictionary[Constant, Json] = WeakKeyDictionary()


def row(name: str, value: object, **more: object) -> Json:
    """`target` makes it a link to that id, and `muted` dims it."""
    return {"name": shorten(name, 80), "value": shorten(str(value), 400), **more}


def section(title: str, rows: list[Json], **more: object) -> list[Json]:
    if len(rows) > _MOST_ROWS:
        rows = [*rows[:_MOST_ROWS], row("…", f"{len(rows) - _MOST_ROWS:,} more")]
    return [{"title": title, "rows": rows, **more}] if rows or more else []


def inspect_node(graph: Graph, node: Expr, facts: list[Json]) -> Json:
    part = graph.place[node]
    sections = section("", [*_basics(graph, node), *facts]) + section("Attributes", list(_fields(node)))
    if isinstance(node, Constant):
        sections += _tensor_section("Values", node)
    is_own_card = isinstance(part, Item) and part.node is node
    if isinstance(part, Item) and is_own_card:
        sections += section("Inputs", _input_rows(graph, part))
        for each in part.inputs[:_MOST_ROWS]:
            if isinstance(each.node, Constant) and each.node.data.size > 4 and each.node is not node:
                sections += _tensor_section(f"Values of {each.port or 'the input'}", each.node)
        sections += section("Used by", [_link("", user) for user in dict.fromkeys(graph.users[part])])
        if part.parent.kind == "origin":
            sections += section("Same origin", [_link("", each) for each in items_of(part.parent) if each is not part])
    elif isinstance(part, Item):
        sections += section("Drawn in", [_link("", part)])
    else:
        sections += _contents(part)
    title = "constant" if isinstance(node, Constant) else labels.node_title(node)
    doc = node.op.definition.doc.strip().split("\n")[0] if isinstance(node, Call) and isinstance(node.op, Op) else ""
    return {
        "title": shorten(title, 80),
        "kind": type_key(node),
        "doc": doc.replace("`", ""),
        "sections": sections + _source(node),
    }


def inspect_group(group: NodeGroup) -> Json:
    title = shorten(group.title, 80) or "folded nodes"
    return {"title": title, "kind": "layer", "doc": "", "sections": _contents(group)}


def tensor_summary(array: Array) -> Json:
    """Statistics as rows, the first values as text, and a histogram of the finite ones."""
    flat, dtype = array.reshape(-1), dtype_name(array.dtype)
    rows = [row("shape", f"{labels.array_shape_text(array)} {dtype}" if array.ndim else f"{dtype} scalar")]
    first = ", ".join(str(each) for each in flat[:_FIRST_VALUES]) + (", …" if flat.size > _FIRST_VALUES else "")
    summary: Json = {"rows": rows, "text": shorten(first, 400)}
    if flat.size <= 1 or not np.can_cast(array.dtype, np.float64):
        return summary
    is_finite = np.isfinite(flat)
    finite = flat if is_finite.all() else flat[is_finite]
    if finite.size:
        low, high = finite.min(), finite.max()
        sample = finite[:: finite.size // _SAMPLE + 1].astype(np.float64)
        about = "≈ " if sample.size < finite.size else ""
        scale = max(abs(float(low)), abs(float(high))) or 1.0  # So that nothing overflows.
        sample /= scale
        rows.append(row("range", f"{number_text(low)} … {number_text(high)}"))
        rows.append(row("mean ± std", f"{about}{sample.mean() * scale:.4g} ± {sample.std() * scale:.4g}"))
        if spread := float(high) / scale - float(low) / scale:
            bins = np.minimum((sample - float(low) / scale) / spread * _BINS, _BINS - 1).astype(np.int64)
            counts = np.bincount(bins, minlength=_BINS).tolist()
            summary["histogram"] = {"counts": counts, "low": number_text(low), "high": number_text(high)}
    nans = int(np.isnan(flat).sum()) if finite.size < flat.size else 0
    counted = {"zeros": flat.size - np.count_nonzero(flat), "NaN": nans, "infinite": flat.size - finite.size - nans}
    rows += [row(name, f"{count:,} of {flat.size:,}") for name, count in counted.items() if count]
    return summary


def _tensor_section(title: str, constant: Constant) -> list[Json]:
    if constant not in _summaries:
        _summaries[constant] = tensor_summary(constant.data)
    return section(title, **_summaries[constant])


def _basics(graph: Graph, node: Expr) -> Iterator[Json]:
    if type_ := graph.type_of(node):
        yield row("type", type_)
    part = graph.place[node]
    if name := labels.value_name(part) if isinstance(part, Item) and part.node is node else node.value_name:
        yield row("name" if isinstance(node, Constant) else "value", name)
    if outputs := labels.output_names(graph, node):
        yield row("outputs", ", ".join(outputs))
    if node.origin:
        yield row("origin", ", ".join(node.origin))
    if node.scope:
        yield row("layer", "/".join(node.scope))
    typed = graph.typed(node)
    if typed.known_type and (cost := node_cost(typed)).bytes != 0:
        yield row("cost", f"{amount_text(cost.flops, 'FLOP')}, {amount_text(cost.bytes, 'B')}")
    if isinstance(part, Item) and part.has_effect and part.node is node:
        effects = graph.effects.own(typed) or graph.effects.of(typed)
        yield row("effects", ", ".join(str(each.name).lower() for each in Effect if each in effects))


def _fields(node: Expr) -> Iterator[Json]:
    """Every field but the operands, which are wires."""
    operands = {name for name, _ in node.child_fields}
    for name in list_attr_names(node):
        value = get_attr(node, name)
        if isinstance(value, Attrs):
            given = value.non_defaults()
            for key in sorted(list_attr_names(value), key=lambda key: key not in given):
                yield row(key, labels.attribute_text(get_attr(value, key)), muted=key not in given)
        elif isinstance(value, Mapping):
            yield from (row(str(key), labels.attribute_text(each)) for key, each in value.items())
        elif name not in operands and not isinstance(value, np.ndarray) and value is not None and value != ():
            yield row(name, describe(value) if isinstance(value, Term) else labels.attribute_text(value))


def _input_rows(graph: Graph, item: Item) -> list[Json]:
    rows = []
    for at, each in enumerate(item.inputs):
        if each.source:
            shape = labels.wire_text(graph.type_of(each.node))
            rows.append(row(each.port, f"{labels.item_title(each.source)}  {shape}", target=each.source.id))
        else:
            words = dict.fromkeys(
                (each.node.value_name, labels.value_text(each.node), labels.value_text(each.node, graph))
            )
            rows.append(row(each.port, "  ".join(filter(None, words)), target=f"{item.id}.{at}"))
    return rows


def _link(name: str, item: Item) -> Json:
    return row(name, f"{labels.item_title(item)}  {labels.item_name(item)}".strip(), target=item.id)


def _contents(group: NodeGroup) -> list[Json]:
    members = items_of(group)
    rows = [row("size", count_text(len(members), "node"))]
    weights = {each.node for item in members for each in item.inputs if isinstance(each.node, Constant)}
    if weights:
        rows.append(row("weights", amount_text(sum(weight.data.nbytes for weight in weights), "B")))
    rows += [row(name, f"×{count:,}") for name, count in labels.operator_counts(members)]
    return section("Contents", rows)


def _source(node: Expr) -> list[Json]:
    return section("Source", [row("at", node.span)], text=node.span.excerpt(), is_code=True) if node.span else []
