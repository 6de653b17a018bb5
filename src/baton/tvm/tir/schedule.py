"""`tir.Schedule`: TVM's names for the primitives of Baton's engine."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar

from baton import scalar
from baton.base.display import Displayed
from baton.base.errors import ScheduleError
from baton.base.span import here
from baton.loops import ir
from baton.loops.schedule.places import find_loop
from baton.scalar import Buffer, Var
from baton.tvm.importing import refusing
from baton.tvm.tir.blocks import ROOT, Blocks
from baton.tvm.tir.function import Block, PrimFunc
from baton.tvm.tir.handles import BlockRV, LoopRV, Trace, name_of, var_of
from baton.tvm.tir.hints import require_only_hints
from baton.tvm.tir.marks import mark, refuse_tensorize

_P = ParamSpec("_P")
_R = TypeVar("_R")


def _primitive(method: Callable[Concatenate[Schedule, _P], _R]) -> Callable[Concatenate[Schedule, _P], _R]:
    """It may take several of the engine's steps, but happens in full or not at all."""

    @functools.wraps(method)
    def call(self: Schedule, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        before = self._engine.copy()
        try:
            result = method(self, *args, **kwargs)
        except ScheduleError as refusal:
            self._engine = before
            refusal.locate(here())
            raise
        self.trace = self.trace.after(method.__name__, args, kwargs, result)
        return result

    return call


class Schedule(Blocks, Displayed):
    def __init__(
        self,
        mod: Any,
        *,
        seed: int | None = None,
        debug_mask: str | int = "none",
        error_render_level: str = "detail",
        enable_check: bool = True,
    ) -> None:
        """Nothing is sampled, and every step is checked, so the options change nothing."""
        from baton.tvm.ir.module import IRModule  # `tvm.ir` is built on this package.

        self._module = IRModule({"main": mod}) if isinstance(mod, PrimFunc) else mod
        if not getattr(self._module, "prim_funcs", None):
            raise ScheduleError(f"expected a PrimFunc, or an IRModule that has one, not {mod!r}", span=here())
        self._module, self.trace = self._module.clone(), Trace([])
        self._start("main" if "main" in self._module.prim_funcs else next(iter(self._module.prim_funcs)))

    def _start(self, name: str) -> None:
        self._name = name
        self._open(self._module[name])
        self._threads: dict[Var, str] = {}

    def work_on(self, func_name: str) -> None:
        if func_name != self._name:
            if func_name not in self._module.prim_funcs:
                raise ScheduleError(f"the module has no PrimFunc {func_name!r}", span=here())
            self._module = self.mod
            self._start(func_name)

    @property
    def mod(self) -> Any:
        """With what TVM leaves for lowering: totals start in their own loops, and temporaries shrink."""
        done, module = self._engine.copy(), self._module.clone()
        if done.trace or self._threads:
            for loop, tag in self._threads.items():
                mark(done, loop, tag)
            for finish in (done.initialize_at, done.shrink):
                for buffer in dict.fromkeys(block.buffer for block in self._blocks.values()):
                    with suppress(ScheduleError):
                        finish(buffer)
        blocks = {name: replace(x, buffer=done.current(x.buffer)) for name, x in self._blocks.items()}
        module[self._name] = PrimFunc.over(done.kernel, module[self._name].attrs, blocks)
        return module

    def copy(self) -> Schedule:
        other = copy.copy(self)
        other._engine, other._blocks, other._threads = (
            self._engine.copy(),
            dict(self._blocks),
            dict(self._threads),
        )
        return other

    def script(self, **options: object) -> str:
        return str(self.mod.script())

    def __repr__(self) -> str:
        return f"<tir.Schedule of {self._name}, {len(self.trace.insts)} steps>"

    def __getattr__(self, name: str) -> Any:
        return refusing(__name__)(name)

    def get_block(self, name: str, func_name: str | None = None) -> BlockRV:
        self.work_on(func_name or self._name)
        if name != ROOT:
            self._buffer(name)
        return BlockRV(name)

    @_primitive
    def split(
        self,
        loop: LoopRV,
        factors: Sequence[Any],
        preserve_unit_iters: bool = True,
        disable_predication: bool = False,
    ) -> list[LoopRV]:
        var, known = var_of(loop), [n for n in factors if n is not None]
        if len(factors) - len(known) > 1 or not all(hasattr(n, "__index__") and int(n) > 0 for n in known):
            raise ScheduleError(
                f"split: the factors must be positive integers and at most one None: {factors}"
            )
        sizes, extent = [None if n is None else int(n) for n in factors], self._engine.extent(var)
        if None not in sizes and not scalar.Facts().prove(extent <= math.prod(map(int, known))):
            raise ScheduleError(f"split: the factors {sizes} do not cover the {extent} iterations of {var}")
        free, outer, inner = sizes.index(None) if None in sizes else 0, [], list[Var]()
        for factor in reversed(sizes[free + 1 :]):
            var, made = self._engine.split(var, factor)
            inner.insert(0, made)
        for parts in sizes[:free]:
            made, var = self._engine.split(var, parts=parts)
            outer.append(made)
        return self._succeed(loop.var, [*outer, var, *inner])

    @_primitive
    def fuse(self, *loops: LoopRV, preserve_unit_iters: bool = True) -> LoopRV:
        given = list(map(var_of, loops))
        path = find_loop(self._engine.kernel, given[-1]).path if given else ()
        around = [stmt.var for stmt in path if isinstance(stmt, ir.For)]
        spanned = around[around.index(given[0]) :] if given and given[0] in around else []
        is_adjacent = [var for var in spanned if var not in self._hidden] == given
        fused = self._engine.fuse(*(spanned if is_adjacent else given))
        return self._succeed(given[0], [fused])[0]

    @_primitive
    def reorder(self, *ordered_loops: LoopRV) -> None:
        self._engine.reorder(*map(var_of, ordered_loops))

    @_primitive
    def add_unit_loop(self, block_or_loop: BlockRV) -> LoopRV:
        return LoopRV(self._engine.add_unit_loop(self._buffer(block_or_loop)))

    @_primitive
    def parallel(self, loop: LoopRV) -> None:
        mark(self._engine, var_of(loop), "parallel")

    @_primitive
    def vectorize(self, loop: LoopRV) -> None:
        mark(self._engine, var_of(loop), "vectorize")

    @_primitive
    def unroll(self, loop: LoopRV) -> None:
        mark(self._engine, var_of(loop), "unroll")

    @_primitive
    def bind(self, loop: LoopRV, thread_axis: str) -> None:
        self._threads[find_loop(self._engine.kernel, var_of(loop)).loop.var] = thread_axis

    @_primitive
    def compute_at(
        self, block: Any, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        self._engine.compute_at(self._buffer(block), var_of(loop))
        self._hide_unit_loops(block, loop, preserve_unit_loops)

    @_primitive
    def reverse_compute_at(
        self, block: Any, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        self._engine.consume_at(self._buffer(block), var_of(loop))
        self._hide_unit_loops(block, loop, preserve_unit_loops)

    @_primitive
    def compute_inline(self, block: Any) -> None:
        self._engine.inline(self._buffer(block))
        del self._blocks[name_of(block)]

    @_primitive
    def reverse_compute_inline(self, block: Any) -> None:
        self._engine.absorb(self._buffer(block))
        del self._blocks[name_of(block)]

    @_primitive
    def cache_read(
        self,
        block: Any,
        read_buffer_index: int,
        storage_scope: str,
        consumer_blocks: Sequence[Any] | None = None,
    ) -> BlockRV:
        source = _pick(self._reads(block), read_buffer_index, f"cache_read: {name_of(block)} reads")
        cache = self._engine.cache_read(source, list(map(self._buffer, consumer_blocks or [block])))
        return self._add_block(f"{source.name}_{storage_scope}", cache)

    @_primitive
    def cache_write(
        self, block: Any, write_buffer_index: int, storage_scope: str, consumer_blocks: object = None
    ) -> BlockRV:
        buffer = _pick([self._buffer(block)], write_buffer_index, f"cache_write: {name_of(block)} writes")
        same = [name for name in self._blocks if self._buffer(name) is buffer]
        copying = self._add_block(f"{buffer.name}_{storage_scope}", self._engine.cache_write(buffer))
        # The old block goes on computing, now into the cache, and the new one copies.
        self._blocks.update(
            {name: replace(self._blocks[name], buffer=self._buffer(copying)) for name in same}
        )
        self._blocks[copying.name] = Block(buffer)
        return copying

    @_primitive
    def decompose_reduction(self, block: Any, loop: LoopRV) -> BlockRV:
        self._engine.initialize_at(self._buffer(block), var_of(loop))
        name, whole = name_of(block), self._block(block)
        self._blocks.update({f"{name}_init": replace(whole, is_initial=True), f"{name}_update": whole})
        return BlockRV(f"{name}_init")

    @_primitive
    def rfactor(self, loop: LoopRV, factor_axis: int) -> BlockRV:
        partial = self._engine.rfactor(var_of(loop), int(factor_axis))
        return self._add_block(partial.name.removesuffix("_partial") + "_rf", partial)

    @_primitive
    def annotate(self, block_or_loop: Any, ann_key: str, ann_val: Any = None) -> None:
        require_only_hints([ann_key])

    @_primitive
    def unannotate(self, block_or_loop: Any, ann_key: str) -> None:
        """No annotation is kept, so there is none to remove."""

    @_primitive
    def set_scope(self, block: Any, buffer_index: Any, storage_scope: str) -> None:
        self._buffer(block)

    @_primitive
    def storage_align(self, block: Any, buffer_index: Any, axis: int, factor: int, offset: int) -> None:
        self._buffer(block)

    tensorize = refuse_tensorize


def _pick(buffers: Sequence[Buffer], which: Any, context: str) -> Buffer:
    for position, buffer in enumerate(buffers):
        if which in (position, buffer.name):
            return buffer
    raise ScheduleError(f"{context} {', '.join(x.name for x in buffers) or 'nothing'}; there is no {which!r}")
