"""One jitted machine with its bytecode loaded. It runs one call at a time, in slices."""

import ctypes
import functools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from workbench.errors import ExecutionError, LimitError
from workbench.interpreter.memory import out_of_memory
from workbench.interpreter.operators import apply_op, located
from workbench.interpreter.values import Value
from workbench.ir import (
    Array,
    Call,
    Constant,
    Function,
    Tuple,
    TupleGetItem,
    TupleType,
    Type,
    dtype_name,
    nest,
    post_order,
)
from workbench.limits import limits
from workbench.vm.bytecode import DTYPE_OF_TAG, SIGNATURES, Argument, Bytecode, CallSite, Instruction
from workbench.vm.layout import (
    CELL_HEADER,
    COUNTED,
    SLOT,
    TENSOR_HEADER,
    WORD,
    CallFrame,
    Counter,
    Exit,
    Opcode,
    Request,
    State,
)
from workbench.vm.runtime.bindings import Binder, Bound, known_flops
from workbench.vm.runtime.encoding import EncodedBytecode
from workbench.vm.runtime.hand_over import hand_over
from workbench.vm.runtime.jitted import machine_code
from workbench.vm.runtime.memory import address_of, aligned_bytes, read_words, refused, words
from workbench.vm.runtime.threads import Workers, python_function
from workbench.vm.runtime.values import Slot, Values, is_tensor

FUEL = 20_000_000  # A few hundredths of a second.
_FUEL_PER_EXIT = 10_000

_FRAME = ctypes.sizeof(CallFrame)
_FIRST_FRAMES, _FIRST_SLOTS = 256, 1024
_FIRST_CHUNK, _CHUNKS_KEPT = 2**16, 8  # Each chunk of cells is twice the one before, up to the last that is kept.
_TAGS_KEPT = 10_000
_LARGEST_WORD = 2**62
_clock = ctypes.CFUNCTYPE(ctypes.c_int64)(time.perf_counter_ns)


