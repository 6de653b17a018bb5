"""Python functions by global name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from baton.base.errors import did_you_mean
from baton.base.span import here
from baton.tvm.error import TVMValueError

_functions: dict[str, Callable[..., Any]] = {}


def register_func(func_name: Any, f: Callable[..., Any] | None = None, override: bool = False) -> Any:
    """Also a decorator, with or without a name."""
    if callable(func_name):
        func_name, f = func_name.__name__, func_name

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        if func_name in _functions and not override:
            raise TVMValueError(
                f"{func_name!r} is already registered", span=here(), hint="pass override=True"
            )
        _functions[func_name] = function
        return function

    return register(f) if f else register


def get_global_func(name: str, allow_missing: bool = False) -> Callable[..., Any] | None:
    if name not in _functions and not allow_missing:
        raise TVMValueError(
            f"no function is registered as {name!r}", span=here(), hint=did_you_mean(name, _functions)
        )
    return _functions.get(name)
