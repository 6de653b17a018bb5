"""Pragmas, attributes and annotations on loops. Nearly all tell TVM how to be fast, and are passed over."""

from __future__ import annotations

from collections.abc import Iterable

from baton.base.errors import UnsupportedError
from baton.base.span import here

_LOAD_IT = "compile it to a library, and load that with `ctypes.CDLL(path, ctypes.RTLD_GLOBAL)`"
_REFUSED = {
    "import_c": _LOAD_IT,
    "import_llvm": _LOAD_IT,
    "debug_skip_region": "leave out the statements that should not run",
}
"""Those that change what a program does, and what to do instead."""


def require_only_hints(keys: Iterable[str]) -> None:
    for key in keys:
        if hint := _REFUSED.get(key.removeprefix("pragma_")):
            raise UnsupportedError(f"Baton does not carry out the pragma {key!r}", span=here(), hint=hint)
