from playwright.sync_api import expect

import workbench as wb
from tests.browser.harness import screenshot
from workbench.draw import accuracy_html
from workbench.widgets.lab import shipped_notebooks

CELL = """
from workbench.widgets import Workbench

bench = Workbench()
bench
"""


def test_from_a_verdict_to_the_overflow_and_its_repair(lab):
    nb = lab.open(CELL)
    nb.widget().get_by_label("Examples").select_option("Float16: an overflow")
    nb.page.locator(".wb-actions").get_by_role("button", name="Accuracy").click()
    view = nb.page.locator(".wb-accuracy")
    rows, status = view.locator(".wb-accuracy-ranking tbody tr"), view.locator(".wb-accuracy-status")
    expect(rows.first).to_contain_text("overflow")
    expect(view.locator(".wb-accuracy-evidence")).to_contain_text("Channel 5")
    expect(view.locator(".wb-misfit").first).to_be_visible()
    nb.screenshot("accuracy", nb.page.locator(".wb-bench"))

    rows.first.get_by_role("checkbox").click()
    expect(status).to_contain_text("1 kept: error 0.")
    view.get_by_role("button", name="Repair").click()
    expect(status).to_contain_text("4 kept: error 0.00")
    assert nb.run("print(len(bench.view.kept))") == "4"

    view.get_by_role("button", name="Node", exact=True).click()
    expect(rows.first).to_contain_text("/embed/Gather")
    rows.first.click()
    expect(view.locator(".wb-accuracy-evidence")).to_contain_text("/embed/Gather: rounding")


def test_the_report_shows_the_curve_and_the_evidence_with_no_kernel(offline_page, tmp_path):
    files = (shipped_notebooks() / "data" / f"encoder.{each}" for each in ("onnx", "int4.onnx", "data.npz"))
    report = wb.accuracy(*files)
    kept = report.find_repair(0.1).kept
    (tmp_path / "report.html").write_text(accuracy_html(report), encoding="utf-8")
    page = offline_page
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.get_by_label("The error against the size")).to_be_visible()
    expect(page.locator(".wb-accuracy-status")).to_contain_text(f"{len(kept)} kept")
    page.locator(".wb-accuracy-ranking tbody tr").nth(2).click()
    expect(page.locator(".wb-accuracy-evidence")).to_contain_text(f"{report.ranking[2].name}: rounding")
    screenshot("accuracy-report", page)
