"""Dispatch keys and modes belong to one thread each. This puts ours on those that need them."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch

from tensorlab._base.sites import Site, user_site
from tensorlab.lab.sources._torch import autocast, dispatch
from tensorlab.lab.sources._torch.calls import Calls
from tensorlab.lab.sources._torch.patches import Patches
from tensorlab.lab.sources._torch.state import process, thread


class _Holds(threading.local):
    """How many blocks on this thread hold each mode."""

    dispatch = 0
    calls = 0


_holds = _Holds()
_calls = Calls()
_include = torch._C._dispatch_tls_set_dispatch_key_included


@contextmanager
def dispatching() -> Iterator[None]:
    _holds.dispatch += 1
    try:
        _include(dispatch.KEY, True)
        yield
    finally:
        _holds.dispatch -= 1
        _include(dispatch.KEY, _holds.dispatch > 0)


@contextmanager
def translating() -> Iterator[None]:
    if not _holds.calls:
        torch._C._push_on_torch_function_stack(_calls)
        _include(autocast.KEY, True)
    _holds.calls += 1
    try:
        yield
    finally:
        _holds.calls -= 1
        if not _holds.calls:
            _include(autocast.KEY, False)
            _take_out(_calls)


def _take_out(mode: Any) -> None:
    """Function modes that were entered later stay, in their order."""
    stack = torch.overrides._get_current_function_mode_stack()
    if mode in stack:
        above = stack[stack.index(mode) + 1 :]
        for _ in range(len(above) + 1):
            torch._C._pop_torch_function_stack()
        for each in above:
            torch._C._push_on_torch_function_stack(each)


def check_thread() -> None:
    if not _holds.calls:
        raise RuntimeError(
            "This thread is older than the simulation, so it cannot use the simulated GPUs; start"
            " it, or its pool, after the simulation has begun"
        )


@contextmanager
def translating_backward() -> Iterator[None]:
    """A function mode is off during a call that it handles, and custom gradients run in one."""
    if not process.simulating or _calls in torch.overrides._get_current_function_mode_stack():
        yield
    else:
        with _calls:
            yield


def install(patches: Patches) -> None:
    begin = vars(threading.Thread)["_bootstrap_inner"]
    launch = threading.Thread.start
    started_at: WeakKeyDictionary[threading.Thread, Site] = WeakKeyDictionary()

    def start(self: threading.Thread) -> None:
        started_at[self] = user_site()
        launch(self)

    def _bootstrap_inner(self: threading.Thread) -> None:
        thread.started_at = started_at.pop(self, None)
        with ExitStack() as modes:
            modes.enter_context(dispatching())
            if process.simulating:
                modes.enter_context(translating())
            begin(self)

    patches.set(threading.Thread, "_bootstrap_inner", _bootstrap_inner)
    patches.set(threading.Thread, "start", start)
