"""PyTorch's modes belong to one thread each. This puts ours on every thread that needs them."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch

from tensorlab._base.sites import Site, user_site
from tensorlab.lab.sources._torch import autocast
from tensorlab.lab.sources._torch.calls import Calls
from tensorlab.lab.sources._torch.dispatch import Dispatch
from tensorlab.lab.sources._torch.patches import Patches
from tensorlab.lab.sources._torch.state import process, thread


class _Holds(threading.local):
    """How many blocks on this thread hold each mode."""

    dispatch = 0
    calls = 0


_holds = _Holds()
_dispatch, _calls = Dispatch(), Calls()


@contextmanager
def dispatching() -> Iterator[None]:
    if not _holds.dispatch:
        torch._C._push_on_torch_dispatch_stack(_dispatch)
    _holds.dispatch += 1
    try:
        yield
    finally:
        _holds.dispatch -= 1
        if not _holds.dispatch:
            count = torch._C._len_torch_dispatch_stack()
            stack = [torch._C._get_dispatch_stack_at(at) for at in range(count)]
            _take_out(
                _dispatch,
                stack,
                lambda mode: torch._C._pop_torch_dispatch_stack(getattr(mode, "_mode_key", None)),
                torch.utils._python_dispatch._push_mode,
            )


@contextmanager
def translating() -> Iterator[None]:
    if not _holds.calls:
        torch._C._push_on_torch_function_stack(_calls)
        torch._C._dispatch_tls_set_dispatch_key_included(autocast.KEY, True)
    _holds.calls += 1
    try:
        yield
    finally:
        _holds.calls -= 1
        if not _holds.calls:
            torch._C._dispatch_tls_set_dispatch_key_included(autocast.KEY, False)
            _take_out(
                _calls,
                torch.overrides._get_current_function_mode_stack(),
                lambda _: torch._C._pop_torch_function_stack(),
                torch._C._push_on_torch_function_stack,
            )


def _take_out(mode: Any, stack: list[Any], pop: Any, push: Any) -> None:
    """Modes that were entered later stay, in their order."""
    if mode in stack:
        above = stack[stack.index(mode) + 1 :]
        for each in (*reversed(above), mode):
            pop(each)
        for each in above:
            push(each)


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
    # What `TorchDispatchMode.__enter__` would set.
    for flag in ("_is_in_torch_dispatch_mode", "_is_in_non_infra_torch_dispatch_mode"):
        patches.set(torch.utils._python_dispatch, flag, True)
    # Under a mode the compiler passes over the user's code, and would set to work on ours.
    patches.enter_context(torch.compiler.set_stance("force_eager"))
