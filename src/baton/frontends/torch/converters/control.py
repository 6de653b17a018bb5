"""cond, while_loop, scan and map. A body is a function that converts its graph afresh."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from baton import ops
from baton.base.dtype import bool_, int64
from baton.frontends.builders import (
    reshape,
)
from baton.frontends.control import branch, count_to, repeat, stacked
from baton.frontends.torch.operation import (
    Operand,
    Operation,
    converts,
    tensor,
)
from baton.graph import Node

Body = Callable[..., list[Node]]


def _truth(x: Operand) -> Node:
    return reshape(tensor(x, bool_), ())


def _tensors(values: Sequence[Any]) -> list[Node]:
    return [x for x in values if isinstance(x, Node)]


@converts("higher_order::cond")
def cond(call: Operation, test: Operand, then: Body, otherwise: Body, operands: Sequence[Any]) -> list[Node]:
    if isinstance(test, bool):
        return (then if test else otherwise)(*operands)
    return branch(call.context.bindings, _truth(test), lambda: then(*operands), lambda: otherwise(*operands))


@converts("higher_order::while_loop")
def while_loop(
    call: Operation, test: Body, body: Body, carried: Sequence[Operand], fixed: Sequence[Any]
) -> list[Node]:
    def tested(state: Sequence[Node]) -> list[Node]:
        return [_truth(test(*state, *fixed)[0]), *state]

    first = tested([x if isinstance(x, Node) else tensor(x, int64) for x in carried])
    last, _ = repeat(
        call.context.bindings, first, lambda _, *state: tested(body(*state, *fixed)), _tensors(fixed)
    )
    return last[1:]


@converts("higher_order::scan")
def scan(
    call: Operation, body: Body, carried: Sequence[Node], inputs: Sequence[Node], fixed: Sequence[Any]
) -> list[Node]:
    def step(i: Node, *state: Node) -> list[Node]:
        return body(*state, *(ops.take(x, i, axis=0) for x in inputs), *fixed)

    bindings, length = call.context.bindings, inputs[0].shape[0]
    last, collected = count_to(bindings, tensor(length, int64), carried, step, [*inputs, *_tensors(fixed)])
    return [*last, *(stacked(bindings, each, length) for each in collected)]


@converts("higher_order::map_impl")
def map_(call: Operation, body: Body, inputs: Sequence[Node], fixed: Sequence[Any]) -> list[Node]:
    return scan(call, body, [], inputs, fixed)  # type: ignore[no-any-return]


@converts("higher_order::invoke_subgraph")
def invoke_subgraph(call: Operation, body: Body, _name: str, *operands: Any) -> list[Node]:
    return body(*operands)
