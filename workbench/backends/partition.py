"""Merging placed calls into regions. Control flow, closures, data types and references stay on the host."""

from collections.abc import Iterable
from itertools import count, pairwise
from typing import Any

from workbench.analysis.dataflow import Port
from workbench.analysis.effects import STATEFUL, Effects
from workbench.backends.host_steps import HostSteps
from workbench.backends.phases import plan_phases
from workbench.backends.placement import backend_of, join_reasons
from workbench.ir import (
    Binding,
    Block,
    Call,
    Constant,
    Expr,
    Function,
    If,
    IRModule,
    Let,
    Match,
    Step,
    Tuple,
    TupleGetItem,
    TupleType,
    Var,
    building_from,
    clone,
    merge_provenance,
    operands,
    without_values,
)
from workbench.ir.trampoline import Task, run_task
from workbench.transform import Pass, PassContext


class PartitionRegions(Pass):
    """Merge the calls that `PlaceOperators` put on one backend into as few functions as possible.

    A region takes tensors and gives one or a tuple of them. It holds its own constants, never crosses the edge of
    a branch or a function, and keeps its place among effects. Where there is a choice, the backends that are
    first among the labels in `favoured` get the fewest regions.
    """

    def __init__(self, favoured: Iterable[str] = ()) -> None:
        self.favoured = list(favoured)

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        effects = Effects(module)
        return module.with_functions(
            {name: _Partitioner(each, effects, self.favoured).run() for name, each in module.functions.items()}
        )


