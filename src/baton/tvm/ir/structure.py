"""Comparing IR."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Mapping
from typing import Any

from baton import scalar
from baton.graph import equality
from baton.loops.equality import same_program
from baton.loops.normal_form import Normalised
from baton.tvm.error import TVMValueError
from baton.tvm.ir.base import unwrapped
from baton.tvm.ir.module import IRModule
from baton.tvm.runtime.ndarray import NDArray
from baton.tvm.tir.expr import convert
from baton.tvm.tir.function import PrimFunc


def _comparable(thing: Any) -> Any:
    if isinstance(thing, NDArray):
        return thing.numpy()
    if isinstance(thing, dict):
        return {_comparable(key): _comparable(value) for key, value in thing.items()}
    if isinstance(thing, list | tuple):
        return tuple(map(_comparable, thing))
    native = thing.native if isinstance(thing, IRModule) else unwrapped(convert(thing))
    return native.value if isinstance(native, scalar.Const) else native


def _kernels(thing: Any) -> Mapping[str | None, PrimFunc]:
    return {None: thing} if isinstance(thing, PrimFunc) else getattr(thing, "prim_funcs", {})


def _same_kernel(a: PrimFunc, b: PrimFunc) -> bool:

    return same_program(Normalised(a.native).kernel, Normalised(b.native).kernel)


def structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> bool:
    left, right = _kernels(lhs), _kernels(rhs)
    if left.keys() != right.keys() or not all(_same_kernel(left[name], right[name]) for name in left):
        return False
    if isinstance(lhs, PrimFunc):
        return True
    a, b = _comparable(lhs), _comparable(rhs)
    if isinstance(a, scalar.Expr) and not map_free_vars:
        return a is b
    return equality.structurally_equal(a, b, map_free_vars)


def assert_structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> None:
    if not structural_equal(lhs, rhs, map_free_vars):
        left, right = str(lhs).splitlines(), str(rhs).splitlines()
        changes = list(itertools.islice(difflib.unified_diff(left, right, "lhs", "rhs", lineterm=""), 60))
        notes = changes or ["they print alike: their constants or free variables differ"]
        raise TVMValueError("the two are not structurally equal", notes=notes)


def structural_hash(node: Any, map_free_vars: bool = False) -> int:
    if isinstance(node, PrimFunc):
        return equality.structural_hash([(x.dtype, x.rank) for x in node.native.buffers])
    return equality.structural_hash(_comparable(node), map_free_vars)
