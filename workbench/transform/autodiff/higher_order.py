"""Reverse mode for the whole language, with closures and references.

Each float tensor becomes a pair: its value, and a cell that gathers its gradient. One more cell, the backpropagator,
holds a closure. Each operator's call wraps that closure in a new one, which adds to the cells of the call's inputs and
then calls the old one. So whatever path the program takes, calling the last closure walks it backwards.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from workbench.errors import PassError
from workbench.ir import (
    UNIT,
    Binding,
    Block,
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
    IRModule,
    Let,
    Match,
    MissingConstant,
    Op,
    RefCreate,
    RefRead,
    RefType,
    RefWrite,
    Schedule,
    Tuple,
    TupleGetItem,
    TupleType,
    Type,
    TypeData,
    Var,
    building_from,
    without_values,
)
from workbench.op.expansion import call, fields, tuple_of
from workbench.transform.autodiff.adjoints import filled_like, has_reals, input_gradients, is_real
from workbench.transform.lets import chain_lets, may_end_in_a_call

_BACKPROPAGATOR = RefType(FuncType([], UNIT))
Lets = list[tuple[Var, Expr]]


def higher_order(module: IRModule, name: str, taken: Iterable[str]) -> tuple[Function, IRModule]:
    """The gradient of the global `name`, and the functions and data types that it adds, with no name in `taken`."""
    function: Function = module.functions[name]
    pairing = _PairedModule(module, taken)
    backpropagator, lets = Var("backpropagator", _BACKPROPAGATOR), Lets()
    lets.append((backpropagator, RefCreate(Function([], Tuple([])))))
    params = [param.replace() for param in function.params]
    translator = _Translator(pairing, backpropagator)
    paired = [translator.paired(param, lets, param.name_hint) for param in params]
    # Its own recursive calls go to its twin. The outermost one is written in place, where PartialEvaluate sees it.
    body = translator.function(function)
    lets += zip(body.params, paired, strict=True)
    returned = function.ret_type or UNIT
    result = _bind(lets, "result", body.body, pairing.type(returned))
    seeded: Expr = result
    seeded_type = returned
    while isinstance(seeded_type, TupleType) and seeded_type.fields:  # As in Relay, the loss is the first field.
        seeded, seeded_type = fields(seeded)[0], seeded_type.fields[0]
    if not is_real(seeded_type) and has_reals(returned):
        advice = 'put the loss first, or use mode="first_order", which differentiates the sum of all fields'
        raise PassError(f"the gradient is of the result's first field, but that is {seeded_type}; {advice}")
    if is_real(seeded_type):
        _accumulate(lets, seeded, filled_like("ones", _value(seeded, seeded_type)), seeded_type)
    _bind(lets, "done", Call(RefRead(backpropagator), []))
    grads = Tuple([_gradient(each, param.checked_type) for each, param in zip(paired, params, strict=True)])
    gradient = Function(params, chain_lets(lets, Tuple([_value(result, returned), grads])), None, function.type_params)
    return gradient, pairing.definitions()


class _PairedModule:
    """The twins of a module's types and globals, in which each float tensor is a pair."""

    def __init__(self, module: IRModule, taken: Iterable[str]) -> None:
        self._module = module
        self._taken = {*taken, *module.type_definitions, *(each.name_hint for each in module.constructors)}
        self._names: dict[str, str] = {}
        self._called: list[str] = []
        self._changed_types: set[str] = set()
        for _ in module.type_definitions:  # A data type changes if its fields hold floats, or a type that changes.
            self._changed_types = {
                name
                for name, data in module.type_definitions.items()
                if any(self.type(each) != each for constructor in data.constructors for each in constructor.inputs)
            }

    def _twin(self, name: str) -> str:
        if name not in self._names:
            candidates = (f"{name}_grad{number or ''}" for number in count())
            self._names[name] = next(each for each in candidates if each not in self._taken)
            self._taken.add(self._names[name])
        return self._names[name]

    def type(self, type_: Type) -> Type:
        if is_real(type_):
            return TupleType([without_values(type_), RefType(without_values(type_))])
        if isinstance(type_, GlobalTypeVar) and type_.name_hint in self._changed_types:
            return type_.replace(name_hint=self._twin(type_.name_hint))
        return type_.map_parts(self.type)

    def constructor(self, constructor: Constructor) -> Constructor:
        if constructor.belong_to.name_hint not in self._changed_types:
            return constructor
        inputs, owner = list(map(self.type, constructor.inputs)), self.type(constructor.belong_to)
        return constructor.replace(name_hint=self._twin(constructor.name_hint), inputs=inputs, belong_to=owner)

    def global_var(self, name: str) -> GlobalVar:
        if name not in self._called:
            self._called.append(name)
        return GlobalVar(self._twin(name))

    def definitions(self) -> IRModule:
        made = IRModule()
        for name in self._called:  # It grows as each function is translated.
            backpropagator = Var("backpropagator", _BACKPROPAGATOR)
            twin = _Translator(self, backpropagator).function(self._module.functions[name])
            made[self._twin(name)] = twin.replace(params=[*twin.params, backpropagator])
        for name in sorted(self._changed_types):
            data = self._module.type_definitions[name]
            header: Any = self.type(data.header)
            made[header.name_hint] = TypeData(header, data.type_vars, list(map(self.constructor, data.constructors)))
        return made


