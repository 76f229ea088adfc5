"""Gradients against central differences, in float64."""

import re

import numpy as np
import pytest

import workbench as wb
from tests.transform.support import nodes, run
from workbench import transform
from workbench.transform.autodiff.rules import RULES

MODES = ["first_order", "higher_order"]
UNARY = "exp expm1 log log1p sqrt rsqrt sin cos tan sinh cosh tanh asin acos atan sigmoid erf negative copy log2"
IMAGE, FILTERS = (2, 4, 5, 6), (6, 2, 2, 3)

# A body over %a, %b and so on, and their shapes. The inputs lie between 0.1 and 0.9.
OPERATORS = [
    (" + ".join(f"{name}(%a)" for name in UNARY.split()), [(3,)]),
    ("abs(%a - 0.5f64) + nn.relu(%a - 0.5f64) + nn.leaky_relu(%a - 0.5f64) + clip(%a, a_min=0.3f, a_max=0.7f)", [(9,)]),
    ("(%a + %b) * (%a - %b) / %b + power(%a, %b) + floor(%a)", [(2, 1, 3), (4, 1)]),
    ("maximum(%a, %b) * minimum(%b, %a) + where(%a > %b, %a, %b * %b)", [(2, 3), (3,)]),
    ("broadcast_to(%a, shape=[2, 3]) * full(%b, shape=[2, 3]) + full_like(%a, %b)", [(3,), ()]),
    ("nn.prelu(nn.bias_add(%a, %b) - 1f64, %b)", [(2, 3, 2), (3,)]),
    ("sum(%a, axis=[0, 2]) * mean(%a, axis=[1], exclude=True) * max(%a) + sum(min(%a, axis=[0]))", [(2, 3, 2)]),
    ("variance(%a, mean(%a, axis=[1], keepdims=True), axis=[1], unbiased=True)", [(2, 3)]),
    ("nn.softmax(%a, axis=0) + nn.log_softmax(%a) + nn.cross_entropy(%a, %a)", [(2, 3)]),
    ("reverse(transpose(reshape(%a, newshape=[3, 1, 4]), axes=[2, 0, 1]), axis=1)", [(2, 6)]),
    (
        "stack((split(concatenate((%a, %b, %a), axis=1), indices_or_sections=2, axis=1).1, %b), axis=1)",
        [(2, 1), (2, 2)],
    ),
    (
        "strided_slice(%a, begin=[1, -3], end=[9, 3]) + strided_slice(%a, begin=[2, 3], end=[0, 0], strides=[-1, -2])",
        [(3, 4)],
    ),
    ('nn.pad(%a, %b, pad_width=[[1, -1]]) + nn.pad(%a, 0f64, pad_width=[[2, -2]], pad_mode="reflect")', [(4,), ()]),
    ("take(tile(%a, reps=[2, 1]), argsort(%b), axis=0) + repeat(%a, repeats=3, axis=0)", [(1, 2), (3,)]),
    ("nn.dense(%a, %b)", [(2, 2, 3), (4, 3)]),
    ("nn.matmul(%a, %b, transpose_a=True)", [(3, 2), (3, 4)]),
    ("nn.batch_matmul(%a, %b, transpose_a=True, transpose_b=True)", [(1, 3, 2), (2, 4, 3)]),
    ("matmul(matmul(%a, %b), %b)", [(2, 3, 3), (3,)]),
    ("matmul(%a, %b)", [(3,), (2, 3, 2)]),
    ("nn.conv2d(%a, %b, strides=[2, 3], padding=[1, 0, 2, 1], dilation=[2, 1], groups=2)", [IMAGE, FILTERS]),
    ('nn.conv2d(%a, %b, data_layout="NHWC", kernel_layout="HWIO", out_layout="NCHW")', [(1, 4, 4, 2), (2, 3, 2, 3)]),
    ("nn.conv2d(%a, %b, groups=2)", [(1, 2, 3, 3), (2, 3, 2, 2)]),
    ("nn.conv1d_transpose(%a, %b, strides=[3], padding=[1, 0], output_padding=[2], groups=2)", [(2, 4, 3), (4, 3, 2)]),
    ("nn.max_pool2d(%a, pool_size=[3, 2], strides=[2, 2], padding=[1, 0], ceil_mode=True)", [IMAGE]),
    ('nn.avg_pool2d(%a, pool_size=[3, 2], strides=[2, 2], padding=[1, 0], ceil_mode=True, layout="NHWC")', [IMAGE]),
    ("nn.avg_pool1d(%a, pool_size=[2], strides=[3], padding=[1], count_include_pad=True)", [(1, 2, 7)]),
    ("nn.global_avg_pool2d(%a) * nn.global_max_pool2d(%a) * nn.adaptive_avg_pool2d(%a, output_size=[2, 4])", [IMAGE]),
    ("nn.dropout(nn.layer_norm(nn.batch_norm(%a, %b, %b, %b, %b).0, %b, %b)).0", [(2, 3), (3,)]),
]

