"""Comparing and saving IR."""

from __future__ import annotations

import difflib
import itertools
import json
from collections.abc import Mapping
from typing import Any

from baton import graph, scalar
from baton.base.errors import FormatError, UnsupportedError
from baton.frontends.relay.text import parse
from baton.graph import equality
from baton.graph.printer import text_of
from baton.loops.equality import same_program
from baton.tvm.error import TVMValueError
from baton.tvm.ir.base import face_of, unwrapped
from baton.tvm.ir.module import IRModule
from baton.tvm.runtime.ndarray import NDArray
from baton.tvm.tir.expr import convert
from baton.tvm.tir.function import PrimFunc

_JSON_VERSION = 1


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
    from baton.tvm.script.normal import Normalised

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


def save_json(node: Any) -> str:
    """A module, an expression or a type, as its Relay text inside JSON."""
    native = unwrapped(node)
    if not isinstance(native, graph.Module | graph.Node | graph.Type):
        raise UnsupportedError(f"only a Relay module, expression or type can be saved, not {node!r}")
    kind = "module" if isinstance(native, graph.Module) else "expression"
    if isinstance(native, graph.Type):
        kind, native = "type", graph.Var("x", type=native)
    text = text_of(native, metadata=True)
    return json.dumps({"format": "baton", "version": _JSON_VERSION, "kind": kind, "text": text})


def load_json(json_str: str) -> Any:
    try:
        saved = json.loads(json_str)
        kind, text, is_readable = saved["kind"], saved["text"], saved["version"] <= _JSON_VERSION
    except (ValueError, LookupError, TypeError):
        hint = "from TVM, bring a module as text: `mod.astext(show_meta_data=True)`"
        raise FormatError("this is not JSON that Baton's save_json wrote", hint=hint) from None
    if not is_readable:
        raise FormatError(f"this JSON has format version {saved['version']}", hint="upgrade Baton")
    parsed = parse(text, "<json>")
    if kind == "module" or parsed.expression is None:
        return face_of(parsed.module)
    return face_of(parsed.expression.type if kind == "type" else parsed.expression)
