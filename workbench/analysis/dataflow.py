"""A module as a plain dataflow graph, without its lets, projections and fused functions."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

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
    TupleType,
    Type,
    Var,
    pattern_vars,
    paused_gc,
    post_order,
)


class Port(NamedTuple):
    """A value: that of `source`, or the field of it that `path` leads to."""

    source: Expr
    path: tuple[int, ...] = ()

    @property
    def type(self) -> Type:
        found = self.source.checked_type
        for index in self.path:
            found = found.parts()[index]
        return found

    def fields(self) -> list["Port"] | None:
        """None unless it is a tuple."""
        if self.source.known_type is None or not isinstance(self.type, TupleType):
            return None
        return [Port(self.source, (*self.path, index)) for index in range(len(self.type.parts()))]

    def pick(self, value: Any) -> Any:
        """Its own part of a value of `source`."""
        for index in self.path:
            value = value[index]
        return value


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


class Aliases:
    """Finds where values are made, through tuples, projections and whatever `stands_for` something else."""

    def __init__(self) -> None:
        self.stands_for: dict[Expr, Expr] = {}
        self._ports: dict[Expr, Port] = {}

    def port(self, expr: Expr, path: tuple[int, ...] = ()) -> Port:
        found = self._ports.get(expr) or self._resolve(expr)
        for index in path:
            if isinstance(found.source, Tuple):
                found = self.port(found.source.fields[index])
            else:
                found = Port(found.source, (*found.path, index))
        return found

    def leaves(self, expr: Expr) -> list[Port]:
        """The ports of all in `expr`'s value that has no fields, each once. An empty tuple counts."""
        found: dict[Port, bool] = {}
        pending = [Port(expr)]
        while pending:
            port = self.port(*pending.pop())
            if port not in found:
                fields = port.fields()
                found[port] = not fields
                pending += reversed(fields or ())
        return [port for port, is_leaf in found.items() if is_leaf]

    def _resolve(self, expr: Expr) -> Port:
        pending, ports = [expr], self._ports
        while pending:
            current = pending[-1]
            source = current.tuple_value if isinstance(current, TupleGetItem) else self.stands_for.get(current)
            if current not in ports:
                ports[current] = Port(current)  # Also ends a cycle, which only an ill-formed program has.
                if source is None:
                    pending.pop()
                elif source not in ports:
                    pending.append(source)
                continue
            found = ports[current if source is None else source]
            if isinstance(current, TupleGetItem):
                if isinstance(found.source, Tuple) and 0 <= current.index < len(found.source.fields):
                    field = found.source.fields[current.index]
                    if field not in ports:
                        pending.append(field)
                        continue
                    found = ports[field]
                else:
                    found = Port(found.source, (*found.path, current.index))
            ports[pending.pop()] = found
        return ports[expr]


class Dataflow(Aliases):
    """The nodes that compute something, and the edges between them. The module need not be typed or well-formed."""

    @paused_gc()
    def __init__(self, module: IRModule) -> None:
        super().__init__()
        self.module = module
        terms = (term for function in module.functions.values() for term in post_order(function))
        self.exprs = [term for term in dict.fromkeys(terms) if isinstance(term, Expr)]
        self._binder_tokens: dict[Expr, Hashable] = {}
        self.call_sites: dict[Function, list[Call]] = defaultdict(list)
        self._find_aliases()
        self.operands = {
            expr: [self.port(part) for part in _parts(expr)]
            for expr in self.exprs
            if not isinstance(expr, Atom | Let | TupleGetItem)
        }
        self.nodes = list(self._operands_first())

    def callee(self, call: Call) -> Function | None:
        """The function that is called, where the text shows it."""
        callee = self.port(call.op).source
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
                users[operand.source].append((node, position))
        return users

    def _find_aliases(self) -> None:
        for expr in self.exprs:
            if isinstance(expr, Let):
                self.stands_for.update({expr: expr.body, expr.var: expr.value})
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
                self.stands_for[call] = function.body
                self.stands_for.update(zip(function.params, call.args, strict=False))
        self._ports.clear()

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
                stack += ((operand.source, False) for operand in reversed(self.operands[node]))


def _parts(expr: Expr) -> list[Expr]:
    if isinstance(expr, Call) and isinstance(expr.op, Op | Constructor):
        return list(expr.args)
    if isinstance(expr, Function):
        return [expr.body]
    if isinstance(expr, Match):
        return [expr.data, *(clause.rhs for clause in expr.clauses)]
    return [child for child in expr.children() if isinstance(child, Expr)]
