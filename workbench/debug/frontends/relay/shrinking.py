"""Making a Relay program smaller. A candidate need not be well-typed: the search turns down those that are not."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from workbench.analysis.call_graph import reachable_functions
from workbench.debug.reduction.search import (
    NamedInputs,
    Resize,
    Search,
    cropped,
    minimise,
    neighbourhoods,
    resizings,
)
from workbench.debug.snapshot import Snapshot
from workbench.debug.tracing.storage import expression_of
from workbench.interpreter.probes import Budget, Recorder
from workbench.ir import (
    Atom,
    Binding,
    Call,
    Constant,
    Expr,
    Function,
    GlobalTypeVar,
    IRModule,
    Let,
    Match,
    Op,
    Schedule,
    TensorType,
    Term,
    Type,
    Var,
    clone,
    is_data,
    map_leaves,
    post_order,
    rewrite,
    substitute,
    types_within,
    without_values,
)

_SIZE_ATTRIBUTES = ("channels", "units", "groups", "newshape", "shape")
_FEW_NODES = 200  # Up to here, every node is tried by itself.


def shrink(search: Search, suspects: Sequence[Expr]) -> None:
    """`suspects` are nodes of the search's program that are likely to matter."""
    if "main" in search.case.first.module.functions:
        search.case = replace(search.case, first=_name_inputs_apart(search.case.first))
        _shrink_graph(search, suspects)
        search.shrink_passes()
        _shrink_shapes(search)


def _shrink_graph(search: Search, suspects: Sequence[Expr]) -> None:
    if not any(_try_around(search, suspect, suspects) for suspect in reversed(suspects[-2:])):
        _offer(search, search.case.first.module, search.case.inputs)
    while True:
        changes = search.changes
        while any(_offer(search, module, search.case.inputs) for module in _earlier_results(search.case.first.module)):
            pass
        _replace_by_values(search)
        _drop_lets(search)
        while any(_offer(search, module, search.case.inputs) for module in _bypasses(search.case.first)):
            pass
        if search.changes == changes:
            return


def _shrink_shapes(search: Search) -> None:
    while search.case.inputs is not None:
        first, inputs = search.case.first, search.case.inputs
        shapes = {name: value.shape for name, value in inputs.items() if isinstance(value, np.ndarray)}
        weights = [expr.data.shape for expr in first.flow.exprs if isinstance(expr, Constant)]
        candidates = (_resized(first, inputs, *each) for each in resizings(shapes, weights))
        if not any(search.try_program(*each, is_resized=True) for each in candidates):
            return


def _name_inputs_apart(first: Snapshot) -> Snapshot:
    """So that an input keeps its name when others are dropped."""
    main = first.module["main"]
    pairs = zip(main.params, first.convention.inputs, strict=True)
    renamed = {param: param.replace(name_hint=name) for param, name in pairs if name != param.name_hint}
    return Snapshot.of_module(_with_main(first.module, substitute(main, renamed))) if renamed else first


def _offer(search: Search, module: IRModule, inputs: NamedInputs | None) -> bool:
    """Try a program without what it does not use, provided that it is then smaller than the best."""
    module = _pruned(module, search.verdict.function)
    return _size(module) < _size(search.case.first.module) and search.try_program(module, inputs)


def _size(module: IRModule) -> tuple[int, int]:
    terms = [term for function in module.functions.values() for term in post_order(function)]
    return sum(not isinstance(term, Atom) for term in terms), len(module["main"].params) + len(module.type_definitions)


def _with_main(module: IRModule, main: Function) -> IRModule:
    return module.with_functions({**module.functions, "main": main})


def _pruned(module: IRModule, at_fault: str) -> IRModule:
    main = module["main"]
    used = set(post_order(main.body))
    module = _with_main(module, main.replace(params=[param for param in main.params if param in used]))
    reached = reachable_functions(module, ["main", at_fault])
    functions = {name: function for name, function in module.functions.items() if name in reached}
    terms = (term for function in functions.values() for term in post_order(function))
    types = [type_ for term in terms if isinstance(term, Expr) and (type_ := term.known_type)]
    names: set[str] = set()
    while types:
        for part in types_within(types.pop()):
            if isinstance(part, GlobalTypeVar) and part.name_hint not in names:
                names.add(part.name_hint)
                types += (field for constructor in module[part].constructors for field in constructor.inputs)
    definitions = {name: each for name, each in module.type_definitions.items() if name in names}
    return IRModule(functions, definitions)


