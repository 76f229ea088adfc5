"""Opening, running and saving one version of a PyTorch program."""

import inspect
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from workbench.debug.frontend import NativeRun, Outcome, Subject
from workbench.debug.frontends.torch.stored_graph import StoredGraph
from workbench.debug.snapshot import Snapshot
from workbench.errors import FormatError, WorkbenchError
from workbench.formats.atomic import atomic_write
from workbench.formats.torch.eager import copy_module, named_tensors, run_graph
from workbench.formats.torch.importer import STATE_PREFIX, import_program
from workbench.formats.torch.program import FxProgram, Placeholder, capture, has_types, own_copy, placeholders_of
from workbench.formats.torch.pt2 import read_pt2
from workbench.formats.torch.runtime import as_value
from workbench.formats.torch.tensors import is_plain, tensor_of
from workbench.interpreter.values import Value
from workbench.ir import Dim, SymbolicDim, TensorType, dim_names, substitute_dim
from workbench.ir.dims import named_dim
from workbench.wording import first_line, reason_of


def open_program(subject: Subject, previous: Snapshot | None) -> Snapshot:
    if isinstance(subject, Path):
        subject = read_pt2(subject)
    program = subject if isinstance(subject, FxProgram) else capture(subject)
    earlier = previous.artefact if previous and isinstance(previous.artefact, StoredGraph) else None
    weights = dict(earlier.weights) if earlier else {}
    if earlier and earlier.program and not program.complaint:
        _share_weights(program, earlier.program)
    try:
        if program.complaint:
            raise FormatError(program.complaint)
        module, writes = import_program(program, weights)
    except Exception as error:
        if previous is None:
            raise
        same = {**dict.fromkeys(earlier.written_inputs), **earlier.buffers} if earlier else {}
        same = {name: first for name, first in same.items() if first or name in program.inputs}
        return previous.unreadable(reason_of(error), StoredGraph.of(program, weights, same))
    return Snapshot(module, StoredGraph.of(program, weights, writes), name=program.name)


def on_example(module: Any, inputs: Any) -> FxProgram:
    """`inputs` is one sample or several, by position or by name."""
    if has_types(module):
        return capture(module)
    is_several = isinstance(inputs, list | tuple) and all(isinstance(each, Mapping | list | tuple) for each in inputs)
    sample = inputs[0] if is_several and inputs else inputs
    if isinstance(sample, Mapping):
        try:
            sample = inspect.signature(module.forward).bind(**sample).args
        except TypeError as error:
            raise WorkbenchError(f"the inputs do not fit the module's forward: {error}") from error
    return capture(module, sample)


def _share_weights(program: FxProgram, earlier: FxProgram) -> None:
    """Point each unchanged weight at the earlier version's memory, to free the copy that the pass was given."""
    known = named_tensors(earlier.module)
    for name, tensor in named_tensors(program.module).items():
        if name in known and _is_same(tensor, known[name]):
            tensor.data = known[name].data


def _is_same(left: Any, right: Any) -> bool:
    if not (is_plain(left) and is_plain(right) and left.is_cpu and right.is_cpu):
        return False
    if (left.dtype, left.shape, left.stride()) != (right.dtype, right.shape, right.stride()):
        return False
    bits = getattr(torch, f"int{8 * left.itemsize}")
    return left.data_ptr() == right.data_ptr() or bool(torch.equal(left.detach().view(bits), right.detach().view(bits)))


def writable_copy(program: FxProgram) -> Any:
    return copy_module(program.module, lambda name, tensor: tensor.clone())


