from playwright.sync_api import expect


def test_smoke(lab):
    notebook = lab.open("from tests.draw.programs import *\nview = wb.widgets.GraphView(small_cnn())\nview")
    view = notebook.widget()
    notebook.click_node(view, "nn.conv2d")
    expect(view.locator(".wb-inspector h3")).to_have_text("nn.conv2d")
    assert notebook.run("print(view.selection.op_name)") == "nn.conv2d"
    notebook.screenshot("smoke")
    notebook.theme("dark")
    notebook.screenshot("smoke-dark")
