"""The exported library, called from C and through its C interface."""

import ctypes
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import baton
from baton.export.c_library import identifier
from baton.runtime.workspaces import CALLS_PER_PERIOD
from benchmarks.c_library import CLibrary, example_inputs, run_example
from tests.frontends.onnx.models import by_runtime, model_of
from tests.support import assert_same, in_a_child, require_programs

RANDOM = np.random.default_rng(0)
STATIC = model_of(
    "float[1, 3, 9, 9] image",
    "c = Conv<pads=[1, 1, 1, 1]>(image, w); y = Relu(c); z = ArgMax<axis=1>(c)",
    "y, z",
    w=RANDOM.normal(size=(5, 3, 3, 3)).astype("float32"),
)
SYMBOLIC = model_of(
    'float[n, 1] scale, bool[n] "un*/used é", int64[n, k] ids',
    """[embed] e = Gather(table, ids); m = ReduceMean<keepdims=0>(e, one); y = Mul(m, scale)
    again = Identity(y); [pair] pairs = Reshape(ids, twos); fixed = Identity(twos); same = Identity(scale)""",
    "y, again, pairs, fixed, same",
    table=RANDOM.normal(size=(10, 96)).astype("float32"),
    one=[1],
    twos=[-1, 2],
)


def inputs_of(n, k):
    values = [RANDOM.random((n, 1), "float32"), np.zeros(n, bool), RANDOM.integers(0, 10, (n, k))]
    return {info.name: x for info, x in zip(SYMBOLIC.graph.input, values, strict=True)}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    require_programs("cc")
    found = {name: tmp_path_factory.mktemp("dossier é") for name in ("static", "symbolic")}
    for (name, folder), source in zip(found.items(), (STATIC, SYMBOLIC), strict=True):
        baton.export_c(baton.compile(source), folder, name)
    return found


@pytest.fixture(scope="module")
def library(folders):
    with CLibrary(folders["symbolic"], "symbolic", threads=2) as opened:
        yield opened


@pytest.mark.parametrize(
    ("name", "source"), [("static", STATIC), ("symbolic", SYMBOLIC)], ids=["static", "any"]
)
def test_the_example_prints_the_answer(folders, name, source):
    expected = by_runtime(source, example_inputs(baton.compile(source, "reference").inputs))
    for printed, output in zip(run_example(folders[name]), expected, strict=True):
        np.testing.assert_allclose(printed, output.ravel()[:8], rtol=1e-5, atol=1e-5)


def test_the_library_needs_and_offers_nothing_else(folders):
    require_programs("readelf")
    listing = subprocess.check_output(["readelf", "-dW", "--dyn-syms", folders["static"] / "libstatic.so"])
    assert set(re.findall(rb"NEEDED.*\[lib(\w+)", listing)) <= {b"c", b"m", b"pthread"}
    offered = set(re.findall(r"GLOBAL +DEFAULT +\d+ (\w+)", listing.decode()))
    assert offered == {f"static_{x}" for x in ["open", "plan", "run", "close", "error", "inputs", "outputs"]}
    assert b"TEXTREL" not in listing


def test_threads_call_it_at_once_with_their_own_extents(library):
    feeds = [inputs_of(n, k) for n, k in [(3, 2), (0, 4), (900, 6), (2, 1)]]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda feed: library(*feed.values()), feeds * 20))
    assert_same(results, [by_runtime(SYMBOLIC, feed) for feed in feeds] * 20)


def test_a_library_works_after_a_fork(library):
    expected = library(*(given := inputs_of(900, 6).values()))
    assert in_a_child(lambda: assert_same(library(*given), expected)) == 0


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, np.ones((2, 3), "float32"), r"axis 1 of the input scale: float32\[n, 1\] must be 1, but is 3"),
        (1, np.ones(5, bool), r"axis 0 of the input un\*/used é: bool\[n\] must be 3, but is 5"),
        (2, np.ones((3, 1), "int64"), "(?s)reshape.*node 'pair'"),
        (2, np.full((3, 2), 10), r"(?s) is 10, outside \[0, 10\).*node 'embed'"),
        (2, np.ones((3, 2), "int32"), "the input 'ids' needs 48 bytes, but has 24"),
    ],
)
def test_a_bad_input_is_a_code_and_a_message(library, position, value, message):
    given = list((good := inputs_of(3, 2)).values())
    given[position] = value
    with pytest.raises(RuntimeError, match=message) as raised:
        library(*given)
    assert raised.value.code == 1
    assert_same(library(*good.values()), by_runtime(SYMBOLIC, good))


