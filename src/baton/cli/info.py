"""`baton info`: describe a source or a saved model, without compiling or running it."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

from baton.base.formats import is_source
from baton.base.span import NodeSpan
from baton.cli import options, summary
from baton.cli.options import AsJson, ModelPath, Settings
from baton.runtime import archive

EXAMPLES = options.examples("baton info resnet18.onnx", "baton info resnet18.baton --json")


@options.with_settings(
    but=["target", "opt_level", "typical", "threads", "precision", "weights", "state", "records", "dump"]
)
def info(model: ModelPath, *, settings: Settings, as_json: AsJson = False) -> None:
    """Show a model's inputs, outputs and weights.

    For a source it also lists the operators, and for a saved model the target that it was compiled for.
    """
    if settings.shapes and not is_source(model):
        raise options.compiled_already(model, "--input-shapes")
    facts, rows = _of_source(model, settings) if is_source(model) else _of_saved(model)
    heading = f"{model}: {'a source' if facts['kind'] == 'source' else 'a saved model'}"
    summary.report(facts, [heading, *summary.lines_of(rows)], as_json)


def _of_source(path: Path, settings: Settings) -> tuple[dict[str, Any], summary.Rows]:
    # Describing a saved model never loads the compiler.
    from baton.api.compile import checked_module
    from baton.compiler.interface import signature_of
    from baton.compiler.state import state_of
    from baton.graph import Call, Constant, walk

    module = checked_module(path, options.parse_shapes(settings.shapes), ())
    nodes = list(walk(*module.functions.values()))
    weights = sum({id(n.value): n.value.nbytes for n in nodes if isinstance(n, Constant)}.values())
    # A node of an imported model may have become several calls, which share its span.
    names = {
        n.span if isinstance(n.span, NodeSpan) else n: (
            n.span.operator if isinstance(n.span, NodeSpan) else n.op.short_name
        )
        for n in nodes
        if isinstance(n, Call)
    }
    operators = dict(Counter(names.values()).most_common())
    facts, rows = summary.signature_summary(signature_of(module.main), state_of(module, None))
    rows.append(("weights", _size(weights)))
    rows.append(("operators", ", ".join(f"{n} {name}" for name, n in operators.items()) or "none"))
    return {"kind": "source", **facts, "weight_bytes": weights, "operators": operators}, rows


def _of_saved(path: Path) -> tuple[dict[str, Any], summary.Rows]:
    """Its code is not loaded, so a model for another machine can be described too."""
    with options.explaining_unreadable(path):
        program = archive.read(path, mapped=True)
    facts, rows = summary.program_summary(program, None)
    segments, steps = len(program.segments), sum(len(segment.steps) for segment in program.segments)
    rows += [("weights", _size(program.weights.nbytes)), ("steps", steps), ("segments", segments)]
    sizes = {"weight_bytes": program.weights.nbytes, "steps": steps, "segments": segments}
    if program.attachment:  # Its inputs and its cache are `baton.llm`'s business.
        rows = [("language model", "run it with `baton chat` or `baton.llm.load`"), *rows[-3:]]
    return {"kind": "saved", **facts, **sizes}, rows


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count:,} bytes"
