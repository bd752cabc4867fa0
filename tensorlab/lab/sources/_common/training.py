"""Module calls, backward passes, gradients and optimizer steps."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from tensorlab._base import events
from tensorlab._base.sites import Site
from tensorlab.lab.sources._common import discrete, modules
from tensorlab.lab.sources._common.history import WeakTable, next_id
from tensorlab.lab.sources._common.instrument import Instrument
from tensorlab.lab.sources._common.scopes import ModuleCall, OutermostCall, scopes_of, submodules

_MOST_MODELS = 256

_optimizer_ids = WeakTable()
_lacking_gradients = WeakTable()  # By optimizer: the `id` of each such parameter at its last step.


def module_entered(instrument: Instrument, module: Any) -> None:
    thread, inspector = instrument.thread, instrument.inspector
    outer, known = thread.call, instrument.modules.by_identity.get(id(module))
    is_watched = instrument.sampler.gap is None
    if outer is None:
        # A model that was met while it was being built has a name only by its own first call.
        if known is None or (is_watched and not known.calls and known.parent is None):
            known = modules.identify(instrument, module, None)
        instrument.nodes.report_deaths()
        _mark_new_model(instrument, module)
        call: ModuleCall = OutermostCall(module, known, inspector.forward_site() is not None)
        if is_watched and not call.in_backward:
            known.outer_calls += 1
            known.graph_calls += inspector.is_grad_enabled()
    else:
        known = known or modules.identify(instrument, module, outer.known)
        call = ModuleCall()
        call.key, call.module, call.known = id(module), known.id, known
        call.in_backward, call.outer, call.scopes = outer.in_backward, outer, None
    if is_watched and not call.in_backward:
        known.calls += 1
    thread.call = call
    if outer is None or thread.has_waited:
        thread.has_waited = False
        site = inspector.user_site()
        instrument.bus.emit(events.ModuleEntered(scopes_of(call), site, thread.ident))
        if outer is None and not call.in_backward:
            instrument.module_modes.model_called(module, site)


def module_left(instrument: Instrument, module: Any, output: Any) -> None:
    thread = instrument.thread
    call = thread.call
    if call is None or call.key != id(module):  # Watching began inside the call.
        return
    if call.known.looks > 0 and not call.in_backward:
        modules.note_call(instrument, call.known, output)
    if call.outer is None and instrument.sampler.gap is None:
        event = events.ModuleLeft(scopes_of(call), thread.ident)
        if instrument.inspector.is_grad_enabled():
            instrument.steps.emit_in_order("left", event)
        else:  # It made no node, so steps are alike however many such calls they have.
            instrument.bus.emit(event)
    if call.outer is None:
        instrument.phases.model_returned()
    thread.call = call.outer


def mark_parameters(instrument: Instrument, module: Any) -> None:
    for _, part in submodules(module):
        # The weights of `DataParallel`'s replicas in PyTorch are plain tensors.
        replicated = vars(part).get("_former_parameters", {})
        for parameter in (*part._parameters.values(), *replicated.values()):
            if parameter is not None:
                instrument.set_kind(parameter, "parameter")


def _mark_new_model(instrument: Instrument, model: Any) -> None:
    """A model may have been built before watching began."""
    known = instrument.thread.models
    if id(model) not in known or known[id(model)]() is not model:
        if len(known) >= _MOST_MODELS:
            known.clear()
        mark_parameters(instrument, model)
        known[id(model)] = weakref.ref(model)


def backward_started(
    instrument: Instrument,
    roots: Sequence[Any],
    nodes: tuple[int, ...],
    site: Site,
    creates_graph: bool,
    is_outermost: bool,
) -> None:
    """`nodes` are the numbers of the roots' nodes, which have been reported."""
    inspector, thread = instrument.inspector, instrument.thread
    finite = _are_finite(instrument, roots)
    if is_outermost:
        thread.backward_site, thread.is_following = site, thread.has_broadcast
        instrument.activations.count(site)
        if thread.ops_to_follow:
            thread.ops_to_follow = 0
            discrete.reached_loss(instrument, roots)
        if instrument.options.sample_norms or instrument.norms.owed:
            instrument.collect_norms()
            instrument.norms.saw_loss(finite is not False)
            instrument.norms.start(instrument.steps.flush)
    repeats = instrument.steps.pass_begins(site)
    losses = tuple(inspector.storage_history(root).id for root in roots)
    instrument.bus.emit(events.BackwardStarted(nodes, losses, site, finite, creates_graph, repeats))


