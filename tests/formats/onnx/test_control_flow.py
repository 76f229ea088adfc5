"""If, Loop and Scan come in as `if` and recursion; functions, cells and tail recursion go out."""

import numpy as np
import pytest

import workbench as wb
from tests.formats.onnx.support import (
    assert_exports,
    assert_imports,
    assert_same,
    exported,
    flat,
    interpret,
    judge,
    model_of,
    noise,
)

I64 = np.int64
UNLIKE_BRANCHES = """g (bool c, float[n] x, float[m] z) => (float[k] y) {
    y = If(c) <then_branch = a () => (float[n] p) { p = Neg(x) },
               else_branch = b () => (float[j] q) { q = Concat<axis = 0>(z, x) }>
}"""
GROWING = """g (int64 trips, float[n] x) => (float[k] grown, float[t, n] rows, float[t] sums) {
    shared = Exp(x)
    grown, rows, sums = Loop(trips, "", x) <body = b (int64 i, bool on, float[k] acc)
            => (bool go, float[k] next, float[n] row, float s) {
        next = Concat<axis = 0>(acc, shared)
        count = Cast<to = 1>(i)
        row = Mul(shared, count)
        s = ReduceSum<keepdims = 0>(acc)
        go = Identity(on)
    }>
}"""
NESTED_WHILE = """g (int64 start, float[2] x) => (int64 last, float[2] y) {
    zero = Constant<value = int64 {0}>()  one = Constant<value = int64 {1}>()
    begins = Greater(start, zero)
    last, y = Loop("", begins, start, x) <body = b (int64 i, bool on, int64 left, float[2] acc)
            => (bool go, int64 less, float[2] next) {
        less = Sub(left, one)
        go = Greater(less, zero)
        next = Loop(left, "", acc) <body = c (int64 j, bool still, float[2] inner) => (bool again, float[2] sum) {
            sum = Add(inner, x)
            again = Identity(still)
        }>
    }>
}"""
SCAN = """g (float[2] first, float[2, t] xs) => (float[2] last, float[2, t] sums) {
    last, sums = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [1],
        body = b (float[2] total, float[2] x) => (float[2] next, float[2] row)
            { next = Add(total, x)  row = Identity(next) }
    >(first, xs)
}"""
BATCHED_SCAN = """g (float[3, 2] first, float[3, 4, 2] xs) => (float[3, 2] last, float[3, 4, 2] sums) {
    last, sums = Scan<num_scan_inputs = 1, directions = [1],
        body = b (float[2] total, float[2] x) => (float[2] next, float[2] row)
            { next = Add(total, x)  row = Identity(next) }
    >("", first, xs)
}"""
SQUEEZE_IF_ONE = """g (float[2, n] x) => (float[] y) {
    one = Constant<value = int64[1] {1}>()
    size = Shape<start = 1>(x)
    is_one = Equal(size, one)
    t = If(is_one) <then_branch = a () => (float[] p) { p = Squeeze(x, one) },
                    else_branch = b () => (float[] q) { q = Identity(x) }>
    y = Relu(t)
}"""


@pytest.mark.parametrize(
    ("graph", "opset", "inputs"),
    [
        (UNLIKE_BRANCHES, 17, [np.True_, noise(2), noise(3)]),
        (UNLIKE_BRANCHES, 17, [np.False_, noise(2), noise(3)]),
        (GROWING, 17, [I64(3), noise(2)]),
        (NESTED_WHILE, 17, [I64(4), noise(2)]),
        (NESTED_WHILE, 17, [I64(0), noise(2)]),
        (SCAN, 17, [noise(2), noise(2, 5)]),
        (BATCHED_SCAN, 8, [noise(3, 2), noise(3, 4, 2)]),
        (SQUEEZE_IF_ONE, 17, [noise(2, 1)]),
        (SQUEEZE_IF_ONE, 17, [noise(2, 3)]),
    ],
    ids=["then", "else", "growing", "nested", "no trips", "scan", "batched scan", "squeezed", "not squeezed"],
)
def test_control_flow_survives_fixed_sizes_passes_and_export(graph, opset, inputs):
    model = model_of(graph, opset)
    expected = judge(model, inputs)
    dynamic = assert_imports(model, inputs)
    fixed = wb.from_onnx(model, shapes={each.name: x.shape for each, x in zip(model.graph.input, inputs, strict=True)})
    for module in (dynamic, fixed):
        assert_same(flat(wb.run(module, inputs)), expected)
        optimised = wb.transform.Sequential(wb.transform.default_pipeline())(module)
        assert_same(judge(exported(optimised), inputs), expected)
    assert_same(interpret(wb.from_onnx(exported(dynamic)), inputs), expected)


def test_a_loop_of_no_trips_gives_empty_stacks_of_the_right_shape():
    results = interpret(wb.from_onnx(model_of(GROWING)), [I64(0), noise(2)])
    assert [each.shape for each in results] == [(2,), (0, 2), (0,)]


