"""Compiling a module: its passes, then bytecode, once for each entry point and each set of input sizes."""

import contextvars
import threading
from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence

import numpy as np

from workbench import transform
from workbench.analysis import infer_types, specialize
from workbench.analysis.call_graph import callees, reachable_functions
from workbench.analysis.narrowing import rebinds_names
from workbench.errors import PassError, WorkbenchError
from workbench.interpreter.values import Value
from workbench.ir import (
    Constant,
    Function,
    GlobalVar,
    IRModule,
    Program,
    TensorType,
    as_module,
    paused_gc,
    post_order,
    substitute,
)
from workbench.transform.manager import Pass, flatten_passes
from workbench.vm.bytecode import Bytecode
from workbench.vm.kept_weights import KeptWeights

SPECIALISATIONS_KEPT = 8
_SPECIALISED_AT_ONCE = 2  # Later sizes must come `_RECURRENCES` times in `_RECENT_CALLS`: a decoder's never do.
_RECURRENCES, _RECENT_CALLS = 4, 16
_SMALLEST_WEIGHT = 4096

_Shapes = tuple[tuple[str, tuple[int, ...]], ...]


def pipeline(winograd: bool = True) -> list[Pass]:
    """The passes that `compile` runs unless it is given others: the default ones, amid those for the kernels."""
    from workbench.vm.passes import RecognizeQuantization, lowering_pipeline

    simplifying = [step for step in transform.default_pipeline() if step.name != "FuseOps"]
    return [RecognizeQuantization(), *simplifying, *lowering_pipeline(winograd=winograd)]


def compile(module: Program, passes: Pass | Iterable[Pass] | None = None, *, winograd: bool = True) -> "Executable":
    """Compile a module or an expression. `passes=[]` compiles the program as it is.

    Without `winograd`, every convolution is direct.
    """
    return Executable(as_module(module), pipeline(winograd) if passes is None else passes)


