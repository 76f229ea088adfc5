"""A `repro.py` that needs only torch. It builds the graph call by call, so that a pass meets the very same nodes."""

import collections
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from workbench.debug.frontends.torch import standalone
from workbench.debug.frontends.torch.inductor import InductorRun
from workbench.debug.frontends.torch.passes import FxPass
from workbench.debug.frontends.torch.stored_graph import StoredGraph, stored_graph
from workbench.debug.reduction.introspection import Unwritable
from workbench.debug.reduction.repro import Script, ScriptWriter, script_tolerance
from workbench.debug.reduction.search import Case
from workbench.debug.validate.verdict import Verdict
from workbench.formats.torch import eager, private
from workbench.formats.torch.encoding import target_name
from workbench.formats.torch.importer import STATE_PREFIX
from workbench.formats.torch.tensors import array_of, tensor_of
from workbench.ir import Array
from workbench.numerics import comparison
from workbench.numerics.dtypes import widened

_COMPILED_TOLERANCE = 1e-4  # Generated kernels sum in another order, and approximate functions.
_OWN_NAMES = ("graph", "emit", "stored", "rebuild", "collections", "operator", "math")


class _TorchWriter(ScriptWriter):
    """It also writes what no `import` can name, such as `torch.ops.aten`. Tensors go to `arrays`."""

    def __init__(self) -> None:
        super().__init__()
        self.arrays: dict[str, Array] = {}

    def expression(self, value: Any) -> str:
        if isinstance(value, torch.fx.Node):
            return _variable(value)
        if isinstance(value, private.OpOverload | private.OpOverloadPacket | private.HigherOrderOperator):
            return target_name(value)
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return str(value)
        if isinstance(value, torch.device):
            return f"torch.device({str(value)!r})"
        if isinstance(value, torch.Tensor):
            return self.tensor(f"tensor{len(self.arrays)}", value)
        if _is_namespace(value):
            return str(value.__name__)
        if isinstance(value, collections.OrderedDict):
            return f"{self.expression(collections.OrderedDict)}({self.expression(dict(value))})"
        if isinstance(value, slice | complex):
            parts = (value.start, value.stop, value.step) if isinstance(value, slice) else (value.real, value.imag)
            return f"{type(value).__name__}({', '.join(map(self.expression, parts))})"
        if isinstance(value, torch.fx.immutable_collections.immutable_list | torch.Size):
            return super().expression(list(value))
        if type(value) is tuple:
            return f"({', '.join(map(self.expression, value))}{',' * (len(value) == 1)})"
        return "..." if value is ... else super().expression(value)

    def _define(self, name: str, value: Any) -> None:
        if not _is_namespace(value):
            super()._define(name, value)
        elif self._claim(name, value):
            self.definitions.append(f"{name} = {value.__name__}")

    def tensor(self, name: str, value: Any) -> str:
        self.arrays[name] = widened(array_of(value))
        text = f"stored({name!r}, {value.dtype})"
        return f"torch.nn.Parameter({text}, {value.requires_grad})" if isinstance(value, torch.nn.Parameter) else text

    def define_graph(self, function: str, module: Any) -> str:
        """An expression for the module."""
        held: dict[str, str] = {}
        for path in dict.fromkeys(node.target for node in module.graph.nodes if node.op in ("get_attr", "call_module")):
            part = eager.attribute(module, path)
            if isinstance(part, torch.fx.GraphModule):
                held[path] = self.define_graph(f"{function}_{len(held)}", part)
            else:
                held[path] = self.tensor(f"{function}/{path}", part) if torch.is_tensor(part) else self.expression(part)
        attributes = "".join(f"\n        {path!r}: {text}," for path, text in held.items()) + "\n    " * bool(held)
        lines = [
            "graph = torch.fx.Graph()",
            *self._lines(module),
            f"return torch.fx.GraphModule({{{attributes}}}, graph)",
        ]
        self.definitions.append(f"def {function}():" + "".join(f"\n    {line}" for line in lines))
        return f"{function}()"

    def _lines(self, module: Any) -> Iterator[str]:
        for node in module.graph.nodes:
            if node.op == "output":
                yield f"graph.output({self.expression(tuple(private.tree_leaves(node.args[0])))})"
            elif node.op == "call_function":
                given = [
                    *map(self.expression, node.args),
                    *(f"{k}={self.expression(v)}" for k, v in node.kwargs.items()),
                ]
                given = ["graph", repr(node.name), self.expression(node.target), *given]
                yield f"{_variable(node)} = emit({', '.join(given)})"
            elif node.op in ("placeholder", "get_attr"):
                yield f"{_variable(node)} = graph.{node.op}({node.target!r})"
            else:
                parts = node.op, node.target, tuple(node.args), dict(node.kwargs), node.name
                yield f"{_variable(node)} = graph.create_node({', '.join(map(self.expression, parts))})"
        for node in module.graph.nodes:
            stack = {
                str(key): (str(path), str(kind)) for key, (path, kind) in node.meta.get("nn_module_stack", {}).items()
            }
            if node.op.startswith("call") and any(path for path, _ in stack.values()):
                yield f'{_variable(node)}.meta["nn_module_stack"] = {stack!r}'


