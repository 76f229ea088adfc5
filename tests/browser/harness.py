"""Driving a real JupyterLab, on loopback and in temporary folders."""

import itertools
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import expect

ROOT = Path(__file__).resolve().parents[2]
LAPTOP = {"width": 1366, "height": 860}
PATIENCE_MS = int(os.environ.get("WORKBENCH_TEST_PATIENCE", 120)) * 1000  # Less makes a failing test quick to mend.
SCREENSHOTS = os.environ.get("WORKBENCH_TEST_SCREENSHOTS")  # The folder for them. With none, none are taken.

_SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}
_numbers = itertools.count(1)
_KERNEL = "jupyterapp.shell.currentWidget?.sessionContext?.session?.kernel"
KERNEL_IS_READY = f"{_KERNEL}?.status === 'idle' && {_KERNEL}.connectionStatus === 'connected'"
_WIDGETS_ARE_DRAWN = """[...document.querySelectorAll(".jp-OutputArea-output[data-mime-type*='widget-view']")]
  .every((output) => output.querySelector(".wb, .widget-hbox, .widget-vbox:not(.wb-bench)"))"""
# It counts frames and not time, so that a busy machine makes it slower and no less sure.
_UNTIL_NOTHING_MOVES = """async () => {
  const parts = () => [...document.querySelectorAll(".jp-Notebook, .wb, .wb-canvas, .wb-canvas > svg")];
  const boxes = () => JSON.stringify(parts().map((part) => part.getBoundingClientRect()));
  for (let last, stillFrames = 0; stillFrames < 2; ) {
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    [stillFrames, last] = [boxes() === last ? stillFrames + 1 : 0, boxes()];
  }
}"""
_FORGET = "import ipywidgets\nipywidgets.Widget.close_all()\n%reset -f"


class Server:
    """`folder` is where the notebooks and their kernels live."""

    def __init__(self, home):
        self.home, self.folder, self.token = home, home / "notebooks", secrets.token_hex()

    def __enter__(self):
        self.folder.mkdir()
        names = ("JUPYTER_CONFIG", "JUPYTER_DATA", "JUPYTER_RUNTIME", "JUPYTERLAB_WORKSPACES", "JUPYTERLAB_SETTINGS")
        folders = {f"{name}_DIR": str(self.home / name) for name in names}
        for plugin, settings in _SETTINGS.items():
            path = self.home / "JUPYTERLAB_SETTINGS" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(settings))
        options = [
            *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
            f"--ServerApp.root_dir={self.folder}",
            f"--IdentityProvider.token={self.token}",
            "--LabApp.expose_app_in_browser=True",
            "--LabApp.news_url=None",
            "--LabApp.extension_manager=readonly",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        ]
        environment = {**os.environ, **folders, "IPYTHONDIR": str(self.home / "ipython"), "PYTHONPATH": str(ROOT)}
        environment["XDG_STATE_HOME"] = str(self.home / "state")  # For the Builder's drafts.
        log = self.home / "server.log"
        with log.open("w") as output:
            command = [sys.executable, "-m", "jupyterlab", *options]
            self.process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while time.monotonic() < deadline and self.process.poll() is None:
            for path in (self.home / "JUPYTER_RUNTIME").glob("jpserver-*.json"):
                # The file is written before the server listens.
                if (text := path.read_text()).endswith("}") and _is_listening(port := json.loads(text)["port"]):
                    self.url = f"http://127.0.0.1:{port}/"
                    return self
            time.sleep(0.2)
        self.__exit__()
        raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")

    def __exit__(self, *exception):
        self.process.terminate()
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class WatchedPage:
    """A page that notes the errors of our scripts, and each request for anything but `allowed`, which it blocks."""

    def __init__(self, browser, allowed):
        self.context = browser.new_context(viewport=LAPTOP)
        self.context.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        self.page = self.context.new_page()
        self.faults = []
        self.page.on("pageerror", lambda error: self._note(f"{error.message}\n{error.stack}"))
        self.page.on("console", lambda message: message.type == "error" and self._note(message.text))
        self.context.route(lambda url: not url.startswith((allowed, "blob:", "data:")), self._block)

    def _note(self, text):
        # Our modules run from blobs. JupyterLab has errors of its own, as when a kernel is shut down.
        if "Failed to initialize model" in text:  # The page was slow, which widgets/kernel.js mends.
            return
        if "blob:" in text or "anywidget" in text or self.page.url.startswith("file:"):
            self.faults.append(text)

    def _block(self, route):
        self.faults.append(f"a request for {route.request.url}")
        route.abort()

    def assert_clean(self):
        faults, self.faults = self.faults, []
        assert not faults, "\n".join(faults)

    def close(self):
        self.context.close()


