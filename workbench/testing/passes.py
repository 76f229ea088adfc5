"""The two helpers that nearly every test of a Relay pass starts with."""

from workbench.ir import Expr, Function, IRModule
from workbench.transform import InferType, Pass


def run_opt_pass(expr: Expr, opt_pass: Pass) -> Expr:
    """`expr` after the pass, typed."""
    main: Function = opt_pass(IRModule.from_expr(expr))["main"]
    return main if isinstance(expr, Function) else main.body


def run_infer_type(expr: Expr) -> Expr:
    """A typed copy of `expr`."""
    return run_opt_pass(expr, InferType())
