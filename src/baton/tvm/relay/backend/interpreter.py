"""The values that the interpreter gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from baton import graph
from baton.runtime.values import Data, Reference
from baton.tvm.ir.base import face_of
from baton.tvm.runtime.container import ADT, RefValue, shown

__all__ = ["ConstructorValue", "RefValue", "interpreted"]


class _Fields(ADT):
    def __init__(self, tag: int, fields: Sequence[Any], module: graph.Module | None = None) -> None:
        super().__init__(tag, fields)
        self._module = module or graph.Module()

    def _shown(self, value: Any) -> Any:
        return interpreted(value, self._module)


class ConstructorValue(_Fields):
    def __init__(
        self, tag: int, fields: Sequence[Any], constructor: Any = None, module: graph.Module | None = None
    ) -> None:
        super().__init__(tag, fields, module)
        self.constructor = constructor


def interpreted(value: Any, module: graph.Module) -> Any:
    if isinstance(value, Data):
        constructors = (c for data in module.types.values() for c in data.constructors)
        found = next((c for c in constructors if (c.name, c.tag) == (value.constructor, value.tag)), None)
        return ConstructorValue(value.tag, value.fields, face_of(found), module)
    if isinstance(value, Reference):
        return RefValue(interpreted(value.value, module))
    return _Fields(0, value, module) if isinstance(value, tuple) else shown(value)
