"""The notebook and the manual's examples that need torch."""

import pytest

from tests.examples import refreshed
from tests.notebooks.running import run_notebook
from tests.notebooks.test_notebooks import CHECK_WIDGETS, TORCH_NOTEBOOK, assert_tells_its_story
from tests.test_docs import TORCH_PAGES

CLAIMS = [
    *("The outputs moved by", "differs:", "eager PyTorch confirms it", "in sharp:", "scores * self.scale"),
    *("fuse_attention changes the result", "['inputs.npz', 'repro.py']", "The fixed pass keeps the results."),
]


def test_the_notebook_goes_from_symptom_to_fix(tmp_path):
    notebook = run_notebook(TORCH_NOTEBOOK, tmp_path, last=CHECK_WIDGETS)
    assert_tells_its_story(notebook, CLAIMS)
    assert "in usual:" not in str(notebook.cells)


@pytest.mark.parametrize("page", TORCH_PAGES, ids=lambda page: page.name)
def test_the_examples_run(page):
    text = page.read_text(encoding="utf-8")
    assert text == refreshed(text)
