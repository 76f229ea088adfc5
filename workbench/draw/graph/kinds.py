"""Sorting nodes into a few kinds, each with its own colour."""

from functools import cache
from typing import NamedTuple

from workbench.ir import Call, Constructor, Expr, Fusion, If, Match, Op, RefCreate, RefRead, RefWrite


class Kind(NamedTuple):
    name: str
    tone: str


STRUCTURE = Kind("structure", "grey")
SHAPE = Kind("shape", "grey")
ELEMENTWISE = Kind("elementwise", "amber")
ACTIVATION = Kind("activation", "orange")
REDUCTION = Kind("pool, reduce", "green")
NORMALISATION = Kind("normalise", "teal")
LINEAR = Kind("conv, matmul", "blue")
CONTROL = Kind("control", "purple")
DATA = Kind("data type", "teal")
EFFECT = Kind("reference", "pink")
OPAQUE = Kind("opaque", "pink")

_BY_IMPORTANCE = (STRUCTURE, SHAPE, ELEMENTWISE, ACTIVATION, REDUCTION, NORMALISATION, LINEAR)
_BY_WORD = (
    (("softmax", "relu", "gelu", "sigmoid", "tanh", "clip", "swish", "elu"), ACTIVATION),
    (("norm", "lrn"), NORMALISATION),
    (("pool",), REDUCTION),
    (("conv", "dense", "matmul", "einsum", "gemm"), LINEAR),
    (("expand_dims", "cast", "copy", "zeros", "ones", "full"), SHAPE),
    (("opaque",), OPAQUE),
)
_BY_FUSION = {Fusion.ELEMENTWISE: ELEMENTWISE, Fusion.BROADCAST: ELEMENTWISE, Fusion.REDUCE: REDUCTION}


def kind_of(node: Expr) -> Kind:
    if isinstance(node, Call) and isinstance(node.op, Op):
        return _kind_of_operator(node.op.name.lower(), node.op.fusion)
    if isinstance(node, Call):
        return DATA if isinstance(node.op, Constructor) else CONTROL
    if isinstance(node, If | Match):
        return CONTROL
    return EFFECT if isinstance(node, RefCreate | RefRead | RefWrite) else STRUCTURE


@cache
def _kind_of_operator(name: str, fusion: Fusion) -> Kind:
    named = (kind for words, kind in _BY_WORD if any(word in name for word in words))
    return next(named, _BY_FUSION.get(fusion, SHAPE))


def importance(node: Expr) -> int:
    """Of several nodes, the most important one stands for them all."""
    kind = kind_of(node)
    return _BY_IMPORTANCE.index(kind) if kind in _BY_IMPORTANCE else len(_BY_IMPORTANCE)
