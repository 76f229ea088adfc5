"""The VM panel: what its controls do, and what it shows of a run."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import traitlets

from workbench import vm
from workbench.draw import Drawing, Mark
from workbench.errors import WorkbenchError
from workbench.formats.tensors import read_tensors
from workbench.interpreter.arguments import Inputs
from workbench.interpreter.values import Value
from workbench.ir import Expr, paused_gc
from workbench.transform import Pass
from workbench.vm.bytecode import Bytecode
from workbench.vm.profile import Profile
from workbench.vm.session import Session
from workbench.widgets.base import Subject, action, is_large, read_program
from workbench.widgets.inputs import InputChoices, value_sections
from workbench.widgets.jobs import Jobs
from workbench.widgets.uploads import UploadingWidget
from workbench.widgets.vm_panel.runner import MOVES, Runner
from workbench.widgets.vm_panel.tables import linked_addresses, listing_rows, profile_table, stack_table

_COMPILING, _RUNNING, _PROFILING = "Compiling…", "Running…", "Profiling…"


class VMPanel(UploadingWidget):
    """Run, step through and profile `main` of a module, an expression or a file. `passes` are as for `vm.compile`.

    Inputs that are not given are generated. From Python, `run`, `profile` and `debug` return when they are done.
    The buttons run them in the background.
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
        self._edits = self._result_edits = self._profile_edits = 0  # A result from an earlier edit is out of date.
        self._frame, self._register = 0, -1
        self._jobs = Jobs(self, self._publish, self._halt)
        super().__init__(height=height, _inputs=self.inputs.form())
        self._runner = Runner(self.module, passes, threads, self._lock)
        self._is_optimised = self._runner.passes != []
        if is_large(self.module):  # The browser asks for the code once it has painted the program.
            self.show(Drawing(self.module))
        else:
            self._compile(self._is_optimised, self._values_to_list())
        self._publish()

    @property
    def machine(self) -> vm.VirtualMachine:
        """The `VirtualMachine` that the panel runs. It waits for compilation."""
        self._wait_for_code()
        return self._runner.machine(self._is_optimised)

    @property
    def bytecode(self) -> Bytecode:
        """What is listed: the code for the sizes of the chosen inputs."""
        self._wait_for_code()
        assert self._runner.code is not None
        return self._runner.code

    @property
    def breakpoints(self) -> set[int]:
        """Addresses in `bytecode`. Change them with `toggle_breakpoint`."""
        return self._runner.breakpoints

    @property
    def session(self) -> Session | None:
        """The run that `debug` began, until it ends."""
        return self._runner.session

    @property
    def result(self) -> Value:
        """The result of the last run, or None."""
        return self._runner.result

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
        if how not in MOVES:
            raise WorkbenchError(f"{how!r} is not a move; the moves are {', '.join(MOVES)}")
        if self.session is None:
            raise WorkbenchError("there is no paused run; call debug first")
        self._perform(how)

    @action
    def stop(self) -> None:
        """Pause a run under the debugger, and end any other, or one that is paused."""
        if self._is_running:
            self._halt()
        elif self.session:
            self._runner.end_session("Stopped")
            self._publish()

    @action
    def toggle_breakpoint(self, address: int) -> None:
        """Set or clear a breakpoint at an instruction's address."""
        if self._runner.code is None:
            self._wait_for_code()
        with self._lock:
            self.require_seen()
            self._runner.toggle_breakpoint(address)
        self._publish()

    def left_screen(self) -> None:
        self._halt()

    def close(self) -> None:
        """Close the widget, and stop any run."""
        if self.comm:
            self._halt()
        super().close()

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
            self._select(self._runner.node_at(address))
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
        self._runner.stop()

    def _edited(self) -> None:
        self._edits += 1
        if not self.session:
            self._runner.outcome = "Ready"
        self._inputs = self.inputs.form()
        self._follow_inputs()

    def _values_to_list(self) -> list[Value] | None:
        """The inputs to compile for. None if the code does not depend on their sizes, or if they are invalid."""
        with self.reporting(WorkbenchError):
            return self.inputs.values() if self.inputs.sizes else None
        return None

    def _wait_for_code(self) -> None:
        if not self._is_running:
            self._jobs.wait()
        if self._runner.code is None:
            self._jobs.perform(_COMPILING, partial(self._compile, self._is_optimised, self._values_to_list()))

    @paused_gc()
    def _compile(self, is_optimised: bool, values: list[Value] | None) -> vm.VirtualMachine:
        machine = self._runner.machine(is_optimised)
        code = machine.executable.program if values is None else machine.executable.program_for("main", values)
        if code is not self._runner.code:
            rows, drawing = listing_rows(code), Drawing(code.module)
            with self._lock, self.hold_sync():
                self._runner.switch_to(code)
                self._listing, self._profile = rows, {}
                self.show(drawing)
        return machine

    def _perform(self, command: str) -> Any:
        if self._is_running:
            raise WorkbenchError("the program is running; stop it first")
        return self._jobs.perform(*self._job(command))

    def _job(self, command: str) -> tuple[str, Callable[[], Any]]:
        """The job uses the inputs and the passes as they are now, even if they change before it starts."""
        runner, edits, is_optimised = self._runner, self._edits, self._is_optimised
        values = [] if command in MOVES else self.inputs.values()
        runner.must_stop = runner.must_stop and self._is_running

        def work() -> Any:
            if command in MOVES:
                return runner.move(command)
            runner.end_session("Stopped")
            runner.result, self._result_edits = None, edits
            machine = self._compile(is_optimised, values)
            return {"run": runner.run, "profile": self._run_profiled, "debug": runner.debug}[command](machine, values)

        return _PROFILING if command == "profile" else _RUNNING, partial(self._attempt, work)

    def _attempt(self, work: Callable[[], Any]) -> Any:
        """Do `work`, and select the node at which the run paused or failed."""
        runner = self._runner
        try:
            return work()
        except KeyboardInterrupt:
            runner.outcome = "Stopped"
            raise
        except WorkbenchError as error:
            runner.outcome = "Stopped" if runner.must_stop else "Failed"
            if not runner.must_stop:
                self._select(getattr(error, "node", None))
                raise
        finally:
            runner.must_stop, self._frame, self._register = False, 0, -1
            if (session := runner.session) and not session.error:
                self._select(runner.node_at(session.address))

    def _run_profiled(self, machine: vm.VirtualMachine, values: list[Value]) -> Profile:
        profile = self._runner.profile(machine, values)
        with self._lock:
            assert self._runner.code is not None
            drawing = self.drawings["graph"]
            drawing.times, drawing.color_by = profile.seconds_by_node(), "time"
            self._profile, self._profile_edits = profile_table(profile, self._runner.code), self._result_edits
        return profile

    def _select(self, node: Expr | None) -> None:
        with self._lock:
            if node in (drawing := self.drawings["graph"]).graph.place:
                drawing.select(node)

    def _publish(self) -> None:
        with self._lock, self.hold_sync():
            drawing, activities, is_running = self.drawings["graph"], self._jobs.activities, self._is_running
            runner, session = self._runner, None if is_running else self.session
            drawing.marks = {runner.node_at(each): Mark("red", "breakpoint") for each in self.breakpoints}
            if session:
                badge = "failed" if session.error else "next"
                drawing.marks[runner.node_at(session.address)] = Mark("amber", badge, ring=True)
            if drawing.times and self._profile_edits != self._edits:
                drawing.times, drawing.color_by = {}, "kind"
            self.show(drawing)
            names = self.module.attrs.get("output_names") or ()
            self._status = {
                "text": activities[0] if activities else runner.outcome,
                "isBusy": bool(activities),
                "isRunning": is_running,
                "canStep": bool(self.session and not self.session.error),
                "isOptimised": self._is_optimised,
                "breakpoints": sorted(self.breakpoints),
                "linked": linked_addresses(runner.code, drawing.selection) if runner.code else [],
                "stack": stack_table(session, self._frame, self._register) if session else None,
                "result": None if self.result is None or is_running else value_sections(self.result, names),
                "isResultStale": self._result_edits != self._edits,
                "isProfileStale": self._profile_edits != self._edits,
            }
