"""Widgets on a laptop, with the file browser open."""

import pytest
from playwright.sync_api import expect

from workbench.widgets.lab import shipped_notebooks

MODEL = repr(str(shipped_notebooks() / "data" / "resnet.onnx"))
ENCODER = [str(shipped_notebooks() / "data" / f"encoder.{each}") for each in ("onnx", "float16.onnx", "data.npz")]
# Each widget's cell, the click that fills it, and what that brings into sight.
WIDGETS = {
    "builder": (f"Builder({MODEL})", "nn.conv2d", ".wb-slot"),
    "vm": (f"VMPanel({MODEL})", "Profile", ".wb-profile td"),
    "partition": (f"PartitionView({MODEL})", "Run", ".wb-good:not(:empty)"),
    "accuracy": (f"AccuracyView(*{ENCODER})", "Node", ".wb-misfit"),
    "workbench": (f"Workbench({MODEL})", "Zoom out", ".wb-card"),
}
BOXES = "(cards) => cards.map((card) => card.getBoundingClientRect().toJSON())"
CUT_OFF = """(frame) => {
  const box = frame.getBoundingClientRect();
  const controls = frame.querySelectorAll(":is(.wb-toolbar, .wb-pane-bar) :is(button, select, input)");
  return [...controls].filter((each) => {
    const { left, right, width } = each.getBoundingClientRect();
    const bar = each.closest(".wb-toolbar, .wb-pane-bar").getBoundingClientRect();
    return width > 0 && (width < 12 || left < bar.left || right > Math.min(bar.right, box.right) + 1);
  }).map((each) => each.ariaLabel ?? each.textContent);
}"""
MOVED_BY_REORDERING_STYLES = """() => {
  const parts = [...document.querySelectorAll(".wb :not(svg *)")];
  const boxes = () => parts.map((part) => JSON.stringify(part.getBoundingClientRect()));
  const before = boxes();
  document.head.append(...[...document.querySelectorAll("style[id^='workbench.']")].reverse());
  return boxes().flatMap((box, at) => (box === before[at] ? [] : [parts[at].getAttribute("class")]));
}"""


@pytest.mark.parametrize("name", WIDGETS)
def test_every_control_is_in_reach_and_the_graph_has_room(lab, name):
    cell, press, landmark = WIDGETS[name]
    nb = lab.open(f"from workbench.widgets import *\n{cell}")
    output = nb.page.locator(".jp-OutputArea-output").first
    output.get_by_role("button", name=press, exact=True).first.click()
    expect(output.locator(landmark).first).to_be_visible()
    nb.settle()
    for width in (900, 1280):
        nb.resize(width, 1000, has_file_browser=True)
        nb.screenshot(f"{name}-{width}", output)
        assert output.evaluate(CUT_OFF) == []
        expect(output.get_by_role("button", name="PNG")).to_be_visible()
        graph = output.locator(".wb-canvas").bounding_box()
        middles = [card["x"] + card["width"] / 2 for card in output.locator(".wb-card").evaluate_all(BOXES)]
        assert any(graph["x"] < middle < graph["x"] + graph["width"] for middle in middles)
        assert graph["width"] >= 250 and graph["height"] >= 200
    if name != "accuracy":
        nb.resize(900, 720, has_file_browser=True)
        assert output.bounding_box()["height"] <= 720 - 120  # Less JupyterLab's own bars.
        assert output.locator(".wb-canvas").bounding_box()["height"] >= 120


def test_the_layout_does_not_depend_on_which_widget_was_shown_first(lab):
    names = ("VMPanel", "Builder", "PartitionView", "PassStepper", "GraphView")
    path = str(shipped_notebooks() / "data" / "dense.relay")
    nb = lab.open("from workbench.widgets import *", *(f"{name}({path!r})" for name in names))
    expect(nb.page.locator(".wb")).to_have_count(len(names))
    nb.resize(1280, has_file_browser=True)
    assert nb.page.evaluate(MOVED_BY_REORDERING_STYLES) == []


def test_widgets_follow_the_dark_theme(lab):
    nb = lab.open(f"from workbench.widgets import *\nGraphView({MODEL})")
    title = nb.widget().locator(".wb-title").first
    expect(nb.widget()).to_have_css("background-color", "rgb(255, 255, 255)")
    expect(title).to_have_css("fill", "rgb(0, 0, 0)")
    nb.theme("dark")
    expect(nb.widget()).to_have_css("background-color", "rgb(17, 17, 17)")
    expect(title).to_have_css("fill", "rgb(255, 255, 255)")
