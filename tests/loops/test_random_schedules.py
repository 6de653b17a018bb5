"""Whatever steps a schedule accepts, the kernel computes what it did before."""

import collections
from dataclasses import replace

import numpy as np
import pytest

from baton import loops
from baton.loops import LoopKind, ir
from baton.loops.simplify import simplify
from fuzz.kernels import PRIMITIVES, random_schedule


def backwards(stmt):
    """The evaluator runs every loop in order, which would hide a race. This reverses the marked ones."""
    stmt = stmt.rebuilt(stmt.exprs, tuple(map(backwards, stmt.children)))
    if isinstance(stmt, ir.For) and stmt.kind in (LoopKind.PARALLEL, LoopKind.VECTORIZED):
        return replace(stmt, body=ir.substitute(stmt.body, {stmt.var: stmt.extent - 1 - stmt.var}))
    return stmt


def results(kernel, arguments):
    arrays = [array.copy() for array in arguments]
    loops.run(kernel, arrays)
    return arrays


def check(seed):
    """The primitives that the schedule of this seed accepted."""
    report = f"seed {seed}"
    try:
        original, schedule, arguments = random_schedule(seed)
        scheduled = schedule.kernel
        report = "\n".join([report, str(original), *schedule.trace, str(scheduled)])
        loops.verify(scheduled, accesses=False)
        expected = results(original, arguments)
        for kernel in (scheduled, simplify(replace(scheduled, body=backwards(scheduled.body)))):
            np.testing.assert_equal(results(kernel, arguments), expected)
    except Exception as failure:
        failure.add_note(report)
        raise
    return {step.partition("(")[0] for step in schedule.trace}


@pytest.mark.parametrize(
    "seeds", [range(100), pytest.param(range(100, 500), marks=pytest.mark.exhaustive)], ids=str
)
def test_random_schedules_keep_the_meaning(seeds):
    accepted = collections.Counter(primitive for seed in seeds for primitive in check(seed))
    assert min(accepted[primitive] for primitive in PRIMITIVES) >= len(seeds) // 40, accepted
