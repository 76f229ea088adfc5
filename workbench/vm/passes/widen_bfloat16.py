"""Let the kernels run a bfloat16 program, in float32 that is rounded wherever the program rounds."""

from typing import Any

import numpy as np

from workbench.ir import (
    Call,
    Constant,
    Expr,
    Function,
    IRModule,
    TensorType,
    Tuple,
    TupleGetItem,
    TupleType,
    get_op,
    leaf_types,
)
from workbench.op import packed
from workbench.transform.manager import FunctionPass, PassContext
from workbench.vm.kernels.operators import LOWERINGS
from workbench.vm.passes.kinds import rewrite_unfused

_SELECTING = ("take", "where", "concatenate", "split", "maximum", "minimum", "max", "min", "negative", "nn.relu")


class WidenBfloat16(FunctionPass):
    """Each operator on bfloat16 becomes the same on float32, followed by `packed.round_bfloat16`.

    A cast is left only where a value enters or leaves a stretch of such operators.
    """

    def transform_function(self, function: Function, module: IRModule, context: PassContext) -> Function:
        return rewrite_unfused(function, ["bfloat16"], _Widener().convert)


def _is_narrow(type_: Any) -> bool:
    return isinstance(type_, TensorType) and type_.dtype == "bfloat16"


class _Widener:
    """Each converted call is wrapped in a cast that restores it. Its users look through that."""

    def __init__(self) -> None:
        self._wide: dict[Expr, Expr] = {}
        self._results: set[Expr] = set()  # The tuples that stand for calls with several.

    def convert(self, old: Any, new: Any) -> Any:
        if isinstance(new, TupleGetItem) and isinstance(new.tuple_value, Tuple) and new.tuple_value in self._results:
            return new.tuple_value.fields[new.index]
        if not (isinstance(old, Call) and old.op_name in LOWERINGS):
            return new
        if not any(map(_is_narrow, leaf_types(each.checked_type for each in (old, *old.args)))):
            return new
        arguments = [self._widened(each, typed.checked_type) for each, typed in zip(new.args, old.args, strict=True)]
        attrs = old.attrs.as_dict()
        attrs |= {key: "float32" for key in ("dtype", "out_dtype") if attrs.get(key) == "bfloat16"}
        result = Call(old.op, arguments, attrs)
        is_exact = bool(get_op(old.op_name).definition.options.get("moves_data")) or old.op_name in _SELECTING
        if not isinstance(old.checked_type, TupleType):
            return self._restored(result, old.checked_type, is_exact)
        types = enumerate(old.checked_type.fields)
        fields = Tuple([self._restored(TupleGetItem(result, index), type_, is_exact) for index, type_ in types])
        self._results.add(fields)
        return fields

    def _widened(self, expr: Any, type_: Any) -> Expr:
        if isinstance(type_, TupleType):
            fields = (
                expr.fields if isinstance(expr, Tuple) else [TupleGetItem(expr, at) for at in range(len(type_.fields))]
            )
            return Tuple(list(map(self._widened, fields, type_.fields)))
        if _is_narrow(type_) and expr not in self._wide:
            is_known = isinstance(expr, Constant)
            self._wide[expr] = Constant(_as_float32(expr.data)) if is_known else get_op("cast")(expr, dtype="float32")
        return self._wide.get(expr, expr)

    def _restored(self, wide: Expr, type_: Any, is_exact: bool) -> Expr:
        if not _is_narrow(type_):
            return wide
        wide = wide if is_exact else packed.round_bfloat16(wide)
        restored = get_op("cast")(wide, dtype="bfloat16")
        self._wide[restored] = wide
        return restored


def _as_float32(array: Any) -> Any:
    """Read-only, so that a constant need not copy it."""
    wide = array.astype(np.float32)
    wide.flags.writeable = False
    return wide
