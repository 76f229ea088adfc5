"""Reading expressions and patterns: resolving names, and giving every node its span."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from workbench.errors import WorkbenchError
from workbench.formats.text.lexer import REBOUND_MARK, Stretch, Token, unquoted
from workbench.formats.text.locals import Locals
from workbench.formats.text.operator_calls import read_operator_call
from workbench.formats.text.syntax import Phrase, by_precedence
from workbench.formats.text.types import TypeReader
from workbench.formats.text.values import LeftOut, ValueReader, meta_key
from workbench.ir import (
    Array,
    Call,
    Clause,
    Constant,
    Constructor,
    Expr,
    Function,
    GlobalTypeVar,
    GlobalVar,
    If,
    Let,
    Match,
    MissingConstant,
    Op,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    PatternWildcard,
    Provenance,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Type,
    UnknownOp,
    Var,
    find_op,
    get_op,
    unknown_op,
)
from workbench.ir.metadata import CONSTANTS_KEY
from workbench.ir.notation import NAMED_LITERALS
from workbench.ir.trampoline import Task, run_task

_INFIX = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "%": "mod",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
    "==": "equal",
    "!=": "not_equal",
    "&&": "logical_and",
    "||": "logical_or",
}
_REFERENCE_FORMS: dict[str, tuple[Any, int]] = {
    "ref": (RefCreate, 1),
    "ref_read": (RefRead, 1),
    "ref_write": (RefWrite, 2),
}
# A frontend's span has no line or column: its "file" is the name of the node that it converted.
_ORIGIN = re.compile(r'span=("(?:[^"\\]|\\.)*+"|(?:(?! span=).)+?):0:0(?!\S)')
_NOTED_TYPE = re.compile(r'\s*ty=((?:"(?:[^"\\]|\\.)*+"|(?! span=).)+)', re.DOTALL)
_MOST_FIELDS = 64  # In one dotted name. It bounds the search for where the variable's own name ends.


class ExpressionReader:
    """With `is_fragment`, the text is not a whole module, so it may use constructors that it does not define."""

    def __init__(
        self, values: ValueReader, types: TypeReader, constructors: dict[str, Constructor], is_fragment: bool
    ) -> None:
        self.free_vars: list[Var] = []
        self._values, self._types, self._lexer = values, types, values.lexer
        self._constructors, self._is_fragment = constructors, is_fragment
        self._locals = Locals()
        self._stored: dict[tuple[str, Type | None], Expr] = {}
        self._annotations: dict[str, Type | None] = {}
        self._scalars: dict[tuple[str, bool], Array] = {}
        self._readers: dict[str, Callable[[Any], Any]] = {
            "LOCAL": self._local,
            "GLOBAL": lambda token: GlobalVar(token.name, provenance=self._provenance(token)),
            "NUMBER": lambda token: self._literal(token, token),
            "META": self._meta,
            "NAME": self._name,
            "STRING": self._name,
            "constructor_value": lambda phrase: self._constructor(phrase.children[1]),
            "chain": lambda phrase: self._binary(by_precedence(phrase)),
            "binary": self._binary,
            "negation": self._negation,
            "call": self._call,
            "projection": self._projection,
            "tuple": self._tuple,
            "group": lambda phrase: self._block(phrase.children[1]),
            "block": self._block,
            "function": self._function,
            "conditional": self._conditional,
            "match": self._match,
        }

    def definition(self, phrase: Phrase) -> Function:
        self._locals.start_definition()
        return run_task(self._function(phrase))

    def fragment(self, block: Phrase) -> Expr:
        self._locals.start_definition()
        self.free_vars.clear()
        return run_task(self._block(block))

    def _read(self, phrase: Any) -> Expr | Task[Expr]:
        return self._readers[phrase.type](phrase)  # type: ignore[no-any-return]

    def _provenance(self, stretch: Stretch) -> Provenance:
        note = self._lexer.notes.get(stretch.end)
        if note is None or ":0:0" not in note:
            return Provenance(self._lexer.span(stretch))
        return Provenance(self._lexer.span(stretch), tuple(map(unquoted, _ORIGIN.findall(note))))

    def _noted_type(self, stretch: Stretch) -> Type | None:
        match = _NOTED_TYPE.match(self._lexer.notes.get(stretch.end, ""))
        return self._types.in_comment(match[1].strip()) if match else None

    # Names

    def _variable(self, binder: Phrase) -> Var:
        name, *annotation = binder.children
        type_ = self._types.type(annotation[0]) if annotation else None
        if self._lexer.text.startswith(REBOUND_MARK, name.end):
            type_ = self._annotations.get(name.text)
        self._annotations[name.text] = type_
        return Var(name.name, type_, provenance=self._provenance(binder))

    def _bind_new(self, binder: Phrase, siblings: set[str]) -> Var:
        """Bind one of a function's parameters or a pattern's variables, whose names must differ."""
        var = self._variable(binder)
        if var.name_hint in siblings:
            raise self._lexer.error(binder, f"%{var.name_hint} is bound twice here")
        siblings.add(var.name_hint)
        self._locals.bind(var.name_hint, var)
        return var

    def _local(self, token: Token) -> Expr:
        """`%a.b.0` is the longest name that is bound, and then projections."""
        name, fields = token.name, list[str]()
        while (found := self._locals.find(name)) is None:
            name, dot, field = name.rpartition(".")
            if not (dot and field.isdecimal()) or token.text.endswith('"') or len(fields) > _MOST_FIELDS:
                raise self._lexer.error(token, f"{token.text} is not bound")
            fields.append(field)
        for field in reversed(fields):
            found = TupleGetItem(found, self._index(token, field), provenance=self._provenance(token))
        return found

    def _index(self, token: Token, digits: str) -> int:
        if len(digits) > 18:
            raise self._lexer.error(token, "no tuple has so many fields")
        return int(digits)

    def _constructor(self, token: Token) -> Constructor:
        if token.text not in self._constructors:
            if not self._is_fragment:
                raise self._lexer.error(token, f"there is no constructor {token.text}")
            self._constructors[token.text] = Constructor(token.name, (), GlobalTypeVar("?"), provenance=None)
        return self._constructors[token.text]

    def _callee(self, token: Token, call: Phrase | None = None) -> Expr:
        if token.text in self._constructors:
            return self._constructors[token.text]
        if op := find_op(token.name):
            return op
        is_typed = call is not None and self._noted_type(call) is not None
        if self._is_fragment and token.text[0].isupper():
            return self._constructor(token)
        if self._locals.find(token.name) and not is_typed:
            raise self._lexer.error(token, f"there is no operator {token.name}; did you mean %{token.name}?")
        if is_typed or (call is not None and not token.name[:1].isupper()):
            return unknown_op(token.name)
        with self._values.blaming(token):
            return get_op(token.name)

    def _name(self, token: Token) -> Expr:
        if token.text in NAMED_LITERALS:
            return self._literal(token, token)
        found = self._callee(token)
        if isinstance(found, Constructor) and not found.inputs:
            return Call(found, (), provenance=self._provenance(token))
        return found

    # Constants

    def _literal(self, token: Token, whole: Stretch) -> Constant:
        key = (token.text, whole is not token)
        if key not in self._scalars:
            self._scalars[key] = Constant(self._values.scalar(token, is_negated=whole is not token)).data
        return Constant(self._scalars[key], provenance=self._provenance(whole))

    def _meta(self, token: Token) -> Expr:
        stored, (key, index) = self._values.stored(token), meta_key(token)
        is_missing = isinstance(stored, LeftOut) and key == CONSTANTS_KEY
        if not is_missing and not isinstance(stored, Expr):
            raise self._lexer.error(token, f"there is no expression {token.text} in the metadata")
        if not is_missing and not isinstance(stored, Constant):
            return stored  # type: ignore[no-any-return]
        type_ = self._noted_type(token) if is_missing else None
        if (token.text, type_) not in self._stored:
            constant = MissingConstant(index, type_) if is_missing else stored
            self._stored[token.text, type_] = constant.replace(provenance=self._provenance(token))
        return self._stored[token.text, type_]

    # Compound expressions

    def _block(self, block: Phrase) -> Task[Expr]:
        *statements, last = block.children
        scope = self._locals.enter()
        lets: list[tuple[Var, Expr, Phrase]] = []
        aliases = {each.children[3].text: each for each in statements if _is_alias(each)}
        early: dict[Phrase, Var] = {}
        for statement in statements:
            parts = statement.children
            if statement.type == "graph_binding":
                alias = aliases.get(parts[0].text)
                node = yield self._aliased(parts[1], alias, early) if alias else self._read(parts[1])
                self._locals.define(parts[0].name, node)
            elif statement.type == "let":
                var = early.get(statement) or self._variable(parts[1])
                if _is_function(parts[3]):
                    self._locals.bind(var.name_hint, var)
                lets.append((var, (yield self._read(parts[3])), statement))
                self._locals.bind(var.name_hint, var)
            elif statement.type == "discarded":
                var = Var("v", provenance=Provenance(self._lexer.span(statement)))
                lets.append((var, (yield self._read(parts[0])), statement))
            else:
                var = self._variable(parts[0])
                self._locals.define(var.name_hint, var)
                self.free_vars.append(var)
        result: Expr = yield self._read(last)
        self._locals.leave(scope)
        for var, value, statement in reversed(lets):
            result = Let(var, value, result, provenance=Provenance(self._lexer.span(statement)))
        return result

    def _aliased(self, value: Any, let: Phrase, early: dict[Phrase, Var]) -> Task[Expr]:
        """A recursive function that is also used by name is printed as `%0 = fn () { %f() }; let %f = %0;`."""
        scope, binder = self._locals.enter(), let.children[1]
        if _is_function(value) and not self._locals.find(binder.children[0].name):
            early[let] = self._variable(binder)
            self._locals.bind(early[let].name_hint, early[let])
        node: Expr = yield self._read(value)
        self._locals.leave(scope)
        return node

    def _function(self, phrase: Phrase) -> Task[Function]:
        type_params, parameters, *result = phrase.children[-4].children
        scope, siblings = self._locals.enter(), set[str]()
        with self._types.binding(type_params) as type_vars:
            params = [self._bind_new(each, siblings) for each in parameters.children if each.type == "binder"]
            attrs = self._values.attributes(each for each in parameters.children if each.type == "attribute")
            ret_type = self._types.type(result[0]) if result else None
            body = yield self._block(phrase.children[-2])
        self._locals.leave(scope)
        attrs = {key: str(value) if isinstance(value, LeftOut) else value for key, value in attrs.items()}
        return Function(params, body, ret_type, type_vars, attrs, provenance=self._provenance(phrase))

    def _call(self, phrase: Phrase) -> Task[Expr]:
        head, *items = phrase.children
        word = head.text if head.type == "NAME" or head.type == "STRING" else None
        is_reference = word in _REFERENCE_FORMS and word not in self._constructors
        callee = None if is_reference else self._callee(head, phrase) if word else (yield self._read(head))
        args, attributes, stored = [], [], None
        for item in items[1:-1]:
            if item.type == "attribute":
                attributes.append(item)
            elif item.type == "META" and isinstance(callee, Op) and meta_key(item)[0].endswith("Attrs"):
                stored = item
            else:
                args.append((yield self._read(item)))
        if callee is None:
            form, count = _REFERENCE_FORMS[head.text]
            if len(args) != count or attributes:
                raise self._lexer.error(phrase, f"{word} takes {('one operand', 'two operands')[count - 1]}")
            return form(*args, provenance=self._provenance(phrase))  # type: ignore[no-any-return]
        attrs = self._values.attributes(attributes) if attributes else None
        if isinstance(callee, Op):
            if attrs or stored or isinstance(callee, UnknownOp):
                callee, attrs = read_operator_call(
                    self._values, phrase, callee, attrs or {}, stored, partial(self._noted_type, phrase)
                )
        elif attrs:
            if list(attrs) != ["attrs"]:
                raise self._lexer.error(attributes[0], "only an operator takes attributes")
            attrs = attrs["attrs"]
        try:
            return Call(callee, args, attrs, provenance=self._provenance(phrase))
        except WorkbenchError as error:
            raise self._lexer.error(phrase, str(error)) from None

    def _binary(self, phrase: Phrase) -> Task[Expr]:
        left, operator, right = phrase.children
        args = [(yield self._read(left)), (yield self._read(right))]
        return Call(get_op(_INFIX[operator.text]), args, provenance=self._provenance(phrase))

    def _negation(self, phrase: Phrase) -> Task[Expr]:
        operand = phrase.children[1]
        if operand.type == "NUMBER" or (operand.type == "NAME" and _is_named_float(operand.text)):
            return self._literal(operand, phrase)
        return Call(get_op("negative"), [(yield self._read(operand))], provenance=self._provenance(phrase))

    def _projection(self, phrase: Phrase) -> Task[Expr]:
        operand, field = phrase.children
        index = self._index(field, field.text[1:])
        return TupleGetItem((yield self._read(operand)), index, provenance=self._provenance(phrase))

    def _tuple(self, phrase: Phrase) -> Task[Expr]:
        fields = []
        for item in phrase.parts:
            fields.append((yield self._read(item)))
        return Tuple(fields, provenance=self._provenance(phrase))

    def _conditional(self, phrase: Phrase) -> Task[Expr]:
        _, condition, first, _, second = phrase.parts
        parts = (yield self._read(condition)), (yield self._read(first)), (yield self._read(second))
        return If(*parts, provenance=self._provenance(phrase))

    def _match(self, phrase: Phrase) -> Task[Expr]:
        keyword, subject, *clause_phrases = phrase.parts
        data, clauses = (yield self._block(subject)), []
        for each in clause_phrases:
            scope = self._locals.enter()
            pattern = self._pattern(each.children[0], set())
            clauses.append(Clause(pattern, (yield self._read(each.children[1])), provenance=self._provenance(each)))
            self._locals.leave(scope)
        return Match(data, clauses, keyword.text == "match", provenance=self._provenance(phrase))

    def _pattern(self, phrase: Phrase, siblings: set[str]) -> Pattern:
        provenance = Provenance(self._lexer.span(phrase))
        if phrase.type == "binder":
            return PatternVar(self._bind_new(phrase, siblings), provenance=provenance)
        parts = phrase.parts
        name = parts.pop(0) if phrase.type == "constructor_pattern" else None
        with self._values.nested(phrase):
            patterns = [self._pattern(part, siblings) for part in parts]
        if name is None:
            return patterns[0] if phrase.type == "group" else PatternTuple(patterns, provenance=provenance)
        if name.text == "_" and not patterns:
            return PatternWildcard(provenance=provenance)
        return PatternConstructor(self._constructor(name), patterns, provenance=provenance)


def _is_alias(statement: Phrase) -> bool:
    return statement.type == "let" and bool(statement.children[3].type == "LOCAL")


def _is_function(phrase: Any) -> bool:
    while phrase.type == "group" or (phrase.type == "block" and len(phrase.children) == 1):
        phrase = phrase.parts[0]
    return bool(phrase.type == "function")


def _is_named_float(word: str) -> bool:
    return word in NAMED_LITERALS and NAMED_LITERALS[word].dtype.kind == "f"
