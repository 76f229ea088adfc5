"""What a step changed, as pairs of small programs that lie between cut points."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

from workbench.analysis.dataflow import Port
from workbench.debug.diff.cut_points import CutPoints
from workbench.debug.diff.differences import Diff
from workbench.debug.diff.pair import ProgramPair
from workbench.debug.diff.top_level import Excerpt, TopLevel
from workbench.interpreter.probes import Budget
from workbench.interpreter.values import Value
from workbench.ir import Expr, Function, Var

_MOST_SHARED_NODES = 24


class Partition:
    """Two programs, cut at `cuts`. If every region holds, they have the same results. With none, one is all of both."""

    def __init__(self, pair: ProgramPair, cuts: CutPoints | None) -> None:
        self.pair, self.cuts = pair, cuts
        self.holders: dict[int, Port] = {}
        """For each value of `before` that `after` has and uses, the first port there that holds it."""
        self.regions = [Region(self, [])] if cuts is None else self._regions(cuts)

    def _regions(self, cuts: CutPoints) -> list["Region"]:
        pair, numbering = self.pair, self.pair.numbering
        live = _live_ports(pair.after)
        for port, number in cuts.numbers.items():
            if port in live and number in numbering.port_of:
                self.holders.setdefault(number, port)
        claims = [(old, new) for new, old in cuts.claims.items() if new in live]
        for old, new in zip(pair.before.results, pair.after.results, strict=True):
            if numbering.of_port(old, numbering.old) != numbering.of_port(new, cuts.numbers):
                claims.append((old, new))
        claims = sorted(dict.fromkeys(claims), key=lambda claim: pair.after.position.get(claim[1].source, -1))
        leaders = list(range(len(claims)))

        def leader(index: int) -> int:
            while leaders[index] != index:
                index = leaders[index]
            return index

        owners: dict[tuple[TopLevel, Expr], int] = {}
        for index, claim in enumerate(claims):  # Claims that share a node which computes on the inputs are one region.
            for cone in Region(self, [claim]).cones:
                for node in cone.nodes - cone.top.derived:
                    leaders[leader(owners.setdefault((cone.top, node), index))] = index
        members: dict[int, list[tuple[Port, Port]]] = {}
        for index, claim in enumerate(claims):
            members.setdefault(leader(index), []).append(claim)
        return [Region(self, members[index]).balanced() for index in sorted(members)]


class Region:
    """Some nodes of `before`, and those of `after` that took their place. Both read the same values."""

    kind = "unchecked"
    """A verdict's kind, for this region alone."""
    reason = "it was not run"
    counterexample: dict[str, Value] | None = None
    """Inputs of the whole program on which this region goes wrong."""

    def __init__(self, partition: Partition, outputs: Sequence[tuple[Port, Port]], opened: Iterable[int] = ()) -> None:
        """It reaches back through the cut points whose numbers are in `opened`."""
        self._partition, self._pair, self._opened = partition, partition.pair, frozenset(opened)
        self.outputs = outputs
        """Pairs of ports, of `before` and of `after`, that should be equal."""

    @property
    def is_whole(self) -> bool:
        return self._partition.cuts is None

    @cached_property
    def before(self) -> tuple[Expr, ...]:
        """The nodes of `before` that changed, in order."""
        pair, holders = self._pair, self._partition.holders
        if self.is_whole:
            return _without_functions(pair.diff.edited[0])
        return self._edited(self.cones[0].listed(lambda port: pair.numbering.old[port] in holders), 0)

    @cached_property
    def after(self) -> tuple[Expr, ...]:
        """The nodes of `after` that replaced them, in order."""
        pair, cuts = self._pair, self._partition.cuts
        if cuts is None:
            return _without_functions(pair.diff.edited[1])
        return self._edited(self.cones[1].listed(lambda port: cuts.numbers[port] in pair.numbering.port_of), 1)

    def _edited(self, nodes: tuple[Expr, ...], side: int) -> tuple[Expr, ...]:
        """Less those that only carry an edit's value on to where the two sides meet, unless that is all of them."""
        return tuple(node for node in nodes if node in self._pair.diff.edited[side]) or nodes[-1:]

    @cached_property
    def inputs(self) -> list[Port]:
        """The values of `before` that the parameters of `excerpts` stand for."""
        return [self._pair.numbering.port_of[number] for number in self._input_numbers]

    @cached_property
    def excerpts(self) -> tuple[Excerpt, Excerpt]:
        """Each side as a module of its own. Both have the same parameters, and a result for each of `outputs`."""
        if self.is_whole:
            return Excerpt(self._pair.before.flow.module, {}), Excerpt(self._pair.after.flow.module, {})
        position = {number: index for index, number in enumerate(self._input_numbers)}
        old, new = (
            cone.top.excerpt(self.inputs, {port: position[each] for port, each in cone.inputs.items()}, cone.outputs)
            for cone in self.cones
        )
        return old, new

    @cached_property
    def diff(self) -> Diff:
        """Of `excerpts`."""
        return self._pair.diff if self.is_whole else Diff(*(each.module for each in self.excerpts))

    def overlaps(self, other: "Region") -> bool:
        """Whether the two share an output, or a changed node that computes on the inputs."""
        nodes = {*self.before, *self.after} - self._pair.before.derived - self._pair.after.derived
        shares_output = not {new for _, new in self.outputs}.isdisjoint(new for _, new in other.outputs)
        return shares_output or not nodes.isdisjoint((*other.before, *other.after))

    def values_on(self, inputs: Sequence[Value]) -> list[Value]:
        """Of `inputs`, when `before` runs on these inputs of its own."""
        top = self._pair.before
        recorder = top.recorder((port.source for port in self.inputs), self._pair.draws)
        recorder.probe(inputs, Budget.in_full())
        values = top.values(recorder, inputs)
        return [port.pick(values[port.source]) for port in self.inputs]

    def grown(self) -> "Region | None":
        """With the nodes that make its inputs, for a proof that needs a fact from upstream. None if there are none."""
        inner = [number for number in self._input_numbers if not self._is_parameter(number)]
        return Region(self._partition, self.outputs, self._opened.union(inner)) if inner else None

    def balanced(self) -> "Region":
        """Where one side reads a value and the other what that is made from, both start from the earlier one."""
        region, cuts, holders = self, self._partition.cuts, self._partition.holders
        assert cuts is not None
        for _ in range(_MOST_SHARED_NODES):
            old, new = (set(cone.inputs.values()) for cone in region.cones)
            if old == new:
                return region
            unchanged = [n for n in old ^ new if not self._is_parameter(n) and holders[n] not in cuts.claims]
            if not unchanged:
                break
            region = Region(self._partition, self.outputs, {*region._opened, max(unchanged)})
        return self

    @cached_property
    def cones(self) -> tuple["Cone", "Cone"]:
        pair, cuts, holders = self._pair, self._partition.cuts, self._partition.holders
        assert cuts is not None
        olds, news = ([ports[side] for ports in self.outputs] for side in (0, 1))
        # Where `after` makes a value for a second time, `before` has nothing to set against that but the value.
        entered = [old for old, new in self.outputs if new not in cuts.claims or holders[cuts.numbers[new]] == new]

        def is_cut(number: int | None) -> bool:
            return number in holders and number not in self._opened

        return (
            Cone(pair.before, pair.numbering.old, is_cut, olds, set(entered)),
            Cone(pair.after, cuts.numbers, is_cut, news, cuts.claims.keys() & news),
        )

    @cached_property
    def _input_numbers(self) -> list[int]:
        return [] if self.is_whole else sorted({number for cone in self.cones for number in cone.inputs.values()})

    def _is_parameter(self, number: int) -> bool:
        return isinstance(self._pair.numbering.port_of[number].source, Var)

    def __repr__(self) -> str:
        return f"<Region of {len(self.before)} → {len(self.after)} nodes: {self.kind}>"


