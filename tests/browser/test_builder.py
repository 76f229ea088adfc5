import pytest
from playwright.sync_api import expect

from workbench.widgets.lab import shipped_notebooks

DATA = shipped_notebooks() / "data"
IMPORTS = "import numpy as np\nimport workbench as wb\nfrom workbench.widgets import Builder\n"


@pytest.fixture
def press(lab):
    def press(widget, name):
        widget.get_by_role("button", name=name, exact=True).first.click()
        expect(lab.page.locator(".wb[aria-busy=true]")).to_have_count(0)

    return press


def test_build_a_dense_network_by_clicks_meet_a_type_error_undo_it_and_run(lab, press):
    nb = lab.open(IMPORTS + "builder = Builder()\nbuilder")
    builder = nb.widget()
    expect(builder.get_by_text("How to build")).to_be_visible()
    nb.screenshot("builder-empty", builder)
    press(builder, "+ Input")
    press(builder, "Add")
    press(builder, "+ Constant")
    press(builder, "Add")
    nb.click_node(builder, "%x")
    press(builder, "nn.dense")
    nb.screenshot("builder-adding", builder)
    nb.click_node(builder, "⟨8×4⟩")
    press(builder, "Add")
    press(builder, "nn.relu")
    press(builder, "Add")
    press(builder, "nn.dense")
    press(builder, "or use new weights")
    press(builder, "Add")
    expect(builder.locator(".wb-build-status")).to_contain_text("Tensor[(1, 8), float32]")

    press(builder, "add")
    nb.click_node(builder, "%x")
    press(builder, "Add")
    expect(builder.locator(".wb-type-error")).to_contain_text("add cannot take Tensor[(1, 8), float32]")
    expect(builder.locator('.wb-card[data-title="add"]')).to_contain_text("type error")
    expect(builder.locator('.wb-card[data-title="nn.dense"]')).to_have_count(2)
    nb.screenshot("builder-error", builder)
    press(builder, "Undo")
    expect(builder.locator(".wb-type-error")).to_have_count(0)

    press(builder, "nn.softmax")
    press(builder, "Add")
    nb.click_node(builder, "nn.dense", nth=1)
    nb.screenshot("builder-node", builder)
    press(builder, "Run")
    expect(builder.get_by_role("heading", name="Result")).to_be_visible()
    nb.screenshot("builder-result", builder)
    check = """
first, second = (value.data for _, value in builder.editor.draft.lets)
x = np.float32([[1, -2, 3, 4]])
scores = np.exp(np.maximum(x @ first.T, 0) @ second.T)
print(np.allclose(wb.run(builder.module, [x], "interpreter"), scores / scores.sum()), builder.result.shape)
"""
    assert nb.run(check) == "True (1, 8)"


def test_forms_and_the_text_pane_edit_the_same_program(lab, press):
    name = "<img src=x onerror=alert(1)>"
    nb = lab.open(
        IMPORTS + f"x = wb.var({name!r}, shape=(2, 3))\n"
        "builder = Builder(wb.sum(x * wb.const([1.0, 2, 3]), axis=[0]))\nbuilder"
    )
    builder = nb.widget()
    text = builder.get_by_label("Relay text")
    nb.click_node(builder, "sum")
    builder.get_by_label("axis", exact=True).fill("[1]")
    builder.get_by_label("keepdims").select_option("True")
    press(builder, "Update")
    expect(builder.locator(".wb-build-status")).to_contain_text("Tensor[(2, 1), float32]")
    nb.click_node(builder, "multiply")
    press(builder, "Bind")
    builder.get_by_label("An output").check()
    nb.settle()
    assert "let %h = multiply(" in text.input_value()

    good = text.input_value().replace("sum(", "max(")
    text.fill(good.replace("max(", "max(("))
    press(builder, "Apply")
    expect(builder.locator(".wb-error")).to_contain_text("text:")
    assert "max((" in text.input_value()
    text.fill(good)
    press(builder, "Apply")
    run = "print([each.tolist() for each in wb.run({}, [np.ones((2, 3), 'float32')], 'interpreter')])"
    expected = "[[[3.0], [3.0]], [[1.0, 2.0, 3.0], [1.0, 2.0, 3.0]]]"
    assert nb.run(run.format("builder.module")) == expected

    builder.get_by_role("tab", name="Python").click()
    nb.settle()
    assert nb.run(builder.get_by_label("Python source").input_value() + run.format("module")) == expected
    press(builder, "Copy")
    expect(builder.get_by_role("button", name="Copied")).to_be_visible()
    nb.click_node(builder, "max")
    builder.press("Delete")
    expect(builder.locator('.wb-card[data-title="max"]')).to_have_count(0)
    builder.press("Control+z")
    expect(builder.locator('.wb-card[data-title="max"]')).to_have_count(1)
    builder.locator(".wb-card", has_text="<img").click()
    expect(builder.get_by_label("name", exact=True)).to_have_value(name)
    builder.get_by_label("Values to bind").select_option("ones")
    press(builder, "Bind to a constant")
    nb.screenshot("builder-constant", builder)
    assert nb.run("print(wb.run(builder.module, [], 'interpreter')[0].tolist())") == "[[3.0], [3.0]]"
    expect(builder.locator("img")).to_have_count(0)


