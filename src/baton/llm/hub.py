"""Find a model's files: on this machine, or else on the Hugging Face hub."""

from __future__ import annotations

import os
import re
from pathlib import Path

from baton.base.errors import FormatError
from baton.base.files import as_path

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:/(.+\.gguf))?")
_SETTINGS = ["*config.json", "tokenizer.json", "special_tokens_map.json", "chat_template.*"]
_WEIGHTS = ["model*.safetensors", "model.safetensors.index.json"]
_PART = re.compile(r"-\d{5}(?=-of-(\d{5})\.gguf$)")


def parts_of(path: Path) -> list[Path]:
    """Return all the files of a model that is split, as `NAME-00001-of-00003.gguf`, or else just `path`."""
    if not (match := _PART.search(path.name)):
        return [path]
    return [path.with_name(_PART.sub(f"-{i + 1:05}", path.name)) for i in range(int(match[1]) or 1)]


def locate(source: str | os.PathLike[str]) -> Path:
    """Return the file or folder that `source` names, after downloading it if it is the hub's."""
    if os.path.exists(path := as_path(source)):
        return path
    match = _HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    # A slip in a local path should not be sent to the hub as a name.
    if not match or match[1].endswith((".gguf", ".baton")) or os.path.isdir(path.parts[0]):
        hint = "a model on the hub is named OWNER/MODEL, or OWNER/MODEL/FILE.gguf"
        if match and os.path.isdir(path.parts[0]):
            hint = f"there is a folder {path.parts[0]} here, so the hub was not asked"
        raise FormatError(f"there is no file or folder {source}", hint=hint)
    from huggingface_hub import snapshot_download

    repository, file = match.groups()
    patterns = [x.as_posix() for x in parts_of(Path(file))] if file else [*_SETTINGS, *_WEIGHTS]
    try:
        folder = Path(snapshot_download(repository, allow_patterns=patterns))
    except Exception as error:  # Its own, its HTTP client's and the system's have no base in common.
        problem = f"{source} is no file or folder, and the hub did not give it"
        raise FormatError(problem, notes=str(error).splitlines()[:4]) from error
    if not (found := folder / (file or "config.json")).exists():
        hint = f"if it has GGUF files, name one, as in {repository}/FILE.gguf"
        raise FormatError(f"{repository} has no {found.name}", hint=hint)
    return found if file else folder
