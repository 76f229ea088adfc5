"""One call of a PyTorch operator as expressions: by a converter, by its decomposition, or as an opaque call."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from workbench.errors import FormatError, WorkbenchError
from workbench.formats.onnx.converters.build import Unsupported, cast, item, reshaped
from workbench.formats.torch import private
from workbench.formats.torch.converters import AtenConverter, FakeCall, find_converter
from workbench.formats.torch.decompositions import own_decomposition
from workbench.formats.torch.memory import Memory, StridedLayout
from workbench.formats.torch.opaque import RESULTS, opaque_call
from workbench.formats.torch.schemas import bound_arguments, functional_form, returns_view, written_positions
from workbench.formats.torch.sizes import SYMBOLIC, Sizes
from workbench.formats.torch.tensors import dtype_name, is_plain
from workbench.ir import Expr, TensorType

aten = torch.ops.aten
Arguments = Sequence[Any]
Keywords = Mapping[str, Any]
_DEEPEST_RECURSION = 3
_CHECKS = ("_assert", "_functional_assert", "sym_constrain_range", "_print", "_record_function")


def tensors_in(value: Any) -> list[Any]:
    return [each for each in private.tree_leaves(value) if isinstance(each, torch.Tensor)]


class Operators:
    """Runs operators on fake tensors, and keeps the expression of each result in `memory`."""

    def __init__(self, adopt: Callable[[Any], Any]) -> None:
        self.sizes = Sizes()
        self.memory = Memory(self.sizes)
        self._adopt = adopt
        self._decomposing: list[Any] = []
        self._opaque_calls = 0

    def operand(self, value: Any) -> Any:
        """An argument as a converter takes it: an expression for a tensor or a symbolic number."""
        if isinstance(value, torch.Tensor):
            return self.memory.read(value)
        if isinstance(value, list | tuple):
            return list(map(self.operand, value))
        return self.sizes.operand(value) if isinstance(value, SYMBOLIC) else value

    def apply(self, op: Any, args: Arguments, kwargs: Keywords) -> Any:
        namespace, name, _ = private.operator_name(op)
        if namespace in ("aten", "profiler") and name.startswith(_CHECKS):
            return private.assume(args[0]) if name == "_assert_scalar" else None
        if namespace == "prim" or (namespace == "aten" and name.startswith("sym_")):
            return op(*args, **kwargs)  # They ask about a tensor's shape or device.
        args, kwargs = private.tree_map(self._adopt, (args, kwargs))
        if "device" in kwargs:
            kwargs = {**kwargs, "device": torch.device("cpu")}
        if functional := functional_form(op):
            return self._in_place(op, args[0], self.apply(functional, args, kwargs))
        if own := own_decomposition(op):
            with private.Interceptor(self.apply):
                if (result := own(*bound_arguments(op, args, kwargs))) is not NotImplemented:
                    return result
        if name in ("item", "_local_scalar_dense"):
            self.sizes.learn(number := aten._local_scalar_dense(args[0]), self._number(args[0]))
            return number
        if name == "as_strided":
            self.memory.define_strided(view := op(*args, **kwargs), args[0])
            return view
        if all(map(is_plain, tensors_in((args, kwargs)))):
            for way in (self._converted, self._decomposed):
                with suppress(Unsupported):
                    return way(op, args, kwargs)
        return self.opaque(op, args, kwargs, _run_fake(op, args, kwargs))

    def _number(self, tensor: Any) -> Expr:
        dtype = "float64" if tensor.is_floating_point() else "bool" if tensor.dtype is torch.bool else "int64"
        return cast(reshaped(self.memory.read(tensor)), dtype)

    def _in_place(self, op: Any, target: Any, result: Any) -> Any:
        if torch.Tag.inplace_view in op.tags:  # Such as `unsqueeze_`, which changes the tensor and not its memory.
            if result is not target:
                target.as_strided_(result.shape, result.stride(), result.storage_offset())
                self.memory.alias(target, result)
            return target
        if not torch.can_cast(result.dtype, target.dtype) or result.dim() != target.dim():
            raise RuntimeError(f"{op} cannot write a {result.dtype} of shape {tuple(result.shape)} to its argument")
        value = self.memory.read(result)
        self.memory.write(target, value if result.dtype == target.dtype else cast(value, dtype_name(target.dtype)))
        return target

    def _converted(self, op: Any, args: Arguments, kwargs: Keywords) -> Any:
        if (converter := find_converter(*private.operator_name(op))) is None or written_positions(op):
            raise Unsupported
        bound = bound_arguments(op, args, kwargs)
        result = converter.fake(*bound) if converter.fake else _run_fake(op, args, kwargs)
        results, source = tensors_in(result), bound[0] if bound and isinstance(bound[0], torch.Tensor) else None
        if not results or not all(map(is_plain, results)):
            raise Unsupported
        is_view = source is not None and private.shares_memory(results[0], source)
        if is_view and len(results) == 1 and StridedLayout.of(results[0]).formulas == StridedLayout.of(source).formulas:
            self.memory.alias(results[0], source)
            return result
        convert = partial(_convert, converter, FakeCall(results, bound, self.sizes.operand))
        operands = self.operand(bound)
        values = convert(operands)
        if len(values) != len(results):
            raise Unsupported
        values = [_conformed(*pair) for pair in zip(values, results, strict=True)]
        for index, (tensor, value) in enumerate(zip(results, values, strict=True)):
            self.sizes.learn_shape(tensor, value)
            if is_view:
                step = partial(lambda index, base: convert([base, *operands[1:]])[index], index)
                self.memory.define_view(tensor, self.memory.cell(source), value, step, tensor.dtype == bound[0].dtype)
            else:
                self.memory.define(tensor, value)
        return result

    def _decomposed(self, op: Any, args: Arguments, kwargs: Keywords) -> Any:
        """A decomposition is of no use if any of it is opaque: PyTorch's own kernel is the better thing to run."""
        if self._decomposing.count(op) > _DEEPEST_RECURSION:
            raise Unsupported
        composites = private.composite_forms(op)
        count, writes = self._opaque_calls, len(self.memory.writes)
        for form in filter(None, (*composites, private.decomposition_table.get(op))):
            self._decomposing.append(op)
            try:
                with private.Interceptor(self.apply):
                    result = form(*args, **kwargs)
                if result is not NotImplemented and count == self._opaque_calls:
                    is_own = form in composites or returns_view(op) or written_positions(op)
                    return result if is_own else self._as_results_of(_run_fake(op, args, kwargs), result)
                if form in composites and len(self.memory.writes) > writes:  # Its schema may not admit to them.
                    return result
            except Exception:  # If the call itself is wrong, running it on fake tensors says so.
                pass
            finally:
                self._decomposing.pop()
            self._opaque_calls = count
            self.memory.undo(writes)
        raise Unsupported

    def _as_results_of(self, real: Any, decomposed: Any) -> Any:
        """A decomposition may give a view, or other strides, where the operator gives new memory."""
        for tensor, part in zip(tensors_in(real), tensors_in(decomposed), strict=True):
            value = self.memory.read(self._adopt(part))
            is_stand_in = list(map(private.formula, tensor.shape)) == [0]  # For a result that it does not compute.
            self.memory.define(tensor, value if is_stand_in else _conformed(value, tensor))
        return real

    def opaque(self, op: Any, args: Arguments, kwargs: Keywords, result: Any) -> Any:
        self._opaque_calls += 1
        is_operator = isinstance(op, private.OpOverload)
        bound = bound_arguments(op, args, kwargs) if is_operator else []
        if is_operator and torch.Tag.inplace_view in op.tags:
            raise FormatError("it changes which memory a tensor refers to")
        written = tensors_in([bound[index] for index in written_positions(op)]) if is_operator else []
        leaves = [each for each in private.tree_leaves(result) if isinstance(each, RESULTS)]
        made = opaque_call(op, args, kwargs, leaves, written, self.operand)
        for index, tensor in enumerate(written, len(leaves)):
            self.memory.write(tensor, item(made, index))
        for index, leaf in enumerate(leaves):
            value = item(made, index)
            if not isinstance(leaf, torch.Tensor):
                self.sizes.learn(leaf, value)
            elif is_operator and self.memory.knows(leaf):
                continue
            elif is_operator and returns_view(op) and private.shares_memory(leaf, args[0]):
                step = partial(_of_first_argument, made, index)
                self.memory.define_view(leaf, self.memory.cell(args[0]), value, step, moves_only=False)
            else:
                self.memory.define(leaf, value)
            if isinstance(leaf, torch.Tensor) and is_plain(leaf):
                self.sizes.learn_shape(leaf, value)
        return result


