"""Skips a test that this machine cannot run, except in CI, which must be able to run them all."""

import os

import pytest


def need(condition, reason):
    if condition:
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI must not skip this test: {reason}", pytrace=False)
    pytest.skip(reason, allow_module_level=True)
