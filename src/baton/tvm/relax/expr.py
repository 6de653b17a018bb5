"""Relax's expressions: faces on the graph IR, typed as they are built. A function's bindings are `Let`s."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton import graph
from baton.base.display import shortened
from baton.base.errors import ShapeError
from baton.base.span import here
from baton.graph.operator import find_operator
from baton.graph.types import admits, with_callers_extents
from baton.tvm.error import TVMTypeError, TVMValueError
from baton.tvm.ir import expr as relay
from baton.tvm.ir.attrs import Attrs, native_attrs
from baton.tvm.ir.base import field
from baton.tvm.ir.op import Op
from baton.tvm.relax import printer
from baton.tvm.relax.nodes import Local, RelaxFunction, blocks_of
from baton.tvm.relax.struct_info import as_type, struct_info_of
from baton.tvm.runtime.ndarray import NDArray, dtype_name


def shown(native: Any) -> Any:
    if isinstance(native, tuple | list):
        return list(map(shown, native))
    return next((_FACES[base] for base in type(native).__mro__ if base in _FACES), Expr).over(native)


def as_node(value: Any) -> graph.Node:
    """A Python sequence is a tuple."""
    if isinstance(value, tuple | list):
        return graph.Tuple(tuple(map(as_node, value)))
    if not isinstance(native := getattr(value, "native", value), graph.Node):
        is_data = isinstance(value, int | float | np.ndarray | NDArray)
        hint = "make it a constant with `relax.const`" if is_data else None
        raise TVMTypeError(f"expected a Relax expression, not {value!r}", span=here(), hint=hint)
    return native


def _operator(name: str, swapped: bool = False) -> Callable[..., Any]:
    return lambda *operands: Call(f"relax.{name}", operands[::-1] if swapped else operands)


class Expr(relay.Expr):
    @property
    def struct_info(self) -> Any:
        if self.native.type is None:
            raise TVMValueError(f"{self} has no StructInfo", span=here())
        return struct_info_of(self.native.type)

    struct_info_ = field("type", struct_info_of)

    def astype(self, dtype: Any) -> Any:
        return Call("relax.astype", [self], {"dtype": dtype_name(dtype)})

    def script(self, name: Any = None, **_: object) -> str:
        """`name` is for a function."""
        return printer.script_of(self.native, name)

    language = "python"
    __str__ = script

    def __repr__(self) -> str:
        return repr(self.native) if isinstance(self, Function | SeqExpr) else shortened(self.script())

    def __call__(self, *args: Any) -> Any:
        return Call(self, args)

    def __getitem__(self, index: int) -> Any:
        return TupleGetItem(self, index)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(_tuple_type(self.native).fields)))

    __neg__ = _operator("negative")
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __mod__, __pow__ = _operator("floor_divide"), _operator("mod"), _operator("power")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")


def _tuple_type(n: graph.Node) -> graph.TupleType:
    if not isinstance(n.type, graph.TupleType):
        raise ShapeError(f"only a tuple has items, but this is a {n.type}", span=here())
    return n.type


class Var(Expr):
    name_hint = field("name")

    def __init__(self, name_hint: str, struct_info: Any = None, span: object = None) -> None:
        kind = Local if isinstance(self, DataflowVar) else graph.Var
        self.native = kind(str(name_hint), type=None if struct_info is None else as_type(struct_info))


class DataflowVar(Var):
    pass


class GlobalVar(Expr, relay.GlobalVar):
    def __eq__(self, other: object) -> bool:
        return isinstance(other, relay.GlobalVar) and other.name_hint == self.name_hint

    __hash__ = relay.GlobalVar.__hash__


class Constant(Expr, relay.Constant):
    def __init__(self, data: Any, struct_info: Any = None, span: object = None) -> None:
        super().__init__(data)
        if struct_info is not None and not admits(as_type(struct_info), self.native.type):
            raise ShapeError(f"the constant is a {self.struct_info}, not a {struct_info}", span=here())


def const(value: Any, dtype: Any = None) -> Constant:
    return Constant.over(relay.const(value, dtype).native)


class Tuple(Expr):
    fields = field("fields", shown)

    def __init__(self, fields: Iterable[Any], span: object = None) -> None:
        self.native = as_node(list(fields))

    def __getitem__(self, index: int) -> Any:
        return self.fields[index]

    def __len__(self) -> int:
        return len(self.native.fields)

    def __bool__(self) -> bool:
        return True


class TupleGetItem(Expr):
    tuple_value, index = field("tuple", shown), field("index")

    def __init__(self, tuple_value: Any, index: int, span: object = None) -> None:
        whole = as_node(tuple_value)
        if int(index) not in range(count := len(_tuple_type(whole).fields)):
            raise ShapeError(f"a tuple of {count} has no item {index}", span=here())
        self.native = graph.GetItem(whole, int(index))


class Call(Expr):
    """Of an operator or of a function."""

    args, attrs = field("args", shown), property(lambda self: Attrs(getattr(self.native, "attrs", {})))

    def __init__(
        self, op: Any, args: Iterable[Any], attrs: Any = None, sinfo_args: Any = None, span: object = None
    ) -> None:
        operands = tuple(map(as_node, args))
        if isinstance(op, Op | str):
            self.native = (op.native if isinstance(op, Op) else find_operator(op))(
                *operands, **native_attrs(attrs)
            )
        else:
            self.native = graph.Apply(
                function := as_node(op), operands, type=_result_type(function, operands)
            )

    @property
    def op(self) -> Any:
        return Op.over(self.native.op) if isinstance(self.native, graph.Call) else shown(self.native.function)


def _result_type(function: graph.Node, args: tuple[graph.Node, ...]) -> graph.Type | None:
    if not isinstance(function.type, graph.FuncType):
        return None
    declared, given = graph.TupleType(function.type.params), as_type([x.type for x in args])
    return with_callers_extents(function.type.result, declared, given)


class If(Expr):
    cond, true_branch, false_branch = (field(name, shown) for name in ("condition", "then", "otherwise"))

    def __init__(self, cond: Any, true_branch: Any, false_branch: Any, span: object = None) -> None:
        condition, then, otherwise = map(as_node, [cond, true_branch, false_branch])
        self.native = graph.If(
            condition, then, otherwise, type=then.type if then.type is otherwise.type else None
        )


@dataclass(frozen=True)
class VarBinding:
    var: Var
    value: Expr


@dataclass(frozen=True)
class BindingBlock:
    bindings: list[VarBinding]


class DataflowBlock(BindingBlock):
    pass


class SeqExpr(Expr):
    def __init__(self, blocks: Iterable[BindingBlock], body: Any, span: object = None) -> None:
        self.native = as_node(body)
        for binding in reversed([each for block in blocks for each in block.bindings]):
            self.native = graph.Let(binding.var.native, as_node(binding.value), self.native)

    @property
    def blocks(self) -> list[BindingBlock]:
        return [
            (DataflowBlock if is_dataflow else BindingBlock)(
                [VarBinding(*shown([x.var, x.value])) for x in lets]
            )
            for is_dataflow, lets in blocks_of(self.native)
        ]

    @property
    def body(self) -> Any:
        return shown(graph.control.past_lets(self.native))


class Function(Expr, of=RelaxFunction):
    params, body, attrs = field("params", shown), field("body", SeqExpr.over), field("attrs", Attrs)

    def __init__(
        self,
        params: Iterable[Var],
        body: Any,
        ret_struct_info: Any = None,
        is_pure: bool = True,
        attrs: Any = None,
        span: object = None,
    ) -> None:
        result = None if ret_struct_info is None else as_type(ret_struct_info)
        variables = tuple(map(relay.as_variable, params))
        self.native = RelaxFunction(variables, as_node(body), result, (), native_attrs(attrs))

    @property
    def ret_struct_info(self) -> Any:
        return struct_info_of(self.native.result or self.native.body.type)

    def with_attr(self, attr_key_or_dict: str | Mapping[str, Any], attr_value: Any = None) -> Function:
        return Function.over(relay.Function.over(self.native).with_attr(attr_key_or_dict, attr_value).native)

    with_attrs = with_attr

    def without_attr(self, attr_key: str) -> Function:
        return Function.over(relay.Function.over(self.native).without_attr(attr_key).native)


_FACES: dict[type, type[Expr]] = {
    graph.Var: Var,
    Local: DataflowVar,
    graph.Global: GlobalVar,
    graph.Constant: Constant,
    graph.Tuple: Tuple,
    graph.GetItem: TupleGetItem,
    graph.Call: Call,
    graph.Apply: Call,
    graph.If: If,
    graph.Let: SeqExpr,
    graph.Function: Function,
}
