"""What a hybrid run reports: times and transfers, or the region that gave a wrong result."""

from dataclasses import dataclass, field

from workbench.backends.layout import BackendRegion, Transfer
from workbench.errors import ExecutionError
from workbench.interpreter.values import Value


@dataclass
class Report:
    """For each region, the seconds of each of its calls; and every transfer, in order."""

    seconds: dict[BackendRegion, list[float]]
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
        self, region: BackendRegion, what: str, inputs: Value = None, actual: Value = None, expected: Value = None
    ) -> None:
        super().__init__(f"{region} {what}")
        self.region, self.inputs, self.actual, self.expected = region, inputs, actual, expected
