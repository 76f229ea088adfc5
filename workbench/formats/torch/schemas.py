"""What an operator's schema says: its defaults, what it writes to, and whether it returns a view."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch

from workbench.formats.torch.private import is_dispatched, operator_name, schema


def bound_arguments(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """One for each parameter of its schema, defaults filled in."""
    return [*args, *(kwargs.get(each.name, each.default_value) for each in schema(op).arguments[len(args) :])]


@cache
def written_positions(op: Any) -> list[int]:
    return [index for index, each in enumerate(schema(op).arguments) if each.alias_info and each.alias_info.is_write]


def returns_view(op: Any) -> bool:
    return any(each.alias_info for each in schema(op).returns)


@cache
def functional_form(op: Any) -> Any:
    """`add` for `add_`. None if there is no such operator."""
    namespace, name, _ = operator_name(op)
    plain = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    if plain == name or written_positions(op) != [0]:
        return None
    for candidate in (plain, f"{plain}_functional"):
        packet = getattr(getattr(torch.ops, namespace), candidate, None)
        for other in (getattr(packet, overload) for overload in (packet.overloads() if packet else ())):
            if _parameters(other) == _parameters(op) and not written_positions(other) and is_dispatched(other):
                return other
    return None


def _parameters(op: Any) -> list[tuple[str, bool]]:
    return [(str(each.type), each.kwarg_only) for each in schema(op).arguments]
