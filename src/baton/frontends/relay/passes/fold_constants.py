"""Constant folding, with what only Relay's operators tell: the shape of a tensor whose type is static."""

from __future__ import annotations

import numpy as np

from baton.frontends.relay.passes.calls import is_call, is_static
from baton.graph import Call, Constant, Function, GetItem, Node, Tuple, constant
from baton.passes import fold_constants as general
from baton.passes.zero_divisors import warn_before_folding


def fold_constants(function: Function) -> Function:
    return general.fold_constants(function, fold)


def fold(n: Node) -> Node:
    if isinstance(n, GetItem) and isinstance(n.tuple, Tuple):
        return n.tuple.fields[n.index]
    if is_call(n, "shape_of", "ndarray_size") and is_static(n.args[0]):
        extents = np.array(n.args[0].shape, np.int64)
        measured = extents if n.op.name == "shape_of" else extents.prod()
        return constant(measured.astype(n.dtype.numpy))
    folded = general.fold(n)
    if isinstance(n, Call) and isinstance(folded, Constant):
        warn_before_folding(n)
    return folded
