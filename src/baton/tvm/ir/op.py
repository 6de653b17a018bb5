"""`Op`, and what can be registered for one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from baton import graph, tensor
from baton.base.errors import UnsupportedError
from baton.base.span import here
from baton.frontends.relay.passes.fusion_classes import usual_fusion
from baton.graph import OPERATORS, Operator
from baton.graph.operator import find_operator, forget_typings
from baton.tvm.error import TVMValueError
from baton.tvm.ir.base import Face, face_of, field, unwrapped
from baton.tvm.ir.declared import REGISTERED, Declared, attribute

_PATTERNS = dict(zip(graph.Fusion, (0, 2, 3, 4, 8), strict=True))
"""TVM's numbers. An elementwise operator that broadcasts has 1."""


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
        if attr_name == "TOpPattern" and not self.has_attr(attr_name) and self.native.samples:
            fusion = usual_fusion(self.native)
            return _PATTERNS[fusion] + (fusion is graph.Fusion.ELEMENTWISE and self.num_inputs > 1)
        return attribute(self.native, attr_name)

    def has_attr(self, attr_name: str) -> bool:
        return (self.native, attr_name) in REGISTERED

    def set_attr(self, attr_name: str, value: Any, plevel: int = 10, *, replaces: bool = False) -> None:
        if attr_name in ("FTVMCompute", "FTVMStrategy") and not isinstance(self.native, Declared):
            problem = f"{self.name} is built in, so Baton would not use this {attr_name}"
            raise UnsupportedError(problem, span=here(), hint="replace its calls with `register_legalize`")
        level, _ = REGISTERED.get((self.native, attr_name), (None, None))
        if level == plevel and not replaces:
            problem = f"{attr_name} of {self.name} is already registered at level {level}"
            raise TVMValueError(problem, span=here(), hint="pass a higher `level` to replace it")
        if level is None or level <= plevel:
            REGISTERED[self.native, attr_name] = plevel, value
            forget_typings()

    def reset_attr(self, attr_name: str) -> None:
        REGISTERED.pop((self.native, attr_name), None)
        forget_typings()

    @property
    def _declared(self) -> Declared:
        if not isinstance(self.native, Declared):
            raise UnsupportedError(f"{self.name} is built in, so its declaration cannot change", span=here())
        return self.native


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