class _Partitioner:
    def __init__(self, function: Function, effects: Effects, favoured: list[str]) -> None:
        self._favoured = favoured
        self._function, self._effects, self._flow = function, effects, HostSteps(function)
        self._schedule = self._flow.schedule
        self._needs: dict[Step, dict[Step, None]] = {step: {} for steps in self._flow.steps.values() for step in steps}
        self._binding_of: dict[Expr, Step] = {step.let.var: step for step in self._needs if isinstance(step, Binding)}
        self._users: dict[Expr, list[tuple[Port, Step | None]]] = {}
        self._used_inside: set[Expr] = set()
        self._new: dict[Port, Expr] = {}
        for block, steps in self._flow.steps.items():
            for step in steps:
                for operand in operands(step)[1 if _label(step) else 0 :]:
                    self._record_use(operand, block, step)
            self._record_use(block.result, block, None)

    def run(self) -> Function:
        if not any(map(_label, self._needs)):
            return self._function
        result = run_task(self._rebuild(self._schedule.root))
        assert isinstance(result, Function)
        return result

    def _record_use(self, operand: Expr, block: Block, user: Step | None) -> None:
        for port in self._flow.leaves(operand):
            self._users.setdefault(port.source, []).append((port, user))
            needed = self._binding_of.get(port.source, port.source)
            if needed not in self._needs:
                continue
            # Seen from the value's own block, the user is the step that holds it.
            inner, holder = block, user
            if self._schedule.home[port.source] is not block:
                self._used_inside.add(port.source)
                inner = block.ancestor(self._schedule.home[port.source].depth + 1)
                holder = inner.owner
            is_recursion = isinstance(holder, Function) and self._schedule.recursive_var.get(holder) is port.source
            if holder is not None and not is_recursion:
                self._needs[holder][needed] = None

    def _is_stateful(self, step: Step) -> bool:
        if isinstance(step, Binding):
            return False
        return bool((self._effects.of(step) if isinstance(step, If | Match) else self._effects.own(step)) & STATEFUL)

    def _phases(self, block: Block) -> list[tuple[str | None, list[Step]]]:
        steps = self._flow.steps[block]
        # A tail call must stay last, or a loop would grow the stack.
        tail: list[Step] = [steps[-1]] if steps and steps[-1] is block.result and not _label(steps[-1]) else []
        steps = steps[: len(steps) - len(tail)]
        stateful = list(filter(self._is_stateful, steps))
        for earlier, later in pairwise(stateful):
            self._needs[later][earlier] = None
        phases = plan_phases(
            {step: _label(step) for step in steps}, {step: list(self._needs[step]) for step in steps}, self._favoured
        )
        return [*phases, (None, tail)]

    def _rebuild(self, block: Block) -> Task[Expr]:
        lets: list[tuple[Var, Expr]] = []

        def keep(value: Expr, steps: list[Any]) -> Expr:
            """A let holds in place what must run in order, or would otherwise sink into an inner block or vanish."""
            if any(self._is_stateful(each) or each in self._used_inside or each not in self._users for each in steps):
                lets.append((Var("v", provenance=value.provenance), value))
                return lets[-1][0]
            return value

        for label, steps in self._phases(block):
            if label is not None:
                call, outputs = self._region(label, steps)
                result = keep(call, steps)
                with building_from(call.provenance):
                    self._new.update(
                        zip(outputs, [result] if len(outputs) == 1 else map(result.__getitem__, count()), strict=False)
                    )
                continue
            for step in steps:
                if isinstance(step, Binding):
                    lets.append((step.let.var, self._outside(Port(step.let.value))))
                    continue
                bodies = []
                for inner in self._schedule.blocks_of.get(step, ()):
                    bodies.append((yield self._rebuild(inner)))
                new = _with_parts(step, [self._outside(Port(each)) for each in operands(step)], bodies)
                self._new[Port(step)] = new if step is block.tail or isinstance(step, Function) else keep(new, [step])
        body = self._outside(Port(block.result))
        for var, value in reversed(lets):
            body = Let(var, value, body, provenance=value.provenance)
        return body

    def _outside(self, wanted: Port) -> Expr:
        """A port's value in the rebuilt program."""
        port = self._flow.port(*wanted)
        if port not in self._new:
            with building_from(port.source.provenance):
                fields = port.fields()
                if fields is not None and (isinstance(port.source, Tuple) or _label(port.source)):
                    self._new[port] = Tuple([self._outside(field) for field in fields])
                elif port.path:
                    self._new[port] = TupleGetItem(self._outside(Port(port.source, port.path[:-1])), port.path[-1])
                else:
                    self._new[port] = port.source
        return self._new[port]

    def _region(self, label: str, members: list[Any]) -> tuple[Call, list[Port]]:
        """The call of one region, and the ports that its results stand for."""
        inner: dict[Port, Expr] = {}
        params: dict[Port, Var] = {}

        def inside(wanted: Port) -> Expr:
            port = self._flow.port(*wanted)
            if port not in inner:
                if port.source in member_set:
                    inner[port] = TupleGetItem(inside(Port(port.source, port.path[:-1])), port.path[-1])
                elif (fields := port.fields()) is not None:
                    inner[port] = Tuple([inside(field) for field in fields])
                elif isinstance(port.source, Constant):
                    inner[port] = port.source
                else:
                    inner[port] = params[port] = Var(f"p{len(params)}", without_values(port.type))
            return inner[port]

        member_set, lets = set(members), []
        for call in members:
            with building_from(call.provenance):
                value = clone(
                    call.op.body, dict(zip(call.op.params, [inside(Port(arg)) for arg in call.args], strict=True))
                )
                if self._is_stateful(call):
                    lets.append((Var("v"), value))
                inner[Port(call)] = lets[-1][0] if self._is_stateful(call) else value
        outputs = list(dict.fromkeys(port for call in members for port in self._outputs(call, member_set)))
        with building_from(merge_provenance(call.provenance for call in members)):
            results, types = [inside(port) for port in outputs], [without_values(port.type) for port in outputs]
            body, ret_type = (results[0], types[0]) if len(outputs) == 1 else (Tuple(results), TupleType(types))
            for var, value in reversed(lets):
                body = Let(var, value, body)
            reason = join_reasons(call.op.attrs.get("Reason", "pinned") for call in members)
            function = Function(
                list(params.values()), body, ret_type, attrs={"Primitive": 1, "Compiler": label, "Reason": reason}
            )
            return Call(function, [self._outside(port) for port in params]), outputs

    def _outputs(self, call: Call, members: set[Step]) -> list[Port]:
        if call not in self._users:  # Dead, but removing it is another pass's job.
            return self._flow.leaves(call)
        return [port for port, user in self._users[call] if user not in members]


def _label(step: Step) -> str | None:
    return backend_of(step) if isinstance(step, Call) else None


def _with_parts(step: Expr, new_operands: list[Expr], bodies: list[Expr]) -> Expr:
    if isinstance(step, Function):
        return step.replace(body=bodies[0])
    if isinstance(step, Match):
        clauses = [clause.replace(rhs=body) for clause, body in zip(step.clauses, bodies, strict=True)]
        return step.replace(data=new_operands[0], clauses=clauses)
    return step.with_children([*new_operands, *bodies])