def _run_fake(op: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Eager's own kernels say best which results are views, but some of them take no symbolic sizes."""
    try:
        return op(*args, **kwargs)
    except RuntimeError:
        with private.enable_python_dispatcher():
            return op(*args, **kwargs)


def _of_first_argument(made: Any, index: int, first: Expr) -> Expr:
    return item(made.replace(args=[first, *made.args[1:]]), index)


def _convert(converter: AtenConverter, result: FakeCall, operands: Sequence[Any]) -> list[Expr]:
    try:
        with np.errstate(all="ignore"):
            made = converter.convert(result, operands)
    except WorkbenchError as error:  # Our operator takes less than PyTorch's.
        raise Unsupported from error
    return [made] if isinstance(made, Expr) else list(made)


def _conformed(value: Expr, tensor: Any) -> Expr:
    """`value` in the dtype that PyTorch gives. A different shape means that the converter does not cover this call."""
    found, sizes = value.checked_type, list(map(private.formula, tensor.shape))
    if not isinstance(found, TensorType) or found.shape is None or found.rank != len(sizes):
        raise Unsupported
    if any(
        type(ours) is type(theirs) is int and ours != theirs for ours, theirs in zip(found.dims, sizes, strict=True)
    ):
        raise Unsupported
    return cast(value, dtype_name(tensor.dtype))
