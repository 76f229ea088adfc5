"""Dead code, common subexpressions, constants and algebra."""

import numpy as np
import pytest

import workbench as wb
from tests.transform.support import checked, nodes, noise, program, proved, run
from workbench import transform
from workbench.analysis import assert_alpha_equal, op_counts
from workbench.analysis.specialize import specialize

X = "%x: Tensor[(2, 3), float32]"


def assert_becomes(step, before, after, params="%n: int32"):
    assert_alpha_equal(step(program(before, params)), program(after, params))
    if isinstance(step, transform.RulePass):
        proved(step, program(before, params))


def test_ignoring_impurity_is_declared_inexact():
    step = transform.DeadCodeElimination(ignore_impurity=True)
    assert_becomes(step, "let %w = ref_write(ref(1), 2); %n", "%n")
    assert not step.is_exact


@pytest.mark.parametrize(
    ("body", "counts"),
    [
        ("(%n * 2 + 1, %n * 2 + 1)", {"multiply": 1, "add": 1}),
        ("if (%c) { %n * %n } else { %n * %n }", {"multiply": 1}),
        ("if (%c) { 1 / %n } else { 1 / %n }", {"divide": 2}),
        ("(1 / %n, if (%c) { 1 / %n } else { 0 })", {"divide": 1}),
        ("(exp(0f), exp(-0f))", {"exp": 2}),
        ('(cast(%n, dtype="int8"), cast(%n, dtype="int16"))', {"cast": 2}),
    ],
)
def test_common_subexpressions(body, counts):
    assert op_counts(transform.EliminateCommonSubexpr()(program(body, "%n: int32, %c: bool"))) == counts


def test_weights_merge_only_if_equal_to_the_end():
    x, weight = wb.var("x", shape=(100,)), noise(100)
    other = np.append(weight[:-1], np.float32(7))
    body = wb.Tuple([x + wb.const(each) for each in (weight, other, weight.copy(), other.copy())])
    assert op_counts(checked(transform.EliminateCommonSubexpr(), body, [weight])) == {"add": 2}


def test_fskip_exempts_calls():
    step = transform.EliminateCommonSubexpr(fskip=lambda call: call.op_name == "add")
    assert op_counts(step(program("(%n * 2 + 1, %n * 2 + 1)"))) == {"multiply": 1, "add": 2}


def test_folding_respects_its_limit():
    module = program("(ones(shape=[10]), ones(shape=[1000]))")
    with wb.limits.override(fold_bytes=100):
        assert op_counts(transform.FoldConstant()(module)) == {"ones": 1}


def test_shape_arithmetic_folds_in_one_run_once_sizes_are_fixed():
    body = """
        %0 = cast(shape_of(%x), dtype="float32");
        let %shape = cast(%0 * 0.5f, dtype="int32");
        let %y = dyn.full(1f, %shape);
        dyn.reshape(%y, expand_dims(prod(shape_of(%y)), axis=0)) * sum(%x)"""
    module = program(body, "%x: Tensor[(batch, 4), float32]")
    assert op_counts(transform.FoldConstant()(module)) == op_counts(module)
    fixed = checked(transform.FoldConstant(), specialize(module, {"batch": 6}), [noise(6, 4)])
    assert not any(name.startswith("dyn.") or name == "shape_of" for name in op_counts(fixed))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("(%x * 1f - 0f) / 1f + -0f", "%x"),
        ("reshape(expand_dims(%x, axis=0), newshape=[-1])", "reshape(%x, newshape=[6])"),
        ("transpose(transpose(%x, axes=None), axes=[-1, 0])", "%x"),
        ('cast(cast(%x, dtype="float64"), dtype="float32")', "%x"),
        ("%x * ones_like(%x)", "%x"),
        ("%x * full(3f, shape=[3])", "%x * 3f"),
        ("%x + %x", "%x * 2f"),
        ("nn.relu(nn.relu(negative(negative(%x))))", "nn.relu(%x)"),
        ("clip(clip(%x, a_min=0, a_max=6), a_min=1, a_max=9)", "clip(%x, a_min=1, a_max=6)"),
        ("%n + 0 + 1 + 2", "%n + 3"),
    ],
)
def test_exact_identities(before, after):
    assert_becomes(transform.SimplifyExpr(exact_only=True), before, after, f"{X}, %n: int32")


@pytest.mark.parametrize(("before", "after"), [("%x + 0f", "%x"), ("%x + 1f + 2f", "%x + 3f")])
def test_inexact_identities_are_declared_and_optional(before, after):
    assert not transform.SimplifyExpr().is_exact
    assert_becomes(transform.SimplifyExpr(), before, after, X)
    assert_becomes(transform.Sequential(transform.default_pipeline()[:-1]), before, before, X)


@pytest.mark.parametrize(
    "body",
    [
        "%x * 0f",
        'cast(cast(%x, dtype="float16"), dtype="float32")',
        'cast(cast(%n, dtype="float64"), dtype="int8")',
        'cast(cast(%n, dtype="float32"), dtype="int64")',
        "clip(clip(%x, a_min=0, a_max=1), a_min=2, a_max=3)",
        "%x * ones(shape=[4, 2, 3])",
    ],
)
def test_false_identities_stay(body):
    assert_becomes(transform.SimplifyExpr(), body, body, f"{X}, %n: int32")


def test_unused_functions_go():
    module = program("@a(%n)", before="def @a(%k: int32) { %k } def @b(%k: int32) -> int32 { @b(%k) }")
    assert transform.RemoveUnusedFunctions()(module).functions.keys() == {"main", "a"}
    assert transform.RemoveUnusedFunctions(["b"])(module).functions.keys() == {"b"}
    with pytest.raises(wb.PassError, match="@c"):
        transform.RemoveUnusedFunctions(["c"])(module)


def test_constant_folding_leaves_a_fused_function_runnable():
    fused = program("fn (%p: int32, Primitive=1) { %p + (1 + 2) }(%n)")
    result = transform.FoldConstant()(fused)
    assert [each.is_primitive for each in nodes(result, wb.Function)] == [True]
    assert run(result, np.int32(1)) == wb.run(result, [np.int32(1)], executor="vm") == 4
