"""`baton.llm.load`, and the cache of whole compiled models that lets a second run start at once."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from baton.base.errors import BatonError, FormatError, UnsupportedError
from baton.base.files import refuse_lfs_pointer
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.base.version import source_digest
from baton.compiler import cache
from baton.llm.hub import locate, parts_of
from baton.llm.model import Description, LanguageModel
from baton.runtime import jit
from baton.runtime.model import load as load_model
from baton.runtime.model import native_of, thread_count

LARGEST_MODEL_CACHE = 16 << 30

_DEFAULTS: dict[str, Any] = {"target": "cpu", "opt_level": 3, "passes": ()}
_DEFAULTS |= dict.fromkeys(["precision", "weights", "typical", "tuning"])

_CACHED_OPTIONS = {"opt_level", "precision", "weights", "typical"}
"""Those that a key can describe. A model that is given any other is not cached."""

_EXTRA = ("gguf", "huggingface_hub", "safetensors", "tokenizers")
_SUFFIXES = (".json", ".jinja", ".safetensors")


@reporting_lack_of_memory()
def load(source: str | os.PathLike[str], target: str = "cpu", **options: Any) -> LanguageModel:
    """Load a hub name, a folder of safetensors, a GGUF file, or what `LanguageModel.save` wrote.

    The options are those of `baton.compile`, except `shapes` and `state`. A saved model takes only `threads`.
    """
    require_extra()
    path, options = locate(source), {"target": target, **options}
    threads, observer = options.get("threads"), options.get("observer")
    asked = {name: x for name, x in options.items() if name not in ("threads", "observer")}
    asked = {name: x for name, x in asked.items() if name not in _DEFAULTS or x != _DEFAULTS[name]}
    if observer and (observer.reads_kernels or observer.reads_llvm_ir):
        asked["observer"] = observer  # More than a progress bar, so it must see a compilation.
    if _is_saved_model(path):
        for name in asked:
            hint = "it takes only threads; for the others, load the model that it was made from"
            raise BatonError(f"{path} is compiled already, so it cannot take the option {name}", hint=hint)
        return _open(path, threads, [])
    files = sorted(x for x in path.iterdir() if x.suffix in _SUFFIXES) if path.is_dir() else parts_of(path)
    if entry := _cache_entry(files, asked, thread_count(threads)):
        with contextlib.suppress(
            BatonError
        ):  # A cache that is damaged, or cannot be written, only costs time.
            model = _open(entry, threads, files)
            cache.mark_as_used(entry)
            return model
    from baton.llm.compiling import compile_checkpoint

    model = LanguageModel(*compile_checkpoint(path, options), files)
    if entry and entry == _cache_entry(files, asked, thread_count(threads)):
        _store(model, entry)
    return model


def require_extra() -> None:
    if missing := [name for name in _EXTRA if not importlib.util.find_spec(name)]:
        hint = "pip install 'baton-compiler[llm]'"
        raise UnsupportedError(f"language models need {', '.join(missing)}", hint=hint)


def _is_saved_model(path: Path) -> bool:
    try:
        if path.is_dir():
            return False
        if not path.is_file():
            raise FormatError(f"cannot read {path}: a model must be a file or a folder")
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None
    refuse_lfs_pointer(start, path)
    if not start.startswith((b"PK", b"GGUF")):
        hint = "give the folder that holds it" if path.suffix in _SUFFIXES else None
        raise FormatError(f"{path} is neither a GGUF file nor a saved language model", hint=hint)
    return start.startswith(b"PK")


def _open(path: Path, threads: int | None, sources: list[Path]) -> LanguageModel:
    model = load_model(path, threads)
    return LanguageModel(model, Description.decode(native_of(model).program.attachment, path), sources)


def _cache_entry(files: list[Path], options: Mapping[str, Any], threads: int) -> Path | None:
    """Return where the compiled model is kept, if it can be. Any write to a file changes its `st_ctime`."""
    if options.keys() - _CACHED_OPTIONS:
        return None
    try:
        stamps = [
            (x.name, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for x in files for s in [x.stat()]
        ]
    except OSError:
        return None
    machine = llvmlite.__version__, llvm.get_host_cpu_name(), sorted(jit.host_features())
    key = (stamps, sorted(options.items()), threads, machine, source_digest())
    return cache.directory() / "models" / f"{hashlib.sha256(ascii(key).encode()).hexdigest()}.baton"


def _store(model: LanguageModel, entry: Path) -> None:
    with contextlib.suppress(BatonError, OSError):
        if (size := len(native_of(model.model).program.weights)) <= LARGEST_MODEL_CACHE:
            entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            cache.sweep(entry.parent, ".baton", LARGEST_MODEL_CACHE - size)
            model.save(entry)