def _bind(lets: Lets, name: str, value: Expr, type_: Type | None = None) -> Var:
    """Only the rules need the type, so it is not an annotation, and inference finds it again."""
    lets.append((Var(name, known_type=type_), value))
    return lets[-1][0]


def _parts(paired: Expr, type_: TupleType) -> Iterator[tuple[Expr, Type]]:
    return ((TupleGetItem(paired, index), each) for index, each in enumerate(type_.fields))


def _value(paired: Expr, type_: Type) -> Expr:
    if is_real(type_):
        return TupleGetItem(paired, 0, known_type=type_)
    if isinstance(type_, TupleType) and has_reals(type_):
        return tuple_of([_value(*each) for each in _parts(paired, type_)])
    return paired if isinstance(paired, Var | Constant) and paired.known_type else paired.replace(known_type=type_)


def _gradient(paired: Expr, type_: Type) -> Expr:
    if isinstance(type_, TupleType):
        return tuple_of([_gradient(*each) for each in _parts(paired, type_)])
    if is_real(type_):
        return RefRead(TupleGetItem(paired, 1), known_type=without_values(type_))
    return call("zeros_like", _value(paired, type_))


def _accumulate(lets: Lets, paired: Expr, grad: Expr, type_: Type) -> None:
    if isinstance(type_, TupleType):
        for (part, part_type), each in zip(_parts(paired, type_), fields(grad), strict=True):
            _accumulate(lets, part, each, part_type)
    elif is_real(type_):
        cell = TupleGetItem(paired, 1)
        _bind(lets, "added", RefWrite(cell, RefRead(cell) + grad))


