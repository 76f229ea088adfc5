"""The nodes that run exactly once when `main` is called, and excerpts of the program between them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from workbench.analysis.call_graph import globals_among, reachable_functions
from workbench.analysis.dataflow import Dataflow, Port
from workbench.interpreter.probes import Recorder, is_random
from workbench.interpreter.values import Value
from workbench.ir import (
    Atom,
    Call,
    Expr,
    Function,
    FuncType,
    IRModule,
    Let,
    Op,
    RefCreate,
    RefType,
    Term,
    Tuple,
    TupleGetItem,
    TupleType,
    Var,
    operands,
    post_order,
    types_within,
    without_values,
)
from workbench.ir.trampoline import Task, run_task


class Excerpt(NamedTuple):
    """A part of a program as a typed module of its own."""

    module: IRModule
    originals: Mapping[Expr, Expr]
    """The node that each copy was made from."""

    def original(self, node: Expr) -> Expr:
        return self.originals.get(node, node)


def is_operator_call(node: Expr) -> bool:
    return isinstance(node, Call) and isinstance(node.op, Op)


class TopLevel:
    """Of a typed module. An `if`, a `match` or a call of a function is one node, with all that is inside it."""

    def __init__(self, flow: Dataflow) -> None:
        self.flow, self.main = flow, flow.module["main"]
        self.params = [leaf for param in self.main.params for leaf in self.leaves(param)]
        self.results = self.leaves(self.main.body)
        self.spine = self._find_spine()
        """The expressions that run once, lets and projections included, operands first."""
        self._lets = {each.value: each for each in self.spine if isinstance(each, Let)}
        self.nodes = [each for each in self.spine if self._computes(each)]
        self.position = {node: index for index, node in enumerate(self.nodes)}
        self.inner: dict[Expr, list[Expr]] = {}
        """The expressions inside each node that is no call of an operator."""
        self.reads = {node: self._reads_of(node) for node in self.nodes}
        self.derived: set[Expr] = set()
        """The nodes that depend only on constants and sizes. Their values meet by chance, so nothing is cut there."""
        for node, ports in self.reads.items():
            is_fixed = all(self.is_fixed(port) for port in ports) and not is_random(node)
            if is_operator_call(node) and (is_fixed or getattr(node, "op_name", None) == "shape_of"):
                self.derived.add(node)

    @property
    def can_be_cut(self) -> bool:
        """A reference carries values past any cut, a closure its code, and a recursive `main` runs more than once."""
        module = self.flow.module
        functions = reachable_functions(module, globals_among(post_order(self.main)))
        terms = (term for name in ("main", *functions) for term in post_order(module[name]))
        types = [each.checked_type for each in (*self.main.params, self.main.body, *self.nodes)]
        types += (field for constructor in module.constructors for field in constructor.inputs)
        holds_closure = any(isinstance(part, FuncType | RefType) for each in set(types) for part in types_within(each))
        return not (holds_closure or "main" in functions or any(isinstance(term, RefCreate) for term in terms))

    def leaves(self, expr: Expr, path: tuple[int, ...] = ()) -> list[Port]:
        """In order, and with repeats."""
        port = self.flow.port(expr, path)
        fields = port.fields()
        return [port] if fields is None else [leaf for field in fields for leaf in self.leaves(*field)]

    def is_fixed(self, port: Port) -> bool:
        return port.source in self.derived or (isinstance(port.source, Atom) and not isinstance(port.source, Var))

    def recorder(self, nodes: Iterable[Expr], draws: Mapping[Expr, int]) -> Recorder:
        """One that keeps what `values` needs for these nodes."""
        recorder, wanted = Recorder(self.flow.module, draws), set(nodes)
        recorder.watched = {each for each in self.spine if self.flow.port(each).source in wanted}
        return recorder

    def values(self, recorder: Recorder, inputs: Sequence[Value]) -> dict[Expr, Value]:
        """Of the parameters and the watched nodes, in the recorder's last run."""
        seen = [(expr, found[0][1]) for expr, found in recorder.values.items() if found]
        seen += [*zip(self.main.params, inputs, strict=True), (self.main.body, recorder.last.result)]
        ports = ((self.flow.port(expr), value) for expr, value in seen)
        return {port.source: value for port, value in ports if not port.path}

    def excerpt(self, inputs: Sequence[Port], stand_ins: Mapping[Port, int], outputs: Sequence[Port]) -> Excerpt:
        """With a parameter typed like each of `inputs`. The ports in `stand_ins` become the one at that position."""
        types = [without_values(port.type) for port in inputs]
        params = [Var(f"x{index}", each, known_type=each, provenance=None) for index, each in enumerate(types)]
        copier = _Copier(self, self._lets, {port: params[index] for port, index in stand_ins.items()})
        results = [run_task(copier.port(port)) for port in outputs]
        body = results[0] if len(results) == 1 else _typed_tuple(results)
        for let, function in reversed(copier.functions.items()):
            body = Let(let.var, function, body, known_type=body.known_type)
        main = Function(params, body, known_type=FuncType(types, body.checked_type))
        used = reachable_functions(self.flow.module, globals_among(post_order(main)))
        functions = {name: function for name, function in self.flow.module.functions.items() if name in used}
        return Excerpt(self.flow.module.with_functions({**functions, "main": main}).mark_typed(), copier.originals)

    def _find_spine(self) -> dict[Expr, None]:
        spine: dict[Expr, None] = dict.fromkeys(self.main.params)
        stack = [(self.main.body, False)]
        while stack:
            expr, is_finished = stack.pop()
            if is_finished:
                spine[expr] = None
            elif expr not in spine:
                stack += [(expr, True), *((part, False) for part in reversed(self._strict_parts(expr)))]
        return spine

    def _strict_parts(self, expr: Expr) -> Sequence[Expr]:
        if isinstance(expr, Let):
            return expr.value, expr.var, expr.body
        if isinstance(expr, Call) and expr in self.flow.stands_for and (group := self.flow.callee(expr)):
            return *expr.args, *group.params, group.body
        return operands(expr)

    def _computes(self, expr: Expr) -> bool:
        return not isinstance(expr, Atom | Tuple | TupleGetItem | Function) and expr not in self.flow.stands_for

    def _reads_of(self, node: Expr) -> list[Port]:
        if isinstance(node, Call) and is_operator_call(node):
            return [leaf for arg in node.args for leaf in self.leaves(arg)]
        found: dict[Port, None] = {}
        entered = [node]
        inside = self.inner[node] = []
        for root in entered:
            for term in (term for child in root.children() for term in self._down_to_spine(child)):
                if term not in self.spine:
                    inside += [term] if isinstance(term, Expr) else []
                    continue
                for leaf in self.leaves(term):
                    if not isinstance(leaf.source, Function):
                        found[leaf] = None
                    elif leaf.source not in entered:
                        entered.append(leaf.source)
        inside += entered[1:]
        return [port for port in found if isinstance(port.source, Var) or not isinstance(port.source, Atom)]

    def _down_to_spine(self, term: Term) -> list[Any]:
        return [term] if term in self.spine else post_order(term, stop_at=self.spine)


