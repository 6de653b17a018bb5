"""Parameters as bytes and as files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from baton.base.errors import FormatError
from baton.base.files import replacing
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.frontends.relay.params import decode_params, encode_params
from baton.tvm.runtime.ndarray import NDArray


@reporting_lack_of_memory()
def save_param_dict(params: Mapping[str, Any]) -> bytearray:
    return bytearray(encode_params({name: np.asarray(x) for name, x in params.items()}))


@reporting_lack_of_memory()
def load_param_dict(param_bytes: bytes | bytearray) -> dict[str, NDArray]:
    return {name: NDArray(x) for name, x in decode_params(param_bytes).items()}


def save_param_dict_to_file(params: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    with replacing(path) as file:
        file.write(save_param_dict(params))


@reporting_lack_of_memory()
def load_param_dict_from_file(path: str | os.PathLike[str]) -> dict[str, NDArray]:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None
    return {name: NDArray(x) for name, x in decode_params(data, str(path)).items()}
