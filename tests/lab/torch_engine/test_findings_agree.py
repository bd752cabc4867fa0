"""The programs that test the findings on our engine give the same kinds and lines on PyTorch."""

from contextlib import nullcontext

import pytest
import torch

from tensorlab import lab
from tests.support.correct_programs import CORRECT
from tests.support.mistakes import MISTAKES

pytestmark = pytest.mark.filterwarnings("ignore:Using a target size", "ignore:Converting a tensor")
each_mistake = pytest.mark.parametrize("mistake", MISTAKES, ids=lambda m: m.program.__name__)


def summary_of(program, *args, raises=False):
    with (
        lab.record("torch", "2xT4:64MiB", check_values=True) as run,
        pytest.raises(RuntimeError) if raises else nullcontext() as raised,
    ):
        program(torch, *args)
    assert run.summary()["notes"] == []
    return run.summary()["findings"], str(raised.value) if raises else ""


@each_mistake
def test_a_mistake_is_found_on_its_line(mistake):
    findings, error = summary_of(mistake.program, False, raises=mistake.raises)
    assert {each["kind"] for each in findings} - {"device-mismatch"} <= {mistake.kind}
    (finding,) = [each for each in findings if each["kind"] == mistake.kind]
    assert finding["file"] == mistake.program.__code__.co_filename
    assert finding["line"] == mistake.line
    assert mistake.mentions in finding["message"] + finding["fix"]
    assert not mistake.raises or finding["message"] in error


@each_mistake
def test_its_fixed_twin_gets_no_finding(mistake):
    assert summary_of(mistake.program, True)[0] == []


@pytest.mark.parametrize("program", CORRECT, ids=lambda program: program.__name__)
def test_a_correct_program_gets_no_finding(program):
    assert summary_of(program)[0] == []
