import importlib.util
import subprocess
import sys
from pathlib import Path

from tests.support.needs import need

PROGRAMS = Path(__file__).with_name("programs")


def command(count, program, *arguments, options=()):
    need(importlib.util.find_spec("mpi4py"), "mpi4py is not installed")
    start = [sys.executable, "-m", "tensorlab", "run", "--nproc", str(count), *map(str, options)]
    return [*start, str(PROGRAMS / program), *map(str, arguments)]


def launch(*args, **kwargs):
    return subprocess.run(command(*args, **kwargs), capture_output=True, text=True, timeout=120)
