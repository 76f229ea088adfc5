import random

import pytest

import workbench as wb
from tests.debug.programs import LIST, ints
from workbench.analysis import infer_types
from workbench.debug.frontends.relay.programs import revealing_program
from workbench.debug.prove.structure import is_proved
from workbench.interpreter import Interpreter
from workbench.ir import Atom, clone, post_order, substitute
from workbench.numerics.comparison import difference

LOOP = "def @loop(%n: int32) -> int32 { @loop(%n) }"
COUNTER = "let %r = ref(%x); let %next = fn () { let %w = ref_write(%r, ref_read(%r) + 1); ref_read(%r) };"


def proves(before, after, prefix=""):
    return is_proved(infer_types(ints(before, prefix)), infer_types(ints(after, prefix)))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("let %a = %x + 1; %a * %a", "(%x + 1) * (%x + 1)"),
        ("let %dead = 1 / %y; %x", "%x"),
        ("let %dead = @loop(%x); %x", "%x"),
        ("let %dead = ref(%x); %x", "%x"),
        ("let %q = %x / %y; if (%x < 0) { %q } else { 0 }", "if (%x < 0) { %x / %y } else { 0 }"),
        ("if (%x < 0) { %x / %y } else { %x / %y + 1 }", "let %q = %x / %y; if (%x < 0) { %q } else { %q + 1 }"),
        ("if (%x < 0) { %x * %y } else { 0 }", "let %p = %x * %y; if (%x < 0) { %p } else { 0 }"),
        ("let %q = %x / %y; let %f = fn (%z: int32) { %q + %z }; %f(1)", "(fn (%z: int32) { %x / %y + %z })(1)"),
        (
            "let %f = fn (%a: int32) { %a }; let %g = fn (%b: int32) { %f(%b) }; %g(%x)",
            "let %g = fn (%b: int32) { (fn (%a: int32) { %a })(%b) }; %g(%x)",
        ),
        (
            "let %a = ref(%x); let %b = ref(%y); ref_read(%a) - ref_read(%b)",
            "let %b = ref(%y); let %a = ref(%x); ref_read(%a) - ref_read(%b)",
        ),
        ("%x / 2", "(fn (%a: int32, %b: int32, Primitive=1) { %a / %b })(%x, 2)"),
        (
            "(%x + 1) * (%y - 1)",
            'let %t = (fn (%a: int32, %b: int32, Compiler="vm") { (%b - 1, %a + 1) })(%x, %y); %t.1 * %t.0',
        ),
    ],
)
def test_is_proved(before, after):
    assert proves(before, after, LOOP)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("%x", "let %dead = 1 / %y; %x"),
        ("%x", "let %dead = @loop(%x); %x"),
        ("%x", "let %dead = (match? (Cons(1, Nil)) { Nil => 0 }); %x"),
        ("if (%y == 0) { 0 } else { %x / %y }", "let %q = %x / %y; if (%y == 0) { 0 } else { %q }"),
        (
            "let %f = fn () { %x / %y }; if (%y == 0) { 0 } else { %f() }",
            "let %q = %x / %y; let %f = fn () { %q }; if (%y == 0) { 0 } else { %f() }",
        ),
        (
            "let %g = fn (%a: int32) { let %d = 1 / %a; %a }; let %f = fn (%a: int32) { %a }; %f(%x) + %g(1)",
            "let %g = fn (%a: int32) { let %d = 1 / %a; %a }; %g(%x) + %g(1)",
        ),
        (
            "(fn (%a: int32) { let %d = (fn (%b: int32) { 1 / %a })(%y); %a })(%x)",
            "(fn (%a: int32) { let %d = (fn (%b: int32) { 1 / %b })(%y); %a })(%x)",
        ),
        ("(fn (%a: int32) { fn (%b: int32) { %a } })(%x)(%y)", "(fn (%a: int32) { fn (%b: int32) { %b } })(%x)(%y)"),
        (f"{COUNTER} let %a = %next(); %a - %next()", f"{COUNTER} let %a = %next(); %a - %a"),
        (f"{COUNTER} let %a = %next(); %a - %next()", f"{COUNTER} let %a = %next(); %next() - %a"),
        (
            "let %r = ref(0); let %f = fn () { %r }; let %w = ref_write(%f(), 1); ref_read(%f())",
            "let %f = fn () { ref(0) }; let %w = ref_write(%f(), 1); ref_read(%f())",
        ),
        (
            "let %f = fn () { ref(0) }; let %w = ref_write(%f(), 1); ref_read(%f())",
            "let %f = fn () { ref(0) }; let %r = %f(); let %w = ref_write(%r, 1); ref_read(%r)",
        ),
        (
            "let %r = ref(0); let %w = if (%x < 0) { ref_write(%r, 1) } else { () }; ref_read(%r)",
            "let %r = ref(0); let %w = ref_write(%r, 1); ref_read(%r)",
        ),
    ],
)
def test_is_not_proved(before, after):
    assert not proves(before, after, LIST + LOOP)


