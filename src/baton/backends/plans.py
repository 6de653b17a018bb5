"""A plan says how to compute a contraction: its algorithm, its layout and its tiles.

Each back end has its own kind, a frozen dataclass whose fields JSON can hold.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from baton.graph import Call, Constant

Plan: TypeAlias = Any


@dataclass(frozen=True)
class Decision:
    """A plan, with the reason for it and the cost model's estimate of each plan that it considered."""

    plan: Plan
    reason: str
    costs: Mapping[Plan, float]


def decisions(costs: Mapping[Plan, float], tuned: Plan | None = None) -> Iterator[Decision]:
    """Yield the plans in the order in which to try them. One may turn out not to suit the weights."""
    if tuned is not None:
        reason = "The tuning records chose it by measurement. The cost model's estimates were not used."
        yield Decision(tuned, reason, costs)
    reason = f"The cheapest of {len(costs)} plans, by the cost model's estimates."
    for plan in sorted(costs, key=costs.__getitem__):
        yield Decision(
            plan, reason if len(costs) > 1 else "No other plan applies here, at this level.", costs
        )
        reason = "A cheaper plan was declined: the weights are too sparse or uneven to round well in it."


def key_of(call: Call) -> str:
    """Return a key that is the same for all the calls that one plan suits."""
    operands = [f"{'constant ' * isinstance(x, Constant)}{x.type}" for x in call.args]
    return f"{call.op.short_name}({', '.join(filter(None, [*operands, str(call.attrs)]))})"
