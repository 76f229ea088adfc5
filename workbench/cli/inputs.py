"""A program's inputs, from files and from the command line. An error names the file that is at fault."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from workbench.errors import ExecutionError, FormatError
from workbench.formats.tensors import read_tensors, sample_paths
from workbench.interpreter.arguments import bind_arguments, order_arguments
from workbench.ir import Array, IRModule


def read_inputs(module: IRModule, file: Path) -> dict[str, Array]:
    """Some or all of the inputs of a typed module."""
    main = module["main"]
    names = [param.name_hint for param in main.params]
    arrays = read_tensors(file, names)
    try:
        order_arguments(names, dict.fromkeys(names) | arrays)
        given = [each for each in main.params if each.name_hint in arrays]
        values = bind_arguments(module, main.replace(params=given), arrays)
    except ExecutionError as error:
        raise FormatError(f"{file}: {error}") from error
    return {each.name_hint: value for each, value in zip(given, values, strict=True)}


def read_samples(module: IRModule, paths: Sequence[Path]) -> list[dict[str, Array]]:
    """One sample for each file or test data set. Files that each hold different inputs are joined into one."""
    files = [file for path in paths for file in sample_paths(path)]
    names = {param.name_hint for param in module["main"].params}
    samples = [read_inputs(module, file) for file in files]
    if sum(map(len, samples)) == len(names) == len(set().union(*samples)):
        return [{name: array for sample in samples for name, array in sample.items()}]
    for file, sample in zip(files, samples, strict=True):
        if missing := names - sample.keys():
            raise FormatError(f"{file}: the input {min(missing)} is missing")
    return samples


def parse_value(text: str) -> tuple[str, Any]:
    name, _, value = text.rpartition("=")
    try:
        if name:
            return name, json.loads({"True": "true", "False": "false"}.get(value, value))
    except (ValueError, RecursionError):
        pass
    raise click.UsageError(f"{text} is not NAME=VALUE, such as n=3 or x=[1.5,2]")
