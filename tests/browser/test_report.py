from playwright.sync_api import expect

import workbench as wb
from tests.browser.harness import screenshot
from tests.draw.programs import HOSTILE_NAME, chain, epsilon_trace
from workbench.draw import html_report


def test_the_report_steps_with_no_kernel_and_no_network(offline_page, tmp_path):
    @wb.transform.module_pass(name=HOSTILE_NAME)
    def crash(module):
        raise ValueError(HOSTILE_NAME)

    trace, page = epsilon_trace(), offline_page
    (tmp_path / "report.html").write_text(html_report(trace.retrace([*trace.passes, crash])), encoding="utf-8")
    page.goto((tmp_path / "report.html").as_uri())
    title = page.locator(".wb-headline h3")
    expect(title).to_have_text("DropTiny")
    page.get_by_label("Evidence").get_by_role("button").first.click()
    expect(page.locator("[data-pane=before] .wb-card.wb-selected")).to_contain_text("culprit")
    screenshot("report", page)

    page.locator("[data-pane=before]").get_by_label("Search nodes").fill("abs")
    page.keyboard.press("Enter")
    for name in ("FoldConstant", "DeadCodeElimination"):
        page.keyboard.press("[")
        expect(title).to_have_text(name)
        expect(page.locator(".wb-card.wb-selected .wb-title")).to_have_text(["abs", "abs"])
    page.get_by_role("tab", name="Text").click()
    expect(page.locator(".wb-removed")).to_contain_text(["%unused"])

    page.locator(".wb-pass-name").last.click()
    expect(title).to_contain_text("<img src=x")
    expect(page.get_by_label("Evidence")).to_contain_text("ValueError: <img")
    assert page.evaluate("window.hacked") is None
    page.keyboard.press("b")
    expect(title).to_have_text("DropTiny")


def test_the_report_finds_a_node_that_it_does_not_draw(offline_page, tmp_path):
    programs = [chain(600, edits) for edits in ([300], [5, 300])]
    (tmp_path / "report.html").write_text(html_report(wb.debug.Trace.of_pair(*programs)), encoding="utf-8")
    page = offline_page
    page.goto((tmp_path / "report.html").as_uri())
    page.locator("[data-pane=before]").get_by_label("Search nodes").fill("exp")
    expect(page.locator(".wb-hits [role=option] b")).to_have_text(["exp"])
    page.keyboard.press("Enter")
    expect(page.locator(".wb-inspector h3")).to_have_text("exp")
    expect(page.locator(".wb-notice")).to_contain_text("part of the selected card")
    expect(page.locator("[data-pane=before] .wb-folded.wb-selected")).to_be_in_viewport()
    page.get_by_role("tab", name="Text").click()
    expect(page.locator(".wb-text .wb-selected[data-side=before]")).to_contain_text("%300 = exp(%299)")
    expect(page.locator(".wb-text .wb-selected[data-side=before]")).to_be_in_viewport()
