"""The interface between the debugger and the formats of programs. Only a front end's own folder names its format."""

import os
import pkgutil
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

from workbench.debug.weights import WeightPool
from workbench.errors import WorkbenchError
from workbench.extras import load_plugin, plugin_names
from workbench.inputs.generator import input_names
from workbench.inputs.literals import Literal
from workbench.interpreter.values import Value
from workbench.ir import Array, Constant, Expr, IRModule
from workbench.ir.node import Node
from workbench.transform import Pass

if TYPE_CHECKING:
    from workbench.backends import Backend
    from workbench.debug.accuracy.pairing import Pairing
    from workbench.debug.reduction.repro import Script, ScriptWriter
    from workbench.debug.reduction.search import Case, Search
    from workbench.debug.snapshot import Snapshot
    from workbench.debug.validate.verdict import Verdict

Subject: TypeAlias = Any
"""A path, a module, an expression, a snapshot, or a program in a form that some front end recognises."""

# Asked in this order, with those of other packages before the last. The last takes every file that no other claims.
_FRONTENDS = {
    "ONNX": "workbench.debug.frontends.onnx.frontend:OnnxFrontend",
    "PyTorch": "workbench.debug.frontends.torch.frontend:TorchFrontend",
    "Relay": "workbench.debug.frontends.relay.frontend:RelayFrontend",
}


class Artefact(Node):
    """The user's own program, as its front end keeps it. It is immutable, and is saved with a trace."""

    frontend: ClassVar[str]


class Write(NamedTuple):
    """An input, or some state of its own, that a program writes to. Its last value counts as a result."""

    place: int | str
    """The position of the input, or the name of the state."""
    first: int | Constant
    """What it holds before the call: an input, by position, or a constant."""
    is_made: bool = True
    """False if this program does not write it. It is then listed to match another version, which does."""


@dataclass(frozen=True)
class Convention:
    """How a program is called. It is part of the program."""

    inputs: Sequence[str]
    outputs: Sequence[str] = ()
    """The names by which a caller fetches the results, if it does."""
    defaults: Sequence[str] = ()
    """Further inputs, which a caller may leave out. The module holds them as constants."""
    is_by_name: bool = False
    writes: Sequence[Write] = ()
    """Their final values follow the results: first those of inputs in order, and then those of state by name."""


class Outcome(Enum):
    RETURNS = auto()
    FAILS = auto()
    DOES_NOT_LOAD = auto()
    NO_RUNTIME = auto()


class NativeRun(NamedTuple):
    outcome: Outcome
    result: Value = None
    """Shaped like the result of the snapshot's module."""
    reason: str = ""


class Cutter:
    """A program that has been run once, and can be cut at its inner values. These have the format's own names."""

    values: Mapping[str, Array]
    """The inputs, and then each tensor that is computed from them, in order."""
    outputs: Sequence[str]

    def downstream(self, origins: Collection[str]) -> set[str]:
        """The values that the nodes with these names make, and all that depend on them."""
        raise NotImplementedError

    def reads(self, starts: Collection[str], ends: Sequence[str]) -> set[str]:
        """The values that are needed for `ends` when `starts` are given."""
        raise NotImplementedError

    def cut(self, starts: Sequence[str], ends: Sequence[str]) -> Subject:
        """A program that takes exactly `starts`, in order, and returns `ends`."""
        raise NotImplementedError


