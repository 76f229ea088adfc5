"""What a fused operator computes over the real numbers, declared beside it. The prover reads that, and no pass does.

Unlike an `expansion`, a formula may round otherwise than the operator, or overflow where it does not.
"""

from collections.abc import Callable

from workbench.ir import Expr
from workbench.numerics.dtypes import working_dtype
from workbench.op.expansion import cast, type_of

Formula = Callable[..., Expr | tuple[Expr, ...]]
FORMULAS: dict[str, Formula] = {}


def formula(name: str) -> Callable[[Formula], Formula]:
    """The decorated function takes the operator's typed inputs and its attributes. It may raise `NotKnownYet`."""
    return lambda fn: FORMULAS.setdefault(name, fn)


def widened(tensor: Expr) -> Expr:
    """`tensor`, cast to its working dtype: float32 if it is a narrower float."""
    return cast(tensor, working_dtype(type_of(tensor).dtype))


def rounded_like(result: Expr, data: Expr) -> Expr:
    """`result`, cast back to the dtype of `data`."""
    return cast(result, type_of(data).dtype)
