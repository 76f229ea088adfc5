import numpy as np
import pytest

import workbench as wb
from tests.vm.kernels.guarded import (
    ROUNDS,
    KernelFailure,
    as_one_call,
    check,
    op,
    plan_of,
    run_call,
    sizes,
    tensor,
)
from workbench.ir import DTYPES
from workbench.vm.kernels.operators import POINTWISE
from workbench.vm.plan import Status

DIVISIONS = {"divide", "floor_divide", "mod", "floor_mod"}
ATTRS = {"clip": {"a_min": -1.5, "a_max": 300.0}, "nn.leaky_relu": {"alpha": 0.1}}


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if np.dtype(dtype).kind != "f":
        limits = np.iinfo(dtype)
        small = [value for value in (-7, -2, -1, 0, 1, 2, 3, 7, limits.bits, 100) if value >= limits.min]
        return np.array([limits.min, limits.min + 1, *small, limits.max - 1, limits.max], dtype)
    limits = np.finfo(dtype)
    positive = [0, limits.smallest_subnormal, limits.tiny, 1e-3, 0.5, 1, 1.5, 2.5, 3, 9.5, 80, 300, limits.max, np.inf]
    return np.array([*positive, *(-value for value in positive), np.nan], dtype)


def assert_within_ulps(actual, expected, ulps, name=""):
    assert actual.dtype == expected.dtype
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, name)
    else:
        limits = np.finfo(expected.dtype)
        np.testing.assert_allclose(actual, expected, rtol=ulps * float(limits.eps), atol=limits.tiny, err_msg=name)


def compare(build, inputs, ulps):
    module = as_one_call(build, inputs)
    actual = run_call(module["main"].body, inputs)
    expected = wb.run(module, inputs, executor="interpreter")
    for field, got, wanted in zip(module["main"].body.op.body.fields, actual, expected, strict=True):
        assert_within_ulps(got, wanted, ulps, f"{field.op_name} to {wanted.dtype}")


def accepts(name, dtype):
    try:
        as_one_call(lambda x: op(name)(*[x] * op(name).num_inputs, **ATTRS.get(name, {})), [np.zeros(1, dtype)])
    except wb.TypeCheckError:
        return False
    return True


def check_every_operator(dtype):
    left, right = (grid.ravel() for grid in np.meshgrid(edge_values(dtype), edge_values(dtype)))
    divisor = right if left.dtype.kind == "f" else np.where(right == 0, 1, right).astype(dtype)
    names = [name for name in sorted(POINTWISE - {"cast"}) if accepts(name, dtype)]

    def build(x, y, nonzero):
        operands = {name: [x, nonzero if name in DIVISIONS else y, x][: op(name).num_inputs] for name in names}
        return wb.Tuple([op(name)(*operands[name], **ATTRS.get(name, {})) for name in names])

    compare(build, [left, right, divisor], ulps=4)


@pytest.mark.parametrize("dtype", DTYPES if ROUNDS > 1 else ["bool", "int8", "int64", "uint32", "float16", "float64"])
def test_every_operator_at_the_edges_of_each_dtype(dtype):
    check_every_operator(dtype)


def test_every_operator_at_the_edges_of_float32(build):
    check_every_operator("float32")


@pytest.mark.parametrize(
    "dtype", DTYPES if ROUNDS > 1 else ["bool", "int16", "uint64", "float16", "float32", "float64"]
)
def test_casts(dtype):
    compare(lambda x: wb.Tuple([x.astype(target) for target in DTYPES]), [edge_values(dtype)], ulps=0)


def test_float16_conversions_are_exact(build, rng):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    check(rng, lambda x: x.astype("float32"), halves, tolerance=0)
    finite = np.sort(halves[np.isfinite(halves)].astype(np.float64))
    ties = (finite[1:] + finite[:-1]) / 2
    for dtype in ("float32", "float64"):
        near = [np.nextafter(ties.astype(dtype), towards) for towards in (ties.astype(dtype), -np.inf, np.inf)]
        check(rng, lambda x: x.astype("float16"), np.concatenate(near), tolerance=0)


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf", "sigmoid"])
def test_polynomials_are_accurate_everywhere(build, name):
    every_scale = np.arange(0, 2**32, 50_021, dtype=np.uint64).astype(np.uint32).view(np.float32)
    x = np.concatenate([every_scale[np.isfinite(every_scale)], np.linspace(-10, 10, 40_001, dtype=np.float32)])
    (actual,) = run_call(as_one_call(op(name), [x])["main"].body, [x])
    wide = [x.astype(np.float64)]
    with np.errstate(over="ignore"):
        expected = wb.run(as_one_call(op(name), wide), wide, executor="interpreter").astype(np.float32)
    assert_within_ulps(actual, expected, 4)


def test_broadcasting_formulas(build, rng):
    for _ in range(8 * ROUNDS):
        shape = [*sizes(rng, rng.integers(0, 4), 4), *sizes(rng, 1, 70)]
        shapes = [[extent if rng.random() < 0.7 else 1 for extent in shape[rng.integers(0, 2) :]] for _ in range(3)]
        inputs = [tensor(rng, each, specials=1) for each in shapes]
        check(rng, lambda a, b, c: wb.where(a < b, wb.nn.relu(a * c), wb.maximum(b, c) - a), *inputs)


def test_many_tiny_rows(rng):
    check(rng, lambda x, y: wb.exp(x + y), tensor(rng, (2, 700, 3)), tensor(rng, (2, 1, 3)))


def test_layers_of_pointwise_operators(rng):
    data, vectors = tensor(rng, (2, 5, 7, 3), specials=3), [np.abs(tensor(rng, 5)) for _ in range(4)]
    check(rng, op("nn.batch_norm"), data, *vectors)
    check(rng, lambda x, a, b: op("nn.prelu")(op("nn.bias_add")(x, a), b), data, *vectors[:2])
    check(rng, op("nn.dropout"), data)
    check(rng, lambda x: op("power")(x, 2.0) + op("power")(x, 3.0) + op("power")(x, 1.0), data)


@pytest.mark.parametrize("name", sorted(DIVISIONS))
def test_integer_division_by_zero_is_reported(name):
    inputs = [np.ones(5, np.int32), np.array([1, 2, 3, 4, 0], np.int32)]
    with pytest.raises(KernelFailure) as failure:
        run_call(as_one_call(op(name), inputs)["main"].body, inputs)
    assert failure.value.args == (Status.DIVISION_BY_ZERO,)


@pytest.mark.parametrize(
    "ignore",
    [
        lambda x, y: op("zeros_like")(y),
        lambda x, y: op("reshape_like")(x, y),
        lambda x, y: op("strided_slice")(y, begin=[0], end=[0]),
    ],
)
def test_a_division_that_nothing_reads_still_fails(ignore):
    inputs = [np.zeros(3, np.int32)]
    with pytest.raises(KernelFailure):
        run_call(as_one_call(lambda x: ignore(x, x / x), inputs)["main"].body, inputs)


def test_a_long_fused_chain_does_not_recurse(rng):
    def chain(x):
        for step in range(600):
            x = op("reshape")(-x, newshape=[(6, 1), (2, 3)][step % 2])
        return x

    check(rng, chain, tensor(rng, 6))


def test_shapes_and_constants_share_one_kernel():
    calls = [
        as_one_call(lambda x, k=size: wb.exp(x * float(k)), [np.zeros(size, np.float32)])["main"].body
        for size in (5, 1000)
    ]
    assert len({launch.kernel.address for call in calls for launch in plan_of(call).launches}) == 1
