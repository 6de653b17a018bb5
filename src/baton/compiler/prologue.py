"""The start of every segment: bind and check extents, then lay out the arena. It works on the call block."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from baton import ops, scalar
from baton.base.dtype import float64, int64
from baton.base.errors import ShapeError, UnsupportedError
from baton.base.span import located
from baton.compiler.memory import Slot
from baton.graph import Function, Node, TensorType, Var, walk
from baton.graph.operator import requirements_of
from baton.graph.types import symbols_in, tensors_in
from baton.loops import Builder, Kernel
from baton.runtime.abi import Word
from baton.runtime.limits import LARGEST_ARENA, LARGEST_TENSOR, too_large
from baton.runtime.program import CallLayout
from baton.scalar import Buffer, Expr


def prologue_of(
    written: Function, fused: Function, layout: CallLayout, words: Mapping[Slot | Expr, int]
) -> Kernel:
    """`words` says where to leave each slot's address and each symbol's value."""
    b, call = Builder(), Buffer("call", [layout.private + len(words)], int64)
    _bind_inputs(b, fused.params, [call[word] for word in range(layout.input_extents, layout.output_extents)])
    # What the program as written requires is checked even if a pass has since removed the need.
    _check_requirements(
        b, [*walk(written.body), *walk(fused.body)], set(symbols_in(*(p.tensor_type for p in fused.params)))
    )
    assert fused.body.type is not None
    for word, extent in enumerate(
        [n for t in tensors_in(fused.body.type) for n in t.shape], layout.output_extents
    ):
        b.store(call[word], extent)
    offset = b.variable("offset", scalar.const(0, int64))
    for thing, word in words.items():
        if isinstance(thing, Slot):
            b.store(call[word], call[Word.ARENA] + offset)
            b.store(offset, offset + thing.size)
        else:
            b.store(call[word], thing)
    if any(isinstance(thing, Slot) for thing in words):
        b.check(
            offset <= LARGEST_ARENA,
            f"the intermediate tensors need more than the limit of {LARGEST_ARENA} bytes",
        )
    b.store(call[Word.ARENA_BYTES], offset)
    return Kernel("prologue", (call,), b.finish())


def _bind_inputs(b: Builder, params: Sequence[Var], given: Sequence[Expr]) -> None:
    places = [(param, axis, extent) for param in params for axis, extent in enumerate(param.shape)]
    bound: set[Expr] = set()
    rest = []
    for (param, axis, extent), actual in zip(places, given, strict=True):
        if isinstance(extent, scalar.Var) and extent not in bound:
            bound.add(extent)
            b.let(extent, scalar.checked(actual, scalar.LARGEST_EXTENT, f"the extent {extent}"))
        else:
            rest.append((param, axis, extent, actual))
    for param, axis, extent, actual in rest:
        with located(param.span):
            _require_bound(scalar.as_expr(extent), bound, param)
            b.check(actual.eq(scalar.cast(extent, int64)), f"axis {axis} of {param.name!r} must be {extent}")


def _check_requirements(b: Builder, nodes: Iterable[Node], bound: set[scalar.Var]) -> None:
    checked: set[object] = set()
    for n in nodes:
        with located(n.span):
            for requirement in requirements_of(n):
                if requirement.condition not in checked:
                    checked.add(requirement.condition)
                    _require_bound(requirement.condition, bound, n)
                    culprit = "" if n.head is ops.provided else f"{n.head.short_name}: "  # type: ignore[attr-defined]
                    b.check(requirement.condition, culprit + requirement.complaint)
            if isinstance(n.type, TensorType) and n.type not in checked:
                checked.add(n.type)
                _check_size(b, n, bound)


def _check_size(b: Builder, n: Node, bound: set[scalar.Var]) -> None:
    t = n.tensor_type
    complaint = too_large(t)
    if t.is_too_large:
        raise UnsupportedError(complaint, span=n.span)
    if not t.is_static:
        for extent in t.shape:
            _require_bound(scalar.as_expr(extent), bound, n)
        # In floats, since it is here to catch the products that would wrap.
        size = math.prod(
            (scalar.cast(scalar.maximum(extent, 1), float64) for extent in t.shape), start=t.dtype.size
        )
        b.check(size <= LARGEST_TENSOR, complaint)


def _require_bound(e: Expr, bound: Iterable[Expr], n: Node) -> None:
    for symbol in e.uses.difference(bound):
        raise ShapeError(f"the extent {symbol.name} is not that of any axis of an input", span=n.span)
