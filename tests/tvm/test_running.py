"""Arrays, executors, saved libraries and parameter files."""

import gc
import json
import struct
import weakref

import ml_dtypes
import numpy as np
import pytest

import baton
from baton import tvm
from baton.tvm import relay
from baton.tvm.contrib import graph_executor
from baton.tvm.runtime.vm import Executable, VirtualMachine
from tests.support import assert_same
from tests.tvm.calls import floats, refused, value_of

KINDS = ["debug", "graph", "vm", "aot"]
X, W = floats(2, 3), floats(4, 3)
EXPECTED = [X @ W.T, [-X, X.sum()]]


def module():
    x, w = relay.var("x", shape=X.shape), relay.var("w", shape=W.shape)
    return tvm.IRModule.from_expr(relay.Tuple([relay.nn.dense(x, w), relay.Tuple([-x, relay.sum(x)])]))


@pytest.fixture(scope="module")
def built():
    return relay.build(module(), target="llvm", params={"w": tvm.nd.array(W)})


def check(runner):
    runner.set_input("x", X)
    runner.run()
    assert_same(
        [runner.get_output(i).numpy() for i in range(runner.get_num_outputs())], [EXPECTED[0], *EXPECTED[1]]
    )


def test_an_array_owns_its_contents():
    source = np.arange(3)
    array = tvm.nd.array(source, device=tvm.cpu(0))
    source[0] = array.numpy()[1] = 9
    assert (array.shape, array.dtype, array.device.device_type) == ((3,), "int64", 1)
    assert array.copyto(tvm.cpu()).numpy().tolist() == [0, 1, 2]
    assert_same(tvm.nd.empty((2, 3)).copyfrom(X.astype("float64")).copyto(tvm.nd.empty([2, 3])).numpy(), X)
    with pytest.raises(ValueError, match="cannot copy"):
        array.copyfrom(X)


@pytest.mark.parametrize("kind", ["debug", "vm"])
def test_a_call_does_not_keep_its_inputs_until_a_collection(kind):
    function, x = relay.create_executor(kind, module()).evaluate(), X.copy()
    watched = weakref.ref(x)
    gc.disable()
    try:
        function(x, W)
        del x
        assert watched() is None
    finally:
        gc.enable()


def test_targets_and_devices():
    target = tvm.target.Target("cuda -arch=sm_80", host="llvm")
    assert (target.kind.name, target.attrs["arch"], target.host.kind.name) == ("cuda", "sm_80", "llvm")
    with tvm.target.Target({"kind": "llvm", "mcpu": "haswell"}) as entered:
        assert tvm.target.Target.current() == entered == tvm.target.Target("llvm -mcpu=haswell")
    assert tvm.target.Target.current() is None
    assert tvm.device("llvm -mcpu=x") == tvm.cpu() and tvm.device(str(target), 1) == tvm.cuda(1)
    with pytest.raises(ValueError, match="no target"):
        tvm.target.Target("abacus")
    with pytest.raises(tvm.TVMError, match="--cpu"):
        tvm.nd.array(X, tvm.opencl())


def test_the_graph_executor_keeps_its_inputs(built):
    runner = graph_executor.GraphModule(built["default"](tvm.cpu()))
    check(runner)
    runner.set_input(0, 2 * X.astype("float64"), w=W, unknown=X)
    runner.run()
    assert_same(runner.get_output(1, tvm.nd.empty(X.shape)).numpy(), -2 * X)
    runner.set_input(key="x", value=tvm.nd.array(3 * X))
    assert_same(runner.get_input("x").numpy(), 3 * X)
    assert runner.get_num_inputs() == 1
    assert len(runner.benchmark(tvm.cpu(), repeat=2, number=1).results) == 2
    timing = runner.module.time_evaluator("run", tvm.cpu(), number=2, repeat=3)()
    assert 0 < timing.min <= timing.median <= timing.max and len(timing.results) == 3


def test_inputs_may_be_called_key_and_value():
    key, value = (relay.var(name, shape=X.shape) for name in ("key", "value"))
    runner = relay.build(relay.Function([key, value], key - value), "llvm")["default"](tvm.cpu())
    assert runner.get_output(0).shape == X.shape
    runner.set_input(key=3 * X, value=X)
    runner.set_input("value", value=2 * X)
    runner.run()
    assert_same(runner.get_output(0).numpy(), X)


def test_an_output_that_is_held_is_not_overwritten(built):
    runner = graph_executor.GraphModule(built["default"](tvm.cpu()))
    check(runner)
    held = runner.get_output(1)
    runner.run(x=2 * X)
    assert_same(held.numpy(), -X)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda runner: runner.set_input("y", X), "no input 'y'"),
        (lambda runner: runner.set_input(1, X), "no input 1"),
        (lambda runner: runner.set_input("x", W), "must be"),
        (lambda runner: runner.set_input("x"), "needs a value"),
        (lambda runner: runner.get_output(3), "no output"),
        (lambda runner: runner["fly"], "no function 'fly'"),
        (lambda runner: runner.load_params(b"junk"), "param"),
    ],
)
def test_the_graph_executor_refuses_misuse(built, misuse, message):
    with refused(message):
        misuse(graph_executor.GraphModule(built["default"](tvm.cpu())))


def test_a_build_unpacks_into_its_three_parts():
    graph, library, params = relay.build(module(), "llvm")
    assert [node["name"] for node in json.loads(graph)["nodes"][:2]] == ["x", "w"] and params == {}
    runner = graph_executor.create(graph, library, tvm.cpu())
    runner.load_params(relay.save_param_dict({"w": W}))
    check(runner)
    assert "define" in library.get_source()


