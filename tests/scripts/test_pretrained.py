"""Runs the cells of `notebooks/pretrained.ipynb` under both libraries."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import tensorlab
from tests.support.oracle import values_of

CHECKOUT = Path(__file__).parents[2]
NOTEBOOK = CHECKOUT / "notebooks" / "pretrained.ipynb"
CELLS = {cell["id"]: "".join(cell["source"]) for cell in json.loads(NOTEBOOK.read_text())["cells"]}
FILES = {
    "gpt": ("distilbert/distilgpt2", "model.safetensors", "tokenizer.json"),
    "resnet": ("timm/resnet18.a1_in1k", "model.safetensors"),
}


def download(model):
    hub = pytest.importorskip("huggingface_hub")
    repository, *files = FILES[model]
    try:
        for file in files:
            hub.hf_hub_download(repository, file)
    except Exception as error:  # Each way of being offline has an exception of its own.
        pytest.skip(f"{repository} cannot be downloaded: {type(error).__name__}")


def run_cells(lib, cells, model):
    names = {"torch": lib, "nn": lib.nn, "F": lib.nn.functional, "device": "cpu"}
    for cell in cells:
        exec(CELLS[cell], names)
    losses = [float(each) for each in names[f"{model}_losses"]]
    results = values_of(names[f"{model}_logits"]), losses, names.get("generated")
    names.clear()  # The classes refer back to it, which would keep the weights until a collection.
    return results


@pytest.mark.parametrize(
    ("model", "cells"),
    [
        ("gpt", ["gpt", "gpt-weights", "generate", "gpt-tune"]),
        ("resnet", ["resnet", "resnet-weights", "resnet-tune"]),
    ],
)
def test_logits_tokens_and_losses_are_pytorchs(model, cells):
    download(model)
    ours, theirs = (run_cells(lib, cells, model) for lib in (tensorlab, torch))
    print(f"logits differ by {abs(ours[0] - theirs[0]).max():.1e} at most")
    np.testing.assert_allclose(ours[0], theirs[0], rtol=0, atol=1e-3)
    # Rounding can put a ReLU on its other side, and the next steps then differ a little.
    assert ours[1] == pytest.approx(theirs[1], rel=2e-3 if model == "resnet" else 1e-4)
    assert ours[2] == theirs[2]
    # Weights in the wrong places would agree too, but would not predict English or learn.
    assert ours[1][-1] < ours[1][0] < 6  # Guessing among the tokens would give 10.8.


@pytest.mark.full
def test_the_notebook_runs_under_the_lab(tmp_path, monkeypatch):
    import nbclient
    import nbformat

    for model in FILES:
        download(model)
    monkeypatch.setenv("TENSORLAB_SIMULATE", "1")
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, store_widget_state=False)
    assert "no findings" in notebook.cells[-1].outputs[0].data["text/plain"]
