"""Programs as Relay text. A node is printed once, in the block where it runs, and named if it is used elsewhere."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from workbench.ir.adt import Clause, Constructor, Match, Pattern, PatternConstructor, PatternTuple, PatternVar, TypeData
from workbench.ir.attrs import Attrs
from workbench.ir.describe import REFERENCE_WORDS
from workbench.ir.expr import (
    Atom,
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    MissingConstant,
    Tuple,
    TupleGetItem,
    Var,
)
from workbench.ir.metadata import CONSTANTS_KEY, Metadata
from workbench.ir.module import IRModule, Program, roots_of
from workbench.ir.node import Term
from workbench.ir.notation import TEXT_VERSION, Names, Notation, bare_name, comment, quoted, scalar_literal, sigil_name
from workbench.ir.op import Op, find_op
from workbench.ir.schedule import Block, Schedule
from workbench.ir.scopes import VariableScan
from workbench.ir.trampoline import Task, run_task
from workbench.ir.traversal import binders_of, paused_gc, post_order
from workbench.ir.unknown import UnknownAttrs

_DEEPEST_INDENT = 40  # Or the text of deeply nested blocks would grow with the square of their number.
_PLAIN_ORIGIN = re.compile(r'[^\s*"\']+')


class Line(NamedTuple):
    """A line of text, and the nodes that it starts to print. For a let they are its value, the let and its variable."""

    text: str
    nodes: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class Listing:
    """A program's text without the metadata, line by line."""

    lines: list[Line]
    names: dict[Expr, str]
    """The name of each variable and named node, without its `%`, and the index of each constant in the metadata."""

    @property
    def text(self) -> str:
        return "\n".join(line.text for line in self.lines)

    @property
    def constants(self) -> dict[int, Constant]:
        """What each `meta[relay.Constant][i]` stands for, as `parse` takes it."""
        return {int(name): node for node, name in self.names.items() if isinstance(node, Constant)}


# Lines, among which a list is an indented run of more. An expression's layout starts and ends with a bare string.
_Layout = list[Any]


@paused_gc()
def astext(node: Program, show_meta_data: bool = True) -> str:
    """Relay text. With the metadata it has a version line and the nodes' origins, and parses back exactly."""
    printer = _ProgramPrinter(node, {}, (), show_types=True, show_origins=show_meta_data)
    text = printer.listing().text
    if show_meta_data:
        return f'#[version = "{TEXT_VERSION}"]\n{text}\n{printer.metadata.section()}'
    return text + "\n" if isinstance(node, IRModule) else text


@paused_gc()
def listing(
    node: Program, names: Mapping[Expr, str] | None = None, reserved: Iterable[str] = (), show_types: bool = True
) -> Listing:
    """The lines of `node`, in which the nodes in `names` have those names, and no name is made up from `reserved`.

    To keep names steady across a pass, give each new node the name that its match has in the earlier listing,
    and reserve all the earlier names.
    """
    return _ProgramPrinter(node, names or {}, reserved, show_types, show_origins=False).listing()


