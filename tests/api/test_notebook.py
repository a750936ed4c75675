import os
import re
from pathlib import Path

import nbformat
from nbclient import NotebookClient

import rulloss
from tests.flows.commands import BIN, PATIENCE

EXAMPLE = Path(__file__).parents[2] / "examples" / "pumps.ipynb"


def test_the_example_goes_from_a_frame_to_a_saved_model_and_its_cell_can_be_run_again(tmp_path, monkeypatch):
    monkeypatch.delenv("RULLOSS_STORE", raising=False)
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    notebook = nbformat.read(EXAMPLE, 4)
    [training] = [cell for cell in notebook.cells if "rulloss.run(" in cell.source]
    again = [training.source, training.source.replace("late * error", "2 * late * error")]
    notebook.cells += map(nbformat.v4.new_code_cell, again)
    NotebookClient(notebook, timeout=PATIENCE, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    *_, bar, verdicts = training.outputs
    assert bar.data["text/plain"].startswith("Trained 6 runs in")
    assert re.search(r"my_cost +[\d.]+ +[-+][\d.]+%.*(better|worse|same|undecided)", verdicts.data["text/html"])
    counts = rulloss.sql("SELECT trained, reused FROM studies ORDER BY study_id", store=tmp_path / "rulloss-store")
    assert counts.rows() == [(6, 0), (0, 6), (3, 3)]
    saved = rulloss.load(tmp_path / "pump-model")
    assert saved.run_id in rulloss.sql("FROM results WHERE seed = 0", store=tmp_path / "rulloss-store")["run_id"]
