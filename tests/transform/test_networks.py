"""The passes that work on layers."""

import numpy as np
import pytest

import workbench as wb
from tests.transform.support import checked, nodes, noise, program, proved
from workbench import transform
from workbench.analysis import op_counts
from workbench.ir import Provenance, building_from

IMAGE = noise(1, 4, 5, 5)


def weight(*shape, seed=0):
    return wb.const(noise(*shape, seed=seed))


def positive(*shape):
    return wb.const(noise(*shape) + 2)


def batch_norm(data, channels, axis=1):
    return wb.nn.batch_norm(data, *(weight(channels, seed=seed) for seed in range(3)), positive(channels), axis=axis)[0]


def simplified(build, data=IMAGE):
    step = transform.Sequential(transform.default_pipeline()[:-1])
    return proved(step, build(wb.var("x", shape=data.shape)), [data])


@pytest.mark.parametrize("options", [{}, {"center": False}, {"scale": False}])
@pytest.mark.parametrize("name", ["batch_norm", "layer_norm", "instance_norm", "group_norm"])
@pytest.mark.parametrize("axis", [1, -1])
def test_normalisations_are_spelled_out(name, options, axis):
    x, data = wb.var("x", shape=("batch", 4, 3, 4)), noise(2, 4, 3, 4)
    vectors = [weight(4), weight(4, seed=1), *([weight(4, seed=2), positive(4)] if name == "batch_norm" else [])]
    groups = {"num_groups": 2} if name == "group_norm" else {}
    layer = wb.op.get(f"nn.{name}")(x, *vectors, axis=axis, **options, **groups)
    assert f"nn.{name}" not in op_counts(proved(transform.SimplifyInference(), layer, [data]))
    assert op_counts(transform.SimplifyInference(keep=[f"nn.{name}"])(layer)) == {f"nn.{name}": 1}


def test_default_pipeline_keeps_layer_norm_whole_and_drops_dropout():
    result = simplified(lambda x: wb.nn.layer_norm(wb.nn.dropout(x), weight(5), weight(5)))
    assert op_counts(result) == {"nn.layer_norm": 1}


LAYERS = {
    "conv": (lambda x: wb.nn.conv2d(x, weight(6, 4, 3, 3), padding=1), 6, 1),
    "grouped": (lambda x: wb.nn.conv2d(x, weight(6, 2, 3, 3), groups=2), 6, 1),
    "depthwise": (lambda x: wb.nn.conv2d(x, weight(4, 1, 3, 3), groups=4), 4, 1),
    "channels_last": (lambda x: wb.nn.conv2d(x, weight(2, 2, 5, 6), data_layout="NHWC", kernel_layout="HWIO"), 6, 3),
    "transposed": (lambda x: wb.nn.conv2d_transpose(x, weight(4, 6, 3, 3)), 6, 1),
    "dense": (lambda x: wb.nn.dense(x, weight(6, 5)), 6, -1),
    "matmul": (lambda x: wb.matmul(x, weight(5, 6)), 6, -1),
}


@pytest.mark.parametrize(("layer", "channels", "axis"), LAYERS.values(), ids=LAYERS)
def test_batch_norm_folds_into_weights_and_one_bias(layer, channels, axis):
    result = simplified(lambda x: batch_norm(wb.nn.bias_add(layer(x), weight(channels), axis), channels, axis))
    assert op_counts(result).total() == 2
    assert op_counts(result)["add"] == 1


@pytest.mark.parametrize("name", LAYERS)
def test_scale_before_a_layer(name):
    layer, _, axis = LAYERS[name]
    scale = positive(4, 1, 1) if axis == 1 else positive(5)
    result = simplified(lambda x: layer(wb.nn.relu(x * scale + scale)))
    assert op_counts(result)["multiply"] == (name == "grouped")


def test_the_tiny_scale_of_a_dead_channel_stays_out_of_the_weights():
    result = simplified(lambda x: LAYERS["dense"][0](wb.nn.relu(x * wb.const([1, 1, 1, 1, 1e-38]) + 0.5)))
    assert op_counts(result)["multiply"] == 1


def test_folded_layer_remembers_the_nodes_behind_it():
    def build(x):
        with building_from(Provenance(origin=["conv"])):
            layer = LAYERS["conv"][0](x)
        with building_from(Provenance(origin=["norm"])):
            return batch_norm(layer, 6)

    assert set(simplified(build)["main"].body.args[0].origin) == {"conv", "norm"}


