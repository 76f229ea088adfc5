"""Programs and small helpers that the machine's tests and benchmark share."""

import numpy as np

import workbench as wb
from workbench.interpreter.values import fold_value

LIST = "type List[A] { Cons(A, List[A]), Nil }\n"

FIB = """
def @fib(%n: int32) -> int32 {
  if (%n < 2) { %n } else { @fib(%n - 1) + @fib(%n - 2) }
}
def @main(%n: int32) -> int32 { @fib(%n) }
"""

SUM_LOOP = """
def @loop(%i: int64, %total: int64) -> int64 {
  if (%i == 0i64) { %total } else { @loop(%i - 1i64, %total + %i) }
}
def @main(%n: int64) -> int64 { @loop(%n, 0i64) }
"""

COUNT_UP = (
    LIST
    + """
def @count_up(%n: int32, %tail: List[int32]) -> List[int32] {
  if (%n == 0) { %tail } else { @count_up(%n - 1, Cons(%n, %tail)) }
}
"""
)

FOLD_LIST = (
    COUNT_UP
    + """
def @fold[S, E](%items: List[E], %state: S, %step: fn (S, E) -> S) -> S {
  match (%items) {
    Nil => %state,
    Cons(%item, %more) => @fold(%more, %step(%state, %item), %step),
  }
}
def @main(%n: int32) -> int32 { @fold(@count_up(%n, Nil), 0, fn (%s: int32, %x: int32) { %s + %x }) }
"""
)

DEPTH = "def @main(%n: int32) -> int32 { if (%n == 0) { 0 } else { 1 + @main(%n - 1) } }"
SPIN = "def @main(%n: int32) -> int32 { if (%n == 0) { 7 } else { @main(%n) } }"


def machine(program, passes=(), threads=1):
    """By default with no pass, so that the machine sees the program as it is written."""
    module = wb.parse(program) if isinstance(program, str) else program
    return wb.vm.VirtualMachine(wb.vm.compile(module, passes), threads)


def flattened(value):
    """The tensors and the constructors' names of a value, in order."""
    return fold_value(
        value,
        lambda leaf: [leaf],
        lambda whole, parts: [
            "tuple" if isinstance(whole, tuple) else whole.constructor.name_hint,
            *(item for part in parts for item in part),
        ],
    )


def assert_same(actual, expected, rtol=1e-4):
    for ours, theirs in zip(flattened(actual), flattened(expected), strict=True):
        if isinstance(theirs, str):
            assert ours == theirs
        elif theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=rtol, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)
