"""Checking what a caller passes against a function's parameters. Every executor starts here."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workbench.errors import ExecutionError, WorkbenchError
from workbench.interpreter.checks import Claim, check_claims
from workbench.interpreter.values import ConstructorValue, Value
from workbench.ir import (
    UNKNOWN_DTYPE,
    Array,
    Function,
    IRModule,
    OpaqueType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeVar,
    substitute_types,
)
from workbench.numerics.dtypes import is_float, is_integer

Inputs = Sequence[Any] | Mapping[str, Any]


def bind_arguments(module: IRModule, function: Function, inputs: Inputs) -> list[Value]:
    """The inputs of a typed function, by position or by name, as values in the order of its parameters.

    Python numbers and lists take the parameter's dtype if they fit it. So do arrays of its kind but of another width.
    """
    checker = _Checker(module)
    given = order_arguments([param.name_hint for param in function.params], inputs)
    values = [
        checker.check(value, param.checked_type, param.name_hint)
        for param, value in zip(function.params, given, strict=True)
    ]
    check_claims(checker.claims, checker.arrays)
    return values


def order_arguments(names: Sequence[str], inputs: Inputs) -> list[Any]:
    expected = f"the inputs are: {', '.join(names) or 'none'}"
    if isinstance(inputs, Mapping):
        for name in inputs:
            if name not in names:
                raise ExecutionError(f"there is no input named {name}; {expected}")
        for name in names:
            if name not in inputs:
                raise ExecutionError(f"the input {name} is missing; {expected}")
        return [inputs[name] for name in names]
    if not isinstance(inputs, list | tuple):
        raise ExecutionError(
            f"pass the inputs as a list, or as a dict by name, not as {type(inputs).__name__}; {expected}"
        )
    if len(inputs) != len(names):
        raise ExecutionError(f"{len(inputs)} inputs were given for {len(names)} parameters; {expected}")
    return list(inputs)


class _Checker:
    def __init__(self, module: IRModule) -> None:
        self._module = module
        self.claims: list[Claim] = []
        self.arrays: list[Array] = []  # Those of dynamic shape, whose named sizes must agree.
        self._field_types: dict[tuple[str, Type], list[Type]] = {}

    def check(self, root: Any, root_type: Type, name: str) -> Value:
        """Without recursion, since a list may be long: first check downwards, then rebuild upwards."""
        rows: list[tuple[Any, Type]] = [(root, root_type)]
        spans: list[range | None] = []
        for value, type_ in rows:
            fields = self._fields(value, type_, name)
            spans.append(None if fields is None else range(len(rows), len(rows) + len(fields)))
            rows += fields or ()
        built: list[Value] = [None] * len(rows)
        for index in reversed(range(len(rows))):
            (value, type_), span = rows[index], spans[index]
            if span is None:
                built[index] = value if isinstance(type_, OpaqueType) else self._tensor(value, type_, name)
            else:
                parts = tuple(built[each] for each in span)
                built[index] = (
                    ConstructorValue(value.constructor, parts) if isinstance(value, ConstructorValue) else parts
                )
        return built[0]

    def _fields(self, value: Any, type_: Type, name: str) -> list[tuple[Any, Type]] | None:
        if isinstance(type_, TensorType | OpaqueType):
            return None
        if isinstance(type_, TypeVar):
            parts = value.fields if isinstance(value, ConstructorValue) else value
            return [(part, type_) for part in parts] if isinstance(parts, tuple) else None
        if isinstance(type_, TupleType) and isinstance(value, tuple | list) and len(value) == len(type_.fields):
            return list(zip(value, type_.fields, strict=True))
        if (
            isinstance(type_, TypeCall)
            and isinstance(value, ConstructorValue)
            and value.constructor.belong_to == type_.func
        ):
            key = (value.constructor.name_hint, type_)
            if key not in self._field_types:
                arguments = dict(zip(self._module[value.constructor.belong_to].type_vars, type_.args, strict=True))
                self._field_types[key] = [
                    substitute_types(each, arguments) for each in self._module.constructor(key[0]).inputs
                ]
            if len(value.fields) == len(self._field_types[key]):
                return list(zip(value.fields, self._field_types[key], strict=True))
        shown = repr(value) if isinstance(value, ConstructorValue) else f"this {type(value).__name__}"
        raise ExecutionError(f"the input {name} needs a value of type {type_}, not {shown}")

    def _tensor(self, value: Any, type_: Type, name: str) -> Array:
        wanted = type_ if isinstance(type_, TensorType) else TensorType(None, UNKNOWN_DTYPE)
        try:
            array = _as_array(value, wanted.dtype)
            given = TensorType.of(array)
        except (WorkbenchError, ValueError, TypeError, OverflowError):
            raise ExecutionError(
                f"the input {name} must be {wanted}, and this {type(value).__name__} is not one"
            ) from None
        if not wanted.admits(array):
            is_too_wide = given.dtype != wanted.dtype and _is_same_kind(array, wanted.dtype)
            reason = f": its values do not fit in {wanted.dtype}" if is_too_wide else ""
            raise ExecutionError(f"the input {name} must be {wanted}, not {given}{reason}")
        if wanted.shape != array.shape:
            self.claims.append(Claim(f"the input {name}", wanted))
            self.arrays.append(array)
        return array


def _is_same_kind(array: Array, dtype: str) -> bool:
    return any(is_kind(array.dtype) and is_kind(dtype) for is_kind in (is_float, is_integer))


def _as_array(value: Any, dtype: str) -> Array:
    """In `dtype` if it fits, which for a float means that it may be rounded but does not overflow."""
    array = np.asarray(value)
    if dtype == "str" and all(isinstance(item, str) for item in array.flat):  # As ONNX Runtime holds them, too.
        return array.astype(str)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if dtype == UNKNOWN_DTYPE or array.dtype == dtype:
        return array
    is_python = isinstance(value, int | float | list | tuple) and not isinstance(value, np.generic)
    if not (_is_same_kind(array, dtype) or (is_python and array.dtype.kind in "biuf")):
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        kept = np.isfinite(converted) == np.isfinite(array) if is_float(dtype) else converted == array
    return converted if kept.all() else array
