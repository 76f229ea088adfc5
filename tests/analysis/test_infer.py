import pytest

import workbench as wb
from workbench.analysis import check_kind, infer_types, specialize, unmatched_cases
from workbench.ir import describe

LIST = "type List[A] { Cons(A, List[A]), Nil }\n"


def result_type(params, body, before=LIST):
    return str(infer_types(wb.parse(f"{before}def @main({params}) {{ {body} }}"))["main"].ret_type)


@pytest.mark.parametrize(
    ("params", "body", "expected"),
    [
        ("%x: int32", "let %twice = fn (%f, %v) { %f(%f(%v)) }; %twice(fn (%t) { %t * %t }, %x)", "int32"),
        ("%x: int32", "let %first = fn (%p) { %p.0 }; %first((%x, 1f))", "int32"),
        ("%x: int32", "let %id = fn [A](%a: A) { %a }; (%id(%x), %id(1f))", "(int32, float32)"),
        ("%x: int32", "let %r = ref(Nil); ref_write(%r, Cons(%x, Nil)); ref_read(%r)", "List[int32]"),
        ("%x: int32", "let %f = fn (%n) { if (%n == 0) { 1f } else { %f(%n - 1) } }; %f(%x)", "float32"),
        ("%x: Tensor[(?, 1), int8], %y: Tensor[(4), int8]", "%x + %y", "Tensor[(?, 4), int8]"),
        ("%x: Tensor[(?, 2, 3), int8]", "reshape(%x, newshape=[0, -1])", "Tensor[(?, 6), int8]"),
        ("%x: Tensor[(n, 2), int8]", "concatenate((%x, %x))", "Tensor[(2*n, 2), int8]"),
        ("%x: Tensor[(n), int8], %y: Tensor[(3), int8]", "if (True) { %x } else { %y }", "Tensor[(?), int8]"),
        ("%x: Tensor[(n), int8], %y: Tensor[(3), int8]", "Cons(%y, Cons(%x, Nil))", "List[Tensor[(?), int8]]"),
        ("%x: Tensor[?, float32]", "nn.global_avg_pool2d(%x)", "Tensor[(?, ?, 1, 1), float32]"),
        ("%x: Tensor[?, float32]", "(sum(%x), argmax(%x, axis=[0]))", "(float32, Tensor[?, int32])"),
        ("%x: Tensor[(5), int8]", "fn (%v: Tensor[(n), int8]) { tile(%v, reps=[2]) }(%x)", "Tensor[(10), int8]"),
    ],
)
def test_inferred_types(params, body, expected):
    assert result_type(params, body) == expected


def test_shape_arithmetic_is_followed_without_rewriting():
    x = wb.var("x", shape=("batch", "seq", 4, 16))
    sizes = wb.shape_of(x, "int64")
    leading = [wb.expand_dims(wb.take(sizes, wb.const(axis)), 0) for axis in (0, 1)]
    reshaped = wb.reshape(x, wb.concatenate([*leading, wb.const([-1], "int64")]))
    assert str(infer_types(reshaped)["main"].ret_type) == "Tensor[(batch, seq, 64), float32]"
    fixed = specialize(infer_types(reshaped), {"batch": 2}, {"x": (2, 7, 4, 16)})
    assert str(fixed["main"].ret_type) == "Tensor[(2, 7, 64), float32]"


def test_contents_are_forgotten_where_other_values_flow_in():
    shape = "shape_of(%x)"
    for carried in (
        f"ref_read(ref({shape}))",
        f"fn (%s) {{ %s }}({shape})",
        f"if (True) {{ {shape} }} else {{ {shape} + 1 }}",
    ):
        assert result_type("%x: Tensor[(3), int8]", f"dyn.full(0f, {carried})") == "Tensor[(?), float32]"


