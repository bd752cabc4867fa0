"""Files as other editors and systems save them, in folders as people name them."""

import json
import subprocess
import sys

import pytest

import tensorlab as torch
from tensorlab import lab

SCRIPT = """\
# {}
import torch
café = torch.ones(2).cuda()
print(ascii("é"), café.sum().item())
"""


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "my runs, 实验 №1").mkdir()
    return path


@pytest.mark.parametrize(
    ("first_line", "encoding", "newline"),
    [("Notepad", "utf-8-sig", "\r\n"), ("coding: latin-1", "latin-1", "\n")],
)
def test_a_script_runs_however_it_was_saved(folder, first_line, encoding, newline):
    script, summary, saved = folder / "обучение 1.py", folder / "итог.json", folder / "記録 1"
    script.write_text(SCRIPT.format(first_line), encoding, newline=newline)
    options = ["--simulate", "1", "--json", summary, "--save", saved]
    done = subprocess.run(
        [sys.executable, "-m", "tensorlab", "run", *options, script], capture_output=True
    )
    assert done.stdout.split() == [rb"'\xe9'", b"2.0"], done.stderr
    for each in (json.loads(summary.read_bytes()), lab.load(saved).summary()):
        assert [tensor["name"] for tensor in each["tensors"]] == ["café"]
        assert {(row["file"], row["line"]) for row in each["transfers"]} == {
            (str(script), 3),
            (str(script), 4),
        }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("as_given", [str, lambda path: path])
def test_a_gpu_profile_is_read_however_it_was_saved(folder, encoding, as_given):
    path = folder / "моя карта.json"
    path.write_text('{\n"version": 1,\n"base": "T4", "name": "Ñ"}\n', encoding, newline="\r\n")
    with torch.cuda.simulate(as_given(path)):
        assert torch.cuda.get_device_name().startswith("Ñ")


@pytest.mark.parametrize("name", ["模型 1.pt", "模型 1.safetensors"])
def test_a_checkpoint_goes_to_any_path(folder, name):
    torch.save({"вес": torch.arange(3)}, folder / name)
    assert torch.load(str(folder / name))["вес"].tolist() == [0, 1, 2]
