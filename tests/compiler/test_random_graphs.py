"""Random graphs give the reference's answer at every level."""

import pytest

import baton
from fuzz.graphs import RandomGraph
from tests.support import TOLERANCE, assert_same, runnable_targets


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize("seed", range(24))
def test_native_code_gives_the_reference_answer(seed):
    """Level 3 and one other level, on one of the targets that this host runs."""
    case = RandomGraph(seed)
    inputs = {x.name: array for x, array in case.inputs.items()}
    expected = baton.compile(case.module, "reference").run(inputs)
    target = case.rng.choice(runnable_targets())
    for level in (3, seed % 3):
        try:
            actual = baton.compile(case.module, target, opt_level=level, threads=2).run(inputs)
            # Rounding errors grow along a chain.
            assert_same([*actual.values()], [*expected.values()], 8 * TOLERANCE.get(case.dtype.name, 0))
        except Exception as failure:
            failure.add_note(f"seed {seed}, level {level}, {target}, {case.sizes}\n{case.module}")
            raise
