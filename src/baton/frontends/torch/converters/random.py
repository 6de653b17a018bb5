"""Random operators."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from baton import graph, ops
from baton.base.dtype import DType, bool_, float64, int64, uint64
from baton.frontends.torch.converters.shapes import cut
from baton.frontends.torch.operation import (
    Operand,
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


@converts("normal_functional", "normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor")
def normal(call: Operation, *args: Operand) -> Node:
    mean, deviation = (tensor(x, call.dtype) for x in args[-2:])
    deviation = call.only_if(
        deviation, ops.greater_equal(deviation, 0), "a standard deviation is negative or NaN"
    )
    return ops.add(ops.multiply(randn(call), deviation), mean)


@converts("normal.float_float")
def normal_of_shape(call: Operation, mean: float, deviation: float, _shape: Any) -> Node:
    return normal(call, mean, deviation)  # type: ignore[no-any-return]


def _waiting_times(call: Operation, shape: Sequence[Extent]) -> Node:
    """Exponential with mean 1. They are never 0, as callers divide by them and take their logarithms."""
    unit = ops.random_uniform(_key(call), shape=shape, dtype=float64)
    return ops.negative(ops.log(ops.maximum(unit, 2.0**-54)))


@converts("exponential")
def exponential(call: Operation, x: Node, rate: float) -> Node:
    return ops.divide(_waiting_times(call, call.shape), rate)


@converts("multinomial")
def multinomial(call: Operation, weights: Node, count: Extent, replacement: bool) -> Node:
    weights = as_dtype(weights, float64)
    is_valid = ops.bitwise_and(ops.greater_equal(weights, 0), ops.less(weights, math.inf))
    weights = call.only_if(weights, is_valid, "a probability is negative, infinite or NaN")
    has_any = ops.greater(ops.reduce_max(weights, axes=(-1,)), 0)
    weights = call.only_if(weights, has_any, "the probabilities of a distribution are all 0")
    if not replacement:  # A race, in which each class arrives at a rate of its weight.
        speeds = ops.divide(weights, _waiting_times(call, weights.shape))
        return graph.items(ops.top_k(speeds, k=count, axis=-1))[1]
    bounds = ops.cumulative_sum(weights, axis=-1)
    total = cut(bounds, bounds.rank - 1, bounds.shape[-1] - 1, 1)
    return ops.searchsorted(bounds, ops.multiply(_uniform(call, float64), total), right=True)


@converts("randint.default", "randint.low", "randint_like.default", "randint_like.low_dtype")
def randint(call: Operation, *args: Any) -> Node:
    limits = args[1:] if call.name == "randint_like" else args[:-1]
    low, high = (tensor(n, int64) for n in (0, *limits)[-2:])
    bits = ops.random_bits(_key(call), shape=call.shape)
    return ops.add(as_dtype(ops.floor_mod(bits, as_dtype(ops.subtract(high, low), uint64)), int64), low)


@converts("randperm")
def randperm(call: Operation, _: Extent) -> Node:
    return ops.argsort(ops.random_bits(_key(call), shape=call.shape), axis=0)


@converts("bernoulli.default", "bernoulli.p", "bernoulli.Tensor")
def bernoulli(call: Operation, x: Node, chance: Operand | None = None) -> Node:
    chances = tensor(x if chance is None else chance, float64)
    is_valid = ops.bitwise_and(ops.greater_equal(chances, 0), ops.less_equal(chances, 1))
    return ops.less(
        _uniform(call, float64), call.only_if(chances, is_valid, "a probability is outside [0, 1]")
    )


@converts("native_dropout")
def dropout(call: Operation, x: Node, chance: float, is_training: bool | None) -> list[Node]:
    if is_training is False:
        return [x, filled(True, x.shape, bool_)]
    kept = ops.greater_equal(ops.random_uniform(_key(call), shape=x.shape, dtype=float64), chance)
    return [
        ops.multiply(ops.multiply(x, as_dtype(kept, x.dtype)), 0 if chance == 1 else 1 / (1 - chance)),
        kept,
    ]
