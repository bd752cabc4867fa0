"""Parameters that are functions of other parameters, worked out whenever they are read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from tensorlab import Tensor, no_grad
from tensorlab.nn.modules.container import ModuleDict, ModuleList
from tensorlab.nn.modules.module import Module
from tensorlab.nn.parameter import Parameter

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
]

Layer = TypeVar("Layer", bound=Module)
_cache: ContextVar[dict[Module, Tensor] | None] = ContextVar("parametrized", default=None)


def _start_for(function: Module, value: Tensor) -> Any:
    """What a function must be given to make `value`; if it cannot tell, `value` itself."""
    with no_grad(), suppress(NotImplementedError):
        if hasattr(function, "right_inverse"):
            return function.right_inverse(value)
    return value


def _store(module: Module, name: str, value: Tensor, like: Tensor) -> None:
    if not isinstance(like, Parameter):
        module.register_buffer(name, value)
    elif value is like:
        module.register_parameter(name, like)
    else:
        module.register_parameter(name, Parameter(value.detach(), like.requires_grad))


def _check_alike(before: Tensor, after: Tensor) -> None:
    if (after.shape, after.dtype) != (before.shape, before.dtype):
        raise ValueError(
            f"a parametrization may not turn {before.dtype} {list(before.shape)} into "
            f"{after.dtype} {list(after.shape)}, unless unsafe=True"
        )


class ParametrizationList(ModuleList):
    """The functions behind one tensor, and what they start from: `original`, or `original0`..."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        start: Any = original.detach()
        for function in reversed(modules):
            start = _start_for(function, start)
        self.is_tensor = isinstance(start, Tensor)
        if not unsafe:  # Before `original` is touched, so that a refusal changes nothing.
            _check_alike(original, self._applied([start] if self.is_tensor else start))
        if self.is_tensor:
            original.data = start  # The same object, so that an optimizer still knows it.
            self._names, start = ["original"], [original]
        else:
            self._names = [f"original{index}" for index in range(len(start))]
        for name, value in zip(self._names, start, strict=True):
            _store(self, name, value, original)

    def right_inverse(self, value: Tensor) -> None:
        """Set the originals so that the functions give this value."""
        start: Any = value
        for function in reversed(list(self)):
            if not hasattr(function, "right_inverse"):
                raise RuntimeError(
                    f"parametrization {type(function).__name__} does not implement right_inverse, "
                    "so its tensor cannot be assigned to"
                )
            with no_grad():
                start = function.right_inverse(start)
        for name, each in zip(self._names, [start] if self.is_tensor else start, strict=True):
            getattr(self, name).data = each

    def forward(self) -> Tensor:
        return self._applied([getattr(self, name) for name in self._names])

    def _applied(self, values: Sequence[Tensor]) -> Tensor:
        for function in self:
            values = [function(*values)]
        return values[0]


@contextmanager
def cached() -> Iterator[None]:
    """Within this block, each parametrized tensor is worked out only once."""
    outer = _cache.get()
    token = _cache.set({} if outer is None else outer)
    try:
        yield
    finally:
        _cache.reset(token)


def _derived(name: str) -> property:
    def read(module: Module) -> Tensor:
        functions, cache = module.parametrizations[name], _cache.get()
        if cache is None:
            return functions()
        if functions not in cache:
            cache[functions] = functions()
        return cache[functions]

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def _refresh_class(module: Module, plain: type[Module]) -> None:
    """Give the module a class of its own, with a property for each parametrized tensor."""
    members = {name: _derived(name) for name in module.parametrizations}
    module.__class__ = type(f"Parametrized{plain.__name__}", (plain,), members)


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether this tensor of the module is parametrized, or any of them."""
    table = getattr(module, "parametrizations", None)
    return isinstance(table, ModuleDict) and (tensor_name is None or tensor_name in table)


def register_parametrization(
    module: Layer, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Layer:
    """Make `module.<tensor_name>` the result of `parametrization` on what it was before.

    Unless `unsafe`, that result must keep the tensor's shape and dtype.
    """
    before = getattr(module, tensor_name, None)
    if not isinstance(before, Tensor):
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {tensor_name!r}")
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            _check_alike(before, parametrization(before))
        module.parametrizations[tensor_name].append(parametrization)
        return module
    functions = ParametrizationList([parametrization], before, unsafe)
    plain = type(module).__mro__[is_parametrized(module)]
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = functions
    _refresh_class(module, plain)
    return module


def remove_parametrizations(
    module: Layer, tensor_name: str, leave_parametrized: bool = True
) -> Layer:
    """Make the tensor a plain one again, with its present value or else its original."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__} has no parametrization on {tensor_name!r}")
    functions, plain = module.parametrizations[tensor_name], type(module).__mro__[1]
    if not functions.is_tensor and not leave_parametrized:
        raise ValueError("a tensor with several originals can only keep its parametrized value")
    like = value = functions.original if functions.is_tensor else functions.original0
    if leave_parametrized:
        value = functions().detach()
        if functions.is_tensor:
            like.data, value = value, like
    del module.parametrizations[tensor_name]
    if len(module.parametrizations):
        _refresh_class(module, plain)
    else:
        del module.parametrizations
        module.__class__ = plain
    _store(module, tensor_name, value, like)
    return module
