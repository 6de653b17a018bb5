"""What a script asks for is carried out or refused, unless it can only affect speed."""

import ctypes
import pickle
import shutil
import subprocess
import tarfile

import llvmlite.binding as llvm
import numpy as np
import pytest

import baton
from baton import tvm
from baton.runtime.model import thread_count
from baton.tvm import relax, relay, te, tir
from baton.tvm.contrib import graph_executor
from baton.tvm.script import from_source
from baton.tvm.transform import PassContext, module_pass
from tests.tvm.test_scopes import nested, position
from tests.tvm.test_tvmscript import Network

ONES = np.ones((4, 6), "float32")
needs_a_linker = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


def increment():
    x = te.placeholder(ONES.shape)
    y = te.compute(ONES.shape, lambda i, j: x[i, j] + 1)
    return te.create_schedule(y.op), [x, y]


def negation():
    return tvm.IRModule.from_expr(relay.negative(relay.var("x", shape=ONES.shape)))


def result_of(built, shape=ONES.shape):
    built(tvm.nd.array(ONES), result := tvm.nd.array(np.full(shape, -1, "float32")))
    return result.numpy()


def test_a_store_predicate_may_name_axes_from_before_and_after_a_split_and_threads():
    s, (x, y) = increment()
    i, j = y.op.axis
    _, inner = s[y].split(j, 4)
    s[y].bind(i, thread := te.thread_axis("threadIdx.x"))
    s[y].set_store_predicate(te.all(j.var > 0, inner.var < 2, thread.var.equal(3)))
    assert result_of(tvm.build(s, [x, y])).tolist() == [*[[-1] * 6] * 3, [-1, 2, -1, -1, 2, 2]]


@pytest.mark.parametrize(
    ("predicate", "expected"),
    [
        (lambda i, k, thread: i < 2, [6, 6, -1, -1]),
        (lambda i, k, thread: k < 2, [2] * 4),
        (lambda i, k, thread: thread.equal(0), [6] * 4),
    ],
    ids=["of an element", "of a term", "of the thread that stores a total"],
)
def test_a_store_predicate_on_a_reduction(predicate, expected):
    x, k, thread = te.placeholder(ONES.shape), te.reduce_axis((0, 6)), te.thread_axis("threadIdx.x")
    y = te.compute((4,), lambda i: te.sum(x[i, k], k))
    s = te.create_schedule(y.op)
    s[y].bind(k, thread)
    s[y].set_store_predicate(predicate(y.op.axis[0].var, k.var, thread.var))
    assert result_of(tvm.build(s, [x, y]), (4,)).tolist() == expected


def test_a_load_and_a_store_have_their_predicates():
    def write(ins, outs):
        value = ins[0].vload([0, 0], "float32", predicate=False) + 5
        return tir.stmt_seq(
            outs[0].vstore(0, value, predicate=True), outs[0].vstore(1, value, predicate=False)
        )

    y = te.extern((2,), [x := te.placeholder(ONES.shape)], write)
    assert result_of(tvm.build(te.create_schedule(y.op), [x, y]), (2,)).tolist() == [5, -1]


def test_lowering_passes_run_in_the_order_of_their_phases_and_their_result_is_built():
    seen = []

    def noting(phase):
        return phase, module_pass(lambda mod, _: seen.append((phase, *mod.prim_funcs)) or mod, opt_level=0)

    emptying = module_pass(lambda mod, _: tvm.IRModule({"f": mod["f"].with_body(0)}), opt_level=0)
    with PassContext(config={"tir.add_lower_pass": [noting(2), (3, emptying), noting(0)]}):
        assert (result_of(tvm.build(*increment(), name="f")) == -1).all()
    with tvm.build_config(add_lower_pass=[(1, lambda body: tir.stmt_seq())]):
        assert "for" not in tvm.lower(*increment()).script()
    with PassContext(config={"tir.add_lower_pass": [noting(1)]}):
        relax.build(Network, "llvm")
        with pytest.raises(baton.UnsupportedError, match="a Relay build cannot run"):
            relay.build(negation())
    assert seen[:2] == [(0, "f"), (2, "f")] and {"layer", "relu"} <= set(seen[2])


def test_asserts_can_be_disabled():
    function = from_source("@T.prim_func\ndef main(x: T.int32):\n    assert x > 0\n    return x")
    with PassContext(config={"tir.disable_assert": True}):
        assert tvm.build(function)(-1) == -1


