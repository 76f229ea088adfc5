"""Finding the nodes that a backend gets wrong, by cutting the program down while the difference stays.

Making every inner value an output would switch off the very fusions that are most often at fault.
"""

from dataclasses import replace

from workbench.analysis.cost import op_calls
from workbench.debug.reduction.search import Case, Search
from workbench.debug.snapshot import Snapshot
from workbench.debug.tracing.event import Event
from workbench.debug.validate.settings import Settings
from workbench.debug.validate.verdict import Parting, Verdict


def with_culprits(verdict: Verdict, before: Snapshot, after: Snapshot, settings: Settings) -> Verdict:
    first = before.frontend.with_lasting_origins(before)
    calls, origins = list(op_calls(before.module)), [call.origin for call in op_calls(first.module)]
    case = Case(first, verdict.counterexample, tolerance=settings.tolerance, backends=(before.backend, after.backend))
    search = Search(case, Event(""), verdict, None)
    first.frontend.shrink(search, [])
    kept = {(call.op, call.origin) for call in op_calls(search.case.first.module)}
    names = {name for _, origin in kept for name in origin}
    culprits = [call for call, origin in zip(calls, origins, strict=True) if (call.op, origin) in kept]
    culprits = culprits or [call for call, origin in zip(calls, origins, strict=True) if names.intersection(origin)]
    note = f"It shows with the program cut down to {search.case.describe_size()}."
    return replace(verdict, partings=[Parting(each, each, None, None, None) for each in culprits], notes=[note])
