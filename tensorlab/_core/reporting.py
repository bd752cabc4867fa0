"""Turns what the engine does into events. Callers test `bus.active` first."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace
from threading import get_ident
from typing import TYPE_CHECKING, Any

from tensorlab._backends import registry
from tensorlab._base import events
from tensorlab._base.bus import bus
from tensorlab._base.calls import current_call, factory_called
from tensorlab._base.events import Kernel, Origin, Scope
from tensorlab._base.modes import modes
from tensorlab._base.sites import UNKNOWN, Site, user_site
from tensorlab._core import probes
from tensorlab._core.norms import NormSampler
from tensorlab._core.notes import (
    NodeWatch,
    Note,
    contents_of,
    dead_nodes,
    describe_node,
    id_of,
    next_id,
    note_in,
    note_on,
    operand_of,
    watched_nodes,
)
from tensorlab._core.roles import is_parameter, survey, take_role

if TYPE_CHECKING:
    from tensorlab._backends.interface import Backend
    from tensorlab._base.spans import Span
    from tensorlab._core.graph import Node
    from tensorlab._core.storage import Entry
    from tensorlab._tensor import Tensor

_GENERIC_FACTORIES = frozenset({"empty", "normal", "random", "uniform"})
_UNUSUAL_OPS = _GENERIC_FACTORIES | {"fused", "to"}
_PARALLEL_OPS = frozenset({"scatter", "replicate", "gather"})
_CUTS_FOLLOWED = 1000


class Wishes:
    """How many listeners want each of the costly extras."""

    values = 0
    norms = 0


class _Thread(threading.local):
    def __init__(self) -> None:
        self.scopes: tuple[Scope, ...] = ()
        self.paths: dict[int, str] = {}  # Of the outermost running module's parts, by `id`.
        self.calls: list[int] = []
        self.backward: Site | None = None  # The line of the outermost backward call.
        self.copy: tuple[bool, bool] | None = None  # `Sync.reads` and `.bulk`, for a copy's wait.
        self.is_following = False  # There are broadcasts or cuts for `_follow`.
        self.cuts = 0
        self.mutator = "", UNKNOWN  # The last kernel that only writes; its writes come next.
        self.has_broadcast = False  # Some storage's note has a broadcast that waits for a node.


wishes = Wishes()
sampler = NormSampler()
_thread = _Thread()
_cards: object = None


def _forward_site() -> Site | None:
    node = modes.running_node
    return None if node is None else node._site or UNKNOWN


def allocation_of(entry: Entry) -> events.Alloc:
    note, gpu = note_in(entry), entry.backend
    return events.Alloc(note.id, gpu.label, gpu.block_size(entry.block), gpu.reserved, note.site)


def follow_cards() -> None:
    """If a simulation has started or ended, say whose storages the devices' labels now mean."""
    global _cards
    if registry.gpus() is not _cards:
        from tensorlab._core.storage import ledger  # It imports this module.

        _cards = registry.gpus()
        entries = list(ledger.values())
        for entry in sorted(entries, key=lambda entry: not entry.backend.retired):
            if entry.backend.retired:
                freed(entry)
            else:
                bus.emit(allocation_of(entry))


def allocated(entry: Entry) -> None:
    """A storage entered the ledger, before its kernel ran."""
    node = modes.running_node
    site = user_site(4) if node is None or node._site in (None, UNKNOWN) else node._site
    storage: Any = entry()
    storage.note = entry.site = Note(next_id(), "", site)
    follow_cards()
    bus.emit(allocation_of(entry))


def freed(entry: Entry) -> None:
    """A storage left the ledger."""
    if entry.site is not None:
        bus.emit(events.Free(entry.site.id, entry.backend.label, entry.backend.reserved))


