"""Faults that are plain in their region, but reach the result no larger than the rounding of other edits.

Such a fault is real if injecting it into `before` accounts for the difference between the two results.
"""

from collections.abc import Sequence

import numpy as np

from workbench.debug.validate.comparator import Comparator
from workbench.debug.validate.regional import RegionTest, Values
from workbench.inputs import Sample
from workbench.interpreter.probes import Budget
from workbench.interpreter.values import Value
from workbench.numerics.comparison import Discrepancy, Mismatch


def quiet_fault(
    comparator: Comparator,
    suspects: Sequence[RegionTest],
    sample: Sample,
    results: tuple[Value, Value],
    values: Values,
    budget: Budget,
) -> Discrepancy | None:
    """The elements of the result that the faults of `suspects` explain. `values` are those of `before`'s nodes."""
    try:
        left = Discrepancy(*results)
        comparator.excuse_undefined(left, sample, budget)
        if not left:
            return None
        injections = [test.injection(values, budget) for test in suspects]
        exact, theirs = (comparator.wide(side, sample.values, budget) for side in (0, 1))
        first = comparator.wide(0, sample.values, budget, injections[0])
        together = {node: shift for each in injections for node, shift in each.items()}
        injected = comparator.wide(0, sample.values, budget, together) if len(suspects) > 1 else first
        real, unexplained, alone = (
            np.linalg.norm(left.gaps(*each)) for each in ((exact, theirs), (injected, theirs), (exact, first))
        )
        # Two regions whose differences cancel were only cut in the wrong place.
        if not (2 * unexplained < real and alone < 2 * real):
            return None
        left.excuse(4 * left.gaps(exact, theirs) < left.gaps(*results))
    except Mismatch:
        return None
    return left or None
