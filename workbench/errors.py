"""Every error that a user can cause."""

from typing import Protocol


class Location(Protocol):
    @property
    def line(self) -> int: ...

    def excerpt(self) -> str: ...


class WorkbenchError(Exception):
    """The base of all our errors."""


class LocatedError(WorkbenchError):
    """An error at a place in a program: a headline, the source line with a caret, then the detail."""

    def __init__(self, message: str, span: Location | None = None, detail: str = "") -> None:
        super().__init__(message)
        self.message, self.span, self.detail = message, span, detail
        self.node: object = None  # The expression at fault, where one is known.

    def __str__(self) -> str:
        lines = [f"{self.span}: {self.message}", self.span.excerpt()] if self.span else [self.message]
        return "\n".join(line for line in (*lines, self.detail) if line)


class ParseError(LocatedError):
    """Text that is not a Relay program."""


class TypeCheckError(LocatedError):
    """A program that is ill-formed or ill-typed."""


class ExecutionError(LocatedError):
    """A program that failed while it ran, or inputs that do not fit it."""


class LimitError(ExecutionError):
    """A run that was stopped at one of `workbench.limits`, and might have gone on."""


class MissingMethodError(WorkbenchError, NotImplementedError):
    """A functor that has no method for a node that it met."""


class FormatError(WorkbenchError):
    """A file that cannot be read, or a module that a format cannot express."""


class PassError(WorkbenchError):
    """A pass that failed, or broke its postcondition."""
