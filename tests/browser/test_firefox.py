"""One pass through the Workbench's tabs in Firefox. The other tests use Chromium."""

from tests.browser.harness import KERNEL_IS_READY, write_notebook


def test_a_program_is_built_stepped_through_run_and_split(firefox, server):
    name = write_notebook(
        server.folder / "firefox.ipynb", "from workbench.widgets import Workbench\nWorkbench(height=440)"
    )
    firefox.goto(f"{server.url}lab/workspaces/firefox/tree/{name}?token={server.token}")
    firefox.wait_for(f"window.jupyterapp && {KERNEL_IS_READY}")
    firefox.wait_for("!document.getElementById('jupyterlab-splash')")
    firefox.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")

    firefox.click(".wb button", "+ Input")
    firefox.click(".wb-submit button")
    firefox.click("[aria-label='Find an operator']")
    firefox.type("sum\n")
    firefox.click(".wb-submit button", "Add")
    firefox.click(".wb-card .wb-title", "%x")
    firefox.find(".wb-build-form h3", "%x")
    firefox.screenshot("firefox-builder")

    firefox.click(".wb [role=tab]", "Passes")
    firefox.find(".wb-verdict")
    firefox.click(".wb [role=tab]", "Run")
    firefox.click("[aria-label='Input x']")
    firefox.evaluate("document.activeElement.select()")
    firefox.type("[[1, 2, 3, 4]]\n")
    firefox.find("[aria-label=Result] pre", "10")
    firefox.screenshot("firefox-vm")
    firefox.click(".wb [role=tab]", "Backends")
    firefox.find(".wb-totals", "1 region")
    assert not firefox.errors
    firefox.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
