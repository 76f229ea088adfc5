"""The machine against the interpreter, over the whole language."""

import itertools

import numpy as np
import pytest

import workbench as wb
from tests.vm.programs import COUNT_UP, DEPTH, FIB, FOLD_LIST, LIST, SUM_LOOP, assert_same, floats, machine
from workbench.vm.layout import Exit, Opcode

VECTOR = "Tensor[(4), float32]"
X = floats(4)

CASES = {
    "recursion": (FIB, [12]),
    "tail_loop": (SUM_LOOP, [100]),
    "closure_over_list": (FOLD_LIST, [50]),
    "tail_call_swaps_its_arguments": (
        f"""def @swap(%n: int32, %a: {VECTOR}, %b: {VECTOR}) -> ({VECTOR}, {VECTOR}) {{
          if (%n == 0) {{ (%a, %b) }} else {{ @swap(%n - 1, %b, %a) }} }}
        def @main(%x: {VECTOR}) {{ @swap(3, %x + %x, %x * %x) }}""",
        [X],
    ),
    "one_value_passed_twice": (
        f"""def @both(%a: {VECTOR}, %b: {VECTOR}) {{ %a * %b }}
        def @twice(%a: {VECTOR}) {{ @both(%a, %a) }}
        def @main(%x: {VECTOR}) {{ @twice(%x + %x) }}""",
        [X],
    ),
    "recursive_closure_holds_a_tensor": (
        f"""def @main(%x: {VECTOR}) {{
          let %step = %x * %x;
          let %go = fn (%n: int32, %sum: {VECTOR}) -> {VECTOR} {{
            if (%n == 0) {{ %sum }} else {{ (fn () {{ %go(%n - 1, %sum + %step) }})() }} }};
          %go(5, %x) }}""",
        [X],
    ),
    "reference_replaces_its_tensor": (
        f"""def @main(%x: {VECTOR}) {{
          let %cell = ref(%x + %x);
          let %old = ref_read(%cell);
          let %done = ref_write(%cell, %old * %x);
          (%old, ref_read(%cell), %done) }}""",
        [X],
    ),
    "nested_patterns_fall_through": (
        LIST
        + f"""def @pick(%items: List[({VECTOR}, int32)], %other: {VECTOR}) {{
          match (%items) {{
            Cons((%a, _), Cons((%b, %n), Nil)) => (%a - %b, %n),
            Cons((%a, %n), Nil) => (%a, %n),
            _ => (%other, 0),
          }} }}
        def @main(%x: {VECTOR}) {{
          let %one = Cons((%x + %x, 1), Nil);
          let %two = Cons((%x * %x, 2), %one);
          (@pick(Nil, exp(%x)), @pick(%one, exp(%x)), @pick(%two, exp(%x)), @pick(Cons((%x, 3), %two), exp(%x))) }}""",
        [X],
    ),
    "polymorphic_function_takes_scalars_and_tensors": (
        f"""def @second[A, B](%a: A, %b: B) -> B {{ %b }}
        def @main(%x: {VECTOR}) {{ (@second(%x + %x, 3), @second(1f, %x * %x), @second((), (%x, True))) }}""",
        [X],
    ),
    "constructor_as_a_function": (
        LIST
        + """def @apply[A](%f: fn (A, List[A]) -> List[A], %a: A) -> List[A] { %f(%a, Nil) }
        def @main(%n: int32) { @apply(Cons, %n) }""",
        [4],
    ),
    "tensor_lives_across_a_call_that_plans_buffers": (
        f"""def @busy(%x: {VECTOR}) {{ tanh(exp(%x) + %x) }}
        def @main(%x: {VECTOR}) {{ let %kept = %x * %x; let %other = @busy(%x); %kept + %other }}""",
        [X],
    ),
    "view_of_a_temporary_escapes": (
        f"""def @square(%x: {VECTOR}) {{ reshape(%x * %x, newshape=[2, 2]) }}
        def @main(%x: {VECTOR}) {{ (@square(%x), @square(%x + %x)) }}""",
        [X],
    ),
    "views_to_and_from_scalars": (
        """def @main(%n: int8) { let %boxed = reshape(%n, newshape=[1]); (%boxed, squeeze(%boxed + %boxed) - %n) }""",
        [-5],
    ),
    "branch_gives_a_value_to_later_code": (
        f"""def @main(%x: {VECTOR}) {{
          let %a = %x + %x; let %b = %x * %x;
          let %chosen = if (sum(%x) > 0f) {{ %a }} else {{ exp(%b) }};
          %chosen + %x }}""",
        [X],
    ),
    "tuples_in_and_out_of_operators": (
        f"""def @join(%parts: (Tensor[(2), float32], Tensor[(2), float32])) {{ concatenate(%parts) }}
        def @main(%x: {VECTOR}) {{ let %parts = split(%x, indices_or_sections=2); (@join(%parts), %parts.1) }}""",
        [X],
    ),
    "loop_grows_a_tensor": (
        f"""def @grow(%n: int32, %all: Tensor[(?), float32]) -> Tensor[(?), float32] {{
          if (%n == 0) {{ %all }} else {{ @grow(%n - 1, concatenate((%all, tanh(%all)))) }} }}
        def @main(%x: {VECTOR}) {{ @grow(4, %x) }}""",
        [X],
    ),
    "empty_tensors": ("def @main(%x: Tensor[(0, 3), float32]) { (exp(%x), sum(%x + %x)) }", [floats(0, 3)]),
}


