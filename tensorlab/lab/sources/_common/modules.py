"""Describes each model to listeners, when one of its modules is first called or someone reads."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple

from tensorlab._base.events import ModuleInfo, ModulesFound
from tensorlab._base.sites import library_site
from tensorlab.lab.sources._common.instrument import Instrument
from tensorlab.lab.sources._common.known_modules import KnownModule, Series
from tensorlab.lab.sources._common.module_names import (
    Named,
    Search,
    best_model,
    modules_among,
    variables_in,
    wrapped_by,
)
from tensorlab.lab.sources._common.names import Namespace
from tensorlab.lab.sources._common.scopes import module_id, share_id, submodules

_OWN_IDS = 8  # So many models of a series get ids of their own, and the rest share the last one's.
_MOST_SERIES = 1024
_REPORT_EVERY = 4096  # New modules. A report lets go of the dead ones.
_DEEPEST_OUTPUT = 3


class _Parameter(NamedTuple):
    elements: int
    nbytes: int
    is_trained: bool
    device: str


def identify(instrument: Instrument, module: Any, caller: KnownModule | None) -> KnownModule:
    """For a module that is not known yet, or whose model may have got a better name since."""
    table = instrument.modules
    hooks = vars(module).get("_forward_hooks")
    if (known := table.by_hooks.get(id(hooks))) and (original := known.reference()) is not None:
        is_replica = original is not module and vars(original).get("_forward_hooks") is hooks
        if is_replica:  # One of those that `DataParallel` makes at each step.
            return known
    with instrument.inspector.looking():
        try:
            return _identify(instrument, module, caller)
        except Exception:  # A half-built or unusual object must not stop the user's call.
            return _identify_alone(instrument, module, caller)


def _identify_alone(instrument: Instrument, module: Any, caller: KnownModule | None) -> KnownModule:
    known, kind = instrument.modules.add(module, module_id(module)), type(module).__name__
    if not known.is_announced:
        path = f"{caller.info.path}.{kind}()" if caller else kind
        known.info = ModuleInfo(known.id, caller.id if caller else 0, path, kind)
        known.parent, known.is_announced = caller, True
        instrument.bus.emit(ModulesFound((known.info,)))
    return known


def _identify(instrument: Instrument, module: Any, caller: KnownModule | None) -> KnownModule:
    table, parts = instrument.modules, list(submodules(module))
    shape_of = instrument.inspector.shape
    structure = tuple(
        (path, type(part).__name__, *map(shape_of, _own_parameters(part))) for path, part in parts
    )
    key = instrument.inspector.user_site(), caller and caller.id, structure
    series = table.series.get(key)
    is_long = series and series.count >= _OWN_IDS and id(module) not in table.by_identity
    if series and is_long and series.parts[0].reference() is None:
        return _continue(instrument, series, parts)
    model = Search(instrument.module_type).model_of(module)
    holder, kind = None, type(module).__name__
    if model is None or model.module is module:
        inside = f"{caller.info.path}." if caller else ""
        if model is None or model.name == kind:  # The latter is held only by a private field.
            model = Named(f"{inside}{kind}" + "()" * bool(caller), module)
        holder = caller if caller and model.name.startswith(inside) else None
        if series and is_long and series.parts[0].info.path == model.name:
            return _continue(instrument, series, parts)
    if (inner := wrapped_by(module)) is not None and model.module is module:
        _describe_wrapped(instrument, inner, module)
    _describe(instrument, model, holder)
    if id(module) not in table.by_identity:  # It lies in a part that another model has claimed.
        _describe(instrument, Named(kind, module), None)
    if len(table.series) >= _MOST_SERIES:
        table.series.clear()
    known = [table.by_identity.get(id(part)) for _, part in parts]
    if all(known):
        table.series[key] = Series(series.count + 1 if series else 1, list(filter(None, known)))
    return table.by_identity[id(module)]


def _describe_wrapped(instrument: Instrument, inner: Any, wrapper: Any) -> None:
    """What a wrapper holds keeps the user's name for it, if there is one."""
    chain = [wrapper]
    while inner is not None and not any(inner is each for each in chain):
        chain.append(inner)
        inner = wrapped_by(inner)
    model = Search(instrument.module_type).variable_of(chain[-1])
    if model is not None and any(model.module is each for each in chain[1:]):
        _describe(instrument, model, None)
        instrument.modules.by_identity[id(model.module)].keeps_name = True


def _continue(instrument: Instrument, series: Series, parts: list[tuple[str, Any]]) -> KnownModule:
    table = instrument.modules
    for known, (_, part) in zip(series.parts, parts, strict=True):
        if id(part) not in table.by_identity:
            share_id(part, known.id)
            table.bind(part, known)
    return series.parts[0]


