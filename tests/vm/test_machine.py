"""Compiling and invoking: arguments, entry points, dynamic shapes, fallbacks and profiles."""

import gc
import weakref

import numpy as np
import pytest

import workbench as wb
from tests.vm.programs import FIB, assert_same, floats, machine
from workbench.vm.executable import SPECIALISATIONS_KEPT

DIFFERENCE = "def @main(%name: int32, %self: int32) { %name - %self }"
DYNAMIC = "def @main(%x: Tensor[(?, 4), float32]) { nn.relu(%x + %x) }"


def test_arguments_go_by_position_or_by_name():
    running = machine(DIFFERENCE)
    assert (
        running.invoke("main", 5, 3) == running.invoke("main", 5, self=3) == running.invoke("main", self=3, name=5) == 2
    )


@pytest.mark.parametrize(
    ("args", "named", "message"),
    [
        (["main", 1], {}, "1 inputs were given for 2"),
        (["main", 1], {"name": 2}, "name was given both by position and by name"),
        (["main", 1], {"other": 2}, "no input named other"),
        (["main", 1, np.float32(2)], {}, "self must be int32"),
        (["mian", 1, 2], {}, "does not define mian"),
        ([1, 2], {}, "a function's name"),
    ],
)
def test_a_wrong_call_is_explained(args, named, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        machine(DIFFERENCE).invoke(*args, **named)


def test_a_machine_needs_an_executable_and_a_count_of_threads():
    with pytest.raises(wb.WorkbenchError, match=r"vm\.compile"):
        wb.vm.VirtualMachine(wb.parse(FIB))
    with pytest.raises(wb.WorkbenchError, match="threads"):
        machine(FIB, threads=0)


def test_results_belong_to_the_caller():
    running, x = (
        machine('def @main(%x: Tensor[(4), float32]) { (%x, exp(%x), ones(shape=[4], dtype="int8")) }', None),
        floats(4),
    )
    first = running.invoke("main", x)
    for part in first:
        part[:] = 9
    assert_same(running.invoke("main", x), (floats(4), np.exp(floats(4)), np.ones(4, np.int8)))
    assert all((part == 9).all() for part in first)


def test_inputs_may_be_strided_or_misaligned():
    running = machine("def @main(%x: Tensor[(4), float32]) { %x + %x }")
    misaligned = np.zeros(17, np.uint8)[1:].view(np.float32)
    misaligned[:] = floats(4)
    for x in (floats(8)[::-2], misaligned, floats(4).astype(">f4")):
        np.testing.assert_array_equal(running.invoke("main", x), 2 * x)


def test_any_function_can_be_invoked_and_a_faulty_one_stops_only_itself():
    module = wb.parse(FIB + "def @double(%n: int32) { %n * 2 }")
    module["broken"] = wb.Function([], wb.const(1) + wb.const(1.5))
    running = machine(module, None)
    assert [running.invoke(name, 10) for name in ("main", "fib", "double")] == [55, 55, 20]
    with pytest.raises(wb.TypeCheckError):
        running.invoke("broken")


def test_an_executable_neither_keeps_nor_follows_the_module():
    module = wb.parse(DYNAMIC)
    running, watched = machine(module, None), weakref.ref(module)
    module["main"] = wb.Function([], wb.const(0))
    del module
    gc.collect()
    assert watched() is None
    assert running.invoke("main", floats(2, 4)).shape == (2, 4)


def test_a_dynamic_module_is_specialised_on_sizes_that_recur_in_a_bounded_cache():
    seen = []

    @wb.transform.module_pass(opt_level=0)
    def note_shape(module, context):
        seen.append(module["main"].params[0].checked_type.shape[0])
        return module

    running, many = machine(DYNAMIC, [note_shape]), range(3, SPECIALISATIONS_KEPT + 3)
    for rows in [1, 1, 2, *range(20, 40), *np.repeat(many, 4), many[-1], 1, 1, 1, 1]:
        assert_same(running.invoke("main", floats(rows, 4)), np.maximum(2 * floats(rows, 4), 0))
    assert [size if isinstance(size, int) else "any" for size in seen] == [1, 2, "any", *many, 1]


def test_sizes_that_break_only_an_untaken_branch_still_run():
    running = machine(
        """def @main(%x: Tensor[(?), float32], %is_pair: bool) {
          if (%is_pair) { sum(%x + ones(shape=[2], dtype="float32")) } else { sum(%x) } }""",
        None,
    )
    assert running.invoke("main", np.ones(3, np.float32), False) == 3
    with pytest.raises(wb.ExecutionError, match="add cannot take"):
        running.invoke("main", np.ones(3, np.float32), True)


def test_main_may_call_itself_with_other_sizes():
    running = machine(
        """def @main(%x: Tensor[(?), float32], %n: int32) -> Tensor[(?), float32] {
          if (%n == 0) { %x } else { @main(concatenate((%x, %x)), %n - 1) } }""",
        None,
    )
    assert_same(running.invoke("main", floats(2), 2), np.tile(floats(2), 4))


def test_shapes_that_depend_on_data_run_compiled_kernels():
    running = machine("def @main(%x: Tensor[(6), int32]) { %0 = argwhere(%x); sum(%0 * %0) }")
    for x in ([1, 0, 1, 0, 0, 1], [0, 0, 0, 0, 0, 0], [0, 1, 0, 0, 0, 0], [1, 0, 1, 0, 0, 1]):
        assert running.invoke("main", x) == (np.flatnonzero(x) ** 2).sum()
    assert running.executable.fallbacks == ["argwhere"]


def test_a_plan_that_depends_on_contents_is_dropped_when_they_change():
    x, shape = wb.var("x", shape=(12,)), wb.var("shape", shape=(2,), dtype="int64")
    running = machine(wb.Function([x, shape], wb.transpose(wb.op.get("dyn.reshape")(x, shape))))
    for sizes in ([3, 4], [2, 6], [3, 4]):
        assert_same(running.invoke("main", floats(12), sizes), floats(12).reshape(sizes).T)
    assert not running.executable.fallbacks


@pytest.mark.parametrize(
    ("declared", "body", "found"),
    [("Tensor[(1000), float32]", "%x + %x", r"Tensor\[\(2\), float32\]"), ("float32", "%x * %x", r"Tensor\[\(2\)")],
)
def test_a_dynamic_value_is_checked_before_static_code_sees_it(declared, body, found):
    running = machine(
        f"""def @fixed(%x: {declared}) {{ {body} }}
        def @forget(%x: Tensor[?, float32]) -> Tensor[?, float32] {{ %x }}
        def @main(%x: Tensor[(2), float32]) {{ @fixed(@forget(%x)) }}"""
    )
    with pytest.raises(wb.ExecutionError, match=f"argument 1 of @fixed must be .*, not {found}"):
        running.invoke("main", floats(2))


def test_an_operator_without_a_kernel_runs_in_numpy_and_is_listed():
    kept = []

    @wb.op.register("test_machine.flip", lambda attrs, data: data)
    def flip(data):
        kept.append(data)
        return data[::-1]

    x = wb.var("x", shape=(4,))
    running = machine(wb.Function([x], flip(x + x) * x), None)
    assert running.executable.fallbacks == ["test_machine.flip"]
    assert_same(running.invoke("main", floats(4)), 2 * floats(4)[::-1] * floats(4))
    rows = running.profile("main", floats(4, seed=1)).rows
    assert [(row.name, row.calls) for row in rows if row.is_fallback] == [("test_machine.flip", 1)]
    assert_same(kept[0], 2 * floats(4))  # What a reference keeps is not the machine's memory.


def test_profile_ties_time_calls_and_flops_to_nodes():
    running = machine(
        """def @loop(%n: int32, %x: Tensor[(32, 32), float32]) -> Tensor[(32, 32), float32] {
          if (%n == 0) { %x } else { @loop(%n - 1, tanh(nn.dense(%x, %x, units=None))) } }
        def @main(%x: Tensor[(32, 32), float32]) { @loop(7, %x) }"""
    )
    profile = running.profile("main", floats(32, 32))
    assert_same(profile.result, running.invoke("main", floats(32, 32)))
    rows = {row.node.op_name: row for row in profile.rows}
    assert {name: row.calls for name, row in rows.items()} == {"nn.dense": 7, "tanh": 7}
    dense = rows["nn.dense"]
    assert dense.flops == 7 * 2 * 32**3
    assert 0 < dense.seconds < profile.seconds
    assert dense.gflops == pytest.approx(dense.flops / dense.seconds / 1e9)
    assert dense.node in wb.ir.post_order(profile.module["loop"])
    assert "nn.dense" in str(profile)


def test_profile_names_origins_as_text():
    x = wb.var("x", shape=(8,))
    call = wb.exp(x).replace(provenance=wb.ir.Provenance(origin=("<b>layer</b>",)))
    profile = machine(wb.Function([x], wb.tanh(call)), None).profile("main", floats(8))
    assert [row.origin for row in profile.rows] == [("<b>layer</b>",)]
    assert [each.op_name for each in profile.rows[0].nodes] == ["exp", "tanh"]
    assert "&lt;b&gt;layer" in profile._repr_html_()


def test_winograd_can_be_turned_off():
    x = wb.var("x", shape=(1, 64, 28, 28))
    convolution = wb.nn.conv2d(x, wb.const(floats(64, 64, 3, 3)), padding=(1, 1))
    assert "winograd" in wb.vm.compile(convolution).disassemble()
    assert "winograd" not in wb.vm.compile(convolution, winograd=False).disassemble()


def test_a_constant_without_data_says_so():
    with pytest.raises(wb.ExecutionError, match="left out"):
        machine(wb.Function([], wb.exp(wb.ir.MissingConstant(0, wb.TensorType((2,))))))


def test_specialisations_share_their_packed_weights():
    x, weight = wb.var("x", shape=("batch", 64)), floats(64, 64)
    running = machine(wb.Function([x], wb.nn.dense(x, wb.const(weight))), None)
    for rows in (2, 5):
        assert_same(running.invoke("main", floats(rows, 64)), floats(rows, 64) @ weight.T)
    first, second = (running.executable.program_for("main", [floats(rows, 64)]) for rows in (2, 5))
    assert first is not second
    assert first.constants[0] is second.constants[0] is not weight
