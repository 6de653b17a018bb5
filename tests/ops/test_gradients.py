"""Each gradient against central differences in float64, on the operators' samples; then its gradient."""

import functools

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.base.dtype import dtype_of, float16, float32, float64
from baton.graph import f32, f64, sample
from baton.graph.samples import Between, type_of_operand
from baton.ops.gradients import zeros_like
from tests.support import Case, assert_same

CORE = {name: op for name, op in sorted(graph.OPERATORS.items()) if name.startswith("core.")}
STEP = 1e-6
DOMAINS = [(-2, 2), (0.1, 0.9), (1.1, 2)]
LARGEST_SAMPLE = 1000


def is_float(x):
    return isinstance(x.type, graph.TensorType) and x.dtype.is_float


def expanded(root):
    """`root` in terms of primitives, and of composites that have a gradient."""

    def expand(n):
        if isinstance(n, graph.Call) and n.op.is_composite and not n.op.gradient:
            return expanded(n.op.expand(n.args, n.attrs, None))
        return (
            n.tuple.fields[n.index]
            if isinstance(n, graph.GetItem) and isinstance(n.tuple, graph.Tuple)
            else n
        )

    return graph.transform(root, expand)


def backward(outputs, seeds, params):
    """The gradient for each of `params`, given one for each of `outputs`."""
    outputs = expanded(graph.Tuple(tuple(outputs))).fields
    parts = {}

    def total(key, like):
        return functools.reduce(ops.add, parts[key]) if key in parts else zeros_like(like)

    def give(n, g):
        assert g.type == n.type
        parts.setdefault((n.tuple, n.index) if isinstance(n, graph.GetItem) else (n, 0), []).append(g)

    for output, seed in zip(outputs, seeds, strict=True):
        give(output, seed)
    for n in reversed(list(graph.walk(*outputs))):
        if isinstance(n, graph.Call) and any((n, i) in parts for i in range(len(graph.items(n)))):
            g = [total((n, i), item) for i, item in enumerate(graph.items(n))]
            g = graph.Tuple(tuple(g)) if isinstance(n.type, graph.TupleType) else g[0]
            for arg, part in zip(n.args, n.op.gradient(g, n, *n.args, **n.attrs), strict=True):
                if part is not None:
                    give(arg, part)
    return [total((param, 0), param) for param in params]


def check_gradient(outputs, values):
    """Compare along a random direction for each float input. Give the gradients and their inputs."""
    random = np.random.default_rng(1)
    params = [x for x in values if isinstance(x, graph.Var) and is_float(x)]

    def run(nodes, changes):
        return graph.evaluate(graph.Tuple(tuple(nodes)), values | changes)

    weights = [np.where(np.isfinite(y), random.normal(size=y.shape), 0) for y in run(outputs, {})]
    seeds = {graph.Var("g", type=y.type): weight for y, weight in zip(outputs, weights, strict=True)}

    def loss(changes):
        return sum((y[w != 0] * w[w != 0]).sum() for y, w in zip(run(outputs, changes), weights, strict=True))

    gradients = backward(outputs, seeds, params)
    for param, gradient in zip(params, run(gradients, seeds), strict=True):
        step = STEP * random.normal(size=gradient.shape)
        ahead, behind = (loss({param: np.asarray(values[param] + d)}) for d in (step, -step))
        slope = (gradient * step).sum() / STEP
        assert slope == pytest.approx((ahead - behind) / (2 * STEP), rel=2e-5, abs=1e-6), param
    return gradients, values | seeds


def widened(operand, domain):
    """Floats become float64, drawn afresh: hard cases sit on kinks, where differences mean nothing."""
    t = type_of_operand(operand)
    if not t.dtype.is_float:
        return operand
    bounds = (operand.low, operand.high) if isinstance(operand, Between) else domain
    return graph.between(graph.TensorType(t.shape, float64), *bounds)


def smooth_case(op, given):
    """The sample in the domain in which most of its result is finite."""
    cases = [
        Case.of(op, sample(*(widened(x, domain) for x in given.operands), **given.attrs))
        for domain in DOMAINS
    ]
    return min(cases, key=lambda case: sum(np.count_nonzero(~np.isfinite(y)) for y in results_of(case)))


def results_of(case):
    return case.expected if isinstance(case.call.type, graph.TupleType) else [case.expected]


def float_samples(op):
    """Those with a float operand, less any that would be the same in float64."""
    found = {}
    for given in op.samples:
        types = list(map(type_of_operand, given.operands))
        is_small = all(np.prod([n for n in t.shape if isinstance(n, int)]) < LARGEST_SAMPLE for t in types)
        if given.rejection is None and is_small and any(t.dtype.is_float for t in types):
            found.setdefault((*(t.shape for t in types), graph.Attrs(given.attrs)), given)
    return list(found.values())


def gives_floats(op):
    calls = [Case.of(op, given).call for given in op.samples if given.rejection is None]
    return any(is_float(y) for call in calls for y in graph.items(call))