def test_a_build_applies_what_is_registered_to_legalize():
    relay.op.register_legalize("negative", lambda attrs, args, types: args[0] + args[0])
    try:
        result = relay.create_executor("graph", negation()).evaluate()(ONES.astype("int64"))
    finally:
        relay.op.get("negative").reset_attr("FTVMLegalize")
    assert (result.numpy() == 2).all()


ARM = "llvm -mtriple=aarch64-linux-gnu"
X86 = "llvm -mtriple=x86_64-linux-gnu"
REFUSED = {
    "tir.detect_global_barrier": lambda: PassContext(config={"tir.detect_global_barrier": True}),
    "import_llvm": lambda: (s := increment()[0]).stages[1].pragma(s.outputs[0].axis[0], "import_llvm", ""),
    "pragma_import_c": lambda: tir.ir_builder.create().scope_attr(0, "pragma_import_c", ""),
    "-system-lib": lambda: tvm.build(*increment(), "llvm -system-lib"),
    "-mfloat-abi": lambda: tvm.build(*increment(), f"{ARM} -mfloat-abi=soft"),
    "the host is to be aarch64": lambda: relay.build(negation(), X86, ARM),
    "several targets": lambda: tvm.build({X86: position, ARM: nested}),
    "runtime='crt'": lambda: relay.build(negation(), runtime=relay.backend.Runtime("crt")),
    "with unpacked-api": lambda: relay.build(
        negation(), executor=relay.backend.Executor("aot", {"unpacked-api": True})
    ),
    "system_lib": lambda: relax.build(Network, system_lib=True),
    "built in": lambda: relay.op.register_compute("exp", lambda *_: None, level=11),
    "float32x4": lambda: tir.decl_buffer((4,)).vload(0, "float32x4"),
    "cannot have an offset": lambda: tir.decl_buffer((4,)).access_ptr("r", offset=1),
    "global.texture": lambda: tvm.nd.empty((1,), "float32", tvm.cpu(), "global.texture"),
}


@pytest.mark.parametrize("complaint", REFUSED)
def test_what_is_not_carried_out_is_refused_by_name(complaint):
    with pytest.raises(baton.BatonError, match=complaint) as caught:
        REFUSED[complaint]()
    assert "test_requests.py" in str(caught.value)


def test_hints_are_accepted_and_a_host_may_name_the_machine():
    target = tvm.target.Target("llvm -num-cores 4 -libs=cblas -fast-math", host=ARM)
    assert target.attrs == {"num-cores": "4", "libs": "cblas", "fast-math": True}
    with PassContext(config={"tir.disable_vectorize": True, "tir.detect_global_barrier": False, "mine": 1}):
        assert 'triple = "aarch64' in tvm.build(*increment(), target).get_source()


