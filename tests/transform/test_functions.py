"""The normal forms, and the passes that move functions about."""

import numpy as np
import pytest

import workbench as wb
from tests.transform.support import checked, nodes, program
from tests.transform.test_cleaning import assert_becomes
from workbench import transform
from workbench.analysis import assert_alpha_equal, op_counts

THREE = [np.int32(3)]
POWER = "def @power(%b: int32, %k: int32) -> int32 { if (%k == 0) { 1 } else { %b * @power(%b, %k - 1) } }"


def test_a_normal_form_binds_a_shared_node_in_the_block_that_holds_its_uses():
    before = "%0 = %n * %n; if (%n > 0) { %0 + 1 } else { %0 }"
    after = "let %z = 0; let %c = %n > %z; let %s = %n * %n; if (%c) { let %o = 1; let %t = %s + %o; %t } else { %s }"
    assert_becomes(transform.ToANormalForm(), before, after)
    assert_becomes(transform.ToANormalForm(), after, after)
    assert_becomes(transform.ToGraphNormalForm(), after, before)


@pytest.mark.parametrize(
    ("body", "lets"),
    [
        ("let %r = ref(%n); let %a = ref_read(%r); %a + %a", 0),
        ("let %r = ref(%n); let %w = ref_write(%r, 0); ref_read(%r)", 1),
        ("let %r = ref(%n); let %a = ref_read(%r); let %w = ref_write(%r, 0); %a", 3),
        ("let %a = %n * %n; let %f = fn (%k: int32) -> int32 { if (%k > 0) { %f(%k - 1) } else { %a } }; %f(2)", 2),
    ],
)
def test_graph_normal_form_keeps_only_the_lets_that_matter(body, lets):
    assert len(nodes(checked(transform.ToGraphNormalForm(), program(body), THREE), wb.Let)) == lets


def test_lambda_lift_passes_captures_to_a_closure_global():
    module = program("let %add = fn (%a: int32) { fn (%b: int32) { %a + %b } }; %add(%n)(2)")
    result = checked(transform.LambdaLift(), module, THREE)
    assert {name: bool(each.attrs.get("Closure")) for name, each in result.functions.items()} == {
        "main": False,
        "lifted_add": False,
        "lifted_fn": True,
    }
    assert not nodes(result, wb.Function)
    assert transform.LambdaLift()(result).functions == result.functions


def test_inline_takes_marked_functions_by_default():
    helpers = "def @a(%k: int32, Inline=1) { %k + 1 } def @b(%k: int32) { @a(%k) * 2 }"
    module = program("@b(@a(%n))", before=helpers)
    assert_alpha_equal(transform.Inline()(module), program("@b(%n + 1)", before="def @b(%k: int32) { (%k + 1) * 2 }"))
    assert_alpha_equal(transform.Inline(only_marked=False)(module), program("(%n + 1 + 1) * 2"))


def test_inline_leaves_recursion():
    module = program("@power(%n, 2)", before=POWER)
    assert transform.Inline(only_marked=False)(module).functions == module.functions


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("@power(%n, 2)", "%n * (%n * 1)"),
        ("@power(2, 10)", "1024"),
        ("@power(%n, %n)", "@power(%n, %n)"),
        ("match (Some(%n + 1)) { Nothing => 0, Some(%v) => %v * 2 }", "(%n + 1) * 2"),
        ("let %r = ref(1); ref_read(%r) + %n", "1 + %n"),
        ("let %twice = fn (%f: fn (int32) -> int32) { %f(%f(%n)) }; %twice(fn (%k: int32) { %k + 1 })", "%n + 1 + 1"),
    ],
)
def test_partial_evaluation(before, after):
    definitions = f"type Option[A] {{ Some(A), Nothing }} {POWER}"
    result = transform.PartialEvaluate()(program(before, before=definitions))
    assert_alpha_equal(result, program(after, before=definitions))


def test_partial_evaluation_stops_at_its_budget():
    result = checked(transform.PartialEvaluate(max_steps=100), program("@power(%n, 500)", before=POWER), THREE)
    assert 1 < op_counts(result["main"])["multiply"] < 100


def test_partial_evaluation_unrolls_deeply_without_a_deep_stack():
    result = transform.PartialEvaluate(max_steps=100_000)(program("@power(1, 2000)", before=POWER))
    assert result["main"].body.data == 1
