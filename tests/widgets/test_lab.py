import json
import os
import subprocess
import sys
import time
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

import workbench as wb
from workbench.widgets.lab import TOUR, copy_notebooks


def test_copying_again_keeps_edits_and_restores_what_is_missing(tmp_path):
    folder = tmp_path / "my notebooks"
    assert len([path for path in copy_notebooks(folder) if path.suffix == ".ipynb"]) == 11
    (folder / TOUR).write_text("edited")
    (folder / "data" / "bert.onnx").unlink()
    assert copy_notebooks(folder) == [folder / "data" / "bert.onnx"]
    assert (folder / TOUR).read_text() == "edited"


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(wb.WorkbenchError, match=r"cannot copy the notebooks to .*file"):
        copy_notebooks(tmp_path / "file")


def test_the_command_opens_the_tour_on_loopback_behind_a_token(tmp_path):
    homes = {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    command = [sys.executable, "-m", "workbench", "lab", "--no-browser", "--allow-root", "--port=0"]
    log = tmp_path / "log"
    with log.open("w") as output:
        server = subprocess.Popen(command, cwd=tmp_path, env=os.environ | homes, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while "Control-C" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        info = json.loads(next((tmp_path / "RUNTIME").glob("jpserver-*.json")).read_text())
        assert info["hostname"] == "localhost" and info["root_dir"] == str(tmp_path.resolve() / "workbench-notebooks")
        assert TOUR in next((tmp_path / "RUNTIME").glob("jpserver-*-open.html")).read_text()
        fetch, url = build_opener(ProxyHandler({})).open, f"http://localhost:{info['port']}/api/contents/{TOUR}"
        assert json.load(fetch(f"{url}?token={info['token']}"))["type"] == "notebook"
        with pytest.raises(HTTPError, match="403"):
            fetch(url)
    finally:
        server.terminate()
        server.wait(60)
