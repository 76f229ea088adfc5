"""The operators' references on values that are easy to work out, and their agreement with their relations."""

import numpy as np
import pytest

import workbench as wb
from workbench import nn

F, I = np.float32, np.int32  # noqa: E741
ROW, GRID = F([1, 2, 3, 4]), I([[1, 2, 3], [4, 5, 6]])
IMAGE = np.arange(1, 10, dtype=F).reshape(1, 1, 3, 3)
INF, NAN = np.inf, np.nan

CASES = {
    "divide_truncates": (wb.divide(I([7, -7, -(2**31)]), I([2, 2, -1])), [3, -3, -(2**31)]),
    "floor_divide": (wb.floor_divide(I([7, -7]), I(2)), [3, -4]),
    "mod_and_floor_mod": (wb.stack([wb.mod(I(-7), I(2)), wb.floor_mod(I(-7), I(2))]), [-1, 1]),
    "round_away": (wb.round(F([0.5, -2.5, 0.49999997, INF])), [1, -3, 0, INF]),
    "negative_power": (wb.power(I([2, 1, -1, 3]), I([-1, -1, -3, 2])), [0, 1, -1, 9]),
    "cast_saturates": (wb.cast(F([-1.9, 300, NAN, -INF]), "int8"), [-1, 127, 0, -128]),
    "clip_to_infinity": (wb.clip(I([-5, 2**31 - 1]), 0, INF), [0, 2**31 - 1]),
    "sigmoid": (wb.sigmoid(F([-200, 0, 200])), [0, 0.5, 1]),
    "erf": (wb.erf(F([0, 1, -INF])), [0, 0.8427008, -1]),
    "sum_excluding": (wb.sum(GRID, 0, exclude=True), [6, 15]),
    "integer_mean": (wb.mean(I([-1, -2])), -1),
    "variance": (wb.variance(ROW, unbiased=True), 5 / 3),
    "argmax_last": (wb.argmax(I([3, 1, 3]), select_last_index=True), 2),
    "argsort_keeps_ties": (wb.argsort(I([1, 3, 3, 2]), is_ascend=False), [1, 2, 3, 0]),
    "topk": (wb.topk(I([1, 9, 4]), 2)[0], [9, 4]),
    "reshape_codes": (wb.shape_of(wb.reshape(np.zeros((4, 3, 2), F), [-4, -1, 2, -3])), [2, 2, 6]),
    "reshape_empty": (wb.shape_of(wb.reshape(np.zeros((0, 3, 2), F), [0, -1])), [0, 6]),
    "reshape_like": (wb.reshape_like(GRID, np.zeros((3, 2))), [[1, 2], [3, 4], [5, 6]]),
    "slice_backwards": (wb.strided_slice(ROW, [-1], [-5], [-2]), [4, 2]),
    "slice_by_size": (wb.strided_slice(GRID, [0, 1], [1, -1], slice_mode="size"), [[2, 3]]),
    "computed_slice": (wb.strided_slice(ROW, wb.const([1]), wb.const([3])), [2, 3]),
    "take_clips": (wb.take(ROW, I([-1, 9])), [1, 4]),
    "take_wraps": (wb.take(ROW, I([-1, 9]), mode="wrap"), [4, 2]),
    "take_by_batch": (wb.take(GRID, I([[2], [0]]), 1, 1), [[3], [4]]),
    "gather": (wb.gather(GRID, 1, I([[2, 0], [1, 1]])), [[3, 1], [5, 5]]),
    "gather_nd": (wb.gather_nd(GRID, I([[1, 0], [2, 1]])), [6, 2]),
    "argwhere": (wb.argwhere(I([[0, 1], [1, 0]])), [[0, 1], [1, 0]]),
    "one_hot": (wb.one_hot(I([1, 5]), 1.0, 0.0, 2), [[0, 1], [0, 0]]),
    "arange": (wb.arange(5, 0, -2), [5, 3, 1]),
    "tile_and_repeat": (wb.repeat(wb.tile(I([1, 2]), [2]), 2, 0), [1, 1, 2, 2, 1, 1, 2, 2]),
    "pad_and_crop": (nn.pad(ROW, [[1, -2]], 9.0), [9, 1, 2]),
    "blocked_layout": (
        wb.layout_transform(np.arange(8).reshape(4, 2), "CW", "CW2c"),
        [[[0, 2], [1, 3]], [[4, 6], [5, 7]]],
    ),
    "einsum": (wb.einsum([wb.const(GRID), wb.const(GRID)], "...j,...j"), [14, 77]),
    "matmul_of_a_vector": (wb.matmul(GRID, I([1, 0, 1])), [4, 10]),
    "batch_matmul_transposes": (nn.batch_matmul(GRID[None], GRID[None]), [[[14, 32], [32, 77]]]),
    "dilated_conv": (nn.conv2d(IMAGE, np.ones((1, 1, 2, 2), F), dilation=2), [[[[20]]]]),
    "grouped_conv": (nn.conv1d(F([[[1, 2], [3, 4]]]), F([[[1, 1]], [[1, -1]]]), groups=2), [[[3], [-1]]]),
    "transposed_conv": (nn.conv1d_transpose(F([[[1, 2]]]), F([[[1, 10, 100]]]), 2), [[[1, 10, 102, 20, 200]]]),
    "padding_never_wins": (nn.max_pool1d(-ROW[None, None], 2, 2, padding=1), [[[-1, -2, -4]]]),
    "overhang_is_not_counted": (
        nn.avg_pool1d(ROW[None, None], 3, 2, ceil_mode=True, count_include_pad=True),
        [[[2, 3.5]]],
    ),
    "adaptive_pool": (nn.adaptive_avg_pool2d(IMAGE, 2), [[[[3, 4], [6, 7]]]]),
    "softmax": (nn.softmax(F([1000, 1000, -INF])), [0.5, 0.5, 0]),
    "batch_norm": (nn.batch_norm(F([[5]]), F([2]), F([1]), F([1]), F([4]), epsilon=0)[0], [[5]]),
    "group_norm": (nn.group_norm(ROW[None], ROW, ROW * 0, 2, epsilon=0), [[-1, 2, -3, 4]]),
    "instance_norm": (nn.instance_norm(F([[[1, 3]]]), F([2]), F([1]), epsilon=0), [[[-1, 3]]]),
    "lrn": (nn.lrn(F([[1, 2]]), size=3, bias=0, alpha=3, beta=1), [[0.2, 0.4]]),
    "depth_to_space": (nn.depth_to_space(ROW.reshape(1, 4, 1, 1), 2), [[[[1, 2], [3, 4]]]]),
    "space_to_depth": (wb.squeeze(nn.space_to_depth(ROW.reshape(1, 1, 2, 2), 2)), [1, 2, 3, 4]),
    "linear_resize": (wb.image.resize2d(F([[[[0, 4]]]]), (1, 4)), [[[[0, 1, 3, 4]]]]),
    "upsampling": (nn.upsampling(F([[[[1, 2]]]]), 1, 2), [[[[1, 1, 2, 2]]]]),
}


