import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from tests.vm.kernels.guarded import ROUNDS, assert_close, module_of, op, run_function, tensor
from workbench.ir import Provenance, building_from, post_order
from workbench.vm.passes import ChannelsLast, FuseKernels, PackWeights, RecognizeLayerNorm, lowering_pipeline


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def convolution(rng, x, inputs, outputs, size=1, groups=1):
    weight = tensor(rng, (outputs, inputs // groups, size, size)) / np.float32(size * inputs**0.5)
    return op("nn.conv2d")(x, wb.const(weight), padding=size // 2, groups=groups)


def shuffle(x, channels, side):
    split = op("reshape")(x, newshape=[1, 2, channels // 2, side, side])
    return op("reshape")(op("transpose")(split, axes=[0, 2, 1, 3, 4]), newshape=[1, channels, side, side])


def interpret(module, inputs):
    return wb.run(module, inputs, executor="interpreter")


def lowered(module):
    return wb.transform.Sequential(lowering_pipeline())(module)


def groups_of(module):
    groups = [term for term in post_order(module["main"]) if isinstance(term, wb.Function) and term.is_primitive]
    return [[call.op_name for call in post_order(group) if isinstance(call, wb.Call)] for group in groups]


def random_network(rng, x, channels=6, side=8):
    values = [convolution(rng, x, channels, channels)]

    def some():
        return values[rng.integers(max(0, len(values) - 3), len(values))]

    layers = [
        lambda: convolution(rng, some(), channels, channels, 3, int(rng.choice([1, 2, channels]))),
        lambda: convolution(rng, op("concatenate")([some(), -some(), x], axis=1), 3 * channels, channels),
        lambda: some() + some(),
        lambda: some() * wb.const(tensor(rng, [(channels, 1, 1), (side,), ()][rng.integers(3)])),
        lambda: some() - op("mean")(some(), axis=[2, 3], keepdims=True),
        lambda: some() + op("expand_dims")(op("max")(some(), axis=[0, -1]), axis=1),
        lambda: some() * wb.sigmoid(op("nn.global_avg_pool2d")(some())),
        lambda: op("nn.bias_add")(some(), wb.const(tensor(rng, channels))),
        lambda: op("nn.softmax")(some(), axis=int(rng.integers(-3, 4))),
        lambda: op("nn.lrn")(some()),
        lambda: op("nn.upsampling")(op("nn.max_pool2d")(some(), pool_size=2, strides=2), scale_h=2, scale_w=2),
        lambda: op("nn.pad")(some(), wb.const(1.0), pad_width=[(0, 0), (1, -1), (-1, 1), (0, 0)]),
        lambda: op("transpose")(some(), axes=[0, 1, 3, 2]),
        lambda: shuffle(some(), channels, side),
        lambda: op("reshape")(
            wb.nn.relu(op("reshape")(some(), newshape=[3, 1, -1, 4])), newshape=[1, channels, side, side]
        ),
    ]
    for _ in range(10):
        values.append(layers[rng.integers(len(layers))]())
    return wb.Tuple([op("nn.batch_flatten")(values[-1]), some()])


@pytest.mark.parametrize("seed", range(12 * ROUNDS))
def test_every_step_keeps_a_random_network_the_same(seed):
    rng = np.random.default_rng(seed)
    inputs = [tensor(rng, (1, 6, 8, 8))]
    module = module_of(lambda x: random_network(rng, x), inputs)
    expected = interpret(module, inputs)
    for step in lowering_pipeline():
        module = step(module)
        assert_close(interpret(module, inputs), expected, 1e-4)
    assert_close(run_function(module["main"], inputs), expected, 1e-4)


def test_channels_stay_last_through_a_shuffle(rng):
    def block(x):
        return convolution(rng, shuffle(wb.nn.relu(convolution(rng, x, 6, 6)), 6, 8), 6, 6) + x

    module = ChannelsLast()(module_of(block, [tensor(rng, (1, 6, 8, 8))]))
    calls = [term for term in post_order(module["main"]) if isinstance(term, wb.Call)]
    axes = [call.attrs.axes for call in calls if call.op_name == "transpose"]
    assert axes == [(0, 2, 3, 1), (0, 1, 2, 4, 3), (0, 3, 1, 2)]


def test_dynamic_shapes_stay_dynamic(rng):
    x = wb.var("x", shape=("batch", 32, "height", 20))
    module = wb.transform.InferType()(wb.Function([x], wb.nn.relu(convolution(rng, x, 32, 32, 3) + x)))
    result = lowered(module)
    assert result["main"].checked_type == module["main"].checked_type
    inputs = [tensor(rng, (2, 32, 5, 20))]
    assert_close(interpret(result, inputs), interpret(module, inputs), 1e-4)


def test_a_residual_block_is_two_kernels(rng):
    def block(x):
        return wb.nn.relu(convolution(rng, wb.nn.relu(convolution(rng, x, 64, 64, 3)), 64, 64) + x)

    assert sorted(groups_of(lowered(module_of(block, [tensor(rng, (1, 64, 28, 28))])))) == [
        ["packed.conv2d", "add", "nn.relu", "transpose"],
        ["packed.winograd_conv2d", "nn.relu"],
    ]


def test_a_shared_weight_is_packed_once_and_aligned(rng):
    weight = wb.const(tensor(rng, (9, 9)))
    module = PackWeights()(
        module_of(lambda x: op("nn.dense")(op("nn.dense")(x, weight), weight), [tensor(rng, (2, 9))])
    )
    (panels,) = (term for term in post_order(module["main"]) if isinstance(term, wb.Constant))
    assert panels.data.ctypes.data % 64 == 0


def test_panels_that_do_not_fit_are_a_type_error():
    panels = wb.const(np.zeros((1, 9, 16), np.float32))
    with pytest.raises(wb.TypeCheckError, match="do not hold 17 columns"):
        module_of(lambda x: op("packed.dense")(x, panels, units=17), [np.zeros((2, 9), np.float32)])


@pytest.mark.parametrize(("axis", "exponent", "recognized"), [(-1, 2.0, 1), (2, 2.0, 1), (1, 2.0, 0), (-1, 4.0, 0)])
def test_layer_norm_is_recognized(rng, axis, exponent, recognized):
    def layer_norm(x):
        centred = x - op("mean")(x, axis=[axis], keepdims=True)
        return centred / wb.sqrt(op("mean")(op("power")(centred, exponent), axis=[axis], keepdims=True) + 0.5)

    inputs = [tensor(rng, (2, 5, 12))]
    module = module_of(layer_norm, inputs)
    result = RecognizeLayerNorm()(module)
    assert wb.analysis.op_counts(result)["nn.layer_norm"] == recognized
    assert_close(interpret(result, inputs), interpret(module, inputs))


def test_fusion_keeps_shared_values_branches_and_scalars_apart():
    x, n = wb.var("x", shape=(4,), dtype="int32"), wb.var("n", "int32")
    shared = -(x + x)
    body = wb.If(n + n > n, wb.abs(shared / x), shared)
    assert sorted(groups_of(FuseKernels()(wb.Function([x, n], body)))) == [["add", "negative"], ["divide", "abs"]]


def test_a_group_has_the_origins_of_its_parts():
    result = x = wb.var("x", shape=(4,))
    for name in ("first", "second"):
        with building_from(Provenance(origin=[name])):
            result = wb.exp(result)
    assert FuseKernels()(wb.Function([x], result))["main"].body.origin == ("first", "second")


def test_lowering_twice_changes_nothing(rng):
    once = lowered(module_of(lambda x: random_network(rng, x), [tensor(rng, (1, 6, 8, 8))]))
    wb.analysis.assert_alpha_equal(lowered(once), once)


def test_a_lowered_trace_opens_in_a_new_process_with_no_compiler(tmp_path):
    wb.trace(wb.testing.with_weights(wb.testing.mlp.get_net()), wb.vm.pipeline()).save(tmp_path / "lowered.wbir")
    script = (
        "import sys, workbench as wb; lowered = wb.load_trace(sys.argv[1]).modules[-1]\n"
        "print(wb.analysis.op_counts(lowered)['packed.dense'], 'llvmlite' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "lowered.wbir"])
    assert printed.split() == [b"3", b"False"]
