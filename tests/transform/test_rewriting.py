import pickle
from itertools import pairwise

import numpy as np
import pytest

import workbench as wb
from tests.transform.support import assert_same, checked, noise, program, run
from workbench.analysis import alpha_equal, op_counts
from workbench.ir import Provenance, building_from, post_order
from workbench.transform import RulePass, is_constant, is_op, is_tuple, is_tuple_get_item, is_var, rule, wildcard

X = "%x: Tensor[(2, 3, 4), float32]"


@rule(is_op("transpose")(is_op("transpose")(wildcard("x")).named("inner")))
def merge_transposes(outer, inner, x):
    return wb.transpose(x, axes=[inner.attrs.axes[axis] for axis in outer.attrs.axes])


@rule(is_op("log")(is_op("exp")(wildcard("x")).used_once()), is_exact=False)
def cancel_exp(root, x):
    return x


def transposed(count):
    body = wb.var("x", shape=(2, 3, 4))
    for index in range(count):
        with building_from(Provenance(origin=[f"t{index}"])):
            body = wb.transpose(body, axes=[1, 2, 0])
    return body


@pytest.mark.parametrize(
    ("pattern", "body", "fits"),
    [
        (is_op("exp"), "exp(%x)", True),
        (is_op("exp", wb.tanh)(is_var()), "tanh(%x)", True),
        (is_op("exp")(is_var()), "exp(exp(%x))", False),
        (is_op("exp") | is_op("log"), "log(%x)", True),
        (is_op("add")(is_constant(), is_var()), "%x + 1f", True),
        (is_op("subtract")(is_constant(), is_var()), "%x - 1f", False),
        (is_op("add")(wildcard("a"), wildcard("a")), "%x + %x", True),
        (is_op("add")(wildcard("a"), wildcard("a")), "exp(%x) + exp(%x)", False),
        (is_op("add")(wildcard(), is_constant(value=0.0)), "%x + 0f", True),
        (is_op("add")(wildcard(), is_constant(value=0.0)), "%x + -0f", False),
        (is_op("sum").has_attr(axis=1), "sum(%x, axis=[1])", True),
        (is_op("sum").has_attr({"keepdims": True}), "sum(%x, axis=[1])", False),
        (wildcard().has_dtype("float32").has_shape([2, None, 4]), "exp(%x)", True),
        (wildcard().has_shape([2, 3]), "exp(%x)", False),
        (wildcard().has_type(wb.scalar_type("float32")), "sum(%x)", True),
        (is_op("add")(is_op("exp").has_uses(2), wildcard()), "%0 = exp(%x); %0 + %0", True),
        (is_op("add")(is_op("exp").used_once(), wildcard()), "%0 = exp(%x); %0 + %0", False),
        (is_tuple_get_item(is_tuple([is_var(), is_constant()]), 1), "(%x, 1).1", True),
        (is_tuple_get_item(is_tuple(), 0), "(%x, 1).1", False),
    ],
)
def test_pattern(pattern, body, fits):
    assert (pattern.match(program(body, X)["main"].body) is not None) == fits


def test_rule_becomes_a_pass_and_merges_origins():
    result = checked(RulePass(merge_transposes), transposed(4), [noise(2, 3, 4)])
    assert op_counts(result) == {"transpose": 1}
    assert sorted(result["main"].body.origin) == ["t0", "t1", "t2", "t3"]


def test_pass_is_exact_only_if_all_its_rules_are():
    assert RulePass([merge_transposes]).is_exact
    assert not RulePass([merge_transposes, cancel_exp]).is_exact


def test_rewrites_replay_one_at_a_time():
    step = RulePass([merge_transposes, cancel_exp])
    helper = f"def @helper({X}) {{ log(exp(%x)) }}"
    body = "%0 = transpose(transpose(%x, axes=[1, 0, 2]), axes=[0, 2, 1]); (log(exp(%0)), %0, @helper(%x))"
    module = program(body, X, helper)
    rewrites = step.record(module)
    assert sorted((each.function, each.rule.name) for each in rewrites) == [
        ("helper", "cancel_exp"),
        ("main", "cancel_exp"),
        ("main", "merge_transposes"),
    ]
    assert alpha_equal(rewrites[0].before, module)
    assert alpha_equal(rewrites[-1].after, step(module))
    for first, second in pairwise(rewrites):
        assert alpha_equal(first.after, second.before)
    for each in rewrites:
        assert set(each.matched) <= set(post_order(each.before[each.function]))
        assert each.replacement in post_order(each.after[each.function])
        assert_same(run(each.after, noise(2, 3, 4)), run(module, noise(2, 3, 4)), is_exact=False)


