"""Other people's ONNX optimisers, each as a list of passes that is as fine as it allows.

They run in a process of their own. Each function takes the names of the steps to run, in place of the usual ones.
"""

import importlib.util
from collections.abc import Iterable
from functools import cache

from workbench.child_process import ChildError
from workbench.debug.frontends.onnx.passes import OptimizerStep
from workbench.debug.frontends.onnx.worker import call_script
from workbench.errors import PassError
from workbench.extras import import_extra
from workbench.transform import Pass


def onnxoptimizer(steps: Iterable[str] | None = None) -> list[Pass]:
    """Pass by pass."""
    return _passes("onnxoptimizer", steps)


def onnxscript(steps: Iterable[str] | None = None) -> list[Pass]:
    """By pass and by set of rewrite rules, for the two rounds that its `optimize` makes."""
    return _passes("onnxscript", steps)


def onnxslim(steps: Iterable[str] | None = None) -> list[Pass]:
    """By optimisation and by fusion pattern, and then with ever more of them on at once."""
    return _passes("onnxslim", steps)


def onnxruntime(steps: Iterable[str] | None = None) -> list[Pass]:
    """By level: `basic`, `extended` and `all`."""
    return _passes("onnxruntime", steps)


def _passes(tool: str, steps: Iterable[str] | None) -> list[Pass]:
    if importlib.util.find_spec(tool) is None:
        import_extra(tool)
    if steps is None:
        return [OptimizerStep(tool, step) for step in _step_names(tool, "default_steps")]
    chosen, known = [steps] if isinstance(steps, str) else list(steps), _step_names(tool, "all_steps")
    for step in chosen:
        if step not in known:
            raise PassError(f"{tool} has no step named {step}; its steps are: {', '.join(dict.fromkeys(known))}")
    return [OptimizerStep(tool, step) for step in chosen]


@cache
def _step_names(tool: str, listing: str) -> list[str]:
    try:
        return list(call_script(f"{tool}_steps", listing))
    except ChildError as error:
        advice = "wrap its entry point in onnx_pass to trace it as one step"
        raise PassError(f"this version of {tool} cannot be stepped through ({error}); {advice}") from error
