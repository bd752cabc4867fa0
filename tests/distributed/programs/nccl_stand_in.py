"""The NCCL engine on real CuPy. The stand-in's device memory is the host's, so MPI can move it."""

import ctypes
import sys
import types

import numpy as np
from mpi4py import MPI

from tests.support import host_cuda

host_cuda.install()
calls = []


def at(pointer, count, element):
    return np.frombuffer(
        (ctypes.c_char * (count * element.itemsize)).from_address(pointer), element
    )


class NcclCommunicator:
    def __init__(self, size, name, rank):
        assert (size, name, rank) == (MPI.COMM_WORLD.size, b"one name", MPI.COMM_WORLD.rank)
        self.ranks = MPI.COMM_WORLD.Dup()

    def allReduce(self, source, target, count, element, op, stream):
        calls.append(stream)
        self.ranks.Allreduce(at(source, count, element).copy(), at(target, count, element), op)

    def broadcast(self, source, target, count, element, root, stream):
        self.ranks.Bcast(at(target, count, element), root)

    def allGather(self, source, target, count, element, stream):
        self.ranks.Allgather(at(source, count, element), at(target, 2 * count, element))

    def reduceScatter(self, source, target, count, element, op, stream):
        self.ranks.Reduce_scatter_block(
            at(source, 2 * count, element), at(target, count, element), op
        )


import cupy  # noqa: E402

cupy.cuda.nccl = sys.modules["cupy.cuda.nccl"] = types.SimpleNamespace(
    available=True,
    get_unique_id=lambda: b"one name",
    NcclCommunicator=NcclCommunicator,
    NCCL_UINT8=np.dtype("uint8"),
    NCCL_FLOAT32=np.dtype("float32"),
    NCCL_SUM=MPI.SUM,
    NCCL_MAX=MPI.MAX,
)

import tensorlab  # noqa: E402
from tensorlab import distributed, lab  # noqa: E402

distributed.init_process_group("nccl")
rank = distributed.get_rank()
assert not tensorlab.cuda.is_simulated()


def own(count=2):
    return tensorlab.tensor([10.0 * rank + n for n in range(count)], device=rank)


summed, shared, whole, part = own(), own(), own(4), own(1)
with lab.record() as run:
    distributed.all_reduce(summed, async_op=True).wait()
    distributed.broadcast(shared, 1)
    distributed.all_gather_into_tensor(whole, shared)
    distributed.reduce_scatter_tensor(part, summed, distributed.ReduceOp.MAX)
assert (summed.tolist(), shared.tolist()) == ([10, 12], [10, 11])
assert (whole.tolist(), part.tolist()) == ([10, 11, 10, 11], [10 + 2 * rank])
assert calls != [tensorlab.cuda.current_stream(rank).cuda_stream], "it must not block our kernels"
assert run.summary()["syncs"] == [] and len(run.summary()["transfers"]) == 4

with host_cuda.runtime.busy():
    before = tensorlab.cuda.memory_allocated(rank)
    distributed.all_reduce(own(), async_op=True)
    assert tensorlab.cuda.memory_allocated(rank) > before, "NCCL may still be writing there"

if rank == 0:
    distributed.send(own(), 1)
else:
    distributed.recv(shared, 0)
    assert shared.tolist() == [0, 1]
