"""The judgements behind events that need no tensor, so that PyTorch's source makes them alike."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from tensorlab._base.bus import Bus
from tensorlab._base.calls import current_call
from tensorlab._base.events import Failed, Origin, Shape, Sync, Transfer
from tensorlab._base.sites import UNKNOWN, Site
from tensorlab._base.spans import Span
from tensorlab._core.notes import Contents, Note

CUTS_FOLLOWED = 1000

_ADDS_AXIS = frozenset({"unsqueeze", "view", "reshape", "unsafe_view", "expand", "as_strided"})
_REDUCES = frozenset(
    {"sum", "mean", "prod", "amax", "amin", "max", "min", "var", "std", "norm", "logsumexp"}
)
_ANCESTRY_DEPTH = 4


class Wishes:
    """How many listeners want each of the costly extras."""

    values = 0
    norms = 0

    @contextmanager
    def made(self, values: bool, norms: bool) -> Iterator[None]:
        self.values += values
        self.norms += norms
        try:
            yield
        finally:
            self.values -= values
            self.norms -= norms


class _Awaited(threading.local):
    copy: tuple[bool, bool] | None = None  # `Sync.reads` and `.bulk`, for a copy's wait.


_awaited = _Awaited()


def describe_copy(event: Transfer, of: Contents, size: int, has_role: bool, blocks: bool) -> None:
    """Fill in what was copied, and how the user's statement treats it."""
    call = current_call()
    event.instruction, event.discarded = call.instruction, call.discards_move
    storage, event.version, event.region, event.origin = of
    is_read = call.prints or (size == 1 and event.target == "cpu")
    if event.op == "copy" and (call.discards_move or not (call.wholesale or is_read)):
        event.storage = storage
    if blocks:
        _awaited.copy = event.source != "cpu", call.wholesale or (has_role and size > 1)


def describe_wait(op: str, device: str, site: Site, span: Span | None) -> Sync:
    (reads, bulk), _awaited.copy = _awaited.copy or ("synchronize" not in op, False), None
    return Sync(op, device, site, threading.get_ident(), span, reads, bulk)


def note_move(copy: Note, op: str, site: Site, origin: Origin | None, source: str) -> None:
    """Only its birth and its last move are kept, however often a tensor goes to and fro."""
    copy.op, copy.site = op, site
    if origin is None:
        copy.moved_from = Origin("", UNKNOWN, source)
    elif earlier := origin.moved_from:
        copy.moved_from = origin._replace(moved_from=earlier.moved_from or earlier)
    elif (origin.op, origin.site) != (op, site):  # `tensor(data, device=)` makes it there.
        copy.moved_from = origin


def report_failure(channel: Bus, error: BaseException, describe: Callable[[], Failed]) -> None:
    """Tell of an error once, however many layers it passes, and add the listeners' advice to it."""
    if "_reported" not in vars(error):
        vars(error)["_reported"] = True
        channel.emit(event := describe())
        if event.advice:
            error.args = ("\n\n".join([str(error), *event.advice]),)


def gives_non_finite(args: Sequence[Any]) -> bool:
    """Whether a call asks for a NaN or an inf, as a mask does."""
    return any(isinstance(arg, float) and not math.isfinite(arg) for arg in args)


@lru_cache(maxsize=1024)
def can_add_axis(op: str) -> bool:
    """Whether an axis of length one in its result is there because the user asked."""
    return op in _ADDS_AXIS or not _REDUCES.isdisjoint(op.split("_"))


def column_meets_row(column: Shape, row: Shape) -> bool:
    """Whether the shapes are `(..., n, 1)` and `(..., n)`."""
    return column == (*row, 1) and len(column) > 1 and column[-2] > 1


def nearest_nodes(node: Any, inputs_of: Callable[[Any], list[Any]]) -> Iterator[Any]:
    """A node and those just behind it, as far as ops with a single input lead."""
    for _ in range(_ANCESTRY_DEPTH):
        yield node
        inputs = inputs_of(node)
        if len(inputs) != 1 or "mm" in node.name().lower():
            return
        (node,) = inputs
