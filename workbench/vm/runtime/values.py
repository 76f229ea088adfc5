"""Values crossing between Python and the machine."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.errors import ExecutionError
from workbench.interpreter.values import ConstructorValue, Value, fold_value, show_value
from workbench.ir import DTYPES, Array, TensorType, dtype_name
from workbench.vm.bytecode import DTYPE_OF_TAG, Bytecode
from workbench.vm.layout import (
    CELL_HEADER,
    CLOSURE,
    COUNTED,
    DATA,
    EMPTY,
    HOST_OBJECT,
    INDEX_SHIFT,
    KIND_MASK,
    REFERENCE,
    SCALAR,
    SCALAR_TAGS,
    SIZE,
    TENSOR,
    TUPLE,
    WORD,
    make_tag,
)
from workbench.vm.runtime.memory import address_of, read_words, words

Slot = tuple[int, int]  # A tag and its bits.

_NUMPY_DTYPES = frozenset(map(np.dtype, DTYPES))
_ELEMENTS_SHOWN, _FIELDS_SHOWN = 6, 8


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype in _NUMPY_DTYPES


class Values:
    """One machine's tags, and the Python objects that its values point into."""

    def __init__(self, code: Bytecode) -> None:
        self.tensor_types: list[TensorType] = []
        self._code = code
        self._tensor_tags: dict[tuple[str, tuple[int, ...]], int] = {}
        self._constructors = code.module.constructors
        self._data_tags = {each.name_hint: make_tag(DATA, index) for index, each in enumerate(self._constructors)}
        self._borrowed: list[Any] = []
        self.constants = [self._cell(each, ()) if isinstance(each, int) else self.lend(each) for each in code.constants]
        self._constant_arrays = {
            slot: array
            for slot, array in zip(self.constants, code.constants, strict=True)
            if isinstance(array, np.ndarray)
        }
        self._lasting_count = len(self._borrowed)

    def end_run(self) -> None:
        del self._borrowed[self._lasting_count :]

    def tag_for(self, dtype: str, shape: tuple[int, ...]) -> int:
        """A tensor without dimensions is always unboxed."""
        if not shape:
            return SCALAR_TAGS[dtype]
        if (dtype, shape) not in self._tensor_tags:
            self.tensor_types.append(TensorType(shape, dtype))
            self._tensor_tags[dtype, shape] = make_tag(TENSOR, len(self.tensor_types) - 1)
        return self._tensor_tags[dtype, shape]

    def type_of(self, tag: int) -> TensorType | None:
        if tag & KIND_MASK == SCALAR:
            return TensorType((), DTYPE_OF_TAG[tag])
        return self.tensor_types[tag >> INDEX_SHIFT] if tag & KIND_MASK == TENSOR else None

    def lend(self, value: Value) -> Slot:
        """An uncounted value that lasts until the end of the run. Its arrays are used in place where they can be."""
        slot: Slot = fold_value(value, self._lend_leaf, self._lend_cell)
        return slot

    def fetch(self, root: Slot, hand_over: Callable[[int], Any] = lambda tensor: None) -> Value:
        """A copy that belongs to the caller. A list may be of any length, and a shared part is copied once.

        `hand_over` may give the memory of a counted tensor, which is then not copied.
        """
        done: dict[Slot, Value] = {}
        stack = [root]
        while stack:
            slot = stack[-1]
            kind = slot[0] & KIND_MASK
            fields = _fields(slot[1]) if kind in (TUPLE, DATA) and slot not in done else []
            if waiting := [field for field in fields if field not in done]:
                stack += waiting
                continue
            stack.pop()
            if slot in done:
                continue
            if kind == TUPLE:
                done[slot] = tuple(done[field] for field in fields)
            elif kind == DATA:
                done[slot] = ConstructorValue(self._constructors[slot[0] >> INDEX_SHIFT], map(done.get, fields))
            elif kind == TENSOR and slot[0] & COUNTED and (memory := hand_over(slot[1])):
                type_ = self.tensor_types[slot[0] >> INDEX_SHIFT]
                done[slot] = np.frombuffer(memory, type_.dtype).reshape(type_.concrete_shape)
            else:
                done[slot] = self._fetch_leaf(*slot)
        return done[root]

    def fetch_input(self, slot: Slot) -> Value:
        """For an operator that only reads it, so a weight need not be copied."""
        found = self._constant_arrays.get((slot[0] & ~COUNTED, slot[1]))
        return self.fetch(slot) if found is None else found

    def describe_type(self, tag: int) -> str:
        kinds = {EMPTY: "nothing", HOST_OBJECT: "opaque", TUPLE: "tuple", CLOSURE: "function", REFERENCE: "reference"}
        if tag & KIND_MASK == DATA:
            return str(self._constructors[tag >> INDEX_SHIFT].belong_to)
        return str(self.type_of(tag) or kinds[tag & KIND_MASK])

    def describe(self, slot: Slot, depth: int = 8) -> str:
        """A short text. It reads only what it shows, so it is quick for any tensor, list or cycle of references."""
        (tag, bits), kind = slot, slot[0] & KIND_MASK
        if kind == TENSOR:
            type_ = self.tensor_types[tag >> INDEX_SHIFT]
            size = int(np.prod(type_.concrete_shape))
            first = _copy(bits, (min(size, _ELEMENTS_SHOWN),), type_.dtype)
            return f"[{', '.join(map(show_value, map(np.asarray, first)))}{', …' * (size > _ELEMENTS_SHOWN)}]"
        if kind < TUPLE:
            return "" if kind == EMPTY else show_value(self._fetch_leaf(tag, bits))
        fields = _fields(bits)
        deeper = depth - 1 if sum(field[0] & KIND_MASK >= TUPLE for field in fields) < 2 else depth // 3
        parts = [self.describe(field, deeper) for field in fields[: _FIELDS_SHOWN if depth else 0]]
        inner = ", ".join(parts + ["…"] * (len(parts) < len(fields)))
        if kind == TUPLE:
            return f"({inner}{',' * (len(fields) == 1)})"
        name = self._constructors[tag >> INDEX_SHIFT].name_hint if kind == DATA else self._code.describe_cell(tag)
        return f"{name}({inner})" if fields else name

    def _lend_leaf(self, value: Value) -> Slot:
        if not is_tensor(value):
            self._borrowed.append(value)
            return HOST_OBJECT, len(self._borrowed) - 1
        tag = self.tag_for(dtype_name(value.dtype), value.shape)
        if value.dtype.kind == "b" and not value.shape:
            return tag, int(bool(value))
        if not value.shape:
            return tag, int.from_bytes(value.tobytes(), "little", signed=value.dtype.kind == "i" or value.itemsize == 8)
        self._borrowed.append(value if value.flags.c_contiguous and value.flags.aligned else np.array(value, order="C"))
        return tag, address_of(self._borrowed[-1])

    def _lend_cell(self, value: Value, fields: tuple[Slot, ...]) -> Slot:
        if isinstance(value, tuple):
            return self._cell(TUPLE, fields)
        name = value.constructor.name_hint
        if name not in self._data_tags:  # A polymorphic function can pass on a type that its module does not know.
            self._data_tags[name] = make_tag(DATA, len(self._constructors))
            self._constructors.append(value.constructor)
        return self._cell(self._data_tags[name], fields)

    def _cell(self, tag: int, fields: tuple[Slot, ...]) -> Slot:
        self._borrowed.append(words([len(fields), 0, *(word for field in fields for word in field)]))
        return tag, ctypes.addressof(self._borrowed[-1]) + CELL_HEADER

    def _fetch_leaf(self, tag: int, bits: int) -> Value:
        kind = tag & KIND_MASK
        if kind == SCALAR:
            return np.array([bits], np.int64).view(DTYPE_OF_TAG[tag])[:1].reshape(()).copy()
        if kind == TENSOR:
            type_ = self.tensor_types[tag >> INDEX_SHIFT]
            return _copy(bits, type_.concrete_shape, type_.dtype)
        if kind == HOST_OBJECT:
            return self._borrowed[bits]
        raise ExecutionError(f"the result holds a {self.describe_type(tag)}, which cannot be returned to Python")


def _fields(cell: int) -> list[Slot]:
    flat = read_words(cell, 2 * read_words(cell + SIZE * WORD, 1)[0])
    return list(zip(flat[::2], flat[1::2], strict=True))


def _copy(address: int, shape: tuple[int, ...], dtype: str) -> Array:
    array = np.empty(shape, dtype)
    ctypes.memmove(address_of(array), address, array.nbytes)
    return array
