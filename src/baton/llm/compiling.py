"""From a model's files to a compiled model. Only this path imports the compiler."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from baton.api.compile import checked_keywords, compile
from baton.graph import Constant, Node, constant, transform
from baton.llm.decoder import decoder_of
from baton.llm.folders import read_folder
from baton.llm.gguf_files import read_gguf
from baton.llm.model import Description
from baton.runtime.model import Model


def compile_checkpoint(path: Path, options: Mapping[str, Any]) -> tuple[Model, Description]:
    """Compile a folder or a GGUF file."""
    options = checked_keywords(options, "state", "shapes")
    with ExitStack() as stack:
        checkpoint = read_folder(path) if path.is_dir() else read_gguf(path, stack)
        module, state = decoder_of(checkpoint)
        if options["target"] == "reference" or options["passes"]:
            # Either may keep the graph after the files have closed.
            module = module.with_each(lambda function: function.with_body(transform(function.body, _held)))
        model = compile(module, state=state, **options)
    architecture = checkpoint.architecture
    limits = [x.rotary.short_context for x in architecture.layers if x.rotary and x.rotary.short_context]
    short_context = min(limits, default=architecture.context)
    return model, Description(architecture.vocabulary, architecture.context, short_context, checkpoint.text)


def _held(n: Node) -> Node:
    return constant(n.value) if isinstance(n, Constant) else n
