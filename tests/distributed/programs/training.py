"""An ordinary torchrun script. With no WORLD_SIZE, it is one process on the whole batch."""

import contextlib
import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.data.distributed import DistributedSampler


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 16), nn.LayerNorm(16), nn.Tanh(), nn.Linear(16, 3))
        self.rare, self.idle = nn.Linear(6, 3), nn.Linear(1, 1)
        self.register_buffer("offset", torch.randn(3))

    def forward(self, x):
        out, marked = self.body(x) + self.offset, x[:, :1] > 5
        return out + marked * self.rare(x) if marked.any() else out


def train(device="cpu", rank=0, size=1):
    torch.manual_seed(0)
    inputs, targets = torch.randn(64, 6), torch.randint(3, (64,))
    inputs[1::32, 0] = 6  # Only one rank, and only in some steps, uses `rare`.
    torch.manual_seed(rank)
    net = model = Net().to(device)
    if size > 1:
        model = DistributedDataParallel(net, find_unused_parameters=True, bucket_cap_mb=1e-4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)
    data = TensorDataset(inputs, targets)
    sampler = DistributedSampler(data, size, rank, shuffle=False)
    for index, (x, y) in enumerate([*DataLoader(data, 8 // size, sampler=sampler)] * 2):
        with model.no_sync() if size > 1 and index % 2 == 0 else contextlib.nullcontext():
            nn.functional.cross_entropy(model(x.to(device)), y.to(device)).backward()
        if index % 2:
            optimizer.step()
            optimizer.zero_grad()
    return net.state_dict()


if __name__ == "__main__":
    dist.init_process_group(sys.argv[1])
    local = int(os.environ["LOCAL_RANK"])
    weights = train(local if sys.argv[1] == "nccl" else "cpu", local, dist.get_world_size())
    torch.save(weights, os.path.join(sys.argv[2], f"{dist.get_rank()}.pt"))
    dist.destroy_process_group()
