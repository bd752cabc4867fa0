"""`tensorlab.compile`: the compiler's front door, for functions and modules."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tensorlab.compiler._options import asks_for_fusion
from tensorlab.compiler._payoff import Payoffs
from tensorlab.compiler._recorder import fusing, fusing_by
from tensorlab.nn import Module


class OptimizedModule(Module):
    """A module whose calls are fused. It shares everything with the one that it wraps."""

    def __init__(self, module: Module) -> None:
        super().__init__()
        del self.training  # So that the wrapped module's is the only one.
        self._orig_mod = module

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        del self.training

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return fusing(self._modules["_orig_mod"], *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        modules = vars(self).get("_modules", {})
        if "_orig_mod" not in modules:
            return super().__getattr__(name)
        return modules[name] if name == "_orig_mod" else getattr(modules["_orig_mod"], name)

    def __setattr__(self, name: str, value: Any) -> None:
        wrapped = vars(self).get("_modules", {}).get("_orig_mod")
        if wrapped is None or name == "_orig_mod" or name in vars(self):
            super().__setattr__(name, value)
        else:
            setattr(wrapped, name, value)

    def __delattr__(self, name: str) -> None:
        if name == "_orig_mod" or name in vars(self):
            super().__delattr__(name)
        else:
            delattr(self._orig_mod, name)

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __bool__(self) -> bool:
        return bool(self._orig_mod)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self._orig_mod)})


def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: str = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
) -> Any:
    """Fuse a function's or a module's chains of pointwise ops, forward and backward.

    Its Python still runs on every call, and what cannot be fused runs eagerly. `fullgraph`,
    `dynamic` and `mode` are hints that change nothing here. `backend="eager"` and `disable=True`
    return `model` as it is.
    """
    fuses = asks_for_fusion(backend=backend, mode=mode, options=options, disable=disable)
    if model is None:
        return functools.partial(compile, disable=not fuses)
    if not callable(model):
        raise TypeError(f"compile expects a function or a module, but got {type(model).__name__}")
    if not fuses:
        return model
    if isinstance(model, Module):
        return OptimizedModule(model)

    payoffs = Payoffs()

    @functools.wraps(model, updated=())
    def compiled(*args: Any, **kwargs: Any) -> Any:
        return fusing_by(payoffs, model, args, kwargs)

    return compiled
