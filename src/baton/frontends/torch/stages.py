"""Run a backward pass in stages, so that its gradients take the memory of the tensors that it has used up.

In one call, all that the forward pass saved would be alive beside all the gradients.
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any, NamedTuple

from baton.runtime.program import Segment

_STAGE_BYTES = 4 << 20
"""About how much of the outputs a stage writes. That takes far longer than starting a stage does."""


class Expendable(list[Any]):
    """Arguments that their caller has no more use for. The arithmetic may take them out of the list."""


class Stage(NamedTuple):
    end: int
    """The step that it stops before."""
    outputs: list[int]
    """The positions of those that must exist before it."""
    inputs: list[int]
    """The positions of those that nothing reads after it."""


def stages_of(segment: Segment, output_bytes: Sequence[int]) -> list[Stage]:
    """Cut a segment's steps wherever enough of its outputs have been written."""
    ends, written = {len(segment.steps)}, 0
    for step, size in sorted(zip(segment.first_writers, output_bytes, strict=True)):
        if (written := written + size) >= _STAGE_BYTES:
            ends.add(step + 1)
            written = 0
    stages = [Stage(end, [], []) for end in sorted(ends)]

    def stage_with(step: int) -> Stage:
        return stages[bisect.bisect_right(stages, step, key=lambda stage: stage.end)]

    for position, step in enumerate(segment.first_writers):
        stage_with(step).outputs.append(position)
    for position, step in enumerate(segment.last_readers):
        stage_with(step).inputs.append(position)
    return stages
