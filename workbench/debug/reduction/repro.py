"""Writing `repro.py`. No name from a model is in it but as a quoted text."""

import ast
import importlib.metadata
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from workbench.debug.outside import FunctionOnModel, OnnxPass, OptimizerStep
from workbench.debug.reduction.introspection import Unwritable
from workbench.debug.reduction.search import NamedInputs
from workbench.debug.reduction.source_code import SourceWriter
from workbench.debug.worker import STANDALONE
from workbench.errors import FormatError
from workbench.interpreter.values import Value, fold_value
from workbench.ir import Array, Op
from workbench.transform import Pass

_FIRST_LINE = '"""The last of PASSES goes wrong on the model in this folder. Once that is mended, this exits with 0.'
_WORKBENCH_MAIN = """def reproduce():
    folder = pathlib.Path(__file__).parent
    arrays = dict(numpy.load(folder / "inputs.npz"))
    program = folder / {file!r}
{setup}    trace = workbench.trace(program, PASSES, {inputs}, tolerance={tolerance!r})
    print(trace)
    return 1 if trace.first_bad else 0"""


def write_script(
    passes: Sequence[Pass], operators: Iterable[Op], inputs: NamedInputs, is_onnx: bool, tolerance: float | None
) -> tuple[str, dict[str, Array]]:
    """The script, and the arrays that it loads. If all the passes are on ONNX models, it needs nothing of ours."""
    writer = SourceWriter()
    arrays = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
    tools = sorted({each.tool for each in passes if isinstance(each, OptimizerStep)})
    if is_onnx and all(isinstance(each, OnnxPass) for each in passes):
        for tool in tools:
            _include(writer, f"{tool}_steps", {"apply_step": f"run_{tool}"}, omit=("default_steps", "all_steps"))
        listed = [_written(_model_function, writer, each) for each in passes]
        _include(writer, "judge")
        _include(writer, "reproduce")
        main, needs = f"reproduce(PASSES, run_model, {tolerance!r})", ["onnx", "onnxruntime", *tools]
    else:
        for op in operators:
            _define_operator(writer, op)
        listed = [_written(_workbench_pass, writer, each) for each in passes]
        writer.imports.update(dict.fromkeys(["import pathlib", "import numpy", "import workbench"]))
        writer.definitions.append(_workbench_main(inputs, arrays, is_onnx, tolerance))
        main, needs = "reproduce()", ["ir-workbench", *tools]
    header = f'{_FIRST_LINE}\n\nSeen with {", ".join(_with_version(name) for name in dict.fromkeys(needs))}.\n"""'
    parts = [
        header + "\n\n" + "\n".join(sorted(writer.imports, key=lambda line: (line.startswith("from"), line))),
        *writer.definitions,
        "PASSES = [\n" + "".join(f"    {each},\n" for each in listed) + "]",
        f'if __name__ == "__main__":\n    raise SystemExit({main})',
    ]
    return "\n\n\n".join(parts) + "\n", arrays


def files_of_case(script: Path) -> set[str]:
    """The names of a script that we wrote and of the files that it reads. Anyone else's script has none."""
    text = script.read_text(encoding="utf-8", errors="replace") if script.is_file() else ""
    if not text.startswith(_FIRST_LINE):
        return set()
    return {script.name, *re.findall(r"""folder / ["']([\w.]+)["']""", text)}


def _with_version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return package


def _include(
    writer: SourceWriter, script: str, renamed: dict[str, str] | None = None, omit: Sequence[str] = ()
) -> None:
    text = (STANDALONE / f"{script}.py").read_text(encoding="utf-8")
    for statement in ast.parse(text).body:
        source = str(ast.get_source_segment(text, statement))
        if isinstance(statement, ast.Import | ast.ImportFrom):
            writer.imports[source] = None
        elif isinstance(statement, ast.FunctionDef) and statement.name not in omit:
            name = (renamed or {}).get(statement.name, statement.name)
            writer.definitions.append(source.replace(statement.name, name, 1))


def _written(write: Callable[[SourceWriter, Pass], str], writer: SourceWriter, applied: Pass) -> str:
    """Where a pass cannot be copied, the script says what to put in its place."""
    count = len(writer.definitions)
    try:
        return write(writer, applied)
    except (Unwritable, RecursionError) as error:
        del writer.definitions[count:]
        return _asking(writer, f"Put the pass {applied.name} in PASSES", error)


def _define_operator(writer: SourceWriter, op: Op) -> None:
    count = len(writer.definitions)
    try:
        writer.define_operator(op)
    except (Unwritable, RecursionError) as error:
        writer.definitions[count:] = [_asking(writer, f"Register the operator {op} in place of this line", error)]


def _asking(writer: SourceWriter, request: str, error: Exception) -> str:
    writer.imports["import sys"] = None
    reason = error if isinstance(error, Unwritable) else "it refers to itself"
    return f"sys.exit({f'{request}. It could not be copied: {reason}.'!r})"


def _model_function(writer: SourceWriter, applied: Pass) -> str:
    if isinstance(applied, OptimizerStep):
        return f"lambda model: run_{applied.tool}(model, {applied.step!r})"
    if not isinstance(applied, FunctionOnModel):
        raise Unwritable(f"it is a {type(applied).__name__}")
    return writer.expression(applied.fn)


def _workbench_pass(writer: SourceWriter, applied: Pass) -> str:
    if isinstance(applied, OptimizerStep):
        return f"workbench.optimizers.{applied.tool}({applied.step!r})"
    if isinstance(applied, FunctionOnModel):
        return f"workbench.onnx_pass({writer.expression(applied.fn)}, {applied.name!r})"
    return writer.expression(applied)


def _workbench_main(inputs: NamedInputs, arrays: dict[str, Array], is_onnx: bool, tolerance: float | None) -> str:
    """An input that is a tuple or a data value is put together from arrays, which are added to `arrays`."""
    lines: list[str] = []

    def tensor(array: Value) -> str:
        if not isinstance(array, np.ndarray):
            raise FormatError(f"an input that is a {type(array).__name__} cannot be saved")
        name = next(name for index in range(len(arrays) + 1) if (name := f"part.{index}") not in arrays)
        arrays[name] = array
        return f"arrays[{name!r}]"

    def joined(old: Value, parts: tuple[str, ...]) -> str:
        fields = f"({''.join(f'{part}, ' for part in parts)})"
        if not isinstance(old, tuple):
            fields = f"workbench.ConstructorValue(program.constructor({old.constructor.name_hint!r}), {fields})"
        lines.append(f"value{len(lines)} = {fields}")
        return f"value{len(lines) - 1}"

    values = [
        f"arrays[{name!r}]" if isinstance(value, np.ndarray) else fold_value(value, tensor, joined)
        for name, value in inputs.items()
    ]
    setup = "".join(f"    {line}\n" for line in (["program = workbench.load(program)", *lines] if lines else []))
    listed = f"[{', '.join(values)}]" if values else "None"
    return _WORKBENCH_MAIN.format(
        file="model.onnx" if is_onnx else "model.relay", setup=setup, inputs=listed, tolerance=tolerance
    )
