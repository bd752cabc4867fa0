import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("times", [1, pytest.param(30, marks=pytest.mark.full)])
@pytest.mark.parametrize("subject", ["checkpoints", "recordings", "settings"])
def test_damaged_input_gets_a_clear_error_or_works(tmp_path, subject, times):
    """In a process of its own, which is capped, and whose crash is only a failure."""
    command = [sys.executable, "-m", "tests.reliability.mutating", subject, str(times), tmp_path]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600 * times
    )
    assert done.returncode == 0, done.stdout + done.stderr
    worked, refused = map(int, done.stdout.split())
    assert worked > 10 and refused > 100
