"""Cut a contraction and its epilogue out of a model, as text that is small enough to send anywhere."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton import ops, scalar
from baton.backends.typical import estimate
from baton.base.dtype import Array, int32
from baton.base.node import post_order
from baton.graph import Call, Constant, Function, Fusion, Module, Node, Var, constant, substitute, walk
from baton.graph.expr import users
from baton.graph.inference import infer_types
from baton.graph.printer import text_of
from baton.graph.types import symbols_in, tensor_type

_LONGEST_EPILOGUE = 32
_STEPPED = (
    ops.floor,
    ops.ceil,
    ops.trunc,
    ops.rint,
    ops.round_away,
    ops.sign,
    ops.floor_divide,
    ops.floor_mod,
)
_WIDENING = (ops.subtract, ops.cast, ops.reshape, ops.transpose)


@dataclass(frozen=True)
class Cutout:
    text: str
    """A function. Its first parameter is empty, and has each symbol as an extent."""
    weights: tuple[tuple[int, float, float], ...]
    """For each parameter that stands for a constant: its position, and the range of its values."""
    extents: tuple[int, ...]
    """The symbols' values."""

    def function(self) -> Function:
        """With seeded weights."""
        from baton.graph.text.parser import Parsed  # Every compile imports this module, and few need lark.

        written, random = infer_types(Parsed(self.text).module).main, np.random.default_rng(0)
        weights = {
            written.params[i]: constant(_random(written.params[i], {}, low, high, random))
            for i, low, high in self.weights
        }
        return Function(
            tuple(x for x in written.params if x not in weights), substitute(written.body, weights)
        )

    def inputs_for(self, function: Function) -> list[Array]:
        extents = dict(zip(symbols_in(function.params[0].tensor_type), self.extents, strict=True))
        random = np.random.default_rng(1)
        ranges = [
            (-2, 2) if x.dtype.is_float else (0, 100 if x.dtype.is_integer else 1) for x in function.params
        ]
        return [_random(x, extents, *span, random) for x, span in zip(function.params, ranges, strict=True)]


class Cutter:
    def __init__(self, function: Function, planned: Collection[Call], extents: Mapping[str, int]) -> None:
        self._readers, self._planned, self._extents = users(walk(function.body)), set(planned), extents
        self._nodes = list(self._readers)
        self._position = {n: i for i, n in enumerate(self._nodes)}

    def cut(self, call: Call) -> Cutout:
        epilogue = self._epilogue(call)
        # Which instructions multiply integers depends on what they were widened from.
        producers = post_order(epilogue[:1], _widened_operands)
        members = dict.fromkeys([*producers, *epilogue])
        operands = dict.fromkeys(x for n in members for x in n.operands if x not in members)
        outside = [x for x in operands if not (isinstance(x, Constant) and x.value.size == 1)]
        params = {x: Var(f"p{i}", type=x.type) for i, x in enumerate(outside, 1)}
        symbols = symbols_in(*(n.tensor_type for n in (*outside, *members)))
        witness = Var("extents", type=tensor_type([0, 1, *symbols], "bool"))
        function = Function((witness, *params.values()), substitute(epilogue[-1], params))
        return Cutout(
            text_of(Module({"main": function}), metadata=True),
            tuple((i, *_range_of(x.value)) for i, x in enumerate(outside, 1) if isinstance(x, Constant)),
            tuple(self._extents.get(str(symbol), estimate(symbol)) for symbol in symbols),
        )

    def _epilogue(self, call: Call) -> list[Node]:
        """`call`, and as much of what follows as has one result that the rest of the model reads."""
        members: list[Node] = [call]
        waiting: list[int] = []
        length = 1
        while len(members) < _LONGEST_EPILOGUE:
            for position in {self._position[n] for n in self._readers[members[-1]]}.difference(waiting):
                heapq.heappush(waiting, position)
            if not waiting or not self._follows(reader := self._nodes[heapq.heappop(waiting)], members):
                break
            members.append(reader)
            length = length if waiting else len(members)
        return members[:length]

    def _follows(self, reader: Node, members: list[Node]) -> bool:
        # A user's own operator is unknown to the process that measures.
        if not isinstance(reader, Call) or not reader.op.name.startswith("core."):
            return False
        if reader.op is ops.conv:  # A depthwise one, which may share the kernel.
            return reader not in self._planned and isinstance(reader.args[1], Constant)
        # A step would turn a difference in rounding into what looks like a wrong answer.
        is_smooth = (
            reader.op not in _STEPPED and reader.op.fusion is Fusion.ELEMENTWISE and reader.dtype.is_float
        )
        is_exact = reader.op.fusion is Fusion.ELEMENTWISE and members[0].dtype.is_integer
        return (is_smooth or is_exact) and reader.shape == members[-1].shape


def _widened_operands(n: Node) -> list[Node]:
    return [x for x in n.operands if x.head in _WIDENING and x.dtype is int32]


def _range_of(weights: Array) -> tuple[float, float]:
    """Floats keep their mean and spread, so that sums are as large as the model's."""
    if weights.dtype.kind in "biu":
        return int(weights.min()), int(weights.max())
    sample = np.nan_to_num(weights.reshape(-1)[: 1 << 16].astype(np.float64), posinf=0, neginf=0).clip(
        -1e4, 1e4
    )
    # A wrong sum of zeros would look right.
    middle, reach = float(sample.mean()), 3**0.5 * float(sample.std()) or 0.01
    low = middle - reach if sample.min() <= 0 else max(middle - reach, float(sample.min()))
    return low, middle + reach


def _random(
    x: Node, extents: Mapping[Any, int], low: float, high: float, random: np.random.Generator
) -> Array:
    shape = [scalar.evaluate(n, extents) for n in x.shape]
    if x.dtype.is_float:
        return np.asarray(low + (high - low) * random.random(shape, np.float32), x.dtype.numpy)
    return np.asarray(random.integers(int(low), int(high), shape, x.dtype.numpy, endpoint=True))
