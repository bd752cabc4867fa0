"""Which kind of GPU the device suite runs on in this process, and how to run it on another."""

import os
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
BACKEND = os.environ.get("DEVICE_SUITE", "simulated")

if BACKEND not in ("simulated", "stand-in", "real"):
    raise ValueError(f"DEVICE_SUITE must be simulated, stand-in or real, not {BACKEND!r}")


def run_suite(backend, *arguments, environment=None, capture=True, timeout=None):
    """Run pytest in a child process, since a process keeps the driver that it loads first."""
    inherited = {name: value for name, value in os.environ.items() if "PYTEST_XDIST" not in name}
    inherited.pop("TENSORLAB_SIMULATE", None)
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *map(str, arguments)],
        cwd=FOLDER.parents[1],
        env={**inherited, "DEVICE_SUITE": backend, **(environment or {})},
        stdout=subprocess.PIPE if capture else None,
        stderr=subprocess.STDOUT if capture else None,
        text=True,
        timeout=timeout,
    )
