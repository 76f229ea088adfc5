"""Sinks: where a kernel's results go, with the elementwise formula that is applied first (the epilogue).

Every kernel that ends in a sink can have any elementwise operators fused after it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from workbench.vm.kernels.codegen import arithmetic
from workbench.vm.kernels.codegen.builder import KernelBuilder
from workbench.vm.kernels.codegen.values import SCALAR, Address, Lanes, Value
from workbench.vm.kernels.schedule import Words
from workbench.vm.kernels.views import View, coalesce


class FormulaStep(NamedTuple):
    name: str
    dtype: str
    operands: tuple[int, ...]  # Positions among the formula's inputs, followed by its steps.


@dataclass(frozen=True)
class Formula:
    """A straight line of elementwise operators. Its result is the last step, or with no steps its one input."""

    inputs: tuple[str, ...]  # Their dtypes.
    steps: tuple[FormulaStep, ...] = ()

    @property
    def dtypes(self) -> tuple[str, ...]:
        return (*self.inputs, *(step.dtype for step in self.steps))

    @property
    def vectorises(self) -> bool:
        dtypes = self.dtypes
        return all(arithmetic.vectorises(step.name, dtypes[step.operands[0]]) for step in self.steps)

    @property
    def cycles(self) -> int:
        return len(self.inputs) + sum(arithmetic.cycles(step.name, step.dtype) for step in self.steps)

    def then(self, later: Formula) -> Formula:
        """Feed this formula's result to the first input of `later`, whose other inputs follow this one's."""
        own, added = len(self.inputs), len(later.inputs) - 1
        early = [*range(own), *range(own + added, own + added + len(self.steps))]
        first_late = own + added + len(self.steps)
        late = [early[-1], *range(own, own + added), *range(first_late, first_late + len(later.steps))]
        steps = (
            step._replace(operands=tuple(positions[at] for at in step.operands))
            for formula, positions in ((self, early), (later, late))
            for step in formula.steps
        )
        return Formula((*self.inputs, *later.inputs[1:]), tuple(steps))

    def evaluate(self, inputs: Sequence[Value]) -> Value:
        values = list(inputs)
        for step in self.steps:
            values.append(arithmetic.apply(step.name, step.dtype, [values[at] for at in step.operands]))
        return values[-1]


class Access(Enum):
    """How a tensor is laid out along the innermost loop."""

    DENSE = "dense"
    REPEATED = "repeated"
    STRIDED = "strided"

    @staticmethod
    def of(view: View) -> Access:
        if view.shape[-1] == 1:
            return Access.DENSE
        return {0: Access.REPEATED, 1: Access.DENSE}.get(view.strides[-1], Access.STRIDED)


def view_words(name: str, views: Sequence[View]) -> Words:
    """The words that `Cursor.open` reads."""
    words: Words = {}
    for index, view in enumerate(views):
        words[f"{name}{index}"] = view
        words |= {f"{name}{index}.stride{axis}": stride for axis, stride in enumerate(view.strides[:-1])}
        words[f"{name}{index}.step"] = view.strides[-1]
    return words


@dataclass(frozen=True)
class Cursor:
    """A position in a view, inside a kernel."""

    name: str
    access: Access
    address: Address

    @staticmethod
    def open(code: KernelBuilder, name: str, dtypes: Sequence[str], accesses: Sequence[Access]) -> list[Cursor]:
        layouts = enumerate(zip(dtypes, accesses, strict=True))
        return [Cursor(f"{name}{at}", access, code.pointer(f"{name}{at}", dtype)) for at, (dtype, access) in layouts]

    def moved(self, axis: int, index: Value) -> Cursor:
        """The cursor `index` steps along `axis`, which is not the innermost."""
        return replace(self, address=self.address + index * index.code.integer(f"{self.name}.stride{axis}"))

    def at(self, column: Value) -> Address:
        if self.access is Access.STRIDED:
            return self.address + column * column.code.integer(f"{self.name}.step")
        return self.address + column if self.access is Access.DENSE else self.address

    def load(self, column: Value, lanes: Lanes) -> Value:
        return self.at(column).load(SCALAR if self.access is Access.REPEATED else lanes).splat(lanes.count)


@dataclass(frozen=True)
class Sink:
    """`output = formula(result, *operands)`, where all have one shape and a kernel supplies `result`."""

    output: View
    formula: Formula
    operands: tuple[View, ...] = ()

    @staticmethod
    def plain(output: View) -> Sink:
        return Sink(output, Formula((output.dtype,)))

    @property
    def views(self) -> tuple[View, ...]:
        return (self.output, *self.operands)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.output.shape

    @property
    def dtype(self) -> str:
        """The dtype of the result that the kernel supplies."""
        return self.formula.inputs[0]

    @property
    def layout(self) -> SinkLayout:
        return SinkLayout(self.formula, tuple(map(Access.of, self.views)))

    @property
    def words(self) -> Words:
        return view_words("sink", self.views)

    def taking(self, dtype: str) -> Sink:
        """This sink behind a cast from `dtype`."""
        if dtype == self.dtype:
            return self
        return replace(self, formula=Formula((dtype,), (FormulaStep("cast", self.dtype, (0,)),)).then(self.formula))

    def with_views(self, views: Sequence[View]) -> Sink:
        return Sink(views[0], self.formula, tuple(views[1:]))

    def rearranged(self, change: Callable[[View], View]) -> Sink:
        return self.with_views([change(view) for view in self.views])

    def sliced(self, axis: int, start: int, stop: int | None, step: int = 1) -> Sink:
        return self.rearranged(lambda view: view.sliced(axis, start, stop, step))

    def try_reshape(self, shape: Sequence[int]) -> Sink | None:
        views = [reshaped for view in self.views if (reshaped := view.try_reshape(shape))]
        return self.with_views(views) if len(views) == len(self.views) else None

    def coalesced_with(self, sources: Sequence[View]) -> tuple[Sink, list[View]]:
        views = coalesce([*self.views, *sources])
        return self.with_views(views[: len(self.views)]), views[len(self.views) :]


@dataclass(frozen=True)
class SinkLayout:
    """What a generator needs to know of a sink."""

    formula: Formula
    accesses: tuple[Access, ...]

    @property
    def vectorises(self) -> bool:
        return self.formula.vectorises and Access.STRIDED not in self.accesses

    @property
    def dtypes(self) -> tuple[str, ...]:
        return (self.formula.dtypes[-1], *self.formula.inputs[1:])

    def open(self, code: KernelBuilder) -> SinkWriter:
        return SinkWriter(self.formula, Cursor.open(code, "sink", self.dtypes, self.accesses))


@dataclass(frozen=True)
class SinkWriter:
    """A position in a sink, inside a kernel."""

    formula: Formula
    cursors: list[Cursor]

    def moved(self, axis: int, index: Value) -> SinkWriter:
        return SinkWriter(self.formula, [cursor.moved(axis, index) for cursor in self.cursors])

    def write(self, column: Value, result: Value, lanes: Lanes) -> None:
        output, *operands = self.cursors
        inputs = [result, *(operand.load(column, lanes) for operand in operands)]
        output.at(column).store(self.formula.evaluate(inputs), lanes)

    def prefetch(self, column: Value) -> None:
        for cursor in self.cursors:
            if cursor.access is Access.DENSE:
                cursor.at(column).prefetch()
