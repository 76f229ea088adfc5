"""What each command does, and the status that it ends with."""

import json
import os
import sys
import traceback
from contextvars import Context
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from workbench import api, debug, transform
from workbench.cli import options
from workbench.cli.inputs import parse_value, read_inputs, read_samples
from workbench.cli.naming import find_backend, find_passes
from workbench.cli.options import PATH
from workbench.debug import optimizers
from workbench.debug.frontend import frontend_for, frontend_named
from workbench.debug.snapshot import Snapshot
from workbench.debug.tracing.loading import holds_trace
from workbench.debug.validate.settings import settings_for
from workbench.errors import PassError, WorkbenchError
from workbench.formats.atomic import InputFiles, check_not_input, write_text
from workbench.formats.files import WRITERS
from workbench.formats.tensors import sample_paths, write_tensors
from workbench.interpreter.values import show_value
from workbench.ir import IRModule
from workbench.numerics.comparison import tensors_in
from workbench.wording import count_text, first_line

GOOD, BAD, UNUSABLE, UNCHECKED, OUR_FAULT, INTERRUPTED = 0, 1, 2, 3, 70, 130
_PICTURES, _PROGRAMS = (".svg", ".png", ".dot"), tuple(WRITERS)


class _Commands(click.Group):
    """Status 1 means a bad step, so no other failure may end with it."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with InputFiles():
                return super().invoke(ctx)
        except WorkbenchError as error:
            click.echo(f"Error: {error}", err=True)
            sys.exit(UNUSABLE)
        except MemoryError:
            click.echo("Error: this needs more memory than the system gives", err=True)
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
@click.argument("file", type=PATH)
@options.passes
@options.dims
@click.option("-o", "--output", type=PATH, help="Draw it (.svg .png .dot) or convert it (.relay .onnx .wbir .json).")
@options.setup
def show(file: Path, passes: str | None, dims: dict[str, int], output: Path | None) -> None:
    """Print a program with its types, draw it, or convert it."""
    if output and output.suffix.lower() not in (*_PICTURES, *_PROGRAMS):
        raise click.UsageError(f"{output} must end in one of {' '.join(_PICTURES + _PROGRAMS)}")
    module = _load(file, dims, passes)
    if output is None:
        click.echo(module.astext(show_meta_data=False))
    elif output.suffix.lower() in _PICTURES:
        from workbench.draw import Drawing

        Drawing(module).save(output)
    elif os.path.abspath(output) == os.path.abspath(file):
        Context().run(api.save, module, output)  # Converting in place is asked for, so this is outside the guard.
    else:
        api.save(module, output)


@main.command()
@click.argument("file", type=PATH)
@click.argument("values", nargs=-1, metavar="[NAME=VALUE]...")
@click.option("--inputs", multiple=True, type=PATH, help="A .npz, .npy or .pb file, or a test_data_set folder.")
@click.option("--random", "is_random", is_flag=True, help="Generate the inputs that are not given.")
@click.option("--executor", type=click.Choice(["vm", "interpreter"]), default="vm", show_default=True)
@options.passes
@options.dims
@click.option("-o", "--output", type=PATH, metavar="FILE.npz", help="Save the result's tensors.")
@options.setup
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
        samples = sample_paths(path)
        given.update(read_inputs(module, samples[0] if len(samples) == 1 else path))
    given.update(map(parse_value, values))
    _check_outputs(output)
    result = api.run(module, given, executor)
    click.echo(show_value(result))
    if output:
        arrays, names = list(tensors_in(result)), module.attrs.get("output_names", ())
        names = names if len(set(names)) == len(arrays) else [f"output{index}" for index in range(len(arrays))]
        write_tensors(output, dict(zip(names, arrays, strict=True)))


@main.command()
@click.argument("file", type=PATH)
@options.passes
@click.option("--optimizer", type=click.Choice(sorted(optimizers.NAMES)), help="Step through an outside optimiser.")
@options.checking
@options.setup
def trace(
    file: Path,
    passes: str | None,
    optimizer: str | None,
    inputs: tuple[Path, ...],
    tolerance: float | None,
    **outputs: Any,
) -> None:
    """Find the first pass that breaks a program.

    FILE is a program, or else a saved trace, a folder of snapshots or a TVM log. The status is 0 if every step is
    checked and good, 1 if one is bad, 2 if the input is unusable, and 3 if none is bad but one is unchecked.
    """
    if passes and optimizer:
        raise click.UsageError("give --passes or --optimizer, not both")
    if not holds_trace(file):
        steps = optimizers.NAMES[optimizer]() if optimizer else find_passes(passes or "default", frontend_for(file))
        traced = debug.trace(file, steps, tolerance=tolerance)
    elif passes or optimizer:
        raise click.UsageError(f"{file} is a trace already, so its passes can neither be chosen nor run again")
    else:
        traced = debug.load_trace(file, tolerance=tolerance)
    sys.exit(_report(_with_inputs(traced, inputs), **outputs))


@main.command()
@click.argument("before", type=PATH)
@click.argument("after", type=PATH)
@click.option("--text", "as_text", is_flag=True, help="List the changed lines of text in place of the changed nodes.")
@options.checking
@options.setup
def diff(
    before: Path, after: Path, as_text: bool, inputs: tuple[Path, ...], tolerance: float | None, **outputs: Any
) -> None:
    """Show what changed between two programs, and whether the results did. The status is as for `trace`."""
    from workbench.draw import text_diff

    traced = _with_inputs(debug.Trace.of_pair(before, after, tolerance=tolerance), inputs)
    [step] = traced.steps
    text = None if outputs["as_json"] else f"{text_diff(step) if as_text else step.diff}\n\n{step.verdict}"
    sys.exit(_report(traced, text=text, **outputs))


@main.command("compare-backends")
@click.argument("file", type=PATH)
@click.argument("reference")
@click.argument("suspect")
@options.checking
@options.setup
def compare_backends(
    file: Path, reference: str, suspect: str, inputs: tuple[Path, ...], tolerance: float | None, **outputs: Any
) -> None:
    """Run a program on two backends, and find the nodes that SUSPECT gets wrong. The status is as for `trace`.

    A backend is NAME or NAME{option=value}, or your own as FILE.py:NAME.
    """
    backends, program = (find_backend(reference), find_backend(suspect)), Snapshot.open(file)
    traced = debug.Trace.of_backends(file.name, program, *backends, settings_for(program, None, tolerance))
    traced = _with_inputs(traced, inputs)
    sys.exit(_report(traced, text=None if outputs["as_json"] else str(traced.steps[0].verdict), **outputs))


@main.command()
@options.passes
@click.option("--optimizer", type=click.Choice(sorted(optimizers.NAMES)), help="Fuzz an outside optimiser.")
@click.option("--backends", nargs=2, metavar="REFERENCE SUSPECT", help="Compare two backends, in place of passes.")
@click.option("--format", "format_", help="The programs' format. By default, what the passes or SUSPECT take.")
@click.option("--count", type=click.IntRange(min=1), help="How many programs.  [default: 100, without --seconds]")
@click.option("--seconds", type=click.FloatRange(min=0), help="Stop after this long.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="The seed of the first program.")
@options.tolerance
@click.option("-o", "--output", type=PATH, metavar="FOLDER", help="Save each case there, in a folder named seed-N.")
@options.setup
def fuzz(
    passes: str | None,
    optimizer: str | None,
    backends: tuple[str, str] | None,
    format_: str | None,
    count: int | None,
    output: Path | None,
    **settings: Any,
) -> None:
    """Try passes or backends on random programs, and reduce each failure. The status is 1 if there is one."""
    if sum(map(bool, (passes, optimizer, backends))) != 1:
        raise click.UsageError("give one of --passes, --optimizer and --backends")
    steps = find_passes(passes or optimizer or "", frontend_named(format_) if format_ else None)
    pair = backends and (find_backend(backends[0]), find_backend(backends[1]))
    count = count or (100 if settings["seconds"] is None else sys.maxsize)
    with tqdm(unit=" programs", disable=None, leave=False) as bar:
        tried = []

        def progress(text: str) -> None:
            tried.append(text)
            bar.set_postfix_str(text.rpartition(", ")[2], refresh=False)
            bar.update()

        cases = debug.fuzz(steps, count, backends=pair, programs=format_, progress=progress, **settings)
    for case in cases:
        finding = f"{case.summary}: {first_line(case.verdict.reason)}"
        click.echo(f"{case.name}: {finding if case.verdict.bad else 'it failed once, but not when it was run again'}")
        if output:
            case.save(output / case.name.replace(" ", "-"))
    click.echo(f"{count_text(len(cases), 'failure')} in {count_text(len(tried), 'program')}")
    sys.exit(BAD if cases else GOOD)


@main.command()
@click.argument("before", type=PATH)
@click.argument("after", type=PATH)
@click.option(
    "--data",
    multiple=True,
    required=True,
    type=PATH,
    help="Samples: a .npz file, or a folder of them or of ONNX test data sets. Repeat it for more.",
)
@click.option("--target", type=click.FloatRange(min=0), metavar="E", help="The largest error to accept.")
@click.option("--metric", type=click.Choice(["l2", "top1"]), default="l2", show_default=True)
@click.option("--repair", "repair_to", type=PATH, metavar="OUT", help="Write AFTER with the worst nodes restored.")
@click.option("--html", type=PATH, metavar="REPORT", help="Write a report that needs no kernel or network.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
@options.setup
def accuracy(
    before: Path,
    after: Path,
    data: tuple[Path, ...],
    target: float | None,
    metric: str,
    repair_to: Path | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Find what float16 or quantisation broke, and repair it.

    The status is 0 if AFTER is healthy, or within the target if there is one, 1 if not, and 2 if the input is unusable.
    With --repair it is that of OUT, which is written only if it meets the target or the search is interrupted.
    """
    from workbench.debug.accuracy.measures import top1_agreement
    from workbench.debug.accuracy.report import accuracy

    report = accuracy(before, after, data, metric=top1_agreement if metric == "top1" else None)
    _check_outputs(repair_to, html)
    is_good = report.meets(target)
    if not as_json:
        click.echo(report.text(target))
    is_interrupted = report.was_interrupted
    if repair_to and not is_interrupted:
        repair = report.find_repair(target)
        is_good, is_interrupted = repair.is_reached, repair.was_interrupted
        click.echo(f"\n{repair}", err=as_json)
        if is_good or (is_interrupted and repair.kept):
            repair.save(repair_to)
    if as_json:
        click.echo(json.dumps(report.summary(target), indent=2))
    if html:
        from workbench.draw import accuracy_html

        write_text(html, accuracy_html(report))
    sys.exit(INTERRUPTED if is_interrupted or report.was_interrupted else GOOD if is_good else BAD)


