"""Relay text as tokens. Comments nest and carry types and origins, which a generated lexer could not give us."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from workbench.errors import ParseError
from workbench.ir import Source, Span
from workbench.ir.notation import KEYWORDS

REBOUND_MARK = "-malformed-ir"  # TVM prints it, and no type, after a variable that it has seen bound before.
_LETTER = r"[^\s\x00-/:-@\[-^`{-\x7f]"  # As \w, but with all beyond ASCII, so with combining accents too.
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_TOKEN = re.compile(
    rf"""\s*+(?:
      (?P<LOCAL>%(?:{_LETTER}+(?:\.{_LETTER}+)*+|{_STRING}))
    | (?P<skipped>//[^\n]*|{REBOUND_MARK}|\{{virtual_device=[^\n]*?\)\}})
    | (?P<punctuation>[(),;{{}}\[\]:]|=>|->|=(?!=)|&(?!&)|match\?)
    | (?P<NUMBER>[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?\w*)
    | (?P<META>meta\[[\w.]+\]\[[0-9]{{1,18}}\])
    | (?P<TENSOR>Tensor(?=\s*\[))
    | (?P<NAME>[^\W\d]\w*(?:\.[^\W\d]\w*)*+)
    | (?P<comment>/\*)
    | (?P<FIELD>\.-?[0-9]+)
    | (?P<GLOBAL>@(?:{_LETTER}+(?:\.[^\W\d]\w*)*+|{_STRING}))
    | (?P<STRING>{_STRING}|'[^'\n]*')
    | (?P<MINUS>-)
    | (?P<OPERATOR>[<>=!]=|&&|\|\||[+*/%<>])
    | (?P<UNKNOWN>\?)
    | (?P<VERSION>\#\[\s*version\s*=\s*"[^"\n]*"\s*\])
    | (?P<end>\#\[metadata\]|\Z)
    | (?P<stray>.)
    )""",
    re.VERBOSE,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_ASSIGNMENT = re.compile(r"\s*=(?![=>])")
_FRACTION = re.compile(r"\.[0-9]+(?:[eE][-+]?[0-9]+)?\w*")
# Frontends name inputs `%gpu_0/data_0` or `%onnx::Conv_1`. Only the binder shows where such a name ends.
_FRONTEND_BINDER = re.compile(r'%([^\s,();"%]{1,300}): ')
_FRONTEND_NAME = re.compile(r'%[^\s,();"%]{1,300}')
_PLAIN_NAME = re.compile(r"\w+(?:\.\w+)*")
_OPERAND_ENDS = frozenset({")", "]", "}", "LOCAL", "GLOBAL", "NAME", "STRING", "FIELD", "META", "NUMBER"})


class Stretch(Protocol):
    """A token or a phrase: anything between two offsets."""

    @property
    def start(self) -> int: ...

    @property
    def end(self) -> int: ...


@dataclass(slots=True)
class Token:
    type: str
    text: str
    start: int
    end: int

    @property
    def name(self) -> str:
        """What a name or a string spells, without its sigil and quotes."""
        return unquoted(self.text[1:] if self.type in ("LOCAL", "GLOBAL") else self.text)


def unquoted(text: str) -> str:
    if text[0] not in "\"'":
        return text
    try:
        return str(json.loads(text, strict=False))
    except ValueError:  # TVM prints strings with no escapes.
        return text[1:-1]


class Lexer:
    """Reads a text once. Afterwards it knows the comments, the metadata, and the span of any stretch."""

    def __init__(self, text: str, name: str) -> None:
        self.text, self._name = text, name
        self.notes: dict[int, str] = {}
        """The comment that follows a token, by the offset of that token's end."""
        self.metadata: Token | None = None
        """The `#[metadata]` mark. The section is the rest of the text."""
        self._code_end = len(text)

    def tokens(self) -> Iterator[Token]:
        """The type of a keyword or a punctuation mark is its own text. The last token is of the type `$END`."""
        text, position, previous, previous_end = self.text, 0, "", 0
        frontend_names = {name for name in _FRONTEND_BINDER.findall(text) if not _PLAIN_NAME.fullmatch(name)}
        while match := _TOKEN.match(text, position):
            kind = match.lastgroup or ""
            start, position = match.span(kind)
            word = text[start:position]
            if kind == "punctuation":
                kind = word
            elif kind == "NAME" or kind == "STRING":
                if (previous == "," or previous == "(") and _ASSIGNMENT.match(text, position):
                    kind = "ATTRIBUTE"
                elif word in KEYWORDS:
                    kind = word
                elif word == "where" and previous in _OPERAND_ENDS and previous != "}":
                    kind = "_WHERE"
            elif kind == "LOCAL":
                if frontend_names:
                    position = max(position, self._frontend_name_end(start, frontend_names))
                    word = text[start:position]
            elif kind == "comment":
                position = self._comment_end(start)
                self.notes.setdefault(previous_end, text[start + 2 : position - 2])
                continue
            elif kind == "skipped":
                continue
            elif kind == "FIELD" and previous not in _OPERAND_ENDS and (fraction := _FRACTION.match(text, start)):
                kind, word, position = "NUMBER", fraction[0], fraction.end()
            elif kind == "end":
                self.metadata = Token(kind, word, start, position) if word else None
                self._code_end = position
                yield Token("$END", "", previous_end, previous_end)
                return
            elif kind == "stray":
                problem = "this string is not closed" if word in "\"'" else f"unexpected character {word!r}"
                raise self.error(Token(kind, word, start, position), problem)
            previous, previous_end = kind, position
            yield Token(kind, word, start, position)

    def _frontend_name_end(self, start: int, names: set[str]) -> int:
        word = match[0] if (match := _FRONTEND_NAME.match(self.text, start)) else ""
        return start + next((size for size in range(len(word), 1, -1) if word[1:size] in names), 0)

    def _comment_end(self, start: int) -> int:
        depth = 0
        for mark in _COMMENT_MARK.finditer(self.text, start):
            depth += 1 if mark[0] == "/*" else -1
            if not depth:
                return mark.end()
        raise self.error(Token("comment", "/*", start, start + 2), "this comment is not closed")

    @cached_property
    def _source(self) -> Source:
        return Source(self._name, self.text[: self._code_end])

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self._source.text))]

    def span(self, stretch: Stretch) -> Span:
        starts, start, end = self._line_starts, stretch.start, stretch.end
        line, end_line = bisect_right(starts, start), bisect_right(starts, end)
        return Span(self._source, line, start - starts[line - 1] + 1, end_line, end - starts[end_line - 1] + 1)

    def error(self, stretch: Stretch, message: str, detail: str = "") -> ParseError:
        return ParseError(message, self.span(stretch), detail)
