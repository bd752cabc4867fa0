"""How a module holds its parameters, buffers and children, and lists them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tensorlab._base.hooks import Hooks
from tensorlab._tensor import Tensor
from tensorlab.nn.parameter import Buffer, Parameter

if TYPE_CHECKING:
    from tensorlab.nn.modules.module import Module

_TABLES = ("_parameters", "_buffers", "_modules")


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Members:
    """The part of `Module` that sorts assigned attributes into three tables."""

    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]

    def __init__(self) -> None:
        vars(self).update({table: {} for table in _TABLES}, _non_persistent_buffers_set=set())

    def __getattr__(self, name: str) -> Any:
        fields = self.__dict__
        for table in _TABLES:
            if name in fields.get(table, ()):
                return fields[table][name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        fields = self.__dict__
        if isinstance(value, (Parameter, Members, Buffer)):
            self._expect_initialised()
            home = "_modules" if isinstance(value, Members) else "_buffers"
            home = "_parameters" if isinstance(value, Parameter) else home
            if home != "_parameters" and name in self._parameters:
                self.register_parameter(name, value)  # type: ignore[arg-type]  # It refuses.
            for table in (fields, *(fields[other] for other in _TABLES if other != home)):
                table.pop(name, None)
            self._non_persistent_buffers_set.discard(name)
            if isinstance(value, Parameter):
                self.register_parameter(name, value)
            elif isinstance(value, Members):
                self._modules[name] = value
            else:
                self.register_buffer(name, value, value.persistent)  # type: ignore[arg-type,attr-defined]
        elif name in fields.get("_parameters", ()):
            self.register_parameter(name, value)
        elif name in fields.get("_modules", ()):
            self.add_module(name, value)
        elif name in fields.get("_buffers", ()):
            self.register_buffer(name, value, name not in self._non_persistent_buffers_set)
        elif isinstance(fields.get(name), Hooks) and not isinstance(value, Hooks):
            fields[name] = Hooks(value)  # Scripts drop all hooks by assigning an empty dictionary.
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        for table in _TABLES:
            if name in self.__dict__.get(table, ()):
                del self.__dict__[table][name]
                self._non_persistent_buffers_set.discard(name)
                return
        super().__delattr__(name)

    def __dir__(self) -> list[str]:
        members = (name for table in _TABLES for name in self.__dict__.get(table, ()))
        return sorted({*super().__dir__(), *(name for name in members if name.isidentifier())})

    def _expect_initialised(self) -> None:
        if "_parameters" not in self.__dict__:
            raise AttributeError(
                f"cannot assign members before Module.__init__() call: start "
                f"{type(self).__name__}.__init__ with super().__init__()"
            )

    def _register(self, table: str, kind: str, name: str, value: Any, expected: type) -> None:
        self._expect_initialised()
        if not isinstance(name, str):
            raise TypeError(f"{kind} name should be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f'{kind} name can\'t be empty or contain ".", got {name!r}')
        if name not in self.__dict__[table] and hasattr(self, name):
            raise KeyError(f"attribute '{name}' already exists")
        if value is not None and not isinstance(value, expected):
            wanted = "Module" if expected is Members else expected.__name__
            raise TypeError(
                f"cannot assign '{type(value).__name__}' as {kind} '{name}' "
                f"({wanted} or None expected)"
            )
        self.__dict__[table][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter; assigning one as an attribute does the same."""
        self._register("_parameters", "parameter", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module, and is saved with it if `persistent`."""
        self._register("_buffers", "buffer", name, tensor, Tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child; assigning one as an attribute does the same."""
        self._register("_modules", "child module", name, module, Members)

    register_module = add_module

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path such as "encoder.layers.0"."""
        module: Any = self
        for name in target.split(".") if target else ():
            module = getattr(module, name)
            if not isinstance(module, Members):
                raise AttributeError(f"`{name}` in '{target}' is not an nn.Module")
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a dotted path. With `strict`, one must be there already."""
        if not target or not isinstance(module, Members):
            raise ValueError("set_submodule needs a non-empty path and an nn.Module")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def _member_at(self, target: str, table: str, kind: str) -> Any:
        path, _, name = target.rpartition(".")
        members = getattr(self.get_submodule(path), table)
        if name not in members:
            raise AttributeError(f"{type(self).__name__} has no {kind} `{target}`")
        return members[name]

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        return self._member_at(target, "_parameters", "parameter")

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        return self._member_at(target, "_buffers", "buffer")

    def named_modules(
        self: Any, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all under it, each with its dotted path."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, joined(prefix, name), remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly under this one, each once, with their names."""
        return self._named("_modules", "", False, True)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Each parameter with its dotted path; a tied one comes once."""
        return self._named("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Each buffer with its dotted path."""
        return self._named("_buffers", prefix, recurse, remove_duplicate)

    def _named(self, table: str, prefix: str, recurse: bool, once: bool) -> Iterator[Any]:
        seen: dict[int, Any] = {}
        for path, module in self.named_modules(None, prefix, once) if recurse else [(prefix, self)]:
            for name, member in getattr(module, table).items():
                if member is not None and not (once and id(member) in seen):
                    seen[id(member)] = member
                    yield joined(path, name), member

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))
