"""IR node machinery: small immutable classes, and walks that do not use Python's stack."""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar, dataclass_transform
from weakref import WeakValueDictionary

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def node(cls: type[T]) -> type[T]:
    """A slotted class, compared by identity. Only the type checker holds it frozen: that is free."""
    return dataclass(slots=True, eq=False, repr=False)(cls)


class Weak:
    """A slotted base whose instances can be referred to weakly."""

    __slots__ = ("__weakref__",)


_instances: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


class Interned(type):
    """Metaclass under which equal fields give the same object, so that `is` compares structure."""

    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *fields)
        found = _instances.get(key)
        if found is None:
            found = _instances.setdefault(key, super().__call__(*fields))
        return found


def post_order(roots: Iterable[H], children: Callable[[H], Iterable[H]]) -> Iterator[H]:
    """Everything reachable from `roots`, once each, children first and from left to right."""
    seen: set[H] = set()
    path: list[H] = []
    pending = [iter(roots)]
    while pending:
        for child in pending[-1]:
            if child not in seen:
                seen.add(child)
                path.append(child)
                pending.append(iter(children(child)))
                break
        else:
            pending.pop()
            if path:
                yield path.pop()


Recursion: TypeAlias = Generator["Recursion[Any]", Any, T]
"""A recursive function that writes `(yield f(x))` where it would call `f(x)`. See `trampoline`."""


def trampoline(recursion: Recursion[T]) -> T:
    """Run a recursion on the heap, so that its depth is bounded by memory alone."""
    stack: list[Recursion[Any]] = [recursion]
    result: Any = None
    try:
        while stack:
            try:
                stack.append(stack[-1].send(result))
                result = None
            except StopIteration as finished:
                stack.pop()
                result = finished.value
    finally:
        # After an error, leave the callers' `with` blocks innermost first, as a real stack would.
        for caller in reversed(stack):
            caller.close()
    return result  # type: ignore[no-any-return]


def each(calls: Iterable[Recursion[T]]) -> Recursion[tuple[T, ...]]:
    """The results of several recursive calls: `values = yield from each(f(x) for x in xs)`."""
    results = []
    for call in calls:
        results.append((yield call))
    return tuple(results)
