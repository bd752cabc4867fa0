"""How much the lab slows one training step of a small GPT on real PyTorch.

Run `python -m tests.benchmarks.torch_overhead`. The tools take turns, on one thread, and the
figures are medians of CPU time. The second adds a share of the time that the tool takes to close,
which is when the profiler puts its events together.
"""

import argparse
from contextlib import nullcontext
from statistics import median
from time import process_time

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tensorlab import lab
from tensorlab.lab.sources import source_named
from tests.benchmarks.workloads import WORKLOADS

STEPS = 5


class Idle(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


TOOLS = {
    "nothing": nullcontext,
    "an idle dispatch mode": Idle,
    "watching": lambda: lab.record("torch"),
    "torch.profiler": lambda: torch.profiler.profile(
        record_shapes=True, profile_memory=True, with_stack=True
    ),
    "simulating": lambda: source_named("torch").simulate(1),
    "simulating and watching": lambda: lab.record("torch", simulate=1),
}


def seconds_of(tool, workload):
    """Those of a step, without and with its share of closing."""
    times = []
    with TOOLS[tool]():
        with torch.device("cuda") if "simulating" in tool else nullcontext():
            step = workload(torch, 1)
        for _ in range(STEPS):
            started = process_time()
            step()
            times.append(process_time() - started)
        started = process_time()
    typical = median(times[1:])
    return typical, typical + (process_time() - started) / STEPS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="gpt", choices=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    rounds = [
        {tool: seconds_of(tool, WORKLOADS[options.workload]) for tool in TOOLS}
        for _ in range(options.rounds)
    ]
    plain = median(each["nothing"][0] for each in rounds)
    for tool in TOOLS:
        alone, closed = (median(each[tool][at] for each in rounds) for at in (0, 1))
        print(f"{tool:24} {alone * 1000:7.1f} ms {alone / plain:5.2f}x {closed / plain:5.2f}x")


if __name__ == "__main__":
    main()
