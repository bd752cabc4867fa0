"""What recording costs: CPU time added to an op, and memory after ten million events.

python tests/benchmarks/recording_cost.py [--events N]
"""

import argparse
import resource
import sys
import time

import tensorlab as torch
from tensorlab import lab

OPS = 2000
ROUNDS = 15


def chain(x):
    for _ in range(OPS):
        x = x * 0.999
    return x


def with_backward(x):
    chain(x).sum().backward()


def microseconds(work, x):
    started = time.process_time()
    work(x)
    return (time.process_time() - started) / OPS * 1e6


def time_ops():
    print(f"{'µs of CPU time an op':44} lab off  lab on   added")
    for name, work, options, kernels in (
        ("CPU", chain, {}, 1),
        ("CPU, building a graph", chain, {"requires_grad": True}, 1),
        ("CPU, forward and backward", with_backward, {"requires_grad": True}, 2),
        ("simulated GPU", chain, {"device": "cuda"}, 1),
    ):
        x, off, on = torch.ones(8, **options), [], []
        for _ in range(ROUNDS):
            off.append(microseconds(work, x) / kernels)
            with lab.record():
                work(x)
                on.append(microseconds(work, x) / kernels)
        print(f"{name:44} {min(off):7.2f} {min(on):7.2f} {min(on) - min(off):7.2f}")


def resident_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure_memory(wanted):
    """One round in ten is on the GPU, which is slower to simulate and fills the same rings."""
    inputs = [torch.ones(8, device=device, requires_grad=True) for device in ["cuda"] + ["cpu"] * 9]
    with_backward(inputs[0])
    before, rounds = resident_megabytes(), 0
    with lab.record() as run:
        while True:
            with_backward(inputs[rounds % len(inputs)])
            rounds += 1
            with run._reading() as state:
                if (events := state.events) >= wanted:
                    break
    counted = sum(row["count"] for row in run.summary()["kernels"] if row["op"] == "mul")
    print(
        f"after {events:,} events the process has grown by {resident_megabytes() - before:.0f} MB"
    )
    print(f"mul kernels: {counted:,} counted, {2 * OPS * rounds:,} run")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    with torch.cuda.simulate(1):
        if events := parser.parse_args().events:
            measure_memory(events)
        time_ops()
