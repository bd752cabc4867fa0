"""Feeds the JupyterLab extension. `extension/src/jupyterlab/feed.ts` is the other end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import comm

from tensorlab.lab._publisher import Reading, Screen, publisher
from tensorlab.lab._watcher import Watcher

_TARGET = "tensorlab"


class PanelFeed(Screen):
    """Each push is whole and tagged, so a page that has just loaded can pick it up."""

    def __init__(self, watcher: Callable[[], Watcher]) -> None:
        self._watcher = watcher
        self._comm = comm.create_comm(target_name=_TARGET)
        self._comm.on_msg(self._greeted)
        # A front end without the extension closes the comm, and is spared the snapshots.
        self._comm.on_close(lambda _: publisher.remove(self))
        publisher.add(self)

    def reading(self) -> Reading:
        return self._watcher().reading

    def send(self, snapshot: str) -> None:
        push = {"recording": self._watcher() in Watcher.running, "snapshot": snapshot}
        self._comm.send({_TARGET: push})

    def close(self) -> None:
        publisher.remove(self)
        self._comm.close()

    def _greeted(self, message: dict[str, Any]) -> None:
        publisher.publish(settled=True)
