"""Two programs side by side, with one number for the values that they compute in the same way."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from workbench.analysis import alpha_equal, structural_hash
from workbench.analysis.dataflow import Port
from workbench.debug.diff.differences import Diff
from workbench.debug.diff.top_level import Excerpt, TopLevel, is_operator_call
from workbench.interpreter.probes import Probe, is_random
from workbench.ir import Call, Constant, Expr, IRModule

UNCHANGED_RUN = 4  # So many unchanged nodes in a row show that a rewrite has ended.


class Numbering:
    """Gives one number to values that are the same operation on the same values, in either program."""

    def __init__(self, before: TopLevel, draws: Mapping[Expr, int]) -> None:
        self._draws = draws
        self._numbers: dict[Hashable, int] = {}
        self._forms: dict[int, list[IRModule]] = defaultdict(list)
        self._excerpts: dict[tuple[TopLevel, Expr], Excerpt] = {}
        self.old = self.of_params(before)
        for node in before.nodes:
            self.old.update(self.of_node(before, node, self.old))
        self.port_of = {number: port for port, number in reversed(self.old.items())}
        """The first port of `before` that has each number."""

    def of_params(self, top: TopLevel) -> dict[Port, int]:
        return {port: self._number(("param", index)) for index, port in enumerate(top.params)}

    def of_node(self, top: TopLevel, node: Expr, known: Mapping[Port, int]) -> dict[Port, int]:
        own = self._number((self._head(top, node), *(self.of_port(port, known) for port in top.reads[node])))
        return {port: self._number((own, port.path)) for port in top.leaves(node)}

    def of_port(self, port: Port, known: Mapping[Port, int]) -> int:
        if port in known:
            return known[port]
        return self._number(port.source.digest if isinstance(port.source, Constant) else object())

    def excerpt(self, top: TopLevel, node: Expr) -> Excerpt:
        """Of one node that is no call of an operator."""
        if (top, node) not in self._excerpts:
            reads = top.reads[node]
            stand_ins = {port: index for index, port in enumerate(reads)}
            self._excerpts[top, node] = top.excerpt(reads, stand_ins, [Port(node)])
        return self._excerpts[top, node]

    def _head(self, top: TopLevel, node: Expr) -> Hashable:
        if isinstance(node, Call) and is_operator_call(node):
            return node.op, node.attrs, self._draws.get(node)
        module = self.excerpt(top, node).module
        alike = self._forms[structural_hash(module)]
        if (form := next((each for each in alike if each is module or alpha_equal(each, module)), None)) is None:
            alike.append(form := module)
        return id(form), *(self._draws[each] for each in top.inner[node] if is_random(each))

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))


@dataclass(eq=False)
class ProgramPair:
    """Two typed programs whose parameters and results correspond by position."""

    before: TopLevel
    after: TopLevel
    diff: Diff
    draws: Mapping[Expr, int]

    @cached_property
    def numbering(self) -> Numbering:
        return Numbering(self.before, self.draws)

    @cached_property
    def users(self) -> dict[Port, list[tuple[Expr, int]]]:
        """In `after`: the nodes that read each port, each with the position at which it does."""
        found = defaultdict(list)
        for node, ports in self.after.reads.items():
            for position, port in enumerate(ports):
                found[port].append((node, position))
        return found

    def ends_a_rewrite(self, port: Port) -> bool:
        """Whether an edit makes it, and nothing but unchanged nodes follow for a while."""
        edited, ports = self.diff.edited[1], [port]
        for _ in range(UNCHANGED_RUN):
            users = dict.fromkeys(user for each in ports for user, _ in self.users[each])
            if not users or any(user in edited for user in users):
                return False
            ports = [leaf for user in users for leaf in self.after.leaves(user)]
        return port.source in edited

    def likely_counterparts(self, port: Port) -> Iterator[Port]:
        """The ports of `before` that are in the same place, by the diff, or have the same origin."""
        before, inverse = self.before, self.diff.inverse
        yield from (old for old, new in zip(before.results, self.after.results, strict=True) if new == port)
        for user, position in self.users[port]:
            yield from before.reads.get(inverse.get(user, user), [])[position : position + 1]
        for node in (inverse.get(port.source), *reversed(self.diff.backward(port.source))):
            if node in before.reads:
                yield from before.leaves(node)


def probe_of(excerpt: Excerpt, draws: Mapping[Expr, int]) -> Probe:
    return Probe(excerpt.module, draws_in(excerpt, draws))


def draws_in(excerpt: Excerpt, draws: Mapping[Expr, int]) -> Mapping[Expr, int]:
    return {**draws, **{copy: draws[node] for copy, node in excerpt.originals.items() if node in draws}}
