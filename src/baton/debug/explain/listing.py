"""Graphs as lines whose names last from pass to pass, so that a diff shows only what a pass changed."""

from __future__ import annotations

import difflib
import functools
import os
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from baton.backends.fused import operands_of
from baton.base.node import post_order
from baton.base.span import CallSite, NodeSpan, Span, TextSpan, calling_line
from baton.graph import Apply, Call, Constant, Function, GetItem, Module, Node, Tuple, Var, walk
from baton.graph.expr import is_primitive
from baton.graph.printer import text_of

_CONTEXT = 2


class Source(NamedTuple):
    """A node of the user's model, or a line of their program."""

    name: str
    what: str
    """The node's operator, or the line's text."""
    is_node: bool = False


class Line(NamedTuple):
    text: str
    source: Source | None = None
    operator: str | None = None


@functools.lru_cache(maxsize=4096)
def source_of(span: Span | None) -> Source | None:
    caller = calling_line()
    # A node that Baton made with no span in force is credited to whoever called Baton, which is no source.
    if isinstance(span, CallSite) and caller and (span.code, span.offset) == (caller.code, caller.offset):
        return None
    match span and span.resolve():
        case NodeSpan(_, node, operator):
            return Source(node, operator, is_node=True)
        case TextSpan(file, line) as place:
            return Source(f"{os.path.basename(file)}:{line}", "".join(place.excerpt()[1:2]).strip())
    return None


def names_of(params: Sequence[Var]) -> list[str]:
    """Name a function's inputs. One that the compiler made is named after the node or line it came from."""
    seen, names = Counter[str](), []
    for param in params:
        source = source_of(param.span)
        is_made_up = param.name.partition(".")[0] == "value"
        name = source.name if source and (source.is_node or is_made_up) else param.name
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def steps_and_operands(body: Node) -> Iterator[Node]:
    """Operands first, and not into fused groups."""
    return post_order([body], operands_of)


class Lister:
    """It numbers a value by its source node and operator, where the graph's printer goes by position."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._constants: WeakKeyDictionary[Constant, int] = WeakKeyDictionary()
        self._constants_seen = 0

    def module(self, module: Module) -> list[Line]:
        is_dataflow = len(module.functions) == 1 and all(
            isinstance(n, Var | Constant | Call | Tuple | GetItem) for n in walk(module.main.body)
        )
        return self.function(module.main) if is_dataflow else list(map(Line, text_of(module).splitlines()))

    def function(self, function: Function) -> list[Line]:
        """Of straight-line code."""
        names: dict[Node, str] = {
            param: f"%{name}" for param, name in zip(function.params, names_of(function.params), strict=True)
        }
        lines = [Line(f"{names[x]}: {x.type}", source_of(x.span)) for x in function.params]
        seen, outputs = Counter[Hashable](), dict[Node, list[str]]()
        results = {n.span: n for n in walk(function.body) if isinstance(n, Call)}

        def add(n: Node, indent: str = "") -> None:
            operands = [names[x] for x in n.operands]
            if isinstance(n, Call):
                # A node's result keeps its number whatever computes it, so its readers stay as they are.
                seen[key := (n.span, None if results[n.span] is n else n.op.name)] += 1
                names[n] = f"%{self._numbers.setdefault((key, seen[key]), len(self._numbers))}"
                attrs = [
                    f"{k}={v}" for k, v in n.attrs.items() if k not in n.op.defaults or v != n.op.defaults[k]
                ]
                call = f"{n.op.short_name}({', '.join(operands + attrs)})"
                lines.append(
                    Line(f"{indent}{names[n]} = {call} -> {n.type}", source_of(n.span), n.op.short_name)
                )
            elif isinstance(n, Constant):
                names[n] = self._constant(n)
            elif isinstance(n, GetItem) and n.tuple in outputs:
                names[n] = outputs[n.tuple][n.index]
            elif isinstance(n, GetItem):
                names[n] = f"{operands[0]}.{n.index}"
            else:
                names.setdefault(n, f"({', '.join(operands)})")

        for n in steps_and_operands(function.body):
            if isinstance(n, Apply) and isinstance(group := n.function, Function) and is_primitive(group):
                names.update({param: names[x] for param, x in zip(group.params, n.args, strict=True)})
                lines.append(Line("kernel {"))
                for member in walk(group.body):
                    add(member, "    ")
                lines.append(Line("}"))
                names[n] = names[group.body]
                if isinstance(group.body, Tuple):
                    outputs[n] = [names[x] for x in group.body.fields]
            elif isinstance(n, Apply):
                names[n] = f"call({', '.join(names[x] for x in n.args)})"
            else:
                add(n)
        return [*lines, Line(f"return {names[function.body]}")]

    def _constant(self, n: Constant) -> str:
        if n.value.ndim == 0:
            return str(n.value)
        if n not in self._constants:
            self._constants[n], self._constants_seen = self._constants_seen, self._constants_seen + 1
        return f"const{self._constants[n]}: {n.type}"


def diff(before: Sequence[Line], after: Sequence[Line]) -> list[tuple[str, Line]]:
    """Each line with "+", "-" or " " before it, and "@" for a run of unchanged ones. Indents do not count."""
    old, new = ([line.text.lstrip() for line in lines] for lines in (before, after))
    rows: list[tuple[str, Line]] = []
    shown = 0
    for hunk in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT):
        if skipped := hunk[0][3] - shown:
            rows.append(("@", Line(f"{skipped} unchanged")))
        for how, old_start, old_end, start, shown in hunk:
            rows += [("-", line) for line in before[old_start:old_end] if how != "equal"]
            rows += [(" " if how == "equal" else "+", line) for line in after[start:shown]]
    return rows
