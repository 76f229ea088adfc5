"""What Python and the jitted machine must agree on: opcodes, tags, statuses and records in memory.

A value is two words, a tag and its bits. The tag holds a kind and an index, such as a tensor's dtype and shape,
so one comparison checks a value's whole type. The bits are a scalar itself, or an address.
"""

import ctypes
from enum import IntEnum, auto

from workbench.ir import DTYPES

WORD = 8
SLOT = 2 * WORD
MOVED = 1  # An encoded register is its offset in the frame, with this bit set if its value is given away.


class Opcode(IntEnum):
    LOAD = 0
    MOVE = auto()
    RELEASE = auto()
    ADD = auto()
    ADD_IMMEDIATE = auto()
    SUBTRACT = auto()
    ARITHMETIC = auto()
    COMPARE = auto()
    CAST = auto()
    JUMP = auto()
    TEST = auto()
    TEST_COMPARE = auto()
    TEST_IMMEDIATE = auto()
    MAKE = auto()
    GET_FIELD = auto()
    UNPACK = auto()
    WRITE_REFERENCE = auto()
    CALL = auto()
    TAIL_CALL = auto()
    CALL_CLOSURE = auto()
    TAIL_CALL_CLOSURE = auto()
    RETURN = auto()
    INVOKE = auto()
    FAIL = auto()


TRAP = len(Opcode)  # A debugger writes this over an opcode.


class Operation(IntEnum):
    """What `ARITHMETIC` computes, named after the operator. One that takes one operand ignores the second."""

    ADD = 0
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    NEGATIVE = auto()
    FLOOR_DIVIDE = auto()
    MOD = auto()
    FLOOR_MOD = auto()
    BITWISE_AND = auto()
    BITWISE_OR = auto()
    BITWISE_XOR = auto()
    BITWISE_NOT = auto()


BELOW, SAME, ABOVE, UNORDERED = 1, 2, 4, 8


class Relation(IntEnum):
    """A comparison, as the set of outcomes for which it holds."""

    LESS = BELOW
    EQUAL = SAME
    GREATER = ABOVE
    LESS_EQUAL = BELOW | SAME
    GREATER_EQUAL = ABOVE | SAME
    NOT_EQUAL = BELOW | ABOVE | UNORDERED


# A tag's lowest bit says that the value owns a reference. Constants, inputs and planned buffers are not counted.
COUNTED = 1
KIND_MASK, INDEX_SHIFT = 0b1110, 4
EMPTY, SCALAR, TENSOR, HOST_OBJECT, TUPLE, DATA, CLOSURE, REFERENCE = range(0, 16, 2)
FIRST_CELL_KIND = TUPLE


def make_tag(kind: int, index: int = 0) -> int:
    """The index is a scalar's dtype, a tensor's type, a constructor or a function."""
    return index << INDEX_SHIFT | kind


SCALAR_TAGS = {dtype: make_tag(SCALAR, index) for index, dtype in enumerate(DTYPES)}
BOOL, INT8, INT32, INT64, UINT64, FLOAT32, FLOAT64 = (
    SCALAR_TAGS[dtype] for dtype in ("bool", "int8", "int32", "int64", "uint64", "float32", "float64")
)

# The words before a counted value's address. A cell has only the first two, and its size is a number of fields.
REFERENCES, SIZE, ALLOCATION, PREVIOUS, NEXT = -1, -2, -3, -4, -5
CELL_HEADER, TENSOR_HEADER = 2 * WORD, 5 * WORD


class Request(IntEnum):
    """What Python asks of the jitted code."""

    RESUME = 0
    ALLOCATE = auto()
    CLEAR = auto()
    WORK = auto()
    DISMISS = auto()


class Exit(IntEnum):
    """Why the loop gave control back. Up to `NEEDS_HOST` it can be resumed where it stopped."""

    NONE = 0
    OUT_OF_FUEL = auto()
    TRAPPED = auto()
    NEEDS_STACK = auto()
    NEEDS_CELLS = auto()
    NEEDS_HOST = auto()
    FINISHED = auto()
    WRONG_TYPE = auto()
    DIVISION_BY_ZERO = auto()
    INDEX_OUT_OF_RANGE = auto()
    OUT_OF_MEMORY = auto()
    FAILED = auto()


def _words(names: str) -> list[tuple[str, type[ctypes.c_int64]]]:
    return [(name, ctypes.c_int64) for name in names.split()]


class State(ctypes.Structure):
    """One machine. `at` points at the next instruction, and `base` and `frame` into the two stacks."""

    _fields_ = _words(
        """
        constants functions bindings
        at fuel base base_limit frame first_frame frame_limit result_tag result_bits
        next_cell cell_limit free_cells tensors memory_used memory_limit tensor_limit malloc free
        addresses scratch next_launch pool clock counters
        """
    )


class FunctionEntry(ctypes.Structure):
    _fields_ = _words("start arity cost")


class CallFrame(ctypes.Structure):
    _fields_ = _words("returns_to base")


class PlanBinding(ctypes.Structure):
    """A plan made ready for one machine. It applies if the inputs have `input_tags` and pass the guards."""

    _fields_ = _words(
        "input_tags outputs guards guard_count patches patch_count launches launch_count view_of largest flops"
    )


class Output(ctypes.Structure):
    """A result, and its planned address, or 0 if it must be allocated."""

    _fields_ = _words("tag size place")


class InputGuard(ctypes.Structure):
    """Contents of an input on which a plan depends."""

    _fields_ = _words("input size expected")


class Patch(ctypes.Structure):
    """A launch's word that takes one of the `addresses`: the inputs', the outputs' and then the scratch's."""

    _fields_ = _words("word source offset")


class BoundLaunch(ctypes.Structure):
    """Parts that may run at once. Each has its own words, `stride` bytes after those of the one before."""

    _fields_ = _words("kernel words stride parts cost")


class Counter(ctypes.Structure):
    _fields_ = _words("calls nanoseconds flops")


class Pool(ctypes.Structure):
    _fields_ = _words("unclaimed unfinished launch status is_dismissed workers worker_count acquire release")


class Worker(ctypes.Structure):
    _fields_ = _words("is_asleep lock")