class Lab:
    """One notebook and its kernel serve test after test, since starting a kernel takes longer than most tests."""

    def __init__(self, server, watched):
        self.folder, self.watched, self.page = server.folder, watched, watched.page
        self._notebook = None
        self.page.goto(f"{server.url}lab/workspaces/page-{next(_numbers)}?token={server.token}")
        self.page.wait_for_function("window.jupyterapp")
        self.page.evaluate("jupyterapp.restored.then(() => jupyterapp.shell.collapseLeft())")

    def open(self, *cells):
        """The notebook with these code cells and no others, all run."""
        if self._notebook is None:
            self._notebook = self.open_file(write_notebook(self.folder / f"test-{next(_numbers)}.ipynb"))
        self.page.evaluate(
            """(sources) => {
              const { sharedModel } = jupyterapp.shell.currentWidget.model;
              const count = sharedModel.cells.length;
              sharedModel.insertCells(0, sources.map((source) => ({ cell_type: "code", source })));
              sharedModel.deleteCellRange(sources.length, sources.length + count);
            }""",
            list(cells),
        )
        self._notebook.run_cells()
        return self._notebook

    def open_file(self, name):
        notebook = Notebook(self.page)
        notebook.command("docmanager:open", path=name)
        notebook.wait_for_kernel()
        return notebook

    def tidy(self):
        """Leave the kernel with no names and no widgets, and the window as it was at first."""
        notebook = Notebook(self.page)
        if self._notebook:
            notebook.command("notebook:clear-all-cell-outputs")
            notebook.run(_FORGET)
        shutil.rmtree(self.folder.parent / "state", ignore_errors=True)
        notebook.resize(**LAPTOP)
        notebook.theme("light")

    def close_notebooks(self):
        self._notebook = None
        self.page.evaluate(
            """async () => {
              for (const panel of [...jupyterapp.shell.widgets("main")].filter((each) => each.sessionContext)) {
                await panel.sessionContext.shutdown();
                panel.dispose();
              }
            }"""
        )


def write_notebook(path, *cells):
    document = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    document.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(document, path)
    return path.name


