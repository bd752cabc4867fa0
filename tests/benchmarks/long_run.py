"""Memory over a long watched run. Usage: python tests/benchmarks/long_run.py [STEPS]"""

import resource
import sys

import tensorlab as torch
from tensorlab import lab


def main(steps):
    unit = 2**20 if sys.platform == "darwin" else 2**10
    with lab.record(simulate=1) as run:
        weight = torch.ones((), device="cuda", requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=1e-6)
        for _ in range(10):
            for _ in range(steps // 10):
                optimizer.zero_grad()
                weight.sin().backward()
                optimizer.step()
            done = run.summary()["steps"]
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
            print(f"{done:>9,} steps: peak resident memory {peak:.1f} MiB", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
