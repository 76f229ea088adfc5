from typing import Any

import numpy as np
import pytest

import workbench as wb
from workbench.analysis import assert_alpha_equal, assert_graph_equal
from workbench.ir import DTYPES, Provenance, building_from, dim_max, dim_min, named_dim
from workbench.ir.printer import listing

ODD_NAMES = [
    "input.1",
    "a b",
    "0",
    "größe",
    'say "hi"',
    "*/",
    "/*",
    "x\ny",
    "\ud800",
    "fn",
    "add",
    "True",
    "int32",
    "_",
]
INT = wb.scalar_type("int32")


def reparsed(program):
    module = program if isinstance(program, wb.IRModule) else wb.IRModule.from_expr(program)
    copy = wb.parse(module.astext())
    assert_alpha_equal(copy, module)
    return copy


def test_text_of_a_module():
    text = """\
type Maybe[A] {
  Just(A),
  Nothing,
}

def @main(%x: int32, %m: Maybe[int32]) -> int32 {
  let %y = add(%x, 1);
  %0 = less(%y, 3);
  %1 = multiply(%y, %y);
  if (%0) {
    %1
  } else {
    match (%m) {
      Just(%z) => {
        %2 = (
          let %w = negative(%z);
          %w
        );
        add(%2, %1)
      },
      Nothing => {
        0
      },
    }
  }
}
"""
    assert str(wb.parse(text)) == text


@pytest.mark.parametrize("dtype", DTYPES)
def test_constants_are_exact_to_the_bit(dtype):
    size = np.dtype(dtype).itemsize
    raw = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, 300 * size, dtype=np.uint8).view(dtype)
    reparsed(wb.Tuple([wb.const(each) for each in (*raw, raw.reshape(3, -1), raw[:0].reshape(0, 2))]))


def test_special_floats():
    bits = np.uint32([0x7FC00000, 0xFFC00000, 0x7FC00001, 0x7F800001, 0x7F800000, 0xFF800000, 1 << 31, 1, 0x15AE43FD])
    text = reparsed(wb.Tuple([wb.const(each) for each in bits.view(np.float32)])).astext()
    assert "nanf" in text
    assert "inff, -inff, -0f, 1e-45f" in text


def test_clip_to_infinity():
    clipped = reparsed(wb.clip(wb.var("x"), -np.inf, np.inf))["main"].body
    assert (clipped.attrs.a_min, clipped.attrs.a_max) == (-np.inf, np.inf)


@pytest.mark.parametrize("name", ODD_NAMES, ids=ascii)
def test_odd_names(name):
    header, param = wb.GlobalTypeVar(name), wb.TypeVar(name)
    constructor = wb.Constructor(name, [param], header)
    x, y = wb.Var(name, wb.TensorType([named_dim(name), 2])), wb.Var(name, header(wb.OpaqueType(name)))
    with building_from(Provenance(origin=(name, "other"))):
        total = wb.add(x, wb.MissingConstant(0, x.type_annotation))
    clause = wb.Clause(wb.PatternConstructor(constructor, [wb.PatternWildcard()]), constructor(wb.GlobalVar(name)))
    function = wb.Function([x, y], wb.Tuple([total, x[1], wb.Match(y, [clause])]), attrs={name: name})
    copy = reparsed(wb.IRModule({name: function}, {name: wb.TypeData(header, [param], [constructor])}))[
        wb.GlobalVar(name)
    ]
    assert copy.params[0].name_hint == name
    assert copy.body.fields[0].origin == (name, "other")


