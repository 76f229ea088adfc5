"""An operator's attributes: a node whose fields are converted to their declared types as it is made."""

import difflib
import operator
import typing
from collections.abc import Iterable
from functools import cache, cached_property
from types import NoneType, UnionType
from typing import Any, ClassVar, NewType, Self

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.dims import DynamicDim
from workbench.ir.node import Field, Node
from workbench.numerics.dtypes import dtype_name

DType = NewType("DType", str)
Ints = tuple[int, ...]
Floats = tuple[float, ...]


class Attrs(Node):
    """Compared by value, and floats by their bits: `0.0` is not `-0.0`, and NaN is NaN."""

    op_name: ClassVar[str] = "this operator"
    defaults: ClassVar[dict[str, Any]] = {}

    def __post_init__(self) -> None:
        for field in self.declared_fields:
            object.__setattr__(self, field.name, self.convert(field, getattr(self, field.name)))

    @classmethod
    def convert(cls, field: Field, value: Any) -> Any:
        try:
            return _convert(value, field.annotation)
        except (TypeError, ValueError, OverflowError, WorkbenchError):
            wanted = _describe(field.annotation)
            raise WorkbenchError(f"{field.name} of {cls.op_name} must be {wanted}, not {value!r}") from None

    @classmethod
    def make(cls, /, **values: Any) -> Self:
        """Construct from keywords, with an error that names an unknown or missing attribute."""
        return cls._from_keywords(values) if values else cls._with_defaults()

    @classmethod
    @cache
    def _with_defaults(cls) -> Self:
        """Most calls give no attributes, and share this one object."""
        return cls._from_keywords({})

    @classmethod
    def _from_keywords(cls, values: dict[str, Any]) -> Self:
        names = [field.name for field in cls.declared_fields]
        for name in values:
            if name not in names:
                known = difflib.get_close_matches(name, names, n=1)
                advice = f"did you mean {known[0]}?" if known else f"its attributes are: {', '.join(names) or 'none'}"
                raise WorkbenchError(f"{cls.op_name} has no attribute {name}; {advice}")
        for field in cls.declared_fields:
            if field.is_required and field.name not in values:
                raise WorkbenchError(f"{cls.op_name} needs the attribute {field.name}")
        return cls(**values)

    def as_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in self.declared_fields}

    def keys(self) -> list[str]:
        """The attributes' names. As in Relay, `attrs["axis"]` and `**attrs` work."""
        return list(self.as_dict())

    def __getitem__(self, name: str) -> Any:
        return self.as_dict()[name]

    __iter__ = None  # Or Python would iterate by indexing with 0, 1, 2.

    def non_defaults(self) -> dict[str, Any]:
        """The attributes that text must spell out."""
        defaults = self.defaults
        return {
            name: v for name, v in self.as_dict().items() if name not in defaults or repr(v) != repr(defaults[name])
        }

    @cached_property
    def _key(self) -> str:
        return f"{self.type_key}{self.as_dict()!r}"

    def equality_token(self) -> object:
        return self._key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attrs) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    if typing.TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _convert(value: Any, annotation: Any) -> Any:
    kind, parameters = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind in (UnionType, typing.Union):
        if NoneType in parameters and (value is None or (DType in parameters and value in ("", "void"))):
            return None
        *earlier, last = (option for option in parameters if option is not NoneType)
        for option in earlier:
            try:
                return _convert(value, option)
            except (TypeError, ValueError):
                continue
        return _convert(value, last)
    if kind is tuple:
        is_many = isinstance(value, Iterable) and not isinstance(value, str | bytes)
        return tuple(_convert(item, parameters[0] if parameters else Any) for item in (value if is_many else [value]))
    if kind is bool and value in (0, 1):
        return bool(value)
    if kind is int:
        return operator.index(value)
    if kind is float and isinstance(value, int | float | np.number):
        return float(value)
    if kind is DType:
        return dtype_name(value)
    if kind is typing.Literal and value in parameters:
        return parameters[parameters.index(value)]
    if kind is Any:
        return tuple(_convert(item, Any) for item in value) if isinstance(value, list | tuple) else value
    if isinstance(kind, type) and isinstance(value, kind):
        return value
    raise TypeError


def _describe(annotation: Any) -> str:
    kind, parameters = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind in (UnionType, typing.Union):
        return " or ".join(_describe(option) for option in parameters)
    if kind is typing.Literal:
        return "one of " + ", ".join(map(repr, parameters))
    if kind is tuple:
        return f"a list, each item {_describe(parameters[0])}" if parameters else "a list"
    words = {int: "an integer", float: "a number", bool: "True or False", str: "a string", NoneType: "None"}
    return {**words, DType: "a dtype", DynamicDim: "a dimension"}.get(kind, f"a {getattr(kind, '__name__', kind)}")
