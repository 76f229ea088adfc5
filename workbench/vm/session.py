"""Stepping through a run. Traps are written into the code of the same jitted machine that `invoke` uses."""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

from workbench.errors import ExecutionError, WorkbenchError
from workbench.interpreter.values import Value, map_tensors
from workbench.ir import Expr
from workbench.vm.layout import EMPTY, Exit

if TYPE_CHECKING:
    from workbench.vm.runtime.core import Core


class Register(NamedTuple):
    """A register that holds the value of `node`. `name` is that of its variable, if it has one."""

    index: int  # type: ignore[assignment]
    name: str
    node: Expr
    type: str
    text: str


class StackFrame(NamedTuple):
    """A call that has not returned, at the instruction that it runs next or is waiting on."""

    function: str
    address: int
    node: Expr
    registers: list[Register]


class Session:
    """A run under a debugger, from `VirtualMachine.debug`.

    A program that fails sets `error` and keeps its frames, so that they can be read. An interrupt only pauses it.
    """

    def __init__(self, core: "Core", args: Sequence[Value]) -> None:
        self.program = core.code
        self.breakpoints: set[int] = set()
        """The addresses in `program` at which a run pauses."""
        self.state: Literal["paused", "running", "finished", "failed"] = "paused"
        self.result: Value = None
        self.error: ExecutionError | None = None
        self._core, self._must_stop = core, False
        self._lock = threading.Lock()
        self._clear = weakref.finalize(self, core.clear)
        self._clear.atexit = False
        core.start([map_tensors(arg, _private) for arg in args])

    @property
    def address(self) -> int:
        """The address of the instruction that runs next, or that failed."""
        return self._core.address

    @property
    def depth(self) -> int:
        """How many frames there are."""
        return self._core.depth + 1 if self._clear.alive else 0

    def step(self) -> None:
        """Run one instruction."""
        self._move(self._step)

    def step_over(self) -> None:
        """Run one instruction, and all of the function that it calls."""
        depth = self._core.depth
        self._move(self._step, lambda: self._run_until_depth(depth))

    def step_out(self) -> None:
        """Run until the current function returns."""
        depth = self._core.depth - 1
        self._move(self._step, lambda: self._run_until_depth(depth))

    def resume(self) -> None:
        """Run to a breakpoint or to the end."""
        self._move(self._step, lambda: self._run_until_depth(-1))

    def stop(self) -> None:
        """From another thread, pause the run."""
        self._must_stop = True

    def frames(self, limit: int = 50) -> list[StackFrame]:
        """The innermost frames, innermost first. There are none while the program runs, or once it has finished."""
        if not self._lock.acquire(blocking=False):
            return []
        try:
            return [self._frame(index) for index in range(min(limit, self.depth))]
        finally:
            self._lock.release()

    def read(self, register: int, frame: int = 0) -> Value:
        """A copy of the value in a register that `frames` lists."""
        if self.state == "running":
            raise WorkbenchError("registers cannot be read while the program runs; stop it first")
        with self._lock:
            if frame not in range(self.depth):
                raise WorkbenchError(f"there is no frame {frame}; there are {self.depth}")
            if register not in [each.index for each in self._frame(frame).registers]:
                raise WorkbenchError(f"r{register} holds no value in frame {frame}")
            return self._core.values.fetch(self._core.slot(register, self._core.frame(frame)[1]))

    def close(self) -> None:
        """End the run where it is, and free what it holds."""
        self.stop()
        with self._lock:
            self._clear()
            self.state = "failed" if self.error else "finished"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        place = f" at {self.address} in {self.program.function_at(self.address).name}" if self.depth else ""
        return f"<Session {self.state}{place}>"

    def _move(self, *moves: Callable[[], None]) -> None:
        if self.state != "paused" or not self._lock.acquire(blocking=False):
            raise WorkbenchError(f"the run is not paused: it {'is' if self.state == 'running' else 'has'} {self.state}")
        try:
            self._must_stop, self.state = False, "running"
            for move in moves:
                if self.state == "running":
                    move()
        except ExecutionError as error:
            self.error, self.state = error, "failed"
        finally:
            if self.state == "running":
                self.state = "paused"
            self._lock.release()

    def _advance(self, *fuel: int) -> Exit:
        outcome = self._core.advance(*fuel)
        if outcome is Exit.FINISHED:
            try:
                self.result, self.state = self._core.result(), "finished"
            finally:
                self._clear()
        return outcome

    def _step(self) -> None:
        self._core.encoding.trap_all_but(self.address)
        # With no fuel to spare, even a call that comes back to its own instruction stops.
        while not self._must_stop and (outcome := self._advance(1)) not in (Exit.TRAPPED, Exit.FINISHED):
            if outcome is Exit.OUT_OF_FUEL and not self._core.state.next_launch:
                break

    def _run_until_depth(self, depth: int) -> None:
        core = self._core
        while self.state == "running" and not self._must_stop and core.depth > depth:
            breakpoints = [each for each in tuple(self.breakpoints) if each in range(len(self.program.instructions))]
            if self.address in breakpoints and not core.state.next_launch:
                return
            after_call = [core.frame(core.depth - depth)[0] + 1] if depth >= 0 else []
            if self.address in after_call or core.state.next_launch:
                self._step()
            else:
                core.encoding.trap_only([*breakpoints, *after_call])
                self._advance()

    def _frame(self, index: int) -> StackFrame:
        core, values = self._core, self._core.values
        address, base = core.frame(index)
        function = self.program.function_at(address)
        registers = []
        for variable in function.variables:
            if variable.start <= address <= variable.end and (slot := core.slot(variable.register, base))[0] != EMPTY:
                shown = values.describe_type(slot[0]), values.describe(slot)
                registers.append(Register(variable.register, variable.name, variable.node, *shown))
        registers.sort(key=lambda register: register.index)
        return StackFrame(function.name, address, self.program.instructions[address].node, registers)


def _private(leaf: Value) -> Value:
    """The caller is free to change or resize its arrays while the run is paused."""
    return leaf.copy() if hasattr(leaf, "copy") else leaf
