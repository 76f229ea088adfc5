"""The attributes of an operator's call, in the forms that TVM prints them in."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

from workbench.formats.text.lexer import Token
from workbench.formats.text.syntax import Phrase
from workbench.formats.text.values import LeftOut, ValueReader
from workbench.formats.tvm_attributes import is_reduction, is_unsupported, opaque_form, our_attributes
from workbench.ir import Expr, Op, TensorType, TupleType, Type, UnknownOp


def read_operator_call(
    values: ValueReader,
    call: Phrase,
    op: Op,
    attrs: dict[str, Any],
    stored: Token | None,
    noted_type: Callable[[], Type | None],
) -> tuple[Op, Any]:
    """The operator to call, and its attributes.

    TVM prints the attributes of some operators as one `meta[...]` token, `stored`. `noted_type()` gives the type in the
    call's `ty=` comment.
    """
    if stored:
        found = values.stored_attributes(stored, op)
        if found is None:  # The defaults would be a guess.
            return opaque_form(op, {**attrs, "attrs": stored.text}, noted_type())
        attrs = found | attrs
    if isinstance(op, UnknownOp) or (is_unsupported(op, attrs) and noted_type()):
        return opaque_form(op, attrs, noted_type())
    if not (is_reduction(op) and any(map(_names_no_axes, call.children))):
        attrs = our_attributes(op, attrs)
    if op.name == "arange":  # TVM prints its operands a second time, as references to the metadata.
        attrs = {key: value for key, value in attrs.items() if not isinstance(value, Expr | LeftOut)}
    if op.name == "split" and _is_left_out(cuts := attrs.get("indices_or_sections")):
        attrs["indices_or_sections"] = _split_cuts(noted_type(), cuts, attrs.get("axis", 0))
    for key, value in attrs.items():
        if isinstance(value, LeftOut) and key.endswith("virtual_device"):  # The reference still names it.
            attrs[key] = str(value)
        elif _is_left_out(value):
            advice = "print the module with astext(show_meta_data=True)"
            raise values.lexer.error(call, f"{key} of {op.name} is in the metadata, which was left out", advice)
    return op, attrs


def _names_no_axes(item: Any) -> bool:
    """`axis=()`, which TVM never prints, is how we write a reduction over no axes. Its `axis=[]` is all of them."""
    if item.type != "attribute" or item.children[0].name != "axis" or item.children[1].type != "list":
        return False
    return [getattr(each, "text", None) for each in item.children[1].children] == ["(", ")"]


def _is_left_out(value: object) -> bool:
    return any(map(_is_left_out, value)) if isinstance(value, tuple) else isinstance(value, LeftOut)


def _split_cuts(result: Type | None, cuts: Any, axis: object) -> Any:
    """The `indices_or_sections` that gives a split this result, or `cuts` again if the type does not show it."""
    if not isinstance(result, TupleType):
        return cuts
    if not isinstance(cuts, tuple):
        return len(result.fields)
    shapes = [each.shape if isinstance(each, TensorType) else None for each in result.fields[:-1]]
    if not isinstance(axis, int) or not all(shape and -len(shape) <= axis < len(shape) for shape in shapes):
        return cuts
    sizes = [shape[axis] for shape in shapes if shape]
    return tuple(accumulate(sizes)) if all(isinstance(size, int) for size in sizes) else cuts
