"""The `workbench` command."""

import importlib
import json
import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from workbench import api, debug, transform
from workbench.analysis import infer_types
from workbench.debug import optimizers
from workbench.debug.distance import tensors_in
from workbench.debug.loading import holds_trace
from workbench.debug.storage import write_tensors
from workbench.debug.tracing import flat_passes
from workbench.errors import PassError, WorkbenchError
from workbench.formats import atomic_write
from workbench.formats.tensors import read_tensors
from workbench.interpreter.values import show_value
from workbench.ir import IRModule
from workbench.transform.catalogue import built_in_passes

GOOD, BAD, UNUSABLE, UNCHECKED, OUR_FAULT, INTERRUPTED = 0, 1, 2, 3, 70, 130
_PATH = click.Path(path_type=Path)
Command = Callable[..., Any]


class _Commands(click.Group):
    """Status 1 means a bad step, so no other failure may end with it."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except WorkbenchError as error:
            click.echo(f"Error: {error}", err=True)
            sys.exit(UNUSABLE)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except Exception:
            traceback.print_exc()
            sys.exit(OUR_FAULT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ir-workbench")
def main() -> None:
    """A workbench for tensor compilers: what did this pass do, and is it still the same program?"""
    for stream in (sys.stdout, sys.stderr):  # A model's names may be in any script, and the terminal's may not.
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")


def _parse_dims(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    pairs = [text.rpartition("=") for text in texts]
    if not all(name and size.isdecimal() for name, _, size in pairs):
        raise click.BadParameter("write it as NAME=SIZE, such as batch=1")
    return {name: int(size) for name, _, size in pairs}


_dims = click.option(
    "--dim", "dims", multiple=True, metavar="NAME=SIZE", callback=_parse_dims, help="Fix a named size."
)
_passes = click.option(
    "--passes", metavar="A,B", help="Built-in passes by name, `default`, or your own as FILE.py:NAME or MODULE:NAME."
)


def _checking_options(command: Command) -> Command:
    options = [
        click.option("--inputs", multiple=True, type=_PATH, help="A .npz or .npy file of inputs. Repeat it for more."),
        click.option("--tolerance", type=click.FloatRange(min=0), help="The largest relative error to accept."),
        click.option("--html", type=_PATH, metavar="REPORT", help="Write a report that needs no kernel or network."),
        click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table."),
        click.option("--save", type=_PATH, metavar="FILE.wbir", help="Save the trace."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("args", nargs=-1, type=click.UNPROCESSED, metavar="[FOLDER] [JUPYTER OPTIONS]")
def lab(args: tuple[str, ...]) -> None:
    """Open the notebooks in JupyterLab.

    They are copied to FOLDER, by default ./workbench-notebooks. What is there already is kept.
    """
    from workbench.widgets.lab import launch

    has_folder = bool(args) and not args[0].startswith("-")
    launch(args[0] if has_folder else None, args[has_folder:])


@main.command()
@click.argument("file", type=_PATH)
@_passes
@_dims
@click.option("-o", "--output", type=_PATH, help="Draw it (.svg .png .dot) or convert it (.relay .onnx .wbir .json).")
def show(file: Path, passes: str | None, dims: dict[str, int], output: Path | None) -> None:
    """Print a program with its types, draw it, or convert it."""
    module = _load(file, dims, passes)
    if output is None:
        click.echo(module.astext(show_meta_data=False))
    elif output.suffix.lower() in (".svg", ".png", ".dot"):
        from workbench.draw import Drawing

        Drawing(module).save(output)
    else:
        api.save(module, output)


@main.command()
@click.argument("file", type=_PATH)
@click.argument("values", nargs=-1, metavar="[NAME=VALUE]...")
@click.option("--inputs", multiple=True, type=_PATH, help="A .npz of inputs by name, or a .npy named after its input.")
@click.option("--random", "is_random", is_flag=True, help="Make up the inputs that are not given.")
@click.option("--executor", type=click.Choice(["vm", "interpreter"]), default="vm", show_default=True)
@_passes
@_dims
@click.option("-o", "--output", type=_PATH, metavar="FILE.npz", help="Save the result's tensors.")
def run(
    file: Path,
    values: tuple[str, ...],
    inputs: tuple[Path, ...],
    is_random: bool,
    executor: Any,
    passes: str | None,
    dims: dict[str, int],
    output: Path | None,
) -> None:
    """Run a program and print its result. A VALUE is a number, or a list as JSON writes it."""
    module = _load(file, dims, passes)
    given = debug.valid_inputs(module) if is_random else {}
    for path in inputs:
        given.update(read_tensors(path, _input_names(module)))
    given.update(map(_parse_value, values))
    result = api.run(module, given, executor)
    click.echo(show_value(result))
    if output:
        arrays, names = list(tensors_in(result)), module.attrs.get("output_names", ())
        names = names if len(set(names)) == len(arrays) else [f"output{index}" for index in range(len(arrays))]
        write_tensors(output, dict(zip(names, arrays, strict=True)))


@main.command()
@click.argument("file", type=_PATH)
@_passes
@click.option("--optimizer", type=click.Choice(sorted(optimizers.NAMES)), help="Step through an ONNX optimiser.")
@_checking_options
@click.option(
    "--reduce", "reduce_to", type=_PATH, metavar="FOLDER", help="Save the smallest case of the first bad step."
)
def trace(
    file: Path,
    passes: str | None,
    optimizer: str | None,
    inputs: tuple[Path, ...],
    tolerance: float | None,
    reduce_to: Path | None,
    **outputs: Any,
) -> None:
    """Find the first pass that breaks a program.

    FILE is a program, or else a saved trace, a folder of snapshots or a TVM log. The status is 0 if every step is
    checked and good, 1 if one is bad, 2 if the input is unusable, and 3 if none is bad but one is unchecked.
    """
    if passes and optimizer:
        raise click.UsageError("give --passes or --optimizer, not both")
    if not holds_trace(file):
        steps = optimizers.NAMES[optimizer]() if optimizer else _find_passes(passes or "default")
        traced = debug.trace(file, steps, tolerance=tolerance)
    elif passes or optimizer or reduce_to:
        raise click.UsageError(f"{file} is a trace already, so its passes can neither be chosen nor run again")
    else:
        traced = debug.load_trace(file, tolerance=tolerance)
    traced = _with_inputs(traced, inputs)
    status = _report(traced, **outputs)
    if reduce_to and traced.first_bad:
        case = debug.reduce(traced)
        case.save(reduce_to)
        click.echo(f"Reduced to {case.summary}. Run {reduce_to / 'repro.py'} to see it.", err=True)
    sys.exit(status)


@main.command()
@click.argument("before", type=_PATH)
@click.argument("after", type=_PATH)
@click.option("--text", "as_text", is_flag=True, help="List the changed lines of text in place of the changed nodes.")
@_checking_options
def diff(
    before: Path, after: Path, as_text: bool, inputs: tuple[Path, ...], tolerance: float | None, **outputs: Any
) -> None:
    """Show what changed between two programs, and whether the results did. The status is as for `trace`."""
    from workbench.draw import text_diff

    traced = _with_inputs(debug.Trace.of_pair(before, after, tolerance=tolerance), inputs)
    [step] = traced.steps
    text = None if outputs["as_json"] else f"{text_diff(step) if as_text else step.diff}\n\n{step.verdict}"
    sys.exit(_report(traced, text=text, **outputs))


def _report(traced: debug.Trace, html: Path | None, as_json: bool, save: Path | None, text: str | None = None) -> int:
    if save:
        traced.save(save)
    if as_json:
        click.echo(json.dumps(traced.summary(), indent=2))
    else:
        for line in traced.lines() if text is None else [text]:
            click.echo(line)
    if html:
        from workbench.draw import html_report

        with atomic_write(html) as file:
            file.write(html_report(traced).encode(errors="backslashreplace"))
    if traced.was_interrupted:
        return INTERRUPTED
    return BAD if traced.first_bad else UNCHECKED if any(s.verdict.kind == "unchecked" for s in traced.steps) else GOOD


def _load(file: Path, dims: dict[str, int], passes: str | None) -> IRModule:
    module = infer_types(api.load(file, dims or None))
    return transform.Sequential(_find_passes(passes))(module) if passes else module


def _input_names(module: IRModule) -> list[str]:
    return [param.name_hint for param in module["main"].params]


def _with_inputs(traced: debug.Trace, files: tuple[Path, ...]) -> debug.Trace:
    if not files:
        return traced
    names = _input_names(traced.modules[0])
    samples = [read_tensors(file, names) for file in files]
    is_one_sample = sum(map(len, samples)) == len(names) and len(files) > 1  # A file for each input.
    return traced.with_inputs({k: v for each in samples for k, v in each.items()} if is_one_sample else samples)


def _parse_value(text: str) -> tuple[str, Any]:
    name, _, value = text.rpartition("=")
    try:
        if name:
            return name, json.loads({"True": "true", "False": "false"}.get(value, value))
    except (ValueError, RecursionError):
        pass
    raise click.UsageError(f"{text} is not NAME=VALUE, such as n=3 or x=[1.5,2]")


def _find_passes(names: str) -> list[transform.Pass]:
    return flat_passes([_find_pass(name.strip()) for name in names.split(",") if name.strip()])


def _find_pass(name: str) -> Any:
    if ":" in name:
        return _users_pass(*name.rpartition(":")[::2])
    tool, _, step = name.partition(".")
    if tool in optimizers.NAMES:
        return optimizers.NAMES[tool](step or None)
    known = built_in_passes()
    if name != "default" and name not in known:
        raise PassError(f"there is no pass named {name}; the passes are: default, {', '.join(known)}")
    return known.get(name, transform.default_pipeline)()


def _users_pass(place: str, name: str) -> Any:
    """A pass, a class or list of them, or else a function on ONNX models."""
    is_file = place.endswith(".py")
    sys.path.insert(0, str(Path(place).resolve().parent if is_file else Path.cwd()))
    try:
        found = (runpy.run_path(place) if is_file else vars(importlib.import_module(place))).get(name)
        found = found() if isinstance(found, type) and issubclass(found, transform.Pass) else found
    except Exception as error:
        raise PassError(f"cannot load {name} from {place}: {type(error).__name__}: {error}") from error
    if found is None:
        raise PassError(f"{place} does not define {name}")
    return debug.onnx_pass(found) if callable(found) and not isinstance(found, transform.Pass) else found
