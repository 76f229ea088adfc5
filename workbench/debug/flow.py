"""A module as plain dataflow: lets, projections and the walls of fused functions are looked through."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

from workbench.ir import (
    Atom,
    Call,
    Constant,
    Constructor,
    Expr,
    Function,
    GlobalVar,
    IRModule,
    Let,
    Match,
    MissingConstant,
    Op,
    Pattern,
    PatternConstructor,
    Tuple,
    TupleGetItem,
    Var,
    pattern_vars,
    paused_gc,
    post_order,
)


class Edge(NamedTuple):
    """A value: that of `node`, or the field of it that `path` leads to."""

    node: Expr
    path: tuple[int, ...] = ()


def is_group(function: Expr) -> bool:
    """Whether this function only draws a boundary around operators, as fusion and partitioning do."""
    return isinstance(function, Function) and any(map(function.attrs.get, ("Primitive", "Compiler", "Composite")))


def pattern_shape(pattern: Pattern) -> tuple[Hashable, ...]:
    """Equal for two patterns that fit the same values, whatever they bind."""
    shape: list[Hashable] = []
    pending = [pattern]
    while pending:
        current = pending.pop()
        parts = getattr(current, "patterns", ())
        shape.append((current.constructor.name_hint if isinstance(current, PatternConstructor) else "", len(parts)))
        pending += parts
    return tuple(shape)


class Flow:
    """The nodes that compute something, and the edges between them. The module need not be typed or well-formed."""

    @paused_gc()
    def __init__(self, module: IRModule) -> None:
        self.module = module
        terms = (term for function in module.functions.values() for term in post_order(function))
        self.exprs = [term for term in dict.fromkeys(terms) if isinstance(term, Expr)]
        self._stands_for: dict[Expr, Expr] = {}
        self._edges: dict[Expr, Edge] = {}
        self._binder_tokens: dict[Expr, Hashable] = {}
        self.call_sites: dict[Function, list[Call]] = defaultdict(list)
        self._find_aliases()
        self.operands = {
            expr: [self.edge(part) for part in _parts(expr)]
            for expr in self.exprs
            if not isinstance(expr, Atom | Let | TupleGetItem)
        }
        self.nodes = list(self._operands_first())

    def edge(self, expr: Expr) -> Edge:
        """Where the value of `expr` is made."""
        pending: list[Expr] = [expr]
        edges = self._edges
        while pending:
            current = pending[-1]
            source = current.tuple_value if isinstance(current, TupleGetItem) else self._stands_for.get(current)
            if current not in edges:
                edges[current] = Edge(current)  # Also ends a cycle, which only an ill-formed program has.
                if source is None:
                    pending.pop()
                elif source not in edges:
                    pending.append(source)
                continue
            found = edges[current if source is None else source]
            if isinstance(current, TupleGetItem):
                if isinstance(found.node, Tuple) and 0 <= current.index < len(found.node.fields):
                    field = found.node.fields[current.index]
                    if field not in edges:
                        pending.append(field)
                        continue
                    found = edges[field]
                else:
                    found = Edge(found.node, (*found.path, current.index))
            edges[pending.pop()] = found
        return edges[expr]

    def callee(self, call: Call) -> Function | None:
        """The function that is called, where the text shows it."""
        callee = self.edge(call.op).node
        if isinstance(callee, GlobalVar):
            return self.module.functions.get(callee.name_hint)
        return callee if isinstance(callee, Function) else None

    def token(self, atom: Expr) -> Hashable:
        """Equal for two atoms, of this module or another, that play the same part."""
        if isinstance(atom, Constant):
            return atom.digest
        if isinstance(atom, MissingConstant):
            return "missing"  # A dump numbers its constants afresh each time.
        return self._binder_tokens.get(atom) or (type(atom).__name__, getattr(atom, "name_hint", atom.global_key))

    @cached_property
    def users(self) -> dict[Expr, list[tuple[Expr, int]]]:
        """For each node or atom, the nodes that read it, each with the position of the operand."""
        users: dict[Expr, list[tuple[Expr, int]]] = defaultdict(list)
        for node in self.nodes:
            for position, operand in enumerate(self.operands[node]):
                users[operand.node].append((node, position))
        return users

    def _find_aliases(self) -> None:
        for expr in self.exprs:
            if isinstance(expr, Let):
                self._stands_for.update({expr: expr.body, expr.var: expr.value})
            elif isinstance(expr, Function):
                self._name_binders("local", list(expr.params))
            elif isinstance(expr, Match):
                for clause in expr.clauses:
                    self._name_binders(pattern_shape(clause.lhs), pattern_vars(clause.lhs))
        for name, function in self.module.functions.items():
            self._name_binders(f"@{name}", list(function.params))
        for expr in self.exprs:
            if isinstance(expr, Call) and not isinstance(expr.op, Op) and (callee := self.callee(expr)):
                self.call_sites[callee].append(expr)
        for function, (call, *others) in self.call_sites.items():
            if is_group(function) and not others:
                self._stands_for[call] = function.body
                self._stands_for.update(zip(function.params, call.args, strict=False))
        self._edges.clear()

    def _name_binders(self, owner: Hashable, variables: list[Var]) -> None:
        self._binder_tokens.update({variable: (owner, index) for index, variable in enumerate(variables)})

    def _operands_first(self) -> Iterator[Expr]:
        seen: set[Expr] = set()
        stack = [(node, False) for node in reversed(self.operands)]
        while stack:
            node, is_finished = stack.pop()
            if is_finished:
                yield node
            elif node not in seen and node in self.operands:
                seen.add(node)
                stack.append((node, True))
                stack += ((operand.node, False) for operand in reversed(self.operands[node]))


def _parts(expr: Expr) -> list[Expr]:
    if isinstance(expr, Call) and isinstance(expr.op, Op | Constructor):
        return list(expr.args)
    if isinstance(expr, Function):
        return [expr.body]
    if isinstance(expr, Match):
        return [expr.data, *(clause.rhs for clause in expr.clauses)]
    return [child for child in expr.children() if isinstance(child, Expr)]
