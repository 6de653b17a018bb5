"""What the cost models of all back ends have in common."""

from __future__ import annotations

from baton import scalar
from baton.graph import Call, Constant
from baton.scalar import Extent


def key_of(call: Call) -> str:
    """The same for calls that the same plan suits."""
    operands = [f"{'constant ' * isinstance(x, Constant)}{x.type}" for x in call.args]
    return f"{call.op.short_name}({', '.join(filter(None, [*operands, str(call.attrs)]))})"


def estimate(extent: Extent) -> int:
    """A guess that only speed depends on."""
    return max(1, scalar.evaluate(extent, dict.fromkeys(scalar.variables(extent), 32)))


def estimate_for_images(extent: Extent, batch: Extent) -> int:
    """Within a convolution, whose symbols are the `batch` or the sides of a network's input."""
    items = scalar.variables(batch)
    return max(1, scalar.evaluate(extent, {n: 1 if n in items else 224 for n in scalar.variables(extent)}))