class Notebook:
    def __init__(self, page):
        self.page = page

    def wait_for_kernel(self):
        self.page.wait_for_function(f"window.jupyterapp && {KERNEL_IS_READY}")

    def run_cells(self):
        self.command("notebook:run-all-cells")
        errors = self.page.evaluate(
            """jupyterapp.shell.currentWidget.model.toJSON().cells
                 .flatMap((cell) => cell.outputs ?? []).flatMap((output) => output.traceback ?? [])"""
        )
        assert not errors, "\n".join(errors)
        self.page.wait_for_function(_WIDGETS_ARE_DRAWN)

    def restart(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        self.wait_for_kernel()

    def reload(self):
        """Save the notebook, and load the page again."""
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        name = self.page.evaluate("jupyterapp.shell.currentWidget.context.path")
        self.page.goto(f"{self.page.url.split('?')[0].split('/tree/')[0]}/tree/{name}?reset")
        self.wait_for_kernel()
        self.page.evaluate("jupyterapp.restored.then(() => jupyterapp.shell.collapseLeft())")

    def resize(self, width, height=LAPTOP["height"], has_file_browser=False):
        self.page.set_viewport_size({"width": width, "height": height})
        self.page.evaluate(f"jupyterapp.shell.{'expand' if has_file_browser else 'collapse'}Left()")
        self.page.wait_for_function(f"innerWidth === {width} && innerHeight === {height}")
        self.page.evaluate(_UNTIL_NOTHING_MOVES)

    @contextmanager
    def outrunning_the_kernel(self):
        """The kernel hears nothing until the end of a `with` block, as when the user is faster than it."""
        with tempfile.TemporaryDirectory() as folder:
            code = f"import os, time\nwhile os.path.exists({folder!r}): time.sleep(0.02)"
            self.page.evaluate(f"(code) => void {_KERNEL}.requestExecute({{ code, silent: true }})", code)
            yield
        self.settle()

    def interrupt_a_cell(self):
        """Start code that catches its KeyboardInterrupt, as a reduction does, and press Interrupt while it runs."""
        code = "import time\ntry:\n  print(flush=True)\n  while True: time.sleep(0.02)\nexcept KeyboardInterrupt: pass"
        self.page.evaluate(
            f"""async (code) => {{
              const future = {_KERNEL}.requestExecute({{ code }});
              future.onIOPub = ({{ content }}) => {{ if (content.name === "stdout") {_KERNEL}.interrupt(); }};
              await future.done;
            }}""",
            code,
        )

    def command(self, name, **args):
        self.page.evaluate("async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, args])

    def widget(self, nth=0):
        widget = self.page.locator(".wb:visible").nth(nth)
        widget.scroll_into_view_if_needed()
        return widget

    def settle(self):
        """Wait until no widget waits for Python."""
        expect(self.page.locator(".wb[aria-busy=true]")).to_have_count(0)

    def hold_still(self):
        """Settle, and wait for the layout too. Call it before measuring anything on the screen."""
        self.settle()
        self.page.evaluate(_UNTIL_NOTHING_MOVES)

    def run(self, code):
        """Run Python in the notebook's kernel, and give what it printed."""
        printed, reply = self.page.evaluate(
            f"""async (code) => {{
              let printed = "";
              const future = {_KERNEL}.requestExecute({{ code }});
              future.onIOPub = ({{ content }}) => {{ if (content.name === "stdout") printed += content.text; }};
              const reply = await future.done;
              return [printed, reply.content];
            }}""",
            code,
        )
        assert reply["status"] == "ok", "\n".join(reply.get("traceback", ()))
        return printed.strip()

    def theme(self, name):
        if self.page.get_attribute("body", "data-jp-theme-light") != str(name == "light").lower():
            self.command("apputils:change-theme", theme=f"JupyterLab {name.title()}")
            expect(self.page.locator("body")).to_have_attribute("data-jp-theme-light", str(name == "light").lower())
            expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def click_node(self, widget, title, nth=0):
        """Click the head of a card, after zooming out to it if it is out of view."""
        card = widget.locator(f".wb-card[data-title={json.dumps(title, ensure_ascii=False)}]").nth(nth)
        words, pane = card.locator(".wb-title"), card.locator("xpath=ancestor::div[@data-pane]")
        pane.scroll_into_view_if_needed()
        self.hold_still()
        is_clear = """(words) => {
          const { x, y, width, height } = words.getBoundingClientRect();
          return words.parentNode.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        }"""
        if not words.evaluate(is_clear):
            pane.get_by_role("button", name="Fit").click()
        words.click()
        self.settle()

    def screenshot(self, name, widget=None):
        """In both themes, if screenshots are asked for."""
        for theme in ("dark", "light") if SCREENSHOTS else ():
            self.theme(theme)
            screenshot(f"{name}-{theme}", widget or self.page)


def screenshot(name, subject):
    if SCREENSHOTS:
        subject.screenshot(path=Path(SCREENSHOTS, f"{name}.png"))
