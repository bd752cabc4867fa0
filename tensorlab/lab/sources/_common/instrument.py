"""The state of watching one engine. The functions beside this file work on it."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorlab._base.bus import Bus
from tensorlab._base.events import KindAssigned, MemoryKind, NormsArrived, Operand, OwnerAssigned
from tensorlab._base.sites import Site
from tensorlab.lab.sources._common.activations import ActivationCounter
from tensorlab.lab.sources._common.clipping import ClipWatcher
from tensorlab.lab.sources._common.history import StorageHistory
from tensorlab.lab.sources._common.inspector import Inspector, tensors_of_type
from tensorlab.lab.sources._common.known_modules import KnownModules
from tensorlab.lab.sources._common.learning import LearningSampler
from tensorlab.lab.sources._common.leaves import LeafChecker
from tensorlab.lab.sources._common.live_nodes import LiveNodes
from tensorlab.lab.sources._common.module_modes import ModeWatcher
from tensorlab.lab.sources._common.norms import NormSampler
from tensorlab.lab.sources._common.phases import PhaseTracker
from tensorlab.lab.sources._common.repeated_steps import RepeatedSteps
from tensorlab.lab.sources._common.sampler import Sampler
from tensorlab.lab.sources._common.scopes import ModuleCall
from tensorlab.lab.sources._common.stream_order import StreamOrder
from tensorlab.lab.sources._common.values import ValueChecker


class RecordingOptions:
    """How many listeners want each of the costly extras."""

    check_values = 0
    sample_norms = 0
    full = sampled = 0  # By their detail.


class ThreadState(threading.local):
    def __init__(self) -> None:
        self.ident = threading.get_ident()
        self.call: ModuleCall | None = None  # The innermost.
        self.models: dict[int, weakref.ref[Any]] = {}  # Whose parameters are known, by `id`.
        self.optimizer: weakref.ref[Any] | None = None  # The last to begin a step.
        self.backward_site: Site | None = None  # Of the outermost backward call.
        self.has_waited = False  # Since the last module call.
        self.is_following = False  # There are broadcasts or cuts to follow through kernels.
        self.cuts = 0
        self.ops_to_follow = 0  # For the results of `argmax` and the like.
        self.has_broadcast = False  # Some storage comes from one that has reached no node yet.


class Instrument:
    module_type: type  # Its source sets it.

    def __init__(self, inspector: Inspector, bus: Bus) -> None:
        self.inspector, self.bus = inspector, bus
        self.tensors_among = partial(tensors_of_type, inspector.tensor_type)
        self.options = RecordingOptions()
        self.thread = ThreadState()
        self.compiled_calls = 0  # Each may have written to any tensor, unseen.
        self.modules = KnownModules(bus)
        self.nodes = LiveNodes(bus, inspector)
        self.norms = NormSampler(inspector)
        self.leaves = LeafChecker(bus, inspector)
        self.values = ValueChecker(bus, inspector)
        self.steps = RepeatedSteps(bus, inspector, self.nodes, self.norms)
        self.activations = ActivationCounter(self)
        self.streams = StreamOrder(self)
        self.sampler = Sampler(self)
        self.phases = PhaseTracker(self)
        self.learning = LearningSampler(self)
        self.clipping = ClipWatcher(bus, inspector)
        self.module_modes = ModeWatcher(self)
        # By a line with an `argmax` or the like: the passes before its first call, and its calls.
        self.discrete_lines: dict[Site, tuple[int, int]] = {}

    def current_module(self) -> int:
        """The innermost module that is running; in backward, the one that made the running node."""
        call, forward = self.thread.call, self.inspector.forward_module()
        return call.module if call and (forward is None or call.in_backward) else forward or 0

    def flush_graph(self) -> None:
        """Emit the graph events that were deferred, and the deaths since."""
        self.steps.flush()
        self.nodes.report_deaths()

    def collect_norms(self) -> None:
        """Emit the norms that real GPUs have finished since."""
        if norms := self.norms.arrived():
            self.bus.emit(NormsArrived(norms))
        self.leaves.collect()
        self.learning.collect()

    def check_values(
        self,
        op: str,
        args: Sequence[Any],
        results: Sequence[Any],
        site: Site,
        forward: Site | None = None,
    ) -> None:
        tensors = self.tensors_among(args)
        for result in results:
            self.values.check(op, result, args, tensors, site, forward)

    def set_kind(self, tensor: Any, kind: MemoryKind) -> StorageHistory:
        """The first kind sticks. Only the GPUs' memory is sorted by it."""
        history = self.inspector.storage_history(tensor)
        if history.kind is None:
            history.kind = kind
            if history.on_gpu:
                self.bus.emit(KindAssigned(history.id, history.device, kind))
        return history

    def set_owner(self, tensor: Any, module: int) -> None:
        """Its memory counts as the module's, wherever it was made."""
        history = self.inspector.storage_history(tensor)
        history.module, history.is_owned = module, True
        if history.on_gpu:
            self.bus.emit(OwnerAssigned(history.id, history.device, module))

    def mark_state(self, optimizer: Any) -> None:
        inspector = self.inspector
        for parameter, state in optimizer.state.items():
            for each in self.tensors_among(state.values() if isinstance(state, dict) else [state]):
                history = self.set_kind(each, "optimizer state")
                if not history.is_owned and isinstance(parameter, inspector.tensor_type):
                    self.set_owner(each, inspector.storage_history(parameter).module)

    def operand(self, tensor: Any) -> Operand:
        history, shape = self.inspector.storage_history(tensor), self.inspector.shape(tensor)
        ids = self.inspector.tensor_history(tensor).id, history.id
        return Operand(
            *ids, history.writes, history.device, shape, history.origin, history.written_at
        )