def _returning(module: IRModule, result: Expr) -> IRModule | None:
    """With `main` cut short at one of its own steps."""
    main = module["main"]
    steps = Schedule(main).body(main).steps
    if result not in steps or not is_data(result.known_type):
        return None
    body = result
    for step in reversed(steps[: steps.index(result)]):
        if isinstance(step, Binding):
            body = Let(step.let.var, step.let.value, body)
    return _with_main(module, main.replace(body=body, ret_type=None))


def _earlier_results(module: IRModule) -> Iterator[IRModule]:
    main = module["main"]
    steps = [step for step in Schedule(main).body(main).steps[:-1] if isinstance(step, Expr)]
    if len(steps) > _FEW_NODES:
        steps = [steps[-(len(steps) >> halvings)] for halvings in range(1, len(steps).bit_length())]
    return filter(None, (_returning(module, step) for step in steps))


class _Replacer:
    """Replaces nodes by the values that they had: new inputs in `main` itself, and constants elsewhere."""

    def __init__(self, first: Snapshot, inputs: NamedInputs | None) -> None:
        self._inputs, main = inputs, first.module["main"]
        recorder = Recorder(first.module)
        if inputs is not None:
            recorder.probe(list(inputs.values()), Budget.in_full())
        in_main = set(Schedule(main).body(main).steps)
        names = (name for index in count() if (name := f"x{index}") not in first.convention.inputs)
        self.stand_ins: dict[Expr, Expr] = {}
        self._values: NamedInputs = {}
        for node in first.flow.exprs:
            type_ = node.known_type
            if isinstance(node, Atom | Let) or not is_data(type_):
                continue
            value = recorder.values[node][0][1] if recorder.values.get(node) else None
            if value is None and isinstance(type_, TensorType) and type_.is_static:
                value = np.broadcast_to(np.ones((), type_.dtype), type_.concrete_shape)
            if isinstance(type_, TensorType) and node in in_main and value is not None:
                self.stand_ins[node] = variable = Var(next(names), without_values(type_))
                self._values[variable.name_hint] = value
            elif isinstance(value, np.ndarray) or (value is not None and not isinstance(node, Call)):
                self.stand_ins[node] = expression_of(value)

    def keeping(self, module: IRModule, kept: set[Expr]) -> tuple[IRModule, NamedInputs | None]:
        replaced = {node: stand_in for node, stand_in in self.stand_ins.items() if node not in kept}
        functions = {name: substitute(function, replaced) for name, function in module.functions.items()}
        added = [each for each in replaced.values() if isinstance(each, Var)]
        functions["main"] = functions["main"].replace(params=[*functions["main"].params, *added])
        return module.with_functions(functions), None if self._inputs is None else {**self._inputs, **self._values}


def _try_around(search: Search, result: Expr, suspects: Sequence[Expr]) -> bool:
    """Straight to the suspects and what is near them, which saves many runs of a large program."""
    first = search.case.first
    readers = [expr for expr in first.flow.exprs if expr is not result and first.flow.port(expr).source is result]
    is_projected = not isinstance(result.known_type, TensorType) and readers
    module = _returning(first.module, readers[0] if is_projected else result)
    if module is None:
        return False
    neighbours: dict[Expr, set[Expr]] = {expr: set() for expr in first.flow.exprs}
    for expr in first.flow.exprs:
        parts = [each for each in expr.children() if isinstance(each, Expr) and not isinstance(each, Op)]
        neighbours[expr].update(parts, [first.flow.port(expr).source])
    replacer = _Replacer(first, search.case.inputs)
    near = neighbourhoods({*suspects, *readers}, neighbours)
    return any(_offer(search, *replacer.keeping(module, kept)) for kept in near)


def _replace_by_values(search: Search) -> None:
    module, replacer = search.case.first.module, _Replacer(search.case.first, search.case.inputs)
    minimise(list(replacer.stand_ins), lambda kept: _offer(search, *replacer.keeping(module, set(kept))))


