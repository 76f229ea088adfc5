"""How a tensor of real numbers is held in fewer bits."""

from dataclasses import dataclass, replace

import numpy as np

from workbench.ir import Array
from workbench.numerics.dtypes import element_type, is_float


def is_narrower(dtype: str, than: str) -> bool:
    """Whether a cast from one float type to the other loses anything."""
    if not (is_float(dtype) and is_float(than)):
        return False
    new, old = element_type(dtype), element_type(than)
    return new.epsilon > old.epsilon or new.highest < old.highest


@dataclass(frozen=True, eq=False)
class NarrowFormat:
    """A narrow float, or codes that stand for `(code - zero_point) * scale`."""

    dtype: str
    scale: Array | None = None
    """One number, or one for each index along `axis`, or for each block of `block_size` along it."""
    zero_point: Array | None = None
    axis: int = -1
    block_size: int = 0
    is_dynamic: bool = False
    """Whether the scale and the zero point are chosen for each tensor, so that its whole range fits."""

    @property
    def is_scaled(self) -> bool:
        return self.scale is not None or self.is_dynamic

    def fitted(self, real: Array) -> "NarrowFormat":
        """With the scale that it has for this tensor."""
        if not self.is_dynamic:
            return self
        codes, finite = element_type(self.dtype), real[np.isfinite(real)]
        low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
        scale = (high - low) / (codes.highest - codes.lowest) or 1.0
        zero_point = round(codes.lowest - low / scale)
        return replace(self, scale=np.array(scale), zero_point=np.array(zero_point), is_dynamic=False)

    def grid(self, like: Array) -> tuple[Array, Array]:
        """The scale and the zero point, shaped to broadcast against a tensor."""
        fitted = self.fitted(like)
        return self._spread(fitted.scale, 1, like), self._spread(fitted.zero_point, 0, like)

    def limits(self, like: Array) -> tuple[Array, Array]:
        """The lowest and the highest number that it can hold, shaped to broadcast against a tensor."""
        codes, (scale, zero_point) = element_type(self.dtype), self.grid(like)
        ends = (codes.lowest - zero_point) * scale, (codes.highest - zero_point) * scale
        return np.minimum(*ends), np.maximum(*ends)  # A scale may be negative.

    def encode(self, real: Array) -> Array:
        codes = element_type(self.dtype)
        with np.errstate(all="ignore"):
            if not self.is_scaled:
                return real.astype(codes.storage)
            scale, zero_point = self.grid(real)
            steps = real / scale if is_float(self.dtype) else np.rint(real / scale)
            return np.asarray(np.clip(steps + zero_point, codes.lowest, codes.highest)).astype(codes.storage)

    def decode(self, stored: Array, dtype: str | np.dtype[np.generic]) -> Array:
        if self.scale is None:
            return stored.astype(dtype)
        scale, zero_point = self.grid(stored)
        return np.asarray((stored.astype(np.float32) - zero_point) * scale, dtype)

    def round_trip(self, real: Array) -> Array:
        fitted = self.fitted(real)
        return fitted.decode(fitted.encode(real), real.dtype)

    def _spread(self, parameter: Array | None, default: float, like: Array) -> Array:
        if parameter is None or parameter.size == 1:
            return np.asarray(default if parameter is None else parameter.reshape(()), np.float32)
        numbers, axis = parameter.astype(np.float32), self.axis % like.ndim
        if self.block_size:
            return np.take(numbers, np.arange(like.shape[axis]) // self.block_size, axis)
        return numbers.reshape(-1, *[1] * (like.ndim - 1 - axis))
