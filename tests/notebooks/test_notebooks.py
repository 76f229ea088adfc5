import re

import nbformat
import pytest

from tests.notebooks.running import NAMES, printed, run_notebook
from workbench.widgets.lab import shipped_notebooks

# What each story's prose says that its cells show, in order.
CLAIMS = {
    "1-tour.ipynb": ["add(%0, 1e-08f)", "differs", "was 0.0 and is nan", "at add(…, 1e-08)", "<Workbench>"],
    "2-programs-and-types.ipynb": ["-> Tensor[(1, 8), float32]", "True", "8 is not 16", "Tensor[(6*batch), float32]"],
    "3-dead-code-and-equivalence.ipynb": [
        *("renamed: True", "swapped: False", "alpha-equal: False", "proved:", "tested:", "ref_write", "differs:"),
    ],
    "4-write-a-pass.ipynb": [
        *("axes=[1, 2, 0]", "proved:", "True", "Tidy", "differs"),
        *("scale_before_relu    equivalent", "scale_before_relu    differs", "multiply(%0, -2f)", "equivalent:"),
    ],
    "5-outside-optimiser.ipynb": ["differs", "n_pad_28", "2 nodes", "nn.pad(", "nn.max_pool2d(", "repro.py"],
    "6-inside-the-vm.ipynb": ["tail_call", "fib(30) = 832040", "{'%n': '1'}", "'%n': '5'", "optimised: 12 kernels"],
    "7-backends.ipynb": ["14 regions", "10 regions", "5 regions", "region 5 on accelerator (add)", "disagrees"],
    "8-gradients.ipynb": [
        *("value 8.0, slope 12.0", "ref_write", "Gradient", "unchecked", "PartialEvaluate", "tested"),
        *("DeadCodeElimination", "tested", "references left: 0", "slope 80.0", "differs", "agree: True"),
    ],
    "9-proofs.ipynb": [
        *("left_shift(%row, 3)", "proved: 1 of 1 region proved", "Z3", "equivalent:", "differs:"),
        *("keys agree: True", "differs:", "which wraps to 100", "FoldScaleAxis            equivalent"),
    ],
    "11-lower-precision.ipynb": [
        *("Damaged in float16", "norm1/Pow: overflow", "Channel 5", "With 4 nodes put back"),
        *("spread over many nodes", "nodes put back", "nodes_to_exclude"),
    ],
}
WITHOUT_EXTRA = {
    "1-tour.ipynb": CLAIMS["1-tour.ipynb"],
    "5-outside-optimiser.ipynb": [
        'pip install ".[optimizers]"',
        "saved output",
        "differs",
        "n_pad_28",
        "needs the optimiser",
    ],
    "7-backends.ipynb": ["in place of ONNX Runtime", "region 2 on interpreter", "disagrees"],
}
TORCH_NOTEBOOK = "10-pytorch.ipynb"  # `make test-torch` runs it with torch.
LINK = re.compile(r"\]\((.*?)\)")
HIDE_EXTRA = "import sys; sys.modules.update(dict.fromkeys(['onnxruntime', 'onnxoptimizer', 'onnxslim', 'onnxscript']))"
CHECK_WIDGETS = """
import gc
from workbench.widgets.base import Widget

errors = [each.error for each in gc.get_objects() if issubclass(type(each), Widget)]
assert errors and not any(errors), errors
"""


def assert_tells_its_story(notebook, claims):
    text = rest = printed(notebook.cells)
    for claim in claims:
        assert claim in rest, f"{claim!r} is missing from, or out of place in:\n{text}"
        rest = rest[rest.index(claim) + len(claim) :]
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    errors = [output.text for output in outputs if output.get("name") == "stderr"]
    assert not [text for text in errors if not text.startswith("\r")]  # A slow machine shows a line of progress.
    results = [each.data for each in outputs if "data" in each]
    widgets = [data for data in results if "application/vnd.jupyter.widget-view+json" in data]
    assert widgets and all("image/svg+xml" in data for data in widgets)


def test_it_says_how_to_install_torch(tmp_path):
    notebook = run_notebook(TORCH_NOTEBOOK, tmp_path, first="import sys; sys.modules['torch'] = None")
    assert 'pip install ".[torch]"' in printed(notebook.cells)


@pytest.mark.parametrize("name", [name for name in NAMES if name != TORCH_NOTEBOOK])
def test_it_runs_and_shows_what_it_says(name, tmp_path):
    assert_tells_its_story(run_notebook(name, tmp_path, last=CHECK_WIDGETS), CLAIMS[name])


@pytest.mark.parametrize("name", WITHOUT_EXTRA)
def test_it_runs_without_the_optimisers(name, tmp_path):
    notebook = run_notebook(name, tmp_path, first=HIDE_EXTRA, last=CHECK_WIDGETS)
    assert_tells_its_story(notebook, WITHOUT_EXTRA[name])


@pytest.mark.parametrize("name", NAMES)
def test_it_is_stored_without_outputs_and_its_links_lead_somewhere(name):
    notebook = nbformat.read(shipped_notebooks() / name, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    links = [link for cell in notebook.cells if cell.cell_type == "markdown" for link in LINK.findall(cell.source)]
    assert links and set(links) <= set(NAMES)
