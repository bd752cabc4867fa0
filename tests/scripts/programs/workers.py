"""Fits one regression in each of two spawned processes, and gathers the weights from a queue."""

import torch
import torch.multiprocessing as mp
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.data.distributed import DistributedSampler


def fit(rank, dataset, results, collected):
    torch.manual_seed(rank)
    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.5)
    for x, y in DataLoader(dataset, 4, sampler=DistributedSampler(dataset, 2, rank)):
        optimizer.zero_grad()
        torch.nn.functional.l1_loss(model(x), y).backward()
        optimizer.step()
    results.put((rank, model.weight.detach()))
    collected.wait(60)


if __name__ == "__main__":
    torch.manual_seed(8)
    x = torch.randn(64, 3)
    context = mp.get_context("spawn")
    results, collected = context.SimpleQueue(), context.Event()
    arguments = (TensorDataset(x, x @ torch.tensor([[1.0], [-2.0], [0.5]])), results, collected)
    running = mp.spawn(fit, arguments, nprocs=2, join=False)
    for rank, weight in sorted(results.get() for _ in range(2)):
        print(rank, *(f"{each:.5f}" for each in weight[0].tolist()))
    collected.set()
    while not running.join():
        pass
