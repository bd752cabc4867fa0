"""Rules that name a mistake, its line and its fix."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorlab.lab._findings.rule import Rules

if TYPE_CHECKING:
    from tensorlab.lab._watcher import Watcher


def attach_rules(watcher: Watcher) -> Rules:
    return Rules(watcher, ())
