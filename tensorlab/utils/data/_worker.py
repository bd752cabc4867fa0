"""What runs in a loader's worker process."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import random
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from tensorlab._backends.cpu.threads import set_num_threads
from tensorlab._ops.random import manual_seed
from tensorlab.utils.data import _wire
from tensorlab.utils.data._fetching import Recipe, start_epoch


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a worker, its `id`, `num_workers`, `seed` and copy of the `dataset`; elsewhere None."""
    return _info


class _Verbatim(str):
    def __repr__(self) -> str:  # KeyError shows its message's repr, which would be one long line.
        return str(self)


class Failure:
    """An exception, as text and a type, since its own arguments may not survive pickling."""

    def __init__(self, error: Exception, worker: int) -> None:
        self.kind = pickle.dumps(RuntimeError)
        if not isinstance(error, StopIteration):  # That would end the user's loop in silence.
            with suppress(pickle.PicklingError, AttributeError):
                self.kind = pickle.dumps(type(error))
        self.message = (
            f"Caught {type(error).__name__} in DataLoader worker process {worker}.\n"
            f"Original {''.join(traceback.format_exception(error))}"
        )

    def error(self) -> Exception:
        try:
            return pickle.loads(self.kind)(_Verbatim(self.message))
        except Exception:
            return RuntimeError(self.message)


def _seed(base: int, worker: int) -> None:
    random.seed(base + worker)
    manual_seed(base + worker)
    entropy = [worker, base & 0xFFFFFFFF, base >> 32, 0]
    np.random.seed(np.random.SeedSequence(entropy).generate_state(4))


def _listen(connection: Connection, tasks: SimpleQueue[Any], stop: threading.Event) -> None:
    """Take tasks as they come, so that the loader never waits to give one."""
    parent: Any = multiprocessing.parent_process()
    try:
        while connection in wait([connection, parent.sentinel]):
            tasks.put(task := connection.recv_bytes())
            if not task:
                stop.set()
                return
    except (EOFError, OSError):
        pass
    os._exit(1)  # The loader's process is gone.


def _reply(connection: Connection, replies: SimpleQueue[Any]) -> None:
    try:
        while True:
            _wire.send(connection, *replies.get())
    except OSError:
        os._exit(1)


def serve(
    connection: Connection,
    recipe: Recipe,
    worker: int,
    count: int,
    base_seed: int,
    initialise: Callable[[int], None] | None,
    forked: bool,
) -> None:
    """Answer each task, an epoch and what the sampler gave, with a batch or a `Failure`."""
    global _info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the loader's to handle.
    tasks: SimpleQueue[bytes] = SimpleQueue()
    replies: SimpleQueue[Any] = SimpleQueue()
    stop = threading.Event()
    threading.Thread(target=_listen, args=(connection, tasks, stop), daemon=True).start()
    threading.Thread(target=_reply, args=(connection, replies), daemon=True).start()
    set_num_threads(1)
    _seed(base_seed, worker)
    _info = WorkerInfo(worker, count, base_seed + worker, recipe.dataset)
    current = None
    while (task := tasks.get()) and not stop.is_set():
        epoch, indices = pickle.loads(task)
        try:
            if initialise is not None:
                initialise(worker)
                initialise = None
            if epoch != current:
                fetch, current = start_epoch(recipe), epoch
            parcel = _wire.pack(fetch(indices), forked)
        except Exception as error:
            parcel = _wire.pack(Failure(error, worker), forked)
        replies.put((epoch, parcel))
