"""Import whatever a user hands in as a model, giving a graph module."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from baton.backends.interface import backend_class
from baton.base.collector import deferring_full_collections
from baton.base.errors import FormatError, UnsupportedError
from baton.base.files import as_path
from baton.base.formats import LISTED_SUFFIXES, is_source, refuse_foreign_format
from baton.base.overwrites import announce_input
from baton.graph import Function, Module
from baton.graph.inference import infer_types
from baton.passes.fix_shapes import fix_shapes
from baton.runtime.model import Model


@deferring_full_collections()
def module_of(
    model: Any,
    shapes: Mapping[str, Sequence[int]] | None = None,
    target: str = "cpu",
    defers: bool = False,
    state: Collection[str] = (),
) -> Module:
    """Return `model` as a typed module. One that `defers` may go on reading its weights from their files."""
    if hasattr(model, "as_baton"):
        model = model.as_baton()
    if isinstance(model, str | os.PathLike):
        announce_input(as_path(model))
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".relay":
        from baton.frontends.relay.text import read_module

        model = read_module(model)
    if isinstance(model, Function):
        model = Module({"main": model})
    if isinstance(model, Module):
        model = infer_types(model)
        return fix_shapes(model, shapes) if shapes else model
    if type(model).__name__ == "ExportedProgram" or (
        isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".pt2"
    ):
        return _from_pytorch(model, shapes)
    if isinstance(model, str | os.PathLike) and not is_source(Path(model)):
        refuse_foreign_format(Path(model))
        hint = "open a saved model with `baton.load`" if Path(model).suffix == ".baton" else None
        raise FormatError(f"cannot tell what {model} is: its name must end in {LISTED_SUFFIXES}", hint=hint)
    if isinstance(model, str | os.PathLike) or type(model).__name__ == "ModelProto":
        from baton.frontends.onnx import import_model

        keeps_float32 = target == "reference" or backend_class(str(target)).keeps_float32
        return import_model(model, shapes, keeps_float32, defers, state)
    if isinstance(model, Model):
        raise UnsupportedError("a compiled model has forgotten its graph", hint="pass the model's source")
    hint = "pass a path, an onnx.ModelProto, a torch.export.ExportedProgram or a graph module"
    if hasattr(model, "state_dict"):
        hint = "pass `torch.export.export(model, inputs)`, or call `torch.compile(model, backend='baton')`"
    raise FormatError(f"cannot compile a {type(model).__name__}", hint=hint)


def _from_pytorch(program: Any, shapes: Mapping[str, Sequence[int]] | None) -> Module:
    if importlib.util.find_spec("torch") is None:
        raise UnsupportedError(f"reading {program} needs PyTorch", hint="pip install 'baton-compiler[torch]'")
    from baton.frontends.torch import import_program

    return import_program(program, shapes)
