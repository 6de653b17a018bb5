"""TVM's devices, arrays, builds and bindings, on the device."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import baton
from baton import tvm
from baton.loops import ir
from baton.runtime.cuda.arrays import DeviceArray
from baton.tvm import relax, relay, te, tir
from baton.tvm.contrib import graph_executor
from baton.tvm.script import from_source
from baton.tvm.script import tir as T
from tests.cuda.test_sharing import Library
from tests.tvm import threaded

X = np.random.default_rng(0).random((6, 40), "float32")


def kinds(module):
    return [x.kind.value for x in ir.walk(module["main"].native.body) if isinstance(x, ir.For)]


def bind(stage, **axes):
    for name, axis in axes.items():
        stage.bind(axis, te.thread_axis(f"{name}Idx.x"))


def by_te():
    x = te.placeholder(X.shape)
    y = te.compute(X.shape, lambda i, j: x[i, j] * 2)
    s = te.create_schedule(y.op)
    blocks, threads = s[y].split(s[y].fuse(*y.op.axis), 64)
    bind(s[y], block=blocks, thread=threads)
    return tvm.lower(s, [x, y])


def by_tir():
    x = te.placeholder(X.shape)
    s = tir.Schedule(te.create_prim_func([x, te.compute(X.shape, lambda i, j: x[i, j] * 2, name="y")]))
    for loop, tag in zip(s.get_loops(s.get_block("y")), ["blockIdx.x", "threadIdx.x"], strict=True):
        s.bind(loop, tag)
    return s.mod


def by_ir_builder():
    def write(ins, outs):
        ib, i, j = tir.ir_builder.create(), te.thread_axis("blockIdx.x"), te.thread_axis("threadIdx.x")
        ib.scope_attr(j, "thread_extent", 40)  # Threads first, as in topi.
        ib.scope_attr(i, "thread_extent", 6)
        ib.buffer_ptr(outs[0])[i, j] = ib.buffer_ptr(ins[0])[i, j] * 2
        return ib.get()

    y = te.extern(X.shape, [x := te.placeholder(X.shape)], write, dtype="float32")
    return tvm.lower(te.create_schedule(y.op), [x, y])


def by_hybrid_script():
    @te.hybrid.script
    def double(x):
        y = output_tensor(x.shape, x.dtype)  # noqa: F821
        for i in bind("blockIdx.x", 6):
            for j in bind("threadIdx.x", 40):
                y[i, j] = x[i, j] * 2
        return y

    y = double(x := te.placeholder(X.shape))
    return tvm.lower(te.create_schedule(y.op), [x, y])


def by_tvmscript():
    @T.prim_func
    def main(x: T.Buffer((6, 40), "float32"), y: T.Buffer((6, 40), "float32")):
        for i in T.thread_binding(6, thread="blockIdx.x"):
            for j in T.thread_binding(0, 40, "threadIdx.x"):
                y[i, j] = x[i, j] * 2

    return tvm.IRModule({"main": main})


WAYS = [by_te, by_tir, by_ir_builder, by_hybrid_script, by_tvmscript]


@pytest.mark.parametrize("way", WAYS)
def test_bound_loops_are_blocks_and_threads_and_print_as_such(way):
    module = way()
    assert kinds(module) == ["parallel", "threads"]
    assert 'thread="blockIdx.x"' in (text := module.script()) and 'thread="threadIdx.x"' in text
    assert kinds(parsed := from_source(text)) == kinds(module) and parsed.script() == text


def test_bound_kernels_run_on_arrays_on_the_device(gpu, tmp_path):
    module = tvm.IRModule({way.__name__: way()["main"] for way in WAYS})
    tvm.build(module, target="cuda").export_library(tmp_path / "kernels.so")
    built, x = tvm.runtime.load_module(tmp_path / "kernels.so"), tvm.nd.array(X, tvm.cuda())
    assert built.imported_modules[0].get_source().count("KERNEL(40)") == 4
    for way in WAYS:
        built[way.__name__](x, y := tvm.nd.empty(X.shape, "float32", tvm.cuda()))
        assert np.array_equal(y.numpy(), X * 2)
    assert len(built.time_evaluator("by_te", tvm.cuda(), number=1, repeat=2)(x, y).results) == 2
    built["by_te"](x, x)
    assert np.array_equal(x.numpy(), X * 2)


def test_threads_get_what_the_others_wrote(gpu):
    programs = {program.__name__: program() for program in threaded.PROGRAMS}
    built = tvm.build(tvm.IRModule({name: f for name, (f, _) in programs.items()}), target="cuda")
    for name, (_, expected) in programs.items():
        built[name](
            tvm.nd.array(threaded.X, tvm.cuda()), y := tvm.nd.empty(expected.shape, device=tvm.cuda())
        )
        np.testing.assert_array_equal(y.numpy(), expected, name)


def test_a_reduction_across_threads_stays_serial_and_right(gpu):
    x, k = te.placeholder(X.shape), te.reduce_axis((0, 40))
    y = te.compute((6,), lambda i: te.sum(x[i, k], axis=k))
    s = te.create_schedule(y.op)
    bind(s[y], block=y.op.axis[0], thread=k)
    assert kinds(tvm.lower(s, [x, y])) == ["parallel", "range"]
    tvm.build(s, [x, y], "cuda")(tvm.nd.array(X, tvm.cuda()), sums := tvm.nd.empty((6,), device=tvm.cuda()))
    np.testing.assert_allclose(sums.numpy(), X.sum(1), rtol=1e-5)


def test_the_start_of_a_total_is_bound_like_its_block():
    @T.prim_func
    def main(x: T.Buffer((6, 40), "float32"), y: T.Buffer((6,), "float32")):
        for i in T.thread_binding(6, thread="threadIdx.x"):
            for k in T.thread_binding(40, thread="threadIdx.y"):
                with T.block("y"):
                    vi, vk = T.axis.remap("SR", [i, k])
                    with T.init():
                        y[vi] = T.float32(0)
                    y[vi] = y[vi] + x[vi, vk]

    assert kinds({"main": main}) == ["threads", "threads", "range"]


def test_a_schedule_over_the_launch_limit_is_refused_only_for_a_gpu():
    y = te.compute((64, 32), lambda i, j: i + j)
    s = te.create_schedule(y.op)
    s[y].bind(y.op.axis[0], te.thread_axis("threadIdx.y")), bind(s[y], thread=y.op.axis[1])
    with pytest.raises(baton.VerifyError, match="needs 2048 threads in a block; the limit is 1024"):
        tvm.build(s, [y], "cuda -arch=sm_90")
    tvm.build(s, [y], "llvm")(result := tvm.nd.empty((64, 32), y.dtype))
    assert np.array_equal(result.numpy(), np.add.outer(range(64), range(32)))


def test_arrays_live_on_the_device(gpu):
    assert tvm.cuda().exist and not tvm.cuda(1).exist and float(tvm.cuda().compute_version) > 7
    assert ("cuda", tvm.cuda()) in tvm.testing.enabled_targets()
    x = tvm.nd.array(X.T, tvm.cuda())
    assert isinstance(x.data, DeviceArray) and x.__dlpack_device__() == (2, 0)
    shared, copied = tvm.nd.from_dlpack(x), tvm.nd.empty(x.shape, "float32", tvm.cuda()).copyfrom(x)
    x[0] = 7
    tvm.cuda().sync()
    assert shared.device == tvm.cuda() and shared.numpy()[0].tolist() == [7] * 6
    assert np.array_equal(copied.copyto(tvm.cpu()).numpy(), X.T)
    assert x.copyfrom(np.ones(x.shape, "int64")).numpy().sum() == X.size


def test_a_tensor_taken_by_dlpack_waits_for_its_own_library(gpu):

    class Tensor:
        """It is the library's, so Baton knows nothing of its memory."""

        memory = DeviceArray.of(np.ones((4, 96), "float32"))
        view = DeviceArray(memory.address, memory.shape, memory.dtype, None)
        __dlpack__, __dlpack_device__ = view.__dlpack__, view.__dlpack_device__

    kept = tvm.nd.from_dlpack(Tensor())
    Library(has_own_stream=False).clear(Tensor.memory.address)
    assert not kept.numpy().any()


