"""Branches and loops, built from functions that convert their bodies."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from baton import graph, ops
from baton.base.dtype import DType, int64
from baton.base.errors import FormatError, UnsupportedError
from baton.frontends.bindings import Bindings, Region
from baton.frontends.builders import reshape, zeros
from baton.graph import (
    ANY,
    Apply,
    Call,
    Function,
    FuncType,
    If,
    Let,
    Node,
    TensorType,
    Tuple,
    TupleType,
    Type,
    Var,
)
from baton.graph.containers import SequenceType, common_type, sequence_type
from baton.ops import containers
from baton.scalar import Extent
from baton.tensor import axis_of


def sequence_of(tensors: Sequence[Node], dtype: DType) -> Node:
    return containers.sequence_of(*tensors, type=SequenceType(dtype, None, True))


def type_of(value: Node) -> Type:
    assert value.type is not None
    return value.type


def branch(bindings: Bindings, condition: Node, *sides: Callable[[], Sequence[Node]]) -> list[Node]:
    """The results of the first of two `sides` if `condition` holds, and otherwise those of the second."""
    built = []
    for side in sides:
        with bindings.region() as region:
            built.append((region, side()))
    first, second = (type_of(region.around(Tuple(tuple(results)))).parts for region, results in built)
    if len(first) != len(second):
        raise FormatError(f"one branch has {len(first)} outputs and the other {len(second)}")
    types = [
        _common(a, b, f"output {position} is {a} in one branch and {b} in the other")
        for position, (a, b) in enumerate(zip(first, second, strict=True))
    ]
    then, otherwise = (region.around(Tuple(_as_types(results, types))) for region, results in built)
    return graph.items(If(condition, then, otherwise, type=TupleType(tuple(types))))


@dataclass(frozen=True)
class Collected:
    """A tensor from each iteration of a loop."""

    sequence: Node
    element: TensorType
    """Unlike the sequence's type, this keeps the symbols that mean something outside the loop."""


def repeat(
    bindings: Bindings,
    state: Sequence[Node],
    step: Callable[..., Sequence[Node]],
    invariants: Iterable[Node],
) -> tuple[list[Node], list[Collected]]:
    """`while state[0]: state = step(*state)`, as a function that calls itself last.

    What `step` gives beyond the next state is collected. `invariants` are what it reads from outside.
    """
    count, types = len(state), list(map(type_of, state))
    # The step is built for the first state's types, and again for wider ones until they hold its results.
    while True:
        params = [Var("state", type=t) for t in types]
        with bindings.region() as region, bindings.random_keys.loop() as key:
            results = step(*map(bindings.named, params))
        given = type_of(region.around(Tuple(tuple(results)))).parts
        if len(given) < count:
            raise FormatError(
                f"the body gives {count - len(given)} too few outputs for the values it carries"
            )
        wider = [
            _common(a, b, f"a carried value is {a} before an iteration and {b} after it")
            for a, b in zip(types, given, strict=False)
        ]
        if wider == types:
            break
        types = wider
    elements = [Var("element", type=t).tensor_type for t in given[count:]]
    params += [Var("collected", type=sequence_type(t)) for t in elements]
    following = [*results[:count], *map(containers.sequence_insert, params[count:], results[count:])]
    first = [*state, *(sequence_of([], t.dtype) for t in elements)]
    if key.is_used:
        params.append(key.current)
        first.append(bindings.random_keys.new())
        following.append(key.following)
    finals = graph.items(_after(invariants, _loop(params, first, following, region)))
    return finals[:count], list(map(Collected, finals[count:], elements))


def count_to(
    bindings: Bindings,
    count: Node,
    state: Sequence[Node],
    body: Callable[..., Sequence[Node]],
    reads: Sequence[Node],
) -> tuple[list[Node], list[Collected]]:
    """`for i in range(count): state = body(i, *state)`."""

    def step(_: Node, i: Node, *state: Node) -> list[Node]:
        return [ops.less(following := ops.add(i, 1), count), following, *body(i, *state)]

    start, invariants = graph.constant(0, int64), [count, *reads]
    last, collected = repeat(bindings, [ops.less(start, count), start, *state], step, invariants)
    return last[2:], collected


def iterated(
    bindings: Bindings,
    count: Node | int,
    state: Sequence[Node],
    body: Callable[..., Sequence[Node]],
    reads: Sequence[Node] = (),
    unrolled: int = 8,
) -> list[Node]:
    """Do what `count_to` does, with no loop if `count` is a Python integer of at most `unrolled`."""
    if isinstance(count, int) and count <= unrolled:
        for i in range(count):
            state = body(graph.constant(i, int64), *state)
        return list(state)
    limit = graph.constant(count, int64) if isinstance(count, int) else count
    return count_to(bindings, limit, state, body, reads)[0]


def stacked(bindings: Bindings, collected: Collected, count: Extent, axis: int = 0) -> Node:
    """`count` is the number of iterations, or `ANY`."""
    shape, dtype = list(collected.element.shape), collected.element.dtype
    shape.insert(axis := axis_of(axis, len(shape) + 1), count)
    nothing = [0 if n is ANY or i == axis else n for i, n in enumerate(shape)]
    if_empty = zeros(nothing, dtype)
    found = bindings.named(containers.sequence_join(collected.sequence, if_empty, axis=axis, new_axis=True))
    return reshape(found, [actual if n is ANY else n for n, actual in zip(shape, found.shape, strict=True)])


def _loop(params: Sequence[Var], first: Sequence[Node], following: Sequence[Node], region: Region) -> Node:
    result = TupleType(types := tuple(map(type_of, params)))
    loop = Var("loop", type=FuncType(types, result, ()))
    again = region.around(Apply(loop, _as_types(following, types), type=result))
    function = Function(tuple(params), If(params[0], again, Tuple(tuple(params)), type=result), result)
    return Let(loop, function, Apply(loop, _as_types(first, types), type=result))


def _after(invariants: Iterable[Node], loop: Node) -> Node:
    # A node is evaluated in the innermost scope that holds all its uses, so this keeps each out of the loop.
    # What follows from constants alone is better inside, where it is folded and packed while compiling.
    for value in invariants:
        if not isinstance(value, Var) and any(map(_varies, graph.walk(value))):
            loop = Let(Var("invariant", type=value.type), value, loop)
    return loop


def _varies(n: Node) -> bool:
    return isinstance(n, Var) or (isinstance(n, Call) and bool(n.attrs.symbols))


def _common(a: Type, b: Type, problem: str) -> Type:
    if (common := common_type(a, b)) is None:
        raise UnsupportedError(
            problem, hint="a value's dtype and rank must be known while compiling; `shapes` may settle them"
        )
    return common


def _as_types(values: Sequence[Node], types: Sequence[Type]) -> tuple[Node, ...]:
    return tuple([as_type(x, t) for x, t in zip(values, types, strict=True)])


def as_type(value: Node, t: Type) -> Node:
    """`value` as a `t`."""
    if value.type is t:
        return value
    if not isinstance(t, TensorType):
        return containers.widen(value, type=t)
    var = Var("value", type=t)
    return Let(var, value, var)
