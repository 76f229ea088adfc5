"""The order of evidence: validity, the calling convention, structure, regions and tests, and the native runtime."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from workbench.analysis import alpha_equal
from workbench.analysis.call_graph import reachable_functions
from workbench.analysis.dataflow import is_group
from workbench.debug.accuracy.lowering import lowers_precision, new_quantisation
from workbench.debug.diff.differences import Diff
from workbench.debug.prove.provers import STRUCTURE
from workbench.debug.prove.structure import is_proved
from workbench.debug.snapshot import Snapshot
from workbench.debug.validate.function_check import FunctionCheck, verdict_on
from workbench.debug.validate.native import Oracle, judge_validity
from workbench.debug.validate.quantised import judge_quantised
from workbench.debug.validate.settings import Settings
from workbench.debug.validate.signature import IncompatibleSignature, align, pair_up
from workbench.debug.validate.verdict import Cause, Parting, Verdict
from workbench.debug.validate.writes import with_same_writes
from workbench.inputs import InputGenerator
from workbench.ir import Expr, Function, GlobalVar, IRModule, MissingConstant, rewrite
from workbench.wording import count_text, first_line

_SAME = "the same program up to the names of bound variables"
_TO_ACCURACY = "To see where accuracy is lost and repair it, use wb.widgets.AccuracyView(step) or `workbench accuracy`."
_FROM_WORST = ("crashed", "invalid", "differs", "unchecked", "tested", "equivalent", "proved", "alpha_equal")


def validate(before: Snapshot, after: Snapshot, settings: Settings, diff: Callable[[], Diff] | None = None) -> Verdict:
    """`diff` gives that of the two modules, for a caller who keeps it."""
    before.verify()
    after.verify()
    if problem := before.type_error or before.read_error:
        return Verdict("unchecked", f"the program before this step is unusable: {first_line(str(problem))}")
    if after.type_error:
        return Verdict("invalid", f"the result is ill-formed or ill-typed: {after.type_error}", cause=Cause.ILL_TYPED)
    notes: list[str] = []
    try:
        verdict = judge_validity(before, after, notes) or _Validation(before, after, settings, diff, notes).verdict()
    except IncompatibleSignature as error:
        verdict = Verdict("invalid", f"the signature changed: {error}", cause=Cause.SIGNATURE)
    except Exception as error:  # Such as from a user's own operator. It is no evidence against the pass.
        verdict = Verdict("unchecked", f"checking it raised {error!r}")
    if (
        verdict.kind not in ("unchecked", *_FROM_WORST[:3])
        and before is not after
        and before.convention.defaults
        and after.convention.defaults
    ):
        verdict = _on_overridden_defaults(before, after, settings) or verdict
    leads = [_TO_ACCURACY] if verdict.kind != "alpha_equal" and lowers_precision(before, after) else []
    return replace(verdict, notes=list(dict.fromkeys([*notes, *verdict.notes, *leads])))


class _Validation:
    def __init__(
        self, before: Snapshot, after: Snapshot, settings: Settings, diff: Callable[[], Diff] | None, notes: list[str]
    ) -> None:
        if widened := with_same_writes(before, after, notes):
            (before, after), diff = widened, None
        self._before, self._after, self._settings, self._diff, self._notes = before, after, settings, diff, notes
        self._has_main = "main" in before.module.functions
        if self._has_main and "main" not in after.module.functions:
            raise IncompatibleSignature("@main is gone")
        pairing = pair_up(before.convention, after.convention) if self._has_main else None
        are_native = pairing and before.artefact and after.artefact and before.artefact is not after.artefact
        self._oracle = Oracle(before, after, pairing) if pairing and are_native else None
        self._alignment = (
            align(before.module, before.module) if after.read_error else align(before.module, after.module, pairing)
        )
        notes += [*(pairing.notes if pairing else ()), *self._alignment.notes]
        self._given = settings.samples_for(before) if self._has_main else []

    def verdict(self) -> Verdict:
        if self._has_main and (quantisation := new_quantisation(self._before, self._after)):
            return judge_quantised(self._before, self._alignment, self._given, self._settings, quantisation)
        verdict = self._of_modules()
        if verdict.bad or not self._oracle:
            return verdict
        oracle, settings = self._oracle, self._settings
        generator = InputGenerator(self._before.flow, self._alignment.input_types, self._given)
        if finding := oracle.find_fault(generator, settings.most_trials, settings.tolerance):
            found = verdict_on(
                finding, dict(zip(self._before.convention.inputs, finding.sample.values, strict=True)), oracle
            )
            suspects = self._suspects(verdict) if settings.is_thorough else []
            return replace(found, partings=[Parting(each) for each in suspects], regions=verdict.regions)
        if verdict.kind == "unchecked" and oracle.agreed:
            reason = f"agreed in {oracle.name} on {count_text(oracle.agreed, 'input')}"
            notes = [*verdict.notes, f"The interpreter could not test it: {verdict.reason}."]
            return replace(verdict, kind="tested", reason=reason, notes=notes, trials=oracle.agreed)
        return verdict

    def _of_modules(self) -> Verdict:
        before, after, alignment = self._before, self._after, self._alignment
        if after.read_error:
            return Verdict("unchecked", f"the result cannot be read: {first_line(after.read_error)}")
        is_same = before.module.contents() == after.module.contents() or alpha_equal(before.module, alignment.after)
        is_same = is_same and not alignment.is_narrowed
        if any(isinstance(expr, MissingConstant) for each in (before, after) for expr in each.flow.exprs):
            start = "the text is the same, but" if is_same else "it cannot be run, since"
            return Verdict("unchecked", f"{start} the dump left out the data of its constants")
        if is_same:
            return Verdict("alpha_equal", _SAME)
        if is_proved(before.module, alignment.after):
            return Verdict("proved", STRUCTURE)
        verdicts = [self._of_main()] if self._has_main else []
        if not any(each.bad for each in verdicts):
            verdicts += self._of_other_functions()
        if not verdicts:
            return Verdict("unchecked", "the two modules have no function in common")
        worst = min(verdicts, key=lambda each: _FROM_WORST.index(each.kind))
        regions = [region for each in verdicts for region in each.regions]
        return replace(worst, notes=[note for each in verdicts for note in each.notes], regions=regions)

    def _of_main(self) -> Verdict:
        before, after = self._before, self._after
        literals = [each.frontend.literals(each) for each in (before, after)]
        return FunctionCheck(
            self._diff_of_modules(), self._alignment, self._given, self._settings, self._oracle, literals
        ).verdict()

    def _diff_of_modules(self) -> Diff:
        if self._alignment.after is not self._after.module:
            return Diff(self._before.flow, self._alignment.after)
        return self._diff() if self._diff else Diff(self._before.flow, self._after.flow)

    def _of_other_functions(self) -> Iterator[Verdict]:
        """A caller may use any function by its name. One that `main` uses may also change together with its calls."""
        before, after = self._before.module, self._alignment.after
        used = reachable_functions(before, ["main"]) if self._has_main else set()
        settings = replace(self._settings, most_trials=max(self._settings.most_trials, 16), budget=None)
        for name, function in before.functions.items():
            if name == "main" or name not in after.functions or (is_group(function) and name in used):
                continue
            old, new = _entered_at(before, name), _entered_at(after, name)
            if alpha_equal(function, after[name]) or is_proved(old, new):
                continue
            try:
                alignment = align(old, new)
            except IncompatibleSignature as error:
                if name in used:
                    self._notes.append(f"The signature of @{name} changed, so it was checked only through @main.")
                    continue
                raise IncompatibleSignature(f"in @{name}, {error}") from None
            verdict = FunctionCheck(Diff(old, new), alignment, [], settings).verdict()
            if verdict.kind == "unchecked" and name in used:
                self._notes.append(f"@{name} was checked only through @main: {verdict.reason}.")
                continue
            yield replace(verdict, reason=f"in @{name}, {verdict.reason}", function=name)
            if verdict.bad:
                return

    def _suspects(self, verdict: Verdict) -> list[Expr]:
        """For a fault that only the runtime shows, and so is in a node that it treats unlike our import of it."""
        if self._after.read_error:
            return []
        regions = [region for region in verdict.regions if region.kind != "proved"] or verdict.regions
        if len(regions) == 1:
            regions[0].kind, regions[0].reason = "differs", "only the runtime shows it"
        if regions:
            return [region.before[-1] for region in regions if region.before][:3]
        diff = self._diff_of_modules()
        renamed = [
            old for old, new in diff.matching.items() if old in self._before.flow.operands and old.origin != new.origin
        ]
        return [*renamed, *diff.edited[0]][-3:]


def _entered_at(module: IRModule, name: str) -> IRModule:
    """What the function uses, with itself as `main`."""
    used = reachable_functions(module, [name])
    functions: dict[str, Function] = {each: function for each, function in module.functions.items() if each in used}
    if "main" in functions:

        def renamed(old: Expr, new: Expr) -> Expr:
            return new.replace(name_hint="main'") if isinstance(new, GlobalVar) and new.name_hint == "main" else new

        functions = {"main'" if each == "main" else each: rewrite(f, renamed) for each, f in functions.items()}
    return module.with_functions({**functions, "main": functions[name]}).mark_typed()


def _on_overridden_defaults(before: Snapshot, after: Snapshot, settings: Settings) -> Verdict | None:
    """A bad verdict on the two with their defaults as plain inputs, if there is one."""
    names = [name for name in before.convention.defaults if name in after.convention.defaults]
    (old, defaults), (new, others) = (each.frontend.with_defaults_as_inputs(each, names) for each in (before, after))
    if not (defaults and others):
        return None
    given = [{**defaults, **sample} for sample in settings.given]
    verdict = validate(old, new, replace(settings, given=given))
    by_origin = {node.origin: node for node in before.flow.nodes}
    partings = [
        replace(each, node=by_origin.get(each.node.origin, each.node), counterpart=None) for each in verdict.partings
    ]
    notes = [*verdict.notes, "It shows only when an input's default is overridden."]
    return replace(verdict, partings=partings, node_errors={}, regions=[], notes=notes) if verdict.bad else None
