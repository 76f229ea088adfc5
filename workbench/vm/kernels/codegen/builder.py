"""Structured control flow for one kernel, written out as LLVM IR text.

Text is several times quicker to produce than llvmlite's object model, and doubles as the cache key.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from workbench.vm.kernels.codegen.values import ITEMSIZE, LLVM_TYPES, Address, Lanes, Operand, Value, literal, llvm_type
from workbench.vm.plan import ALIGNMENT, Status
from workbench.vm.target import Target

ENTRY_POINT = "kernel"


@dataclass(frozen=True)
class KernelSource:
    """A kernel's LLVM IR, and the names of the words that a launch must supply, in order."""

    text: str
    words: tuple[str, ...]


class Variable:
    """A mutable register."""

    def __init__(self, initial: Value) -> None:
        self._initial = initial
        self._slot = initial.code.reserve(initial.type)
        self.set(initial)

    def get(self) -> Value:
        like = self._initial
        return like.code.value(like.dtype, like.lanes, f"load {like.type}, ptr {self._slot}")

    def set(self, value: Operand) -> None:
        self._initial.code.emit(f"store {self._initial.like(value)}, ptr {self._slot}")


class KernelBuilder:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._prologue: list[str] = []
        self._body: list[str] = []
        self._declarations: dict[str, str] = {}
        self._words: dict[str, str] = {}
        self._names = 0
        self.part = self.integer("part")
        self.parts = self.integer("parts")

    def source(self) -> KernelSource:
        lines = [
            f"define i32 @{ENTRY_POINT}(ptr noalias readonly %words) #0 {{",
            *self._prologue,
            *self._body,
            f"ret i32 {Status.OK.value}",
            "}",
            *self._declarations.values(),
            'attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }',
        ]
        return KernelSource("\n".join(lines), tuple(self._words)[2:])

    # Instructions

    def emit(self, instruction: str) -> None:
        self._body.append(instruction)

    def assign(self, instruction: str) -> str:
        name = self._fresh("%v")
        self._body.append(f"{name} = {instruction}")
        return name

    def value(self, dtype: str, lanes: int, instruction: str) -> Value:
        return Value(self, dtype, lanes, self.assign(instruction))

    def constant(self, number: float, dtype: str, lanes: int = 1) -> Value:
        text = literal(number, dtype)
        return Value(self, dtype, lanes, text if lanes == 1 else f"splat ({LLVM_TYPES[dtype]} {text})")

    def index(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else self.constant(number, "int64")

    def call(self, function: str, dtype: str, lanes: int, arguments: Sequence[Value | Address]) -> Value:
        return self.value(dtype, lanes, self._call(function, llvm_type(dtype, lanes), arguments))

    def call_void(self, function: str, arguments: Sequence[Value | Address]) -> None:
        self.emit(self._call(function, "void", arguments))

    def reserve(self, type_: str) -> str:
        name = self._fresh("%slot")
        self._prologue.append(f"{name} = alloca {type_}")
        return name

    def local_array(self, dtype: str, count: int) -> Address:
        return Address(self, dtype, self.reserve(f"[{count * ITEMSIZE[dtype]} x i8], align {ALIGNMENT}"))

    # The launch's words

    def integer(self, name: str) -> Value:
        return Value(self, "int64", 1, self._word(name, "i64"))

    def pointer(self, name: str, dtype: str) -> Address:
        return Address(self, dtype, self._word(name, "ptr"))

    # Control flow

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        counter = Variable(self.index(start))
        body, end = self._fresh("loop"), self._fresh("end")
        self._branch(self.index(start) < stop, body, end, then=body)
        position = counter.get()
        yield position
        following = position + step
        counter.set(following)
        self._branch(following < stop, body, end, then=end)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, end = self._fresh("then"), self._fresh("end")
        self._branch(condition, body, end, then=body)
        yield
        self.emit(f"br label %{end}\n{end}:")

    @contextmanager
    def while_(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, end = self._fresh("test"), self._fresh("loop"), self._fresh("end")
        self.emit(f"br label %{test}\n{test}:")
        self._branch(condition(), body, end, then=body)
        yield
        self.emit(f"br label %{test}\n{end}:")

    def fail_if(self, condition: Value, status: Status) -> None:
        """Return `status` if any lane of `condition` holds."""
        if condition.lanes > 1:
            condition = self.call(f"llvm.vector.reduce.or.{condition.suffix}", "bool", 1, [condition])
        failed, fine = self._fresh("failed"), self._fresh("fine")
        self._branch(condition, failed, fine, then=failed)
        self.emit(f"ret i32 {status.value}\n{fine}:")

    def sweep(self, start: Value | int, stop: Value, lanes: int) -> Iterator[tuple[Value, Lanes]]:
        """Cover a range with vectors. The caller's loop body is emitted twice: for whole vectors, and for the rest."""
        whole = stop - ((stop - start) & (lanes - 1))
        with self.loop(start, whole, lanes) as position:
            yield position, Lanes(lanes)
        if lanes > 1:
            with self.when(whole < stop):
                yield whole, self.first_lanes(stop - whole, lanes)

    def lane_numbers(self, dtype: str, lanes: int) -> Value:
        return Value(self, dtype, lanes, f"<{', '.join(f'{LLVM_TYPES[dtype]} {lane}' for lane in range(lanes))}>")

    def first_lanes(self, count: Value, lanes: int) -> Lanes:
        return Lanes(lanes, self.lane_numbers("int32", lanes) < count.at_most(lanes).convert("trunc", "int32"))

    def share(self, count: Value, granule: int = 1) -> tuple[Value, Value]:
        """This part's stretch of `range(count)`, cut at multiples of `granule`."""
        granules = (count + (granule - 1)) / granule
        start, stop = ((granules * part / self.parts * granule).at_most(count) for part in (self.part, self.part + 1))
        return start, stop

    def _fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def _word(self, name: str, type_: str) -> str:
        if name not in self._words:
            self._prologue.append(f"%{name}.at = getelementptr i64, ptr %words, i64 {len(self._words)}")
            self._prologue.append(f"%{name} = load {type_}, ptr %{name}.at")
            self._words[name] = f"%{name}"
        return self._words[name]

    def _branch(self, condition: Value, if_true: str, if_false: str, then: str) -> None:
        self.emit(f"br {condition}, label %{if_true}, label %{if_false}\n{then}:")

    def _call(self, function: str, result: str, arguments: Sequence[Value | Address]) -> str:
        if function not in self._declarations:
            types = ", ".join(argument.type if isinstance(argument, Value) else "ptr" for argument in arguments)
            self._declarations[function] = f"declare {result} @{function}({types})"
        return f"call {result} @{function}({', '.join(map(str, arguments))})"