def test_a_changed_callee_is_not_proved():
    modules = [infer_types(ints("@f(%x)", f"def @f(%a: int32) {{ %a + {number} }}")) for number in (1, 2)]
    assert not is_proved(*modules)


def test_a_global_region_is_inlined():
    region = 'def @region(%a: int32, Compiler="vm") { (%a + 1, %a * 2) }'
    after = ints("let %t = @region(%x); %t.0 - %t.1", region)
    assert is_proved(infer_types(ints("(%x + 1) - %x * 2")), infer_types(after))


def test_long_chains_and_deep_branches_need_no_recursion():
    x = wb.var("x", shape=(), dtype="int32")
    body = x
    for index in range(1200):
        body = wb.If(wb.less(x, wb.const(index)), wb.const(index) / x, body + wb.const(1))
    module = infer_types(wb.Function([x], body))
    assert is_proved(module, wb.transform.ToANormalForm()(module))


def mutate(module, rng):
    """One edit of a kind that a faulty pass makes. Many change nothing, and those are the ones that get proved."""
    name = rng.choice([*module.functions]) if rng.random() < 0.2 else "main"
    function = module[name]
    nodes = [each for each in post_order(function.body) if isinstance(each, wb.Expr) and each.known_type]
    lets = [each for each in nodes if isinstance(each, wb.Let)] or [None]
    node, let = rng.choice([each for each in nodes if not isinstance(each, wb.Var)] or [function]), rng.choice(lets)
    alike = [each for each in post_order(node)[:-1] if getattr(each, "known_type", None) == node.known_type]
    fresh = wb.Var("hoisted")
    edits = [
        lambda: {node: rng.choice(alike)},
        lambda: {node: wb.Let(fresh, clone(rng.choice(nodes)), node)},
        lambda: {node: wb.Let(fresh, wb.const(1) / wb.cast(rng.choice(nodes), "int32"), node)},
        lambda: {let: let.body},
        lambda: {let: substitute(let.body, {let.var: let.value})},
        lambda: {let: wb.Let(let.body.var, let.body.value, wb.Let(let.var, let.value, let.body.body))},
        lambda: {let: wb.Let(fresh, rng.choice(post_order(let.body)), let)},
        lambda: {
            node: node.with_children([each if isinstance(each, Atom) else clone(each) for each in node.children()])
        },
        lambda: {node: node.replace(args=node.args[::-1])},
        lambda: {node: node.replace(true_branch=node.false_branch, false_branch=node.true_branch)},
    ]
    try:
        mutant = module.with_functions({**module.functions, name: substitute(function, rng.choice(edits)())})
        return infer_types(mutant)
    except (AttributeError, IndexError, wb.WorkbenchError):
        return None


def with_divisions(module):
    """So that there are inputs on which it fails."""

    class Divide(wb.ExprMutator):
        def visit_call(self, call):
            is_integer = getattr(call.known_type, "dtype", "").startswith("int")
            call = super().visit_call(call)
            return wb.divide(*call.args) if call.op_name == "multiply" and is_integer else call

    return infer_types(module.with_functions({name: Divide().visit(each) for name, each in module.functions.items()}))


def outcome(module, inputs):
    try:
        return Interpreter(module, max_steps=20_000).run(inputs)
    except wb.ExecutionError:
        return None


def check_mutants(seeds, mutants_each):
    proved = different = 0
    for seed in seeds:
        rng = random.Random(seed)
        module = (with_divisions if seed % 2 else infer_types)(infer_types(revealing_program(seed)))
        samples = [wb.testing.random_inputs(module, each) for each in range(4)]
        returning = [(each, result) for each in samples if (result := outcome(module, each)) is not None]
        for mutant in filter(None, (mutate(module, rng) for _ in range(mutants_each))):
            is_same = not any(difference(result, outcome(mutant, each), 0) for each, result in returning)
            has_proof = is_proved(module, mutant)
            assert is_same or not has_proof, f"seed {seed}:\n{module}\n{mutant}"
            proved, different = proved + has_proof, different + (not is_same)
    return proved, different


def test_no_mutant_with_another_result_is_proved():
    proved, different = check_mutants(range(12), 25)
    assert proved > 50
    assert different > 5


@pytest.mark.parametrize("name", ["DeadCodeElimination", "EliminateCommonSubexpr", "ToANormalForm", "FuseOps"])
def test_structural_passes_are_proved_on_random_programs(name):
    traces = [wb.trace(wb.testing.random_program(seed), getattr(wb.transform, name)()) for seed in range(10)]
    assert {each.steps[0].verdict.kind for each in traces} <= {"proved", "alpha_equal"}
