"""Write a routine of the virtual machine, keeping as much as possible out of it.

Operator calls gather in an open segment, which is closed only when an instruction needs one of its values.
What a closed segment must give is decided afterwards, by who asks.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from baton import scalar
from baton.base.node import post_order
from baton.base.span import located
from baton.graph import Call, Constant, Function, Node, Tuple, Type, Var, items
from baton.graph.types import symbols_in
from baton.runtime.program import Routine


@dataclass(eq=False)
class Label:
    """The target of a jump, whose position is filled in by `RoutineWriter.place`."""

    position: int = -1


@dataclass(eq=False)
class Dataflow:
    """A segment in the making. It stands in its routine's code in place of the instruction."""

    results: dict[Node, Var] = field(default_factory=dict)
    sources: dict[scalar.Var, Var] = field(default_factory=dict)
    """For each symbol that it may need, a tensor that has it as an extent."""

    def function(self) -> Function:
        """Return the segment as a function of the values that it reads from registers."""
        nodes = list(post_order(self.results, lambda n: n.operands))
        params = {n: None for n in nodes if isinstance(n, Var)}
        given = {extent for param in params for extent in param.shape}
        needed = [
            *symbols_in(*(p.tensor_type for p in params)),
            *(s for n in nodes if isinstance(n, Call) for s in n.attrs.symbols),
        ]
        while needed:
            if (symbol := needed.pop()) not in given and (source := self.sources.get(symbol)):
                params[source] = None
                given.update(source.shape)
                needed += symbols_in(source.tensor_type)
        return Function(tuple(params), Tuple(tuple(self.results)))


class RoutineWriter:
    """Writes the instructions of one routine.

    A value is a `Var` that stands for a register, a constant, a call in a segment, or a tuple of them.
    """

    def __init__(self, name: str, sources: Mapping[scalar.Var, Var]) -> None:
        self.name = name
        self.code: list[Dataflow | tuple[Any, ...]] = []
        self.registers: dict[Node, int] = {}
        self.captures: dict[Node, Var] = {}
        self._sources = sources
        self._numbers = itertools.count()
        self._homes: dict[Node, Dataflow] = {}
        self._open: Dataflow | None = None

    def new_register(self) -> int:
        return next(self._numbers)

    def var(self, name: str, t: Type | None, register: int) -> Var:
        self.registers[var := Var(name, type=t)] = register
        return var

    def emit(self, *instruction: Any) -> None:
        self.code.append(instruction)

    def result_of(self, name: str, *operands: Any) -> int:
        """Emit an instruction whose target is a new register, and return that register."""
        self.emit(name, target := self.new_register(), *operands)
        return target

    def place(self, label: Label) -> None:
        self.close_segment()
        label.position = len(self.code)

    def close_segment(self) -> None:
        if self._open is not None:
            self.code.append(self._open)
        self._open = None

    def add(self, call: Call) -> Node:
        """Put a call, whose operands came from `operand`, in the open segment."""
        segment = self._open = self._open or Dataflow()
        symbols = [
            *call.attrs.symbols,
            *symbols_in(*(x.type for x in call.args if x.type and x not in self._homes)),
        ]
        while symbols:
            if (symbol := symbols.pop()) not in segment.sources and symbol in self._sources:
                segment.sources[symbol] = source = self._in_register(self._sources[symbol])
                symbols += symbols_in(source.tensor_type)
        return self._exploded(call, segment)

    def _exploded(self, value: Node, home: Dataflow) -> Node:
        self._homes[value] = home
        fields = items(value)
        return value if fields == [value] else Tuple(tuple([self._exploded(x, home) for x in fields]))

    def operand(self, value: Node) -> Node:
        """Return `value` in a form that the open segment can read."""
        if isinstance(value, Tuple):
            return value.with_operands(tuple(map(self.operand, value.fields)))
        is_at_hand = isinstance(value, Constant) or (
            self._open is not None and self._homes.get(value) is self._open
        )
        return value if is_at_hand else self._in_register(value)

    def register(self, value: Node) -> int:
        """Return a register that holds `value`, closing the open segment if that computes it."""
        if isinstance(value, Tuple):
            return self.result_of("tuple", self.each_register(value.fields))
        if isinstance(value, Constant):
            return self.result_of("constant", value)
        return self.registers[self._in_register(value)]

    def each_register(self, values: Iterable[Node]) -> tuple[int, ...]:
        return tuple(map(self.register, values))

    def finish(self, compile_segment: Callable[[Function], int], store: Callable[[Constant], int]) -> Routine:
        """Return the routine.

        `compile_segment` and `store` give the numbers of its segments and constants.
        """

        def operand(x: Any) -> Any:
            return x.position if isinstance(x, Label) else store(x) if isinstance(x, Constant) else x

        def instruction(item: Dataflow | tuple[Any, ...]) -> tuple[Any, ...]:
            if isinstance(item, tuple):
                return tuple(map(operand, item))
            if not item.results:
                return ("nothing",)
            function = item.function()
            # In the order of their registers, so that a whole model's inputs can be passed straight on.
            function = Function(tuple(sorted(function.params, key=self.registers.__getitem__)), function.body)
            return (
                "segment",
                self.each_register(item.results.values()),
                compile_segment(function),
                self.each_register(function.params),
            )

        captured = self.each_register(self.captures.values())
        return Routine(self.name, self.new_register(), captured, tuple(map(instruction, self.code)))

    def _in_register(self, value: Node) -> Var:
        if isinstance(value, Var) and value in self.registers:
            return value
        segment = self._homes.get(value)
        if segment is not None and segment is self._open:
            self.close_segment()
        known = self.captures if segment is None else segment.results
        if value not in known:
            with located(value.span):
                known[value] = self.var(getattr(value, "name", "value"), value.type, self.new_register())
        return known[value]