def test_every_executor_gives_results_on_the_device(gpu, tmp_path):
    x = relay.var("x", shape=X.shape)
    module, given = tvm.IRModule.from_expr(relay.negative(x)), tvm.nd.array(X, tvm.cuda())
    relay.build(module, "cuda").export_library(tmp_path / "model.so")
    runner = graph_executor.GraphModule(tvm.runtime.load_module(tmp_path / "model.so")["default"](tvm.cuda()))
    runner.run(x=given)
    builder, y = relax.BlockBuilder(), relax.Var("y", relax.TensorStructInfo(X.shape, "float32"))
    with builder.function("main", [y]):
        builder.emit_func_output(relax.op.negative(y))
    choice = relay.If(relay.greater(relay.sum(x), relay.const(0.0)), relay.negative(x), x)
    for result in (
        runner.get_output(0),
        tvm.runtime.vm.VirtualMachine(relay.vm.compile(module, "cuda"), tvm.cuda()).run(given),
        relax.VirtualMachine(relax.build(builder.get(), "cuda"), tvm.cuda())["main"](given),
        relay.create_executor("vm", tvm.IRModule.from_expr(choice), tvm.cuda(), "cuda").evaluate()(given),
    ):
        assert isinstance(result.data, DeviceArray) and np.array_equal(result.numpy(), -X)
    with pytest.raises(baton.InputError, match="was built for the CPU"):
        relay.build(module, "llvm")["default"](tvm.cuda())


