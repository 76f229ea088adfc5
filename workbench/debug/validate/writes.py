"""Writes are results. Where only one of two programs writes to a place, the other's result is what it found there."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.debug.frontend import NativeRun, Outcome, Write
from workbench.debug.snapshot import Snapshot
from workbench.interpreter.values import Value
from workbench.ir import Constant, Expr, FuncType, Let, Tuple, TupleGetItem, TupleType


def with_same_writes(before: Snapshot, after: Snapshot, notes: list[str]) -> tuple[Snapshot, Snapshot] | None:
    """The two with a result for each place that either writes to. None if they have that already."""
    old, new = ({each.place: each for each in side.convention.writes} for side in (before, after))
    if old.keys() == new.keys() or after.read_error or any("main" not in s.module.functions for s in (before, after)):
        return None
    if len(before.convention.inputs) != len(after.convention.inputs):
        return None
    if before.frontend is not after.frontend and len(_results(before)) == len(_results(after)):
        return None  # A format that has no writes returns the last values.
    names = {place: _name(before, place) for place in sorted(old | new, key=lambda each: (type(each) is str, each))}
    notes += [f"It no longer writes to {names[place]}." for place in old if place not in new]
    notes += [f"It writes to {names[place]}, which the original does not." for place in new if place not in old]
    first, second = (
        _widened(side, [own.get(place) or other[place]._replace(is_made=False) for place in names])
        for side, own, other in ((before, old, new), (after, new, old))
    )
    return first, second


def run_natively(snapshot: Snapshot, inputs: Mapping[str, Value]) -> NativeRun:
    """With a result for each write of its convention, made or not."""
    run, convention = snapshot.frontend.run(snapshot, inputs), snapshot.convention
    if run.outcome is not Outcome.RETURNS or all(each.is_made for each in convention.writes):
        return run
    fields = _completed(
        list(run.result) if isinstance(run.result, tuple | list) else [run.result],
        convention.writes,
        lambda first: first.data if isinstance(first, Constant) else inputs[convention.inputs[first]],
    )
    return run._replace(result=fields[0] if len(fields) == 1 else tuple(fields))


def _name(snapshot: Snapshot, place: int | str) -> str:
    return place if isinstance(place, str) else snapshot.convention.inputs[place]


def _completed(fields: list[Any], writes: Sequence[Write], unwritten: Callable[[int | Constant], Any]) -> list[Any]:
    count = len(fields) - sum(each.is_made for each in writes)
    made = iter(fields[count:])
    return [*fields[:count], *(next(made) if each.is_made else unwritten(each.first) for each in writes)]


def _lets(snapshot: Snapshot) -> tuple[list[Let], Expr]:
    lets, body = [], snapshot.module["main"].body
    while isinstance(body, Let):
        lets.append(body)
        body = body.body
    return lets, body


def _results(snapshot: Snapshot) -> list[Expr]:
    _, body = _lets(snapshot)
    if isinstance(body, Tuple):
        return list(body.fields)
    if not isinstance(body.checked_type, TupleType):
        return [body]
    return [TupleGetItem(body, index, known_type=part) for index, part in enumerate(body.checked_type.fields)]


def _widened(snapshot: Snapshot, writes: Sequence[Write]) -> Snapshot:
    """Its nodes are the snapshot's own, so that a culprit among them is one of the user's."""
    main = snapshot.module["main"]
    fields = _completed(
        _results(snapshot), writes, lambda first: main.params[first] if isinstance(first, int) else first
    )
    body: Expr = fields[0]
    if len(fields) > 1:
        body = Tuple(fields, known_type=TupleType([each.checked_type for each in fields]))
    for let in reversed(_lets(snapshot)[0]):
        body = let.replace(body=body, known_type=body.checked_type)
    signature = FuncType([param.checked_type for param in main.params], body.checked_type)
    main = main.replace(body=body, ret_type=body.checked_type, known_type=signature)
    module = snapshot.module.with_functions({**snapshot.module.functions, "main": main}).mark_typed()
    widened = replace(snapshot, module=module)
    plain = [f"output{index}" for index in range(len(fields) - len(writes))]
    outputs = [*plain, *(_name(snapshot, each.place) for each in writes)]
    widened.convention = replace(snapshot.convention, outputs=outputs, writes=writes, is_by_name=False)
    return widened
