"""Scalars, vectors and addresses of a kernel under construction. Arithmetic on them emits LLVM instructions."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from workbench.numerics.dtypes import is_float

if TYPE_CHECKING:
    from workbench.vm.kernels.codegen.builder import KernelBuilder

# A float16 travels as its bits, since few processors compute in it.
LLVM_TYPES = {"bool": "i1", "float16": "i16", "float32": "float", "float64": "double"} | {
    f"{sign}int{bits}": f"i{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
ITEMSIZE = {dtype: np.dtype(dtype).itemsize for dtype in LLVM_TYPES}

Operand: TypeAlias = "Value | float"


def is_signed(dtype: str) -> bool:
    return dtype.startswith("int")


def llvm_type(dtype: str, lanes: int) -> str:
    return LLVM_TYPES[dtype] if lanes == 1 else f"<{lanes} x {LLVM_TYPES[dtype]}>"


def literal(number: float, dtype: str) -> str:
    if not is_float(dtype):
        return str(int(number))
    with np.errstate(over="ignore"):
        rounded = np.array(number, dtype)
    return str(rounded.view(np.int16)) if dtype == "float16" else "0x" + struct.pack(">d", float(rounded)).hex()


@dataclass(eq=False, slots=True)
class Value:
    """A register. Python numbers and scalars widen to meet a vector, and integer division truncates."""

    code: KernelBuilder
    dtype: str
    lanes: int
    name: str

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.lanes)

    @property
    def suffix(self) -> str:
        """How the name of an overloaded intrinsic spells this type."""
        element = {"float32": "f32", "float64": "f64"}.get(self.dtype, LLVM_TYPES[self.dtype])
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Operand) -> Value:
        if isinstance(other, Value):
            return other.splat(self.lanes)
        return self.code.constant(other, self.dtype, self.lanes)

    def splat(self, lanes: int) -> Value:
        if self.lanes >= lanes:
            return self
        vector = llvm_type(self.dtype, lanes)
        first = self.code.value(self.dtype, lanes, f"insertelement {vector} poison, {self}, i32 0")
        return first.shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], other: Value | None = None) -> Value:
        """Pick lanes from this vector followed by `other`."""
        mask = f"<{len(order)} x i32> <{', '.join(f'i32 {lane}' for lane in order)}>"
        return self.code.value(self.dtype, len(order), f"shufflevector {self}, {other or self}, {mask}")

    def lane(self, index: int) -> Value:
        return self if self.lanes == 1 else self.code.value(self.dtype, 1, f"extractelement {self}, i32 {index}")

    def first(self, count: int) -> Value:
        return self if count == self.lanes else self.lane(0) if count == 1 else self.shuffle(range(count))

    def binary(self, other: Operand, floating: str, signed: str, unsigned: str = "", dtype: str = "") -> Value:
        right = self.like(other)
        left = self.splat(right.lanes)
        opcode = floating if is_float(self.dtype) else signed if is_signed(self.dtype) else unsigned or signed
        return self.code.value(dtype or self.dtype, left.lanes, f"{opcode} {left}, {right.name}")

    def __add__(self, other: Operand) -> Value:
        return self.binary(other, "fadd", "add")

    def __sub__(self, other: Operand) -> Value:
        return self.binary(other, "fsub", "sub")

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self.binary(other, "fmul", "mul")

    def __truediv__(self, other: Operand) -> Value:
        return self.binary(other, "fdiv", "sdiv", "udiv")

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __mod__(self, other: Operand) -> Value:
        return self.binary(other, "frem", "srem", "urem")

    def __neg__(self) -> Value:
        return self.code.value(self.dtype, self.lanes, f"fneg {self}") if is_float(self.dtype) else 0 - self

    def __and__(self, other: Operand) -> Value:
        return self.binary(other, "", "and")

    def __or__(self, other: Operand) -> Value:
        return self.binary(other, "", "or")

    def __xor__(self, other: Operand) -> Value:
        return self.binary(other, "", "xor")

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Value:
        return self.binary(other, "", "shl")

    def __rshift__(self, other: Operand) -> Value:
        return self.binary(other, "", "ashr", "lshr")

    def __lt__(self, other: Operand) -> Value:
        return self.binary(other, "fcmp olt", "icmp slt", "icmp ult", "bool")

    def __le__(self, other: Operand) -> Value:
        return self.binary(other, "fcmp ole", "icmp sle", "icmp ule", "bool")

    def __gt__(self, other: Operand) -> Value:
        return self.binary(other, "fcmp ogt", "icmp sgt", "icmp ugt", "bool")

    def __ge__(self, other: Operand) -> Value:
        return self.binary(other, "fcmp oge", "icmp sge", "icmp uge", "bool")

    def equals(self, other: Operand) -> Value:
        return self.binary(other, "fcmp oeq", "icmp eq", dtype="bool")

    def differs(self, other: Operand) -> Value:
        return self.binary(other, "fcmp une", "icmp ne", dtype="bool")

    def where(self, condition: Value, otherwise: Operand) -> Value:
        """This value where `condition` holds."""
        other = self.like(otherwise).splat(condition.lanes)
        return self.code.value(self.dtype, other.lanes, f"select {condition}, {self.splat(other.lanes)}, {other}")

    def unless(self, condition: Value, replacement: Operand) -> Value:
        return self.like(replacement).where(condition, self)

    def at_least(self, bound: Operand) -> Value:
        """One instruction on most processors. A NaN in this value stays; one in `bound` is ignored."""
        return self.unless(self < bound, bound)

    def at_most(self, bound: Operand) -> Value:
        return self.unless(self > bound, bound)

    def intrinsic(self, name: str, *others: Operand) -> Value:
        arguments = [self, *map(self.like, others)]
        return self.code.call(f"llvm.{name}.{self.suffix}", self.dtype, self.lanes, arguments)

    def multiply_add(self, factor: Operand, addend: Operand) -> Value:
        return self.intrinsic("fmuladd", factor, addend) if is_float(self.dtype) else self * factor + addend

    def convert(self, opcode: str, dtype: str) -> Value:
        return self.code.value(dtype, self.lanes, f"{opcode} {self} to {llvm_type(dtype, self.lanes)}")

    def bits_as(self, dtype: str) -> Value:
        return self.convert("bitcast", dtype)

    def regrouped(self, dtype: str) -> Value:
        """The same bits as lanes of another width."""
        lanes = self.lanes * ITEMSIZE[self.dtype] // ITEMSIZE[dtype]
        return self.code.value(dtype, lanes, f"bitcast {self} to {llvm_type(dtype, lanes)}")


@dataclass(frozen=True)
class Lanes:
    """How much one access covers: `count` neighbouring elements, or just those that `mask` selects."""

    count: int = 1
    mask: Value | None = None

    def select(self, value: Value, otherwise: Operand) -> Value:
        """`value` in the lanes that are covered."""
        return value if self.mask is None else value.where(self.mask, otherwise)


SCALAR = Lanes()


@dataclass(eq=False, slots=True)
class Address:
    """A typed pointer. Offsets count elements, and nothing is assumed about alignment."""

    code: KernelBuilder
    dtype: str
    name: str

    def __str__(self) -> str:
        return f"ptr {self.name}"

    @property
    def _stored(self) -> str:
        return "uint8" if self.dtype == "bool" else self.dtype

    def __add__(self, offset: Value | int) -> Address:
        if isinstance(offset, int) and offset == 0:
            return self
        step = f"getelementptr {LLVM_TYPES[self._stored]}, {self}, {self.code.index(offset)}"
        return Address(self.code, self.dtype, self.code.assign(step))

    def __getitem__(self, offset: Value | int) -> Value:
        return (self + offset).load()

    def holding(self, dtype: str) -> Address:
        return Address(self.code, dtype, self.name)

    def where(self, condition: Value, otherwise: Address) -> Address:
        return Address(self.code, self.dtype, self.code.assign(f"select {condition}, {self}, {otherwise}"))

    def load(self, lanes: Lanes = SCALAR) -> Value:
        """Lanes that are masked off read as zero, and their memory is not touched."""
        code, dtype = self.code, self._stored
        if lanes.mask is None:
            value = code.value(dtype, lanes.count, f"load {llvm_type(dtype, lanes.count)}, {self}, align 1")
        else:
            zero = code.constant(0, dtype, lanes.count)
            arguments = (self, code.constant(1, "int32"), lanes.mask, zero)
            value = code.call(f"llvm.masked.load.{zero.suffix}.p0", dtype, lanes.count, arguments)
        return value.differs(0) if self.dtype == "bool" else value

    def store(self, value: Value, lanes: Lanes = SCALAR) -> None:
        value = value.splat(lanes.count)
        if self.dtype == "bool":
            value = value.convert("zext", "uint8")
        if lanes.mask is None:
            self.code.emit(f"store {value}, {self}, align 1")
        else:
            arguments = (value, self, self.code.constant(1, "int32"), lanes.mask)
            self.code.call_void(f"llvm.masked.store.{value.suffix}.p0", arguments)

    def prefetch(self) -> None:
        """Start fetching this cache line. Any address will do, since a prefetch cannot fault."""
        read, keep_in_second_level, data = (self.code.constant(flag, "int32") for flag in (0, 2, 1))
        self.code.call_void("llvm.prefetch.p0", [self, read, keep_in_second_level, data])
