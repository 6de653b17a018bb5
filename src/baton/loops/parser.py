"""A kernel from the text that `loops.printer` writes. Nothing in the text is run."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from baton.base.errors import BatonError, FormatError, did_you_mean
from baton.base.span import TextSpan, located
from baton.loops import ir
from baton.scalar import Buffer, Expr, Load, Reducer, Var, reducers
from baton.scalar.parser import DTYPES, Reader

T = TypeVar("T")

_LOOPS = {kind.value: kind for kind in ir.LoopKind}


def parse(
    text: str, file: str = "<loops>", callbacks: Mapping[str, Callable[..., object]] | None = None
) -> ir.Kernel:
    """Read a kernel from its printed loops.

    Text cannot hold a Python function, so `callbacks` gives those that the kernel calls, by name.
    """
    try:
        tree = ast.parse(text, file)
    except SyntaxError as error:
        start = (error.offset or 1) - 1
        span = TextSpan(file, error.lineno or 1, start, start + 1, error.text or "")
        raise FormatError(error.msg, span=span) from None
    except (RecursionError, MemoryError, ValueError) as error:
        raise FormatError(f"{file} cannot be parsed: {error}") from None
    if len(tree.body) != 1 or not isinstance(tree.body[0], ast.FunctionDef):
        raise FormatError(f"{file} must hold one kernel, which starts with `def`")
    return _Parser(text, file, callbacks or {}).kernel(tree.body[0])


class _Parser:
    """The printer never gives two things one name, so a name means the same wherever it is."""

    def __init__(self, text: str, file: str, callbacks: Mapping[str, Callable[..., object]]) -> None:
        self._lines, self._file, self._callbacks = text.split("\n"), file, callbacks
        self._variables: dict[str, Var] = {}
        self._buffers: dict[str, Buffer] = {}
        self._reducers: dict[str, Reducer] = {}
        self._assumes: list[Expr] = []
        self._expr = Reader(self._variable, lambda name: _known(name, self._buffers)).expr

    def kernel(self, tree: ast.FunctionDef) -> ir.Kernel:
        with self._at(tree):
            params = tuple([self._declared(arg.arg, arg.annotation) for arg in tree.args.args])
        body = self._block(tree.body)
        return ir.Kernel(tree.name, params, body, tuple(self._assumes))

    @contextmanager
    def _at(self, node: ast.stmt) -> Iterator[None]:
        line = self._lines[node.lineno - 1]
        span = TextSpan(self._file, node.lineno, node.col_offset, len(line), line)
        try:
            with located(span):
                yield
        except BatonError as error:
            error.locate(span)
            raise
        except (SyntaxError, ValueError, TypeError, OverflowError) as error:
            raise FormatError(str(error), span=span) from None

    def _variable(self, name: str) -> Var:
        """One that nothing declares is an extent, or else a fault for the verifier to find."""
        return self._variables.setdefault(name, Var(name))

    def _declared(self, name: str, annotation: ast.expr | None) -> Buffer | Var:
        match annotation:
            case ast.Subscript(ast.Name(dtype), shape):
                extents = map(self._expr, shape.elts if isinstance(shape, ast.Tuple) else [shape])
                return self._buffers.setdefault(name, Buffer(name, extents, _known(dtype, DTYPES)))
            case ast.Name("signed"):
                return self._variables.setdefault(name, Var(name, signed=True))
            case ast.Name(dtype):
                return self._variables.setdefault(name, Var(name, _known(dtype, DTYPES)))
        raise SyntaxError(f"{name} needs a type, such as `f32[n, 4]` or `index`")

    def _block(self, nodes: Sequence[ast.stmt]) -> ir.Stmt:
        # A `Let` or an `Allocate` takes the rest of its block, which is not known until the end.
        statements: list[tuple[ir.Stmt, bool]] = []
        for node in nodes:
            with self._at(node):
                stmt = self._statement(node)
            is_open = isinstance(stmt, ir.Let | ir.Allocate) and not isinstance(node, ast.With)
            match statements[-1:], stmt:
                case [(ir.Allocate(earlier) as last, True)], ir.Allocate(added) if is_open:
                    statements[-1] = replace(last, buffers=earlier + added), True
                case _:
                    statements.append((stmt, is_open))
        rest: list[ir.Stmt] = []
        for stmt, is_open in reversed(statements):
            if is_open:
                rest = [stmt.rebuilt(stmt.exprs, (ir.sequence(reversed(rest)),))]
            else:
                rest.append(stmt)
        return ir.sequence(reversed(rest))

    def _statement(self, node: ast.stmt) -> ir.Stmt:
        match node:
            case ast.Pass():
                return ir.NOTHING
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name("allocate"), [ast.Subscript() as shape])):
                self._declared(name, shape)
                return ir.Allocate((self._buffers[name],), ir.NOTHING)
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name("reducer"), [ast.Lambda() as fold, start])):
                self._reducers[name] = self._reducer(name, fold, self._exprs(start))
                return ir.NOTHING
            case ast.Assign([ast.Name(name)], value):
                e = self._expr(value)
                return ir.Let(
                    self._variables.setdefault(name, Var(name, e.dtype, signed=True)), e, ir.NOTHING
                )
            case ast.AnnAssign(ast.Name(name), ast.Name() as annotation, ast.expr() as value):
                self._declared(name, annotation)
                return ir.Let(self._variables[name], self._expr(value), ir.NOTHING)
            case ast.Assign([target], value):
                return ir.Store(self._element(target), self._expr(value))
            case ast.AugAssign(target, ast.Add(), value):
                total = self._element(target)
                return ir.Accumulate((total,), (self._expr(value),), reducers.standard("sum", total.dtype))
            case ast.Assert(test, ast.Constant(str() as message)):
                return ir.Assert(self._expr(test), message)
            case ast.For(ast.Name(name), ast.Call(ast.Name(kind), [extent]), body, []):
                return ir.For(
                    self._variable(name), self._expr(extent), self._block(body), _known(kind, _LOOPS)
                )
            case ast.While(test, body, []):
                return ir.While(self._expr(test), self._block(body))
            case ast.If(test, then, otherwise):
                return ir.If(self._expr(test), self._block(then), self._block(otherwise))
            case ast.With([ast.withitem(ast.Call(ast.Name("scope"), []), None)], body):
                return self._block(body)
            case ast.With(
                [ast.withitem(ast.Call(ast.Name("intrinsic"), [ast.Constant(str() as name), *given]))], body
            ):
                return ir.Intrinsic(name, tuple(map(self._element, given)), self._block(body))
            case ast.Expr(ast.Call(ast.Name(name), arguments, [])):
                return self._directive(name, arguments)
        raise SyntaxError("this is not a statement of the loop IR")

    def _directive(self, name: str, arguments: list[ast.expr]) -> ir.Stmt:
        match name, arguments:
            case "assume", [condition]:
                self._assumes.append(self._expr(condition))
                return ir.NOTHING
            case "barrier", []:
                return ir.Barrier()
            case "barrier", [ast.Constant(int() as pending)]:
                return ir.Barrier(pending)
            case "prefetch", [element]:
                load = self._element(element)
                return ir.Prefetch(load.buffer, load.indices)
            case "accumulate", [
                ast.Name(how) | ast.Constant(str() as how),
                ast.List([_, *_] as places),
                values,
            ]:
                targets = tuple(map(self._element, places))
                standard = {
                    each: reducers.standard(each, targets[0].dtype)
                    for each in reducers.STANDARD
                    if each == how
                }
                known = self._reducers if isinstance(arguments[0], ast.Name) else standard
                return ir.Accumulate(targets, self._exprs(values), _known(how, known))
            case "call" | "callback", [ast.Constant(str() as callee), *given]:
                function = _known(callee, self._callbacks) if name == "callback" else None
                passed = list(map(self._argument, given))
                outputs = [x for x, is_output in passed if is_output and isinstance(x, Buffer)]
                return ir.Call.of(callee, [x for x, _ in passed], outputs, function)
        raise SyntaxError(f"this is not how {name} is used in the loop IR")

    def _argument(self, node: ast.expr) -> tuple[Buffer | Expr, bool]:
        match node:
            case ast.Call(ast.Name("out"), [ast.Name(name)]):
                return _known(name, self._buffers), True
            case ast.Name(name) if name in self._buffers:
                return self._buffers[name], False
        return self._expr(node), False

    def _reducer(self, name: str, fold: ast.Lambda, identity: tuple[Expr, ...]) -> Reducer:
        dtypes, count = [e.dtype for e in identity] * 2, len(identity)
        roles = [Var(arg.arg, dtype) for arg, dtype in zip(fold.args.args, dtypes, strict=True)]
        self._variables.update({var.name: var for var in roles})
        return Reducer(name, tuple(roles[:count]), tuple(roles[count:]), self._exprs(fold.body), identity)

    def _exprs(self, node: ast.expr) -> tuple[Expr, ...]:
        if not isinstance(node, ast.List):
            raise SyntaxError(f"expected a list, not `{ast.unparse(node)}`")
        return tuple(map(self._expr, node.elts))

    def _element(self, node: ast.expr) -> Load:
        if not isinstance(element := self._expr(node), Load):
            raise SyntaxError(f"`{element}` is not an element of a buffer")
        return element


def _known(name: str, things: Mapping[str, T]) -> T:
    if name not in things:
        raise FormatError(f"{name} is not defined", hint=did_you_mean(name, things))
    return things[name]
