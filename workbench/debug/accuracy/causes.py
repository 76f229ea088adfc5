"""Why a lowered part loses accuracy: which of its tensors is at fault, in what way, and in which channel."""

import math
from collections import ChainMap
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from workbench.debug.accuracy.costs import Costs, attempt, outputs_in
from workbench.debug.accuracy.measures import relative, squares
from workbench.debug.accuracy.mixtures import Results, Values
from workbench.debug.accuracy.pairing import NarrowedTensor, Part
from workbench.ir import Array
from workbench.numerics.dtypes import element_type, is_float

LossCause = Literal["overflow", "underflow", "clipping", "rounding"]
_EXPLAINS = 0.5  # The share of the loss that overflow, underflow or clipping must cause alone, to be blamed.
_OUTLIER_RATIO = 4  # Times the peak of the median channel.


class Channel(NamedTuple):
    value: str
    axis: int
    number: int
    peak: float
    usual_peak: float
    """That of the median channel."""


@dataclass(frozen=True)
class RangeEvidence:
    """The tensor at fault, on the sample that shows it best. `str` puts it in words."""

    cause: LossCause
    port: NarrowedTensor
    seen: tuple[float, float]
    """The lowest and highest value. For an underflow, the lowest and highest magnitude but for zero."""
    fits: tuple[float, float]
    """What the narrow type holds. For an underflow, the magnitudes that it holds with all its digits."""
    share: float
    """Of its elements: those that do not fit or, for rounding, those that become zero."""
    step: float | None
    """Between two codes, at the coarsest."""
    channel: Channel | None

    def __str__(self) -> str:
        (low, high), (least, most), dtype = self.seen, self.fits, self.port.encoding.dtype
        seen = f"is {low:.3g}" if low == high else f"runs from {low:.3g} to {high:.3g}"
        share = "it" if low == high else f"{100 * self.share:.2g}% of it" if self.share < 0.995 else "all of it"
        if self.cause == "underflow":
            fault = f" in magnitude, and {share} is below {least:.3g}, where {dtype} starts to lose its digits"
        elif self.cause != "rounding":
            fault = f", and {share} is outside the {least:.5g} to {most:.5g} that {dtype} holds"
            fault += " at this scale" if self.step else ""
        elif self.step:
            fault = f" in {dtype} steps of {self.step:.3g}" + (f", so {share} becomes zero" if self.share else "")
        else:
            fault = f", and {dtype} keeps {-math.log10(element_type(dtype).epsilon / 2):.0f} digits of it"
        text = f"The {self.port.role} {self.port.value} {seen}{fault}."
        if channel := self.channel:
            owner = "" if channel.value == self.port.value else f" of {channel.value}"
            text += f" Channel {channel.number}{owner} (axis {channel.axis}) reaches {channel.peak:.3g}"
            text += f", and the median channel {channel.usual_peak:.3g}."
        return text


def diagnose(costs: Costs, part: Part, is_significant: bool) -> RangeEvidence | None:
    """Why the part loses accuracy. None if it holds no tensor in fewer bits.

    Each possible cause is applied alone to the exact part, to see how much of the loss it explains. A fault such as a
    lost epsilon may hardly show at the part's outputs and yet ruin the program's, or the reverse. So if the part
    `is_significant`, each cause is judged at the program's outputs, which takes a run.
    """
    values = costs.exact[costs.found[part].sample]
    ports = [port for port in part.ports if getattr(values[port.value], "size", 0)]

    def harm(port: NarrowedTensor, cause: LossCause) -> float:
        narrowed = attempt(_with_one_narrowed, costs, port, cause, part, values)
        return relative(squares(outputs_in(part, values), narrowed))

    faults = {(at, cause): harm(port, cause) for at, port in enumerate(ports) for cause in _faults(port, values)}
    worst = sorted(faults, key=lambda fault: -min(faults[fault], 1))
    for at, cause in worst:
        found, whole = faults[at, cause], costs.own[part]
        if is_significant:
            score, _ = costs.outcome({part}, partial(_with_one_narrowed, costs, ports[at], cause))
            found, whole = score.l2, costs.found[part].score.l2
        if found >= _EXPLAINS * min(whole, 1) > 0:
            return _evidence(part, ports[at], cause, values)
    if len(ports) > 1:
        ports = [max(ports, key=lambda port: harm(port, "rounding"))]
    return _evidence(part, ports[0], "rounding", values) if ports else None