class _Translator:
    """Translates one global function."""

    def __init__(self, pairing: _PairedModule, backpropagator: Var) -> None:
        self._pairing, self._backpropagator = pairing, backpropagator
        self._values: dict[Any, Any] = {}
        self._lets: dict[Block, Lets] = defaultdict(list)

    def function(self, function: Function) -> Function:
        self._schedule = Schedule(function)
        for block, step in self._schedule.walk():
            lets = self._lets[block]
            if isinstance(step, Binding):
                if (variable := self._variable(step.let.var)) is not (value := self._operand(step.let.value, lets)):
                    lets.append((variable, value))
                continue
            with building_from(step.provenance):
                self._values[step] = self._step(step, block, lets)
        result: Function = self._values[function]
        return result

    def paired(self, value: Expr, lets: Lets, name: str = "pair") -> Expr:
        """A typed value, with a new cell of zeros beside each float tensor."""
        type_ = value.checked_type
        if not has_reals(type_):
            return value
        if isinstance(type_, TupleType):
            made = Tuple([self.paired(each, lets) for each in fields(value)])
        else:
            made = Tuple([value, RefCreate(call("zeros_like", value))])
        return _bind(lets, name, made, self._pairing.type(type_))

    def _variable(self, variable: Var) -> Var:
        if variable not in self._values:
            type_ = self._pairing.type(variable.checked_type)
            self._values[variable] = variable.replace(type_annotation=without_values(type_), known_type=type_)
        twin: Var = self._values[variable]
        return twin

    def _operand(self, expr: Expr, lets: Lets) -> Expr:
        if isinstance(expr, Var):
            return self._variable(expr)
        if isinstance(expr, Constant | MissingConstant):
            return self.paired(expr, lets)
        if isinstance(expr, Constructor):
            return self._pairing.constructor(expr)
        if isinstance(expr, GlobalVar):  # As a value, it must have the type of a closure.
            params = [Var(f"p{index}") for index, _ in enumerate(getattr(expr.checked_type, "arg_types", ()))]
            return Function(params, self._pairing.global_var(expr.name_hint)(*params, self._backpropagator))
        found: Expr = self._values[expr]
        return found

    def _closed(self, block: Block) -> Expr:
        lets = self._lets[block]
        return chain_lets(lets, self._operand(block.result, lets))

    def _step(self, step: Expr, block: Block, lets: Lets) -> Expr:
        if isinstance(step, Let):
            return self._operand(step.body, lets)
        if isinstance(step, Call) and isinstance(step.op, Op):
            return self._operator(step, lets)
        new = self._rebuilt(step, lets)
        if step is block.tail and (may_end_in_a_call(step) or isinstance(step, Function)):
            return new
        if step in self._schedule.recursive_var:  # Its let binds it, under the name by which it may call itself.
            lets.append((variable := self._variable(self._schedule.recursive_var[step]), new))
            return variable
        return _bind(lets, "v", new, self._pairing.type(step.checked_type))

    def _rebuilt(self, step: Expr, lets: Lets) -> Expr:
        blocks = self._schedule.blocks_of.get(step, [])
        if isinstance(step, Function):
            ret_type = step.ret_type and self._pairing.type(step.ret_type)
            return Function(list(map(self._variable, step.params)), self._closed(blocks[0]), ret_type, step.type_params)
        if isinstance(step, If):
            return If(self._operand(step.cond, lets), *map(self._closed, blocks))
        if isinstance(step, Match):
            pairs = zip(step.clauses, blocks, strict=True)
            clauses = [Clause(self._pattern(clause.lhs), self._closed(block)) for clause, block in pairs]
            return Match(self._operand(step.data, lets), clauses, step.complete)
        if isinstance(step, Call):
            args = [self._operand(arg, lets) for arg in step.args]
            if isinstance(step.op, GlobalVar):
                return Call(self._pairing.global_var(step.op.name_hint), [*args, self._backpropagator])
            return Call(self._operand(step.op, lets), args)
        parts: Any = step.children()
        return step.with_children([self._operand(part, lets) for part in parts], known_type=None)

    def _pattern(self, pattern: Any) -> Any:
        if isinstance(pattern, Var):
            return self._variable(pattern)
        if isinstance(pattern, Constructor):
            return self._pairing.constructor(pattern)
        return pattern.with_children(list(map(self._pattern, pattern.children())))

    def _operator(self, step: Call, lets: Lets) -> Expr:
        """The call itself, and the closure that will send its gradient on."""
        # A constant needs no cell, since nothing asks for its gradient.
        paired = {arg: self._operand(arg, lets) for arg in step.args if not isinstance(arg, Constant | MissingConstant)}
        inputs = [_value(paired[arg], arg.checked_type) if arg in paired else arg for arg in step.args]
        value = _bind(lets, "value", step.replace(args=inputs), step.checked_type)
        result = self.paired(value, lets)
        if result is value or not any(has_reals(arg.checked_type) for arg in paired):
            return result
        backward = Lets()
        grad = _bind(backward, "grad", _gradient(result, step.checked_type), without_values(step.checked_type))
        for index, each in input_gradients(step, inputs, value, grad):
            if (arg := step.args[index]) in paired:
                _accumulate(backward, paired[arg], each, arg.checked_type)
        if len(backward) > 1:
            earlier = _bind(lets, "earlier", RefRead(self._backpropagator))
            _bind(lets, "noted", RefWrite(self._backpropagator, Function([], chain_lets(backward, earlier()), UNIT)))
        return result
