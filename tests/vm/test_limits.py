"""Limits and memory: a runaway program is an error, and the machine goes on."""

import gc
import tracemalloc

import numpy as np
import pytest

import workbench as wb
from tests.vm.programs import COUNT_UP, DEPTH, FOLD_LIST, SUM_LOOP, floats, machine
from workbench.errors import LimitError

MIB = 2**20
GROW = """def @main(%x: Tensor[(?), float32], %n: int32) -> Tensor[(?), float32] {
  if (%n == 0) { %x } else { @main(concatenate((%x, %x)), %n - 1) } }"""


def test_call_depth_is_limited_as_in_the_interpreter():
    running = machine(DEPTH)
    with wb.limits.override(call_depth=300):
        for run in (lambda n: running.invoke("main", n), lambda n: wb.run(wb.parse(DEPTH), [n], "interpreter")):
            with pytest.raises(LimitError, match="call_depth"):
                run(300)
            assert run(299) == 299


def test_tail_calls_do_not_count():
    with wb.limits.override(call_depth=2):
        assert machine(SUM_LOOP).invoke("main", 1000) == 500_500


def test_a_huge_tensor_is_refused_only_if_it_is_reached():
    running = machine(
        """def @main(%x: float32) {
          if (%x > 0f) { sum(tanh(broadcast_to(%x, shape=[1000000, 1000000]))) } else { %x } }""",
        None,
    )
    with pytest.raises(LimitError, match="tensor_bytes"):
        running.invoke("main", 1.0)
    assert running.invoke("main", -1.0) == -1


@pytest.mark.parametrize("text", [GROW, "def @main(%x: Tensor[(1024), float32], %n: int32) { tile(%x, reps=[8]) }"])
def test_a_limit_that_is_lowered_later_applies(text):
    running = machine(text)
    assert running.invoke("main", floats(1024), 3).size == 8192
    with wb.limits.override(tensor_bytes=20_000), pytest.raises(LimitError, match="tensor_bytes"):
        running.invoke("main", floats(1024), 3)
    assert running.invoke("main", floats(1024), 3).size == 8192


@pytest.mark.parametrize(
    ("text", "small", "endless"),
    [(FOLD_LIST, [10], [-1]), (DEPTH, [10], [-1]), (GROW, [floats(4), 2], [floats(4), -1])],
    ids=["cells", "stack", "tensors"],
)
def test_all_that_a_run_holds_is_limited(text, small, endless):
    running = machine(text)
    expected = running.invoke("main", *small)
    with wb.limits.override(memory_bytes=4 * MIB):
        with pytest.raises(LimitError, match="memory_bytes"):
            running.invoke("main", *endless)
        np.testing.assert_array_equal(running.invoke("main", *small), expected)


def test_a_loop_reuses_the_cells_and_tensors_that_it_drops():
    running = machine(
        COUNT_UP
        + """def @main(%n: int32, %x: Tensor[(1000), float32]) -> Tensor[(1000), float32] {
          let %items = @count_up(100, Nil);
          let %next = fn () { %x + 1f };
          if (%n == 0) { %x } else { @main(%n - 1, %next()) } }"""
    )
    with wb.limits.override(memory_bytes=100_000):
        assert running.invoke("main", 10_000, np.zeros(1000, np.float32))[0] == 10_000


def test_the_workspace_is_near_the_peak_of_live_tensors():
    body = x = wb.var("x", shape=(256, 256))
    for _ in range(20):
        body = body + wb.exp(wb.tanh(body))
    assert machine(wb.Function([x], body)).executable.program.workspace_bytes == 3 * 256 * 256 * 4


def test_nothing_outlives_a_call_not_even_a_cycle_or_a_failure():
    running = machine(
        """def @main(%x: Tensor[(10000), float32], %n: int32) {
          let %big = exp(%x);
          let %cell = ref(fn () { 0f });
          let %knot = ref_write(%cell, fn () { let %again = ref_read(%cell); sum(%big) });
          (ref_read(%cell)(), 1 / %n) }"""
    )
    x = floats(10_000)

    def held_after(calls):
        for _ in range(calls):
            running.invoke("main", x, 1)
            with pytest.raises(wb.ExecutionError):
                running.invoke("main", x, 0)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()  # It sees the machine's tensors, which come from Python's raw allocator.
    try:
        before = held_after(5)
        assert held_after(200) - before < x.nbytes
    finally:
        tracemalloc.stop()