def left_by_pass(module: Any, given: FxProgram) -> FxProgram:
    """The program that a pass left. It keeps the input names and types of `given`, whatever the pass did to them."""
    nodes, known = placeholders_of(module), {each.name: each for each in given.placeholders}
    placeholders = given.placeholders
    if len(nodes) != len(placeholders):
        placeholders = [known.get(node.target, Placeholder(node.name, TensorType((), "float32"))) for node in nodes]
    try:
        module.graph.lint()
        if len(module.graph.find_nodes(op="output")) != 1:
            raise RuntimeError("the graph must have one output node")
        return replace(given, module=own_copy(module), placeholders=placeholders)
    except Exception as error:
        return replace(given, module=module, placeholders=placeholders, complaint=first_line(str(error)))


def run_eagerly(
    stored: StoredGraph, program: FxProgram, inputs: Mapping[str, Value] | None, is_imported: bool
) -> NativeRun:
    """Parameters are copied for the run only if the graph could not be imported, since its writes are then unknown."""
    if program.complaint:
        return NativeRun(Outcome.DOES_NOT_LOAD, reason=program.complaint)
    if inputs is None:
        return NativeRun(Outcome.RETURNS)
    if refusal := _outside_range(program, inputs):
        return NativeRun(Outcome.FAILS, reason=refusal)
    state = {name: inputs.get(name, first.data) for name, first in stored.buffers.items()}
    parameters = {name for name, _ in program.module.named_parameters()} if is_imported else set()

    def for_this_run(name: str, tensor: Any) -> Any:
        if STATE_PREFIX + name in state:
            return torch.empty_like(tensor).copy_(tensor_of(state[STATE_PREFIX + name]))
        return tensor if name in parameters else tensor.clone()

    try:
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
            module, arguments = copy_module(program.module, for_this_run), program.arguments(inputs)
            results = run_graph(module, arguments)
    except Exception as error:
        return NativeRun(Outcome.FAILS, reason=reason_of(error))
    last = {each.name: value for each, value in zip(program.placeholders, arguments, strict=True)}
    last |= {STATE_PREFIX + name: tensor for name, tensor in named_tensors(module).items()}
    results += [last.get(name, state.get(name)) for name in (*stored.written_inputs, *state)]
    values = tuple(map(as_value, results))
    return NativeRun(Outcome.RETURNS, values[0] if len(values) == 1 else values)


def _outside_range(program: FxProgram, inputs: Mapping[str, Value]) -> str | None:
    """An export holds only for the sizes that it declares. PyTorch lets 0 and 1 pass for a least size of 2."""
    for each in program.placeholders:
        given = inputs.get(each.name)
        if each.type is None or not isinstance(given, np.ndarray):
            continue
        dims, sizes = ([named_dim(each.name)], [int(given)]) if each.is_number else (each.type.dims, given.shape)
        for dim, size in zip(dims, sizes, strict=False):
            for name in dim_names(dim):
                _, lowest, highest = program.sizes[name]
                low: Any = substitute_dim(dim, {name: lowest}) if lowest > 2 else 0
                high: Any = size if highest is None else substitute_dim(dim, {name: highest})
                if not low <= size <= high:
                    return f"a size of {size} in {each.name} is outside the range that it was exported for"
    return None


def save_program(program: FxProgram, path: Path) -> None:
    """The graph is exported again, so the names of its nodes may change."""
    dynamic = torch.export.Dim.AUTO

    def axes(dims: list[Dim]) -> Any:
        return {axis: dynamic for axis, dim in enumerate(dims) if isinstance(dim, SymbolicDim)} or None

    module = writable_copy(program)
    module.graph.set_codegen(torch.fx.graph.CodeGen())
    module.recompile()
    shapes = [dynamic if each.is_number else each.type and axes(list(each.type.dims)) for each in program.placeholders]
    try:
        with warnings.catch_warnings(action="ignore"):
            exported = torch.export.export(module, tuple(program.example_arguments()), dynamic_shapes=shapes)
            with atomic_write(path) as file:
                torch.export.save(exported, file)
    except FormatError:
        raise
    except Exception as error:
        raise FormatError(f"PyTorch cannot save this graph as {path}: {reason_of(error)}") from error
