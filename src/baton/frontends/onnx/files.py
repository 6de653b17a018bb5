"""Read a model from its file, in the binary or the text form."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from baton.base.errors import FormatError, UnsupportedError
from baton.base.files import refuse_lfs_pointer
from baton.base.forks import cached_property
from baton.frontends.onnx.external import Folder, version_of
from baton.frontends.onnx.outline import outline_of
from baton.frontends.onnx.structure import every_graph

OLDEST_OPSET = 7


@dataclass(frozen=True)
class Source:
    """A model, and where it came from. Its external and large weights have not been read."""

    model: onnx.ModelProto
    name: str
    """What diagnostics call it."""
    folder: Folder | None
    opsets: Mapping[str, int]
    """The version of each domain. The default one is called ""."""
    defers: bool = False
    """Whether large weights may stay in their files for as long as the graph lives."""

    @cached_property
    def functions(self) -> dict[tuple[str, str, str], onnx.FunctionProto]:
        return {(domain_of(f), f.name, f.overload): f for f in self.model.functions}

    def function_of(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        """The model's own function that a node calls, if it calls one."""
        return self.functions.get((domain_of(node), node.op_type, node.overload))


def domain_of(owner: onnx.NodeProto | onnx.FunctionProto | onnx.OperatorSetIdProto) -> str:
    return "" if owner.domain == "ai.onnx" else str(owner.domain)


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    """A domain that is listed twice has the later version."""
    return {domain_of(x): x.version for x in sorted(owner.opset_import, key=lambda x: x.version)}


def read_source(source: str | os.PathLike[str] | onnx.ModelProto) -> Source:
    if isinstance(source, onnx.ModelProto):
        model, name, folder = source, f"<{source.graph.name or 'model'}>", None
    elif isinstance(source, str | os.PathLike):
        (model, folder), name = _read_model(Path(source)), str(Path(source))
    else:
        raise FormatError(f"expected a path or an onnx.ModelProto, not a {type(source).__name__}")
    if not model.graph.output:
        lack = "its graph has no outputs" if model.HasField("graph") else "it has no graph"
        raise FormatError(f"{name} is not a complete ONNX model: {lack}")
    return Source(model, name, folder, {**opsets_of(model), "": _opset(model, name)})


def _read_model(path: Path) -> tuple[onnx.ModelProto, Folder]:
    is_text = path.suffix.lower() == ".onnxtxt"
    try:
        with path.open("rb") as file:
            folder = Folder(path, version_of(file.fileno()))
            contents = file.read() if is_text or not path.is_file() else outline_of(file)
            size = file.tell() if file.seekable() else len(contents)
    except (OSError, ValueError) as error:
        raise FormatError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if not contents or contents.isspace():
        raise FormatError(f"expected an ONNX model, but {path} is empty")
    refuse_lfs_pointer(contents, path)
    try:
        return _parse_text(contents, path) if is_text else onnx.load_model_from_string(contents), folder
    except DecodeError:
        raise FormatError(
            f"{path} is truncated, damaged or not an ONNX model",
            notes=[f"it has {size} bytes and starts with {contents[:16]!r}"],
        ) from None


def _parse_text(contents: bytes, path: Path) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(contents.decode("utf-8-sig").replace("\r\n", "\n"))
    except UnicodeDecodeError as error:
        raise FormatError(f"expected ONNX text in UTF-8, but byte {error.start} of {path} is not") from None
    # The parser is C++, and a number that it cannot convert comes out as one of the built-in exceptions.
    except (onnx.parser.ParseError, DecodeError, ValueError, IndexError, RuntimeError) as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        notes = [line[:200] for line in detail.splitlines()]
        raise FormatError(f"{path} is not valid ONNX text", notes=notes) from None


def _is_unchanged_since(version: int, model: onnx.ModelProto) -> bool:
    """Whether every operator means in that opset what it does in the oldest that Baton reads."""
    operators = {node.op_type for body in every_graph(model.graph) for node in body.node}
    return not model.functions and all(
        onnx.defs.has(name, OLDEST_OPSET)
        and onnx.defs.get_schema(name, OLDEST_OPSET).since_version <= version
        for name in operators
    )


def _opset(model: onnx.ModelProto, name: str) -> int:
    newest = onnx.defs.onnx_opset_version()
    if not model.opset_import:
        raise FormatError(f"{name} is not a complete ONNX model: it names no opset", hint="is it truncated?")
    version = opsets_of(model).get("", newest)
    if version > newest or (version < OLDEST_OPSET and not _is_unchanged_since(version, model)):
        raise UnsupportedError(
            f"{name} uses opset {version}, but Baton reads opsets {OLDEST_OPSET} to {newest}",
            hint="upgrade the onnx package" if version > newest else "convert it with onnx.version_converter",
        )
    return version
