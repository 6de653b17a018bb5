"""Relay's spellings of layouts and windows, which its operators on images share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from baton import ops
from baton.base.dtype import Array
from baton.base.errors import UnsupportedError
from baton.graph import Node
from baton.ops.windows import Padding, Window
from baton.scalar import Extent
from baton.tensor import dims, require, show

Ints = int | Sequence[int]
"""One value for every axis, or one for each."""

RANKS = (1, 2, 3)


def plain(rank: int, leading: str = "NC") -> str:
    """The layout that the core operators use, for `rank` spatial axes."""
    return leading + "DHW"[-rank:]


def permutation(source: str, target: str) -> list[int]:
    if sorted(source) != sorted(target) or len(set(source)) < len(source):
        raise UnsupportedError(
            f"the layouts {source!r} and {target!r} must have the same letters",
            hint="use layout_transform to undo a blocked layout",
        )
    return [source.index(letter) for letter in target]


def relayout(x: Node, source: str, target: str) -> Node:
    axes = permutation(source, target)
    dims(x, rank=len(axes))
    return x if source == target else ops.transpose(x, axes=axes)


def relaid(x: Array, source: str, target: str) -> Array:
    """For references: `relayout`."""
    return x.transpose([source.index(letter) for letter in target])


def per_axis(name: str, value: Any, rank: int) -> tuple[Any, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    require(len(values) in (1, rank), f"{name} has {len(values)} entries for {rank} spatial axes")
    return values * (rank // len(values))


def padding_pairs(padding: Ints, rank: int) -> Padding:
    """Padding may also be all the befores and then all the afters."""
    is_full = isinstance(padding, Sequence) and len(padding) == 2 * rank
    amounts = per_axis("padding", padding, 2 * rank) if is_full else per_axis("padding", padding, rank) * 2
    return tuple(zip(amounts[:rank], amounts[rank:], strict=True))


def checked_pairs(name: str, pairs: Sequence[Any]) -> Padding:
    message = f"{name} must be pairs of (before, after), not {show(pairs)}"
    require(all(isinstance(pair, Sequence) and len(pair) == 2 for pair in pairs), message)
    return tuple(pairs)


def window_of(size: Sequence[Extent], strides: Ints, padding: Ints, dilation: Ints = 1) -> Window:
    rank = len(size)
    return Window.of(
        size,
        per_axis("strides", strides, rank),
        padding_pairs(padding, rank),
        per_axis("dilation", dilation, rank),
    )


def placement(window: Window) -> dict[str, Any]:
    """The attributes that core convolutions and pools have in common."""
    return {"strides": window.strides, "padding": window.padding, "dilation": window.dilation}


def under_windows(x: Array, window: Any, fill: float) -> Array:
    """For references: `taps_of`."""
    x = np.pad(x, [(0, 0), (0, 0), *window.padding], constant_values=np.array(fill, x.dtype))
    views = np.lib.stride_tricks.sliding_window_view(x, window.reach, tuple(range(2, x.ndim)))
    return np.asarray(views[:, :, *(slice(None, None, step) for step in window.strides + window.dilation)])
