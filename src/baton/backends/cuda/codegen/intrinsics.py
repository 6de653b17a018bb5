"""The intrinsics that baton.cuh has functions for, and what those need of their operands' memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from baton.base.errors import VerifyError
from baton.loops import Stmt, ir
from baton.scalar import Buffer

SWIZZLE_BYTES = 1024
"""The pattern of a swizzled tile repeats after eight rows of 128 bytes."""

_FRAGMENT_LOADS = ("load_fragment", "load_transposed_fragment")
_TILE_PRODUCTS = ("multiply_tiles_f16", "multiply_tiles_bf16")
_FUNCTIONS = (
    *_FRAGMENT_LOADS,
    *_TILE_PRODUCTS,
    *("multiply_f16", "multiply_bf16", "multiply_tf32"),
    *("begin_products", "commit_products", "await_products"),
    "quick_exp",
)
"""Each takes the address of each operand. An intrinsic's name may end in the arguments of a C++ template."""


def _function_of(stmt: ir.Intrinsic) -> str:
    return stmt.name.partition("<")[0]


def without_meanings(stmt: Stmt) -> Stmt:
    """Empty the intrinsics that have a function, and replace the others by what they mean."""
    if not isinstance(stmt, ir.Intrinsic):
        return stmt.rebuilt(stmt.exprs, tuple(map(without_meanings, stmt.children)))
    return replace(stmt, body=ir.NOTHING) if _function_of(stmt) in _FUNCTIONS else without_meanings(stmt.body)


def _tiles(body: Stmt, functions: tuple[str, ...]) -> Iterator[tuple[Buffer, Stmt]]:
    for stmt in ir.walk(body):
        if isinstance(stmt, ir.Intrinsic) and _function_of(stmt) in functions:
            yield from ((operand.buffer, stmt) for operand in stmt.operands[1:])


def swizzled_tiles(body: Stmt) -> set[Buffer]:
    """Return the buffers that warpgroups multiply, which the hardware expects in an order of its own."""
    return {tile for tile, _ in _tiles(body, _TILE_PRODUCTS)}


def check_tiles(body: Stmt, shared: Mapping[Buffer, int], room: int) -> None:
    """Refuse a tile that is not where its instruction can read it. `shared` has each buffer's offset."""
    for tile, stmt in _tiles(body, _FRAGMENT_LOADS + _TILE_PRODUCTS):
        if tile not in shared:
            problem = f"{tile} must be in shared memory, of which a block has only {room} bytes"
            raise VerifyError(problem, span=stmt.span)
    for tile, stmt in _tiles(body, _TILE_PRODUCTS):
        if shared[tile] % SWIZZLE_BYTES:
            raise VerifyError(f"{tile} must start at a multiple of {SWIZZLE_BYTES} bytes", span=stmt.span)
