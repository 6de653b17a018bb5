"""Run the reference with the roundings that compiled code makes.

Random errors seldom land on one exact value, as `sinh(x) == x` needs. So before a difference is called a
fault, the program is compiled with every value as an output, and the reference follows those values wherever
an operator may give them. Its answer is therefore still a right one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from baton.base.dtype import Array, dtype_of
from baton.compiler.results import leaves
from baton.debug.case import Case, tensors_among
from baton.debug.cutting import Cutter
from baton.debug.rounding import accuracy_on, is_rounding, may_round
from baton.graph import Attrs, Call, Constant, GetItem, Node, Operator, Tuple, walk
from baton.graph.reference import Value, apply_operator


def retraced(case: Case, run: Callable[[Case], Sequence[Array]]) -> list[Array]:
    """The outputs of a dataflow program. `run` compiles and runs one."""
    main = case.module.main
    compiled = iter(run(Cutter(case).program([x for call in case.calls for x in leaves(call)])))
    seen = {call: [next(compiled) for _ in leaves(call)] for call in case.calls}
    values: dict[Node, Any] = {param: case.inputs[param.name] for param in main.params}
    for n in walk(main.body):
        operands = [values[x] for x in n.operands]
        match n:
            case Constant():
                values[n] = n.value
            case Tuple():
                values[n] = tuple(operands)
            case GetItem():
                values[n] = operands[0][n.index]
            case Call():
                attrs = n.attrs.with_extents(case.extents)
                values[n] = _following(n.op, operands, attrs, seen[n])
    return tensors_among(values[main.body])


def _following(op: Operator, operands: Sequence[Value], attrs: Attrs, seen: Sequence[Array]) -> Any:
    expected = apply_operator(op, operands, attrs)
    if not may_round(op, operands, attrs, expected):
        return expected
    parts, accuracy = iter(seen), accuracy_on(op, operands, attrs)

    def merged(right: Any) -> Any:
        if isinstance(right, tuple):
            return tuple(map(merged, right))
        actual = next(parts)
        if not (actual.shape == right.shape and dtype_of(right.dtype).is_float):
            return right
        return np.where(is_rounding(actual, right, accuracy), actual, right)

    return merged(expected)