@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({"TVM_NUM_THREADS": "3", "OMP_NUM_THREADS": "5"}, 3),
        ({"OMP_NUM_THREADS": "5,1"}, 5),
        ({"TVM_NUM_THREADS": "0"}, thread_count(None)),
    ],
)
def test_the_number_of_threads_is_read_at_first_use(monkeypatch, variables, threads):
    library, kernels = relay.build(negation()).get_lib(), tvm.build(*increment(), name="f")
    for name in ("TVM_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.setenv(name, variables.get(name, ""))
    assert library.model.threads == kernels._kernels["f"]._threads == threads


def test_source_and_files_are_in_the_format_that_is_asked_for(tmp_path):
    library = relay.build(negation(), X86).get_lib()
    for name in ("a.ll", "a.s", "a.bc", "a.o"):
        library.save(tmp_path / name)
    library.export_library(tmp_path / "a.tar")
    assert (tmp_path / "a.ll").read_text() == library.get_source() == library.get_source("ll")
    assert "\tretq" in (tmp_path / "a.s").read_text() == library.get_source("asm")
    assert list(llvm.parse_bitcode((tmp_path / "a.bc").read_bytes()).functions)
    assert (tmp_path / "a.o").read_bytes().startswith(b"\x7fELF") and tarfile.is_tarfile(tmp_path / "a.tar")
    for refused in (
        lambda: library.save(tmp_path / "a.c"),
        lambda: library.export_library(tmp_path / "a.wasm"),
        lambda: library.export_library(tmp_path / "a.so", addons=["extra.c"]),
        lambda: tvm.runtime.load_module(tmp_path / "a.o").get_source(),
        lambda: tvm.build(*increment(), "c").get_source(),
    ):
        with pytest.raises(baton.UnsupportedError):
            refused()


@needs_a_linker
def test_a_library_that_the_users_linker_made_is_loaded(tmp_path):
    def link(output, objects, flag):
        subprocess.run(["cc", flag, "-s", "-o", output, *objects], check=True)

    built = tvm.build(*increment())
    built.export_library(tmp_path / "linked.so", link, workspace_dir=tmp_path, flag="-shared")
    built.export_library(tmp_path / "named.so", cc="cc")
    for name in ("linked.so", "named.so"):
        ctypes.CDLL(tmp_path / name)
    for name in ("linked.so", "named.so", "lib0.o"):
        assert (result_of(tvm.runtime.load_module(tmp_path / name)) == 2).all()
    with pytest.raises(baton.BatonError, match="cc could not link"):
        built.export_library(tmp_path / "never.so", cc="cc", options=["-lno_such_library"])


def test_a_function_answers_to_its_global_symbol(tmp_path):
    tvm.build(tvm.IRModule({"first": position, "second": nested})).export_library(tmp_path / "two.so")
    loaded, values = tvm.runtime.load_module(tmp_path / "two.so"), np.float32([0, 1, 2, 3])
    assert loaded["first"](values, 0) == 0 and loaded["position"](values, 2) == 2


def test_json_keeps_kernels_relax_functions_and_attributes():
    module = Network.with_attr("notes", {"version": [1, "b"]})
    module.update({"nested": nested, "position": position})
    loaded = pickle.loads(pickle.dumps(module))
    tvm.ir.assert_structural_equal(loaded, module)
    assert loaded.script() == module.script() and loaded.attrs == module.attrs
    x, w = np.ones((3, 12), "float32"), np.ones((12, 16), "float32")
    assert (relax.VirtualMachine(relax.build(loaded), tvm.cpu())["main"](x, w).numpy() == -12).all()
    schedule = tir.Schedule(tvm.ir.load_json(tvm.ir.save_json(nested)))
    assert [int(schedule.get(*schedule.get_loops(x)).extent) for x in ("outer", "clear", "copy")] == [2, 3, 4]
    assert tvm.ir.load_json(tvm.ir.save_json(Network["flip"])).script() == Network["flip"].script()
    assert "def position" in module.astext()


def test_each_relax_function_has_its_own_outputs():
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorStructInfo(ONES.shape, "float32"))
    for name, result in {"main": x + x, "other": -x}.items():
        with builder.function(name, [x]):
            builder.emit_func_output(result)
    machine = relax.VirtualMachine(relax.build(builder.get()), tvm.cpu())
    for name in ("main", "other"):
        machine.invoke_stateful(name, ONES)
    assert [machine.get_outputs(name).numpy()[0, 0] for name in ("main", "other")] == [2, -1]


def test_an_output_that_is_asked_for_before_any_run_is_filled_by_each():
    runner = graph_executor.GraphModule(relay.build(negation())["default"](tvm.cpu()))
    output = runner.get_output(0)
    for scale in (1, 2):
        runner.run(x=ONES * scale)
        assert (output.numpy() == -scale).all()


def test_a_timing_calls_the_function_that_prepares_it():
    calls = []
    tvm.register_func("test.prepare", lambda *args: calls.append(len(args)), override=True)
    timer = tvm.build(*increment()).time_evaluator("main", tvm.cpu(), 1, 3, f_preproc="test.prepare")
    timer(tvm.nd.array(ONES), tvm.nd.array(ONES))
    assert calls == [2, 2, 2]


@pytest.mark.parametrize("branches", [False, True])
def test_the_gradient_of_a_tuple_is_that_of_its_first_field(branches):
    x = relay.var("x", shape=())
    square = relay.If(relay.const(True), x * x, x) if branches else x * x
    function = relay.Function([x], relay.Tuple([square, x]))
    (_, same), (slope,) = relay.create_executor().evaluate(relay.transform.gradient(function))(np.float32(3))
    assert (same.numpy(), slope.numpy()) == (3, 6)


def test_bfloat16_is_copied_from_its_bits():
    assert tvm.nd.empty((1,), "bfloat16").copyfrom(np.uint16([0x3FC0])).numpy().tolist() == [1.5]