def _typed_tuple(fields: Sequence[Expr]) -> Tuple:
    return Tuple(fields, known_type=TupleType([each.checked_type for each in fields]))


class _Copier:
    """Copies what some ports depend on, with the lets, tuples and fused functions of the top level dissolved."""

    def __init__(self, top: TopLevel, lets: Mapping[Expr, Let], stand_ins: dict[Port, Expr]) -> None:
        self._top, self._lets, self._stand_ins = top, lets, stand_ins
        self._ports, self._copies = dict(stand_ins), dict[Term, Any]()
        self.originals: dict[Expr, Expr] = {}
        self.functions: dict[Let, Expr] = {}
        """Each after those that it uses. A local function keeps its let, since it may call itself."""

    def port(self, port: Port) -> Task[Expr]:
        if port in self._ports:
            return self._ports[port]
        source, fields = port.source, port.fields()
        if isinstance(source, Function) and (let := self._lets.get(source)):
            self._ports[port] = let.var
            self.functions[let] = yield self._copy(source)
            return let.var
        is_cut = fields is not None and any(leaf in self._stand_ins for leaf in self._top.leaves(*port))
        if fields is not None and (is_cut or isinstance(source, Tuple)):
            parts = []
            for field in fields:
                parts.append((yield self.port(self._top.flow.port(*field))))
            made: Expr = _typed_tuple(parts)
        else:
            made = yield self._copy(source)
            for index in port.path:
                made = TupleGetItem(made, index, known_type=made.checked_type.parts()[index], provenance=None)
        self._ports[port] = made
        return made

    def _copy(self, term: Term) -> Task[Any]:
        if term not in self._copies:
            parts = []
            for child in term.children():
                is_outer = isinstance(child, Expr) and child in self._top.spine
                parts.append((yield self.port(self._top.flow.port(child)) if is_outer else self._copy(child)))  # type: ignore[arg-type]
            self._copies[term] = copy = term.with_children(parts)
            if isinstance(term, Expr):
                self.originals[copy] = term  # type: ignore[index]
        return self._copies[term]
