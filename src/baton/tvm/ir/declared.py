"""Operators that are declared a part at a time, through TVM's registration calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from baton import graph, ops, scalar, tensor
from baton.base.dtype import int64
from baton.base.errors import BatonError, ShapeError, UnsupportedError, did_you_mean
from baton.base.span import Span, here
from baton.graph import OPERATORS, Operator
from baton.graph.operator import Typing
from baton.graph.types import admits, naming_unknowns, symbols_in, tensors_in
from baton.loops import ir
from baton.ops.custom import fusing_expansion
from baton.tensor.compute import stages
from baton.tensor.resizing import substitute_extents
from baton.tvm.ir.attrs import Attrs
from baton.tvm.ir.base import face_of, unwrapped
from baton.tvm.target import Target
from baton.tvm.te.tensor import Tensor

_OPAQUE = 8
REGISTERED: dict[tuple[Operator, str], tuple[int, Any]] = {}
"""For an operator and a key, the value of the highest level."""


class Declared(Operator):
    """It can be typed once it has a relation, and run once it has a compute function or a strategy."""

    def __init__(self, name: str, how: str) -> None:
        """`how` is the call that first named it."""
        super().__init__(name=name, definition=self._expand, is_composite=True)
        self.how, self.operand_count = how, -1
        self.relation: Callable[[list[Any], Any], Any] | None = None
        self._expansions = {
            fuses: fusing_expansion(name, self._compute, fuses=fuses) for fuses in (False, True)
        }

    def typing(self, types: tuple[graph.Type, ...], attrs: graph.Attrs, span: Span | None = None) -> Typing:
        try:
            declared = self._result_type(types, attrs)
        except BatonError as error:
            error.locate(span)
            raise
        if not self._is_implemented:
            return Typing(declared, (), is_staged=True)  # It is expanded, and so refused, if it is ever run.
        return super().typing(types, attrs, span)

    @property
    def _is_implemented(self) -> bool:
        return any((self, key) in REGISTERED for key in ("FTVMCompute", "FTVMStrategy"))

    def _incomplete(self) -> BatonError:
        missing = [] if self.relation else ["a type relation (`add_type_rel`)"]
        missing += (
            [] if self._is_implemented else ["a compute function (`register_compute` or `register_strategy`)"]
        )
        notes = [f"it was first named by `{self.how}`, at {self.origin}"]
        others = {name: op for name, op in OPERATORS.items() if op is not self}
        twins = [name for name in others if name.endswith(f".{self.name}") or self.name.endswith(f".{name}")]
        notes += [
            f"{name!r} was registered at {others[name].origin}"
            for name in twins
            if isinstance(others[name], Declared)
        ]
        hint = (
            f"did you mean to register these parts for {twins[0]!r}, or it as {self.name!r}?"
            if twins
            else None
        )
        problem = f"the operator {self.name!r} is incomplete: it lacks {' and '.join(missing)}"
        return UnsupportedError(problem, notes=notes, hint=hint or did_you_mean(self.name, others))

    def _result_type(self, types: Sequence[graph.Type], attrs: Mapping[str, Any]) -> graph.Type:
        if self.relation is None:
            raise self._incomplete()
        if self.operand_count not in (-1, len(types)):
            raise ShapeError(f"{self.name} takes {self.operand_count} operands, but got {len(types)}")
        result = unwrapped(self.relation(face_of(types), Attrs(attrs)))
        if not isinstance(result, graph.Type):
            raise ShapeError(
                f"the type relation of {self.name} gave {result!r} for {list(types)}, not a type"
            )
        return result

    def _expand(self, *inputs: graph.Node, **attrs: Any) -> graph.Node:
        if not self._is_implemented:
            error = self._incomplete()
            error.locate(here())
            raise error
        expand = self._expansions[attribute(self, "TOpPattern") != _OPAQUE]
        results = self._traced(self.placeholders([x.tensor_type for x in inputs]), attrs)
        known = {*symbols_in(*(x.tensor_type for x in inputs)), *graph.Attrs(attrs).symbols}
        if known.issuperset(scalar.variables(*(n for x in results for n in x.shape))):
            return expand(*inputs, **attrs)
        extents = self._result_extents(inputs, attrs, [x.rank for x in results])
        return ops.with_extents(extents, lambda *named: expand(*inputs, **attrs, result_extents=named))

    def _result_extents(
        self, inputs: Sequence[graph.Node], attrs: Mapping[str, Any], ranks: list[int]
    ) -> graph.Node:
        """Those of all the results, in one vector."""
        if (rule := attribute(self, "FShapeFunc")) is None:
            raise ShapeError(
                "its result has extents that its operands do not", hint="use `register_shape_func`"
            )
        reads_data = attribute(self, "TShapeDataDependent")
        flags = reads_data if isinstance(reads_data, list | tuple) else [reads_data] * len(inputs)

        def shapes(*operands: tensor.Tensor) -> Any:
            return unwrapped(list(rule(Attrs(attrs), list(map(Tensor, operands)), ranks)))

        operands = [x if flag else ops.shape_of(x) for x, flag in zip(inputs, flags, strict=True)]
        vectors = graph.items(Operator(name=f"{self.name}_shape", definition=shapes)(*operands))
        return ops.concatenate(
            *(ops.reshape(ops.cast(x, dtype=int64), shape=[n]) for x, n in zip(vectors, ranks, strict=True)),
            axis=0,
        )

    def _compute(
        self, *inputs: tensor.Tensor, result_extents: Sequence[scalar.Extent] = (), **attrs: Any
    ) -> Any:
        results = self._traced(inputs, attrs)
        if result_extents:
            own = set(scalar.variables(*(n for x in inputs for n in x.shape)))
            pairs = zip([n for x in results for n in x.shape], result_extents, strict=True)
            results = substitute_extents(
                results, {n: to for n, to in pairs if isinstance(n, scalar.Var) and n not in own}
            )
        types = [graph.TensorType(x.shape, x.dtype) for x in inputs]
        return results if isinstance(self._result_type(types, attrs), graph.TupleType) else results[0]

    def _traced(self, inputs: Sequence[tensor.Tensor], attrs: Mapping[str, Any]) -> tuple[tensor.Tensor, ...]:
        declared = self._result_type([graph.TensorType(x.shape, x.dtype) for x in inputs], attrs)
        arguments = Attrs(attrs), list(map(Tensor, inputs)), face_of(naming_unknowns(declared)[0])
        strategy = attribute(self, "FTVMStrategy")
        compute = (
            strategy(*arguments, Target.current() or Target("llvm")).compute
            if strategy
            else attribute(self, "FTVMCompute")
        )
        results = unwrapped(compute(*arguments))
        results = results if isinstance(results, tuple) else (results,)
        wanted = list(tensors_in(declared))
        if len(results) != len(wanted) or not all(
            isinstance(x, tensor.Tensor) and admits(t, graph.TensorType(x.shape, x.dtype))
            for x, t in zip(results, wanted, strict=True)
        ):
            raise ShapeError(f"its type relation gives {declared}, but its compute function {list(results)}")
        if attribute(self, "TOpIsStateful") and any(map(_calls_out, stages(results))):
            problem = (
                "it is stateful and calls out, but Baton merges, moves and drops the calls of an operator"
            )
            raise UnsupportedError(problem, hint="pass the state in as an operand, and give the new one back")
        return results


def _calls_out(x: tensor.Tensor) -> bool:
    if isinstance(x.definition, tensor.Procedure):
        statements = list(ir.walk(x.definition.body))
        if any(isinstance(stmt, ir.Call) for stmt in statements):
            return True
        exprs = [e for stmt in statements for e in stmt.exprs]
    else:
        exprs = [x.definition.body] if x.definition else []
    return any(isinstance(e, scalar.Foreign) for e in scalar.walk(*exprs))


def attribute(op: Operator, key: str) -> Any:
    return REGISTERED.get((op, key), (0, None))[1]
