"""How the commands describe a model and its tensors, as JSON and as lines of text."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from baton.base.dtype import Array
from baton.cli.options import Settings
from baton.runtime.devices import device_of
from baton.runtime.model import Model, native_of
from baton.runtime.program import Program, Signature, TensorSpec

Rows = list[tuple[str, object]]
"""Each has a label and a value."""


def report(facts: Mapping[str, Any], lines: list[str], as_json: bool) -> None:
    print(json.dumps(facts) if as_json else "\n".join(lines))


def lines_of(rows: Rows) -> list[str]:
    return [f"  {label:<10} {value}" for label, value in rows]


def tensor_facts(tensor: Array | TensorSpec) -> dict[str, Any]:
    kinds = [name for name in ("is_sequence", "is_optional") if getattr(tensor, name, False)]
    return {"dtype": tensor.dtype.name, "shape": tensor.shape, **dict.fromkeys(kinds, True)}


def compiled_summary(model: Model, settings: Settings | None) -> tuple[dict[str, Any], Rows]:
    return program_summary(native_of(model).program, settings)


def program_summary(program: Program, settings: Settings | None) -> tuple[dict[str, Any], Rows]:
    """There are no settings for a saved model, which does not keep them."""
    facts: dict[str, Any] = {"target": str(device_of(program)), "features": program.code.features}
    rows: Rows = [("target", facts["target"])]
    if settings:
        narrow = settings.keywords["precision"]
        facts |= {"opt_level": settings.opt_level, "precision": narrow}
        precision = f"{narrow} products, where the target gains by them" if narrow else "as written"
        rows += [("level", settings.opt_level), ("precision", precision)]
        if settings.weights:
            facts["weights"] = settings.weights.value
            rows.append(("weights", f"quantised to {settings.weights.value}"))
    entry = program.entries[0]
    tensors, tensor_rows = signature_summary(entry.as_written, entry.state.names if entry.state else {})
    return facts | tensors, rows + tensor_rows


def signature_summary(signature: Signature, state: Mapping[str, str]) -> tuple[dict[str, Any], Rows]:
    """A seed is listed apart from the inputs, since a call may leave it out."""
    inputs = list(signature.inputs)
    seeds = [inputs.pop()] if signature.seeds else []
    facts: dict[str, Any] = {"seed": seeds[0].name} if seeds else {}
    rows: Rows = []
    for side, specs in (("input", inputs), ("output", signature.outputs)):
        facts[f"{side}s"] = {spec.name: tensor_facts(spec) for spec in specs}
        rows += [(side, spec) for spec in specs]
    facts |= {"state": dict(state)} if state else {}
    rows += [("state", f"{name} takes {output}") for name, output in state.items()]
    return facts, rows + [("seed", f"{spec}, which may be left out") for spec in seeds]
