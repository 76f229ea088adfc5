"""Running an executable."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from workbench.errors import ExecutionError, LimitError, WorkbenchError
from workbench.interpreter.arguments import Inputs, bind_arguments
from workbench.interpreter.values import Value
from workbench.numerics.mapping import RecheckedFiles, check_unchanged
from workbench.vm.bytecode import Bytecode
from workbench.vm.executable import SPECIALISATIONS_KEPT, Executable
from workbench.vm.layout import Exit
from workbench.vm.profile import Profile
from workbench.vm.session import Session
from workbench.wording import count_text

if TYPE_CHECKING:
    from workbench.vm.runtime.core import Core

_MOST_THREADS = 1024


class VirtualMachine:
    """Runs the functions of an executable on `threads` threads. Several Python threads may use it at once.

    With `max_fuel`, a call that needs more raises `LimitError`. A unit is about one instruction, on any machine.
    """

    def __init__(self, executable: Executable, threads: int = 1, max_fuel: int | None = None) -> None:
        if not isinstance(executable, Executable):
            raise WorkbenchError(f"a machine runs the result of vm.compile, not a {type(executable).__name__}")
        if threads not in range(1, _MOST_THREADS + 1):
            raise WorkbenchError(f"threads must be a whole number from 1 to {_MOST_THREADS}, not {threads!r}")
        self.executable, self.threads, self.max_fuel = executable, int(threads), max_fuel
        self._idle: list[Core] = []  # Least recently used first.
        self._lock = threading.Lock()
        self._stop_count = 0

    def invoke(self, name: str, /, *args: Any, **named: Any) -> Value:
        """The result of a function, which belongs to the caller. Arguments go by position or by name."""
        with self._finished_run(name, args, named) as (core, _):
            return core.result()

    def profile(self, name: str, /, *args: Any, **named: Any) -> Profile:
        """Run a function, and time each of its kernels."""
        with self._finished_run(name, args, named, is_profiled=True) as (core, seconds):
            assert core.counters is not None
            return Profile.of(core.code, core.counters, seconds, core.result())

    def debug(self, name: str, /, *args: Any, **named: Any) -> Session:
        """Begin a run that is paused before its first instruction."""
        code, values = self._prepare(name, args, named, is_examined=True)
        return Session(self._new_core(code), values)

    def stop(self) -> None:
        """From another thread, end the calls of `invoke` and `profile` now under way with an `ExecutionError`."""
        self._stop_count += 1

    def __repr__(self) -> str:
        return f"<VirtualMachine on {count_text(self.threads, 'thread')}, for {self.executable!r}>"

    def _prepare(
        self, name: str, args: Sequence[Any], named: Mapping[str, Any], is_examined: bool
    ) -> tuple[Bytecode, list[Value]]:
        if not isinstance(name, str):
            raise ExecutionError(
                f"the first argument is a function's name, such as 'main', not a {type(name).__name__}"
            )
        module = self.executable.typed_source(name)
        function = module.functions[name]
        values = bind_arguments(module, function, _inputs([each.name_hint for each in function.params], args, named))
        with RecheckedFiles():  # Compiling may pack weights.
            code = (self.executable.program_for if is_examined else self.executable.program_to_repeat)(name, values)
        check_unchanged(code.constants)
        return code, values

    @contextmanager
    def _finished_run(
        self, name: str, args: Sequence[Any], named: Mapping[str, Any], is_profiled: bool = False
    ) -> Iterator[tuple["Core", float]]:
        stop_count = self._stop_count
        code, values = self._prepare(name, args, named, is_examined=is_profiled)
        core = self._take_core(code)
        try:
            core.start(values, is_profiled)
            started, spent = time.perf_counter(), 0
            while core.advance() is not Exit.FINISHED:
                if self._stop_count != stop_count:
                    raise ExecutionError("the run was stopped")
                if self.max_fuel is not None and (spent := spent + core.fuel_spent) > self.max_fuel:
                    raise LimitError(f"the program did not end within {self.max_fuel:,} units of fuel")
            yield core, time.perf_counter() - started
            check_unchanged(code.constants)
        finally:
            core.clear()  # If an interrupt cuts this short too, the core is not used again.
            if not core.is_worn:
                with self._lock:
                    self._idle = [*self._idle, core][-SPECIALISATIONS_KEPT:]

    def _take_core(self, code: Bytecode) -> "Core":
        with self._lock:
            for index in reversed(range(len(self._idle))):
                if self._idle[index].code is code:
                    return self._idle.pop(index)
        return self._new_core(code)

    def _new_core(self, code: Bytecode) -> "Core":
        from workbench.vm.runtime.core import Core  # Loads LLVM.

        return Core(code, self.threads, self.executable.observed_fallbacks)


def _inputs(names: Sequence[str], args: Sequence[Any], named: Mapping[str, Any]) -> Inputs:
    if not named or len(args) > len(names):
        return [*args, *named.values()]
    if twice := [name for name in names[: len(args)] if name in named]:
        raise ExecutionError(f"the input {twice[0]} was given both by position and by name")
    return {**dict(zip(names, args, strict=False)), **named}
