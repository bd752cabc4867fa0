"""tensorlab beside eager PyTorch on the CPU, as Markdown tables. Run it on an idle machine.

`docs/performance.md` describes the method.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.benchmarks.workloads import CHAINS, WORKLOADS

KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def measure(*job, threads=None, environment=None):
    settings = {name: value for name, value in os.environ.items() if name not in THREAD_SETTINGS}
    if threads:
        settings |= dict.fromkeys(THREAD_SETTINGS, str(threads))
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "tests.benchmarks.measure", json.dumps(job)],
        cwd=Path(__file__).parents[2],
        env=settings | (environment or {}),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{job} failed:\n{done.stderr}")
    return {"seconds": time.perf_counter() - start} | json.loads(done.stdout.splitlines()[-1])


def race(rounds, *runners):
    """Each runner's best round. They take turns, and must agree on their results."""
    runs = [[runner() for runner in runners] for _ in range(rounds)]
    first, *others = [run["results"] for run in runs[0] if "results" in run]
    if not all(np.allclose(first, other, rtol=5e-3, atol=1e-5) for other in others):
        sys.exit(f"the libraries disagree: {first} against {others}")
    return [min(side, key=lambda run: run["seconds"]) for side in zip(*runs, strict=True)]


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    row("---", *["--:"] * (len(columns) - 1))


def ms(run, key="seconds"):
    return f"{run[key] * 1e3:.{1 if run[key] >= 0.01 else 2}f}"


def ratio(theirs, ours):
    return f"{theirs['seconds'] / ours['seconds']:.2f}×"


def eager_row(name, scale, threads, rounds):
    options = {"threads": threads}
    ours, plain, tuned = race(
        rounds,
        lambda: measure("tensorlab", "steps", name, scale, False, **options),
        lambda: measure("torch", "steps", name, scale, False, **options),
        lambda: measure(
            "torch", "steps", name, scale, True, environment=KEEP_FREED_MEMORY, **options
        ),
    )
    floor = measure("tensorlab", "floor", name, scale, **options)
    times = ms(ours), ms(plain), ms(tuned), ms(floor) if floor["seconds"] else ""
    memory = f"{ours['bytes'] / 1e6:.0f} / {plain['bytes'] / 1e6:.0f}"
    row(name, *times, ratio(plain, ours), ratio(tuned, ours), memory)


def eager(options):
    columns = "tensorlab", "PyTorch", "Tuned", "Matmuls", "vs PyTorch", "vs tuned", "Peak MB"
    for scale in options.scales:
        for threads in options.threads:
            table(f"Milliseconds a step; threads: {threads or 'all'}; size: {scale}×", "", *columns)
            for name in options.only:
                eager_row(name, scale, threads, options.rounds)


def fusion_row(name, rounds):
    def compiled():
        with tempfile.TemporaryDirectory() as empty:
            cold = {"TENSORLAB_CACHE_DIR": empty}
            return measure("tensorlab", "chain", name, True, environment=cold)

    fused, ours, theirs = race(
        rounds,
        compiled,
        lambda: measure("tensorlab", "chain", name, False),
        lambda: measure("torch", "chain", name, False, environment=KEEP_FREED_MEMORY),
    )
    row(name, ms(fused), ms(ours), ms(theirs), ratio(theirs, fused), ms(fused, "first"))


def fusion(options):
    columns = "Compiled", "Eager", "PyTorch, tuned", "Compiled vs PyTorch", "First call, cold"
    table("Milliseconds for 4,194,304 floats", "", *columns)
    for name in CHAINS:
        fusion_row(name, options.rounds)


def startup(options):
    with tempfile.TemporaryDirectory() as folder:

        def ours():
            return measure("tensorlab", "first_step", environment={"TENSORLAB_CACHE_DIR": folder})

        cold = ours()
        warm, theirs = race(options.rounds, ours, lambda: measure("torch", "first_step"))
    table("Seconds to start Python, take one step and exit", "", "Cold", "Warm", "PyTorch")
    row("mlp", *(f"{run['seconds']:.2f}" for run in (cold, warm, theirs)))


def generation(options):
    ours, theirs = race(
        options.rounds,
        lambda: measure("tensorlab", "generation"),
        lambda: measure("torch", "generation", environment=KEEP_FREED_MEMORY),
    )
    table("Milliseconds a token", "", "tensorlab", "PyTorch, tuned", "vs PyTorch")
    row("distilgpt2", ms(ours), ms(theirs), ratio(theirs, ours))


def main():
    sections = {section.__name__: section for section in (eager, fusion, startup, generation)}
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--threads", nargs="+", type=int, default=[0, 1], help="0 means all")
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10])
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    for name in options.sections:
        sections[name](options)


if __name__ == "__main__":
    main()
