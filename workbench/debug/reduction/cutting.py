"""Cutting two programs down together, each in its own format. Their values are matched by what they hold."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from workbench.debug.diff.meeting import is_telling, values_meet
from workbench.debug.frontend import Cutter
from workbench.debug.reduction.search import Search
from workbench.debug.snapshot import Snapshot
from workbench.debug.validate.verdict import Verdict
from workbench.errors import WorkbenchError
from workbench.ir import Array, Expr

Pair = tuple[str, str]
"""The name of a value in the first program, and that of its counterpart in the second."""
_MOST_CANDIDATES = 4  # On each side, for the first value after the fault.


def shrink_by_values(search: Search, verdict: Verdict) -> None:
    """Both programs end at the first value after the fault, and start at the last values on which they agree."""
    first, second, inputs = search.case.first, search.case.second, search.case.inputs
    assert second is not None
    if inputs is None or len(first.convention.inputs) != len(second.convention.inputs):
        return
    own_inputs = list(zip(first.convention.inputs, second.convention.inputs, strict=True))
    old = first.frontend.cutter(first, inputs)
    new = second.frontend.cutter(second, {theirs: inputs[ours] for ours, theirs in own_inputs})
    if old is None or new is None:
        return
    own_inputs = [(ours, theirs) for ours, theirs in own_inputs if ours in old.values and theirs in new.values]
    agreeing = [*own_inputs, *_agreeing(old, new, own_inputs)]

    def holds(starts: Sequence[Pair], end: Pair) -> bool:
        ours = old.reads([name for name, _ in starts], [end[0]])
        theirs = new.reads([name for _, name in starts], [end[1]])
        used = [pair for pair in starts if pair[0] in ours or pair[1] in theirs]
        given = [old.values[name] for name, _ in used]
        cuts = []
        for side, cutter in enumerate((old, new)):
            cut = _cut(cutter, [pair[side] for pair in used], [end[side]], given)
            # A cut that has lost a write in place computes something else, and would differ for that reason alone.
            if cut is None or not values_meet(cutter.values[end[side]], cut[1].values.get(cut[1].outputs[0])):
                return False
            cuts.append(cut[0])
        return search.try_pair(cuts[0], cuts[1], dict(zip(cuts[0].convention.inputs, given, strict=True)))

    for end in _ends(old, new, own_inputs, verdict):
        if holds(agreeing, end) or holds(own_inputs, end):
            return


def _agreeing(old: Cutter, new: Cutter, inputs: Sequence[Pair]) -> list[Pair]:
    """Each value is in one pair at most. Of several that hold the same, the last are paired."""
    free, pairs = {name: value for name, value in old.values.items() if name not in dict(inputs)}, []
    for name in reversed([each for each in new.values if each not in {theirs for _, theirs in inputs}]):
        if is_telling(new.values[name]) and (found := _find(new.values[name], free)):
            pairs.append((found, name))
            del free[found]
    return pairs[::-1]


def _find(value: Array, values: Mapping[str, Array]) -> str | None:
    return next((name for name in reversed(list(values)) if values_meet(values[name], value)), None)


def _ends(old: Cutter, new: Cutter, inputs: Sequence[Pair], verdict: Verdict) -> Iterator[Pair]:
    """Values that should agree and do not: first those just after the fault, and then the outputs.

    Two inner values are counterparts if giving the second program the first's value makes later values agree again.
    """
    lost = {name: value for name, value in old.values.items() if not _find(value, new.values)}
    wrong = {name: value for name, value in new.values.items() if not _find(value, old.values)}
    outputs = [pair for pair in zip(old.outputs, new.outputs, strict=False) if pair[0] in lost and pair[1] in wrong]
    for region in [each for each in verdict.regions if each.kind == "differs"][:1]:
        ours = _from_nodes_on(old, lost, verdict.culprits[:1] or region.before)
        theirs = _from_nodes_on(new, wrong, region.after)
        for name in islice(ours, _MOST_CANDIDATES):
            alike = (
                each
                for each in theirs
                if (wrong[each].shape, wrong[each].dtype) == (lost[name].shape, lost[name].dtype)
            )
            for other in islice(alike, _MOST_CANDIDATES):
                given = [*(old.values[each] for each, _ in inputs), lost[name]]
                rest = _cut(new, [*(each for _, each in inputs), other], new.outputs, given)
                later = (each for each in (rest[1].values.values() if rest else ()) if is_telling(each))
                if any(_find(each, lost) and not values_meet(lost[name], each) for each in later):
                    yield name, other
    yield from outputs


def _from_nodes_on(cutter: Cutter, values: Mapping[str, Array], nodes: Sequence[Expr]) -> list[str]:
    """Those of `values` that these nodes make, or that depend on what they make."""
    origins = {origin for node in nodes for origin in node.origin}
    reached = cutter.downstream(origins)
    return [name for name in values if name in reached]


def _cut(
    cutter: Cutter, starts: Sequence[str], ends: Sequence[str], given: Sequence[Array]
) -> tuple[Snapshot, Cutter] | None:
    """The part of a program between these values, and what it computes from `given`. None if it does not run."""
    try:
        cut = Snapshot.open(cutter.cut(starts, ends))
    except WorkbenchError:
        return None
    run = cut.frontend.cutter(cut, dict(zip(cut.convention.inputs, given, strict=True)))
    return (cut, run) if run else None