class Executable:
    """A compiled module, which any number of machines and threads can share. `compile` makes one."""

    @paused_gc()
    def __init__(self, module: IRModule, passes: Pass | Iterable[Pass]) -> None:
        self._module, self._passes = module.snapshot(), flatten_passes(passes)
        self._context = contextvars.copy_context()  # Code that is compiled later sees today's PassContext.
        self._lock = threading.RLock()
        self._entries: dict[str, _EntryPoint] = {}
        self._compiled: OrderedDict[tuple[str, _Shapes], Bytecode] = OrderedDict()
        self._kept: dict[Bytecode, KeptWeights] = {}
        self.observed_fallbacks: set[str] = set()
        if "main" in module.functions and not self._entry("main").dynamic_inputs:
            self._compile("main", ())

    @property
    def program(self) -> Bytecode:
        """The bytecode of `main`, for inputs of any size that it allows."""
        return self._compile("main", ())

    @property
    def fallbacks(self) -> list[str]:
        """The operators that would run outside compiled code, by their NumPy references."""
        with self._lock:
            programs = [self.program] if "main" in self._module.functions else []
            sites = [site for each in (*programs, *self._compiled.values()) for site in each.sites]
        return sorted({site.name for site in sites if site.is_fallback} | self.observed_fallbacks)

    def disassemble(self) -> str:
        """The bytecode of `program`, as text."""
        return self.program.disassemble()

    def typed_source(self, name: str) -> IRModule:
        """The function `name` and all that it uses, typed and before any pass."""
        return self._entry(name).module

    def program_for(self, name: str, args: Sequence[Value]) -> Bytecode:
        """The bytecode that runs `name` on these checked arguments, specialised on their sizes."""
        return self._compile(name, self._entry(name).shapes_of(args))

    def program_to_repeat(self, name: str, args: Sequence[Value]) -> Bytecode:
        """Like `program_for`, for one call of many: specialises only on sizes that recur, and keeps weights packed."""
        with self._lock:
            entry = self._entry(name)
            shapes = entry.shapes_of(args)
            entry.recent.append(shapes)
            known = [sizes for own, sizes in self._compiled if own == name and sizes]
            is_worthwhile = len(known) < _SPECIALISED_AT_ONCE or entry.recent.count(shapes) >= _RECURRENCES
            code = self._compile(name, shapes if is_worthwhile or shapes in known else ())
            if entry.calls_itself:
                return code
            if code not in self._kept:
                self._kept = {each: self._kept[each] for each in self._compiled.values() if each in self._kept}
                self._kept[code] = KeptWeights(code, name)
            kept = self._kept[code]
        return kept.program_for(args)

    def __repr__(self) -> str:
        return f"<Executable of {', '.join(f'@{name}' for name in self._module.functions) or 'nothing'}>"

    def _entry(self, name: str) -> "_EntryPoint":
        with self._lock:
            if name not in self._entries:
                self._entries[name] = _EntryPoint(self._module, name)
            return self._entries[name]

    def _compile(self, name: str, shapes: _Shapes) -> Bytecode:
        with self._lock:
            if (name, shapes) not in self._compiled:
                self._compiled[name, shapes] = self._context.copy().run(self._build, name, shapes)
                specialised = [key for key in self._compiled if key[1]]
                if len(specialised) > SPECIALISATIONS_KEPT:
                    del self._compiled[specialised[0]]
            self._compiled.move_to_end((name, shapes))
            return self._compiled[name, shapes]

    @paused_gc()
    def _build(self, name: str, shapes: _Shapes) -> Bytecode:
        from workbench.vm.compiler import compile_bytecode  # Loads LLVM.

        module = self._entry(name).module
        if shapes:
            try:
                module = specialize(module, shapes=dict(shapes), entry=name)
            except WorkbenchError:  # These sizes break a call that may never be reached. If it is, it says why.
                return self._compile(name, ())
        for step in self._passes:
            module = step(module)
        if name not in module.functions:
            raise PassError(f"the passes removed @{name}")
        return compile_bytecode(self._sharing_weights(module) if self._compiled else module, name)

    def _sharing_weights(self, module: IRModule) -> IRModule:
        """The passes pack the weights anew for each specialisation. One copy of each is enough."""
        earlier = {each for code in self._compiled.values() for each in _weights(code.module)}
        if not (fresh := [each for each in _weights(module) if each not in earlier]):
            return module
        types = {each.checked_type for each in fresh} & {each.checked_type for each in earlier}
        by_digest = {each.digest: each for each in earlier if each.checked_type in types}
        twins = {
            each: by_digest[each.digest] for each in fresh if each.checked_type in types and each.digest in by_digest
        }
        functions = {name: substitute(function, twins) for name, function in module.functions.items()}
        return module.with_functions(functions).mark_typed()


def _weights(module: IRModule) -> list[Constant]:
    terms = (term for function in module.functions.values() for term in post_order(function))
    return [term for term in terms if isinstance(term, Constant) and term.data.nbytes >= _SMALLEST_WEIGHT]


class _EntryPoint:
    """A function, with only what it reaches, so that a fault elsewhere in its module does not stop it."""

    def __init__(self, module: IRModule, name: str) -> None:
        function: Function = module[GlobalVar(name)]
        reached = reachable_functions(module, [name])
        pruned = module.with_functions({each: body for each, body in module.functions.items() if each in reached})
        self.module = pruned.mark_typed() if module.is_typed else infer_types(pruned)
        params = self.module.functions[name].params
        self.dynamic_inputs = {
            param.name_hint: index
            for index, param in enumerate(params)
            if isinstance(type_ := param.checked_type, TensorType)
            and (type_.shape is None or not all(isinstance(dim, int) for dim in type_.shape))
        }
        """The positions of the parameters to specialise on, by name."""
        self.calls_itself = any(name in callees(function) for function in self.module.functions.values())
        """A recursive function is not specialised, since it may call itself with other sizes and weights."""
        self.recent: deque[_Shapes] = deque(maxlen=_RECENT_CALLS)
        has_clear_names = len({param.name_hint for param in function.params}) == len(params)
        if self.dynamic_inputs and (
            not has_clear_names or self.calls_itself or rebinds_names(self.module.functions[name])
        ):
            self.dynamic_inputs = {}

    def shapes_of(self, args: Sequence[Value]) -> _Shapes:
        return tuple((param, np.shape(args[index])) for param, index in self.dynamic_inputs.items())
