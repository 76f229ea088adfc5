"""Other people's ONNX optimisers, each as a list of steps that is as fine as it allows.

They run in a process of their own. Each function takes the names of the steps to switch on, in place of the usual
ones, and the tool's own options.
"""

import hashlib
import importlib.util
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from workbench.child_process import ChildError
from workbench.debug.frontend import Subject, ToolStep
from workbench.debug.frontends.onnx.passes import OnnxPass, serialised
from workbench.debug.frontends.onnx.step_results import RunResult, StepResults
from workbench.debug.frontends.onnx.stored_model import StoredModel, stored_model
from workbench.debug.frontends.onnx.worker import STANDALONE, call_script
from workbench.debug.reduction.repro import ScriptWriter
from workbench.debug.snapshot import Snapshot
from workbench.errors import PassError
from workbench.extras import import_extra
from workbench.transform import Pass

_digests: "WeakKeyDictionary[StoredModel, bytes]" = WeakKeyDictionary()


def onnxoptimizer(steps: Iterable[str] | None = None, **options: Any) -> list[Pass]:
    """Pass by pass. `options` are those of `onnxoptimizer.optimize`."""
    return _passes("onnxoptimizer", steps, options)


def onnxscript(steps: Iterable[str] | None = None, **options: Any) -> list[Pass]:
    """By pass and by set of rewrite rules. `options` are those of `onnxscript.optimizer.optimize`."""
    return _passes("onnxscript", steps, options)


def onnxslim(steps: Iterable[str] | None = None, **options: Any) -> list[Pass]:
    """By optimisation and by fusion pattern. `options` are those of `onnxslim.slim`."""
    return _passes("onnxslim", steps, options)


def onnxruntime(steps: Iterable[str] | None = None, **options: Any) -> list[Pass]:
    """By graph transformer and rewrite rule. The levels `basic`, `extended` and `all` can be named as steps too.

    `options` are attributes of `SessionOptions`, `providers`, `disabled_optimizers`, `config` (a dict of session
    configuration entries) and `free_dimensions` (a dict of sizes by name).
    """
    if (level := options.get("graph_optimization_level")) is not None:
        name = str(getattr(level, "name", level)).upper()
        options["graph_optimization_level"] = name if name.startswith("ORT_") else f"ORT_ENABLE_{name}"
    return _passes("onnxruntime", steps, options)


class OptimizerRun(OnnxPass):
    """One call of an optimiser in `standalone`, with some of its steps on."""

    def __init__(self, tool: str, steps: Sequence[str], options: dict[str, Any], name: str) -> None:
        self.tool, self.steps, self.options, self.name, self.needs = tool, list(steps), options, name, [tool]

    def prepare(self, before: Snapshot) -> Callable[[], Subject | None]:
        return self.prepare_against(before, before)

    def prepare_against(self, given: Snapshot, before: Snapshot) -> Callable[[], Subject | None]:
        """As `prepare`, for a run on `given`. The function gives None if the result is `before`."""
        known, call = {_digest(before)}, self.call()
        return lambda: _optimised(given, call, known).model

    def as_function(self, writer: ScriptWriter) -> str:
        name, options = self.call()
        writer.include(STANDALONE / "entry_points.py", name)
        blame = f"# In a run of {self.tool}, the step to look at is {self.name.partition('.')[2]}."
        return f"{blame}\n    lambda model: {name}(model{_keywords(options, writer.expression)})"

    def as_source(self, expression: Callable[[Any], str]) -> str:
        steps = None if self.steps == _ask(self.tool, "default_steps", self.options) else self.steps
        return f"workbench.optimizers.{self.tool}({steps!r}{_keywords(self.options, expression)})"

    def call(self) -> tuple[str, dict[str, Any]]:
        """The name of a function in `entry_points`, and its options."""
        found: tuple[str, dict[str, Any]] = call_script(f"{self.tool}_steps", "call_for", self.steps, self.options)
        return found


class OptimizerStep(ToolStep):
    """`repeat` counts the steps of this name before it in one list, as onnxoptimizer may run a pass twice."""

    frontend = "ONNX"

    def __init__(self, tool: str, step: str, options: dict[str, Any], repeat: int) -> None:
        self.tool, self.step, self.options, self.repeat = tool, step, options, repeat
        self.name, self.needs = f"{tool}.{step}", [tool]

    def continues(self, earlier: Sequence[Any]) -> bool:
        first = earlier[0]
        if not isinstance(first, OptimizerStep) or (first.tool, first.options) != (self.tool, self.options):
            return False
        return all((each.step, each.repeat) != (self.step, self.repeat) for each in earlier)

    def prepare_in_run(self, given: Snapshot, earlier: Sequence[Any], before: Snapshot) -> Callable[[], Subject | None]:
        return self.whole_run([*earlier, self]).prepare_against(given, before)

    def start_run(self, given: Snapshot, steps: Sequence[Any]) -> Callable[[int, Snapshot], Callable[[], Any]]:
        def run(index: int, known: Collection[bytes]) -> RunResult:
            return _optimised(given, self.whole_run(steps[: index + 1]).call(), known)

        results = cache(lambda: StepResults(run, [each.step for each in steps], _digest(given)))
        return lambda index, before: partial(results().result, index)

    def whole_run(self, steps: Sequence[Any]) -> OptimizerRun:
        return OptimizerRun(self.tool, [each.step for each in steps], self.options, self.name)


def _digest(snapshot: Snapshot) -> bytes:
    if (stored := stored_model(snapshot)) not in _digests:
        _digests[stored] = hashlib.sha256(serialised(snapshot, for_worker=True)).digest()
    return _digests[stored]


def _optimised(given: Snapshot, call: tuple[str, Any], known: Collection[bytes]) -> RunResult:
    from workbench.debug.frontends.onnx.references import received

    key = stored_model(given).key
    reply = call_script("serve", "optimise", key, None, *call, known)
    reply = reply or call_script("serve", "optimise", key, serialised(given, for_worker=True), *call, known)
    digest, data, idle = reply
    return RunResult(digest, None if data is None else received(data), idle)


def _passes(tool: str, steps: Iterable[str] | None, options: dict[str, Any]) -> list[Pass]:
    if importlib.util.find_spec(tool) is None:
        import_extra(tool)
    usual, known = _ask(tool, "default_steps", options), _ask(tool, "all_steps", options)
    chosen = usual if steps is None else [steps] if isinstance(steps, str) else list(steps)
    for step in chosen:
        if step not in known:
            raise PassError(f"{tool} has no step named {step}; its steps are: {', '.join(known)}")
    return [OptimizerStep(tool, step, options, chosen[:index].count(step)) for index, step in enumerate(chosen)]


def _ask(tool: str, listing: str, options: dict[str, Any]) -> list[str]:
    try:
        return list(call_script(f"{tool}_steps", listing, options))
    except ChildError as error:
        if options:
            raise PassError(f"{tool} does not take these options: {error.message}") from error
        advice = "wrap its entry point in onnx_pass to trace it as one step"
        raise PassError(f"this version of {tool} cannot be stepped through ({error}); {advice}") from error


def _keywords(options: dict[str, Any], expression: Callable[[Any], str]) -> str:
    return "".join(f", {name}={expression(value)}" for name, value in options.items())
