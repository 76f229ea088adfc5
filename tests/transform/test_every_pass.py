"""What all passes must keep, on the programs where that is hardest."""

import pickle

import numpy as np
import pytest

import workbench as wb
from tests.transform.support import EVERY_PASS, checked, program, run
from workbench import transform

every_pass = pytest.mark.parametrize("step", EVERY_PASS.values(), ids=EVERY_PASS)

DEFINITIONS = """
type List[A] { Cons(A, List[A]), Nil }
def @map[A, B](%f: fn (A) -> B, %xs: List[A]) -> List[B] {
  match (%xs) { Nil => Nil, Cons(%x, %rest) => Cons(%f(%x), @map(%f, %rest)) }
}
def @twice[A](%x: A) -> (A, A) { let %keep = fn (%k: int32) -> A { %x }; (%keep(0), %keep(1)) }
def @same[A](%x: A) -> A { %x }
def @cell() { ref(0) }
def @bump(%r: ref(int32)) -> int32 { ref_write(%r, ref_read(%r) * 2 + 1); ref_read(%r) }
def @second(%a: int32, %b: int32) -> int32 { %b }
def @swap(%a: int32, %b: int32) -> (int32, int32) { (%b, %a) }
def @filled(%s: Tensor[(1), int32]) -> Tensor[(?), int32] { dyn.full(1, %s) }
def @rows(%x: Tensor[(n), int32]) -> Tensor[(n), int32] { let %y = %x + %x; %y }
"""
CELL = "let %r = ref(%n);"
HARD = {
    "dead_let_runs_a_shared_read": f"{CELL} %0 = ref_read(%r); let %dead = %0 + 1; ref_write(%r, 9); %0",
    "dead_closure_runs_a_shared_read": f"{CELL} %0 = ref_read(%r); let %f = fn () {{ %0 }}; ref_write(%r, 9); %0",
    "dead_let_keeps_a_cell_outside": "%0 = ref(0); let %dead = %0; let %f = fn () { @bump(%0) }; (%f(), %f())",
    "projection_of_effects": f"{CELL} let %a = (@bump(%r), 1, @bump(%r)).1; (%a, ref_read(%r))",
    "shape_of_an_effect": f"{CELL} let %s = shape_of(expand_dims(@bump(%r), axis=0)); (%s, ref_read(%r))",
    "effect_times_zero": f"{CELL} (@bump(%r) * 0, ref_read(%r))",
    "effect_in_the_branch_not_taken": f"{CELL} %0 = @bump(%r); (if (False) {{ %0 }} else {{ 0 }}, ref_read(%r), %0)",
    "equal_effects": f"{CELL} (@bump(%r) + 1, @bump(%r) + 1, ref_read(%r))",
    "order_of_fused_inputs": f"{CELL} negative(@bump(%r)) - @bump(%r) * 3",
    "unused_argument": f"{CELL} (@second(@bump(%r), 1), @swap(@bump(%r), @bump(%r)))",
    "two_cells": "let %a = @cell(); let %b = @cell(); ref_write(%a, %n); (ref_read(%a), ref_read(%b))",
    "two_cells_of_a_closure": "let %f = fn () { ref(0) }; let %a = %f(); let %b = %f(); (@bump(%a), ref_read(%b))",
    "aliased_write": f"{CELL} let %q = ref(5); ref_write(if (%n > 0) {{ %r }} else {{ %q }}, 7); ref_read(%q)",
    "write_in_a_branch": f"{CELL} let %u = if (%n > 0) {{ @bump(%r) }} else {{ 0 }}; ref_read(%r)",
    "read_in_a_closure": f"{CELL} let %f = fn () {{ ref_read(%r) }}; ref_write(%r, 4); @map(fn (%g: fn () -> int32) {{ %g() }}, Cons(%f, Nil))",  # noqa: E501
    "read_before_a_closure": f"{CELL} let %a = ref_read(%r); let %f = fn () {{ %a }}; ref_write(%r, 4); %f()",
    "guarded_divisions": "(if (%n != 0) { 6 / %n } else { 0 }, if (%n == 0) { 1 } else { 6 / %n })",
    "guarded_constant_division": "if (%n > 100) { 1 / 0 } else { 2 }",
    "division_in_a_closure": "let %f = fn () { 6 / %n }; if (%n != 0) { 6 / %n + %f() } else { 0 }",
    "node_shared_with_a_closure": "%0 = %n * %n; let %f = fn (%k: int32) { %k + %0 }; %f(%0)",
    "let_shared_with_a_closure": f"{CELL} %0 = (let %t = 1; @bump(%r) + %t); let %f = fn () {{ %0 }}; (%f(), %0, %f())",
    "read_before_a_nested_let": f"{CELL} %0 = -%n; (%0, fn () {{ %0 }}(), ref_read(%r), (ref_write(%r, 9); 0))",
    "one_match_inlined_twice": """
        let %f = fn (%xs: List[int32]) { match (%xs) { Nil => 0, _ => 1 } };
        let %a = %f(if (%n > 0) { Nil } else { Cons(1, Nil) }); %f(if (%a > 0) { Nil } else { Cons(1, Nil) })""",
    "alias_of_a_recursive_function": """
        let %f = fn (%k: int32) -> int32 { let %g = %f; if (%k <= 0) { %n } else { %g(%k - 1) + 1 } }; %f(3)""",
    "recursion_through_a_cell": """
        let %r = ref(fn (%k: int32) { 0 });
        ref_write(%r, fn (%k: int32) { if (%k <= 0) { 1 } else { 2 * ref_read(%r)(%k - 1) } }); ref_read(%r)(%n)""",
    "polymorphic_closure": """
        let %tag = fn [A](%x: A) -> (A, int32) { (%x, %n) }; let %alias = %tag;
        let %both = fn (%k: int32) { (%alias(%k), %tag(1.5f)) }; (%both(1), %tag(True))""",
    "polymorphic_global": "let %m = @same; let %f = fn () { (%m(%n), %m(2f)) }; (%f(), @twice(%n), @twice(1f))",
    "polymorphic_argument": "@map(@twice, @map(@same, Cons(%n, Cons(2, Nil))))",
    "unlike_shapes_by_annotation": """
        let %a: Tensor[(?), int32] = full(1, shape=[2]); let %b: Tensor[(?), int32] = full(1, shape=[3]);
        if (%n > 0) { %a } else { %b }""",
    "unlike_shapes_by_call": "if (%n > 0) { @filled(full(2, shape=[1])) } else { @filled(full(3, shape=[1])) }",
    "unlike_shapes_by_folding": """
        let %a = dyn.full(1, cast(full(2f, shape=[1]), dtype="int32"));
        if (%n > 0) { %a } else { full(1, shape=[3]) }""",
    "named_dimension": "(@rows(full(%n, shape=[2])), @rows(full(%n, shape=[3])))",
    "endless_branch": "let %f = fn (%k: int32) -> int32 { %f(%k) }; if (%n > 100) { %f(1) } else { %n }",
}


