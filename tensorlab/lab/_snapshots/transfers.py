"""Copies and waits by line, and the latest stretch of the timeline."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import TypeVar

from tensorlab._base.events import Collective, Kernel, Sync
from tensorlab.lab._folds.marks import Cell
from tensorlab.lab._folds.totals import CopyKey, OpKey, Timed, Total, Totals
from tensorlab.lab._snapshots.sites import Json, Sites
from tensorlab.lab._state import State

MOST_SPANS = 400
MOST_ROWS = 500

Key = TypeVar("Key", CopyKey, OpKey)


class Baseline:
    """The totals at some moment, from which later ones are counted."""

    def __init__(self, totals: Totals | None = None) -> None:
        totals = totals or Totals()
        self.transfers = {key: replace(row) for key, row in totals.transfers.items()}
        self.syncs = {key: replace(row) for key, row in totals.syncs.items()}


def describe_transfers(state: State, sites: Sites, cell: Cell | None, baseline: Baseline) -> Json:
    totals = state.totals
    copies = [
        {
            "source": key.source,
            "target": key.target,
            "op": key.op,
            "host_memory": _host_memory(key),
            "site": sites.index(key.site),
            **figures,
        }
        for key, figures in _since(totals.transfers, baseline.transfers)
    ]
    waits = [
        {"op": key.op, "site": sites.index(key.site), **figures}
        for key, figures in _since(totals.syncs, baseline.syncs)
    ]
    if cell is None:
        happened = totals.dropped + len(totals.timeline)
    else:
        happened = cell.counts.kernels + cell.counts.transfers + cell.counts.syncs
    latest = list(islice(reversed(totals.timeline), min(happened, MOST_SPANS)))
    spans = list(_spans(latest[::-1], sites))
    return {"copies": copies, "waits": waits, "spans": spans, "dropped": happened - len(spans)}


def _host_memory(key: CopyKey) -> str | None:
    if "cpu" not in (key.source, key.target):
        return None
    return "pinned" if key.pinned else "pageable"


def _since(now: Mapping[Key, Total], before: Mapping[Key, Total]) -> list[tuple[Key, Json]]:
    """What each row has gained, the slowest first."""
    rows, nothing = [], Total()
    for key, total in now.items():
        earlier = before.get(key, nothing)
        if total.count > earlier.count:
            figures = {
                "count": total.count - earlier.count,
                "bytes": total.nbytes - earlier.nbytes,
                "seconds": total.seconds - earlier.seconds,
                "modelled": total.modelled,
            }
            rows.append((key, figures))
    return sorted(rows, key=lambda row: -row[1]["seconds"])[:MOST_ROWS]


def _spans(events: list[Timed], sites: Sites) -> Iterator[Json]:
    # Modelled and measured times have different zeros, and cannot share an axis.
    modelled = any(event.span.modelled for event in events if event.span)
    for event in events:
        span = event.span
        if span is None or span.seconds is None or span.modelled != modelled:
            continue
        if isinstance(event, Sync):
            kind, name, device = "wait", event.op, "cpu"
        elif isinstance(event, Kernel):
            kind, name, device = "kernel", event.op, event.device
        elif isinstance(event, Collective):
            kind, name, device = "copy", event.op, event.device
        else:
            kind, name = "copy", f"{event.source} → {event.target}"
            device = event.target if event.source == "cpu" else event.source
        lane = "host" if device == "cpu" else device
        yield {
            "lane": f"{lane} stream {span.stream}" if span.stream and device != "cpu" else lane,
            "kind": kind,
            "name": name,
            "start": span.start,
            "seconds": span.seconds,
            "modelled": modelled,
            "site": sites.index(event.site),
        }
