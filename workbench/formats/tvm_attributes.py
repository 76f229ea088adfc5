"""Where the attributes in a TVM dump differ from ours. The text reader and the JSON reader both go through here."""

import re
from typing import Any

from workbench.ir import UNIT, Op, Type, UnknownAttrs, UnknownOp, find_op, unknown_op
from workbench.ir.unknown import UNSUPPORTED_PREFIX

_LAYOUTS = ("layout", "data_layout", "kernel_layout", "out_layout")
_BLOCKED_LAYOUT = re.compile(r"\d[a-z]")


def our_attributes(op: Op, attrs: dict[str, Any]) -> dict[str, Any]:
    """The attributes with which our operator means what TVM's does with `attrs`."""
    kept = {key: value for key, value in attrs.items() if not _is_unused(op, key, value)}
    if is_reduction(op) and kept.get("axis") == ():  # TVM then reduces every axis, and ours would reduce none.
        kept["axis"] = None
    return kept


def is_reduction(op: Op) -> bool:
    return "exclude" in op.attrs_class.defaults


def _is_unused(op: Op, attribute: str, value: Any) -> bool:
    """TVM prints some attributes that it never sets, and some that have become inputs."""
    if (op.name, attribute, value) == ("nn.space_to_depth", "mode", ""):
        return True
    if _declares(op, attribute):
        return False
    static_twin = find_op(op.name.removeprefix("dyn."))
    is_threshold = (op.name, attribute) == ("vision.get_valid_counts", "score_threshold")
    return is_threshold or (static_twin is not None and _declares(static_twin, attribute))


def _declares(op: Op, attribute: str) -> bool:
    return any(field.name == attribute for field in op.attrs_class.declared_fields)


def is_unsupported(op: Op, attrs: dict[str, Any]) -> bool:
    """Whether TVM's operator takes these attributes and ours does not, as with the layout `NCHW16c`."""
    is_blocked = any(_BLOCKED_LAYOUT.search(str(attrs.get(key, ""))) for key in _LAYOUTS)
    is_mean = op.name == "scatter_elements" and attrs.get("reduction") == "mean"
    return op.definition.is_built_in and (is_blocked or is_mean)


def opaque_form(op: Op, attrs: dict[str, Any], result_type: Type | None) -> tuple[UnknownOp, UnknownAttrs]:
    """The operator and the attributes of a call that is carried along and cannot run.

    One of our operators gets another name, so that no pass or kernel takes the call for one that it knows.
    """
    name = op.name if isinstance(op, UnknownOp) else UNSUPPORTED_PREFIX + op.name
    callee = unknown_op(name, is_procedure=True) if result_type == UNIT else unknown_op(name)
    return callee, UnknownAttrs.make(**attrs).replace(result_type=result_type)
