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
from workbench.debug.reduction.repro import Script, ScriptWriter, case_files, script_tolerance
from workbench.debug.reduction.search import Case
from workbench.debug.snapshot import Snapshot
from workbench.debug.validate.verdict import Verdict
from workbench.formats.torch import eager, private
from workbench.formats.torch.encoding import target_name
from workbench.formats.torch.importer import STATE_PREFIX
from workbench.formats.torch.program import FxProgram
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
    """None if a pass is not PyTorch's, or follows Inductor, since torch.compile does not return its graph.

    In a pair, one program may be of another format. It stays a file, which the script runs in that format's runtime.
    """
    passes, files = list(case.passes), case_files(case)
    compiler = passes.pop() if passes and isinstance(passes[-1], InductorRun) else None
    programs = {each: stored_graph(each).program for each in files.values() if isinstance(each.artefact, StoredGraph)}
    if (
        case.backends
        or not (programs and all(programs.values()))
        or not all(isinstance(each, FxPass) for each in passes)
    ):
        return None
    writer, needs, sides = _TorchWriter(), ["torch"], list[str]()
    for path in (comparison.__file__, eager.__file__):
        writer.include(Path(path))
    for name in ("apply.py", "reproduce.py", *(["exported.py"] if len(programs) < len(files) else ())):
        writer.include(Path(standalone.__file__).with_name(name))
    for file, snapshot in files.items():
        if program := programs.get(snapshot):
            try:
                sides.append(writer.define_graph(f"build_{Path(file).stem}", program.module))
            except Unwritable:
                return None
        elif case.second and (runner := snapshot.frontend.runner_source(writer, f'folder / "{file}"')):
            sides.append(runner[0])
            needs += runner[1]
        else:
            return None
    main, (tolerance, is_pooled) = list[str](), script_tolerance(case, verdict)
    first, program = next(iter(programs.items()))
    assert program is not None
    listed = [writer.or_asking(each, lambda _, each=each: _function(writer, each)) for each in passes]  # type: ignore[misc]
    if isinstance(compiler, InductorRun):
        if any(stage.name.startswith("freezing.") for stage in compiler.stages):
            config = writer.expression(private.inductor().config)
            main.append(f"{config}.freezing = True  # Dynamo reads it before torch.compile applies the options.")
        options = writer.or_asking(compiler, lambda _: writer.expression(dict(compiler.options)))
        listed.append(f"TorchCompile(options={options}, dynamic={bool(program.sizes)})")
        old, new = verdict.results or (None, None)
        if new is None or comparison.difference(old, new, 2 * _COMPILED_TOLERANCE, True):
            tolerance, is_pooled = max(tolerance, _COMPILED_TOLERANCE), True
    if not case.second:
        writer.list_passes(listed)
        fake_mode = f"{writer.expression(private.FakeTensorMode)}(allow_non_fake_inputs=True)"
        sides = [f"through_passes({sides[0]}, PASSES, inputs, {fake_mode})"]
    inputs, state = _inputs(writer, case, first, program), _state(writer, case, verdict)
    if len(programs) < len(files):
        graph, other = sides if first is case.first else reversed(sides)
        written = [
            index for index, each in enumerate(program.placeholders) if each.name in stored_graph(first).written_inputs
        ]
        taken = [index for index, each in enumerate(program.placeholders) if each.type]
        main += ["folder = Path(__file__).parent", f"inputs = {inputs}", f"module, exported = {graph}, {other}"]
        call = f"reproduce_export(module, exported, inputs, {taken}, {written}, {state}, {tolerance:.3g}, {is_pooled})"
    else:
        main += [f"inputs = {inputs}", f"before, after = {', '.join(sides)}"]
        call = f"reproduce(before, after, inputs, {state}, {tolerance:.3g}, {is_pooled})"
    return Script(writer.text(needs, [*main, f"raise SystemExit({call})"], case), writer.arrays, list(programs))


def _inputs(writer: _TorchWriter, case: Case, snapshot: Snapshot, program: FxProgram) -> str:
    """A list with a value for each placeholder. The case names them as its first program does."""
    values = program.example_arguments()
    if case.inputs is not None:
        names = zip(snapshot.convention.inputs, case.first.convention.inputs, strict=False)
        values = program.arguments({own: case.inputs[name] for own, name in names})
    texts = (
        writer.tensor(each.name, value) if torch.is_tensor(value) else writer.expression(value)
        for each, value in zip(program.placeholders, values, strict=True)
    )
    return f"[{', '.join(texts)}]"


def _state(writer: _TorchWriter, case: Case, verdict: Verdict) -> str:
    """A dict with the first value of each buffer that either program writes to."""
    snapshots = verdict.step.snapshots if verdict.step else (case.first,)
    graphs = [each.artefact for each in reversed(snapshots) if isinstance(each.artefact, StoredGraph)]
    buffers = {name: first.data for each in graphs for name, first in each.buffers.items()}
    texts = (
        f"{name.removeprefix(STATE_PREFIX)!r}: {writer.tensor(name, tensor_of((case.inputs or {}).get(name, first)))}"
        for name, first in buffers.items()
    )
    return f"{{{', '.join(texts)}}}"


def _function(writer: ScriptWriter, applied: FxPass) -> str:
    source = writer.expression(applied.fn)
    return f"lambda module: {source}(module.graph)" if applied.takes_graph else source
