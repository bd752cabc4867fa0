"""Turns what the engine does into events. Callers test `bus.active` first."""

from tensorlab._core.reporting.backward import (
    backward_ended,
    backward_started,
    collect_norms,
    gradient_accumulated,
    gradient_cleared,
    node_released,
    node_run,
)
from tensorlab._core.reporting.context import forget_calls, sampler, wishes
from tensorlab._core.reporting.copies import converted, sync, transfer
from tensorlab._core.reporting.failures import failed
from tensorlab._core.reporting.kernels import kernel, loss_broadcast, made, viewed, write
from tensorlab._core.reporting.memory import allocated, allocation_of, follow_cards, freed
from tensorlab._core.reporting.modules import (
    data_assigned,
    module_entered,
    module_left,
    module_moved,
)
from tensorlab._core.reporting.nodes import flush_graph, graph_cut, node_made
from tensorlab._core.reporting.optimizers import optimizer_step_ended, optimizer_step_started

__all__ = [
    "allocated",
    "allocation_of",
    "backward_ended",
    "backward_started",
    "collect_norms",
    "converted",
    "data_assigned",
    "failed",
    "flush_graph",
    "follow_cards",
    "forget_calls",
    "freed",
    "gradient_accumulated",
    "gradient_cleared",
    "graph_cut",
    "kernel",
    "loss_broadcast",
    "made",
    "module_entered",
    "module_left",
    "module_moved",
    "node_made",
    "node_released",
    "node_run",
    "optimizer_step_ended",
    "optimizer_step_started",
    "sampler",
    "sync",
    "transfer",
    "viewed",
    "wishes",
    "write",
]
