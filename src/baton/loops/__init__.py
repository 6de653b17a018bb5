"""The loop IR, with its builder, printer, verifier and evaluator. `loops.schedule` transforms it."""

from baton.loops.builder import Builder
from baton.loops.evaluate import run
from baton.loops.ir import Kernel, LoopKind, Stmt
from baton.loops.verify import verify

__all__ = ["Builder", "Kernel", "LoopKind", "Stmt", "run", "verify"]
