"""How `tir.Schedule` names blocks and loops. The loop IR has no blocks: a block is the stage of a buffer."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from baton import scalar
from baton.base.errors import ScheduleError, did_you_mean
from baton.base.span import here
from baton.loops import ir
from baton.loops import schedule as engine
from baton.loops.schedule.places import find_loop
from baton.loops.schedule.sweeps import Sweep
from baton.scalar import Buffer, Load, Var
from baton.tvm.tir.expr import prim
from baton.tvm.tir.function import PrimFunc
from baton.tvm.tir.handles import BlockRV, LoopRV, name_of, var_of

ROOT = "root"
"""The block that is the whole function."""


class Blocks:
    def _open(self, function: PrimFunc) -> None:
        self._engine = engine.Schedule(function.native)
        written = [x.buffer for stmt in ir.walk(function.native.body) for x in stmt.writes]
        unnamed = {x.name: x for x in written if x not in function.blocks.values()}
        self._blocks: dict[str, Buffer] = {**unnamed, **function.blocks}
        self._initial: frozenset[str] = frozenset()
        """The blocks that `decompose_reduction` has made."""
        self._hidden: frozenset[Var] = frozenset()
        """Loops of one iteration, where TVM would have none."""

    def get_loops(self, block: BlockRV | str) -> list[LoopRV]:
        loops = [stmt.var for stmt in self._sweep(block).place.path if isinstance(stmt, ir.For)]
        return [LoopRV(var) for var in loops if var not in self._hidden]

    def get_child_blocks(self, block_or_loop: BlockRV | LoopRV | str) -> list[BlockRV]:
        if isinstance(block_or_loop, LoopRV):
            return [block for block in self._all_blocks() if block_or_loop in self.get_loops(block)]
        if name_of(block_or_loop) == ROOT:
            return self._all_blocks()
        self._buffer(block_or_loop)
        return []

    def get_producers(self, block: BlockRV | str) -> list[BlockRV]:
        return [other for other in self._all_blocks() if self._buffer(other) in self._reads(block)]

    def get_consumers(self, block: BlockRV | str) -> list[BlockRV]:
        return [other for other in self._all_blocks() if self._buffer(block) in self._reads(other)]

    def get(self, rand_var_or_sref: LoopRV | BlockRV) -> Any:
        if isinstance(rand_var_or_sref, BlockRV):
            return SimpleNamespace(name_hint=rand_var_or_sref.name)
        loop = find_loop(self._engine.kernel, var_of(rand_var_or_sref)).loop
        kind = list(ir.LoopKind).index(loop.kind)
        return SimpleNamespace(loop_var=prim(loop.var), min=prim(0), extent=prim(loop.extent), kind=kind)

    def _all_blocks(self) -> list[BlockRV]:
        """In the order in which they finish, each under its first name."""
        names = {self._buffer(name): name for name in reversed(self._blocks)}
        writes = [x.buffer for stmt in ir.walk(self._engine.kernel.body) for x in stmt.writes]
        return [BlockRV(names[x]) for x in reversed(dict.fromkeys(writes[::-1])) if x in names]

    def _buffer(self, block: Any) -> Buffer:
        if (name := name_of(block)) not in self._blocks:
            hint = did_you_mean(name, self._blocks) or f"the blocks are {', '.join(self._blocks)}"
            raise ScheduleError(f"there is no block {name!r}", span=here(), hint=hint)
        return self._engine.current(self._blocks[name])

    def _sweep(self, block: Any) -> Sweep:
        return Sweep.of(self._engine.kernel, self._buffer(block), initial=name_of(block) in self._initial)

    def _reads(self, block: Any) -> list[Buffer]:
        stmt, own = self._sweep(block).place.stmt, self._buffer(block)
        loads = [e for e in scalar.walk(*stmt.exprs[len(stmt.writes) :]) if isinstance(e, Load)]
        return list(dict.fromkeys(e.buffer for e in loads if e.buffer is not own))

    def _add_block(self, wanted: str, buffer: Buffer) -> BlockRV:
        names = (wanted.replace(".", "_") + (f"_{n}" if n else "") for n in range(len(self._blocks) + 1))
        name = next(name for name in names if name not in self._blocks)
        self._blocks[name] = Buffer(name, buffer.shape, buffer.dtype)
        self._engine.rename(buffer, self._blocks[name])
        return BlockRV(name)

    def _hide_unit_loops(self, block: Any, loop: LoopRV, keeps_them: bool) -> None:
        loops = [each.var for each in self.get_loops(block)]
        own = [] if keeps_them else loops[loops.index(loop.var) + 1 :]
        self._hidden |= {var for var in own if self._engine.extent(var) is scalar.as_expr(1)}
