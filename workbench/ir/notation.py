"""How Relay text spells names, numbers, types and attribute values."""

import base64
import json
import re
from collections.abc import Container, Iterable, Mapping
from enum import Enum

import numpy as np

from workbench.ir.dims import ANY, DynamicDim
from workbench.ir.metadata import Metadata
from workbench.ir.types import (
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    OpaqueType,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeKind,
    TypeRelation,
    TypeVar,
)
from workbench.numerics.dtypes import ALL_DTYPES, DTYPES, Array, dtype_name

TEXT_VERSION = "0.0.5"
KEYWORDS = frozenset({"def", "else", "extern", "fn", "free_constructor", "free_var", "if", "let", "match", "type"})
LITERAL_SUFFIXES = {
    dtype: {"int32": "", "float32": "f"}.get(dtype, dtype[0] + re.sub(r"\D", "", dtype)) for dtype in DTYPES[1:]
}
NAMED_LITERALS = {
    "True": np.array(True),
    "False": np.array(False),
    **{
        word + suffix: np.array(float(word), dtype)
        for word in ("inf", "nan")
        for suffix, dtype in (("f", "float32"), ("f16", "float16"), ("f32", "float32"), ("f64", "float64"))
    },
}
_BUILT_IN_WORDS = {"_", "meta", "Opaque", "Ref", "ref", "ref_read", "ref_write", "Tensor"}
_RESERVED = KEYWORDS | _BUILT_IN_WORDS | {*NAMED_LITERALS, *ALL_DTYPES}
_WORD = re.compile(r"\w+")
_DOTTED_NAME = re.compile(r"[^\W\d]\w*(?:\.[^\W\d]\w*)*")
_LONGEST_BYTES_LITERAL = 192
_SHALLOW_TYPE, _LARGEST_TYPE = 4, 20_000


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def sigil_name(sigil: str, name: str) -> str:
    """A local's or a global's name, in quotes unless it is one word."""
    return sigil + (name if _WORD.fullmatch(name) else quoted(name))


def bare_name(name: str) -> str:
    """The name of an operator, a constructor or a type, in quotes if it would read as something else."""
    return name if _DOTTED_NAME.fullmatch(name) and name not in _RESERVED else quoted(name)


def comment(text: str) -> str:
    # These pairs can only be inside quoted names, where the escapes read back as the same characters.
    return " /* " + text.replace("*/", "*\\/").replace("/*", "/\\u002a") + " */"


def scalar_literal(data: Array) -> str | None:
    """The literal that gives exactly this tensor, if there is one."""
    if data.ndim or dtype_name(data.dtype) not in DTYPES:
        return None
    if data.dtype.kind == "b":
        return str(bool(data))
    suffix = LITERAL_SUFFIXES[dtype_name(data.dtype)]
    if data.dtype.kind != "f":
        return f"{data}{suffix}"
    # The shortest digits, unless reading them by way of a double rounds twice. A NaN's payload has no digits.
    for digits in (np.format_float_scientific(data.dtype.type(data)), repr(float(data))):
        if np.array(float(digits), data.dtype).tobytes() == data.tobytes():
            return repr(float(digits)).removesuffix(".0") + suffix
    return None


class Names:
    """Hands out distinct names, in constant time however many ask for the same one."""

    def __init__(self, reserved: Container[str] = ()) -> None:
        self._reserved = reserved
        self._taken: set[str] = set()
        self._next_suffix: dict[str, int] = {}

    def claim(self, name: str) -> bool:
        """Take exactly `name`, reserved or not, if nobody has."""
        is_free = name not in self._taken
        self._taken.add(name)
        return is_free

    def fresh(self, stem: str) -> str:
        """`stem` itself or with a number after it. An empty stem gives 0, 1, 2 and so on."""
        suffix = self._next_suffix.get(stem, 0)
        while True:
            name = f"{stem}{'_' if stem[-1:].isdigit() else ''}{suffix}" if suffix or not stem else stem
            suffix += 1
            if name not in self._reserved and self.claim(name):
                self._next_suffix[stem] = suffix
                return name