@pytest.mark.parametrize("passes", [[], None], ids=["plain", "optimised"])
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_the_interpreter(name, passes):
    text, args = CASES[name]
    expected, running = wb.run(wb.parse(text), args, executor="interpreter"), machine(text, passes)
    for _ in range(2):
        assert_same(running.invoke("main", *args), expected)


@pytest.mark.parametrize("name", CASES)
def test_the_code_itself_frees_every_tensor(name):
    text, args = CASES[name]
    (param,) = wb.parse(text)["main"].params
    text = text.replace("@main", "@case") + f"def @main(%x: {param.type_annotation}) {{ let %result = @case(%x); 0 }}"
    session = machine(text).debug("main", *args)
    core = session._core
    while core.advance() is not Exit.FINISHED:
        pass
    assert core.state.tensors == 0


def edge_values(dtype):
    if dtype == "bool":
        return [False, True]
    if dtype.startswith("float"):
        return [0.0, -1.5, 0.1, 3e38, 1e-40, np.inf, np.nan]
    bounds = np.iinfo(dtype)
    return [0, 1, 7, bounds.max, *([bounds.min, -1, -3] if bounds.min else [2])]


UNBOXED = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "float32", "float64"]
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
BITS = ["bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"]
ARITHMETIC = ["add", "subtract", "multiply", "divide", "negative"]


@pytest.mark.parametrize("dtype", UNBOXED)
def test_scalar_instructions_are_exact_at_the_edges(dtype):
    x, y = wb.var("x", dtype), wb.var("y", dtype)
    is_float = dtype.startswith("float")
    if dtype == "bool":
        names = [*BITS, "logical_and", "logical_or", "logical_xor", "logical_not"]
    else:
        names = ARITHMETIC if is_float else [*ARITHMETIC, *BITS, "floor_divide", "mod", "floor_mod"]
    ops = [wb.op.get(name) for name in [*names, *COMPARISONS, "maximum", "minimum"]]
    results = [op(*(x, y)[: op.num_inputs]) for op in ops]
    results += [x.astype(other) for other in UNBOXED if not (is_float and "int" in other)]
    for op in map(wb.op.get, COMPARISONS):
        results += [wb.If(op(x, other), wb.const(1), wb.const(0)) for other in (y, wb.const(1, dtype))]
    if "int" in dtype:
        results += [op(x, wb.const(edge, dtype)) for op in (wb.add, wb.subtract) for edge in edge_values(dtype)]
    function = wb.Function([x, y], wb.Tuple(results))
    running, reference = machine(function), wb.interpreter.Interpreter(function)
    assert Opcode.INVOKE not in [each.opcode for each in running.executable.program.instructions]
    for pair in itertools.product(edge_values(dtype), repeat=2):
        if "int" not in dtype or pair[1] != 0:
            args = [np.array(each, dtype) for each in pair]
            assert_same(running.invoke("main", *args), reference.run(args), rtol=0)


