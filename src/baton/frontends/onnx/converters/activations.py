"""Activation functions."""

from __future__ import annotations

from baton import ops
from baton.frontends.builders import as_float
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.graph import Node
from baton.ops.elementwise import as_dtype

# These take the same attributes under the same names.
_EQUIVALENTS = {
    "Elu": ops.elu,
    "HardSigmoid": ops.hard_sigmoid,
    "HardSwish": ops.hard_swish,
    "LeakyRelu": ops.leaky_relu,
    "PRelu": ops.prelu,
    "Relu": ops.relu,
    "Sigmoid": ops.sigmoid,
    "Softplus": ops.softplus,
}


@converts(*_EQUIVALENTS)
def equivalent(node: Operation) -> Node:
    return _EQUIVALENTS[node.operator](*node.operands, **node.attrs)


@converts("Gelu")
def gelu(node: Operation) -> Node:
    return ops.gelu(node[0], approximate=node.choice("approximate", "none", "tanh") == "tanh")


@converts("Selu")
def selu(node: Operation) -> Node:
    return ops.multiply(ops.elu(node[0], alpha=node.attrs["alpha"]), node.attrs["gamma"])


@converts("Celu")
def celu(node: Operation) -> Node:
    x, alpha = node[0], node.attrs["alpha"]
    return ops.where(ops.greater(x, 0), x, ops.multiply(ops.expm1(ops.divide(x, alpha)), alpha))


@converts("ThresholdedRelu")
def thresholded_relu(node: Operation) -> Node:
    return ops.where(ops.greater(node[0], node.attrs["alpha"]), node[0], 0)


@converts("Softsign")
def softsign(node: Operation) -> Node:
    return ops.divide(node[0], ops.add(ops.abs_(node[0]), 1))


@converts("Mish")
def mish(node: Operation) -> Node:
    return ops.multiply(node[0], ops.tanh(ops.softplus(node[0])))


@converts("Swish")
def swish(node: Operation) -> Node:
    x, alpha = node[0], node.attrs["alpha"]
    return ops.multiply(x, ops.sigmoid(x if alpha == 1 else ops.multiply(x, alpha)))


@converts("Shrink")
def shrink(node: Operation) -> Node:
    x, limit, bias = as_float(node[0]), node.attrs["lambd"], node.attrs["bias"]
    above = ops.where(ops.greater(x, limit), ops.subtract(x, bias), 0)
    return as_dtype(ops.where(ops.less(x, -limit), ops.add(x, bias), above), node[0].dtype)