@pytest.mark.parametrize(
    "build",
    [
        lambda y: wb.nn.relu(y) * wb.const(-positive(6, 1, 1).data),
        lambda y: y * weight(5),
        lambda y: y * weight(2, 6, 1, 1),
        lambda y: y * wb.const(np.inf),
        lambda y: wb.Tuple([y * weight(6, 1, 1), y]),
    ],
    ids=["negative_through_relu", "other_axis", "broadcasts", "infinite", "second_user"],
)
def test_scale_that_cannot_fold_stays(build):
    assert op_counts(simplified(lambda x: build(LAYERS["conv"][0](x))))["multiply"] == 1


def test_weights_that_are_inputs_are_scaled_only_on_request():
    x, w = wb.var("x", shape=(2, 3)), wb.var("w", shape=(4, 3))
    module = wb.IRModule.from_expr(wb.nn.dense(x, w) * weight(4))
    assert proved(transform.FoldScaleAxis(), module, [noise(2, 3), noise(4, 3)])["main"].body.op_name == "nn.dense"
    assert transform.FoldScaleAxis(constants_only=True)(module)["main"].body.op_name == "multiply"


def groups(module):
    return [sorted(op_counts(each).elements()) for each in nodes(module, wb.Function) if each.is_primitive]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("%0 = nn.dense(exp(%x), %x); tanh(%0) + nn.relu(%0)", [["exp"], ["add", "nn.dense", "nn.relu", "tanh"]]),
        ("nn.dense(%x, %x) + nn.dense(%x, %x)", [["nn.dense"], ["add", "nn.dense"]]),
        ("transpose(exp(nn.dense(%x, %x)), axes=None)", [["exp", "nn.dense"], ["transpose"]]),
        ("sqrt(sum(%x * %x))", [["multiply", "sum"], ["sqrt"]]),
        ("concatenate((exp(%x), tanh(%x))) * 2f", [["concatenate", "exp", "multiply", "tanh"]]),
        ("%0 = exp(%x); (%0, tanh(%0))", [["exp"], ["tanh"]]),
        ("%0 = exp(%x); if (True) { tanh(%0) } else { sin(%0) }", [["exp"], ["tanh"], ["sin"]]),
    ],
)
def test_fusion_groups(body, expected):
    result = checked(transform.FuseOps(), program(body, "%x: Tensor[(3, 3), float32]"), [noise(3, 3)])
    assert sorted(groups(result)) == sorted(expected)


def test_fusion_options_bound_the_groups():
    module = program("%n + 1 + 2 + 3 + 4")
    assert groups(transform.FuseOps(fuse_opt_level=0)(module)) == [["add"]] * 4
    with transform.PassContext(config={"relay.FuseOps.max_depth": 2}):
        assert groups(transform.FuseOps()(module)) == [["add", "add"]] * 2


def test_a_failure_is_not_fused_across_an_effect():
    body = "let %r = ref(0); negative(1 / %n) + (ref_write(%r, 1); 2)"
    assert sorted(groups(transform.FuseOps()(program(body)))) == [["add"], ["divide", "negative"]]


def test_fusion_hides_no_shape_from_inference():
    module = program("exp(dyn.reshape(%x, shape_of(%x) * 1))", "%x: Tensor[(batch, 3), float32]")
    result = checked(transform.FuseOps(), module, [noise(2, 3)])
    assert groups(result) == [["exp"]]


@pytest.mark.parametrize(("to_batch", "product"), [(True, "nn.batch_matmul"), (False, "nn.dense")])
def test_parallel_dense_layers_combine_with_what_follows(to_batch, product):
    x = wb.var("x", shape=("batch", 3))
    layers = [wb.nn.dense(x, weight(4, 3, seed=seed)) for seed in range(3)]
    body = wb.Tuple([wb.nn.relu(wb.nn.bias_add(each, weight(4, seed=seed))) for seed, each in enumerate(layers)])
    counts = op_counts(proved(transform.CombineParallelDense(3, to_batch), body, [noise(2, 3)]))
    assert (counts[product], counts["add"], counts["nn.relu"]) == (1, 1, 1)
    assert op_counts(transform.CombineParallelDense(4, to_batch)(body))["nn.dense"] == 3


def test_a_dense_layer_that_needs_its_sibling_is_not_combined():
    module = program("nn.dense(%x, nn.dense(%x, %x))", "%x: Tensor[(3, 3), float32]")
    assert op_counts(transform.CombineParallelDense(2)(module)) == {"nn.dense": 2}
