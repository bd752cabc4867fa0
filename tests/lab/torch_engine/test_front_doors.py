"""The command line and the pytest plugin, with real PyTorch as the engine."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[3]
SCRIPT = """
import torch
model = torch.nn.Linear(1024, 1024, bias=False).cuda(1)
optimizer = torch.optim.Adam(model.parameters())
for _ in range(3):
    optimizer.zero_grad()
    loss = model(torch.ones(2, 1024, device=1)).sum()
    loss.backward()
    optimizer.step()
    print(type(loss).__module__, loss.device, loss.item())
"""
SUITE = """
import pytest, torch

@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.tensorlab(max_memory="1MiB")
@pytest.mark.parametrize("size", [10, 10**6])
def test_budget(size):
    torch.ones(size, device="cuda:1")
"""
MISTAKEN = """
import pytest, torch

@pytest.mark.tensorlab(max_memory="1MiB")
def test_with_no_engine():
    torch.ones(1)

@pytest.mark.tensorlab(engine="torch", simulate="no such card")
@pytest.mark.parametrize("size", [1, 2])
def test_with_a_bad_card(size):
    torch.ones(size)
"""
PLUGIN = "-p", "no:tensorlab", "-p", "tensorlab._pytest_plugin"


def python(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("command", ["run", pytest.param("plan", marks=pytest.mark.full)])
def test_a_script(command, tmp_path):
    script, summary = tmp_path / "train.py", tmp_path / "summary.json"
    script.write_text(SCRIPT)
    options = "--engine", "torch", "--simulate", 2, "--json", summary
    done = python("tensorlab", command, *options, script)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("torch cuda:1 ")
    peak = json.loads(summary.read_text())["devices"]["cuda:1"]["peak_allocated"]
    assert peak == pytest.approx(5 * 2**22, rel=0.01)  # Weights, gradient, two moments, a root.


@pytest.mark.full
def test_a_suite_with_a_memory_budget(tmp_path):
    (suite := tmp_path / "test_suite.py").write_text(SUITE)
    done = python("pytest", *PLUGIN, "--tensorlab-engine=torch", "--tensorlab-simulate=2", suite)
    assert "1 failed, 1 passed" in done.stdout, done.stdout + done.stderr


@pytest.mark.full
def test_mistaken_markers_are_explained(tmp_path):
    (suite := tmp_path / "test_suite.py").write_text(MISTAKEN)
    said = python("pytest", *PLUGIN, suite).stdout
    assert "uses PyTorch, which is not watched" in said and "2 errors" in said
    assert "AssertionError" not in said