NET = """
%0 = nn.relu(nn.bias_add(nn.conv2d(%a, %b, padding=[1, 1]), %c) - 2f64);
%1 = nn.batch_flatten(nn.max_pool2d(%0, pool_size=[2, 2], strides=[2, 2]));
nn.cross_entropy(nn.softmax(nn.dense(%1, %d)), %e)
"""
NET_SHAPES = [(2, 1, 4, 4), (2, 1, 3, 3), (2,), (3, 8), (2, 3)]

LANGUAGE = {
    "recursion": """
        def @power(%x: float64, %n: int32) -> float64 { if (%n == 0) { 1f64 } else { %x * @power(%x, %n - 1) } }
        def @main(%x: float64, %y: float64) { @power(%x, 5) * %y }""",
    "a_loop_that_the_data_ends": """
        def @main(%x: float64, %y: float64) -> float64 {
          if (%x > 9f64) { %x * %y } else { @main(%x * 3f64 + %y, %y) }
        }""",
    "local_recursion": """
        def @main(%x: float64, %y: float64) {
          let %go = fn (%n: int32, %sum: float64) -> float64 {
            if (%n == 0) { %sum } else { %go(%n - 1, sin(%sum) * %y) }
          };
          %go(4, %x)
        }""",
    "mutual_recursion": """
        def @even(%x: float64, %n: int32) -> float64 { if (%n == 0) { %x } else { @odd(sin(%x), %n - 1) } }
        def @odd(%x: float64, %n: int32) -> float64 { @even(%x * %x, %n - 1) }
        def @main(%x: float64, %y: float64) { @even(%x + %y, 4) }""",
    "lists_and_globals_as_values": """
        type List[A] { Cons(A, List[A]), Nil }
        def @fold[A, B](%f: fn (B, A) -> B, %start: B, %items: List[A]) -> B {
          match (%items) { Nil => %start, Cons(%first, %rest) => @fold(%f, %f(%start, %first), %rest) }
        }
        def @mix(%a: float64, %b: float64) { tanh(%a) * %b }
        def @main(%x: float64, %y: float64) { @fold(@mix, %x, Cons(%y, Cons(2f64, Cons(%x, Nil)))) }""",
    "a_data_type_with_floats": """
        type Tree { Leaf(float64), Fork(Tree, Tree) }
        def @product(%t: Tree) -> float64 { match (%t) { Leaf(%v) => %v, Fork(%l, %r) => @product(%l) * @product(%r) } }
        def @main(%x: float64, %y: float64) { @product(Fork(Leaf(%x), Fork(Leaf(%y), Leaf(%x)))) }""",
    "references_and_closures": """
        def @main(%x: float64, %y: float64) {
          let %cell = ref(%x);
          let %scale = fn (%by: float64) { ref_write(%cell, ref_read(%cell) * %by) };
          %scale(%y); %scale(ref_read(%cell));
          ref_read(%cell)
        }""",
}


def program(body, shapes):
    params = ", ".join(
        f"%{name}: {wb.TensorType(shape, 'float64')}" for name, shape in zip("abcde", shapes, strict=False)
    )
    return wb.parse(f"def @main({params}) {{ {body} }}")


def inputs_for(module):
    rng = np.random.default_rng(0)
    return [np.asarray(rng.uniform(0.1, 0.9, param.type_annotation.concrete_shape)) for param in module["main"].params]


def assert_is_gradient(differentiated, module, executor="interpreter"):
    """Along one random direction for each input, which an error in any element would show in."""
    inputs, rng, step = inputs_for(module), np.random.default_rng(1), 1e-6
    result, grads = wb.run(differentiated, inputs, executor=executor)
    np.testing.assert_allclose(result, run(module, *inputs), rtol=1e-9)
    for index, grad in enumerate(grads):
        assert grad.shape == inputs[index].shape
        direction = rng.normal(size=grad.shape)
        up, down = (
            run(module, *inputs[:index], inputs[index] + sign * step * direction, *inputs[index + 1 :]).sum()
            for sign in (1, -1)
        )
        np.testing.assert_allclose((grad * direction).sum(), (up - down) / (2 * step), rtol=1e-5, atol=1e-7)


