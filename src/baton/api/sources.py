"""Whatever a user hands in as a model, as a graph module."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from baton.base.errors import FormatError
from baton.graph import Function, Module
from baton.graph.inference import infer_types
from baton.passes.fix_shapes import fix_shapes


def module_of(model: Any, shapes: Mapping[str, Sequence[int]] | None = None) -> Module:
    if hasattr(model, "as_baton"):
        model = model.as_baton()
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".relay":
        from baton.frontends.relay.text import read_module

        model = read_module(model)
    if isinstance(model, Function):
        model = Module({"main": model})
    if isinstance(model, Module):
        model = infer_types(model)
        return infer_types(model.with_function("main", fix_shapes(model.main, shapes))) if shapes else model
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() not in (".onnx", ".onnxtxt"):
        hint = "open a saved model with `baton.load`" if Path(model).suffix == ".baton" else None
        raise FormatError(
            f"cannot tell what {model} is: its name must end in .onnx, .onnxtxt or .relay", hint=hint
        )
    if isinstance(model, str | os.PathLike) or type(model).__name__ == "ModelProto":
        from baton.frontends.onnx import import_model

        return import_model(model, shapes)
    raise FormatError(
        f"cannot compile a {type(model).__name__}", hint="pass a path, an onnx.ModelProto or a graph module"
    )
