"""All that the importer needs of PyTorch's private interface: fake tensors, dispatch, schemas and decompositions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch

from workbench.errors import FormatError

TESTED_VERSION = "2.13"


def moved(what: str, error: BaseException) -> str:
    return (
        f"{what} relies on private parts of PyTorch {TESTED_VERSION}, which have moved in {torch.__version__} "
        f'({type(error).__name__}: {error}); install a version that has them: pip install "torch=={TESTED_VERSION}.*"'
    )


try:
    from torch._decomp import decomposition_table
    from torch._dispatch.python import enable_python_dispatcher
    from torch._dynamo.source import ConstantSource
    from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
    from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
    from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
    from torch.utils._pytree import tree_leaves, tree_map
except ImportError as error:
    raise FormatError(moved("importing a PyTorch program", error)) from error

__all__ = ["FakeTensor", "HigherOrderOperator", "OpOverload", "OpOverloadPacket", "tree_leaves", "tree_map"]

real_tensors = _disable_current_modes


def fake_mode() -> Any:
    return FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True, allow_fallback_kernels=False)


def new_size(mode: Any, name: str, example: int) -> Any:
    """A `SymInt` of its own. PyTorch would take an example of 0 or 1 for a constant."""
    example, source = max(example, 2), ConstantSource(name)
    symbol = mode.shape_env.create_symbol(example, source, DimDynamic.DYNAMIC)
    return mode.shape_env.create_symintnode(symbol, hint=example, source=source)


def unknown_size(mode: Any) -> Any:
    size = mode.shape_env.create_unbacked_symint()
    torch._check(size >= 0)
    return size


def assume(condition: Any) -> None:
    torch._check(condition)


def formula(number: Any) -> Any:
    """The SymPy expression of a symbolic number, and any other number itself."""
    if not isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        return number
    expr = number.node.expr
    return int(expr) if expr.is_Integer else expr


def example_of(number: Any) -> int:
    return int(number if isinstance(number, int) else number.node.hint or 2)


def size_range(size: Any) -> tuple[int, int | None]:
    bounds = size.node.shape_env.bound_sympy(size.node.expr)
    return int(bounds.lower) if bounds.lower.is_Integer else 0, int(bounds.upper) if bounds.upper.is_Integer else None


def shares_memory(left: Any, right: Any) -> bool:
    return bool(left.untyped_storage()._cdata == right.untyped_storage()._cdata)


@contextmanager
def intercepting(handler: Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]) -> Iterator[None]:
    """Every call of an operator goes to `handler`, in which operators act as usual."""
    with _Interceptor(handler):
        yield


class _Interceptor(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, handler: Callable[..., Any]) -> None:
        super().__init__()
        self.handler = handler

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.handler(op, args, kwargs or {})


def run_fake(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Eager's own kernels say best which results are views, but some of them take no symbolic sizes."""
    try:
        return op(*args, **kwargs)
    except RuntimeError:
        with enable_python_dispatcher():
            return op(*args, **kwargs)


def operator_name(op: Any) -> tuple[str, str, str]:
    """Its namespace, name and overload."""
    return op.namespace, op._schema.name.partition("::")[2], op._overloadname


def is_dispatched(op: Any) -> bool:
    """False of TorchScript's built-ins, some of which write files or call Python."""
    return bool(torch._C._dispatch_has_kernel(op.name()))


def bound_arguments(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """One for each parameter of its schema, defaults filled in."""
    return [*args, *(kwargs.get(each.name, each.default_value) for each in op._schema.arguments[len(args) :])]


@cache
def written_positions(op: Any) -> list[int]:
    return [index for index, each in enumerate(op._schema.arguments) if each.alias_info and each.alias_info.is_write]


def returns_view(op: Any) -> bool:
    return any(each.alias_info for each in op._schema.returns)


@cache
def functional_form(op: Any) -> Any:
    """`add` for `add_`. None if there is no such operator."""
    namespace, name, _ = operator_name(op)
    plain = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    wanted = [(str(each.type), each.kwarg_only) for each in op._schema.arguments]
    for candidate in (plain, f"{plain}_functional") if plain != name and written_positions(op) == [0] else ():
        packet = getattr(getattr(torch.ops, namespace), candidate, None)
        for other in (getattr(packet, overload) for overload in (packet.overloads() if packet else ())):
            found = [(str(each.type), each.kwarg_only) for each in other._schema.arguments]
            if found == wanted and not written_positions(other) and is_dispatched(other):
                return other
    return None


def composite_forms(op: Any) -> list[Callable[..., Any]]:
    """How eager PyTorch runs this operator, if that is by calling others, and then its twin for symbolic sizes."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    is_composite = is_dispatched(op) and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)
    return [*([partial(op._op_dk, key)] if is_composite else ()), *filter(None, [op.py_kernels.get(key)])]


def decomposition(op: Any) -> Callable[..., Any] | None:
    found: Callable[..., Any] | None = decomposition_table.get(op)
    return found