class Frontend:
    """All that the debugger asks of a format. The defaults suit a format with no runtime or checker of its own."""

    name: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    """The extensions of its files. A reduced case is saved with the first."""
    runtime: ClassVar[str] = ""
    """The name of what `run` calls."""
    optimizers: ClassVar[Mapping[str, Callable[..., list[Pass]]]] = {}
    """Outside tools by name, each giving its steps as passes."""

    # Import and export.

    def recognises(self, subject: Subject) -> bool:
        """Files are given as a `Path`. This must not load the format's library for a subject that is not its own."""
        raise NotImplementedError

    def open(self, subject: Subject, pool: WeightPool, previous: "Snapshot | None") -> "Snapshot":
        """Import a program. With no `previous` version, raise if it is invalid. Else record that in the snapshot."""
        raise NotImplementedError

    def with_example(self, subject: Subject, inputs: Any) -> Subject:
        """What to `open`, for a program that takes its types from the user's first sample."""
        return subject

    def is_log(self, path: Path) -> bool:
        """Whether the file holds many versions of a program, as its compiler prints them."""
        return False

    def read_log(self, path: Path, notes: list[str]) -> Iterator[tuple[str, "Snapshot"]]:
        """The versions, each with the name of the pass that made it."""
        raise NotImplementedError

    def export(self, module: IRModule) -> Subject:
        """The module in this format, for a pass of this format that follows a pass of another."""
        raise WorkbenchError(f"a program cannot be turned into a {self.name} one")

    def as_pass(self, function: Callable[..., Any]) -> Pass | None:
        """Wrap a plain function on this format's programs as a pass. None if the format has no such passes."""
        return None

    def restore(self, snapshot: "Snapshot") -> Any:
        """A copy of the user's own program, as their own library holds it. None if there is only the module."""
        return None

    def check_stored(self, artefact: Artefact) -> None:
        """Raise `FormatError` if an artefact that came from an archive is damaged or unsafe."""

    # The calling convention.

    def convention(self, snapshot: "Snapshot") -> Convention:
        return Convention(input_names(snapshot.module) if "main" in snapshot.module.functions else ())

    def with_defaults_as_inputs(
        self, snapshot: "Snapshot", names: Collection[str]
    ) -> tuple["Snapshot", dict[str, Value]]:
        """The same program with a parameter for each of these `defaults` of its convention, and their values."""
        return snapshot, {}

    def example(self, snapshot: "Snapshot") -> Mapping[str, Value] | None:
        """Inputs that came with the program. They are tried if the user gives none."""
        return None

    def literals(self, snapshot: "Snapshot") -> Iterable[Literal]:
        """The thresholds, keys and texts that the module does not show."""
        return ()

    # Native validity and native runs.

    def complaint(self, snapshot: "Snapshot") -> str | None:
        """What the format's own checker finds wrong."""
        return None

    def run(self, snapshot: "Snapshot", inputs: Mapping[str, Value] | None) -> NativeRun:
        """Run it in the format's own runtime, with optimisations off. With no inputs, only load the program."""
        return NativeRun(Outcome.NO_RUNTIME)

    def load_on(self, backend: "Backend", snapshot: "Snapshot") -> Callable[..., Any]:
        """The user's own program, loaded by a backend that has this format among its `formats`."""
        return backend.load(self.restore(snapshot))

    def computes_in(self, dtype: str) -> bool:
        """Whether `run` really computes in this dtype, and so may overrule what the interpreter finds in it."""
        return True

    # Lower precision.

    def pair_precisions(self, before: "Snapshot", after: "Snapshot") -> "Pairing":
        """Which parts of `after`, a float16 or quantised version, stand for which of `before`."""
        raise WorkbenchError(f"accuracy cannot be traced through a {self.name} program yet")

    # Fuzzing and reduction.

    def random_program(self, seed: int) -> Subject:
        raise WorkbenchError(f"there are no random {self.name} programs; give a function that makes one of a seed")

    def count_nodes(self, snapshot: "Snapshot") -> int:
        return len(snapshot.flow.nodes) - len(snapshot.module.functions)

    def with_lasting_origins(self, snapshot: "Snapshot") -> "Snapshot":
        """The same program, with origins that identify its calls in every smaller program that `shrink` makes."""
        return snapshot

    def shrink(self, search: "Search", suspects: Sequence[Expr]) -> None:
        """Offer the search smaller programs for its passes. `suspects` are nodes that are likely to matter."""
        raise NotImplementedError

    def shrink_pair(self, search: "Search", verdict: "Verdict") -> None:
        """Offer the search smaller pairs. Both programs are of this format."""
        raise NotImplementedError

    def cutter(self, snapshot: "Snapshot", inputs: Mapping[str, Value]) -> Cutter | None:
        """For reducing a pair whose other program may be of another format. None if it cannot be run or cut."""
        return None

    def runner_source(self, writer: "ScriptWriter", file: str) -> tuple[str, Sequence[str]] | None:
        """For another format's `repro.py`: a function that runs `file` on a list of arrays, and its packages."""
        return None

    def save(self, snapshot: "Snapshot", path: Path) -> None:
        raise NotImplementedError

    def script(self, case: "Case", verdict: "Verdict") -> "Script | None":
        """A `repro.py` that needs nothing of ours, if the case can have one."""
        return None