class Core:
    def __init__(self, code: Bytecode, threads: int, fallbacks: set[str]) -> None:
        """`fallbacks` is told of the operators that turn out, as they run, to have no kernel."""
        self.code, self.encoding, self.values = code, EncodedBytecode(code), Values(code)
        self.counters: Array | None = None
        """A `Counter` for each site, if the run is profiled."""
        self._serve, self._threads, self._fallbacks = machine_code(), threads, fallbacks
        self._workers: Workers | None = None
        if code.workspace_bytes > limits.memory_bytes:
            raise out_of_memory()
        self._workspace = aligned_bytes(code.workspace_bytes)
        self._binder = Binder(self.values, threads, address_of(self._workspace), self.encoding.most_operands)
        self._bound = self._binder.bind_static(code.sites)
        self._bindings = np.array([bound.address if bound else 0 for bound in self._bound], np.int64)
        self._scratch = aligned_bytes(max((bound.plan.scratch_bytes for bound in self._bound if bound), default=0))
        self._constants = np.array(self.values.constants, np.int64)
        self._addresses = words([0] * (self.encoding.most_operands + 1))
        self._free_cells = np.zeros(self.encoding.most_fields + 1, np.int64)
        self._chunks: list[Array] = []
        self._chunks_used = 0
        # Above the last frame's base there must be room for any frame, and for the arguments of its calls.
        self._headroom = max(function.frame_size for function in code.functions) + self.encoding.most_operands + 1
        self._registers, self._frames = self._first_stacks()
        self._static_tag_count = len(self.values.tensor_types)
        self.state = State(
            constants=address_of(self._constants),
            functions=address_of(self.encoding.functions),
            bindings=address_of(self._bindings),
            free_cells=address_of(self._free_cells),
            addresses=ctypes.addressof(self._addresses),
            malloc=python_function("PyMem_RawMalloc"),
            free=python_function("PyMem_RawFree"),
            clock=ctypes.cast(_clock, ctypes.c_void_p).value,
        )

    @property
    def is_worn(self) -> bool:
        """Whether its table of tensor shapes has grown so large that it should be replaced."""
        return len(self.values.tensor_types) > self._static_tag_count + _TAGS_KEPT

    @property
    def address(self) -> int:
        """The address of the next instruction."""
        return self.encoding.address_at(self.state.at)

    @property
    def depth(self) -> int:
        """How many calls are waiting for a result."""
        depth: int = (self.state.frame - self.state.first_frame) // _FRAME
        return depth

    def start(self, args: Sequence[Value], is_profiled: bool = False) -> None:
        """Get ready to run the entry. `clear` must follow, however the run ends."""
        state = self.state
        if self._threads > 1 and not (self._workers and self._workers.are_alive):
            self._workers = Workers(self._threads - 1, self._serve)
            state.pool = self._workers.address
        self.counters = np.zeros(len(self.code.sites), np.dtype(Counter)) if is_profiled else None
        state.counters = 0 if self.counters is None else address_of(self.counters)
        state.at = self.encoding.pointer_to(0)
        state.next_cell = state.cell_limit = state.next_launch = state.memory_used = 0
        state.memory_limit = min(limits.memory_bytes, _LARGEST_WORD)
        state.tensor_limit = min(limits.tensor_bytes, _LARGEST_WORD)
        state.scratch = address_of(self._scratch)
        self._use_stacks(self._registers, self._frames, 0, 0)
        self._charge(self._workspace.size + self._scratch.size)
        for index, arg in enumerate(args):
            self._registers[index] = self.values.lend(arg)

    def advance(self, fuel: int = FUEL) -> Exit:
        """Run until the loop exits, and then serve its request. A failure of the program is raised."""
        self.state.fuel = fuel
        outcome = Exit(self._serve(Request.RESUME, ctypes.addressof(self.state), 0))
        try:
            if outcome is Exit.NEEDS_HOST:
                self._serve_site()
            elif outcome is Exit.NEEDS_STACK:
                self._grow_stacks()
            elif outcome is Exit.NEEDS_CELLS:
                self._add_chunk()
            elif outcome > Exit.FINISHED:
                raise self._failure(outcome)
        except ExecutionError as error:
            raise located(error, self.code.instructions[self.address].node) from error.__cause__
        except MemoryError:
            raise located(out_of_memory(), self.code.instructions[self.address].node) from None
        return outcome

    @property
    def fuel_spent(self) -> int:
        """By the last `advance` with a full tank, counting its return to Python."""
        return FUEL - int(self.state.fuel) + _FUEL_PER_EXIT

    def result(self) -> Value:
        """The run's result. Call it only once, since large tensors are handed over and not copied."""
        return self.values.fetch(
            (self.state.result_tag, self.state.result_bits), functools.partial(hand_over, self.state)
        )

    def clear(self) -> None:
        """Free all that the run holds."""
        self._serve(Request.CLEAR, ctypes.addressof(self.state), 0)
        if len(self._frames) > _FIRST_FRAMES or len(self._registers) > _FIRST_SLOTS + self._headroom:
            self._registers, self._frames = self._first_stacks()
        self._registers.fill(0)
        self._free_cells.fill(0)
        self._chunks_used = 0
        del self._chunks[_CHUNKS_KEPT:]
        self.values.end_run()

    def frame(self, index: int) -> tuple[int, int]:
        """The instruction that a call is at, and the base of its registers. Frame 0 is the innermost."""
        if index == 0:
            return self.address, self.state.base
        returns_to, base = self._frames[self.depth - index].tolist()
        return self.encoding.address_at(returns_to - WORD), base

    def slot(self, register: int, base: int | None = None) -> Slot:
        tag, bits = read_words((self.state.base if base is None else base) + register * SLOT, 2)
        return tag, bits

    def _charge(self, size: int) -> None:
        if self.state.memory_used + size > self.state.memory_limit:
            raise out_of_memory()
        self.state.memory_used += size

    def _first_stacks(self) -> tuple[Array, Array]:
        return np.zeros((_FIRST_SLOTS + self._headroom, 2), np.int64), np.zeros((_FIRST_FRAMES, 2), np.int64)

    def _use_stacks(self, registers: Array, frames: Array, base: int, depth: int) -> None:
        """Switch to these stacks. Python checks for interrupts only at calls, so the assignments are atomic."""
        state, start, first = self.state, address_of(registers), address_of(frames)
        base_limit = start + (len(registers) - self._headroom) * SLOT
        frame_limit = first + max(0, min(len(frames), limits.call_depth - 1)) * _FRAME
        self._registers, state.base, state.base_limit = registers, start + base, base_limit
        self._frames, state.first_frame = frames, first
        state.frame, state.frame_limit = first + depth * _FRAME, frame_limit

    def _grow_stacks(self) -> None:
        registers, frames, depth = self._registers, self._frames, self.depth
        if depth + 1 >= limits.call_depth:
            raise LimitError(f"the recursion is too deep, and may be endless: {limits.explain('call_depth')}")
        if depth == len(frames):
            frames = self._doubled(frames)
        elif self.state.frame < self.state.frame_limit:
            registers, frames = self._doubled(registers), frames.copy()
            frames[:depth, 1] += address_of(registers) - address_of(self._registers)
        self._use_stacks(registers, frames, self.state.base - address_of(self._registers), depth)

    def _doubled(self, stack: Array) -> Array:
        self._charge(stack.nbytes)
        return np.concatenate([stack, np.zeros_like(stack)])

    def _add_chunk(self) -> None:
        state, largest_cell = self.state, CELL_HEADER + self.encoding.most_fields * SLOT
        if self._chunks_used == len(self._chunks):
            self._chunks.append(aligned_bytes(largest_cell + (_FIRST_CHUNK << min(self._chunks_used, _CHUNKS_KEPT))))
        chunk = self._chunks[self._chunks_used]
        self._chunks_used += 1
        usable = max(largest_cell, min(chunk.size, state.memory_limit - state.memory_used))
        self._charge(usable)
        state.next_cell, state.cell_limit = address_of(chunk), address_of(chunk) + usable

    def _serve_site(self) -> None:
        address = self.address
        instruction = self.code.instructions[address]
        (index,) = instruction.arguments
        site, inputs = self.code.sites[index], [self.slot(register) for register in instruction.inputs]
        if site.plan is not None:
            raise self._refusal(site, inputs)
        if site.is_dynamic and (bound := self._binder.bind_dynamic(site, inputs)):
            self._install(index, bound)
            return
        started = time.perf_counter_ns()
        result = self._by_reference(site, inputs)
        self._fallbacks.add(site.name)
        first = (self.state.base - address_of(self._registers)) // SLOT
        for register, value in zip(instruction.outputs, _leaves(result, site.call.checked_type), strict=True):
            self._registers[first + register] = self._adopt(value)
        self.state.at = self.encoding.pointer_to(address + 1)
        if self.counters is not None:
            self.counters["nanoseconds"][index] += time.perf_counter_ns() - started
            self.counters["calls"][index] += 1
            self.counters["flops"][index] += known_flops(site.call)

    def _by_reference(self, site: CallSite, inputs: Sequence[Slot]) -> Value:
        """Run a site by its NumPy reference. A fused function runs one operator at a time."""
        call, leaves = site.call, map(self.values.fetch_input, inputs)
        args = [nest(arg.checked_type, leaves) for arg in call.args]
        if not isinstance(call.op, Function):
            return apply_op(call, args)
        values: dict[Any, Any] = dict(zip(call.op.params, args, strict=True))
        for term in post_order(call.op.body):
            if isinstance(term, Call):
                values[term] = apply_op(term, [values[arg] for arg in term.args])
            elif isinstance(term, Constant):
                values[term] = term.data
            elif isinstance(term, Tuple):
                values[term] = tuple(values[field] for field in term.fields)
            elif isinstance(term, TupleGetItem):
                values[term] = values[term.tuple_value][term.index]
        return values[call.op.body]

    def _install(self, index: int, bound: Bound) -> None:
        if bound.plan.scratch_bytes > self._scratch.size:
            self._charge(bound.plan.scratch_bytes - self._scratch.size)
            scratch = aligned_bytes(bound.plan.scratch_bytes)
            self._scratch, self.state.scratch = scratch, address_of(scratch)
        self.state.tensor_limit = min(limits.tensor_bytes, _LARGEST_WORD)
        self._bound[index], self._bindings[index] = bound, bound.address

    def _adopt(self, value: Value) -> Slot:
        """A tensor from NumPy is copied to the heap, so that it is freed at its last use like any other."""
        if not (is_tensor(value) and value.shape):
            return self.values.lend(value)
        tensor = self._serve(Request.ALLOCATE, ctypes.addressof(self.state), value.nbytes)
        if not tensor:
            raise out_of_memory()
        dense = np.ascontiguousarray(value)
        ctypes.memmove(tensor, address_of(dense), dense.nbytes)
        return self.values.tag_for(dtype_name(value.dtype), value.shape) | COUNTED, tensor

    def _refusal(self, site: CallSite, inputs: Sequence[Slot]) -> ExecutionError:
        """Why a site that was planned in advance cannot run."""
        for wanted, (tag, _) in zip(site.input_types, inputs, strict=True):
            if self.values.type_of(tag) != wanted:
                return self._mismatch(str(wanted), tag)
        return LimitError(f"{site.name} would make {site.call.checked_type}: {limits.explain('tensor_bytes')}")

    def _mismatch(self, wanted: str, tag: int) -> ExecutionError:
        return ExecutionError(f"a value that is declared as {wanted} turned out to be {self.values.describe_type(tag)}")

    def _failure(self, outcome: Exit) -> ExecutionError:
        instruction = self.code.instructions[self.address]
        if instruction.opcode is Opcode.INVOKE and outcome in (Exit.DIVISION_BY_ZERO, Exit.INDEX_OUT_OF_RANGE):
            # A kernel says only that it failed. The references say in which operator, and on what.
            self._by_reference(self.code.sites[instruction.arguments[0]], list(map(self.slot, instruction.inputs)))
        match outcome:
            case Exit.DIVISION_BY_ZERO:
                return ExecutionError("integer division by zero")
            case Exit.INDEX_OUT_OF_RANGE:
                return ExecutionError(f"an index is out of range in {self.code.sites[instruction.arguments[0]].name}")
            case Exit.OUT_OF_MEMORY:
                bound = self._bound[instruction.arguments[0]]
                size = bound.binding.largest if bound else 0
                is_allowed = self.state.memory_used + size + TENSOR_HEADER <= self.state.memory_limit
                return refused(size) if is_allowed else out_of_memory()
            case Exit.FAILED:
                return ExecutionError(f"no clause matches {self.values.describe(self.slot(instruction.inputs[0]))}")
        wanted = _wanted_type(instruction)
        tags = [self.slot(register)[0] for register in instruction.inputs]
        return self._mismatch(wanted, next((tag for tag in tags if DTYPE_OF_TAG.get(tag) != wanted), tags[-1]))


def _wanted_type(instruction: Instruction) -> str:
    if Argument.DTYPE in SIGNATURES[instruction.opcode].arguments:
        return DTYPE_OF_TAG[instruction.arguments[0]]
    return "bool" if instruction.opcode is Opcode.TEST else f"an operand of {instruction.opcode.name.lower()}"


def _leaves(value: Any, type_: Type) -> Iterator[Value]:
    if not isinstance(type_, TupleType):
        yield value
    elif not isinstance(value, tuple | list) or len(value) != len(type_.fields):
        raise ExecutionError(f"the operator did not give the {len(type_.fields)} results of its type, {type_}")
    else:
        for part, part_type in zip(value, type_.fields, strict=True):
            yield from _leaves(part, part_type)