WITHOUT_A_GPU = """
from baton import tvm
from baton.tvm import relay
print(tvm.cuda().exist, tvm.testing.enabled_targets())
module = tvm.IRModule.from_expr(relay.negative(relay.var("x", shape=(2,))))
for attempt in (tvm.cuda().sync, lambda: tvm.nd.array([1], tvm.cuda()), lambda: relay.build(module, "cuda")):
    try:
        attempt()
    except tvm.TVMError as error:
        print(error)
"""


def test_without_a_gpu_each_says_so_and_names_the_flag():
    command, hidden = [sys.executable, "-c", WITHOUT_A_GPU], os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    said = subprocess.run(command, capture_output=True, text=True, env=hidden, check=True).stdout
    assert said.startswith("False [('llvm', cpu(0))]")
    assert said.count("there is no CUDA d") == said.count("baton.tvm --cpu") == 3


def test_without_a_gpu_a_script_ends_with_the_message_alone(tmp_path):
    (path := tmp_path / "script.py").write_text("import tvm\ntvm.nd.array([1], tvm.cuda())")
    command, hidden = [sys.executable, "-m", "baton.tvm", path], os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, capture_output=True, text=True, env=hidden)
    assert done.returncode == 1 and done.stderr.startswith("error: there is no CUDA d")
    assert "script.py:2" in done.stderr and "--cpu" in done.stderr and "Traceback" not in done.stderr


def test_the_quick_start_runs_on_a_small_resnet(gpu, monkeypatch, capsys):
    for name, module in {"": tvm, ".contrib": tvm.contrib, ".relay": relay}.items():
        monkeypatch.setitem(sys.modules, f"tvm{name}", module)
    monkeypatch.setattr(sys, "argv", ["quick_start.py", "--small"])
    runpy.run_path(str(Path(__file__).parents[1] / "tvm" / "programs" / "quick_start.py"))
    assert capsys.readouterr().out == "ok\n"


def test_the_quick_start_runs_on_resnet_18(real_gpu):
    script = Path(__file__).parents[1] / "tvm" / "programs" / "quick_start.py"
    assert subprocess.check_output([sys.executable, "-m", "baton.tvm", script], text=True) == "ok\n"
