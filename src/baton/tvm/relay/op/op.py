"""Registering an operator's parts. Baton schedules operators itself, so a schedule goes unused."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from baton import graph
from baton.base.errors import ShapeError
from baton.base.span import here
from baton.graph import OPERATORS
from baton.graph.inference import infer_types
from baton.tvm.error import TVMValueError
from baton.tvm.ir.base import face_of
from baton.tvm.ir.expr import as_nodes
from baton.tvm.ir.op import Op, get_or_declare, register_op_attr

get = Op.get


class OpPattern(enum.IntEnum):
    ELEMWISE, BROADCAST, INJECTIVE, COMM_REDUCE, OUT_ELEMWISE_FUSABLE, TUPLE, OPAQUE = 0, 1, 2, 3, 4, 7, 8


class OpStrategy:
    def __init__(self) -> None:
        self._implementations: list[tuple[int, Callable[..., Any]]] = []

    def add_implementation(
        self, compute: Callable[..., Any], schedule: Any, name: str = "default", plevel: int = 10
    ) -> None:
        self._implementations.append((plevel, compute))

    @property
    def compute(self) -> Callable[..., Any]:
        if not self._implementations:
            raise ShapeError("its strategy has no implementation")
        return max(self._implementations, key=lambda each: each[0])[1]


def register(op_name: str, describe: str = "") -> None:
    if op_name in OPERATORS:
        origin = OPERATORS[op_name].origin
        raise TVMValueError(
            f"the operator {op_name!r} exists already{f', since {origin}' if origin else ''}", span=here()
        )
    get_or_declare(op_name, "register")


def _registrar(how: str, key: str) -> Callable[..., Any]:
    def register_part(op_name: str, value: Any = None, level: int = 10, **named: Any) -> Any:
        """The value may come under TVM's name for it. Without one, this is a decorator."""
        return register_op_attr(op_name, key, next(iter(named.values()), value), level, how)

    return register_part


register_compute = _registrar("register_compute", "FTVMCompute")
register_strategy = _registrar("register_strategy", "FTVMStrategy")
register_schedule = _registrar("register_schedule", "FTVMSchedule")
register_pattern = _registrar("register_pattern", "TOpPattern")
register_legalize = _registrar("register_legalize", "FTVMLegalize")
register_alter_op_layout = _registrar("register_alter_op_layout", "FTVMAlterOpLayout")
register_stateful = _registrar("register_stateful", "TOpIsStateful")


def register_injective_schedule(op_name: str, level: int = 10) -> None:
    register_schedule(op_name, "generic", level)


register_broadcast_schedule = register_reduce_schedule = register_injective_schedule


def register_shape_func(op_name: str, data_dependent: Any, shape_func: Any = None, level: int = 10) -> Any:
    register_op_attr(op_name, "TShapeDataDependent", data_dependent, level, "register_shape_func")
    return register_op_attr(op_name, "FShapeFunc", shape_func, level, "register_shape_func")


def register_gradient(op_name: str, fgradient: Callable[..., Any] | None = None, level: int = 10) -> Any:
    def register_rule(rule: Callable[..., Any]) -> Callable[..., Any]:
        register_op_attr(op_name, "FPrimalGradient", rule, level, "register_gradient")
        op = get(op_name)
        op.native.gradient = _native_gradient(op.native, op.get_attr("FPrimalGradient"))
        return rule

    return register_rule(fgradient) if fgradient else register_rule


def _native_gradient(op: graph.Operator, rule: Callable[..., Any]) -> Callable[..., Any]:
    def gradient(g: graph.Node, y: graph.Node, *operands: graph.Node, **attrs: Any) -> list[graph.Node]:
        """The rule builds untyped expressions, so it is given stand-ins, and typed apart from the program."""
        values = {graph.Var("operand", type=x.type): x for x in (g, *operands)}
        seed, *params = values
        parts = as_nodes(rule(face_of(op(*params, **attrs)), face_of(seed)))
        typed = infer_types(graph.Module({"main": graph.Function(tuple(values), graph.Tuple(parts))})).main
        return graph.items(graph.substitute(typed.body, values))

    return gradient
