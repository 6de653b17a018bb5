"""The CUDA source of a whole program, and its compilation to cubins."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from baton import scalar
from baton.backends import legalize
from baton.backends.cuda.codegen import nvrtc, storage
from baton.backends.cuda.codegen.barriers import with_barriers
from baton.backends.cuda.codegen.grids import Block, split_into_grids
from baton.backends.cuda.codegen.statements import INTRINSICS, function_text
from baton.backends.cuda.target import CudaTarget
from baton.backends.lowering import Instructions, flat, flattened, guarded, lower
from baton.backends.written import Fault, Grid, Written
from baton.base.errors import VerifyError
from baton.base.names import Names
from baton.base.rewrite import RuleSet
from baton.loops import Kernel, Stmt, ir
from baton.loops.verify import verify_launches
from baton.runtime.program import DeviceCode
from baton.scalar import Buffer, Expr, Var

_LEGALIZE = RuleSet[Expr, CudaTarget](legalize.RULES)
_HEADER = '#include "baton.cuh"'

_STATIC_SHARED_BYTES = 128
"""For baton.cuh's own use."""

_BATCH = 12_000
"""Characters. Starting NVRTC costs more than compiling a small function, so those go together."""


class CudaModule:
    def __init__(self, target: CudaTarget) -> None:
        self.target = target
        self.functions: dict[str, str] = {}
        self._names = Names()

    def write_kernel(self, kernel: Kernel, thorough: bool) -> Written:
        verify_launches(kernel)
        kernel = guarded(kernel, thorough)
        symbol, faults = self._names.fresh(kernel.name), list[Fault]()
        blocks, scratch = split_into_grids(replace(kernel, body=_without_meanings(kernel.body)))
        placed = []
        for block in blocks:
            block, registers = storage.with_registers(block)
            shared, _ = storage.shared_offsets(block.body, registers, self._room)
            block, own = storage.with_scratch(block, {*registers, *shared}, kernel.scalars)
            placed.append((block, registers))
            scratch += own
        params: list[Buffer | Var] = [*kernel.buffers, *scratch, *kernel.scalars]
        grids = [
            self._write_function(f"{symbol}_launch{number}", params, block, registers, faults)
            for number, (block, registers) in enumerate(placed)
        ]
        return Written(symbol, faults, list(map(storage.bytes_of, scratch)), grids)

    @property
    def _room(self) -> int:
        return self.target.shared_bytes - _STATIC_SHARED_BYTES

    def _write_function(
        self, name: str, params: list[Buffer | Var], block: Block, registers: set[Buffer], faults: list[Fault]
    ) -> Grid:
        new = {old: flat(old) for old in (*params, *ir.allocated(block.body)) if isinstance(old, Buffer)}
        instructions = Instructions(lambda e: _LEGALIZE.rewrite(e, self.target))
        body = lower(flattened(block.body, new), block.facts, instructions)
        registers = {new[buffer] for buffer in registers}
        shared, shared_bytes = storage.shared_offsets(body, registers, self._room)
        _check_fragments(body, shared, self._room)

        def overlap(a: Buffer, b: Buffer) -> bool:
            if a not in shared or b not in shared:
                return a is b and a not in registers
            first, second = sorted((a, b), key=shared.__getitem__)
            return shared[second] < shared[first] + int(storage.bytes_of(first))

        # Any earlier, lowering would copy the sum that is a block's number into every address.
        block = replace(block, body=body).taking_turns()
        block, used = replace(block, body=with_barriers(block.body, overlap)), set(ir.free(block.body))
        taken = {position: y for position, x in enumerate(params) if (y := new.get(x, x)) in used}  # type: ignore[arg-type]
        self.functions[name] = function_text(name, list(taken.values()), block, shared, registers, faults)
        return Grid(name, scalar.as_expr(block.count), block.threads, shared_bytes, list(taken))

    def __str__(self) -> str:
        return self._source(list(self.functions))

    def _source(self, names: list[str]) -> str:
        return "\n\n".join([_HEADER, *(self.functions[name] for name in names)]) + "\n"

    def _batches(self) -> Iterator[list[str]]:
        batch: list[str] = []
        for name, text in self.functions.items():
            batch.append(name)
            if "barrier<" in text or sum(len(self.functions[each]) for each in batch) > _BATCH:
                yield batch
                batch = []
        yield from [batch] if batch else []

    def device_code(self) -> DeviceCode:
        batches = list(self._batches())
        cubins = nvrtc.compile_all(list(map(self._source, batches)), self.target.architecture)
        modules, sizes = tuple(map(tuple, batches)), tuple(map(len, cubins))
        return DeviceCode(self.target.architecture, str(self), modules, sizes, b"".join(cubins))


def _without_meanings(stmt: Stmt) -> Stmt:
    if isinstance(stmt, ir.Intrinsic):
        return replace(stmt, body=ir.NOTHING) if stmt.name in INTRINSICS else _without_meanings(stmt.body)
    return stmt.rebuilt(stmt.exprs, tuple(map(_without_meanings, stmt.children)))


def _check_fragments(body: Stmt, shared: dict[Buffer, int], room: int) -> None:
    for stmt in ir.walk(body):
        if (
            isinstance(stmt, ir.Intrinsic)
            and stmt.name == "load_fragment"
            and (tile := stmt.operands[1].buffer) not in shared
        ):
            problem = f"{tile} must be in shared memory, of which a block has only {room} bytes"
            raise VerifyError(problem, span=stmt.span)
