"""The VM panel: its controls, and the state of the run that they move."""

import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import traitlets

from workbench import vm
from workbench.draw import Drawing, Mark
from workbench.draw.graph.labels import seconds_text
from workbench.errors import ExecutionError, WorkbenchError
from workbench.formats.tensors import read_tensors
from workbench.interpreter.arguments import Inputs
from workbench.interpreter.values import Value
from workbench.ir import Expr, paused_gc
from workbench.transform import Pass
from workbench.vm.bytecode import Bytecode
from workbench.vm.profile import Profile, median_profile
from workbench.vm.session import Session
from workbench.widgets.base import Subject, action, is_large, read_program
from workbench.widgets.inputs import InputChoices, value_sections
from workbench.widgets.jobs import Jobs
from workbench.widgets.uploads import UploadingWidget
from workbench.widgets.vm_panel.breakpoints import carried_over
from workbench.widgets.vm_panel.tables import linked_addresses, listing_rows, profile_table, stack_table
from workbench.wording import count_text

_COMPILING, _RUNNING, _PROFILING = "Compiling…", "Running…", "Profiling…"
_MOVES = ("step", "step_over", "step_out", "resume")


class VMPanel(UploadingWidget):
    """Run, step through and profile `main` of a module, an expression or a file. `passes` are as for `vm.compile`.

    Inputs that are not given are made up. From Python, `run`, `profile` and `debug` return when they are done.
    In the browser they can be stopped.
    """

    script = "vm_panel.js"

    _listing: Any = traitlets.List().tag(sync=True)
    _inputs: Any = traitlets.Dict().tag(sync=True)
    _profile: Any = traitlets.Dict().tag(sync=True)
    _status: Any = traitlets.Dict().tag(sync=True)

    def __init__(
        self,
        program: Subject,
        inputs: Inputs | None = None,
        *,
        passes: Iterable[Pass] | None = None,
        threads: int = 1,
        height: int = 540,
    ) -> None:
        self.module = read_program(program).snapshot()
        self.inputs = InputChoices(self.module, inputs)
        self.breakpoints: set[int] = set()
        """Addresses in `bytecode`. Change them with `toggle_breakpoint`."""
        self.session: Session | None = None
        self.result: Value = None
        self._passes, self._threads = None if passes is None else list(passes), threads
        self._is_optimised = self._passes != []
        self._machines: dict[bool, vm.VirtualMachine] = {}  # With the passes, and without.
        self._code: Bytecode | None = None
        self._as_set: tuple[set[int], Bytecode] | None = None  # The breakpoints, in the code that they were set in.
        self._outcome, self._must_stop = "Ready", False
        self._edits = self._result_edits = self._profile_edits = 0  # What was computed at another count is stale.
        self._frame, self._register = 0, -1
        self._lock = threading.RLock()  # The jobs and the browser's actions both draw.
        self._jobs = Jobs(self, self._publish, self._halt)
        super().__init__(height=height, _inputs=self.inputs.form())
        if is_large(self.module):  # The browser asks for the code once it has painted the program.
            self.show(Drawing(self.module))
        else:
            self._compile(self._is_optimised, self._values_to_list())
        self._publish()

    @property
    def machine(self) -> vm.VirtualMachine:
        """The `VirtualMachine` that the panel runs. It waits for compilation."""
        self._wait_for_code()
        return self._machine(self._is_optimised)

    @property
    def bytecode(self) -> Bytecode:
        """What is listed: the code for the sizes of the chosen inputs."""
        self._wait_for_code()
        assert self._code is not None
        return self._code

    def run(self) -> Value:
        """Run `main` on the chosen inputs, and return its result."""
        self._perform("run")
        return self.result

    def profile(self) -> Profile:
        """Run several times, and show each kernel's median time in the table and on the graph."""
        profile: Profile = self._perform("profile")
        return profile

    def debug(self) -> Session:
        """Begin a run, and pause at the first breakpoint or, with none, at the start. Move it on with `move`."""
        session: Session = self._perform("debug")
        return session

    def move(self, how: str) -> None:
        """Move the paused run by `"step"`, `"step_over"`, `"step_out"` or `"resume"`."""
        if self.session is None or how not in _MOVES:
            raise WorkbenchError("a run that debug has begun moves by step, step_over, step_out or resume")
        self._perform(how)

    @action
    def stop(self) -> None:
        """Pause a run under the debugger, and end any other, or one that is paused."""
        if self._is_running:
            self._halt()
        elif self.session:
            self._end_session("Stopped")
            self._publish()

    @action
    def toggle_breakpoint(self, address: int) -> None:
        """Set or clear a breakpoint at an instruction's address."""
        code = self._code or self.bytecode
        with self._lock:
            self.require_seen()
            if address not in range(len(code.instructions)):
                raise WorkbenchError(f"there is no instruction at {address}")
            self.breakpoints ^= {address}
            self._as_set = set(self.breakpoints), code
        self._publish()

    def left_screen(self) -> None:
        self._halt()

    def close(self) -> None:
        """Close the widget, and stop any run."""
        if self.comm:
            self._halt()
        super().close()

    def show(self, drawing: Drawing, pane: str = "graph") -> None:
        with self._lock:
            super().show(drawing, pane)

    def select_in_pane(self, pane: str, id: str | None) -> None:
        with self._lock:
            super().select_in_pane(pane, id)
            self._publish()

    @action
    def _start(self, command: str) -> None:
        self._jobs.add(*self._job(command))

    @action
    def _follow_inputs(self) -> None:
        """List the code that the inputs and the passes now call for."""
        self._jobs.add(_COMPILING, partial(self._compile, self._is_optimised, self._values_to_list()))

    @action
    def _select_address(self, address: int) -> None:
        with self._lock:
            self.require_seen()
            self._select(self._node_at(address))
        self._publish()

    @action
    def _inspect(self, frame: int, register: int = -1) -> None:
        self._frame, self._register = frame, register
        if self.session and (frames := self.session.frames(frame + 1)[frame:]):
            held = [each.node for each in frames[0].registers if each.index == register]
            self._select(held[0] if held else frames[0].node)
        self._publish()

    @action
    def _set_optimised(self, is_optimised: bool) -> None:
        self._is_optimised = is_optimised
        self._edited()

    @action
    def _choose_input(self, index: int, choice: str) -> None:
        self.inputs.choose(index, choice)
        self._edited()
        self.inputs.values()

    @action
    def _resize(self, name: str, size: int) -> None:
        self.inputs.resize(name, size)
        self._edited()

    @action
    def _reseed(self) -> None:
        self.inputs.reseed()
        self._edited()

    @action(busy="Reading…")
    def _open_upload(self, names: list[str]) -> None:
        try:
            with self.uploaded(names) as paths:
                for path in paths:
                    self.inputs.give(read_tensors(path, self.inputs.names))
        finally:
            self._edited()

    @property
    def _is_running(self) -> bool:
        return any(activity != _COMPILING for activity in self._jobs.activities)

    def _halt(self) -> None:
        self._jobs.drop_waiting(keep=_COMPILING)
        self._must_stop = True
        for runner in filter(None, [*self._machines.values(), self.session]):
            runner.stop()

    def _edited(self) -> None:
        self._edits += 1
        if not self.session:
            self._outcome = "Ready"
        self._inputs = self.inputs.form()
        self._follow_inputs()

    def _values_to_list(self) -> list[Value] | None:
        """None where the code does not depend on them, or they do not fit."""
        with self.reporting(WorkbenchError):
            return self.inputs.values() if self.inputs.sizes else None
        return None

    def _wait_for_code(self) -> None:
        if not self._is_running:
            self._jobs.wait()
        if self._code is None:
            self._jobs.perform(_COMPILING, partial(self._compile, self._is_optimised, self._values_to_list()))

    def _machine(self, is_optimised: bool) -> vm.VirtualMachine:
        if is_optimised not in self._machines:
            passes = (self._passes or None) if is_optimised else []
            self._machines[is_optimised] = vm.VirtualMachine(vm.compile(self.module, passes), self._threads)
        return self._machines[is_optimised]

    @paused_gc()
    def _compile(self, is_optimised: bool, values: list[Value] | None) -> vm.VirtualMachine:
        machine = self._machine(is_optimised)
        code = machine.executable.program if values is None else machine.executable.program_for("main", values)
        if code is self._code:
            return machine
        self._end_session("Ready")
        rows, drawing = listing_rows(code), Drawing(code.module)
        with self._lock, self.hold_sync():
            kept = carried_over(*self._as_set, code) if self._as_set else set()
            if len(kept) < len(self.breakpoints):
                self._outcome = f"Ready; this code has a place for {len(kept)} of {len(self.breakpoints)} breakpoints"
            self._code, self.breakpoints, self._listing, self._profile = code, kept, rows, {}
            self.show(drawing)
        return machine

    def _perform(self, command: str) -> Any:
        if self._is_running:
            raise WorkbenchError("the program is running; stop it first")
        return self._jobs.perform(*self._job(command))

    def _job(self, command: str) -> tuple[str, Callable[[], Any]]:
        """It takes the inputs and the passes as they are now, whatever is changed before its turn comes."""
        values = [] if command in _MOVES else self.inputs.values()
        edits, is_optimised, self._must_stop = self._edits, self._is_optimised, self._must_stop and self._is_running

        def work() -> Any:
            if command in _MOVES:
                return self._move(command)
            self._end_session("Stopped")
            self.result, self._result_edits = None, edits
            machine = self._compile(is_optimised, values)
            return {"run": self._run, "profile": self._run_profiled, "debug": self._debug}[command](machine, values)

        return _PROFILING if command == "profile" else _RUNNING, partial(self._attempt, work)

    def _attempt(self, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except KeyboardInterrupt:
            self._outcome = "Stopped"
            raise
        except WorkbenchError as error:
            self._outcome = "Stopped" if self._must_stop else "Failed"
            if not self._must_stop:
                self._select(getattr(error, "node", None))
                raise
        finally:
            self._must_stop = False

    def _heed_stop(self) -> None:
        """The machine hears Stop only while it runs."""
        if self._must_stop:
            raise ExecutionError("the run was stopped")

    def _run(self, machine: vm.VirtualMachine, values: list[Value]) -> None:
        self._heed_stop()
        self.result, self._outcome = machine.invoke("main", *values), "Finished"

    def _run_profiled(self, machine: vm.VirtualMachine, values: list[Value]) -> Profile:
        def sample() -> Profile:
            self._heed_stop()
            return machine.profile("main", *values)

        profile = median_profile(sample)
        self.result, self._outcome = profile.result, f"Finished in {seconds_text(profile.seconds)}"
        with self._lock:
            assert self._code is not None
            drawing = self.drawings["graph"]
            drawing.times, drawing.color_by = profile.seconds_by_node(), "time"
            self._profile, self._profile_edits = profile_table(profile, self._code), self._result_edits
        return profile

    def _debug(self, machine: vm.VirtualMachine, values: list[Value]) -> Session:
        session = self.session = machine.debug("main", *values)
        session.breakpoints = self.breakpoints
        if self.breakpoints and session.address not in self.breakpoints and not self._must_stop:
            session.resume()
        self._follow_session(session)
        return session

    def _move(self, how: str) -> None:
        if (session := self.session) and not self._must_stop:  # An earlier click may have ended the run.
            getattr(session, how)()
            self._follow_session(session)

    def _follow_session(self, session: Session) -> None:
        self._frame, self._register = 0, -1
        if session.state == "finished":
            self.result = session.result
            return self._end_session("Finished")
        self._select(self._node_at(session.address))
        if session.error:
            raise session.error
        self._outcome = f"Paused at {session.address}, {count_text(session.depth, 'frame')}"

    def _end_session(self, outcome: str) -> None:
        with self._lock:
            session, self.session, self._outcome = self.session, None, outcome
        if session:
            session.close()

    def _node_at(self, address: int) -> Expr:
        assert self._code is not None
        return self._code.instructions[address].node

    def _select(self, node: Expr | None) -> None:
        with self._lock:
            if node in (drawing := self.drawings["graph"]).graph.place:
                drawing.select(node)

    def _publish(self) -> None:
        with self._lock, self.hold_sync():
            drawing, activities, is_running = self.drawings["graph"], self._jobs.activities, self._is_running
            session = None if is_running else self.session
            drawing.marks = {self._node_at(each): Mark("red", "breakpoint") for each in self.breakpoints}
            if session:
                badge = "failed" if session.error else "next"
                drawing.marks[self._node_at(session.address)] = Mark("amber", badge, ring=True)
            if drawing.times and self._profile_edits != self._edits:
                drawing.times, drawing.color_by = {}, "kind"
            self.show(drawing)
            names = self.module.attrs.get("output_names") or ()
            self._status = {
                "text": activities[0] if activities else self._outcome,
                "isBusy": bool(activities),
                "isRunning": is_running,
                "canStep": bool(self.session and not self.session.error),
                "isOptimised": self._is_optimised,
                "breakpoints": sorted(self.breakpoints),
                "linked": linked_addresses(self._code, drawing.selection) if self._code else [],
                "stack": stack_table(session, self._frame, self._register) if session else None,
                "result": None if self.result is None or is_running else value_sections(self.result, names),
                "isResultStale": self._result_edits != self._edits,
                "isProfileStale": self._profile_edits != self._edits,
            }
