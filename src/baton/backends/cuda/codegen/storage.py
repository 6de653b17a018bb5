"""Decide where each temporary lives: in registers, in shared memory, in the arena or on the device's heap.

A buffer that a block allocates is in registers if each thread writes only the row that bears its number.
Reading the row of another thread of the same warp is then a shuffle.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from baton import scalar
from baton.backends.cuda.codegen.failures import follows_data, has_checks
from baton.backends.cuda.codegen.grids import MOST_BLOCKS, Block, is_concurrent_loop
from baton.backends.cuda.target import WARP
from baton.loops import LoopKind, Stmt, ir
from baton.loops.dependence import Access, accesses
from baton.scalar import Buffer, Const, Expr, Extent, Foreign, Load, Op, Var

SHUFFLE = "shuffle"
ALIGNMENT = 128

_MOST_PRIVATE_BYTES = 4096
"""What does not fit in registers spills, and the driver reserves that much for every thread of the device."""

MOST_SCRATCH_BYTES = 1 << 30
"""The limit on a launch's scratch, unless one block needs more. Beyond it, fewer blocks take turns."""


def bytes_of(buffer: Buffer) -> Extent:
    return scalar.volume([*(scalar.maximum(n, 0) for n in buffer.shape), buffer.dtype.size])


def _fits(size: Extent, room: int) -> bool:
    return isinstance(size, int) and size <= room


def is_small(buffer: Buffer) -> bool:
    """Return whether a buffer is small enough for each thread to have its own."""
    return _fits(bytes_of(buffer), _MOST_PRIVATE_BYTES)


def with_registers(block: Block) -> tuple[Block, set[Buffer]]:
    """Move to registers the buffers that have a row for each thread, and also return the new buffers."""
    uses: dict[Buffer, list[Access]] = {buffer: [] for buffer in _allocated_by_block(block.body)}
    for access in accesses(block.body):
        uses.get(access.element.buffer, []).append(access)
    rows = {
        old: Buffer(old.name, old.shape[1:], old.dtype)
        for old, found in uses.items()
        if old.rank and all(_is_in_reach(access, block) for access in found)
    }
    rows = {old: new for old, new in rows.items() if is_small(new)}

    return replace(block, body=_with_own_rows(block.body, rows, None)), set(rows.values())


def _with_own_rows(stmt: Stmt, rows: Mapping[Buffer, Buffer], thread: Var | None) -> Stmt:
    def own_row(e: Expr) -> Expr:
        if not (isinstance(e, Load) and e.buffer in rows):
            return e
        owner, element = e.indices[0], rows[e.buffer][e.indices[1:]]
        return element if owner is thread else Foreign(SHUFFLE, (element, owner % WARP), e.dtype)

    if isinstance(stmt, ir.Allocate):
        stmt = replace(stmt, buffers=tuple([rows.get(buffer, buffer) for buffer in stmt.buffers]))
    inner = stmt.var if isinstance(stmt, ir.For) and is_concurrent_loop(stmt) else thread
    exprs = [e if rows.keys().isdisjoint(e.uses) else scalar.transform(e, own_row) for e in stmt.exprs]
    return stmt.rebuilt(tuple(exprs), tuple([_with_own_rows(child, rows, inner) for child in stmt.children]))


def _allocated_by_block(stmt: Stmt) -> Iterator[Buffer]:
    if not is_concurrent_loop(stmt):
        yield from stmt.buffers if isinstance(stmt, ir.Allocate) else ()
        for child in stmt.children:
            yield from _allocated_by_block(child)


