"""Graph IR as text, in Relay's syntax."""

from __future__ import annotations

import json
from typing import Any

from baton.base.dtype import DType
from baton.base.names import Names
from baton.base.node import post_order
from baton.graph.attrs import Attrs
from baton.graph.expr import Apply, Call, Constant, Function, GetItem, Node, Tuple, Var
from baton.graph.module import Module
from baton.graph.types import TensorType, TupleType, Type


def summary(n: Node) -> str:
    """One line, for a debugger."""
    what = n.op.name if isinstance(n, Call) else f"%{n.name}" if isinstance(n, Var) else ""
    return f"<{' '.join(filter(None, [type(n).__name__, what]))}{f': {n.type}' if n.type else ''}>"


def text_of(root: Module | Node) -> str:
    printer = _Printer()
    if isinstance(root, Module):
        return "\n\n".join(printer.function(f, f"def @{name}", "") for name, f in root.functions.items())
    return (
        printer.function(root, "fn ", "") if isinstance(root, Function) else "\n".join(printer.body(root, ""))
    )


class _Printer:
    def __init__(self) -> None:
        self._names = Names()
        self._texts: dict[Node, str] = {}
        self._constants = self._bindings = 0

    def function(self, function: Function, head: str, indent: str) -> str:
        params = [f"%{self._names.of(p, p.name)}: {_type(p.type)}" for p in function.params]
        lines = [
            f"{head}({', '.join(params + _attrs(function.attrs))}) {{",
            *self.body(function.body, indent + "  "),
        ]
        return "\n".join([*lines, indent + "}"])

    def body(self, root: Node, indent: str) -> list[str]:
        lines = []
        for n in post_order([root], lambda n: () if isinstance(n, Function) else n.operands):
            if n in self._texts:
                continue
            text = self._texts[n] = self._node(n, indent)
            if n is not root and not isinstance(n, Var | Constant):
                self._texts[n] = f"%{self._bindings}"
                self._bindings += 1
                comment = f" /* ty={_type(n.type)} */" if n.type and not isinstance(n, Function) else ""
                lines.append(f"{indent}{self._texts[n]} = {text}{comment};")
        return [*lines, indent + self._texts[root]]

    def _node(self, n: Node, indent: str) -> str:
        if isinstance(n, Function):
            return self.function(n, "fn ", indent)
        operands = [self._texts[operand] for operand in n.operands]
        match n:
            case Var(name):
                return f"%{self._names.of(n, name)}"
            case Constant(value):
                if value.ndim == 0 and value.dtype == "float32":
                    return f"{value}f"
                self._constants += 1
                return f"meta[relay.Constant][{self._constants - 1}] /* ty={_type(n.type)} */"
            case Call(op, _, attrs):
                given = Attrs(
                    {name: value for name, value in attrs.items() if op.defaults.get(name) != value}
                )
                return f"{op}({', '.join(operands + _attrs(given))})"
            case Apply():
                return f"{operands[0]}({', '.join(operands[1:])})"
            case Tuple():
                return f"({', '.join(operands)}{',' if len(operands) == 1 else ''})"
        assert isinstance(n, GetItem)
        return f"{operands[0]}.{n.index}"


def _type(t: Type | None) -> str:
    if isinstance(t, TupleType):
        return f"({', '.join(map(_type, t.fields))})"
    if isinstance(t, TensorType) and t.shape:
        return f"Tensor[({', '.join(map(str, t.shape))}), {t.dtype}]"
    return str(t.dtype) if isinstance(t, TensorType) else "_" if t is None else repr(t)


def _attrs(attrs: Attrs) -> list[str]:
    return [f"{name}={_value(value)}" for name, value in attrs.items()]


def _value(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, str | DType):
        return json.dumps(str(value))
    return f"{value}f" if isinstance(value, float) else str(value)
