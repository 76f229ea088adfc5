"""Filling a tensor in one of several styles, from ordinary values to those that expose faults."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.inputs.literals import Literals
from workbench.inputs.roles import InputRole
from workbench.ir import Array
from workbench.numerics.dtypes import ELEMENT_TYPES, STRING_DTYPE, ElementType

# The most telling come first, since a large model gets only the first few.
STYLES = (
    "random", "mixed", "negative", "large", "zero", "tied", "small", "positive", "literals", "equal", "huge",
    "extreme", "tiny", "nonzero", "highest", "lowest",
)  # fmt: skip
_SCALES = {"large": 30.0, "small": 1e-2, "huge": 1e4, "tiny": 1e-6, "extreme": 1e8}
_INTEGERS: dict[str, Sequence[int]] = {
    "random": range(1, 8),
    "bounded": range(-4, 9),
    "negative": range(-9, 0),
    "positive": range(1, 13),
    "large": range(-100, 128),
    "huge": range(-70_001, 70_000, 997),
    "zero": [0],
    "tied": range(-1, 3),
    "small": range(4),
    "tiny": [-1, 1],
    "nonzero": [*range(-20, 0), *range(1, 21)],
}
_NARROWER_WIDTHS = (7, 8, 15, 16, 24, 31, 32)  # Arithmetic that moved into a narrower type wraps or rounds there.
_TEXTS = ("a", "word", "Two words", "", "naïve", "1.5")


class AllEqual(NamedTuple):
    """The style in which every element is this number, or the text at this position among the literals."""

    number: int | float
    position: int = 0


Style = str | AllEqual


def make_tensor(
    shape: tuple[int, ...], dtype: str, style: Style, role: InputRole, literals: Literals, random: np.random.Generator
) -> Array:
    if dtype == STRING_DTYPE:
        return _texts(shape, style, literals, random)
    element = ELEMENT_TYPES[dtype]
    if element.kind == "bool" or role.is_mask:
        return _mask(shape, style, role.is_mask, random).astype(element.storage)
    if element.kind == "float":
        values = np.asarray(_floats(shape, element, style, literals, random))
        if role.is_weight and len(shape) > 1 and values.size:
            values = values * math.sqrt(shape[0] / values.size)
        if role.is_nonnegative:
            values = np.abs(values) + (0.5 if style == "random" else 0)
        return np.asarray(np.clip(values, element.lowest / 4, element.highest / 4)).astype(element.storage)
    values = _integers(shape, element, style, literals, random)
    if role.index_bound:
        edges = random.choice([0, role.index_bound - 1], shape)
        values = {"random": random.integers(role.index_bound, size=shape), "extreme": edges}.get(str(style), values)
        values = np.asarray(values).astype(np.int64) % role.index_bound
    return np.asarray(np.abs(values) if role.is_nonnegative else values).astype(element.storage)


def _mask(shape: tuple[int, ...], style: Style, keeps_one: bool, random: np.random.Generator) -> Array:
    share = {"zero": 0, "positive": 1, "large": 1}.get(str(style), 0.6)
    mask = np.asarray(random.random(shape) < share)
    if keeps_one and shape and shape[-1]:  # Attending to nothing has no agreed meaning.
        kept = random.integers(shape[-1], size=(*shape[:-1], 1)) * (style not in ("random", "zero"))
        np.put_along_axis(mask, kept, True, axis=-1)
    return mask


def _floats(
    shape: tuple[int, ...], element: ElementType, style: Style, literals: Literals, random: np.random.Generator
) -> Any:
    if isinstance(style, AllEqual):
        return np.full(shape, float(style.number))
    normal: Array = np.asarray(random.standard_normal(shape, dtype=np.float64 if element.bits > 32 else np.float32))
    match style:
        case "zero":
            return np.zeros(shape)
        case "bounded":
            return random.uniform(-2, 2, shape)
        case "positive" | "negative":
            return np.abs(normal) * (1 if style == "positive" else -1)
        case "highest" | "lowest":
            return np.abs(normal) * (100 if style == "highest" else -100)
        case "tied" | "equal":
            return random.integers(-4, 5, shape) / 2
        case "literals":
            factors = [1, 1, 1, 1, -1, 0.5, 2, 1 + element.epsilon, 1 - element.epsilon]
            return random.choice(np.array(literals.numbers, np.float64), shape) * random.choice(factors, shape)
        case "mixed":
            return np.choose(random.integers(4, size=shape), [normal, 0 * normal, np.round(normal), 8 * normal])
    return normal * _SCALES.get(style, 1.0)


def _integers(
    shape: tuple[int, ...], element: ElementType, style: Style, literals: Literals, random: np.random.Generator
) -> Array:
    lowest, highest = int(element.lowest), int(element.highest)
    if isinstance(style, AllEqual):
        pool = [int(style.number)]
    elif style == "literals":
        pool = [int(number) + offset for number in literals.numbers for offset in (0, 0, 1, -1)]
    elif style in ("highest", "lowest"):
        pool = [highest if style == "highest" else lowest]
    elif style == "extreme":
        edges = [sign * 2**bits + 1 for bits in _NARROWER_WIDTHS for sign in (1, -1)]
        pool = [*[lowest, lowest + 1, -1, 0, 1, highest - 1, highest] * 2, *edges]
    else:
        pool = list(_INTEGERS.get(style, range(-9, 10)))
    fitting = [number for number in pool if lowest <= number <= highest] or [highest]
    return np.asarray(random.choice(np.array(fitting, np.int64 if lowest else np.uint64), shape))


def _texts(shape: tuple[int, ...], style: Style, literals: Literals, random: np.random.Generator) -> Array:
    pool = np.array([*literals.texts, *_TEXTS[: 2 if literals.texts else None]])
    if isinstance(style, AllEqual):  # Turn by turn, this goes through a whole table.
        return np.array(pool[(np.arange(math.prod(shape)) + style.position * math.prod(shape)) % len(pool)]).reshape(
            shape
        )
    return np.array(pool[random.integers(len(pool), size=math.prod(shape))]).reshape(shape)
