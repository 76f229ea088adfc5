"""A step's two programs as text, line against line. A node keeps its name, so renumbering is no noise."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from difflib import SequenceMatcher
from functools import partial
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING, NamedTuple

from workbench.draw.steps.unfused import unfused_listing
from workbench.ir import Constant, Expr, IRModule
from workbench.ir.printer import Line, Listing, listing

if TYPE_CHECKING:
    from workbench.debug import Step

Numbered = tuple[int, Line]


class Pair(NamedTuple):
    """A line of each side with its number, or None where only the other side has one."""

    before: Numbered | None
    after: Numbered | None

    @property
    def is_same(self) -> bool:
        return bool(self.before and self.after and self.before[1].text == self.after[1].text)


def text_diff(step: "Step", context: int = 3) -> str:
    """What a step did as a unified diff, with `context` unchanged lines around each change."""
    pairs = paired_lines(step)
    lines: list[str] = []
    near = near_changes(pairs, context)
    for is_near, hunk in groupby(enumerate(pairs), key=lambda entry: entry[0] in near):
        if is_near:
            lines += _hunk([pair for _, pair in hunk])
    return "\n".join([f"--- before {step.name}", f"+++ after {step.name}", *lines, ""]) if lines else ""


def paired_lines(step: "Step") -> list[Pair]:
    pairs = _paired_lines(step, unfused_listing)
    if not step.is_noop and all(pair.is_same for pair in pairs):  # Only the fused functions' parameters may differ.
        return _paired_lines(step, partial(listing, show_types=False))
    return pairs


def _paired_lines(step: "Step", listed: Callable[[IRModule, Mapping[Expr, str], Iterable[str]], Listing]) -> list[Pair]:
    before = listed(step.before, {}, ())
    names = {
        new: before.names[old]
        for old, new in step.diff.matching.items()
        if old in before.names and not _is_other_weight(old, new)
    }
    after = listed(step.after, names, before.names.values())
    olds, news = list(enumerate(before.lines, 1)), list(enumerate(after.lines, 1))
    pairs: list[Pair] = []
    left = right = 0
    for old, new in _matches([_key(line) for line in before.lines], [_key(line) for line in after.lines]):
        pairs += (Pair(*each) for each in zip_longest(olds[left:old], news[right:new]))
        pairs.append(Pair(olds[old], news[new]))
        left, right = old + 1, new + 1
    return pairs + [Pair(*each) for each in zip_longest(olds[left:], news[right:])]


def near_changes(pairs: list[Pair], context: int) -> set[int]:
    changed = (at for at, pair in enumerate(pairs) if not pair.is_same)
    return {near for at in changed for near in range(at - context, at + context + 1)}


def _is_other_weight(old: object, new: object) -> bool:
    return old is not new and isinstance(old, Constant) and not (isinstance(new, Constant) and old.digest == new.digest)


def _key(line: Line) -> str:
    """A definition is known by the name that it defines."""
    return line.text.partition(" = ")[0].strip()


def _matches(olds: list[str], news: list[str]) -> list[tuple[int, int]]:
    """Anchored on the keys that each side has once, since difflib alone is quadratic in the number of changes."""
    counts = Counter(olds), Counter(news)
    position = {key: at for at, key in enumerate(news) if counts[0][key] == counts[1][key] == 1}
    anchors = _longest_rising([(at, position[key]) for at, key in enumerate(olds) if key in position])
    found: list[tuple[int, int]] = []
    left = right = 0
    for old, new in [*anchors, (len(olds), len(news))]:
        if old > left and new > right:
            for block in SequenceMatcher(None, olds[left:old], news[right:new]).get_matching_blocks():
                found += ((left + block.a + at, right + block.b + at) for at in range(block.size))
        found.append((old, new))
        left, right = old + 1, new + 1
    return found[:-1]


def _longest_rising(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    ends: list[tuple[int, int]] = []  # Of the best run of each length.
    previous: dict[tuple[int, int], tuple[int, int] | None] = {}
    for pair in pairs:
        length = bisect_left(ends, pair[1], key=lambda end: end[1])
        previous[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    run = []
    current = ends[-1] if ends else None
    while current:
        run.append(current)
        current = previous[current]
    return run[::-1]


def _hunk(pairs: list[Pair]) -> list[str]:
    olds, news = [pair.before for pair in pairs if pair.before], [pair.after for pair in pairs if pair.after]
    lines = [f"@@ -{olds[0][0] if olds else 0},{len(olds)} +{news[0][0] if news else 0},{len(news)} @@"]
    for is_same, grouped in groupby(pairs, key=lambda pair: pair.is_same):
        run = list(grouped)
        lines += [f"{' ' if is_same else '-'}{pair.before[1].text}" for pair in run if pair.before]
        lines += [f"+{pair.after[1].text}" for pair in run if pair.after and not is_same]
    return lines
