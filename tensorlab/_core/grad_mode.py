"""Switches for recording ops. Each works as a `with` block or a decorator, on its own thread."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from tensorlab._base.modes import modes

Function = TypeVar("Function", bound=Callable[..., Any])


class Switch:
    """A `with` block that also decorates functions, and generators one step at a time."""

    def __enter__(self) -> Any:
        raise NotImplementedError

    def __exit__(self, *exception: object) -> None:
        raise NotImplementedError

    def __call__(self, function: Function) -> Function:
        # Each call enters a copy, since calls may nest or come from several threads.
        def call(*args: Any, **kwargs: Any) -> Any:
            outer = modes.grad_enabled, modes.inference, modes.interceptors
            try:
                with copy.copy(self):
                    return function(*args, **kwargs)
            except KeyboardInterrupt:  # It may have come before `__exit__` could do a thing.
                modes.grad_enabled, modes.inference, modes.interceptors = outer
                raise

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator = function(*args, **kwargs)
            resume, sent = generator.send, None
            while True:
                try:
                    with copy.copy(self):
                        value = resume(sent)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, sent = generator.send, (yield value)
                except BaseException as thrown:
                    resume, sent = generator.throw, thrown

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast("Function", functools.wraps(function)(wrapper))


class _GradMode(Switch):
    _enabled: bool
    _outer: tuple[bool, ...] = ()

    def __new__(cls, function: Any = None, **options: Any) -> Any:
        switch = super().__new__(cls)
        if not callable(function):
            return switch
        switch.__init__()  # type: ignore[misc]
        return switch(function)  # Used as a decorator with no parentheses.

    def __copy__(self) -> Any:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __enter__(self) -> None:
        self._outer += (modes.grad_enabled,)
        modes.grad_enabled = self._enabled and not modes.inference

    def __exit__(self, *exception: object) -> None:
        modes.grad_enabled, self._outer = self._outer[-1], self._outer[:-1]


class no_grad(_GradMode):
    """Record nothing: results need no gradient, and nothing is saved for one."""

    _enabled = False


class enable_grad(_GradMode):
    """Record ops, even inside `no_grad`."""

    _enabled = True


class set_grad_enabled(_GradMode):
    """Turn recording on or off: at once if it is only called, or for a block or a function."""

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled takes a bool, not {type(mode).__name__}")
        self._enabled = mode
        self._before_call: bool | None = modes.grad_enabled
        modes.grad_enabled = mode and not modes.inference

    def _undo_call(self) -> None:
        if self._before_call is not None:
            modes.grad_enabled, self._before_call = self._before_call, None

    def __enter__(self) -> None:
        self._undo_call()
        super().__enter__()

    def __call__(self, function: Function) -> Function:
        self._undo_call()
        return super().__call__(function)


class inference_mode(_GradMode):
    """`no_grad`, whose results may not be saved for a backward pass or written to afterwards."""

    _outer_inference: tuple[bool, ...] = ()

    def __init__(self, mode: bool = True) -> None:
        self._enabled = not mode

    def __enter__(self) -> None:
        self._outer_inference += (modes.inference,)
        self._outer += (modes.grad_enabled,)
        modes.inference, modes.grad_enabled = not self._enabled, self._enabled

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        modes.inference = self._outer_inference[-1]
        self._outer_inference = self._outer_inference[:-1]


def is_grad_enabled() -> bool:
    """Whether this thread records ops for the backward pass."""
    return modes.grad_enabled


def is_inference_mode_enabled() -> bool:
    """Whether this thread is inside `inference_mode`."""
    return modes.inference
