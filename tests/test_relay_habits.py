"""Code that was written for Relay, with only its imports changed."""

import numpy as np
import pytest

import workbench as relay
from workbench.analysis import all_type_vars, alpha_equal, assert_alpha_equal, bound_type_vars, free_type_vars
from workbench.testing import run_infer_type, run_opt_pass


@pytest.mark.parametrize(
    ("functor", "node"), [(relay.ExprFunctor, relay.const(1)), (relay.TypeFunctor, relay.TupleType([]))]
)
def test_a_missing_method_is_both_errors(functor, node):
    with pytest.raises(NotImplementedError) as caught:
        functor().visit(node)
    assert isinstance(caught.value, relay.WorkbenchError)


def test_a_module_is_indexed_by_its_globals():
    mod = relay.fromtext("type Bit { Off, On } def @main() { Off }")
    main, (bit, off, _) = mod.get_global_var("main"), mod.get_type("Bit")
    assert mod.functions[main] is mod.functions["main"] is mod.functions.get(main)
    assert main in mod.functions and relay.GlobalVar("other") not in mod.functions
    assert mod.type_definitions[bit].header == mod.get_global_type_vars()[0]
    assert mod.get_constructor(off.tag) is off
    assert isinstance(mod[main].body, relay.expr.Call)


def test_the_preludes_functions_by_name():
    p = relay.prelude.Prelude()
    items = p.cons(3, p.nil())
    assert relay.create_executor(mod=p.mod).evaluate(p.get_var("hd", "int32")(items)).numpy() == 3


@pytest.mark.parametrize("kind", ["debug", "vm"])
def test_an_executor(kind):
    x, y = relay.var("x", shape=(2,)), relay.var("y", shape=(2,))
    executor = relay.create_executor(kind, relay.IRModule.from_expr(relay.Function([x, y], x - y)), target="llvm")
    once = executor.evaluate()(np.float32([5, 7]), y=np.float32([1, 2]))
    assert executor.evaluate()(once, once * 2).numpy().tolist() == [-4, -5]


def test_a_normal_form_binds_constants_in_order():
    ours = run_opt_pass(relay.const(1) + relay.const(2) * relay.const(3), relay.transform.ToANormalForm())
    relays = relay.parse("let %a = 1; let %b = 2; let %c = 3; let %d = %b * %c; let %e = %a + %d; %e")
    assert_alpha_equal(ours, run_infer_type(relays["main"].body))


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_shapes_and_full_fold(dtype):
    x = relay.var("x", shape=(8, 9, 10))
    for expr, value in [
        (relay.shape_of(x + x, dtype), [8, 9, 10]),
        (relay.ndarray_size(x, dtype), 720),
        (relay.full(relay.const(1, dtype), (8, 9, 10), dtype), np.ones((8, 9, 10))),
        (relay.full(relay.const(1, dtype), relay.shape_of(x), dtype), np.ones((8, 9, 10))),
        (relay.zeros(relay.shape_of(x), dtype), np.zeros((8, 9, 10))),
    ]:
        assert alpha_equal(run_opt_pass(expr, relay.transform.FoldConstant()), relay.const(value, dtype))


def test_type_variables_come_binders_first():
    a, b, c = map(relay.TypeVar, "abc")
    assert all_type_vars(relay.FuncType([b], c, [a])) == [a, b, c]
    assert all_type_vars(relay.Function([relay.Var("x", b)], relay.Var("y", c), None, [a])) == [a, b, c]
    p = relay.prelude.Prelude()
    assert bound_type_vars(p.nil(), p.mod) == all_type_vars(p.nil(), p.mod) == list(p.mod[p.list].type_vars)
    assert free_type_vars(p.nil(), p.mod) == []


def test_quantised_builders_and_their_pass():
    x = relay.var("x", shape=(1, 2))
    q = relay.qnn.op.quantize(x, 0.5, 1)
    total = relay.qnn.dense(q, relay.const([[1, 2]], "int8"), 1, 0, 0.5, 1.0, units=1)
    lowered = relay.qnn.transform.CanonicalizeOps()(relay.qnn.dequantize(total, 0.5, 0))
    assert not [name for name in relay.analysis.op_counts(lowered) if name.startswith("qnn.")]
    assert relay.run(lowered, [[[1, 2]]], executor="interpreter") == [[5]]


def test_attributes_are_a_mapping():
    call = relay.nn.softmax(relay.var("x"), axis=1)
    assert call.attrs["axis"] == 1 and dict(call.attrs) == {"axis": 1}
    assert alpha_equal(relay.nn.softmax(call.args[0], **call.attrs), call)
    assert call.op.same_as(relay.op.get("nn.softmax")) and not call.same_as(call.replace())


IMAGE = np.float32([[[[1, 2], [3, 6]]]])
DOUBLED = IMAGE.repeat(2, 2).repeat(2, 3)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: relay.sum(x, axis=[]), 12),
        (lambda x: relay.variance(x, axis=[]), 3.5),
        (lambda x: relay.mean_variance(x, 3)[1], [[[0.25, 2.25]]]),
        (lambda x: relay.mean_std(x, 3, keepdims=True)[1], [[[[0.5], [1.5]]]]),
        (lambda x: relay.logsumexp(x, 3), np.log(np.exp(IMAGE).sum(3))),
        (lambda x: relay.cumsum(x, None, None, None), [1, 3, 6, 12]),
        (lambda x: relay.squeeze(x, relay.const([0, 1])), IMAGE[0, 0]),
        (lambda x: relay.nn.max_pool2d(x), IMAGE),
        (lambda x: relay.nn.lrn(x * 100, 1, 1, 1, beta=1), 100 * IMAGE / (1 + IMAGE**2 / 10)),
        (lambda x: relay.nn.upsampling(x, relay.const(2.0), 2.0), DOUBLED),
        (
            lambda x: relay.image.resize2d(x, (4, 4), method="nearest_neighbor"),
            IMAGE[:, :, [0, 0, 0, 1]][..., [0, 0, 0, 1]],
        ),
        (
            lambda x: relay.image.resize2d(x, relay.const([4, 4]), None, "NCHW", "nearest_neighbor", "asymmetric"),
            DOUBLED,
        ),
    ],
)
def test_the_python_functions_have_relays_defaults_and_forms(build, expected):
    result = relay.run(build(relay.const(IMAGE)), executor="interpreter")
    np.testing.assert_allclose(result, np.float32(expected), rtol=1e-6, strict=True)
