"""Threads, forks, the buffer cache and the kernel cache."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

import tensorlab
from tensorlab._backends.cpu import HOST
from tensorlab._backends.cpu.jit.flow import loop
from tensorlab._backends.cpu.jit.kernel import Kernel
from tests.support.kernels import normal
from tests.support.needs import need


def run(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", "import os, sys, tensorlab as t\n" + textwrap.dedent(script)],
        cwd=Path(tensorlab.__file__).parents[1],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@Kernel
def count_visits(task, visits, size):
    for at in loop(*task.share(size)):
        visits[at] = visits[at] + 1


def test_every_task_runs_once_even_with_several_callers(threads):
    def visit(seed):
        visits = np.zeros(1000, np.int64)
        for tasks in np.random.default_rng(seed).integers(1, 40, 500).tolist():
            count_visits(tasks, visits, visits.size)
        return set(visits.tolist())

    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(visit, range(4))) == [{500}] * 4


def test_results_do_not_depend_on_the_number_of_threads(threads):
    def compute():
        x = tensorlab.from_numpy(normal(16, 24, 20, 20))
        weight = tensorlab.from_numpy(normal(20, 24, 3, 3)).requires_grad_()
        rows = tensorlab.conv2d(x, weight).flatten(0, 1).flatten(1)
        loss = (tensorlab.nn.functional.layer_norm(rows, (324,)) @ rows.t()).sin().sum()
        return loss.item(), tensorlab.autograd.grad(loss, weight)[0].tolist()

    first = compute()
    tensorlab.set_num_threads(threads + 1)
    assert tensorlab.get_num_threads() == threads + 1
    assert compute() == first


@pytest.mark.parametrize("count", [0, -1, 1.5, "2"])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(RuntimeError, match="set_num_threads expects"):
        tensorlab.set_num_threads(count)


def test_threads_start_as_asked_and_again_after_a_fork():
    need(sys.platform == "linux", "threads are counted through /proc")
    script = """
        def work():
            before = len(os.listdir("/proc/self/task"))
            total = (t.ones(300_000) * 2).sum().item()
            print(total, len(os.listdir("/proc/self/task")) - before, flush=True)

        work()
        t._backends.cpu.threads._count = 3  # `set_num_threads` would start BLAS's too.
        work()
        if child := os.fork():
            os.waitpid(child, 0)
        work()
    """
    printed = run(script, OMP_NUM_THREADS=1)
    assert printed[::2] == ["600000.0"] * 4
    assert printed[1::2] == ["0", "2", "2", "0"]


def test_freed_memory_is_reused_but_only_once_nothing_can_reach_it():
    first = tensorlab.full((100_000,), 1.0) + 0
    address, exported = first.data_ptr(), first[50:].numpy()
    del first
    others = [tensorlab.zeros(100_000) + 2 for _ in range(4)]
    assert address not in [other.data_ptr() for other in others]
    assert set(exported.tolist()) == {1.0}
    address = tensorlab.empty(100_000).data_ptr()
    assert tensorlab.empty(100_000).data_ptr() == address


def test_the_users_own_arrays_keep_numpys_allocator():
    assert get_handler_name(HOST.empty((1 << 20,), np.dtype("f4"))) == "tensorlab"
    assert get_handler_name(np.empty(1 << 20)) == get_handler_name() == "default_allocator"


def test_blocks_never_overlap_as_they_come_and_go():
    rng, live = np.random.default_rng(0), {}
    HOST.empty((1 << 20,), np.dtype("u1"))
    for turn in range(600):
        size, mark = int(rng.integers(1, 300_000)), turn % 250 + 1
        block = HOST.call(np.zeros, size, np.uint8)
        assert not block.any()
        block[:] = mark
        if turn % 7 == 0:
            block.resize(int(rng.integers(1, size + 1)), refcheck=False)
        if turn % 100 == 0:
            tensorlab.cpu.empty_cache()
        old_block, old_mark = live.get(slot := int(rng.integers(25)), (block, mark))
        assert (old_block == old_mark).all()
        live[slot] = block, mark


def test_the_buffer_cache_is_bounded_and_can_be_emptied():
    need(sys.platform == "linux", "memory is read from /proc")
    script = """
        def resident():
            pages = int(open("/proc/self/statm").read().split()[1])
            return pages * os.sysconf("SC_PAGE_SIZE") >> 20

        t.empty(10 << 20).fill_(1)  # Compiling takes memory too.
        t.cpu.empty_cache()
        before = resident()
        blocks = [t.empty(10 << 20).fill_(1) for _ in range(5)]
        del blocks
        print(resident() - before)
        t.cpu.empty_cache()
        print(resident() - before)
    """
    kept, emptied = map(int, run(script, TENSORLAB_CPU_CACHE_MB=100))
    assert 70 <= kept <= 110  # Of 200.
    assert emptied <= 10


COUNT_COMPILES = """
    from tensorlab._backends.cpu.jit.linker import _Linker
    compiled, compile = [], _Linker._compile
    _Linker._compile = lambda self, source: compiled.append(source) or compile(self, source)
    t.ones(8).tanh().sum()
    print("llvmlite" in sys.modules, (t.ones(20_000) * 3)[7].item(), len(compiled))
"""


def test_kernels_load_late_and_are_kept_on_disk_and_damage_only_costs_time(tmp_path):
    loaded_early, result, cold = run(COUNT_COMPILES, TENSORLAB_CACHE_DIR=tmp_path)
    assert (loaded_early, result) == ("False", "3.0")
    files = list(tmp_path.glob("kernels/*.o"))
    assert len(files) == int(cold) > 1
    files[0].write_bytes(files[0].read_bytes()[:-9])
    assert run(COUNT_COMPILES, TENSORLAB_CACHE_DIR=tmp_path)[1:] == ["3.0", "1"]


def test_a_cache_that_cannot_be_written_is_no_obstacle(tmp_path):
    (tmp_path / "file").touch()
    assert run(COUNT_COMPILES, TENSORLAB_CACHE_DIR=tmp_path / "file")[1] == "3.0"


def test_the_tuned_path_can_be_switched_off():
    script = """
        x = t.ones(300, 300)
        print(t.compile(lambda x: (x @ x.t().contiguous()) * 2 + 1)(x).mean().item())
        print("llvmlite" in sys.modules)
    """
    assert run(script, TENSORLAB_CPU_KERNELS=0) == ["601.0", "False"]
