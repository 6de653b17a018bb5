"""What `baton compile` says of the model that it wrote."""

from __future__ import annotations

from typing import Any

from baton.cli.options import Settings
from baton.runtime.model import Model, NativeModel
from baton.runtime.program import Program

_WIDEST_FIRST = {"avx512f": "AVX-512", "avx2": "AVX2", "avx": "AVX"}


def compiled_summary(model: Model, settings: Settings | None) -> tuple[dict[str, Any], list[str]]:
    """As JSON and as lines. There are no settings for a saved model, which does not keep them."""
    assert isinstance(model, NativeModel)
    facts: dict[str, Any] = {"target": _target_of(model.program), "features": model.program.code.features}
    rows = [("target", facts["target"])]
    if settings:
        narrow = settings.keywords["precision"]
        facts |= {"opt_level": settings.opt_level, "precision": narrow}
        precision = f"{narrow} products, where the target gains by them" if narrow else "as written"
        rows += [("level", settings.opt_level), ("precision", precision)]
    for side, specs in (("input", model.inputs), ("output", model.outputs)):
        facts[f"{side}s"] = {spec.name: {"dtype": spec.dtype.name, "shape": spec.shape} for spec in specs}
        rows += [(side, spec) for spec in specs]
    return facts, [f"  {label:<10} {value}" for label, value in rows]


def _target_of(program: Program) -> str:
    if program.device:
        return f"CUDA sm_{program.device.architecture}"
    triple, features = program.code.triple, program.code.features
    baseline = "SSE" if triple.startswith("x86") else "NEON"
    return f"{triple} with {next((name for x, name in _WIDEST_FIRST.items() if x in features), baseline)}"
