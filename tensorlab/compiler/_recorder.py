"""Decides which calls to defer, and when each must run."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

from tensorlab._backends.cpu.jit.target import ENABLED
from tensorlab._backends.formulas import Signature, signature_entry
from tensorlab._backends.tracing import BOOL
from tensorlab._base import dtypes
from tensorlab._base.forks import cached_property
from tensorlab._base.modes import modes
from tensorlab._core.interceptor import Interceptor
from tensorlab._core.pointwise import Pointwise
from tensorlab._core.tensor_base import TensorBase
from tensorlab._core.tracking import differentiable_positions
from tensorlab._ops.reductions.extremes import Amax, Amin
from tensorlab._ops.reductions.sums import Mean, Sum
from tensorlab.compiler._chain import Reduction, is_fusible
from tensorlab.compiler._gradients import has_plain_gradient
from tensorlab.compiler._payoff import Payoff, Payoffs
from tensorlab.compiler._pending import DeferredCall, Pending, snapshot
from tensorlab.compiler._running import run_fused, run_unfused, unfinished
from tensorlab.compiler._sealed import is_sealed

_LONGEST_CHAIN = 40  # With three operands a call, a kernel stays within its 128 arguments.
_MOST_RESULTS = 4
_FLOATS = (dtypes.float32, dtypes.float64, dtypes.float16, dtypes.bfloat16)
# By `forward`, so that a subclass is fused unless it computes something else.
_REDUCTIONS = {Sum.forward: "sum", Mean.forward: "mean", Amax.forward: "max", Amin.forward: "min"}
_REDUCTION_GRADIENTS = {"sum": Sum.grad_a, "mean": Mean.grad_a}  # Those that `FusedBackward` has.
_PRUNED_EVERY = 4096

# Not on the module, which would then store and copy them.
_payoffs: weakref.WeakKeyDictionary[Any, Payoffs] = weakref.WeakKeyDictionary()


class Recorder(Interceptor):
    """The interceptor for one call of a compiled function."""

    in_backward = in_recomputation = False

    def __init__(self, check_sealed: Callable[[], bool], learnt: Payoff | None = None) -> None:
        self.payoff = Payoff()
        self._check_sealed, self._learnt = check_sealed, learnt
        # Oldest first. A weak dictionary's callback is in Python, and could swallow a Ctrl-C.
        self._waiting: list[weakref.ref[Pending]] = []

    @cached_property
    def _is_sealed(self) -> bool:
        """Worked out only if an op meets memory that is shared."""
        return self._check_sealed()

    def added_to(self, stack: tuple[Interceptor, ...]) -> tuple[Interceptor, ...]:
        # Outside the others, so it sees each call as autocast and the like left it.
        watchers = sum(each.only_watches for each in stack)
        return (*stack[:watchers], self, *stack[watchers:])

    def apply(self, op: Any, *args: Any) -> Any:
        if op.mutates:
            self.flush()
        position = self.payoff.intercepted
        self.payoff.intercepted += 1
        if self._learnt is not None and position not in self._learnt.worthwhile:
            return NotImplemented
        if modes.streams or (modes.saved_tensor_hooks and modes.grad_enabled):
            return NotImplemented  # Both promise something about when an op runs.
        call = None
        if issubclass(op, Pointwise):
            # A write through another library's array is not seen, and so must not be possible.
            if not any(map(_is_shared, args)) or self._is_sealed:
                call = _defer_pointwise(op, args)
        elif op.execute is None and op.forward in _REDUCTIONS:
            call = _defer_reduction(op, args)
        if call is None:
            return NotImplemented
        call.payoff, call.position = self.payoff, position
        tensor = Pending.of(call, compute)
        self._waiting.append(weakref.ref(tensor))
        if len(self._waiting) % _PRUNED_EVERY == 0:
            self._waiting = [each for each in self._waiting if type(each()) is Pending]
        return tensor

    def _calls(self) -> list[DeferredCall]:
        return [tensor._call for each in self._waiting if type(tensor := each()) is Pending]

    def flush(self) -> None:
        # A fused gradient keeps the chain's inputs, which a write may be about to change.
        run_unfused([call for call in self._calls() if call.tracked])
        self.finish()

    def finish(self) -> None:
        """Compute every result that is still held."""
        groups: dict[Any, list[DeferredCall]] = {}
        for call in self._calls():
            alone = call.tracked or type(call.formula) is Reduction
            key = (call.spec.shape, call.element, call.backend, call.inference)
            groups.setdefault(call.serial if alone else key, []).append(call)
        for group in groups.values():
            group = [call for call in group if call.value is None]
            if 1 < len(group) <= _MOST_RESULTS and _fits_one_kernel(unfinished(group)):
                run_fused(group, fusing_apart)
            for call in group:
                compute(call)
        self._waiting.clear()


def _fits_one_kernel(calls: Sequence[DeferredCall]) -> bool:
    return sum([len(call.args) for call in calls]) <= 2 * _LONGEST_CHAIN


def compute(call: DeferredCall) -> None:
    for earlier in unfinished([call]):
        # One that the user holds may yet get a hook, or be asked for its gradient.
        if earlier is call or (earlier.tracked and earlier.handle() is not None):
            run_fused([earlier], fusing_apart)


def _is_shared(arg: Any) -> bool:
    return isinstance(arg, TensorBase) and type(arg) is not Pending and arg._storage.exposed


def _is_constant(arg: Any) -> bool:
    kind = type(arg)
    return arg is None or kind is float or kind is str or (kind is int and not abs(arg) >> 63)


def _defer_pointwise(op: Any, args: Sequence[Any]) -> DeferredCall | None:
    metas = [arg._call.meta if type(arg) is Pending else arg for arg in args]
    tensors = [meta for meta in metas if isinstance(meta, TensorBase)]
    if not tensors or len(tensors) + sum(map(_is_constant, metas)) != len(args):
        return None
    backend = tensors[0]._storage.backend
    if backend.retired or not (ENABLED or (backend.is_gpu and not backend.simulated)):
        return None
    try:
        spec = op.rule(*metas)
    except Exception:  # The dispatcher raises it again, with all that it knows.
        return None
    element = spec.compute
    if element is dtypes.bool_:  # Logic joins the chain that made its operands.
        joined = [arg._call.element for arg in args if type(arg) is Pending]
        usual = joined and spec.dtype is element and len(tensors) == len(args)
        element = joined[0] if usual else None
    if element not in _FLOATS or spec.shape is None or 0 in spec.shape:
        return None
    if spec.dtype not in (element, dtypes.bool_):
        return None
    for tensor in tensors:
        if tensor._storage.backend is not backend:
            return None
    signature = _signature(op, metas, spec.compute, element)
    if signature is None:
        return None
    room, recorded = _LONGEST_CHAIN - 1, list(args)
    for at, arg in enumerate(args):
        if type(arg) is Pending and _joins(arg._call, element) and len(arg._call.members) <= room:
            recorded[at] = arg._call
            room -= 0 if any(arg is other for other in args[:at]) else len(arg._call.members)
        elif isinstance(arg, TensorBase):
            recorded[at] = snapshot(arg)  # type: ignore[arg-type]
    followed = [at for at in differentiable_positions(op, len(args)) if _is_tracked(recorded[at])]
    tracked = bool(followed) and spec.dtype is element
    if tracked and not all(has_plain_gradient(op, at) for at in followed):
        return None
    return DeferredCall(op, signature, recorded, spec, element, backend, tracked)


def _signature(
    op: Any, args: Sequence[Any], compute: dtypes.dtype, element: dtypes.dtype
) -> Signature | None:
    """The call's signature in a chain of this dtype, or None if it cannot be fused."""
    real = dtypes.accumulation_dtype(element)._numpy
    if not op.widens and real.itemsize != element.itemsize:
        return None
    entries = list(args)
    for at, arg in enumerate(args):
        if not isinstance(arg, TensorBase):
            entries[at] = signature_entry(op, at, arg)
            continue
        is_promoted = at in op.promoted and compute is element
        if arg._dtype is not dtypes.bool_ and not (is_promoted and arg._dtype is element):
            return None
        entries[at] = real if is_promoted else BOOL
    signature = tuple(entries)
    return signature if is_fusible(op, signature, real) else None


