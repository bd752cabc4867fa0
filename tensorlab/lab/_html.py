"""Snapshots as HTML: a report that carries the views, and a summary that needs no script."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from html import escape

from tensorlab._base.files import replacing
from tensorlab._base.sizes import format_size
from tensorlab.lab import _text
from tensorlab.lab._front_end import bundle
from tensorlab.lab._snapshots import Snapshots, encode
from tensorlab.lab._snapshots.sites import Json
from tensorlab.lab._state import State
from tensorlab.lab._units import counted, format_seconds

_MOST_ROWS = 10

# The policy lets the page run its own code and forbids every request.
_REPORT = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; \
style-src 'unsafe-inline'; script-src 'unsafe-inline' 'wasm-unsafe-eval' blob:; worker-src blob:">
<link rel="icon" href="data:,">
<title>tensorlab report</title>
<style>
:root {{ color-scheme: light dark; }}
body {{ max-width: 1280px; margin: 0 auto; padding: 8px 20px; font: 13px system-ui, sans-serif; }}
h1 {{ margin-bottom: 4px; font-size: 18px; font-weight: 600; }}
p {{ margin-top: 0; }}
</style>
</head>
<body>
<h1>tensorlab report</h1>
<p>{headline}</p>
<main id="views"><noscript>{summary}</noscript></main>
<script type="application/json" id="snapshot">{snapshot}</script>
<script type="application/json" id="source">{source}</script>
<script type="module">
const read = (id) => JSON.parse(document.getElementById(id).textContent);
const source = new Blob([read("source")], {{ type: "text/javascript" }});
const {{ show }} = await import(URL.createObjectURL(source));
const main = document.getElementById("views");
main.replaceChildren();
show(main, read("snapshot"), "dashboard");
</script>
</body>
</html>
"""


def write_report(state: State, path: str | os.PathLike[str]) -> None:
    """Write one file that shows every view, offline."""
    snapshot = Snapshots(state).whole
    page = _REPORT.format(
        headline=escape(_text.plan(state).partition("\n")[0] if state.plan else headline(snapshot)),
        summary=summary_html(snapshot, "dashboard"),
        snapshot=_inside_script(encode(snapshot)),
        source=_inside_script(encode(bundle())),
    )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))


def _inside_script(json_text: str) -> str:
    """JSON in which the HTML parser can find no tag or comment."""
    return json_text.replace("<", "\\u003c")


def headline(snapshot: Json) -> str:
    """Memory change per GPU, transfers and graph size, in one line of text."""
    figures = snapshot["headline"]
    parts = [
        f"{each['device']} {'−' if each['change'] < 0 else '+'}{format_size(abs(each['change']))}"
        for each in figures["memory"]
    ]
    if count := figures["transfers"]["count"]:
        parts.append(f"{counted(count, 'transfer')}, {format_size(figures['transfers']['bytes'])}")
    if figures["nodes"]:
        parts.append(f"graph of {counted(figures['nodes'], 'node')}")
    if snapshot["findings"]:
        parts.append(counted(len(snapshot["findings"]), "finding"))
    return " · ".join(parts) or "no GPU memory, transfers or graph"


def summary_html(snapshot: Json, arrangement: str) -> str:
    """Plain tables, for readers that run no script: GitHub, nbconvert, an untrusted notebook."""
    if arrangement in _TABLES:
        return _TABLES[arrangement](snapshot) or f"<p>tensorlab: no {arrangement} to show</p>"
    tables = "".join(table(snapshot) for table in _TABLES.values())
    opening = "<details>" if arrangement == "line" else "<details open>"
    return f"{opening}<summary>tensorlab: {escape(headline(snapshot))}</summary>{tables}</details>"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    shown = [*rows[:_MOST_ROWS]]
    if len(rows) > _MOST_ROWS:
        shown.append([f"and {len(rows) - _MOST_ROWS:,} more", *[""] * (len(header) - 1)])
    head = "".join(f"<th>{escape(title)}</th>" for title in header)
    body = "".join(
        "<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) + "</tr>" for row in shown
    )
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _line(snapshot: Json, row: Json) -> str:
    return "" if row["site"] is None else str(snapshot["sites"][row["site"]]["label"])


def _memory(snapshot: Json) -> str:
    peaks = {track["device"]: track["peak"]["bytes"] for track in snapshot["memory"]["tracks"]}
    rows = [
        [
            each["name"],
            each["card"] + (" (simulated)" if each["simulated"] else ""),
            *map(format_size, (each["allocated"], peaks[each["name"]], each["capacity"] or 0)),
        ]
        for each in snapshot["devices"]
        if each["name"] in peaks
    ]
    return _table(["GPU", "Card", "Allocated", "Peak", "Capacity"], rows)


def _placement(snapshot: Json) -> str:
    rows = [
        [
            "".join(each["path"]),
            each["device"],
            "" if each["shape"] is None else f"{tuple(each['shape'])} {each['dtype']}",
            f"shares {each['shares']}" if each["shares"] else format_size(each["counted"]),
            _line(snapshot, each),
        ]
        for each in sorted(snapshot["placement"]["tensors"], key=lambda each: -each["counted"])
    ]
    return _table(["Tensor", "Device", "Shape", "Size", "Line"], rows)


def _transfers(snapshot: Json) -> str:
    rows = [
        [
            f"{each['source']} → {each['target']}",
            f"{each['count']:,}",
            format_size(each["bytes"]),
            format_seconds(each["seconds"], each["modelled"]),
            _line(snapshot, each),
        ]
        for each in snapshot["transfers"]["copies"]
    ]
    return _table(["Transfer", "Count", "Size", "Time", "Line"], rows)


def _graph(snapshot: Json) -> str:
    saved: dict[str, list[int]] = {}
    for node in snapshot["graph"]["nodes"]:
        saved.setdefault(node["device"], []).append(node["saved"])
    rows = [
        [name, f"{len(each):,}", format_size(sum(each))] for name, each in sorted(saved.items())
    ]
    return _table(["Backward graph on", "Nodes", "Saved"], rows)


def _findings(snapshot: Json) -> str:
    rows = [
        [f"{each['severity']}: {each['kind']}", each["message"], each["fix"], _line(snapshot, each)]
        for each in snapshot["findings"]
    ]
    return _table(["Finding", "What happened", "Fix", "Line"], rows)


_TABLES: dict[str, Callable[[Json], str]] = {
    "findings": _findings,
    "memory": _memory,
    "placement": _placement,
    "transfers": _transfers,
    "graph": _graph,
}
