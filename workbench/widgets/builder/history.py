"""The states that a program has been through, for undo and redo."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from workbench.ir import Constant
from workbench.widgets.builder.draft import Draft

_revision_numbers = count(1)


@dataclass(eq=False)
class Revision:
    """One state. `origin` and `constants` pass from each revision to the next, until another program is loaded."""

    draft: Draft
    origin: Any = None
    """Where the program came from, for whoever loaded it."""
    constants: dict[Constant, int] = field(default_factory=dict)
    """Each constant's number in the text."""
    is_edited: bool = False
    number: int = field(default_factory=_revision_numbers.__next__, init=False)


class History:
    """A list of revisions, one of which is current."""

    def __init__(self, first: Revision) -> None:
        self._revisions, self._position = [first], 0

    @property
    def revision(self) -> Revision:
        return self._revisions[self._position]

    @property
    def can_undo(self) -> bool:
        return self._position > 0

    @property
    def can_redo(self) -> bool:
        return self._position < len(self._revisions) - 1

    def undo(self) -> None:
        """Undo the last edit, if there is one."""
        self._position -= self.can_undo

    def redo(self) -> None:
        self._position += self.can_redo

    @contextmanager
    def one_step(self) -> Iterator[None]:
        """Make the edits in a `with` block one step of undo. If the block raises, they are all dropped."""
        revisions, position = list(self._revisions), self._position
        try:
            yield
        finally:
            edited, self._revisions, self._position = self.revision, revisions, position
        if edited is not self.revision:
            self._append(edited)

    def _append(self, revision: Revision) -> None:
        self._position += 1
        self._revisions[self._position :] = [revision]
