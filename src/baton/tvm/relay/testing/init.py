"""Weights for a network, chosen by how their names end."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from baton.base.dtype import Array
from baton.base.span import here
from baton.tvm.error import TVMValueError
from baton.tvm.ir.module import IRModule
from baton.tvm.relay.transform import InferType
from baton.tvm.runtime.ndarray import NDArray, empty

P = ParamSpec("P")
Workload = tuple[IRModule, dict[str, NDArray]]

_FILLS = {"bias": 0, "beta": 0, "mean": 0, "gamma": 1, "var": 1}


class Initializer:
    """It fills an array in place. A subclass defines `_init_weight`, or `_init_ENDING` for another ending."""

    def __call__(self, desc: str, arr: Array) -> None:
        ending = next((each for each in ("weight", *_FILLS) if desc.endswith(each)), "default")
        if method := getattr(self, f"_init_{ending}", None):
            method(desc, arr)
        elif ending in _FILLS:
            arr[...] = _FILLS[ending]
        else:
            hint = f"end its name in weight, {', '.join(_FILLS)}; or call it 'data' if it is the input"
            raise TVMValueError(f"there is no rule for initialising {desc!r}", span=here(), hint=hint)


class Xavier(Initializer):
    """Glorot and Bengio's: the variance falls with the number of connections to each unit."""

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        if rnd_type not in ("uniform", "gaussian") or factor_type not in ("avg", "in", "out"):
            hint = "rnd_type is 'uniform' or 'gaussian', and factor_type 'avg', 'in' or 'out'"
            raise TVMValueError(f"Xavier has no form {rnd_type!r}, {factor_type!r}", span=here(), hint=hint)
        self.rnd_type, self.factor_type, self.magnitude = rnd_type, factor_type, magnitude

    def _init_weight(self, name: str, arr: Array) -> None:
        if arr.ndim < 2:
            raise TVMValueError(f"Xavier needs two or more axes, but {name!r} has {arr.ndim}", span=here())
        units = {"out": arr.shape[0], "in": arr.shape[1], "avg": sum(arr.shape[:2]) / 2}[self.factor_type]
        connections = math.prod(arr.shape[2:]) * (1 if "depthwise" in name else units)
        scale = math.sqrt(self.magnitude / connections)
        draw = np.random.uniform if self.rnd_type == "uniform" else np.random.normal
        arr[...] = draw(-scale if self.rnd_type == "uniform" else 0, scale, arr.shape)


class Constant(Initializer):
    """The weights of each tensor are equal, and sum to 1."""

    def _init_weight(self, name: str, arr: Array) -> None:
        arr[...] = 1 / arr.size


def create_workload(
    net: Any, initializer: Callable[[str, Array], None] | None = None, seed: int = 0
) -> Workload:
    """A typed module, and values for all its inputs but `data`."""
    mod, fill, params = InferType()(IRModule.from_expr(net)), initializer or Xavier(), {}
    np.random.seed(seed)  # Users' initialisers draw from NumPy's global generator.
    for var in mod["main"].params:
        if var.name_hint != "data":
            params[var.name_hint] = value = empty(var.checked_type.concrete_shape, var.checked_type.dtype)
            fill(var.name_hint, np.asarray(value))
    return mod, params


def workload_of(get_net: Callable[P, Any]) -> Callable[P, Workload]:
    """A network's `get_workload`, which takes what its `get_net` does."""

    @functools.wraps(get_net, assigned=["__module__"])
    def get_workload(*args: P.args, **kwargs: P.kwargs) -> Workload:
        return create_workload(get_net(*args, **kwargs))

    return get_workload
