"""Operators that are defined through others: their values, and that lowering keeps them."""

import numpy as np
import pytest

import workbench as wb
from workbench.analysis import op_counts

F, I = np.float32, np.int32  # noqa: E741
GRID, IMAGE = F([[1, 2, 3], [4, 5, 6]]), F([[[[1, 2], [3, 4]]]])
BYTES = np.int8([-128, -3, 5, 127])
CPU = "VirtualDevice(device_type=1, virtual_device_id=0, target=Target(id=59e657a14ad0, kind='llvm', keys={'cpu'}))"

# Each is a body, its inputs %a, %b and so on, and its value.
CASES = [
    ("log2(%a)", [F([8, 0.5, 2**100])], F([3, -1, 100])),
    ("log10(%a)", [F([1000, 1])], F([3, 0])),
    ("fast_tanh(fast_erf(%a)) + fast_exp(%a)", [F([0])], F([1])),
    ("nn.fast_softmax(%a)", [F([2, 2])], F([0.5, 0.5])),
    ("isfinite(%a)", [F([1, np.inf, np.nan])], np.array([True, False, False])),
    ("trunc_divide(%a, %b) + trunc_mod(%a, %b)", [F([-7]), F([2])], F([-4])),
    ('ndarray_size(%a, dtype="int64")', [GRID], np.int64(6)),
    ("nn.l2_normalize(%a, eps=1e-9f, axis=[0])", [F([0, 2])], F([0, 1])),
    ("nn.cross_entropy_with_logits(%a, %a)", [GRID], F(-45.5)),
    ("slice_like(%a, %b, axes=[-1])", [GRID, F([[0, 0]])], F([[1, 2], [4, 5]])),
    ("collapse_sum_like(%a, %b)", [GRID, F([0, 0, 0])], F([5, 7, 9])),
    ("collapse_sum_to(%a, %b, shape=[2, 1])", [GRID, I([2, 1])], F([[6], [15]])),
    ("fixed_point_multiply(%a, multiplier=1073741824, shift=0)", [I([-3, 3, 4])], I([-1, 2, 2])),
    (
        "fixed_point_multiply_per_axis(%a, %b, %c, %d, is_lshift_required=True, is_rshift_required=True, axes=[0])",
        [I([[6], [6]]), I([2**30, 2**30]), I([2, 0]), I([0, 1])],
        I([[12], [2]]),
    ),
    (f"on_device(device_copy(%a, src_virtual_device={CPU}), virtual_device={CPU})", [GRID], GRID),
    ('annotation.compiler_end((%a, %a), compiler="x").1', [GRID], GRID),
    ('qnn.quantize(%a, 0.5f, 1, out_dtype="int8")', [F([0.25, -0.25, 99, -99])], np.int8([2, 0, 127, -128])),
    (
        'qnn.quantize(%a, %b, %c, out_dtype="uint8", axis=0)',
        [GRID, F([1, 2]), I([0, 9])],
        np.uint8([[1, 2, 3], [11, 12, 12]]),
    ),
    ('qnn.dequantize(%a, 0.5f, 1, out_dtype="float32")', [BYTES], F([-64.5, -2, 2, 63])),
    ('qnn.requantize(%a, 1f, 0, 2f, 0, out_dtype="int8")', [I([-3, 3, 999])], np.int8([-1, 2, 127])),
    ('qnn.requantize(%a, 1f, 0, 2f, 0, rounding="TONEAREST", out_dtype="int8")', [I([-3, 3])], np.int8([-2, 2])),
    ('qnn.requantize(%a, 1f, 1, 2f, 1, compute_dtype="float32", out_dtype="int8")', [I([-2, 4])], np.int8([0, 3])),
    ('qnn.requantize(%a, %b, 0, 1f, 0, axis=0, out_dtype="int32")', [I([2**30, 7]), F([1e-20, 3])], I([0, 21])),
    ("qnn.add(%a, %a, 1f, 0, 0.5f, 1, 1f, 10)", [BYTES], np.int8([-128, 5, 17, 127])),
    ("qnn.subtract(%a, %b, 1f, 0, 1f, 2, 1f, 10)", [np.uint8([5, 0]), np.uint8([4, 99])], np.uint8([13, 0])),
    ("qnn.mul(%a, %a, 0.5f, 1, 1f, 0, 2f, -1)", [BYTES], np.int8([127, 2, 4, 127])),
    ("qnn.sigmoid(%a, 1f, 5, 0.00390625f, -128)", [BYTES], np.int8([-128, -128, 0, 127])),
    ("qnn.hardswish(%a, 0.25f, 1, 0.125f, 0)", [BYTES], np.int8([0, -3, 5, 127])),
    ("qnn.leaky_relu(%a, 1f, 0, 1f, 4, alpha=0.25f)", [BYTES], np.int8([-28, 3, 9, 127])),
    ("qnn.softmax(%a, 0.125f, 0, 0.0078125f, 0)", [np.int8([9, 9, -100])], np.int8([63, 63, 0])),
    ("qnn.concatenate((%a, %a), (1f, 2f), (0, 1), 1f, 0)", [np.int8([3])], np.int8([3, 4])),
    (
        'qnn.dense(%a, %a, 1, %b, 1f, 1f, units=2, out_dtype="int32")',
        [np.int8([[1, 2], [3, 4]]), I([0, 3])],
        I([[2, 1], [8, 3]]),
    ),
    ('qnn.batch_matmul(%a, %a, 1, 0, 1f, 1f, out_dtype="int32", transpose_b=True)', [np.int8([[[2, 3]]])], I([[[8]]])),
    (
        'qnn.conv2d(%a, %a, 1, 0, 1f, 1f, padding=[1, 1, 0, 0], out_dtype="int32")',
        [IMAGE.astype("uint8")],
        I([[[[0, 4], [8, 20]]]]),
    ),
    (
        'qnn.conv2d(%a, %b, 0, %c, 1f, 1f, groups=2, data_layout="NHWC", kernel_layout="HWOI", out_dtype="int32")',
        [np.int8([[[[1, 10]]]]), IMAGE.astype("int8"), I([0, 1, 0, 1])],
        I([[[[1, 1, 30, 30]]]]),
    ),
    (
        'qnn.conv2d_transpose(%a, %b, 1, 0, 1f, 1f, out_dtype="int32")',
        [np.int8([[[[3]]]]), IMAGE.astype("int8")],
        I([[[[2, 4], [6, 8]]]]),
    ),
    ("qnn.avg_pool2d(%a, 1f, 0, 0.5f, 1, pool_size=[2, 2])", [IMAGE.astype("int8")], np.int8([[[[6]]]])),
    (
        "nn.conv2d(%a, %b, groups=2)",
        [F([1, 10]).reshape(1, 2, 1, 1), GRID[..., None, None]],
        F([1, 2, 3, 40, 50, 60]).reshape(1, 6, 1, 1),
    ),
]

