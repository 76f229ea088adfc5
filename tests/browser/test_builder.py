import pytest
from playwright.sync_api import expect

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
    nb.theme("dark")
    nb.screenshot("builder-dark", builder)
    nb.theme("light")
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
