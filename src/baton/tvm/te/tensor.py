"""TVM's tensors, over Baton's."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from baton import scalar, tensor
from baton.base.dtype import dtype_of
from baton.base.errors import ShapeError
from baton.base.span import here
from baton.tensor.compute import define
from baton.tvm.runtime.ndarray import dtype_name
from baton.tvm.tir.expr import native, native_shape, native_value, prim


def _broadcasting(method: str) -> Callable[[Any, Any], Tensor]:
    def apply(self: Tensor, other: Any) -> Tensor:
        operands, rest = ([self, other], []) if isinstance(other, Tensor) else ([self], [other])

        def element(x: scalar.Expr, *others: scalar.Expr) -> scalar.Expr:
            return native_value(getattr(prim(x), method)(*map(prim, others), *rest))

        return Tensor(tensor.elementwise(element, *(x.tensor for x in operands)))

    return apply


class Tensor:
    def __init__(self, native: tensor.Tensor) -> None:
        self.tensor = native

    @property
    def shape(self) -> list[Any]:
        return list(map(prim, self.tensor.shape))

    @property
    def ndim(self) -> int:
        return self.tensor.rank

    @property
    def dtype(self) -> str:
        return self.tensor.dtype.name

    @property
    def name(self) -> str:
        return self.tensor.name

    def as_baton(self) -> tensor.Tensor:
        return self.tensor

    def __call__(self, *indices: Any) -> Any:
        return prim(self.tensor[list(map(native, indices))])

    def __getitem__(self, where: Any) -> Any:
        return self(*where) if isinstance(where, tuple | list) else self(where)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tensor) and other.tensor is self.tensor

    def __hash__(self) -> int:
        return hash(self.tensor)

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, op.name={self.name})"

    def astype(self, dtype: Any) -> Tensor:
        return Tensor(tensor.elementwise(lambda x: x.cast(dtype_of(dtype_name(dtype))), self.tensor))

    def __neg__(self) -> Tensor:
        return Tensor(tensor.elementwise(lambda x: -x, self.tensor))

    __add__, __radd__ = _broadcasting("__add__"), _broadcasting("__radd__")
    __sub__, __rsub__ = _broadcasting("__sub__"), _broadcasting("__rsub__")
    __mul__, __rmul__ = _broadcasting("__mul__"), _broadcasting("__rmul__")
    __truediv__, __rtruediv__ = _broadcasting("__truediv__"), _broadcasting("__rtruediv__")


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    return Tensor(tensor.placeholder(native_shape(shape), dtype_of(dtype_name(dtype or "float32")), name))


def compute(
    shape: Any, fcompute: Callable[..., Any], name: str = "compute", tag: str = "", attrs: Any = None
) -> Any:
    extents, parameters = native_shape(shape), inspect.getfullargspec(fcompute)
    names = parameters.args[: len(extents)]
    if parameters.varargs:
        names += [f"i{axis}" for axis in range(len(names), len(extents))]
    if len(names) != len(extents):
        raise ShapeError(
            f"the shape has {len(extents)} axes, but the function takes {len(names)}", span=here()
        )
    axes = tuple(map(scalar.Var, names))
    return Tensor(define(name, extents, axes, native_value(fcompute(*map(prim, axes)))))
