"""How much more two one-thread ranks train than one, beside PyTorch's DDP over gloo.

Each rank takes AdamW steps of a 4-block GPT on 12 sequences of 64 tokens. Run it on an idle
machine with at least two cores: python -m tests.benchmarks.ranks
"""

import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WIDTH, HEADS, BLOCKS, TOKENS, BATCH, LENGTH = 128, 4, 4, 65, 12, 64


def gpt(torch):
    nn = torch.nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
            self.merge = nn.Linear(WIDTH, WIDTH)
            widen, narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
            self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), widen, nn.GELU(), narrow)

        def forward(self, x):
            heads = self.project(x).unflatten(-1, (3 * HEADS, -1)).transpose(1, 2).chunk(3, 1)
            attended = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
            x = x + self.merge(attended.transpose(1, 2).flatten(2))
            return x + self.mlp(x)

    blocks = (Block() for _ in range(BLOCKS))
    ends = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, TOKENS)
    return nn.Sequential(nn.Embedding(TOKENS, WIDTH), *blocks, *ends)


def run_rank(library, count, meeting_place):
    torch = importlib.import_module(library)
    model, rank = gpt(torch), int(os.environ.get("PMI_RANK", 0))
    if count > 1:
        torch.distributed.init_process_group("gloo", meeting_place, world_size=count, rank=rank)
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    tokens, times = torch.randint(TOKENS, (BATCH, LENGTH + 1)), []
    for _ in range(45):
        start = time.perf_counter()
        optimizer.zero_grad()
        logits = model(tokens[:, :-1]).flatten(0, 1)
        torch.nn.functional.cross_entropy(logits, tokens[:, 1:].flatten()).backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
    if count > 1:
        torch.distributed.destroy_process_group()
    if rank == 0:
        print(statistics.median(times[5:]))


def seconds_per_step(library, count):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback}
    with tempfile.TemporaryDirectory() as folder:
        start = [Path(sys.executable).with_name("mpiexec"), "-n", str(count), sys.executable]
        rank = ["-m", __spec__.name, library, str(count), Path(folder, "meet").as_uri()]
        return float(subprocess.check_output([*start, *rank], env=environment))


def main():
    for library in ("tensorlab", "torch"):
        one, two = (min(seconds_per_step(library, count) for _ in range(3)) for count in (1, 2))
        print(
            f"{library:10} one rank {one * 1e3:6.1f} ms, two ranks {two * 1e3:6.1f} ms a step: "
            f"{2 * one / two:.2f} times the sequences a second"
        )


if __name__ == "__main__":
    run_rank(sys.argv[1], int(sys.argv[2]), sys.argv[3]) if sys.argv[1:] else main()
