"""A command's inputs and outputs as NumPy files."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from baton.base.dtype import Array
from baton.base.errors import FormatError, InputError
from baton.base.files import replacing
from baton.cli.options import Fill
from baton.runtime.program import TensorSpec


def inputs_for(
    specs: Sequence[TensorSpec], path: Path | None, shapes: Mapping[str, Sequence[int]], fill: Fill
) -> dict[str, Array]:
    if path is None:
        random = np.random.default_rng(0)
        return {spec.name: _filled(spec, shapes.get(spec.name), fill, random) for spec in specs}
    try:
        loaded = np.load(path)
        if not isinstance(loaded, np.ndarray):
            return dict(loaded)
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise FormatError(f"{path} is not an .npz or .npy file of numbers, or is damaged") from None
    if len(specs) != 1:
        raise InputError(
            f"{path} holds one array, but the model has {len(specs)} inputs", hint="use an .npz file"
        )
    return {specs[0].name: loaded}


def _filled(spec: TensorSpec, shape: Sequence[int] | None, fill: Fill, random: np.random.Generator) -> Array:
    """A symbolic extent is 1 unless it is given. Random integers are 0 or 1, which serve as any index."""
    shape = [n if isinstance(n, int) else 1 for n in spec.shape] if shape is None else shape
    if fill is not Fill.RANDOM:
        return np.full(shape, fill is Fill.ONES, spec.dtype)
    values = random.integers(0, 2, shape) if spec.dtype.kind in "biu" else random.standard_normal(shape)
    return np.asarray(values).astype(spec.dtype)


def save(path: Path, arrays: Mapping[str, Array]) -> None:
    # Not `np.savez`, which takes the names as keywords and so cannot write an output called "file".
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def glimpse(array: Array) -> str:
    return np.array2string(array.reshape(-1), precision=4, threshold=6, edgeitems=3, max_line_width=200)
