"""What each tensor holds at this point of the program, as an expression. This is where mutation is taken out.

Fake tensors say which results are views. A view is a function of the tensor that it was taken from, and is taken
again after a write to their memory. A write through a view is a scatter into the tensor that owns the memory.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from workbench.errors import FormatError
from workbench.formats.onnx.converters.build import call
from workbench.formats.torch import private
from workbench.formats.torch.converters.shapes import positions, reshape_to, strided, with_updates
from workbench.formats.torch.sizes import Sizes
from workbench.ir import Expr, Provenance, building_from
from workbench.ir.provenance import current_provenance

Step = Callable[[Expr], Expr]


@dataclass(frozen=True)
class StridedLayout:
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any
    dtype: Any

    @classmethod
    def of(cls, tensor: Any) -> "StridedLayout":
        return cls(tuple(tensor.shape), tuple(tensor.stride()), tensor.storage_offset(), tensor.dtype)

    @property
    def formulas(self) -> tuple[Any, ...]:
        """Comparing symbolic sizes themselves would add guards."""
        return self.dtype, len(self.shape), *map(private.formula, (*self.shape, *self.strides, self.offset))

    @property
    def order(self) -> list[int]:
        """The axes, from the slowest in memory to the fastest."""
        return sorted(range(len(self.shape)), key=lambda axis: -private.example_of(self.strides[axis]))

    def is_dense(self, order: list[int]) -> bool:
        size: Any = 1
        for axis in reversed(order):
            if private.formula(self.shape[axis]) != 1 and private.formula(self.strides[axis]) != private.formula(size):
                return False
            size = size * self.shape[axis]
        return bool(private.formula(self.offset) == 0)

    @property
    def size(self) -> Any:
        size: Any = 1
        for each in self.shape:
            size = size * each
        return private.formula(size)


@dataclass(eq=False)
class TensorCell:
    """A tensor that owns its memory, or with a `parent`, a view."""

    layout: StridedLayout
    value: Expr
    parent: "TensorCell | None" = None
    step: Step | None = None
    provenance: Provenance | None = None
    seen: Expr | None = None
    """What the owner held when `value` was made."""
    moves_only: bool = True
    """Whether `step` works on any dtype, and so can tell where each element came from."""

    @property
    def owner(self) -> "TensorCell":
        cell = self
        while cell.parent:
            cell = cell.parent
        return cell


class Memory:
    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._cells: dict[int, tuple[Any, TensorCell]] = {}  # Each tensor is held, so that no other takes its id.
        self.writes: list[tuple[TensorCell, Expr]] = []
        """Each owner that was written to, with what it held until then."""

    def cell(self, tensor: Any) -> TensorCell:
        return self._cells[id(tensor)][1]

    def knows(self, tensor: Any) -> bool:
        return id(tensor) in self._cells

    def define(self, tensor: Any, value: Expr) -> None:
        self._cells[id(tensor)] = tensor, TensorCell(StridedLayout.of(tensor), value)

    def alias(self, tensor: Any, same: Any) -> None:
        self._cells[id(tensor)] = tensor, self.cell(same)

    def define_view(self, tensor: Any, parent: TensorCell, value: Expr, step: Step, moves_only: bool = True) -> None:
        cell = TensorCell(
            StridedLayout.of(tensor), value, parent, step, current_provenance.get(), parent.owner.value, moves_only
        )
        self._cells[id(tensor)] = tensor, cell

    def define_strided(self, tensor: Any, source: Any) -> None:
        """A view that is given by its strides, which refer to the owner's memory."""
        owner, layout = self.cell(source).owner, StridedLayout.of(tensor)
        if not owner.layout.is_dense(order := owner.layout.order):
            raise FormatError("it takes strides over memory that has gaps")
        shape, strides = self._operands(layout.shape), self._operands(layout.strides)

        def step(value: Expr) -> Expr:
            value = _transposed(value, order)
            if layout.size == owner.layout.size and layout.is_dense(own := layout.order):
                back = [own.index(axis) for axis in range(len(own))]
                return _transposed(reshape_to(value, [shape[axis] for axis in own]), back)
            return strided(value, shape, strides, self._sizes.operand(layout.offset))

        self.define_view(tensor, owner, step(owner.value), step)

    def read(self, tensor: Any) -> Expr:
        return self._current(self.cell(tensor))

    def _current(self, cell: TensorCell) -> Expr:
        if cell.parent and cell.step and cell.seen is not cell.owner.value:
            source = self._current(cell.parent)
            with building_from(cell.provenance):
                cell.value, cell.seen = cell.step(source), cell.owner.value
        return cell.value

    def write(self, tensor: Any, value: Expr) -> None:
        cell = self.cell(tensor)
        owner, whole = cell.owner, value
        if cell is not owner:
            shape, in_order = self._operands(owner.layout.shape), (cell.layout, owner.layout)
            places = self._places(cell, positions(shape))
            if cell.layout.size == owner.layout.size and all(e.is_dense(list(range(len(e.shape)))) for e in in_order):
                whole = reshape_to(value, shape)
            else:
                whole = with_updates(owner.value, shape, places, value)
        self.overwrite(owner, whole)
        cell.value, cell.seen = value, whole

    def overwrite(self, owner: TensorCell, value: Expr) -> None:
        self.writes.append((owner, owner.value))
        owner.value = value

    def undo(self, count: int) -> dict[TensorCell, Expr]:
        """Take back all writes but the first `count`. The result is what they had left in each owner."""
        left = {owner: owner.value for owner, _ in self.writes[count:]}
        while len(self.writes) > count:
            cell, earlier = self.writes.pop()
            cell.value = earlier
        return left

    def _places(self, cell: TensorCell, everywhere: Expr) -> Expr:
        if not (cell.parent and cell.step):
            return everywhere
        if not cell.moves_only:
            raise FormatError("it writes through a view that has another dtype than the tensor behind it")
        return cell.step(self._places(cell.parent, everywhere))

    def _operands(self, numbers: tuple[Any, ...]) -> list[Any]:
        return list(map(self._sizes.operand, numbers))


def _transposed(value: Expr, order: list[int]) -> Expr:
    return value if order == sorted(order) else call("transpose", value, axes=order)
