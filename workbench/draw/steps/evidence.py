"""What the stepper shows of a step, as plain data: its verdict, its sizes, and the evidence against it."""

from typing import TYPE_CHECKING

import numpy as np

from workbench.draw.graph import labels
from workbench.draw.graph.labels import amount_text, seconds_text, shorten
from workbench.draw.inspector import Json, row, tensor_summary
from workbench.draw.steps.groups import PROVED_KINDS
from workbench.interpreter.values import Value, show_value
from workbench.ir import Array, Dim, source_of
from workbench.numerics.comparison import gaps, tensors_in, unequal

if TYPE_CHECKING:
    from workbench.debug import Parting, Step

_MOST_INPUTS = 8
_MOST_CULPRITS = 4
_MOST_ELEMENTS = 4
_MOST_OPERATORS = 6


def rail_row(step: "Step", with_size: bool) -> Json:
    size = ""
    if with_size and not step.is_noop and not backend_names(step):
        before, after = step.change.before.calls, step.change.after.calls
        size = f"{_signed(after - before)} op{'' if abs(after - before) == 1 else 's'}" if after != before else "±0 ops"
    return {
        "name": shorten(step.name, 80),
        "verdict": step.verdict.kind if step.has_verdict else None,
        "size": size,
        "time": "" if step.seconds is None else seconds_text(step.seconds),
    }


def backend_names(step: "Step") -> list[str]:
    """The reference and the suspect, if the step compares two backends."""
    return [shorten(each.backend_name, 24) for each in step.snapshots if each.backend]


def step_facts(step: "Step") -> list[str]:
    """The changes in size, and then in each operator."""
    before, after = step.change.before, step.change.after
    facts = [f"{before.calls:,} → {after.calls:,} ops" if before.calls != after.calls else f"{after.calls:,} ops"]
    facts += _amount_change(before.flops, after.flops, "FLOP") + _amount_change(before.bytes, after.bytes, "B")
    operators = sorted(step.change.ops.items(), key=lambda entry: -abs(entry[1]))
    if operators:
        shown = [f"{_signed(delta)} {shorten(name, 30)}" for name, delta in operators[:_MOST_OPERATORS]]
        facts.append(", ".join(shown) + (", …" if len(operators) > _MOST_OPERATORS else ""))
    return facts


def verdict_state(step: "Step") -> Json | None:
    if not step.has_verdict:
        return None
    verdict = step.verdict
    inputs = list((verdict.counterexample or {}).items())
    state = {
        "kind": verdict.kind,
        "isBad": verdict.bad,
        "reason": verdict.reason,
        "notes": verdict.notes,
        "regions": len(verdict.regions),
        "provedRegions": sum(region.kind in PROVED_KINDS for region in verdict.regions),
        "traceback": step.traceback,
        "inputs": [{"name": shorten(name, 60), **_value_summary(value)} for name, value in inputs[:_MOST_INPUTS]],
        "moreInputs": max(len(inputs) - _MOST_INPUTS, 0),
        "culprits": [_culprit(parting) for parting in partings_of(step)[:_MOST_CULPRITS]],
    }
    return {**state, "results": verdict.results and compare_values(*verdict.results)}


def partings_of(step: "Step") -> list["Parting"]:
    """The culprits, starting with those whose two values can be compared element by element."""
    return sorted(step.verdict.partings, key=lambda each: not _have_same_shapes(each.before, each.after))


def compare_values(before: Value | None, after: Value | None) -> Json:
    """The elements that differ most, as `rows` of a place and the two values there."""
    olds, news = _tensors(before), _tensors(after)
    if not _have_same_shapes(before, after):
        if isinstance(before, np.ndarray) and isinstance(after, np.ndarray) and before.shape != after.shape:
            return {"summary": f"{labels.array_shape_text(before)} → {labels.array_shape_text(after)}", "rows": []}
        return {"summary": "", "rows": [["", _whole_text(before), _whole_text(after)]]}
    worst: list[tuple[float, str, str, str]] = []
    differing = 0
    for number, (old, new) in enumerate(zip(olds, news, strict=True)):
        places = np.flatnonzero(unequal(old, new))
        differing += len(places)
        distances = gaps(old.flat[places], new.flat[places])
        for at in np.argsort(-distances, kind="stable")[:_MOST_ELEMENTS]:
            index = ", ".join(map(str, np.unravel_index(places[at], old.shape)))
            place = (f".{number}" if len(olds) > 1 else "") + (f"[{index}]" if index else "")
            worst.append((-distances[at], place, str(old.flat[places[at]]), str(new.flat[places[at]])))
    if not worst:
        return {"summary": "", "rows": [["", _whole_text(before), _whole_text(after)]]}
    rows = [list(each[1:]) for each in sorted(worst, key=lambda each: each[0])[:_MOST_ELEMENTS]]
    return {"summary": f"{differing:,} of {sum(each.size for each in olds):,} differ", "rows": rows}


def _culprit(parting: "Parting") -> Json:
    has_values = parting.before is not None and parting.after is not None
    return {
        "title": shorten(labels.node_title(parting.node), 40),
        "origin": shorten(source_of(parting.node), 60),
        "values": compare_values(parting.before, parting.after) if has_values else None,
    }


def _have_same_shapes(before: Value | None, after: Value | None) -> bool:
    olds, news = _tensors(before), _tensors(after)
    return bool(olds) and [each.shape for each in olds] == [each.shape for each in news]


def _tensors(value: Value | None) -> list[Array]:
    return list(tensors_in(value))


def _whole_text(value: Value | None) -> str:
    if value is None:
        return "no value"
    is_large = isinstance(value, np.ndarray) and value.size > _MOST_ELEMENTS
    return labels.array_shape_text(value) if is_large else shorten(show_value(value), 160)


def _value_summary(value: Value) -> Json:
    if isinstance(value, np.ndarray):
        return tensor_summary(value)
    return {"rows": [row("value", show_value(value))]}


def _amount_change(before: Dim, after: Dim, unit: str) -> list[str]:
    if not (isinstance(before, int) and isinstance(after, int)):
        return []
    old, new = amount_text(before, unit), amount_text(after, unit)
    return [f"{old} → {new}{' moved' if unit == 'B' else ''}"] if old != new else []


def _signed(number: int) -> str:
    return f"{number:+,}".replace("-", "−")
