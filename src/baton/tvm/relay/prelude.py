"""The Prelude: lists, options and trees."""

from __future__ import annotations

from typing import Any

from baton.tvm.ir.module import IRModule


class Prelude:
    """Its attributes are the module's globals, types and constructors, the last also in lower case."""

    def __init__(self, mod: IRModule | None = None) -> None:
        self.mod = IRModule() if mod is None else mod
        own = self.mod.clone()
        self.mod.import_from_std("prelude.rly")
        self.mod.update(own)

    def __getattr__(self, name: str) -> Any:
        mod = vars(self).get("mod") or IRModule()
        if name in mod:
            return mod.get_global_var(name)
        for var, data in mod.type_definitions.items():
            for thing in (var, *data.constructors):
                if name in (thing.name_hint, thing.name_hint.lower()):
                    return thing
        if name in ("l", "optional"):
            return mod.get_global_type_var("List" if name == "l" else "Option")
        raise AttributeError(f"the Prelude has no {name!r}")
