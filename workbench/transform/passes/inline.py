"""Replacing calls of global functions by their bodies."""

from functools import partial

from workbench.analysis.call_graph import call_graph, callees, callees_first, recursive_functions
from workbench.ir import Atom, Call, Expr, Function, GlobalVar, IRModule, Var, clone, is_static, post_order
from workbench.transform.instantiate import Instance
from workbench.transform.lets import chain_lets, variable_for
from workbench.transform.manager import Pass, PassContext, is_optimisable
from workbench.transform.purity import Purity, unless_sizes_clash
from workbench.transform.walk import rebuild, unfused_terms


class Inline(Pass):
    """Inline the globals that have the attribute `Inline=1`, as Relay does, or all with `only_marked=False`.

    Recursive functions stay, and those whose annotations must be checked. So does `main`.
    Any other function goes once all its uses have been inlined.
    """

    opt_level = 1

    def __init__(self, only_marked: bool = True) -> None:
        self.only_marked = only_marked

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        functions, purity = dict(module.functions), Purity(module)
        chosen = {
            name
            for name, function in functions.items()
            if is_optimisable(function) and (function.attrs.get("Inline") or not self.only_marked)
        }
        if not chosen:
            return module
        graph = call_graph(module)
        chosen -= recursive_functions(graph)
        inlined: set[str] = set()

        def visit(old: Expr, new: Expr) -> Expr:
            if isinstance(old, Call) and isinstance(new, Call) and isinstance(old.op, GlobalVar):
                if (name := old.op.name_hint) not in chosen or _has_check(old, functions[name], purity):
                    return new
                inlined.add(name)
                return _expanded(old, list(new.args), functions[name], purity)
            return new

        for name in callees_first(graph):
            if is_optimisable(functions[name]):
                functions[name] = purity.rewrite_safely(functions[name], partial(rebuild, visit=visit))
        if not inlined:
            return module
        result = unless_sizes_clash(module, module.with_functions(functions))
        unused = inlined.difference(["main"], *map(callees, result.functions.values()))
        if not unused:
            return result
        return result.with_functions({name: each for name, each in result.functions.items() if name not in unused})


def _has_check(call: Call, callee: Function, purity: Purity) -> bool:
    """Whether an annotation needs a run-time check, which inlining would lose."""
    narrowing = purity.narrowing
    return narrowing.has_checks and any(map(narrowing.is_checked, (call, *post_order(callee))))


def _expanded(call: Call, args: list[Expr], callee: Function, purity: Purity) -> Expr:
    arg_types = [arg.known_type for arg in call.args]
    callee = Instance().entering(callee, call.type_args, arg_types).function(callee)
    # Work that moved into a closure would be done again on each of its calls.
    has_closures = any(isinstance(term, Function) and not term.is_primitive for term in unfused_terms(callee)[:-1])
    values: dict[Var, Expr] = {}
    lets: list[tuple[Var, Expr]] = []
    for param, arg, original in zip(callee.params, args, call.args, strict=True):
        is_movable = isinstance(arg, Atom) or (not has_closures and purity.is_pure(original))
        if is_movable and original.known_type == param.type_annotation:
            values[param] = arg
        else:
            values[param] = variable = param.replace()
            lets.append((variable, arg))
    body: Expr = clone(callee.body, values)
    if not is_static(call.checked_type):  # The body's type may be narrower than the caller counts on.
        result = variable_for("result", call.checked_type)
        lets, body = [*lets, (result, body)], result
    return chain_lets(lets, body, call.checked_type)
