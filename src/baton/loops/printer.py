"""Loop IR as indented, Python-like text, which `loops.parser` reads back."""

from __future__ import annotations

import keyword
from collections.abc import Iterable, Iterator, Mapping

from baton.base.dtype import index
from baton.base.names import Names
from baton.loops import ir
from baton.scalar import Buffer, Load, Reducer, Var, reducers
from baton.scalar.printer import Printer


def text_of(root: ir.Stmt | ir.Kernel, marks: Mapping[ir.Stmt, str] | None = None) -> str:
    """The text of a statement or kernel. Each of the `marks` follows the first line of its statement."""
    printer = LoopPrinter(marks)
    return "\n".join(printer.kernel(root) if isinstance(root, ir.Kernel) else printer.lines(root))


class LoopPrinter(Printer):
    def __init__(self, marks: Mapping[ir.Stmt, str] | None = None, reserved: Iterable[str] = ()) -> None:
        super().__init__(reserved)
        self._marks = marks or {}

    def signature(self, kernel: ir.Kernel) -> str:
        return (
            f"{Names(keyword.kwlist).fresh(kernel.name)}({', '.join(map(self._declaration, kernel.params))})"
        )

    def kernel(self, kernel: ir.Kernel) -> Iterator[str]:
        yield f"def {self.signature(kernel)}:"
        yield from (f"    assume({self.expr(condition)})" for condition in kernel.assumes)
        folds = [stmt.reducer for stmt in ir.walk(kernel.body) if isinstance(stmt, ir.Accumulate)]
        yield from (
            f"    {self._reducer(how)}" for how in dict.fromkeys(folds) if not reducers.is_standard(how)
        )
        yield from self.indented(kernel.body)

    def lines(self, stmt: ir.Stmt) -> Iterator[str]:
        for number, line in enumerate(self.statement(stmt)):
            yield f"{line}  # <-- {self._marks[stmt]}" if stmt in self._marks and number == 0 else line

    def indented(self, stmt: ir.Stmt) -> list[str]:
        return ["    " + line for line in self.lines(stmt)] or ["    pass"]

    def _declaration(self, thing: Buffer | Var) -> str:
        if isinstance(thing, Buffer):
            return f"{self.name(thing)}: {self._type(thing)}"
        return f"{self.name(thing)}: {'signed' if thing.signed and thing.dtype is index else thing.dtype}"

    def _type(self, buffer: Buffer) -> str:
        return f"{buffer.dtype.short}[{self.listed(buffer.shape) or '()'}]"

    def _reducer(self, how: Reducer) -> str:
        fold = f"lambda {self.listed(how.totals + how.items)}: [{self.listed(how.results)}]"
        return f"{self.name(how)} = reducer({fold}, [{self.listed(how.identity)}])"

    def _scoped(self, stmt: ir.Stmt, needs_an_end: bool) -> Iterator[str]:
        """A name lives to the end of its block, so one that ends sooner gets a block of its own."""
        if needs_an_end:
            yield "with scope():"
        yield from self.indented(stmt) if needs_an_end else self.lines(stmt)

    def _argument(self, call: ir.Call, argument: object) -> str:
        if not isinstance(argument, Buffer):
            return self.expr(argument)  # type: ignore[arg-type]
        return f"out({self.name(argument)})" if argument in call.outputs else self.name(argument)

    def statement(self, stmt: ir.Stmt) -> Iterator[str]:
        match stmt:
            case ir.Store(target, value):
                yield f"{self.expr(target)} = {self.expr(value)}"
            case ir.Accumulate((target,), (value,), how) if how.name == "sum" and reducers.is_standard(how):
                yield f"{self.expr(target)} += {self.expr(value)}"
            case ir.Accumulate(targets, values, how):
                name = repr(how.name) if reducers.is_standard(how) else self.name(how)
                yield f"accumulate({name}, [{self.listed(targets)}], [{self.listed(values)}])"
            case ir.Prefetch(buffer, indices):
                yield f"prefetch({self.expr(Load(buffer, indices))})"
            case ir.Barrier(pending):
                yield f"barrier({pending or ''})"
            case ir.Intrinsic(name, operands, body):
                yield f"with intrinsic({name!r}, {self.listed(operands)}):"
                yield from self.indented(body)
            case ir.Assert(condition, message):
                yield f"assert {self.expr(condition)}, {message!r}"
            case ir.Call(name, arguments):
                listed = ", ".join([repr(name), *(self._argument(stmt, x) for x in arguments)])
                yield f"{'callback' if stmt.function else 'call'}({listed})"
            case ir.Block(statements):
                for number, child in enumerate(statements, 1):
                    defines = isinstance(child, ir.Let | ir.Allocate)
                    yield from self._scoped(child, defines and number < len(statements))
            case ir.For(var, extent, body, kind):
                yield f"for {self.name(var)} in {kind.value}({self.expr(extent)}):"
                yield from self.indented(body)
            case ir.While(condition, body):
                yield f"while {self.expr(condition)}:"
                yield from self.indented(body)
            case ir.If(condition, then, otherwise):
                yield f"if {self.expr(condition)}:"
                yield from self.indented(then)
                if otherwise is not ir.NOTHING:
                    yield "else:"
                    yield from self.indented(otherwise)
            case ir.Let(var, value, body):
                is_implied = var.dtype is value.dtype and (var.signed or var.dtype is not index)
                yield f"{self.name(var) if is_implied else self._declaration(var)} = {self.expr(value)}"
                yield from self.lines(body)
            case ir.Allocate(buffers, body):
                yield from (f"{self.name(buffer)} = allocate({self._type(buffer)})" for buffer in buffers)
                yield from self._scoped(body, isinstance(body, ir.Allocate))
