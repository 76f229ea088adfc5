"""The `INVOKE` instruction: check the inputs, place the outputs, and call the kernels by address."""

import ctypes

from workbench.vm import layout
from workbench.vm.layout import COUNTED, INT8, INT64, KIND_MASK, SCALAR, TENSOR, WORD, Exit
from workbench.vm.native.heap import bits_of, new_tensor, put, share, tag_of
from workbench.vm.native.intrinsics import (
    binding_at,
    bytes_at,
    call_0,
    counter_at,
    guard_at,
    jitted,
    launch_at,
    output_at,
    patch_at,
    state_at,
    words_at,
)
from workbench.vm.native.scalars import wrap
from workbench.vm.native.workers import run_launch
from workbench.vm.plan import Status

_OUTPUT, _GUARD, _PATCH, _LAUNCH, _COUNTER = map(
    ctypes.sizeof, (layout.Output, layout.InputGuard, layout.Patch, layout.BoundLaunch, layout.Counter)
)


@jitted
def _accepts(machine: int, bound: int, base: int, inputs: int) -> bool:
    """Whether a binding suits the inputs, a count and then registers. Notes their addresses on the way."""
    state, binding = state_at(machine), binding_at(bound)
    addresses = words_at(state.addresses)
    for index in range(words_at(inputs)[0]):
        register = base + words_at(inputs)[1 + index]
        tag = tag_of(register)
        if tag & ~COUNTED != words_at(binding.input_tags)[index]:
            return False
        addresses[index] = register + WORD if tag & KIND_MASK == SCALAR else bits_of(register)
    for index in range(binding.guard_count):
        guard = guard_at(binding.guards + index * _GUARD)
        for byte in range(guard.size):
            if bytes_at(addresses[guard.input])[byte] != bytes_at(guard.expected)[byte]:
                return False
    is_within_limit: bool = binding.largest <= state.tensor_limit
    return is_within_limit


@jitted
def _prepare(machine: int, bound: int, input_count: int, output_count: int) -> bool:
    """Give every output an address and every launch its pointers, unless memory runs out."""
    state, binding = state_at(machine), binding_at(bound)
    addresses = words_at(state.addresses)
    for index in range(output_count):
        output = output_at(binding.outputs + index * _OUTPUT)
        address = output.place if output.place else new_tensor(machine, output.size)
        if not address:
            return False
        if output.tag & KIND_MASK == SCALAR:
            words_at(address)[0] = 0
        addresses[input_count + index] = address
    addresses[input_count + output_count] = state.scratch
    for index in range(binding.patch_count):
        patch = patch_at(binding.patches + index * _PATCH)
        words_at(patch.word)[0] = addresses[patch.source] + patch.offset
    if binding.view_of >= 0:  # A view to or from a scalar, which has no lasting address, is a copy.
        for byte in range(output_at(binding.outputs).size):
            bytes_at(addresses[input_count])[byte] = bytes_at(addresses[binding.view_of])[byte]
    return True


@jitted
def _run_launches(machine: int, bound: int) -> int:
    state, binding = state_at(machine), binding_at(bound)
    while state.next_launch < binding.launch_count:
        launch = binding.launches + state.next_launch * _LAUNCH
        status = run_launch(state.pool, launch)
        if status != Status.OK:
            return Exit.DIVISION_BY_ZERO.value if status == Status.DIVISION_BY_ZERO else Exit.INDEX_OUT_OF_RANGE.value
        state.fuel -= launch_at(launch).cost
        state.next_launch += 1
        if state.fuel <= 0 and state.next_launch < binding.launch_count:
            return Exit.OUT_OF_FUEL.value
    state.next_launch = 0
    return Exit.NONE.value


@jitted
def _store_outputs(bound: int, addresses: int, base: int, outputs: int) -> None:
    for index in range(words_at(outputs)[0]):
        output = output_at(binding_at(bound).outputs + index * _OUTPUT)
        tag, bits = output.tag, words_at(addresses)[index]
        if tag & KIND_MASK == SCALAR:
            bits = wrap(tag, words_at(bits)[0]) if INT8 <= tag <= INT64 else words_at(bits)[0]
        put(base + words_at(outputs)[1 + index], tag if output.place else tag | COUNTED, bits)


@jitted
def invoke(machine: int, base: int, site: int, inputs: int, outputs: int) -> int:
    """Run a site, or go on with one that ran out of fuel between two launches. Gives an `Exit`."""
    state = state_at(machine)
    bound, input_count = words_at(state.bindings)[site], words_at(inputs)[0]
    is_starting = state.next_launch == 0
    if is_starting and not (bound != 0 and _accepts(machine, bound, base, inputs)):
        return Exit.NEEDS_HOST.value
    binding = binding_at(bound)
    if binding.view_of >= 0:
        source, tag = base + words_at(inputs)[1 + binding.view_of], output_at(binding.outputs).tag
        if tag_of(source) & KIND_MASK == TENSOR and tag & KIND_MASK == TENSOR:
            share(base + words_at(outputs)[1], tag | (tag_of(source) & COUNTED), bits_of(source))
            return Exit.NONE.value
    started = call_0(state.clock) if state.counters else 0
    if is_starting and not _prepare(machine, bound, input_count, words_at(outputs)[0]):
        return Exit.OUT_OF_MEMORY.value
    outcome = _run_launches(machine, bound)
    if outcome == Exit.NONE:
        _store_outputs(bound, state.addresses + input_count * WORD, base, outputs)
    if state.counters:
        counter = counter_at(state.counters + site * _COUNTER)
        counter.nanoseconds += call_0(state.clock) - started
        if is_starting:
            counter.calls += 1
            counter.flops += binding.flops
    return outcome
