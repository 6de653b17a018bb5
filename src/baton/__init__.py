"""Baton compiles tensor programs to native code."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from baton.base import forks  # noqa: F401  (a fork must wait for the very first of the lazy imports)
from baton.base.errors import (
    BatonError,
    BatonWarning,
    BoundsError,
    DeviceError,
    FormatError,
    InputError,
    InternalError,
    ScheduleError,
    ShapeError,
    UnsupportedError,
    VerifyError,
)
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.base.version import VERSION

if TYPE_CHECKING:
    from baton import onnx_backend
    from baton.api.check import check
    from baton.api.compile import compile
    from baton.api.dump import dump
    from baton.api.explain import explain
    from baton.api.operators import operator
    from baton.api.tune import tune
    from baton.export.c_library import export_c
    from baton.runtime.model import Model, load

__version__ = VERSION

# Imported on first use, so that loading a saved model never loads the compiler.
_LAZY = {
    "check": "baton.api.check",
    "compile": "baton.api.compile",
    "dump": "baton.api.dump",
    "explain": "baton.api.explain",
    "export_c": "baton.export.c_library",
    "load": "baton.runtime.model",
    "operator": "baton.api.operators",
    "tune": "baton.api.tune",
    "Model": "baton.runtime.model",
}

__all__ = [
    "BatonError",
    "BatonWarning",
    "BoundsError",
    "DeviceError",
    "FormatError",
    "InputError",
    "InternalError",
    "Model",
    "ScheduleError",
    "ShapeError",
    "UnsupportedError",
    "VerifyError",
    "check",
    "compile",
    "dump",
    "explain",
    "export_c",
    "load",
    "onnx_backend",
    "operator",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name == "onnx_backend":
        return importlib.import_module("baton.onnx_backend")
    if name not in _LAZY:
        raise AttributeError(f"module 'baton' has no attribute {name!r}")
    with reporting_lack_of_memory():
        value = globals()[name] = getattr(importlib.import_module(_LAZY[name]), name)
    return value


def __dir__() -> list[str]:
    return __all__
