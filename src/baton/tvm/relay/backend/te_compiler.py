"""TVM keeps lowered operators between builds, and scripts clear them. Baton keeps none that go stale."""

from __future__ import annotations


class TECompiler:
    def clear(self) -> None:
        pass


get = TECompiler
