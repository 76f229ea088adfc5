"""The lowered nodes, worst first."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from workbench.debug.accuracy.causes import LossCause, RangeEvidence, diagnose
from workbench.debug.accuracy.costs import Costs
from workbench.debug.accuracy.pairing import Part
from workbench.ir import Array

_NEAR_TIE = 0.98
_SIGNIFICANT = 0.1  # Of the highest cost.
_MOST_SIGNIFICANT = 16


@dataclass(eq=False)
class RankedNode:
    """A node of `before` that was lowered. Its errors are relative, and infinite if a value is not finite."""

    name: str
    operator: str
    nodes: Sequence[str]
    """This node and any that were lowered as one with it, such as the Relu that a quantiser folds into a Conv."""
    cost: float
    """The error of the program's outputs when only this node is lowered."""
    is_estimate: bool
    """Whether `cost` is its share of a run in which several nodes were lowered."""
    own_error: float
    """Of its own result, on exact inputs."""
    accumulated_error: float
    """Of its own result in `after`, with all that went wrong before it."""
    added_bytes: int
    """What putting it back adds to the weights."""
    depth: int
    """Its place among the lowered nodes, in the order in which they run."""
    part: Part = field(repr=False)
    _costs: Costs = field(repr=False)
    _is_significant: bool = field(repr=False)

    @cached_property
    def evidence(self) -> RangeEvidence | None:
        """The tensor at fault, its range against the one that fits, and the channel."""
        return diagnose(self._costs, self.part, self._is_significant)

    @property
    def cause(self) -> LossCause:
        return self.evidence.cause if self.evidence else "rounding"

    def tensors(self) -> tuple[Array, Array] | None:
        """The tensor of the `evidence`: as it is in `before`, and as it is with only this node lowered."""
        if self.evidence is None:
            return None
        values, port = self._costs.exact[self._costs.found[self.part].sample], self.evidence.port
        if port.role == "output":
            return values[port.value], self._costs.mixer.lowered(self.part, values)[self.part.outputs.index(port.value)]
        return values[port.value], port.encoding.round_trip(values[port.value])


def rank(costs: Costs) -> list[RankedNode]:
    """In a near tie the earlier node wins, since the readers of a value that overflows cost as much as its producer."""
    depths = {part: depth for depth, part in enumerate(costs.found)}
    scores = {part: cost.score for part, cost in costs.found.items()}
    ties: list[list[Part]] = []
    for part in sorted(scores, key=scores.__getitem__, reverse=True):
        if ties and all(ours >= _NEAR_TIE * best for ours, best in zip(scores[part], scores[ties[-1][0]], strict=True)):
            ties[-1].append(part)
        else:
            ties.append([part])
    bar = _SIGNIFICANT * min(max((score.l2 for score in scores.values()), default=0), 1)
    return [
        RankedNode(
            part.nodes[0],
            part.operator,
            part.nodes,
            scores[part].error,
            costs.found[part].is_estimate,
            costs.own[part],
            costs.accumulated[part],
            sum(part.exact_weights.values()) - sum(part.lowered_weights.values()),
            depths[part],
            part,
            costs,
            place < _MOST_SIGNIFICANT and scores[part].l2 > bar and not costs.was_interrupted,
        )
        for place, part in enumerate(part for tie in ties for part in sorted(tie, key=depths.__getitem__))
    ]
