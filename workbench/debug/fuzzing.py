"""Running passes over random programs, and reducing whatever goes wrong."""

import pickle
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import suppress
from random import Random
from typing import NamedTuple

from workbench.analysis import infer_types, op_counts
from workbench.debug.frontend import Artefact, Subject
from workbench.debug.reduction.case import ReducedCase, shrink, start_search
from workbench.debug.reduction.search import Case, NamedInputs, failure_key
from workbench.debug.snapshot import Snapshot
from workbench.debug.tracing.running import Progress
from workbench.debug.tracing.trace import Passes, flat_passes, trace
from workbench.errors import PassError, WorkbenchError
from workbench.ir import Expr, IRModule, Let, Schedule, Tuple, free_vars, is_data
from workbench.testing import random_program
from workbench.transform import Pass

Programs = Callable[[int], Subject]


class _Found(NamedTuple):
    """A failure, as it travels back from another process. Passes are given by position, since they are copies."""

    seed: int
    key: Hashable
    module: IRModule
    artefact: Artefact | None
    inputs: NamedInputs | None
    passes: list[int]


def revealing_program(seed: int) -> IRModule:
    """A random program that also returns some of the values on the way, which its result often does not depend on."""
    module = infer_types(random_program(seed))
    main = module["main"]
    lets, result = [], main.body
    while isinstance(result, Let):
        lets.append(result)
        result = result.body
    in_reach, random = {*main.params, *(let.var for let in lets)}, Random(seed)
    share = random.choice([0.2, 0.5, 1.0])  # Not always all, since a value with two users stops many rewrites.
    shown = [
        step
        for step in Schedule(main).body(main).steps
        if isinstance(step, Expr) and is_data(step.known_type) and random.random() < share
        if in_reach.issuperset(free_vars(step))
    ]
    body: Expr = Tuple([result, *shown])
    for let in reversed(lets):
        body = Let(let.var, let.value, body)
    return module.with_functions({**module.functions, "main": main.replace(body=body, ret_type=None)})


def fuzz(
    passes: Passes,
    count: int = 100,
    *,
    seed: int = 0,
    executor: Executor | None = None,
    programs: Programs = revealing_program,
    tolerance: float | None = None,
    progress: Progress | None = None,
) -> list[ReducedCase]:
    """Trace `count` programs, made by `programs(seed)`, `programs(seed + 1)` …, and give the failures, reduced.

    Of those that reduce to the same operators and go wrong alike, the first is kept. The result is the same with any
    `executor`. An interrupt gives what was found so far.
    """
    flat = flat_passes(passes)
    cases: dict[Hashable, ReducedCase] = {}
    with suppress(KeyboardInterrupt):
        for done, found in enumerate(_sweep(range(seed, seed + count), executor, flat, programs, tolerance), start=1):
            if found:
                first, kept = Snapshot.of_module(found.module), [flat[index] for index in found.passes]
                first.artefact = found.artefact
                case = ReducedCase(f"seed {found.seed}", Case(first, found.inputs, kept, tolerance=tolerance))
                cases.setdefault((found.key, found.passes[-1], frozenset(op_counts(found.module))), case)
            if progress:
                progress(f"{done} of {count} programs, {len(cases)} failures")
    return list(cases.values())


def _sweep(
    seeds: range, executor: Executor | None, passes: list[Pass], programs: Programs, tolerance: float | None
) -> Iterator[_Found | None]:
    if executor is None:
        yield from (_try_seed(seed, passes, programs, tolerance) for seed in seeds)
        return
    if isinstance(executor, ProcessPoolExecutor):
        try:
            pickle.dumps((passes, programs))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise PassError(
                f"the passes cannot be sent to another process; define them in a module ({error})"
            ) from error
    futures = [executor.submit(_try_seed, seed, passes, programs, tolerance) for seed in seeds]
    try:
        yield from (future.result() for future in futures)
    finally:
        for future in futures:
            future.cancel()


def _try_seed(seed: int, passes: list[Pass], programs: Programs, tolerance: float | None) -> _Found | None:
    traced = trace(programs(seed), passes, tolerance=tolerance)
    if traced.was_interrupted:
        raise KeyboardInterrupt
    step = traced.first_bad
    if step is None or step.event.applied is None:
        return None
    try:
        search = start_search(step)
        shrink(search, step)
        first, inputs, kept = search.case.first, search.case.inputs, search.case.passes
    except WorkbenchError:  # The pass does not fail twice alike. That is still a failure.
        first, inputs = traced.snapshots[0], step.verdict.counterexample
        kept = [each.event.applied for each in traced.steps[: step.index + 1] if each.event.applied]
    key = failure_key(step.event, step.verdict)
    return _Found(seed, key, first.module, first.artefact, inputs, [passes.index(each) for each in kept])
