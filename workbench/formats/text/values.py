"""The parts of Relay text that are not computed: numbers, dimensions, attribute values and `meta[...]` references."""

import base64
import math
import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from workbench.errors import ParseError, WorkbenchError
from workbench.formats.text.lexer import Lexer, Stretch, Token
from workbench.formats.text.syntax import Phrase, by_precedence
from workbench.formats.tvm_json import MetadataSection
from workbench.ir import ANY, Array, Constant, Dim, Op, dim_max, dim_min, named_dim
from workbench.ir.metadata import CONSTANTS_KEY
from workbench.ir.notation import LITERAL_SUFFIXES, NAMED_LITERALS
from workbench.limits import limits

_NUMBER = re.compile(r"([0-9]{0,400}(\.[0-9]*)?([eE][-+]?[0-9]+)?)(|[fiu][0-9]*)")
_DTYPES = {suffix: dtype for dtype, suffix in LITERAL_SUFFIXES.items()} | {"f32": "float32", "i32": "int32"}
_WORDS = {"None": None, "nullptr": None, "true": True, "false": False, "inf": math.inf, "nan": math.nan}
_DIM_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv, "%": operator.mod}
_DIM_FUNCTIONS = {"min": dim_min, "max": dim_max}


class LeftOut(str):
    """A reference such as `meta[runtime.BoxInt][0]` in a dump that has no metadata."""


