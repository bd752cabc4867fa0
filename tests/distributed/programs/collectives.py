"""Each collective against its definition: every rank can work out what all the others hold."""

import copy
import os
import sys

import torch
import torch.distributed as dist
from torch.testing import assert_close

dist.init_process_group(sys.argv[1])
rank, size = dist.get_rank(), dist.get_world_size()
assert [rank, rank, size] == [
    int(os.environ[name]) for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE")
]
device = f"cuda:{rank}" if sys.argv[1] == "nccl" else "cpu"
Op = dist.ReduceOp


def held_by(who, dtype=torch.float32):
    """Not contiguous, so that it has to be staged."""
    return (torch.arange(6, device=device).view(2, 3) % 4 + who).to(dtype).t()


def of_all(dtype=torch.float32):
    return torch.stack([held_by(who, dtype) for who in range(size)])


def finish(work):
    assert work is None or (work.wait() and work.is_completed())


for async_op in (False, True):
    for op, dtype, fold in [
        (Op.SUM, torch.float32, torch.sum),
        (Op.SUM, torch.bfloat16, torch.sum),
        (Op.SUM, torch.complex64, torch.sum),
        (Op.AVG, torch.float64, torch.mean),
        (Op.PRODUCT, torch.int64, torch.prod),
        (Op.MIN, torch.bool, torch.amin),
        (Op.MAX, torch.int32, torch.amax),
    ]:
        for own in (held_by(rank, dtype), held_by(rank, dtype).contiguous()):
            finish(dist.all_reduce(own, op, async_op=async_op))
            assert_close(own, fold(of_all(dtype), 0))

    own = held_by(rank)
    finish(dist.reduce(own, 1, async_op=async_op))
    assert_close(own, of_all().sum(0) if rank == 1 else held_by(rank))

    own = held_by(rank, torch.bfloat16)
    finish(dist.broadcast(own, size - 1, async_op=async_op))
    assert_close(own, held_by(size - 1, torch.bfloat16))

    parts, whole = list(of_all() * 0), (of_all() * 0).flatten(0, 1)
    finish(dist.all_gather(parts, held_by(rank), async_op=async_op))
    finish(dist.all_gather_into_tensor(whole, held_by(rank), async_op=async_op))
    assert_close([torch.stack(parts), whole], [of_all(), of_all().flatten(0, 1)])

    parts = list(of_all() * 0) if rank == 1 else None
    finish(dist.gather(held_by(rank), parts, 1, async_op=async_op))
    assert_close(parts, list(of_all()) if rank == 1 else None)
    own = held_by(9)
    finish(dist.scatter(own, parts, 1, async_op=async_op))
    assert_close(own, held_by(rank))

    finish(dist.reduce_scatter(own, list(of_all() * (rank + 1)), async_op=async_op))
    assert_close(own, held_by(rank) * sum(range(size + 1)))
    finish(dist.barrier(async_op=async_op))

own = held_by(9)
sending = dist.isend(held_by(rank), (rank + 1) % size, tag=5)
assert dist.recv(own, tag=5) == (rank - 1) % size
sending.wait()
assert_close(own, held_by((rank - 1) % size))

gathered, shared, mine = [None] * size, [{"from": rank}], [None]
dist.all_gather_object(gathered, "x" * rank)
dist.broadcast_object_list(shared, 1)
dist.scatter_object_list(mine, gathered[::-1], 0)
assert (gathered[-1], shared, mine) == ("x" * (size - 1), [{"from": 1}], ["x" * (size - 1 - rank)])
dist.gather_object(rank, gathered if rank == 0 else None)
assert rank or gathered == list(range(size))


@torch.compile
def read_then_reduce(own):
    early = own * 2 + 1
    dist.all_reduce(own)
    return early


assert_close(read_then_reduce(held_by(rank).float()), held_by(rank).float() * 2 + 1)

layer = torch.nn.Linear(1, 1, device=own.device)
twin = copy.deepcopy(torch.nn.parallel.DistributedDataParallel(layer))
twin(torch.full((1,), float(rank), device=own.device)).backward()
assert twin.module.weight.grad.item() == (size - 1) / 2

upper = dist.new_group(range(1, size))
own = held_by(rank)
dist.all_reduce(own, group=upper)
assert_close(own, of_all()[1:].sum(0) if rank else held_by(0))
assert dist.get_rank(upper) == rank - 1
dist.destroy_process_group()
print(f"rank {rank} agrees\n", end="")
