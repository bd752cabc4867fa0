"""The parts of the top-level namespace that load on first use."""

import importlib
import sys
from typing import Any

_SUBMODULES = (
    "amp",
    "autograd",
    "backends",
    "cpu",
    "cuda",
    "distributed",
    "distributions",
    "fft",
    "lab",
    "linalg",
    "masked",
    "nn",
    "optim",
    "random",
    "serialization",
    "signal",
    "special",
    "testing",
    "utils",
)
_HOMES = {
    "GradScaler": "amp",
    "autocast": "amp",
    "compile": "_compiler",
    "get_autocast_dtype": "amp",
    "get_float32_matmul_precision": "backends",
    "get_num_threads": "_backends.cpu.threads",
    "is_anomaly_enabled": "autograd._anomaly",
    "is_autocast_enabled": "amp",
    "load": "serialization",
    "load_ipython_extension": "_notebook",
    "save": "serialization",
    "set_float32_matmul_precision": "backends",
    "set_num_threads": "_backends.cpu.threads",
    "unload_ipython_extension": "_notebook",
}
_OUT_OF_SCOPE = ("sparse", "quant", "qint", "quint", "nested", "dequantize")


def load(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"tensorlab.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"tensorlab.{_HOMES[name]}"), name)
    message = f"module 'tensorlab' has no attribute {name!r}"
    if name.startswith(_OUT_OF_SCOPE):
        message += ": sparse, quantised, nested and named tensors are out of its scope"
    raise AttributeError(message, name=name)


def names() -> list[str]:
    return sorted({*vars(sys.modules["tensorlab"]), *_SUBMODULES, *_HOMES})
