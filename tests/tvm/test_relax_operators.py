"""What Relax's operators owe to TVM beyond their references: its arguments, its modes and its spellings.

The numbers that are written out here are those that TVM 0.27 gives.
"""

import inspect

import numpy as np
import pytest

import baton
from baton import graph, tvm
from baton.tvm import relax
from baton.tvm.relax import op
from baton.tvm.relax.transform import DecomposeOpsForInference, DecomposeOpsForTraining
from baton.tvm.script import from_source
from tests.support import Case, assert_same, cases_of, flatten
from tests.tvm.test_relax import module_of, var

RELAX = {name: x for name, x in sorted(graph.OPERATORS.items()) if name.startswith("relax.") and x.samples}

WITHOUT_EFFECT = {
    "relax.nn.dropout": {"rate"},
    "relax.strided_slice": {"assume_inbound"},
    **{f"relax.nn.max_pool{rank}d": {"count_include_pad"} for rank in (1, 2, 3)},
}
"""These change no value in TVM either."""


def is_changed_by_default(case, name):
    """Return whether the expansion gives something else once the attribute `name` has its default."""
    call = case.call
    try:
        plain = call.op(*call.args, **{key: x for key, x in call.attrs.items() if key != name})
        assert_same(flatten(Case(plain, case.inputs, case.extents).by_definition), flatten(case.expected))
    except (baton.BatonError, AssertionError):
        return True
    return False


@pytest.mark.parametrize("name", [name for name, x in RELAX.items() if x.defaults])
def test_no_attribute_is_ignored_or_left_out_of_the_samples(name):
    cases, defaults = cases_of(RELAX[name]), RELAX[name].defaults
    idle = {
        key
        for key, default in defaults.items()
        if default is not inspect.Parameter.empty
        and not any(is_changed_by_default(c, key) for c in cases if c.call.attrs[key] != default)
    }
    assert idle == WITHOUT_EFFECT.get(name, set())


@pytest.mark.parametrize("name", RELAX)
def test_a_call_survives_being_printed_as_tvmscript(name):
    case = cases_of(RELAX[name])[0]
    params = [relax.Var.over(x) for x in case.inputs]
    mod = module_of(lambda *_: relax.Call.over(case.call), *params)
    (call,) = [n for n in graph.walk(from_source(mod.script()).native.main) if isinstance(n, graph.Call)]
    assert (call.op, str(call.attrs)) == (case.call.op, str(case.call.attrs))


def evaluated(mod, *arrays):
    return baton.compile(mod, "reference")(*arrays)


def result_of(function, *arrays):
    params = [var(f"x{i}", x.shape, x.dtype.name) for i, x in enumerate(arrays)]
    return evaluated(module_of(lambda _, *xs: function(*xs), *params), *arrays)


ROW = np.float32([1, 2, 3])
SPELLINGS = {
    "pad with the value first": (lambda x: op.nn.pad(x, [2, 1], 7.0, "constant"), [7, 7, 1, 2, 3, 7]),
    "pad with the mode first": (lambda x: op.nn.pad(x, [2, 1], "constant", 7.0), [7, 7, 1, 2, 3, 7]),
    "pad with the mode alone": (lambda x: op.nn.pad(x, [2, 1], "circular"), [2, 3, 1, 2, 3, 1]),
    "pad with a constant": (lambda x: op.nn.pad(x, [1, 0], relax.const(7, "float32")), [7, 1, 2, 3]),
    "a dtype of void": (lambda x: op.cumsum(op.ones_like(x, "void"), dtype="void"), [1, 2, 3]),
    "bounds that cross": (lambda x: op.clip(x, 2, 1), [2, 2, 2]),
    "the variance over no axes": (lambda x: op.variance(x, []), [0, 0, 0]),
    "one section": (lambda x: op.negative(op.split(x, 1)), [-1, -2, -3]),
}


