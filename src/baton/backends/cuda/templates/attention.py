"""Attention as one kernel. A block takes some rows of one head from the queries to the result.

It holds those rows' scores whole, so any work on rows will do in place of the softmax. They are in shared
memory where the keys are known to be few enough, and otherwise in the arena. The usual case, a softmax on
16-bit floats, is left to `online_attention`.
"""

from __future__ import annotations

from baton import scalar
from baton.backends.attention import Attention
from baton.backends.cuda.plans import PADDING_BYTES, Plan
from baton.backends.cuda.target import CudaTarget
from baton.backends.cuda.templates.elements import ThreadBuilder, lanes_for
from baton.backends.cuda.templates.online_attention import online_attention
from baton.backends.cuda.templates.thread_groups import ThreadGroup, through_rows
from baton.backends.cuda.templates.tiles import Arithmetic, Operand, Product, tile, unwidened
from baton.backends.groups import Group
from baton.base.dtype import bfloat16, float16, float32
from baton.loops import LoopKind, Stmt
from baton.scalar import Expr, Load, Var

_PLAN = Plan(rows=32, columns=64, depth=128, stages=2)
_NARROW = (float16, bfloat16)

_PADDING = 4
"""The gap after each row of scores, so that the thread groups of one warp read different banks."""


def attention(group: Group, target: CudaTarget, precision: str | None) -> Stmt:
    """A block takes some rows of one head from the queries to the result, with their scores."""
    b, parts = ThreadBuilder(), Attention(group)
    dtype, height, given = group.outputs[0].dtype, _PLAN.rows, group.tensors[parts.scores]
    scoring, how = _arithmetic(parts, precision, target)
    # The online softmax rounds its weights to the operands' type, as PyTorch's kernels do.
    if scoring.uses_tensor_cores and (online := online_attention(parts, scoring.operand, target)):
        return online
    with (
        b.when(scalar.all_of(n > 0 for n in parts.weighted_values.shape)),
        b.grid([*parts.heads, scalar.ceildiv(parts.rows, height)], kind=LoopKind.PARALLEL) as (*head, band),
    ):
        first, length = band * height, scalar.ceildiv(parts.keys, 8) * 8
        scores = b.allocate("scores", [height, length + _PADDING], parts.scores.dtype)
        weights = b.allocate("weights", [height, length + PADDING_BYTES // how.operand.size], how.operand)
        query, key = (parts.reader(parts.scores, side, head) for side in (0, 1))
        value = parts.reader(parts.weighted_values, 1, head)

        multiplier = scoring.multiplier(b, _PLAN)
        job = Product(
            Operand(lambda i, k: unwidened(query(i, k[0])), parts.rows, [parts.depth]),
            Operand(lambda j, k: unwidened(key(k[0], j)), parts.keys, [parts.depth]),
            finish=lambda i, j, accumulator: b.store(scores[i - first, j], accumulator.cast(scores.dtype)),
            lanes=min(lanes_for(parts.keys, scores.dtype.size), _PADDING),
        )
        with b.loop(scalar.ceildiv(parts.keys, _PLAN.columns), "tile") as number:
            tile(b, job, multiplier, _PLAN, (first, number * _PLAN.columns))

        multiplier = how.multiplier(b, _PLAN)
        thread_group, j = (
            ThreadGroup(Var("thread"), multiplier.threads, multiplier.threads // height),
            Var("key"),
        )
        point = [*parts.head_of(head, parts.weighted_values.args[0].shape), first + thread_group.number, j]

        def from_scores(e: Expr) -> Expr:
            return (
                scores[thread_group.number, e.indices[-1]] if isinstance(e, Load) and e.buffer is given else e
            )

        weight = scalar.transform(
            group.element(parts.weighted_values.args[0], [given]).at(point), from_scores
        )
        with b.scope():
            store = weights[thread_group.number, j], weight.cast(how.operand), {j: parts.keys}
            through_rows(b, thread_group, first + thread_group.number < parts.rows, [store])

        job = Product(
            Operand(lambda i, k: weights[i - first, k[0]], parts.rows, [parts.keys]),
            Operand(lambda j, k: value(k[0], j), parts.features, [parts.keys]),
            finish=lambda i, j, accumulator: parts.store(b, head, i, j, accumulator),
            lanes=min(lanes_for(parts.features, dtype.size), multiplier.grid[1]),
        )
        with b.loop(scalar.ceildiv(parts.features, _PLAN.columns), "tile") as number:
            tile(b, job, multiplier, _PLAN, (first, number * _PLAN.columns))
    return b.finish()


def _arithmetic(parts: Attention, precision: str | None, target: CudaTarget) -> tuple[Arithmetic, Arithmetic]:
    """Choose the arithmetic of the scores, and that of the product with the values.

    PyTorch's attention on 16-bit floats widens them and rounds its result. Their products are as exact on
    tensor cores, and tf32 rounds the weights no more than the result is rounded, and cannot overflow.
    """
    dtype = parts.weighted_values.dtype
    operands = [
        unwidened(parts.group.element(x).body) for x in (*parts.scores.args, parts.weighted_values.args[1])
    ]
    narrow, *others = {parts.group.outputs[0].dtype, *(x.dtype for x in operands)}
    if dtype is float32 and narrow in _NARROW and not others and target.has_tensor_cores:
        return Arithmetic.of(narrow, dtype, None, target), Arithmetic.of(
            dtype, dtype, "tf32" if precision in (None, "autocast") else precision, target
        )
    how = Arithmetic.of(dtype, dtype.accumulator, precision, target)
    return how, how
