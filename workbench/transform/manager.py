"""Passes, sequences of them, and the context that they run in."""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, Self

from workbench.analysis import infer_types
from workbench.errors import PassError, TypeCheckError
from workbench.ir import Function, IRModule, Program, as_module, paused_gc
from workbench.numerics.mapping import RecheckedFiles
from workbench.wording import reason_of

_contexts: ContextVar[tuple["PassContext", ...]] = ContextVar("pass_contexts", default=())


class PassContext:
    """Which passes of a `Sequential` run, and who watches them. Use it in a `with` block.

    Outside any block every pass runs. An instrument may have any of the methods `enter_pass_ctx()`,
    `exit_pass_ctx()`, `should_run(module, info)`, `run_before_pass(module, info)` and
    `run_after_pass(module, info)`, where `info` is the pass.
    """

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[object] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.opt_level = opt_level
        self.required_pass, self.disabled_pass = _names(required_pass), _names(disabled_pass)
        self.instruments, self.config = list(instruments or ()), dict(config or {})

    @staticmethod
    def current() -> "PassContext":
        return _contexts.get()[-1] if _contexts.get() else PassContext(opt_level=_HIGHEST_LEVEL)

    def is_enabled(self, step: "Pass") -> bool:
        if step.name in self.disabled_pass:
            return False
        return step.name in self.required_pass or step.opt_level <= self.opt_level

    def notify(self, event: str, *args: Any) -> list[Any]:
        """Call the method named `event` of each instrument that has one."""
        return [getattr(each, event)(*args) for each in self.instruments if hasattr(each, event)]

    def __enter__(self) -> Self:
        self.notify("enter_pass_ctx")
        _contexts.set((*_contexts.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _contexts.set(_contexts.get()[:-1])
        self.notify("exit_pass_ctx")


_HIGHEST_LEVEL = 4


def _names(names: Iterable[str] | None) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names or ())


class Pass:
    """A function from modules to modules. Subclass it and override `transform_module`.

    It is given a typed snapshot, and its result is type-checked, so the caller's module never changes and an
    ill-typed result is an error that names the pass.
    """

    opt_level = 0
    """It is skipped in a `Sequential` under a context with a lower level."""
    is_exact = True
    """Whether results stay the same bit for bit, as opposed to being rounded differently."""
    keeps_results = True
    """False for a pass that is meant to change the result, such as `Gradient`. Its step is not checked."""
    keeps_types = False
    """Whether every node of its result has the right type already, so that inference can be skipped."""

    @property
    def name(self) -> str:
        """What traces and `PassContext` call it. The default is the name of its class."""
        return str(vars(self).get("name", type(self).__name__))

    @name.setter
    def name(self, name: str) -> None:
        vars(self)["name"] = name

    @property
    def info(self) -> Self:
        """The pass itself, so that Relay's `info.name` and `info.opt_level` work."""
        return self

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        """Override this to return the transformed module."""
        raise NotImplementedError(f"{self.name} must override transform_module")

    def unchecked(self, program: Program) -> IRModule:
        """The result before it is type-checked, for a debugger that must show an ill-typed one."""
        module = infer_types(program)
        try:
            with RecheckedFiles():
                result = self.transform_module(module, PassContext.current())
        except PassError:
            raise
        except Exception as error:
            raise PassError(f"{self.name} failed: {reason_of(error)}") from error
        if not isinstance(result, IRModule):
            raise PassError(f"{self.name} must return a module, not {type(result).__name__}")
        return result.snapshot().mark_typed() if self.keeps_types else result

    def __call__(self, program: Program) -> IRModule:
        context, module = PassContext.current(), as_module(program)
        if self.name not in context.required_pass and not all(context.notify("should_run", module, self)):
            return infer_types(module)
        context.notify("run_before_pass", module, self)
        with paused_gc():
            unchecked = self.unchecked(module)
            try:
                result = infer_types(unchecked)
            except TypeCheckError as error:
                raise PassError(f"{self.name} made an ill-typed program: {error}") from error
        context.notify("run_after_pass", result, self)
        return result

    def __repr__(self) -> str:
        return f"<pass {self.name}>"


class FunctionPass(Pass):
    """A pass that rewrites each of a module's functions by itself. Fused and external ones are left alone."""

    def transform_function(self, function: Function, module: IRModule, context: PassContext) -> Function:
        """Override this to return the replacement for one global function."""
        raise NotImplementedError(f"{self.name} must override transform_function")

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        return map_functions(module, lambda name, function: self.transform_function(function, module, context))


def is_optimisable(function: Function) -> bool:
    return not (function.is_primitive or function.attrs.get("SkipOptimization") or function.attrs.get("Compiler"))


def map_functions(module: IRModule, fn: Callable[[str, Function], Function]) -> IRModule:
    """`module` with `fn(name, function)` for each function that may be optimised; itself if none changes."""
    functions = {
        name: fn(name, each) if is_optimisable(each) else each for name, each in list(module.functions.items())
    }
    return module if functions == module.functions else module.with_functions(functions)


class Sequential(Pass):
    """The passes that the context enables, in order."""

    def __init__(self, passes: Iterable[Pass] = (), opt_level: int = 0, name: str = "Sequential") -> None:
        self.passes, self.opt_level, self.name = [_checked_pass(each) for each in passes], opt_level, name
        self.is_exact = all(each.is_exact for each in self.passes)

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        for step in self.passes:
            if context.is_enabled(step):
                module = step(module)
        return module


def flatten_passes(passes: Pass | Iterable[Pass]) -> list[Pass]:
    """The single passes that would run, in order, with each `Sequential` opened."""
    context = PassContext.current()
    found: list[Pass] = []
    for step in map(_checked_pass, [passes] if isinstance(passes, Pass | type) else passes):
        if isinstance(step, Sequential):
            found += flatten_passes([each for each in step.passes if context.is_enabled(each)])
        else:
            found.append(step)
    return found


def _checked_pass(step: object) -> Pass:
    if isinstance(step, type) and issubclass(step, Pass):
        raise PassError(f"{step.__name__} is a class of passes; write {step.__name__}()")
    if not isinstance(step, Pass):
        raise PassError(f"{step!r} is not a pass; make one with function_pass, module_pass or onnx_pass")
    return step
