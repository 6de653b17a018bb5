"""Let a convolution or a pool do the padding that an `nn.pad` before it did."""

from __future__ import annotations

from baton.base.rewrite import rule
from baton.frontends.relay.ops.geometry import RANKS, padding_pairs, per_axis, plain
from baton.frontends.relay.passes.calls import applying, as_dtype, is_call, named
from baton.frontends.relay.passes.fold_constants import fold
from baton.graph import Call, Node
from baton.ops.windows import Padding
from baton.passes.simplify import is_filled_with


@rule(*named(" ".join(f"nn.{kind}{rank}d" for kind in ("conv", "max_pool", "avg_pool") for rank in RANKS)))
def absorb_padding(window: Call, _: None) -> Node | None:
    (padded, *rest), attrs = window.args, window.attrs
    if not is_call(padded, "nn.pad") or padded.attrs["pad_mode"] != "constant" or attrs.get("ceil_mode"):
        return None
    layout = attrs.get("data_layout") or attrs["layout"]
    given, rank = dict(zip(layout, padded.attrs["pad_width"], strict=True)), len(layout) - 2
    if given["N"] != (0, 0) or given["C"] != (0, 0) or any(n < 0 for pair in given.values() for n in pair):
        return None
    (x, value), own = padded.args, padding_pairs(attrs["padding"], rank)
    is_max = "max_pool" in window.op.name
    if not is_filled_with(fold(as_dtype(value, x.dtype)), x.dtype.lowest if is_max else 0):
        return None
    if is_max and x.dtype.is_float and not _meets_image(window, given, own):
        return None  # A window wholly in the pool's own padding gives the lowest finite value, not -inf.
    if "avg_pool" in window.op.name:
        if not attrs["count_include_pad"] and set(own) != {(0, 0)}:
            return None
        attrs |= {"count_include_pad": True}
    total = [
        given[axis][end] + pair[end]
        for end in (0, 1)
        for axis, pair in zip(plain(rank, ""), own, strict=True)
    ]
    return window.op(x, *rest, **(attrs | {"padding": total}))


def _meets_image(pool: Call, given: dict[str, tuple[int, int]], own: Padding) -> bool:
    rank = len(own)
    sizes, steps = (per_axis(name, pool.attrs[name], rank) for name in ("pool_size", "dilation"))
    axes = zip(plain(rank, ""), own, sizes, strict=True)
    return set(steps) == {1} and all(max(given[axis]) + max(pair) < size for axis, pair, size in axes)


fold_explicit_padding = applying(absorb_padding)
