"""The rules that leave only primitives with an instruction or a function of libm."""

from __future__ import annotations

from baton.backends import legalize
from baton.backends.cpu.codegen import maths
from baton.backends.cpu.target import CpuTarget
from baton.base.dtype import float32
from baton.base.rewrite import RuleSet, rule
from baton.scalar import Expr, Prim


@rule(*maths.FLOAT32)
def inline_maths(e: Prim, target: CpuTarget) -> Expr | None:
    """Replace a float32 function such as `exp` by arithmetic that vectorises."""
    return maths.FLOAT32[e.op](*e.args) if e.dtype is float32 else None


LEGALIZE = RuleSet[Expr, CpuTarget]([*legalize.RULES, inline_maths])
