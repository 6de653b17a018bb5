"""What all of Relay's objects share. Each is a face on one of Baton's, and faces are made as needed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Self

from baton.base.display import Displayed


class Face(Displayed):
    _faces: ClassVar[dict[type, type[Face]]] = {}
    native: Any

    def __init_subclass__(cls, of: type | None = None) -> None:
        if of is not None:
            Face._faces[of] = cls

    @classmethod
    def over(cls, native: Any) -> Self:
        face = object.__new__(cls)
        face.native = native
        return face

    def as_baton(self) -> Any:
        return self.native

    def _identity(self) -> object:
        return self.native

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Face) and type(self) is type(other) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def same_as(self, other: object) -> bool:
        return self == other

    def __repr__(self) -> str:
        return repr(self.native)

    def __deepcopy__(self, _: object) -> Self:
        return self.over(self.native)


def face_of(native: Any) -> Any:
    """None stays None, and a tuple becomes a list."""
    if isinstance(native, tuple | list):
        return list(map(face_of, native))
    kind = next((Face._faces[base] for base in type(native).__mro__ if base in Face._faces), None)
    return kind.over(native) if kind else native


def field(name: str, shown: Callable[[Any], Any] = face_of) -> Any:
    """A property that shows a field of the native object."""
    return property(lambda self: shown(getattr(self.native, name)))


def unwrapped(thing: Any) -> Any:
    if isinstance(thing, list | tuple):
        return tuple(map(unwrapped, thing))
    return thing.as_baton() if hasattr(thing, "as_baton") else thing
