"""A program's text with fused operators where they would be without fusion, and a comment for each group.

Printed as functions with their own parameters, they would share no line with the unfused program.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from workbench.ir import Call, Expr, Function, IRModule, Term, post_order, use_counts
from workbench.ir.printer import Line, Listing, listing


class _FusedGroup(NamedTuple):
    call: Call
    function: Function
    others: list[Expr]
    """Its operators but the last, as they are in the opened program."""


def unfused_listing(module: IRModule, names: Mapping[Expr, str], reserved: Iterable[str]) -> Listing:
    """As `listing` gives it, and in terms of the module's own nodes."""
    opened: dict[Term, Any] = {}
    groups: dict[Expr, _FusedGroup] = {}
    functions = {name: _open(function, opened, groups) for name, function in module.functions.items()}
    # A parameter or a call of a fused function shares its copy with an earlier node, which is the one meant.
    own: dict[Expr, Any] = {new: old for old, new in reversed(opened.items())}
    chosen = {new: names[old] for new, old in own.items() if old in names}
    text = listing(module.with_functions(functions), chosen, reserved, show_types=False)
    lines = []
    for line in text.lines:
        if line.nodes and (group := groups.pop(line.nodes[0], None)):
            indent = line.text.removesuffix(line.text.lstrip())
            lines.append(Line(indent + _comment(group, text.names), (group.function, group.call)))
        lines.append(Line(line.text, tuple(own.get(node, node) for node in line.nodes)))
    return Listing(lines, {own.get(node, node): name for node, name in text.names.items()})


def _open(root: Function, opened: dict[Term, Any], groups: dict[Expr, _FusedGroup]) -> Any:
    uses = use_counts(root)
    fused = {term.op for term in uses if _is_simple_fused_call(term, uses)}  # type: ignore[attr-defined]

    def copy(term: Term) -> None:
        if term not in opened:
            children = term.children()
            opened[term] = term.with_children([opened[child] for child in children]) if children else term

    for term in post_order(root, stop_at=fused):
        if isinstance(term, Call) and isinstance(term.op, Function) and term.op in fused:
            opened.update({param: opened[arg] for param, arg in zip(term.op.params, term.args, strict=True)})
            inside = post_order(term.op.body)
            for each in inside:
                copy(each)
            opened[term] = opened[term.op.body]
            others = [opened[each] for each in inside[:-1] if isinstance(each, Call)]
            groups[opened[term]] = _FusedGroup(term, term.op, others)
        elif term not in fused:
            copy(term)
    return opened[root]


def _is_simple_fused_call(term: Term, uses: Mapping[Term, int]) -> bool:
    """Whether nothing is hidden by writing its operators in its place, such as an argument that is never read."""
    if not (isinstance(term, Call) and isinstance(term.op, Function) and term.op.is_primitive):
        return False
    function = term.op
    if uses[function] != 1 or len(function.params) != len(term.args) or not isinstance(function.body, Call):
        return False
    return all(uses[param] > 1 for param in function.params)


def _comment(group: _FusedGroup, names: Mapping[Expr, str]) -> str:
    others = ", ".join(f"%{names[node]}" for node in group.others if node in names)
    attrs = ", ".join(f"{key}={value!r}" for key, value in group.function.attrs.items() if key != "Primitive")
    return f"// fused {f'with {others}' if others else 'alone'}{f' ({attrs})' if attrs else ''}:"
