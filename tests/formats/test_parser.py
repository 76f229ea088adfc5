import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench.analysis import assert_alpha_equal, assert_graph_equal, infer_types, op_counts
from workbench.ir import post_order

FIXTURES = Path(__file__).parent / "fixtures"


def value_of(text, *inputs):
    return wb.run(wb.parse(text), list(inputs), executor="interpreter")


def nodes(module, kind):
    return [term for term in post_order(module["main"]) if isinstance(term, kind)]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("%x -1", 6),
        ("%x/2", 3),
        ("%x % 4", 3),
        ("-%x", -7),
        ("1 + 2 * 3 - 4 - 5", -2),
        ("2 - -%x * 2", 16),
        ("1 < 2 && %x == 7 || False", True),
        ("let %t = ((1, 2), 3); %t.0.1", 2),
        ("fn (%y) { ((%y, 2), 3) }(%x).0.0", 7),
        ("let %x = %x + 1; %x", 8),
        ("let %y = 1; let %y = %y + 1; %y", 2),
        ("(let %x = 1; %x) + %x", 8),
        ("let %b = let %t = 2; %0 = %t * %t; %0 + 1; %b * 2", 10),
        ("if (%x < 0) { 1 } else if (%x < 9) { 2 } else { 3 }", 2),
        ("if (%x < 0) { %0 = %x + 1; %0 } else { %0 * 2 }", 16),
        ("if (%x < 0) { %x = %x + 1; %x } else { %x }", 7),
        ("let %r = ref(1); ref_write(%r, 2); ref_read(%r)", 2),
        ("let %f = fn (%n) -> int32 { if (%n == 0) { 0 } else { %n + %f(%n - 1) } }; %f(3)", 6),
        ("%0 = fn (%n: int32) -> int32 { if (%n == 0) { 5 } else { %f(0) } }; let %f = %0; %0(3)", 5),
        ("/* a /* nested */ comment */ %x // and another\n", 7),
        ("where(True, .5, 1.)", 0.5),
        ('sum(ones(shape=(2, 3), dtype=int32), axis=None, keepdims=False,) + ones(shape=[], dtype="int32")', 7),
    ],
)
def test_what_people_type(body, expected):
    assert value_of(f"def @main(%x: int32) {{ {body} }}", 7) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1", np.int32(1)),
        ("-2147483648", np.int32(-(2**31))),
        ("2147483648", np.int64(2**31)),
        ("-9223372036854775808i64", np.int64(-(2**63))),
        ("255u8", np.uint8(255)),
        ("1e-05f", np.float32(1e-5)),
        ("1.5", np.float32(1.5)),
        ("-0f", np.float32(-0.0)),
        ("0.1f64", np.float64(0.1)),
        ("-inff16", np.float16(-np.inf)),
        ("nanf", np.float32(np.nan)),
    ],
)
def test_literal(text, expected):
    data = wb.parse(text)["main"].body.data
    assert (data.dtype, data.tobytes()) == (expected.dtype, expected.tobytes())


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "empty"),
        ("// nothing\n", 1, "empty"),
        ("def @main() {\n  let %y = 1\n  %y\n}", 2, "';'"),
        ("def @main() {\n  1;\n}", 2, "ends with its result"),
        ("def @main() {\n  if (True) { 1 }\n}", 2, "needs an else"),
        ("def @main(%x) {\n  %x + + ;\n}", 2, "an expression"),
        ("def @main() {\n  add(1,\n", 2, "cut short"),
        ("def @main() {\n  %y\n}", 2, "%y is not bound"),
        ("def @main() {\n  (let %y = 1; %y) + %y\n}", 2, "%y is not bound"),
        ("def @f(%y) { %y }\ndef @main() { %y }", 2, "%y is not bound"),
        ("def @main(%x) {\n  relu\n}", 2, "nn.relu"),
        ("def @main(%x) {\n  abs(x)\n}", 2, "did you mean %x"),
        ("def @main(%x, %x) { %x }", 1, "bound twice"),
        ("def @f() { 1 }\ndef @f() { 2 }", 2, "defined twice"),
        ("def @main(%x: flaot32) { %x }", 1, "no type flaot32"),
        ("def @main(%x: Tensor[(-1), float32]) { %x }", 1, "negative"),
        ("def @main(%x: Tensor[(1), float128]) { %x }", 1, "no dtype float128"),
        ("def @main(%x: ) { %x }", 1, "expected a type"),
        ("def @main(%x) { match (%x) { Nil => 1 } }", 1, "no constructor Nil"),
        ("\n\n300u8", 3, "does not fit in uint8"),
        ("1e60", 1, "does not fit in float32"),
        ("1.5i32", 1, "not an integer"),
        ("3x", 1, "not a number"),
        ("sum(1, axis=0, axis=1)", 1, "given twice"),
        ("sum(1, axis=1 + 1)", 1, "not computed"),
        ("ref(1, 2)", 1, "one operand"),
        ("1 $ 2", 1, "unexpected character"),
        ("1\n/* open", 2, "not closed"),
        ('#[version = "0.1.0"]\n1', 1, "newer"),
        ("1\n#[metadata]\n{", 2, "damaged or cut short"),
        ("split(1, indices_or_sections=meta[runtime.BoxInt][0])", 1, "left out"),
        ("free_var %x: " + "(" * 5000 + "int32" + ",)" * 5000 + "; %x", 1, "limits.nesting"),
        ("sum(1, axis=" + "[" * 5000 + "]" * 5000 + ")", 1, "limits.nesting"),
        ("match (1) { " + "(" * 5000 + "_" + ",)" * 5000 + " => 1 }", 1, "limits.nesting"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_error_names_its_cause_and_line(text, line, words):
    with pytest.raises(wb.ParseError, match=re.escape(words)) as caught:
        wb.parse(text)
    assert caught.value.span.line == line


def test_every_node_has_a_span_and_the_source_has_no_metadata():
    module = wb.load(FIXTURES / "language.relay")
    assert all(term.span for term in post_order(module["main"]) if not isinstance(term, wb.Op))
    [dense] = [call for call in nodes(module, wb.Call) if call.op_name == "nn.dense"]
    span = dense.span
    line = span.source.text.split("\n")[span.line - 1]
    assert line[span.column - 1 : span.end_column - 1] == "nn.dense(%x, meta[relay.Constant][0], units=2)"
    assert "b64ndarrays" not in span.source.text


def test_dump_keeps_frontend_names_and_types_its_missing_constants():
    module = infer_types(wb.load(FIXTURES / "print_mod_frontend_spans.txt"))
    assert [param.name_hint for param in module["main"].params] == ["input.1"]
    assert nodes(module, wb.Call)[0].origin == ("/conv1/Conv",)
    assert str(nodes(module, wb.MissingConstant)[0].checked_type) == "Tensor[(4, 3, 3, 3), float32]"
    with pytest.raises(wb.ExecutionError, match=r"meta\[relay.Constant\]\[0\]"):
        wb.run(module, [np.zeros((1, 3, 8, 8), np.float32)], executor="interpreter")


@pytest.mark.parametrize("file", ["print_function.txt", "print_expr_free_vars.txt"])
def test_bare_function_or_expression_becomes_main(file):
    module = wb.load(FIXTURES / file)
    assert [param.name_hint for param in module["main"].params] == ["data"]
    assert op_counts(module).total() == 9
    assert_alpha_equal(wb.parse(module.astext()), module)


def test_frontend_names_with_slashes_and_colons():
    text = "def @main(%gpu_0/data:0: int32, %onnx::Add_1: (int32,), %gpu_0: int32) {"
    assert value_of(text + "%gpu_0/data:0 + %onnx::Add_1.0 + %gpu_0/2 }", 1, (2,), 8) == 7


def test_variable_that_tvm_saw_bound_before_keeps_its_type():
    module = wb.parse("def @f(%x: int8) { %x }\ndef @main(%x-malformed-ir) { %x }")
    assert_alpha_equal(module["main"], module["f"])


def test_names_beyond_ascii():
    assert value_of("def @長さ(%gro\u0308ße: int32) { %gro\u0308ße + 1 }\ndef @main() { @長さ(1) }") == 2


def test_node_is_shared_across_the_functions_of_a_dump():
    assert value_of("def @f() { %0 = add(1, 2); %0 }\ndef @main() { %0 * @f() }") == 9


@pytest.mark.parametrize(
    ("cuts", "expected"),
    [("meta[runtime.BoxInt][0]", 3), ("[meta[runtime.BoxInt][0], meta[runtime.BoxInt][1]]", (2, 4))],
)
def test_split_without_metadata_is_read_from_its_type(cuts, expected):
    result = ", ".join(["Tensor[(2), int32]"] * 3)
    module = wb.parse(f"free_var %x; split(%x, indices_or_sections={cuts}) /* ty=({result}) span=a.py:1:1 */")
    assert module["main"].body.attrs.indices_or_sections == expected


def test_tvms_own_attributes():
    device = "virtual_device=VirtualDevice(device_type=1, target=Target(kind='llvm', keys={'cpu'}))"
    operands = "start=meta[relay.Constant][0], stop=meta[relay.Constant][1], step=meta[relay.Constant][2]"
    text = f"""def @main(%n {{{device}}}: int32, executor=meta[Executor][0], relay.reshape_only=1, {device}) {{
        arange(0, %n, 1, {operands}, dtype="int32")
    }}"""
    assert value_of(text, 3).tolist() == [0, 1, 2]


def test_bare_function_may_use_constructors_that_it_does_not_define():
    module = wb.parse("fn (%xs: List[A]) { match (%xs) { Cons(%x, _) => Some(%x), Nil => None } }")
    assert [each.name_hint for each in nodes(module, wb.Constructor)] == ["Cons", "Some", "Nil", "None"]


def test_expressions_nest_to_any_depth():
    depth = 3000
    text = "if (True) { -(" * depth + "1" + ") } else { 0 }" * depth
    module = wb.parse(text)
    assert op_counts(module) == {"negative": depth}
    assert_alpha_equal(wb.parse(module.astext()), module)


def test_importing_the_package_does_not_load_the_parser_generator():
    check = "import sys, workbench; sys.exit('lark' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


@pytest.mark.parametrize("seed", range(6))
def test_mutated_text_gives_a_module_or_a_located_error(seed):
    rng = random.Random(seed)
    texts = [(FIXTURES / name).read_text() for name in ("language.relay", "print_mod_frontend_spans.txt")]
    words = re.findall(r"\w+|\s+|.", texts[seed % 2])
    extras = [
        "?",
        "-",
        "/*",
        '"',
        "&",
        "where",
        "fn",
        "_",
        "meta[x][0]",
        "9" * 5000,
        "\0",
        "é",
        "٣",
        "free_var",
        "None",
    ]
    refused = 0
    for _ in range(150):
        mutated = list(words)
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(mutated))
            mutated[at : at + rng.randint(0, 2)] = rng.choices(rng.choice([words, extras]), k=rng.randint(0, 2))
        try:
            module = wb.parse("".join(mutated))
        except wb.ParseError as error:
            assert error.span.line >= 1
            assert str(error)
            refused += 1
        else:  # Each `_` is a type of its own, which only graph equality pairs up.
            assert_graph_equal(wb.parse(module.astext()), module)
    assert 0 < refused < 150
