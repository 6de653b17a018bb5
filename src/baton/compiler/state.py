"""Prepare a model whose outputs feed its next call, so that a call costs what it changes.

State that grows by concatenation, such as a KV cache, becomes a buffer with spare room, which the call
writes its new part into. State that is scattered into is donated, so that the scatter can change it in place.
Any other state is computed afresh by each call, and the session only keeps it.
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import cast

from baton import ops, scalar
from baton.base.dtype import DType, bfloat16, float16, float32, int64, uint8
from baton.base.errors import BatonError, ShapeError, UnsupportedError, did_you_mean
from baton.base.span import located
from baton.compiler.donation import Donation
from baton.compiler.interface import signature_of
from baton.compiler.results import leaves
from baton.compiler.work import formula_of
from baton.graph import (
    ANY,
    Call,
    Constant,
    Function,
    GetItem,
    Let,
    Module,
    Node,
    TensorType,
    Tuple,
    Var,
    constant,
    walk,
)
from baton.graph.expr import rebuild, users
from baton.graph.module import STATE
from baton.graph.operator import typing_of
from baton.graph.types import symbols_in
from baton.ops.checks import assertion
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import as_dtype
from baton.passes.expand import expand_composites
from baton.runtime.program import State, StateSlot, TensorSpec
from baton.scalar import Extent
from baton.tensor import axis_of

_CACHE_DTYPES = {"int8": float16, "fp16": float16, "bf16": bfloat16}
"""What each precision lets the keys and values of attention be kept in."""

_GATHERS = {ops.scatter_nd: ops.gather_nd, ops.scatter_elements: ops.take_along}


@dataclass(frozen=True)
class Prepared:
    module: Module
    state: State
    donated: Mapping[str, Donation]


@dataclass(frozen=True)
class _Growth:
    """A state that is `concatenate(past, new)`, perhaps in a wider dtype than it is kept in."""

    joined: Call
    axis: int
    buffer: Var


def state_of(module: Module, given: object) -> dict[str, str]:
    """Return the state that the user has asked for, with any that the model's `state` attribute declares."""
    if not (
        given is None or (isinstance(given, Mapping) and all(isinstance(x, str) for x in given.values()))
    ):
        raise BatonError(f"state must map inputs to outputs, as in {{'past': 'present'}}, not {given!r}")
    return dict(module.main.attrs.get(STATE, ())) | dict(given or {})


def with_state(module: Module, given: object) -> Module:
    """Check the state that the user has asked for, and return a module that declares it."""
    if not (state := state_of(module, given)):
        return module
    _positions_of(state, main := module.main)
    return module.with_function("main", replace(main, attrs=main.attrs | {STATE: tuple(state.items())}))


def _positions_of(state: Mapping[str, str], function: Function) -> list[tuple[int, int]]:
    """Check what the user gave for `state`, and return the position of each input with its output's."""
    signature = signature_of(function)
    if list(signature.params) != list(range(len(signature.inputs))):
        raise UnsupportedError("a model with state cannot take tuples", span=function.span)

    def position(name: str, specs: tuple[TensorSpec, ...], side: str) -> int:
        if name not in (names := [spec.name for spec in specs]):
            hint = did_you_mean(str(name), names) or f"its {side}s are: {', '.join(names[:20])}"
            raise BatonError(f"state names {name!r}, which is no {side} of the model", hint=hint)
        return names.index(name)

    inputs = signature.inputs[: len(signature.inputs) - bool(signature.seeds)]
    pairs = [
        (position(x, inputs, "input"), position(y, signature.outputs, "output")) for x, y in state.items()
    ]
    for name, count in Counter(state.values()).most_common(1):
        if count > 1:
            raise BatonError(f"the output {name!r} can be the next value of only one input")
    for before, after in ((inputs[i], signature.outputs[j]) for i, j in pairs):
        if any(x.is_sequence or x.is_optional for x in (before, after)):
            raise UnsupportedError(f"state must be a tensor, but there are {before} and {after}")
        extents = zip(before.shape, after.shape, strict=False)
        differs = any(isinstance(m, int) and isinstance(n, int) and m != n for m, n in extents)
        if differs or (before.dtype, len(before.shape)) != (after.dtype, len(after.shape)):
            raise ShapeError(f"the input {before} cannot take the value of the output {after}")
    return pairs


