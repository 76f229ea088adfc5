"""Recording Inductor's graph after each of its passes.

`compile_fx` is run as far as code generation, with its passes wrapped so that the graph is copied after each.
"""

import logging
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from workbench.debug.frontend import NotApplicable
from workbench.debug.frontends.torch.inductor_graphs import (
    GraphCopy,
    copy_graph,
    for_inductor,
    from_inductor,
    remove_packing,
)
from workbench.errors import PassError
from workbench.formats.torch import private
from workbench.formats.torch.program import FxProgram, Placeholder, placeholders_of
from workbench.ir import TensorType

_patching = threading.RLock()


class InductorStage(NamedTuple):
    name: str
    turn: int = 0
    """Some passes run more than once."""


TRACING = InductorStage("aot_autograd")
_CHANNELS_LAST, _BINARY_FOLDING = InductorStage("freezing.channels_last"), InductorStage("freezing.binary_folding")


class _Moved(Exception):
    """Inductor no longer works in the way that this file expects."""


class _Stop(BaseException):
    """Ends the compilation before any code is generated."""


@dataclass
class Recording:
    """One run of Inductor on `given`, with the stages in `off` turned off."""

    options: Mapping[str, Any]
    off: Collection[InductorStage]
    given: FxProgram
    weights: dict[str, Any]
    traced_inputs: Sequence[str] = ()
    order: list[InductorStage] = field(default_factory=list)
    graphs: dict[InductorStage, dict[str, GraphCopy]] = field(default_factory=dict)
    """For each stage that changed any: the graph, and its subgraphs by their paths."""
    failure: tuple[InductorStage, Exception] | None = None
    _programs: dict[InductorStage, FxProgram] = field(default_factory=dict)

    def is_like(self, off: Collection[InductorStage], stages: Sequence[InductorStage]) -> bool:
        """Whether a run with `off` turned off would give the same over `stages`, so that this one can be reused."""
        failed = self.failure and self.failure[0]
        is_idle = all(each not in self.graphs and each != failed for each in off)
        return is_idle and all(each in off for each in stages if each in self.off)

    def after(self, stages: Sequence[InductorStage]) -> FxProgram:
        """The program after these stages, or Inductor's error. Stages that change nothing give the same object."""
        if self.failure and (self.failure[0] in stages or stages[-1] not in self.order):
            raise self.failure[1]
        last = next(each for each in reversed(stages) if each in self.order)
        changes = [each for each in self.order[: self.order.index(last) + 1] if each in self.graphs]
        if changes[-1] not in self._programs:
            latest = {path: graph for each in changes for path, graph in self.graphs[each].items()}
            module = from_inductor(latest, self.traced_inputs, self.given, self.weights)
            self._programs[changes[-1]] = replace(self.given, module=module)
        return self._programs[changes[-1]]


def stages_with(options: Mapping[str, Any]) -> list[InductorStage]:
    """Found by compiling a graph of one node, since the options decide which passes there are."""
    try:
        known = private.inductor().config.get_config_copy()
        for name in (name for name in options if name not in known):
            raise PassError(f"Inductor has no option {name}; {private.LIST_OPTIONS} lists them")
        return _probe(options) if options else _usual_stages(known["freezing"])
    except PassError:
        raise
    except Exception as error:
        raise PassError(private.moved("stepping through Inductor", error)) from error


@cache
def _usual_stages(is_freezing: bool) -> list[InductorStage]:
    return _probe({"freezing": is_freezing})


def _probe(options: Mapping[str, Any]) -> list[InductorStage]:
    graph = torch.fx.Graph()
    graph.output((graph.call_function(torch.ops.aten.neg.default, (graph.placeholder("x"),)),))
    program = FxProgram(torch.fx.GraphModule({}, graph), [Placeholder("x", TensorType([2], "float32"))])
    run = record(program, options, (), only_lists=True)
    if run.failure:
        raise run.failure[1]
    return run.order


def record(
    program: FxProgram, options: Mapping[str, Any], off: Collection[InductorStage], only_lists: bool = False
) -> Recording:
    with _patching, ExitStack() as stack:
        parts, mode = private.inductor(), private.fake_mode()
        stack.enter_context(parts.config.patch({**options, "fx_graph_cache": False, "fx_graph_remote_cache": False}))
        module, weights = for_inductor(program, parts.config.freezing)
        run = Recording(options, off, replace(program), weights)
        with mode:
            lifted = () if parts.config.freezing else weights.values()
            arguments = [torch.empty_strided(each.shape, each.stride(), dtype=each.dtype) for each in lifted]
        arguments += program.fake_arguments(mode)[0]
        recorder = _PassRecorder(run, parts, only_lists)
        for context in (
            *(private.replacing(name, hook) for name, hook in recorder.hooks().items()),
            parts.functorch_config.patch(enable_autograd_cache=False),
            parts.tracing(parts.TracingContext(mode)),
            torch.fx.traceback.preserve_node_meta(),
            torch.no_grad(),
            _quietly(),
        ):
            stack.enter_context(context)
        try:
            parts.compile_fx(module, arguments, inner_compile=recorder.finish)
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


