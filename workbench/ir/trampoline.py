"""Recursion of any depth, written as generators: `result = yield self.visit(child)` stands for a recursive call."""

from collections.abc import Generator
from types import GeneratorType
from typing import Any, TypeVar

Result = TypeVar("Result")
Task = Generator[Any, Any, Result]


def run_task(task: Task[Result]) -> Result:
    """The result of `task`. Each generator that it yields is run in turn; any other value is sent straight back."""
    callers: list[Task[Any]] = []
    value: Any = None
    while True:
        try:
            value = task.send(value)
        except StopIteration as finished:
            value = finished.value
            if not callers:
                return value  # type: ignore[no-any-return]
            task = callers.pop()
        else:
            if type(value) is GeneratorType:
                callers.append(task)
                task, value = value, None
