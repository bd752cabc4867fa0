import importlib.util
import re
from pathlib import Path

import pytest

from tests.support.needs import need

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("gpus", [2, 1])
def test_the_tour_learns_the_digits_and_saves_a_summary(gpus, tmp_path, monkeypatch, caplog):
    for package in ("nbclient", "ipykernel", "sklearn", "pygraphviz"):
        need(importlib.util.find_spec(package), f"{package} is not installed")
    import nbclient
    import nbformat

    monkeypatch.setenv("TENSORLAB_SIMULATE", str(gpus))
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    tour = nbformat.read(CHECKOUT / "notebooks" / "tour.ipynb", as_version=4)
    nbclient.execute(tour, cwd=tmp_path)
    assert "comm target" not in caplog.text
    assert "widgets" not in tour.metadata  # Their state would carry a copy of the views.
    outputs = {cell.id: cell.outputs for cell in tour.cells if cell.cell_type == "code"}

    [printed] = [each.text for each in outputs["test"] if each.output_type == "stream"]
    assert float(re.match(r"[\d.]+(?=% of 450 held-out)", printed)[0]) >= 95

    [saved] = outputs["train"]
    assert not any("widget" in kind for kind in saved.data)
    assert "<script" not in saved.data["text/html"]
    assert ("cuda:0 → cuda:1" in saved.data["text/html"]) == (gpus == 2)
    assert any("image/svg+xml" in each.data for each in outputs["graph"])
    assert "no findings" in outputs["findings"][0].data["text/plain"]
    assert not [each for cell in outputs.values() for each in cell if each.get("name") == "stderr"]