@every_pass
@pytest.mark.parametrize("body", HARD.values(), ids=HARD)
def test_hard_program_keeps_its_type_and_results(body, step):
    checked(step, program(body, before=DEFINITIONS), [np.int32(0)], [np.int32(3)])


@every_pass
def test_a_cell_set_to_1_and_written_with_2_reads_2(step):
    assert run(step(program("let %r = ref(1); let %u = ref_write(%r, 2); ref_read(%r)", params=""))) == 2


@every_pass
def test_clip_to_infinity_survives_a_pass_and_printing_and_parsing(step):
    x = wb.var("x", shape=(2,))
    module = wb.parse(step(wb.clip(x, 0, np.inf)).astext())
    assert run(module, np.float32([-1, np.inf])).tolist() == [0, np.inf]


@every_pass
def test_fused_functions_stay_whole_and_runnable(step):
    fused = transform.FuseOps()(program("exp(%x + (1f + 2f)) * 1f", params="%x: Tensor[(2), float32]"))
    result = checked(step, fused, [np.float32([0, 1])])
    functions = [term for term in wb.ir.post_order(result["main"].body) if isinstance(term, wb.Function)]
    assert len(functions) == 1
    assert wb.analysis.alpha_equal(functions[0], fused["main"].body.op)


@every_pass
def test_a_loop_stays_a_tail_call(step):
    loop = "let %f = fn (%k: int32) -> int32 { if (%k == 0) { %n + (1 + 2) } else { %f(%k - 1) } }; %f(%n)"
    with wb.limits.override(call_depth=20):
        assert run(step(program(loop)), np.int32(100)) == 103


@every_pass
def test_missing_constants_are_not_evaluated(step):
    weight = "meta[relay.Constant][0] /* ty=Tensor[(2), float32] */"
    result = step(program(f"exp({weight}) + %x", params="%x: Tensor[(2), float32]"))
    assert wb.analysis.op_counts(result) == {"exp": 1, "add": 1}


@every_pass
def test_deep_and_exponential_programs(step):
    x = body = wb.var("x", shape=(), dtype="int32")
    for _ in range(600):
        bound = wb.Var("v")
        body = wb.Let(bound, body * (body + x), bound - x)
    for _ in range(1200):
        body = wb.If(x > 0, body, x)
    checked(step, wb.Function([x], body), [np.int32(3)])


@every_pass
def test_pass_can_be_pickled(step):
    module = program(HARD["unused_argument"], before=DEFINITIONS)
    assert wb.analysis.alpha_equal(pickle.loads(pickle.dumps(step))(module), step(module))


@pytest.mark.parametrize("name", sorted(EVERY_PASS.keys() - {"FuseOps", "ToANormalForm", "default_pipeline"}))
def test_a_program_with_nothing_to_do_comes_back_as_it_is(name):
    module = program("%0 = %n * %n; if (%n > 0) { %0 } else { %0 - %n }")
    assert EVERY_PASS[name](module)["main"] is module["main"]


def test_effects_are_not_pinned_by_a_pass_that_does_nothing_else():
    module = program("%0 = ref(%n); (ref_read(%0), ref_write(%0, 1), ref_read(%0) + %n)")
    assert transform.FoldConstant()(module)["main"] is module["main"]


@every_pass
def test_random_calls_are_neither_merged_dropped_nor_folded(step):
    draw = 'random_normal(full(2i64, shape=[1]), dtype="float32")'
    module = program(f"let %unused = {draw}; ({draw} - {draw}, shape_of({draw}))")
    assert wb.analysis.op_counts(step(module))["random_normal"] == 4
