"""Reverse-mode derivatives of tensor expressions.

Each element of a tensor adds its share to the elements that it read. That takes as long as the tensor itself
did, and needs no index to be inverted.
"""
# ruff: noqa: E701  (the derivatives are a table)

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence

from baton import scalar
from baton.base.dtype import bool_
from baton.base.errors import ShapeError, UnsupportedError
from baton.base.node import post_order
from baton.base.span import here
from baton.loops import Builder
from baton.scalar import Buffer, Expr, Load, Op, Operand, Prim, Reduce, apply, reducers, select
from baton.tensor.compute import Compute, Tensor, compute, procedure, sources, stages
from baton.tensor.requirements import show


def gradient(output: Tensor, inputs: Sequence[Tensor], head: Tensor | None = None) -> list[Tensor]:
    """`head`, of shape `prefix + output.shape`, times the Jacobian: for each input, `prefix + input.shape`.

    Without a head it is the Jacobian itself.
    """
    rank = output.rank
    if head is None:
        head = compute(
            output.shape * 2, lambda *i: scalar.all_of(map(Expr.eq, i[:rank], i[rank:])).cast(output.dtype)
        )
    prefix = head.shape[: head.rank - rank]
    if head.shape[len(prefix) :] != output.shape:
        raise ShapeError(
            f"the head's shape, {show(head.shape)}, must end in {show(output.shape)}", span=here()
        )
    adjoints: dict[Buffer, Tensor] = {x: Tensor(f"{x.name}_grad", prefix + x.shape, x.dtype) for x in inputs}
    results, between = list(adjoints.values()), []
    for x in stages([output]):
        if x.dtype.is_float and any(source in adjoints for source in sources(x)):
            adjoints.setdefault(x, Tensor(f"{x.name}_grad", prefix + x.shape, x.dtype))
            between.append(x)

    def fill(b: Builder) -> None:
        local = {x: y if y in results else b.allocate(y.name, y.shape, y.dtype) for x, y in adjoints.items()}
        for x, adjoint in local.items():
            with b.grid(adjoint.shape) as point:
                b.store(adjoint[point], head[point].cast(x.dtype) if x is output else 0)
        for x in reversed(between):
            if not isinstance(x.definition, Compute):
                raise UnsupportedError(f"{x.name} is not a compute, so it has no derivative", span=here())
            with b.grid(prefix) as row, b.grid(x.shape) as point:
                _spread(b, x.definition.at(point), local[x][row + point], local, row)

    procedure(results, fill)
    return [adjoints[x] for x in inputs]


def _spread(
    b: Builder, root: Expr, share: Expr, adjoints: Mapping[Buffer, Buffer], row: Sequence[Expr]
) -> None:
    """Add `share` times the derivative of `root` to the adjoint of each element that it reads."""

    def varies(e: Expr) -> bool:
        return e.dtype.is_float and not e.uses.isdisjoint(adjoints)

    def operands(e: Expr) -> list[Expr]:
        return list(filter(varies, e.args)) if isinstance(e, Prim) and e.op is not Op.SELECT else []

    shares = {root: share}
    for e in reversed(list(post_order(filter(varies, [root]), operands))):
        mine = b.let("share", shares[e])
        match e:
            case Load(buffer, indices) if buffer in adjoints:
                b.add_to(adjoints[buffer][(*row, *indices)], mine)
            case Load():
                pass
            case Prim(Op.SELECT, (test, then, otherwise)):
                for holds, side in ((test, then), (~test, otherwise)):
                    with b.when(holds):
                        _spread(b, side, mine, adjoints, row)
            case Prim(_, args):
                for x, slope in zip(args, _slopes(e), strict=True):
                    if varies(x):
                        part = (mine * slope).cast(x.dtype)
                        shares[x] = shares[x] + part if x in shares else part
            case Reduce(how, axes, extents, (value,)) if reducers.is_standard(how):
                is_extreme = how.name in ("max", "min")
                total = b.let("total", e) if is_extreme else None
                taken = b.variable("taken", scalar.const(False, bool_))
                fresh = {axis: axis.copy() for axis in axes}
                with b.grid([scalar.substitute(n, fresh) for n in extents], fresh.values()):
                    item = scalar.substitute(value, fresh)
                    # Of equal extremes, the first takes it all.
                    with b.when(True if total is None else ~taken & item.eq(total)):
                        b.store(taken, True)
                        _spread(b, item, mine * _others(e, list(fresh.values())), adjoints, row)
            case _:
                raise UnsupportedError(f"Baton does not know the derivative of `{e}`", span=here())


def _others(e: Reduce, point: Sequence[Expr]) -> Operand:
    """The derivative of a reduction by the item at `point`."""
    if e.reducer.name != "product":
        return 1
    is_this = scalar.all_of(map(Expr.eq, e.axes, point))
    return Reduce(e.reducer, e.axes, e.extents, (select(is_this, 1, e.values[0]),), 0)


def _slopes(e: Prim) -> Sequence[Operand]:
    x, y = e.args[0], e.args[-1]
    root, one = functools.partial(apply, Op.SQRT), scalar.const(1, e.dtype)
    # fmt: off
    match e.op:
        case Op.ADD: return 1, 1
        case Op.SUB: return 1, -1
        case Op.MUL: return y, x
        case Op.DIV: return 1 / y, -e / y
        case Op.FMA: return e.args[1], x, 1
        case Op.POW: return y * x ** (y - 1), e * apply(Op.LOG, x)
        case Op.MAX: return (x >= y).cast(e.dtype), (x < y).cast(e.dtype)
        case Op.MIN: return (x <= y).cast(e.dtype), (x > y).cast(e.dtype)
        case Op.ATAN2: return y / (x * x + y * y), -x / (x * x + y * y)
        case Op.FLOORMOD: return 1, -(x // y)
        case Op.TRUNCMOD: return 1, -apply(Op.TRUNCDIV, x, y)
        case Op.FLOOR | Op.CEIL | Op.TRUNC | Op.RINT | Op.FLOORDIV | Op.TRUNCDIV: return [0] * len(e.args)
        case Op.CAST: return [1]
        case Op.NEG: return [-1]
        case Op.ABS: return [select(x < 0, -one, one)]
        case Op.SQRT: return [0.5 / e]
        case Op.EXP: return [e]
        case Op.EXPM1: return [e + 1]
        case Op.LOG: return [1 / x]
        case Op.LOG1P: return [1 / (1 + x)]
        case Op.LOG2: return [1 / (x * math.log(2))]
        case Op.LOG10: return [1 / (x * math.log(10))]
        case Op.ERF: return [apply(Op.EXP, -x * x) * (2 / math.sqrt(math.pi))]
        case Op.SIN: return [apply(Op.COS, x)]
        case Op.COS: return [-apply(Op.SIN, x)]
        case Op.TAN: return [1 + e * e]
        case Op.ASIN: return [1 / root(1 - x * x)]
        case Op.ACOS: return [-1 / root(1 - x * x)]
        case Op.ATAN: return [1 / (1 + x * x)]
        case Op.SINH: return [apply(Op.COSH, x)]
        case Op.COSH: return [apply(Op.SINH, x)]
        case Op.TANH: return [1 - e * e]
        case Op.ASINH: return [1 / root(x * x + 1)]
        case Op.ACOSH: return [1 / root(x * x - 1)]
        case Op.ATANH: return [1 / (1 - x * x)]
    # fmt: on
    raise UnsupportedError(f"Baton does not know the derivative of `{e}`", span=here())
