"""Relay's expressions. They are immutable, `==` on them is identity, and a node used twice runs once."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from types import MappingProxyType, NoneType
from typing import Any, Self

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.attrs import Attrs
from workbench.ir.dims import Dim
from workbench.ir.node import Term, binder, derived, hint, node, note
from workbench.ir.provenance import Provenance, Span, current_provenance
from workbench.ir.types import TensorType, Type, TypeVar
from workbench.numerics.dtypes import Array, array_digest, dtype_name, is_float, is_integer
from workbench.numerics.mapping import check_unchanged, mapped_file

_NO_ATTRS: Mapping[str, Any] = MappingProxyType({})


@node("relay.Syntax")
class Syntax(Term):
    """A term that knows where it came from."""

    provenance: Provenance | None = note(default_factory=current_provenance.get, kw_only=True)

    @property
    def span(self) -> Span | None:
        """Its location in the source text, or None."""
        return self.provenance.span if self.provenance else None

    @property
    def origin(self) -> tuple[str, ...]:
        """The names of the ONNX nodes behind this one."""
        return tuple(self.provenance.origin) if self.provenance else ()

    @property
    def scope(self) -> tuple[str, ...]:
        """The layer path that the model's exporter recorded."""
        return tuple(self.provenance.scope) if self.provenance else ()

    def __repr__(self) -> str:
        from workbench.ir.describe import describe

        return f"<{type(self).__name__} {describe(self)}>"


@node("relay.Expr")
class Expr(Syntax):
    """The base class of expressions. They are immutable, and `==` compares them by identity."""

    known_type: Type | None = derived(default=None, kw_only=True)
    """What inference last found, or None. A rewritten node keeps it until types are inferred again."""

    value_name: str | None = note(default_factory=NoneType, kw_only=True)
    """What the imported model calls this value: the name of an initializer, or of a node's output."""

    __array_ufunc__ = None  # So that `array + expr` builds a call rather than an array of them.
    __iter__ = None  # Indexing builds a projection, and would never stop.

    @property
    def checked_type(self) -> Type:
        """The inferred type. It is an error to ask before type inference."""
        if self.known_type is None:
            raise WorkbenchError(f"{self!r} has no type yet: run transform.InferType() and use its result")
        return self.known_type

    @property
    def has_identity(self) -> bool:
        return True

    def astext(self, show_meta_data: bool = True) -> str:
        """Relay text. The metadata section holds the tensor data."""
        from workbench.ir.printer import astext

        return astext(self, show_meta_data)

    def __str__(self) -> str:
        return self.astext(show_meta_data=False)

    def astype(self, dtype: str) -> "Expr":
        """A `cast` of this expression."""
        return _apply("cast", self, dtype=dtype)

    def __call__(self, *args: Any) -> "Call":
        return Call(self, [as_expr(arg) for arg in args])

    def __getitem__(self, index: int) -> "TupleGetItem":
        return TupleGetItem(self, index)

    def __neg__(self) -> "Expr":
        return _apply("negative", self)

    def __add__(self, other: Any) -> "Expr":
        return _apply("add", self, other)

    def __radd__(self, other: Any) -> "Expr":
        return _apply("add", other, self)

    def __sub__(self, other: Any) -> "Expr":
        return _apply("subtract", self, other)

    def __rsub__(self, other: Any) -> "Expr":
        return _apply("subtract", other, self)

    def __mul__(self, other: Any) -> "Expr":
        return _apply("multiply", self, other)

    def __rmul__(self, other: Any) -> "Expr":
        return _apply("multiply", other, self)

    def __truediv__(self, other: Any) -> "Expr":
        return _apply("divide", self, other)

    def __rtruediv__(self, other: Any) -> "Expr":
        return _apply("divide", other, self)

    def __lt__(self, other: Any) -> "Expr":
        return _apply("less", self, other)

    def __le__(self, other: Any) -> "Expr":
        return _apply("less_equal", self, other)

    def __gt__(self, other: Any) -> "Expr":
        return _apply("greater", self, other)

    def __ge__(self, other: Any) -> "Expr":
        return _apply("greater_equal", self, other)


