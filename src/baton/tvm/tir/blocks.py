"""How `tir.Schedule` names blocks and loops. The loop IR has no blocks: a block is the stage of a buffer."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from baton import scalar
from baton.base.errors import ScheduleError, did_you_mean
from baton.base.span import here
from baton.loops import ir
from baton.loops import schedule as engine
from baton.loops.schedule.places import Place, find, find_loop
from baton.loops.schedule.sweeps import Sweep
from baton.scalar import Buffer, Load, Var
from baton.tvm.tir.expr import prim
from baton.tvm.tir.function import Block, PrimFunc
from baton.tvm.tir.handles import BlockRV, LoopRV, name_of, var_of

ROOT = "root"
"""The block that is the whole function."""


def unused_name(wanted: str, taken: Collection[str]) -> str:
    names = (f"{wanted}_{number}" if number else wanted for number in itertools.count())
    return next(name for name in names if name not in taken)


class Blocks:
    def _open(self, function: PrimFunc) -> None:
        self._engine = engine.Schedule(function.native)
        kernel, named = function.native, [block.buffer for block in function.blocks.values()]
        hidden = kernel.params[len(function.params) :]
        written = [x.buffer for stmt in ir.walk(kernel.body) for x in stmt.writes]
        unnamed = {x.name: Block(x) for x in written if x not in named and x not in hidden}
        self._blocks: dict[str, Block] = {**unnamed, **function.blocks}
        self._hidden: frozenset[Var] = frozenset()
        """Loops of one iteration, where TVM would have none."""

    def get_loops(self, block: BlockRV | str) -> list[LoopRV]:
        """Return the loops round the block, outermost first, as far as the block that encloses it."""
        if name_of(block) == ROOT:
            return []
        parent = self._block(block).parent
        beyond = self._hidden.union(self._loops_around(parent) if parent else ())
        return [LoopRV(var) for var in self._loops_around(block) if var not in beyond]

    def get_child_blocks(self, block_or_loop: BlockRV | LoopRV | str) -> list[BlockRV]:
        if isinstance(block_or_loop, LoopRV):
            return [block for block in self._all_blocks() if block_or_loop in self.get_loops(block)]
        if (name := name_of(block_or_loop)) != ROOT:
            self._block(name)
        return [block for block in self._all_blocks() if (self._block(block).parent or ROOT) == name]

    def get_producers(self, block: BlockRV | str) -> list[BlockRV]:
        earlier = self._siblings(block, after=False)
        return [other for other in earlier if not self._writes(other).isdisjoint(self._reads(block))]

    def get_consumers(self, block: BlockRV | str) -> list[BlockRV]:
        later = self._siblings(block, after=True)
        return [other for other in later if not self._writes(block).isdisjoint(self._reads(other))]

    def get(self, rand_var_or_sref: LoopRV | BlockRV) -> Any:
        if isinstance(rand_var_or_sref, BlockRV):
            return SimpleNamespace(name_hint=rand_var_or_sref.name)
        loop = find_loop(self._engine.kernel, var_of(rand_var_or_sref)).loop
        kind = list(ir.LoopKind).index(loop.kind)
        return SimpleNamespace(loop_var=prim(loop.var), min=prim(0), extent=prim(loop.extent), kind=kind)

    def _all_blocks(self) -> list[BlockRV]:
        """In the order in which they finish, each under its first name."""
        written = {x.buffer for stmt in ir.walk(self._engine.kernel.body) for x in stmt.writes}
        present = [name for name in reversed(self._blocks) if self._buffer(name) in written]
        names = {(self._position(name), self._blocks[name].parent or ""): name for name in present}
        return [BlockRV(names[key]) for key in sorted(names)]

    def _siblings(self, block: Any, after: bool) -> list[BlockRV]:
        """The blocks of the same parent that come after it, or else before it."""
        others, own = self.get_child_blocks(self._block(block).parent or ROOT), self._position(block)
        return [x for x in others if (self._position(x) > own if after else self._position(x) < own)]

    def _block(self, block: Any) -> Block:
        if (name := name_of(block)) not in self._blocks:
            hint = did_you_mean(name, self._blocks) or f"the blocks are {', '.join(self._blocks)}"
            raise ScheduleError(f"there is no block {name!r}", span=here(), hint=hint)
        return self._blocks[name]

    def _buffer(self, block: Any) -> Buffer:
        return self._engine.current(self._block(block).buffer)

    def _place(self, block: Any) -> Place:
        """Where the block's last store is."""
        found, buffer, kernel = self._block(block), self._buffer(block), self._engine.kernel
        stores = find(
            kernel, lambda x: x.span is found.written_at and any(y.buffer is buffer for y in x.writes)
        )
        if found.written_at and stores and not found.is_initial:
            return stores[-1]
        return Sweep.of(kernel, buffer, initial=found.is_initial).place

    def _position(self, block: Any) -> int:
        return list(ir.walk(self._engine.kernel.body)).index(self._place(block).stmt)

    def _loops_around(self, block: Any) -> list[Var]:
        loops = [stmt.var for stmt in self._place(block).path if isinstance(stmt, ir.For)]
        return list(itertools.takewhile(lambda var: var not in self._block(block).inner_loops, loops))

    def _statements(self, block: Any) -> list[ir.Stmt]:
        """The last store of the block, and those of the blocks inside it."""
        inside = [x for child in self.get_child_blocks(block) for x in self._statements(child)]
        return [*inside, self._place(block).stmt]

    def _writes(self, block: Any) -> set[Buffer]:
        return {target.buffer for stmt in self._statements(block) for target in stmt.writes}

    def _reads(self, block: Any) -> list[Buffer]:
        values = [e for stmt in self._statements(block) for e in stmt.exprs[len(stmt.writes) :]]
        loads, own = [e for e in scalar.walk(*values) if isinstance(e, Load)], self._buffer(block)
        return list(dict.fromkeys(e.buffer for e in loads if e.buffer is not own))

    def _add_block(self, wanted: str, buffer: Buffer) -> BlockRV:
        name = unused_name(wanted.replace(".", "_"), self._blocks)
        self._blocks[name] = Block(Buffer(name, buffer.shape, buffer.dtype))
        self._engine.rename(buffer, self._blocks[name].buffer)
        return BlockRV(name)

    def _succeed(self, old: Var, new: Sequence[Var]) -> list[LoopRV]:
        """Record that the `new` loops are inside the blocks that `old` was in."""
        for name, block in self._blocks.items():
            if old in block.inner_loops:
                self._blocks[name] = replace(block, inner_loops=block.inner_loops.union(new))
        return list(map(LoopRV, new))

    def _hide_unit_loops(self, block: Any, loop: LoopRV, keeps_them: bool) -> None:
        loops = [each.var for each in self.get_loops(block)]
        own = [] if keeps_them else loops[loops.index(loop.var) + 1 :]
        self._hidden |= {var for var in own if self._engine.extent(var) is scalar.as_expr(1)}
