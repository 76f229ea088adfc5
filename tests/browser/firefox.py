"""Driving an unpatched Firefox through WebDriver BiDi. Playwright sends commands that Debian's does not have."""

import base64
import json
import subprocess
import time
from pathlib import Path

import websocket

from tests.browser.harness import LAPTOP, PATIENCE_MS, SCREENSHOTS


class Firefox:
    def __init__(self, path, profile):
        self.errors = []
        self._path, self._profile = path, profile

    def __enter__(self):
        command = [self._path, "--headless", "--no-remote", "--profile", self._profile, "--remote-debugging-port=0"]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            note = self._profile / "WebDriverBiDiServer.json"
            _until(lambda: note.exists() and note.read_text().endswith("}"), "Firefox to start")
            url = f"ws://127.0.0.1:{json.loads(note.read_text())['ws_port']}/session"
            self._socket = websocket.create_connection(url, PATIENCE_MS / 1000, suppress_origin=True)
            self._ask("session.new", capabilities={})
            self._ask("session.subscribe", events=["log.entryAdded"])
            self._page = self._ask("browsingContext.create", type="tab")["context"]
            self._ask("browsingContext.setViewport", context=self._page, viewport=LAPTOP)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self._process.terminate()
        self._process.wait()

    def goto(self, url):
        self._ask("browsingContext.navigate", context=self._page, url=url, wait="complete")

    def evaluate(self, code):
        """A plain value, a reference to an element, or None."""
        answer = self._ask("script.evaluate", expression=code, target={"context": self._page}, awaitPromise=True)
        result = answer.get("result", {})
        return {"sharedId": result["sharedId"]} if "sharedId" in result else result.get("value")

    def wait_for(self, code):
        return _until(lambda: self.evaluate(code), code)

    def find(self, selector, text=""):
        """The first such element in sight, once no widget waits for Python."""
        return self.wait_for(
            f"""!document.querySelector(".wb[aria-busy=true]") && [...document.querySelectorAll({json.dumps(selector)})]
                  .find((each) => each.checkVisibility() && each.textContent.startsWith({json.dumps(text)}))"""
        )

    def click(self, selector, text=""):
        origin = {"type": "element", "element": self.find(selector, text)}
        presses = [{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        self._perform("pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *presses])

    def type(self, text):
        keys = text.replace("\n", "\ue007")
        self._perform("key", [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")])

    def screenshot(self, name):
        if SCREENSHOTS:
            data = self._ask("browsingContext.captureScreenshot", context=self._page)["data"]
            Path(SCREENSHOTS).mkdir(parents=True, exist_ok=True)
            Path(SCREENSHOTS, f"{name}.png").write_bytes(base64.b64decode(data))

    def _perform(self, device, actions):
        sources = [{"type": device, "id": device, "actions": actions}]
        self._ask("input.performActions", context=self._page, actions=sources)

    def _ask(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv()))["type"] == "event":
            if message["params"].get("level") == "error" and "blob:" in json.dumps(message):
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]


def _until(probe, what):
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while not (found := probe()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.1)
    return found
