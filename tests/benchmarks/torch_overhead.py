"""How much the lab slows one training step of a small GPT on real PyTorch.

Run `python -m tests.benchmarks.torch_overhead`. The tools take turns, and each is charged the
median CPU time of its steps on one thread.
"""

import argparse
import statistics
import time
from contextlib import nullcontext

import torch

from tensorlab import lab
from tensorlab.lab.sources import source_named
from tests.benchmarks.workloads import WORKLOADS

TOOLS = {
    "nothing": nullcontext,
    "watching": lambda: lab.record("torch"),
    "torch.profiler": lambda: torch.profiler.profile(
        record_shapes=True, profile_memory=True, with_stack=True
    ),
    "simulating": lambda: source_named("torch").simulate(1),
    "simulating and watching": lambda: lab.record("torch", simulate=1),
}


def seconds_of(tool, workload, steps):
    with TOOLS[tool]():
        with torch.device("cuda") if "simulating" in tool else nullcontext():
            step = workload(torch, 1)
        step()
        times = []
        for _ in range(steps):
            started = time.process_time()
            step()
            times.append(time.process_time() - started)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="gpt", choices=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    times = {tool: [] for tool in TOOLS}
    for _ in range(options.rounds):
        for tool in TOOLS:
            times[tool] += seconds_of(tool, WORKLOADS[options.workload], steps=6)
    plain = statistics.median(times["nothing"])
    for tool, each in times.items():
        median = statistics.median(each)
        print(f"{tool:24} {median * 1000:7.1f} ms {median / plain:5.2f}x")


if __name__ == "__main__":
    main()
