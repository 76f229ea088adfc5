"""A workbench for tensor compilers: what did this pass do, and is it still the same program?

Relay's operators are attributes too, as `wb.add` and `wb.nn.conv2d`.
"""

import importlib as _importlib
import typing as _typing

from workbench import analysis, op, reflection, transform
from workbench.api import load, run, save
from workbench.errors import (
    ExecutionError,
    FormatError,
    LimitError,
    ParseError,
    PassError,
    TypeCheckError,
    WorkbenchError,
)
from workbench.interpreter import ConstructorValue
from workbench.ir import (
    Call,
    Clause,
    Constant,
    Constructor,
    Expr,
    Function,
    FuncType,
    GlobalTypeVar,
    GlobalVar,
    If,
    IncompleteType,
    IRModule,
    Let,
    Match,
    MissingConstant,
    Op,
    OpaqueType,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    PatternWildcard,
    RefCreate,
    RefRead,
    RefType,
    RefWrite,
    TensorType,
    Tuple,
    TupleGetItem,
    TupleType,
    TupleWrapper,
    Type,
    TypeCall,
    TypeConstraint,
    TypeData,
    TypeKind,
    TypeRelation,
    TypeVar,
    Var,
    bind,
    const,
    scalar_type,
    var,
)
from workbench.ir.dims import Any
from workbench.ir.scope_builder import ScopeBuilder
from workbench.ir.visitors import ExprFunctor, ExprMutator, ExprVisitor, TypeFunctor, TypeMutator, TypeVisitor
from workbench.limits import limits

if _typing.TYPE_CHECKING:
    from workbench import backends, debug, draw, formats, prelude, testing, vm, widgets
    from workbench.debug import (
        assert_same_program,
        compare,
        compare_backends,
        fuzz,
        fx_pass,
        load_trace,
        onnx_pass,
        optimizers,
        reduce,
        trace,
    )
    from workbench.debug.accuracy.report import accuracy
    from workbench.formats import parse
    from workbench.formats import parse as fromtext
    from workbench.formats.onnx import from_onnx, to_onnx
    from workbench.formats.torch import from_torch
    from workbench.vm.executor import create_executor

__version__ = "0.1.0"

# Imported on first use, so that `import workbench` loads neither numba, onnx nor ipywidgets.
_LAZY = {
    "accuracy": "debug.accuracy.report:accuracy",
    "backends": "backends:",
    "compare": "debug:compare",
    "compare_backends": "debug:compare_backends",
    "assert_same_program": "debug:assert_same_program",
    "create_executor": "vm.executor:create_executor",
    "debug": "debug:",
    "draw": "draw:",
    "formats": "formats:",
    "from_onnx": "formats.onnx:from_onnx",
    "fromtext": "formats:parse",
    "from_torch": "formats.torch:from_torch",
    "fuzz": "debug:fuzz",
    "fx_pass": "debug:fx_pass",
    "load_trace": "debug:load_trace",
    "onnx_pass": "debug:onnx_pass",
    "optimizers": "debug.optimizers:",
    "parse": "formats:parse",
    "prelude": "prelude:",
    "Prelude": "prelude:Prelude",
    "reduce": "debug:reduce",
    "testing": "testing:",
    "to_onnx": "formats.onnx:to_onnx",
    "trace": "debug:trace",
    "vm": "vm:",
    "widgets": "widgets:",
    **dict.fromkeys(("adt", "expr", "function", "ty"), "ir:"),  # Relay's submodules: `relay.expr.Call`.
}

__all__ = [
    "Any",
    "Call",
    "Clause",
    "Constant",
    "Constructor",
    "ConstructorValue",
    "ExecutionError",
    "Expr",
    "ExprFunctor",
    "ExprMutator",
    "ExprVisitor",
    "FormatError",
    "FuncType",
    "Function",
    "GlobalTypeVar",
    "GlobalVar",
    "IRModule",
    "If",
    "IncompleteType",
    "Let",
    "LimitError",
    "Match",
    "MissingConstant",
    "Op",
    "OpaqueType",
    "ParseError",
    "PassError",
    "Pattern",
    "PatternConstructor",
    "PatternTuple",
    "PatternVar",
    "PatternWildcard",
    "RefCreate",
    "RefRead",
    "RefType",
    "RefWrite",
    "ScopeBuilder",
    "TensorType",
    "Tuple",
    "TupleGetItem",
    "TupleType",
    "TupleWrapper",
    "Type",
    "TypeCall",
    "TypeCheckError",
    "TypeConstraint",
    "TypeData",
    "TypeFunctor",
    "TypeKind",
    "TypeMutator",
    "TypeRelation",
    "TypeVar",
    "TypeVisitor",
    "Var",
    "WorkbenchError",
    "accuracy",
    "analysis",
    "assert_same_program",
    "backends",
    "bind",
    "compare",
    "compare_backends",
    "const",
    "create_executor",
    "debug",
    "draw",
    "formats",
    "from_onnx",
    "from_torch",
    "fromtext",
    "fuzz",
    "fx_pass",
    "limits",
    "load",
    "load_trace",
    "onnx_pass",
    "op",
    "optimizers",
    "parse",
    "prelude",
    "reduce",
    "reflection",
    "run",
    "save",
    "scalar_type",
    "testing",
    "to_onnx",
    "trace",
    "transform",
    "var",
    "vm",
    "widgets",
]


def __getattr__(name: str) -> _typing.Any:
    if name in _LAZY:
        module, _, attribute = _LAZY[name].partition(":")
        found = _importlib.import_module(f"workbench.{module}")
        return getattr(found, attribute) if attribute else found
    try:
        return getattr(op.operators, name)
    except AttributeError:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}") from None


def __dir__() -> list[str]:
    return [*__all__, *dir(op.operators)]


def load_ipython_extension(shell: _typing.Any) -> None:
    """`%load_ext workbench` gives the `%%relay` cell magic."""
    _importlib.import_module("workbench.widgets.magic").register(shell)


def _display(module: IRModule) -> dict[str, _typing.Any]:
    bundle: dict[str, _typing.Any] = _importlib.import_module("workbench.draw.display").module_bundle(module)
    return bundle


IRModule.rich_display = _display
