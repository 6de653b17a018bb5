"""The pools of `relay.nn`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from baton import ops, scalar
from baton.base import numerics
from baton.base.dtype import Array, DType, dtype_of
from baton.frontends.relay.ops.geometry import (
    RANKS,
    Ints,
    per_axis,
    placement,
    plain,
    relaid,
    relayout,
    under_windows,
    window_of,
)
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, Operator, constant, f16, f32, i8, rejected, sample
from baton.ops.binary import divide_reference
from baton.ops.reduction import averaging_dtype
from baton.ops.windows import Padding, Window
from baton.scalar import Extent, Facts


def _lowest_finite(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype.numpy).min) if dtype.is_float else dtype.lowest  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class Pool:
    image: Sequence[Extent]
    window: Window
    """Its padding includes what `ceil_mode` lets the last window overhang."""
    counted: Padding | None

    @staticmethod
    def of(
        shape: Sequence[Extent],
        pool_size: Ints,
        strides: Ints,
        padding: Ints,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        count_include_pad: bool = False,
    ) -> Pool:
        image = shape[2:]
        given = window = window_of(per_axis("pool_size", pool_size, len(image)), strides, padding, dilation)
        if ceil_mode:
            axes = zip(given.padding, given.padded_shape(image), given.reach, given.strides, strict=True)
            pairs = [(a, scalar.as_extent(b + (reach - n) % stride)) for (a, b), n, reach, stride in axes]
            window = replace(given, padding=tuple(pairs))
        return Pool(image, window, given.padding if count_include_pad else None)

    def apply(self, pool: Operator, x: Node, if_empty: float, **attrs: Any) -> Node:
        """`pool`, but `if_empty` for a window that holds only padding."""
        geometry = {"size": self.window.size, **placement(self.window)}
        y = pool(x, **geometry, **attrs)
        if self._always_meets_image():
            return y
        pixels = ops.broadcast_to(constant(1, "uint8"), shape=(1, 1, *self.image))
        return ops.where(ops.equal(ops.max_pool(pixels, **geometry), 1), y, if_empty)

    def _always_meets_image(self) -> bool:
        axes = zip(self.image, self.window.padding, self.window.reach, self.window.dilation, strict=True)
        condition = scalar.all_of(
            (before < reach)
            & (after < reach)
            & ((n > 0) | (before + after < reach))
            & (step == 1 or (before, after) == (0, 0) or n >= step)
            for n, (before, after), reach, step in axes
        )
        return Facts().decide(condition) is True

    def counts_reference(self, dtype: Any) -> Array:
        """How many taps of each window count towards its average: at least 1."""
        counted = np.array(self.counted or np.zeros((len(self.image), 2), int))
        ones = np.ones((1, 1, *(self.image + counted.sum(1))), dtype)
        rest = replace(self.window, padding=np.array(self.window.padding) - counted)
        return np.asarray(np.maximum(_fold(np.sum, ones, rest, 0), 1))


def _fold(how: Callable[..., Array], x: Array, window: Window, fill: float) -> Array:
    return how(under_windows(x, window, fill), tuple(range(2 - x.ndim, 0)))


def _max_reference(x: Array, **attrs: Any) -> Array:
    window, dtype = Pool.of(x.shape, **attrs).window, dtype_of(x.dtype)
    meets_image = _fold(np.any, np.ones((1, 1, *x.shape[2:]), bool), window, False)
    return np.where(
        meets_image, _fold(np.max, x, window, dtype.lowest), np.array(_lowest_finite(dtype), x.dtype)
    )


def _average_reference(x: Array, **attrs: Any) -> Array:
    pool, wide = Pool.of(x.shape, **attrs), averaging_dtype(dtype_of(x.dtype)).numpy
    return divide_reference(
        _fold(numerics.total, x.astype(wide), pool.window, 0), pool.counts_reference(wide)
    ).astype(x.dtype)


def in_plain_layout(formula: Callable[..., Array]) -> Callable[..., Array]:
    def reference(*operands: Array, layout: str, out_layout: str, **attrs: Any) -> Array:
        usual = plain(len(layout) - 2)
        return relaid(
            formula(*(relaid(x, layout, usual) for x in operands), **attrs), usual, out_layout or layout
        )

    return reference


def _define_pools(rank: int) -> None:
    usual, last = plain(rank), plain(rank, "N") + "C"
    ones, zeros, image = (1,) * rank, (0,) * 2 * rank, (4, 5, 6)[-rank:]
    x = f32[1, 2, *image]
    samples = [
        sample(x, pool_size=3, strides=2, padding=1),
        sample(f16["n", *image, 2], pool_size=(2,) * rank, dilation=2, padding=(*zeros[1:], 2), layout=last),
        sample(i8[1, 1, *image], pool_size=3, strides=2, ceil_mode=True, out_layout=last),
        sample(x, pool_size=2, strides=3, padding=1, ceil_mode=1),  # The last window is all padding.
        rejected(x, pool_size=7, match="window spans"),
        rejected(f32[image], match=f"rank {rank + 2}"),
    ]

    @composite(name=f"nn.max_pool{rank}d", reference=in_plain_layout(_max_reference), samples=samples)
    def max_pool(
        data: Node,
        *,
        pool_size: Ints = ones,
        strides: Ints = ones,
        dilation: Ints = ones,
        padding: Ints = zeros,
        layout: str = usual,
        out_layout: str = "",
        ceil_mode: bool = False,
    ) -> Node:
        """The greatest of each window, or the lowest finite value if that holds only padding."""
        x = relayout(data, layout, usual)
        pool = Pool.of(x.shape, pool_size, strides, padding, dilation, ceil_mode)
        return relayout(pool.apply(ops.max_pool, x, _lowest_finite(x.dtype)), usual, out_layout or layout)

    @composite(
        name=f"nn.avg_pool{rank}d",
        reference=in_plain_layout(_average_reference),
        samples=[
            *samples,
            sample(x, pool_size=3, strides=2, padding=1, ceil_mode=True, count_include_pad=True),
        ],
    )
    def avg_pool(
        data: Node,
        *,
        pool_size: Ints = ones,
        strides: Ints = ones,
        dilation: Ints = ones,
        padding: Ints = zeros,
        layout: str = usual,
        out_layout: str = "",
        ceil_mode: bool = False,
        count_include_pad: bool = False,
    ) -> Node:
        """The mean of each window, or 0 if that holds only padding. What `ceil_mode` adds never counts."""
        x = relayout(data, layout, usual)
        pool = Pool.of(x.shape, pool_size, strides, padding, dilation, ceil_mode, count_include_pad)
        y = pool.apply(ops.average_pool, x, 0, counted_padding=pool.counted)
        return relayout(y, usual, out_layout or layout)


def _define_adaptive_pools(rank: int, kind: str, pool: Operator, what: str) -> None:
    usual, last, image = plain(rank), plain(rank, "N") + "C", (4, 5, 7)[-rank:]
    samples = [sample(f32[1, 2, *image]), sample(f16["n", *image, 2], layout=last)]

    def sizes(shape: Sequence[Extent], output_size: Ints | None) -> Sequence[Extent]:
        return shape[2:] if output_size in (None, ()) else per_axis("output_size", output_size, rank)

    @in_plain_layout
    def reference(x: Array, output_size: Ints | None = 1) -> Array:
        assert pool.reference is not None
        return np.asarray(pool.reference(x, sizes=sizes(x.shape, output_size)))

    def adaptive(
        data: Node, *, output_size: Ints | None = None, layout: str = usual, out_layout: str = ""
    ) -> Node:
        x = relayout(data, layout, usual)
        return relayout(pool(x, sizes=sizes(x.shape, output_size)), usual, out_layout or layout)

    def whole(data: Node, *, layout: str = usual, out_layout: str = "") -> Node:
        return adaptive(data, output_size=1, layout=layout, out_layout=out_layout)

    adaptive.__doc__ = f"The {what} of each of `output_size` bins, which cover the image and may overlap."
    whole.__doc__ = f"The {what} of each image, whose axes remain with extent 1."
    composite(name=f"nn.global_{kind}_pool{rank}d", reference=reference, samples=samples)(whole)
    samples = [*samples, sample(f32[1, 2, *image], output_size=3, out_layout=last)]
    composite(name=f"nn.adaptive_{kind}_pool{rank}d", reference=reference, samples=samples)(adaptive)


for _rank in RANKS:
    _define_pools(_rank)
    _define_adaptive_pools(_rank, "max", ops.adaptive_max_pool, "greatest")
    _define_adaptive_pools(_rank, "avg", ops.adaptive_average_pool, "mean")