def test_use_counts_follow_earlier_rewrites():
    @rule(is_op("zeros_like")(wildcard()))
    def forget_operand(root):
        return wb.const(np.zeros((2, 3, 4), "float32"))

    @rule(is_op("negative")(wildcard("x")))
    def use_twice(root, x):
        return x - x - x

    step = RulePass([forget_operand, use_twice, cancel_exp])
    assert op_counts(step(program("%0 = exp(%x); (zeros_like(%0), log(%0))", X))) == {}
    assert op_counts(step(program("%0 = exp(%x); (negative(%0), log(%0))", X)))["log"] == 1


def test_what_a_rule_makes_is_rewritten_too():
    @rule(is_op("copy")(wildcard("x")))
    def obscure(root, x):
        return wb.tanh(wb.log(wb.exp(x)))

    assert op_counts(RulePass([obscure, cancel_exp])(program("copy(%x)", X))) == {"tanh": 1}


def test_a_rule_neither_drops_nor_reorders_effects():
    @rule(is_op("subtract")(wildcard("a"), wildcard("b")))
    def swap(root, a, b):
        return -b + a

    @rule(is_op("bitwise_and")(wildcard(), is_constant("zero", 0)))
    def absorb(root, zero):
        return zero

    bump = "let %r = ref(%n); let %f = fn () { ref_write(%r, ref_read(%r) * 2); ref_read(%r) };"
    result = checked(RulePass([swap, absorb]), program(f"{bump} (bitwise_and(%f(), 0), %f() - %f())"), [np.int32(1)])
    assert op_counts(result).keys() == {"multiply", "negative", "add"}


def test_rules_that_undo_each_other_are_named():
    there = rule(is_op("exp")(wildcard("x")), name="there")(lambda x: wb.log(x))
    back = rule(is_op("log")(wildcard("x")), name="back")(lambda x: wb.exp(x))
    with pytest.raises(wb.PassError, match=r"never settles.*: back, there$"):
        RulePass([merge_transposes, there, back], "Loop")(program("exp(%x)", X))


def test_a_rule_that_grows_the_program_for_ever_is_named():
    wrap = rule(is_op("exp"), name="wrap")(lambda root: wb.copy(root))
    with pytest.raises(wb.PassError, match=r"never settles.*: wrap$"):
        RulePass(wrap)(program("exp(%x)", X))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda root: 1 / 0, "ZeroDivisionError"),
        (lambda root: 3, "must return an expression or None, not int"),
        (lambda root: wb.transpose(root.args[0], axes=[0]), "ill-typed transpose"),
    ],
)
def test_a_faulty_rule_is_named(build, reason):
    with pytest.raises(wb.PassError, match=f"rule faulty at exp.*{reason}"):
        RulePass(rule(is_op("exp"), name="faulty")(build))(program("exp(%x)", X))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: is_op("tranpose"), "did you mean transpose"),
        (lambda: is_op("add")(wildcard()), "add takes 2 inputs"),
        (lambda: is_op("exp")(wb.var("x")), "is not a pattern"),
        (lambda: rule(lambda root: root), "needs a pattern"),
        (lambda: rule(is_op("exp")(wildcard("x")))(lambda root, y: y), "takes y, but its pattern names x"),
        (lambda: RulePass([len]), "is not a rule"),
        (lambda: is_op("exp").has_attr(axis=1).match(wb.exp(wb.var("x"))), "exp has no attribute axis"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        mistake()


def test_a_users_rules_can_be_pickled():
    assert op_counts(pickle.loads(pickle.dumps(RulePass(merge_transposes)))(transposed(2))) == {"transpose": 1}


def test_an_ill_typed_rewrite_is_the_last_and_can_be_shown():
    @rule(is_op("nn.relu")(wildcard("x")))
    def misfit(call, x):
        return wb.tanh(x + wb.const(np.ones(7, np.float32)))

    step, module = RulePass(misfit, "Tidy"), wb.parse("def @main(%x: Tensor[(4), float32]) { nn.relu(nn.relu(%x)) }")
    [rewrite] = step.record(module)
    for result in (step.unchecked(module), rewrite.unchecked):
        assert wb.analysis.op_counts(result) == {"add": 1, "tanh": 1, "nn.relu": 1}
    with pytest.raises(wb.PassError, match=r"the rule misfit .* ill-typed add"):
        step(module)


@pytest.mark.parametrize(("name", "expected"), [("add", 1 + 3 * 999), ("multiply", 3**999)])
def test_a_chain_of_integer_constants_is_one_rewrite(name, expected):
    body = x = wb.var("x", shape=(), dtype="uint8")
    for index in range(999):
        body = getattr(wb, name)(*[body, wb.const(3, "uint8")][:: 1 if index % 2 else -1])
    [rewrite] = wb.transform.SimplifyExpr().record(wb.Function([x], body))
    assert wb.analysis.op_counts(rewrite.after) == {name: 1}
    assert wb.run(rewrite.after, [1], "interpreter") == expected % 256
