"""Sorts, running totals, scatters, nonzeros and random numbers."""

import numpy as np
import pytest

import workbench as wb
from tests.vm.kernels.guarded import ROUNDS, KernelFailure, as_one_call, check, op, plan_of, run_call, sizes, tensor


@pytest.fixture(autouse=True, params=["whole", "sliced"])
def slicing(request, monkeypatch):
    if request.param == "sliced":
        monkeypatch.setattr("workbench.vm.kernels.schedule._CYCLES_BETWEEN_INTERRUPTS", 1)
        monkeypatch.setattr("workbench.vm.kernels.schedule._MOST_SLICES", 3)
        monkeypatch.setattr("workbench.vm.kernels.library.sorting._LONG_RUN", 40)


def with_ties(rng, shape, dtype):
    data = tensor(rng, shape, dtype, specials=6)
    if dtype in ("uint64", "int64"):
        return data * np.array(2**61 + 1, dtype)
    return data.round(1) if data.dtype.kind == "f" else data


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int8", "int64", "uint64", "bool"])
def test_sorts_are_stable_and_put_nan_last(rng, dtype):
    for length in (1, 17, 300, 1000) * ROUNDS:
        axis, is_ascend = int(rng.integers(-2, 2)), bool(rng.integers(2))
        data = np.moveaxis(with_ties(rng, (length, 3), dtype), 0, axis)
        attrs = {"axis": axis, "is_ascend": is_ascend}
        check(rng, lambda x, attrs=attrs: op("argsort")(x, **attrs), data)
        attrs["k"] = int(rng.choice([1, 5, 60, 200]))
        check(rng, lambda x, attrs=attrs: op("topk")(x, dtype="int64", **attrs), data, tolerance=0)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int64"])
def test_running_totals(build, rng, dtype):
    for shape, axis in [((40,), 0), ((3, 9, 21), 1), ((4, 1), -1), ((2, 3, 5), None)] * ROUNDS:
        data, exclusive = tensor(rng, shape, dtype, specials=1), bool(rng.integers(2))
        check(rng, lambda x, axis=axis, exclusive=exclusive: -op("cumsum")(x, axis=axis, exclusive=exclusive), data)
        attrs = {"kind": rng.choice(["sum", "prod"]), "exclusive": exclusive, "reverse": True}
        check(rng, lambda x, attrs=attrs: op("dyn.cumulative")(x, wb.const(-1), **attrs), data)


def test_a_float16_total_does_not_stall(rng):
    check(rng, op("cumsum"), np.ones(5000, np.float16), tolerance=0)


@pytest.mark.parametrize("mode", ["update", "add", "mul", "max", "min"])
def test_scatters_apply_repeated_indices_in_order(rng, mode):
    for dtype in ("float32", "float16", "int32", "bool"):
        shape, count, axis = [*sizes(rng, 2, 5), 150], int(rng.integers(0, 9)), int(rng.integers(-3, 3))
        data = tensor(rng, shape, dtype, specials=3)
        indices = rng.integers(-shape[axis], shape[axis], [int(rng.integers(1, extent + 1)) for extent in shape])
        inputs = data, indices, tensor(rng, indices.shape, dtype, specials=3)
        check(rng, lambda *x, axis=axis: op("scatter_elements")(*x, axis=axis, reduction=mode), *inputs, tolerance=0)
        depth = int(rng.integers(1, 4))
        coordinates = np.stack([rng.integers(-extent, extent, (count, 2)) for extent in shape[:depth]])
        inputs = data, coordinates, tensor(rng, [count, 2, *shape[depth:]], dtype)
        check(rng, lambda *x: op("scatter_nd")(*x, mode=mode), *inputs, tolerance=0)


@pytest.mark.parametrize("index", [3, -4, 2**62])
def test_a_scatter_checks_its_indices(index):
    inputs = [np.zeros(3, np.float32), np.array([[0, index]]), np.ones(2, np.float32)]
    with pytest.raises(KernelFailure):
        run_call(as_one_call(op("scatter_nd"), inputs)["main"].body, inputs)


@pytest.mark.parametrize("error", [0, -2, 2])
def test_nonzeros_never_overrun_their_count(rng, error):
    for shape in [(50,), (3, 4, 5)]:
        data = np.where(rng.random(shape) < 0.5, tensor(rng, shape, specials=4), 0)
        count = wb.const(np.array([np.count_nonzero(data) + error]))
        check(rng, lambda x, count=count: op("packed.argwhere")(x, count), data)


@pytest.mark.parametrize(("name", "mean", "deviation"), [("random_normal", 0, 1), ("random_uniform", 0.5, 12**-0.5)])
def test_random_numbers(rng, name, mean, deviation):
    shape = wb.const(np.array([4, 10_000]))
    check(rng, lambda: op(name)(shape, dtype="float32", seed=7.0), tolerance=0)
    call = as_one_call(lambda: op(name)(shape, dtype="float64"), [])["main"].body
    first, second = (run_call(call, [], threads=4)[0] for _ in range(2))
    assert len({*first.flat, *second.flat}) == 2 * first.size
    assert np.allclose([first.mean(), first.std()], [mean, deviation], atol=0.04)


def test_a_long_sort_is_cut_into_launches():
    call = as_one_call(op("argsort"), [np.zeros(10**7, np.float32)])["main"].body
    assert max(launch.cycles for launch in plan_of(call).launches) <= 2 * 10**8
