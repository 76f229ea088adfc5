"""All that stepping Inductor needs of PyTorch's private interface.

`compile_fx` is run as far as code generation, with its passes wrapped so that the graph is copied after each.
"""

import importlib
import logging
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import torch

from workbench.debug.frontend import NotApplicable
from workbench.errors import PassError
from workbench.formats.torch import private
from workbench.formats.torch.eager import attribute, copy_module, named_tensors
from workbench.formats.torch.program import FxProgram, Placeholder, placeholders_of
from workbench.formats.torch.provenance import ORIGIN
from workbench.ir import TensorType

aten = torch.ops.aten
_PARTS = {
    "compile_fx": "torch._inductor.compile_fx",
    "config": "torch._inductor.config",
    "functorch_config": "torch._functorch.config",
    "joint_graph": "torch._inductor.fx_passes.joint_graph",
    "random": "torch._inductor.fx_passes.replace_random",
    "matcher": "torch._inductor.pattern_matcher",
    "observer": "torch.fx.passes.graph_transform_observer",
    "virtualized": "torch._inductor.virtualized",
    "guards": "torch._guards",
}
_patching = threading.RLock()


class Stage(NamedTuple):
    name: str
    turn: int = 0
    """Some passes run more than once."""


TRACING = Stage("aot_autograd")


class _Moved(Exception):
    """Inductor no longer works in the way that this file expects."""


class _Stop(BaseException):
    """Ends the compilation before any code is generated."""


@dataclass
class Recording:
    options: Mapping[str, Any]
    off: Collection[Stage]
    given: FxProgram
    """With the weights that the graphs take after its own inputs."""
    weights: dict[str, Any]
    order: list[Stage] = field(default_factory=list)
    graphs: dict[Stage, dict[str, Any]] = field(default_factory=dict)
    """For each stage that changed any: the graph, and its subgraphs by their paths."""
    failure: tuple[Stage, Exception] | None = None
    _programs: dict[Stage, FxProgram] = field(default_factory=dict)

    def is_like(self, off: Collection[Stage], stages: Sequence[Stage]) -> bool:
        """Whether turning these off would give the same over `stages`: what changed nothing need not run."""
        failed = self.failure and self.failure[0]
        is_idle = all(each not in self.graphs and each != failed for each in off)
        return is_idle and all(each in off for each in stages if each in self.off)

    def after(self, stages: Sequence[Stage]) -> FxProgram:
        """The same object for stages that change nothing. Raises what Inductor did, if it failed by then."""
        if self.failure and (self.failure[0] in stages or stages[-1] not in self.order):
            raise self.failure[1]
        last = next(each for each in reversed(stages) if each in self.order)
        changes = [each for each in self.order[: self.order.index(last) + 1] if each in self.graphs]
        if changes[-1] not in self._programs:
            latest = {path: graph for each in changes for path, graph in self.graphs[each].items()}
            self._programs[changes[-1]] = replace(self.given, module=_assembled(latest, "", self.given, self.weights))
        return self._programs[changes[-1]]


@cache
def _torch() -> Any:
    return SimpleNamespace(**{name: importlib.import_module(path) for name, path in _PARTS.items()})


def stages_with(options: Mapping[str, Any]) -> list[Stage]:
    """Found by compiling a graph of one node, since the options decide which passes there are."""
    try:
        known = _torch().config.get_config_copy()
        for name in (name for name in options if name not in known):
            raise PassError(f"Inductor has no option {name}; torch._inductor.list_options() lists them")
        if options.get("freezing"):
            raise PassError("Inductor cannot be stepped with freezing, which calls kernels that only its own code runs")
        return _probe(options) if options else _usual_stages()
    except PassError:
        raise
    except Exception as error:
        raise PassError(private.moved("stepping through Inductor", error)) from error


@cache
def _usual_stages() -> list[Stage]:
    return _probe({})


def _probe(options: Mapping[str, Any]) -> list[Stage]:
    graph = torch.fx.Graph()
    graph.output((graph.call_function(aten.neg.default, (graph.placeholder("x"),)),))
    program = FxProgram(torch.fx.GraphModule({}, graph), [Placeholder("x", TensorType([2], "float32"))])
    run = record(program, options, (), only_lists=True)
    if run.failure:
        raise run.failure[1]
    return run.order


