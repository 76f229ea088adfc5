"""Tokens to a tree of phrases, by the LALR grammar in grammar.lark."""

from collections.abc import Callable
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from lark import Lark
from lark.lexer import Lexer as LarkLexer

from workbench.errors import ParseError
from workbench.formats.text.lexer import Lexer, Token

_PRECEDENCE = {"||": 1, "&&": 2, "==": 3, "!=": 3, "<": 4, "<=": 4, ">": 4, ">=": 4, "+": 5, "-": 5}
_TIGHTEST = 6
_PUNCTUATION = frozenset("(),[]{}")


class Phrase:
    """What a rule of the grammar matched. Like a token, it has a `type`, a `start` and an `end`."""

    __slots__ = ("children", "end", "start", "type")

    def __init__(self, rule: str, children: list[Any]) -> None:
        self.type, self.children = str(rule), children
        self.start: int = children[0].start if children else 0
        self.end: int = children[-1].end if children else 0

    @property
    def parts(self) -> list[Any]:
        """The children, but for brackets and commas."""
        return [each for each in self.children if type(each) is Phrase or each.text not in _PUNCTUATION]


class _FedTokens(LarkLexer):
    """Stands in for lark's lexer, since the tokens come from ours."""

    def __init__(self, configuration: object) -> None:
        pass

    def lex(self, *arguments: Any) -> Any:
        return iter(())


class _ReduceAction(NamedTuple):
    size: int
    rule: str
    build: Callable[[list[Any]], Any] | None
    """None for a rule that only passes its one child on."""


class _Automaton(NamedTuple):
    actions: dict[int, dict[str, int | _ReduceAction]]
    """By state and then by the type of the next token or phrase. An integer is the state to move to."""
    start: int
    end: int


@cache
def _automaton() -> _Automaton:
    """lark's table, keyed by plain strings. Its own loop hashes rule objects in Python, which is much slower."""
    text = (resources.files(__package__) / "grammar.lark").read_text(encoding="utf-8")
    parser = Lark(text, parser="lalr", lexer=_FedTokens, tree_class=Phrase, maybe_placeholders=False)
    table = parser.parse_interactive("").parser_state.parse_conf
    spelling = {terminal.name: terminal.pattern.value for terminal in parser.terminals}

    def action(target: Any) -> int | _ReduceAction:
        if isinstance(target, int):
            return target
        size, rule = len(target.expansion), f"<{target.origin.name}>"
        is_passed_on = size == 1 and target.options.expand1 and not target.alias and target.expansion[0].name[0] != "_"
        return _ReduceAction(size, rule, None if is_passed_on else table.callbacks[target])

    def key(symbol: str) -> str:
        return str(spelling.get(symbol, symbol)) if symbol.isupper() else f"<{symbol}>"

    actions = {state: {key(s): action(target) for s, (_, target) in row.items()} for state, row in table.states.items()}
    return _Automaton(actions, table.start_state, table.end_state)


def read_phrases(lexer: Lexer) -> Phrase:
    actions, start, end = _automaton()
    states, values = [start], list[Any]()
    previous = Token("", "", 0, 0)
    for token in lexer.tokens():
        action: Any = actions[states[-1]].get(token.type)
        while type(action) is _ReduceAction:
            size, rule, build = action
            if build is None:
                states.pop()
            else:
                first = len(values) - size
                values[first:] = (build(values[first:]),)
                del states[first + 1 :]
            state: Any = actions[states[-1]][rule]
            if state == end:
                return values[0]  # type: ignore[no-any-return]
            states.append(state)
            action = actions[state].get(token.type)
        if action is None:
            break
        states.append(action)
        values.append(token)
        previous = token
    raise _syntax_error(lexer, previous, token, {key for key in actions[states[-1]] if not key.startswith("<")})


def _syntax_error(lexer: Lexer, previous: Token, token: Token, expected: set[str]) -> ParseError:
    if token.type == "$END":
        return lexer.error(token, "the text ends in the middle of the program", "is it cut short?")
    found = repr(token.text[:40])
    if "else" in expected and previous.text == "}":
        return lexer.error(previous, "an if needs an else", f"found {found} after its first branch")
    if previous.text == ";" and token.text in ("}", ")"):
        return lexer.error(previous, "a block ends with its result, with no ';' after it")
    if ";" in expected and "\n" in lexer.text[previous.end : token.start] and token.text not in _PUNCTUATION:
        return lexer.error(previous, f"a ';' or ',' is missing after this, before {found}")
    if {"LOCAL", "NUMBER"} <= expected:
        wanted = ["a definition"] * ("def" in expected) + ["an expression"]
    elif "TENSOR" in expected:
        wanted = ["a type"]
    elif "NUMBER" in expected:
        wanted = ["a value"]
    else:
        words = {"LOCAL": "a %variable", "GLOBAL": "a @name", "NAME": "a name", "OPERATOR": "an operator"}
        wanted = [word for name, word in words.items() if name in expected]
        wanted += [repr(text) for text in sorted(expected) if not text.isupper()]
    return lexer.error(token, f"unexpected {found}", f"expected {' or '.join(wanted)}" if len(wanted) < 6 else "")


def by_precedence(chain: Phrase) -> Phrase:
    """A run of operands and infix operators as nested `binary` phrases, each of left, operator and right."""
    stack = chain.children[:1]
    for operator, operand in zip(chain.children[1::2], chain.children[2::2], strict=True):
        while len(stack) > 1 and _precedence(stack[-2]) >= _precedence(operator):
            stack[-3:] = [Phrase("binary", stack[-3:])]
        stack += [operator, operand]
    while len(stack) > 1:
        stack[-3:] = [Phrase("binary", stack[-3:])]
    root: Phrase = stack[0]
    return root


def _precedence(operator: Token) -> int:
    return _PRECEDENCE.get(operator.text, _TIGHTEST)