def made(op: str, tensor: Tensor) -> None:
    """A tensor came from the user's data, or from a factory that runs no kernel."""
    note = note_on(tensor._storage)
    note.op, note.site = factory_called(op) if op in _GENERIC_FACTORIES else op, user_site()
    if wishes.values and not op.startswith("empty"):
        for event in probes.non_finite(op, (), (tensor,), note.site, None):
            bus.emit(event)


def data_assigned(tensor: Tensor) -> None:
    """A tensor's `.data` was set, as when a module moves."""
    if is_parameter(tensor):
        take_role(tensor, "parameter")


def kernel(
    op: str, backend: Backend, args: Sequence[Any], results: Sequence[Tensor], span: Span | None
) -> None:
    """A primitive ran. Its node, if it gets one, comes afterwards."""
    node = modes.running_node
    if node is None:
        site, forward = user_site(3), None
    else:
        site, forward = _thread.backward or user_site(), node._site or UNKNOWN
    event = Kernel(op, backend.label, site, get_ident(), span, forward)
    for listener in bus.listeners:
        listener(event)
    if op in _UNUSUAL_OPS:
        op = _note_unusual(op, args, results, site)
    if not results:
        _thread.mutator = op, site
    for result in results:
        storage = result._storage
        note = storage.note
        if note is None and storage.entry is None:
            storage.note = next_id(), op, site  # `note_on` makes a Note of it, if anyone asks.
        elif not (note := note_on(storage)).op:
            note.op = op
        if node is None and result._data.ndim > 1:
            shape = result._data.shape
            if shape[-1] == 1:
                probes.mark_added_axis(op, args, result)
            elif shape[-1] == shape[-2]:
                _look_for_broadcast(op, args, result, site)
    if node is None and _thread.is_following:
        _follow(args, results)
    if wishes.values:
        for found in probes.non_finite(op, args, results, site, forward):
            bus.emit(found)


def _note_unusual(op: str, args: Sequence[Any], results: Sequence[Tensor], site: Site) -> str:
    """Return the name by which the user knows the op."""
    if op == "fused":
        bus.emit(events.Fused(site, args[0].ops, args[0].source))
    elif op != "to":
        return factory_called(op)
    elif modes.running_node is None and not args[0]._storage.exposed:
        note = note_on(results[0]._storage)
        note.site, note.converts = site, contents_of(args[0])
    return op


def _look_for_broadcast(op: str, args: Sequence[Any], result: Tensor, site: Site) -> None:
    if len(args) > 1 and all(map(probes.is_tensor, args[:2])):
        a, b = args[:2]
        if probes.silently_broadcast(a, b) or probes.silently_broadcast(b, a):
            event = events.Broadcast(op, (a._data.shape, b._data.shape), 0, site)
            note_on(result._storage).broadcast = event
            _thread.is_following = _thread.has_broadcast = True


def _follow(args: Sequence[Any], results: Sequence[Tensor]) -> None:
    """Follow broadcasts and cut values, which are outside the graph, to where they join it."""
    tensors = [arg for arg in args if probes.is_tensor(arg)]
    joins = modes.grad_enabled and any(each._edge or each._leaf for each in tensors)
    for arg in tensors:
        if joins and (cut := vars(arg).get("_cut")):
            bus.emit(events.GraphCut(cut[0], 0, 0, cut[1], rejoined=True))
        if (event := note_on(arg._storage).broadcast) is not None:
            for result in results:
                note_on(result._storage).broadcast = event


def loss_broadcast(op: str, input: Tensor, target: Tensor) -> None:
    """A loss is about to broadcast its operands, which is not meant whatever their past."""
    if probes.column_meets_row(input, target) or probes.column_meets_row(target, input):
        bus.emit(events.Broadcast(op, (input._data.shape, target._data.shape), 0, user_site()))


def viewed(op: str, source: Tensor, results: Sequence[Tensor]) -> None:
    """Views were made; no kernel ran."""
    for result in results:
        if result._data.ndim > 1 and result._data.shape[-1] == 1:
            probes.mark_added_axis(op, (source,), result)


