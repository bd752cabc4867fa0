"""Each rank normalises its uneven share of one batch, and saves what it got."""

import sys

import torch
from torch import distributed, nn


def run(rows, convert):
    torch.manual_seed(0)
    model = convert(nn.Sequential(nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3)))
    batch = torch.randn(5, 2, 4, requires_grad=True)
    result = model(batch[rows])
    result.sin().sum().backward()
    return result.detach().clone(), batch.grad[rows], model[1].running_mean, model[1].running_var


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    share = [slice(0, 2), slice(2, 5)][rank]
    torch.save(run(share, nn.SyncBatchNorm.convert_sync_batchnorm), f"{sys.argv[1]}/{rank}.pt")
    distributed.destroy_process_group()