# As TVM prints them, with the attributes of their static twins. The last inputs are the computed ones.
DYNAMIC = [
    ('dyn.ones(%a, shape=None, dtype="int32")', [I([1, 2])], I([[1, 1]])),
    ("dyn.expand_dims(%a, %b)", [F([1, 2]), I(1)], F([[1], [2]])),
    ('dyn.one_hot(%a, 1f, 0f, %b, depth=0, dtype="float32")', [I([1]), I(3)], F([[0, 1, 0]])),
    ('dyn.topk(%a, %b, k=None, ret_type="values", dtype="int32")', [F([1, 3, 2]), I(2)], F([3, 2])),
    ("dyn.nn.pad(%a, %b, 0f, pad_width=[])", [F([1]), I([[1, 0]])], F([0, 1])),
    ("dyn.squeeze(%a, %b, axis=[])", [F([[1]]), I([0])], F([1])),
    ("dyn.nn.upsampling(%a, 1f, %b, scale_h=0f, scale_w=0f)", [IMAGE, F(2)], IMAGE.repeat(2, 3)),
    (
        'dyn.image.resize2d(%a, %b, zeros(shape=[4]), size=[], roi=[], method="nearest_neighbor", rounding_method="")',
        [IMAGE, I([1, 1])],
        IMAGE[..., :1, :1],
    ),
]


