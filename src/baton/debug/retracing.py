"""Run the reference with the roundings that compiled code makes.

Random errors seldom land on one exact value, as `sinh(x) == x` needs. So before a difference is called a
fault, the program is compiled with every value as an output, and the reference follows those values wherever
they are within an operator's tolerance. What it then gives is a right answer, whatever the compiler did.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from baton.base.dtype import Array
from baton.compiler.results import leaves
from baton.debug.case import Case, tensors_among
from baton.debug.cutting import Cutter
from baton.debug.rounding import may_round, rounded_towards
from baton.graph import Call, Constant, GetItem, Node, Tuple, walk
from baton.graph.reference import apply_operator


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
                values[n] = apply_operator(n.op, operands, attrs, n.span)
                if may_round(n.op, operands, attrs, values[n]):
                    values[n] = _following(values[n], iter(seen[n]))
    return tensors_among(values[main.body])


def _following(value: Any, seen: Iterator[Array]) -> Any:
    if isinstance(value, tuple):
        return tuple([_following(part, seen) for part in value])
    return rounded_towards(value, next(seen))
