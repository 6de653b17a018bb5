import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.graph import f32, i64, symbol
from baton.runtime.memory import address
from tests.frontends.onnx.models import model_of
from tests.passes.graphs import var, weights
from tests.support import assert_same, in_a_child

n, W = symbol("n"), weights(64, 64)


def rows(count):
    return weights(count, 64).value - 1


def answer(x, y):
    return np.maximum(x @ W.value, 0) @ W.value + y


def compiled(target):
    x, y = var(f32[n, 64], "x"), var(f32[n, 64], "y")
    result = ops.add(ops.matmul(ops.relu(ops.matmul(x, W)), W), y)
    return baton.compile(graph.Module.of([x, y], {"z": result}), target, threads=2)


@pytest.fixture(scope="module", params=["cpu", "reference"])
def model(request):
    return compiled(request.param)


@pytest.fixture(scope="module")
def native():
    return compiled("cpu")


def test_inputs_go_by_position_or_name(model):
    x, y = rows(3), -rows(3)
    results = [model(x, y), model(x, y=y), model(y=y, x=x), model.run({"y": y, "x": x})["z"]]
    assert_same(results, [answer(x, y)] * 4)
    assert [(t.name, t.dtype, t.shape) for t in model.outputs] == [("z", "float32", ("n", 64))]


@pytest.mark.parametrize(
    ("by_position", "by_name", "complaint"),
    [
        ([rows(1)], {}, "no value was given for 'y'"),
        ([rows(1)] * 3, {}, "expected 2 inputs, but got 3"),
        ([rows(1)], {"w": rows(1)}, "there is no input 'w'; the inputs are 'x', 'y'"),
        ([rows(1)], {"x": rows(1)}, "both by position and by name"),
        ([rows(1), np.zeros((1, 64))], {}, "'y' must be float32, but is float64"),
        ([rows(1), rows(1)[0]], {}, r"'y' must have shape \[n, 64\], but has \[64\]"),
        ([rows(1), rows(1)[:, :5]], {}, r"'y' must have shape \[n, 64\], but has \[1, 5\]"),
        ([rows(1), rows(2)], {}, "n is 1 on axis 0 of 'x' but 2 on axis 0 of 'y'"),
        ([rows(1), None], {}, "not a NoneType"),
        ([rows(1), "text"], {}, "not a str"),
        ([rows(1), [[1], [2, 3]]], {}, "'y' is not an array"),
        ([rows(1), [[1j] * 64]], {}, "'y' must be float32, but is complex128"),
    ],
)
def test_wrong_inputs_are_refused(model, by_position, by_name, complaint):
    with pytest.raises(baton.InputError, match=complaint):
        model(*by_position, **by_name)


