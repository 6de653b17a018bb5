"""`relay.vm`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from baton.tvm.relay.build_module import legalized, library_of, prepared
from baton.tvm.runtime.vm import Executable


def compile(
    mod: Any, target: Any = None, target_host: Any = None, params: Mapping[str, Any] | None = None
) -> Executable:
    """`main` can be invoked, and so can each other function that has no type parameters."""
    module = legalized(prepared(mod, params))
    others = [name for name, f in module.functions.items() if name != "main" and not f.type_params]
    entries = ["main", *others] if "main" in module.functions or not others else others
    return Executable(library_of(module, target, entries, target_host=target_host))
