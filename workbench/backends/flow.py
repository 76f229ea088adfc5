"""Where values really come from, seen through lets, tuples and projections."""

from typing import NamedTuple

from workbench.backends.placement import backend_of
from workbench.ir import Binding, Block, Expr, Function, Let, Schedule, Step, Tuple, TupleGetItem, TupleType, Type, Var


class Port(NamedTuple):
    """A node's value, or the field of it at `path`."""

    source: Expr
    path: tuple[int, ...] = ()

    @property
    def type(self) -> Type:
        found = self.source.checked_type
        for index in self.path:
            found = found.parts()[index]
        return found

    def fields(self) -> list["Port"] | None:
        """None unless it is a tuple."""
        if self.source.known_type is None or not isinstance(self.type, TupleType):
            return None
        return [Port(self.source, (*self.path, index)) for index in range(len(self.type.parts()))]


class Flow:
    """The steps of a typed function that do real work, and the ports between them."""

    def __init__(self, function: Function) -> None:
        self.schedule = Schedule(function)
        self._aliases: dict[Expr, Expr] = {}
        self.steps: dict[Block, list[Step]] = {}
        """For each block outside the placed functions, its steps that are more than plumbing."""
        for block in self.schedule.blocks:
            if block.parent is None or (block.parent in self.steps and not _is_placed_function(block.owner)):
                self.steps[block] = [step for step in block.steps if not self._is_plumbing(step)]

    def port(self, expr: Expr, path: tuple[int, ...] = ()) -> Port:
        while True:
            expr = self._aliases.get(expr, expr)
            if isinstance(expr, TupleGetItem):
                path, expr = (expr.index, *path), expr.tuple_value
            elif isinstance(expr, Tuple) and path:
                expr, path = expr.fields[path[0]], path[1:]
            else:
                return Port(expr, path)

    def leaves(self, expr: Expr) -> list[Port]:
        """The ports of all in `expr`'s value that has no fields, each once. An empty tuple counts."""
        found: dict[Port, bool] = {}
        pending = [Port(expr)]
        while pending:
            port = self.port(*pending.pop())
            if port not in found:
                fields = port.fields()
                found[port] = not fields
                pending += reversed(fields or ())
        return [port for port, is_leaf in found.items() if is_leaf]

    def _is_plumbing(self, step: Step) -> bool:
        if isinstance(step, Binding):
            var, value = step.let.var, step.let.value
            # A function may call itself through its variable, and an annotation may say less than the value's type.
            if isinstance(value, Function) or var.known_type != value.known_type:
                return False
            self._alias(var, value)
        elif isinstance(step, Let):
            self._alias(step, step.body)
        else:
            return isinstance(step, Tuple | TupleGetItem) or _is_placed_function(step)
        return True

    def _alias(self, name: Var | Let, value: Expr) -> None:
        self._aliases[name] = self._aliases.get(value, value)


def _is_placed_function(expr: object) -> bool:
    return isinstance(expr, Function) and backend_of(expr) is not None