def _apply(name: str, *args: Any, **attrs: Any) -> Expr:
    from workbench.ir.op import get_op

    return get_op(name)(*args, **attrs)


class Atom(Expr):
    """An expression with no children and nothing to evaluate. Sharing one has no meaning."""

    @property
    def has_identity(self) -> bool:
        return False


@node("relay.Var")
class Var(Atom):
    """A local variable. It is identified by the object; its name is only a hint for printing."""

    name_hint: str = hint()
    type_annotation: Type | None = None

    is_variable = True


@node("relay.GlobalVar")
class GlobalVar(Atom):
    """A reference to a global function. Two with the same name refer to the same function."""

    name_hint: str


@node("relay.Constant")
class Constant(Atom):
    """A tensor. It holds its own read-only copy, unless it is given an array that is read-only already."""

    data: Array

    def __post_init__(self) -> None:
        data = self.data
        if type(data) is not np.ndarray or data.flags.writeable or not data.flags.c_contiguous:
            data = np.array(data, order="C")
            data.flags.writeable = False
            object.__setattr__(self, "data", data)
        is_number = data.ndim == 0 and data.dtype.kind in "biuf"
        type_ = _number_type(data.dtype, data.tobytes()) if is_number else TensorType.of(data, with_value=True)
        object.__setattr__(self, "known_type", type_)
        if data.base is not None and mapped_file(data):
            vars(self)["_mapped_data"] = vars(self).pop("data")

    @cached_property
    def digest(self) -> tuple[str, tuple[int, ...], bytes]:
        """Equal for two constants just when they are equal bit for bit."""
        return array_digest(self.data)

    def equality_token(self) -> object:
        return self.digest


@lru_cache(maxsize=4096)
def _number_type(dtype: np.dtype[Any], bits: bytes) -> TensorType:
    """Equal numbers share one type object, so that inference sees their calls as repeats."""
    return TensorType.of(np.frombuffer(bits, dtype).reshape(()), with_value=True)


class _MappedData:
    """`Constant.data` where the constant itself has none, since it lies in a file that may have changed."""

    def __get__(self, constant: Constant | None, owner: type) -> Any:
        if constant is None:
            return self
        check_unchanged([data := vars(constant)["_mapped_data"]])
        return data


Constant.data = _MappedData()  # type: ignore[assignment]


@node("relay.MissingConstant")
class MissingConstant(Atom):
    """`meta[relay.Constant][index]` in a dump that left the data out. It types and draws, but cannot run."""

    index: int
    type_annotation: Type | None = None


@node("relay.Tuple")
class Tuple(Expr):
    """A tuple of the values of `fields`."""

    fields: Sequence[Expr]

    @property
    def has_identity(self) -> bool:
        return bool(self.fields)


@node("relay.TupleGetItem")
class TupleGetItem(Expr):
    """Projection: field `index` of `tuple_value`."""

    tuple_value: Expr
    index: int

    @property
    def has_identity(self) -> bool:
        return False


@node("relay.Function")
class Function(Expr):
    """A function. A fused group of operators has `Primitive=1` among its `attrs`."""

    params: Sequence[Var] = binder()
    body: Expr
    ret_type: Type | None = None
    type_params: Sequence[TypeVar] = binder(default=())
    attrs: Mapping[str, Any] = None  # type: ignore[assignment]

    is_scope = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "type_params", self.type_params or ())
        object.__setattr__(self, "attrs", MappingProxyType(dict(self.attrs)) if self.attrs else _NO_ATTRS)
        super().__post_init__()
        if not all(isinstance(param, Var) for param in self.params):
            raise WorkbenchError("a function's parameters must be variables")

    @property
    def is_primitive(self) -> bool:
        return bool(self.attrs.get("Primitive"))

    def with_attr(self, name: str, value: Any) -> Self:
        """A copy of this function with one more attribute."""
        return self.replace(attrs={**self.attrs, name: value})


