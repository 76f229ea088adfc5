import numpy as np
import pytest

import workbench as wb
from workbench.analysis import alpha_equal, assert_alpha_equal, graph_equal, structural_hash

LIST = "type List[{0}] {{ Cons({0}, List[{0}]), Nil }}\n"


def main(body, params="%x: float32, %y: float32"):
    return wb.transform.InferType()(wb.parse(f"def @main({params}) {{ {body} }}"))


@pytest.mark.parametrize(
    ("left", "right", "is_equal"),
    [
        ("let %a = %x; %a + %y", "let %b = %x; add(%b, %y)", True),
        ("%x + %y", "%y + %x", False),
        ("%0 = exp(%x); %0 + %0", "exp(%x) + exp(%x)", False),
        ("%0 = (%x, %y); %1 = %0.0; %1 + %1", "%0 = (%x, %y); %0.0 + %0.0", True),
        ("%0 = exp(%x); %1 = exp(%x); (%0, %1, %0)", "%0 = exp(%x); %1 = exp(%x); (%0, %1, %1)", False),
        ("let %a = exp(%x); %a", "exp(%x)", False),
        ("0f", "-0f", False),
        ("1", "1i64", False),
        ("fn [A, B](%a: A, %b: B) { %a }", "fn [C, D](%a: C, %b: D) { %a }", True),
        ("fn [A, B](%a: A, %b: B) { %a }", "fn [B, A](%a: A, %b: B) { %a }", False),
        ("nn.leaky_relu(%x)", "nn.leaky_relu(%x, alpha=0.25f)", True),
        ("nn.leaky_relu(%x, alpha=0f)", "nn.leaky_relu(%x, alpha=-0f)", False),
    ],
)
def test_verdicts_and_hashes(left, right, is_equal):
    a, b = main(left), main(right)
    assert alpha_equal(a, b) == alpha_equal(b, a) == (structural_hash(a) == structural_hash(b)) == is_equal


def test_constructors_of_polymorphic_types_compare_outside_their_modules():
    a, b = (wb.parse(LIST.format(name) + "def @main() { Cons(1, Nil) }") for name in "AB")
    assert alpha_equal(a, b)
    assert alpha_equal(a["main"], b["main"])


def test_only_graph_equal_pairs_free_variables():
    x, y = wb.var("x", "float32"), wb.var("y", "float32")
    assert graph_equal(x + y, y + x)
    assert not alpha_equal(x + y, y + x)
    assert not graph_equal(x + x, x + y)


def test_a_binding_ends_with_its_scope():
    x, y, one = wb.Var("x"), wb.Var("y"), wb.const(1)
    assert not alpha_equal(wb.Tuple([wb.Let(x, one, x), x]), wb.Tuple([wb.Let(y, one, y), y]))
    assert alpha_equal(wb.Function([x], wb.Let(x, one, x)), wb.Function([x], wb.Let(y, one, y)))


def test_constants_compare_bit_for_bit():
    def nan(payload):
        return wb.const(np.full(20, 0x7FC00000 + payload, np.uint32).view(np.float32))

    assert alpha_equal(nan(1), nan(1))
    assert not alpha_equal(nan(1), nan(2))


def test_a_failed_assertion_shows_the_path_and_both_sides():
    with pytest.raises(AssertionError) as caught:
        assert_alpha_equal(main("%x + exp(%y)"), main("%x + log(%y)"))
    assert str(caught.value).splitlines() == [
        "not alpha-equal: the first difference is at functions.main.body.args[1].op",
        "  left:  exp",
        "  right: log",
    ]


def test_types_compare_by_structure():
    a, b = wb.TypeVar("A"), wb.TypeVar("B")
    assert wb.TensorType(["n", 2]) == wb.TensorType(("n", 2), np.float32)
    assert wb.FuncType([a], a, [a]) == wb.FuncType([b], b, [b])
    assert wb.FuncType([a], a) != wb.FuncType([b], b)
