"""Inputs for a model that is to be timed, when the user has given none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from baton.base.dtype import Array
from baton.runtime.arguments import in_order
from baton.runtime.memory import allocate
from baton.runtime.program import TensorSpec


def made_up_inputs(
    specs: Sequence[TensorSpec],
    shapes: Mapping[str, Sequence[int]],
    fill: int | None = None,
    typical: Mapping[str, int] | None = None,
) -> dict[str, Array]:
    """Return an array for each input. Random integers are 0 or 1, so that they can serve as indices.

    A symbolic extent has the size that one of `shapes` gives it, or else its `typical` one, or else 1.
    """
    given = in_order([spec.name for spec in specs], (), {spec.name: () for spec in specs} | dict(shapes))
    symbols: dict[int | str, int] = dict((typical or {}).items())
    symbols |= {
        symbol: n
        for spec, shape in zip(specs, given, strict=True)
        for symbol, n in zip(spec.shape, shape, strict=False)
    }
    random, arrays = np.random.default_rng(0), {}
    for spec in specs:
        implied = [n if isinstance(n, int) else symbols.get(n, 1) for n in spec.shape]
        array = arrays[spec.name] = allocate(tuple(shapes.get(spec.name, implied)), spec.dtype)
        if fill is not None:
            array.fill(fill)
        elif spec.dtype.kind in "biu":
            array[...] = random.integers(0, 2, array.shape)
        else:
            array[...] = random.standard_normal(array.shape)
    return arrays
