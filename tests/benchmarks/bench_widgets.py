"""The widgets' first paint and the stepper's moves, timed in a real JupyterLab with the `chromium` on PATH.

First paint runs from starting the cell to the first card on the screen, with the module or trace already made. A widget
is ready once it has its controls and has answered a click on a node, and complete once it has its text, its bytecode
or its regions, which for a large program are made in the background. A move runs from a click on "Next pass" to the
new graphs. "At once" clicks without a pause, while verdicts are being computed; "after a pause" first lets the
background work finish. MiniLM (Xenova/all-MiniLM-L6-v2) needs huggingface_hub.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.browser.harness import Lab, Server, WatchedPage

MODELS = {
    "inception_v3": "wb.testing.with_weights(wb.testing.inception_v3.get_net(1, 1000, (3, 299, 299), 'float32'))",
    "minilm": "wb.load(__import__('huggingface_hub').hf_hub_download('Xenova/all-MiniLM-L6-v2', 'onnx/model.onnx'))",
    "transformer_20k": "wb.transform.InferType()(wb.testing.transformer.get_net(541))",
}
TRACE = "trace = wb.trace(module, wb.transform.default_pipeline())"
IDLE = "document.querySelector('.wb[aria-busy=false]')"
SELECT_A_NODE = "document.querySelector('.wb-canvas').dispatchEvent(new KeyboardEvent('keydown', {key: 'ArrowDown'}))"
COMPLETE = {
    "GraphView": ".wb-card",
    "Builder": ".wb-text-pane",
    "VMPanel": ".wb-instruction",
    "PartitionView": ".wb-totals b",
}

_TIMED = """async ([start, isDone]) => {
  const frame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  const began = performance.now();
  eval(start);
  do await frame(); while (!eval(isDone));
  await frame();
  return (performance.now() - began) / 1000;
}"""


def first_paint(notebook, code):
    notebook.page.evaluate(
        """(code) => {
          const { content } = jupyterapp.shell.currentWidget;
          content.activeCellIndex = 0;
          content.activeCell.model.clearExecution();
          content.activeCell.model.sharedModel.setSource(code);
        }""",
        code,
    )
    expect(notebook.page.locator(".wb")).to_have_count(0)
    start = "jupyterapp.commands.execute('notebook:run-cell')"
    return notebook.page.evaluate(_TIMED, [start, "document.querySelector('.wb-card')"])


def moves(notebook, with_pause):
    stepper, times = notebook.widget(), []
    while stepper.get_by_role("button", name="Next pass").get_attribute("aria-disabled") == "false":
        if with_pause:
            expect(stepper.locator(".wb-tally")).not_to_contain_text("checking", timeout=600_000)
            notebook.run("stepper._checker and stepper._checker.join()")
        notebook.settle()
        start = """document.querySelector('[aria-label="Next pass"]').click()"""
        times.append(notebook.page.evaluate(_TIMED, [start, IDLE]))
    return f"median {statistics.median(times):.2f} s, worst {max(times):.2f} s"


def measure(lab, name):
    imports = "import workbench as wb\nfrom workbench.widgets import *"
    notebook = lab.open(f"{imports}\nmodule = {MODELS[name]}\n{TRACE}")
    print(name)
    for widget, landmark in COMPLETE.items():
        painted = first_paint(notebook, f"{widget}(module)")
        began = time.perf_counter() - painted
        notebook.page.wait_for_function(f"{IDLE} && !document.querySelector('.wb-preview')")
        notebook.page.evaluate(_TIMED, [SELECT_A_NODE, IDLE])
        ready = time.perf_counter() - began
        notebook.page.wait_for_function(f"{IDLE} && document.querySelector('{landmark}')")
        later = f"ready after {ready:.2f} s, complete after {time.perf_counter() - began:.2f} s"
        print(f"  {widget + ', first paint':27}{painted:.2f} s, {later}", flush=True)
    print(f"  PassStepper, first paint   {first_paint(notebook, '(stepper := PassStepper(trace))'):.2f} s")
    notebook.run("stepper.go_to(0)")
    print(f"  one step, at once          {moves(notebook, with_pause=False)}")
    notebook.run(f"stepper.close()\nstepper._checker and stepper._checker.join()\n{TRACE}")
    first_paint(notebook, "(stepper := PassStepper(trace, step=0))")
    print(f"  one step, after a pause    {moves(notebook, with_pause=True)}", flush=True)
    lab.close_notebooks()


def main():
    with tempfile.TemporaryDirectory() as home, Server(Path(home)) as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        lab = Lab(server, WatchedPage(browser, server.url))
        for name in sys.argv[1:] or MODELS:
            measure(lab, name)
        browser.close()


if __name__ == "__main__":
    main()