def test_an_error_shows_the_line_and_what_disagrees():
    text = "def @main(%x: Tensor[(1, 64), float32], %w: Tensor[(10, 32), float32]) {\n  %3 = nn.dense(%x, %w);\n  %3\n}"
    with pytest.raises(wb.TypeCheckError) as caught:
        infer_types(wb.parse(text))
    headline, *rest = str(caught.value).splitlines()
    assert headline.endswith(":2:8: nn.dense cannot take Tensor[(1, 64), float32] and Tensor[(10, 32), float32]")
    assert rest == [
        "    %3 = nn.dense(%x, %w);",
        "         ^^^^^^^^^^^^^^^^",
        "the last dimensions must agree: 64 is not 32",
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("let %w = fn (%f) { %f(%f) }; 0", "cannot contain itself"),
        ("if (True) { 1 } else { 1f }", "one branch is int32 and the other is float32"),
        ("match (Cons(1, Nil)) { Cons(_, Nil) => 0, Nil => 1 }", r"no clause for Cons\(_, Cons\(_, _\)\)"),
        ("ref_write(ref(1), 1f)", "a cell of int32 cannot hold float32"),
        ("(1, 2).2", "no field 2"),
        ("let %f = fn (%v) { exp(%v) }; 0", "cannot infer"),
        ("exp((1f, 2f))", "must be a tensor"),
        ("fn [A](%a: A) -> int32 { %a }", "int32, but is A"),
    ],
)
def test_type_errors(body, message):
    with pytest.raises(wb.TypeCheckError, match=message):
        result_type("", body)


def test_ill_formed_programs_are_refused():
    x, one = wb.var("x", "int32"), wb.const(1)
    for body, message in [
        (wb.Let(x, one, wb.Let(x, one, x)), "bound twice"),
        (wb.Let(x, one, x) + x, "outside the scope"),
    ]:
        assert not wb.analysis.well_formed(body)
        with pytest.raises(wb.TypeCheckError, match=message):
            infer_types(wb.Function([], body))


def test_a_node_that_would_run_before_its_function_is_bound_is_refused():
    x, a, f = wb.var("x", "int32"), wb.var("a", "int32"), wb.Var("f")
    shared = f(x)
    with pytest.raises(wb.TypeCheckError, match="%f is used outside"):
        infer_types(wb.Function([x], wb.Let(f, wb.Function([a], shared + a, x.type_annotation), shared)))


def test_inference_copies_what_it_types_and_reuses_what_is_right():
    x = wb.var("x", shape=(2,))
    body = wb.exp(x)
    typed = infer_types(body)["main"]
    with pytest.raises(wb.WorkbenchError, match="InferType"):
        _ = body.checked_type
    assert infer_types(wb.IRModule.from_expr(typed))["main"] is typed


def test_a_type_constraint_is_solved_at_each_call():
    f, x = wb.Var("f", wb.op.get("add").op_type), wb.var("x", shape=(2, 1))
    typed = infer_types(wb.Function([f, x], f(x, wb.transpose(x))))
    assert str(typed["main"].ret_type) == "Tensor[(2, 2), float32]"


def test_unannotated_weights_take_their_shapes_from_their_layers():
    x = wb.var("x", shape=(1, 4, 5, 5))
    hidden = wb.nn.conv2d(x, wb.var("w"), channels=6, kernel_size=3, groups=2)
    hidden = wb.nn.batch_norm(hidden, *(wb.var(name) for name in "gbmv"))[0]
    output = wb.nn.bias_add(wb.nn.dense(wb.nn.batch_flatten(hidden), wb.var("fc"), units=7), wb.var("bias"))
    shapes = [param.checked_type.shape for param in infer_types(output)["main"].params[1:]]
    assert shapes == [(6, 2, 3, 3), (6,), (6,), (6,), (6,), (7, 54), (7,)]


def test_kinds():
    module = wb.parse(LIST + "def @main() { 0 }")
    handle = module.get_global_type_var("List")
    assert check_kind(handle, module) is wb.TypeKind.AdtHandle
    assert check_kind(handle(wb.scalar_type("bool")), module) is wb.TypeKind.Type
    for wrong in (handle(), wb.TupleType([handle]), wb.RefType(wb.TypeVar("s", wb.TypeKind.Shape))):
        with pytest.raises(wb.TypeCheckError):
            check_kind(wrong, module)


def test_unmatched_cases_of_a_tuple():
    module = wb.parse(LIST + "def @main(%a: List[int32]) { match? ((%a, %a)) { (Nil, _) => 0, (_, Nil) => 1 } }")
    assert [describe(case, 5) for case in unmatched_cases(module["main"].body, module)] == ["(Cons(_, _), Cons(_, _))"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"dims": {"m": 1}}, "named m"), ({"shapes": {"y": (1,)}}, "named y"), ({"shapes": {"x": (1, 4)}}, "cannot have")],
)
def test_specialising_names_a_mistake(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        specialize(wb.parse("def @main(%x: Tensor[(n, 3), int8]) { %x }"), **options)
