"""Running a program on the virtual machine: its bytecode, a debugger and a profile."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

import traitlets

from workbench import vm
from workbench.draw import Drawing, Mark
from workbench.draw.graph.labels import seconds_text
from workbench.draw.inspector import Json
from workbench.errors import ExecutionError, WorkbenchError
from workbench.formats.tensors import read_tensors
from workbench.interpreter.arguments import Inputs
from workbench.interpreter.values import Value
from workbench.ir import Expr, Program, as_module
from workbench.transform import Pass
from workbench.vm.bytecode import Bytecode
from workbench.vm.profile import Profile
from workbench.vm.session import Session
from workbench.widgets.base import action
from workbench.widgets.inputs import InputChoices, value_sections
from workbench.widgets.uploads import UploadingWidget
from workbench.widgets.vm_panel.tables import linked_addresses, listing_rows, profile_table, stack_table
from workbench.wording import count_text

_QUICK_SECONDS = 0.2  # What ends sooner is never shown as running, so that stepping does not flicker.


class VMPanel(UploadingWidget):
    """Run, step through and profile `main`. Inputs that are not given are made up. `passes` are as for `vm.compile`.

    From Python, `run`, `profile` and `debug` return when they are done. In the browser they can be stopped.
    """

    script = "vm_panel.js"
    styles = ("studio.css", "vm_panel.css")

    _activity = ""  # What the machine is doing, if anything.
    _listing: Any = traitlets.List().tag(sync=True)
    _inputs: Any = traitlets.Dict().tag(sync=True)
    _profile: Any = traitlets.Dict().tag(sync=True)
    _status: Any = traitlets.Dict().tag(sync=True)

    def __init__(
        self,
        program: Program,
        inputs: Inputs | None = None,
        *,
        passes: Iterable[Pass] | None = None,
        threads: int = 1,
        height: int = 540,
    ) -> None:
        self.module = as_module(program).snapshot()
        self.inputs = InputChoices(self.module, inputs)
        self.breakpoints: set[int] = set()
        """Addresses in `bytecode`. Change them with `toggle_breakpoint`."""
        self.session: Session | None = None
        self.result: Value = None
        self._passes, self._threads = None if passes is None else list(passes), threads
        self._is_optimised = self._passes != []
        self._code: Bytecode | None = None
        self._outcome, self._must_stop = "Ready", False
        self._frame, self._register = 0, -1
        self._lock = threading.RLock()  # The worker and the browser's actions both draw.
        super().__init__(height=height)
        self.open_with(self.module, "Compiling…", self._compile)

    @property
    def machine(self) -> vm.VirtualMachine:
        self.finish_opening()
        return self._machine

    @property
    def bytecode(self) -> Bytecode:
        """What is listed: the code for the sizes of the chosen inputs."""
        self.finish_opening()
        assert self._code is not None
        return self._code

    def run(self) -> Value:
        self._perform("Running…", self._run)
        return self.result

    def profile(self) -> Profile:
        """Run, and show each kernel's time in the table and on the graph."""
        profile: Profile = self._perform("Profiling…", self._run_profiled)
        return profile

    def debug(self) -> Session:
        """Begin a run, and pause at the first breakpoint or, with none, at the start. Move it on with `move`."""
        session: Session = self._perform("Running…", self._begin_session)
        return session

    def move(self, how: str) -> None:
        """Move the paused run by `"step"`, `"step_over"`, `"step_out"` or `"resume"`."""
        self._perform("Running…", self._mover(how))

    @action
    def stop(self) -> None:
        """Pause a run under the debugger, and end any other, or one that is paused."""
        self._must_stop = True
        self.machine.stop()
        if self.session and self._activity:
            self.session.stop()
        elif self.session:
            self._end_session("Stopped")
            self._publish()

    @action
    def toggle_breakpoint(self, address: int) -> None:
        if address not in range(len(self.bytecode.instructions)):
            raise WorkbenchError(f"there is no instruction at {address}")
        self.breakpoints ^= {address}
        self._publish()

    def close(self) -> None:
        if self._activity:
            self.stop()
        super().close()

    def show(self, drawing: Drawing, pane: str = "graph") -> None:
        with self._lock:
            super().show(drawing, pane)

    def selected(self, pane: str, expr: Expr | None) -> None:
        self._publish()

    @action
    def _start(self, command: str) -> None:
        """Work in a thread, so that the kernel stays free to hear Stop."""
        works = {"run": self._run, "profile": self._run_profiled, "debug": self._begin_session}
        work = works.get(command) or self._mover(command)
        self._claim("Profiling…" if command == "profile" else "Running…")

        def perform() -> None:
            with self.reporting():
                self._finish(work)

        worker = threading.Thread(target=perform, daemon=True)
        worker.start()
        worker.join(_QUICK_SECONDS)
        self._publish()

    @action
    def _select_address(self, address: int) -> None:
        self._select(self.bytecode.instructions[address].node)
        self._publish()

    @action
    def _inspect(self, frame: int, register: int = -1) -> None:
        self._frame, self._register = frame, register
        if self.session and (frames := self.session.frames(frame + 1)[frame:]):
            held = [each.node for each in frames[0].registers if each.index == register]
            self._select(held[0] if held else frames[0].node)
        self._publish()

    @action(busy="Compiling…")
    def _set_optimised(self, is_optimised: bool) -> None:
        self._require_idle()
        self._is_optimised = is_optimised
        self._compile()

    @action
    def _choose_input(self, index: int, choice: str) -> None:
        self.inputs.choices[index] = choice.strip() or "random"
        self._inputs = self.inputs.form()
        self.inputs.values()

    @action(busy="Compiling…")
    def _resize(self, name: str, size: int) -> None:
        self._require_idle()
        self.inputs.resize(name, size)
        self._follow_inputs()

    @action
    def _reseed(self) -> None:
        self.inputs.reseed()

    @action(busy="Reading…")
    def _open_upload(self, names: list[str]) -> None:
        self._require_idle()
        with self.uploaded(names) as paths:
            for path in paths:
                self.inputs.give(read_tensors(path, self.inputs.names))
        self._follow_inputs()

    def _compile(self) -> None:
        passes = (self._passes or None) if self._is_optimised else []
        self._machine = vm.VirtualMachine(vm.compile(self.module, passes), self._threads)
        self._follow_inputs()

    def _follow_inputs(self) -> None:
        self._inputs = self.inputs.form()
        self._end_session("Ready")
        try:
            self._arguments()
        except WorkbenchError as error:
            self.error = str(error)
            self._list(self.machine.executable.program)
        self._publish()

    def _arguments(self) -> list[Value]:
        values = self.inputs.values()
        self._list(self.machine.executable.program_for("main", values))
        if self._activity and self._must_stop:  # The machine hears Stop only once it runs.
            raise ExecutionError("the run was stopped")
        return values

    def _list(self, code: Bytecode) -> None:
        if code is self._code:
            return
        with self._lock:
            self._code, self.breakpoints, self._profile = code, set(), {}
            self._listing = listing_rows(code)
            self.show(Drawing(code.module))

    def _perform(self, activity: str, work: Callable[[], Any]) -> Any:
        self._claim(activity)
        self._publish()
        return self._finish(work)

    def _require_idle(self) -> None:
        if self._activity:
            raise WorkbenchError("the program is running; stop it first")

    def _claim(self, activity: str) -> None:
        self.finish_opening()
        with self._lock:
            self._require_idle()
            self._activity, self._must_stop, self.result = activity, False, None

    def _finish(self, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except WorkbenchError:
            self._outcome = "Stopped" if self._must_stop else "Failed"
            if not self._must_stop:
                raise
        finally:
            self._activity = ""
            self._publish()

    def _run(self) -> None:
        self._end_session("Stopped")
        self.result, self._outcome = self.machine.invoke("main", *self._arguments()), "Finished"

    def _run_profiled(self) -> Profile:
        self._run()  # The first run pays for cold caches and fresh memory.
        profile = self.machine.profile("main", *self._arguments())
        self._outcome = f"Finished in {seconds_text(profile.seconds)}"
        with self._lock:
            drawing = self.drawings["graph"]
            drawing.times, drawing.color_by = profile.seconds_by_node(), "time"
            self._profile = profile_table(profile, self.bytecode)
        return profile

    def _begin_session(self) -> Session:
        self._end_session("Stopped")
        session = self.session = self.machine.debug("main", *self._arguments())
        session.breakpoints = self.breakpoints
        if self.breakpoints and session.address not in self.breakpoints and not self._must_stop:
            session.resume()
        self._follow_session(session)
        return session

    def _mover(self, how: str) -> Callable[[], None]:
        session = self.session
        if session is None or how not in ("step", "step_over", "step_out", "resume"):
            raise WorkbenchError("a run that debug has begun moves by step, step_over, step_out or resume")

        def move() -> None:
            getattr(session, how)()
            self._follow_session(session)

        return move

    def _follow_session(self, session: Session) -> None:
        self._frame, self._register = 0, -1
        if session.state == "finished":
            self.result = session.result
            return self._end_session("Finished")
        self._select(self.bytecode.instructions[session.address].node)
        if session.error:
            raise session.error
        self._outcome = f"Paused at {session.address}, {count_text(session.depth, 'frame')}"

    def _end_session(self, outcome: str) -> None:
        session, self.session, self._outcome = self.session, None, outcome
        if session:
            session.close()

    def _select(self, node: Expr) -> None:
        with self._lock:
            drawing = self.drawings["graph"]
            drawing.select(node if node in drawing.graph.place else None)

    def _publish(self) -> None:
        with self._lock, self.hold_sync():
            code, drawing = self.bytecode, self.drawings["graph"]
            session = None if self._activity else self.session
            drawing.marks = {code.instructions[each].node: Mark("red", "breakpoint") for each in self.breakpoints}
            if session:
                badge = "failed" if session.error else "next"
                drawing.marks[code.instructions[session.address].node] = Mark("amber", badge, ring=True)
            self.show(drawing)
            self._status = {
                "text": self._activity or self._outcome,
                "isRunning": bool(self._activity),
                "canStep": bool(session and session.state == "paused"),
                "isOptimised": self._is_optimised,
                "breakpoints": sorted(self.breakpoints),
                "linked": linked_addresses(code, drawing.selection),
                "stack": stack_table(session, self._frame, self._register) if session else None,
                "result": self._result_sections(),
            }

    def _result_sections(self) -> list[Json] | None:
        if self.result is None or self._activity:
            return None
        return value_sections(self.result, self.module.attrs.get("output_names") or ())
