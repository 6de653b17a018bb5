"""Relay's expressions. Building one checks no types: that waits for inference, as in TVM."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from baton import graph
from baton.base.dtype import dtype_of
from baton.base.span import here
from baton.graph.operator import find_operator
from baton.graph.printer import HEADER, text_of
from baton.graph.verify import marked_text
from baton.tvm.error import TVMTypeError, TVMValueError
from baton.tvm.ir.attrs import Attrs, native_attrs
from baton.tvm.ir.base import Face, face_of, field
from baton.tvm.ir.op import Op
from baton.tvm.ir.type import TensorType, as_type, as_types
from baton.tvm.runtime.ndarray import NDArray, dtype_name
from baton.tvm.tir.expr import FloatImm, IntImm


def _operator(name: str, swapped: bool = False) -> Callable[..., Any]:
    return lambda *operands: Call(Op.get(name), operands[::-1] if swapped else operands)


class Expr(Face, of=graph.Node):
    __array_priority__ = 100

    span = field("span")

    @property
    def checked_type(self) -> Any:
        if self.native.type is None:
            raise TVMValueError("this expression has no type yet", span=here(), hint="run InferType first")
        return face_of(self.native.type)

    _checked_type_ = field("type")

    def astype(self, dtype: Any) -> Call:
        return Call(Op.get("cast"), [self], {"dtype": dtype_name(dtype)})

    def astext(self, show_meta_data: bool = True, annotate: Callable[[Any], str] | None = None) -> str:
        return astext(self.native, show_meta_data, annotate)

    def __str__(self) -> str:
        return text_of(self.native)

    language = graph.Node.language

    def script(self, **options: object) -> str:
        return marked_text(self.native)

    def __call__(self, *args: Any) -> Call:
        return Call(self, args)

    __neg__ = _operator("negative")
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")


def as_node(value: Any) -> graph.Node:
    native = value.as_baton() if isinstance(value, Expr | TupleWrapper) else value
    if not isinstance(native, graph.Node):
        problem = f"expected a Relay expression, not the {type(value).__name__} {value!r}"
        is_data = isinstance(value, int | float | np.ndarray | NDArray)
        hint = "make it a constant with `relay.const`" if is_data else None
        raise TVMTypeError(problem, span=here(), hint=hint)
    return native


def as_nodes(values: Iterable[Any]) -> tuple[graph.Node, ...]:
    return tuple(map(as_node, values))


def as_variable(value: Any) -> graph.Var:
    if not isinstance(native := as_node(value), graph.Var):
        raise TVMTypeError(f"expected a variable, not {value!r}", span=here())
    return native


def astext(
    root: graph.Module | graph.Node, show_meta_data: bool, annotate: Callable[[Any], str] | None
) -> str:
    comment = (lambda n: annotate(face_of(n))) if annotate else None
    text = text_of(root, metadata=show_meta_data, annotate=comment)
    if show_meta_data:
        return text
    note = "/* The metadata is left out. `astext(show_meta_data=True)` includes it. */\n"
    return f"{HEADER}\n{text}\n{note if 'meta[' in text else ''}"


class Var(Expr, of=graph.Var):
    name_hint, type_annotation = field("name"), field("type")

    def __init__(self, name_hint: str, type_annotation: Any = None, span: object = None) -> None:
        self.native = graph.Var(
            str(name_hint), type=None if type_annotation is None else as_type(type_annotation)
        )


class GlobalVar(Expr, of=graph.Global):
    name_hint = field("name")

    def __init__(self, name_hint: str, type_annot: object = None) -> None:
        self.native = graph.Global(name_hint)

    def _identity(self) -> object:
        return self.name_hint


class Constant(Expr, of=graph.Constant):
    data = field("value", lambda value: NDArray(value.copy()))

    def __init__(self, data: Any, span: object = None) -> None:
        self.native = graph.constant(np.array(data))


class Tuple(Expr, of=graph.Tuple):
    fields = field("fields")

    def __init__(self, fields: Iterable[Any], span: object = None) -> None:
        self.native = graph.Tuple(as_nodes(fields))

    def __getitem__(self, index: int) -> Any:
        return face_of(self.native.fields[index])

    def __len__(self) -> int:
        return len(self.native.fields)

    def __bool__(self) -> bool:
        return True


class TupleGetItem(Expr, of=graph.GetItem):
    tuple_value, index = field("tuple"), field("index")

    def __init__(self, tuple_value: Any, index: int, span: object = None) -> None:
        self.native = graph.GetItem(as_node(tuple_value), int(index))


class Call(Expr, of=graph.Call):
    """Of an operator or of a function."""

    args = field("args")
    type_args: tuple[()] = ()

    def __init__(
        self, op: Any, args: Iterable[Any], attrs: Any = None, type_args: Any = None, span: object = None
    ) -> None:
        operands = as_nodes(args)
        if isinstance(op, Op | str):
            operator = op.native if isinstance(op, Op) else find_operator(op)
            self.native = graph.Call(operator, operands, operator.bind(len(operands), native_attrs(attrs)))
        else:
            self.native = graph.Apply(as_node(op), operands)

    @property
    def op(self) -> Any:
        return face_of(self.native.op if isinstance(self.native, graph.Call) else self.native.function)

    @property
    def attrs(self) -> Attrs | None:
        return Attrs(self.native.attrs) if getattr(self.native, "attrs", None) else None


Face._faces[graph.Apply] = Call


class Let(Expr, of=graph.Let):
    var, value, body = field("var"), field("value"), field("body")

    def __init__(self, variable: Var, value: Any, body: Any, span: object = None) -> None:
        self.native = graph.Let(as_variable(variable), as_node(value), as_node(body))


class If(Expr, of=graph.If):
    cond, true_branch, false_branch = field("condition"), field("then"), field("otherwise")

    def __init__(self, cond: Any, true_branch: Any, false_branch: Any, span: object = None) -> None:
        self.native = graph.If(*as_nodes([cond, true_branch, false_branch]))


class Function(Expr, of=graph.Function):
    params, body, ret_type, type_params = map(field, ["params", "body", "result", "type_params"])
    attrs = field("attrs", Attrs)

    def __init__(
        self,
        params: Any,
        body: Any,
        ret_type: Any = None,
        type_params: Any = None,
        attrs: Any = None,
        span: object = None,
    ) -> None:
        result = None if ret_type is None else as_type(ret_type)
        variables = tuple(map(as_variable, params))
        self.native = graph.Function(
            variables, as_node(body), result, as_types(type_params), native_attrs(attrs)
        )

    def with_attr(self, attr_key_or_dict: str | Mapping[str, Any], attr_value: Any = None) -> Function:
        added = {attr_key_or_dict: attr_value} if isinstance(attr_key_or_dict, str) else attr_key_or_dict
        return Function.over(replace(self.native, attrs=self.native.attrs | native_attrs(added)))

    def without_attr(self, attr_key: str) -> Function:
        kept = {name: value for name, value in self.native.attrs.items() if name != attr_key}
        return Function.over(replace(self.native, attrs=graph.Attrs(kept)))


class RefCreate(Expr, of=graph.RefCreate):
    value = field("value")

    def __init__(self, value: Any, span: object = None) -> None:
        self.native = graph.RefCreate(as_node(value))


class RefRead(Expr, of=graph.RefRead):
    ref = field("ref")

    def __init__(self, ref: Any, span: object = None) -> None:
        self.native = graph.RefRead(as_node(ref))


class RefWrite(Expr, of=graph.RefWrite):
    ref, value = field("ref"), field("value")

    def __init__(self, ref: Any, value: Any, span: object = None) -> None:
        self.native = graph.RefWrite(as_node(ref), as_node(value))


class TupleWrapper:
    def __init__(self, tuple_value: Expr, size: int) -> None:
        self.tuple_value, self.size = tuple_value, size

    def astuple(self) -> Expr:
        return self.tuple_value

    def astext(self) -> str:
        return self.tuple_value.astext()

    def as_baton(self) -> Any:
        return self.tuple_value.native

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> TupleGetItem:
        return TupleGetItem(self.tuple_value, range(self.size)[index])

    def __iter__(self) -> Iterator[TupleGetItem]:
        return map(self.__getitem__, range(self.size))

    def __repr__(self) -> str:
        return f"TupleWrapper({self.tuple_value!r}, {self.size})"


def var(
    name_hint: str,
    type_annotation: Any = None,
    shape: Any = None,
    dtype: Any = "float32",
    span: object = None,
) -> Var:
    if type_annotation is not None and shape is not None:
        raise TVMValueError("give a variable either a type or a shape, not both", span=here())
    return Var(name_hint, type_annotation if shape is None else TensorType(shape, dtype))


def const(value: Any, dtype: Any = None, span: object = None) -> Constant:
    """Without a dtype, 64-bit numbers become 32-bit ones, unless they are in an `NDArray`."""
    if isinstance(value, NDArray):
        return Constant(value)
    if isinstance(value, IntImm | FloatImm):
        value, dtype = value.value, dtype or value.dtype
    array = np.asarray(value)
    name = dtype_name(dtype) if dtype else {"int64": "int32", "float64": "float32"}.get(array.dtype.name)
    if array.dtype.kind in "OUSc":
        raise TVMValueError(f"a constant cannot be made of {value!r}", span=here())
    with np.errstate(all="ignore"):
        return Constant.over(graph.constant(array.astype(dtype_of(name or array.dtype).numpy, order="C")))


def bind(expr: Any, binds: Mapping[Var, Any]) -> Any:
    """Replace variables. A function loses those parameters, and gains the free variables that come in."""
    root, values = as_node(expr), {as_variable(key): as_node(value) for key, value in binds.items()}
    if not isinstance(root, graph.Function):
        return face_of(graph.substitute(root, values))
    kept, outer = [param for param in root.params if param not in values], set(graph.free_vars(root))
    result = replace(root, params=tuple(kept), body=graph.substitute(root.body, values), type=None)
    gained = [free for free in graph.free_vars(result) if free not in outer]
    return face_of(replace(result, params=(*kept, *gained), type=None))
