"""`tir.ir_builder`, over Baton's builder."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from baton import scalar
from baton.base.dtype import dtype_of
from baton.base.errors import ShapeError
from baton.base.span import here
from baton.loops import Builder, LoopKind, ir
from baton.loops.gpu_program import GpuProgram
from baton.tvm.runtime.ndarray import dtype_name
from baton.tvm.tir.buffer import Buffer
from baton.tvm.tir.expr import as_prim, native, native_condition, native_shape, prim
from baton.tvm.tir.hints import require_only_hints
from baton.tvm.tir.op import likely
from baton.tvm.tir.stmt import Stmt, native_stmt

_KINDS = {"serial": LoopKind.SERIAL, **{kind.value: kind for kind in LoopKind if kind is not LoopKind.SERIAL}}


class BufferVar:
    def __init__(self, builder: IRBuilder, buffer: Buffer) -> None:
        self._builder, self._buffer, self.dtype = builder, buffer, buffer.dtype

    def asobject(self) -> Buffer:
        return self._buffer

    def __getitem__(self, index: Any) -> Any:
        return self._buffer[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        is_literal = type(value) in (int, float, bool) and (type(value) is not float or "float" in self.dtype)
        if (
            not is_literal
            and (given := as_prim(value)).dtype != self.dtype
            and given.expr.dtype.kind != "index"
        ):
            raise ShapeError(
                f"cannot store a {given.dtype} in {self._buffer}", span=here(), hint="cast it first"
            )
        self._builder.emit(self._buffer.vstore(index, value))

    __iter__ = None  # Or Python would iterate by indexing, for ever.


class IRBuilder:
    def __init__(self) -> None:
        self._builder = Builder()
        self._threads = [ExitStack()]
        """For each open scope, the loops of its `thread_extent`s, which last until it closes."""
        self._bound: set[scalar.Var] = set()
        self._gpu = GpuProgram()

    def get(self) -> Stmt:
        self._threads[0].close()
        return Stmt(self._gpu.lowered(self._builder.finish()))

    def emit(self, stmt: Any) -> None:
        self._builder.emit(native_stmt(stmt))

    @contextmanager
    def _scope(self, opened: AbstractContextManager[Any]) -> Iterator[Any]:
        with opened as given, ExitStack() as threads:
            self._threads.append(threads)
            try:
                yield given
            finally:
                self._threads.pop()

    @contextmanager
    def for_range(
        self,
        begin: Any,
        end: Any,
        name: str = "i",
        dtype: Any = None,
        kind: str = "serial",
        for_type: str = "",
    ) -> Iterator[Any]:
        if (kind := for_type or kind) not in _KINDS:
            raise ShapeError(
                f"there is no kind of loop {kind!r}", span=here(), hint=f"use {', '.join(_KINDS)}"
            )
        first = self.let(f"{name}_begin", begin) if as_prim(begin).expr.reads_memory else as_prim(begin)
        extent = (as_prim(end) - first).expr
        with self._scope(self._builder.loop(extent, name, _KINDS[kind])) as counter:
            position = prim(counter, as_prim(end)) + first
            yield position.astype(dtype) if dtype else position

    def if_scope(self, cond: Any) -> AbstractContextManager[None]:
        return self._scope(self._builder.when(native_condition(cond)))

    def else_scope(self) -> AbstractContextManager[None]:
        return self._scope(self._builder.otherwise())

    def while_loop(self, condition: Any) -> AbstractContextManager[None]:
        return self._scope(self._builder.repeat_while(native_condition(condition)))

    def new_scope(self) -> AbstractContextManager[None]:
        return self._scope(self._builder.scope())

    def scope_attr(self, node: Any, attr_key: str, value: Any) -> None:
        """A thread's extent is a loop to the end of the scope. Any other attribute is a hint."""
        require_only_hints([attr_key])
        if attr_key in ("thread_extent", "virtual_thread") and (thread := native(node)) not in self._bound:
            threads, counter = self._threads[-1], scalar.Var(thread.name)
            self._bound.add(thread)
            self._gpu.tags[counter] = getattr(node, "thread_tag", "") or "vthread"
            threads.callback(self._bound.discard, thread)
            threads.enter_context(self._builder.loop(native(value), counter))
            threads.enter_context(self._builder.scope(lambda body: ir.substitute(body, {thread: counter})))

    def let(self, var_name: str, value: Any) -> Any:
        return prim(self._builder.let(var_name, as_prim(value).expr), as_prim(value))

    def allocate(
        self, dtype: Any, shape: Any, name: str = "buf", axis_separators: Any = None, scope: str = ""
    ) -> Any:
        made = self._builder.allocate(name, native_shape(shape), dtype_of(dtype_name(dtype)))
        self._gpu.set_scope(made, scope)
        return BufferVar(self, Buffer(made))

    def buffer_ptr(self, buf: Any) -> BufferVar:
        if not isinstance(buffer := getattr(buf, "buffer", buf), Buffer):
            raise ShapeError(f"expected a buffer, not {buf!r}", span=here())
        return BufferVar(self, buffer)

    def likely(self, expr: Any) -> Any:
        return likely(expr)


create = IRBuilder
