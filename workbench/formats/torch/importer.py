"""From an fx graph to a typed module. The graph is run on fake tensors, node by node, and is never traced again."""

import logging
import operator
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from workbench.analysis import infer_types
from workbench.errors import FormatError
from workbench.formats.onnx.converters.build import call, item, reshaped, typed
from workbench.formats.torch import private
from workbench.formats.torch.eager import attribute, named_tensors
from workbench.formats.torch.memory import TensorCell
from workbench.formats.torch.opaque import RESULTS
from workbench.formats.torch.operators import Operators, tensors_in
from workbench.formats.torch.program import FxProgram
from workbench.formats.torch.provenance import provenances
from workbench.formats.torch.tensors import array_of, is_plain
from workbench.ir import (
    Atom,
    Constant,
    Expr,
    Function,
    If,
    IRModule,
    Let,
    TensorType,
    Tuple,
    Var,
    building_from,
    paused_gc,
)
from workbench.wording import reason_of

Weights = dict[tuple[Any, ...], tuple[Any, Constant]]
"""Constants by their tensor's address. The tensor is held to keep its address unique. Versions share this table."""
STATE_PREFIX = "self."


class Imported(NamedTuple):
    module: IRModule
    writes: dict[str, Constant | None]
    """The inputs and buffers that the program writes to. Their last values follow its own results.

    A buffer's key is `self.NAME`, and its value is what it holds at first. An input's value is None.
    """


class _NodeError(FormatError):
    """An import error whose message already names the fx node."""


@paused_gc()
def import_program(
    program: FxProgram, weights: Weights | None = None, as_inputs: Mapping[str, Constant] | None = None
) -> Imported:
    """`as_inputs` are buffers that become further parameters, named as in `Imported.writes`."""
    mode, weights = private.fake_mode(), {} if weights is None else weights
    with torch.inference_mode(), _quietly():  # In inference mode, composite operators such as `linear` arrive whole.
        arguments, _ = program.fake_arguments(mode)
        with mode:
            imported = _Importer(program, mode, weights, as_inputs or {}).run(arguments)
    tensors = named_tensors(program.module)
    written = [tensors[name.removeprefix(STATE_PREFIX)] for name, first in imported.writes.items() if first]
    if program.owns_state or not written:
        return imported
    for tensor in written:  # The user's next call of their program would change it under us.
        tensor.data = tensor.detach().clone()
    program.owns_state = True
    return import_program(program, weights, as_inputs)


def weight_constant(tensor: Any, name: str | None, weights: Weights) -> Constant:
    """A constant that shares the tensor's memory, if that is contiguous."""
    if not is_plain(tensor) or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        kind = f"{type(tensor).__name__} of {tensor.dtype} with the layout {tensor.layout}"
        raise FormatError(f"the weight {name} is a {kind}, and not a plain tensor")
    key = name, tensor.device, tensor.data_ptr(), tuple(tensor.shape), tensor.stride(), tensor.dtype
    if key not in weights:
        data = array_of(tensor)
        data.flags.writeable = False
        weights[key] = tensor.detach(), Constant(data, value_name=name, provenance=None)
    return weights[key][1]


@contextmanager
def _quietly() -> Iterator[None]:
    """Fake tensors log each error with its traceback, and then raise it as well."""
    log = logging.getLogger(private.FakeTensor.__module__)
    was_disabled, log.disabled = log.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        log.disabled = was_disabled


