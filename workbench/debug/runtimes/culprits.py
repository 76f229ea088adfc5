"""Finding the nodes that a backend gets wrong, by cutting the program down while the difference stays.

Making every inner value an output would switch off the very fusions that are most often at fault.
"""

from collections.abc import Hashable
from dataclasses import replace
from operator import itemgetter

from workbench.analysis.cost import op_calls
from workbench.analysis.dataflow import Port
from workbench.debug.frontend import Subject
from workbench.debug.reduction.search import Case, NamedInputs, Search
from workbench.debug.runtimes.judging import judge_backends
from workbench.debug.snapshot import Snapshot
from workbench.debug.tracing.event import Event
from workbench.debug.validate.settings import Settings
from workbench.debug.validate.verdict import Parting, Verdict
from workbench.interpreter.values import Value
from workbench.ir import Call
from workbench.numerics.comparison import relative_error


def with_culprits(verdict: Verdict, before: Snapshot, after: Snapshot, settings: Settings) -> Verdict:
    """The culprits are the calls that remain. Those that give the cut-down program's results have values."""
    first = before.frontend.with_lasting_origins(before)
    calls, origins = list(op_calls(before.module)), [call.origin for call in op_calls(first.module)]
    case = Case(first, verdict.counterexample, tolerance=settings.tolerance, backends=(before.backend, after.backend))
    search = _CulpritSearch(case, verdict)
    first.frontend.shrink(search, [])
    kept = {(call.op, call.origin) for call in op_calls(search.case.first.module)}
    names = {name for _, origin in kept for name in origin}
    culprits = [(call, origin) for call, origin in zip(calls, origins, strict=True) if (call.op, origin) in kept]
    culprits = culprits or [each for each in zip(calls, origins, strict=True) if names.intersection(each[1])]
    values = _results_by_call(search.at_full_size or search.case)
    partings = [Parting(call, call, *values.get((call.op, origin), (None, None, None))) for call, origin in culprits]
    note = f"It shows with the program cut down to {search.case.describe_size()}."
    errors = {each.node: each.error for each in partings if each.error is not None}
    return replace(verdict, partings=partings, node_errors=errors, notes=[note])


class _CulpritSearch(Search):
    """Keeps the smallest case whose tensors have their real sizes, and so hold the counterexample's values."""

    def __init__(self, case: Case, verdict: Verdict) -> None:
        super().__init__(case, Event(""), verdict, None)
        self.at_full_size: Case | None = None

    def try_program(self, program: Subject, inputs: NamedInputs | None, is_resized: bool = False) -> bool:
        if is_resized:
            self.at_full_size = self.at_full_size or self.case
        return super().try_program(program, inputs, is_resized)


def _results_by_call(case: Case) -> dict[Hashable, tuple[Value, Value, float]]:
    """For the operator and origin of each call that gives a result: its value on each backend, and the error."""
    assert case.backends
    before, after = (replace(case.first, backend=each) for each in case.backends)
    settings = Settings(given=[case.inputs or {}], tolerance=case.tolerance, most_trials=0)
    results, flow = judge_backends(before, after, settings).results, case.first.flow
    if results is None or results[1] is None:
        return {}
    body, found = case.first.module["main"].body, dict[Hashable, tuple[Value, Value, float]]()
    for port in Port(body).fields() or [Port(body)]:
        if isinstance(call := flow.port(*port).source, Call):
            expected, actual = map(port.pick, results)
            values = expected, actual, relative_error(expected, actual)
            found[call.op, call.origin] = max(values, found.get((call.op, call.origin), values), key=itemgetter(2))
    return found
