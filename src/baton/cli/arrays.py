"""A command's inputs and outputs as NumPy files."""

from __future__ import annotations

import sys
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np

from baton.base.dtype import Array
from baton.base.errors import FormatError, InputError
from baton.base.files import refuse_lfs_pointer, replacing
from baton.cli.options import Fill, Settings
from baton.runtime.arguments import in_order
from baton.runtime.made_up import made_up_inputs
from baton.runtime.model import Model
from baton.runtime.program import TensorSpec

_DAMAGE = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)


class InputFile:
    """An .npy or an .npz file. Of the latter, only the entries that a model takes are ever read."""

    def __init__(self, path: Path) -> None:
        """A file that is missing or damaged is refused now, before the model is compiled."""
        self._path = path
        with self._opened() as loaded:
            self._only = loaded if isinstance(loaded, np.ndarray) else None

    def __call__(
        self, specs: Sequence[TensorSpec], seed: TensorSpec | None, state: Collection[str] = ()
    ) -> dict[str, Array]:
        """The arrays for a model that has these inputs. It can do without its seed and its state."""
        names = [spec.name for spec in specs if spec.name not in state]
        if self._only is not None:
            if len(names) != 1:
                problem = f"an .npy file holds one array, but the model has {len(names)} inputs"
                raise InputError(problem, hint="use an .npz file")
            return {names[0]: _typed(self._only)}
        with self._opened() as entries:
            self._require(names, [name for name in entries.files if name not in state])
            names += [name for name in [*state, *([seed.name] if seed else [])] if name in entries]
            if unused := [name for name in entries if name not in names]:
                listed = ", ".join(map(repr, unused))
                print(f"note: the model has no input for {listed} in {self._path}", file=sys.stderr)
            return {name: self._entry(entries, name) for name in names}

    def _require(self, names: Sequence[str], found: Sequence[str]) -> None:
        if all(name in found for name in names):
            return
        if "arr_0" in found and "arr_0" not in names:
            keywords = ", ".join(f"{name!r}: ..." for name in names)
            hint = f"write it with np.savez(file, **{{{keywords}}})"
            raise InputError("the file's arrays have no names", hint=hint)
        # With an input missing, another entry is likely to be that input misspelled, and this says so.
        in_order(names, (), dict.fromkeys(found))

    def _entry(self, entries: Mapping[str, Any], name: str) -> Array:
        try:
            return _typed(np.asarray(entries[name]))
        except _DAMAGE:
            raise FormatError(f"{name!r} in {self._path} is not an array of numbers, or is damaged") from None

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with open(self._path, "rb") as file:
                refuse_lfs_pointer(file.peek(), self._path)
                if not file.seekable():
                    raise FormatError(f"cannot read {self._path}: inputs must be a file, not a pipe")
                yield np.load(file)
        except OSError as error:
            raise FormatError(f"cannot read {self._path}: {error.strerror}") from None
        except _DAMAGE:
            raise FormatError(f"{self._path} is not an .npz or .npy file of numbers, or is damaged") from None


def inputs_for(model: Model, stored: InputFile | None, settings: Settings, fill: Fill) -> dict[str, Array]:
    require_tensors(model.inputs)
    if stored is None:
        value, keywords = {Fill.ZEROS: 0, Fill.ONES: 1}.get(fill), settings.keywords
        return made_up_inputs(model.inputs, keywords["shapes"], value, keywords["typical"])
    return stored(model.inputs, model.seed, model.state)


def require_tensors(specs: Sequence[TensorSpec]) -> None:
    for spec in specs:
        if spec.is_sequence or spec.is_optional:
            raise InputError(f"the command takes and gives only tensors, not {spec}", hint="use Python")


def _typed(array: Array) -> Array:
    """NumPy's files have no name for bfloat16, and hold it as plain bytes."""
    return array.view(ml_dtypes.bfloat16) if array.dtype == np.dtype("V2") else array


def save(path: Path, arrays: Mapping[str, Array]) -> None:
    with replacing(path) as file:
        if path.suffix.lower() != ".npy":
            _write_archive(file, arrays)
        elif len(arrays) == 1:
            np.save(file, next(iter(arrays.values())))
        else:
            problem = f"{path} can hold one array, but the model has {len(arrays)} outputs"
            raise InputError(problem, hint="use an .npz file")


def _write_archive(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    # Not `np.savez`, which takes the names as keywords and so cannot write an output called "file".
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def glimpse(array: Array) -> str:
    return np.array2string(array.reshape(-1), precision=4, threshold=6, edgeitems=3, max_line_width=200)