class _PassRecorder:
    """`parts` are Inductor's own, which the hooks call. With `only_lists`, the passes are noted and not run."""

    def __init__(self, run: Recording, parts: Any, only_lists: bool) -> None:
        self._run, self._parts, self._only_lists = run, parts, only_lists
        self.current = TRACING
        self._root: Any = None
        self._phase: str | None = None
        self._turns: Counter[tuple[str, str]] = Counter()
        self._texts: dict[str, str] = {}
        self._thread = threading.get_ident()

    def hooks(self) -> dict[str, Callable[..., Any]]:
        """By the name of the part that each replaces."""
        parts = self._parts

        def observed(original: Callable[..., Any]) -> Callable[..., Any]:
            return lambda observer, fn: self._pass(*private.observed_pass(observer), partial(original, observer, fn))

        return {
            "joint_passes": self._joint_passes,
            "apply_gm_pass": observed(parts.apply_gm_pass),
            "apply_graph_pass": observed(parts.apply_graph_pass),
            "apply_patterns": lambda patterns, graph: self._apply_patterns(patterns, graph),
            "apply_lowering": lambda *args: None,  # It would put in calls that only generated code can run.
            "channels_last": self._channels_last,
            "freeze": self._freeze,
            "cse": self._cse,
            "constant_fold": self._constant_fold,
            "end_binary_folding": self._end_binary_folding,
        }

    def finish(self, module: Any, inputs: Sequence[Any], **ignored: Any) -> None:
        """In place of lowering and code generation."""
        if self._root is None:
            raise _Moved("compile_fx did not reach its joint passes")
        self._root, parts = module, self._parts
        if not any(node.op.startswith("call") for node in module.graph.nodes):
            raise _Stop  # Inductor runs no more passes on such a graph.
        with self._in_phase("post_grad"), private.real_tensors():
            self._pass("view_to_reshape", module, partial(parts.view_to_reshape, module))
            with parts.set_fake_mode(parts.fake_tensor_prop(module, inputs)):
                parts.post_grad_passes(module, is_inference=True)
        raise _Stop

    def _joint_passes(self, module: Any, *args: Any, **kwargs: Any) -> Any:
        if self._root is not None:
            return self._parts.joint_passes(module, *args, **kwargs)
        run, self._root = self._run, module
        run.traced_inputs = [node.target for node in placeholders_of(module)]
        if len(run.traced_inputs) != len(run.weights) + len(run.given.placeholders):
            raise NotApplicable("tracing gave this program other inputs, as it does when two of them share memory")
        self._note(TRACING, module)
        self._parts.register_joint_patterns(kwargs.get("input_device"))  # It traces them, and runs passes on them.
        with self._in_phase("joint"):
            return self._parts.joint_passes(module, *args, **kwargs)

    def _apply_patterns(self, patterns: Any, graph: Any) -> Any:
        """These few sets of patterns bypass the observer."""
        parts, apply = self._parts, partial(self._parts.apply_patterns, patterns, graph)
        if patterns is parts.binary_folding and self._phase:
            self.current = _BINARY_FOLDING
            return 0 if _BINARY_FOLDING in self._run.off else apply()
        names = {each: f"patterns_{index}" for index, each in enumerate(parts.freezing_patterns)}
        names |= {parts.early_patterns: "early_patterns", parts.random_patterns: "random_patterns"}
        name = names.get(patterns) or private.patterns_name(patterns) or "patterns"
        return self._pass(name, getattr(graph, "owning_module", graph), apply)

    def _channels_last(self, module: Any) -> None:
        with self._in_phase("freezing"):
            self._pass("channels_last", module, partial(self._parts.channels_last, module))

    def _freeze(self, dynamo_module: Any, module: Any, inputs: Sequence[Any]) -> Any:
        if _CHANNELS_LAST not in self._run.order:  # Inductor runs it only on convolutional nets.
            self._run.order.append(_CHANNELS_LAST)
        with self._in_phase("freezing"):
            return self._parts.freeze(dynamo_module, module, inputs)

    def _cse(self, graph: Any) -> Any:
        module = graph.owning_module
        self._pass("cse", module, lambda: setattr(module, "graph", self._parts.cse(graph)))
        return module.graph

    def _constant_fold(self, module: Any) -> None:
        fold = partial(self._parts.constant_fold, module)
        if self.current is _BINARY_FOLDING:
            fold()
        else:
            remove_packing(module.graph)
            self._pass("constant_fold", module, fold)

    def _end_binary_folding(self, module: Any) -> None:
        """All its rounds are one step: their number varies, and a half-precision graph is ill-typed until they end."""
        self._pass("binary_folding", module, partial(self._parts.end_binary_folding, module))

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
        self.current = stage = InductorStage(name, self._turns[path, name])
        self._turns[path, name] += 1
        with self._in_phase(None):
            result = 0 if self._only_lists or stage in self._run.off else apply()
        self._note(stage, module, path)
        return result

    def _note(self, stage: InductorStage, module: Any, path: str = "") -> None:
        if not path:
            self._run.order.append(stage)
        for inner, part in () if stage in self._run.off else module.named_modules(prefix=path):
            is_due = inner == path or inner not in self._texts  # A subgraph has its own turn at each pass.
            if is_due and isinstance(part, torch.fx.GraphModule) and self._texts.get(inner) != str(part.graph):
                self._texts[inner] = str(part.graph)
                self._run.graphs.setdefault(stage, {})[inner] = copy_graph(part)
