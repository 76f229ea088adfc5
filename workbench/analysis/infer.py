"""Type inference. It reads a module and gives a typed copy; the nodes that it was handed never change."""

from collections.abc import Iterator, Sequence
from typing import Any

from workbench.analysis.annotate import annotate
from workbench.analysis.call_graph import callees_first, globals_among
from workbench.analysis.coverage import unmatched_cases
from workbench.analysis.kinds import check_definition, check_value_kind
from workbench.analysis.narrowing import Narrowing
from workbench.analysis.solver import Solver, type_error
from workbench.analysis.variables import check_scoping
from workbench.errors import TypeCheckError, WorkbenchError
from workbench.ir import (
    ANY,
    UNIT,
    UNKNOWN_TENSOR,
    Call,
    Clause,
    Constant,
    Constructor,
    Dim,
    Expr,
    Function,
    FuncType,
    GlobalVar,
    If,
    IncompleteType,
    IRModule,
    Let,
    Match,
    MissingConstant,
    Op,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    Program,
    RefCreate,
    RefRead,
    RefType,
    RefWrite,
    SymbolicDim,
    TensorType,
    Term,
    Tuple,
    TupleGetItem,
    TupleType,
    Type,
    TypeRelation,
    Var,
    as_module,
    describe,
    pattern_vars,
    paused_gc,
    post_order,
    scalar_type,
    size_names,
    substitute_dims,
    substitute_types,
    tensor_types,
    without_names,
    without_values,
)
from workbench.ir.expr import Syntax

_BOOL = scalar_type("bool")
_KNOWN_CALLEES = (Op, Constructor, GlobalVar, Function)


@paused_gc()
def infer_types(program: Program) -> IRModule:
    """A module in which every node has its `checked_type`, and every binder and function its annotation."""
    module = as_module(program)
    if module.is_typed:
        return module.snapshot()
    for definition in module.type_definitions.values():
        check_definition(definition, module)
    orders = {name: post_order(function) for name, function in module.functions.items()}
    for name, function in module.functions.items():
        check_scoping(function, orders[name])
    typed = _typed(module, orders, trusts_stored_names=True)
    if any(map(_takes_values_out, orders.values())) and Narrowing(typed).has_unproved_names():
        return _typed(module, orders, trusts_stored_names=False)
    return typed


def _takes_values_out(order: list[Term]) -> bool:
    """Whether it reads a reference, matches on data or calls a function that it was handed."""
    for term in order:
        if type(term) is RefRead or type(term) is Match:
            return True
        if type(term) is Call and type(term.op) is not Op and not isinstance(term.op, _KNOWN_CALLEES):
            return True
    return False


def _typed(module: IRModule, orders: dict[str, list[Term]], trusts_stored_names: bool) -> IRModule:
    """Without `trusts_stored_names`, what comes out of a reference, a data value or a closure has `?` for each name."""
    graph = {name: globals_among(order) for name, order in orders.items()}
    # A recursive call is typed before its callee's result is known, so the first guess at that may be too narrow.
    guesses: dict[Function, Type] = {}
    while True:
        solver = Solver()
        signatures: dict[str, Type] = {}
        inferences = {name: _Inference(module, solver, signatures, guesses, trusts_stored_names) for name in orders}
        for name, function in module.functions.items():
            signatures[name] = inferences[name].signature(function)
        for name in callees_first(graph):  # So that a call mostly finds its callee's result known.
            signatures[name] = inferences[name].run(orders[name])
        solver.check_solved()
        covering = {function: type_ for each in inferences.values() for function, type_ in each.guessed_results()}
        if covering == guesses:
            break
        guesses = covering
    typed = {
        name: annotate(orders[name], each.types, each.type_args, solver.unifier) for name, each in inferences.items()
    }
    return module.with_functions(typed).mark_typed()