def _is_namespace(value: Any) -> bool:
    return isinstance(value, types.ModuleType) and f"{value.__name__}.".startswith("torch.ops.")


def _variable(node: Any) -> str:
    return str(node.name) + "_node" * (node.name in _OWN_NAMES)


def torch_script(case: Case, verdict: Verdict) -> Script | None:
    """None if a pass is not PyTorch's, or works on what Inductor made, which torch.compile does not hand out."""
    passes, sides = list(case.passes), [each.artefact for each in (case.first, case.second) if each]
    compiler = passes.pop() if passes and isinstance(passes[-1], InductorRun) else None
    programs = [each.program for each in sides if isinstance(each, StoredGraph) and each.program]
    if case.backends or len(programs) < len(sides) or not all(isinstance(each, FxPass) for each in passes):
        return None
    writer, names = _TorchWriter(), ["before", "after"] if case.second else ["model"]
    for path in (comparison.__file__, eager.__file__):
        writer.include(Path(path))
    for name in ("apply.py", "reproduce.py"):
        writer.include(Path(standalone.__file__).with_name(name))
    try:
        graphs = [writer.define_graph(f"build_{name}", each.module) for name, each in zip(names, programs, strict=True)]
    except Unwritable:
        return None
    listed = [writer.or_asking(each, lambda _, each=each: _function(writer, each)) for each in passes]  # type: ignore[misc]
    tolerance, is_pooled = script_tolerance(case, verdict)
    setup = []
    if isinstance(compiler, InductorRun):
        if any(stage.name.startswith("freezing.") for stage in compiler.stages):
            config = writer.expression(private.inductor().config)
            setup.append(f"{config}.freezing = True  # Dynamo reads it before torch.compile applies the options.")
        options = writer.or_asking(compiler, lambda _: writer.expression(dict(compiler.options)))
        listed.append(f"TorchCompile(options={options}, dynamic={bool(programs[0].sizes)})")
        old, new = verdict.results or (None, None)
        if new is None or comparison.difference(old, new, 2 * _COMPILED_TOLERANCE, True):
            tolerance, is_pooled = max(tolerance, _COMPILED_TOLERANCE), True
    if not case.second:
        writer.list_passes(listed)
    values = programs[0].example_arguments() if case.inputs is None else programs[0].arguments(case.inputs)
    inputs = [
        writer.tensor(each.name, value) if torch.is_tensor(value) else writer.expression(value)
        for each, value in zip(programs[0].placeholders, values, strict=True)
    ]
    steps = verdict.step.snapshots if verdict.step else (case.first,)
    buffers = {name: first.data for each in reversed(steps) for name, first in stored_graph(each).buffers.items()}
    state = [
        f"{name.removeprefix(STATE_PREFIX)!r}: {writer.tensor(name, tensor_of((case.inputs or {}).get(name, first)))}"
        for name, first in buffers.items()
    ]
    if not case.second:
        fake_mode = f"{writer.expression(private.FakeTensorMode)}(allow_non_fake_inputs=True)"
        graphs = [f"through_passes({graphs[0]}, PASSES, inputs, {fake_mode})"]
    main = [
        *setup,
        f"inputs = [{', '.join(inputs)}]",
        f"before, after = {', '.join(graphs)}",
        f"raise SystemExit(reproduce(before, after, inputs, {{{', '.join(state)}}}, {tolerance:.3g}, {is_pooled}))",
    ]
    return Script(writer.text(["torch"], main, case), writer.arrays, holds_programs=True)


def _function(writer: ScriptWriter, applied: FxPass) -> str:
    source = writer.expression(applied.fn)
    return f"lambda module: {source}(module.graph)" if applied.takes_graph else source
