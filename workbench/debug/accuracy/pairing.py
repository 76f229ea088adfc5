"""What a front end says of a program and its lower-precision version: which parts stand for which."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from workbench.debug.accuracy.encoding import NarrowFormat
from workbench.debug.snapshot import Snapshot
from workbench.ir import Expr, IRModule, Let, Tuple


class NarrowedTensor(NamedTuple):
    """A value of `before` that a lowered part holds in fewer bits."""

    value: str
    role: Literal["input", "weight", "output"]
    encoding: NarrowFormat
    channel_axis: int = -1


@dataclass(eq=False)
class Part:
    """The fewest nodes of `before` that can be exchanged for their counterparts. Most often that is one node."""

    nodes: Sequence[str]
    """The one that names the part comes first."""
    operator: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    lowered: Sequence[Expr] | None = None
    """The outputs as `after` computes them, from and to the `values` of `before`. None if it left the part alone."""
    ports: Sequence[NarrowedTensor] = ()
    exact_weights: Mapping[str, int] = field(default_factory=dict)
    """The bytes of each stored tensor that it needs, under a key that other parts share if they share the tensor."""
    lowered_weights: Mapping[str, int] = field(default_factory=dict)


class Exclusions(NamedTuple):
    """What to tell the tool that lowered the precision, so that it leaves some nodes alone."""

    option: str
    names: list[str]


class Pairing:
    """`before`, cut into parts that can each run in either precision. Values go by the names that `before` gives."""

    parts: Sequence[Part]
    """Each comes after those whose outputs it reads."""
    values: Mapping[str, Expr]
    """All that parts read or write, in one graph. It holds the inputs, and the `constants`."""
    constants: Sequence[str]
    outputs: Sequence[str]
    retyped: Mapping[str, NarrowFormat]
    """The inputs and outputs that `after` takes or gives in another type."""

    def splice(self, kept: Collection[Part]) -> Snapshot:
        """`after`, with these parts as `before` has them. It shares the weights of both."""
        raise NotImplementedError

    def exclusions(self, kept: Collection[Part]) -> Exclusions | None:
        """None unless the tool would then make a program that computes what `splice` does."""
        return None

    def added_bytes(self, kept: Collection[Part]) -> int:
        """How much larger the weights are with these parts put back."""

        def size(exact: Collection[Part]) -> int:
            weights = (part.exact_weights if part in exact else part.lowered_weights for part in self.parts)
            return sum({key: size for each in weights for key, size in each.items()}.values())

        return size(set(kept)) - size(())


def results_of(module: IRModule) -> list[Expr]:
    """Of an imported program, whose lets only keep unused nodes."""
    body = module["main"].body
    while isinstance(body, Let):
        body = body.body
    return list(body.fields) if isinstance(body, Tuple) else [body]