class Cone:
    """All that `outputs` depend on in one program, back to the cut points. Those in `entered` are no stops."""

    def __init__(
        self,
        top: TopLevel,
        numbers: Mapping[Port, int],
        is_cut: Callable[[int | None], bool],
        outputs: Sequence[Port],
        entered: set[Port],
    ) -> None:
        self.top, self.outputs, self._entered = top, outputs, entered
        self.inputs: dict[Port, int] = {}
        self.nodes: set[Expr] = set()
        pending = list(outputs)
        while pending:
            port = pending.pop()
            is_stop = port not in entered and is_cut(numbers.get(port)) and not top.is_fixed(port)
            if is_stop or isinstance(port.source, Var):
                self.inputs[port] = numbers[port]
            elif port.source in top.reads and port.source not in self.nodes:
                self.nodes.add(port.source)
                pending += top.reads[port.source]

    def listed(self, is_shared: Callable[[Port], bool]) -> tuple[Expr, ...]:
        """Its nodes in order, each after those inside it, less those that only make what both programs share."""
        top, roots = self.top, {port.source for port in self._entered}
        own = [node for node in self.nodes if node in roots or not any(map(is_shared, top.leaves(node)))]
        nodes = (
            each for node in sorted(own, key=top.position.__getitem__) for each in (*top.inner.get(node, ()), node)
        )
        return _without_functions(each for each in nodes if each in top.flow.operands)


def _without_functions(nodes: Iterable[Expr]) -> tuple[Expr, ...]:
    return tuple(node for node in nodes if not isinstance(node, Function))


def _live_ports(top: TopLevel) -> set[Port]:
    live, pending = set(top.params), list(top.results)
    while pending:
        if (port := pending.pop()) not in live:
            live.add(port)
            pending += top.reads.get(port.source, ())
    return live
