"""Relax's names for the graph's types."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from baton import graph, scalar
from baton.base.errors import UnsupportedError
from baton.base.span import here
from baton.graph import ANY
from baton.scalar.parser import parse_extent
from baton.tvm.error import TVMTypeError, TVMValueError
from baton.tvm.ir.base import Face
from baton.tvm.runtime.ndarray import dtype_name
from baton.tvm.tir.expr import native, never_negative, prim


class ShapeExpr:
    """Extents are attributes in the graph, so a shape is not one of its values."""

    def __init__(self, values: Iterable[Any], span: object = None) -> None:
        self.extents = tuple(
            [
                scalar.as_extent(parse_extent(n, graph.symbol) if isinstance(n, str) else native(n))
                for n in values
            ]
        )
        never_negative(*self.extents)

    @property
    def values(self) -> list[Any]:
        return [prim(n).astype("int64") for n in self.extents]

    def as_baton(self) -> tuple[scalar.Extent, ...]:
        return self.extents

    def __getitem__(self, where: int | slice) -> Any:
        return self.values[where]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)

    def __len__(self) -> int:
        return len(self.extents)

    def __repr__(self) -> str:
        return f"R.shape({list(self.extents)})"


class StructInfo(Face):
    def __repr__(self) -> str:
        return annotation(self.native)


class TensorStructInfo(StructInfo):
    native: graph.TensorType

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = "float32",
        vdevice: object = None,
        ndim: int = -1,
        span: object = None,
    ) -> None:
        if not dtype or (shape is None and ndim < 0):
            problem = "a tensor's rank and dtype must be known while compiling"
            raise UnsupportedError(problem, span=here(), hint="give a dtype, and a shape or `ndim`")
        extents = [ANY] * ndim if shape is None else ShapeExpr(shape).extents
        if ndim not in (-1, len(extents)):
            raise TVMValueError(f"ndim is {ndim}, but the shape has {len(extents)} extents", span=here())
        self.native = graph.tensor_type(extents, dtype_name(dtype))

    @property
    def shape(self) -> ShapeExpr | None:
        return None if ANY in self.native.shape else ShapeExpr(self.native.shape)

    @property
    def dtype(self) -> str:
        return self.native.dtype.name

    @property
    def ndim(self) -> int:
        return self.native.rank


class TupleStructInfo(StructInfo):
    def __init__(self, fields: Iterable[Any], span: object = None) -> None:
        self.native = graph.TupleType(tuple(map(as_type, fields)))

    @property
    def fields(self) -> list[Any]:
        return list(map(struct_info_of, self.native.fields))


class FuncStructInfo(StructInfo):
    def __init__(self, params: Iterable[Any], ret: Any, purity: bool = True, span: object = None) -> None:
        self.native = graph.FuncType(tuple(map(as_type, params)), as_type(ret), ())

    @property
    def params(self) -> list[Any]:
        return list(map(struct_info_of, self.native.params))

    @property
    def ret(self) -> Any:
        return struct_info_of(self.native.result)


_FACES: dict[type, type[StructInfo]] = {
    graph.TensorType: TensorStructInfo,
    graph.TupleType: TupleStructInfo,
    graph.FuncType: FuncStructInfo,
}


def struct_info_of(t: graph.Type | None) -> Any:
    return None if t is None else _FACES.get(type(t), StructInfo).over(t)


def as_type(info: Any) -> graph.Type:
    if isinstance(info, list | tuple):
        return graph.TupleType(tuple(map(as_type, info)))
    if not isinstance(found := getattr(info, "native", info), graph.Type):
        raise TVMTypeError(f"expected a StructInfo, not {info!r}", span=here())
    return found


def annotation(t: graph.Type | None, spell: Any = str) -> str:
    """In TVMScript. `spell` writes an extent that is not a number."""
    match t:
        case graph.TensorType(shape, dtype) if ANY in shape:
            return f'R.Tensor(dtype="{dtype.name}", ndim={len(shape)})'
        case graph.TensorType(shape, dtype):
            extents = ", ".join(str(n) if isinstance(n, int) else spell(n) for n in shape)
            return f'R.Tensor(({extents}{"," * (len(shape) == 1)}), dtype="{dtype.name}")'
        case graph.TupleType(fields):
            return f"R.Tuple({', '.join(annotation(field, spell) for field in fields)})"
    return "R.Object"
