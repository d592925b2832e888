"""The notebooks run from top to bottom, and are committed with their figures."""

import re
from pathlib import Path

import pytest

nbformat = pytest.importorskip("nbformat")
nbclient = pytest.importorskip("nbclient")

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parent.parent / "notebooks"
each_notebook = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def n_figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


@each_notebook
def test_a_notebook_is_committed_with_its_figures_and_without_paths(path):
    notebook = nbformat.read(path, 4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert n_figures(notebook) > 0
    assert path.stat().st_size < 300_000
    for output in outputs(notebook):
        assert output.get("name") != "stderr"
        assert not re.search(r"(/[\w.-]+){3}", output.get("text") or output["data"]["text/plain"])


@each_notebook
def test_a_notebook_runs_and_draws_the_same_number_of_figures(path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)  # or the kernel would not capture figures
    notebook = nbformat.read(path, 4)
    committed = n_figures(notebook)
    nbclient.NotebookClient(notebook, timeout=1800, resources={"metadata": {"path": FOLDER}}).execute()
    assert n_figures(notebook) == committed
    assert not any("FitWarning" in output.get("text", "") for output in outputs(notebook))
