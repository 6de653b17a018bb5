"""Tensor expressions: each tensor is a function from its indices to a scalar."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from baton import scalar
from baton.base.dtype import DType, dtype_of, float32, index, int64
from baton.base.node import node, post_order
from baton.base.span import Span, here
from baton.loops import Builder, LoopKind, Stmt, ir
from baton.scalar import Buffer, Expr, Extent, Load, Operand, Var

_AXIS_NAMES = "ijklmnopq"


class Tensor(Buffer):
    """A buffer that knows how it is computed. One without a definition is an input."""

    __slots__ = ("definition",)

    def __init__(self, name: str, shape: Iterable[Extent], dtype: DType) -> None:
        super().__init__(name, shape, dtype)
        self.definition: Compute | Procedure | None = None

    def script(self, **options: object) -> str:
        """The loops that compute it from its inputs."""
        from baton.tensor.lower import lower

        if self.definition is None:
            return repr(self)
        return str(lower([*(x for x in stages([self]) if x.definition is None), *companions(self)]))


@node
class Compute:
    axes: tuple[Var, ...]
    body: Expr
    span: Span | None
    together: tuple[Tensor, ...] = ()
    """The tensors, this one among them, that share these axes and are computed in one nest."""

    def at(self, indices: Sequence[Extent]) -> Expr:
        return scalar.substitute(self.body, dict(zip(self.axes, indices, strict=True)))


@node
class Procedure:
    """Loops that fill `outputs`, for what is not a function of the indices: a sort, a scatter, a scan."""

    outputs: tuple[Tensor, ...]
    body: Stmt
    axes: tuple[Var, ...] | None = None
    """The loops that its author wrote, if `body` has others too."""
    in_place: Stmt | None = None
    """If its one output starts as a copy of another tensor: the rest of `body`, which changes that copy."""


def placeholder(shape: Sequence[Extent], dtype: DType | str = float32, name: str = "x") -> Tensor:
    """Return an input tensor, which has no definition."""
    return Tensor(name, shape, dtype_of(dtype))


def compute(shape: Sequence[Extent], element: Callable[..., Operand], name: str = "y") -> Tensor:
    """Return the tensor whose value at `(i, j, ...)` is `element(i, j, ...)`."""
    axes = tuple([Var(_AXIS_NAMES[axis % len(_AXIS_NAMES)]) for axis in range(len(shape))])
    return define(name, shape, axes, scalar.as_expr(element(*axes)))


def define(name: str, shape: Sequence[Extent], axes: tuple[Var, ...], body: Expr) -> Tensor:
    body = body.cast(int64) if body.dtype is index else body
    result = Tensor(name, shape, body.dtype)
    result.definition = Compute(axes, body, here())
    return result


def define_together(
    names: Sequence[str], shape: Sequence[Extent], axes: tuple[Var, ...], bodies: Sequence[Expr]
) -> tuple[Tensor, ...]:
    """Several tensors for one nest of loops, such as the parts of one reduction."""
    results = tuple([Tensor(name, shape, body.dtype) for name, body in zip(names, bodies, strict=True)])
    for result, body in zip(results, bodies, strict=True):
        result.definition = Compute(axes, body, here(), results)
    return results


def companions(tensor: Tensor) -> tuple[Tensor, ...]:
    """What is computed at once with `tensor`, and itself."""
    if isinstance(tensor.definition, Procedure):
        return tensor.definition.outputs
    return (tensor.definition and tensor.definition.together) or (tensor,)


def procedure(outputs: Sequence[Tensor], fill: Callable[[Builder], None]) -> tuple[Tensor, ...]:
    """Define `outputs`, which are fresh placeholders, by the loops that `fill` writes."""
    builder = Builder()
    fill(builder)
    definition = Procedure(tuple(outputs), builder.finish())
    for output in outputs:
        output.definition = definition
    return definition.outputs


def updated(x: Tensor, change: Callable[[Builder, Tensor], None], dtype: DType | None = None) -> Tensor:
    """Return a copy of `x`, in `dtype`, as the loops that `change` writes leave it."""
    y, copy, rest = placeholder(x.shape, dtype or x.dtype, "y"), Builder(), Builder()
    with copy.grid(x.shape[:-1], kind=LoopKind.PARALLEL) as row, copy.grid(x.shape[-1:]) as column:
        copy.store(y[*row, *column], x[*row, *column].cast(y.dtype))
    change(rest, y)
    copy.emit(changes := rest.finish())
    y.definition = Procedure((y,), copy.finish(), in_place=changes if y.dtype is x.dtype else None)
    return y


def sources(tensor: Tensor) -> list[Tensor]:
    """The tensors that `tensor` is computed from directly."""
    match tensor.definition:
        case Compute(_, body):
            parts = post_order([body], lambda e: e.operands if e.reads_memory else ())
            used: Iterable[object] = dict.fromkeys(e.buffer for e in parts if isinstance(e, Load))
        case Procedure(outputs, loops):
            used = [thing for thing in ir.free(loops) if thing not in outputs]
        case None:
            used = ()
    return [thing for thing in used if isinstance(thing, Tensor)]


def stages(outputs: Iterable[Tensor]) -> Iterator[Tensor]:
    """Every tensor that the outputs need, each after its sources."""
    return post_order(outputs, sources)


def inline(body: Expr, definitions: Mapping[Any, Compute]) -> Expr:
    """Replace reads of some tensors by the given definitions, one level deep."""

    def expand(e: Expr) -> Expr:
        return definitions[e.buffer].at(e.indices) if isinstance(e, Load) and e.buffer in definitions else e

    return scalar.transform(body, expand, lambda e: not definitions.keys().isdisjoint(e.uses))
