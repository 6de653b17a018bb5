"""Printable names: different things never share one."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable


class Names:
    """Gives each object an ASCII identifier close to the name that it asks for."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._given: dict[Hashable, str] = {}
        self._last_suffix = dict.fromkeys(reserved, 0)

    def of(self, thing: Hashable, wanted: str) -> str:
        if thing not in self._given:
            self._given[thing] = self.fresh(wanted)
        return self._given[thing]

    def fresh(self, wanted: str) -> str:
        stem = re.sub(r"\W", "_", wanted, flags=re.ASCII)
        name = stem = stem if stem[:1].isalpha() else "v" + stem
        while name in self._last_suffix:
            self._last_suffix[stem] += 1
            name = f"{stem}_{self._last_suffix[stem]}"
        self._last_suffix[name] = 0
        return name
