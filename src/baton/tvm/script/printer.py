"""A PrimFunc as TVMScript."""

from __future__ import annotations

import json
import keyword
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from baton import scalar
from baton.base.dtype import DType, float64, index, int32, int64
from baton.base.errors import ShapeError
from baton.base.names import Names
from baton.loops import Kernel, LoopKind, ir
from baton.loops.normal_form import Normalised
from baton.loops.printer import LoopPrinter
from baton.loops.verify import faults
from baton.scalar import Buffer, Checked, Const, Expr, Load, Op, Prim, Var
from baton.scalar.printer import ATOM, INFIX, Text
from baton.tensor import Compute
from baton.tensor.script.intrinsics import as_index
from baton.tvm.runtime.kernels import without_result
from baton.tvm.script.returns import without_guards
from baton.tvm.tir.blocks import unused_name
from baton.tvm.tir.function import PrimFunc

_LOOPS = dict(
    zip(LoopKind, ("range", "T.parallel", "T.vectorized", "T.unroll", "T.thread_binding"), strict=True)
)
_FUNCTIONS = {Op.SELECT: "if_then_else", Op.RINT: "nearbyint"}


def script_of(function: PrimFunc) -> str:
    kernel, returns = function.native, len(function.params) < len(function.native.params)
    try:
        normal = Normalised(without_guards(kernel) if returns else kernel)
    except ShapeError:  # It is too broken to rebuild, but Baton's own text can show it.
        return str(kernel)
    return "\n".join(_Printer(normal.kernel, _block_names(function, normal)).function(function.attrs))


def _block_names(function: PrimFunc, normal: Normalised) -> dict[ir.Stmt, str]:
    """Name the stores that print as blocks. A block that contains others does not print."""
    parents = {block.parent for block in function.blocks.values()}
    leaves = {name: block for name, block in function.blocks.items() if name not in parents}
    by_span = {id(x.written_at): name for name, x in leaves.items() if x.written_at and not x.is_initial}
    by_buffer = {block.buffer: name for name, block in leaves.items()}
    innermost = [stmt.children[0] for stmt in ir.walk(normal.kernel.body) if isinstance(stmt, ir.For | ir.If)]
    stores = {x: normal.original.get(x.writes[0].buffer, x.writes[0].buffer) for x in innermost if x.writes}
    last = {buffer: stmt for stmt, buffer in stores.items()}
    names: dict[ir.Stmt, str] = {}
    for stmt, buffer in stores.items():
        if buffer in by_buffer or isinstance(getattr(buffer, "definition", None), Compute):
            name = by_buffer.get(buffer, buffer.name)
            name = name if stmt is last[buffer] else f"{name.removesuffix('_update')}_init"
            names[stmt] = unused_name(by_span.get(id(stmt.span), name), names.values())
    return names


