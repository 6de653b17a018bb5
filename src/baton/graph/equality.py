"""Structural equality: the same program, whatever its bound variables are called. Sharing counts."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np

from baton import scalar
from baton.graph.containers import OptionalType, SequenceType
from baton.graph.control import Constructor, DataDefinition, Destructure, Global, Match, binders
from baton.graph.expr import Call, Constant, Function, GetItem, Node, Tuple, Var
from baton.graph.module import Module
from baton.graph.operator import Operator
from baton.graph.types import ANY, DataType, FuncType, TensorType, Type, TypeVar


def structure_of(root: object, map_free_vars: bool = False) -> Iterator[Hashable]:
    """A flat description, equal for equal programs. `root` is a module, a node, a type or a tuple of them."""
    numbers: dict[object, int] = {}
    bound: set[object] = set()
    # In a program an extent is bound where it first appears. A type alone binds none.
    variables = (TypeVar, scalar.Var) if isinstance(root, Type) else (Var, TypeVar)
    pending: list[Any] = [root]
    while pending:
        x = pending.pop()
        if _has_identity(x):
            if x in numbers:
                yield "again", numbers[x]
                continue
            numbers[x] = len(numbers)
        if isinstance(x, Node):
            bound.update(binders(x))
        bound.update(x.params if isinstance(x, DataDefinition) else getattr(x, "type_params", ()))
        if isinstance(x, variables) and x not in bound and x is not ANY and not map_free_vars:
            yield x
        label, parts = _label_and_parts(x)
        yield label
        yield len(parts)
        pending += reversed(parts)


def structurally_equal(a: object, b: object, map_free_vars: bool = False) -> bool:
    return list(structure_of(a, map_free_vars)) == list(structure_of(b, map_free_vars))


def structural_hash(root: object, map_free_vars: bool = False) -> int:
    """Equal for equal programs and, if they have no free variables, in every process."""
    digest = hashlib.blake2b(digest_size=8)
    for label in structure_of(root, map_free_vars):
        for part in label if isinstance(label, tuple) else [label]:
            digest.update(part if isinstance(part, bytes) else f"{_lasting_name(part)},".encode())
    return int.from_bytes(digest.digest(), signed=True)


def _lasting_name(label: object) -> object:
    if isinstance(label, Var | TypeVar | scalar.Var) and label is not ANY:
        return id(label)
    return hash(label) if isinstance(label, Number) else label.name if isinstance(label, Operator) else label


def _has_identity(x: object) -> bool:
    if isinstance(x, Node):
        is_unit = isinstance(x, Tuple) and not x.fields
        return not (is_unit or isinstance(x, Constant | Global | Constructor | GetItem))
    return isinstance(x, TypeVar | scalar.Expr) and x is not ANY


def _label_and_parts(x: Any) -> tuple[Any, tuple[Any, ...]]:
    match x:
        case Module(functions, types):
            return Module, (*sorted(functions.items()), *sorted(types.items()))
        case DataDefinition(name, params, constructors):
            return name, (params, *[(c, c.fields) for c in constructors])
        case Constant(value):
            return Constant, (value,)
        case np.ndarray():
            return (x.dtype.name, x.shape, x.tobytes()), ()
        case Var():
            is_generic = isinstance(x.type, FuncType) and x.type.type_params
            return Var, (None if is_generic else x.type,)
        case Global(name) | Constructor(name):
            return (type(x), name), ()
        case Call(op, args, attrs):
            return op, (attrs, *args)
        case GetItem(whole, position):
            return (GetItem, position), (whole,)
        case Function(params, body, result, type_params, attrs):
            return Function, (type_params, params, result, attrs, body)
        case Match(data, patterns, bodies, complete):
            return (Match, complete), (data, patterns, bodies)
        case Destructure(constructor, parts):
            return Destructure, (constructor, parts)
        case Node():
            return type(x), (*binders(x), *x.operands)
        case TensorType(shape, dtype):
            return dtype, shape
        case DataType(name, type_args):
            return (DataType, name), type_args
        case SequenceType() | OptionalType():
            return x, ()
        case Type():
            return type(x), (*getattr(x, "type_params", ()), *x.parts)
        case scalar.Expr() if x is not ANY:
            details = [getattr(x, "op", None), getattr(x, "value", None), getattr(x, "offset", None)]
            return (type(x), *details, *[c for _, c in getattr(x, "terms", ())]), x.operands
        case Mapping():
            return Mapping, tuple(sorted(x.items(), key=lambda item: str(item[0])))
        case tuple() | list():
            return tuple, tuple(x)
    # As attributes, 1 and 1.0 and True say the same thing; NaN is equal to itself.
    return (x if x == x else "nan"), ()
