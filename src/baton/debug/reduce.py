"""Shrink a dataflow program, to the fewest operators and the smallest extents that still show a fault."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from baton.base.dtype import Array
from baton.base.errors import BatonError
from baton.compiler.results import leaves
from baton.debug.case import Case
from baton.debug.cutting import Cutter
from baton.debug.trials import QUICK, Finding, Trial
from baton.graph import Attrs, Call, Constant, Function, Node, Tuple, Var, constant, substitute, walk
from baton.graph.types import tensor_type
from baton.passes.fix_shapes import fix_shapes

_PIECE = 8
"""Calls. Enough for the usual fused group, and too few for rounding to grow."""

_SHAPES = ("shape", "newshape", "sizes")
"""The attributes that hold extents."""

_Candidate = Callable[[], Case]


def faulty_piece(case: Case, trial: Trial, pairs: int = QUICK) -> Case | None:
    """A few calls that go wrong on their true operands. All the pieces are tried as one program."""
    calls, cutter = case.calls, Cutter(case)
    for first in (0, -_PIECE // 2) if len(calls) > _PIECE else ():
        with contextlib.suppress(BatonError):
            together, origins = cutter.cut(
                calls[max(i, 0) : i + _PIECE] for i in range(first, len(calls), _PIECE)
            )
            if (output := trial(together, pairs).output) is not None:
                alone, _ = cutter.cut([origins[output]])
                if trial(alone, pairs).fault:
                    return alone
    return None


def reductions(case: Case, trial: Trial, finding: Finding, seconds: float) -> list[Case]:
    """`case`, and ever smaller programs with a fault like `finding`."""
    found, deadline = [case], time.monotonic() + seconds

    def advances(candidate: _Candidate) -> bool:
        with contextlib.suppress(BatonError):
            if time.monotonic() < deadline and trial(smaller := candidate()).is_like(finding):
                found.append(smaller)
                return True
        return False

    if case.extents:
        advances(
            lambda: Case(fix_shapes(case.module, {k: x.shape for k, x in case.inputs.items()}), case.inputs)
        )
    if finding.output is not None and len(case.calls) > 2 * _PIECE:
        found += filter(None, [faulty_piece(found[-1], trial)])
    for ways in (_with_fewer_calls, _with_smaller_extents, _with_fewer_calls):
        while any(map(advances, ways(found[-1]))):
            pass
    return found


def _with_fewer_calls(case: Case) -> Iterator[_Candidate]:
    cutter, calls, outputs = Cutter(case), case.calls, leaves(case.module.main.body)

    def only(kept: Sequence[Call]) -> Case:
        return cutter.cut([kept])[0]

    def bypassing(call: Call, x: Node) -> Case:
        return cutter.program(substitute(Tuple(tuple(outputs)), {call: x}).operands)

    for kept in _parts(outputs):
        yield functools.partial(cutter.program, kept)
    for kept_calls in _parts(calls):
        yield functools.partial(only, kept_calls)
    for call in calls if len(calls) > 1 else ():
        yield from (functools.partial(bypassing, call, x) for x in call.args if x.type is call.type)


def _parts(items: Sequence[Any]) -> Iterator[list[Any]]:
    """All but a half, all but a quarter, and so on down to all but one."""
    size = len(items)
    while size > 1:
        size = (size + 1) // 2
        for start in reversed(range(0, len(items), size)):
            yield [*items[:start], *items[start + size :]]


def _with_smaller_extents(case: Case) -> Iterator[_Candidate]:
    """Axes of equal length are usually one axis, so they shrink together."""
    tensors = [n for n in walk(case.module.main) if isinstance(n, Var | Constant)]
    for old in sorted({n for x in tensors for n in x.shape if isinstance(n, int)}, reverse=True):
        for new in sorted({n for n in (1, 2, 4, 16, old // 2) if 0 < n < old}):
            yield functools.partial(_resized, case, {old: new})


def _resized(case: Case, extents: Mapping[Any, int]) -> Case:
    def start_of(x: Array, shape: Sequence[Any]) -> Array:
        return np.asarray(x[tuple([slice(extents.get(n)) for n in shape])], order="C")

    def attribute(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple([extents.get(n, n) if type(n) is int else n for n in value])
        return value

    main, done = case.module.main, dict[Node, Node]()
    arrays = [start_of(case.inputs[x.name], x.shape) for x in main.params]
    for x in main.params:
        shape = tuple([extents.get(n, n) for n in x.shape])
        done[x] = Var(x.name, type=tensor_type(shape, x.dtype))
    params = tuple([x for x in done.values() if isinstance(x, Var)])
    for n in walk(main.body):
        operands = tuple([done[x] for x in n.operands])
        if isinstance(n, Call):
            sizes = {name: attribute(n.attrs[name]) for name in _SHAPES if name in n.attrs}
            groups = {"groups": extents[n.attrs["groups"]]} if n.attrs.get("groups") in extents else {}
            done[n] = n.op.call(operands, Attrs({**n.attrs, **sizes, **groups}), n.span)
        elif n not in done:
            done[n] = (
                constant(start_of(n.value, n.shape)) if isinstance(n, Constant) else n.with_operands(operands)
            )
    return Case.of(Function(params, done[main.body]), arrays)
