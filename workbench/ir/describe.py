"""One short line for a node, for messages and labels. The printer gives whole programs."""

from pathlib import PureWindowsPath

from workbench.ir.adt import Clause, Constructor, Match, PatternConstructor, PatternTuple, PatternVar, PatternWildcard
from workbench.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    MissingConstant,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
)
from workbench.ir.node import Term
from workbench.ir.op import Op

_WIDTH = 160
REFERENCE_WORDS = {RefCreate: "ref", RefRead: "ref_read", RefWrite: "ref_write"}


def describe(term: object, depth: int = 2) -> str:
    """`term` in Relay's notation, with all that lies deeper than `depth` left out."""
    text = _describe(term, depth)
    return text if len(text) <= _WIDTH else text[: _WIDTH - 1] + "…"


def _describe(term: object, depth: int) -> str:
    if not isinstance(term, Term):
        return repr(term)
    if depth <= 0 and term.children():
        return "…"
    parts = [_describe(child, depth - 1) for child in term.children()[:12]]
    match term:
        case Var():
            return f"%{term.name_hint}"
        case GlobalVar():
            return f"@{term.name_hint}"
        case Op():
            return term.name
        case Constructor():
            return term.name_hint
        case Constant():
            return str(term.data[()]) if term.data.ndim == 0 else f"const {term.checked_type}"
        case MissingConstant():
            return f"meta[relay.Constant][{term.index}]"
        case Call():
            attrs = term.attrs.non_defaults() if isinstance(term.op, Op) else {}
            return f"{parts[0]}({', '.join(parts[1:] + [f'{name}={value!r}' for name, value in attrs.items()])})"
        case Tuple() | PatternTuple():
            return f"({', '.join(parts)}{',' if len(parts) == 1 else ''})"
        case TupleGetItem():
            return f"{parts[0]}.{term.index}"
        case Function():
            return f"fn ({', '.join(parts[: len(term.params)])}) {{ {_describe(term.body, depth - 1)} }}"
        case Let():
            return "let {} = {}; {}".format(*parts)
        case If():
            return "if ({}) {{ {} }} else {{ {} }}".format(*parts)
        case Match():
            return f"match{'' if term.complete else '?'} ({parts[0]}) {{ {', '.join(parts[1:])} }}"
        case Clause():
            return " => ".join(parts)
        case PatternWildcard():
            return "_"
        case PatternVar():
            return parts[0]
        case PatternConstructor():
            return f"{parts[0]}({', '.join(parts[1:])})" if term.patterns else parts[0]
    return f"{REFERENCE_WORDS.get(type(term), type(term).__name__)}({', '.join(parts)})"


def source_of(node: Expr) -> str:
    """The model's nodes or the line that `node` came from, or nothing. With both, it has the layer path too."""
    if node.origin and node.span:
        layer = f" in {'.'.join(node.scope)}" if node.scope else ""
        return f"{', '.join(node.origin)}{layer}, {PureWindowsPath(node.span.source.name).name}:{node.span.line}"
    return ", ".join(node.origin) or (f"line {node.span.line}" if node.span else "")
