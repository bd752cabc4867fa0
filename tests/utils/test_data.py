import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
import torch

import tensorlab
from tensorlab.utils import data
from tests.support.oracle import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
Pair = namedtuple("Pair", "left right")


def agree(run):
    results = []
    for lib in (tensorlab, torch):
        lib.manual_seed(3)
        results.append([run(lib, lib.utils.data), lib.rand(2)])
    assert_same(*results)


class Items:
    def __init__(self, item, size=10):
        self.item, self.size = item, size

    def __getitem__(self, index):
        return self.item(index)

    def __len__(self):
        return self.size


SAMPLERS = [
    lambda d, g: d.RandomSampler(range(9), generator=g),
    lambda d, g: d.RandomSampler(range(9), num_samples=22, generator=g),
    lambda d, g: d.RandomSampler(range(9), True, 70, g),
    lambda d, g: d.SubsetRandomSampler([3, 5, 8, 13], g),
    lambda d, g: d.WeightedRandomSampler([0.1, 3, 1, 0, 2], 12, generator=g),
    lambda d, g: d.WeightedRandomSampler([0.1, 3, 1, 4, 2], 3, False, g),
    lambda d, g: d.BatchSampler(d.RandomSampler(range(9), generator=g), 4, True),
    lambda d, g: d.BatchSampler(d.SequentialSampler(range(9)), 4, False),
    lambda d, g: d.DistributedSampler(range(10), 4, 3, seed=5),
    lambda d, g: d.DistributedSampler(range(10), 4, 1, drop_last=True),
    lambda d, g: d.DistributedSampler(range(2), 5, 4, shuffle=False),
]


@pytest.mark.parametrize("own_generator", [False, True])
@pytest.mark.parametrize("make", SAMPLERS)
def test_samplers_draw_as_pytorchs(make, own_generator):
    def run(lib, d):
        sampler = make(d, lib.Generator().manual_seed(1) if own_generator else None)
        first = list(sampler)
        getattr(sampler, "set_epoch", abs)(1)
        return len(sampler), first, list(sampler)

    agree(run)


@pytest.mark.parametrize("lengths", [[7, 4], [0.5, 0.3, 0.2]])
def test_split_and_joined_datasets(lengths):
    def run(lib, d):
        parts = d.random_split(d.TensorDataset(lib.randn(11, 2), lib.arange(11)), lengths)
        joined = d.StackDataset(parts[0] + parts[1], range(len(parts[0]) + len(parts[1])))
        loaders = [d.DataLoader(each, 3, shuffle=True) for each in (*parts, joined)]
        return [(len(each), list(each)) for each in loaders], joined[-1]

    agree(run)


def test_collation_keeps_structure_and_picks_pytorchs_dtypes():
    def run(lib, d):
        def item(i):
            numbers = (i, i / 2, i > 1, np.float32(i), np.full((2, 1), i, np.int16))
            return OrderedDict(a=numbers, b=Pair(lib.ones(2) * i, f"n{i}"), c=[[i], b"x"])

        results = d.default_collate([item(i) for i in range(3)]), d.default_convert(item(1))
        kinds = [type(part).__name__ for each in results for part in (each, *each.values())]
        return kinds, [list(each.values()) for each in results]

    agree(run)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": None},
        {"num_workers": 2, "batch_size": 3},
        {"num_workers": 3, "batch_size": 2, "persistent_workers": True, "drop_last": True},
    ],
)
def test_loaders_give_pytorchs_batches_and_seed_workers_alike(options):
    def run(lib, d):
        random.seed(0)
        np.random.seed(0)
        items = Items(lambda i: (i, lib.rand(2), np.random.rand(), random.random()))
        loader = d.DataLoader(items, shuffle=True, **options)
        return list(loader), list(loader)

    agree(run)


@pytest.mark.parametrize("workers", [0, 3])
def test_streams_of_uneven_length(workers):
    def run(lib, d):
        class Stream(d.IterableDataset):
            def __iter__(self):
                worker = getattr(d.get_worker_info(), "id", 4)
                return iter(range(100 * worker, 100 * worker + [5, 1, 12, 0, 7][worker]))

        return list(d.DataLoader(Stream() + Stream(), 3, num_workers=workers))

    agree(run)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_large_batches_arrive_whole_writable_and_pinned(context, gpus):
    values = tensorlab.randn(6, 50_000)
    options = {"num_workers": 1, "multiprocessing_context": context, "pin_memory": True}
    batches = list(data.DataLoader(data.TensorDataset(values, -values), 2, **options))
    assert all(part.is_pinned() for batch in batches for part in batch)
    assert tensorlab.equal(tensorlab.cat([batch[1].neg_() for batch in batches]), values)


def test_an_abandoned_epoch_does_not_reach_the_next():
    loader = data.DataLoader(range(8), num_workers=2, persistent_workers=True)
    next(iter(loader))
    assert [int(each) for each in loader] == list(range(8))


def test_out_of_order_does_not_wait_for_a_slow_item():
    released = multiprocessing.Event()
    items = Items(lambda i: i if i else int(not released.wait(30)), 4)
    batches = iter(data.DataLoader(items, num_workers=2, in_order=False))
    assert int(next(batches)) == 1
    released.set()
    assert sorted(map(int, batches)) == [0, 2, 3]


def test_an_error_comes_with_its_type_and_the_loop_can_go_on():
    batches = iter(data.DataLoader(Items(lambda i: {0: 0, 2: 2}[i], 3), num_workers=1))
    next(batches)
    with pytest.raises(KeyError, match=r"worker process 0.\nOriginal Traceback"):
        next(batches)
    assert int(next(batches)) == 2


@pytest.mark.parametrize(
    ("item", "options", "message"),
    [
        (lambda i: os.kill(os.getpid(), signal.SIGKILL), {}, "exited unexpectedly, killed"),
        (lambda i: sys.exit(3) if i % 2 else time.sleep(60), {}, "exit code 3"),
        (lambda i: time.sleep(60), {"timeout": 0.2}, "timed out"),
        (lambda i: next(iter(())), {}, "Caught StopIteration"),
        (lambda i: tensorlab.ones(1).cuda(), {}, "made a GPU tensor"),
        (abs, {"collate_fn": lambda batch: (each for each in batch)}, "pickle"),
        (abs, {"worker_init_fn": len}, "has no len"),
    ],
)
def test_a_failing_worker_is_reported(item, options, message, gpus):
    with pytest.raises((RuntimeError, TypeError), match=message):
        list(data.DataLoader(Items(item), num_workers=2, **options))


def test_workers_end_with_their_iterator():
    batches = iter(data.DataLoader(Items(lambda i: os.getpid()), num_workers=1))
    pid = int(next(batches))
    del batches
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_workers_end_when_their_parent_is_killed():
    script = (
        "import os, tensorlab as t; b = iter(t.utils.data.DataLoader(range(9), num_workers=2)); "
        "print(next(b), flush=True); os.kill(os.getpid(), 9)"
    )
    # The output pipe stays open for as long as any worker lives.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert done.stdout == b"tensor([0])\n"


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True, "sampler": [0]},
        {"batch_size": 0},
        {"prefetch_factor": 2},
        {"batch_sampler": [[0]], "batch_size": 2},
        {"num_workers": -1},
    ],
)
def test_contradictory_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        data.DataLoader(range(3), **options)
