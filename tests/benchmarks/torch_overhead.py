"""How much the lab slows one training step of a small GPT on real PyTorch.

Run `python -m tests.benchmarks.torch_overhead`. Plain steps are timed right after each tool's, and
a figure is the median of those ratios. The second adds a share of the time that the tool takes to
close, which is when the profiler puts its events together.
"""

import argparse
from contextlib import nullcontext
from statistics import median
from time import perf_counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tensorlab import lab
from tensorlab.lab.sources import source_named
from tests.benchmarks.workloads import WORKLOADS


class Idle(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


TOOLS = {
    "an idle dispatch mode": Idle,
    "watching": lambda: lab.record("torch"),
    "torch.profiler": lambda: torch.profiler.profile(
        record_shapes=True, profile_memory=True, with_stack=True
    ),
    "simulating": lambda: source_named("torch").simulate(1),
    "simulating and watching": lambda: lab.record("torch", simulate=1),
}


def seconds_of(tool, workload, steps):
    """Those of one of the last steps, without and with its share of closing."""
    times = []
    with TOOLS.get(tool, nullcontext)():
        with torch.device("cuda") if "simulating" in tool else nullcontext():
            step = workload(torch, 1)
        for _ in range(steps):
            started = perf_counter()
            step()
            times.append(perf_counter() - started)
        started = perf_counter()
    typical = median(times[-4:])
    return typical, typical + (perf_counter() - started) / steps


def compare(workload, rounds, steps, tools=TOOLS):
    for tool in tools:
        pairs = []
        for _ in range(rounds):
            taken = seconds_of(tool, workload, steps)
            pairs.append((seconds_of("", workload, 5)[0], taken))
        alone, closed = (median(taken[at] / plain for plain, taken in pairs) for at in (0, 1))
        plain = median(plain for plain, _ in pairs)
        print(f"{tool:24} {alone:5.2f}x {closed:5.2f}x of {plain * 1000:5.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="gpt", choices=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--steps", type=int, default=5, help="of which the last four count")
    parser.add_argument("--threads", type=int, default=1, help="0 leaves PyTorch's default")
    options = parser.parse_args()
    if options.threads:
        torch.set_num_threads(options.threads)
    compare(WORKLOADS[options.workload], options.rounds, options.steps)


if __name__ == "__main__":
    main()