def scalar_of_gradient(module, mode):
    """A program that gives a function of the gradients, so that its own gradient takes second derivatives."""
    result = transform.Gradient(mode)(module)
    main = result["main"]
    grads = wb.Var("grads")
    terms = [wb.sum(wb.sin(grads[index])) for index in range(len(main.params))]
    result["main"] = wb.Function(main.params, wb.Let(grads, main.body[1], sum(terms[1:], terms[0])))
    return result


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("body", "shapes"), OPERATORS, ids=[each[0][:40] for each in OPERATORS])
def test_operator(body, shapes, mode):
    module = program(f"sin({body})", shapes)  # So that each element of the result has its own gradient.
    assert_is_gradient(transform.Gradient(mode)(module), module)


@pytest.mark.parametrize("name", LANGUAGE)
def test_the_whole_language(name):
    module = wb.parse(LANGUAGE[name])
    differentiated = transform.Gradient()(module)
    assert_is_gradient(differentiated, module)
    assert_is_gradient(
        transform.DeadCodeElimination(unread_cells=True)(transform.PartialEvaluate()(differentiated)), module
    )


@pytest.mark.parametrize("mode", MODES)
def test_a_convolutional_net_on_the_vm(mode):
    module = program(NET, NET_SHAPES)
    assert_is_gradient(transform.Gradient(mode)(transform.FuseOps()(module)), module, executor="vm")


@pytest.mark.parametrize(
    ("module", "mode"), [(program(NET, NET_SHAPES), "first_order"), (wb.parse(LANGUAGE["recursion"]), "higher_order")]
)
def test_a_gradient_has_a_gradient(module, mode):
    once = scalar_of_gradient(module, mode)
    assert_is_gradient(transform.Gradient(mode)(once), once)


@pytest.mark.parametrize(
    "module",
    [program(NET, NET_SHAPES), wb.parse(LANGUAGE["recursion"]), program("sin(" * 60 + "%a" + ")" * 60, [(2,)])],
)
def test_partial_evaluation_and_dead_code_elimination_leave_plain_dataflow(module):
    differentiated = transform.Gradient()(module)
    assert nodes(differentiated, wb.RefWrite)
    plain = transform.DeadCodeElimination(True, unread_cells=True)(transform.PartialEvaluate()(differentiated))
    assert not nodes(plain, (wb.Function, wb.GlobalVar, wb.RefCreate, wb.RefRead, wb.RefWrite))
    assert_is_gradient(plain, module)


@pytest.mark.parametrize(("mode", "expected"), [("higher_order", 4), ("first_order", 6)])
def test_relays_function_and_its_rule_for_tuples(mode, expected):
    x, n = wb.var("x", "float32"), wb.var("n", "int32")
    twice = x + x
    back = transform.gradient(wb.Function([x, n], wb.Tuple([twice + twice, twice, n])), mode=mode)
    assert run(back, 1, 7) == ((4, 2, 7), (expected, 0))


def test_a_global_of_a_module():
    module = wb.parse(LANGUAGE["recursion"])
    module["back"] = transform.gradient(module.get_global_var("power"), module)
    module["main"] = wb.Function([], module.get_global_var("back")(wb.const(2, "float64"), 3))
    assert run(module) == (8, (12, 0))


def test_a_batch_of_any_size():
    module = wb.parse("def @main(%x: Tensor[(n, 2), float32], %b: Tensor[(2), float32]) { mean(%x * %b) }")
    for mode in MODES:
        _, (of_x, of_b) = run(transform.Gradient(mode)(module), np.ones((4, 2), "float32"), np.float32([8, 16]))
        assert (of_x.tolist(), of_b.tolist()) == ([[1, 2]] * 4, [0.5, 0.5])


@pytest.mark.parametrize(
    ("text", "mode", "message"),
    [
        ("def @main(%x: Tensor[(2, 2), float32]) { det(%x) }", "higher_order", ":1:42: det has no gradient"),
        (LANGUAGE["a_loop_that_the_data_ends"], "first_order", 'use mode="higher_order"'),
        ("def @main(%x: ref(float32)) { ref_read(%x) }", "higher_order", "ref(float32) is neither"),
    ],
)
def test_what_cannot_be_differentiated_says_why(text, mode, message):
    with pytest.raises(wb.PassError, match=re.escape(message)):
        transform.Gradient(mode)(wb.parse(text))


def test_every_rule_is_for_an_operator():
    assert set(RULES) <= {op.name for op in wb.op.all_ops()}


def test_a_tuple_whose_first_field_is_no_loss_is_refused():
    x, n = wb.var("x", "float32"), wb.var("n", "int32")
    with pytest.raises(wb.PassError, match="first field, but that is int32"):
        transform.gradient(wb.Function([x, n], wb.Tuple([n, x * x])))
