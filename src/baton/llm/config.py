"""A model's settings, read with the type that each should have."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from baton.base.errors import FormatError

_LARGEST_COUNT = 1 << 31


class Config:
    """Settings under the names of transformers' `config.json`. One that is null counts as left out."""

    def __init__(self, values: Any, place: str) -> None:
        if not isinstance(values, Mapping):
            raise FormatError(f"{place} must hold named settings, not {values!r:.60}")
        self.values, self.place = values, place

    def with_defaults(self, defaults: Mapping[str, Any]) -> Config:
        return Config({**defaults, **self.values}, self.place)

    def get(self, name: str, default: Any = None) -> Any:
        return default if self.values.get(name) is None else self.values[name]

    def count(self, name: str, default: int | None = None, most: int = _LARGEST_COUNT) -> int:
        if type(value := self._required(name, default)) is not int or not 0 < value <= most:
            raise self.misfit(name, f"a whole number from 1 to {most}")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        if type(value := self._required(name, default)) not in (int, float) or not 0 <= value < math.inf:
            raise self.misfit(name, "a number that is 0 or more")
        return float(value)

    def positive(self, name: str, default: float | None = None) -> float:
        if not (value := self.number(name, default)):
            raise self.misfit(name, "more than 0")
        return value

    def sequence(self, name: str, length: int, default: list[Any] | None = None) -> list[Any]:
        if not isinstance(value := self._required(name, default), list) or len(value) < length:
            raise self.misfit(name, f"a list of {length}")
        return value[:length]

    def misfit(self, name: str, wanted: str) -> FormatError:
        return FormatError(f"{name} in {self.place} must be {wanted}, not {self.values.get(name)!r:.60}")

    def _required(self, name: str, default: Any) -> Any:
        if (value := self.get(name, default)) is None:
            raise FormatError(f"{self.place} does not give {name}")
        return value