def test_bad_outputs_are_refused(library):
    given = list(inputs_of(3, 2).values())
    outputs = library(*given)
    for wrong, message in [(outputs[0][:2], "needs 1152 bytes, but has 768"), (outputs[1], "overlaps 'y'")]:
        with pytest.raises(RuntimeError, match=message):
            library(*given, into=[wrong, *outputs[1:]])
    assert library.function("run")(ctypes.c_void_p(), None, None) == 1


def test_other_weights_are_refused(folders, tmp_path):
    whole = (folders["static"] / "static.safetensors").read_bytes()
    for contents, message in [
        (None, "No such file"),
        (whole[:-1], "damaged"),
        (whole + b"?", "damaged"),
        (whole[:-1] + b"?", "damaged"),
    ]:
        if contents:
            (tmp_path / "w").write_bytes(contents)
        with pytest.raises(RuntimeError, match=message) as raised:
            CLibrary(folders["static"], "static", weights=tmp_path / "w")
        assert raised.value.code == 3


def test_an_open_model_no_longer_needs_its_weights_file(folders, tmp_path):
    (path := tmp_path / "w").write_bytes((folders["symbolic"] / "symbolic.safetensors").read_bytes())
    with CLibrary(folders["symbolic"], "symbolic", weights=path) as library:
        path.write_bytes(bytes(path.stat().st_size))
        assert_same(library(*(given := inputs_of(3, 2)).values()), by_runtime(SYMBOLIC, given))


def test_the_memory_of_large_calls_at_once_goes_back_to_the_system(tmp_path):
    def call_large(_):
        together.wait()
        library(large)

    require_programs("cc")
    body = "a = CumSum(x, one); b = CumSum(a, one); y = ReduceMax<keepdims=0>(b)"
    baton.export_c(baton.compile(model_of("float[n, 256] x", body, one=1)), tmp_path)
    large, together = np.ones((40_000, 256), "float32"), threading.Barrier(3)
    with CLibrary(tmp_path, "model") as library, ThreadPoolExecutor(3) as threads:
        before = psutil.Process().memory_info().rss
        list(threads.map(call_large, range(3)))
        assert psutil.Process().memory_info().rss > before + large.nbytes / 2
        for _ in range(2 * CALLS_PER_PERIOD):
            assert library(large[:1])[0] == 256 * 257 / 2
        assert psutil.Process().memory_info().rss < before + large.nbytes / 2


def test_a_model_that_computes_nothing(tmp_path):
    require_programs("cc")
    baton.export_c(baton.compile(model_of("int8 x", "y = Identity(x)")), tmp_path)
    assert run_example(tmp_path) == [[0]]


BRANCHES = "<then_branch = a () => (u) { u = Abs(x) }, else_branch = b () => (v) { v = Neg(x) }>"


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (f"[choice] y = If(c) {BRANCHES}", "with control flow.*node 'choice'"),
        ("[find] y = NonZero(x)", "with an extent that depends on data.*node 'find'"),
        ("[list] y = SequenceConstruct(x, x)", "with a sequence.*node 'list'"),
    ],
)
def test_what_needs_the_virtual_machine_is_refused_by_name(body, complaint, tmp_path):
    with pytest.raises(baton.UnsupportedError, match=f"(?s){complaint}"):
        baton.export_c(baton.compile(model_of("bool c, float[3] x", body)), tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("compiler", "complaint"), [("no-cc", "no no-cc on the"), ("false", "could not link")]
)
def test_a_missing_or_failing_compiler_is_named(compiler, complaint, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(baton.BatonError, match=complaint):
        baton.export_c(baton.compile(model_of("int8 x", "y = Identity(x)")), tmp_path)


def test_any_name_becomes_one_that_c_allows():
    assert list(map(identifier, ["mon modèle-v2.1", "18", "模型"])) == [
        "mon_modele_v2_1",
        "model_18",
        "model",
    ]
