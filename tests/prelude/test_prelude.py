import pytest

import workbench as wb
from workbench.prelude import Prelude

THREE = "Cons(1, Cons(2, Cons(3, Nil)))"
TREE = "Rose(1, Cons(Rose(2, Nil), Cons(Rose(3, Nil), Nil)))"
MINUS = "fn (%a: int32, %b: int32) { %a - %b }"
DOUBLE = "fn (%a: int32) { %a * 2 }"
RUNNING_SUM = "fn (%a: int32, %b: int32) { (%a + %b, %a) }"
COUNT_DOWN = "fn (%n: int32) { if (%n == 0) { None } else { Some((%n - 1, %n)) } }"


def plain(value):
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if not isinstance(value, wb.ConstructorValue):
        return value.item()
    fields = plain(value.fields)
    return {"Nil": list, "Cons": lambda: [fields[0], *fields[1]], "Rose": lambda: fields}[value.constructor.name_hint]()


def evaluate(text):
    return plain(wb.run(wb.parse(f"{Prelude().mod}\n{text}"), executor="interpreter"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@id(4)", 4),
        (f"@compose({DOUBLE}, fn (%a: int32) {{ %a + 1 }})(4)", 10),
        (f"@flip({MINUS})(1, 5)", 4),
        (f"@iterate({DOUBLE}, 3)(1)", 8),
        (f"(@hd({THREE}), @tl({THREE}), @nth({THREE}, 2))", (1, [2, 3], 3)),
        (f"@update({THREE}, 1, 9)", [1, 9, 3]),
        (f"@map({DOUBLE}, {THREE})", [2, 4, 6]),
        (f"(@foldl({MINUS}, 10, {THREE}), @foldr({MINUS}, 10, {THREE}), @foldr1({MINUS}, {THREE}))", (4, -8, 2)),
        (f"@concat({THREE}, @rev({THREE}))", [1, 2, 3, 3, 2, 1]),
        (f"@filter(fn (%a: int32) {{ %a != 2 }}, {THREE})", [1, 3]),
        (f"@zip({THREE}, Cons(True, Nil))", [(1, True)]),
        (f"@map_accumr({RUNNING_SUM}, 0, {THREE})", (6, [5, 3, 0])),
        (f"@map_accuml({RUNNING_SUM}, 0, {THREE})", (6, [3, 1, 0])),
        (f"(@unfoldr({COUNT_DOWN}, 3), @unfoldl({COUNT_DOWN}, 3))", ([3, 2, 1], [1, 2, 3])),
        (f"(@sum({THREE}), @length({THREE}))", (6, 3)),
        (f"(@size({TREE}), @tmap({DOUBLE}, {TREE}))", (3, (2, [(4, []), (6, [])]))),
    ],
    ids=lambda value: str(value)[:12],
)
def test_function(text, expected):
    assert evaluate(text) == expected


def test_head_of_an_empty_list_fails():
    with pytest.raises(wb.ExecutionError):
        evaluate("@hd(@tl(Cons(1, Nil)))")


def test_attributes_build_programs():
    module = wb.IRModule()
    p = Prelude(module)
    module["main"] = wb.Function([], p.length(p.cons(p.some(1), p.cons(p.none(), p.nil()))))
    assert wb.run(module, executor="interpreter") == 2
    assert p.get_type("List") == (p.list, p.cons, p.nil)
    assert "main" in Prelude(wb.transform.InferType()(module)).mod
    assert "main" not in Prelude().mod


def test_a_users_definition_is_never_replaced():
    module = wb.parse("def @sum(%x: int32) { %x }")
    with pytest.raises(wb.WorkbenchError, match="its own sum"):
        Prelude(module)
    assert (list(module.functions), module.type_definitions) == (["sum"], {})