class _Printer(LoopPrinter):
    def __init__(self, kernel: Kernel, blocks: Mapping[ir.Stmt, str]) -> None:
        super().__init__(faults(kernel), reserved=["T", "range"])
        self._kernel, self._blocks = kernel, blocks
        self._passed = without_result(kernel.params)
        self._result = next(iter(kernel.params[len(self._passed) :]), None)

    def function(self, attrs: Mapping[str, Any]) -> Iterator[str]:
        kernel = self._kernel
        name = Names(keyword.kwlist).fresh(kernel.name)
        for thing in (*kernel.params, *kernel.scalars):
            self.name(thing)
        handles = {
            x: self._names.fresh(f"var_{self.name(x)}") for x in kernel.buffers if scalar.variables(*x.shape)
        }
        params = [f"{handles[x]}: T.handle" if x in handles else self._parameter(x) for x in self._passed]
        yield "@T.prim_func" + ("" if "global_symbol" in attrs else "(private=True)")
        arrow = f" -> {_type(self._result.dtype)}" if self._result else ""
        yield f"def {name}({', '.join(params)}){arrow}:"
        if shown := {key: value for key, value in attrs.items() if (key, value) != ("global_symbol", name)}:
            yield f"    T.func_attr({_literal(shown)})"
        yield from (
            f"    {self.name(x)} = {_type(x.dtype)}()" for x in kernel.scalars if x not in kernel.params
        )
        for buffer, handle in handles.items():
            yield f"    {self.name(buffer)} = T.match_buffer({handle}, {self._shape_and_dtype(buffer)})"
        yield from (f"    T.assume({self.expr(condition)})" for condition in kernel.assumes)
        yield from self.indented(kernel.body)

    def _parameter(self, x: Buffer | Var) -> str:
        kind = f"T.Buffer({self._shape_and_dtype(x)})" if isinstance(x, Buffer) else _type(x.dtype)
        return f"{self.name(x)}: {kind}"

    def _shape_and_dtype(self, buffer: Buffer) -> str:
        return f'({self.listed(buffer.shape)}{"," * (buffer.rank == 1)}), "{buffer.dtype}"'

    def lines(self, stmt: ir.Stmt) -> Iterator[str]:
        if stmt in self._blocks:
            yield f"with T.block({_literal(self._blocks[stmt])}):"
        yield from ("    " * (stmt in self._blocks) + line for line in super().lines(stmt))

    def statement(self, stmt: ir.Stmt) -> Iterator[str]:
        match stmt:
            case ir.Store(target, value) if target.buffer is self._result:
                yield f"return {self.expr(value)}"
            case ir.Store(target, Const(dtype) as value) if dtype in (int32, int64):
                yield f"{self.expr(target)} = {value.value}"
            case ir.Accumulate((target,)):
                yield f"{self.expr(target)} = {self.expr(stmt.results[0])}"
            case ir.Prefetch(buffer, indices):
                yield f"T.prefetch({self.expr(Load(buffer, indices))})"
            case ir.Call(name, arguments):
                passed = [
                    f"{self.name(x)}.data" if isinstance(x, Buffer) else self.expr(x) for x in arguments
                ]
                head = "T.call_packed(" if stmt.function else 'T.call_extern("void", '
                yield f"{head}{', '.join([_literal(name), *passed])})"
            case ir.For():
                yield from self._nest(stmt)
            case ir.Let(var, value, body):
                yield f"{self.name(var)}: {_type(var.dtype)} = {self.expr(value)}"
                yield from self.lines(body)
            case ir.Allocate(buffers, body):
                yield from (f"{self.name(x)} = T.alloc_buffer({self._shape_and_dtype(x)})" for x in buffers)
                yield from self.lines(body)
            case _:
                yield from super().statement(stmt)

    def _nest(self, first: ir.For) -> Iterator[str]:
        loops = [first]
        while (
            isinstance(inner := loops[-1].body, ir.For)
            and first.kind is inner.kind is LoopKind.SERIAL
            and not inner.extent.reads_memory
            and inner.extent.uses.isdisjoint(loop.var for loop in loops)
            and inner not in self._marks
        ):
            loops.append(inner)
        kind, extents = "T.grid" if loops[1:] else _LOOPS[first.kind], self.listed(x.extent for x in loops)
        if tag := _thread_tag(first):
            kind, extents = "T.thread_binding", f'{extents}, thread="{tag}"'
        yield f"for {self.listed(loop.var for loop in loops)} in {kind}({extents}):"
        yield from self.indented(loops[-1].body)

    def _node(self, e: Expr, parts: Sequence[Text]) -> Text:
        if isinstance(e, Prim):  # A number takes the type of the operand beside it.
            pair = e.args[-2:]
            if (
                len(pair) == 2
                and pair[0].dtype in (int32, int64)
                and not all(isinstance(x, Const) for x in pair)
            ):
                parts = [
                    super(_Printer, self)._node(scalar.as_expr(x.value), ()) if isinstance(x, Const) else part
                    for x, part in zip(e.args, parts, strict=True)
                ]
        listed = ", ".join(text for text, _ in parts)
        match e:
            case Const(dtype) if dtype.kind not in ("index", "bool"):
                return _constant(e), ATOM
            case Load(buffer, indices):
                shown = [
                    (self.expr(i.value), ATOM) if _is_implied(i, extent) and isinstance(i, Checked) else part
                    for i, extent, part in zip(indices, buffer.shape, parts, strict=False)
                ]
                return super()._node(e, shown)
            case scalar.Foreign(name):
                return (
                    f'T.call_pure_extern("{e.dtype}", {", ".join([_literal(name), *(x for x, _ in parts)])})',
                    ATOM,
                )
            case Checked():
                return "T." + super()._node(e, parts)[0], ATOM
            case Prim(Op.CAST | Op.BITCAST as op):
                return f'T.{"Cast" if op is Op.CAST else "reinterpret"}("{e.dtype}", {listed})', ATOM
            case Prim(Op.BROADCAST):  # TVM's `T.broadcast` makes a vector.
                (a, _), (b, _) = parts
                return f"T.if_then_else(({a}) == 1, {b}, {a})", ATOM
            case Prim(op) if op not in (*INFIX, Op.NEG, Op.NOT):
                return f"T.{_FUNCTIONS.get(op, op.value)}({listed})", ATOM
        return super()._node(e, parts)


def _thread_tag(loop: ir.For) -> str | None:
    """The innermost of the blocks, and of the threads, is x. Nested loops of one tag would be one loop."""
    has_threads = any(isinstance(x, ir.For) and x.kind is LoopKind.THREADS for x in ir.walk(loop))
    if loop.kind not in (LoopKind.PARALLEL, LoopKind.THREADS) or not has_threads:
        return None
    depth = _depth(loop.body, loop.kind)
    return (
        f"{'thread' if loop.kind is LoopKind.THREADS else 'block'}Idx.{'xyz'[depth] if depth < 3 else depth}"
    )


def _depth(stmt: ir.Stmt, kind: LoopKind) -> int:
    """How deeply loops of this kind nest in `stmt`."""
    own = isinstance(stmt, ir.For) and stmt.kind is kind
    return own + max((_depth(child, kind) for child in stmt.children), default=0)


def _is_implied(position: Expr, extent: scalar.Extent) -> bool:
    """Indexing by data checks it anyway."""
    if not isinstance(position, Checked) or position.limit is not scalar.as_expr(extent):
        return False
    return position.value.dtype is not index and as_index(position.value) is position.value


def _type(dtype: DType) -> str:
    return f"T.{int32 if dtype is index else dtype}"


def _constant(e: Const) -> str:
    if not e.dtype.is_float:
        return f'T.IntImm("{e.dtype}", {e.value})' if e.dtype in (int32, int64) else f"T.{e.dtype}({e.value})"
    digits = repr(e.value) if e.dtype is float64 else str(np.float32(e.value))
    return f"T.{e.dtype}({digits if np.isfinite(e.value) else _literal(digits)})"


def _literal(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(x)}" for key, x in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return (
        repr(value) if isinstance(value, int | float | None) else json.dumps(str(value), ensure_ascii=False)
    )