class _Inference:
    """The types of the nodes of one global function."""

    def __init__(
        self,
        module: IRModule,
        solver: Solver,
        signatures: dict[str, Type],
        guesses: dict[Function, Type],
        trusts_stored_names: bool,
    ) -> None:
        self._guesses, self._trusts_stored_names = guesses, trusts_stored_names
        self.types: dict[Term, Type] = {}
        self.type_args: dict[Term, Sequence[Type]] = {}
        self._module, self._solver, self._global_signatures = module, solver, signatures
        self._signatures: dict[Function, FuncType] = {}
        self._let_of: dict[Term, Let] = {}
        self._match_of: dict[Term, Match] = {}
        self._checked_annotations: set[Type] = set()
        self._calls: dict[object, Call] = {}

    def run(self, order: list[Term]) -> Type:
        for term in order:
            if type(term) is Let:
                self._let_of[term.var] = term
            elif type(term) is Match:
                self._match_of.update((clause.lhs, term) for clause in term.clauses if pattern_vars(clause.lhs))
        for term in order:
            if type(term) is Call and (known := self._repeated_call_type(term)):
                self.types[term] = known
                continue
            try:
                self._visit(term)
            except TypeCheckError:
                raise
            except WorkbenchError as error:
                raise type_error(term, str(error)) from error  # type: ignore[arg-type]
            self._solver.run()
        return self.types[order[-1]]

    def _repeated_call_type(self, call: Call) -> Type | None:
        """The type of an earlier call of this operator with the very same attributes and tensor types, if any.

        A long program has few distinct calls, and comparing by identity is much quicker than by value.
        """
        key = [id(call.op), id(call.attrs)]
        for arg in call.args:
            if type(found := self.types.get(arg)) is not TensorType:
                return None
            key.append(id(found))
        earlier = self.types.get(self._calls.setdefault(tuple(key), call))
        return earlier if type(call.op) is Op and type(earlier) is TensorType else None

    def signature(self, function: Function) -> FuncType:
        """What the function's annotations say, with unknowns for the rest."""
        if function not in self._signatures:
            params = [self._var(param) for param in function.params]
            result = self._annotation(function, function.ret_type or self._guesses.get(function))
            self._signatures[function] = FuncType(params, result, function.type_params)
        return self._signatures[function]

    def guessed_results(self) -> Iterator[tuple[Function, Type]]:
        """For each recursive function whose tensor results are not declared, a type that covers them."""
        unifier = self._solver.unifier
        for function, signature in self._signatures.items():
            if function in self._guesses or signature.ret_type in self._solver.early_results:
                result = unifier.resolve(signature.ret_type)
                if any(tensor.shape != () for tensor in tensor_types(result) or ()):
                    yield function, without_values(unifier.resolve(unifier.unify(result, self._use(function.body))))

    def _visit(self, term: Term) -> None:
        if isinstance(term, Pattern):
            if term in self._match_of:  # Before the clause's body, which uses the variables.
                self._check_pattern(term, self._use(self._match_of[term].data))
        elif not isinstance(term, Var | Op | Constructor | Clause):  # These are typed where they are used.
            self.types[term] = self._infer(term)

    def _infer(self, expr: Term) -> Type:
        solver = self._solver
        match expr:
            case Call():
                return self._call(expr)
            case Constant():
                return expr.checked_type
            case Let():
                self._var(expr.var)
                if isinstance(expr.value, Function):  # Its own body may have used the variable already.
                    self._bind_let(expr)
                return self._use(expr.body)
            case Tuple():
                return TupleType([self._use(field) for field in expr.fields])
            case TupleGetItem():
                return solver.type_of_field(expr, self._use(expr.tuple_value), expr.index)
            case Function():
                return self._function(expr)
            case If():
                solver.unify(expr, self._use(expr.cond), _BOOL, "the condition is {}, but must be {}")
                branches = self._use(expr.true_branch), self._use(expr.false_branch)
                return without_values(solver.unify(expr, *branches, "one branch is {} and the other is {}"))
            case Match():
                return self._match(expr)
            case GlobalVar():
                if expr.name_hint not in self._global_signatures:
                    raise type_error(expr, f"the module does not define @{expr.name_hint}")
                return self._global_signatures[expr.name_hint]
            case RefCreate():
                return RefType(self._stored(without_values(self._use(expr.value))))
            case RefRead():
                return self._stored(self._cell(expr, expr.ref))
            case RefWrite():
                solver.unify(expr, self._cell(expr, expr.ref), self._use(expr.value), "a cell of {} cannot hold {}")
                return UNIT
            case MissingConstant():
                return expr.type_annotation or UNKNOWN_TENSOR
        raise WorkbenchError(f"a {type(expr).__name__} has no typing rule")

    def _general_type(self, expr: Expr) -> Type:
        """The type of an operand, which may be polymorphic."""
        if expr in self.types:
            return self.types[expr]
        if isinstance(expr, Var):
            return self._var(expr)
        if isinstance(expr, Constructor):
            return self._constructor(expr, expr)
        raise WorkbenchError(f"the operator {expr} can only be called; wrap it in a function to pass it")

    def _use(self, expr: Expr) -> Type:
        found = self._general_type(expr)
        return found if type(found) is TensorType else self._instantiate(expr, found)[0]

    def _instantiate(self, user: Syntax, general: Type) -> tuple[Type, Sequence[Type]]:
        general = self._solver.unifier.head(general)
        if not isinstance(general, FuncType) or not (general.type_params or general.type_constraints):
            return general, ()
        fresh: dict[Any, Type] = {param: IncompleteType(param.kind) for param in general.type_params}
        instance: Any = substitute_types(self._solver.unifier.resolve(general.replace(type_params=())), fresh)
        for constraint in instance.type_constraints:
            if isinstance(constraint, TypeRelation):
                self._solver.apply_relation(user, constraint)
        return instance.replace(type_constraints=()), list(fresh.values())

    def _annotation(self, node: Syntax, annotation: Type | None) -> Type:
        if annotation is None:
            return IncompleteType()
        if type(annotation) is not TensorType and annotation not in self._checked_annotations:
            try:
                check_value_kind(annotation, self._module)
            except TypeCheckError as error:
                raise type_error(node, error.message) from None
            self._checked_annotations.add(annotation)
        return without_values(annotation)

    def _var(self, var: Var) -> Type:
        if var not in self.types:
            let = self._let_of.get(var)
            if let is None:
                self.types[var] = self._annotation(var, var.type_annotation)
            elif isinstance(let.value, Function) and let.value not in self.types:
                self.types[var] = self.signature(let.value)
            else:
                self._bind_let(let)
        return self.types[var]

    def _bind_let(self, let: Let) -> None:
        var, declared = let.var, let.var.type_annotation
        is_instance = declared is not None and not getattr(declared, "type_params", ())
        value = self._use(let.value) if is_instance else self._general_type(let.value)
        if declared is not None:
            declared = self._annotation(var, declared)
            self._solver.unify(let, declared, value, f"%{var.name_hint} is declared as {{}}, but its value is {{}}")
        # Where they agree the value's type is kept, since it may know the contents too.
        self.types[var] = value if declared is None or declared == value else declared

    def _function(self, function: Function) -> Type:
        signature = self.signature(function)
        self._solver.unify(
            function, signature.ret_type, self._use(function.body), "the result is declared or used as {}, but is {}"
        )
        return signature

    def _call(self, call: Call) -> Type:
        solver = self._solver
        args = [self._use(arg) for arg in call.args]
        if isinstance(call.op, Op):
            return solver.type_of_call(call, call, args)
        name = describe(call.op, depth=0) if not call.op.children() else "the function"
        callee, unknowns = self._instantiate(call, self._general_type(call.op))
        if not isinstance(callee, FuncType):
            result = IncompleteType()
            solver.unify(
                call,
                callee,
                FuncType(list(map(without_values, args)), result),
                f"{name} is {{}}, but is called as {{}}",
            )
            return result
        if len(callee.arg_types) != len(args):
            raise type_error(call, f"{name} takes {len(callee.arg_types)} arguments, not {len(args)}")
        if call.known_type is None:  # Otherwise they are an earlier inference's, and may be stale.
            for given, unknown in zip(call.type_args, unknowns, strict=False):
                solver.unify(call, given, unknown, "the type argument {} does not fit {}")
        sizes = self._sizes(callee.arg_types, args)
        for number, (wanted, arg) in enumerate(zip(callee.arg_types, args, strict=True), 1):
            solver.unify(call, wanted, arg, f"argument {number} of {name} must be {{}}, not {{}}", unknowns)
        self.type_args[call] = unknowns
        if type(solver.unifier.head(callee.ret_type)) is IncompleteType:
            solver.early_results.add(callee.ret_type)
        if not self._trusts_stored_names:
            if not isinstance(call.op, _KNOWN_CALLEES):
                return self._stored(callee.ret_type)
            sizes = dict.fromkeys(size_names(solver.unifier.resolve(callee.ret_type)), ANY) | sizes
        sizes = {name: size for name, size in sizes.items() if getattr(size, "name", None) != name}
        return substitute_dims(solver.unifier.resolve(callee.ret_type), sizes) if sizes else callee.ret_type

    def _stored(self, type_: Type) -> Type:
        return type_ if self._trusts_stored_names else without_names(self._solver.unifier.resolve(type_))

    def _sizes(self, params: Sequence[Type], args: Sequence[Type]) -> dict[str, Dim]:
        """What the named dimensions of a callee's parameters are in this call."""
        sizes: dict[str, Dim] = {}
        pairs = list(zip(params, args, strict=True))
        while pairs:
            param, arg = pairs.pop()
            arg = self._solver.unifier.head(arg)
            if isinstance(param, TupleType) and isinstance(arg, TupleType):
                pairs += zip(param.fields, arg.fields, strict=False)
            elif isinstance(param, TensorType) and isinstance(arg, TensorType) and param.shape:
                for dim, size in zip(param.dims, arg.dims if arg.shape else [ANY] * param.rank, strict=False):
                    if isinstance(dim, SymbolicDim) and dim.name and not isinstance(sizes.get(dim.name), int):
                        sizes[dim.name] = size
        return sizes

    def _cell(self, user: Expr, ref: Expr) -> Type:
        contents = IncompleteType()
        self._solver.unify(user, self._use(ref), RefType(contents), "this is {}, but must be a reference, {}")
        return contents

    def _constructor(self, user: Syntax, constructor: Constructor) -> FuncType:
        definition = self._module.type_definitions.get(constructor.belong_to.name_hint)
        for declared in definition.constructors if definition else ():
            if definition and declared.name_hint == constructor.name_hint:
                return FuncType(declared.inputs, definition.header(*definition.type_vars), definition.type_vars)
        raise type_error(
            user, f"the module has no type {constructor.belong_to} with a constructor {constructor.name_hint}"
        )

    def _match(self, match: Match) -> Type:
        result: Type = IncompleteType()
        for clause in match.clauses:
            if self._match_of.get(clause.lhs) is not match:  # A pattern that binds nothing may serve several matches.
                self._check_pattern(clause.lhs, self._use(match.data))
            result = self._solver.unify(
                clause, result, self._use(clause.rhs), "earlier clauses give {}, but this gives {}"
            )
        if match.complete and (missing := unmatched_cases(match, self._module)):
            shown = ", ".join(describe(case, depth=8) for case in missing[:4])
            raise type_error(
                match, f"this match has no clause for {shown}", "add one, or write match? to fail at run time"
            )
        return without_values(result)

    def _check_pattern(self, root: Pattern, subject: Type) -> None:
        unify, pending = self._solver.unify, [(root, subject)]
        while pending:
            pattern, matched = pending.pop()
            if isinstance(pattern, PatternVar):
                matched = self._stored(matched)
                unify(pattern, self._var(pattern.var), matched, "the variable is declared as {}, but matches {}")
            elif isinstance(pattern, PatternTuple):
                fields = [IncompleteType() for _ in pattern.patterns]
                unify(pattern, TupleType(fields), matched, "this pattern fits {}, but the value is {}")
                pending += zip(pattern.patterns, fields, strict=True)
            elif isinstance(pattern, PatternConstructor):
                made: Any = self._instantiate(pattern, self._constructor(pattern, pattern.constructor))[0]
                if len(made.arg_types) != len(pattern.patterns):
                    name = pattern.constructor.name_hint
                    raise type_error(pattern, f"{name} has {len(made.arg_types)} fields, not {len(pattern.patterns)}")
                unify(pattern, made.ret_type, matched, "this pattern fits {}, but the value is {}")
                pending += zip(pattern.patterns, made.arg_types, strict=True)
