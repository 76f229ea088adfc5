"""Running a program with some of its parts in each precision."""

from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, MutableMapping, Sequence
from typing import NamedTuple

import numpy as np

from workbench.debug.accuracy.pairing import Pairing, Part
from workbench.interpreter import Interpreter
from workbench.interpreter.operators import apply_op
from workbench.interpreter.probes import BYTES_PER_STEP, bytes_moved
from workbench.interpreter.values import Closure, Value
from workbench.ir import Call, Expr, Function, IRModule, Schedule, Tuple, Var, paused_gc, post_order, substitute

Values = Mapping[str, Value]
Results = tuple[Value, ...]


class _PartFunction(NamedTuple):
    inputs: list[str]
    closure: Closure


class _MeteredInterpreter(Interpreter):
    work = 0

    def apply_op(self, call: Call, args: list[Value]) -> Value:
        result = apply_op(call, args)
        self.work += BYTES_PER_STEP + bytes_moved(args, result)
        return result


class Mixer:
    """Runs each part in either precision. Between parts, values have the types of `before`, which loses nothing."""

    @paused_gc()
    def __init__(self, pairing: Pairing, inputs: Sequence[str]) -> None:
        self.pairing, self._interpreter = pairing, _MeteredInterpreter(IRModule())
        values = pairing.values
        self._names = {values[name]: name for name in inputs}
        self._constants: dict[str, Value] = {}
        made = self._run(self._stage([values[name] for name in pairing.constants], ()), {})
        self._constants = dict(zip(pairing.constants, made, strict=True))
        self._exact: dict[Part, _PartFunction] = {}
        self._lowered: dict[Part, _PartFunction] = {}
        self._reads: dict[Part, set[str]] = {}
        last_reader: dict[str, Part] = {}
        for part in pairing.parts:
            self._exact[part] = self._stage([values[name] for name in part.outputs], part.inputs)
            self._reads[part] = set(self._exact[part].inputs)
            if part.lowered is not None:
                self._lowered[part] = self._stage(part.lowered, part.inputs)
                self._reads[part].update(self._lowered[part].inputs)
            for name in part.outputs:
                self._names.setdefault(values[name], name)
            last_reader.update(dict.fromkeys(self._reads[part], part))
        self._spent: dict[Part, list[str]] = {}
        for name in last_reader.keys() - set(pairing.outputs):
            self._spent.setdefault(last_reader[name], []).append(name)

    @property
    def lowered_parts(self) -> list[Part]:
        return list(self._lowered)

    @property
    def work(self) -> int:
        """The work of all runs so far. See `Run.work`."""
        return self._interpreter.work

    def exact(self, part: Part, values: Values) -> Results:
        return self._run(self._exact[part], values)

    def lowered(self, part: Part, values: Values) -> Results:
        return self._run(self._lowered[part], values)

    def exact_values(self, inputs: Values) -> dict[str, Value]:
        """Every value of `before`."""
        values = {**self._constants, **inputs}
        for part in self.pairing.parts:
            values.update(zip(part.outputs, self.exact(part, values), strict=True))
        return values

    def run(
        self, kept: Collection[Part], inputs: Values, watch: Callable[[Part, Results], None] | None = None
    ) -> Results:
        """The outputs of `after` with these parts put back."""
        values = {**self._constants, **{name: self._retyped(name, value) for name, value in inputs.items()}}
        for part in self.pairing.parts:
            results = (self.exact if part in kept or part.lowered is None else self.lowered)(part, values)
            self._store(part, results, values)
            if watch:
                watch(part, results)
        return tuple(self._retyped(name, values[name]) for name in self.pairing.outputs)

    def resume(
        self, exact: Values, parts: Collection[Part], how: Callable[[Part, Values], Results] | None = None
    ) -> Results:
        """The outputs of `before` with only these parts lowered, or run by `how`. What they do not reach is not run."""
        changed: dict[str, Value] = {}
        values = ChainMap(changed, exact)  # type: ignore[arg-type]
        for part in self.pairing.parts:
            if part in parts or not changed.keys().isdisjoint(self._reads[part]):
                results = ((how or self.lowered) if part in parts else self.exact)(part, values)
                self._store(part, results, changed)
                for name in part.outputs:
                    if _is_same_integer(changed[name], exact[name]):
                        del changed[name]
        return tuple(values[name] for name in self.pairing.outputs)

    def _store(self, part: Part, results: Results, values: MutableMapping[str, Value]) -> None:
        values.update(zip(part.outputs, results, strict=True))
        for name in self._spent.get(part, ()):
            values.pop(name, None)

    def _retyped(self, name: str, value: Value) -> Value:
        return self.pairing.retyped[name].round_trip(value) if name in self.pairing.retyped else value

    def _run(self, stage: _PartFunction, values: Values) -> Results:
        results: Results = self._interpreter.call(stage.closure, [values[name] for name in stage.inputs])
        return results

    def _stage(self, results: Sequence[Expr], inputs: Sequence[str]) -> _PartFunction:
        """A function of the values that these are computed from. An importer may have looked past a node's inputs."""
        body, names = Tuple(results), ChainMap({self.pairing.values[name]: name for name in inputs}, self._names)
        sources = [each for each in post_order(body, stop_at=names) if isinstance(each, Expr) and each in names]
        params = {each: Var(names[each], known_type=each.known_type) for each in sources}
        function = Function(list(params.values()), substitute(body, params))
        return _PartFunction([names[each] for each in sources], Closure(function, Schedule(function), {}))


def _is_same_integer(new: Value, old: Value) -> bool:
    """Shape arithmetic is much of a transformer, and a change of precision leaves it as it was."""
    return isinstance(new, np.ndarray) and new.dtype.kind in "iub" and np.array_equal(new, old)
