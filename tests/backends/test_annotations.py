"""Programs that TVM's annotations have placed."""

import numpy as np
import pytest

import workbench as wb
from workbench.backends import VM, Hybrid
from workbench.backends.stand_in import stand_ins

CPU = "VirtualDevice(device_type=1, virtual_device_id=0, target=Target(id=59e657a14ad0, kind='llvm', keys={'cpu'}))"
GPU = "VirtualDevice(device_type=2, virtual_device_id=1)"
PROGRAMS = {
    """%0 = annotation.compiler_begin(exp(%x), compiler="dnnl");
    let %y = nn.relu(%0);
    tanh(annotation.compiler_end(negative(%y), compiler="dnnl"))""": "vm dnnl dnnl vm",
    f"tanh(on_device(negative(nn.relu(on_device(exp(%x), virtual_device={CPU}))), virtual_device={GPU}))": (
        "cpu cuda:1 cuda:1 vm"
    ),
    f"tanh(negative(device_copy(nn.relu(exp(%x)), src_virtual_device={GPU}, dst_virtual_device={CPU})))": (
        "cuda:1 cuda:1 cpu cpu"
    ),
}


@pytest.mark.parametrize("body", PROGRAMS, ids=["compiler", "on_device", "device_copy"])
def test_calls_go_where_they_are_annotated(body):
    module = wb.parse(f"def @main(%x: Tensor[(2), float32]) {{ {body} }}")
    compiled, x = Hybrid([VM(), *stand_ins(module)]).compile(module), np.float32([0, 1])
    places = {name: region.label for region in compiled.regions for name in wb.analysis.op_counts(region.function)}
    assert " ".join(places[name] for name in ("exp", "nn.relu", "negative", "tanh")) == PROGRAMS[body]
    np.testing.assert_allclose(compiled(x), np.tanh(-np.exp(x)), rtol=1e-6)


def test_a_targets_address_is_no_difference():
    text = f"def @main(%x: float32) {{ on_device(%x, virtual_device={CPU}) }}"
    assert wb.analysis.alpha_equal(wb.parse(text), wb.parse(text.replace("59e657a14ad0", "1b2c")))
