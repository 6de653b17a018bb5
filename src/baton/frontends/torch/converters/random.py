"""Random operators."""

from __future__ import annotations

from typing import Any

from baton import ops
from baton.base.dtype import DType, bool_, float64, int64, uint64
from baton.frontends.torch.operation import (
    Operation,
    converts,
    filled,
    tensor,
)
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.scalar import Extent


def _key(call: Operation) -> Node:
    return call.context.bindings.random_keys.new()


def _uniform(call: Operation, dtype: DType) -> Node:
    return ops.random_uniform(_key(call), shape=call.shape, dtype=dtype)


@converts("rand", "rand_like")
def rand(call: Operation, *_: Any) -> Node:
    return _uniform(call, call.dtype)


@converts("uniform")
def uniform(call: Operation, x: Node, low: float, high: float) -> Node:
    return ops.add(ops.multiply(rand(call), high - low), low)


@converts("randn", "randn_like")
def randn(call: Operation, *_: Any) -> Node:
    return ops.random_normal(_key(call), shape=call.shape, dtype=call.dtype)


@converts("normal_functional")
def normal(call: Operation, x: Node, mean: float, deviation: float) -> Node:
    return ops.add(ops.multiply(randn(call), deviation), mean)


@converts("randint.default", "randint.low")
def randint(call: Operation, *args: Any) -> Node:
    low, high = (tensor(n, int64) for n in (0, *args)[-3:-1])
    bits = ops.random_bits(_key(call), shape=call.shape)
    return ops.add(as_dtype(ops.floor_mod(bits, as_dtype(ops.subtract(high, low), uint64)), int64), low)


@converts("randperm")
def randperm(call: Operation, _: Extent) -> Node:
    return ops.argsort(ops.random_bits(_key(call), shape=call.shape), axis=0)


@converts("bernoulli.default", "bernoulli.p")
def bernoulli(call: Operation, x: Node, chance: float | None = None) -> Node:
    return ops.less(_uniform(call, float64), tensor(x if chance is None else chance, float64))


@converts("native_dropout")
def dropout(call: Operation, x: Node, chance: float, is_training: bool | None) -> list[Node]:
    if is_training is False:
        return [x, filled(True, x.shape, bool_)]
    kept = bernoulli(call, x, 1 - chance)
    return [
        ops.multiply(ops.multiply(x, as_dtype(kept, x.dtype)), 0 if chance == 1 else 1 / (1 - chance)),
        kept,
    ]
