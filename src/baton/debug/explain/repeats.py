"""Find the blocks that a network repeats: runs of the same kernels, wired the same way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

_LONGEST_BLOCK = 200

Repeat = list[list[int]]
"""For each copy of a block, its steps."""


def find_repeats(kernels: Sequence[Hashable], reads: Sequence[Sequence[int]]) -> list[Repeat]:
    """Step `i` runs `kernels[i]` on the results of the steps `reads[i]`. Repeats do not overlap."""
    uses, prelude = Counter(kernels), set[int]()
    # What is computed once from the inputs, such as a mask, would otherwise set the first layer apart.
    for step, kernel in enumerate(kernels):
        if uses[kernel] == 1 and prelude.issuperset(reads[step]):
            prelude.add(step)
    found, pending = [], [[step for step in range(len(kernels)) if step not in prelude]]
    while pending:
        steps = pending.pop()
        if repeat := _best(steps, kernels, reads):
            found.append(repeat)
            pending += [steps[: steps.index(repeat[0][0])], steps[steps.index(repeat[-1][-1]) + 1 :]]
    return sorted(found)


def _best(steps: list[int], kernels: Sequence[Hashable], reads: Sequence[Sequence[int]]) -> Repeat:
    """The one that folds away the most steps."""

    def shape(copy: list[int]) -> Hashable:
        place = {step: position for position, step in enumerate(copy)}
        return tuple((kernels[step], *(place[x] for x in reads[step] if x in place)) for step in copy)

    best: Repeat = []
    most = 0
    for length in range(1, min(len(steps) // 2, _LONGEST_BLOCK) + 1):
        start = 0
        while start + length + most < len(steps):
            end = start
            while end + length < len(steps) and kernels[steps[end]] == kernels[steps[end + length]]:
                end += 1
            if end - start >= max(length, most + 1):
                copies = [steps[at : at + length] for at in range(start, end + 1, length)]
                alike = [*(shape(copy) == shape(copies[0]) for copy in copies), False].index(False)
                if (alike - 1) * length > most:
                    best, most = copies[:alike], (alike - 1) * length
            start = end + 1
    return best
