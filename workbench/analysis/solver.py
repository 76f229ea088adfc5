"""The worklist of constraints that wait for an unknown type."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.analysis.unify import TypeMismatch, Unifier
from workbench.errors import TypeCheckError
from workbench.ir import (
    Call,
    IncompleteType,
    Op,
    RelationError,
    TensorType,
    TupleType,
    Type,
    TypeRelation,
    UnknownOp,
    describe,
    get_op,
    types_within,
)
from workbench.ir.expr import Syntax
from workbench.op.result_type import result_type


def type_error(node: Syntax, message: str, detail: str = "") -> TypeCheckError:
    """An error at `node`: with its source line if it has one, and otherwise with what it is and came from."""
    if not (node.span and node.span.excerpt()):
        origin = f" (from {', '.join(node.origin)})" if node.origin else ""
        message = f"{message}\n    in {describe(node)}{origin}"
    error = TypeCheckError(message, node.span, detail)
    error.node = node
    return error


@dataclass(eq=False)
class _Constraint:
    node: Syntax
    inputs: Sequence[Type]
    compute: Callable[..., Type]
    result: Type
    needs_whole_inputs: bool


class Solver:
    """Runs each constraint as soon as its inputs are known, and again only when one of them becomes so."""

    def __init__(self) -> None:
        self.unifier = Unifier(on_bound=lambda unknown: self._ready.extend(self._waiting.pop(unknown, ())))
        self.early_results: set[Type] = set()
        """The results of functions that were called while these were still unknown."""
        self._waiting: dict[Type, list[_Constraint]] = {}
        self._ready: deque[_Constraint] = deque()
        self._with_untyped_weights: list[tuple[Call, Sequence[Type]]] = []

    def unify(self, node: Syntax, left: Type, right: Type, message: str, widening: Sequence[Type] = ()) -> Type:
        """Unify, or raise `message` at `node` with the two types in place of its `{}`."""
        try:
            return self.unifier.unify(left, right, widening)
        except TypeMismatch as mismatch:
            left_text, right_text = (str(self.unifier.resolve(side)) for side in (left, right))
            head, middle, tail = message.rsplit("{}", 2)
            detail = "" if str(mismatch) == f"{left_text} is not {right_text}" else str(mismatch)
            raise type_error(node, head + left_text + middle + right_text + tail, detail) from None

    def apply_relation(self, node: Syntax, relation: TypeRelation) -> None:
        op, inputs = get_op(relation.func), relation.args[: relation.num_inputs]
        result = self.type_of_call(node, Call(op, [], relation.attrs), inputs)
        self.unify(node, result, relation.args[-1], f"{op.name} gives {{}}, but {{}} is needed")

    def type_of_call(self, node: Syntax, call: Call, args: Sequence[Type]) -> Type:
        """The result of the operator's relation, now or once its inputs are known."""

        def compute(*inputs: Type) -> Type:
            try:
                return result_type(call.op, call.attrs, inputs)  # type: ignore[arg-type]
            except RelationError as error:
                if isinstance(call.op, UnknownOp):
                    raise type_error(node, str(error), "a dump gives such a call its type with /* ty=... */") from None
                shown = " and ".join(map(str, inputs)) or "no input"
                raise type_error(node, f"{call.op_name} cannot take {shown}", str(error)) from error.__cause__

        result = self._when_known(node, args, compute, needs_whole_inputs=True)
        if type(result) is IncompleteType and isinstance(call.op, Op) and call.op.definition.weight_shape:
            self._with_untyped_weights.append((call, args))
        return result

    def type_of_field(self, node: Syntax, tuple_type: Type, index: int) -> Type:
        def compute(known: Type) -> Type:
            if not isinstance(known, TupleType):
                raise type_error(node, f"only a tuple has fields, and this is {self.unifier.resolve(known)}")
            if not 0 <= index < len(known.fields):
                raise type_error(node, f"there is no field {index} in {self.unifier.resolve(known)}")
            return known.fields[index]

        return self._when_known(node, [tuple_type], compute, needs_whole_inputs=False)

    def run(self) -> None:
        while self._ready:
            constraint = self._ready.popleft()
            inputs, unknown = self._inputs(constraint.inputs, constraint.needs_whole_inputs)
            if unknown:
                self._waiting.setdefault(unknown, []).append(constraint)
            else:
                self.unify(
                    constraint.node, constraint.compute(*inputs), constraint.result, "this is {}, but is used as {}"
                )

    def check_solved(self) -> None:
        self.run()
        for call, args in self._with_untyped_weights:
            self._infer_weights(call, args)
            self.run()
        for constraints in self._waiting.values():
            raise type_error(constraints[0].node, "cannot infer the type of an input here; annotate the parameters")

    def _infer_weights(self, call: Any, args: Sequence[Type]) -> None:
        """As in Relay, a layer's weights need no annotation where its data and attributes settle their shape."""
        data, *weights = map(self.unifier.head, args)
        if not isinstance(data, TensorType) or data.shape is None:
            return
        try:
            shape = call.op.definition.weight_shape(call.attrs, data)
        except RelationError as error:
            raise type_error(call, f"{call.op_name} cannot take {data}", str(error)) from None
        for weight in weights:
            if shape is not None and type(weight) is IncompleteType:
                self.unify(call, weight, TensorType(shape, data.dtype), "this weight is {} elsewhere, but {} here")

    def _when_known(
        self, node: Syntax, args: Sequence[Type], compute: Callable[..., Type], needs_whole_inputs: bool
    ) -> Type:
        inputs, unknown = self._inputs(args, needs_whole_inputs)
        if unknown is None:
            return compute(*inputs)
        result = IncompleteType()
        self._waiting.setdefault(unknown, []).append(_Constraint(node, args, compute, result, needs_whole_inputs))
        return result

    def _inputs(self, args: Sequence[Type], whole: bool) -> tuple[list[Type], Type | None]:
        """The inputs as far as they are known, and the first incomplete type in them, if any."""
        inputs = [self.unifier.resolve(arg) if whole else self.unifier.head(arg) for arg in args]
        for each in inputs:
            for part in types_within(each) if whole and each.depth else (each,):
                if type(part) is IncompleteType:
                    return inputs, part
        return inputs, None
