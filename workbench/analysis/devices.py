"""Where TVM's annotations say that each call runs."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from workbench.ir import Call, Expr, Let, Op, Term, Tuple, TupleGetItem, post_order
from workbench.op.annotation import DEVICE_TYPES

_BOUNDARIES = ("annotation.compiler_begin", "annotation.compiler_end", "on_device", "device_copy")


def device_name(virtual_device: str) -> str | None:
    """A short name such as `cuda` or `cuda:1`, or None for a device that is left open."""
    numbers = {key: int(value) for key, value in re.findall(r"(device_type|virtual_device_id)=(\d+)", virtual_device)}
    if "device_type" not in numbers:  # Where the metadata was left out, the reference still tells devices apart.
        return None if virtual_device.startswith("VirtualDevice(") else virtual_device
    kind = re.search(r"kind='([^']*)'", virtual_device)
    name = DEVICE_TYPES.get(numbers["device_type"], kind[1] if kind else f"device {numbers['device_type']}")
    return f"{name}:{numbers['virtual_device_id']}" if numbers.get("virtual_device_id") else name


def _sides(call: Call) -> tuple[str | None, str | None]:
    """What an annotation says of the place of its input, and of its users."""
    attrs = call.attrs
    if call.op_name == "device_copy":
        return device_name(attrs.src_virtual_device), device_name(attrs.dst_virtual_device)
    if call.op_name == "on_device":
        device = device_name(attrs.virtual_device)
        return device if attrs.constrain_body else None, device if attrs.constrain_result else None
    compiler = None if attrs.compiler == "default" else attrs.compiler
    return (compiler, None) if call.op_name == "annotation.compiler_end" else (None, compiler)


def annotated_places(root: Expr) -> dict[Call, str]:
    """The external compiler or the device of each call of an operator that the annotations reach.

    An annotation reaches back through what computes its input, and then on through its users, up to the next one.
    """
    order = post_order(root)
    marks = {term: _sides(term) for term in order if isinstance(term, Call) and term.op_name in _BOUNDARIES}
    if not marks:
        return {}
    inputs: dict[Term, list[Any]] = defaultdict(list)
    users: dict[Term, list[Any]] = defaultdict(list)
    for term in order:
        for user, operand in _edges(term):
            inputs[user].append(operand)
            users[operand].append(user)
    places: dict[Term, str] = {mark: place for mark, (before, after) in marks.items() if (place := after or before)}

    def spread(mark: Term, place: str | None, neighbours: Callable[[Term], list[Any]]) -> None:
        pending = list(neighbours(mark))
        while place and pending:
            if (term := pending.pop()) not in marks and term not in places and inputs[term]:
                places[term] = place
                pending += neighbours(term)

    for mark, (before, _) in marks.items():
        spread(mark, before, inputs.__getitem__)
    for mark, (_, after) in marks.items():
        spread(mark, after, lambda term: users[term] + ([] if term in marks else inputs[term]))
    return {term: place for term, place in places.items() if isinstance(term, Call) and isinstance(term.op, Op)}


def _edges(term: Term) -> Iterable[tuple[Term, Term]]:
    if isinstance(term, Let):
        return [(term.var, term.value), (term, term.body)]
    if isinstance(term, Call) and getattr(term.op, "is_primitive", False):
        fused: Any = term.op
        return [(term, fused.body), *zip(fused.params, term.args, strict=True)]
    operands = (
        term.args if isinstance(term, Call) else term.children() if isinstance(term, Tuple | TupleGetItem) else ()
    )
    return [(term, operand) for operand in operands]
