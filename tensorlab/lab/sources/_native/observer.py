"""Turns the engine's callbacks into events. `_core/observer.py` says when each comes."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from tensorlab._base import events
from tensorlab._base.bus import Bus
from tensorlab._base.calls import factory_called
from tensorlab._base.dtypes import FLOATING
from tensorlab._base.events import Kernel
from tensorlab._base.modes import modes
from tensorlab._base.sites import UNKNOWN, Site, user_site
from tensorlab._core.tensor_base import TensorBase
from tensorlab.lab.sources._common import broadcasts, copies, cuts, discrete, softmaxes, training
from tensorlab.lab.sources._common.failures import report_failure
from tensorlab.lab.sources._common.history import StorageHistory, next_id
from tensorlab.lab.sources._common.instrument import Instrument
from tensorlab.lab.sources._native.inspector import NativeInspector, history_of
from tensorlab.lab.sources._native.kernel_kinds import KernelKind
from tensorlab.nn import Parameter

if TYPE_CHECKING:
    from tensorlab._backends.interface import Backend
    from tensorlab._base.spans import Span
    from tensorlab._core.calls import Call
    from tensorlab._core.graph import Edge, Node
    from tensorlab._core.observer import ErrorKind
    from tensorlab._tensor import Tensor

_blank = object.__new__
_NO_SHAPE: events.Shape = ()
_GENERIC_FACTORIES = frozenset({"empty", "normal", "random", "uniform"})
_UNUSUAL_OPS = _GENERIC_FACTORIES | {"fused", "log_softmax", *discrete.DISCRETE_OPS}

bus, inspector = Bus(), NativeInspector()
instrument = Instrument(inspector, bus)
sampler, learning = instrument.sampler, instrument.learning
streams = instrument.streams


class _LastMutator(threading.local):
    """The last kernel that only writes, such as an optimizer's. Its writes are reported next."""

    op, site = "", UNKNOWN


class _Passes(threading.local):
    """The backward passes under way, outermost first: each one's line, and if it is watched."""

    open: tuple[tuple[Site, bool], ...] = ()


