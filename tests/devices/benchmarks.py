"""Milliseconds for a training step on the first GPU, in tensorlab and in PyTorch."""

import math
import statistics
import sys
import time

import tensorlab
from tests.devices import models

WORKLOADS = {
    "cnn": (models.cnn, models.LARGE_CNN),
    "cnn, batch 512": (models.cnn, models.LARGE_CNN | {"batch": 512}),
    "gpt": (models.gpt, models.LARGE_GPT),
    "gpt, width 512, length 256": (models.gpt, models.LARGE_GPT | {"width": 512, "length": 256}),
}


def measure(torch, model, sizes, rounds):
    """The second step's loss, and the median seconds of a step in runs of five."""
    step = models.trainer(torch, *model(torch, "cuda:0", **sizes))
    step()
    loss, times = step().item(), []
    for _ in range(rounds):
        start = time.perf_counter()
        for _ in range(5):
            step()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / 5)
    return loss, statistics.median(times)


def main(workloads=WORKLOADS, rounds=7):
    import torch

    has_rival, agree = torch.cuda.is_available(), True
    print(f"{tensorlab.cuda.get_device_name(0)}, float32, AdamW; milliseconds a step")
    if not has_rival:
        print(f"PyTorch {torch.__version__} has no CUDA here, so there is nothing to compare with.")
    print(f"{'':28}{'tensorlab':>10}{'PyTorch':>10}{'vs PyTorch':>12}")
    for name, workload in workloads.items():
        loss, ours = measure(tensorlab, *workload, rounds)
        line = f"{name:28}{ours * 1e3:10.2f}"
        if has_rival:
            expected, theirs = measure(torch, *workload, rounds)
            line += f"{theirs * 1e3:10.2f}{theirs / ours:11.2f}×"
            if not math.isclose(loss, expected, rel_tol=2e-2):  # PyTorch convolves in TF32.
                line, agree = f"{line}  LOSSES DIFFER: {loss} and {expected}", False
        print(line, flush=True)
    return int(not agree)


if __name__ == "__main__":
    sys.exit(main())
