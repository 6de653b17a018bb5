"""Buffers, as `te.extern`, `ir_builder` and `binds=` see them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from baton import scalar
from baton.base.display import Displayed
from baton.base.dtype import dtype_of
from baton.base.errors import ShapeError, UnsupportedError
from baton.base.span import here
from baton.loops import ir
from baton.scalar import Expr, Load
from baton.scalar.expr import origins
from baton.tvm.runtime.ndarray import dtype_name
from baton.tvm.tir.expr import Var, as_prim, native, native_condition, native_shape, prim
from baton.tvm.tir.reduction import listed
from baton.tvm.tir.stmt import Stmt


class Buffer(Displayed):
    """Arrays are dense and start at their first element, which is what binds `strides` and `elem_offset`."""

    READ, WRITE = 1, 2

    def __init__(self, native: scalar.Buffer) -> None:
        self.native, self.name, self.dtype = native, native.name, native.dtype.name
        self.shape = list(map(prim, native.shape))
        self.strides: list[Any] = []
        self.elem_offset, self.data = prim(0), Pointer(self)
        self.data_alignment, self.offset_factor, self.buffer_type, self._scope = 64, 1, "", "global"

    def as_baton(self) -> scalar.Buffer:
        return self.native

    def scope(self) -> str:
        return self._scope

    def element(self, where: Any) -> Load:
        """By an index for each axis, or by one position in row-major order."""
        indices, shape = list(map(native, listed(where))), self.native.shape
        if len(indices) == 1 and len(shape) != 1:
            position = scalar.as_expr(indices[0])
            if position.dtype.kind != "index" or not (shape or position is scalar.as_expr(0)):
                position = scalar.checked(position, scalar.volume(shape), f"the position in {self.name}")
            if not shape and not isinstance(position, scalar.Const):
                raise ShapeError(f"{self.name} has one element, but is indexed by `{where}`", span=here())
            indices = list(scalar.unravel(position, shape))
        return self.native[indices]

    def vload(self, begin: Any, dtype: Any = None, predicate: Any = None) -> Any:
        """Where `predicate` is false nothing is read, and the value is 0."""
        if dtype is not None and dtype_name(dtype) != self.dtype:
            problem = f"cannot load a {dtype} from {self}"
            raise UnsupportedError(problem, span=here(), hint="load single elements, in a vectorised loop")
        test = scalar.TRUE if predicate is None else native_condition(predicate)
        return prim(scalar.select(test, self.element(begin), scalar.const(0, self.native.dtype)))

    __getitem__ = vload

    def vstore(self, begin: Any, value: Any, predicate: Any = None) -> Stmt:
        store = ir.Store(self.element(begin), scalar.cast(native(value), self.native.dtype))
        return Stmt(store if predicate is None else ir.If(native_condition(predicate), store))

    def access_ptr(
        self,
        access_mask: Any = "rw",
        ptr_type: str = "handle",
        content_lanes: int = 1,
        offset: Any = 0,
        extent: Any = None,
    ) -> Pointer:
        if as_prim(offset).expr is not scalar.as_expr(0):
            problem = f"a buffer is passed whole, so a pointer to {self.name} cannot have an offset"
            raise UnsupportedError(problem, span=here(), hint="pass the offset as another argument")
        return self.data

    def layout_on(self, actual: scalar.Buffer) -> list[tuple[Expr, Expr]]:
        """Each extent, stride and offset that was declared, with its value when this stands for `actual`."""
        if (self.native.rank, self.native.dtype) != (actual.rank, actual.dtype):
            raise ShapeError(f"the buffer {self.native} cannot stand for {actual}", span=here())
        dense = [scalar.volume(actual.shape[axis + 1 :]) for axis in range(len(self.strides))]
        pairs = zip([*self.shape, *self.strides, self.elem_offset], [*actual.shape, *dense, 0], strict=True)
        return [(declared.expr, scalar.as_expr(value)) for declared, value in pairs]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Buffer) and other.native is self.native

    def __hash__(self) -> int:
        return hash(self.native)

    same_as = __eq__

    def __repr__(self) -> str:
        return repr(self.native)


class Pointer:
    """The address of a buffer's first element, to pass to a C function."""

    dtype = "handle"

    def __init__(self, buffer: Buffer) -> None:
        self.buffer, self.name = buffer, buffer.name

    def __repr__(self) -> str:
        return f"{self.name}.data"


def decl_buffer(
    shape: Any,
    dtype: Any = None,
    name: str = "buffer",
    data: Any = None,
    strides: Sequence[Any] | None = None,
    elem_offset: Any = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
    buffer_type: str = "",
    axis_separators: Any = None,
    span: object = None,
) -> Buffer:
    if isinstance(data, Pointer):
        problem = f"{name} cannot share the data of {data.name}"
        raise UnsupportedError(
            problem, span=here(), hint="index that by one position, or use `T.decl_buffer`"
        )
    buffer = Buffer(scalar.Buffer(name, native_shape(shape), dtype_of(dtype_name(dtype or "float32"))))
    if strides and len(strides) != len(buffer.shape):
        raise ShapeError(f"{buffer} has {len(buffer.shape)} axes but {len(strides)} strides", span=here())
    if elem_offset is None:
        elem_offset = Var(f"{name}_elem_offset") if offset_factor else 0
    buffer.strides, buffer.elem_offset = list(map(as_prim, strides or ())), as_prim(elem_offset)
    buffer.data_alignment, buffer.offset_factor = max(data_alignment, 0) or 64, offset_factor or 1
    buffer.buffer_type, buffer._scope = buffer_type, scope or "global"
    for role, part in [("the offset", buffer.elem_offset), *(("a stride", x) for x in buffer.strides)]:
        if isinstance(part.expr, scalar.Var) and part.expr in origins:
            origins[part.expr] = scalar.Site(f"{role} of the buffer {name}", origins[part.expr].origin)
    return buffer


def bind_layouts(
    body: ir.Stmt, bound: Sequence[tuple[Buffer, scalar.Buffer]]
) -> tuple[ir.Stmt, dict[scalar.Var, Expr], list[Expr]]:
    """`body` on the actual buffers; the values of the declared variables; what the declarations demand."""
    own = set(scalar.variables(*(extent for _, actual in bound for extent in actual.shape)))
    values: dict[scalar.Var, Expr] = {}
    pairs = [pair for declared, actual in bound for pair in declared.layout_on(actual)]
    for declared, value in pairs:
        if isinstance(declared, scalar.Var) and declared not in own:
            values.setdefault(declared, value)
    demands = scalar.all_of(scalar.substitute(declared, values).eq(value) for declared, value in pairs)
    renamed = {declared.native: actual for declared, actual in bound if declared.native is not actual}
    return ir.substitute(ir.replace_buffers(body, renamed), values), values, list(scalar.conjuncts(demands))