@pytest.mark.parametrize(("function", "expected"), SPELLINGS.values(), ids=SPELLINGS)
def test_a_call_means_what_it_does_in_tvm(function, expected):
    assert result_of(function, ROW).tolist() == expected


BATCH = np.float32([[0, 1, 4], [9, 16, 25]])
GAMMA, BETA, MEAN, VARIANCE = np.float32([[1, 2, 3], [10, 20, 30], [1, 1, 2], [4, 4, 9]])
IN_TRAINING = [[[9, 18, 27], [11, 22, 33]], [1.35, 1.75, 3.25], [5.625, 9.225, 19.125]]
IN_INFERENCE = [[[9.5, 20, 32], [14, 35, 53]], MEAN, VARIANCE]


def normalizing(names=("main",), **options):
    builder, vectors = relax.BlockBuilder(), list(map(relax.const, (GAMMA, BETA, MEAN, VARIANCE)))
    for name in names:
        with builder.function(name, [x := var("x", ("n", 3))]):
            builder.emit_func_output(builder.emit(op.nn.batch_norm(x, *vectors, axis=1, **options)))
    return builder.get()


def assert_function_gives(built, name, expected):
    results = relax.VirtualMachine(built, tvm.cpu())[name](tvm.nd.array(BATCH))
    assert_same([y.numpy() for y in results], list(map(np.float32, expected)))


@pytest.mark.parametrize(
    ("options", "pipeline", "expected"),
    [
        pytest.param({}, "default_build", IN_TRAINING, id="by default"),
        pytest.param({"training": False}, "default_build", IN_INFERENCE, id="training=False"),
        pytest.param({}, relax.get_pipeline("zero"), IN_TRAINING, id="legalised"),
        pytest.param({}, DecomposeOpsForInference(), IN_INFERENCE, id="decomposed for inference"),
        pytest.param(
            {"training": False}, DecomposeOpsForTraining(), IN_TRAINING, id="decomposed for training"
        ),
        pytest.param({}, "static_shape_tuning", IN_INFERENCE, id="a pipeline that decomposes, by name"),
        pytest.param({}, relax.get_pipeline("static_shape_tuning"), IN_INFERENCE, id="the same, as a pass"),
    ],
)
def test_batch_norm_uses_the_statistics_of_its_mode(options, pipeline, expected):
    assert_function_gives(relax.build(normalizing(**options), "llvm", pipeline=pipeline), "main", expected)


def test_decomposing_changes_only_the_named_function_and_is_final():
    original = normalizing(["main", "other"])
    mod = DecomposeOpsForTraining()(decomposed := DecomposeOpsForInference("other")(original))
    assert ["batch_norm" in f.script() for f in (original["other"], decomposed["other"])] == [True, False]
    built = relax.build(mod, "llvm")
    assert_function_gives(built, "main", IN_TRAINING)
    assert_function_gives(built, "other", IN_INFERENCE)


def test_a_decomposed_batch_norm_is_folded_into_the_convolution_before_it():
    weights = relax.const(np.ones((3, 2, 1, 1), "float32"))

    def write(_, x):
        vectors = map(relax.const, (GAMMA, BETA, MEAN, VARIANCE))
        return op.nn.batch_norm(op.nn.conv2d(x, weights), *vectors, axis=1)[0]

    model = baton.compile(DecomposeOpsForInference()(module_of(write, var("x", (1, 2, 4, 4)))), opt_level=2)
    names = [step.kernel for segment in model.program.segments for step in segment.steps]
    assert any("conv" in name for name in names) and not any("multiply" in name for name in names)


def test_an_unknown_pipeline_or_function_is_refused():
    with pytest.raises(baton.UnsupportedError, match="no pipeline 'fastest'"):
        relax.build(normalizing(), "llvm", pipeline="fastest")
    with pytest.raises(baton.BatonError, match="absent"):
        DecomposeOpsForInference("absent")(normalizing())
