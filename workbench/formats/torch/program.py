"""A PyTorch program as we hold it: an fx graph whose weights are attributes, and the types of its inputs."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from workbench.errors import FormatError, WorkbenchError
from workbench.formats.torch import private
from workbench.formats.torch.eager import copy_module
from workbench.formats.torch.tensors import array_of, dtype_name, is_plain, tensor_of
from workbench.ir import Array, Dim, SymbolicDim, TensorType, product, substitute_dim
from workbench.ir.dims import named_dim
from workbench.wording import reason_of


class Placeholder(NamedTuple):
    name: str
    type: TensorType | None
    """None for a value that the export baked in."""
    value: Any = None
    is_number: bool = False
    """Whether the graph takes a Python integer, and not a tensor."""


class SizeRange(NamedTuple):
    example: int
    lowest: int = 0
    highest: int | None = None


@dataclass(eq=False)
class FxProgram:
    """Treat it as immutable: its tensors may share the user's own memory."""

    module: Any
    placeholders: Sequence[Placeholder]
    sizes: Mapping[str, SizeRange] = field(default_factory=dict)
    example: Mapping[str, Array] | None = None
    name: str = ""
    owns_state: bool = False
    """Whether the buffers that it writes to are our own copies."""
    complaint: str | None = None
    """What fx finds wrong with the graph, which can then be neither copied nor run."""

    @property
    def inputs(self) -> dict[str, TensorType]:
        return {each.name: each.type for each in self.placeholders if each.type}

    def arguments(self, inputs: Mapping[str, Array]) -> list[Any]:
        """A fresh value for each placeholder."""

        def argument(each: Placeholder) -> Any:
            if each.type is None:
                return each.value
            return int(inputs[each.name]) if each.is_number else tensor_of(inputs[each.name]).clone()

        return list(map(argument, self.placeholders))

    def fake_arguments(self, mode: Any) -> tuple[list[Any], dict[str, Any]]:
        """Tensors with no data for the placeholders, and the `SymInt` of each named size."""
        sizes = {name: private.new_size(mode, f"size{i}", r.example) for i, (name, r) in enumerate(self.sizes.items())}

        def size(dim: Dim) -> Any:
            if not isinstance(dim, SymbolicDim):
                return dim
            return sum(count * product(sizes[str(name)] for name in names) for names, count in dim.terms)

        def fake(each: Placeholder) -> Any:
            if each.type is None or each.is_number:
                return sizes[each.name] if each.type else each.value
            return torch.empty(list(map(size, each.type.dims)), dtype=getattr(torch, each.type.dtype))

        with mode:
            return list(map(fake, self.placeholders)), sizes

    def example_arguments(self) -> list[Any]:
        """The user's, or else zeros of the same shapes."""
        sizes = {name: each.example for name, each in self.sizes.items()}
        zeros = {
            name: np.full([substitute_dim(dim, sizes) for dim in type_.dims], sizes.get(name, 0), type_.dtype)  # type: ignore[misc]
            for name, type_ in self.inputs.items()
        }
        return self.arguments(self.example or zeros)

    def annotate(self) -> "FxProgram":
        """Give each node of a graph that we made the `meta["val"]` which an export has, and passes read."""
        mode = private.fake_mode()

        class Annotator(torch.fx.Interpreter):  # type: ignore[misc]
            def run_node(self, node: Any) -> Any:
                value = super().run_node(node)
                value = private.as_fake(mode, value) if _is_real(value) else value
                if not isinstance(value, torch.nn.Module):
                    node.meta["val"] = value
                return value

        arguments, _ = self.fake_arguments(mode)
        with suppress(Exception), mode, torch.no_grad():  # The importer says what is wrong with the graph.
            Annotator(self.module).run(*arguments, enable_io_processing=False)
        return self


