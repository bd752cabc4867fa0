"""`make gpu-check`: the doctor, the benchmarks beside PyTorch, and the device tests on real GPUs.

It needs CuPy, pytest and PyTorch, installs nothing, and keeps to its time limit by cutting the
exhaustive tests short, which it says.
"""

import argparse
import os
import subprocess
import sys
import time

from tests.devices.suite import FOLDER, run_suite

TIMED_OUT = "ran out of time"


def run_module(module, *arguments, timeout):
    command = [sys.executable, "-m", module, *arguments]
    return subprocess.run(command, cwd=FOLDER.parents[1], timeout=timeout)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="make gpu-check", description=__doc__)
    parser.add_argument("--minutes", type=float, default=7.5, help="the time limit (default 7.5)")
    deadline = time.monotonic() + 60 * parser.parse_args(arguments).minutes
    os.environ.pop("TENSORLAB_SIMULATE", None)

    from tensorlab._backends.cuda.probe import probe

    if not probe().gpus:
        print(f"No real GPU to check: {probe().problem}.\n{probe().remedy}", file=sys.stderr)
        return 1

    def suite(*options):
        return lambda left: run_suite("real", FOLDER, *options, capture=False, timeout=left)

    stages = {
        "doctor": lambda left: run_module("tensorlab", "doctor", timeout=left),
        "device tests": suite(),
        "benchmarks": lambda left: run_module("tests.devices.benchmarks", timeout=left),
        "exhaustive tests": suite("--full", "-m", "full", "--maxfail=1"),
    }
    outcomes = {}
    for name, stage in stages.items():
        print(f"\n== {name}", flush=True)
        try:
            done = stage(max(deadline - time.monotonic(), 0))
            outcomes[name] = "FAILED" if done.returncode else "passed"
        except subprocess.TimeoutExpired:
            outcomes[name] = TIMED_OUT
    print("\n== summary", *(f"{name}: {outcome}" for name, outcome in outcomes.items()), sep="\n")
    *required, exhaustive = outcomes.values()
    if exhaustive == TIMED_OUT:
        print("None failed before the limit. Kernels are cached, so another run gets further.")
    return int(set(required) != {"passed"} or exhaustive == "FAILED")


if __name__ == "__main__":
    sys.exit(main())
