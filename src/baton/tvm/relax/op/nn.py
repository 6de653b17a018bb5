"""`relax.op.nn`."""

from __future__ import annotations

import functools
from typing import Any

from baton.tvm.relax.op.calling import functions_in

_FUNCTIONS = functions_in("relax.nn")
_pad = _FUNCTIONS["pad"]

globals().update(_FUNCTIONS)


@functools.wraps(_pad)
def pad(*args: Any, **kwargs: Any) -> Any:
    # TVM 0.19 takes the value before the mode, and later versions take the mode first.
    if len(args) in (3, 4) and isinstance(args[2], str):
        return _pad(*args[:2], *args[3:], pad_mode=args[2], **kwargs)
    return _pad(*args, **kwargs)
