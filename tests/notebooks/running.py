"""Running a notebook as a reader would: from a fresh copy, top to bottom."""

import nbformat
from nbclient import NotebookClient

from workbench.widgets.lab import copy_notebooks, shipped_notebooks

NAMES = sorted(path.name for path in shipped_notebooks().glob("*.ipynb"))


def run_notebook(name, folder, first="", last=""):
    """The executed notebook, with one more cell of code at each end."""
    copy_notebooks(folder)
    notebook = nbformat.read(folder / name, as_version=4)
    notebook.cells = [nbformat.v4.new_code_cell(first), *notebook.cells, nbformat.v4.new_code_cell(last)]
    NotebookClient(notebook, store_widget_state=False, resources={"metadata": {"path": str(folder)}}).execute()
    return notebook


def printed(cells):
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    return "\n".join(output.get("text") or output.data.get("text/plain", "") for output in outputs)
