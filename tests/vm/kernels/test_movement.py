import numpy as np
import pytest

import workbench as wb
from tests.vm.kernels.guarded import (
    ROUNDS,
    KernelFailure,
    as_one_call,
    check,
    module_of,
    op,
    plan_of,
    run_call,
    sizes,
    tensor,
)
from workbench.vm.plan import Status


def test_transposes(build, rng):
    for _ in range(10 * ROUNDS):
        shape = [int(rng.choice([1, 2, 3, 4, 9, 16, 23])) for _ in range(rng.integers(2, 5))]
        axes = rng.permutation(len(shape)).tolist()
        data = tensor(rng, shape, rng.choice(["float32", "float32", "bool", "float16", "int64"]), specials=2)
        check(rng, lambda x, axes=axes: op("transpose")(x, axes=axes), data, tolerance=0)


def random_step(rng, x):
    shape = wb.transform.InferType()(wb.IRModule.from_expr(x))["main"].body.checked_type.concrete_shape
    rank, axis = len(shape), int(rng.integers(-len(shape), len(shape)))
    begin, end = sizes(rng, 2, 6, -6)
    steps = [
        lambda: op("transpose")(x, axes=rng.permutation(rank)),
        lambda: op("reshape")(x, newshape=rng.permutation(shape), allowzero=True),
        lambda: op("reshape")(x, newshape=[np.prod(shape)], allowzero=True),
        lambda: op("strided_slice")(x, begin=[begin], end=[end], strides=[rng.choice([-2, -1, 1, 3])], axes=[axis]),
        lambda: op("reverse")(x, axis=axis),
        lambda: op("concatenate")([x, -x, x], axis=axis),
        lambda: op("stack")([x, wb.abs(x)], axis=axis),
        lambda: op("tile")(x, reps=sizes(rng, rng.integers(1, 4), 2)),
        lambda: op("repeat")(x, repeats=2, axis=axis),
        lambda: op("split")(x, indices_or_sections=[shape[axis] // 2], axis=axis)[1],
        lambda: op("broadcast_to")(x, shape=[2, *shape]),
        lambda: op("expand_dims")(x, axis=axis),
        lambda: x + wb.const(tensor(rng, shape[-1:])),
        lambda: x * op("reverse")(x, axis=axis),
    ]
    return steps[rng.integers(len(steps))]()


def test_chains_of_views_and_arithmetic(rng):
    def chain(x):
        for _ in range(4):
            x = random_step(rng, x)
        return x

    for _ in range(25 * ROUNDS):
        check(rng, chain, tensor(rng, sizes(rng, rng.integers(1, 4), 12), specials=1))


def test_a_reshape_moves_nothing():
    plan = plan_of(module_of(lambda x: op("reshape")(x, newshape=[3, 1, 2]), [np.zeros((2, 3))])["main"].body)
    assert (plan.view_of, plan.launches) == (0, ())


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads(rng, mode):
    for _ in range(3 * ROUNDS):
        shape = sizes(rng, rng.integers(1, 4), 20, 3)
        widths = [sizes(rng, 2, 4, -1) for _ in shape]
        inputs = tensor(rng, shape), np.array(7, np.int32)
        check(rng, lambda x, fill, widths=widths: -op("nn.pad")(x, fill, pad_width=widths, pad_mode=mode), *inputs)


@pytest.mark.parametrize("mode", ["clip", "wrap", "fast"])
def test_take(build, rng, mode):
    for axis, batch in ((None, 0), (0, 0), (-1, 1), (1, 1)):
        data = tensor(rng, [3, *sizes(rng, 2, 30, 3)])
        indices = rng.integers(*((-3, 3) if mode == "fast" else (-100, 100)), (3, 5))
        check(rng, lambda x, i, a=axis, b=batch: op("take")(x, i, axis=a, batch_dims=b, mode=mode), data, indices)


def test_gathers(rng):
    data = tensor(rng, (4, 5, 6), "int16")
    for axis in (0, 1, -1):
        check(rng, lambda x, i, axis=axis: op("gather")(x, i, axis=axis), data, rng.integers(-4, 4, (3, 5, 2)))
    check(rng, op("gather_nd"), data, rng.integers(-4, 4, (2, 7, 3), np.int32))
    check(rng, lambda x, i: op("gather_nd")(x, i, batch_dims=1), data, rng.integers(-4, 4, (2, 4, 3)))


@pytest.mark.parametrize("index", [4, -5, 2**62, -(2**63)])
@pytest.mark.parametrize(
    "build_call", [lambda x, i: op("take")(x, i, axis=0, mode="fast"), op("gather"), op("gather_nd")]
)
def test_an_index_out_of_range_is_reported(build_call, index):
    inputs = [np.zeros((4, 3), np.float32), np.array([[0, index, 1]])]
    with pytest.raises(KernelFailure) as failure:
        run_call(as_one_call(build_call, inputs)["main"].body, inputs)
    assert failure.value.args == (Status.INDEX_OUT_OF_RANGE,)


@pytest.mark.parametrize("method", ["nearest_neighbor", "linear"])
@pytest.mark.parametrize("mode", ["half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"])
def test_resizing(rng, method, mode):
    for _ in range(2 * ROUNDS):
        attrs = {"size": sizes(rng, 2, 15), "layout": rng.choice(["NCHW", "NHWC"]), "method": method}
        attrs |= {
            "coordinate_transformation_mode": mode,
            "rounding_method": rng.choice(["", "ceil", "round_prefer_floor"]),
        }
        check(rng, lambda x, attrs=attrs: op("image.resize2d")(x, **attrs), tensor(rng, sizes(rng, 4, 9), specials=1))


@pytest.mark.parametrize(
    "build_call",
    [
        lambda x: op("nn.upsampling")(x, scale_h=2, scale_w=1.5),
        lambda x: op("nn.depth_to_space")(x, block_size=2),
        lambda x: op("nn.depth_to_space")(x, block_size=2, mode="CRD", layout="NHWC"),
        lambda x: op("nn.space_to_depth")(x, block_size=2),
        lambda x: op("nn.space_to_depth")(x, block_size=2, mode="CRD", layout="NHWC"),
        lambda x: op("layout_transform")(x, src_layout="NCHW", dst_layout="HWNC"),
        lambda x: op("split")(x, indices_or_sections=2, axis=-1),
        lambda x: op("strided_slice")(x, begin=[0, 1], end=[-1, 2], slice_mode="size"),
        lambda x: op("dyn.strided_slice")(x, wb.const([1, -1]), wb.const([2, 0]), wb.const([1, -3])),
        lambda x: op("dyn.reshape")(x, op("shape_of")(op("transpose")(x))),
        lambda x: op("one_hot")((x * 2.0).astype("int32"), wb.const(2.0), wb.const(-1.0), depth=3, axis=1),
        lambda x: op("arange")(wb.const(1.0), wb.const(9.5), wb.const(0.5)),
        lambda x: op("ones_like")(x) + op("zeros")(shape=[4]) + op("full")(wb.const(3), shape=[6, 1], dtype="float32"),
        lambda x: op("trilu")(x, wb.const(-1)) + op("trilu")(x, wb.const([2]), upper=False),
        lambda x: op("dyn.expand")(op("dyn.unsqueeze")(x, wb.const([1])), wb.const([3, 1, 1, 1])),
        lambda x: op("full_like")(x, wb.const(2)),
    ],
)
def test_other_rearrangements(rng, build_call):
    check(rng, build_call, tensor(rng, (2, 8, 6, 4)))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "tf_crop_and_resize"])
def test_resizing_any_axes(rng, mode, coordinates):
    region = np.float32([0.1, -0.2, 0.8, 1.1] if "crop" in coordinates else [])
    for target, dtype in [(np.float32([2.5, 0.6]), "float32"), (np.int64([3, 11]), "float16")]:
        attrs = {"mode": mode, "coordinate_transformation_mode": coordinates, "axes": [0, -1], "antialias": True}

        def resize(x, target=target, attrs=attrs):
            return op("dyn.image.resize")(x, wb.const(target), wb.const(region), **attrs)

        check(rng, resize, tensor(rng, (4, 3, 9), dtype))


@pytest.mark.parametrize(
    "build_call",
    [
        lambda x: op("reinterpret")(x, dtype="int32"),
        lambda x: op("layout_transform")(x, src_layout="NC", dst_layout="NC2c"),
        lambda x: -op("reinterpret")(x, dtype="int32"),
    ],
)
def test_what_has_no_kernel_has_no_plan(build_call):
    assert plan_of(as_one_call(build_call, [np.zeros((2, 4), np.float32)])["main"].body) is None
