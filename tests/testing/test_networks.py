import math

import numpy as np
import pytest

import workbench as wb
from workbench import testing
from workbench.analysis import infer_types, op_counts


@pytest.mark.parametrize(
    ("build", "convolutions", "millions_of_weights"),
    [
        (lambda: testing.inception_v3.get_net(1, 1000, (3, 299, 299), "float32"), 94, 23.9),
        (lambda: testing.resnet.get_net(1, 1000, 18), 21, 11.7),
        (lambda: testing.resnet.get_net(1, 1000, 50), 53, 25.6),
        (lambda: testing.mobilenet.get_net(1), 27, 4.3),
    ],
)
def test_classifier_has_its_known_size(build, convolutions, millions_of_weights):
    main = infer_types(build())["main"]
    assert main.ret_type == wb.TensorType([1, 1000])
    assert op_counts(main)["nn.conv2d"] == convolutions
    assert round(sum(math.prod(each.checked_type.shape) for each in main.params[1:]) / 1e6, 1) == millions_of_weights


@pytest.mark.parametrize(
    ("net", "shape"),
    [
        (testing.mlp.get_net(2, dtype="float64"), (2, 10)),
        (testing.resnet.get_net(1, 10, 8, (1, 12, 12)), (1, 10)),
        (testing.mobilenet.get_net(1, 10, (3, 32, 32), alpha=0.25), (1, 10)),
        (testing.lstm.get_net(3, 4, 2), (2, 4)),
        (testing.transformer.get_net(2, 3, 5, 8, 2), (3, 5, 8)),
    ],
    ids=["mlp", "resnet", "mobilenet", "lstm", "transformer"],
)
def test_output_depends_on_the_input(net, shape):
    module = testing.with_weights(net)
    first, second = (wb.run(module, testing.random_inputs(module, seed), "interpreter") for seed in (0, 1))
    assert first.shape == shape
    assert np.isfinite(first).all()
    assert not np.allclose(first, second, rtol=1e-4)


def test_weights_are_seeded():
    module, weights = testing.mlp.get_workload(batch_size=1)
    assert ["data", *weights] == [each.name_hint for each in module["main"].params]
    again, other = (testing.create_workload(module["main"], seed)[1]["fc1_weight"] for seed in (0, 1))
    assert np.array_equal(weights["fc1_weight"], again)
    assert not np.array_equal(again, other)


def test_transformer_grows_by_layers():
    sizes = [op_counts(testing.transformer.get_net(layers)).total() for layers in (1, 41)]
    assert sizes[1] - sizes[0] == 40 * 37


def test_impossible_sizes_are_refused():
    with pytest.raises(wb.WorkbenchError, match="at this size"):
        testing.inception_v3.get_net(1, 10, (3, 32, 32))
    with pytest.raises(wb.WorkbenchError, match="num_layers"):
        testing.resnet.get_net(num_layers=19)
