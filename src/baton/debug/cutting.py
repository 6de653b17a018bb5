"""Cut calls out of a dataflow program, as a program whose inputs are their true operands."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from baton.base.dtype import Array
from baton.base.forks import cached_property
from baton.compiler.results import leaves
from baton.debug.case import Case
from baton.graph import ANY, Call, Constant, Function, GetItem, Node, Tuple, Var, constant, tensor_type, walk
from baton.graph.expr import users
from baton.graph.types import TupleType, Type, symbols_in


class Cutter:
    def __init__(self, case: Case) -> None:
        self.case = case
        self._readers = users(walk(case.module.main.body))
        self._known: set[Node] = set()
        for n in self._readers:
            if not isinstance(n, Var) and self._known.issuperset(n.operands):
                self._known.add(n)

    @cached_property
    def _values(self) -> dict[Node, Array]:
        return self.case.values(n for n in self._readers if isinstance(n, Call | Var))

    def cut(self, pieces: Iterable[Sequence[Call]]) -> tuple[Case, list[Sequence[Call]]]:
        """One program of independent pieces, and the piece that each of its outputs is from."""
        inputs: dict[Var, Array] = {}
        outputs: list[tuple[Node, Sequence[Call]]] = []
        for piece in pieces:
            done: dict[Node, Node] = {}
            for call in piece:
                done[call] = call.with_operands(tuple([self._operand(x, done, inputs) for x in call.args]))
            inside = set(piece)
            outputs += [
                (x, piece) for call in piece if self._leaves(call, inside) for x in leaves(done[call])
            ]
        return self.program([x for x, _ in outputs], inputs), [piece for _, piece in outputs]

    def program(self, outputs: Sequence[Node], inputs: dict[Var, Array] | None = None) -> Case:
        """With only the inputs that it needs. By default, those are the case's own."""
        inputs = inputs or {x: self.case.inputs[x.name] for x in self.case.module.main.params}
        nodes = list(walk(*outputs))
        used = {n: inputs[n] for n in nodes if isinstance(n, Var)}
        needed = [*symbols_in(*(x.tensor_type for x in used))]
        needed += [symbol for n in nodes if isinstance(n, Call) for symbol in n.attrs.symbols]
        given = {ANY, *(extent for x in used for extent in x.shape)}
        if missing := [symbol for symbol in dict.fromkeys(needed) if symbol not in given]:
            shape = [0, *(self.case.extents[symbol] for symbol in missing)]
            used[Var("extents", type=tensor_type([0, *missing], "bool"))] = np.zeros(shape, bool)
        body = outputs[0] if len(outputs) == 1 else Tuple(tuple(outputs))
        return Case.of(Function(tuple(used), body), [*used.values()])

    def _leaves(self, n: Node, inside: set[Call]) -> bool:
        """Whether anything outside reads it."""
        return n is self.case.module.main.body or any(
            reader not in inside if isinstance(reader, Call) else self._leaves(reader, inside)
            for reader in self._readers[n]
        )

    def _operand(self, x: Node, done: dict[Node, Node], inputs: dict[Var, Array]) -> Node:
        if x not in done and isinstance(x, Constant | Tuple | GetItem):
            new = x.with_operands(tuple([self._operand(part, done, inputs) for part in x.operands]))
            is_field = isinstance(new, GetItem) and isinstance(new.tuple, Tuple)
            done[x] = new.operands[0].operands[new.index] if is_field else new  # type: ignore[attr-defined]
        elif x not in done:
            done[x] = self._given(x, x.type, self._values[x], inputs)
        return done[x]

    def _given(self, x: Node, t: Type | None, value: Array, inputs: dict[Var, Array]) -> Node:
        if isinstance(t, TupleType):
            return Tuple(tuple([self._given(x, *part, inputs) for part in zip(t.fields, value, strict=True)]))
        # A weight stays one, since constants are compiled differently.
        if x in self._known and t and not symbols_in(t):
            return constant(value)
        inputs[var := Var(x.name if isinstance(x, Var) else "x", type=t)] = np.asarray(value, order="C")
        return var