class _ProgramPrinter:
    """What the definitions of a program share: constants, constructors and the caller's choices."""

    def __init__(
        self,
        program: Program,
        chosen: Mapping[Expr, str],
        reserved: Iterable[str],
        show_types: bool,
        show_origins: bool,
    ) -> None:
        self.chosen, self.show_types, self.show_origins = chosen, show_types, show_origins
        self.chosen_names = set(chosen.values())
        self.reserved = self.chosen_names.union(reserved)
        self.names: dict[Expr, str] = {}
        self._program = program
        self._orders = {root: post_order(root) for root in roots_of(program)}
        self._types = program.type_definitions if isinstance(program, IRModule) else {}
        self._constructors = {each.name_hint for data in self._types.values() for each in data.constructors}
        self._free_constructors: list[Line] = []
        missing = [term.index for order in self._orders.values() for term in order if type(term) is MissingConstant]
        self.metadata = Metadata([*missing, *(int(name) for name in self.reserved if name.isdecimal())])
        self.metadata.has_missing_constants = bool(missing)

    def listing(self) -> Listing:
        program = self._program
        parts = [self._type_definition(self._types[name]) for name in sorted(self._types)]
        if isinstance(program, IRModule):
            for name, function in sorted(program.functions.items()):
                parts.append(_ExprPrinter(self, self._orders[function]).definition(name, function))
        else:
            parts.append(_ExprPrinter(self, self._orders[program]).fragment(program))
        lines: list[Line] = []
        for part in filter(None, [self._free_constructors, *parts]):
            lines += [Line(""), *_indented(part)] if lines else _indented(part)
        return Listing(lines, self.names)

    def notation(self) -> Notation:
        return Notation(self.metadata, self._types)

    def constant(self, constant: Constant) -> str:
        if constant not in self.names:
            wanted = self.chosen.get(constant, "")
            self.names[constant] = str(
                self.metadata.add_constant(constant, int(wanted) if wanted.isdecimal() else None)
            )
        return f"meta[{CONSTANTS_KEY}][{self.names[constant]}]"

    def constructor(self, constructor: Constructor) -> str:
        name = constructor.name_hint
        if name not in self._constructors:
            self._constructors.add(name)
            declaration = self._declaration(constructor, self.notation())
            owner = bare_name(constructor.belong_to.name_hint)
            self._free_constructors.append(Line(f"free_constructor {declaration}: {owner};", (constructor,)))
        return quoted(name) if find_op(name) else bare_name(name)

    def _declaration(self, constructor: Constructor, notation: Notation) -> str:
        return self.constructor(constructor) + (f"({notation.types(constructor.inputs)})" if constructor.inputs else "")

    def _type_definition(self, data: TypeData) -> _Layout:
        notation = self.notation()
        head = f"type {bare_name(data.header.name_hint)}{notation.type_params(data.type_vars)} {{"
        return [Line(head), [Line(f"{self._declaration(c, notation)},", (c,)) for c in data.constructors], Line("}")]


