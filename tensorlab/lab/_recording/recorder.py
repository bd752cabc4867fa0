"""Feeds events to the folds, from any thread, without making the program wait for a reader."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from tensorlab._base import events
from tensorlab._base.forks import fork_safe
from tensorlab._base.overrides import overriding
from tensorlab.lab._recording import health, overlap
from tensorlab.lab._recording.reruns import Reruns
from tensorlab.lab._recording.state import State
from tensorlab.lab._recording.step_finder import StepFinder

Handler = Callable[[Any], None]

_BATCH = 256
_LONGEST_WAIT = 5.0  # Seconds.
# These come by the thousand, and are folded in batches. The rest are folded at once, while the
# frames whose names a finding needs are still there.
_FREQUENT = frozenset(
    {
        events.Kernel,
        events.Fused,
        events.Alloc,
        events.Free,
        events.KindAssigned,
        events.Write,
        events.NodeMade,
        events.NodeSaved,
        events.NodesSkipped,
        events.NodeRun,
        events.NodeReleased,
        events.NodeDied,
        events.GradientAccumulated,
        events.GradientsCleared,
        events.ModuleEntered,
        events.ModulesFound,
        events.OwnerAssigned,
        events.ActivationsCounted,
        events.StepStarted,
        events.StepCounted,
        events.PhaseChanged,
        events.ProductRated,
        events.StepMeasured,
        events.ScaleUpdated,
        events.SoftmaxOverRows,
        events.UnusualMode,
        events.PeakReached,
    }
)
# Losing one of these would leave the state wrong for good, and folding one twice does no harm.
_REPEATABLE = frozenset(
    {events.Alloc, events.Free, events.KindAssigned}
    | {events.NodeReleased, events.NodeDied, events.BackwardEnded, events.DetailChanged}
)


class Recording:
    """Events wait in a queue, so one that comes from a finalizer never lands inside a fold."""

    def __init__(
        self,
        state: State | None = None,
        settle: Callable[[], None] | None = None,
        is_eager: bool = False,
    ) -> None:
        """`is_eager` says that rules may want names even for a step that repeats the last."""
        self.state = state = state or State()
        self._settle = settle
        self._pending: deque[events.Event] = deque()
        self._lock = fork_safe(threading.RLock())
        self._busy = self._is_repeating = self.is_paused = False
        self.is_eager = is_eager
        self._batch = 1  # It grows, so that a short program is followed closely.
        self._overlap_seen_at = 0  # In events.
        totals, memory, graph, marks = state.totals, state.memory, state.graph, state.marks
        reruns = Reruns(state)
        self.steps = steps = StepFinder(state.timing)
        self._settled_at = 0  # In events.
        self._folds: dict[type, list[Handler]] = {
            events.Kernel: [totals.kernel],
            events.Fused: [totals.fusion],
            events.Transfer: [totals.transfer],
            events.Collective: [totals.collective],
            events.Sync: [totals.sync],
            events.Alloc: [memory.alloc],
            events.Free: [memory.free],
            events.KindAssigned: [memory.kind_assigned],
            events.NodeMade: [graph.node_made, memory.node_saved],
            events.NodeSaved: [memory.node_saved],
            events.NodesSkipped: [graph.nodes_skipped],
            events.NodeRun: [graph.node_run],
            events.NodeReleased: [graph.node_released, memory.node_let_go],
            events.NodeDied: [graph.node_died, memory.node_let_go],
            events.BackwardStarted: [
                graph.backward_started,
                partial(health.backward_started, state),
            ],
            events.BackwardEnded: [graph.backward_ended],
            events.OwnerAssigned: [memory.owner_assigned],
            events.ActivationsCounted: [state.modules.counted],
            events.ModulesFound: [state.modules.found],
            events.ModulesCalled: [state.modules.called],
            events.Failed: [graph.failed],
            events.LeavesChecked: [partial(health.leaves_checked, state)],
            events.NormsArrived: [graph.norms_arrived],
            events.StepEnded: [lambda _: marks.step(memory.tick)],
            events.StepMeasured: [lambda e: state.learning.step_measured(e, marks.step_count)],
            events.LayersSampled: [lambda e: state.learning.layers_sampled(e, marks.step_count)],
            events.PeakReached: [memory.peak_reached],
            events.StepCounted: [state.sampling.step_counted],
            events.DetailChanged: [state.sampling.detail_changed],
            events.CellStarted: [reruns.cell_started],
            events.CellEnded: [lambda _: marks.end_cell(totals, memory, graph), reruns.cell_ended],
            events.CellsDeleted: [reruns.cells_deleted],
        }
        for kind in (
            events.Kernel,
            events.Transfer,
            events.Collective,
            events.Sync,
            events.ProductRated,
        ):
            self._folds.setdefault(kind, []).append(steps.events.append)
        self._folds[events.PhaseChanged] = [steps.phase_changed]
        self._folds[events.CellStarted].insert(0, steps.cell_started)
        self._folds[events.CellEnded].append(steps.end_run)
        self._handlers = {kind: list(folds) for kind, folds in self._folds.items()}

    def listen(self, kind: type, handler: Handler) -> None:
        """Have `handler` see each event of a type before the folds do."""
        self._handlers.setdefault(kind, []).insert(0, handler)

    def feed(self, event: events.Event) -> None:
        pending = self._pending
        pending.append(event)
        if len(pending) < self._batch and (type(event) in _FREQUENT or self._is_routine(event)):
            return
        # An error's advice is needed now, and a queue must not grow for as long as a reader takes.
        waits = type(event) is events.Failed or len(pending) % (400 * _BATCH) == 0
        try:
            acquired = self._lock.acquire(timeout=_LONGEST_WAIT if waits else 0)
        except BaseException:  # A Ctrl-C comes as the call returns, perhaps with the lock.
            with suppress(RuntimeError):
                self._lock.release()
            raise
        if acquired:
            try:
                self._drain()
            finally:
                self._lock.release()

    def _is_routine(self, event: events.Event) -> bool:
        """Whether no rule will want names for it, so that it may wait for a batch as well."""
        if type(event) is events.BackwardStarted or type(event) is events.BackwardEnded:
            self._is_repeating = event.repeats and not self.is_eager
            return self._is_repeating
        if type(event) is events.StepEnded:
            return self._is_repeating and not event.without_gradient
        return type(event) is events.ModuleLeft and len(event.scopes) > 1

    @contextmanager
    def reading(self) -> Iterator[State]:
        """The state, up to date, and locked against new events for the block."""
        with self._lock:
            self._drain()
            was_busy, self._busy = self._busy, True
            try:
                state = self.state
                if not was_busy:
                    self._settle_times()
                    self._measure_overlap()
                    state.marks.update_cell(state.totals, state.memory, state.graph)
                yield state
            finally:
                self._busy = was_busy

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Ignore the block's events, except the freeing of storages and nodes from before it."""
        ends = {kind: self._handlers[kind] for kind in (events.Free, events.NodeDied)}
        undo = ExitStack()
        try:
            with self.reading():
                undo.enter_context(overriding(self, "_handlers", ends))
                undo.enter_context(overriding(self, "is_paused", True))
            yield
        finally:
            with self.reading():
                undo.close()

    def _drain(self) -> None:
        if self._busy:
            return
        self._busy = True
        event = None
        try:
            pending, handlers = self._pending, self._handlers
            count = len(pending)
            self.state.events += count
            self._batch = min(_BATCH, self.state.events // 64)
            for _ in range(count):
                event = pending[0]
                del pending[0]  # A Ctrl-C would lose what `popleft` returned.
                for handler in handlers.get(type(event), ()):
                    try:
                        handler(event)
                    except Exception as error:  # The program must run as it would unwatched.
                        self._note_failure(type(event), error)
            if self.state.events - self._settled_at >= _BATCH:
                self._settle_times()
            if self.state.events >= self._overlap_seen_at + overlap.LOOK_EVERY:
                self._measure_overlap()
        except BaseException:
            self._recover(event)
            raise
        finally:
            self._busy = False

    def _recover(self, event: events.Event | None) -> None:
        """A Ctrl-C cut a fold short: apply the event again, and recount the memory totals."""
        if type(event) in _REPEATABLE:
            for fold in self._folds[type(event)]:
                fold(event)
        self.state.memory.recount()

    def _note_failure(self, kind: type, error: Exception) -> None:
        note = f"The lab failed on a {kind.__name__} event, so its answers may be wrong"
        if not any(each.startswith(note) for each in self.state.notes):
            self.state.notes.append(f"{note}: {error!r}")

    def _measure_overlap(self) -> None:
        self._overlap_seen_at = self.state.events
        if self.state.totals._overlaps:
            self._settle_times()
            overlap.measure_overlap(self.state.totals)

    def _settle_times(self) -> None:
        if self.state.totals.unsettled:
            if self._settle is not None:
                self._settle()
            self.state.totals.settle()
        self._settled_at = self.state.events
        try:
            self.steps.settle()
        except Exception as error:  # The program must run as it would unwatched.
            self._note_failure(events.PhaseChanged, error)