def transfer(
    op: str, source: Tensor, target: Tensor, pinned: bool, non_blocking: bool, span: Span | None
) -> None:
    """A copy between devices was queued."""
    site, call, data = user_site(), current_call(), source._data
    note, copy = note_on(source._storage), note_on(target._storage)
    here, there = source._storage.backend, target._storage.backend
    storage, version, region, origin = contents_of(source)
    if not copy.op and op != "copy_":
        copy.op, copy.site = op, site
        copy.moved_from = _shortened(origin or Origin("", UNKNOWN, here.label))
        if origin and origin.site == site and not origin.moved_from and origin.op == op:
            copy.moved_from = None  # As in `tensor(data, device=)`: to the user it was made there.
    event = events.Transfer(here.label, there.label, data.nbytes, site, get_ident(), span, pinned)
    event.forward, event.origin = _forward_site(), origin
    event.instruction, event.discarded = call.instruction, call.discards_move
    event.copy, event.version, event.region = copy.id, version, region
    is_read = call.prints or (data.size == 1 and not there.is_gpu)
    if op in _PARALLEL_OPS:
        event.op = op
    elif call.discards_move or not (call.wholesale or is_read):
        event.storage = storage
    if data.size == 1 and not here.is_gpu and source._storage.has_data:
        event.scalar = None if source._dtype.is_complex else float(data.reshape(()))
    if not non_blocking and here.is_gpu != there.is_gpu:
        _thread.copy = here.is_gpu, call.wholesale or (note.role is not None and data.size > 1)
    bus.emit(event)
    if data.ndim > 1 and data.shape[-1] == 1:
        probes.mark_added_axis(op, (source,), target)
    if wishes.values:
        for found in probes.non_finite(op, (source,), (target,), site, event.forward):
            bus.emit(found)


def converted(source: Tensor, result: Tensor) -> None:
    """A tensor was copied to another dtype on its own device."""
    if modes.running_node is None and current_call().discards_move:
        names = str(source._dtype), str(result._dtype)
        bus.emit(events.ConversionDiscarded(note_on(source._storage).id, *names, user_site()))


def _shortened(origin: Origin) -> Origin:
    """Its birth and its last move, so that a tensor that goes to and fro keeps no long chain."""
    earlier = origin.moved_from
    return origin._replace(moved_from=earlier.moved_from or earlier) if earlier else origin


def sync(op: str, gpu: Backend, span: Span | None) -> None:
    """The host waited for a GPU."""
    (reads, bulk), _thread.copy = _thread.copy or ("synchronize" not in op, False), None
    bus.emit(events.Sync(op, gpu.label, user_site(), get_ident(), span, reads, bulk))


def write(op: str, tensor: Tensor) -> None:
    """A tensor was written in place; its version has already moved on."""
    note = note_on(tensor._storage)
    mutator, site = _thread.mutator
    note.written_at = site = site if op is mutator else user_site(3)
    note.writes += 1
    bus.emit(events.Write(op, note.id, note.writes, site))


def node_made(node: Node, results: Sequence[Tensor]) -> None:
    """A node joined the graph."""
    if dead_nodes:
        bury_nodes()
    for edge in node._edges:
        if edge is not None and edge[0]._site is None:
            _announce_unseen(edge)
    thread = _thread
    for output in results or (getattr(node, "variable", None),):
        if output is not None and hasattr(output, "_storage"):
            break
    else:
        _announce(node, "cpu", (), thread.scopes, user_site())
        return
    if not results and is_parameter(output):
        take_role(output, "parameter")
    note = output._storage.note
    is_new = type(note) is tuple and output._view is None and hasattr(node, "_plan")
    site = note[2] if note and is_new else user_site(3)  # Its kernel has just looked.
    _announce(node, output._storage.backend.label, output._data.shape, thread.scopes, site)
    if thread.has_broadcast and results and (note := note_on(output._storage)).broadcast:
        bus.emit(replace(note.broadcast, node=node._sequence))
        note.broadcast = None