@pytest.mark.parametrize("executor", ["interpreter", "vm"])
@pytest.mark.parametrize("name", CASES)
def test_value(name, executor):
    expr, expected = CASES[name]
    result = wb.run(expr, executor=executor)
    assert result.shape == np.shape(expected)
    assert wb.transform.InferType()(expr)["main"].ret_type.admits(result)
    np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-30)


def test_a_users_operator_types_prints_and_runs():
    @wb.op.register("mine.scaled")
    def scaled(data, *, factor: float = 2.0):
        return data * factor

    module = wb.IRModule.from_expr(wb.op.mine.scaled(wb.var("x", shape=(2,)), factor=3))
    reparsed = wb.parse(module.astext())
    assert wb.analysis.alpha_equal(reparsed, module)
    assert wb.run(reparsed, [[1, 2]]).tolist() == [3, 6]


def test_a_reference_that_contradicts_its_relation_is_reported():
    shrink = wb.op.register("mine.shrink")(lambda data: data[:1])
    with pytest.raises(wb.ExecutionError, match=r"mine\.shrink gave Tensor\[\(1\), float32\]"):
        wb.run(shrink(ROW), executor="interpreter")


def test_built_in_operators_cannot_be_replaced():
    with pytest.raises(wb.WorkbenchError, match="built-in"):
        wb.op.register("add")(lambda lhs, rhs: lhs)


@pytest.mark.parametrize(("dtype", "peak"), [("int8", 127), ("uint8", 255), ("int32", 2**20), ("int64", 2**40)])
def test_an_integer_product_is_exact_and_wraps(dtype, peak):
    lhs, rhs = np.random.default_rng(0).integers(-peak, peak, (2, 9, 9)).astype(dtype)
    found = wb.run(wb.op.matmul(wb.const(lhs), wb.const(rhs)), executor="interpreter")
    assert found.dtype == dtype
    np.testing.assert_array_equal(found, lhs @ rhs)
