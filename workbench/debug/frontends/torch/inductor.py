"""torch.compile's graph passes on the CPU, as steps. No code is generated."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from workbench.debug.frontend import NativePass, ToolStep
from workbench.debug.frontends.torch.passes import program_of
from workbench.debug.frontends.torch.stored_graph import stored_graph
from workbench.debug.snapshot import Snapshot
from workbench.errors import PassError
from workbench.extras import import_extra
from workbench.transform import Pass

if TYPE_CHECKING:
    from workbench.debug.frontends.torch.inductor_recording import InductorStage, Recording
    from workbench.formats.torch.program import FxProgram

_last_run: "WeakKeyDictionary[FxProgram, Recording]" = WeakKeyDictionary()  # One run gives every step its graph.


class InductorRun(NativePass):
    """Inductor up to the last of `on`, with its other passes off. `stages` are all that these options bring."""

    frontend = "PyTorch"
    needs = ("torch",)

    def __init__(
        self, on: Sequence["InductorStage"], stages: Sequence["InductorStage"], options: Mapping[str, Any]
    ) -> None:
        self.on, self.stages, self.options, self.name = on, stages, options, on[-1].name

    def prepare(self, before: Snapshot) -> Callable[[], "FxProgram"]:
        from workbench.debug.frontends.torch.inductor_recording import record

        program, last = program_of(before), self.on[-1]
        earlier = self.stages[1 : self.stages.index(last)]  # The first is the tracing, which cannot be left out.
        off = frozenset(earlier).difference(self.on)

        def work() -> "FxProgram":
            known = _last_run.get(program)
            if not (known and known.options is self.options and known.is_like(off, [*earlier, last])):
                known = _last_run[program] = record(program, self.options, off)
            return known.after(self.stages[: self.stages.index(last) + 1])

        return work

    def as_source(self, expression: Callable[[Any], str]) -> str:
        names = list(dict.fromkeys(each.name for each in self.on))
        return f"workbench.optimizers.inductor({names!r}, options={expression(dict(self.options))})"


class InductorStep(InductorRun, ToolStep):
    def continues(self, earlier: Sequence[ToolStep]) -> bool:
        last = earlier[-1]
        is_alike = isinstance(last, InductorStep) and last.options == self.options and last.stages == self.stages
        return is_alike and self.stages.index(last.on[0]) < self.stages.index(self.on[0])  # type: ignore[attr-defined]

    def whole_run(self, steps: Sequence[ToolStep]) -> InductorRun:
        ours = [each for each in steps if isinstance(each, InductorStep)]
        run = InductorRun([each.on[0] for each in ours], self.stages, ours[0].options)
        run.name = self.name
        return run

    def prepare_in_run(
        self, given: Snapshot, earlier: Sequence[ToolStep], before: Snapshot
    ) -> Callable[[], "FxProgram | None"]:
        work, last = self.whole_run([*earlier, self]).prepare(given), stored_graph(before).program
        return lambda: None if (result := work()) is last else result


def inductor(
    steps: Iterable[str] | Mapping[str, Any] | None = None, *, options: Mapping[str, Any] | None = None, **more: Any
) -> list[Pass]:
    """`aot_autograd`, which traces and decomposes, and then each `joint`, `freezing` and `post_grad` pass.

    `steps` names those to run, in place of all. The options are `torch.compile`'s, as a dict or by keyword.
    """
    import_extra("torch", "torch")
    from workbench.debug.frontends.torch.inductor_recording import stages_with

    if isinstance(steps, Mapping):
        return inductor(options={**steps, **(options or {})}, **more)
    settings = {name.replace("-", "_"): value for name, value in {**(options or {}), **more}.items()}
    stages = stages_with(settings)
    known = list(dict.fromkeys(each.name for each in stages))
    chosen = known if steps is None else [steps] if isinstance(steps, str) else list(steps)
    for name in (name for name in chosen if name not in known):
        raise PassError(f"inductor has no step named {name}; its steps are: {', '.join(known)}")
    return [InductorStep([each], stages, settings) for each in stages if each.name in chosen]
