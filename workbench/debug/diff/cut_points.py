"""Finding where the values of two programs meet again, as a hardware equivalence checker does.

`after` is evaluated node by node. A node that is the same operation on the same values as one of `before` needs no
evaluation. Any other is looked up by its value, and from a match on, it counts as that value of `before`. After a
miscompile the values never meet again by themselves. So a likely pair is then assumed equal, and kept as a cut
point if that makes the values after it meet.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import numpy as np

from workbench.analysis.dataflow import Port
from workbench.debug.diff.meeting import fingerprint, is_telling, values_meet
from workbench.debug.diff.pair import UNCHANGED_RUN, ProgramPair, probe_of
from workbench.debug.diff.top_level import is_operator_call
from workbench.errors import ExecutionError
from workbench.interpreter.probes import Budget, Probe
from workbench.interpreter.shelf import Shelf
from workbench.interpreter.values import Value
from workbench.ir import Array, Call, Constant, Expr, nest
from workbench.numerics.comparison import relative_error, unequal
from workbench.numerics.dtypes import is_float

_SLIGHT = 0.25  # Of a tensor's largest element.
_SPARSE = 0.1  # Of its elements.
_MOST_ASSUMPTIONS = 48
_HORIZON = 64  # Nodes evaluated to see whether an assumption holds.


@dataclass
class CutPoints:
    numbers: dict[Port, int]
    """Of the ports of `after`. One that has a number of `before` stands for that value."""
    claims: dict[Port, Port] = field(default_factory=dict)
    """The ports of `after` that were matched by value or by assumption, and not by structure."""
    values: dict[Port, Value] = field(default_factory=dict)
    """Of the others, as far as they could be computed."""
    doubtful: set[Port] = field(default_factory=set)
    """The claims whose values were only near each other, or were assumed equal."""

    def copy(self) -> "CutPoints":
        return CutPoints(dict(self.numbers), dict(self.claims), dict(self.values), set(self.doubtful))


class Sweep:
    """`values` are those of `before`'s nodes on one input. With none, only structure is matched.

    Given `earlier` cut points, it keeps those that hold on this input too, and looks for no new ones by value.
    """

    def __init__(
        self, pair: ProgramPair, values: Mapping[Expr, Value], budget: Budget, earlier: CutPoints | None = None
    ) -> None:
        self._pair, self._numbering, self._after = pair, pair.numbering, pair.after
        self._old, self._budget, self._earlier = values, budget, earlier
        self._probe = Probe(pair.after.flow.module, pair.draws)
        self._shelf = Shelf()
        self._assumed: dict[Port, Port] = {}
        self._near: set[Port] = set()

    def run(self) -> CutPoints:
        cuts = CutPoints(self._numbering.of_params(self._after))
        self._advance(cuts, 0, len(self._after.nodes))
        tried: set[Port] = set()
        while self._old and (found := self._assumption(cuts, tried)):
            self._assumed[found[0]] = found[1]
            self._advance(cuts, self._after.position[found[0].source], len(self._after.nodes))
        cuts.values.clear()
        return cuts

    def _advance(self, cuts: CutPoints, start: int, most_evaluated: int) -> set[Expr]:
        """Visit the nodes from `start` on that are new, or whose operands have changed. Gives those visited."""
        stale, visited = {self._after.nodes[start]} if self._after.nodes else set(), set()
        for node in self._after.nodes[start:]:
            ports = self._after.leaves(node)
            if ports and ports[0] in cuts.numbers and node not in stale:
                continue
            previous = [cuts.numbers.get(port) for port in ports]
            most_evaluated -= self._visit(cuts, node)
            visited.add(node)
            for port, number in zip(ports, previous, strict=True):
                if cuts.numbers[port] != number:
                    stale.update(user for user, _ in self._pair.users[port])
            if most_evaluated < 0:
                break
        return visited

    def _visit(self, cuts: CutPoints, node: Expr) -> bool:
        """Whether it had to be evaluated."""
        numbers = self._numbering.of_node(self._after, node, cuts.numbers)
        cuts.numbers.update(numbers)
        for port in numbers:
            cuts.claims.pop(port, None)
            cuts.doubtful.discard(port)
            self._near.discard(port)
        if not self._old or all(number in self._numbering.port_of for number in numbers.values()):
            return False
        result = self._evaluate(cuts, node)
        for port in numbers:
            value = cuts.values[port] = None if result is None else self._shelf.kept(port.pick(result))
            if node not in self._after.derived and (old := self._assumed.get(port) or self._match(cuts, port, value)):
                cuts.claims[port], cuts.numbers[port] = old, self._numbering.old[old]
                del cuts.values[port]
                if port in self._assumed or port in self._near:
                    cuts.doubtful.add(port)
        return True

    def _evaluate(self, cuts: CutPoints, node: Expr) -> Value:
        """None if it fails, or an operand did."""
        reads = [self._value(cuts, port) for port in self._after.reads[node]]
        if any(each is None for each in reads):
            return None
        if not (isinstance(node, Call) and is_operator_call(node)):
            excerpt = self._numbering.excerpt(self._after, node)
            return probe_of(excerpt, self._pair.draws).probe(reads, self._budget, is_checked=False).result
        leaves = iter(reads)
        try:
            return self._probe.evaluate_once(node, [nest(arg.checked_type, leaves) for arg in node.args])
        except ExecutionError:
            return None

    def _value(self, cuts: CutPoints, port: Port) -> Value:
        if isinstance(port.source, Constant):
            return port.source.data
        old = self._numbering.port_of.get(cuts.numbers.get(port, -1))
        return cuts.values.get(port) if old is None else self._old_value(old)

    def _old_value(self, port: Port) -> Value:
        return port.pick(self._old[port.source]) if port.source in self._old else None

    def _match(self, cuts: CutPoints, port: Port, value: Value) -> Port | None:
        if not isinstance(value, np.ndarray):
            return None
        if self._earlier:
            old = self._earlier.claims.get(port) or self._numbering.port_of.get(self._earlier.numbers[port])
            other = self._old_value(old) if old else None
            return old if values_meet(other, value) or self._is_near(port, other, value) else None
        if self._is_nudged(cuts, port, value):
            return None
        for old in self._likely(port, value):
            if values_meet(self._old_value(old), value):
                return old
        near = (old for old in self._likely(port, value) if self._is_near(port, self._old_value(old), value))
        return self._equal_elsewhere(value) or next(near, None)

    def _is_nudged(self, cuts: CutPoints, port: Port, value: Array) -> bool:
        """Inside a rewrite, `variance + epsilon` is near its own operand, and a cut there would lose the epsilon."""
        users = [user for user, _ in self._pair.users[port]]
        if not users or any(user in self._pair.diff.inverse for user in [port.source, *users]):
            return False
        reads = self._after.reads[port.source]
        if not any(isinstance(each.source, Constant) for each in reads):
            return False
        operands = (self._value(cuts, each) for each in reads)
        return any(values_meet(each, value) and unequal(each, value).any() for each in operands)

    def _equal_elsewhere(self, value: Array) -> Port | None:
        if not is_telling(value):
            return None
        ports, fingerprints = self._by_shape.get((value.shape, value.dtype), ([], np.zeros(0)))
        near = np.flatnonzero(np.isclose(fingerprints, fingerprint(value), rtol=1e-2, atol=0))
        equal = [ports[index] for index in near if values_meet(self._old_value(ports[index]), value)]
        # Of a value and the no-ops after it, take the last that is gone, so that its readers are unchanged.
        gone = [old for old in equal if old.source not in self._pair.diff.matching]
        return gone[-1] if gone else equal[0] if equal else None

    def _is_near(self, port: Port, old: Value, new: Array) -> bool:
        """A slight fault is cut where it happens, and not where unchanged nodes have damped it. Notes such a cut."""
        if not (is_float(new.dtype) and isinstance(old, np.ndarray) and old.shape == new.shape):
            return False
        is_slight = self._pair.ends_a_rewrite(port) and relative_error(old, new) < _SLIGHT
        if is_slight or self._is_sparse_fault(port, old, new):
            self._near.add(port)
            return True
        return False

    def _is_sparse_fault(self, port: Port, old: Array, new: Array) -> bool:
        """Whether the same operator gives the same value but for a few elements, as a clip with a wrong bound does."""
        counterpart = self._pair.diff.inverse.get(port.source)
        if not (isinstance(counterpart, Call) and isinstance(port.source, Call) and counterpart.op is port.source.op):
            return False
        return is_telling(new) and unequal(old, new).sum() < _SPARSE * np.count_nonzero(new)

    def _likely(self, port: Port, value: Value) -> Iterator[Port]:
        for old in dict.fromkeys(self._pair.likely_counterparts(port)):
            other = self._old_value(old)
            is_alike = isinstance(other, np.ndarray) and (other.shape, other.dtype) == (value.shape, value.dtype)
            if is_alike and not self._pair.before.is_fixed(old):
                yield old

    @cached_property
    def _by_shape(self) -> dict[Hashable, tuple[list[Port], Array]]:
        groups: dict[Hashable, list[Port]] = defaultdict(list)
        for port in self._numbering.port_of.values():
            value = self._old_value(port)
            if isinstance(value, np.ndarray) and not self._pair.before.is_fixed(port):
                groups[value.shape, value.dtype].append(port)
        for ports in groups.values():
            ports.sort(key=lambda port: self._pair.before.position.get(port.source, -1))
        return {
            key: (ports, np.array([fingerprint(self._old_value(each)) for each in ports]))
            for key, ports in groups.items()
            if is_float(key[1])  # type: ignore[index]
        }

    def _assumption(self, cuts: CutPoints, tried: set[Port]) -> tuple[Port, Port] | None:
        """The first pair among the values that never meet again which, taken as equal, lets later ones meet."""
        taken = set(cuts.numbers.values())
        pairs = (
            (port, old)
            for port in self._unmatched_on_the_way_to_the_result(cuts)
            if port not in tried and isinstance(cuts.values.get(port), np.ndarray) and self._pair.users[port]
            for old in self._likely(port, cuts.values[port])
            if self._numbering.old[old] not in taken
        )
        for port, old in islice(pairs, _MOST_ASSUMPTIONS):
            tried.add(port)
            trial, self._assumed[port] = cuts.copy(), old
            visited = self._advance(trial, self._after.position[port.source], _HORIZON)
            del self._assumed[port]
            if self._meets_after(trial, port, visited):
                return port, old
        return None

    def _unmatched_on_the_way_to_the_result(self, cuts: CutPoints) -> list[Port]:
        pending, found = [*self._after.results, *cuts.doubtful], {}
        while pending:
            port = pending.pop()
            is_matched = cuts.numbers.get(port) in self._numbering.port_of and port not in cuts.doubtful
            is_open = not (is_matched or port in self._assumed or self._after.is_fixed(port))
            if port not in found and is_open and port.source in self._after.position:
                found[port] = self._after.position[port.source]
                pending += self._after.reads[port.source]
        return sorted(found, key=lambda port: (found[port], port.path))

    def _meets_after(self, cuts: CutPoints, start: Port, visited: set[Expr]) -> bool:
        results = dict(zip(self._after.results, self._pair.before.results, strict=True))
        pending, seen = [(start, 0)], set()
        while pending:
            port, unchanged = pending.pop()
            for user in (user for user, _ in self._pair.users[port] if user in visited and user not in seen):
                seen.add(user)
                for each in self._after.leaves(user) if user not in self._after.derived else ():
                    number = cuts.numbers[each]
                    if each in cuts.doubtful:
                        continue
                    if each in cuts.claims:
                        if self._numbering.old[cuts.claims[each]] != cuts.numbers[port]:
                            return True
                    elif number in self._numbering.port_of:
                        is_result = each in results and self._numbering.old.get(results[each]) == number
                        if is_result or unchanged + 1 >= UNCHANGED_RUN:
                            return True
                    pending.append((each, unchanged + 1 if number in self._numbering.port_of else 0))
        return False
