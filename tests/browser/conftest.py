"""One JupyterLab and one Chromium for the whole run."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.browser.firefox import Firefox
from tests.browser.harness import Lab, Server, WatchedPage


def find_browser(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        stop = pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip
        stop(f"this test needs {names[0]} on PATH")
    return path


@pytest.fixture(scope="session")
def chromium():
    path = find_browser("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])
        yield browser
        browser.close()


@pytest.fixture
def firefox(tmp_path):
    with Firefox(find_browser("firefox-esr", "firefox"), tmp_path) as browser:
        yield browser


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("lab")) as server:
        yield server


@pytest.fixture(scope="session")
def running_lab(chromium, server):
    lab = Lab(server, WatchedPage(chromium, server.url))
    yield lab
    lab.watched.close()


@pytest.fixture
def lab(running_lab):
    yield running_lab
    running_lab.tidy()
    running_lab.watched.assert_clean()


@pytest.fixture
def offline_page(chromium):
    """A page that may load local files and nothing else."""
    watched = WatchedPage(chromium, "file:")
    yield watched.page
    watched.close()
    watched.assert_clean()
