"""One program on the VM: its code, its breakpoints and its current run. The VM panel is the user interface to it."""

import threading
from collections.abc import Iterable

from workbench import vm
from workbench.draw.graph.labels import seconds_text
from workbench.errors import ExecutionError, WorkbenchError
from workbench.interpreter.values import Value
from workbench.ir import Expr, IRModule
from workbench.transform import Pass
from workbench.vm.bytecode import Bytecode
from workbench.vm.profile import Profile, median_profile
from workbench.vm.session import Session
from workbench.widgets.vm_panel.breakpoints import carried_over
from workbench.wording import count_text

MOVES = ("step", "step_over", "step_out", "resume")


class Runner:
    """One thread compiles and runs. Another may call `stop`, or read `session` while it holds `lock`."""

    def __init__(self, module: IRModule, passes: Iterable[Pass] | None, threads: int, lock: "threading.RLock") -> None:
        self.passes = None if passes is None else list(passes)
        self.code: Bytecode | None = None
        self.breakpoints: set[int] = set()
        self.session: Session | None = None
        self.result: Value = None
        self.outcome = "Ready"
        """How the last run ended, or where it is paused."""
        self.must_stop = False
        self._module, self._threads, self._lock = module, threads, lock
        self._machines: dict[bool, vm.VirtualMachine] = {}  # With the passes, and without.
        self._as_set: tuple[set[int], Bytecode] | None = None  # The breakpoints, and the code that they were set in.

    def machine(self, is_optimised: bool) -> vm.VirtualMachine:
        """It is compiled on first use."""
        if is_optimised not in self._machines:
            passes = (self.passes or None) if is_optimised else []
            self._machines[is_optimised] = vm.VirtualMachine(vm.compile(self._module, passes), self._threads)
        return self._machines[is_optimised]

    def switch_to(self, code: Bytecode) -> None:
        """Take other code for the same program. The breakpoints move to the matching instructions."""
        self.end_session("Ready")
        kept = carried_over(*self._as_set, code) if self._as_set else set()
        if len(kept) < len(self.breakpoints):
            self.outcome = f"Ready; {len(kept)} of {len(self.breakpoints)} breakpoints apply to this code"
        self.code, self.breakpoints = code, kept

    def node_at(self, address: int) -> Expr:
        assert self.code is not None
        return self.code.instructions[address].node

    def toggle_breakpoint(self, address: int) -> None:
        assert self.code is not None
        if address not in range(len(self.code.instructions)):
            raise WorkbenchError(f"there is no instruction at address {address}")
        self.breakpoints ^= {address}
        self._as_set = set(self.breakpoints), self.code

    def run(self, machine: vm.VirtualMachine, values: list[Value]) -> None:
        self._check_stop()
        self.result, self.outcome = machine.invoke("main", *values), "Finished"

    def profile(self, machine: vm.VirtualMachine, values: list[Value]) -> Profile:
        def sample() -> Profile:
            self._check_stop()
            return machine.profile("main", *values)

        profile = median_profile(sample)
        self.result, self.outcome = profile.result, f"Finished in {seconds_text(profile.seconds)}"
        return profile

    def debug(self, machine: vm.VirtualMachine, values: list[Value]) -> Session:
        session = self.session = machine.debug("main", *values)
        session.breakpoints = self.breakpoints
        if self.breakpoints and session.address not in self.breakpoints and not self.must_stop:
            session.resume()
        self._note_state(session)
        return session

    def move(self, how: str) -> None:
        """`how` is one of `MOVES`. If an earlier click has ended the run, this does nothing."""
        if (session := self.session) and not self.must_stop:
            getattr(session, how)()
            self._note_state(session)

    def stop(self) -> None:
        """Pause a run under the debugger, and end any other."""
        self.must_stop = True
        for running in filter(None, [*self._machines.values(), self.session]):
            running.stop()

    def end_session(self, outcome: str) -> None:
        with self._lock:
            session, self.session, self.outcome = self.session, None, outcome
        if session:
            session.close()

    def _check_stop(self) -> None:
        """A machine ignores a `stop` that came before its run began."""
        if self.must_stop:
            raise ExecutionError("the run was stopped")

    def _note_state(self, session: Session) -> None:
        if session.state == "finished":
            self.result = session.result
            self.end_session("Finished")
        elif session.error:
            raise session.error
        else:
            self.outcome = f"Paused at {session.address}, {count_text(session.depth, 'frame')}"