class Notation:
    """Spells the types and attribute values of one definition. Unlike `str`, it tells like-named variables apart."""

    def __init__(self, metadata: Metadata, type_names: Container[str]) -> None:
        self._metadata = metadata
        self._names = Names(type_names)
        self._sizes: dict[int, int] = {}
        self._type_vars: dict[TypeVar, str] = {}

    def is_too_long(self, type_: Type) -> bool:
        """Whether sharing makes the type's text explode, as it does for pairs of pairs of pairs."""
        return type_.depth > _SHALLOW_TYPE and self._size(type_) > _LARGEST_TYPE

    def _size(self, type_: Type) -> int:
        if id(type_) not in self._sizes:  # Not by value: hashing such a type would explode too.
            self._sizes[id(type_)] = 1 + sum(map(self._size, type_.parts()))
        return self._sizes[id(type_)]

    def type(self, type_: Type) -> str:
        if self.is_too_long(type_):
            return self._metadata.add_value(type_)
        match type_:
            case TensorType() | OpaqueType() | IncompleteType():
                return str(type_)
            case TupleType():
                return f"({self.types(type_.fields)}{',' if len(type_.fields) == 1 else ''})"
            case TypeVar():
                if type_ not in self._type_vars:
                    self._type_vars[type_] = bare_name(self._names.fresh(type_.name_hint or "T"))
                return self._type_vars[type_]
            case GlobalTypeVar():
                return bare_name(type_.name_hint)
            case TypeCall():
                return f"{self.type(type_.func)}[{self.types(type_.args)}]"
            case RefType():
                return f"ref({self.type(type_.value)})"
            case FuncType():
                return self._function_type(type_)
            case TypeRelation():
                extra: dict[str, object] = {} if type_.attrs is None else {"attrs": type_.attrs}
                if type_.num_inputs != len(type_.args) - 1:
                    extra["num_inputs"] = type_.num_inputs
                return f"{bare_name(type_.func)}({', '.join([*map(self.type, type_.args), *self.attributes(extra)])})"
        return self._metadata.add_value(type_)

    def types(self, types: Iterable[Type]) -> str:
        return ", ".join(map(self.type, types))

    def type_params(self, params: Iterable[TypeVar]) -> str:
        texts = [self.type(each) + ("" if each.kind is TypeKind.Type else f": {each.kind.name}") for each in params]
        return f"[{', '.join(texts)}]" if texts else ""

    def _function_type(self, type_: FuncType) -> str:
        head = f"fn {self.type_params(type_.type_params)}({self.types(type_.arg_types)})"
        result = self.type(type_.ret_type)
        if not type_.type_constraints:
            return f"{head} -> {result}"
        result = f"({result})" if isinstance(type_.ret_type, FuncType) else result
        return f"{head} -> {result} where [{self.types(type_.type_constraints)}]"

    def attributes(self, attrs: Mapping[str, object]) -> list[str]:
        return [f"{key if _DOTTED_NAME.fullmatch(key) else quoted(key)}={self.value(v)}" for key, v in attrs.items()]

    def value(self, value: object) -> str:
        match value:
            case Enum():
                return self.value(value.value)
            case np.generic():
                return self.value(value.item())
            case None | bool() | int():
                return str(value)
            case float():
                return repr(value).removesuffix(".0") + "f"
            case str():
                return quoted(value)
            case tuple() | list():
                return f"[{', '.join(map(self.value, value))}]"
            case DynamicDim():
                return "?" if value == ANY else f"dim({value})"
            case bytes() if len(value) <= _LONGEST_BYTES_LITERAL:
                return f'base64("{base64.b64encode(value).decode("ascii")}")'
            case Mapping() if all(isinstance(key, str) for key in value):
                return "{" + ", ".join(f"{quoted(key)}: {self.value(item)}" for key, item in value.items()) + "}"
        return self._metadata.add_value(value)
