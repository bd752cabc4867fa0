"""`make gpu-check` says truthfully how each stage ended."""

import subprocess

import pytest

from tensorlab._backends.cuda import probe
from tests.devices import gpu_check


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.delenv("TENSORLAB_SIMULATE", raising=False)


def test_with_no_gpu_it_fails_and_says_why(monkeypatch, capsys):
    monkeypatch.setattr(probe, "probe", lambda: probe.Probe(0, "no driver", "Install one."))
    assert gpu_check.main([]) == 1
    assert "no driver" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("endings", "status", "line"),
    [
        ([0, 0, 0, 0], 0, "exhaustive tests: passed"),
        ([0, 0, 0, None], 0, "exhaustive tests: ran out of time"),
        ([0, 0, 0, 1], 1, "exhaustive tests: FAILED"),
        ([0, 1, 0, 0], 1, "device tests: FAILED"),
        ([0, 0, None, None], 1, "benchmarks: ran out of time"),
    ],
)
def test_only_the_exhaustive_tests_may_be_cut_short(monkeypatch, capsys, endings, status, line):
    remaining = iter(endings)

    def run(command, timeout, **options):
        assert timeout < 8 * 60
        if (ending := next(remaining)) is None:
            raise subprocess.TimeoutExpired(command, timeout)
        return subprocess.CompletedProcess(command, ending)

    monkeypatch.setattr(probe, "probe", lambda: probe.Probe(1))
    monkeypatch.setattr(subprocess, "run", run)
    assert gpu_check.main([]) == status
    assert line in capsys.readouterr().out
