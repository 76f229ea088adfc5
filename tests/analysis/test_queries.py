import numpy as np
import pytest

import workbench as wb
from workbench import analysis
from workbench.analysis.call_graph import recursive_functions
from workbench.op import Effect

FUNCTIONS = """
def @even(%n: int32) -> bool { if (%n == 0) { True } else { @odd(%n - 1) } }
def @odd(%n: int32) -> bool { if (%n == 0) { False } else { @even(%n - 1) } }
def @double(%n: int32) { %n + %n }
def @apply(%f: fn () -> ()) { %f() }
"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("@double(%x / 2)", Effect.NONE),
        ("%x / %x", Effect.FAIL),
        ("%v + %v", Effect.NONE),
        ("%v + %w", Effect.FAIL),
        ("@even(%x)", Effect.DIVERGE),
        ("@odd(%x)", Effect.DIVERGE),
        ("fn () { ref_write(%r, 1) }", Effect.NONE),
        ("let %f = fn () { ref_read(%r) }; %f()", Effect.READ),
        ("let %f = fn () -> () { ref_write(%r, 1); %f() }; %f()", Effect.WRITE | Effect.DIVERGE),
        ("@apply(fn () { ref_write(%r, 1) })", Effect.WRITE | Effect.DIVERGE | Effect.FAIL),
        ("let %f = @double; let %t = (1, %f); let %g = %t.1; (let %y = 1; %g)(%x)", Effect.NONE),
        ("%0 = ref_write(%r, 1); (fn () { %0 }, fn () { %0 })", Effect.WRITE),
        ("if (%x < 0) { ref(1) } else { %r }", Effect.ALLOCATE),
    ],
)
def test_effects(body, expected):
    params = "%x: int32, %r: ref(int32), %v: Tensor[(n), int8], %w: Tensor[(?), int8]"
    module = analysis.infer_types(wb.parse(f"{FUNCTIONS} def @main({params}) {{ {body} }}"))
    assert analysis.Effects(module).of(module["main"].body) == expected


def test_variables():
    x, y, z = (wb.Var(name) for name in "xyz")
    expr = wb.Let(y, x, wb.Function([z], y + z))
    assert (analysis.free_vars(expr), analysis.bound_vars(expr), analysis.all_vars(expr)) == ([x], [y, z], [y, x, z])


def test_a_shared_node_that_escapes_a_binder_frees_its_variable():
    x = wb.Var("x")
    shared = wb.exp(x)
    assert analysis.free_vars(wb.Tuple([wb.Function([x], shared), shared])) == [x]


def test_type_variables():
    a, b = wb.TypeVar("A"), wb.TypeVar("B")
    x = wb.Var("x", wb.TupleType([a, b]))
    function = wb.Function([x], x, type_params=[a])
    assert (analysis.bound_type_vars(function), analysis.free_type_vars(function)) == ([a], [b])
    assert analysis.all_type_vars(wb.FuncType([b], a, [a])) == [a, b]


def test_cost_counts_a_fused_function_once_and_without_its_inner_traffic():
    params = "%x: Tensor[(2, 3), float32], %w: Tensor[(4, 3), float32]"
    plain = wb.parse(f"def @main({params}) {{ nn.relu(nn.dense(%x, %w)) }}")
    fused = wb.parse(f"def @main({params}) {{ fn (%a, %b, Primitive=1) {{ nn.relu(nn.dense(%a, %b)) }}(%x, %w) }}")
    assert analysis.total_cost(plain) == (2 * 2 * 3 * 4 + 8, 4 * (6 + 12 + 8) + 4 * (8 + 8))
    assert analysis.total_cost(fused) == (2 * 2 * 3 * 4 + 8, 4 * (6 + 12 + 8))


@pytest.mark.parametrize("seed", range(20))
def test_recursive_functions_are_those_that_reach_themselves(seed):
    rng = np.random.default_rng(seed)
    edges = rng.random((9, 9)) < 0.15
    graph = {str(caller): [str(callee) for callee in np.flatnonzero(row)] for caller, row in enumerate(edges)}
    reaches = sum(np.linalg.matrix_power(edges.astype(int), length) for length in range(1, 10))
    assert recursive_functions(graph) == {str(each) for each in np.flatnonzero(reaches.diagonal())}