def _is_real(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not isinstance(value, private.FakeTensor)


def placeholders_of(module: Any) -> list[Any]:
    return [node for node in module.graph.nodes if node.op == "placeholder"]


def capture(program: Any, args: Sequence[Any] | None = None) -> FxProgram:
    """Copy the user's graph, exporting a plain module first. The weights are shared."""
    if isinstance(program, torch.export.ExportedProgram):
        if args is not None:
            raise WorkbenchError("an ExportedProgram knows its inputs, so it takes no example arguments")
        example = private.tree_leaves(program.example_inputs) if program.example_inputs else None
        return _of_graph(unlifted(program), None, example)
    if not isinstance(program, torch.nn.Module):
        raise WorkbenchError(f"a PyTorch program is an ExportedProgram or a Module, not a {type(program).__name__}")
    if args is not None:
        args = tuple(args) if isinstance(args, list | tuple) else (args,)
        args = private.tree_map(lambda each: tensor_of(each) if isinstance(each, np.ndarray) else each, args)
    if isinstance(program, torch.fx.GraphModule):
        nodes, leaves = placeholders_of(program), private.tree_leaves(args)
        if args is None and has_types(program):
            return _of_graph(program, None, None)
        if args is not None and len(leaves) == len(nodes):
            return _of_graph(program, leaves, leaves)
    if args is None:
        raise WorkbenchError(
            f"a {type(program).__name__} needs example arguments: export it with torch.export.export(module, args), "
            "or give the arguments to from_torch, trace or compare"
        )
    try:
        exported = torch.export.export(program, tuple(args))
    except Exception as error:
        raise FormatError(f"torch.export cannot capture this {type(program).__name__}: {reason_of(error)}") from error
    return capture(exported)


def unlifted(exported: Any) -> Any:
    """Its graph with the weights as attributes, and with no guards, which are Python text."""
    with warnings.catch_warnings(action="ignore"):
        return exported.module(check_guards=False)


def own_copy(module: Any) -> Any:
    """A copy of the graph that shares the weights, without the guards that `ExportedProgram.module()` adds."""
    twin = copy_module(module, lambda name, tensor: tensor)
    for node in twin.graph.find_nodes(op="call_module", target=private.GUARDS_MODULE):
        twin.graph.erase_node(node)
        twin.delete_submodule(private.GUARDS_MODULE)
        twin.recompile()
    return twin


def has_types(module: Any) -> bool:
    """Whether it is a graph that records its inputs, as those of torch.export and Dynamo do."""
    is_graph = isinstance(module, torch.fx.GraphModule)
    return is_graph and all(_recorded(node) is not inspect.Parameter.empty for node in placeholders_of(module))


def _recorded(node: Any) -> Any:
    return node.meta.get("val", node.meta.get("example_value", inspect.Parameter.empty))


def _of_graph(module: Any, values: Sequence[Any] | None, example: Sequence[Any] | None) -> FxProgram:
    nodes, sizes = placeholders_of(module), dict[str, SizeRange]()
    values = list(map(_recorded, nodes)) if values is None else values
    placeholders = [placeholder_for(str(node.target), value, sizes) for node, value in zip(nodes, values, strict=True)]
    stacks = (node.meta.get("nn_module_stack") for node in module.graph.nodes)
    name = next((str(next(iter(stack.values()))[1]).rpartition(".")[2].strip("'>") for stack in stacks if stack), "")
    program = FxProgram(own_copy(module), placeholders, sizes, None, name)
    if example is not None and len(example) == len(nodes) and all(map(_has_data, example)):
        given = ((each, value) for each, value in zip(placeholders, example, strict=True) if each.type)
        program.example = {each.name: np.array(v if each.is_number else array_of(v)) for each, v in given}
    # A pass that tests a symbolic size adds a guard to its shape environment, which must not be the user's.
    return program.annotate() if sizes else program


def _has_data(value: Any) -> bool:
    return not isinstance(value, torch.Tensor) or (_is_real(value) and not value.is_meta)


def placeholder_for(name: str, value: Any, sizes: dict[str, SizeRange]) -> Placeholder:
    """The named sizes of `value` are added to `sizes`."""
    if isinstance(value, torch.SymInt):
        sizes[name] = SizeRange(private.example_of(value), *private.size_range(value))
        return Placeholder(name, TensorType((), "int64"), is_number=True)
    if not isinstance(value, torch.Tensor):
        if not isinstance(value, bool | int | float | str | None):
            raise FormatError(f"the input {name} is a {type(value).__name__}, which is neither a tensor nor a constant")
        return Placeholder(name, None, value)
    if not is_plain(value):
        raise FormatError(f"the input {name} is a {value.layout} tensor of {value.dtype}, which cannot be imported")
    return Placeholder(name, TensorType([_dim(size, sizes) for size in value.shape], dtype_name(value.dtype)))


def _dim(size: Any, sizes: dict[str, SizeRange]) -> Dim:
    """A `Dim` of torch.export is a symbol, or a multiple of one plus a number."""
    if isinstance(expr := private.formula(size), int):
        return expr
    offset, rest = expr.as_coeff_Add()
    scale, symbol = rest.as_coeff_Mul()
    if not (symbol.is_Symbol and scale.is_Integer and offset.is_Integer and scale > 0):
        symbol, scale, offset = expr, 1, 0
    scale, offset, (lowest, highest) = int(scale), int(offset), private.size_range(size)
    bounds = (private.example_of(size), lowest, highest)
    sizes.setdefault(str(symbol), SizeRange(*(None if n is None else max(n - offset, 0) // scale for n in bounds)))  # type: ignore[arg-type]
    return named_dim(str(symbol)) * scale + offset