def _drop_lets(search: Search) -> None:
    """A let's value moves to where its variable is used, and is gone if that is nowhere."""
    module, inputs = search.case.first.module, search.case.inputs
    lets = [expr for expr in search.case.first.flow.exprs if isinstance(expr, Let)]

    def keeping(kept: list[Let]) -> IRModule:
        dropped = set(lets) - set(kept)
        return module.with_functions({name: _inlined(each, dropped) for name, each in module.functions.items()})

    minimise(lets, lambda kept: _offer(search, keeping(kept), inputs))


def _inlined(function: Function, dropped: set[Let]) -> Function:
    stands_for: dict[Term, Term] = {let.var: let.value for let in dropped}
    stands_for.update((let, let.body) for let in dropped)
    done: dict[Term, Any] = {}
    stack: list[tuple[Term, bool]] = [(function, False)]
    while stack:
        term, is_ready = stack.pop()
        parts = (stands_for[term],) if term in stands_for else term.children()
        if is_ready:
            rebuilt = [done[part] for part in parts]
            done[term] = rebuilt[0] if term in stands_for else term.with_children(rebuilt)
        elif term not in done:
            done[term] = term  # A recursive function's variable stays, and the result is then turned down.
            stack += [(term, True), *((part, False) for part in parts)]
    result: Function = done[function]
    return result


def _bypasses(first: Snapshot) -> Iterator[IRModule]:
    """With one node replaced by an operand, a branch, a clause, or the body of the function that it calls."""
    module = first.module
    for node in reversed(first.flow.exprs[-_FEW_NODES:]):
        parts = [clause.rhs for clause in node.clauses] if isinstance(node, Match) else list(node.children())
        parts = [part for part in parts if isinstance(part, Expr) and part.known_type == node.known_type]
        if isinstance(node, Call) and (callee := first.flow.callee(node)):
            parts.append(clone(callee.body, dict(zip(callee.params, node.args, strict=True))))
        for part in () if isinstance(node, Let) else parts:
            yield module.with_functions({name: substitute(f, {node: part}) for name, f in module.functions.items()})


def _resized(
    first: Snapshot, inputs: NamedInputs, resize: Resize, sizes: dict[int, int]
) -> tuple[IRModule, NamedInputs]:
    inputs = {
        name: cropped(value, resize(name, value.shape)) if isinstance(value, np.ndarray) else value
        for name, value in inputs.items()
    }
    main = first.module["main"]
    given = {param: inputs[param.name_hint] for param in main.params}

    def resized_leaf(leaf: Type) -> Type:
        if not isinstance(leaf, TensorType) or leaf.shape is None:
            return leaf
        return TensorType([sizes.get(dim, dim) if isinstance(dim, int) else dim for dim in leaf.dims], leaf.dtype)

    def resized(old: Expr, new: Expr) -> Expr:
        if isinstance(new, Constant):
            return Constant(cropped(new.data, resize("", new.data.shape)))
        if isinstance(new, Var) and isinstance(given.get(old), np.ndarray):
            return new.replace(type_annotation=TensorType.of(given[old]))
        if isinstance(new, Var) and new.type_annotation:
            is_inferable = old in let_bound and isinstance(new.type_annotation, TensorType)
            return new.replace(type_annotation=None if is_inferable else map_leaves(new.type_annotation, resized_leaf))
        if isinstance(new, Function):
            return new.replace(
                ret_type=None if old is main or not new.ret_type else map_leaves(new.ret_type, resized_leaf)
            )
        if isinstance(new, Call) and isinstance(new.op, Op):
            changes = {
                name: tuple(sizes.get(each, each) for each in value)
                if isinstance(value, tuple)
                else sizes.get(value, value)
                for name, value in new.attrs.as_dict().items()
                if name in _SIZE_ATTRIBUTES
            }
            return new.replace(attrs=new.attrs.replace(**changes))
        return new.replace(type_args=()) if isinstance(new, Call) else new

    let_bound = {expr.var for expr in first.flow.exprs if isinstance(expr, Let)}
    functions = {name: rewrite(function, resized) for name, function in first.module.functions.items()}
    return first.module.with_functions(functions), inputs
