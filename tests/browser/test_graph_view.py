from xml.etree import ElementTree

from playwright.sync_api import expect

IMPORTS = "from tests.draw.programs import *\nfrom workbench.widgets import GraphView"


def test_search_and_inspect_in_a_transformer(lab):
    notebook = lab.open(IMPORTS, "view = GraphView(wb.testing.transformer.get_net(6))\nview")
    view = notebook.widget()
    expect(view.locator(".wb-folded").first).to_be_visible()
    expect(view.locator(".wb-card[data-title='nn.dense']")).to_have_count(0)

    view.get_by_label("Search nodes").fill("dense layer4_expand")
    view.locator(".wb-hits").get_by_role("option").click()
    inspector = view.get_by_label("Inspector", exact=True)
    expect(inspector).to_contain_text("Tensor[(16, 256), float32]")
    expect(view.locator(".wb-card.wb-selected")).to_be_in_viewport(ratio=0.99)
    assert notebook.run("print(view.selection.args[1].name_hint)") == "layer4_expand_weight"
    notebook.screenshot("transformer", view)

    notebook.run("view.selection = view.search('softmax')[0]")
    expect(inspector.locator("h3")).to_have_text("nn.softmax")
    expect(view.locator(".wb-card.wb-selected")).to_be_in_viewport(ratio=0.99)

    boxes = view.locator(".wb-box").count()
    view.get_by_role("button", name="Fold one level", exact=True).click()
    expect(view.locator(".wb-box")).not_to_have_count(boxes)


def test_mouse_keys_saving_and_names_in_several_views(lab):
    notebook = lab.open(
        IMPORTS,
        "view = GraphView(small_cnn())\nview",
        "GraphView(wb.parse(SUM_WITH_A_COUNTER), height=620)",
        "odd = wb.IRModule.from_expr(wb.exp(wb.var(HOSTILE_NAME, shape=(2,))))\ndisplay(GraphView(odd), odd)",
    )
    page, view = notebook.page, notebook.widget(0)
    notebook.click_node(view, "nn.conv2d")
    expect(view.locator(".wb-histogram i")).to_have_count(32)
    notebook.screenshot("cnn", view)
    page.keyboard.press("ArrowDown")
    expect(view.locator(".wb-inspector h3")).to_have_text("nn.relu")
    page.keyboard.press("a")  # In JupyterLab's hands this would add a cell.
    expect(page.locator(".jp-Notebook .jp-Cell")).to_have_count(5)

    card = view.locator(".wb-card[data-title='nn.relu']")
    notebook.hold_still()
    start = card.bounding_box()
    page.mouse.move(start["x"] - 200, start["y"])
    page.mouse.down()
    page.mouse.move(start["x"] - 260, start["y"] + 30, steps=3)
    page.mouse.up()
    assert round(card.bounding_box()["x"] - start["x"]) == -60
    page.keyboard.press("+")
    assert card.bounding_box()["width"] > start["width"] * 1.2

    view.get_by_label("Colour by").select_option("cost")
    expect(view.locator(".wb-badge").first).to_have_text("27.6 kFLOP")
    saved = {}
    for format_ in ("SVG", "PNG"):
        with page.expect_download() as download:
            view.get_by_role("button", name=format_).click()
        saved[format_] = download.value.path().read_bytes()
    assert "nn.conv2d" in ElementTree.fromstring(saved["SVG"]).itertext()
    assert saved["PNG"].startswith(b"\x89PNG")

    recursive = notebook.widget(1)
    expect(recursive.locator(".wb-selected")).to_have_count(0)
    notebook.screenshot("recursive", recursive)
    clause = recursive.locator("[data-title='case Cons(%head, %tail)']")
    clause.locator(".wb-toggle").click()
    expect(recursive.locator(".wb-card[data-title='ref_write']")).to_have_count(0)
    notebook.settle()
    clause.locator(".wb-title").dblclick()
    expect(recursive.locator(".wb-card[data-title='ref_write']")).to_have_count(1)

    odd = notebook.widget(2)
    odd.locator(".wb-card").first.click()
    expect(odd.locator(".wb-inspector h3")).to_contain_text('<img src=x onerror="window.hacked=1">')
    assert page.evaluate("[window.hacked, document.querySelector('.wb img')]") == [None, None]
