"""Each formula gives what its operator's reference does, with every attribute away from its default."""

import numpy as np
import pytest

import workbench as wb
from workbench.analysis import infer_types
from workbench.ir import Function, Tuple
from workbench.numerics.comparison import tensors_in
from workbench.op.formulas import FORMULAS

AFFINE = [{}, {"center": False, "epsilon": 0.5}, {"scale": False}]
CASES = [
    ("rsqrt", "abs(%x)", {}),
    ("sigmoid", "%x", {}),
    ("nn.leaky_relu", "%x", {"alpha": -1.5}),
    *(("nn.prelu", "%x, %g", {"axis": axis}) for axis in (1, -1)),
    *((name, "%x", {"axis": axis}) for name in ("nn.softmax", "nn.log_softmax") for axis in (0, -1)),
    *(
        ("variance", "%x, mean(%x, axis=[1], keepdims=True)", {"axis": [1], **each})
        for each in ({}, {"unbiased": True, "keepdims": True}, {"exclude": True})
    ),
    *(("nn.batch_norm", "%x, %g, %h, %g * %h, %h * %h", {"axis": axis, **each}) for axis in (1, -1) for each in AFFINE),
    *(
        (name, "%x, %g, %h", {"axis": axis, **each, **({"num_groups": 2} if "group" in name else {})})
        for name in ("nn.layer_norm", "nn.instance_norm", "nn.group_norm")
        for axis in (1, -1)
        for each in AFFINE
    ),
    *(("nn.global_avg_pool2d", "%x", each) for each in ({}, {"layout": "NHWC"}, {"out_layout": "NHWC"})),
]


def test_every_formula_has_a_case():
    assert {name for name, *_ in CASES} == FORMULAS.keys()


@pytest.mark.parametrize(("name", "args", "attrs"), CASES)
def test_formula_agrees_with_the_reference(name, args, attrs):
    params = "%x: Tensor[(2, 4, 3, 4), float64], %g: Tensor[(4), float64], %h: Tensor[(4), float64]"
    main = infer_types(wb.parse(f"def @main({params}) {{ ({args},) }}"))["main"]
    call = wb.op.get(name)(*main.body.fields, **attrs)
    formula = FORMULAS[name](*main.body.fields, **call.attrs.as_dict())
    random = np.random.default_rng(0)
    inputs = [random.normal(size=each.checked_type.shape) for each in main.params]
    expected, found = (
        wb.run(Function(main.params, each), inputs, executor="interpreter")
        for each in (call, Tuple(formula) if isinstance(formula, tuple) else formula)
    )
    for old, new in zip(tensors_in(expected), tensors_in(found), strict=True):
        np.testing.assert_allclose(new, old, rtol=1e-11, atol=1e-13, strict=True)
