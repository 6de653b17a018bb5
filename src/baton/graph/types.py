"""The types of graph values. They are interned, so `is` compares them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from baton import scalar
from baton.base import dtype as dtypes
from baton.base.display import Displayed
from baton.base.dtype import Array, DType, dtype_of
from baton.base.errors import ShapeError, UnsupportedError
from baton.base.node import Interned, Recursion, Weak, each, node, post_order, trampoline
from baton.base.span import here
from baton.runtime.limits import DEEPEST_TUPLE, HIGHEST_RANK, LARGEST_TENSOR, LARGEST_TUPLE
from baton.scalar import Extent

ANY = scalar.Var("?")
"""An extent of which nothing is known, not even that it equals another `ANY`."""

_symbols: WeakValueDictionary[str, scalar.Var] = WeakValueDictionary()


def symbol(name: str) -> scalar.Var:
    """Return the symbolic extent with this name."""
    return _symbols.setdefault(name, scalar.Var(name))


class Type(Weak, Displayed):
    """The base of the graph IR's types."""

    __slots__ = ()

    @property
    def parts(self) -> tuple[Type, ...]:
        return ()

    def with_parts(self, parts: tuple[Type, ...]) -> Type:
        return self

    def _shown(self, parts: list[str]) -> str:
        """The text of this, from that of its parts. A type that never has any defines `__repr__`."""
        return repr(self)

    def __repr__(self) -> str:
        shown: dict[Type, str] = {}
        for t in post_order([self], lambda t: t.parts):
            shown[t] = t._shown([shown[part] for part in t.parts])
        return shown[self]


@node
class TensorType(Type, metaclass=Interned):
    """A tensor's shape and dtype. Build one with `tensor_type`, or as `f32[3, "batch"]`."""

    shape: tuple[Extent, ...]
    dtype: DType

    def __post_init__(self) -> None:
        if len(self.shape) > HIGHEST_RANK:
            problem = f"a tensor has {len(self.shape)} axes, more than the limit of {HIGHEST_RANK}"
            raise UnsupportedError(problem, span=here())

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return all(isinstance(extent, int) for extent in self.shape)

    @property
    def bytes(self) -> Extent:
        return scalar.volume([*self.shape, self.dtype.size])

    @property
    def is_too_large(self) -> bool:
        """Whether it is static and beyond the limit. An empty axis counts as 1, as it does for strides."""
        return (
            self.is_static
            and math.prod(max(int(n), 1) for n in self.shape) * self.dtype.size > LARGEST_TENSOR
        )

    def __repr__(self) -> str:
        return f"{self.dtype.short}[{', '.join('?' if n is ANY else str(n) for n in self.shape)}]"


@node
class TupleType(Type, metaclass=Interned):
    fields: tuple[Type, ...]
    depth: int = field(init=False)
    size: int = field(init=False)
    """Its fields, and those of the tuples inside it."""

    def __post_init__(self) -> None:
        inner = [t for t in self.fields if isinstance(t, TupleType)]
        self.depth = 1 + max([t.depth for t in inner], default=0)  # type: ignore[misc]
        self.size = len(self.fields) + sum([t.size for t in inner])  # type: ignore[misc]
        require_small_tuple(self.size)
        # Compiling holds a program to the limit itself. This only stops inference, which is quadratic in it.
        if self.depth > 6 * DEEPEST_TUPLE:
            raise UnsupportedError(f"tuples are nested more than {DEEPEST_TUPLE} deep", span=here())

    @property
    def parts(self) -> tuple[Type, ...]:
        return self.fields

    def with_parts(self, parts: tuple[Type, ...]) -> Type:
        return TupleType(parts)

    def _shown(self, parts: list[str]) -> str:
        return f"({', '.join(parts)}{',' if len(parts) == 1 else ''})"


@node
class TypeVar(Type):
    """A type parameter, distinct from every other of the same name."""

    name: str

    def __repr__(self) -> str:
        return self.name


@node
class FuncType(Type, metaclass=Interned):
    """The type of a function, which may be generic in `type_params`."""

    params: tuple[Type, ...]
    result: Type
    type_params: tuple[TypeVar, ...]

    @property
    def parts(self) -> tuple[Type, ...]:
        return (*self.params, self.result)

    def with_parts(self, parts: tuple[Type, ...]) -> Type:
        return FuncType(parts[:-1], parts[-1], self.type_params)

    def _shown(self, parts: list[str]) -> str:
        return f"fn {list(self.type_params) or ''}({', '.join(parts[:-1])}) -> {parts[-1]}"


@node
class RefType(Type, metaclass=Interned):
    """The type of a mutable cell."""

    value: Type

    @property
    def parts(self) -> tuple[Type, ...]:
        return (self.value,)

    def with_parts(self, parts: tuple[Type, ...]) -> Type:
        return RefType(parts[0])

    def _shown(self, parts: list[str]) -> str:
        return f"ref({parts[0]})"


