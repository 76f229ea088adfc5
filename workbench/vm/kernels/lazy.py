"""Tensors that have not been computed yet, so that the operators of one call can share loops.

A tensor is a `View` of memory, an elementwise `LazyTerm` over tensors, or a `Deferred` kernel that awaits its sink.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from workbench.vm.kernels.codegen import arithmetic
from workbench.vm.kernels.library import elementwise
from workbench.vm.kernels.schedule import LaunchSchedule, NoKernel
from workbench.vm.kernels.sinks import Formula, FormulaStep, Sink
from workbench.vm.kernels.views import Shape, View

_DEEPEST = 32  # Deferred kernels call one another, so a longer chain is cut by storing a link of it.


@dataclass(frozen=True, eq=False)
class LazyTerm:
    dtype: str
    shape: Shape
    name: str
    operands: tuple[Tensor, ...]


@dataclass(frozen=True, eq=False)
class Deferred:
    dtype: str
    shape: Shape
    run: Callable[[Sink], None]
    recipe: object = None  # What it computes, for a later kernel that can do that on its way.


class Merged(NamedTuple):
    """The recipe of a batch of matrices whose last batch axis is two axes of this view, as after a `repeat`."""

    view: View


Tensor: TypeAlias = View | LazyTerm | Deferred


def size(tensor: Tensor) -> int:
    return math.prod(tensor.shape)


class LazyGraph:
    def __init__(self, schedule: LaunchSchedule) -> None:
        self.schedule = schedule
        self._stored: dict[Tensor, View] = {}
        self._started: set[Deferred] = set()
        self._unchecked: dict[LazyTerm, None] = {}  # Terms that may fail, and that no launch computes yet.
        self._deferred = 0

    def scalar(self, number: float, dtype: str) -> View:
        with np.errstate(over="ignore"):
            return self.schedule.table(number, dtype)

    def apply(self, name: str, *operands: Tensor | float, dtype: str | None = None) -> LazyTerm:
        """An elementwise operator, with broadcasting. Numbers, and by default the result, take the first's dtype."""
        first = next(operand for operand in operands if isinstance(operand, Tensor))
        if not arithmetic.supports(name, first.dtype):
            raise NoKernel
        tensors = [each if isinstance(each, Tensor) else self.scalar(each, first.dtype) for each in operands]
        shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
        # What is broadcast is computed once, and not again for each repeat.
        parts = (tensor if size(tensor) == math.prod(shape) else self.view(tensor) for tensor in tensors)
        term = LazyTerm(dtype or first.dtype, shape, name, tuple(parts))
        if arithmetic.may_fail(name, first.dtype):
            self._unchecked[term] = None
        return term

    def check_unused(self) -> None:
        """A division by zero is an error even if nothing reads its result."""
        while self._unchecked:
            self.view(self._unchecked.popitem()[0])

    def cast(self, tensor: Tensor, dtype: str) -> Tensor:
        return tensor if tensor.dtype == dtype else self.apply("cast", tensor, dtype=dtype)

    def defer(self, dtype: str, shape: Sequence[int], run: Callable[[Sink], None], recipe: object = None) -> Tensor:
        deferred = Deferred(dtype, tuple(shape), run, recipe)
        self._deferred += 1
        return deferred if self._deferred % _DEEPEST else self.view(deferred)

    def transpose(self, tensor: Tensor, axes: Sequence[int]) -> Tensor:
        rank = len(axes)
        if isinstance(recipe := getattr(tensor, "recipe", None), Merged) and [*axes] == [
            *range(rank - 2),
            rank - 1,
            rank - 2,
        ]:
            return self.merged(recipe.view.moved(-1, -2))
        # A kernel can write its rows in any order, but needs each row dense.
        if isinstance(tensor, View) or not axes or axes[-1] != len(axes) - 1:
            return self.view(tensor).transposed(axes)
        inverse = np.argsort(axes).tolist()

        def run(sink: Sink) -> None:
            self.feed(tensor, sink.rearranged(lambda view: view.transposed(inverse)))

        return self.defer(tensor.dtype, [tensor.shape[axis] for axis in axes], run)

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if tensor.shape == tuple(shape):
            return tensor
        if isinstance(tensor, View) and (view := tensor.try_reshape(shape)):
            return view

        def run(sink: Sink) -> None:
            if reshaped := sink.try_reshape(tensor.shape):
                self.feed(tensor, reshaped)
            else:
                self.feed(self.dense(tensor).reshaped(shape), sink)

        return self.defer(tensor.dtype, shape, run)

    def merged(self, view: View) -> Tensor:
        shape = [*view.shape[:-4], view.shape[-4] * view.shape[-3], *view.shape[-2:]]
        return self.defer(view.dtype, shape, lambda sink: self.feed(self.reshape(view, shape), sink), Merged(view))

    def view(self, tensor: Tensor) -> View:
        """The tensor in memory."""
        if isinstance(tensor, View):
            return tensor
        if tensor not in self._stored:
            output = self.schedule.scratch(tensor.dtype, tensor.shape)
            self._started.discard(tensor)
            self.feed(tensor, Sink.plain(output))
            self._stored[tensor] = output
        return self._stored[tensor]

    def dense(self, tensor: Tensor, dtype: str | None = None) -> View:
        return elementwise.densely(self.schedule, self.view(self.cast(tensor, dtype or tensor.dtype)))

    def feed(self, tensor: Tensor, sink: Sink) -> None:
        """Compute `tensor` into a sink of its shape."""
        if sink.output.size == 0:
            return
        if isinstance(tensor, LazyTerm) and tensor not in self._stored:
            formula, (tensor, *operands) = self.flatten(tensor)
            views = [self.view(operand).broadcast(sink.shape) for operand in operands]
            sink = Sink(sink.output, formula.then(sink.formula), (*views, *sink.operands))
        if isinstance(tensor, Deferred) and tensor not in self._started and tensor.shape == sink.shape:
            self._started.add(tensor)
            tensor.run(sink)
        else:
            elementwise.pour(self.schedule, self.view(tensor), sink)

    def flatten(self, root: Tensor, is_only_looking: bool = False) -> tuple[Formula, list[Tensor]]:
        """The elementwise formula that ends in `root`, and its inputs, led by a kernel that it could follow."""
        inputs: dict[Tensor, None] = {}
        terms: dict[LazyTerm, None] = {}
        stack = [root]
        while stack:
            tensor = stack[-1]
            if not isinstance(tensor, LazyTerm) or tensor in self._stored:
                inputs[stack.pop()] = None
            elif waiting := [each for each in tensor.operands if each not in inputs and each not in terms]:
                stack.append(waiting[0])
            else:
                terms[tensor] = None
                if not is_only_looking:
                    self._unchecked.pop(tensor, None)
                stack.pop()
        ordered = sorted(inputs, key=lambda tensor: isinstance(tensor, View) or tensor in self._stored)
        position = {tensor: at for at, tensor in enumerate([*ordered, *terms])}
        steps = (FormulaStep(term.name, term.dtype, tuple(position[each] for each in term.operands)) for term in terms)
        return Formula(tuple(tensor.dtype for tensor in ordered), tuple(steps)), ordered
