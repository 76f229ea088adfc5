"""When each node of a program runs. Executors, passes and the checker all take the answer from here.

Operands go left to right. A shared node belongs to the innermost block that holds all its uses, and runs once
each time that block is entered, at the point where it is first needed. A block is a function's body, a branch
of an `if` or a clause of a `match`.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from workbench.ir.adt import Match, pattern_vars
from workbench.ir.expr import Atom, Expr, Function, If, Let, Var
from workbench.ir.node import Term
from workbench.ir.scopes import Scope
from workbench.ir.traversal import post_order


class Binding(NamedTuple):
    """The moment at which a let's variable takes its value: after the value, and before the body."""

    let: Let


Step = Expr | Binding


class Block(Scope):
    """Steps that run in order, and then give `result`.

    Atoms (variables, constants, globals, constructors and operators) are never steps. A `Let` among the steps
    only stands for the value of its body. `result` may be an atom, or a step of an enclosing block.
    """

    def __init__(self, parent: "Block | None", owner: Expr | None, params: list[Var], result: Expr) -> None:
        super().__init__(parent)
        self.owner, self.params, self.result = owner, params, result
        outer: Function | None = parent.function if parent else None
        self.function: Function | None = owner if isinstance(owner, Function) else outer
        self.steps: list[Step] = []

    @property
    def tail(self) -> Expr | None:
        """The last step, if its value is the block's result."""
        return self.result if self.steps and self.steps[-1] is self.result else None


def operands(step: Step) -> tuple[Expr, ...]:
    """The values that a step needs before it can start. Its blocks may use more."""
    if isinstance(step, Binding):
        return (step.let.value,)
    if isinstance(step, Let):
        return (step.body,)
    if isinstance(step, If):
        return (step.cond,)
    if isinstance(step, Match):
        return (step.data,)
    return () if isinstance(step, Function) else step.children()  # type: ignore[return-value]


class Schedule:
    """The blocks of a well-formed expression. For a function, its body is `schedule.body(function)`."""

    def __init__(self, root: Expr) -> None:
        self.root = Block(None, None, [], root)
        self.blocks = [self.root]
        """Every block, each before those inside it."""
        self.blocks_of: dict[Expr, list[Block]] = {}
        """The blocks of each `Function`, `If` and `Match`."""
        self.home: dict[Expr, Block] = {}
        """The block of each step, and of each bound variable."""
        self.recursive_var: dict[Expr, Var] = {}
        """For a function that a let binds, the variable by which it may call itself."""
        order = post_order(root)
        self._place(root, self.root)
        for term in reversed(order):
            if isinstance(term, Expr) and not isinstance(term, Atom):
                self._place_children(term, self.home[term])
        self._fill_steps(order)

    def body(self, function: Function) -> Block:
        return self.blocks_of[function][0]

    def captures(self, function: Function) -> list[Expr]:
        """The variables and shared nodes from outside `function` that it uses, its own let variable included."""
        return list(self._captures.get(function, ()))

    def recursive_closures(self) -> set[Function]:
        """The local functions that use the variable of their own let."""
        bound = self.recursive_var.items()
        return {each for each, variable in bound if isinstance(each, Function) and variable in self.captures(each)}

    def walk(self, block: Block | None = None) -> Iterator[tuple[Block, Step]]:
        """Every step in and under `block`, in the order of the text: a step's own blocks come just before it."""
        start = block or self.root
        stack: list[tuple[Block, Iterator[Step], Step | None]] = [(start, iter(start.steps), None)]
        while stack:
            current, pending, finished = stack.pop()
            if finished is not None:
                yield current, finished
            for step in pending:
                if inner := self.blocks_of.get(step):  # type: ignore[arg-type]
                    stack.append((current, pending, step))
                    stack.extend((each, iter(each.steps), None) for each in reversed(inner))
                    break
                yield current, step

    def _place(self, expr: Expr, block: Block) -> None:
        if not isinstance(expr, Atom):
            earlier = self.home.get(expr, block)
            self.home[expr] = block if earlier is block else earlier.common_ancestor(block)

    def _place_children(self, expr: Expr, block: Block) -> None:
        for operand in operands(expr):
            self._place(operand, block)
        inner: list[tuple[list[Var], Expr]]
        if isinstance(expr, Let):
            self.home[expr.var] = block
            self._place(expr.value, block)
            if isinstance(expr.value, Function):
                self.recursive_var.setdefault(expr.value, expr.var)  # Of several lets, only the outermost is in reach.
            return
        if isinstance(expr, Function):
            inner = [(list(expr.params), expr.body)]
        elif isinstance(expr, If):
            inner = [([], expr.true_branch), ([], expr.false_branch)]
        elif isinstance(expr, Match):
            inner = [(pattern_vars(clause.lhs), clause.rhs) for clause in expr.clauses]
        else:
            return
        self.blocks_of[expr] = [Block(block, expr, params, result) for params, result in inner]
        for each in self.blocks_of[expr]:
            self.blocks.append(each)
            self.home.update(dict.fromkeys(each.params, each))
            self._place(each.result, each)

    def _fill_steps(self, order: list[Term]) -> None:
        # In post-order a let's variable comes just before its value, and so says that the let has been entered.
        let_of = {term.var: term for term in order if isinstance(term, Let)}
        waiting: dict[Term, list[Let]] = {}
        done: set[Term] = set()
        for term in order:
            done.add(term)
            if term in let_of:
                let = let_of[term]
                if let.value in done or isinstance(let.value, Atom):
                    self.home[let].steps.append(Binding(let))
                else:
                    waiting.setdefault(let.value, []).append(let)
            elif isinstance(term, Expr) and not isinstance(term, Atom):
                self.home[term].steps.append(term)
                for let in reversed(waiting.pop(term, ())):
                    self.home[let].steps.append(Binding(let))
        for block in self.blocks:  # Look through the lets at the end, so that a tail call is the last step.
            while isinstance(block.result, Let) and block.tail is not None:
                block.steps.pop()
                block.result = block.result.body

    @cached_property
    def _captures(self) -> dict[Function, dict[Expr, None]]:
        captures: dict[Function, dict[Expr, None]] = {}
        for block in self.blocks:
            for used in (*(operand for step in block.steps for operand in operands(step)), block.result):
                if isinstance(used, Atom) and not isinstance(used, Var):
                    continue
                function, owner = block.function, self.home.get(used, self.root).function
                while function is not None and function is not owner and used not in captures.get(function, ()):
                    captures.setdefault(function, {})[used] = None
                    function = self.home[function].function
        return captures
