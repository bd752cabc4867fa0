"""Reads a checkpoint's pickle; by default, in a way that can run no code from the file."""

from __future__ import annotations

import importlib
import pickle
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, ClassVar

from tensorlab._tensor import Tensor
from tensorlab.serialization._rebuilding import KNOWN

MAX_TUPLE_DEPTH = 100
MAX_TUPLE_ITEMS = 1 << 24  # Counting a shared tuple each time that it appears.

_allowed: dict[str, Any] = {}


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let `load` use these classes and functions, which you trust, with `weights_only=True`."""
    for each in safe_globals:
        found, name = each if isinstance(each, tuple) else (each, None)
        _allowed[name or f"{found.__module__}.{found.__qualname__}"] = found


def get_safe_globals() -> list[Any]:
    """What `add_safe_globals` has been given."""
    return list(_allowed.values())


def clear_safe_globals() -> None:
    """Forget what `add_safe_globals` has been given."""
    _allowed.clear()


@contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals`, for one block."""
    before = dict(_allowed)
    add_safe_globals(safe_globals)
    try:
        yield
    finally:
        _allowed.clear()
        _allowed.update(before)


class Refused(pickle.UnpicklingError):
    """The file asks for something that could run code."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"Weights only load failed: the file {what}. If you trust where it came from, pass "
            "weights_only=False, or allow a class with torch.serialization.add_safe_globals."
        )


def _known_name(module: str, name: str) -> str:
    module = {"__builtin__": "builtins", "torch.cuda": "torch"}.get(module, module)
    return f"{module}.{name}"


class Trusting(pickle.Unpickler):
    """Runs whatever the file asks for, with tensorlab's classes in place of PyTorch's."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "torch":
            return super().find_class(module, name)
        if _known_name(module, name) in KNOWN:
            return KNOWN[_known_name(module, name)]
        path = ["tensorlab", *module.split(".")[1:]]
        # A layer may sit in another file here, but has the same name in the public namespace.
        for length in range(len(path), 0, -1):
            try:
                home = importlib.import_module(".".join(path[:length]))
                return reduce(getattr, name.split("."), home)
            except (ImportError, AttributeError):
                continue
        raise pickle.UnpicklingError(f"the file uses {module}.{name}, which tensorlab lacks")


# Pickle's Python class, since the C one lets no instruction be checked or left out.
class WeightsOnly(pickle._Unpickler):
    dispatch: ClassVar[dict[int, Any]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]

    def __init__(self, file: Any, **options: Any) -> None:
        super().__init__(file, **options)
        self._tuples: dict[int, tuple[Any, int, int]] = {}

    def find_class(self, module: str, name: str) -> Any:
        full_name = _known_name(module, name)
        found = _allowed.get(full_name, KNOWN.get(full_name))
        if found is None:
            raise Refused(f"uses {full_name}")
        return found

    def _check_call(self, called: Any, args: Any) -> None:
        trusted = (*KNOWN.values(), *_allowed.values())
        if called is Tensor or type(args) is not tuple or not any(called is t for t in trusted):
            raise Refused(f"calls a {type(called).__name__}")

    def _check_build(self, target: Any, state: Any) -> None:
        if type(target) is OrderedDict:
            if type(state) is dict and not any(hasattr(OrderedDict, name) for name in state):
                return
        elif any(type(target) is each for each in _allowed.values()):
            return
        raise Refused(f"sets the state of a {type(target).__name__}")

    def _check_container(self, target: Any) -> None:
        if not isinstance(target, (list, dict, set)):
            raise Refused(f"adds items to a {type(target).__name__}")

    def _measure_tuple(self) -> None:
        """Hashing a tuple recurses in C with no limit, and visits shared parts again and again."""
        made = self.stack[-1]
        inner = [self._tuples[id(item)] for item in made if id(item) in self._tuples]
        depth = 1 + max((each[1] for each in inner), default=0)
        items = len(made) + sum(each[2] for each in inner)
        if depth > MAX_TUPLE_DEPTH or items > MAX_TUPLE_ITEMS:
            raise ValueError(
                f"its tuples nest more than {MAX_TUPLE_DEPTH} deep or hold more than "
                f"{MAX_TUPLE_ITEMS} items"
            )
        self._tuples[id(made)] = made, depth, items


def _guard(opcodes: str, before: Any = None, after: Any = None) -> None:
    def guarded(run: Callable[[Any], None]) -> Callable[[Any], None]:
        def instruction(self: Any) -> None:
            if before is not None:
                before(self)
            run(self)
            if after is not None:
                after(self)

        return instruction

    for name in opcodes.split():
        code = getattr(pickle, name)[0]
        WeightsOnly.dispatch[code] = guarded(WeightsOnly.dispatch[code])


def _refuse(self: Any) -> None:
    raise Refused("has a pickle instruction that checkpoints do not use")


_guard("REDUCE NEWOBJ", lambda self: self._check_call(*self.stack[-2:]))
_guard("BUILD", lambda self: self._check_build(*self.stack[-2:]))
_guard("APPEND", lambda self: self._check_container(self.stack[-2]))
_guard("SETITEM", lambda self: self._check_container(self.stack[-3]))
_guard("APPENDS SETITEMS ADDITEMS", lambda self: self._check_container(self.metastack[-1][-1]))
_guard("TUPLE TUPLE1 TUPLE2 TUPLE3 FROZENSET", after=WeightsOnly._measure_tuple)
_guard("INST OBJ NEWOBJ_EX EXT1 EXT2 EXT4 BYTEARRAY8 NEXT_BUFFER READONLY_BUFFER", _refuse)