def record(
    program: FxProgram, options: Mapping[str, Any], off: Collection[Stage], only_lists: bool = False
) -> Recording:
    module, weights = _lifted(program)
    run, parts = Recording(options, off, replace(program), weights), _torch()
    mode = private.fake_mode()
    arguments, _ = program.fake_arguments(mode)
    with mode:
        arguments += [torch.empty_strided(each.shape, each.stride(), dtype=each.dtype) for each in weights.values()]
    recorder = _Recorder(run, len(arguments), only_lists)
    with _patching, ExitStack() as stack:
        for context in (
            *recorder.patches(),
            parts.config.patch({**options, "fx_graph_cache": False, "fx_graph_remote_cache": False}),
            parts.functorch_config.patch(enable_autograd_cache=False),
            parts.guards.tracing(parts.guards.TracingContext(mode)),
            torch.fx.traceback.preserve_node_meta(),
            torch.no_grad(),
            _quietly(),
        ):
            stack.enter_context(context)
        try:
            parts.compile_fx.compile_fx(module, arguments, inner_compile=recorder.finish)
            if TRACING not in run.order:
                raise _Moved("compile_fx did not reach its joint passes")
        except _Stop:
            pass
        except _Moved as error:
            raise NotApplicable(private.moved("stepping through Inductor", error)) from error
        except NotApplicable:
            raise
        except Exception as error:
            run.failure = recorder.current, error
    return run


@contextmanager
def _quietly() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


class _Recorder:
    def __init__(self, run: Recording, input_count: int, only_lists: bool) -> None:
        self._run, self._input_count, self._only_lists = run, input_count, only_lists
        self.current = TRACING
        self._root: Any = None
        self._phase: str | None = None
        self._turns: Counter[tuple[str, str]] = Counter()
        self._texts: dict[str, str] = {}
        self._thread = threading.get_ident()

    def patches(self) -> list[Any]:
        parts = _torch()
        observer, matcher = parts.observer.GraphTransformObserver, parts.matcher.PatternMatcherPass

        def observed(original: Callable[..., Any]) -> Callable[..., Any]:
            return lambda own, fn: self._pass(own.passname, own.gm, lambda: original(own, fn))

        def match(own: Any, graph: Any, original: Any = matcher.apply) -> Any:
            """The early and the random patterns bypass the observer."""
            names = {parts.joint_graph.early_patterns: "early_patterns", parts.random.patterns: "random_patterns"}
            name = names.get(own, own.pass_name)
            return self._pass(name or "patterns", getattr(graph, "owning_module", graph), lambda: original(own, graph))

        def joint(
            module: Any, *args: Any, original: Any = parts.compile_fx._recursive_joint_graph_passes, **kw: Any
        ) -> Any:
            if self._root is not None:
                return original(module, *args, **kw)
            if len(placeholders_of(module)) != self._input_count:
                raise NotApplicable("tracing gave this program other inputs, as it does when two of them share memory")
            self._root = module
            self._note(TRACING, module)
            parts.joint_graph.lazy_init(kw.get("input_device"))  # It traces patterns, and runs passes on them.
            with self._in_phase("joint"):
                return original(module, *args, **kw)

        return [
            mock.patch.object(observer, "apply_gm_pass", observed(observer.apply_gm_pass)),
            mock.patch.object(observer, "apply_graph_pass", observed(observer.apply_graph_pass)),
            mock.patch.object(matcher, "apply", match),
            mock.patch.object(parts.compile_fx, "_recursive_joint_graph_passes", joint),
            # It would put in calls that only code generation can run.
            mock.patch.object(parts.matcher.LoweringPatternEntry, "apply", lambda *args: None),
        ]

    def finish(self, module: Any, inputs: Sequence[Any], **ignored: Any) -> None:
        parts = _torch()
        if self._root is None:
            raise _Moved("compile_fx did not reach its joint passes")
        self._root = module
        with self._in_phase("post_grad"):
            self._pass("view_to_reshape", module, partial(parts.compile_fx.view_to_reshape, module))
            with parts.virtualized.V.set_fake_mode(parts.compile_fx.fake_tensor_prop(module, inputs)):
                parts.compile_fx._recursive_post_grad_passes(module, is_inference=True)
        raise _Stop

    @contextmanager
    def _in_phase(self, phase: str | None) -> Iterator[None]:
        outer, self._phase = self._phase, phase
        try:
            yield
        finally:
            self._phase = outer

    def _pass(self, name: str, module: Any, apply: Callable[[], Any]) -> Any:
        """Only the outermost call counts, and only on the program or one of its subgraphs."""
        is_ours = self._phase and threading.get_ident() == self._thread
        path = next((path for path, part in self._root.named_modules() if part is module), None) if is_ours else None
        if path is None:
            return apply()
        name = f"{self._phase}.{name}"
        self.current = stage = Stage(name, self._turns[path, name])
        self._turns[path, name] += 1
        with self._in_phase(None):
            result = 0 if self._only_lists or stage in self._run.off else apply()
        self._note(stage, module, path)
        return result

    def _note(self, stage: Stage, module: Any, path: str = "") -> None:
        if not path:
            self._run.order.append(stage)
        for inner, part in () if stage in self._run.off else module.named_modules(prefix=path):
            is_due = inner == path or inner not in self._texts  # A subgraph has its own turn at each pass.
            if is_due and isinstance(part, torch.fx.GraphModule) and self._texts.get(inner) != str(part.graph):
                self._texts[inner] = str(part.graph)
                self._run.graphs.setdefault(stage, {})[inner] = _frozen(part)