def _faults(port: NarrowedTensor, values: Values) -> list[LossCause]:
    causes: list[LossCause] = ["clipping"] if port.encoding.is_scaled else ["overflow", "underflow"]
    return [cause for cause in causes if _misfits(port, cause, values[port.value]).any()]


def _misfits(port: NarrowedTensor, cause: LossCause, real: Array) -> Array:
    encoding, codes = port.encoding, element_type(port.encoding.dtype)
    if cause == "clipping":
        (low, high), step = encoding.limits(real), np.abs(encoding.grid(real)[0])
        return np.asarray((real < low - step) | (real > high + step))
    sizes = np.abs(real)
    if cause == "overflow":
        return np.asarray((sizes > codes.highest) & (sizes < math.inf))
    return np.asarray((sizes < codes.smallest_normal) & (sizes > 0))


def _with_one_narrowed(costs: Costs, port: NarrowedTensor, cause: LossCause, part: Part, values: Values) -> Results:
    """The exact part's outputs, but with one tensor narrowed: all of it, or only the elements that do not fit."""

    round_trip = port.encoding.round_trip

    def narrowed(real: Array) -> Array:
        if cause == "rounding":
            return round_trip(real)
        result, misfits = real.copy(), _misfits(port, cause, real)
        is_whole = port.encoding.is_scaled  # Its scale may depend on where an element is.
        result[misfits] = round_trip(real)[misfits] if is_whole else round_trip(real[misfits])
        return result

    if port.role != "output":
        return costs.mixer.exact(part, ChainMap({port.value: narrowed(values[port.value])}, values))  # type: ignore[arg-type]
    return tuple(narrowed(values[name]) if name == port.value else values[name] for name in part.outputs)


def _evidence(part: Part, port: NarrowedTensor, cause: LossCause, values: Values) -> RangeEvidence:
    real, encoding = values[port.value], port.encoding
    low, high = encoding.limits(real)
    step = float(np.abs(encoding.grid(real)[0]).max()) if encoding.is_scaled else None
    shown, fits = real[np.isfinite(real)], (float(low.min()), float(high.max()))
    if cause == "rounding":
        share = float(np.mean((encoding.round_trip(real) == 0) & (real != 0))) if step else 0.0
        # Small weights matter where they meet an outlier channel of the input.
        inputs = [name for name in part.inputs if is_float(getattr(values[name], "dtype", ""))]
        named = dict.fromkeys([port.value, *(inputs if port.role == "weight" else ())])
        channels = [_peak_channel(part, name, values[name]) for name in named]
        outliers = [each for each in channels if each and each.peak > _OUTLIER_RATIO * each.usual_peak > 0]
        channel = max(outliers, key=lambda each: each.peak / each.usual_peak, default=None)
    else:
        share = float(_misfits(port, cause, real).mean())
        channel = None if cause == "underflow" else _peak_channel(part, port.value, real)
    if cause == "underflow":
        shown, fits = np.abs(shown[shown != 0]), (element_type(encoding.dtype).smallest_normal, fits[1])
    seen = (float(shown.min()), float(shown.max())) if shown.size else (math.nan, math.nan)
    return RangeEvidence(cause, port, seen, fits, share, step, channel)


def _peak_channel(part: Part, name: str, real: Array) -> Channel | None:
    wanted = next((each.channel_axis for each in part.ports if each.value == name), -1)
    if real.ndim < 2 or not real.size or real.shape[wanted] < 2:
        return None
    axis = wanted % real.ndim
    peaks = np.abs(real).max(axis=tuple(each for each in range(real.ndim) if each != axis))
    return Channel(name, axis, int(peaks.argmax()), float(peaks.max()), float(np.median(peaks)))
