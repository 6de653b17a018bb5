"""Relay's standard library, which is written in Relay."""

from __future__ import annotations

import functools
from importlib import resources

from baton.base.errors import UnsupportedError
from baton.frontends.relay.text import parse
from baton.graph import Module
from baton.graph.inference import infer_types

_NAMES = ("prelude", "nat")


@functools.cache
def standard_module(name: str) -> Module:
    if name not in _NAMES:
        raise UnsupportedError(f"the standard library has no {name!r}", hint=f"it has {' and '.join(_NAMES)}")
    file = f"{name}.relay"
    return infer_types(parse(resources.files(__name__).joinpath(file).read_text("utf-8"), file).module)
