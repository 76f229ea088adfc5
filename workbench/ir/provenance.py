"""Where a node came from. None of it takes part in equality."""

from collections.abc import Iterable, Sequence
from contextvars import ContextVar

from workbench.ir.node import Node, node

_EXCERPT_WIDTH = 120


@node("relay.Source")
class Source(Node):
    """A named text that spans point into. `text` is empty where only the name is known."""

    name: str
    text: str = ""

    def __repr__(self) -> str:
        return f"Source({self.name!r})"


@node("relay.Span", by_value=True)
class Span(Node):
    """A stretch of source. Lines and columns count from 1, and `end_column` is just past the end."""

    source: Source
    line: int
    column: int
    end_line: int
    end_column: int

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The first line of the stretch with carets beneath it, cut to a readable width."""
        lines = self.source.text.split("\n")
        if not self.source.text or not 1 <= self.line <= len(lines):
            return ""
        text = lines[self.line - 1].rstrip().replace("\t", " ")
        start = min(max(self.column - 1, 0), len(text))
        stop = self.end_column - 1 if self.end_line == self.line else len(text)
        left = start - 20 if start > _EXCERPT_WIDTH - 40 else len(text[:start]) - len(text[:start].lstrip())
        right = left + _EXCERPT_WIDTH
        return f"    {text[left:right]}\n    {' ' * (start - left)}{'^' * max(min(stop, right) - start, 1)}"


@node("relay.Provenance", by_value=True)
class Provenance(Node):
    """A source span, the names of the ONNX nodes behind a node, and its layer path."""

    span: Span | None = None
    origin: Sequence[str] = ()
    scope: Sequence[str] = ()


current_provenance: ContextVar[Provenance | None] = ContextVar("current_provenance", default=None)


class building_from:
    """A context in which every new expression gets `provenance`, so that a rewrite need not pass it on."""

    def __init__(self, provenance: Provenance | None) -> None:
        self._provenance = provenance

    def __enter__(self) -> None:
        self._token = current_provenance.set(self._provenance)

    def __exit__(self, *exception: object) -> None:
        current_provenance.reset(self._token)


def merge_provenance(parts: Iterable[Provenance | None]) -> Provenance | None:
    """For a node that replaces several: all their origins, with the first span and layer path."""
    known = [part for part in parts if part is not None]
    if len(known) <= 1:
        return known[0] if known else None
    return Provenance(
        next((part.span for part in known if part.span), None),
        tuple(dict.fromkeys(name for part in known for name in part.origin)),
        next((part.scope for part in known if part.scope), ()),
    )
