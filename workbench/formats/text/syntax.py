"""Tokens to a tree of phrases, by the LALR grammar in grammar.lark."""

from functools import cache
from importlib import resources
from typing import Any

from lark import Lark, UnexpectedToken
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
    """Stands in for lark's lexer, since `read_phrases` feeds the parser itself."""

    def __init__(self, configuration: object) -> None:
        pass

    def lex(self, *arguments: Any) -> Any:
        return iter(())


@cache
def _grammar() -> tuple[Lark, dict[str, str]]:
    """The parser, and its name for each keyword and punctuation mark."""
    text = (resources.files(__package__) / "grammar.lark").read_text(encoding="utf-8")
    parser = Lark(text, parser="lalr", lexer=_FedTokens, tree_class=Phrase, maybe_placeholders=False)
    return parser, {terminal.pattern.value: terminal.name for terminal in parser.terminals}


def read_phrases(lexer: Lexer) -> Phrase:
    parser, terminals = _grammar()
    state: Any = parser.parse_interactive("").parser_state
    previous = token = Token("", "", 0, 0)
    try:
        for token in lexer.tokens(terminals):
            state.feed_token(token)
            previous = token
        token = Token("$END", "", previous.end, previous.end)
        root: Phrase = state.feed_token(token, is_end=True)
    except UnexpectedToken as error:
        expected = {text for text, name in terminals.items() if name in error.expected} | error.expected
        raise _syntax_error(lexer, previous, token, expected) from None
    return root


def _syntax_error(lexer: Lexer, previous: Token, token: Token, expected: set[str]) -> ParseError:
    if token.type == "$END":
        return lexer.error(token, "the text ends in the middle of the program", "is it cut short?")
    found = repr(token.text[:40])
    if "else" in expected:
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