@node
class DataType(Type, metaclass=Interned):
    """An algebraic data type, which the module defines under `name`."""

    name: str
    args: tuple[Type, ...]

    @property
    def parts(self) -> tuple[Type, ...]:
        return self.args

    def with_parts(self, parts: tuple[Type, ...]) -> Type:
        return DataType(self.name, parts)

    def _shown(self, parts: list[str]) -> str:
        return f"{self.name}[{', '.join(parts)}]"


@node
class Hole(Type):
    """A type that is left to inference."""

    def __repr__(self) -> str:
        return "_"


def require_small_tuple(size: int) -> None:
    if size > LARGEST_TUPLE:
        raise UnsupportedError(
            f"a tuple has {size} fields, more than the limit of {LARGEST_TUPLE}", span=here()
        )


def tensor_type(shape: Iterable[Extent | str], dtype: DType | str) -> TensorType:
    """Return the type of a tensor. A string in `shape` is the symbolic extent of that name."""
    extents = tuple([symbol(n) if isinstance(n, str) else scalar.as_extent(n) for n in shape])
    if any(isinstance(n, int) and n < 0 for n in extents):
        raise ShapeError(f"the shape {list(extents)} has a negative extent", span=here())
    return TensorType(extents, dtype_of(dtype))


def type_of_array(array: Array) -> TensorType:
    return TensorType(array.shape, dtype_of(array.dtype))


def map_type(root: Type, change: Callable[[Type], Type]) -> Type:
    """Rebuild from the leaves up, passing each type through `change`."""
    if not root.parts:
        return change(root)
    done: dict[Type, Type] = {}
    for t in post_order([root], lambda t: t.parts):
        done[t] = change(t.with_parts(tuple([done[part] for part in t.parts])))
    return done[root]


def substitute_types(root: Type, values: Mapping[Any, Type]) -> Type:
    """Replace type variables, all at once."""
    return map_type(root, lambda t: values.get(t, t))


def map_extents(root: Type, change: Callable[[Extent], Extent]) -> Type:
    """Change every extent. Equal parts are visited once each time that they occur."""
    if isinstance(root, TensorType):
        return TensorType(tuple(map(change, root.shape)), root.dtype)
    return trampoline(_map_extents(root, change))


def _map_extents(t: Type, change: Callable[[Extent], Extent]) -> Recursion[Type]:
    if isinstance(t, TensorType):
        return map_extents(t, change)
    return t.with_parts((yield from each(_map_extents(part, change) for part in t.parts)))


def with_extents(root: Type, values: Mapping[scalar.Var, Any]) -> Type:
    return map_extents(root, lambda extent: scalar.substitute_extent(extent, values))


def forgetting(root: Type, symbols: Collection[scalar.Var]) -> Type:
    """`root` with `ANY` for each extent that depends on one of `symbols`."""
    return map_extents(root, lambda n: n if isinstance(n, int) or n.uses.isdisjoint(symbols) else ANY)


def with_callers_extents(result: Type, params: Type, args: Type) -> Type:
    """The symbols of a function's parameters stand for the extents of each call's arguments."""
    pairs = zip(tensors_in(params), tensors_in(args), strict=False)
    given = {
        a: b
        for ours, theirs in pairs
        for a, b in zip(ours.shape, theirs.shape, strict=False)
        if isinstance(a, scalar.Var)
    }
    given.pop(ANY, None)
    return forgetting(with_extents(result, given), [ANY])


def naming_unknowns(root: Type) -> tuple[Type, list[scalar.Var]]:
    """`root` with a fresh symbol for each `ANY`, and those symbols."""
    fresh: list[scalar.Var] = []

    def name(extent: Extent) -> Extent:
        if extent is not ANY:
            return extent
        fresh.append(scalar.Var("any"))
        return fresh[-1]

    return map_extents(root, name), fresh


def admits(general: Type, actual: Type) -> bool:
    """Return whether the two are equal, but for extents that are `ANY` in `general`."""
    pairs = [(general, actual)]
    for wide, narrow in pairs:
        if isinstance(wide, TensorType) and isinstance(narrow, TensorType):
            extents = zip(wide.shape, narrow.shape, strict=False)
            alike = wide.dtype is narrow.dtype and wide.rank == narrow.rank
            if not (alike and all(a is ANY or a == b for a, b in extents)):
                return False
        elif len(wide.parts) != len(narrow.parts) or wide.with_parts(narrow.parts) is not narrow:
            return False
        pairs += zip(wide.parts, narrow.parts, strict=True)
    return True


def tensors_in(root: Type) -> Iterator[TensorType]:
    """The tensor types inside a type, from left to right."""
    pending = [root]
    while pending:
        if isinstance(t := pending.pop(), TensorType):
            yield t
        pending += reversed(t.parts)


def symbols_in(*roots: Type) -> list[scalar.Var]:
    return scalar.variables(*(extent for root in roots for t in tensors_in(root) for extent in t.shape))


@dataclass(frozen=True)
class _Shorthand:
    """`f32[2, "n"]` is a tensor type, and `f32[()]` that of a scalar."""

    dtype: DType

    def __getitem__(self, shape: Any) -> TensorType:
        return tensor_type(shape if isinstance(shape, tuple | list) else [shape], self.dtype)


boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64 = map(_Shorthand, dtypes.ELEMENT_TYPES)
