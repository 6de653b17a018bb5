"""An operator's definition against its reference. Nothing is compiled, so many operands can be tried."""

import numpy as np

from baton import graph, ops
from baton.base.dtype import ELEMENT_TYPES, FLOATS
from baton.compiler.results import leaves
from baton.debug.case import Case
from baton.debug.rounding import Oracle
from baton.debug.trials import SURE
from baton.graph.reference import apply_definition, apply_operator
from fuzz.operators import SAMPLED, RandomProgram

DEFINED = [op for op in SAMPLED if op.reference and op is not ops.read_extents]
"""The executor does the work of that one."""
_CALLS = 12
_SPECIAL = [0.0, 0.0, -0.0, -0.0, 1, -1, 0.5, 2, np.inf, -np.inf, np.nan]


class _Operands(RandomProgram):
    """Half of those with special values are crowded with them, so that these meet each other."""

    def array(self, shape, spread=1.0):
        values = super().array(shape, spread)
        if self.has_edges and self.dtype.is_float and self.rng.random() < 0.5:
            special = np.array(self.rng.sample(_SPECIAL, self.rng.randint(1, 3)), values.dtype)
            is_replaced = self.data.random(values.shape) < self.rng.choice([0.1, 0.5, 1])
            return np.where(is_replaced, self.data.choice(special, values.shape), values)
        return values

    def drawn(self, x, operand):
        if not (isinstance(operand, graph.TensorType) and operand.dtype.is_float and self.has_edges):
            return super().drawn(x, operand)
        self.dtype = operand.dtype
        return self.input(operand.shape)


def definition(seed, script=False):
    op, maker = DEFINED[seed % len(DEFINED)], _Operands(seed, wanted=0)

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
            case = Case.of(
                graph.Function(params, with_signs_of_zeros(call)), [maker.inputs[x] for x in params]
            )
            if difference := Oracle(case, None, SURE).difference(case.outputs(expanding)):
                raise AssertionError(f"{difference.text}\n{case.module}\n{case.inputs}")


def with_signs_of_zeros(call):
    """The two zeros compare equal, and their reciprocals do not."""
    results = leaves(call)
    signs = [ops.where(ops.equal(y, 0), ops.divide(1, y), 0) for y in results if y.dtype.is_float]
    return graph.Tuple((*results, *signs))
