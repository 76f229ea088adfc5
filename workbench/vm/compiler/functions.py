"""Writing the instructions of each function, in the order that its schedule gives."""

from collections.abc import Iterator, Sequence

from workbench.errors import ExecutionError
from workbench.interpreter.checks import with_checks
from workbench.interpreter.evaluate import missing_data_error
from workbench.interpreter.operators import located
from workbench.ir import (
    Binding,
    Block,
    Call,
    Constant,
    Constructor,
    Expr,
    Function,
    GlobalVar,
    If,
    IRModule,
    Let,
    Match,
    MissingConstant,
    Op,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    TupleType,
    Type,
    Var,
    nest,
    paused_gc,
)
from workbench.ir.trampoline import Task, run_task
from workbench.vm.bytecode import Bytecode, CallSite, Instruction, Routine
from workbench.vm.compiler.buffers import plan_buffers
from workbench.vm.compiler.draft import FunctionDraft
from workbench.vm.compiler.registers import finish
from workbench.vm.compiler.scalars import immediate, select_instruction
from workbench.vm.compiler.tables import EmptyCell, FunctionSource, Operand, Tables
from workbench.vm.layout import CLOSURE, FLOAT32, REFERENCE, TUPLE, Opcode, make_tag

# Branches may nest to any depth. A task gives None once it has left the function.
_Writing = Task[Operand | None]


@paused_gc()
def compile_bytecode(module: IRModule, entry: str) -> Bytecode:
    """The bytecode of a typed module's `entry` and of all that it uses, with its kernels linked."""
    module = with_checks(module).module
    tables = Tables(module)
    tables.function_index(tables.global_source(entry))
    instructions: list[Instruction] = []
    functions: list[Routine] = []
    workspace = 0
    for source in tables.sources:  # The list grows as functions are met.
        draft, arity, start = _FunctionWriter(tables, source).write(), len(source.function.params), len(instructions)
        draft.drop_unused()
        workspace = max(workspace, plan_buffers(draft, tables.sites))
        code, frame_size, variables = finish(draft, arity + bool(source.captures), start)
        instructions += code
        addresses = range(start, len(instructions))
        functions.append(Routine(source.name, addresses, arity, bool(source.captures), frame_size, variables))
    tables.planner.planner.link()
    return Bytecode(module, instructions, functions, tables.constants, tables.sites, workspace)


