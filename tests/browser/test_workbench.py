import numpy as np
from playwright.sync_api import expect

import workbench as wb


def test_one_program_goes_from_upload_through_every_tab_to_download(lab, tmp_path):
    nb = lab.open("from workbench.widgets import Workbench\nbench = Workbench()\nbench")
    bench, bar = nb.page.locator(".wb-bench"), nb.widget()

    def open_tab(name, landmark):
        bar.get_by_role("tab", name=name).click()
        expect(bench.locator(landmark)).to_be_visible()
        nb.settle()

    expect(bench.get_by_text("Nothing here yet.")).to_be_visible()
    nb.screenshot("workbench-empty", bench)
    weights = np.full((2000, 1500), 0.5, "float32")  # More than one message of Jupyter's can hold.
    wb.save(wb.nn.dense(wb.var("x", shape=(1, 1500)), wb.const(weights)), tmp_path / "wide layer.wbir")
    bar.locator("input[type=file]").set_input_files(tmp_path / "wide layer.wbir")
    nb.click_node(bench, "nn.dense")
    bench.get_by_role("button", name="sum", exact=True).click()
    bench.get_by_role("button", name="Add", exact=True).click()
    expect(bench.locator('.wb-card[data-title="sum"]')).to_be_visible()

    open_tab("Run", ".wb-listing")
    bench.get_by_label("Choices for Input x").select_option("ones")
    bench.get_by_role("button", name="Run", exact=True).click()
    expect(bench.get_by_label("Result").locator("pre")).to_have_text("1.5e+06")
    with nb.page.expect_download() as download:
        bar.get_by_label("Download").select_option(".wbir")
    download.value.save_as(tmp_path / download.value.suggested_filename)
    assert wb.analysis.op_counts(wb.load(tmp_path / "wide layer.wbir")) == {"nn.dense": 1, "sum": 1}

    bar.get_by_label("Examples").select_option("A small ResNet")
    open_tab("Backends", ".wb-ticks")
    expect(bench.locator(".wb-ticks")).to_contain_text("nn.conv2d ×9")
    nb.page.evaluate("jupyterapp.shell.expandLeft()")
    nb.screenshot("workbench-backends", bench)
    nb.page.evaluate("jupyterapp.shell.collapseLeft()")
    bar.get_by_label("Examples").select_option("Miscompile: a dropped epsilon")
    expect(bar.get_by_label("Passes to run")).to_have_value("as saved")
    expect(bench.get_by_text("differs").first).to_be_visible()
    nb.screenshot("workbench-passes", bench)


def test_typed_text_and_unused_nodes_last_through_tabs_downloads_and_an_upload(lab, tmp_path):
    nb = lab.open(
        "import workbench as wb\nfrom workbench.widgets import Builder, Workbench\n"
        "bench = Workbench(wb.parse('fn (%x: float32) { exp(%x) }'))\nbench.tab = 'Build'\nbench"
    )
    bench, bar = nb.page.locator(".wb-bench"), nb.widget()
    text = bench.get_by_label("Relay text")

    def downloaded():
        with nb.page.expect_download() as download:
            bar.get_by_label("Download").focus()
            bar.get_by_label("Download").select_option(".wbir")
        download.value.save_as(tmp_path / "saved.wbir")
        return wb.analysis.op_counts(wb.load(tmp_path / "saved.wbir"))

    text.fill(text.input_value().replace("exp(%x)", "exp(%x"))
    bar.get_by_role("tab", name="Graph").click()
    expect(bar.locator(".wb-error")).to_contain_text("text:")
    expect(bar.get_by_role("tab", name="Build")).to_have_attribute("aria-selected", "true")
    text.fill(text.input_value().replace("exp(%x", "tanh(%x)"))
    bar.get_by_role("tab", name="Graph").click()
    expect(text).to_have_count(0)
    expect(bench.locator('.wb-card[data-title="tanh"]')).to_be_visible()

    bar.get_by_role("tab", name="Build").click()
    expect(text).to_be_visible()
    nb.click_node(bench, "%x")
    bench.get_by_role("button", name="nn.relu", exact=True).click()
    bench.get_by_role("button", name="Add", exact=True).click()
    expect(bench.locator('.wb-card[data-title="nn.relu"]')).to_contain_text("unused")
    text.fill(text.input_value().replace("tanh", "sin"))
    assert downloaded() == {"sin": 1, "nn.relu": 1}

    bar.locator("input[type=file]").set_input_files(tmp_path / "saved.wbir")
    expect(bar.locator(".wb-bench-name")).to_have_text("saved.wbir")
    expect(bench.locator('.wb-card[data-title="nn.relu"]')).to_contain_text("unused")
    bench.get_by_role("button", name="Undo").click()
    expect(bar.locator(".wb-bench-name")).to_have_text("program")
