"""`Op`, and operators that are declared a part at a time through TVM's registration calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from baton import graph, tensor
from baton.base.errors import BatonError, ShapeError, UnsupportedError, did_you_mean
from baton.base.span import Span, here
from baton.graph import OPERATORS, Operator
from baton.graph.operator import Typing, find_operator, forget_typings
from baton.graph.types import admits, tensors_in
from baton.ops.custom import fusing_expansion
from baton.tvm.error import TVMValueError
from baton.tvm.ir.attrs import Attrs
from baton.tvm.ir.base import Face, face_of, field, unwrapped
from baton.tvm.target import Target
from baton.tvm.te.tensor import Tensor

_OPAQUE = 8
_registered: dict[tuple[Operator, str], tuple[int, Any]] = {}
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
        return any((self, key) in _registered for key in ("FTVMCompute", "FTVMStrategy"))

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
        return self._expansions[attribute(self, "TOpPattern") != _OPAQUE](*inputs, **attrs)

    def _compute(self, *inputs: tensor.Tensor, **attrs: Any) -> Any:
        declared = self._result_type([graph.TensorType(x.shape, x.dtype) for x in inputs], attrs)
        arguments = Attrs(attrs), list(map(Tensor, inputs)), face_of(declared)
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
        return results if isinstance(declared, graph.TupleType) else results[0]


class Op(Face, of=Operator):
    name = field("name")

    @staticmethod
    def get(op_name: str) -> Op:
        return Op.over(find_operator(op_name))

    @staticmethod
    def list_op_names() -> list[str]:
        return [name for name in OPERATORS if not name.startswith("core.")]

    def __call__(self, *args: Any) -> Any:
        return face_of(graph.Call(self.native, unwrapped(args), self.native.bind(len(args), {})))

    @property
    def num_inputs(self) -> int:
        op = self.native
        return (
            op.operand_count if isinstance(op, Declared) else len(op.signature.parameters) - len(op.defaults)
        )

    def set_num_inputs(self, n: int) -> None:
        self._declared.operand_count = n

    def add_type_rel(
        self, rel_name: str, type_rel_func: Callable[[list[Any], Any], Any] | None = None
    ) -> None:
        if type_rel_func is None and rel_name not in _RELATIONS:
            hint = f"give a function, or one of {', '.join(_RELATIONS)}"
            raise TVMValueError(f"there is no type relation {rel_name!r}", span=here(), hint=hint)
        self._declared.relation = type_rel_func or _RELATIONS[rel_name]
        forget_typings()

    def add_argument(self, name: str, type: str, description: str) -> None:
        self.set_attr("arguments", [*(self.get_attr("arguments") or ()), name], replaces=True)

    def set_attrs_type_key(self, key: str) -> None:
        self.set_attr("attrs_type_key", key, replaces=True)

    def set_support_level(self, level: int) -> None:
        self.set_attr("support_level", level, replaces=True)

    def get_attr(self, attr_name: str) -> Any:
        return attribute(self.native, attr_name)

    def has_attr(self, attr_name: str) -> bool:
        return (self.native, attr_name) in _registered

    def set_attr(self, attr_name: str, value: Any, plevel: int = 10, *, replaces: bool = False) -> None:
        level, _ = _registered.get((self.native, attr_name), (None, None))
        if level == plevel and not replaces:
            problem = f"{attr_name} of {self.name} is already registered at level {level}"
            raise TVMValueError(problem, span=here(), hint="pass a higher `level` to replace it")
        if level is None or level <= plevel:
            _registered[self.native, attr_name] = plevel, value
            forget_typings()

    def reset_attr(self, attr_name: str) -> None:
        _registered.pop((self.native, attr_name), None)
        forget_typings()

    @property
    def _declared(self) -> Declared:
        if not isinstance(self.native, Declared):
            raise UnsupportedError(f"{self.name} is built in, so its declaration cannot change", span=here())
        return self.native


def attribute(op: Operator, key: str) -> Any:
    return _registered.get((op, key), (0, None))[1]


def get_or_declare(name: str, how: str) -> Op:
    if name not in OPERATORS:
        OPERATORS[name] = Declared(name, how)
    return Op.get(name)


def register_op_attr(
    op_name: str, attr_key: str, value: Any = None, level: int = 10, how: str = "register_op_attr"
) -> Any:
    """A decorator if there is no value."""

    def register(given: Any) -> Any:
        get_or_declare(op_name, how).set_attr(attr_key, given, level)
        return given

    return register if value is None else register(value)


def _broadcast(types: list[Any], attrs: Any) -> graph.Type:
    natives = unwrapped(types)
    return graph.TensorType(tensor.broadcast_shapes(*(t.shape for t in natives)), tensor.same_dtype(*natives))


_RELATIONS = {"Identity": lambda types, attrs: types[0], "Broadcast": _broadcast}