class _FunctionWriter:
    """Emits the draft of one function."""

    def __init__(self, tables: Tables, source: FunctionSource) -> None:
        self._tables, self._source, self._schedule = tables, source, source.schedule
        self._draft = FunctionDraft()
        self._values: dict[Expr, Operand] = dict(source.known)
        self._fields: dict[int, Sequence[Operand]] = {}  # Of the tuples made here.
        self._loaded: dict[int, Operand] = {}

    def write(self) -> FunctionDraft:
        draft, function = self._draft, self._source.function
        for param in function.params:
            self._bind(param, draft.new_register(param, param.known_type))
        if self._source.captures:
            closure = draft.new_register(function, None)
            draft.names[closure] = "closure"
            if itself := self._schedule.recursive_var.get(function):
                self._bind(itself, closure)
            for index, captured in enumerate(self._source.captures):
                self._bind(captured, draft.compute(Opcode.GET_FIELD, captured, [closure], index))
        run_task(self._block(self._schedule.body(function), is_tail=True))
        return draft

    def _bind(self, expr: Expr, value: Operand) -> None:
        self._values[expr] = value
        if isinstance(expr, Var) and isinstance(value, int):
            self._draft.names.setdefault(value, f"%{expr.name_hint}")

    def _value(self, expr: Expr) -> Operand:
        if expr in self._values:
            return self._values[expr]
        if isinstance(expr, GlobalVar):
            return self._tables.global_source(expr.name_hint)
        if isinstance(expr, Constructor):
            return self._tables.constructor_source(expr)
        if isinstance(expr, MissingConstant):
            raise missing_data_error(expr)
        assert isinstance(expr, Constant)
        return expr

    def _register(self, value: Operand, user: Expr) -> int:
        if isinstance(value, int):
            return value
        register = self._draft.compute(Opcode.LOAD, user, (), self._tables.constant_index(value))
        self._draft.counted.discard(register)
        self._loaded[register] = value
        if isinstance(value, Constant):
            self._draft.nodes[register] = value
        return register

    def _registers(self, exprs: Sequence[Expr], user: Expr) -> list[int]:
        return [self._register(self._value(expr), user) for expr in exprs]

    def _block(self, block: Block, is_tail: bool) -> _Writing:
        tail = block.tail if is_tail else None
        for step in block.steps:
            if isinstance(step, Binding):
                self._bind(step.let.var, self._value(step.let.value))
                continue
            if isinstance(step, Call):
                value = yield from self._call(step, step is tail)
            elif isinstance(step, If | Match):
                value = yield from self._branches(step, step is tail)
            else:
                value = self._plain_step(step)
            if value is None:
                return None
            self._values[step] = value
        if not is_tail:
            return self._value(block.result)
        self._draft.emit(Opcode.RETURN, block.result, self._registers([block.result], block.result))
        return None

    def _plain_step(self, step: Expr) -> Operand:
        draft = self._draft
        match step:
            case Let():
                return self._value(step.body)
            case Tuple():
                return self._make(TUPLE, [self._value(each) for each in step.fields], step)
            case TupleGetItem():
                return self._field(self._value(step.tuple_value), step.index, step, step.known_type)
            case Function():
                return self._closure(step)
            case RefCreate():
                return self._make(REFERENCE, [self._value(step.value)], step)
            case RefRead():
                return draft.compute(Opcode.GET_FIELD, step, self._registers([step.ref], step), 0)
            case RefWrite():
                draft.emit(Opcode.WRITE_REFERENCE, step, self._registers([step.ref, step.value], step))
                return EmptyCell(TUPLE)
        raise located(ExecutionError(f"a {type(step).__name__} cannot be compiled"), step)

    def _make(self, tag: int, fields: Sequence[Operand], node: Expr) -> Operand:
        if not fields:
            return EmptyCell(tag)
        register = self._draft.compute(Opcode.MAKE, node, [self._register(each, node) for each in fields], tag)
        self._draft.counted.add(register)
        if tag == TUPLE:
            self._fields[register] = fields
        return register

    def _field(self, value: Operand, index: int, node: Expr, type_: Type | None) -> Operand:
        if isinstance(value, int) and value in self._fields:
            return self._fields[value][index]
        register = self._draft.new_register(node, type_)
        self._draft.emit(Opcode.GET_FIELD, node, [self._register(value, node)], (index,), [register])
        return register

    def _closure(self, function: Function) -> Operand:
        itself = self._schedule.recursive_var.get(function)
        name = f"%{itself.name_hint}" if itself else f"{self._source.name.partition('.')[0]}.fn"
        source = FunctionSource(name, function, self._schedule)
        for used in self._schedule.captures(function):
            if used is not itself:
                if isinstance(self._values[used], int):
                    source.captures.append(used)
                else:
                    source.known[used] = self._values[used]
        if source.captures:
            tag = make_tag(CLOSURE, self._tables.function_index(source))
            return self._make(tag, [self._values[each] for each in source.captures], function)
        if itself:
            source.known[itself] = source
        return source

    def _call(self, call: Call, is_tail: bool) -> _Writing:
        args = [self._value(arg) for arg in call.args]
        if isinstance(call.op, Constructor):
            return self._make(self._tables.tags[call.op.name_hint], args, call)
        if isinstance(call.op, Op) and (selected := select_instruction(call)):
            return self._scalar(call, args, *selected)
        is_fused = isinstance(call.op, Function) and call.op.is_primitive and not self._schedule.captures(call.op)
        if isinstance(call.op, Op) or is_fused:
            if site := self._tables.planner.site(call):
                return self._invoke(site, args)
            assert isinstance(call.op, Function)
            self._values.update(zip(call.op.params, args, strict=True))
            inlined: Operand | None = yield self._block(self._schedule.body(call.op), is_tail=False)
            return inlined
        callee, inputs = self._value(call.op), [self._register(arg, call) for arg in args]
        arguments: tuple[int, ...] = ()
        if isinstance(callee, FunctionSource):
            opcode, arguments = Opcode.TAIL_CALL if is_tail else Opcode.CALL, (self._tables.function_index(callee),)
        else:
            opcode = Opcode.TAIL_CALL_CLOSURE if is_tail else Opcode.CALL_CLOSURE
            inputs.append(self._register(callee, call))
        if not is_tail:
            return self._draft.compute(opcode, call, inputs, *arguments)
        self._draft.emit(opcode, call, inputs, arguments)
        return None

    def _scalar(self, call: Call, args: list[Operand], opcode: Opcode, arguments: tuple[int, ...]) -> int:
        if opcode is Opcode.ADD and not isinstance(args[0], int):
            args = args[::-1]
        if opcode in (Opcode.ADD, Opcode.SUBTRACT) and (number := immediate(args[1], arguments[0])) is not None:
            addend = number if opcode is Opcode.ADD else -number
            return self._draft.compute(Opcode.ADD_IMMEDIATE, call, [self._register(args[0], call)], *arguments, addend)
        inputs = [self._register(arg, call) for arg in args]
        is_unary = opcode is Opcode.ARITHMETIC and len(inputs) == 1
        return self._draft.compute(opcode, call, inputs * 2 if is_unary else inputs, *arguments)

    def _invoke(self, site: CallSite, args: list[Operand]) -> Operand:
        call = site.call
        inputs = [
            register
            for arg, value in zip(call.args, args, strict=True)
            for register in self._leaves(value, arg.checked_type, call)
        ]
        outputs = [self._draft.new_register(call, type_) for type_ in site.output_types]
        self._draft.emit(Opcode.INVOKE, call, inputs, (len(self._tables.sites),), outputs)
        self._tables.sites.append(site)
        result: Operand = nest(call.checked_type, iter(outputs), lambda fields: self._make(TUPLE, fields, call))
        return result

    def _leaves(self, value: Operand, type_: Type, user: Expr) -> Iterator[int]:
        if not isinstance(type_, TupleType):
            yield self._register(value, user)
            return
        for index, part in enumerate(type_.fields):
            yield from self._leaves(self._field(value, index, user, part), part, user)

    def _branches(self, step: If | Match, is_tail: bool) -> _Writing:
        draft, blocks = self._draft, self._schedule.blocks_of[step]
        subject = self._register(self._value(step.cond if isinstance(step, If) else step.data), step)
        result, end = draft.new_register(step, step.known_type), draft.new_label()
        for index, block in enumerate(blocks):
            otherwise, can_fail = draft.new_label(), False
            if isinstance(step, Match):
                can_fail = self._test_pattern(step.clauses[index].lhs, subject, otherwise, step)
            elif index == 0:
                can_fail = True
                self._test_condition(subject, otherwise, step)
            value = yield self._block(block, is_tail)
            if value is not None:
                draft.emit(Opcode.MOVE, step, [self._register(value, step)], outputs=[result])
            if not can_fail:
                break
            if value is not None:
                draft.emit(Opcode.JUMP, step, target=end)
            draft.items.append(otherwise)
        else:
            draft.emit(Opcode.FAIL, step, [subject])
        if is_tail or not blocks:
            return None
        draft.items.append(end)
        return result

    def _test_condition(self, condition: int, otherwise: int, node: If) -> None:
        """A comparison of integers and the branch on it are one instruction."""
        draft, made = self._draft, self._draft.definitions.get(condition)
        if made is None or made.opcode is not Opcode.COMPARE or made.arguments[0] >= FLOAT32:
            draft.emit(Opcode.TEST, node, [condition], target=otherwise)
        elif (number := immediate(self._loaded.get(made.inputs[1]), made.arguments[0])) is not None:
            draft.emit(Opcode.TEST_IMMEDIATE, node, made.inputs[:1], (*made.arguments, number), target=otherwise)
        else:
            draft.emit(Opcode.TEST_COMPARE, node, made.inputs, made.arguments, target=otherwise)

    def _test_pattern(self, root: Pattern, subject: int, otherwise: int, node: Match) -> bool:
        """Bind the pattern's variables, or jump to `otherwise`. Says whether it can jump."""
        pending: list[tuple[Pattern, Operand]] = [(root, subject)]
        can_fail = False
        for pattern, value in pending:
            if isinstance(pattern, PatternVar):
                self._bind(pattern.var, value)
            elif isinstance(pattern, PatternTuple | PatternConstructor):
                holders = [each.var if isinstance(each, PatternVar) else None for each in pattern.patterns]
                types = [holder.known_type if holder else None for holder in holders]
                fields: Sequence[Operand]
                if isinstance(pattern, PatternTuple):
                    fields = [self._field(value, index, node, type_) for index, type_ in enumerate(types)]
                else:
                    outputs = list(map(self._draft.new_register, [holder or node for holder in holders], types))
                    tag = self._tables.tags[pattern.constructor.name_hint]
                    self._draft.emit(Opcode.UNPACK, node, [self._register(value, node)], (tag,), outputs, otherwise)
                    fields, can_fail = outputs, True
                pending += zip(pattern.patterns, fields, strict=True)
        return can_fail