@pytest.mark.parametrize(
    "rearranged",
    [
        np.asfortranarray,
        lambda x: x[::-1, ::-1],
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: x.astype(x.dtype.newbyteorder()),
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        lambda x: np.frombuffer(b"?" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    ],
    ids=["columns first", "backwards", "broadcast", "swapped bytes", "read-only", "unaligned"],
)
def test_any_layout_of_an_input_works(model, rearranged):
    x = rearranged(rows(5))
    assert_same(model(x, x), answer(x, x))


def test_one_model_serves_every_length(model):
    for count in (3, 0, 700, 1, 3):
        assert_same(model(rows(count), rows(count)), answer(rows(count), rows(count)))


@pytest.mark.parametrize("options", [{"opt_level": 0}, {"opt_level": 3}, {"target": "reference"}])
def test_inputs_are_not_written_and_outputs_are_the_callers(options):
    x = var(f32[64, 64])
    y = ops.negative(x)
    results = [x, x, ops.reshape(x, shape=[4096]), ops.multiply(x, 1), W, y, y, ops.reshape(y, shape=[4096])]
    model, given = baton.compile(graph.Module.of([x], results), **options), rows(64)
    expected = [given, given, given.ravel(), given, weights(64, 64).value, -given, -given, -given.ravel()]
    for output, wanted in zip([*model(given), *model(given)], expected * 2, strict=True):
        assert_same(output, wanted)
        output.fill(np.nan)
    assert_same([given, model(given)[4]], [rows(64), weights(64, 64).value])


@pytest.mark.parametrize("options", [{"opt_level": 0}, {"opt_level": 3}, {"target": "reference"}])
def test_a_failed_index_check_names_the_node_and_the_index(options):
    body = "[first] a = Gather(t, i); [second] b = Gather(t, j); y = Add(a, b)"
    model = baton.compile(model_of("int64[n] i, int64[n] j", body, t=W.value), **options)
    good = np.arange(2000) % 64
    for bad in (64, -65, 2**62):
        wrong = np.where(np.arange(2000) == 1500, bad, good)
        for inputs, node in (((wrong, good), "first"), ((good, wrong), "second")):
            with pytest.raises(baton.InputError, match=rf"(?s) {bad}\b.*{node}"):
                model(*inputs)
    assert_same(model(good, -good), W.value[good] + W.value[-good])


def test_extents_that_do_not_fit_are_refused_before_anything_runs():
    x = var(i64[n])
    model = baton.compile(graph.Module.of([x], ops.reshape(x, shape=[n // 2, 2])))
    with pytest.raises(baton.InputError, match=r"(?s)reshape.*was given \[3\]"):
        model([1, 2, 3])
    assert model([1, 2]).tolist() == [[1, 2]]


def test_several_threads_may_call_at_once(native):
    inputs = [rows(count) for count in (1, 300, 17, 64)] * 25
    with ThreadPoolExecutor(4) as threads:
        assert_same(list(threads.map(native, inputs, inputs)), list(map(answer, inputs, inputs)))


def test_a_forked_child_gets_threads_of_its_own(native):
    expected = native(x := rows(500), x)
    assert in_a_child(lambda: np.testing.assert_array_equal(native(x, x), expected)) == 0


def test_a_model_can_be_pickled(native):
    copy = pickle.loads(pickle.dumps(native))
    assert_same(copy(rows(9), rows(9)), answer(rows(9), rows(9)))
    assert (copy.threads, address(copy.program.weights) % 64) == (2, 0)


@pytest.mark.parametrize("order", "CF")
def test_outputs_go_into_the_callers_arrays(model, order):
    inputs, z = {"x": rows(5), "y": -rows(5)}, np.zeros((5, 64), "float32", order)
    assert model.run(inputs, out={"z": z})["z"] is z
    assert_same([z, model.run(inputs, out={})["z"]], [answer(**inputs)] * 2)


def test_native_code_writes_the_callers_array_itself():
    x, y = var(f32[n, 64], "x"), var(f32[n, 64], "y")
    native = baton.compile(graph.Module.of([x, y], {"z": ops.subtract(y, x)}))
    inputs, out = {"x": rows(4096), "y": rows(4096)}, {"z": rows(4096)}
    native.run(inputs)
    tracemalloc.start()
    try:
        native.run(inputs, out)
        assert tracemalloc.get_traced_memory()[1] < out["z"].nbytes / 10
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("out", "complaint"),
    [
        (lambda x: [rows(2)], "must be a mapping"),
        (lambda x: {"y": rows(2)}, "there is no output 'y'"),
        (lambda x: {"z": rows(2).tolist()}, "must be a writable NumPy array"),
        (lambda x: {"z": np.broadcast_to(rows(1), (2, 64))}, "must be a writable NumPy array"),
        (lambda x: {"z": np.zeros((2, 64))}, "must be float32, but is float64"),
        (lambda x: {"z": rows(1)}, r"must have shape \[2, 64\], but has \[1, 64\]"),
        (lambda x: {"z": x[::-1]}, "overlaps an input"),
    ],
)
def test_a_wrong_array_for_an_output_is_refused(model, out, complaint):
    with pytest.raises(baton.InputError, match=complaint):
        model.run({"x": (x := rows(2)), "y": rows(2)}, out(x))
