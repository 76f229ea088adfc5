"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from workbench.cli.naming import import_code
from workbench.limits import limits

PATH = click.Path(path_type=Path)
Command = Callable[..., Any]


def _parse_dims(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    pairs = [text.rpartition("=") for text in texts]
    if not all(name and size.isdecimal() for name, _, size in pairs):
        raise click.BadParameter("write it as NAME=SIZE, such as batch=1")
    return {name: int(size) for name, _, size in pairs}


def _set_limits(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> None:
    try:
        values = {name: float(value) for name, _, value in (text.partition("=") for text in texts)}
    except ValueError:
        raise click.BadParameter("write it as NAME=NUMBER, such as file_bytes=2e10") from None
    context.with_resource(limits.override(**values))


def _import_all(context: click.Context, option: click.Parameter, places: tuple[str, ...]) -> None:
    for place in places:
        import_code(place)


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


dims = click.option("--dim", "dims", multiple=True, metavar="NAME=SIZE", callback=_parse_dims, help="Fix a named size.")
passes = click.option(
    "--passes",
    metavar="A,B",
    help="Passes by name, as NAME or NAME{option=value}; `default`; or your own as FILE.py:NAME or MODULE:NAME.",
)
tolerance = click.option("--tolerance", type=click.FloatRange(min=0), help="The largest relative error to accept.")
setup = _together(
    click.option(
        "--import",
        multiple=True,
        metavar="FILE.py",
        callback=_import_all,
        expose_value=False,
        help="First run this file or import this module, which registers your own operators.",
    ),
    click.option(
        "--limit",
        multiple=True,
        metavar="NAME=NUMBER",
        callback=_set_limits,
        expose_value=False,
        help="Change one of workbench.limits.",
    ),
)
checking = _together(
    click.option(
        "--inputs",
        multiple=True,
        type=PATH,
        help="Inputs: a .npz, .npy or .pb file, or a folder of them. Repeat it for more.",
    ),
    tolerance,
    click.option("--html", type=PATH, metavar="REPORT", help="Write a report that needs no kernel or network."),
    click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table."),
    click.option("--save", type=PATH, metavar="FILE.wbir", help="Save the trace."),
    click.option(
        "--reduce", "reduce_to", type=PATH, metavar="FOLDER", help="Save the smallest case of the first bad step."
    ),
)