def program(body, inputs):
    params = ", ".join(
        f"%{name}: {wb.TensorType.of(np.asarray(each))}" for name, each in zip("abcd", inputs, strict=False)
    )
    return wb.parse(f"def @main({params}) {{ {body} }}")


@pytest.mark.parametrize(
    ("body", "inputs", "expected"), CASES + DYNAMIC, ids=[each[0][:48] for each in CASES + DYNAMIC]
)
def test_value_before_and_after_expansion(body, inputs, expected):
    module = program(body, inputs)
    assert wb.analysis.alpha_equal(wb.parse(module.astext()), module)
    for each in (module, wb.transform.ExpandOperators()(module)):
        np.testing.assert_array_equal(wb.run(each, inputs, executor="interpreter"), expected, strict=True)


@pytest.mark.parametrize(("body", "inputs", "expected"), CASES[::3], ids=[each[0][:48] for each in CASES[::3]])
def test_the_vm_compiles_the_definition(body, inputs, expected):
    module = program(body, inputs)
    executable = wb.vm.compile(module)
    np.testing.assert_array_equal(wb.vm.VirtualMachine(executable).invoke("main", *inputs), expected, strict=True)
    assert not set(executable.fallbacks) & set(op_counts(module))


@pytest.mark.parametrize(("body", "inputs", "expected"), DYNAMIC, ids=[each[0][:24] for each in DYNAMIC])
def test_a_dynamic_operator_becomes_static_once_its_operand_is_known(body, inputs, expected):
    main = program(body, inputs)["main"]
    static = wb.transform.DynamicToStatic()(wb.bind(main, {main.params[-1]: inputs[-1]}))
    assert not [name for name in op_counts(static) if name.startswith("dyn.")]
    assert static["main"].ret_type == wb.TensorType.of(expected)


def test_a_definition_that_needs_sizes_waits_for_them():
    module = wb.parse("def @main(%a: Tensor[(2, 3), float32], %b: Tensor[(?), float32]) { collapse_sum_like(%a, %b) }")
    assert op_counts(wb.transform.ExpandOperators()(module)) == {"collapse_sum_like": 1}
    assert wb.run(module, [GRID, F([0])]).tolist() == [21]
    assert wb.run(module, [GRID, F([0, 0, 0])]).tolist() == [5, 7, 9]


def test_requantize_rounds_as_a_31_bit_multiplier_does():
    rng = np.random.default_rng(0)
    data, scales = rng.integers(-(2**31), 2**31, 500, I), F(np.exp(rng.uniform(-25, 0, 500)))
    fractions, exponents = np.frexp(scales.astype(np.float64) / np.float64(F(1.1)))
    expected = [
        (int(x) * round(fraction * 2**31) + 2 ** (30 - int(exponent))) >> (31 - int(exponent))
        for x, fraction, exponent in zip(data, fractions, exponents, strict=True)
    ]
    module = program('qnn.requantize(%a, %b, 0, 1.1f, 0, out_dtype="int32")', [data, scales])
    assert wb.run(module, [data, scales], executor="interpreter").tolist() == expected


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('qnn.quantize(%a, %b, 0, out_dtype="int8")', "the number of scales or zero points must agree: 3 is not 2"),
        ("qnn.dequantize(%a, 1f, 0)", "quantised data must be integers"),
        ("slice_like(%b, %a, axes=[0]) + slice_like(%a, concatenate((%a, %a)))", "a slice of 4 does not fit in 2"),
    ],
)
def test_a_misuse_is_a_type_error(body, message):
    with pytest.raises(wb.TypeCheckError, match=message):
        wb.transform.InferType()(program(body, [GRID, F([1, 2])]))


def test_stop_fusion_outlasts_the_default_pipeline():
    module = program("exp(annotation.stop_fusion(nn.relu(%a)))", [GRID])
    assert op_counts(wb.transform.Sequential(wb.transform.default_pipeline())(module))["annotation.stop_fusion"] == 1
    assert wb.vm.compile(module).fallbacks == []
    assert wb.run(program("annotation.stop_fusion((%a, -%a)).1", [GRID]), [GRID]).tolist() == (-GRID).tolist()