def test_types():
    n, m, a, also_a = named_dim("n"), named_dim("if"), wb.TypeVar("A"), wb.TypeVar("A", wb.TypeKind.Shape)
    dims = [n, wb.Any(), 2 * n * m - 3, (n + 1) // 2, 3 - n // m, -n * (n // 2), 7 // n, dim_min(n, 5), dim_max(n, m)]
    relation = wb.TypeRelation("sum", [a, a, INT], 1, wb.sum(wb.var("x"), axis=1).attrs)
    types = [
        wb.TensorType(dims, "int8"),
        wb.TensorType([wb.Any()]),
        wb.TensorType(None, "?"),
        wb.TensorType((), "?"),
        wb.TupleType([wb.TupleType([]), wb.TupleType([wb.RefType(INT)])]),
        wb.FuncType([a, also_a], wb.FuncType([], a), [a, also_a], [relation, wb.TypeRelation("abs", [a, a], 1)]),
        wb.op.get("where").op_type,
    ]
    reparsed(wb.Function([wb.Var("x", each) for each in types], wb.Tuple([])))


@pytest.mark.parametrize(
    "value",
    [None, True, -3, 0.1, -0.0, 1e300, np.nan, "", b"\0\xff", b"x" * 500, (1, (2.0, "a"), ()), {"k": (1,)}],
    ids=lambda value: repr(value)[:20],
)
def test_attribute_values_of_a_users_operator(value):
    @wb.op.register("printer_test.tag")
    def tag(data, *, payload: Any, type: int = 0):
        return data

    assert repr(reparsed(tag(wb.var("x"), payload=value, type=1))["main"].body.attrs.payload) == repr(value)


def test_attribute_values_with_no_literal():
    attrs = {"size": named_dim("n") * 2, "unknown": wb.Any(), "type": INT, "table": np.eye(2)}
    reparsed(wb.Function([], wb.const(1), attrs=attrs))


def test_shared_lets_functions_and_constructors():
    header = wb.GlobalTypeVar("Unit")
    only = wb.Constructor("Only", [], header)
    f, t, made = wb.Var("f"), wb.Var("t"), only()
    recursive, shared_let = wb.Function([], f()), wb.Let(t, wb.const(1) + 1, t)
    fields = [recursive, shared_let, wb.If(wb.const(True), shared_let, made), made, only(), only, wb.const(1)[0]]
    reparsed(
        wb.IRModule.from_expr(
            wb.Let(f, recursive, wb.Tuple(fields)), type_defs={header: wb.TypeData(header, [], [only])}
        )
    )


def test_variable_that_is_bound_twice():
    x = wb.var("x", "int32")
    reparsed(wb.Tuple([wb.Function([x], x + 1), wb.Function([x], x + 2)]))


def test_bare_expression_declares_what_is_free():
    prelude, x = wb.prelude.Prelude(), wb.var("x", shape=(2,))
    expr = prelude.cons(x + wb.var("x"), prelude.nil())
    assert "free_var %x: Tensor[(2), float32];\nfree_var %x1;" in str(expr)
    assert_graph_equal(wb.parse(expr.astext())["main"].body, expr)


def test_missing_constants_beside_real_ones():
    real = [wb.const([1, 2]), wb.const([3, 4])]
    reparsed(wb.Tuple([wb.MissingConstant(1, INT), *real, wb.MissingConstant(10**12)]))


def test_text_without_metadata_keeps_the_constants_types():
    module = wb.IRModule.from_expr(wb.abs(wb.const([1, 2])))
    assert wb.parse(str(module))["main"].body.args[0].type_annotation == wb.TensorType([2], "int32")
    shown = listing(module)
    assert_alpha_equal(wb.parse(shown.text, constants=shown.constants), module)


def test_listing_links_lines_to_nodes_and_keeps_chosen_names():
    x, weights = wb.var("x"), wb.const([1.0, 2.0])
    scaled = x * weights
    before = listing(wb.Function([x], wb.tanh(scaled)))
    assert [line.nodes[0] for line in before.lines if "multiply" in line.text] == [scaled]
    shifted = x + wb.const([3.0, 4.0])
    rescaled = shifted * weights
    names = {rescaled: before.names[scaled], weights: before.names[weights]}
    after = listing(wb.Function([x], wb.tanh(rescaled)), names, before.names.values())
    assert [line.text.partition(" /*")[0] for line in after.lines[1:4]] == [
        "  %1 = add(%x, meta[relay.Constant][1]",
        "  %0 = multiply(%1, meta[relay.Constant][0]",
        "  tanh(%0)",
    ]


def test_long_chain_and_exponential_sharing():
    x = body = wb.var("x", "int32")
    for _ in range(3000):
        var = wb.Var("v")
        body = wb.Let(var, body + body, var)
    assert len(reparsed(wb.Function([x], body)).astext()) < 3000 * 500


def test_type_whose_unshared_form_is_exponential():
    pairs, type_ = wb.var("x", "int32"), INT
    for _ in range(60):
        type_ = wb.TupleType([type_, type_])
        pairs = wb.Tuple([pairs, pairs], known_type=type_)
    copy = wb.parse(wb.Function([], pairs, type_).astext())
    assert copy["main"].body.ret_type.depth == 60
