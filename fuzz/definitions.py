"""An operator's definition against its reference. Nothing is compiled, so many operands can be tried."""

from baton import graph, ops
from baton.base.dtype import ELEMENT_TYPES, FLOATS
from baton.debug.case import Case
from baton.debug.rounding import Licence, Oracle
from baton.debug.trials import SURE
from baton.graph.reference import apply_definition, apply_operator
from fuzz.operators import SAMPLED, RandomProgram

DEFINED = [op for op in SAMPLED if op.reference and not op.on_containers and op is not ops.read_extents]
"""The executor does the work of the others."""
_CALLS = 12


def definition(seed, script=False):
    op, maker = DEFINED[seed % len(DEFINED)], RandomProgram(seed, wanted=0)

    def expanding(called, values, attrs, span):
        return (
            apply_definition(op, values, attrs)
            if called is op
            else apply_operator(called, values, attrs, span)
        )

    for _ in range(_CALLS):
        maker.dtype, maker.has_edges = maker.rng.choice([*ELEMENT_TYPES, *FLOATS]), maker.rng.random() < 0.5
        x = maker.input([maker.rng.randint(1, 4) for _ in range(maker.rng.randint(1, 4))])
        if call := maker.sampled(x, op):
            used = set(graph.walk(call))
            params = tuple([x for x in maker.inputs if x in used or not x.type.is_static])
            case = Case.of(graph.Function(params, call), [maker.inputs[x] for x in params])
            if difference := Oracle(case, Licence(), SURE).difference(case.outputs(expanding)):
                raise AssertionError(f"{difference.text}\n{case.module}\n{case.inputs}")
