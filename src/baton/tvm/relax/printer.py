"""Relax's functions in TVMScript."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any

from baton import graph, scalar
from baton.base.names import Names
from baton.graph.control import past_lets
from baton.graph.types import symbols_in
from baton.tvm.relax.nodes import Output, blocks_of
from baton.tvm.relax.struct_info import annotation

_INDENT = "    "


def script_of(n: graph.Node, name: str | None = None) -> str:
    printer = _Printer()
    if isinstance(n, graph.Function):
        return "\n".join(printer.function(n, name or n.attrs.get("global_symbol", "main")))
    return "\n".join([*printer.bindings(n), printer.value(past_lets(n))])


def _indented(lines: Iterable[str]) -> list[str]:
    return [_INDENT + line for line in lines]


class _Printer:
    def __init__(self) -> None:
        self._names = Names(["cls", "I", "R", "T", "metadata"])
        self._constants: dict[graph.Node, int] = {}

    def function(self, f: graph.Function, name: str) -> list[str]:
        def quoted(extent: scalar.Expr) -> str:
            return f'"{self._extent(extent)}"'

        params = ", ".join(f"{self.value(x)}: {annotation(x.type, quoted)}" for x in f.params)
        result = f.result or f.body.type
        types = [n.type for n in graph.walk(*f.params, f.body) if n.type and not isinstance(n, graph.Global)]
        body = [f"{self._extent(n)} = T.int64()" for n in symbols_in(*types) if n is not graph.ANY]
        if attrs := {key: value for key, value in f.attrs.items() if key != "global_symbol"}:
            pairs = [f"{self._literal(key)}: {self._literal(value)}" for key, value in attrs.items()]
            body.append(f"R.func_attr({{{', '.join(pairs)}}})")
        if any(isinstance(n, graph.Global) or _is_kernel_call(n) for n in graph.walk(f.body)):
            body.append("cls = Module")
        body += [*self.bindings(f.body), f"return {self.value(past_lets(f.body))}"]
        arrow = f" -> {annotation(result, quoted)}" if result else ""
        decorator = "@R.function" if "global_symbol" in f.attrs else "@R.function(private=True)"
        return [decorator, f"def {name}({params}){arrow}:", *_indented(body)]

    def bindings(self, body: graph.Node) -> Iterator[str]:
        for is_dataflow, lets in blocks_of(body):
            lines = [line for let in lets for line in self._binding(let)]
            outputs = ", ".join(self.value(let.var) for let in lets if isinstance(let.var, Output))
            yield from (
                ["with R.dataflow():", *_indented([*lines, f"R.output({outputs})"])] if is_dataflow else lines
            )

    def _binding(self, let: graph.Let) -> list[str]:
        info, value = annotation(let.var.type, self._extent), let.value
        target = self.value(let.var) + ("" if _is_kernel_call(value) else f": {info}")
        if isinstance(value, graph.If):
            then, otherwise = (
                _indented([*self.bindings(side), f"{target} = {self.value(past_lets(side))}"])
                for side in (value.then, value.otherwise)
            )
            return [f"if {self.value(value.condition)}:", *then, "else:", *otherwise]
        text = self.value(past_lets(value))
        return [
            *self.bindings(value),
            f"{target} = {f'R.match_cast({text}, {info})' if let.symbols else text}",
        ]

    def value(self, root: graph.Node) -> str:
        texts: dict[graph.Node, str] = {}
        for n in graph.walk(root):
            texts[n] = self._spelled(n, [texts[x] for x in n.operands])
        return texts[root]

    def _spelled(self, n: graph.Node, operands: list[str]) -> str:
        match n:
            case graph.Var(name):
                return self._names.of(n, name)
            case graph.Global(name):
                return f"cls.{name}"
            case graph.Constant(array) if not array.ndim:
                return f'R.const({self._literal(array.item())}, "{n.dtype.name}")'
            case graph.Constant():
                return (
                    f'metadata["relax.expr.Constant"][{self._constants.setdefault(n, len(self._constants))}]'
                )
            case graph.Tuple():
                return _as_tuple(operands)
            case graph.GetItem(_, position):
                return f"{operands[0]}[{position}]"
            case graph.Apply():
                return f"{operands[0]}({', '.join(operands[1:])})"
            case graph.Call(_, _, attrs) if _is_kernel_call(n):
                assert n.type is not None
                infos = [annotation(t, self._extent) for t in n.type.parts or [n.type]]
                out = f"[{', '.join(infos)}]" if n.type.parts else infos[0]
                values = f", tir_vars=R.shape({self._literal(attrs['values'])})" if attrs["values"] else ""
                return f"R.call_tir(cls.{attrs['kernel']}, {_as_tuple(operands)}, out_sinfo={out}{values})"
            case graph.Call(op, _, attrs):
                # An operand that follows an attribute in Python, as in `full(shape, value)`, needs its name.
                named = getattr(op.definition, "operands_by_name", ())
                parts = [
                    f"{key}={x}" if key in named else x
                    for key, x in zip(op.operand_names(len(operands)), operands, strict=True)
                ]
                parts += [f"{key}={self._literal(x)}" for key, x in attrs.items()]
                return f"R.{op.name.removeprefix('relax.')}({', '.join(parts)})"
            case graph.If():
                return f"({operands[1]} if {operands[0]} else {operands[2]})"
        return repr(n)

    def _literal(self, value: Any) -> str:
        if isinstance(value, tuple):
            return f"[{', '.join(map(self._literal, value))}]"
        if isinstance(value, scalar.Expr):
            return self._extent(value)
        if isinstance(value, float) and value - value != 0:
            return f'float("{value}")'
        return json.dumps(value) if isinstance(value, str) else repr(value)

    def _extent(self, e: scalar.Expr) -> str:
        return str(
            scalar.substitute(
                e, {var: graph.symbol(self._names.of(var, var.name)) for var in scalar.variables(e)}
            )
        )


def _as_tuple(parts: list[str]) -> str:
    return f"({', '.join(parts)}{',' * (len(parts) == 1)})"


def _is_kernel_call(n: graph.Node) -> bool:
    return isinstance(n, graph.Call) and n.op.name == "relax.call_tir"
