"""What a hybrid run reports: times and transfers, or the region that gave a wrong result."""

from dataclasses import dataclass, field

import numpy as np

from workbench.analysis.cost import op_calls
from workbench.backends.layout import Region, Transfer
from workbench.errors import ExecutionError
from workbench.interpreter.values import Value
from workbench.ir import Array


@dataclass
class Report:
    """For each region, the seconds of each of its calls; and every transfer, in order."""

    seconds: dict[Region, list[float]]
    transfers: list[Transfer] = field(default_factory=list)
    result: Value = None

    def __repr__(self) -> str:
        lines = [f"{sum(times) * 1e3:10.3f} ms  {len(times):5} ×  {region}" for region, times in self.seconds.items()]
        routes: dict[str, list[Transfer]] = {}
        for transfer in self.transfers:
            routes.setdefault(f"{transfer.source} → {transfer.target}", []).append(transfer)
        lines += [
            f"{sum(each.bytes for each in moved):10,} B   {len(moved):5} ×  {route}" for route, moved in routes.items()
        ]
        return "\n".join(lines)


class RegionMismatch(ExecutionError):
    """`region` gave a wrong result. After a check, `inputs`, `actual` and `expected` reproduce and show it."""

    def __init__(
        self, region: Region, what: str, inputs: Value = None, actual: Value = None, expected: Value = None
    ) -> None:
        super().__init__(f"{region} {what}")
        self.region, self.inputs, self.actual, self.expected = region, inputs, actual, expected


def compare_with_reference(
    region: Region, inputs: list[Array], actual: Value, expected: Value, tolerance: float
) -> None:
    if any(call.op.definition.effect and call.op_name != "opaque" for call in op_calls(region.function)):  # type: ignore[attr-defined]
        return  # Random numbers differ from run to run.
    pairs = zip(actual, expected, strict=True) if isinstance(expected, tuple) else [(actual, expected)]
    for index, (got, wanted) in enumerate(pairs):
        if difference := _difference(got, wanted, tolerance):
            what = f"disagrees with the interpreter: its result {index} {difference}"
            raise RegionMismatch(region, what, inputs, actual, expected)


def _difference(got: Array, wanted: Array, tolerance: float) -> str | None:
    if got.shape != wanted.shape:
        return f"has the shape {got.shape}, not {wanted.shape}"
    if wanted.dtype.kind == "f":
        scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        slack = max(tolerance, 8 * float(np.finfo(wanted.dtype).eps)) * scale
        is_wrong = ~np.isclose(got.astype(np.float64), wanted, rtol=0, atol=slack, equal_nan=True)
    else:
        is_wrong = got != wanted
    if not is_wrong.any():
        return None
    where = tuple(np.argwhere(is_wrong)[0].tolist())
    return f"is {got[where]} at {where}, not {wanted[where]}; {is_wrong.sum()} of {wanted.size} elements differ"
