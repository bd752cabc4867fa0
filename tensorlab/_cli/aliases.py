"""Makes `torch` and its submodules other names for tensorlab's own modules."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import tensorlab
from tensorlab.version import _AS_PYTORCH

WAY_OUT = "`tensorlab run --engine torch` runs the script on real PyTorch."


class _Aliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("torch."):
            return None
        ours = _our_name(name)
        if ours not in sys.modules and importlib.util.find_spec(ours) is None:
            return None
        return ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        # Swapped in afterwards, since a module that a loader creates has its `__spec__` replaced.
        sys.modules[module.__name__] = importlib.import_module(_our_name(module.__name__))


def _our_name(name: str) -> str:
    return "tensorlab" + name.removeprefix("torch")


def alias_torch() -> None:
    """In this process."""
    sys.modules["torch"] = tensorlab
    tensorlab.__version__ = _AS_PYTORCH  # Scripts compare it with PyTorch's releases.
    sys.meta_path.insert(0, _Aliases())


def alias_torch_in_children() -> None:
    """In workers and subprocesses, which start afresh from this process's path."""
    redirect = str(Path(__file__).resolve().parent / "redirect")
    sys.path.insert(0, redirect)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [redirect, os.getenv("PYTHONPATH")]))


def what_is_lacking(error: BaseException) -> str | None:
    """The PyTorch name that an error shows tensorlab not to have."""
    name = None
    if isinstance(error, ImportError) and error.name:
        wanted = str(error).partition("cannot import name '")[2].partition("'")[0]
        name = f"{error.name}.{wanted}" if wanted else error.name
    elif isinstance(error, AttributeError) and error.name:
        owner = error.obj
        if isinstance(owner, ModuleType):
            name = f"{owner.__name__}.{error.name}"
        elif owner is tensorlab.Tensor or type(owner) is tensorlab.Tensor:
            name = f"torch.Tensor.{error.name}"
    package, _, rest = (name or "").partition(".")
    return f"torch.{rest}" if package in ("torch", "tensorlab") else None
