"""Graph IR as text, in Relay's syntax. A node is written once, in the scope where it is evaluated."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from baton.base.collector import deferring_full_collections
from baton.base.node import Recursion, each, trampoline
from baton.graph.control import (
    Constructor,
    DataDefinition,
    Global,
    If,
    Let,
    Match,
    Pattern,
    RefCreate,
    RefRead,
    RefWrite,
    binders,
    free_vars,
)
from baton.graph.expr import Apply, Call, Constant, Function, GetItem, Node, Tuple, Var, walk
from baton.graph.module import Module
from baton.graph.scopes import Scope, Scopes
from baton.graph.text.literals import literal_of, name_text
from baton.graph.text.metadata import CONSTANT, metadata_of
from baton.graph.text.spelling import Spelling
from baton.graph.types import FuncType

HEADER = '#[version = "0.0.5"]'

_DEEPEST_INDENT = 40
_REFERENCES = {RefCreate: "ref", RefRead: "ref_read", RefWrite: "ref_write"}

_Text: TypeAlias = "str | _Block | Sequence[_Text]"


@dataclass
class _Block:
    """Indented lines. A node that several scopes share adds its own to a block further out."""

    lines: list[_Text] = field(default_factory=list)


def summary(n: Node) -> str:
    """One line, for a debugger."""
    what = n.op.name if isinstance(n, Call) else getattr(n, "name", "")
    sigil = "%" if isinstance(n, Var) else "@" if isinstance(n, Global) else ""
    return f"<{' '.join(filter(None, [type(n).__name__, sigil + what]))}{f': {n.type}' if n.type else ''}>"


@deferring_full_collections()
def text_of(
    root: Module | Node,
    *,
    metadata: bool = False,
    annotate: Callable[[Node], str] | None = None,
    marks: Mapping[Node, str] | None = None,
) -> str:
    """With `metadata`, the text is whole. `annotate` gives what follows each node in place of its type.

    Each of the `marks` follows its node in a comment.
    """
    printer = _Printer(annotate, marks or {})
    text = _rendered(printer.module(root) if isinstance(root, Module) else printer.expression(root))
    if not metadata:
        return text
    section = f"\n#[metadata]\n{metadata_of(list(printer.stored))}\n" if printer.stored else ""
    return f"{HEADER}\n{text}\n{section}"


class _Printer:
    def __init__(self, annotate: Callable[[Node], str] | None, marks: Mapping[Node, str]) -> None:
        self._annotate, self._marks = annotate, marks
        self.stored: dict[Constant, int] = {}
        self._count = 0
        self._spelling = Spelling()

    def _enter(self, root: Node) -> None:
        # Parameters come first, so that a model's inputs keep their names.
        self._names = _distinct_names(
            var for n in (root, *walk(root)) for var in ([n] if isinstance(n, Var) else binders(n))
        )
        self._taken = set(self._names.values())
        self._spelling.forget_type_names()
        self._scopes = Scopes(root)
        self._uses = Counter(operand for n in self._scopes.home for operand in n.operands)
        self._written: dict[Node, str] = {}
        self._open: dict[Scope, _Block] = {}
        self._is_typed = root.type is not None and all(
            n.type for n in self._scopes.home if isinstance(n, Call | Apply)
        )

    def module(self, module: Module) -> _Text:
        parts: list[_Text] = [self._data(module.types[name]) for name in sorted(module.types)]
        for name in sorted(module.functions):
            self._enter(module[name])
            parts.append([f"def @{name_text(name)}", trampoline(self._function(module[name]))])
        return _listed(parts, "\n\n")

    def expression(self, root: Node) -> _Text:
        self._enter(root)
        free = [f"free_var {self._declaration(var)};" for var in free_vars(root)]
        return _listed([*free, *trampoline(self._block(root, self._scopes.top)).lines], "\n")

    def _data(self, data: DataDefinition) -> _Text:
        def constructor(c: Constructor) -> str:
            return f"{c.name}({', '.join(map(self._spelling.type, c.fields))})," if c.fields else f"{c.name},"

        self._spelling.forget_type_names()
        head = f"type {data.name}{self._spelling.type_params(data.params)}"
        return [head, " {", _Block([*map(constructor, data.constructors)]), "}"]

    def _declaration(self, var: Var) -> str:
        is_generic = isinstance(var.type, FuncType) and var.type.type_params
        annotation = f": {self._spelling.type(var.type)}" if var.type and not is_generic else ""
        return f"%{name_text(self._names[var])}{annotation}{self._mark(var)}"

    def _function(self, function: Function) -> Recursion[_Text]:
        generic = self._spelling.type_params(function.type_params)
        listed = [*map(self._declaration, function.params), *self._spelling.attrs(function.attrs, {})]
        result = f" -> {self._spelling.type(function.result)}" if function.result else ""
        body = yield self._block(function.body, self._scopes.inner[function][0])
        return [f"{generic}({', '.join(listed)}){result} {{", body, "}"]

    def _block(self, n: Node, scope: Scope, first: Let | None = None) -> Recursion[_Block]:
        outer, block = self._open.get(scope), _Block()
        self._open[scope] = block
        while isinstance(n, Let) and (n is first or self._uses[n] <= 1):
            value = yield self._text(n.value, in_place=True)
            block.lines.append([f"let {self._declaration(n.var)} = ", value, ";"])
            n = n.body
        block.lines.append((yield self._text(n, in_place=True)))
        self._open[scope] = outer or block
        return block

    def _text(self, n: Node, in_place: bool = False) -> Recursion[_Text]:
        match n:
            case Var():
                return f"%{name_text(self._names[n])}{self._mark(n)}"
            case Global(name):
                return f"@{name_text(name)}"
            case Constructor(name, fields):
                return name if fields else f"fn () {{ {name} }}"
            case Constant(value):
                text = literal_of(value) or f"meta[{CONSTANT}][{self.stored.setdefault(n, len(self.stored))}]"
                return text + self._comment(n) + self._mark(n)
        if n not in self._written:
            spelled: _Text = [(yield from self._spelled(n)), self._comment(n), self._mark(n)]
            if in_place and self._uses[n] <= 1:
                return spelled
            self._written[n], self._count = f"%{self._count}", self._count + 1
            self._open[self._scopes.home[n]].lines.append([self._written[n], " = ", spelled, ";"])
        return self._written[n]

    def _spelled(self, n: Node) -> Recursion[_Text]:
        match n:
            case Function():
                return ["fn ", (yield self._function(n))]
            case Let():
                return ["(", (yield self._block(n, self._scopes.home[n], n)), ")"]
            case If() | Match():
                subject = yield self._text(n.operands[0])
                scopes = self._scopes.inner.get(n, ())
                blocks = yield from each(self._block(scope.root, scope) for scope in scopes)
                if isinstance(n, If):
                    return ["if (", subject, ") {", blocks[0], "} else {", blocks[1], "}"]
                clauses = zip(map(self._pattern, n.patterns), blocks, strict=True)
                body = _Block([[pattern, " => {", block, "},"] for pattern, block in clauses])
                return ["match (" if n.complete else "match? (", subject, ") {", body, "}"]
            case Apply(Constructor(name), ()):
                return name
        operands = yield from each(map(self._text, n.operands))
        match n:
            case Call(op, _, attrs):
                given = self._spelling.attrs(attrs, {**op.defaults, **op.defaults_in_text})
                return [op.name, "(", _listed([*operands, *given]), ")"]
            case Apply():
                return [operands[0], "(", _listed(operands[1:]), ")"]
            case Tuple():
                return ["(", _listed(operands), ",)" if len(operands) == 1 else ")"]
            case GetItem(whole, position):
                is_a_name = isinstance(whole, Var) and f"{self._names[whole]}.{position}" in self._taken
                return ["(", operands[0], f").{position}"] if is_a_name else [operands[0], f".{position}"]
        return [_REFERENCES[type(n)], "(", _listed(operands), ")"]

    def _pattern(self, pattern: Pattern) -> str:
        if pattern is None or isinstance(pattern, Var):
            return self._declaration(pattern) if pattern else "_"
        name = pattern.constructor.name if pattern.constructor else ""
        parts = [*map(self._pattern, pattern.parts)]
        return f"{name}({', '.join(parts)})" if parts or not name else name

    def _mark(self, n: Node) -> str:
        return f" /* <-- {self._marks[n].replace('*/', '* /')} */" if n in self._marks else ""

    def _comment(self, n: Node) -> str:
        if self._annotate:
            return self._annotate(n)
        is_shown = n in self.stored or (
            self._is_typed and isinstance(n, Constant | Call | Apply | Tuple | GetItem)
        )
        return f" /* ty={self._spelling.type(n.type)} */" if is_shown and n.type else ""


def _distinct_names(variables: Iterable[Var]) -> dict[Var, str]:
    names: dict[Var, str] = {}
    last_suffix: dict[str, int] = {}
    for var in dict.fromkeys(variables):
        name = stem = var.name or "v"
        while name in last_suffix:
            last_suffix[stem] += 1
            name = f"{stem}{last_suffix[stem]}"
        names[var], last_suffix[name] = name, 0
    return names


def _listed(parts: Sequence[_Text], separator: str = ", ") -> _Text:
    return [piece for part in parts for piece in (separator, part)][1:]


def _rendered(text: _Text) -> str:
    pieces: list[str] = []
    pending = [(text, 0)]
    while pending:
        part, depth = pending.pop()
        if isinstance(part, str):
            pieces.append(part)
        elif isinstance(part, _Block):
            inside, outside = ("\n" + "  " * min(n, _DEEPEST_INDENT) for n in (depth + 1, depth))
            pending += [(outside, depth), ([(inside, line) for line in part.lines], depth + 1)]
        else:
            pending += [(piece, depth) for piece in reversed(part)]
    return "".join(pieces)
