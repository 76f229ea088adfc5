"""Plans made ready for one machine: when it loads, or when a dynamic site meets new shapes."""

import ctypes
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.analysis import node_cost
from workbench.analysis.annotate import retyped
from workbench.analysis.cost import op_calls
from workbench.ir import (
    Array,
    Call,
    Constant,
    Function,
    Fusion,
    Op,
    RelationError,
    TensorType,
    TupleType,
    Type,
    Var,
    leaf_types,
    nest,
    rewrite,
)
from workbench.ir.types import MAX_TRACKED_ELEMENTS
from workbench.limits import limits
from workbench.op.result_type import result_type
from workbench.vm.bytecode import CallSite
from workbench.vm.compiler.sites import largest_result
from workbench.vm.kernels import Planner, constant_weights, structure_of
from workbench.vm.layout import WORD, PlanBinding
from workbench.vm.plan import ALIGNMENT, Plan, Pointer, Space
from workbench.vm.runtime.memory import address_of, aligned_bytes
from workbench.vm.runtime.values import Slot, Values

# Work is counted in the operations of a float32 product. Others take longer, and a call of libm far longer.
_WORK_BETWEEN_INTERRUPTS = 8 * 10**9
_OTHER_PRODUCT_WORK, _ELEMENT_WORK = 8, 100
_WORK_PER_FUEL, _CYCLES_PER_FUEL = 64, 5
_MOST_SLICES = 256
_DYNAMIC_PLANS_KEPT = 4096


@dataclass(eq=False)
class Bound:
    """A `PlanBinding`, with the memory and the code that it points to."""

    binding: PlanBinding
    plan: Plan
    memory: Array

    @property
    def address(self) -> int:
        return ctypes.addressof(self.binding)


