"""Writing `repro.py`. A name from a model appears in it only as a string literal."""

import ast
import importlib.metadata
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from workbench.backends import Backend
from workbench.debug.frontend import NativePass
from workbench.debug.reduction.introspection import Unwritable, changed_options, import_path
from workbench.debug.reduction.search import Case
from workbench.debug.reduction.source_code import SourceWriter
from workbench.debug.snapshot import Snapshot
from workbench.debug.validate.comparator import coarsest_unit
from workbench.debug.validate.verdict import Verdict
from workbench.errors import FormatError
from workbench.interpreter.values import Value, fold_value
from workbench.ir import Array, Op
from workbench.numerics.comparison import difference
from workbench.numerics.dtypes import widened
from workbench.transform import Pass

_FIRST_LINES = {
    "passes": '"""The last of PASSES goes wrong on the model in this folder. Once that is mended, this exits with 0.',
    "pair": '"""The two programs in this folder disagree. Once they agree, this exits with 0.',
    "backends": '"""Two runtimes disagree on the model in this folder. Once they agree, this exits with 0.',
}
_SCRIPT_UNITS = 32


class Script(NamedTuple):
    text: str
    """It names each file that it reads as `folder / "name"`. A later case may replace only those files."""
    arrays: dict[str, Array]
    """For `inputs.npz`."""
    built: Sequence[Snapshot] = ()
    """The programs that it builds itself, so that the case needs no file of them."""


class ScriptWriter(SourceWriter):
    def __init__(self) -> None:
        super().__init__()
        self._included: set[tuple[Path, str | None]] = set()

    def include(self, path: Path, only: str | None = None) -> None:
        """Copy the imports, and one definition or all, of a file of ours that needs nothing else of ours."""
        text = "" if (path, only) in self._included else path.read_text(encoding="utf-8")
        self._included.add((path, only))
        for statement in ast.parse(text).body:
            source, name = str(ast.get_source_segment(text, statement)), getattr(statement, "name", "")
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self.imports[source] = None
            elif isinstance(statement, ast.FunctionDef | ast.ClassDef):
                self.definitions += [source] if only in (None, name) else []
            elif isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Constant):
                self.definitions.append(source)

    def or_asking(self, applied: Pass | Backend, write: Callable[["ScriptWriter"], str]) -> str:
        """Where a pass cannot be copied, the script says what to put in its place."""
        count = len(self.definitions)
        try:
            return write(self)
        except (Unwritable, RecursionError) as error:
            del self.definitions[count:]
            what = "pass {} in PASSES" if isinstance(applied, Pass) else "backend {} in place of this call"
            return self._asking("Put the " + what.format(applied.name), error)

    def register(self, op: Op) -> None:
        count = len(self.definitions)
        try:
            self.define_operator(op)
        except (Unwritable, RecursionError) as error:
            self.definitions[count:] = [self._asking(f"Register the operator {op} in place of this line", error)]

    def list_passes(self, sources: Iterable[str]) -> None:
        self.definitions.append("PASSES = [\n" + "".join(f"    {each},\n" for each in sources) + "]")

    def text(self, needs: Iterable[str], main: Sequence[str], case: Case) -> str:
        """`needs` are packages, and `main` the lines to run."""
        versions = ", ".join(_with_version(name) for name in dict.fromkeys(needs))
        imports = "\n".join(sorted(self.imports, key=lambda line: (line.startswith("from"), line)))
        kind = "pair" if case.second else "backends" if case.backends else "passes"
        header = f'{_FIRST_LINES[kind]}\n\nSeen with {versions}.\n"""\n\n{imports}'
        last = 'if __name__ == "__main__":' + "".join(f"\n    {line}" for line in main)
        return "\n\n\n".join([header, *self.definitions, last]) + "\n"

    def _asking(self, request: str, error: Exception) -> str:
        self.imports["import sys"] = None
        reason = error if isinstance(error, Unwritable) else "it refers to itself"
        return f"sys.exit({f'{request}. It could not be copied: {reason}.'!r})"


def script_tolerance(case: Case, verdict: Verdict) -> tuple[float, bool]:
    """For `difference`: as loose as a sound rewrite needs, but tight enough to show this fault."""
    units = (coarsest_unit(each.flow) for each in (verdict.step.snapshots if verdict.step else [case.first]))
    tolerance = min(_SCRIPT_UNITS * max(units), 0.02) if case.tolerance is None else case.tolerance
    old, new = verdict.results or (None, None)
    choices = [(tolerance, True), *((tolerance / 4**step, False) for step in range(4))]
    return next((each for each in choices if new is None or difference(old, new, 2 * each[0], each[1])), (0.0, False))


