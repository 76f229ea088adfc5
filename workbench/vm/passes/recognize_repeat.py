"""Put back together the `repeat` by which several heads of attention share their keys and values."""

from typing import Any

from workbench.ir import ANY, Expr, Function, IRModule, get_op
from workbench.transform.manager import FunctionPass, PassContext
from workbench.vm.passes.kinds import RESHAPES, operands_of, ranked_type, rewrite_unfused

_RESHAPES = (*RESHAPES, "dyn.reshape", "dyn.unsqueeze")
_BROADCASTS = ("broadcast_to", "dyn.broadcast_to", "dyn.expand")


class RecognizeRepeat(FunctionPass):
    """A new axis after the heads, a broadcast along it and a reshape that merges the two become `repeat`.

    The attention kernel reads through that, so the cache is not copied for each head.
    """

    def transform_function(self, function: Function, module: IRModule, context: PassContext) -> Function:
        return rewrite_unfused(function, _BROADCASTS, lambda old, new: _repeat(old, new) or new)


def _source(merged: Any) -> tuple[Any, ...]:
    spread, _ = operands_of(merged, *_RESHAPES)
    widened, _ = operands_of(spread, *_BROADCASTS)
    return operands_of(widened, *_RESHAPES)[0], widened, spread, merged


def _repeat(old: Expr, new: Expr) -> Expr | None:
    steps = _source(old)
    types: list[Any] = [step and ranked_type(step) for step in steps]
    if not all(types) or [each.rank for each in types] != [4, 5, 5, 4] or (data := _source(new)[0]) is None:
        return None
    (batch, heads, *rest), times = types[0].dims, types[2].dims[2]
    wanted = [(batch, heads, 1, *rest), (batch, heads, times, *rest), (batch, heads * times, *rest)]
    is_known = isinstance(times, int) and times > 0 and ANY not in types[0].dims
    return (
        get_op("repeat")(data, repeats=times, axis=1)
        if is_known and [each.dims for each in types[1:]] == wanted
        else None
    )