class Binder:
    def __init__(self, values: Values, threads: int, workspace: int, most_outputs: int) -> None:
        self._values, self._threads, self._workspace = values, threads, workspace
        self._scalar_places = aligned_bytes(ALIGNMENT * most_outputs)
        self._planners: dict[int, Planner] = {}
        self._dynamic: OrderedDict[object, Bound | None] = OrderedDict()
        self._numbers: dict[object, int] = {}  # A structure is slow to hash, so each gets a number.
        self._structures: dict[Call, int] = {}

    def bind_static(self, sites: Sequence[CallSite]) -> list[Bound | None]:
        """Bind each static site. The compiler planned for one thread, so a call with several parts is planned again."""
        planned: dict[int, tuple[Plan, int]] = {}
        for site in sites:
            if site.plan and id(site.plan) not in planned:
                parts = self._parts(site.call)
                shared = self._planner(parts).plan(site.call) if parts > 1 and site.plan.launches else None
                planned[id(site.plan)] = (shared, parts) if shared and shared.view_of is None else (site.plan, 1)
        for planner in self._planners.values():
            planner.link()
        bound: dict[object, Bound] = {}
        for site in sites:
            if site.plan and (key := (id(site.plan), site.offsets)) not in bound:
                bound[key] = self._bind(site.call, *planned[id(site.plan)], site.offsets, {})
        return [bound.get((id(site.plan), site.offsets)) for site in sites]

    def bind_dynamic(self, site: CallSite, inputs: Sequence[Slot]) -> Bound | None:
        """None if the call is left to the operator's reference, which also explains what is wrong with it."""
        types = [type_ for tag, _ in inputs if (type_ := self._values.type_of(tag))]
        if len(types) < len(inputs):
            return None
        if site.call not in self._structures:
            self._structures[site.call] = self._numbers.setdefault(structure_of(site.call), len(self._numbers))
        for positions in _contents_to_try(types):
            contents = {position: self._values.fetch(inputs[position]) for position in positions}
            guards = tuple((position, array.tobytes()) for position, array in contents.items())
            nested = _argument_types(site.call, types, contents)
            key: object = (self._structures[site.call], nested, guards, len(site.output_types))
            if (shared := self._dynamic.get(key)) and shared.plan.packed_inputs:
                key = key, constant_weights(site.call)
            if key not in self._dynamic:
                call = _concrete_call(site, nested)
                if call and (largest_result(call) or 0) > limits.tensor_bytes:
                    return None
                self._dynamic[key] = self._plan_now(call, dict(guards)) if call else None
                if len(self._dynamic) > _DYNAMIC_PLANS_KEPT:
                    self._dynamic.popitem(last=False)
            self._dynamic.move_to_end(key)
            if bound := self._dynamic[key]:
                return bound if bound.binding.largest <= limits.tensor_bytes else None
        return None

    def _plan_now(self, call: Call, guards: dict[int, bytes]) -> Bound | None:
        parts = self._parts(call)
        if (plan := self._planner(parts).plan(call)) is None:
            return None
        self._planner(parts).link()
        return self._bind(call, plan, parts, (None,) * len(leaf_types([call.checked_type])), guards)

    def _parts(self, call: Call) -> int:
        """A long call is cut into more parts than there are threads, so that an interrupt can come between them."""
        return self._threads * min(_MOST_SLICES, 1 + _work(call) // (_WORK_BETWEEN_INTERRUPTS * self._threads))

    def _planner(self, parts: int) -> Planner:
        if parts not in self._planners:
            self._planners[parts] = Planner(threads=parts)
        return self._planners[parts]

    def _bind(
        self, call: Call, plan: Plan, parts: int, offsets: Sequence[int | None], guards: dict[int, bytes]
    ) -> Bound:
        inputs: Any = leaf_types(arg.checked_type for arg in call.args)
        outputs: Any = leaf_types([call.checked_type])
        fuel = _work(call) // _WORK_PER_FUEL // max(1, len(plan.launches))
        image = _Image()
        patches: list[int] = []
        launches: list[int] = []
        first_source = {Space.INPUT: 0, Space.OUTPUT: len(inputs), Space.SCRATCH: len(inputs) + len(outputs)}
        for launch in plan.launches:
            count, stride = parts if launch.parallel else 1, (2 + len(launch.words)) * WORD
            cost = max(fuel, launch.cycles // _CYCLES_PER_FUEL)
            for part in range(count):
                start = image.add([part, count])
                for word in launch.words:
                    if not isinstance(word, Pointer):
                        image.add([word])
                    elif word.space is Space.TABLE:
                        image.add([address_of(plan.tables[word.index]) + word.byte_offset])
                    else:
                        source = first_source[word.space] + (0 if word.space is Space.SCRATCH else word.index)
                        patches += [image.add([0]), source, word.byte_offset]
                if part % self._threads == 0:
                    at_once = min(self._threads, count - part)
                    launches += [launch.kernel.address, start, stride, at_once, 1 + cost * at_once // count]
        places: list[int] = []
        for index, (type_, offset) in enumerate(zip(outputs, offsets, strict=True)):
            planned = 0 if offset is None else self._workspace + offset
            place = planned if type_.shape else address_of(self._scalar_places) + index * ALIGNMENT
            places += [self._values.tag_for(type_.dtype, type_.shape), type_.nbytes, place]
        checks = [word for position, raw in guards.items() for word in (position, len(raw), image.add_bytes(raw))]
        tags = [self._values.tag_for(type_.dtype, type_.shape) for type_ in inputs]
        tables = {"input_tags": tags, "outputs": places, "guards": checks, "patches": patches, "launches": launches}
        starts = {name: image.add(table) for name, table in tables.items()}
        memory = image.finish()
        binding = PlanBinding(
            **{name: address_of(memory) + start for name, start in starts.items()},
            guard_count=len(guards),
            patch_count=len(patches) // 3,
            launch_count=len(launches) // 5,
            view_of=-1 if plan.view_of is None else plan.view_of,
            largest=largest_result(call),
            flops=known_flops(call),
        )
        return Bound(binding, plan, memory)


class _Relative(int):
    """An offset in an image, which becomes an address when the image is finished."""


class _Image:
    """Words that may point at one another."""

    def __init__(self) -> None:
        self._words: list[int] = []

    def add(self, words: Sequence[int]) -> int:
        start = _Relative(len(self._words) * WORD)
        self._words += words
        return start

    def add_bytes(self, raw: bytes) -> int:
        return self.add(np.frombuffer(raw + bytes(-len(raw) % WORD), np.int64).tolist())

    def finish(self) -> Array:
        memory = np.array(self._words, np.int64)
        memory[[index for index, word in enumerate(self._words) if type(word) is _Relative]] += address_of(memory)
        return memory


def known_flops(call: Call) -> int:
    """A call's floating-point operations, or 0 if they depend on unknown sizes."""
    flops = node_cost(call).flops
    return min(flops, 2**52) if isinstance(flops, int) else 0


def _work(call: Call) -> int:
    """A cautious estimate of a static call's time."""
    moved = node_cost(call).bytes
    work = moved * _ELEMENT_WORK // WORD if isinstance(moved, int) else 0
    for each in op_calls(call.op) if isinstance(call.op, Function) else [call]:
        if isinstance(each.op, Op) and each.op.fusion is Fusion.OUT_ELEMENTWISE_FUSABLE and len(each.args) > 1:
            is_float32 = getattr(each.checked_type, "dtype", None) == "float32"
            work += known_flops(each) * (1 if is_float32 else _OTHER_PRODUCT_WORK)
        else:
            work += known_flops(each) * _ELEMENT_WORK
    return min(work, 2**62)


def _contents_to_try(types: Sequence[TensorType]) -> Iterator[list[int]]:
    """The sets of inputs whose values a plan may depend on, smallest first. It is invalid once they change."""
    small = [at for at, type_ in enumerate(types) if isinstance(type_.size, int) and type_.size <= MAX_TRACKED_ELEMENTS]
    yield []
    if small[1:] and small[0] == 0:
        yield small[1:]
    if small:
        yield small


def _argument_types(call: Call, types: Sequence[TensorType], contents: dict[int, Array]) -> tuple[Type, ...]:
    leaves = (TensorType.of(contents[at], with_value=True) if at in contents else each for at, each in enumerate(types))
    return tuple(nest(arg.checked_type, leaves, TupleType) for arg in call.args)


def _concrete_call(site: CallSite, types: Sequence[Type]) -> Call | None:
    """The site's call on arguments of these types, if they suit it and settle the shapes of its results."""
    op: Any = site.call.op
    args = [
        arg if isinstance(arg, Constant) else Var("input", type_, known_type=type_)
        for type_, arg in zip(types, site.call.args, strict=True)
    ]
    try:
        if isinstance(op, Function):
            op = _concrete_function(op, [each.checked_type for each in args])
        result = op.body.checked_type if isinstance(op, Function) else result_type(op, site.call.attrs, types)
    except RelationError:
        return None
    call = Call(op, args, site.call.attrs, known_type=result)
    return call if largest_result(call) is not None and len(leaf_types([result])) == len(site.output_types) else None


def _concrete_function(function: Function, types: Sequence[Type]) -> Function:
    params = {
        old: Var(old.name_hint, type_, known_type=type_) for old, type_ in zip(function.params, types, strict=True)
    }

    def typed(old: Any, new: Any) -> Any:
        if isinstance(new, Call) and isinstance(new.op, Op):
            return new.replace(known_type=result_type(new.op, new.attrs, [each.checked_type for each in new.args]))
        return params.get(old) or retyped(new)

    return Function(list(params.values()), rewrite(function.body, typed), attrs=function.attrs)
