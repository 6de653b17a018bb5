"""Relax's convolutions and pools. Their attributes mean what Relay's of the same names do."""

from __future__ import annotations

from typing import Any

from baton.frontends.relax.ops.vocabulary import call, operator, reference_of
from baton.frontends.relay.ops.geometry import RANKS, plain
from baton.graph import Node, f16, f32, i8, rejected, sample, u8
from baton.graph.samples import Sample


def _convolutions(rank: int) -> None:
    space, usual, ones, zeros = plain(rank, ""), plain(rank), (1,) * rank, (0,) * rank
    image, size, last = (5, 4, 6)[-rank:], (2, 3, 3)[-rank:], f"N{space}C"
    x, w = f32[1, 2, *image], f32[2, 2, *size]
    uneven = (2, *zeros[1:], *ones)
    common = [
        sample(f32["n", 2, *image], w, strides=2, padding=uneven, dilation=(*ones[1:], 2)),
        sample(
            f16[1, *image, 2], f16[*size, 2, 2], padding=ones, data_layout=last, kernel_layout=f"{space}IO"
        ),
        sample(u8[1, 2, *image], i8[2, 2, *size], out_dtype="int32"),
        sample(x, w, out_layout=last),
        rejected(x, f16[2, 2, *size], match="one dtype"),
        rejected(f32[1, 3, *image], w, match="3 channels"),
    ]
    # TVM writes the defaults of one axis as plain numbers.
    one, zero = (ones, zeros) if rank > 1 else (1, 0)

    @operator(
        forward := f"nn.conv{rank}d",
        reference=reference_of(forward),
        samples=[*common, sample(f32[1, 4, *image], f32[6, 2, *size], groups=2)],
    )
    def conv(
        data: Node,
        weight: Node,
        strides: Any = one,
        padding: Any = zero,
        dilation: Any = one,
        groups: int = 1,
        data_layout: str = usual,
        kernel_layout: str = f"OI{space}",
        out_layout: str | None = None,
        out_dtype: str | None = None,
    ) -> Node:
        """Correlate `data` with the filters `weight`, padding with zeros."""
        window = {"strides": strides, "padding": padding, "dilation": dilation, "groups": groups}
        layouts = {"data_layout": data_layout, "kernel_layout": kernel_layout, "out_layout": out_layout or ""}
        return call(forward, data, weight, **window, **layouts, out_dtype=out_dtype)

    @operator(
        transposed := f"nn.conv{rank}d_transpose",
        reference=reference_of(transposed),
        samples=[*common, sample(x, f32[2, 3, *size], strides=3, output_padding=1, groups=2)],
    )
    def conv_transpose(
        data: Node,
        weight: Node,
        strides: Any = one,
        padding: Any = zero,
        output_padding: Any = zero,
        dilation: Any = one,
        groups: int = 1,
        data_layout: str = usual,
        kernel_layout: str = f"IO{space}",
        out_layout: str | None = None,
        out_dtype: str | None = None,
    ) -> Node:
        """Add up a copy of `weight` for each pixel of `data`: the gradient of a convolution's input."""
        window = {"strides": strides, "padding": padding, "dilation": dilation, "groups": groups}
        layouts = {"data_layout": data_layout, "kernel_layout": kernel_layout, "out_layout": out_layout or ""}
        return call(
            transposed, data, weight, **window, **layouts, output_padding=output_padding, out_dtype=out_dtype
        )


def _pool_samples(rank: int) -> list[Sample]:
    image, last = (4, 5, 6)[-rank:], f"N{plain(rank, '')}C"
    x, uneven = f32[1, 2, *image], (*[0] * (2 * rank - 1), 1)
    return [
        sample(x, pool_size=3, strides=2, padding=1),
        sample(f16["n", *image, 2], pool_size=2, padding=uneven, dilation=2, layout=last),
        sample(x, pool_size=3, strides=2, padding=1, ceil_mode=True, count_include_pad=True),
        sample(x, pool_size=2, out_layout=last),
        rejected(x, pool_size=7, match="window spans"),
    ]


def _pool(kind: str, rank: int, doc: str) -> None:
    name, ones, zeros = f"nn.{kind}_pool{rank}d", (1,) * rank, (0,) * max(rank, 2)

    @operator(name, reference=reference_of(name), samples=_pool_samples(rank), doc=doc)
    def pool(
        data: Node,
        pool_size: Any = ones,
        strides: Any = ones,
        padding: Any = zeros,
        dilation: Any = ones,
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        layout: str = plain(rank),
        out_layout: str | None = None,
    ) -> Node:
        window = {"pool_size": pool_size, "strides": strides, "padding": padding, "dilation": dilation}
        window |= {"count_include_pad": count_include_pad} if kind == "avg" else {}
        return call(name, data, **window, ceil_mode=ceil_mode, layout=layout, out_layout=out_layout or "")


def _adaptive_pool(rank: int) -> None:
    name, image, last = f"nn.adaptive_avg_pool{rank}d", (4, 5, 7)[-rank:], f"N{plain(rank, '')}C"
    samples = [
        sample(f32[1, 2, *image], output_size=(2, 1, 3)[-rank:]),
        sample(f16["n", *image, 2], output_size=2, layout=last),
        sample(f32[1, 2, *image], out_layout=last),
    ]

    @operator(name, reference=reference_of(name), samples=samples)
    def adaptive(
        data: Node, output_size: Any = None, layout: str = plain(rank), out_layout: str | None = None
    ) -> Node:
        """Average each of `output_size` bins, which cover the image. By default each pixel is a bin."""
        return call(name, data, output_size=output_size, layout=layout, out_layout=out_layout or "")


for _rank in RANKS:
    _convolutions(_rank)
    _pool("max", _rank, "Take the greatest of each window, in which padding never counts.")
    _pool("avg", _rank, "Average each window. Padding counts on request, but not what `ceil_mode` adds.")
    _adaptive_pool(_rank)
