"""Remembering what calls on large weights gave, so that runs of two programs compute only what differs between them.

A call is known by its operator, its attributes and the bits of its operands, so nothing need be proved unchanged.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from workbench.interpreter.values import Value
from workbench.ir import Array, Call, Constant, Effect, Op
from workbench.numerics.dtypes import array_digest

SMALLEST_WEIGHT = 2**19
"""In bytes. A call on a smaller one takes little longer than looking it up."""
MOST_BYTES = 2**27


class Results:
    """Those used longest ago make way."""

    def __init__(self) -> None:
        self._known: OrderedDict[Hashable, Array] = OrderedDict()
        self._bytes, self._lock = 0, threading.Lock()

    def of(self, call: Call, args: Sequence[Value], compute: Callable[[], Value], variant: str = "") -> Value:
        """What `compute` gives. `variant` tells apart the ways in which one call is computed."""
        if (key := _key(call, args, variant)) is None:
            return compute()
        with self._lock:
            if key in self._known:
                self._known.move_to_end(key)
                return self._known[key].copy("K")
        result = compute()
        if isinstance(result, np.ndarray) and result.nbytes < max(each.nbytes for each in args):
            with self._lock:
                self._bytes += 0 if key in self._known else result.nbytes
                self._known[key] = result.copy("K")
                while self._bytes > MOST_BYTES:
                    self._bytes -= self._known.popitem(last=False)[1].nbytes
        return result


def _key(call: Call, args: Sequence[Value], variant: str) -> Hashable:
    """None for a call that is not worth remembering, or may give something else next time."""
    if not any(isinstance(value, np.ndarray) and value.nbytes >= SMALLEST_WEIGHT for value in args):
        return None
    assert isinstance(call.op, Op)
    definition = call.op.definition
    if not definition.is_built_in or definition.effect & ~Effect.FAIL or definition.options["moves_data"]:
        return None
    if not all(isinstance(value, np.ndarray) and not value.dtype.hasobject for value in args):
        return None
    pairs = list(zip(call.args, args, strict=True))
    weights = {at: arg for at, (arg, value) in enumerate(pairs) if isinstance(arg, Constant) and arg.data is value}
    if sum(args[at].nbytes for at in weights) < SMALLEST_WEIGHT:
        return None
    digests = (weights[at].digest if at in weights else array_digest(value) for at, value in enumerate(args))
    return variant, definition.reference, call.attrs, *digests


results = Results()