@pytest.mark.parametrize("dtype", ["uint64", "float16"])
def test_other_scalars_pass_through_kernels_or_numpy(dtype):
    x = wb.var("x", dtype)
    function = wb.Function([x], wb.Tuple([x, x + x, x > wb.const(1, dtype)]))
    args = [np.array(2**63 + 5 if dtype == "uint64" else 1.5, dtype)]
    assert_same(machine(function).invoke("main", *args), wb.run(function, args, executor="interpreter"), rtol=0)


def test_scalars_in_a_fused_function_become_instructions():
    running = machine("def @main(%n: int32) { (%n + 1) * %n - 2 }", [wb.transform.FuseOps()])
    assert "Primitive" in running.executable.program.module.astext()
    assert not running.executable.program.sites
    assert running.invoke("main", 5) == 28


def test_control_flow_uses_superinstructions():
    text = machine(SUM_LOOP).executable.disassemble()
    loop = [line.split(";")[0].split(None, 1)[1].strip() for line in text[text.index("@loop(") :].splitlines()[1:]]
    assert loop == [
        "test_immediate int64 equal r0, 0 else 4",
        "return r1",
        "r2 = add_immediate int64 r0, -1",
        "r3 = add int64 r1, r0",
        "tail_call @loop r2, r3",
    ]


def test_long_lists_go_in_come_out_and_are_freed_without_recursion():
    running = machine(
        COUNT_UP
        + """def @main(%n: int32) { @count_up(%n, Nil) }
        def @drop(%n: int32) { let %items = @count_up(%n, Nil); %n }
        def @last(%items: List[int32], %seen: int32) -> int32 {
          match (%items) { Nil => %seen, Cons(%item, %more) => @last(%more, %item) } }"""
    )
    assert running.invoke("last", running.invoke("main", 20_000), 0) == 20_000
    assert running.invoke("drop", 2_000_000) == 2_000_000


def test_deep_recursion_grows_the_stacks():
    assert machine(DEPTH).invoke("main", 400_000) == 400_000


@pytest.mark.parametrize("shape", [(), (3,)], ids=["scalars", "tensors"])
def test_a_long_chain_needs_a_small_frame_and_workspace(shape):
    body = x = wb.var("x", shape=shape, dtype="int32")
    for _ in range(5000):
        body = body + 1
    running = machine(wb.Function([x], body))
    assert_same(running.invoke("main", np.zeros(shape, np.int32)), np.full(shape, 5000, np.int32))
    assert running.executable.program.functions[0].frame_size <= 3
    assert running.executable.program.workspace_bytes <= 128


def test_branches_nest_to_any_depth():
    n = wb.var("n", "int32")
    body = wb.const(-1)
    for value in range(3000):
        body = wb.If(wb.equal(n, value), wb.const(2 * value), body)
    assert machine(wb.Function([n], body + 1)).invoke("main", 3) == 7


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%n / (%n - 1)", "integer division by zero"),
        ("full(%n, shape=[3]) / full(%n - 1, shape=[3])", "integer division by zero"),
        ("match? (Cons(%n, Nil)) { Nil => 0 }", r"no clause matches Cons\(1, Nil\)"),
    ],
)
def test_a_failure_names_its_line(body, message):
    with pytest.raises(wb.ExecutionError, match=message) as caught:
        machine(f"{LIST}def @main(%n: int32) {{\n{body}\n}}").invoke("main", 1)
    assert caught.value.span.line == 3


@pytest.mark.parametrize(("body", "kind"), [("fn () { %n }", "function"), ("(1, ref(%n))", "reference")])
def test_functions_and_references_cannot_be_returned(body, kind):
    with pytest.raises(wb.ExecutionError, match=f"holds a {kind}"):
        machine(f"def @main(%n: int32) {{ {body} }}").invoke("main", 1)
