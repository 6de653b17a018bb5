"""Short chains of elementwise operators on special values, where one step's peephole may undo another's."""

import contextlib
import random

import numpy as np

import baton
from baton import graph, ops
from baton.base.dtype import ELEMENT_TYPES, float32
from baton.base.numerics import convert
from baton.ops.edge_values import edges
from fuzz.definitions import with_signs_of_zeros
from fuzz.operators import SAMPLED

_CHAINS = 24
_CONSTANTS = [0, 0, 0, -0.0, 1, 1, -1, 2, 0.5, 255, np.inf, -np.inf]
_ELEMENTWISE = [
    (op, len(samples[0].operands))
    for op, samples in SAMPLED.items()
    if op.name.startswith("core.") and op.fusion is graph.Fusion.ELEMENTWISE and not samples[0].attrs
]


def random_chains(seed):
    """A module and its inputs. Each chain has an input of its own, so that it is one kernel."""
    rng, inputs, outputs = random.Random(seed), {}, []
    for number in range(_CHAINS):
        dtype = rng.choice([float32, rng.choice(ELEMENT_TYPES)])
        values = edges(dtype) if rng.random() < 0.7 else rng.choice(edges(dtype)[:10, None])
        chain = [graph.Var(f"x{number}", type=graph.TensorType(values.shape, dtype))]
        inputs[chain[0]], length, bound = values, rng.randint(3, 5), rng.choice(_CONSTANTS)
        while len(chain) < length:
            with contextlib.suppress(baton.ShapeError):
                chain.append(_step(rng, chain, bound))
        outputs.append(with_signs_of_zeros(chain[-1]))
    return graph.Module.of(inputs, [y for pair in outputs for y in pair.operands]), [*inputs.values()]


def _step(rng, chain, bound):
    """Steps often share a constant, since that is when they can be merged."""
    x = chain[-1]

    def other():
        if rng.random() < 0.25:
            return rng.choice([y for y in chain if y.dtype is x.dtype])
        value = bound if rng.random() < 0.7 else rng.choice(_CONSTANTS)
        return graph.constant(convert(np.array(value, "float64"), x.dtype))

    match rng.randrange(6):
        case 0:
            return ops.cast(x, dtype=rng.choice(ELEMENT_TYPES))
        case 1:
            pair = rng.sample([x, other()], 2)
            test = rng.choice([ops.less, ops.less_equal, ops.equal, ops.not_equal])(*pair)
            return ops.where(test, *rng.sample(pair, 2))
        case 2:
            return rng.choice([ops.maximum, ops.minimum])(*rng.sample([x, other()], 2))
    op, count = rng.choice(_ELEMENTWISE)
    return op(*rng.sample([x, *(other() for _ in range(count - 1))], count))
