"""Writing lets and ifs in the order in which they run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir.expr import Expr, If, Let, Var, as_expr
from workbench.ir.types import Type


@dataclass
class _OpenScope:
    bindings: list[tuple[Var, Expr]] = field(default_factory=list)
    result: Expr | None = None
    open_if: tuple[Expr, Expr] | None = None  # A condition and its branch, waiting for `else_scope`.

    def close(self) -> Expr:
        if self.open_if:
            raise WorkbenchError("an if_scope needs an else_scope")
        if self.result is None:
            raise WorkbenchError("a scope needs a result: call ret()")
        body = self.result
        for variable, value in reversed(self.bindings):
            body = Let(variable, value, body)
        return body


class ScopeBuilder:
    """Collects `let`, `if_scope`, `else_scope` and `ret` statements; `get` gives the expression."""

    def __init__(self) -> None:
        self._frames = [_OpenScope()]

    def let(self, var: Var | str | tuple[str, Type], value: Any) -> Var:
        """Bind a variable, a new one with this name, or a new one with this name and type."""
        if not isinstance(var, Var):
            var = Var(var) if isinstance(var, str) else Var(*var)
        self._open_frame().bindings.append((var, as_expr(value)))
        return var

    def ret(self, value: Any) -> None:
        """Set the result of the current block."""
        self._open_frame().result = as_expr(value)

    @contextmanager
    def if_scope(self, cond: Expr) -> Iterator[None]:
        """A `with` block for the true branch of an `if`. An `else_scope` must follow."""
        outer = self._open_frame()
        with self._branch() as branch:
            yield
        outer.open_if = (cond, branch.close())

    @contextmanager
    def else_scope(self) -> Iterator[None]:
        """A `with` block for the false branch of the `if_scope` just before it."""
        outer = self._frames[-1]
        if outer.open_if is None:
            raise WorkbenchError("an else_scope must follow an if_scope")
        with self._branch() as branch:
            yield
        outer.result, outer.open_if = If(*outer.open_if, branch.close()), None

    def get(self) -> Expr:
        """The finished expression."""
        if len(self._frames) > 1:
            raise WorkbenchError("get() cannot be called inside an if_scope or an else_scope")
        return self._frames[0].close()

    @contextmanager
    def _branch(self) -> Iterator[_OpenScope]:
        self._frames.append(_OpenScope())
        try:
            yield self._frames[-1]
        finally:
            self._frames.pop()

    def _open_frame(self) -> _OpenScope:
        frame = self._frames[-1]
        if frame.result is not None or frame.open_if:
            raise WorkbenchError("this scope already has its result")
        return frame
