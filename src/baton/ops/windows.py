"""The geometry of a window sliding over spatial axes, which convolution and pooling share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from baton import scalar
from baton.base.dtype import Array
from baton.scalar import Expr, Extent
from baton.tensor import require, show

Padding = tuple[tuple[Extent, Extent], ...]
"""How much goes before and after each axis."""


@dataclass(frozen=True)
class Window:
    size: tuple[Extent, ...]
    strides: tuple[int, ...]
    padding: Padding
    dilation: tuple[int, ...]

    @staticmethod
    def of(
        size: Sequence[Extent],
        strides: Sequence[int] | None = None,
        padding: Padding | None = None,
        dilation: Sequence[int] | None = None,
    ) -> Window:
        """None stands for steps of 1 and for no padding."""
        ones = (1,) * len(size)
        window = Window(
            tuple(size), tuple(strides or ones), padding or ((0, 0),) * len(size), tuple(dilation or ones)
        )
        for name, values in vars(window).items():
            require(
                len(values) == len(size), f"{name} has {len(values)} entries for {len(size)} spatial axes"
            )
        for name in ("size", "strides", "dilation"):
            values = getattr(window, name)
            require(scalar.all_of(n > 0 for n in values), f"{name} must be positive, not {show(values)}")
        require(scalar.all_of(n >= 0 for pair in window.padding for n in pair), "padding cannot be negative")
        return window

    @property
    def reach(self) -> tuple[Extent, ...]:
        """How many input positions one window spans."""
        return tuple([(n - 1) * step + 1 for n, step in zip(self.size, self.dilation, strict=True)])

    def padded_shape(self, image: Sequence[Extent]) -> tuple[Extent, ...]:
        return tuple([n + before + after for n, (before, after) in zip(image, self.padding, strict=True)])

    def output_shape(self, image: Sequence[Extent]) -> tuple[Extent, ...]:
        padded = self.padded_shape(image)
        fits = scalar.all_of(n >= reach for n, reach in zip(padded, self.reach, strict=True))
        require(fits, f"the window spans {show(self.reach)} but the padded input is only {show(padded)}")
        steps = zip(padded, self.reach, self.strides, strict=True)
        return tuple([scalar.as_extent((n - reach) // stride + 1) for n, reach, stride in steps])

    def unreached(self, image: Sequence[Extent]) -> tuple[Extent, ...]:
        """How many positions at the end of each padded axis come after the last window."""
        axes = zip(self.padded_shape(image), self.reach, self.strides, strict=True)
        return tuple([scalar.as_extent((n - reach) % stride) for n, reach, stride in axes])

    def source(self, output: Sequence[Extent], tap: Sequence[Extent]) -> list[Expr]:
        """The input position under `tap` of the window at `output`. It may be in the padding."""
        axes = zip(output, tap, self.strides, self.dilation, self.padding, strict=True)
        return [scalar.as_expr(o * stride + t * step - before) for o, t, stride, step, (before, _) in axes]

    def taps(self, x: Array, fill: float) -> Iterator[tuple[tuple[int, ...], Array]]:
        """For references: each tap, and what it reads of `x` [n, c, *image, ...] in every window."""
        count = len(self.size)
        widths = [(0, 0), (0, 0), *self.padding, *[(0, 0)] * (x.ndim - 2 - count)]
        padded = np.pad(x, widths, constant_values=np.array(fill, x.dtype))  # type: ignore[arg-type]
        output = self.output_shape(x.shape[2 : 2 + count])
        for tap in np.ndindex(*self.size):
            axes = zip(tap, self.dilation, self.strides, output, strict=True)
            yield tap, padded[:, :, *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes)]
