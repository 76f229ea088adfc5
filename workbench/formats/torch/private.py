"""Every use of a private or experimental PyTorch name. A new PyTorch version should need changes only here.

This file only gives access. tests/torch/test_private.py fails if any other file uses such a name.
"""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from workbench.errors import FormatError

TESTED_VERSION = "2.13"


def moved(what: str, error: BaseException) -> str:
    """The message for a PyTorch whose private names are not where they were."""
    return (
        f"{what} relies on private parts of PyTorch {TESTED_VERSION}, which have moved in {torch.__version__} "
        f'({type(error).__name__}: {error}); install a version that has them: pip install "torch=={TESTED_VERSION}.*"'
    )


try:
    from torch import _check as assume
    from torch._C import DispatchKey, _dispatch_has_kernel, _dispatch_has_kernel_for_dispatch_key
    from torch._decomp import decomposition_table
    from torch._dispatch.python import enable_python_dispatcher
    from torch._dynamo.source import ConstantSource
    from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
    from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._python_dispatch import _disable_current_modes as real_tensors
    from torch.utils._pytree import tree_leaves, tree_map

    for _name in ("_schema", "_overloadname", "_op_dk", "py_kernels"):
        getattr(torch.ops.aten.neg.default, _name)
    getattr(torch.UntypedStorage, "_cdata")  # noqa: B009
except (ImportError, AttributeError) as error:
    raise FormatError(moved("importing a PyTorch program", error)) from error

__all__ = [
    "FakeTensor",
    "FakeTensorMode",
    "HigherOrderOperator",
    "OpOverload",
    "OpOverloadPacket",
    "assume",
    "decomposition_table",
    "enable_python_dispatcher",
    "real_tensors",
    "tree_leaves",
    "tree_map",
]

GUARDS_MODULE = "_guards_fn"
"""The submodule in which `ExportedProgram.module()` checks its inputs."""
UNBACKED_BINDINGS = "unbacked_bindings"
"""The key in a node's `meta` for the data-dependent sizes that it defines."""


# Fake tensors and symbolic sizes.


def fake_mode() -> Any:
    return FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True, allow_fallback_kernels=False)


def as_fake(mode: Any, tensor: Any) -> Any:
    return mode.from_tensor(tensor, static_shapes=True)


def new_size(mode: Any, name: str, example: int) -> Any:
    """A new `SymInt`. PyTorch would take an example of 0 or 1 for a constant."""
    example, source = max(example, 2), ConstantSource(name)
    symbol = mode.shape_env.create_symbol(example, source, DimDynamic.DYNAMIC)
    return mode.shape_env.create_symintnode(symbol, hint=example, source=source)


def unknown_size(mode: Any) -> Any:
    """A new `SymInt` whose value depends on data."""
    size = mode.shape_env.create_unbacked_symint()
    assume(size >= 0)
    return size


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


# Operators and their dispatch.


class Interceptor(TorchDispatchMode):  # type: ignore[misc]
    """In a `with` block, every operator call goes to `handler`. Inside `handler`, operators act as usual."""

    supports_higher_order_operators = True

    def __init__(self, handler: Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]) -> None:
        super().__init__()
        self.handler = handler

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.handler(op, args, kwargs or {})


def schema(op: Any) -> Any:
    return op._schema


def operator_name(op: Any) -> tuple[str, str, str]:
    """Its namespace, name and overload."""
    return op.namespace, op._schema.name.partition("::")[2], op._overloadname


def is_dispatched(op: Any) -> bool:
    """False for TorchScript's built-ins, some of which write files or call Python."""
    return bool(_dispatch_has_kernel(op.name()))


def composite_forms(op: Any) -> list[Callable[..., Any]]:
    """The operator's CompositeImplicitAutograd kernels: the one that eager runs, then the one for symbolic sizes."""
    key = DispatchKey.CompositeImplicitAutograd
    is_composite = is_dispatched(op) and _dispatch_has_kernel_for_dispatch_key(op.name(), key)
    return [*([partial(op._op_dk, key)] if is_composite else ()), *filter(None, [op.py_kernels.get(key)])]


# Inductor. It is slow to import, and the importer must work even where these have moved, so they are found on use.

LIST_OPTIONS = "torch._inductor.list_options()"
_PASSES = "torch._inductor.fx_passes"
_INDUCTOR = {
    "config": "torch._inductor.config:",
    "functorch_config": "torch._functorch.config:",
    "tracing": "torch._guards:tracing",
    "TracingContext": "torch._guards:TracingContext",
    "set_fake_mode": "torch._inductor.virtualized:V.set_fake_mode",
    "compile_fx": "torch._inductor.compile_fx:compile_fx",
    "fake_tensor_prop": "torch._inductor.compile_fx:fake_tensor_prop",
    "view_to_reshape": "torch._inductor.compile_fx:view_to_reshape",
    "joint_passes": "torch._inductor.compile_fx:_recursive_joint_graph_passes",
    "post_grad_passes": "torch._inductor.compile_fx:_recursive_post_grad_passes",
    "apply_gm_pass": "torch.fx.passes.graph_transform_observer:GraphTransformObserver.apply_gm_pass",
    "apply_graph_pass": "torch.fx.passes.graph_transform_observer:GraphTransformObserver.apply_graph_pass",
    "apply_patterns": "torch._inductor.pattern_matcher:PatternMatcherPass.apply",
    "apply_lowering": "torch._inductor.pattern_matcher:LoweringPatternEntry.apply",
    "register_joint_patterns": f"{_PASSES}.joint_graph:lazy_init",
    "early_patterns": f"{_PASSES}.joint_graph:early_patterns",
    "random_patterns": f"{_PASSES}.replace_random:patterns",
    "channels_last": "torch._inductor.freezing:convert_conv_weights_to_channels_last",
    "freeze": "torch._inductor.freezing:freeze",
    "cse": "torch._inductor.freezing:fx_graph_cse",
    "constant_fold": "torch._inductor.freezing:constant_fold",
    "freezing_patterns": f"{_PASSES}.freezing_patterns:pass_patterns",
    "binary_folding": f"{_PASSES}.freezing_patterns:binary_folding_pass",
    "end_binary_folding": f"{_PASSES}.binary_folding:recover_original_precision_folded_computation_ops",
}


def inductor() -> Any:
    """The parts of Inductor in the table above, as attributes. Raises if one has moved."""
    return SimpleNamespace(**{name: pkgutil.resolve_name(path) for name, path in _INDUCTOR.items()})


def replacing(name: str, new: Any) -> AbstractContextManager[Any]:
    """In a `with` block, Inductor uses `new` for the part with this name."""
    return mock.patch(_INDUCTOR[name].replace(":", "."), new)


def observed_pass(observer: Any) -> tuple[str, Any]:
    """The name of the pass that a `GraphTransformObserver` is about to run, and the module that it runs on."""
    return observer.passname, observer.gm


def patterns_name(patterns: Any) -> str | None:
    name: str | None = patterns.pass_name
    return name
