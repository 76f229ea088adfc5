import pickle

import numpy as np
import pytest

import workbench as wb
from workbench.interpreter import Interpreter

LIST = "type List[A] { Cons(A, List[A]), Nil }\n"
COUNTER = "let %r = ref(0); let %next = fn () { ref_write(%r, ref_read(%r) + 1); ref_read(%r) };"
EXECUTORS = pytest.mark.parametrize("executor", ["interpreter", "vm"])


def main(body, params="%x: int32", result=""):
    return wb.parse(f"{LIST}def @main({params}) {result} {{ {body} }}")


@EXECUTORS
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("%next() * 10 + %next()", 12),
        ("%0 = %next(); %0 + %0 + ref_read(%r)", 3),
        ("%0 = %next(); let %f = fn () { %0 }; %f() * 10 + %f()", 12),
        ("%0 = %next(); let %f = fn () { %0 }; %f() + %f() + %0 + ref_read(%r)", 4),
        ("%0 = %next(); let %a = if (%x < 0) { %0 } else { 0 }; %a + ref_read(%r)", 0),
        ("%0 = %next(); let %a = if (%x < 0) { %0 } else { 0 }; ref_read(%r) * 10 + %0", 11),
        ("let %cell = fn () { ref(%x) }; let %a = %cell(); ref_write(%cell(), 0); ref_read(%a)", 5),
    ],
    ids=[
        "left_to_right",
        "shared_once",
        "sinks_into_closure",
        "shared_with_closure",
        "guarded",
        "hoisted",
        "fresh_cells",
    ],
)
def test_when_nodes_run(body, expected, executor):
    assert wb.run(main(COUNTER + body), [5], executor=executor) == expected


@EXECUTORS
def test_tail_calls_use_no_depth_and_other_calls_are_limited(executor):
    loop = main("if (%x == 0) { 7 } else { let %y = %x - 1; @main(%y) }", result="-> int32")
    deep = main("if (%x == 0) { 0 } else { 1 + @main(%x - 1) }", result="-> int32")
    with wb.limits.override(call_depth=100):
        assert wb.run(loop, [2000], executor=executor) == 7
        assert wb.run(deep, [90], executor=executor) == 90
        with pytest.raises(wb.LimitError, match="call_depth"):
            wb.run(deep, [200], executor=executor)


@EXECUTORS
def test_memory_counts_what_is_held_and_not_what_was_freed(executor):
    block, params = "full(%x, shape=[50000])", "%x: int32, %kept: List[Tensor[(50000), int32]]"
    hoarding, dropping = (
        main(f"if (%x == 0) {{ 0 }} else {{ @main(%x - 1, Cons({block}, {rest})) }}", params, "-> int32")
        for rest in ("%kept", "Nil")
    )
    empty = wb.ConstructorValue(hoarding.constructor("Nil"))
    with wb.limits.override(memory_bytes=20_000_000):
        assert wb.run(dropping, [500, empty], executor=executor) == 0
        with pytest.raises(wb.LimitError, match="memory_bytes"):
            wb.run(hoarding, [500, empty], executor=executor)


def test_steps_can_be_bounded():
    with pytest.raises(wb.LimitError, match="1,000 steps"):
        Interpreter(main("@main(%x)", result="-> int32"), max_steps=1000).run([0])


@EXECUTORS
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / (%x - 1)", "division by zero"),
        ("match? (Cons(%x, Nil)) { Nil => 0 }", "clause"),
        ("fn () { %x }", "function"),
        ("(ref(%x),)", "reference"),
        ("broadcast_to(%x, shape=[1000000, 1000000])", "tensor_bytes"),
        ('take(broadcast_to(%x, shape=[1]), %x, axis=0, mode="fast")', "out of range"),
    ],
)
def test_failures(body, message, executor):
    with pytest.raises(wb.ExecutionError, match=message):
        wb.run(main(body), [1], executor=executor)


@EXECUTORS
@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([np.zeros(2, np.int32)], "1 inputs were given for 2"),
        ({"a": [1], "c": [1]}, "no input named c"),
        ([np.zeros(2), [1, 2]], r"a must be Tensor\[\(n\), int32\], not Tensor\[\(2\), float64\]"),
        ([np.int64([1, 2**31]), [1, 2]], "its values do not fit in int32"),
        ([[1, 2], [1, 2, 3]], "n is 3 in the input b, but 2 in the input a"),
        ([[1.5], [1]], "input a"),
        (["text", [1]], "input a"),
    ],
)
def test_wrong_inputs_are_named(inputs, message, executor):
    with pytest.raises(wb.ExecutionError, match=message):
        wb.run(main("%a + %b", "%a: Tensor[(n), int32], %b: Tensor[(n), int32]"), inputs, executor=executor)


@EXECUTORS
def test_results_belong_to_the_caller(executor):
    array = np.zeros(2, np.float32)
    wb.run(main("reshape(%x, newshape=[2])", "%x: Tensor[(2), float32]"), [array], executor=executor)[:] = 1
    assert not array.any()


def test_a_long_list_goes_in_comes_out_and_pickles():
    module = main("%xs", "%xs: List[int32]")
    items = wb.ConstructorValue(module.constructor("Nil"), [])
    for number in range(5000):
        items = wb.ConstructorValue(module.constructor("Cons"), [number, items])
    result = pickle.loads(pickle.dumps(wb.run(module, [items], executor="interpreter")))
    assert result.tag == module.constructor("Cons").tag
    assert repr(result).startswith("Cons(4999, Cons(4998, ")


@EXECUTORS
def test_floats_of_another_width_are_rounded_but_may_not_overflow(executor):
    module = main("%a", "%a: Tensor[(2), float32]")
    result = wb.run(module, [np.float64([0.1, np.inf])], executor=executor)
    assert result.dtype == np.float32 and result.tolist() == [np.float32(0.1), np.inf]
    with pytest.raises(wb.ExecutionError, match="do not fit in float32"):
        wb.run(module, [np.float64([1, 1e39])], executor=executor)
