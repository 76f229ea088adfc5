"""The verdict on two snapshots, from the cheapest evidence that settles it."""

from collections.abc import Callable, Iterator

from workbench.analysis import alpha_equal
from workbench.analysis.call_graph import reachable_functions
from workbench.debug.culprit import CulpritSearch
from workbench.debug.differences import Diff
from workbench.debug.experiment import Experiment
from workbench.debug.proof import is_proved
from workbench.debug.second_opinion import checker_complaint, has_runtime, run_in_runtime
from workbench.debug.settings import Settings
from workbench.debug.signature import Alignment, IncompatibleSignature, align
from workbench.debug.snapshot import Snapshot
from workbench.debug.verdict import Verdict
from workbench.ir import IRModule, MissingConstant
from workbench.wording import count_text, first_line

_SAME = "the same program up to the names of bound variables"


def check(before: Snapshot, after: Snapshot, settings: Settings, diff: Callable[[], Diff] | None) -> Verdict:
    """With no way to get the `diff`, culprits are not looked for."""
    before.verify()
    after.verify()
    if problem := before.type_error or before.read_error:
        return Verdict("unchecked", f"the program before this step is unusable: {first_line(problem)}")
    if after.type_error:
        return Verdict("invalid", f"the result is ill-formed or ill-typed: {after.type_error}")
    notes: list[str] = []
    if verdict := _judge_model(before, after, notes):
        return verdict
    if after.read_error:
        return Verdict("unchecked", f"the result cannot be read: {first_line(after.read_error)}", notes)
    try:
        alignment = align(before.module, after.module, by_name=bool(before.model and after.model))
    except IncompatibleSignature as error:
        return Verdict("invalid", f"the signature changed: {error}", notes)
    notes += alignment.notes
    is_same = before.module.contents() == after.module.contents() or alpha_equal(before.module, alignment.after)
    if any(isinstance(expr, MissingConstant) for each in (before, after) for expr in each.flow.exprs):
        start = "the text is the same, but" if is_same else "it cannot be run, since"
        return Verdict("unchecked", f"{start} the dump left out the data of its constants", notes)
    if is_same:
        return Verdict("alpha_equal", _SAME, notes)
    if is_proved(before.module, alignment.after):
        return Verdict("proved", "equal once lets, sharing, dead code and fusion are normalised away", notes)
    if "main" not in before.module.functions:
        return Verdict("unchecked", "there is no @main to run", notes)
    return _test(before, after, alignment, settings, diff, notes)


def _judge_model(before: Snapshot, after: Snapshot, notes: list[str]) -> Verdict | None:
    """A model that the checker or our importer refuses is invalid only if ONNX Runtime does not know better."""
    if after.model is None or after.model is before.model:
        return None
    complaint = checker_complaint(after.model)
    is_new_complaint = complaint is not None and not (before.model and checker_complaint(before.model))
    if not (is_new_complaint or after.read_error):
        return None
    if has_runtime():
        loaded = run_in_runtime(after.model)
        if loaded.status == "returns":
            notes += (
                [f"ONNX's checker refuses it, though ONNX Runtime loads it: {complaint}."] if is_new_complaint else []
            )
            return None
        if before.model and run_in_runtime(before.model).status == "returns":
            reason = f"ONNX Runtime no longer loads the model: {first_line(loaded.detail)}"
            return Verdict("invalid", reason, is_confirmed=True)
    if is_new_complaint and after.read_error:
        return Verdict("invalid", f"ONNX's checker refuses the model: {complaint}")
    notes += [f"ONNX's checker refuses it: {complaint}."] if is_new_complaint else []
    return None


def _test(
    before: Snapshot,
    after: Snapshot,
    alignment: Alignment,
    settings: Settings,
    diff: Callable[[], Diff] | None,
    notes: list[str],
) -> Verdict:
    experiment = Experiment(before, after, alignment, settings)
    try:
        found = experiment.run()
    except Exception as error:  # Such as from a user's own operator. It is no evidence against the pass.
        return Verdict("unchecked", f"running it raised {error!r}", notes)
    notes = [*notes, *found.notes, *_untested_functions(before.module, after.module)]
    if found.accusation:
        sample, trial = found.accusation
        search = None
        if diff is not None:
            budget = experiment.budget(sample).times(11)
            search = CulpritSearch(before.module, alignment.after, diff(), sample.values, budget)
        return Verdict(
            "differs",
            trial.reason + ("; ONNX Runtime confirms it" if trial.is_confirmed else ""),
            notes,
            counterexample=dict(zip(before.input_names(), sample.values, strict=True)),
            results=trial.results,
            partings=search.partings() if search else [],
            node_errors=search.node_errors() if search else {},
            largest_error=found.largest_error,
            trials=found.agreed + 1,
            is_confirmed=trial.is_confirmed,
        )
    if found.undecided:
        return Verdict("unchecked", found.undecided, notes, trials=found.agreed)
    if not found.agreed:
        return Verdict(
            "unchecked", f"no input counts, because {next(iter(found.void_reasons), 'none was tried')}", notes
        )
    inputs = count_text(found.agreed, "input")
    closeness = f"to within {found.largest_error:.2g}" if found.largest_error else "exactly"
    return Verdict(
        "tested", f"agreed {closeness} on {inputs}", notes, largest_error=found.largest_error, trials=found.agreed
    )


def _untested_functions(before: IRModule, after: IRModule) -> Iterator[str]:
    unreached = before.functions.keys() - reachable_functions(before, ["main"])
    changed = [name for name in unreached if not alpha_equal(before[name], after.functions.get(name, before[name]))]
    if changed:
        names = ", ".join(f"@{name}" for name in sorted(changed))
        yield f"Changed but not run, since @main does not use them: {names}."
