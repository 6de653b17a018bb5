"""Large constants whose elements are not held, but read or computed whenever they are needed.

A weight is read from its file, transposed, padded and so on before it takes its place in a program. If each
step were held, compiling would need several times the model's size, and spend most of its time on page
faults. So the steps are only noted, and done one weight at a time when the program is put together.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from baton.base.dtype import Array
from baton.base.span import here
from baton.graph.expr import Constant, constant
from baton.graph.types import TensorType

SMALLEST_DEFERRED = 1 << 16
"""Bytes."""

_MOST_READS = 5
"""A constant that is needed so often is held from then on, which bounds the work that is repeated."""

_LONGEST_CHAIN = 16
"""Of constants that are each computed from the one before, since that takes Python's stack."""

Producer = Callable[[Array | None], Array]
"""It returns the elements, in any layout. If it is given an array, it may put them there and return that."""


class DeferredConstant(Constant):
    __slots__ = ("_held", "_producer", "_reads", "depth")

    def __init__(self, type: TensorType, producer: Producer, depth: int = 0) -> None:
        self._derive_type(type)
        object.__setattr__(self, "span", here())
        self._producer, self._reads, self.depth = producer, 0, depth
        self._held: Array | None = None

    @property
    def head(self) -> object:
        return Constant

    @property
    def value(self) -> Array:
        return np.asarray(self.elements(), order="C")

    @property
    def identity(self) -> Hashable:
        return self

    def elements(self) -> Array:
        if self._held is not None:
            return self._held
        elements = self._producer(None)
        self._reads += 1
        if self._reads >= _MOST_READS:
            self._held = elements = np.asarray(elements, order="C")
        return elements

    def write_to(self, destination: Array) -> None:
        elements = self._producer(destination) if self._held is None else self._held
        if elements is not destination:
            destination[...] = elements

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (self.value,)


def derived(type: TensorType, compute: Callable[..., Array], *sources: Constant) -> Constant:
    """Return the constant that `compute` makes of the elements of `sources`. It must not fail, or vary."""

    def produce(_: Array | None) -> Array:
        with np.errstate(all="ignore"):
            elements = compute(*[x.elements() for x in sources])
        assert (elements.shape, elements.dtype) == (type.shape, type.dtype.numpy)
        return elements

    depth = 1 + max((x.depth for x in sources if isinstance(x, DeferredConstant)), default=0)
    if int(type.bytes) < SMALLEST_DEFERRED or depth > _LONGEST_CHAIN:
        return constant(produce(None))
    return DeferredConstant(type, produce, depth)
