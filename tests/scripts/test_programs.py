"""Scripts written for PyTorch print the same numbers under `tensorlab run`."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PROGRAMS = sorted(path.stem for path in (HERE / "programs").glob("*.py"))
NUMBER = re.compile(r"-?\d+\.\d+")


def python(*arguments, cards=""):
    environment = {**os.environ, "PYTHONPATH": str(HERE.parents[1]), "CUDA_VISIBLE_DEVICES": cards}
    line = [sys.executable, *map(str, arguments)]
    done = subprocess.run(line, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def under_tensorlab(name, gpus, folder):
    summary = folder / "summary.json"
    options = ["--simulate", gpus, "--json", summary]
    script, cards = HERE / "programs" / f"{name}.py", ",".join(map(str, range(gpus)))
    printed = python("-m", "tensorlab", "run", *options, script, cards=cards)
    return printed, json.loads(summary.read_text())


def alarms(summary):
    return [each for each in summary["findings"] if each["severity"] in ("error", "warning")]


def under_pytorch(name, capsys, monkeypatch):
    path = HERE / "programs" / f"{name}.py"
    if name == "workers":  # Spawned processes need it to be the main script.
        return python(path)
    import torch  # In this process, since importing it takes longer than any of the scripts.

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
    monkeypatch.setattr(torch, "set_float32_matmul_precision", lambda precision: None)
    with torch.backends.cudnn.flags():
        runpy.run_path(str(path), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_same_numbers_are_printed(name, tmp_path, capsys, monkeypatch):
    ours, summary = under_tensorlab(name, 0, tmp_path)
    theirs = under_pytorch(name, capsys, monkeypatch)
    assert NUMBER.sub("#", ours) == NUMBER.sub("#", theirs)
    got, want = ([float(each) for each in NUMBER.findall(text)] for text in (ours, theirs))
    assert want and got == pytest.approx(want, rel=1e-4, abs=2e-5)
    assert alarms(summary) == []


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.full] * (name not in ("cnn", "resume")))
        for name in PROGRAMS
        if name != "workers"
    ],
)
def test_they_run_on_a_simulated_gpu_with_no_false_alarm(name, tmp_path):
    printed, summary = under_tensorlab(name, 2, tmp_path)
    assert "nan" not in printed and summary["devices"]["cuda:0"]["peak_allocated"] > 0
    assert alarms(summary) == []