def refresh(instrument: Instrument, spaces: Iterable[Namespace]) -> None:
    """Describe the models that variables hold, and again those that may have changed."""
    table, described = instrument.modules, set()
    # Another thread may be building a model. The next reading will find it whole.
    with instrument.inspector.looking(), suppress(Exception):
        named = modules_among(variables_in(spaces), instrument.module_type)
        owners: dict[int, list[Named]] = {}
        for each in named:
            for _, part in submodules(each.module):
                owners.setdefault(id(part), []).append(each)
        models = [best_model(owners[id(each.module)], each.module) for each in named]
        for model in filter(None, models):
            known = table.by_identity.get(id(model.module))
            parent = known.parent.reference() if known and known.parent else None
            is_wrapped = parent is not None and wrapped_by(parent) is model.module
            if id(model.module) not in described and (parent is None or is_wrapped):
                described.add(id(model.module))
                _describe(instrument, model, None)
                is_wrapped |= len({id(each.module) for each in owners[id(model.module)]}) > 1
                table.by_identity[id(model.module)].keeps_name = is_wrapped
        for known in list(table.by_id.values()):
            module = known.reference()
            is_model = known.is_announced and known.parent is None and module is not None
            if is_model and id(module) not in described:
                _describe(instrument, Named(known.info.path, module), None)


def _describe(instrument: Instrument, model: Named, holder: KnownModule | None) -> None:
    """Emit a model's tree, unless listeners have it as it is."""
    table = instrument.modules
    members = {id(part) for _, part in submodules(model.module)}
    rows: list[tuple[KnownModule, str, Any]] = []
    waiting, seen = [(model.name, model.module, holder)], set()
    while waiting:
        path, module, parent = waiting.pop()
        known = table.by_identity.get(id(module))
        if id(module) in seen or (rows and known and _is_claimed(known, members)):
            continue
        seen.add(id(module))
        if known is None:
            known = table.add(module, module_id(module))
        elif rows and known.keeps_name:
            path = known.info.path
        if rows or holder:
            known.parent = parent
        rows.append((known, path, module))
        children = [
            (name, each) for name, each in list(module._modules.items()) if each is not None
        ]
        waiting += [(f"{path}.{name}", each, known) for name, each in reversed(children)]
    sizes: dict[int, _Parameter] = {}
    infos = tuple(_info(instrument, *row, sizes) for row in rows)
    pairs = [(row[0], info) for row, info in zip(rows, infos, strict=True)]
    if not all(known.is_announced and known.info == info for known, info in pairs):
        for known, info in pairs:
            known.info, known.is_announced = info, True
        instrument.bus.emit(ModulesFound(infos))
    for known, _, module in rows:
        for each in (*_own_parameters(module), *list(module._buffers.values())):
            if each is not None and not instrument.inspector.storage_history(each).is_owned:
                instrument.set_owner(each, known.id)
    if table.added >= _REPORT_EVERY:
        table.report()


def _is_claimed(known: KnownModule, members: set[int]) -> bool:
    """Whether it belongs to another live model, as the layers of a slice of a `Sequential` do."""
    parent = known.parent.reference() if known.parent else None
    return parent is not None and id(parent) not in members


def _own_parameters(module: Any) -> list[Any]:
    return [each for each in list(module._parameters.values()) if each is not None]


def _info(
    instrument: Instrument, known: KnownModule, path: str, module: Any, sizes: dict[int, _Parameter]
) -> ModuleInfo:
    inspector, held = instrument.inspector, {}
    for _, part in submodules(module):
        for each in _own_parameters(part):
            if id(each) not in sizes:
                sizes[id(each)] = _Parameter(
                    int(prod(inspector.shape(each))),
                    int(inspector.nbytes(each)),
                    inspector.requires_grad(each),
                    inspector.storage_history(each).device,
                )
            held[id(each)] = sizes[id(each)]
    return ModuleInfo(
        module=known.id,
        parent=known.parent.id if known.parent else 0,
        path=path,
        kind=type(module).__name__,
        parameters=sum(each.elements for each in held.values()),
        trainable=sum(each.elements for each in held.values() if each.is_trained),
        parameter_bytes=sum(each.nbytes for each in held.values()),
        devices=tuple(sorted({each.device for each in held.values()})),
    )


def note_call(instrument: Instrument, known: KnownModule, output: Any) -> None:
    """Note where a module was called, and what it gave."""
    inspector = instrument.inspector
    known.looks -= 1
    if known.calls == 1 and known.parent is None and (model := known.reference()) is not None:
        with inspector.looking(), suppress(Exception):  # Lazy layers have their sizes only now.
            _describe(instrument, Named(known.info.path, model), None)
    if known.parent is None and inspector.is_grad_enabled():  # Backward may never come.
        with inspector.looking():
            instrument.activations.count("call")
    known.site, known.library = inspector.user_site(), library_site()
    if (tensor := _main_tensor(inspector.tensor_type, output, _DEEPEST_OUTPUT)) is not None:
        with inspector.looking():
            shape = inspector.shape(tensor)
            if all(type(size) is int for size in shape):  # Not so under a tracer.
                known.shape, known.device = shape, inspector.storage_history(tensor).device


def _main_tensor(kind: type, output: Any, depth: int) -> Any:
    """The first tensor of an output, passing over the loss that some models put in front."""
    if isinstance(output, kind):
        return output
    if not depth or not isinstance(output, tuple | list | dict):
        return None
    if isinstance(output, dict):
        named = list(dict.items(output))[:8]
        parts = [each for key, each in named if key != "loss"] or [each for _, each in named]
    else:
        parts = list(output[:8])
    found = (_main_tensor(kind, each, depth - 1) for each in parts)
    return next((each for each in found if each is not None), None)