class NativeObserver:
    wants_outputs: Any = property(attrgetter("_learning.wants_outputs"))  # With no Python frame.
    _learning = learning

    def __init__(self) -> None:
        self._passes = _Passes()
        self._mutator = _LastMutator()

    # Ops

    def kernel(
        self,
        op: str,
        backend: Backend,
        args: Sequence[Any],
        results: Sequence[Tensor],
        span: Span | None,
        kept: Call | None,
    ) -> None:
        kind = (kept and kept._observer_tag) or KernelKind(op, args, results, kept)
        node, thread = modes.running_node, instrument.thread
        event, call = _blank(Kernel), thread.call  # Its `__init__` would take longer than all this.
        if node is None:
            site, forward = user_site(3), None
            event.module = 0 if call is None else call.module
        else:
            site, forward = thread.backward_site or user_site(), node._observer_tag or UNKNOWN
            event.module = call.module if call and call.in_backward else node._observer_module
        event.op, event.device, event.site = op, backend.label, site
        event.thread, event.span, event.forward = thread.ident, span, forward
        event.flops = kind.flops
        if kind.product is not None and backend.is_gpu:
            kind.rate(instrument, backend, args, results)
        bus.emit(event)
        if op in _UNUSUAL_OPS:
            op = _unusual_kernel(op, args, results, site)
        if not results:
            self._mutator.op, self._mutator.site = op, site
        for result in results:
            storage = result._storage
            if storage.tag is None and storage.entry is None:
                storage.tag = next_id(), op, site
            elif not (history := history_of(storage)).op:
                history.op = op
        if node is None:
            for at in kind.columns:
                broadcasts.mark_added_axis(inspector, op, args, results[at])
            for at in kind.squares:
                broadcasts.check_pair(instrument, op, args, results[at], site)
        if streams.is_active:
            streams.kernel(op, backend.label, args, results)
        if node is None and thread.is_following:
            cuts.follow(instrument, args, results)
        if instrument.options.check_values:
            instrument.check_values(op, args, results, site, forward)

    def created(self, op: str, tensor: Tensor) -> None:
        history = history_of(tensor._storage)
        history.op = factory_called(op) if op in _GENERIC_FACTORIES else op
        history.site = user_site()
        if instrument.options.check_values and not op.startswith("empty"):
            instrument.check_values(op, (), (tensor,), history.site)

    def column_viewed(self, op: str, source: Tensor, result: Tensor) -> None:
        broadcasts.mark_added_axis(inspector, op, (source,), result)

    def written(self, op: str, tensors: Sequence[Tensor]) -> None:
        site = self._mutator.site if op is self._mutator.op else user_site(3)
        for tensor in tensors:
            history = tensor._storage.tag
            if type(history) is not StorageHistory:
                history = history_of(tensor._storage)
            if history.kind == "gradient":
                copies.report_write(instrument, op, history, site)
            else:  # The same, written out: an optimizer writes several times for each parameter.
                history.written_at = site
                history.writes += 1
            if history.accesses:
                streams.written(op, tensor, history)

    def copied(
        self, op: str, source: Tensor, target: Tensor, non_blocking: bool, span: Span | None
    ) -> None:
        here, there = source._storage.backend, target._storage.backend
        pinned = source._storage.pinned or target._storage.pinned
        blocks = not non_blocking and here.is_gpu != there.is_gpu
        copies.report_transfer(
            instrument, op, source, target, there.label, source._data.nbytes, pinned, blocks, span
        )

    def pinned_read(self, op: str, tensor: Tensor) -> None:
        if streams.is_active:
            streams.read_on_host(op, tensor)

    def converted(self, source: Tensor, result: Tensor) -> None:
        copies.check_conversion(instrument, source, result)

    def loss_broadcast(self, op: str, input: Tensor, target: Tensor) -> None:
        broadcasts.check_loss(instrument, op, input._data.shape, target._data.shape, user_site())

    def detached(self, op: str, tensor: Tensor, result: Tensor | None) -> None:
        cuts.report_cut(instrument, op, tensor, result, _reported_node)

    def data_assigned(self, tensor: Tensor) -> None:
        _mark_if_parameter(tensor)

    def failed(
        self,
        error: BaseException,
        kind: ErrorKind,
        op: str,
        args: Sequence[Any],
        node: Node | None = None,
    ) -> None:
        tensors = [arg for arg in args if isinstance(arg, TensorBase)]
        if kind == "no-gradient":
            instrument.flush_graph()
            discrete.reached_loss(instrument, tensors)
        report_failure([instrument], error, kind, op, tensors, node._sequence if node else 0)

    def collective(
        self,
        op: str,
        backend: Backend,
        nbytes: int,
        ranks: tuple[int, ...],
        sequence: int,
        issued_at: Site,
        span: Span | None,
        waited: float = 0.0,
        waited_for: int | None = None,
    ) -> None:
        call = op, backend.label, nbytes, ranks, sequence, issued_at, threading.get_ident()
        bus.emit(events.Collective(*call, span, waited, waited_for))

    # The graph

    def node_made(self, node: Node, results: Sequence[Tensor]) -> None:
        if instrument.nodes.dead:
            instrument.nodes.report_deaths()
        thread, site = instrument.thread, None
        device, shape = "cpu", _NO_SHAPE
        if results:
            output = results[0]
            storage = output._storage
            device, shape, tag = storage.backend.label, output._data.shape, storage.tag
            if tag is not None and output._view is None and hasattr(node, "_rule"):
                # The kernel that made the storage has just found the line.
                if type(tag) is tuple:
                    site = tag[2]
                elif not tag.writes and tag.site is not UNKNOWN and modes.running_node is None:
                    site = tag.site
        site = site or user_site(3)
        for edge in node._edges:
            if edge is not None and edge[0]._observer_tag is None:
                _report_unseen(edge, site)
        node._observer_tag = site
        if (call := thread.call) is not None:
            node._observer_module = call.module
        instrument.steps.node_made(site, node, node._sequence, device, shape, call)
        if thread.has_broadcast and results:
            broadcasts.reached_node(instrument, results[0], node._sequence)

    def backward_started(
        self, roots: Sequence[Tensor], edges: Sequence[Edge], create_graph: bool, accumulates: bool
    ) -> None:
        instrument.nodes.report_deaths()
        site, is_outermost = user_site(), modes.running_node is None
        if is_outermost:
            self._passes.open = ()
            sampler.backward_called(site)
            instrument.phases.backward_called(site)
            learning.backward_called(roots, site, accumulates)
        self._passes.open += ((site, sampler.gap is None),)
        if sampler.gap is not None:
            training.backward_skipped(instrument, roots, site)
            return
        for edge in edges:
            if edge[0]._observer_tag is None:
                _report_unseen(edge, site)
        nodes = tuple(edge[0]._sequence for edge in edges)
        training.backward_started(instrument, roots, nodes, site, create_graph, is_outermost)

    node_run = instrument.steps.node_run

    def node_released(self, node: Node) -> None:
        if node._sequence in instrument.nodes.by_number:  # Those of a repeated step are not.
            instrument.nodes.released(node._sequence)

    def backward_ended(self) -> None:
        passes, is_outermost = self._passes.open, modes.running_node is None
        site, is_watched = passes[-1] if passes else (UNKNOWN, sampler.gap is None)
        if is_watched:
            training.backward_ended(instrument, is_outermost)
        self._passes.open = passes[:-1]
        if is_outermost:
            instrument.phases.backward_returned(site)
            sampler.backward_returned(site)

    # Training

    def gradient_accumulated(self, leaf: Tensor, had_gradient: bool) -> None:
        number = (leaf._observer_tag or inspector.tensor_history(leaf)).id
        training.gradient_accumulated(instrument, number, leaf._grad, not had_gradient)

    def gradients_cleared(self, leaves: Sequence[Tensor]) -> None:
        ids = [(leaf._observer_tag or inspector.tensor_history(leaf)).id for leaf in leaves]
        bus.emit(events.GradientsCleared(ids))

    def module_entered(self, module: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        if instrument.thread.call is None:
            sampler.model_called(module, (args, kwargs))
            instrument.phases.model_called(module)
        training.module_entered(instrument, module)

    def module_returned(self, module: Any, output: Any) -> None:
        learning.module_returned(module, output)

    def module_left(self, module: Any, output: Any) -> None:
        training.module_left(instrument, module, output)

    def module_moved(self, module: Any) -> None:
        training.mark_parameters(instrument, module)

    def loss_scaled(self, loss: Tensor) -> None:
        learning.loss_scaled(loss)
        instrument.clipping.is_scaling = True

    def gradients_clipped(self, parameters: Sequence[Tensor], limit: float) -> None:
        instrument.clipping.clipped(parameters, limit)

    def gradients_unscaling(self, optimizer: Any) -> None:
        instrument.clipping.unscaling(optimizer)

    def train_called(self) -> None:
        instrument.module_modes.train_called()

    def checkpoint_called(self, function: Any, args: Sequence[Any]) -> None:
        discrete.checkpoint_called(instrument, function, args)

    def scale_updated(self) -> None:
        learning.scale_updated()
        instrument.clipping.scale_updated()

    def loader_called(self) -> bool:
        return instrument.phases.loader_called()

    def loader_returned(self, loader: Any, has_batch: bool) -> None:
        instrument.phases.loader_returned(loader.dataset, loader.num_workers, has_batch)

    def step_started(self, optimizer: Any) -> None:
        training.step_started(instrument, optimizer, user_site())

    def step_ended(self, optimizer: Any) -> None:
        training.step_ended(instrument, optimizer)


def _unusual_kernel(op: str, args: Sequence[Any], results: Sequence[Tensor], site: Site) -> str:
    """Return the name by which the user knows the op."""
    if op == "fused":
        bus.emit(events.Fused(site, args[0].ops, args[0].source))
    elif op in _GENERIC_FACTORIES:
        return factory_called(op)
    elif modes.running_node is None and results:
        history_of(results[-1]._storage).site = site
        if op == "to":
            copies.remember_conversion(inspector, args[0], results[0])
        elif op == "log_softmax":
            softmaxes.check_dim(instrument, args, site)
        if results[-1]._dtype._kind < FLOATING:
            discrete.check_op(instrument, op, args, results, site, _reported_node)
    return op


def _reported_node(tensor: Tensor, site: Site) -> int:
    edge = tensor._edge
    if edge is None:
        return 0
    if edge[0]._observer_tag is None:
        _report_unseen(edge, site)
    return edge[0]._sequence


def _report_unseen(edge: Edge, site: Site) -> None:
    """Report a leaf's node at its first use, or nodes that were made while nobody watched."""
    node: Any = edge[0]
    if not node._edges:
        node._observer_tag = site
        key: Hashable = site
        if (leaf := getattr(node, "variable", None)) is not None:
            if getattr(leaf._storage.tag, "kind", None) is None:
                _mark_if_parameter(leaf)
            key = "leaf", (leaf._observer_tag or inspector.tensor_history(leaf)).id
        if (call := instrument.thread.call) is not None:
            node._observer_module = call.module
        instrument.steps.node_made(key, node, node._sequence, edge[4].label, edge[2], call)
        return
    instrument.steps.mark_irregular()
    unseen, edges = {node}, [edge]
    for each in edges:
        for earlier in each[0]._edges:
            if earlier and earlier[0]._observer_tag is None and earlier[0] not in unseen:
                unseen.add(earlier[0])
                edges.append(earlier)
    for node, _, shape, _, backend in sorted(edges, key=lambda each: each[0]._sequence):
        node._observer_tag = UNKNOWN
        if hasattr(node, "variable"):
            _mark_if_parameter(node.variable)
        instrument.nodes.report(node, inspector.describe_node(node, backend.label, shape, ()))


def _mark_if_parameter(tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        instrument.set_kind(tensor, "parameter")