class _ExprPrinter:
    """Prints one global function or bare expression, which is the last of `order`."""

    def __init__(self, program: _ProgramPrinter, order: list[Any]) -> None:
        self._program, self._order = program, order
        self._notation = program.notation()
        self._names = Names(program.reserved)
        self._schedule = Schedule(order[-1])
        self._lines: dict[Block, _Layout] = {}
        self._texts: dict[Expr, str] = {}
        self._uses = Counter(child for term in order for child in term.children())
        self._uses.update([term.rhs for term in order if type(term) is Clause and self._uses[term] > 1])

    def definition(self, name: str, function: Function) -> _Layout:
        bound = {var for term in self._order for var in binders_of(term)}
        free = self._free_var_lines([term for term in self._order if type(term) is Var and term not in bound])
        head, body, end = run_task(self._function(function, f"def {sigil_name('@', name)}"))
        return [Line(head, (function, *function.params)), free + body, Line(end)]

    def fragment(self, root: Expr) -> _Layout:
        free = self._free_var_lines(VariableScan(root, self._order).free)
        return free + run_task(self._block(self._schedule.root, root))

    def _free_var_lines(self, variables: list[Var]) -> _Layout:
        return [Line(f"free_var {self._binder(var)};", (var,)) for var in variables]

    def _name(self, expr: Expr, stem: str) -> str:
        is_own_name_free = stem and stem not in self._program.chosen_names
        name = self._program.chosen.get(expr, stem if is_own_name_free else None)
        if name is None or not self._names.claim(name):
            name = self._names.fresh(stem)
        self._program.names[expr] = name
        text = self._texts[expr] = sigil_name("%", name)
        return text

    def _binder(self, var: Var) -> str:
        name = self._operand(var)
        return f"{name}: {self._notation.type(var.type_annotation)}" if var.type_annotation else f"{name}"

    def _operand(self, expr: Expr) -> str | Task[str]:
        """A short text for `expr`, whose own line is written first if it needs one."""
        if expr in self._texts:
            return self._texts[expr]
        if type(expr) is Var:
            return self._name(expr, expr.name_hint or "v")
        if isinstance(expr, Atom) or (type(expr) is Tuple and not expr.fields):
            text = self._texts[expr] = self._atom(expr)
            return text
        return self._named(expr)

    def _named(self, expr: Expr) -> Task[str]:
        layout = yield self._compound(expr)
        name = self._name(expr, "")
        _write(self._lines[self._schedule.home[expr]], f"{name} = ", layout, f"{self._note(expr)};", (expr,))
        return name

    def _atom(self, atom: Expr) -> str:
        match atom:
            case Constant():
                literal = scalar_literal(atom.data)
                return literal or self._program.constant(atom) + comment(f"ty={atom.checked_type}")
            case MissingConstant():
                note = comment(f"ty={self._notation.type(atom.type_annotation)}") if atom.type_annotation else ""
                return f"meta[{CONSTANTS_KEY}][{atom.index}]{note}"
            case Op():
                return bare_name(atom.name)
            case GlobalVar():
                return sigil_name("@", atom.name_hint)
            case Constructor():  # The bare name of one with no fields stands for its call.
                return ("" if atom.inputs else "&") + self._program.constructor(atom)
        return "()" if isinstance(atom, Tuple) else self._program.metadata.add_value(atom)

    def _note(self, expr: Expr) -> str:
        if isinstance(expr, Let | Function):
            return ""
        type_ = expr.known_type if self._program.show_types else None
        if isinstance(expr, Call) and isinstance(expr.attrs, UnknownAttrs):  # Nothing else says what its type is.
            type_ = expr.attrs.result_type
        parts = [f"ty={self._notation.type(type_)}"] if type_ and not self._notation.is_too_long(type_) else []
        if self._program.show_origins:
            parts += [f"span={name if _PLAIN_ORIGIN.fullmatch(name) else quoted(name)}:0:0" for name in expr.origin]
        return comment(" ".join(parts)) if parts else ""

    def _is_printed_in_place(self, expr: Expr) -> bool:
        return self._uses[expr] <= 1 and not isinstance(expr, Atom) and expr not in self._texts

    def _block(self, block: Block, result: Expr, opened: Let | None = None) -> Task[_Layout]:
        """The lines that give `result`. An `opened` let, in parentheses, has lines of its own within its block."""
        outer = self._lines.get(block, [])
        lines = self._lines[block] = []
        while type(result) is Let and (result is opened or self._is_printed_in_place(result)):
            yield self._statement(lines, f"let {self._binder(result.var)} = ", result.value, ";", (result, result.var))
            result = result.body
        yield self._statement(lines, "", result, "", ())
        self._lines[block] = outer
        return lines

    def _statement(self, lines: _Layout, start: str, expr: Expr, end: str, binding: tuple[Expr, ...]) -> Task[None]:
        if self._is_printed_in_place(expr):
            _write(lines, start, (yield self._compound(expr)), self._note(expr) + end, (expr, *binding))
        else:
            lines.append(Line(f"{start}{(yield self._operand(expr))}{end}", binding or (expr,)))

    def _compound(self, expr: Expr) -> Task[_Layout]:
        if type(expr) is Call:
            return self._call(expr)
        if isinstance(expr, Function):
            return self._function(expr, "fn ")
        if isinstance(expr, If):
            return self._if(expr)
        if isinstance(expr, Match):
            return self._match(expr)
        return self._let(expr) if isinstance(expr, Let) else self._simple(expr)

    def _operands(self, operands: Iterable[Any]) -> Task[list[str]]:
        texts = []
        for operand in operands:
            texts.append(self._texts.get(operand) or (yield self._operand(operand)))
        return texts

    def _call(self, call: Call) -> Task[_Layout]:
        callee, *args = yield from self._operands(call.children())
        if isinstance(call.op, Op) and isinstance(call.attrs, Attrs):
            written = self._notation.attributes(call.attrs.non_defaults()) if call.attrs.declared_fields else []
            if "exclude" in call.attrs.defaults:  # A reduction. In TVM's text, `axis=[]` means every axis.
                written = ["axis=()" if each == "axis=[]" else each for each in written]
            args += written
        elif call.attrs is not None:
            args += self._notation.attributes({"attrs": call.attrs})
        if callee.startswith("&"):
            return [f"{callee[1:]}({', '.join(args)})" if args else callee[1:]]
        return [f"{_postfix_operand(call.op, callee)}({', '.join(args)})"]

    def _simple(self, expr: Expr) -> Task[_Layout]:
        parts = yield from self._operands(expr.children())
        if isinstance(expr, TupleGetItem):
            return [f"{_postfix_operand(expr.tuple_value, parts[0])}.{expr.index}"]
        if isinstance(expr, Tuple):
            return [_tuple(parts)]
        return [f"{REFERENCE_WORDS.get(type(expr), expr.type_key)}({', '.join(parts)})"]

    def _let(self, let: Let) -> Task[_Layout]:
        return ["(", (yield self._block(self._schedule.home[let], let, opened=let)), ")"]

    def _function(self, function: Function, keyword: str) -> Task[_Layout]:
        notation = self._notation
        head = keyword + notation.type_params(function.type_params)
        params = [*map(self._binder, function.params), *notation.attributes(function.attrs)]
        result = f" -> {notation.type(function.ret_type)}" if function.ret_type else ""
        body = yield self._block(self._schedule.body(function), function.body)
        return [f"{head}({', '.join(params)}){result} {{", body, "}"]

    def _if(self, expr: If) -> Task[_Layout]:
        condition = yield self._operand(expr.cond)
        first, second = self._schedule.blocks_of[expr]
        true_lines = yield self._block(first, expr.true_branch)
        false_lines = yield self._block(second, expr.false_branch)
        return [f"if ({condition}) {{", true_lines, Line("} else {"), false_lines, "}"]

    def _match(self, match: Match) -> Task[_Layout]:
        data = yield self._operand(match.data)
        clauses: _Layout = []
        for clause, block in zip(match.clauses, self._schedule.blocks_of[match], strict=True):
            head = Line(f"{(yield self._pattern(clause.lhs))} => {{", (match, *block.params))
            clauses += [head, (yield self._block(block, clause.rhs)), Line("},")]
        return [f"match{'' if match.complete else '?'} ({data}) {{", clauses, "}"]

    def _pattern(self, pattern: Pattern) -> Task[str]:
        if isinstance(pattern, PatternVar):
            return self._binder(pattern.var)
        if not isinstance(pattern, PatternConstructor | PatternTuple):
            return "_"
        parts = []
        for each in pattern.patterns:
            parts.append((yield self._pattern(each)))
        if isinstance(pattern, PatternTuple):
            return _tuple(parts)
        return self._program.constructor(pattern.constructor) + (f"({', '.join(parts)})" if parts else "")


def _tuple(parts: Sequence[str]) -> str:
    return f"({', '.join(parts)}{',' if len(parts) == 1 else ''})"


def _postfix_operand(operand: Term, text: str) -> str:
    """A literal needs parentheses before `.0` or `(`, even though such a program is ill-typed."""
    return f"({text})" if type(operand) is Constant else text


def _write(lines: _Layout, start: str, layout: _Layout, end: str, nodes: tuple[Expr, ...]) -> None:
    if len(layout) == 1:
        lines.append(Line(f"{start}{layout[0]}{end}", nodes))
    else:
        lines += [Line(start + layout[0], nodes), *layout[1:-1], Line(layout[-1] + end)]


def _indented(layout: _Layout) -> Iterator[Line]:
    stack = [iter(layout)]
    while stack:
        indent = "  " * min(len(stack) - 1, _DEEPEST_INDENT)
        for entry in stack[-1]:
            if type(entry) is list:
                stack.append(iter(entry))
                break
            yield Line(indent + entry.text, entry.nodes)
        else:
            stack.pop()
