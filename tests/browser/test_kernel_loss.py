"""What widgets show when the kernel is restarted, the page is loaded again, or there is no kernel at all."""

from playwright.sync_api import expect

from workbench.widgets.lab import shipped_notebooks

LOAD = f"""
import workbench as wb
from workbench.widgets import *
module = wb.load({str(shipped_notebooks() / "data" / "dense.relay")!r})
"""
WIDGETS = ["GraphView", "PassStepper", "Builder", "VMPanel", "PartitionView", "Workbench"]


def expect_still_pictures(page):
    pictures = page.locator(".wb-still img")
    expect(pictures).to_have_count(len(WIDGETS))
    for picture in pictures.all():
        expect(picture).to_be_visible()
        assert picture.evaluate("(image) => image.decode().then(() => image.naturalWidth)") > 100
    expect(page.locator(".wb-still:visible", has_text="Run the cell again")).to_have_count(len(WIDGETS))
    expect(page.get_by_text("model not found").locator("visible=true")).to_have_count(0)
    expect(page.get_by_text("Loading widget").locator("visible=true")).to_have_count(0)


def test_widgets_outlive_a_reload_and_become_still_pictures_without_their_kernel(lab):
    nb = lab.open(LOAD, *(f"{name}(module)" for name in WIDGETS))
    page, frames = nb.page, nb.page.locator(".wb")
    # A progress bar that was a widget would stay open unseen, and could break the reload.
    kinds = "{type(each).__name__ for each in ipywidgets.widgets.widget._instances.values()}"
    assert nb.run(f"import ipywidgets\nprint(sorted({kinds} - {{*{WIDGETS}}}))") == "['Layout', '_Bar']"
    nb.reload()
    expect(frames).to_have_count(len(WIDGETS) + 1)  # The Workbench has its bar and its tab.
    expect(page.locator(".wb-still:visible, .wb-gone")).to_have_count(0)
    nb.click_node(nb.widget(), "nn.softmax")
    expect(nb.widget().get_by_role("heading", name="nn.softmax")).to_be_visible()

    nb.page.evaluate(
        "void jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute("
        "{code: 'import time; time.sleep(60)'})"
    )
    builder = nb.widget(2)
    builder.get_by_role("button", name="+ Input").click()  # Never answered.
    nb.restart()
    expect(page.get_by_text("Run the cell again to use it").locator("visible=true")).to_have_count(len(WIDGETS))
    expect(builder.get_by_role("button", name="Run", exact=True)).to_be_disabled()
    nb.click_node(builder, "nn.softmax")
    expect(page.locator(".wb[aria-busy=true]")).to_have_count(0)
    nb.screenshot("kernel-gone", builder)

    nb.reload()
    expect_still_pictures(page)
    nb.screenshot("kernel-gone-reloaded")
    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    name = page.evaluate("jupyterapp.shell.currentWidget.context.path")
    lab.close_notebooks()
    nb.command("docmanager:open", path=name, kernelPreference={"shouldStart": False, "canStart": False})
    expect_still_pictures(page)
    assert page.evaluate("jupyterapp.shell.currentWidget.sessionContext.session") is None
    lab.close_notebooks()


def test_a_widget_works_on_a_page_that_was_too_busy_to_load_it_in_time(lab):
    lab.page.evaluate(
        "void ([window.timeout, AbortSignal.timeout] = [AbortSignal.timeout, () => timeout.call(AbortSignal, 0)])"
    )
    try:
        nb = lab.open(LOAD + "view = GraphView(module)\nview.selection = view.search('relu')[0]\nview")
        expect(nb.widget().get_by_role("heading", name="nn.relu")).to_be_visible()
    finally:
        lab.page.evaluate("void (AbortSignal.timeout = timeout)")
    nb.click_node(nb.widget(), "nn.softmax")
    expect(nb.widget().get_by_role("heading", name="nn.softmax")).to_be_visible()
