"""Faults that show only on an input of one particular kind."""

import tracemalloc

import numpy as np
import pytest

import workbench as wb
from tests.debug.programs import floats, model
from workbench.analysis.dataflow import Dataflow
from workbench.inputs.sizes import find_forced_sizes


def test_a_discarded_value_may_lie_outside_its_domain():
    # As in T5's position buckets, every input takes the logarithm of zero and casts it to an integer.
    bucket = 'where(%x - %x < 1f, 0, cast(log(%x - %x), dtype="int32"))'
    before = f'cast({bucket}, dtype="float32") + %y'
    assert wb.compare(floats(before), floats("%y")).kind == "equivalent"
    assert wb.compare(floats(before), floats("abs(%y)")).kind == "differs"


def test_a_guard_that_becomes_a_product_lets_nan_through():
    verdict = wb.compare(floats("where(%x >= 0f, sqrt(%x), 0f)"), floats('cast(%x >= 0f, dtype="float32") * sqrt(%x)'))
    assert verdict.kind == "differs"
    assert np.isnan(verdict.results[1]).any()


def test_a_meaningless_value_that_decides_a_comparison_proves_nothing():
    assert wb.compare(floats("sqrt(%x) < 2f"), floats("logical_not(sqrt(%x) >= 2f)")).kind == "equivalent"


@pytest.mark.parametrize("through", ["float16", "float32", "float64"])
def test_integers_do_not_survive_a_cast_to_floats_and_back(through):
    before = floats(f'cast(cast(%x, dtype="{through}"), dtype="int64")', dtype="int64")
    verdict = wb.compare(before, floats("%x", dtype="int64"))
    assert verdict.kind == "differs"
    with np.errstate(all="ignore"):
        assert (verdict.counterexample["x"].astype(through).astype(np.int64) != verdict.counterexample["x"]).any()


@pytest.mark.parametrize("axis", [0, 1])
def test_a_dropped_slice_shows_on_a_long_input(axis):
    signature = "(float[batch, length] x) => (float[?, ?] y)"
    bounds = f"<int64[1] start = {{0}}, int64[1] end = {{512}}, int64[1] axis = {{{axis}}}>"
    before = model(f"{signature} {bounds} {{ y = Slice(x, start, end, axis) }}")
    verdict = wb.compare(before, model(f"{signature} {{ y = Identity(x) }}"))
    assert verdict.kind == "differs"
    assert verdict.counterexample["x"].shape[axis] == 513


def test_a_loop_that_starts_from_a_constant_is_blamed():
    signature = "(float[4] x, int64 n) => (float[4] y)"
    body = "step (int64 i, bool c, float[4] v) => (bool d, float[4] w) { d = Identity(c) w = Relu(x) }"
    before = model(f'{signature} <bool go = {{1}}> {{ ["loop"] y = Loop(n, go, x) <body = {body}> }}')
    verdict = wb.compare(before, model(f"{signature} {{ y = Relu(x) }}"))
    assert verdict.counterexample["n"] <= 0
    assert "loop" in {origin for node in verdict.culprits for origin in node.origin}


@pytest.mark.parametrize("groups", [1, 2])
def test_a_dynamic_size_that_a_weight_fixes_gets_that_value(groups):
    def network(activation):
        x = wb.var("x", shape=("batch", "channels", "height", "width"))
        weight = wb.const(np.ones((4, 5, 12, 12), np.float32))
        return wb.Function([x], activation(wb.nn.conv2d(x, weight, groups=groups)))

    verdict = wb.compare(network(wb.nn.relu), network(wb.abs))
    assert verdict.kind == "differs"
    assert verdict.counterexample["x"].shape[1] == 5 * groups
    assert wb.debug.valid_inputs(network(wb.abs))["x"].shape[1] == 5 * groups


def test_a_size_that_seems_fixed_is_also_tried_at_one():
    signature = "(float[rows, 4] x) => (float[?, 4] y)"
    before = model(f"{signature} <float[6, 1] zeros = {{0, 0, 0, 0, 0, 0}}> {{ y = Add(x, zeros) }}")
    verdict = wb.compare(before, model(f"{signature} {{ y = Identity(x) }}"))
    assert verdict.counterexample["x"].shape == (1, 4)


def test_a_size_with_an_upper_limit_is_not_fixed():
    program = model("""(float[length] x) => (float[length] y)
        <float[6] table = {1, 2, 3, 4, 5, 6}, int64[1] start = {0}> {
        end = Shape(x)  positions = Slice(table, start, end)  y = Add(x, positions)
    }""")
    assert find_forced_sizes(Dataflow(wb.from_onnx(program))) == {}


def test_a_value_that_decides_a_size_gets_little_memory():
    text = "(float[1, 1, 4, 4] x, float[4] scales) => (float[?, ?, ?, ?] y) {{ r = Resize(x, , scales)  {} }}"
    tracemalloc.start()
    try:
        verdict = wb.compare(*(model(text.format(each)) for each in ("y = Sin(r)", "a = Neg(r) b = Sin(a) y = Neg(b)")))
        assert tracemalloc.get_traced_memory()[1] < 200 * 2**20
    finally:
        tracemalloc.stop()
    assert verdict.kind == "tested"