def _lifted(program: FxProgram) -> tuple[Any, dict[str, Any]]:
    """As Dynamo hands a graph over: the weights are inputs, and the outputs are a flat tuple."""
    module = copy_module(program.module, lambda name, tensor: tensor)
    if any(node.op == "call_module" for node in module.graph.nodes):
        raise NotApplicable("Inductor is stepped on an exported program, and this graph calls modules")
    for part in (each for each in module.modules() if isinstance(each, torch.fx.GraphModule)):
        for node in part.graph.nodes:
            node.meta.pop("unbacked_bindings", None)  # They name symbols of the export, and this trace has its own.
            node.meta["custom"] = {ORIGIN: node.name, **(node.meta.get("custom") or {})}
    graph, copies, tensors = torch.fx.Graph(), dict[Any, Any](), named_tensors(module)
    weights: dict[str, Any] = {}
    by_tensor: dict[int, Any] = {}
    for node in placeholders_of(module):
        copies[node] = graph.placeholder(node.name)
    for node in module.graph.find_nodes(op="get_attr"):
        if (tensor := tensors.get(node.target)) is not None:
            if id(tensor) not in by_tensor:
                by_tensor[id(tensor)], weights[node.target] = graph.placeholder(node.name), tensor
            copies[node] = by_tensor[id(tensor)]
    outputs = graph.graph_copy(module.graph, copies)
    graph.output(tuple(each for each in private.tree_leaves(outputs) if each is not None))
    return torch.fx.GraphModule(module, graph), weights


def _frozen(module: Any) -> tuple[Any, dict[str, Any]]:
    """A copy of its graph, and what that refers to. A pattern may have left a node after its user."""
    graph, copies = torch.fx.Graph(), dict[Any, Any]()
    for node in module.graph.nodes:
        pending = [node]
        while pending:
            if missing := [each for each in pending[-1].all_input_nodes if each not in copies]:
                if len(pending) > len(module.graph.nodes) ** 2:
                    raise RuntimeError(f"the graph has a cycle through {node.name}")
                pending += reversed(missing)
            elif (ready := pending.pop()) not in copies:
                copies[ready] = graph.node_copy(ready, copies.__getitem__)
    return graph, {node.target: attribute(module, node.target) for node in graph.find_nodes(op="get_attr")}


def _assembled(graphs: Mapping[str, Any], path: str, given: FxProgram, weights: Mapping[str, Any]) -> Any:
    """The weights become attributes again."""
    source, held = graphs[path]
    inner = {name: f"{path}.{name}".lstrip(".") for name in held}
    held = {name: _assembled(graphs, inner[name], given, {}) if inner[name] in graphs else held[name] for name in held}
    graph, copies = torch.fx.Graph(), dict[Any, Any]()
    if not path:
        nodes, count = source.find_nodes(op="placeholder"), len(given.placeholders)
        for node, each in zip(nodes, given.placeholders, strict=False):
            copies[node] = graph.placeholder(each.name)
        copies |= {node: graph.get_attr(name) for node, name in zip(nodes[count:], weights, strict=True)}
        for node, copy in copies.items():
            copy.meta = dict(node.meta)
    graph.output(graph.graph_copy(source, copies))
    for node in reversed(graph.nodes):
        if node.target is aten.view.default:  # Inductor ignores the strides of a view, and eager PyTorch does not.
            node.target = aten.reshape.default
        if node.op == "call_function" and ORIGIN not in (node.meta.get("custom") or {}):
            with suppress(StopIteration):  # A pattern made it, so it stands for what its user does.
                user = next(each for each in node.users if ORIGIN in (each.meta.get("custom") or {}))
                node.meta = {**user.meta, **node.meta, "custom": user.meta["custom"]}
    return torch.fx.GraphModule({**weights, **held}, graph)
