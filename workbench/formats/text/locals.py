"""What each `%name` means at the current point of the text."""

from workbench.ir import Expr


class Locals:
    """A variable has a scope. A graph node, named by `%0 = e;`, has none, unless it hides another name."""

    def __init__(self) -> None:
        self._named: dict[str, Expr | None] = {}
        self._hidden: list[tuple[str, Expr | None]] = []
        self._numbered: dict[str, Expr] = {}

    def start_definition(self) -> None:
        """Forget all but the numbered nodes, which in TVM's text run on across the functions of a module."""
        self._named.clear()

    def find(self, name: str) -> Expr | None:
        return self._named.get(name) or self._numbered.get(name)

    def enter(self) -> int:
        """A mark that `leave` takes."""
        return len(self._hidden)

    def leave(self, mark: int) -> None:
        while len(self._hidden) > mark:
            name, self._named[name] = self._hidden.pop()

    def bind(self, name: str, expr: Expr) -> None:
        self._hidden.append((name, self._named.get(name)))
        self._named[name] = expr

    def define(self, name: str, expr: Expr) -> None:
        """Give a name that outlives the block: a graph node's, or a free variable's."""
        if self._named.get(name):
            self.bind(name, expr)
        elif name.isdecimal():
            self._numbered[name] = expr
        else:
            self._named[name] = expr