def open_builder(lab, program=""):
    nb = lab.open(f"{IMPORTS}builder = Builder({program})\nbuilder")
    return nb, nb.widget()


def test_a_recursive_factorial_is_clicked_together(lab, press):
    nb, builder = open_builder(lab)

    def add(name, first=None, **numbers):
        if first:
            nb.click_node(builder, first)
        builder.get_by_label("Find an operator").fill(name)
        press(builder, name)
        for port, number in numbers.items():
            builder.get_by_label(f"number for {port}").fill(number)

    def finish():
        press(builder, "Add")
        expect(builder.locator(".wb-build-status")).to_contain_text("well typed")

    press(builder, "+ Function")
    builder.get_by_label("name", exact=True).fill("fact")
    finish()
    add("less_equal", "%n", rhs="1")
    finish()
    add("subtract", "%n", rhs="1")
    finish()
    add("@fact")
    finish()
    add("multiply")
    nb.click_node(builder, "%n")
    finish()
    add("if", "less_equal", then="1")
    press(builder, "Argument else")
    nb.click_node(builder, "multiply")
    nb.screenshot("builder-if", builder)
    finish()
    builder.get_by_label("Function to build in").select_option("main")
    add("@fact", n="5")
    finish()
    add("tuple")
    builder.get_by_label("number for item 2").fill("7")
    finish()
    press(builder, "Run")
    expect(builder.locator(".wb-build-result pre")).to_have_text(["120", "7"])
    nb.screenshot("builder-factorial", builder)


def test_a_card_of_one_field_is_wired_from_and_deleted(lab, press):
    program = (
        """fn (%x: Tensor[(1, 2), float32], %p: Tensor[(2), float32]) { exp(nn.batch_norm(%x, %p, %p, %p, %p).0) }"""
    )
    nb, builder = open_builder(lab, f"wb.parse({program!r})")
    press(builder, "add")
    nb.click_node(builder, "nn.batch_norm .0")
    press(builder, "Add")
    expect(builder.locator(".wb-build-status")).to_contain_text("well typed")
    nb.click_node(builder, "nn.batch_norm .0")
    press(builder, "Delete")
    assert " ".join(builder.get_by_label("Relay text").input_value().split()).endswith("%0 = exp(%x); add(%0, %x) }")


def test_quick_and_double_clicks_each_act_once_on_what_was_seen(lab, press):
    nb, builder = open_builder(lab, "wb.exp(wb.tanh(wb.var('x', shape=(2,))))")
    operators = "print(sorted(wb.analysis.op_counts(builder.editor.draft.shown).elements()))"
    press(builder, "nn.relu")
    with nb.outrunning_the_kernel():
        builder.get_by_role("button", name="Add", exact=True).dblclick()
        builder.locator('.wb-card[data-title="tanh"] .wb-title').click()
        nb.page.keyboard.press("Delete")
        nb.page.keyboard.press("Delete")
    assert nb.run(operators) == "['exp', 'nn.relu']"
    with nb.outrunning_the_kernel():
        builder.get_by_role("button", name="Undo").dblclick()
        builder.get_by_role("button", name="Redo").click(force=True)
    assert nb.run(operators) == "['exp', 'nn.relu', 'tanh']"
    expect(builder.locator(".wb-error")).to_be_hidden()


