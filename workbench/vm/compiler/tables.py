"""What the functions of one program share: each other, constants, constructors and sites."""

from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.ir import (
    Array,
    Call,
    Constant,
    Constructor,
    Expr,
    Function,
    IRModule,
    Schedule,
    Var,
)
from workbench.vm.bytecode import CallSite
from workbench.vm.compiler.sites import SitePlanner
from workbench.vm.layout import CLOSURE, DATA, make_tag


@dataclass(eq=False)
class FunctionSource:
    """A function that is compiled only if something calls it or stores it."""

    name: str
    function: Function
    schedule: Schedule
    captures: list[Expr] = field(default_factory=list)
    known: dict[Expr, "Operand"] = field(default_factory=dict)  # What it uses from outside that needs no capturing.


class EmptyCell(NamedTuple):
    tag: int


# A register, or something known now, which is loaded only where a register is needed.
Operand = int | Constant | EmptyCell | FunctionSource


class Tables:
    def __init__(self, module: IRModule) -> None:
        self.sources: list[FunctionSource] = []
        self.constants: list[Array | int] = []
        self.sites: list[CallSite] = []
        self.planner = SitePlanner()
        self.tags = {each.name_hint: make_tag(DATA, index) for index, each in enumerate(module.constructors)}
        self._module = module
        self._named: dict[str, FunctionSource] = {}
        self._function_indices: dict[FunctionSource, int] = {}
        self._constant_indices: dict[object, int] = {}

    def global_source(self, name: str) -> FunctionSource:
        return self._source(f"@{name}", self._module.functions[name])

    def constructor_source(self, constructor: Constructor) -> FunctionSource:
        """A constructor that is passed around is a function that applies it."""
        fields = [Var(f"field{index}") for index in range(len(self._module.constructor(constructor.name_hint).inputs))]
        return self._source(constructor.name_hint, Function(fields, Call(constructor, fields)))

    def function_index(self, source: FunctionSource) -> int:
        if source not in self._function_indices:
            self._function_indices[source] = len(self.sources)
            self.sources.append(source)
        return self._function_indices[source]

    def constant_index(self, value: Constant | EmptyCell | FunctionSource) -> int:
        if isinstance(value, FunctionSource):
            value = EmptyCell(make_tag(CLOSURE, self.function_index(value)))
        key: object = value
        if isinstance(value, Constant) and value.data.ndim == 0:  # Equal numbers share one entry.
            key = (value.data.dtype, value.data.tobytes())
        if key not in self._constant_indices:
            self._constant_indices[key] = len(self.constants)
            self.constants.append(value.data if isinstance(value, Constant) else value.tag)
        return self._constant_indices[key]

    def _source(self, name: str, function: Function) -> FunctionSource:
        if name not in self._named:
            self._named[name] = FunctionSource(name, function, Schedule(function))
        return self._named[name]