class ValueReader:
    def __init__(self, lexer: Lexer, constants: Mapping[int, Constant] | None = None) -> None:
        self.lexer = lexer
        self._supplied = {(CONSTANTS_KEY, index): constant for index, constant in (constants or {}).items()}
        self._depth = 0

    @contextmanager
    def blaming(self, stretch: Stretch) -> Iterator[None]:
        """Report at `stretch` whatever the IR refuses to make."""
        try:
            yield
        except ParseError:
            raise
        except WorkbenchError as error:
            raise self.lexer.error(stretch, str(error)) from None

    @contextmanager
    def nested(self, stretch: Stretch) -> Iterator[None]:
        """One level deeper into a type, a pattern or a value, which are read by recursion."""
        if self._depth > limits.nesting:
            raise self.lexer.error(stretch, f"this is nested too deeply: {limits.explain('nesting')}")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    @cached_property
    def metadata(self) -> MetadataSection | None:
        if (mark := self.lexer.metadata) is None:
            return None
        with self.blaming(mark):
            return MetadataSection(self.lexer.text[mark.end :])

    def stored(self, token: Token) -> Any:
        """What a `meta[...]` token refers to."""
        with self.blaming(token):
            found = self.metadata.get(*meta_key(token)) if self.metadata else self._supplied.get(meta_key(token))
        return LeftOut(token.text) if found is None else found

    def stored_attributes(self, token: Token, op: Op) -> dict[str, Any] | None:
        """The attributes of `op` that a `meta[relay.attrs...]` token refers to, or None if they were left out."""
        with self.blaming(token):
            return self.metadata.attributes(op, *meta_key(token)) if self.metadata else None

    def number(self, token: Token) -> tuple[int | float, str | None]:
        """A number, and the dtype that its suffix gives it."""
        match = _NUMBER.fullmatch(token.text)
        if match is None or match[4] not in _DTYPES:
            suffixes = ", ".join(filter(None, _DTYPES))
            raise self.lexer.error(token, f"{token.text[:40]} is not a number", f"the suffixes are {suffixes}")
        digits, fraction, exponent, suffix = match.groups()
        is_float = suffix.startswith("f") or bool(fraction or exponent)
        if is_float and suffix.startswith(("i", "u")):
            raise self.lexer.error(token, f"{digits} is not an integer")
        return float(digits) if is_float else int(digits), _DTYPES[suffix] if suffix else None

    def scalar(self, token: Token, is_negated: bool) -> Array:
        if token.text in NAMED_LITERALS:
            return np.asarray(-NAMED_LITERALS[token.text]) if is_negated else NAMED_LITERALS[token.text]
        value, dtype = self.number(token)
        value = -value if is_negated else value
        dtype = dtype or ("float32" if isinstance(value, float) else "int32" if -(2**31) <= value < 2**31 else "int64")
        if isinstance(value, int):
            if np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
                return np.array(value, dtype)
        else:
            with np.errstate(over="ignore", under="ignore"):
                if np.isfinite(data := np.array(value, dtype)):
                    return data
        raise self.lexer.error(token, f"{'-' * is_negated}{token.text[:40]} does not fit in {dtype}")

    def attributes(self, phrases: Iterable[Phrase]) -> dict[str, Any]:
        attrs: dict[str, Any] = {}
        for key, value in (phrase.children for phrase in phrases):
            if key.name in attrs:
                raise self.lexer.error(key, f"the attribute {key.name} is given twice")
            attrs[key.name] = self.value(value)
        return attrs

    def value(self, phrase: Any) -> Any:
        if isinstance(phrase, Token):
            return self._simple_value(phrase)
        parts = phrase.parts
        with self.nested(phrase):
            if phrase.type == "list":
                return tuple([self.value(part) for part in parts])
            if phrase.type == "map" and all(len(entry.children) == 2 for entry in parts):
                return self.attributes(parts)
            if phrase.type == "group":
                return self.value(parts[0])
            if phrase.type == "negation" and type(value := self.value(parts[1])) in (int, float):
                return -value
            if phrase.type == "call":
                return self._called_value(phrase, parts[0].text, parts[1:])
        raise self.lexer.error(phrase, "an attribute's value is not computed", "write a formula of sizes as dim(2*n)")

    def _simple_value(self, token: Token) -> Any:
        if token.type == "NUMBER":
            return self.number(token)[0]
        if token.type == "META":
            return self.stored(token)
        if token.type == "UNKNOWN":
            return ANY
        if token.text in NAMED_LITERALS:
            return NAMED_LITERALS[token.text].item()
        return _WORDS.get(token.text, token.name)

    def _called_value(self, phrase: Phrase, name: str, args: list[Any]) -> Any:
        if name == "dim" and len(args) == 1:
            return self.dim(args[0])
        if name == "base64" and [arg.type for arg in args] == ["STRING"]:
            try:
                return base64.b64decode(args[0].name, validate=True)
            except ValueError:
                raise self.lexer.error(phrase, "this is not base64") from None
        # One of TVM's own objects, such as a device. A target's address differs from one run to the next.
        return re.sub(r"\bid=[0-9a-fx]+, ", "", self.lexer.text[phrase.start : phrase.end])

    def dim(self, phrase: Any) -> Dim:
        if isinstance(phrase, Token):
            return self._simple_dim(phrase)
        parts = phrase.parts
        with self.nested(phrase):
            if phrase.type == "chain":
                return self.dim(by_precedence(phrase))
            if phrase.type == "group":
                return self.dim(parts[0])
            if phrase.type == "negation":
                return -self.dim(parts[1])
            if phrase.type == "binary" and parts[1].text in _DIM_OPERATORS:
                left, right = self.dim(parts[0]), self.dim(parts[2])
                if right == 0 and parts[1].text in "/%":
                    raise self.lexer.error(phrase, "this dimension divides by zero")
                return self._bounded(phrase, _DIM_OPERATORS[parts[1].text](left, right))
            if phrase.type == "call" and parts[0].text in _DIM_FUNCTIONS and len(parts) == 3:
                return _DIM_FUNCTIONS[parts[0].text](self.dim(parts[1]), self.dim(parts[2]))
        raise self.lexer.error(phrase, "a dimension is an integer, a name, ? or a formula of those")

    def _simple_dim(self, token: Token) -> Dim:
        if token.type == "NUMBER":
            size = self.number(token)[0]
            if not isinstance(size, int):
                raise self.lexer.error(token, f"the dimension {token.text} is not an integer")
            return self._bounded(token, size)
        if token.type == "META":
            stored = self.stored(token)
            return stored if isinstance(stored, Dim) else ANY
        return ANY if token.type == "UNKNOWN" else named_dim(token.name)

    def _bounded(self, stretch: Stretch, dim: Dim) -> Dim:
        if isinstance(dim, int) and abs(dim) >= 2**128:
            raise self.lexer.error(stretch, "this dimension is too large")
        return dim


def meta_key(token: Token) -> tuple[str, int]:
    key, _, index = token.text.removeprefix("meta[").removesuffix("]").partition("][")
    return key, int(index)
