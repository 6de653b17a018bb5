"""`call_tir`. It names its kernel, so that can be replaced by a scheduled one until the module is built."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from baton import graph, loops, scalar, tensor
from baton.base.errors import ShapeError, did_you_mean
from baton.base.span import here, located
from baton.frontends.relax.ops.kernel_call import CALL_TIR
from baton.graph import ANY, Operator
from baton.graph.types import admits, forgetting, naming_unknowns, tensors_in
from baton.loops import Stmt
from baton.ops.kernel_calls import kernel_operator
from baton.tensor.broadcast import copy_of
from baton.tvm.error import TVMTypeError
from baton.tvm.ir.base import unwrapped
from baton.tvm.relax.expr import Expr, as_node, shown
from baton.tvm.relax.struct_info import ShapeExpr, as_type
from baton.tvm.te.tensor import Tensor
from baton.tvm.tir.function import PrimFunc
from baton.tvm.tir.long_sums import compensate_sums
from baton.tvm.tir.reduction import listed


def call_tir(gvar: Any, args: Any, out_sinfo: Any, tir_vars: Any = None) -> Any:
    """Call a kernel on `args` and on new outputs, and then on the values of its listed variables."""
    operands = graph.items(as_node(args))
    results = list(tensors_in(as_type(out_sinfo)))
    return shown(
        CALL_TIR(
            *operands,
            kernel=getattr(gvar, "name_hint", gvar),
            shapes=[[None if n is ANY else n for n in t.shape] for t in results],
            dtypes=[t.dtype.name for t in results],
            values=ShapeExpr(() if tir_vars is None else tir_vars).extents,
        )
    )


class TracedFunc(PrimFunc):
    """A kernel that was lowered from tensors. Until its loops are changed, those can stand for it."""

    plain_body: Stmt
    origin: graph.Call | None = None
    """The call of an operator that it was made from. The compiler has better loops for that."""

    @property
    def is_plain(self) -> bool:
        return self.native.body is self.plain_body


def traced(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[TracedFunc, Callable[[Any], Any]]:
    """The kernel of a te function on Relax's values, and what makes a call of it, given its name."""
    inputs: dict[tensor.Tensor, graph.Node] = {}
    unknown: list[scalar.Var] = []

    def as_argument(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(as_argument, value))
        if isinstance(value, dict):
            return {key: as_argument(item) for key, item in value.items()}
        if not isinstance(value, Expr):
            return value.values if isinstance(value, ShapeExpr) else value
        if isinstance(value.native.type, graph.TupleType):
            return list(map(as_argument, value))
        named, fresh = naming_unknowns(value.native.tensor_type)
        assert isinstance(named, graph.TensorType)
        unknown.extend(fresh)
        inputs[x := tensor.placeholder(named.shape, named.dtype, getattr(value, "name_hint", "x"))] = (
            value.native
        )
        return Tensor(x)

    result = function(*as_argument(args), **as_argument(dict(kwargs)))
    outputs: list[tensor.Tensor] = []
    for x in unwrapped(listed(result)):
        if not isinstance(x, tensor.Tensor):
            raise TVMTypeError(f"a te function must return tensors, not {result!r}", span=here())
        outputs.append(copy_of(x) if x in inputs or x in outputs else x)

    tensors = [*inputs, *outputs]
    lowered = tensor.lower(tensors)
    used = [thing for thing in loops.ir.free(lowered.body) if isinstance(thing, scalar.Var)]
    extents = {n for x in tensors for n in x.shape}
    passed = [var for var in dict.fromkeys([*lowered.scalars, *used]) if var not in extents]
    kernel = TracedFunc.over(replace(lowered, params=(*tensors, *passed)), {"tir.noalias": True})
    kernel.plain_body = lowered.body
    types = [forgetting(graph.TensorType(x.shape, x.dtype), unknown) for x in outputs]
    return kernel, lambda name: call_tir(name, list(inputs.values()), types, passed)


def linked(module: graph.Module, kernels: Mapping[str, PrimFunc]) -> graph.Module:
    """With an operator that is defined by its kernel in place of each `call_tir`."""

    @functools.cache
    def operator_for(name: str, operand_count: int) -> Operator:
        is_plain = isinstance(f := kernels[name], TracedFunc) and f.is_plain
        kernel = f.native if is_plain else compensate_sums(f.native)
        return kernel_operator(kernel, operand_count, by_definitions=is_plain)

    def link(n: graph.Node) -> graph.Node:
        if not (isinstance(n, graph.Call) and n.op is CALL_TIR):
            return n
        name, declared = n.attrs["kernel"], n.type
        with located(n.span):
            if name not in kernels:
                raise ShapeError(
                    f"the module has no PrimFunc {name!r}", span=n.span, hint=did_you_mean(name, kernels)
                )
            if isinstance(f := kernels[name], TracedFunc) and f.is_plain and (origin := f.origin):
                return origin.with_operands(_regrouped(n.args, origin.args))
            call = operator_for(name, len(n.args))(
                *n.args, shapes=n.attrs["shapes"], values=n.attrs["values"]
            )
        if declared and call.type and not admits(declared, call.type):
            raise ShapeError(f"{name} gives {call.type}, but out_sinfo is {declared}", span=n.span)
        return call

    return module.with_each(lambda f: graph.transform(f, link))


def _regrouped(tensors: Sequence[graph.Node], like: Sequence[graph.Node]) -> tuple[graph.Node, ...]:
    """A kernel takes a tuple's fields one by one."""
    rest = iter(tensors)
    return tuple(
        [
            graph.Tuple(tuple([next(rest) for _ in x.type.parts])) if x.type and x.type.parts else next(rest)
            for x in like
        ]
    )
