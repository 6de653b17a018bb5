"""What an operator demands of its operands.

A demand is proved and forgotten, refuted and reported, or unknown and kept as a run-time check.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

from baton import scalar
from baton.base.dtype import DType
from baton.base.errors import ShapeError
from baton.base.node import post_order
from baton.scalar import Expr, Extent, Facts, Op
from baton.scalar.horizon import atoms_beyond_horizon

_MOST_ASSUMED = 16
"""How many of an operator's latest demands may help to decide the next. It may have thousands of operands."""


class Shaped(Protocol):
    """A tensor, a graph value or a tensor type."""

    @property
    def shape(self) -> tuple[Extent, ...]: ...

    @property
    def dtype(self) -> DType: ...


@dataclass(frozen=True, slots=True)
class Requirement:
    condition: Expr
    message: str
    """What to say if the condition is false."""


_open: ContextVar[list[Requirement] | None] = ContextVar("requirements", default=None)


@contextmanager
def collecting_requirements() -> Iterator[list[Requirement]]:
    found: list[Requirement] = []
    token = _open.set(found)
    try:
        yield found
    finally:
        _open.reset(token)


def require(condition: Expr | bool, message: str, hint: str | None = None) -> None:
    """Raise a `ShapeError` if a condition on extents is false.

    One that cannot be decided yet is checked when the program runs.
    """
    if condition is True:
        return
    kept = _open.get()
    test = scalar.as_condition(condition)
    kept = [] if kept is None else kept
    earlier = [requirement.condition for requirement in kept[-_MOST_ASSUMED:]]
    if test in earlier:
        return
    # Products of symbols make proofs slow and seldom help. What is not proved only costs a run-time check.
    useful = filter(_is_linear, earlier) if earlier and _is_linear(test) else ()
    verdict = Facts().assuming(*useful).decide(test)
    if verdict is False:
        raise ShapeError(message, hint=hint)
    if verdict is None:
        kept.append(Requirement(test, message))


def _is_linear(condition: Expr) -> bool:
    opaque = set(atoms_beyond_horizon([condition]))
    parts = post_order([condition], lambda e: () if e in opaque else e.operands)
    return all(e.head is not Op.MUL for e in parts)


def require_equal(a: Extent, b: Extent, message: str, hint: str | None = None) -> None:
    """Require two extents to be equal, as `require` does."""
    require(a == b or scalar.equal(a, b), message, hint)


def require_one_of(role: str, value: object, choices: Collection[object]) -> None:
    require(value in choices, f"{role} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def require_shape(x: Shaped, shape: Sequence[Extent], role: str) -> None:
    """Require `x` to have a shape. `role` is what the error calls it."""
    message = f"{role} has shape {show(x.shape)} but must have {show(shape)}"
    require(len(x.shape) == len(shape), message)
    for actual, wanted in zip(x.shape, shape, strict=True):
        require_equal(actual, wanted, message)


def dims(x: Shaped, *, rank: int | None = None, min_rank: int = 0) -> tuple[Extent, ...]:
    """Return the shape of `x`, which must have the given rank."""
    count = len(x.shape)
    if count < min_rank or rank not in (None, count):
        wanted = f"{min_rank} or more" if rank is None else rank
        raise ShapeError(f"expected a tensor of rank {wanted}, but {show(x.shape)} has rank {count}")
    return x.shape


def same_dtype(*operands: Shaped, kinds: str = "bool int uint float") -> DType:
    """Return the one dtype of the operands, which must be of one of the `kinds`."""
    dtypes = list(dict.fromkeys(operand.dtype for operand in operands))
    if len(dtypes) > 1:
        listed = " and ".join(map(str, dtypes))
        raise ShapeError(f"the operands must have one dtype, but have {listed}", hint="cast one of them")
    if dtypes[0].kind not in kinds.split():
        raise ShapeError(f"expected a dtype of kind {' or '.join(kinds.split())}, not {dtypes[0]}")
    return dtypes[0]


def axis_of(axis: int, rank: int) -> int:
    """A possibly negative axis as a position."""
    if not -rank <= axis < rank:
        raise ShapeError(f"there is no axis {axis} in a tensor of rank {rank}")
    return axis % rank


def axes_of(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    found = tuple([axis_of(axis, rank) for axis in axes])
    if len(set(found)) < len(found):
        raise ShapeError(f"the axes {list(found)} name one axis twice")
    return found


def show(shape: Iterable[Extent]) -> str:
    return f"[{', '.join(map(scalar.brief, shape))}]"
