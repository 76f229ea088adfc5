"""A size name inside a reference, a data type or a closure may be false, and then nothing may rely on it."""

import re

import numpy as np
import pytest

import workbench as wb

LIST = "type List[A] { Cons(A, List[A]), Nil }"
HEAD = "match? (%l) { Cons(%h, _) => %h }"

# The definitions, and an expression that gives %y, although its type may suggest the size of %x.
PROGRAMS = {
    "write": ("", "let %r = ref(%x); ref_write(%r, %y); ref_read(%r)"),
    "annotated_reference": ("", "let %r: ref(<n>) = ref(%y); ref_read(%r)"),
    "annotated_list": (LIST, f"let %l: List[<n>] = Cons(%y, Nil); {HEAD}"),
    "list_parameter": (f"{LIST} def @f(%l: List[<n>]) -> <n> {{ {HEAD} }}", "@f(Cons(%y, Nil))"),
    "list_beside_a_tensor": (f"{LIST} def @f(%a: <k>, %l: List[<k>]) {{ {HEAD} }}", "@f(%x, Cons(%y, Nil))"),
    "read_by_a_callee": ("def @f(%r: ref(<n>)) -> <n> { ref_read(%r) }", "@f(ref(%y))"),
    "written_by_a_callee": (
        "def @f(%r: ref(<k>), %v: <k>) { ref_write(%r, %v) }",
        "let %r = ref(%x); @f(%r, %y); ref_read(%r)",
    ),
    "field": ("type Box { Full(<n>) }", "match (Full(%y)) { Full(%h) => %h }"),
    "closure": ("", "let %f: fn () -> <n> = fn () { %y }; %f()"),
}


def parse(text):
    return wb.parse(re.sub(r"<([a-z?])>", r"Tensor[(\1), float32]", text))


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_false_name_changes_no_result(name):
    definitions, value = PROGRAMS[name]
    module = parse(f"{definitions} def @main(%x: <n>, %y: <m>) {{ shape_of(({value})) - shape_of(%x) }}")
    inputs = [np.ones(3, np.float32), np.ones(5, np.float32)]
    assert wb.run(module, inputs).tolist() == [2]
    assert wb.run(wb.transform.FoldConstant()(module), inputs, "interpreter").tolist() == [2]
    difference = wb.transform.InferType()(module)["main"].body.checked_type
    assert difference.value != (0,)


def test_a_name_that_inference_proves_is_kept():
    module = parse("def @main(%x: <n>) { let %r = ref(%x); ref_write(%r, %x + %x); ref_read(%r) }")
    assert str(wb.transform.InferType()(module)["main"].ret_type) == "Tensor[(n), float32]"


def test_the_first_value_of_a_cell_does_not_fix_an_unknown_size():
    module = parse("def @main(%x: <?>) { let %r = ref(%x); ref_write(%r, distinct(%x).0); ref_read(%r) }")
    assert wb.run(module, [np.ones(3, np.float32)]).tolist() == [1]