def _announce(
    node: Node, device: str, shape: tuple[int, ...], scopes: tuple[Scope, ...], site: Site
) -> None:
    event = describe_node(node, device, shape, scopes, site)
    watch = watched_nodes[node._sequence] = NodeWatch(node, dead_nodes.append)
    watch.made, node._site = event, site
    bus.emit(event)


def _announce_unseen(edge: Any) -> None:
    """Announce the nodes behind an edge that were made while nobody listened."""
    unseen, edges = {edge[0]: edge}, [edge]
    for each in edges:
        for earlier in each[0]._edges:
            if earlier is not None and earlier[0]._site is None and earlier[0] not in unseen:
                unseen[earlier[0]] = earlier
                edges.append(earlier)
    for node, _, shape, _, backend in sorted(edges, key=lambda each: each[0]._sequence):
        _announce(node, backend.label, shape, (), UNKNOWN)


def bury_nodes() -> None:
    """Report the nodes that have died since the last call."""
    try:
        while True:
            node = dead_nodes.popleft().made.node
            bus.emit(events.NodeDied(node))
            watched_nodes.pop(node, None)
    except IndexError:  # Not tested for first: another thread may take the last.
        return
    except KeyboardInterrupt:  # One may have left the queue unreported.
        dead_nodes.extend([watch for watch in list(watched_nodes.values()) if watch() is None])
        raise


def graph_cut(op: str, tensor: Tensor, result: Tensor | None) -> None:
    """The values of a tensor that needs a gradient were taken without its history."""
    if result is not None and result._data.ndim > 1 and result._data.shape[-1] == 1:
        probes.mark_added_axis(op, (tensor,), result)
    if modes.running_node is None and modes.grad_enabled and not current_call().wholesale:
        node = tensor._edge[0]._sequence if tensor._edge else 0
        site = user_site()
        if result is not None:
            vars(result)["_cut"] = op, site
            _thread.cuts += 1
            _thread.is_following |= _thread.cuts < _CUTS_FOLLOWED
        bus.emit(events.GraphCut(op, node, 0 if node else id_of(tensor), site))


def backward_started(roots: Sequence[Tensor], create_graph: bool) -> None:
    """A backward pass began."""
    bury_nodes()
    edges = [root._edge for root in roots if root._edge is not None]
    for edge in edges:
        if edge[0]._site is None:
            _announce_unseen(edge)
    finite = None
    if wishes.values or all(map(probes.is_on_host, roots)):
        finite = not any(map(probes.worst_value, roots))
    if modes.running_node is None:
        _thread.backward, _thread.is_following = user_site(), _thread.has_broadcast
        if wishes.norms:
            collect_norms()
            sampler.start()
    nodes = tuple(edge[0]._sequence for edge in edges)
    losses = tuple(note_on(root._storage).id for root in roots)
    bus.emit(events.BackwardStarted(nodes, losses, user_site(), finite, create_graph))


def node_run(node: Node, grads: Sequence[Tensor | None], results: Sequence[Tensor | None]) -> None:
    """A node turned `grads` into `results`. While it ran, it was `modes.running_node`."""
    bus.emit(
        events.NodeRun(
            node._sequence, sampler.norm(node._sequence, grads) if sampler.sampling else None
        )
    )


def node_released(node: Node) -> None:
    """A node let go of what it had saved."""
    watch = watched_nodes.get(node._sequence)
    if watch is not None and watch.made.saved:
        bus.emit(events.NodeReleased(node._sequence))


def backward_ended() -> None:
    """A backward pass ended, with an error or without."""
    bus.emit(events.BackwardEnded(norms_follow=modes.running_node is None and sampler.end()))