class NativePass(Pass):
    """A pass on a front end's own programs. Outside a trace, the module is exported for it and imported again."""

    frontend: ClassVar[str]
    needs: Sequence[str] = ()
    """The packages that it runs on, for a script to name."""
    is_exact = False

    def prepare(self, before: "Snapshot") -> Callable[[], Subject | None]:
        """A function that does the pass's own work, so that the pass is not charged with our time or errors.

        It gives the new program, or None if nothing changed. Raise `NotApplicable` if it cannot be tried.
        """
        raise NotImplementedError

    def transform_module(self, module: IRModule, context: Any) -> IRModule:
        frontend, pool = find_frontend(self.frontend), WeightPool()
        before = frontend.open(frontend.export(module), pool, None)
        result = self.prepare(before)()
        return (before if result is None else frontend.open(result, pool, None)).module

    def as_source(self, expression: Callable[[Any], str]) -> str:
        """Python that makes this pass again with `workbench` imported. `expression` writes any value."""
        return expression(self)


class ToolStep(NativePass):
    """A step of an outside tool. Its result is that of one run of the tool, with the steps so far enabled."""

    def continues(self, earlier: Sequence["ToolStep"]) -> bool:
        """Whether it belongs to the run that these steps begin."""
        raise NotImplementedError

    def prepare_in_run(
        self, given: "Snapshot", earlier: Sequence["ToolStep"], before: "Snapshot"
    ) -> Callable[[], Subject | None]:
        """As `prepare`, for a run on `given` with this step and `earlier` enabled. `earlier` alone gave `before`."""
        raise NotImplementedError

    def start_run(
        self, given: "Snapshot", steps: Sequence["ToolStep"]
    ) -> Callable[[int, "Snapshot"], Callable[[], Subject | None]]:
        """`prepare_in_run` for each of these steps in turn, by its place. A slow tool overrides it to look ahead."""
        return lambda index, before: steps[index].prepare_in_run(given, steps[:index], before)

    def whole_run(self, steps: Sequence["ToolStep"]) -> NativePass:
        """One pass, under this step's name, that runs the tool with these steps on."""
        raise NotImplementedError

    def prepare(self, before: "Snapshot") -> Callable[[], Subject | None]:
        return self.prepare_in_run(before, (), before)


class NotApplicable(WorkbenchError):
    """A pass that could not be tried, through no fault of its own."""


@cache
def find_frontend(name: str) -> Frontend:
    """One of ours, or one that another package offers in the entry-point group `workbench.frontends`."""
    if name in _FRONTENDS:
        found = pkgutil.resolve_name(_FRONTENDS[name])
    elif name in plugin_names("frontends"):
        found = load_plugin("frontends", name)
    else:
        raise WorkbenchError(f"there is no front end named {name}; install the package that offers it")
    if not (isinstance(found, type) and issubclass(found, Frontend) and getattr(found, "name", None) == name):
        raise WorkbenchError(f"the entry point {name} must be a subclass of Frontend whose name is {name!r}")
    return found()


def plugin_frontends() -> list[Frontend]:
    """Those of other packages. One that cannot be loaded gets a warning, so that the other formats still open."""
    found = []
    for name in plugin_names("frontends"):
        try:
            found += [] if name in _FRONTENDS else [find_frontend(name)]
        except WorkbenchError as error:
            warnings.warn(f"the front end {name} is left out: {error}", stacklevel=1)
    return found


def frontends() -> list[Frontend]:
    """All of them, in the order in which they are asked to recognise a program."""
    *first, last = map(find_frontend, _FRONTENDS)
    return [*first, *plugin_frontends(), last]


def frontend_named(name: str) -> Frontend:
    """By a name that the user typed, in any case."""
    known = {each.lower(): each for each in _FRONTENDS}
    if name.lower() not in known:
        raise WorkbenchError(f"there is no format named {name}; there are: {', '.join(_FRONTENDS)}")
    return find_frontend(known[name.lower()])


def module_frontend() -> Frontend:
    """The front end of a program that has no artefact, only a module."""
    return find_frontend(next(reversed(_FRONTENDS)))


def frontend_for(subject: Subject) -> Frontend:
    for frontend in frontends():
        if frontend.recognises(subject):
            return frontend
    formats = ", ".join(each.name for each in frontends())
    raise WorkbenchError(f"a program is a path, or an object of one of {formats}, not a {type(subject).__name__}")


def is_foreign(subject: Subject) -> bool:
    """Whether it is a program as another library holds it."""
    return any(each.recognises(subject) for each in frontends() if each is not module_frontend())


def as_subject(subject: Subject) -> Subject:
    """With a file's name as a `Path`."""
    if not isinstance(subject, str | os.PathLike):
        return subject
    if "\n" in str(subject):
        raise WorkbenchError("a text here is the name of a file; read a program from text with parse")
    return Path(subject).expanduser()
