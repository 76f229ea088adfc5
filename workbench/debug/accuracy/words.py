"""An accuracy report as text, and as JSON."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from workbench.debug.accuracy.ranking import RankedNode
from workbench.debug.accuracy.repair import CurvePoint
from workbench.wording import count_text

if TYPE_CHECKING:
    from workbench.debug.accuracy.report import AccuracyReport, Repair

_ROWS = 10
_OUTPUTS = 5


def error_text(error: float) -> str:
    return f"{error:.3g}" if math.isfinite(error) else "infinite"


def bytes_text(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(count) >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


def headline(report: "AccuracyReport") -> str:
    measure = f"by {getattr(report.metric, '__name__', 'the metric')}" if report.metric else "relative L2"
    facts = f"the error is {error_text(report.error)} ({measure}) on {count_text(report.sample_count, 'sample')}"
    where = f" in {' and '.join(report.dtypes)}" if report.dtypes else ", with nothing in a lower precision"
    return f"{'Healthy' if report.is_healthy else 'Damaged'}{where}: {facts}."


def finding(report: "AccuracyReport", target: float | None = None) -> str:
    """The conclusion, in a sentence or two."""
    if target is not None and report.meets(target):
        return f"That meets the target of {target:g}."
    if report.meets(target):
        return f"Up to {report.healthy_error:.2g} is ordinary rounding, so nothing needs to be put back."
    if not report.ranking or not report.ranking[0].cost:
        return "No one node accounts for it. Look at the types of the inputs and outputs."
    worst = report.ranking[0]
    if report.is_spread_thin:
        return f"The loss is rounding, spread over many nodes. The worst, {worst.name}, costs {error_text(worst.cost)}."
    return f"The worst node is {worst.name}: {worst.cause}."


def caveat(report: "AccuracyReport") -> str:
    notes = ["The ranking was interrupted."] if report.was_interrupted else []
    if 0 < report.ranked_samples < report.sample_count:
        notes.append(f"Nodes were ranked on {report.ranked_samples} of the samples, with the most damaged among them.")
    if any(node.is_estimate for node in report.ranking):
        notes.append("A cost with ~ is an estimate.")
    return " ".join(notes)


def cost_text(node: RankedNode) -> str:
    return ("~" if node.is_estimate else "") + error_text(node.cost)


def report_text(report: "AccuracyReport", target: float | None) -> str:
    lines = [headline(report) + ("" if target is None or report.meets(target) else f" The target is {target:g}.")]
    if len(report.output_errors) > 1 or report.metric:
        worst = sorted(report.output_errors.items(), key=lambda item: -item[1])
        lines += ["", *_table(["output", "L2 error"], [[name, error_text(x)] for name, x in worst[:_OUTPUTS]])]
        lines += [f"and {len(worst) - _OUTPUTS} more with less"] if len(worst) > _OUTPUTS else []
    lines += ["", finding(report, target)]
    if report.meets(target) or not report.ranking:
        return "\n".join(lines)
    lines += filter(None, [str(report.ranking[0].evidence or "")])
    rows = [
        [node.name, cost_text(node), error_text(node.own_error), error_text(node.accumulated_error), node.cause]
        for node in report.ranking[:_ROWS]
    ]
    lines += ["", *_table(["node", "cost", "own", "accumulated", "cause"], rows)]
    lines += [f"and {len(report.ranking) - _ROWS:,} more"] if len(report.ranking) > _ROWS else []
    lines += filter(None, [caveat(report)])
    if report.is_spread_thin and not report.was_interrupted:
        rows = [[str(each.nodes), bytes_text(each.added_bytes), error_text(each.error)] for each in report.curve()]
        lines += ["", *_table(["nodes put back", "added", "error"], rows)]
    return "\n".join(lines)


def repair_text(repair: "Repair") -> str:
    count, error = count_text(sum(len(node.nodes) for node in repair.kept), "node"), error_text(repair.error)
    text = f"With {count} put back the error is {error}, and the weights grow by {bytes_text(repair.added_bytes)}."
    if not repair.kept:
        text = f"With nothing put back the error is {error}."
    if repair.was_interrupted:
        return f"Interrupted{'' if repair.is_reached else ' short of the target'}. This is the best so far. {text}"
    if not repair.is_reached:
        return f"The target of {repair.target:g} cannot be reached while `after` keeps its inputs and outputs. {text}"
    if repair.exclusions:
        return f"{text}\nThe quantiser gives the same with {repair.exclusions.option}={repair.exclusions.names}"
    return text


def summary(report: "AccuracyReport", target: float | None) -> dict[str, Any]:
    is_ranked = not report.meets(target) or report.is_ranked
    found: dict[str, Any] = {
        "error": _as_json(report.error),
        "healthy": report.is_healthy,
        "dtypes": report.dtypes,
        "samples": report.sample_count,
        "outputs": {name: _as_json(error) for name, error in report.output_errors.items()},
        "ranking": list(map(node_summary, report.ranking)) if is_ranked else None,
        "interrupted": report.was_interrupted,
    }
    if is_ranked and report.is_spread_thin and not report.was_interrupted:
        found["curve"] = [{**point._asdict(), "error": _as_json(point.error)} for point in report.curve()]
    if repair := report.last_repair:
        found["repair"] = {
            "target": repair.target,
            "reached": repair.is_reached,
            "error": _as_json(repair.error),
            "added_bytes": repair.added_bytes,
            "kept": [name for node in repair.kept for name in node.nodes],
            **({repair.exclusions.option: repair.exclusions.names} if repair.exclusions else {}),
        }
    return found


def node_summary(node: RankedNode) -> dict[str, Any]:
    return {
        "name": node.name,
        "operator": node.operator,
        "cost": _as_json(node.cost),
        "is_estimate": node.is_estimate,
        "own_error": _as_json(node.own_error),
        "accumulated_error": _as_json(node.accumulated_error),
        "added_bytes": node.added_bytes,
        "cause": node.cause,
        "evidence": str(node.evidence or ""),
    }


def curve_summary(points: Sequence[CurvePoint]) -> list[dict[str, Any]]:
    return [{**point._asdict(), "error": finite(point.error)} for point in points]


def finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _as_json(number: float) -> float | str:
    return number if math.isfinite(number) else "inf"


def _table(heads: list[str], rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in (heads, *rows)]