@pytest.mark.parametrize("name", ["model.so", "model.tar", "model"])
def test_a_library_loads_whatever_its_suffix(built, name):
    built.export_library(path := (folder := tvm.contrib.utils.tempdir()).relpath(name))
    check(graph_executor.GraphModule(tvm.runtime.load_module(path)["default"](tvm.cpu())))
    assert_same(baton.load(path)(X)[0], EXPECTED[0])
    assert folder.listdir() == [name]


def test_a_temporary_folder_goes_with_its_object():
    (path := (folder := tvm.contrib.utils.tempdir()) / "notes.txt").write_text("brief")
    del folder
    assert not path.parent.exists()


def test_a_library_that_is_not_batons_is_refused(tmp_path):
    (path := tmp_path / "model.so").write_bytes(b"\x7fELF" + bytes(100))
    for wrong in (path, tmp_path / "missing.so"):
        with pytest.raises(baton.FormatError):
            tvm.runtime.load_module(wrong)


def test_the_virtual_machine_runs_what_was_saved(tmp_path):
    executable = relay.vm.compile(module(), target="llvm")
    code, library = executable.save()
    library.export_library(tmp_path / "lib.so")
    loaded = tvm.runtime.load_module(tmp_path / "lib.so")
    for each in (executable, Executable.load_exec(code, library), Executable.load_exec(code, loaded), loaded):
        machine = VirtualMachine(each, tvm.cpu())
        assert_same(value_of(machine.run(X, w=tvm.nd.array(W))), EXPECTED)
    machine.set_input("main", w=W, x=2 * X)
    machine.invoke_stateful("main")
    assert_same(machine.get_outputs()[0].numpy(), 2 * EXPECTED[0])
    assert machine.benchmark(tvm.cpu(), X, W, repeat=1, number=1).mean > 0
    for misuse in (
        lambda: machine.invoke("other", X),
        lambda: machine.run(X),
        lambda: machine.run(W, X),
        lambda: Executable.load_exec(code[:40], library),
        lambda: Executable.load_exec(b"", library),
        lambda: VirtualMachine(module(), tvm.cpu()),
    ):
        with pytest.raises(tvm.TVMError):
            misuse()


@pytest.mark.parametrize("kind", KINDS)
def test_an_executor_takes_arrays_scalars_and_tuples(kind):
    assert_same(value_of(relay.create_executor(kind, module(), params={"w": W}).evaluate()(X)), EXPECTED)
    pair = relay.var("pair", relay.TupleType([relay.TensorType(X.shape), relay.scalar_type("float32")]))
    k = relay.var("k", "int32")
    body = relay.TupleGetItem(pair, 0) * relay.TupleGetItem(pair, 1) + k.astype("float32")
    run = relay.create_executor(kind).evaluate(relay.Function([pair, k], body))
    assert_same(run((X, 2.0), k=3).numpy(), 2 * X + 3)
    assert relay.create_executor(kind).evaluate(relay.const(2) * relay.const(3)).numpy() == 6
    for arguments in [((X, 2.0),), ((X,), 3), ((W, 2.0), 3), ((X, 2.0), "three")]:
        with pytest.raises(tvm.TVMError):
            run(*arguments)


def test_building_refuses_what_does_not_fit():
    with pytest.raises(tvm.TVMError, match="'w' is declared"):
        relay.build(module(), "llvm", params={"w": X})
    with pytest.raises(tvm.TVMError, match="main"):
        relay.build(tvm.IRModule(), "llvm")
    with pytest.raises(TypeError, match="expected a Relay expression"):
        relay.build("model.onnx", "llvm")
    with pytest.raises(ValueError, match="no executor 'jit'"):
        relay.create_executor("jit")


def test_optimize_binds_the_parameters():
    mod, params = relay.optimize(module(), "llvm", {"w": W})
    assert_same(value_of(relay.create_executor("vm", mod).evaluate()(X, **params)), EXPECTED)


PARAMS = {
    "wé": np.array([[1, -2, 3]], "int16"),
    "on": np.array(True),
    "h": np.array([1.5], ml_dtypes.bfloat16),
}
_RECORD = struct.pack("<QQii", 0xDD5E40F096B4A13F, 0, 1, 0)
LAID_OUT = b"".join(
    [
        struct.pack("<QQQ", 0xF7E58D4F05049CB7, 0, 3),
        *(struct.pack("<Q", len(name)) + name for name in (b"w\xc3\xa9", b"on", b"h")),
        struct.pack("<Q", 3),
        _RECORD + struct.pack("<iBBHqqqhhh", 2, 0, 16, 1, 1, 3, 6, 1, -2, 3),
        _RECORD + struct.pack("<iBBHqB", 0, 1, 1, 1, 1, 1),
        _RECORD + struct.pack("<iBBHqqH", 1, 4, 16, 1, 1, 2, 0x3FC0),
    ]
)


def test_parameters_are_laid_out_as_tvms_are(tmp_path):
    assert relay.save_param_dict(PARAMS) == LAID_OUT
    tvm.runtime.save_param_dict_to_file(relay.load_param_dict(LAID_OUT), path := tmp_path / "a.params")
    assert path.read_bytes() == LAID_OUT
    loaded = tvm.runtime.load_param_dict_from_file(path)
    assert_same([loaded[name].numpy() for name in PARAMS], list(PARAMS.values()))


def test_damaged_parameters_are_refused():
    for length in range(len(LAID_OUT)):
        with pytest.raises(baton.FormatError):
            relay.load_param_dict(LAID_OUT[:length])
    for position in range(len(LAID_OUT)):
        try:
            assert len(relay.load_param_dict(LAID_OUT[:position] + b"\xff" + LAID_OUT[position + 1 :])) == 3
        except baton.BatonError as refusal:
            assert not isinstance(refusal, baton.InternalError)
