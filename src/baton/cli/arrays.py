"""A command's inputs and outputs as NumPy files."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import ml_dtypes
import numpy as np

from baton.base.dtype import Array
from baton.base.errors import FormatError, InputError
from baton.base.files import refuse_lfs_pointer, replacing
from baton.cli.options import Fill
from baton.runtime.made_up import made_up_inputs
from baton.runtime.program import TensorSpec

Stored = Array | dict[str, Array]
"""What an .npy or an .npz file holds."""


def inputs_for(
    specs: Sequence[TensorSpec], stored: Stored | None, shapes: Mapping[str, Sequence[int]], fill: Fill
) -> dict[str, Array]:
    require_tensors(specs)
    if stored is None:
        return made_up_inputs(specs, shapes, {Fill.ZEROS: 0, Fill.ONES: 1}.get(fill))
    if isinstance(stored, np.ndarray) and len(specs) != 1:
        problem = f"an .npy file holds one array, but the model has {len(specs)} inputs"
        raise InputError(problem, hint="use an .npz file")
    arrays = {specs[0].name: stored} if isinstance(stored, np.ndarray) else stored
    if "arr_0" in arrays and all(spec.name != "arr_0" for spec in specs):
        names = ", ".join(f"{spec.name!r}: ..." for spec in specs)
        raise InputError(
            "the file's arrays have no names", hint=f"write it with np.savez(file, **{{{names}}})"
        )
    return arrays


def require_tensors(specs: Sequence[TensorSpec]) -> None:
    for spec in specs:
        if spec.is_sequence or spec.is_optional:
            raise InputError(f"the command takes and gives only tensors, not {spec}", hint="use Python")


def read(path: Path) -> Stored:
    try:
        with open(path, "rb") as file:
            refuse_lfs_pointer(file.peek(), path)
            loaded = np.load(file)
            if isinstance(loaded, np.ndarray):
                return _typed(loaded)
            return {name: _typed(np.asarray(x)) for name, x in loaded.items()}
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise FormatError(f"{path} is not an .npz or .npy file of numbers, or is damaged") from None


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