def backward_skipped(instrument: Instrument, roots: Sequence[Any], site: Site) -> None:
    """Takes the place of `backward_started` and `backward_ended` in a gap."""
    instrument.bus.emit(events.BackwardSkipped(site, _are_finite(instrument, roots)))
    instrument.values.collect()


def _are_finite(instrument: Instrument, losses: Sequence[Any]) -> bool | None:
    inspector = instrument.inspector
    if instrument.options.check_values:
        return instrument.values.check_losses(losses)
    if all(map(inspector.is_on_host, losses)):
        return not any(map(inspector.worst_value, losses))
    return None


def backward_ended(instrument: Instrument, is_outermost: bool) -> None:
    instrument.values.collect()
    norms_follow = is_outermost and instrument.norms.end()
    instrument.bus.emit(events.BackwardEnded(norms_follow, repeats=instrument.steps.pass_ends()))


def gradient_accumulated(instrument: Instrument, leaf: int, grad: Any, is_fresh: bool) -> None:
    history = instrument.set_kind(grad, "gradient")
    instrument.bus.emit(events.GradientAccumulated(leaf, history.id, is_fresh))
    instrument.values.check_gradient(history, leaf)


def step_started(instrument: Instrument, optimizer: Any, site: Site) -> None:
    instrument.thread.optimizer = weakref.ref(optimizer)
    instrument.sampler.optimizer_called(optimizer, site)
    instrument.phases.optimizer_called(site)
    instrument.learning.step_started(optimizer)
    instrument.bus.emit(events.StepStarted(_id_of(optimizer), site))


def step_ended(instrument: Instrument, optimizer: Any) -> None:
    report = _report_step if instrument.sampler.gap is None else _report_step_in_gap
    site = instrument.inspector.user_site()
    report(instrument, optimizer, site)
    instrument.learning.step_ended(optimizer, _id_of(optimizer), site)
    instrument.phases.optimizer_stepped(_id_of(optimizer), site)
    instrument.sampler.optimizer_stepped(optimizer)


def _report_step_in_gap(instrument: Instrument, optimizer: Any, site: Site) -> None:
    """A finding that a parameter gets no gradient must go as soon as one comes."""
    inspector, lacking, fed = instrument.inspector, _lacking_gradients.get(optimizer), []
    for group in optimizer.param_groups if lacking else ():
        for parameter in group["params"]:
            if id(parameter) in lacking and inspector.gradient(parameter) is not None:
                lacking.remove(id(parameter))
                fed.append(inspector.tensor_history(parameter).id)
    instrument.bus.emit(events.StepEnded(_id_of(optimizer), tuple(fed), (), site))


def _report_step(instrument: Instrument, optimizer: Any, site: Site) -> None:
    inspector, lacking = instrument.inspector, _lacking_gradients.put(optimizer, set())
    with_gradient, without_gradient, on_gpu = [], [], False
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            on_gpu |= instrument.set_kind(parameter, "parameter").device != "cpu"
            if (grad := inspector.gradient(parameter)) is not None:
                with_gradient.append(inspector.tensor_history(parameter).id)
                if instrument.options.check_values:
                    name = f"{type(optimizer).__name__}.step"
                    instrument.check_values(name, (parameter, grad), (parameter,), site)
            # Under FSDP, a parameter can have no element on this rank.
            elif inspector.requires_grad(parameter) and 0 not in inspector.shape(parameter):
                lacking.add(id(parameter))
                if not instrument.sampler.is_partial:  # Or the cause may not have been seen.
                    without_gradient.append(instrument.operand(parameter))
    if on_gpu:
        instrument.mark_state(optimizer)
    instrument.bus.emit(
        events.StepEnded(_id_of(optimizer), tuple(with_gradient), tuple(without_gradient), site)
    )


def _id_of(optimizer: Any) -> int:
    return _optimizer_ids.get(optimizer) or _optimizer_ids.put(optimizer, next_id())