@node("relay.Call")
class Call(Expr):
    """Apply an operator, a constructor or a function. Inference fills in `type_args`."""

    op: Expr
    args: Sequence[Expr]
    attrs: Any = None
    type_args: Sequence[Type] = hint(default=())

    def __post_init__(self) -> None:
        if self.type_args is None:
            object.__setattr__(self, "type_args", ())
        super().__post_init__()
        # Every call of an operator holds that operator's own attributes, defaults filled in.
        attrs_class = getattr(self.op, "attrs_class", None)
        if attrs_class is not None and type(self.attrs) is not attrs_class:
            given = self.attrs.as_dict() if isinstance(self.attrs, Attrs) else self.attrs or {}
            object.__setattr__(self, "attrs", attrs_class.make(**given))

    @property
    def op_name(self) -> str | None:
        """The operator's name, or None if the callee is not an operator."""
        return self.op.global_key


@node("relay.Let")
class Let(Expr):
    """Bind `value` to `var` in `body`. A function value may refer to `var`."""

    var: Var = binder()
    value: Expr
    body: Expr

    is_scope = True

    def __post_init__(self) -> None:
        if not (isinstance(self.var, Var) and isinstance(self.value, Expr) and isinstance(self.body, Expr)):
            raise WorkbenchError("a Let takes a variable and two expressions")


@node("relay.If")
class If(Expr):
    """Evaluate one of two branches. `cond` is a boolean scalar."""

    cond: Expr
    true_branch: Expr
    false_branch: Expr


@node("relay.RefCreate")
class RefCreate(Expr):
    """Allocate a mutable reference cell that holds `value`."""

    value: Expr


@node("relay.RefRead")
class RefRead(Expr):
    """The value that the cell `ref` holds now."""

    ref: Expr


@node("relay.RefWrite")
class RefWrite(Expr):
    """Store `value` in the cell `ref`. The result is the empty tuple."""

    ref: Expr
    value: Expr


class TupleWrapper:
    """The results of an operator that has several, to index or unpack."""

    def __init__(self, tuple_value: Expr, size: int) -> None:
        self.tuple_value, self.size = tuple_value, size

    def astuple(self) -> Expr:
        """The call itself, whose value is the tuple."""
        return self.tuple_value

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> TupleGetItem:
        return TupleGetItem(self.tuple_value, range(self.size)[index])


def var(
    name_hint: str,
    type_annotation: Type | str | None = None,
    shape: Sequence[Dim | str | None] | None = None,
    dtype: str | None = None,
) -> Var:
    """A variable, typed by an annotation, by the name of a dtype, or by `shape` and `dtype`."""
    if type_annotation is not None and shape is not None:
        raise WorkbenchError(f"give {name_hint} either a type or a shape, not both")
    if isinstance(type_annotation, str):
        type_annotation = TensorType((), type_annotation)
    elif shape is not None:
        type_annotation = TensorType(shape, dtype or "float32")
    return Var(name_hint, type_annotation)


def const(value: Any, dtype: str | None = None) -> Constant:
    """A constant. As in Relay, Python's integers become int32 and its floats float32."""
    try:
        data = np.asarray(value, dtype=None if dtype is None else dtype_name(dtype))
        if dtype is None and data.dtype.kind == "U":
            raise ValueError("it is text; give the dtype 'str' to make a tensor of strings")
        if dtype is None and not isinstance(value, np.ndarray | np.generic):
            narrowed = data.astype({"i": "int32", "f": "float32"}.get(data.dtype.kind, data.dtype))
            data = narrowed if data.dtype.kind == "f" or np.array_equal(narrowed, data) else data
    except (ValueError, TypeError, OverflowError) as error:
        raise WorkbenchError(f"cannot make a constant of this {type(value).__name__}: {error}") from error
    return Constant(data)


def as_expr(value: Any, beside: Sequence[Any] = ()) -> Expr:
    """An expression for a Python operand. A bare number takes the dtype of an expression `beside` it, if known."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, TupleWrapper):
        return value.astuple()
    if isinstance(value, list | tuple) and any(isinstance(item, Expr) for item in value):
        return Tuple([as_expr(item) for item in value])
    if type(value) in (int, float):
        for other in beside:
            known = getattr(other, "known_type", None) or getattr(other, "type_annotation", None)
            if isinstance(known, TensorType) and (
                is_float(known.dtype) or (type(value) is int and is_integer(known.dtype))
            ):
                return const(value, known.dtype)
    return const(value)