def prepare_state(
    module: Module, state: Mapping[str, str], precision: str | None, rewrites: bool
) -> Prepared:
    """Return the module to compile, and how a session drives it. Unless it `rewrites`, all state is plain."""
    main, pairs = module.main, _positions_of(state, module.main)
    signature, (around, results) = signature_of(main), _results_of(main.body)
    guards: list[Call] = []
    bare = {j: _unguarded(results[j], guards if rewrites else []) for _, j in pairs}
    results = [bare.get(j, x) if rewrites else x for j, x in enumerate(results)]
    count = len(main.params) - bool(signature.seeds)
    capacities = functools.cache(lambda length: scalar.Var(f"room for {length.name}"))
    readers = users(walk(main.body))
    appended = {
        main.params[i]: growth
        for i, j in pairs
        if (growth := _growth_of(main, main.params[i], bare[j], capacities, readers, precision))
    }
    growths = appended if rewrites else {}
    lengths: dict[Extent, Var] = {
        n: Var(n.name, type=TensorType((n, 0), uint8)) for n in _lengths_of(growths)
    }
    kept = {j for i, j in pairs if results[j] is main.params[i]}
    grown = {j: main.params[i] for i, j in pairs if main.params[i] in growths}
    others = [main.params[i] for i, j in pairs if j not in kept and j not in grown]
    scatters = _scatters_into(others, main) if rewrites and others else {}
    renamed = {x: replace(x, name=_donated_name(x)) for found in scatters.values() for x in found}

    # The first results make the checks, before any scatter has changed the state.
    guards += [n for n in readers if scatters and isinstance(n, Call) and n.op is assertion]
    outputs = _checks_of(guards)
    outputs += [_check_of(call, found[0]) for call, found in scatters.items()]
    places = {}
    for j, result in enumerate(results):
        if j not in kept:
            places[j] = len(outputs)
            outputs.append(_apart_from(renamed, result))
    body, buffers = _with_buffers(around(Tuple(tuple(outputs))), growths, renamed)
    around, outputs = _results_of(body)
    for j, past in grown.items():
        outputs[places[j]] = buffers[past]
    given = [growths[x].buffer if x in growths else renamed.get(x, x) for x in main.params]
    params = (*given[:count], *lengths.values(), *given[count:])
    attrs = main.attrs | {"output_names": [f"result_{i}" for i in range(len(outputs))]}
    function = Function(params, around(Tuple(tuple(outputs))), attrs=attrs, span=main.span)

    def slot(i: int, j: int) -> StateSlot:
        if not ((growth := appended.get(main.params[i])) and rewrites):
            return StateSlot(i, j, places.get(j, -1), growth.axis if growth else -1)
        length = params.index(lengths[main.params[i].shape[growth.axis]])
        return StateSlot(
            i, j, places[j], growth.axis, length, formula_of(growth.joined.shape[growth.axis], params)
        )

    plain = tuple([places[j] for j in range(len(results)) if all(j != each for _, each in pairs)])
    record = State(signature.inputs[:count], signature.outputs, plain, tuple([slot(*x) for x in pairs]))
    donated = {x.buffer.name: Donation.SPARE_ROOM for x in growths.values()}
    donated |= {x.name: Donation.WHOLE for x in renamed.values()}
    return Prepared(module.with_function("main", function), record, donated)


def _unguarded(result: Node, guards: list[Call]) -> Node:
    """Return a result without the checks that a front end has hung on it, which would copy it. Note those."""
    while isinstance(result, Call):
        if result.op is ops.provided:
            guards.append(result)
            result = result.args[0]
        elif (
            result.op is ops.where and result.args[0].head is assertion and result.args[1].type is result.type
        ):
            guards.append(cast(Call, result.args[0]))
            result = result.args[1]
        else:
            break
    return result


def _checks_of(guards: list[Call]) -> list[Node]:
    """Return scalars that make these checks, once each."""
    assertions: list[Node] = [*{x.args: x for x in guards if x.op is assertion}.values()]
    on_extents = {x.attrs["condition"]: x for x in guards if x.op is ops.provided}
    carrier: Node = constant(0)
    for x in on_extents.values():
        carrier = x.op.call((carrier,), x.attrs, x.span)
    return [*assertions, carrier] if on_extents else assertions


def _apart_from(donated: Iterable[Var], result: Node) -> Node:
    """Copy a result that may be a donated input's old value, or it would bypass the segment and change."""
    if isinstance(result, Call) or all(x.type is not result.type for x in donated):
        return result
    return ops.broadcast_to(result, shape=result.shape)


def _donated_name(x: Var) -> str:
    return f"{x.name} (state)"


def _results_of(body: Node) -> tuple[Callable[[Node], Node], list[Node]]:
    """Return a function that puts the `let`s of a body around another value, and the body's own results."""
    lets = []
    while isinstance(body, Let):
        lets.append(body)
        body = body.body

    def around(value: Node) -> Node:
        for let in reversed(lets):
            value = Let(let.var, let.value, value, span=let.span, type=value.type)
        return value

    return around, leaves(body)


def _before_cast(x: Node) -> Node:
    return x.operands[0] if x.head is ops.cast and x.dtype.is_float and x.operands[0].dtype.is_float else x