def test_text_typed_before_a_click_keeps_its_constants(lab, press):
    nb, builder = open_builder(lab, "wb.const([1, 2]) * wb.const([10, 20]) - wb.const([100, 200])")
    text = builder.get_by_label("Relay text")
    text.fill(text.input_value().replace("subtract", "add"))
    nb.click_node(builder, "multiply")
    press(builder, "Delete")  # The second constant is gone, and the third would take its number.
    expect(builder.get_by_text("The graph has changed since")).to_be_visible()
    press(builder, "Run")
    expect(builder.locator(".wb-error")).to_contain_text("press Apply to keep the text, or Revert")
    nb.screenshot("builder-text-behind", builder)
    press(builder, "Apply")
    assert nb.run("print(wb.run(builder.module, [], 'interpreter'))") == "[110 240]"
    text.fill(text.input_value().replace("add", "maximum"))
    press(builder, "Run")
    expect(builder.locator(".wb-build-result pre")).to_contain_text("100")
    assert nb.run("print(builder.result)") == "[100 200]"


def test_a_text_edit_keeps_a_models_names(lab, press):
    nb, builder = open_builder(lab, repr(str(DATA / "resnet.onnx")))
    names = """
from workbench.analysis.cost import op_calls
print([(call.origin, call.scope, call.value_name) for call in op_calls(builder.module)])
print(builder.module.attrs["output_names"])
"""
    before, text = nb.run(names), builder.get_by_label("Relay text")
    text.fill("// Edited.\n" + text.input_value().replace("padding=[1, 1, 1, 1]", "padding=[2, 0, 0, 2]", 1))
    press(builder, "Apply")
    assert "[2, 0, 0, 2]" in text.input_value() and "Conv" in before.title()
    assert nb.run(names) == before


def test_work_is_offered_back_after_a_restart_saved_and_opened_again(lab, press):
    nb, builder = open_builder(lab)
    for name in ("+ Input", "Add", "nn.dense", "or use new weights", "Add"):
        press(builder, name)
    nb.click_node(builder, "%x")
    press(builder, "nn.relu")
    press(builder, "Add")
    text = builder.get_by_label("Relay text")
    typed = text.input_value().replace("nn.relu", "tanh")
    text.fill(typed)
    text.blur()
    nb.settle()
    weights = "print(builder.editor.draft.lets[0][1].data.tolist())"
    before = nb.run(f"builder._jobs.wait()\n{weights}")  # The draft is written in the background.

    nb.restart()
    nb.run_cells()
    nb.screenshot("builder-offer", builder)
    press(builder, "Restore")
    expect(text).to_have_value(typed)
    assert nb.run(weights) == before
    for name in ("Save…", "Save file"):
        press(builder, name)
    expect(builder.get_by_role("heading", name="Saved")).to_be_visible()

    nb, builder = open_builder(lab, "'program.wbir'")
    expect(builder.locator('.wb-card[data-title="tanh"]')).to_contain_text("unused")
    press(builder, "Save…")
    builder.get_by_label("file", exact=True).fill("./program.wbir")
    builder.get_by_label("if it exists").select_option("replace it")
    press(builder, "Save file")
    expect(builder.locator(".wb-error")).to_contain_text("was read as input")
    (lab.folder / "program.wbir").unlink()


def test_weights_from_a_saved_text_can_be_reshaped(lab, press):
    program = (
        "wb.parse(wb.transform.InferType()(wb.Let(w := wb.Var('w'), wb.const(np.ones((2, 3), 'f')), -w)).astext())"
    )
    nb, builder = open_builder(lab, program)
    nb.click_node(builder, "⟨2×3⟩")
    builder.get_by_label("shape", exact=True).fill("3, 2")
    press(builder, "Update")
    expect(builder.locator(".wb-build-status")).to_contain_text("returns Tensor[(3, 2), float32]")


@pytest.mark.parametrize(("top", "line"), [("%%relay\n", 3), ("\n%%relay m\n\n// A comment.\n", 6)])
def test_an_error_in_a_relay_cell_names_the_line_that_the_editor_shows(lab, top, line):
    with pytest.raises(AssertionError, match=f"cell:{line}:3: add cannot take"):
        lab.open("%load_ext workbench", top + "fn (%x: int32) {\n  %x + 1f\n}")
