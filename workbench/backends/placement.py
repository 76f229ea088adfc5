"""Choosing a backend for each call of an operator.

A placed call is wrapped in a function that says where it runs and why, so it prints, parses and runs as before:
`fn (%p0, Primitive=1, Compiler="vm", Reason="...") { add(%p0, 1f) }(%x)`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from workbench.analysis.cost import op_calls
from workbench.analysis.devices import annotated_places
from workbench.backends.backend import Backend, labelled
from workbench.errors import WorkbenchError
from workbench.ir import (
    Call,
    Constant,
    Expr,
    Function,
    IRModule,
    Let,
    Op,
    Term,
    Tuple,
    TupleGetItem,
    Var,
    building_from,
    describe,
    post_order,
    without_values,
)
from workbench.transform import Pass, PassContext

Policy = Callable[[Call, list[Backend]], Backend | str | None]
_PLACEMENT_ATTRS = ("Primitive", "Compiler", "Reason")
_DATAFLOW = (Var, Constant, Op, Tuple, TupleGetItem)


def on_backend(call: Expr, backend: Backend | str, reason: str = "pinned") -> Call:
    """`call`, pinned to the backend with this name."""
    if not isinstance(call, Call) or not isinstance(call.op, Op):
        raise WorkbenchError(f"only a call of an operator can be placed, and {describe(call)} is not one")
    label = backend if isinstance(backend, str) else backend.name
    operands = dict.fromkeys(arg for arg in call.args if not isinstance(arg, Constant))
    with building_from(call.provenance):
        params = {arg: Var(f"p{index}", _annotation(arg)) for index, arg in enumerate(operands)}
        body = call.replace(args=[params.get(arg, arg) for arg in call.args])
        attrs = {"Primitive": 1, "Compiler": label, "Reason": reason}
        return Call(Function(list(params.values()), body, _annotation(call), attrs=attrs), list(params))


def _annotation(expr: Expr) -> Any:
    return expr.known_type and without_values(expr.known_type)


def backend_of(expr: object) -> str | None:
    """The label of the backend that a placed function, or a call of one, runs on."""
    function = expr.op if isinstance(expr, Call) else expr
    return function.attrs.get("Compiler") if isinstance(function, Function) else None


class PlaceOperators(Pass):
    """Give each call to the first backend that supports it, unless it is pinned or `policy` chooses another.

    `pins` maps the name of an ONNX node, or of an operator, to a backend. `policy(call, candidates)` picks among
    the backends that support a call, or gives None for the first. A fused function stays whole if it can.
    A call that TVM's annotations give to a compiler or a device goes to the backend of that name, if there is one.
    """

    def __init__(
        self,
        backends: Iterable[Backend | str],
        pins: Mapping[str, Backend | str] | None = None,
        policy: Policy | None = None,
    ) -> None:
        self.backends, self.policy = labelled(backends), policy
        self.pins = {name: self._label(backend) for name, backend in (pins or {}).items()}

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        return module.with_functions({name: self._place(function) for name, function in module.functions.items()})

    def check_pins(self, module: IRModule) -> None:
        """Raise an error for a pin that names no node or operator of the module."""
        names = {name for call in op_calls(module) for name in (call.op_name, *call.origin)}
        for name in self.pins.keys() - names:
            raise WorkbenchError(f"cannot pin {name}: the program has no node or operator with this name")

    def _place(self, root: Function) -> Function:
        order = post_order(root)
        places: Mapping[Any, str] = annotated_places(root)
        choices = {call: self._choose(call, pinned, places.get(call)) for call, pinned in self._calls(order).items()}
        groups = _groups(order)
        whole = {group: placed for group in groups if (placed := _placed_whole(group, choices))}
        done: dict[Term, Any] = dict(whole.items())
        for old in post_order(root, stop_at=whole):
            if old in done:
                continue
            new = old.with_children([done[child] for child in old.children()])
            if isinstance(new, Function) and (new.is_primitive or backend_of(new)):
                new = new.replace(attrs={name: v for name, v in new.attrs.items() if name not in _PLACEMENT_ATTRS})
            elif isinstance(old, Call) and groups.get(old.op) == 1 and old.op not in whole:
                new = _opened(new)
            done[old] = on_backend(new, *choices[old]) if isinstance(new, Call) and old in choices else new
        placed_root: Function = done[root]
        return placed_root

    def _calls(self, order: list[Term]) -> dict[Term, tuple[str, str] | None]:
        """Each call of an operator, with the placement that the program itself gives it."""
        calls: dict[Term, tuple[str, str] | None] = {}
        for term in order:
            if isinstance(term, Call) and isinstance(term.op, Op):
                calls[term] = None
            elif isinstance(term, Function) and (label := backend_of(term)):
                # Without a reason it may come from another compiler, whose target need not be among ours.
                is_ours = "Reason" in term.attrs or label in self.backends
                written = (self._label(label), term.attrs.get("Reason", "pinned")) if is_ours else None
                calls.update(dict.fromkeys(op_calls(term), written))
        return calls

    def _choose(self, call: Any, written: tuple[str, str] | None, place: str | None) -> tuple[str, str]:
        pin = next((name for name in (*call.origin, call.op_name) if name in self.pins), None)
        if pinned := (self.pins[pin], f"pinned by {pin}") if pin else written:
            if not self.backends[pinned[0]].supports(call):
                raise WorkbenchError(f"{_named(call)} is pinned to {pinned[0]}, which does not support it")
            return pinned
        if place is not None and place in self.backends and self.backends[place].supports(call):
            return place, "annotated"
        supporting = (label for label, backend in self.backends.items() if backend.supports(call))
        first = next(supporting, None)
        if first is None:
            raise WorkbenchError(f"no backend supports {_named(call)}; tried {', '.join(self.backends)}")
        if self.policy:
            candidates = [first, *supporting]
            if (chosen := self.policy(call, [self.backends[label] for label in candidates])) is not None:
                if self._label(chosen) not in candidates:
                    raise WorkbenchError(
                        f"the policy chose {self._label(chosen)}, which does not support {_named(call)}"
                    )
                return self._label(chosen), "chosen by the policy"
        refused = list(self.backends)[: list(self.backends).index(first)]
        return first, f"not supported by {', '.join(refused)}" if refused else "supported by the first backend"

    def _label(self, backend: Backend | str) -> str:
        for label, each in self.backends.items():
            if backend is each or backend == label:
                return label
        raise WorkbenchError(f"{backend} is not among the backends, which are: {', '.join(self.backends)}")


def _groups(order: list[Term]) -> Counter[Any]:
    """The fused or placed functions that are used only by calling them on the spot, with how often they are."""
    called = [term.op for term in order if isinstance(term, Call)]
    passed = {child for term in order for child in term.children()[isinstance(term, Call) :]}
    groups = (each for each in called if isinstance(each, Function) and (each.is_primitive or backend_of(each)))
    return Counter(group for group in groups if group not in passed and not group.type_params)


def _opened(call: Any) -> Expr:
    """A function's body in place of its only call, so that its calls can join the regions around it."""
    body: Expr = call.op.body
    for param, arg in reversed(list(zip(call.op.params, call.args, strict=True))):
        body = Let(param, arg, body, provenance=call.provenance)
    return body


def _placed_whole(group: Function, choices: Mapping[Term, tuple[str, str]]) -> Function | None:
    inside = post_order(group.body)
    is_closed = all(term in group.params for term in inside if isinstance(term, Var))
    is_dataflow = all(isinstance(term, _DATAFLOW) or term in choices for term in inside)
    placements = [choices[term] for term in inside if term in choices]
    if not is_closed or not is_dataflow or len({label for label, _ in placements}) != 1:
        return None
    attrs = {
        **group.attrs,
        "Primitive": 1,
        "Compiler": placements[0][0],
        "Reason": join_reasons(r for _, r in placements),
    }
    return group if attrs == group.attrs else group.replace(attrs=attrs)


def join_reasons(reasons: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(part for reason in reasons for part in reason.split("; ")))


def _named(call: Call) -> str:
    where = f" at {call.origin[0]}" if call.origin else f" at {call.span}" if call.span else ""
    return f"{call.op_name}({', '.join(str(arg.checked_type) for arg in call.args)}){where}"
