"""Loop IR as indented, Python-like text."""

from __future__ import annotations

from collections.abc import Iterator

from baton.loops import ir
from baton.scalar import Buffer, Var
from baton.scalar.printer import Printer


def text_of(root: ir.Stmt | ir.Kernel, marked: ir.Stmt | None = None) -> str:
    """The text of a statement or kernel, with an arrow after the first line of `marked`."""
    printer = _Printer(marked)
    return "\n".join(printer.kernel(root) if isinstance(root, ir.Kernel) else printer.lines(root))


class _Printer(Printer):
    def __init__(self, marked: ir.Stmt | None) -> None:
        super().__init__()
        self._marked = marked

    def kernel(self, kernel: ir.Kernel) -> Iterator[str]:
        yield f"def {kernel.name}({', '.join(map(self._declaration, kernel.params))}):"
        yield from (f"    assume({self.expr(condition)})" for condition in kernel.assumes)
        yield from self._indented(kernel.body)

    def lines(self, stmt: ir.Stmt) -> Iterator[str]:
        for number, line in enumerate(self._lines(stmt)):
            yield line + "  # <-- here" if stmt is self._marked and number == 0 else line

    def _declaration(self, thing: Buffer | Var) -> str:
        return f"{self.name(thing)}: {self._type(thing) if isinstance(thing, Buffer) else thing.dtype}"

    def _type(self, buffer: Buffer) -> str:
        return f"{buffer.dtype.short}[{', '.join(map(self.expr, buffer.shape)) or '()'}]"

    def _indented(self, stmt: ir.Stmt) -> list[str]:
        return ["    " + line for line in self.lines(stmt)] or ["    pass"]

    def _lines(self, stmt: ir.Stmt) -> Iterator[str]:
        match stmt:
            case ir.Store(target, value):
                yield f"{self.expr(target)} = {self.expr(value)}"
            case ir.Accumulate((target,), (value,), reducer) if reducer.name == "sum":
                yield f"{self.expr(target)} += {self.expr(value)}"
            case ir.Accumulate(targets, values, reducer):
                left, right = (", ".join(map(self.expr, side)) for side in (targets, values))
                yield f"accumulate({reducer.name}, [{left}], [{right}])"
            case ir.Prefetch(buffer, indices):
                yield f"prefetch({self.expr(buffer[indices])})"
            case ir.Assert(condition, complaint):
                yield f"assert {self.expr(condition)}, {complaint!r}"
            case ir.Block(statements):
                for child in statements:
                    yield from self.lines(child)
            case ir.For(var, extent, body, kind):
                yield f"for {self.name(var)} in {kind.value}({self.expr(extent)}):"
                yield from self._indented(body)
            case ir.While(condition, body):
                yield f"while {self.expr(condition)}:"
                yield from self._indented(body)
            case ir.If(condition, then, otherwise):
                yield f"if {self.expr(condition)}:"
                yield from self._indented(then)
                if otherwise is not ir.NOTHING:
                    yield "else:"
                    yield from self._indented(otherwise)
            case ir.Let(var, value, body):
                yield f"{self.name(var)} = {self.expr(value)}"
                yield from self.lines(body)
            case ir.Allocate(buffers, body):
                yield from (f"{self.name(buffer)} = allocate({self._type(buffer)})" for buffer in buffers)
                yield from self.lines(body)