def _is_in_reach(access: Access, block: Block) -> bool:
    loop = next((loop for loop in access.loops if loop.kind is LoopKind.THREADS), None)
    if loop is None or not isinstance(loop.extent, Const) or loop.extent.value > block.threads:
        return False
    owner, *rest = access.element.indices
    if owner is loop.var:
        return True
    # The whole warp must come to a shuffle together, and each thread offer the element that is asked for.
    inside = access.path[access.path.index(loop) + 1 :]
    is_sure = all(isinstance(stmt, ir.Block | ir.Store | ir.Accumulate) for stmt in inside) and not any(
        e.head is Op.SELECT for e in scalar.walk(*access.stmt.exprs)
    )
    if access.writes or not is_sure or loop.extent.value % WARP or any(i.uses for i in rest):
        return False
    if has_checks(loop) or follows_data(loop) or not all(map(is_small, ir.allocated(loop))):
        return False
    return block.facts.within(loop.var, loop.extent).prove((owner // WARP).eq(loop.var // WARP))


def shared_offsets(body: Stmt, registers: Collection[Buffer], room: int) -> tuple[dict[Buffer, int], int]:
    """Place as many of a block's buffers as fit in shared memory. Return their offsets and total bytes.

    Inner buffers come first, since they are the busiest. Those that are never alive together overlap.
    """
    offsets: dict[Buffer, int] = {}
    end = 0
    for child in () if is_concurrent_loop(body) else body.children:
        inner, size = shared_offsets(child, registers, room)
        offsets, end = offsets | inner, max(end, size)
    for buffer in reversed(body.buffers) if isinstance(body, ir.Allocate) else ():
        if buffer not in registers and _fits(needed := bytes_of(buffer), room - end):
            offsets[buffer], end = end, end + int(scalar.ceildiv(needed, ALIGNMENT)) * ALIGNMENT
    return offsets, end


def with_scratch(
    block: Block, placed: Collection[Buffer], scalars: Collection[Var]
) -> tuple[Block, list[Buffer]]:
    """Move to the arena what is too large for anywhere else, if the host can work out its size."""
    by_block = set(_allocated_by_block(block.body))
    sizes = {
        x: bytes_of(x) * (1 if x in by_block else block.threads)
        for x in ir.allocated(block.body)
        if x not in placed
        and (x in by_block or not is_small(x))
        and set(scalar.variables(*x.shape)) <= set(scalars)
    }
    if not sizes:
        return block, []
    room = scalar.maximum(MOST_SCRATCH_BYTES // scalar.maximum(sum(sizes.values()), 1), 1)
    is_bounded = block.facts.prove(block.count <= room)
    slot = block.number if is_bounded else Var("slot")
    count = block.count if is_bounded else scalar.minimum(block.count, room)
    threads = count * block.threads
    threads = threads if block.tasks is None else scalar.minimum(threads, block.tasks)
    scratch = _Scratch(sizes, slot * block.threads, block.threads, threads)
    block = replace(block, body=scratch.move(block.body, slot, count))
    if not is_bounded:
        facts = block.facts.assuming(slot < min(block.facts.bounds(count)[1], MOST_BLOCKS))
        block = replace(block, facts=facts, turns=(slot, room))
    return block, scratch.buffers


@dataclass(frozen=True)
class _Scratch:
    """Gives each of the `large` buffers a leading axis, with a row for each block or thread that has one."""

    large: Collection[Buffer]
    first_thread: Expr
    threads_per_block: int
    threads: Expr
    buffers: list[Buffer] = field(default_factory=list)

    def move(self, stmt: Stmt, owner: Expr, owners: Expr) -> Stmt:
        if isinstance(stmt, ir.For) and is_concurrent_loop(stmt):
            owner, owners = self.first_thread + stmt.var % self.threads_per_block, self.threads
        stmt = stmt.rebuilt(stmt.exprs, tuple([self.move(child, owner, owners) for child in stmt.children]))
        if not isinstance(stmt, ir.Allocate) or not any(x in self.large for x in stmt.buffers):
            return stmt
        moved = {
            old: Buffer(old.name, [owners, *(scalar.maximum(n, 0) for n in old.shape)], old.dtype)
            for old in stmt.buffers
            if old in self.large
        }
        self.buffers.extend(moved.values())
        body = ir.replace_buffers(stmt.body, moved, lambda _, indices: (owner, *indices))
        return replace(stmt, buffers=tuple([x for x in stmt.buffers if x not in moved])).rebuilt((), (body,))
