"""Reading types and the definitions of data types."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from workbench.errors import ParseError
from workbench.formats.text.lexer import Lexer, Token
from workbench.formats.text.syntax import Phrase, read_phrases
from workbench.formats.text.values import LeftOut, ValueReader
from workbench.ir import (
    Constructor,
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    Node,
    OpaqueType,
    Provenance,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeConstraint,
    TypeData,
    TypeKind,
    TypeRelation,
    TypeVar,
)
from workbench.numerics.dtypes import ALL_DTYPES

_SCALARS = {dtype: TensorType((), dtype) for dtype in ALL_DTYPES}


class TypeReader:
    """With `allows_free`, as in a fragment of a program, a name that nothing defines is a free type variable."""

    def __init__(self, values: ValueReader, data_types: set[str], allows_free: bool) -> None:
        self._values, self._lexer = values, values.lexer
        self._data_types, self._allows_free = data_types, allows_free
        self._variables: dict[str, TypeVar] = {}
        self._by_text: dict[str, Type] = {}

    @contextmanager
    def binding(self, type_params: Phrase) -> Iterator[list[TypeVar]]:
        """Bring some type parameters into scope."""
        params: dict[str, TypeVar] = {}
        for name, *kind in (each.children for each in type_params.children):
            if name.name in params:
                raise self._lexer.error(name, f"there are two type parameters named {name.name}")
            if kind and kind[0].text not in TypeKind.__members__:
                raise self._lexer.error(kind[0], f"the kinds are {', '.join(TypeKind.__members__)}")
            params[name.name] = TypeVar(name.name, TypeKind[kind[0].text] if kind else TypeKind.Type)
        shadowed = {name: self._variables[name] for name in params if name in self._variables}
        self._variables.update(params)
        yield list(params.values())
        for name in params:
            del self._variables[name]
        self._variables.update(shadowed)

    def definition(self, phrase: Phrase) -> TypeData:
        name, type_params, *constructors = phrase.children
        header = GlobalTypeVar(name.name)
        with self.binding(type_params) as params:
            return TypeData(header, params, [self.constructor(each, header) for each in constructors])

    def constructor(self, phrase: Phrase, owner: GlobalTypeVar) -> Constructor:
        name, *inputs = phrase.children
        return Constructor(name.name, self._types(inputs), owner, provenance=Provenance(self._lexer.span(name)))

    def in_comment(self, text: str) -> Type | None:
        """The type that a `ty=` comment spells. A comment is never an error."""
        if text not in self._by_text:
            lexer = Lexer(f"free_var %x: {text}; %x", "comment")
            try:
                binder = read_phrases(lexer).children[0].children[0].children[0]
                self._by_text[text] = TypeReader(ValueReader(lexer), self._data_types, True).type(binder.children[1])
            except ParseError:
                return None
        return self._by_text[text]

    def type(self, phrase: Any) -> Type:
        if phrase.type == "named_type":
            return self._named(phrase.children[0])
        if phrase.type == "META":
            stored = self._values.stored(phrase)
            if not isinstance(stored, Type | LeftOut):
                raise self._lexer.error(phrase, f"{phrase.text} is not a type")
            return stored if isinstance(stored, Type) else IncompleteType()
        if phrase.type == "tensor_type":
            text = self._lexer.text[phrase.start : phrase.end]
            if text not in self._by_text:
                self._by_text[text] = self._tensor(phrase)
            return self._by_text[text]
        with self._values.nested(phrase), self._values.blaming(phrase):
            return self._compound(phrase.type, phrase.parts)

    def _types(self, phrases: list[Any]) -> list[Type]:
        return list(map(self.type, phrases))

    def _named(self, token: Token) -> Type:
        name = token.name
        if token.text in _SCALARS:
            return _SCALARS[name]
        if token.text == "_":
            return IncompleteType()
        if name not in self._variables:
            if name in self._data_types:
                return TypeCall(GlobalTypeVar(name), ())
            if not self._allows_free or name.startswith(("int", "uint", "float", "bfloat")):
                raise self._lexer.error(token, f"there is no type {name}", f"the dtypes are {', '.join(ALL_DTYPES)}")
            self._variables[name] = TypeVar(name)
        return self._variables[name]

    def _tensor(self, phrase: Phrase) -> TensorType:
        _, shape, dtype = phrase.parts
        if dtype.text not in (*ALL_DTYPES, "?"):
            raise self._lexer.error(dtype, f"there is no dtype {dtype.text}", f"they are {', '.join(ALL_DTYPES)}")
        sizes = shape.parts if shape.type in ("list", "group") else [shape]
        with self._values.blaming(phrase):
            return TensorType(None if shape.type == "UNKNOWN" else list(map(self._values.dim, sizes)), dtype.text)

    def _compound(self, rule: str, parts: list[Any]) -> Type:
        if rule == "group":
            return self.type(parts[0])
        if rule == "tuple_type":
            return TupleType(self._types(parts))
        if rule == "function_type":
            return self._function(parts)
        head, *args = parts
        if head.text in ("ref", "Ref") and len(args) == 1 and head.text not in self._data_types:
            return RefType(self.type(args[0]))
        if rule == "reference_type":
            raise self._lexer.error(head, f"type arguments go in square brackets: {head.text}[...]")
        if head.text == "Opaque" and [arg.type for arg in args] == ["named_type"] and "Opaque" not in self._data_types:
            return OpaqueType(args[0].children[0].name)
        return TypeCall(self._variables.get(head.name) or GlobalTypeVar(head.name), self._types(args))

    def _function(self, parts: list[Any]) -> FuncType:
        relations = parts.pop().children if parts[-1].type == "constraints" else []
        _, type_params, *args, _, result = parts
        with self.binding(type_params) as params:
            return FuncType(self._types(args), self.type(result), params, list(map(self._constraint, relations)))

    def _constraint(self, phrase: Any) -> TypeConstraint:
        if phrase.type == "META":
            if not isinstance(stored := self._values.stored(phrase), TypeConstraint):
                raise self._lexer.error(phrase, f"the metadata has no constraint {phrase.text}")
            return stored
        name, *items = phrase.children
        args = self._types([item for item in items if item.type != "attribute"])
        options = self._values.attributes(item for item in items if item.type == "attribute")
        attrs, num_inputs = options.pop("attrs", None), options.pop("num_inputs", len(args) - 1)
        if options or not isinstance(attrs, Node | None) or not isinstance(num_inputs, int):
            raise self._lexer.error(phrase, "a relation takes types, an integer num_inputs, and attrs in the metadata")
        return TypeRelation(name.name, args, num_inputs, attrs)