class _Importer:
    def __init__(self, program: FxProgram, mode: Any, weights: Weights, as_inputs: Mapping[str, Constant]) -> None:
        self._program, self._mode, self._weights = program, mode, weights
        self._operators = Operators(self._adopt)
        self._memory, self._sizes = self._operators.memory, self._operators.sizes
        self._provenances = provenances(program.module)
        self._names = {id(tensor): name for name, tensor in reversed(named_tensors(program.module).items())}
        self._state = {name: typed(Var(name, TensorType.of(value.data))) for name, value in as_inputs.items()}
        self._adopted: dict[int, tuple[Any, Any]] = {}
        self._places: dict[str, tuple[TensorCell, Expr]] = {}
        self._unused: list[Expr] = []

    def run(self, arguments: Sequence[Any]) -> Imported:
        params = []
        for each, argument in zip(self._program.placeholders, arguments, strict=True):
            if each.type:
                params.append(param := typed(Var(each.name, each.type)))
                if each.is_number:
                    self._sizes.learn(argument, param)
                else:
                    self._memory.define(argument, param)
                    self._sizes.learn_shape(argument, param)
                    self._places[each.name] = self._memory.cell(argument), param
        outputs = private.tree_leaves(self._graph(self._program.module, arguments, self._unused))
        results = [self._expression(each) for each in outputs if isinstance(each, RESULTS)]
        names = [f"output{index}" for index in range(len(results))]
        order = [*self._program.inputs, *sorted(self._places.keys() - self._program.inputs.keys())]
        places = {name: self._places[name] for name in order if name in self._places}
        written = {name: (cell, first) for name, (cell, first) in places.items() if cell.value is not first}
        results += [cell.value for cell, _ in written.values()]
        body = results[0] if len(results) == 1 else typed(Tuple(results))
        for value in reversed(self._unused):  # They are for a pass to remove.
            body = Let(Var("unused"), value, body)
        notes = {"output_names": (*names, *written), "graph_name": self._program.name}
        module = infer_types(IRModule({"main": Function([*params, *self._state.values()], body)}, attrs=notes))
        writes = {name: first if isinstance(first, Constant) else None for name, (_, first) in written.items()}
        return Imported(module, writes)

    def _expression(self, value: Any) -> Expr:
        found = self._operators.operand(self._adopt(value))
        return found if isinstance(found, Expr) else Constant(np.array(found))

    def _adopt(self, value: Any) -> Any:
        """A real tensor, which is a weight, as a fake one."""
        if not isinstance(value, torch.Tensor) or self._memory.knows(value):
            return value
        if id(value) not in self._adopted:
            name = self._names.get(id(value))
            if isinstance(value, private.FakeTensor) or value.is_meta:
                raise FormatError(f"the weight {name or 'that it reads'} has no data")
            if value.is_complex():
                with private.real_tensors():
                    pairs = torch.view_as_real(value.detach().resolve_conj())
                fake = self._operators.apply(torch.ops.aten.view_as_complex.default, (pairs,), {})
            else:
                fake = self._weight(value, name)
            self._adopted[id(value)] = value, fake
        return self._adopted[id(value)][1]

    def _weight(self, tensor: Any, name: str | None) -> Any:
        with private.real_tensors():
            value = weight_constant(tensor, name, self._weights)
            strides = torch.empty_like(tensor, device="meta").stride()
        fake = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype)
        first = self._state.get(f"{STATE_PREFIX}{name}", value)
        self._memory.define(fake, first)
        if name:
            self._places[STATE_PREFIX + name] = self._memory.cell(fake), first
        return fake

    def _graph(self, module: Any, arguments: Sequence[Any], unused: list[Expr] | None = None) -> Any:
        values: dict[Any, Any] = {}
        given = iter(arguments)
        for node in module.graph.nodes:
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op in ("placeholder", "get_attr"):
                values[node] = next(given) if node.op == "placeholder" else attribute(module, node.target)
                continue
            writes = len(self._memory.writes)
            try:
                with building_from(self._provenances.get(node)):
                    values[node] = self._call(module, node, args, kwargs)
            except _NodeError:
                raise
            except Exception as error:
                raise _NodeError(
                    f"the node {node.name} ({node.target}) cannot be imported: {reason_of(error)}"
                ) from error
            if unused is not None and not node.users and writes == len(self._memory.writes):
                made = [self._expression(each) for each in tensors_in(values[node])[:1]]
                is_own = node.target is not operator.getitem
                unused += [
                    e for e in made if is_own and not isinstance(e, Atom) and e.provenance == self._provenances[node]
                ]
        raise FormatError("the graph has no output")

    def _call(self, module: Any, node: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        target = node.target
        if isinstance(target, private.HigherOrderOperator):
            return self._apply(target, args, kwargs)
        if isinstance(target, private.OpOverload) and not torch.is_autocast_enabled("cpu"):
            return self._operators.apply(target, args, kwargs)
        if node.op == "call_module":
            target = attribute(module, target)
            if isinstance(target, torch.fx.GraphModule) and not kwargs:
                return self._graph(target, args)
        args, kwargs = private.tree_map(self._adopt, (args, kwargs))
        if node.op == "call_method":
            target, args = getattr(args[0], target), args[1:]
        with private.Interceptor(self._apply):
            return target(*args, **kwargs)

    def _apply(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if isinstance(op, private.OpOverload):
            return self._operators.apply(op, args, kwargs)
        args, kwargs = private.tree_map(self._adopt, (args, kwargs))
        match op.name(), args:
            case "cond", [condition, *branches, operands] if all(isinstance(b, torch.fx.GraphModule) for b in branches):
                return self._cond(condition, branches, operands)
            case "wrap_with_set_grad_enabled", [_, body, *operands]:
                return self._graph(body, operands)
            case "wrap_with_autocast", [device, dtype, is_enabled, _, body, *operands]:
                with torch.autocast(device, dtype, is_enabled, cache_enabled=False):
                    return self._graph(body, operands)
            case "invoke_subgraph", [body, _, *operands]:
                return self._graph(body, operands)
        return self._operators.opaque(op, args, kwargs, op(*args, **kwargs))

    def _cond(self, condition: Any, branches: Sequence[Any], operands: Sequence[Any]) -> Any:
        """What a branch writes to its operands is one more result of the `if`."""
        test = self._operators.operand(condition)
        if not isinstance(test, Expr):
            return self._graph(branches[0 if test else 1], operands)
        count, results, values, left = len(self._memory.writes), [], [], []
        outer = {self._memory.cell(each).owner for each in tensors_in(operands)}
        for branch in branches:
            results.append(self._graph(branch, operands))
            values.append([self._expression(each) for each in tensors_in(results[-1])])
            left.append(self._memory.undo(count))
        written = [cell for cell in {**left[0], **left[1]} if cell in outer]
        fakes = []
        for index, (one, other) in enumerate(zip(*map(tensors_in, results), strict=True)):
            pairs = list(zip(one.shape, other.shape, strict=True))
            unlike = [axis for axis, pair in enumerate(pairs) if len(set(map(private.formula, pair))) > 1]
            shape = [private.unknown_size(self._mode) if axis in unlike else a for axis, (a, _) in enumerate(pairs)]
            fakes.append(torch.empty(shape, dtype=one.dtype))
            types = [side[index].checked_type.dims for side in values]  # type: ignore[attr-defined]
            if axes := [axis for axis, (a, b) in enumerate(zip(*types, strict=True)) if a != b]:
                for side in values:
                    side[index] = call("widen", side[index], axes=axes)
        fields = [
            [*own, *(last.get(cell, cell.value) for cell in written)] for own, last in zip(values, left, strict=True)
        ]
        first, second = (each[0] if len(each) == 1 else typed(Tuple(each)) for each in fields)
        test = reshaped(test if test.checked_type.dtype == "bool" else call("not_equal", test, 0))  # type: ignore[attr-defined]
        chosen = If(test, first, second, known_type=first.checked_type)
        parts = [chosen] if len(fields[0]) == 1 else [item(chosen, index) for index in range(len(fields[0]))]
        for fake, part in zip(fakes, parts, strict=False):
            self._memory.define(fake, part)
            self._sizes.learn_shape(fake, part)
        for cell, part in zip(written, parts[len(fakes) :], strict=True):
            self._memory.overwrite(cell, part)
        joined = iter(fakes)
        numbers = ([e for e in private.tree_leaves(r) if not isinstance(e, torch.Tensor)] for r in results)
        if len({tuple(map(private.formula, each)) for each in numbers}) > 1:
            raise FormatError("its branches return different Python numbers; return tensors from them")
        return private.tree_map(lambda each: next(joined) if isinstance(each, torch.Tensor) else each, results[0])
