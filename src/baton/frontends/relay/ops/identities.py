"""Relay's operators that give back their operand, and only advise the compiler."""

from __future__ import annotations

from baton import ops
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, Tuple, TupleType, f32, i32, items, sample

_SAMPLES = [sample(f32[2, "n"]), sample((f32[2], i32[()]))]


def _same(data: object, **_: object) -> object:
    return data


@composite(name="annotation.stop_fusion", reference=_same, samples=_SAMPLES)
def stop_fusion(data: Node) -> Node:
    """`data`, which is not fused with what reads it."""
    if isinstance(data.type, TupleType):
        return Tuple(tuple(map(stop_fusion, items(data))))
    return ops.fusion_barrier(data)


@composite(name="annotation.checkpoint", reference=_same, samples=_SAMPLES)
def checkpoint(data: Node) -> Node:
    """`data`, marked as a value that a gradient may compute again."""
    return data


@composite(reference=_same, samples=[*_SAMPLES, sample(f32[2], virtual_device="cpu")])
def on_device(
    body: Node, *, virtual_device: object = None, constrain_result: bool = False, constrain_body: bool = True
) -> Node:
    """`body`. A whole program runs on one device, so the placement has no effect."""
    return body


@composite(reference=_same, samples=[*_SAMPLES, sample(f32[2], src_device="cpu", dst_device="cuda")])
def device_copy(data: Node, *, src_device: object = None, dst_device: object = None) -> Node:
    """`data`. A whole program runs on one device, so there is nothing to copy."""
    return data