@pytest.mark.parametrize("executor", ["interpreter", "vm"])
@pytest.mark.parametrize(
    "draw",
    [
        "RandomUniform<shape = [64], seed = 3.0>()",
        "RandomNormalLike<seed = 3.0>(x)",
        "Bernoulli<seed = 3.0>(x)",
        "Dropout<seed = 3>(x, rate, go)",
    ],
)
def test_a_seeded_draw_is_new_in_each_iteration_and_the_same_in_each_run(draw, executor):
    text = """g (int64 trips, float[64] x, float rate) => (float[a, b, 64] all) {
        all = Loop(trips, "") <body = outer (int64 i, bool on) => (bool still, float[b, 64] rows) {
            still = Identity(on)
            rows = Loop(trips, "") <body = inner (int64 j, bool go) => (bool more, float[64] row) {
                more = Identity(go)
                row = DRAW
            }>
        }>
    }"""
    module = wb.from_onnx(model_of(text.replace("DRAW", draw)))
    inputs = [I64(3), np.full(64, 0.5, np.float32), np.float32(0.5)]
    drawn = wb.run(module, inputs, executor=executor)
    assert len(np.unique(drawn.reshape(9, 64), axis=0)) == 9
    np.testing.assert_array_equal(wb.run(module, inputs, executor="interpreter"), drawn)
    np.testing.assert_array_equal(interpret(wb.from_onnx(exported(module)), inputs)[0], drawn)


def test_what_a_loop_captures_is_computed_once():
    calls = []

    class Counting(wb.interpreter.Interpreter):
        def apply_op(self, call, args):
            calls.append(call.op_name)
            return super().apply_op(call, args)

    Counting(wb.from_onnx(model_of(GROWING))).run([I64(5), noise(2)])
    assert (calls.count("exp"), calls.count("multiply")) == (1, 5)


EXPRESSIBLE = {
    "tail recursion in main": """def @main(%a: int32, %b: int32) -> int32 {
        if (%b == 0) { %a * 2 } else { @main(%b, mod(%a, %b)) } }""",
    "mutual recursion": """
        def @even(%n: int32, %k: int32) -> int32 { if (%n == 0) { %k } else { @odd(%n - 1, %k + 2) } }
        def @odd(%n: int32, %k: int32) -> int32 { if (%n == 0) { negative(%k) } else { @even(%n - 1, %k * 2) } }
        def @main(%a: int32, %b: int32) { (@even(%a, %b), @odd(%b, %a)) }""",
    "closures": """
        def @twice(%f: fn (int32) -> int32, %x: int32) { %f(%f(%x)) }
        def @main(%a: int32, %b: int32) { @twice(fn (%y: int32) { @twice(fn (%z: int32) { %z * %b }, %y) }, %a) }""",
    "references": """def @main(%a: int32, %b: int32) {
        let %r = ref(%a); let %u = ref_write(%r, ref_read(%r) + %b); (ref_read(%r), %a, 7) }""",
    "data types": """
        type List { Cons(int32, List[]), Nil }
        def @sum(%l: List[]) -> int32 { match (%l) { Cons(%h, %t) => %h + @sum(%t), Nil => 0 } }
        def @main(%a: int32, %b: int32) { @sum(Cons(%a, Cons(%b, Nil()))) }""",
    "branches of tuples": """def @main(%a: int32, %b: int32) {
        let %s = %a + %b; if (%a < %b) { (%s, (%s, %a)) } else { (%s, (%b, %b)) } }""",
}


@pytest.mark.parametrize("inputs", [(12, 9), (3, 4)])
@pytest.mark.parametrize("name", EXPRESSIBLE)
def test_program_exports(name, inputs):
    assert_exports(wb.parse(EXPRESSIBLE[name]), list(np.int32(inputs)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def @main(%n: int32) -> int32 { if (%n == 0) { 1 } else { %n * @main(%n - 1) } }", "@main.*tail position"),
        ("def @main(%n: int32) -> int32 { @main(%n) }", "does not end"),
        ("def @main(%n: int32) { fn () { %n } }", "gives a function"),
        ("def @main(%f: fn () -> int32) { %f() }", "%f.*must be a tensor"),
        ("def @main(%n: int32) { () }", "must have an output"),
        (
            "def @main(%c: bool) { let %r = ref(1); let %u = if (%c) { ref_write(%r, 2) } else { () }; ref_read(%r) }",
            "ref_write.*1:.*reference from outside",
        ),
    ],
)
def test_what_onnx_cannot_express_is_named(text, message):
    with pytest.raises(wb.FormatError, match=message):
        wb.to_onnx(wb.parse(text))


def test_tuple_parameters_are_flattened():
    module = wb.parse("def @main(%p: (float32, (float32, float32))) { %p.0 - %p.1.1 }")
    assert [each.name for each in exported(module).graph.input] == ["p.0", "p.1.0", "p.1.1"]
    assert_exports(module, [(noise(), (noise(seed=1), noise(seed=2)))])


def test_a_long_chain_of_calls_exports():
    functions = "\n".join(f"def @f{n}(%x: int32) {{ @f{n + 1}(%x) + 1 }}" for n in range(1200))
    module = wb.parse(f"{functions} def @f1200(%x: int32) {{ %x }} def @main(%x: int32) {{ @f0(%x) }}")
    assert judge(wb.to_onnx(module), [np.int32(1)]) == [1201]