def collect_norms() -> None:
    """Report the norms that real GPUs have finished since."""
    if norms := sampler.arrived():
        bus.emit(events.NormsArrived(norms))


def gradient_accumulated(leaf: Tensor, had_gradient: bool) -> None:
    """A leaf's `.grad` was set or added to."""
    grad = leaf._grad
    assert grad is not None
    take_role(grad, "gradient")
    bus.emit(events.GradientAccumulated(id_of(leaf), note_on(grad._storage).id, not had_gradient))


def gradient_cleared(leaf: Tensor) -> None:
    """A leaf's `.grad` was set to None, or zeroed by `zero_grad`."""
    bus.emit(events.GradientCleared(id_of(leaf)))


def module_entered(module: Any) -> None:
    """A module was called."""
    thread, kind = _thread, type(module).__name__
    if not thread.scopes:
        bury_nodes()
        thread.paths = survey(module)
    key = id(module)
    thread.scopes += (Scope(thread.paths.get(key, kind), kind, next_id()),)
    thread.calls.append(key)  # With no call since the last line, at which a Ctrl-C could come.
    bus.emit(events.ModuleEntered(thread.scopes, user_site(), get_ident()))


def module_left(module: Any) -> None:
    """A module's call ended, with an error or without."""
    thread = _thread
    if thread.calls and thread.calls[-1] == id(module):  # Or listening began inside the call.
        bus.emit(events.ModuleLeft(thread.scopes, get_ident()))
        del thread.calls[-1]
        thread.scopes = thread.scopes[:-1]


def forget_calls() -> None:
    """Listening has ended, so module calls that are under way will not be seen to end."""
    global _thread
    _thread = _Thread()


def module_moved(module: Any) -> None:
    """`Module.to` or one of its kin ended."""
    survey(module)


def optimizer_step_started(optimizer: Any) -> None:
    """`Optimizer.step` was called."""
    bus.emit(events.StepStarted(_optimizer_id(optimizer), user_site()))


def optimizer_step_ended(optimizer: Any) -> None:
    """`Optimizer.step` returned."""
    fed, starved, on_gpu = [], [], False
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            take_role(parameter, "parameter")
            on_gpu |= parameter._storage.backend.is_gpu
            if parameter._grad is not None:
                fed.append(id_of(parameter))
                if wishes.values:
                    _check_stepped(parameter, type(optimizer).__name__)
            elif parameter._leaf is not None and parameter._leaf.requires_grad:
                starved.append(operand_of(parameter))
    for state in optimizer.state.values() if on_gpu else ():
        for value in state.values() if isinstance(state, dict) else (state,):
            for each in value if isinstance(value, list) else (value,):
                if probes.is_tensor(each):
                    take_role(each, "optimizer state")
    bus.emit(events.StepEnded(_optimizer_id(optimizer), tuple(fed), tuple(starved), user_site()))


def _check_stepped(parameter: Tensor, optimizer: str) -> None:
    operands = parameter, parameter._grad
    for found in probes.non_finite(f"{optimizer}.step", operands, (parameter,), user_site(), None):
        bus.emit(found)


def _optimizer_id(optimizer: Any) -> int:
    return vars(optimizer).get("_id") or vars(optimizer).setdefault("_id", next_id())


def failed(
    error: BaseException, kind: Any, op: str, args: Sequence[Any], node: Node | None = None
) -> None:
    """An error is about to be raised; a listener may add to its text."""
    if "_reported" in vars(error):  # On its way out through several layers.
        return
    vars(error)["_reported"] = True
    bury_nodes()
    operands = tuple(operand_of(arg) for arg in args if probes.is_tensor(arg))
    event = events.Failed(kind, op, user_site(), [], operands, node._sequence if node else 0)
    if kind == "out-of-memory":
        event.device, event.nbytes = getattr(error, "_request", ("", 0))
    bus.emit(event)
    if event.advice:
        error.args = ("\n\n".join([str(error), *event.advice]),)