def _report(
    traced: debug.Trace,
    html: Path | None,
    as_json: bool,
    save: Path | None,
    reduce_to: Path | None,
    text: str | None = None,
) -> int:
    _check_outputs(html, save)
    if save:
        traced.save(save)
    if as_json:
        click.echo(json.dumps(traced.summary(), indent=2))
    else:
        for line in traced.lines() if text is None else [text]:
            click.echo(line)
    if html:
        from workbench.draw import html_report

        write_text(html, html_report(traced))
    if traced.was_interrupted:
        return INTERRUPTED
    if reduce_to and traced.first_bad:
        case = debug.reduce(traced)
        case.save(reduce_to)
        click.echo(f"Reduced to {case.summary}. Run {reduce_to / 'repro.py'} to see it.", err=True)
    return BAD if traced.first_bad else UNCHECKED if any(s.verdict.kind == "unchecked" for s in traced.steps) else GOOD


def _check_outputs(*paths: Path | None) -> None:
    """Refuse an output that is an input, or that is named twice. Call it before any of them is written."""
    given = [path for path in paths if path]
    for path in given:
        check_not_input(path)
    if len({os.path.realpath(path) for path in given}) < len(given):
        raise click.UsageError(f"two outputs would both be written to {given[0]}")


def _load(file: Path, dims: dict[str, int], passes: str | None) -> IRModule:
    steps = find_passes(
        passes or "", frontend_for(file)
    )  # First, since their files may register operators that the program uses.
    if steps and not dims and getattr(steps[0], "frontend", None) == frontend_for(file).name:
        traced = debug.trace(file, steps)  # They get the user's own program, and not an export of our module.
        last, after = traced.steps[-1], traced.snapshots[-1]
        if problem := (last.event.failure and last.event.failure.reason) or after.read_error or after.type_error:
            raise PassError(f"{last.name} left no program: {problem}")
        return last.after
    return transform.Sequential(steps)(api.load(file, dims or None))


def _with_inputs(traced: debug.Trace, files: tuple[Path, ...]) -> debug.Trace:
    return traced.with_inputs(read_samples(traced.modules[0], files)) if files else traced