def workbench_script(case: Case) -> Script:
    """For any case. It needs the workbench."""
    writer, arrays = ScriptWriter(), dict[str, Array]()
    for snapshot in filter(None, (case.first, case.second)):
        for op in (expr for expr in snapshot.flow.exprs if isinstance(expr, Op)):
            writer.register(op)
    writer.imports.update(dict.fromkeys(["import pathlib", "import numpy", "import workbench"]))
    files = [f'folder / "{name}"' for name in case_files(case)]
    main = ["folder = pathlib.Path(__file__).parent", 'arrays = dict(numpy.load(folder / "inputs.npz"))']
    main += _input_lines(case, files[0], arrays)
    if case.second:
        main.append(f"trace = workbench.debug.Trace.of_pair({', '.join(files)}, inputs, tolerance={case.tolerance!r})")
    elif case.backends:
        backends = ", ".join(writer.or_asking(each, partial(_backend_source, each)) for each in case.backends)
        arguments = f"{files[0]}, {backends}, inputs, tolerance={case.tolerance!r}"
        main.append(f"trace = workbench.compare_backends({arguments}).step.trace")
    else:
        writer.list_passes([writer.or_asking(each, partial(_pass_source, each)) for each in case.passes])
        main.append(f"trace = workbench.trace({files[0]}, PASSES, inputs, tolerance={case.tolerance!r})")
    main += ["print(trace)", "raise SystemExit(1 if trace.first_bad else 0)"]
    tools = [tool for each in case.passes if isinstance(each, NativePass) for tool in each.needs]
    return Script(writer.text(["ir-workbench", *tools], main, case), arrays)


def case_files(case: Case) -> dict[str, Snapshot]:
    programs = {"before": case.first, "after": case.second} if case.second else {"model": case.first}
    return {name + snapshot.frontend.suffixes[0]: snapshot for name, snapshot in programs.items()}


def files_of_script(script: Path) -> set[str]:
    """The names of a script that we wrote and of the files that it reads. Anyone else's script has none."""
    text = script.read_text(encoding="utf-8", errors="replace") if script.is_file() else ""
    if not text.startswith(tuple(_FIRST_LINES.values())):
        return set()
    return {script.name, *re.findall(r"""folder / ["']([\w.]+)["']""", text)}


def _with_version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return package


def _pass_source(applied: Pass, writer: ScriptWriter) -> str:
    return applied.as_source(writer.expression) if isinstance(applied, NativePass) else writer.expression(applied)


def _backend_source(backend: Backend, writer: ScriptWriter) -> str:
    options = changed_options(type(backend), vars(backend)) if import_path(type(backend)) else None
    if options is None:
        return writer.expression(backend)
    return f"{writer.expression(type(backend))}(**{writer.expression(options)})"


def _input_lines(case: Case, file: str, arrays: dict[str, Array]) -> list[str]:
    """An input that is a tuple or a data value is put together from arrays, which are added to `arrays`."""
    inputs, lines = case.inputs or {}, list[str]()
    arrays.update({name: widened(value) for name, value in inputs.items() if isinstance(value, np.ndarray)})

    def tensor(array: Value) -> str:
        if isinstance(array, list):
            return f"[{', '.join(map(tensor, array))}]"
        if not isinstance(array, np.ndarray):
            raise FormatError(f"an input that is a {type(array).__name__} cannot be saved")
        name = next(name for index in range(len(arrays) + 1) if (name := f"part.{index}") not in arrays)
        arrays[name] = widened(array)
        return f"arrays[{name!r}]"

    def joined(old: Value, parts: tuple[str, ...]) -> str:
        fields = f"({''.join(f'{part}, ' for part in parts)})"
        if not isinstance(old, tuple):
            fields = f"workbench.ConstructorValue(program.constructor({old.constructor.name_hint!r}), {fields})"
        lines.append(f"value{len(lines)} = {fields}")
        return f"value{len(lines) - 1}"

    values = [
        f"arrays[{name!r}]" if name in arrays else fold_value(inputs[name], tensor, joined)
        for name in (case.first.convention.inputs if inputs else ())
    ]
    start = [f"program = workbench.load({file})"] if lines else []
    return [*start, *lines, f"inputs = [{', '.join(values)}]" if values else "inputs = None"]
