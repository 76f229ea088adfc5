"""Between the text of a form's fields and values: operators' attributes, shapes and tensors. Nothing is executed."""

import ast
import inspect
import math
import typing
from collections.abc import Mapping, Sequence
from types import NoneType, UnionType
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.formats import parse
from workbench.interpreter.values import ConstructorValue
from workbench.ir import DTYPES, Array, Attrs, Dim, DType, IRModule, Op, TensorType, Type, const
from workbench.ir.node import Field
from workbench.limits import limits

FILLS = ("random", "zeros", "ones", "range")
_WORDS = {"nan": math.nan, "inf": math.inf, "true": True, "false": False, "none": None}


def attribute_form(op: Op, attrs: Attrs | None = None) -> list[dict[str, Any]]:
    """One entry for each attribute that `op` declares: its name, its text, and its choices if it has few."""
    values = attrs.as_dict() if attrs else op.attrs_class.defaults
    return [
        {
            "name": field.name,
            "text": _text_of(values.get(field.name)),
            "choices": _choices(field),
            "hint": "required" if field.is_required else "automatic" if NoneType in _options(field) else "",
        }
        for field in op.attrs_class.declared_fields
        if bytes not in _options(field)
    ]


def read_attributes(op: Op, texts: Mapping[str, str]) -> dict[str, Any]:
    """The values of a filled form. A field left empty takes its default."""
    fields = {field.name: field for field in op.attrs_class.declared_fields}
    values: dict[str, Any] = {}
    for name, text in texts.items():
        if name not in fields:
            raise WorkbenchError(f"{op} has no attribute {name}")
        options = _options(fields[name])
        is_text = any(each in (str, DType) or typing.get_origin(each) is typing.Literal for each in options)
        if text.strip():
            values[name] = text.strip() if is_text else read_literal(text, f"{name} of {op}")
        elif NoneType in options:
            values[name] = None
        elif not fields[name].is_required:
            values[name] = op.attrs_class.defaults[name]
    return values


def takes_tuple(op: Op) -> bool:
    """Whether the operator's one input is a tuple of tensors, as `concatenate`'s is."""
    parameters = list(inspect.signature(op.definition.reference, eval_str=True).parameters.values())
    return op.num_inputs == 1 and tuple in (parameters[0].annotation, typing.get_origin(parameters[0].annotation))


def read_literal(text: str, what: str, module: IRModule | None = None) -> Any:
    """Numbers, lists and tuples as Python writes them, and values of `module`'s data types: `Cons(1, Nil)`."""

    def value_of(tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(value=value):
                return value
            case ast.List(elts=items):
                return [value_of(item) for item in items]
            case ast.Tuple(elts=items):
                return tuple(value_of(item) for item in items)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -value_of(operand)
            case ast.Name(id=name) if name.lower() in _WORDS:
                return _WORDS[name.lower()]
            case ast.Name(id=name) if module and module.constructors:
                return ConstructorValue(module.constructor(name))
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if module and module.constructors:
                return ConstructorValue(module.constructor(name), map(value_of, args))
        raise ValueError

    try:
        return value_of(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        raise WorkbenchError(f"cannot read {text[:60]!r} as {what}; write a number or a list, such as [1, 2]") from None


def read_shape(text: str) -> list[int | str | None]:
    """`1, 3` or `(batch, ?)`. An empty text is a scalar's shape."""
    shape: list[int | str | None] = []
    for word in text.strip().strip("()[]").replace(",", " ").replace("×", " ").split():
        if not (word.isdecimal() or word.isidentifier() or word == "?"):
            raise WorkbenchError(f"a dimension is a whole number, a name or ?, and {word} is none of them")
        shape.append(int(word) if word.isdecimal() else None if word == "?" else word)
    return shape


def read_type(text: str) -> Type | None:
    """A type as Relay text writes it, or None for no text."""
    try:
        return parse(f"fn (%x: {text}) {{ %x }}")["main"].params[0].type_annotation if text.strip() else None
    except WorkbenchError:
        raise WorkbenchError(f"cannot read {text[:60]!r} as a type, such as int32 or Tensor[(4), float32]") from None


def write_shape(type_: TensorType) -> str:
    return ", ".join(map(str, type_.shape or ()))


def make_tensor(contents: str, shape: Sequence[Dim | str | None], dtype: str, seed: int = 0) -> Array:
    """A tensor from one of `FILLS`, from one number to repeat, or from a nested list, which has its own shape."""
    given = None if contents in FILLS else const(read_literal(contents, "a tensor"), dtype).data
    if given is not None and given.ndim:
        return given
    type_ = TensorType(shape, dtype)
    sizes = type_.concrete_shape
    if math.prod(sizes) * np.dtype(dtype).itemsize > limits.tensor_bytes:
        raise WorkbenchError(f"{type_} is too large: {limits.explain('tensor_bytes')}")
    if contents == "range":
        return np.arange(math.prod(sizes)).reshape(sizes).astype(dtype)
    if contents != "random":
        return np.full(sizes, contents == "ones" if given is None else given, dtype)
    generator = np.random.default_rng(seed)
    if np.dtype(dtype).kind != "f":
        return np.asarray(generator.integers(0, 2 if dtype == "bool" else 10, sizes), dtype)
    # Scaled as weights are, so that values keep their size through the layers. Rounded, so that they can be read.
    return np.asarray(np.round(generator.standard_normal(sizes) / max(math.prod(sizes[1:]), 1) ** 0.5, 3), dtype)


def _options(field: Field) -> tuple[Any, ...]:
    is_union = typing.get_origin(field.annotation) in (UnionType, typing.Union)
    return typing.get_args(field.annotation) if is_union else (field.annotation,)


def _choices(field: Field) -> list[str] | None:
    choices: list[str] = []
    for option in _options(field):
        if option is bool:
            choices += ["False", "True"]
        elif option is DType:
            choices += DTYPES
        elif option is NoneType:
            choices.insert(0, "")
        elif typing.get_origin(option) is typing.Literal:
            choices += map(str, typing.get_args(option))
        else:
            return None
    return choices


def _text_of(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(_text_of(item) if isinstance(item, tuple) else repr(item) for item in value)}]"
    return "" if value is None else str(value)
