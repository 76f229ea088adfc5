"""An accuracy report as the browser shows it, in the widget and in an HTML file."""

import math
from collections import defaultdict
from collections.abc import Collection
from html import escape

import numpy as np

from workbench.debug.accuracy import words
from workbench.debug.accuracy.ranking import RankedNode
from workbench.debug.accuracy.report import AccuracyReport
from workbench.draw.drawing import Drawing
from workbench.draw.inspector import Json
from workbench.draw.render.coloring import Mark
from workbench.draw.render.page import html_page
from workbench.ir import Array, Expr
from workbench.numerics.dtypes import element_type

_BINS = 60
_MOST_ELEMENTS = 2**20  # Of a weight, for its histogram.
_MOST_DETAILED = 60  # Nodes whose histograms an HTML file holds.
_MOST_UNFOLDED = 12


class AccuracyPicture:
    """The graph of `before` coloured by cost, and the rest of the view as JSON. A node goes by its rank."""

    def __init__(self, report: AccuracyReport) -> None:
        self.report, self.ranking = report, report.ranking
        self.drawing = Drawing(report.before.module, color_by="error")
        self._exprs: dict[str, list[Expr]] = defaultdict(list)
        for item in self.drawing.graph.items:
            for origin in item.node.origin[:1]:
                self._exprs[origin].append(item.node)
        self._ranks = {name: rank for rank, node in enumerate(self.ranking) for name in node.nodes}
        self.drawing.errors = {expr: node.cost for node in self.ranking if (expr := self.expr_of(node))}

    def expr_of(self, node: RankedNode) -> Expr | None:
        """None for one that imports as nothing, such as a Cast to the type that its input has."""
        return next((self._exprs[name][-1] for name in node.nodes if name in self._exprs), None)

    def rank_of(self, expr: Expr | None) -> int | None:
        return self._ranks.get(expr.origin[0]) if expr and expr.origin else None

    def mark_kept(self, ranks: Collection[int]) -> None:
        exprs = (self.expr_of(self.ranking[rank]) for rank in ranks)
        self.drawing.marks = {expr: Mark("green", "kept", "It is kept in full precision.") for expr in exprs if expr}

    def state(self) -> Json:
        report = self.report
        return {
            "finding": words.finding(report),
            "caveat": words.caveat(report),
            "isSpreadThin": report.is_spread_thin and not report.is_healthy,
            "rows": [_row(node) for node in self.ranking],
        }

    def detail(self, rank: int) -> Json:
        node = self.ranking[rank]
        together = f" It was lowered as one with {', '.join(node.nodes[1:4])}." if len(node.nodes) > 1 else ""
        text = f"{node.evidence or 'It holds no tensor in fewer bits.'}{together}"
        return {"rank": rank, "text": text, "histograms": _histograms(node)}


def overview(report: AccuracyReport) -> Json:
    """What is known before the ranking."""
    outputs = sorted(report.output_errors.items(), key=lambda item: -item[1])
    return {
        "headline": words.headline(report),
        "isHealthy": report.is_healthy,
        "healthyError": report.healthy_error,
        "outputs": [[name, words.error_text(error)] for name, error in outputs],
    }


def kept_state(report: AccuracyReport, ranks: Collection[int], error: float | None, note: str = "") -> Json:
    """`error` is None while it is being measured."""
    names = [report.ranking[rank].name for rank in ranks]
    added, exclusions = report.bytes_with(names), report.exclusions(names)
    return {
        "ranks": sorted(ranks),
        "error": None if error is None else words.finite(error),
        "errorText": "" if error is None else words.error_text(error),
        "bytes": added,
        "bytesText": words.bytes_text(added),
        "exclusions": f"{exclusions.option}={exclusions.names}" if exclusions else "",
        "note": note,
    }


def accuracy_html(report: AccuracyReport) -> str:
    """A page with the ranking, the graph, the evidence and the last repair, which needs no kernel or network."""
    picture, repair = AccuracyPicture(report), report.last_repair
    drawing, ranking = picture.drawing, picture.ranking
    ranks = [rank for rank, node in enumerate(ranking) if repair and node in repair.kept]
    picture.mark_kept(ranks)
    for expr in filter(None, map(picture.expr_of, ranking[:_MOST_UNFOLDED])):
        drawing.reveal(expr)
    exprs = [picture.expr_of(node) for node in ranking]
    missed = str(repair) if repair and not repair.is_reached else ""
    has_curve = ranking and not (report.is_healthy or report.was_interrupted)
    data = {
        "name": report.name,
        "traits": {
            "_overview": overview(report),
            "_ranking": picture.state(),
            "_kept": kept_state(report, ranks, repair.error if repair else report.error, missed),
            "_curve": words.curve_summary(report.curve()) if has_curve and report.is_spread_thin else [],
            "_pictures": {"graph": {**drawing.picture_state(), "colorings": []}},
        },
        "details": [picture.detail(rank) for rank in range(min(len(ranking), _MOST_DETAILED))],
        "evidence": [str(node.evidence or "") for node in ranking],
        "cards": [expr and drawing.scene.holder(drawing.graph.place[expr]) for expr in exprs],
    }
    still = f"<pre>{escape(str(report))}</pre>{drawing.svg()}"
    return html_page(report.name, "accuracy", "accuracy_report.js", data, still)


def _row(node: RankedNode) -> Json:
    figures = {"cost": node.cost, "own": node.own_error, "accumulated": node.accumulated_error}
    return {
        "name": node.name,
        "operator": node.operator,
        "cause": node.cause,
        "depth": node.depth,
        "isEstimate": node.is_estimate,
        **{name: words.finite(figure) for name, figure in figures.items()},
    }


def _histograms(node: RankedNode) -> Json | None:
    """Over the logarithm of the magnitude for a float type, whose range is one of magnitudes. Else over the value."""
    if not (evidence := node.evidence) or not (tensors := node.tensors()):
        return None
    dtype, is_log = evidence.port.encoding.dtype, evidence.step is None
    fits = np.log10([element_type(dtype).smallest_normal, evidence.fits[1]]) if is_log else np.array(evidence.fits)
    sides = [each.ravel()[:: math.ceil(each.size / _MOST_ELEMENTS)].astype(np.float64) for each in tensors]
    finite = [each[np.isfinite(each)] for each in sides]
    places = [np.log10(np.abs(each[each != 0])) for each in finite] if is_log else finite
    is_too_wide = is_log and fits[1] - fits[0] > 30  # bfloat16's would squeeze the data into one bar.
    ends = np.concatenate([*places, [0.0] if is_too_wide else fits])
    margin = 0.04 * (np.ptp(ends) or 1)
    span = float(ends.min() - margin), float(ends.max() + margin)

    def side(title: str, values: Array, placed: Array) -> Json:
        shares = {"zero": np.mean(values == 0), "not finite": np.mean(~np.isfinite(values))}
        note = ", ".join(f"{100 * share:.3g}% {name}" for name, share in shares.items() if share)
        return {"title": title, "counts": np.histogram(placed, _BINS, span)[0].tolist(), "note": note}

    return {
        "isLog": is_log,
        "span": span,
        "fits": fits.tolist(),
        "sides": list(map(side, (str(tensors[0].dtype), dtype), sides, places)),
    }
