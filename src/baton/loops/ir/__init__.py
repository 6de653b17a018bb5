"""The loop IR: statements over buffers.

There are no vector types. A `VECTORIZED` loop says that its iterations run as the lanes of one vector,
so templates, epilogues, the verifier and the evaluator all speak of single elements.

Nor has a GPU a meaning of its own. A parallel loop that contains `THREADS` loops is a grid of blocks. Each of
those loops ends before the next statement begins, and what a block allocates outside them, its threads share.
"""

from baton.loops.ir.nodes import (
    NOTHING,
    Accumulate,
    Allocate,
    Assert,
    Barrier,
    Block,
    Call,
    For,
    If,
    Intrinsic,
    Kernel,
    Let,
    LoopKind,
    Prefetch,
    Stmt,
    Store,
    While,
    sequence,
)
from baton.loops.ir.queries import allocated, calls, free, read, walk, written
from baton.loops.ir.substitution import map_exprs, replace_buffers, substitute

__all__ = [
    "NOTHING",
    "Accumulate",
    "Allocate",
    "Assert",
    "Barrier",
    "Block",
    "Call",
    "For",
    "If",
    "Intrinsic",
    "Kernel",
    "Let",
    "LoopKind",
    "Prefetch",
    "Stmt",
    "Store",
    "While",
    "allocated",
    "calls",
    "free",
    "map_exprs",
    "read",
    "replace_buffers",
    "sequence",
    "substitute",
    "walk",
    "written",
]
