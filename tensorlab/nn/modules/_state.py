"""A module's `state_dict`, out and in."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from tensorlab._base.hooks import Hooks, RemovableHandle
from tensorlab._core.grad_mode import no_grad
from tensorlab._core.tensor_base import alias
from tensorlab._tensor import Tensor
from tensorlab.nn.modules._members import Members
from tensorlab.nn.parameter import Parameter

_EXTRA = "_extra_state"


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


def _without_module(hook: Callable[..., None], module: Any, *args: Any) -> None:
    hook(*args)


class State(Members):
    """The part of `Module` that saves and loads. Subclasses may override the two `_state_dict`
    methods with a leading underscore, as in PyTorch."""

    _version = 1

    def __init__(self) -> None:
        super().__init__()
        self._state_dict_pre_hooks, self._state_dict_hooks = Hooks(), Hooks()
        self._load_state_dict_pre_hooks, self._load_state_dict_post_hooks = Hooks(), Hooks()

    def register_state_dict_pre_hook(self, hook: Callable[..., None]) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before `state_dict`."""
        return self._state_dict_pre_hooks.add(hook)

    def register_state_dict_post_hook(self, hook: Callable[..., None]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, metadata)` after `state_dict`."""
        return self._state_dict_hooks.add(hook)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., None]) -> RemovableHandle:
        """Call `hook(module, *args)` with the arguments of `_load_from_state_dict`, before it."""
        return self._load_state_dict_pre_hooks.add(hook)

    def _register_load_state_dict_pre_hook(
        self, hook: Callable[..., None], with_module: bool = False
    ) -> RemovableHandle:
        """The older spelling, with which models rename the keys of their old checkpoints."""
        return self.register_load_state_dict_pre_hook(
            hook if with_module else partial(_without_module, hook)
        )

    def register_load_state_dict_post_hook(self, hook: Callable[..., None]) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` after loading; it may edit the two lists."""
        return self._load_state_dict_post_hooks.add(hook)

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to save something that is not a tensor."""
        raise RuntimeError(f"{type(self).__name__} does not define get_extra_state()")

    def set_extra_state(self, state: Any) -> None:
        """Take back what `get_extra_state` returned."""
        raise RuntimeError(f"{type(self).__name__} does not define set_extra_state()")

    def _saved_members(self) -> dict[str, Tensor]:
        members = {**self._parameters, **self._buffers}
        skipped = self._non_persistent_buffers_set
        return {name: t for name, t in members.items() if t is not None and name not in skipped}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._saved_members().items():
            destination[prefix + name] = tensor if keep_vars else alias(tensor)
        if type(self).get_extra_state is not State.get_extra_state:
            destination[prefix + _EXTRA] = self.get_extra_state()

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> Any:
        """Parameters and persistent buffers by dotted path. They share the module's memory."""
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        metadata = {"version": self._version}
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]] = metadata
        for hook in self._state_dict_pre_hooks.listed():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(
                    destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars
                )
        for hook in self._state_dict_hooks.listed():
            hook(self, destination, prefix, metadata)
        return destination

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        reports = missing_keys, unexpected_keys, error_msgs
        for hook in self._load_state_dict_pre_hooks.listed():
            hook(self, state_dict, prefix, local_metadata, strict, *reports)
        own: dict[str, Any] = self._saved_members()
        if type(self).set_extra_state is not State.set_extra_state:
            own[_EXTRA] = None
        for name, tensor in own.items():
            key = prefix + name
            if key not in state_dict:
                missing_keys.append(key)
            elif tensor is None:
                self.set_extra_state(state_dict[key])
            elif problem := self._load_member(name, state_dict[key], local_metadata):
                error_msgs.append(problem.format(key=key))
        for key in state_dict:
            name, dot, _ = key.removeprefix(prefix).partition(".")
            if key.startswith(prefix) and name not in (self._modules if dot else own):
                unexpected_keys.append(key)

    def _load_member(self, name: str, value: Any, metadata: dict[str, Any]) -> str | None:
        """Take one value, or return what is wrong with it."""
        tensor = self._parameters[name] if name in self._parameters else self._buffers[name]
        if not isinstance(value, Tensor):
            return f"{{key}} must be a Tensor, but the checkpoint has a {type(value).__name__}"
        if tensor.ndim == 0 and value.shape == (1,):  # Old checkpoints had no 0-d tensors.
            value = value[0]
        if value.shape != tensor.shape:
            return (
                f"size mismatch for {{key}}: the checkpoint has {value.shape}, "
                f"and the model has {tensor.shape}."
            )
        if metadata.get("assign_to_params_buffers"):
            is_parameter = name in self._parameters
            setattr(self, name, Parameter(value, tensor.requires_grad) if is_parameter else value)
        elif tensor.is_meta and not value.is_meta:
            return "{key} is on the meta device and cannot take values: pass assign=True."
        else:
            with no_grad():
                tensor.copy_(value)
        return None

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copy values in by path. `strict` wants the same keys; `assign` takes the tensors as they
        are instead of copying."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"Expected state_dict to be dict-like, got {type(state_dict)}.")
        keys, errors = _IncompatibleKeys([], []), list[str]()
        metadata = getattr(state_dict, "_metadata", {})

        def load(module: State, entries: dict[str, Any], prefix: str) -> None:
            local = {**metadata.get(prefix[:-1], {}), "assign_to_params_buffers": assign}
            module._load_from_state_dict(entries, prefix, local, True, *keys, errors)
            for name, child in module._modules.items():
                if child is not None:
                    inner = f"{prefix}{name}."
                    load(child, {k: v for k, v in entries.items() if k.startswith(inner)}, inner)
            for hook in module._load_state_dict_post_hooks.listed():
                hook(module, keys)

        load(self, dict(state_dict), "")
        for kind, names in (("Unexpected", keys.unexpected_keys), ("Missing", keys.missing_keys)):
            if strict and names:
                listed = ", ".join(f'"{name}"' for name in names)
                errors.insert(0, f"{kind} key(s) in state_dict: {listed}.")
        if errors:
            heading = f"Error(s) in loading state_dict for {type(self).__name__}:"
            raise RuntimeError("\n\t".join([heading, *errors]))
        return keys