def _growth_of(
    main: Function,
    past: Var,
    present: Node,
    capacities: Callable[[scalar.Var], scalar.Var],
    readers: Mapping[Node, list[Node]],
    precision: str | None,
) -> _Growth | None:
    joined = _before_cast(present)
    if not (isinstance(joined, Call) and joined.op is ops.concatenate and len(joined.args) > 1):
        return None
    first = joined.args[0]
    while (
        first.head is ops.concatenate and len(first.operands) == 1
    ):  # As when a cache is filled from nothing.
        first = first.operands[0]
    if _before_cast(first) is not past:
        return None
    axis = axis_of(joined.attrs["axis"], past.rank)
    given = {n for x in main.params if isinstance(x.type, TensorType) for n in x.shape} - {ANY}
    length, symbols = past.shape[axis], symbols_in(past.tensor_type, joined.tensor_type)
    if not (isinstance(length, scalar.Var) and given.issuperset(symbols) and past.shape.count(length) == 1):
        return None
    if not formula_of(joined.shape[axis], main.params):
        return None
    dtype: DType = past.dtype
    uses = [n for n in readers[joined] if not isinstance(n, Tuple)]
    if dtype is float32 and len(readers[past]) == 1 and {n.head for n in uses} == {ops.attention}:
        dtype = _CACHE_DTYPES.get(precision or "", dtype)
    shape = (*past.shape[:axis], capacities(length), *past.shape[axis + 1 :])
    return _Growth(joined, axis, Var(_donated_name(past), type=TensorType(shape, dtype), span=past.span))


def _lengths_of(growths: Mapping[Var, _Growth]) -> list[scalar.Var]:
    return scalar.variables(*(past.shape[x.axis] for past, x in growths.items()))


def _with_buffers(
    body: Node, growths: Mapping[Var, _Growth], renamed: Mapping[Var, Var]
) -> tuple[Node, dict[Var, Node]]:
    """Have `body` append to buffers. Return it, and each growing state's buffer after the call."""
    pasts = {x.joined: past for past, x in growths.items()}
    buffers: dict[Var, Node] = {}
    views: dict[Node, Node] = {}
    """The buffer that each new value of a growing state is the start of."""

    def start_of(buffer: Node, like: Node) -> Node:
        part = ops.slice_(buffer, starts=[0] * like.rank, sizes=like.shape, steps=[1] * like.rank)
        return as_dtype(part, like.dtype)

    def change(old: Node, new: Node) -> Node:
        with located(old.span):
            if isinstance(old, Call) and old in pasts:
                past, growth = pasts[old], growths[pasts[old]]
                parts, axis = new.operands[1:], growth.axis
                part = as_dtype(
                    ops.concatenate(*parts, axis=axis) if parts[1:] else parts[0], growth.buffer.dtype
                )
                buffers[past] = ops.update_slice(growth.buffer, part, axis=axis, start=past.shape[axis])
                views[view := start_of(buffers[past], old)] = buffers[past]
                return view
            if isinstance(new, Call) and new.op is ops.attention:
                return _on_buffers(new, views)
        return new

    given: dict[Node, Node] = {past: start_of(x.buffer, past) for past, x in growths.items()}
    return rebuild(body, change, {**given, **renamed}), buffers


def _on_buffers(call: Call, views: Mapping[Node, Node]) -> Node:
    """Attention reads a cache where it lies, since it can be told how many of the keys are valid."""
    q, k, v, starts, lengths, *bias = call.args
    if k not in views or v not in views or views[k].shape[:3] != views[v].shape[:3]:
        return call
    lengths = ops.minimum(lengths, extent_as_value(k.shape[2], int64))
    return ops.attention(q, views[k], views[v], starts, lengths, *bias, **call.attrs)


def _scatters_into(states: list[Var], main: Function) -> dict[Call, list[Var]]:
    """Return the scatters that may change `states`, each with the states that it could be changing.

    The passes may see through whatever lies between a state and a scatter, so all of its size count.
    """
    scatters = _scatters_in(main)
    # A later segment could fail after the change, and so could a scatter that a composite hides.
    if not (scatters and all(map(_is_dataflow, walk(main.body)))):
        return {}
    if len(_scatters_in(expand_composites(main))) > len(scatters):
        return {}
    by_size = defaultdict(list)
    for x in states:
        by_size[x.dtype, scalar.volume(x.shape)].append(x)
    return {n: found for n in scatters if (found := by_size[n.dtype, scalar.volume(n.shape)])}


def _scatters_in(function: Function) -> list[Call]:
    return [n for n in walk(function.body) if isinstance(n, Call) and n.op in _GATHERS]


def _is_dataflow(n: Node) -> bool:
    return (
        not typing_of(n).is_staged if isinstance(n, Call) else isinstance(n, Var | Constant | Tuple | GetItem)
    )


def _check_of(scatter: Call, state: Var) -> Node:
    """Return a value that reads the state at a scatter's indices, and so fails if the scatter would."""
    attrs = {name: x for name, x in scatter.attrs.items() if name != "reduction"}
    with located(scatter.span):
        return _GATHERS[scatter.op](ops.reshape(state, shape=scatter.shape), scatter.args[1], **attrs)