# Their extents depend on data, which the walk above does not follow, or they do not stay in float64.
UNSUITED = ("core.unique", "core.cast", "core.bitcast")
# Composites of the primitives below.
UNSUITED += ("core.multibox_detection", "core.proposal")
FOR_INFERENCE_ONLY = ("core.roi_align", "core.roi_pool")
CORE = {name: op for name, op in CORE.items() if name not in FOR_INFERENCE_ONLY}
# The primitives that give floats and have no gradient, and why.
WITHOUT_GRADIENT = dict.fromkeys(
    ["core.rnn", "core.gru", "core.lstm"], "a recurrence keeps none of the gates that a backward sweep needs"
) | dict.fromkeys(
    ["core.get_valid_counts", "core.multibox_transform_loc", "core.regress_anchors"],
    "a detector's boxes are decoded and filtered after the part that is trained",
)
WITHOUT_GRADIENT |= dict.fromkeys(
    ["core.dequantize", "core.packed_take", "core.packed_dense"], "packed weights are made after training"
)
WITHOUT_GRADIENT["core.attention"] = "an online softmax keeps none of the weights that a backward sweep needs"
DIFFERENTIABLE = [
    name
    for name, op in CORE.items()
    if name not in (*UNSUITED, *WITHOUT_GRADIENT) and float_samples(op) and gives_floats(op)
]

MORE_SAMPLES = {
    "core.multiply": [sample(f64["n"], f64["n", 1]), sample(f64[2, 1, 3], f64[4, 1])],
    "core.conv": [sample(f64[2, 4, 9, 8], f64[6, 2, 3, 2], strides=(3, 2), dilation=(2, 3), groups=2)],
    "core.max_pool": [sample(f64[2, 2, 8, 9], size=(2, 3), strides=(3, 2), dilation=(2, 1))],
    "core.sum_pool": [sample(f64[2, 2, 8, 9], size=(2, 3), strides=(3, 2), dilation=(2, 1))],
    "core.take": [sample(f64[2, 3, 2], np.array([[0, 2], [-1, 0]]), axis=1)],
}


@pytest.mark.parametrize("name", [name for name, op in CORE.items() if not op.is_composite])
def test_a_primitive_that_can_give_floats_has_a_gradient(name):
    lacks_one = CORE[name].gradient is None and gives_floats(CORE[name])
    assert lacks_one == (name in WITHOUT_GRADIENT)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_the_gradient_matches_differences(name):
    op = CORE[name]
    for given in float_samples(op) + MORE_SAMPLES.get(name, []):
        case = smooth_case(op, given)
        outputs = list(filter(is_float, graph.items(case.call)))
        gradients, values = check_gradient(outputs, case.inputs | case.extents)
        if op.gradient:
            check_gradient(gradients, values)


def variables(*arrays):
    return {graph.Var("x", type=graph.tensor_type(x.shape, dtype_of(x.dtype))): x for x in arrays}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.reduce_product(x, axes=(1,)),
        lambda x: ops.reduce_product(x, axes=(0, 1)),
        lambda x: ops.cumulative_product(x, axis=1),
        lambda x: ops.cumulative_product(x, axis=1, exclusive=True, reverse=True),
        lambda x: ops.scatter_nd(
            graph.constant([2.0, 3.0]), graph.constant([[[0]] * 4, [[1]] * 4]), x, reduction="mul"
        ),
        lambda x: ops.power(x, 2),
        lambda x: ops.power(x, 0),
        ops.softplus,
    ],
)
def test_gradients_hold_at_zeros(function):
    values = variables(np.array([[2.0, 0, 3, -1], [0, 5, 0, 0.5]]))
    check_gradient(*check_gradient([function(*values)], values))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: ops.reduce_max(x, axes=(0,)), [0, 0.5, 0.5]),
        (lambda x: ops.maximum(x, 2), [0, 0.5, 0.5]),
        (ops.relu, [0, 1, 1]),
        (lambda x: ops.max_pool(ops.reshape(x, shape=(1, 1, 3)), size=(3,)), [0, 1, 0]),
        (lambda x: ops.cast(x, dtype=float16), [1, 1, 1]),
        (lambda x: ops.cast(ops.cast(x, dtype=dtype_of("int32")), dtype=float32), [0, 0, 0]),
    ],
)
def test_what_differences_cannot_tell(function, expected):
    values = variables(np.array([0, 2, 2], np.float32))
    y = function(*values)
    (gradient,) = backward([y], [ops.add(zeros_like(y), 1)], values)
    assert_same(graph.evaluate(gradient, values), np.array(expected, np.float32))


def test_a_broadcast_may_be_decided_when_the_program_runs():
    a, b = graph.Var("a", type=f32["n"]), graph.Var("b", type=f32["m"])
    y = ops.multiply(a, b)
    gradients = graph.Tuple(tuple(backward([y], [ops.add(zeros_like(y), 1)], [a, b])))
    model = baton.compile(graph.Module.of([a, b], gradients))
    for given, expected in [
        (([2], [3, 4]), ([7], [2, 2])),
        (([1, 2], [3, 4]), ([3, 4], [1, 2])),
        (([], [3]), ([], [0])),
    ]:
        assert_same(model(*map(np.float32, given)), tuple(map(np.float32, expected)))
