"""The types in a function's signature."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any


def annotations_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Postponed annotations may name the locals of the code that is defining `function`."""
    visible: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals is function.__globals__:
            visible = {**frame.f_locals, **visible}
    return inspect.get_annotations(function, locals=visible, eval_str=True)