def _joins(call: DeferredCall, element: dtypes.dtype) -> bool:
    """Whether a call can be in one chain with an op that is called now."""
    same_modes = call.inference == modes.inference and (modes.grad_enabled or not call.tracked)
    return same_modes and call.element is element and type(call.formula) is not Reduction


def _is_tracked(arg: Any) -> bool:
    return (
        arg.tracked if type(arg) is DeferredCall else isinstance(arg, TensorBase) and arg._tracked
    )


def _defer_reduction(op: Any, args: Sequence[Any]) -> DeferredCall | None:
    source, dims, *rest = args
    if type(source) is not Pending or not _joins(source._call, source._dtype) or not dims:
        return None
    call, how = source._call, _REDUCTIONS[op.forward]
    if call.tracked and op.grad_a is not _REDUCTION_GRADIENTS.get(how):
        return None
    spec = op.rule(call.meta, dims, *rest)
    if spec.dtype is not call.element:
        return None
    reduction = Reduction(how, call.meta._data.shape, tuple(dims))
    return DeferredCall(
        op, reduction, (call, dims, *rest), spec, call.element, call.backend, call.tracked
    )


def fusing(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a module or its `forward`, and fuse what it computes."""
    module = function.__self__ if type(function) is MethodType else function
    if (payoffs := _payoffs.get(module)) is None:
        payoffs = _payoffs[module] = Payoffs()
    return fusing_by(payoffs, function, args, kwargs)


def fusing_by(
    payoffs: Payoffs, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Fuse what has paid in earlier calls. Within another such call, it joins that one."""
    for interceptor in modes.interceptors:
        if type(interceptor) is Recorder:
            return function(*args, **kwargs)
    given = (*args, *kwargs.values())
    kind = payoffs.kind_of(given)
    learnt = payoffs.learnt(kind)
    if learnt is not None and not learnt.is_positive:
        return function(*args, **kwargs)
    recorder = Recorder(lambda: is_sealed(function, given), learnt)
    try:
        result = recorder.run(function, *args, **kwargs)
    finally:
        recorder.finish()
    payoffs.update(kind, recorder.payoff)
    return result


def fusing_apart(function: Callable[..., Any], *args: Any) -> Any:
    """`fusing` for a node's gradients, which are all computed by the time that it returns."""
    recorder = Recorder(lambda: True)
    try:
        return recorder.run(function, *args)
    finally:
        recorder.finish()
