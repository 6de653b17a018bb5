"""Let a convolution or a pool do the padding that an `nn.pad` before it did."""

from __future__ import annotations

from collections.abc import Sequence

from baton.base.rewrite import rule
from baton.frontends.relay.ops.geometry import RANKS, padding_pairs, per_axis, permutation, plain
from baton.frontends.relay.passes.calls import applying, as_dtype, is_call, named
from baton.frontends.relay.passes.fold_constants import fold
from baton.graph import Call, Node
from baton.ops.windows import Padding
from baton.passes.algebra import is_filled_with, merged_padding


@rule(*named(" ".join(f"nn.{kind}{rank}d" for kind in ("conv", "max_pool", "avg_pool") for rank in RANKS)))
def absorb_padding(window: Call, _: None) -> Node | None:
    (padded, *rest), attrs = window.args, window.attrs
    if not is_call(padded, "nn.pad") or padded.attrs["pad_mode"] != "constant" or attrs.get("ceil_mode"):
        return None
    layout = attrs.get("data_layout") or attrs["layout"]
    (x, value), own = padded.args, padding_pairs(attrs["padding"], len(layout) - 2)
    explicit = [padded.attrs["pad_width"][axis] for axis in permutation(layout, plain(len(own)))]
    if (merged := merged_padding(explicit, own)) is None:
        return None
    is_max = "max_pool" in window.op.name
    if not is_filled_with(fold(as_dtype(value, x.dtype)), x.dtype.lowest if is_max else 0):
        return None
    if is_max and x.dtype.is_float and not _meets_image(window, explicit[2:], own):
        return None  # A window wholly in the pool's own padding gives the lowest finite value, not -inf.
    if "avg_pool" in window.op.name:
        if not attrs["count_include_pad"] and set(own) != {(0, 0)}:
            return None
        attrs |= {"count_include_pad": True}
    return window.op(x, *rest, **(attrs | {"padding": [pair[end] for end in (0, 1) for pair in merged]}))


def _meets_image(pool: Call, explicit: Sequence[tuple[int, int]], own: Padding) -> bool:
    """Whether every window of the pool is sure to hold an element that is not padding."""
    sizes, steps = (per_axis(name, pool.attrs[name], len(own)) for name in ("pool_size", "dilation"))
    axes = zip(explicit, own, sizes, strict=True)
    return set(steps) == {1} and all(max(outer) + max(inner) < size for outer, inner, size in axes)


fold_explicit_padding = applying(absorb_padding)
