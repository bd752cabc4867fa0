"""Everything that a recording knows. Views are pure functions of a `State`."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Literal

from tensorlab._base.events import Origin, Shape
from tensorlab._base.sites import Site
from tensorlab.lab._folds.graph import Graph
from tensorlab.lab._folds.marks import Marks
from tensorlab.lab._folds.memory import Memory
from tensorlab.lab._folds.totals import Totals

Severity = Literal["error", "warning", "hint"]


@dataclass(slots=True)
class TensorInfo:
    """A live tensor that the user can reach by name."""

    path: tuple[str, ...]  # ("model", ".fc1", ".weight") or ("losses", "[17]"): for grouping.
    tensor: int
    storage: int  # Views and tied weights share one; count `storage_bytes` once for each.
    device: str
    shape: Shape
    dtype: str
    nbytes: int
    storage_bytes: int
    origin: Origin | None
    is_view: bool = False
    is_parameter: bool = False
    requires_grad: bool = False
    has_grad: bool = False  # If so the gradient is listed too, with ".grad" ending its path.
    grad_fn: str | None = None
    node: int = 0
    aliases: tuple[str, ...] = ()  # Other names of this very tensor.

    @property
    def name(self) -> str:
        return "".join(self.path)


@dataclass(slots=True)
class Finding:
    kind: str
    severity: Severity
    message: str
    fix: str
    site: Site
    count: int = 1
    nbytes: int | None = None
    seconds: float | None = None
    modelled: bool = False
    cell: str = ""  # The label of the cell that was running when it was last seen.


@dataclass(slots=True)
class State:
    engine: str = "tensorlab"
    rank: int = 0
    totals: Totals = field(default_factory=Totals)
    memory: Memory = field(default_factory=Memory)
    graph: Graph = field(default_factory=Graph)
    marks: Marks = field(default_factory=Marks)
    findings: dict[tuple[str, Site], Finding] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # What the lab has to say for itself.
    tensors: list[TensorInfo] = field(default_factory=list)  # As of the last look at names.
    tensors_left_out: bool = False  # The look met one of its limits.
    file_labels: dict[str, str] = field(default_factory=dict)  # A cell's file: "In[3]".
    events: int = 0  # Changes whenever anything above may have.

    def place(self, site: Site) -> str:
        """A line as people read it: "train.py:12", or "In[3] line 2"."""
        if site.file in self.file_labels:
            return f"{self.file_labels[site.file]} line {site.line}"
        if site.line == 0:
            return site.file.strip("<>") or "unknown"
        return f"{os.path.basename(site.file)}:{site.line}"
