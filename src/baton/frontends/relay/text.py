"""Relay programs from text."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from baton.base.collector import deferring_full_collections
from baton.base.errors import FormatError
from baton.base.files import refuse_lfs_pointer
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.frontends.relay import ops  # noqa: F401  (the text names them)
from baton.graph import Module, TensorType, TupleType, Type
from baton.graph.inference import infer_types
from baton.graph.text.parser import Parsed
from baton.graph.types import tensors_in


@reporting_lack_of_memory()
@deferring_full_collections()
def parse(
    text: str,
    name: str = "<text>",
    known: Module | None = None,
    tables: Mapping[str, Sequence[Any]] | None = None,
) -> Parsed:
    """`known` supplies globals and types, and `tables` more entries for the metadata."""
    repairs = {
        "split": _recover_sections,
        "nn.batch_matmul": _recover_transpose,
        "device_copy": _name_devices,
    }
    return Parsed(text, name, known, tables, repairs)


def read_module(path: str | os.PathLike[str]) -> Module:
    try:
        text = Path(path).read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise FormatError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    refuse_lfs_pointer(text[:100].encode(), path)
    module = parse(text, str(path)).module
    if "main" not in module.functions:
        raise FormatError(f"{path} has no function @main" if text.strip() else f"{path} is empty")
    return infer_types(module)


def _recover_sections(attrs: dict[str, Any], operands: list[Type | None], result: Type | None) -> None:
    """TVM keeps a split's sections in the metadata."""
    given = attrs.get("indices_or_sections", ())
    if given is not None and not (isinstance(given, tuple) and None in given):
        return
    if not isinstance(result, TupleType):
        raise FormatError("the sections of this split are in metadata that the text does not have")
    sizes = [t.shape[attrs.get("axis", 0)] for t in tensors_in(result)]
    attrs["indices_or_sections"] = list(itertools.accumulate(sizes[:-1])) if given else len(sizes)


def _name_devices(attrs: dict[str, Any], operands: list[Type | None], result: Type | None) -> None:
    """TVM prints `src_device` as `src_virtual_device` or, in older versions, as `src_dev_type`."""
    for name in [name for name in attrs if name.startswith(("src_", "dst_"))]:
        attrs[f"{name[:3]}_device"] = attrs.pop(name)


def _recover_transpose(attrs: dict[str, Any], operands: list[Type | None], result: Type | None) -> None:
    """Up to TVM 0.7 the second operand was always transposed, and no attribute said so."""
    match operands, result:
        case [TensorType((_, _, depth)), TensorType((_, rows, columns))], _ if not attrs.get("transpose_a"):
            if isinstance(rows, int) and isinstance(depth, int) and rows != depth == columns:
                attrs.setdefault("transpose_b", True)
