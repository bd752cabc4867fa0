"""The IPython extension behind `%load_ext tensorlab`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorlab._notebook.magics import Magics

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_loaded: dict[InteractiveShell, Magics] = {}


def load_ipython_extension(shell: InteractiveShell) -> None:
    if shell not in _loaded:
        _loaded[shell] = Magics(shell)


def unload_ipython_extension(shell: InteractiveShell) -> None:
    if magics := _loaded.pop(shell, None):
        magics.close()
