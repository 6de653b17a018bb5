"""The value of a scalar expression, one Python number at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from baton.base.errors import BoundsError, InputError, VerifyError
from baton.base.node import Recursion, trampoline
from baton.scalar import foreign, meaning
from baton.scalar.expr import Buffer, Checked, Const, Expr, Extent, Foreign, Load, Op, Prim, Site, Sum, Var

Environment = Mapping[Var | Buffer, Any]
"""A number for each variable, and a NumPy array for each buffer."""


def evaluate(e: Extent, environment: Environment, known: dict[Expr, Any] | None = None) -> Any:
    """Return the value of `e`. Calls in one environment may share `known`, to evaluate each part once."""
    if isinstance(e, Var):
        return environment[e]
    return e if isinstance(e, int) else trampoline(_evaluate(e, environment, {} if known is None else known))


def _evaluate(e: Expr, environment: Environment, known: dict[Expr, Any]) -> Recursion[Any]:
    if isinstance(e, Const):
        return e.value
    if isinstance(e, Var):
        return environment[e]
    if e in known:
        return known[e]
    if isinstance(e, Prim) and e.op is Op.SELECT:
        test = yield _evaluate(e.args[0], environment, known)
        known[e] = yield _evaluate(e.args[1 if test else 2], environment, known)
        return known[e]
    values = []
    for x in e.operands:
        # Most operands are leaves, for which a generator would be the whole cost.
        if type(x) is Var:
            values.append(environment[x])
        else:
            values.append(x.value if type(x) is Const else (yield _evaluate(x, environment, known)))
    if isinstance(e, Load):
        array = environment[e.buffer]
        check_position(e.buffer, values, array.shape)
        known[e] = array[tuple(values)].item()
    else:
        known[e] = value_from_operands(e, values)
    return known[e]


def value_from_operands(e: Expr, values: Sequence[Any]) -> Any:
    """Return the value of an operation that does not read memory, given the values of its operands."""
    if isinstance(e, Prim):
        return meaning.compute(e.op, values, e.args[0].dtype, e.dtype)
    if isinstance(e, Sum):
        total = e.offset
        for value, (_, coefficient) in zip(values, e.terms, strict=True):
            total += value * coefficient
        return total
    if isinstance(e, Foreign):
        return foreign.call(e.name, values, [x.dtype for x in e.args], e.dtype)
    if isinstance(e, Checked):
        value, limit = values
        if not 0 <= value < limit:
            raise out_of_range(e.site, value, limit)
        return value
    raise VerifyError(f"`{e}` must be lowered to loops before it is evaluated")


def check_position(buffer: Buffer, position: Sequence[int], shape: tuple[int, ...]) -> None:
    for axis, (i, extent) in enumerate(zip(position, shape, strict=True)):
        if not 0 <= i < extent:
            raise out_of_range(Site(f"the index on axis {axis} of {buffer.name}", None), i, extent)


def out_of_range(site: Site, value: int, limit: int) -> InputError:
    return BoundsError(f"{site.what} is {value}, outside [0, {limit})", span=site.origin)
