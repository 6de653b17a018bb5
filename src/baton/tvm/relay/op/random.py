"""`relay.random`."""

from __future__ import annotations

from typing import Any

from baton.tvm.importing import refusing
from baton.tvm.relay.op.calling import as_operand, call, functions_in

globals().update(functions_in("random"))
__getattr__ = refusing(__name__)


def uniform(key: Any, shape: Any, dtype: Any = "float32", low: Any = 0.0, high: Any = 1.0) -> Any:
    return call(
        "random.uniform", key, as_operand(low, dtype), as_operand(high, dtype), shape=shape, dtype=dtype
    )


def normal(key: Any, shape: Any, dtype: Any = "float32", mean: Any = 0.0, scale: Any = 1.0) -> Any:
    return call(
        "random.normal", key, as_operand(mean, dtype), as_operand(scale, dtype), shape=shape, dtype=dtype
    )
