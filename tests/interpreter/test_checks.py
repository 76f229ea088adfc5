"""An annotation that says more than inference knows is checked, by each executor and after each pass."""

import re

import numpy as np
import pytest

import workbench as wb
from workbench import vm

LIST = "type List[A] { Cons(A, List[A]), Nil }"
# Each is right when %x has length 5 and %y too, and must raise when %x has length 3. `<n>` is a vector of n floats.
PROGRAMS = {
    "let": "$ { let %p: <5> = nn.relu(%x); shape_of(%p) }",
    "unused_let": "$ { let %p: <5> = %x; %y }",
    "inner_let": "$ { shape_of((let %p: <5> = %x; %p)) + 1 }",
    "unused_inner_let": "$ { (%y, (let %p: <5> = %x; %p)).0 }",
    "let_by_name": "$ { let %p: <n> = %x; %p }",
    "let_by_formula": "$ { let %p: <2*n> = concatenate((%x, %y)); %p }",
    "new_name": "$ { let %p: <k> = %x; let %q: <k> = %y; (%p, %q) }",
    "tuple": "$ { let %p: (<5>, fn (int32) -> int32) = (%x, fn (%i: int32) { %i }); shape_of(%p.0) }",
    "rank": "$ { let %any: Tensor[?, float32] = %x; let %p: <5> = %any; shape_of(%p) }",
    "local": "$ { let %f = fn (%p: <5>) { shape_of(%p) }; %f(%x) }",
    "fused": "$ { %0 = fn (%p: <5>, Primitive=1) { tanh(%p) }; shape_of(%0(%x)) }",
    "fused_by_name": "$ { %0 = fn (%p: <n>, %q: <n>, Primitive=1) { tanh(%q) }; %0(%x, %y) }",
    "fused_result": "$ { %0 = fn (%p: <?>, Primitive=1) -> <5> { tanh(%p) }; shape_of(%0(%x)) }",
    "global": "def @f(%p: <5>) { 1 }\n$ { @f(nn.relu(%x)) }",
    "unused_call": "def @f(%p: <5>) { 1 }\n$ { let %u = @f(%x); %y }",
    "global_by_name": "def @f(%p: <k>, %q: <k>) { (%p, %q) }\n$ { @f(%x, %y).1 }",
    "result": "def @f(%p: <?>) -> <5> { %p }\n$ { shape_of(@f(%x)) }",
    "own_result": "$ -> <n> { nn.relu(%x) }",
    "branch_result": "$ -> <n> { if (sum(%y) > 0f) { %x } else { %y } }",
    "in_a_closure": "$ { let %f = fn () { let %p: <n> = %x; 1 }; let %u = %f(); %y }",
    "pattern": "$ { match ((%x,)) { (%p: <5>,) => shape_of(%p) } }",
    "constructor": "type Box { Box(<5>) }\n$ { match (Box(%x)) { Box(%p) => shape_of(%p) } }",
    "reference": '$ { let %r = ref(ones(shape=[5], dtype="float32")); ref_write(%r, %x); shape_of(ref_read(%r)) }',
    "in_a_list": LIST + "\n$ { let %l: List[<5>] = Cons(%x, Nil); match? (%l) { Cons(%p, _) => shape_of(%p) } }",
    "callback": "def @call(%f: fn (<?>) -> int32, %p: <?>) { %f(%p) }\n$ { @call(fn (%q: <5>) { 1 }, %x) }",
    "callback_result": "def @call(%f: fn () -> <5>) { shape_of(%f()) }\n$ { @call(fn () { %x }) }",
}


def parse(text):
    text = text.replace("$", "def @main(%x: <?>, %y: <n>)")
    return wb.parse(re.sub(r"<([\w?*]+)>", r"Tensor[(\1), float32]", text))


def ones(*sizes):
    return [np.ones(size, np.float32) for size in sizes]


def interpret(module, inputs):
    return wb.run(module, inputs, executor="interpreter")


def after_each_pass(module, inputs):
    return interpret(wb.transform.Sequential(wb.transform.default_pipeline())(module), inputs)


def after_inlining(module, inputs):
    return interpret(wb.transform.Inline(only_marked=False)(module), inputs)


def without_passes(module, inputs):
    return vm.VirtualMachine(vm.compile(module, passes=[])).invoke("main", *inputs)


WAYS = pytest.mark.parametrize("run", [interpret, after_each_pass, after_inlining, wb.run, without_passes])


@WAYS
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_narrowing_annotation_is_checked(name, run):
    module = parse(PROGRAMS[name])
    np.testing.assert_equal(run(module, ones(5, 5)), interpret(module, ones(5, 5)))
    with pytest.raises(wb.ExecutionError, match=r"must be Tensor|, but "):
        run(module, ones(3, 5))


GROW = "def @grow(%p: <n>) { if (sum(%p) > 9f) { %p } else { @grow(concatenate((%p, %p))) } }\n"
SOUND = {
    "own_names": ("$ { let %f = fn (%p: <n>) { sum(%p) }; %f(%x) + %f(%y) }", 8),
    "own_names_when_passed": (
        "def @at(%f: fn (<?>) -> float32, %p: <?>) { %f(%p) }\n$ { @at(fn (%q: <n>) { sum(%q) }, %x) }",
        3,
    ),
    "growing_recursion": (GROW + "$ { sum(@grow(%y)) }", 10),
    "growing_reference": ("$ { let %r = ref(%y); ref_write(%r, concatenate((%x, %y))); sum(ref_read(%r)) }", 8),
    "branch_not_taken": ("$ { if (sum(%x) > 4f) { let %p: <5> = %x; sum(%p) } else { sum(%x) } }", 3),
}


@WAYS
@pytest.mark.parametrize("name", SOUND)
def test_what_is_true_is_not_refused(name, run):
    text, expected = SOUND[name]
    assert run(parse(text), ones(3, 5)) == expected


@pytest.mark.parametrize("executor", ["interpreter", "vm"])
def test_a_checked_result_keeps_tail_calls(executor):
    loop = "def @loop(%i: int32, %p: <?>) -> <5> { if (%i == 0) { %p } else { @loop(%i - 1, %p) } }\n"
    with wb.limits.override(call_depth=20):
        assert wb.run(parse(loop + "$ { @loop(100, %x) }"), ones(5, 5), executor).shape == (5,)


def test_the_error_points_at_the_annotation():
    with pytest.raises(wb.ExecutionError, match=r"%p must be Tensor\[\(5\), float32\], not Tensor\[\(3\)") as caught:
        wb.run(parse(PROGRAMS["let"]), ones(3, 5))
    assert isinstance(caught.value.node, wb.Let)


def test_a_formula_in_the_inputs_is_checked():
    with pytest.raises(wb.ExecutionError, match=r"2\*n is 6, but that dimension of the input x is 5"):
        interpret(parse("def @main(%x: <2*n>, %y: <n>) { %x }"), ones(5, 3))
