"""What `baton bench --profile` shows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import baton
from baton.runtime.profile import KernelTime, profile
from baton.runtime.program import Step

_HEADINGS = ("ms", "share", "calls", "GFLOP/s", "MB moved", "GB/s", "kernel")


def ranked(model: baton.Model, inputs: Mapping[str, Any], seconds: float) -> list[dict[str, Any]]:
    """Return the rows, slowest first. Steps that run the same kernel on the same shapes make one row."""
    groups: dict[Step, list[KernelTime]] = {}
    for timed in profile(model, inputs, seconds):
        groups.setdefault(replace(timed.step, checks=(), launches=()), []).append(timed)
    whole, rows = sum(x.seconds for group in groups.values() for x in group), []
    for step, group in groups.items():
        spent, calls = sum(x.seconds for x in group), sum(x.calls for x in group)
        operations = sum(x.operations for x in group)
        rows.append(
            {
                "kernel": step.kernel,
                "result": step.result,
                "calls": calls,
                "ms": spent * 1e3,
                "share": spent / whole if whole else 0,
                "gflops": operations / spent / 1e9 if operations and spent else None,
                "bytes": sum(x.bytes for x in group) or None,
            }
        )
    return sorted(rows, key=lambda row: row["ms"], reverse=True)


def table(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    cells = [
        (
            f"{row['ms']:.3f}",
            f"{row['share']:.1%}",
            str(row["calls"]),
            f"{row['gflops']:.1f}" if row["gflops"] else "-",
            f"{row['bytes'] / 1e6:.3f}" if row["bytes"] else "-",
            f"{row['bytes'] / row['ms'] / 1e6:.1f}" if row["bytes"] and row["ms"] else "-",
            f"{row['kernel']} -> {row['result']}",
        )
        for row in rows
    ]
    return ["".join(f"{x:>8}  " for x in figures) + name for *figures, name in (_HEADINGS, *cells)]
