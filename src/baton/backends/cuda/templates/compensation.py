"""Keep the error of a thread's long sum from growing with its length, by Kahan's compensated summation.

The thread adds its terms to a small total, and every so often moves that into a large one. What the large one
cannot take in without rounding stays in the small one, so nothing is lost.
"""

from __future__ import annotations

import math

from baton import scalar
from baton.base.dtype import DType
from baton.loops import Builder
from baton.scalar import Extent, Load


def needs_compensation(dtype: DType, additions: Extent, most: int) -> bool:
    """Whether a total of floats may have more than `most` additions, one after another."""
    return dtype.is_float and not (isinstance(additions, int) and additions <= most)


def carry(b: Builder, small: Load, large: Load) -> None:
    """Move as much of `small` into `large` as it can hold."""
    with b.scope():
        total = b.let("total", large + small)
        left_over = b.let("left_over", small - (total - large))
        # Once the total is infinite, this would be a NaN that the plain sum does not have.
        b.store(small, scalar.select(abs(left_over) < math.inf, left_over, 0))
        b.store(large, total)
