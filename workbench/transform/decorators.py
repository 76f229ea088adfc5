"""Making a pass of a plain function or class."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Sequence
from typing import Any

from workbench.ir import Function, IRModule
from workbench.transform.manager import FunctionPass, Pass, PassContext


class DecoratedPass(Pass):
    """A pass that was made of the function `fn`."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn

    def __reduce__(self) -> Any:
        return pickled_by_name(self, self.fn) or (type(self), (self.fn,), vars(self))

    def _call(self, *arguments: Any) -> Any:
        return self.fn(*arguments[: _arity(self.fn)])


class _OnFunctions(DecoratedPass, FunctionPass):
    def transform_function(self, function: Function, module: IRModule, context: PassContext) -> Function:
        result: Function = self._call(function, module, context)
        return result


class _OnModules(DecoratedPass):
    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        result: IRModule = self._call(module, context)
        return result


def pickled_by_name(made: object, fn: Callable[..., Any]) -> Any:
    """How to pickle what a decorator made of `fn`, if another process can import it. Its name no longer means `fn`."""
    module, name = getattr(fn, "__module__", ""), getattr(fn, "__name__", "")
    is_importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is made
    return (pkgutil.resolve_name, (f"{module}:{name}",)) if is_importable else None


def _arity(fn: Callable[..., Any]) -> int | None:
    parameters = inspect.signature(fn).parameters.values()
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return None
    return sum(each.kind <= each.POSITIONAL_OR_KEYWORD and each.default is each.empty for each in parameters)


def _decorator(
    base: type[Pass], wrapper: Callable[[Any], Pass], subject: Any, opt_level: int, name: str | None, is_exact: bool
) -> Any:
    def decorate(subject: Any) -> Any:
        settings = {"name": name or getattr(subject, "__name__", "pass"), "opt_level": opt_level, "is_exact": is_exact}
        if isinstance(subject, type):
            return type(subject.__name__, (subject, base), {**settings, "__module__": subject.__module__})
        step = wrapper(subject)
        vars(step).update(settings, __doc__=subject.__doc__)
        return step

    return decorate if subject is None else decorate(subject)


def function_pass(
    pass_func: Any = None,
    opt_level: int = 0,
    name: str | None = None,
    required: Sequence[str] | None = None,
    is_exact: bool = True,
) -> Any:
    """Make a pass of `fn(function, module, context) -> function`, or of a class with `transform_function`.

    The function may leave out its last parameters. `required` is accepted as in Relay; types are always inferred.
    """
    return _decorator(FunctionPass, _OnFunctions, pass_func, opt_level, name, is_exact)


def module_pass(
    pass_func: Any = None,
    opt_level: int = 0,
    name: str | None = None,
    required: Sequence[str] | None = None,
    is_exact: bool = True,
) -> Any:
    """Make a pass of `fn(module, context) -> module`, or of a class with `transform_module`."""
    return _decorator(Pass, _OnModules, pass_func, opt_level, name, is_exact)
