import numpy as np
import pytest

import workbench as wb
from workbench.analysis import alpha_equal, op_counts


def run(program, *args):
    return wb.run(program, args, executor="interpreter")


def test_built_calls_equal_parsed_ones():
    x, w = wb.var("x", shape=(1, 2, 4, 4)), wb.var("w", shape=(2, 2, 3, 3))
    left, right = wb.split(wb.nn.conv2d(x, w, padding=1, strides=2), 2, axis=1)
    parsed = wb.parse("""
        def @main(%x: Tensor[(1, 2, 4, 4), float32], %w: Tensor[(2, 2, 3, 3), float32]) {
          %0 = split(nn.conv2d(%x, %w, strides=[2, 2], padding=[1, 1, 1, 1]), indices_or_sections=2, axis=1);
          sum(%0.0 * %0.1, axis=[1])
        }""")
    assert alpha_equal(wb.IRModule.from_expr(wb.sum(left * right, 1)), parsed)


def test_a_bare_number_takes_the_dtype_beside_it():
    x = wb.var("x", shape=(2,), dtype="float64")
    assert run(1 - x, np.array([0.25, 2])).tolist() == [0.75, -1]


def test_a_misspelt_attribute_is_named():
    with pytest.raises(wb.WorkbenchError, match="did you mean axis"):
        wb.sum(wb.var("x"), axes=1)
    with pytest.raises(wb.WorkbenchError, match=r"axis of nn\.softmax must be an integer"):
        wb.nn.softmax(wb.var("x"), axis="last")


def test_scope_builder():
    x, scope = wb.var("x", "int32"), wb.ScopeBuilder()
    doubled = scope.let("doubled", x * 2)
    with scope.if_scope(x < 0):
        scope.ret(-doubled)
    with scope.else_scope():
        scope.ret(scope.let("more", doubled + wb.const(1)))
    assert [run(scope.get(), value) for value in (-3, 3)] == [6, 7]


def test_bind_removes_parameters():
    x, w = wb.var("x", shape=(2,)), wb.var("w", shape=(2,))
    bound = wb.bind(wb.Function([x, w], x * w), {"w": np.float32([2, 3])})
    assert run(bound, np.float32([1, 1])).tolist() == [2, 3]


def test_a_snapshot_does_not_follow_its_module():
    module = wb.transform.InferType()(wb.const(1))
    snapshot = module.snapshot()
    module["main"] = wb.Function([], wb.const(2))
    assert (run(snapshot), run(module)) == (1, 2)


def test_constructors_by_name_and_tag():
    module = wb.parse("type Nat { Zero, Succ(Nat) } type Unit { Only } def @main() { Zero }")
    assert [module.constructor(module.constructor(name).tag).name_hint for name in ("Zero", "Only")] == ["Zero", "Only"]


class Tanhs(wb.ExprMutator):
    def visit_call(self, call):
        call = super().visit_call(call)
        return wb.tanh(call.args[0]) if call.op_name == "exp" else call


def test_a_mutator_keeps_sharing_and_provenance_on_a_deep_chain():
    body = wb.parse("def @main(%x: float32) {\n  exp(%x)\n}")["main"].body
    for _ in range(5000):
        body = wb.If(wb.const(True), body + body, body)
    rewritten = Tanhs().visit(body)
    assert op_counts(rewritten) == {"tanh": 1, "add": 5000}
    calls = []
    wb.analysis.post_order_visit(rewritten, lambda node: isinstance(node, wb.Call) and calls.append(node))
    assert calls[0].span.line == 2
    assert wb.ExprMutator().visit(body) is body


def test_visiting_order():
    events = []

    class Recorder(wb.ExprVisitor):
        def visit_call(self, call):
            events.append(call.op_name)

        def enter_let(self, let):
            events.append(f"enter {let.var.name_hint}")

        def leave_let(self, let):
            events.append(f"leave {let.var.name_hint}")

        def visit_function(self, function):
            events.append("skipped")

    text = "def @main(%x: float32) { let %a = exp(%x); let %f = fn () { log(%a) }; sin(%a) + cos(%a) }"
    Recorder().visit(wb.parse(text)["main"].body)
    assert events == ["exp", "enter a", "skipped", "enter f", "sin", "cos", "add", "leave f", "leave a"]


def test_an_overridden_visit_sees_every_node_once():
    seen = []

    class Counting(wb.ExprVisitor):
        def visit(self, expr):
            if expr not in self.memo_map:
                seen.append(expr)
            return super().visit(expr)

    x = wb.var("x")
    shared = wb.exp(x)
    Counting().visit(shared + shared)
    assert sorted(type(node).__name__ for node in seen) == ["Call", "Call", "Op", "Op", "Var"]


def test_type_mutator():
    class Widen(wb.TypeMutator):
        def visit_tensor_type(self, tensor):
            return wb.TensorType(tensor.shape, "float64")

    scalar = wb.scalar_type("float32")
    assert (
        str(Widen().visit(wb.FuncType([wb.RefType(scalar)], wb.TupleType([scalar]))))
        == "fn (ref(float64)) -> (float64,)"
    )


def test_a_scalar_is_described_in_its_own_precision():
    assert repr(wb.const(1e-8)) == "<Constant 1e-08>"


@pytest.mark.parametrize("spelling", ["", "void", None])
def test_relays_spellings_of_no_dtype(spelling):
    assert wb.nn.dense(wb.var("x"), wb.var("w"), out_dtype=spelling).attrs.out_dtype is None


def test_a_pattern_binds_only_a_variable():
    with pytest.raises(wb.WorkbenchError, match="var of a PatternVar"):
        wb.PatternVar(wb.const(1))
    with pytest.raises(wb.WorkbenchError, match="clauses of a Match"):
        wb.Match(wb.const(1), [wb.const(2)])
