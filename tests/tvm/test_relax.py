"""Relax's builder, operators, passes and virtual machine, against NumPy and PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import baton
from baton import graph, tvm
from baton.tvm import relax, te, tir, topi
from baton.tvm.relax import op
from tests.support import assert_same, flatten


def random(*shape):
    return np.random.default_rng(len(shape) + sum(shape)).standard_normal(shape).astype("float32")


def var(name, shape, dtype="float32"):
    return relax.Var(name, relax.TensorStructInfo(shape, dtype))


def module_of(write, *params):
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        with builder.dataflow():
            result = builder.emit_output(write(builder, *params))
        builder.emit_func_output(result)
    return builder.get()


def machine_of(mod):
    return relax.VirtualMachine(relax.build(mod, target="llvm"), tvm.cpu())


def run(mod, *arrays):
    return machine_of(mod)["main"](*map(tvm.nd.array, arrays))


def by_torch(function, *arrays, **options):
    return function(*map(torch.tensor, arrays), **options).numpy()


A, B, V, IMAGE, FILTERS = random(3, 4), random(4, 5), random(4), random(1, 2, 5, 6), random(3, 2, 3, 3)
PLACES, TWO = np.array([3, 0]), relax.const(2, "float32")

CASES = {
    "arithmetic": (lambda a, v: -(a * v + TWO) / TWO, [A, V], -(A * V + 2) / 2),
    "where": (
        lambda a, v: op.where(a < v, op.square(a), op.exp(v)),
        [A, V],
        np.where(A < V, A * A, np.exp(V)),
    ),
    "clip": (lambda a: op.clip(a, 0, 1).astype("float16"), [A], A.clip(0, 1).astype("float16")),
    "matmul": (op.matmul, [A, B], A @ B),
    "vectors": (lambda v, b: (op.matmul(v, b), op.matmul(v, v)), [V, B], [V @ B, np.array(V @ V)]),
    "linear": (op.linear, [A, A, V[:3]], A @ A.T + V[:3]),
    "einsum": (lambda a, b: op.einsum([a, b], "ij,jk->ik"), [A, B], A @ B),
    "reshape": (lambda a: op.reshape(op.permute_dims(a), (-1, 6)), [A], A.T.reshape(2, 6)),
    "expand_dims": (lambda a: op.squeeze(op.expand_dims(a, [0, -1]), 0), [A], A[..., None]),
    "concat": (
        lambda a, v: (op.concat([a, a], 1), op.concat((a, v), None)),
        [A, V],
        [np.hstack([A, A]), np.append(A, V)],
    ),
    "split": (lambda b: op.split(b, 2, axis=1), [B], [B[:, :3], B[:, 3:]]),
    "split_at": (lambda b: op.split(b, [1, 3])[1], [B], B[1:3]),
    "repeat": (
        lambda a: (op.repeat(a, 2), op.tile(a, 2), op.flip(a, 0)),
        [A],
        [A.repeat(2), np.tile(A, 2), A[::-1]],
    ),
    "take": (lambda a, i: op.take(a, i, axis=1), [A, PLACES], A[:, PLACES]),
    "strided_slice": (lambda a: op.strided_slice(a, [1], [1], [4], [2]), [A], A[:, 1::2]),
    "triu": (lambda a: (op.triu(a, 1), op.tril(a)), [A], [np.triu(A, 1), np.tril(A)]),
    "full": (lambda a: (op.full((2,), TWO, "int32"), op.ones_like(a)), [A], [np.full(2, 2, "int32"), A**0]),
    "arange": (
        lambda: (op.arange(5), op.arange(1, 0, -0.3), op.arange(0, 0.9, 0.3)),
        [],
        [np.arange(5), np.arange(1, 0, -0.3, "float32"), np.arange(0, 0.9, 0.3, "float32")],
    ),
    "statistics": (
        lambda a: (op.mean(a, 1), op.variance(a, [0], True), op.std(a)),
        [A],
        [A.mean(1), A.var(0, keepdims=True), np.array(A.std())],
    ),
    "argmax": (lambda a: (op.argmax(a, 1), op.argmin(a)), [A], [A.argmax(1), np.array(A.argmin())]),
    "sort": (lambda a: (op.sort(a, descending=True), op.cumsum(a, 0)), [A], [-np.sort(-A), A.cumsum(0)]),
    "activations": (
        lambda a: (op.nn.gelu(a), op.nn.silu(a), op.nn.leakyrelu(a)),
        [A],
        [by_torch(f, A) for f in (F.gelu, F.silu, F.leaky_relu)],
    ),
    "softmax": (op.nn.softmax, [A], by_torch(F.softmax, A, dim=-1)),
    "pad": (lambda a: op.nn.pad(a, [1, 0, 0, 2]), [A], np.pad(A, [(1, 0), (0, 2)])),
    "layer_norm": (
        lambda a, v: op.nn.layer_norm(a, v, v, -1),
        [A, V],
        by_torch(lambda a, v: F.layer_norm(a, [4], v, v), A, V),
    ),
    "rms_norm": (op.nn.rms_norm, [A, V], A / np.sqrt((A * A).mean(1, keepdims=True) + np.float32(1e-5)) * V),
    "group_norm": (
        lambda x, v: op.nn.group_norm(x, v, v, 2, 1, [2, 3]),
        [IMAGE, V[:2]],
        by_torch(lambda x, v: F.group_norm(x, 2, v, v), IMAGE, V[:2]),
    ),
    "conv2d": (
        lambda x, w: op.nn.conv2d(x, w, 2, (1, 1)),
        [IMAGE, FILTERS],
        by_torch(F.conv2d, IMAGE, FILTERS, stride=2, padding=1),
    ),
    "conv2d_transpose": (
        lambda x, w: op.nn.conv2d_transpose(x, w, strides=2, output_padding=1),
        [IMAGE, FILTERS[:2]],
        by_torch(F.conv_transpose2d, IMAGE, FILTERS[:2], stride=2, output_padding=1),
    ),
    "pools": (
        lambda x: (
            op.nn.max_pool2d(x, 2, 2),
            op.nn.avg_pool2d(x, (3, 3), padding=1),
            op.nn.adaptive_avg_pool2d(x, 2),
        ),
        [IMAGE],
        [
            by_torch(F.max_pool2d, IMAGE, kernel_size=2),
            by_torch(F.avg_pool2d, IMAGE, kernel_size=3, stride=1, padding=1, count_include_pad=False),
            by_torch(F.adaptive_avg_pool2d, IMAGE, output_size=2),
        ],
    ),
}


def module_of_case(name):
    function, arrays, _ = CASES[name]
    return module_of(lambda _, *xs: function(*xs), *(var("x", x.shape, x.dtype.name) for x in arrays))


@pytest.mark.parametrize("name", CASES)
def test_an_operator_computes_what_numpy_does(name):
    _, arrays, expected = CASES[name]
    main = module_of_case(name).native.main
    assert_same(
        flatten(graph.evaluate(main.body, dict(zip(main.params, arrays, strict=True)))), flatten(expected)
    )


@pytest.mark.parametrize("name", ["linear", "concat", "split", "sort", "conv2d"])
@pytest.mark.parametrize("is_changed", [False, True])
def test_legalized_operators_are_kernels_with_the_same_answer(name, is_changed):
    _, arrays, expected = CASES[name]
    mod = relax.transform.FuseOps()(relax.transform.LegalizeOps()(module_of_case(name)))
    assert {n.op.name for n in graph.walk(mod.native.main) if isinstance(n, graph.Call)} == {"relax.call_tir"}
    for key, kernel in mod.prim_funcs.items() if is_changed else ():
        mod[key] = tir.PrimFunc.over(kernel.native)
    result = run(mod, *arrays)
    assert_same([y.numpy() for y in (result if isinstance(expected, list) else [result])], flatten(expected))


def test_te_functions_fuse_with_operators_for_any_extent():
    n = tir.Var("n", "int64")

    def write(builder, x):
        y = builder.emit_te(topi.exp, x)
        assert (y.struct_info.shape[0].same_as(n), y.struct_info.shape[1], y.struct_info.dtype) == (
            True,
            4,
            "float32",
        )
        return builder.emit_te(lambda a, k: te.compute(a.shape, lambda i, j: a[i, j] * k), op.add(y, x), k=3)

    built = relax.build(module_of(write, var("x", (n, 4))), "llvm")
    assert [len(segment.steps) for segment in built.mod.model.program.segments] == [1]
    for x in (A, B.T):
        assert_same(
            relax.VirtualMachine(built, tvm.cpu())["main"](tvm.nd.array(x)).numpy(), (np.exp(x) + x) * 3
        )


def test_a_symbol_that_is_no_extent_of_a_kernel_is_passed_to_it():
    n = tir.Var("n", "int64")

    def write(builder, x):
        doubled = builder.emit(op.concat([x, x]))
        return builder.emit_te(lambda a: te.compute((n + 1,), lambda i: a[i] + n), doubled)

    mod = module_of(write, var("x", [n]))
    assert "tir_vars=R.shape([n])" in mod.script()
    assert_same(run(mod, V).numpy(), np.append(V, V[0]) + 4)


def test_a_kernel_may_have_several_outputs_and_be_shared():
    x, ours = var("x", (3, 4)), te.placeholder((te.var("n"), 4))
    builder = relax.BlockBuilder()
    both = builder.add_func(te.create_prim_func([ours, ours + 1, ours * 2]), "both")
    with builder.function("main", [x]):
        first, second = builder.emit(relax.call_tir(both, x, [x.struct_info] * 2))
        builder.emit_func_output([second, relax.call_tir(both, [first], [x.struct_info] * 2)[1]])
    assert_same([y.numpy() for y in run(builder.get(), A)], [A * 2, (A + 1) * 2])


def test_a_kernel_that_is_replaced_is_the_one_that_runs():
    mod, x = (
        module_of(lambda builder, x: builder.emit_te(topi.exp, x), var("x", (3, 4))),
        te.placeholder((3, 4)),
    )
    mod["exp"] = te.create_prim_func([x, -x])
    assert_same(run(mod, A).numpy(), -A)


def test_baton_compiles_a_module_with_kernels():
    mod = module_of(lambda builder, x: builder.emit_te(topi.nn.softmax, x), var("x", ("n", 4)))
    assert_same(baton.compile(mod, shapes={"x": A.shape})(A), by_torch(F.softmax, A, dim=-1))


def test_an_extent_that_depends_on_data_can_be_named():
    def write(builder, x):
        found = builder.match_cast(
            op.unique(x), relax.TensorStructInfo([m := tir.Var("m", "int64")], "int64")
        )
        return op.reshape(builder.emit_te(topi.negative, found), (m, 1))

    assert run(module_of(write, var("x", [3], "int64")), np.array([5, 2, 5])).numpy().tolist() == [[-2], [-5]]


def test_a_multiple_of_an_unknown_extent_is_unknown():
    builder, x, y = relax.BlockBuilder(), var("x", ["n"]), var("y", [4])
    with builder.function("repeated"):
        repeated = builder.emit_func_output(op.concat([x, x]), params=[x])
    with builder.function("main", y):
        result = builder.emit(repeated(builder.emit(op.unique(y))))
        builder.emit_func_output(result)
    assert result.struct_info.shape is None
    assert_same(run(builder.get(), V).numpy(), np.tile(np.unique(V), 2))


def test_functions_call_each_other_and_can_be_saved(tmp_path):
    builder, x, y = relax.BlockBuilder(), var("x", ("n", 4)), var("y", (3, 4))
    with builder.function("twice"):
        twice = builder.emit_func_output(x + x, params=[x])
    with builder.function("main", y):
        builder.emit_func_output(op.nn.relu(twice(y)))
    relax.build(builder.get(), "llvm").export_library(tmp_path / "model.so")
    machine = relax.VirtualMachine(tvm.runtime.load_module(tmp_path / "model.so"), tvm.cpu())
    assert_same(machine["twice"](tvm.nd.array(B.T)).numpy(), B.T * 2)
    machine.set_input("main", tvm.nd.array(A))
    machine.invoke_stateful("main")
    assert_same(machine.get_outputs("main").numpy(), np.maximum(A * 2, 0))


def test_passes_bind_parameters_and_drop_what_is_not_used():
    def write(builder, x, w):
        builder.emit_te(topi.exp, x)
        return op.matmul(x, w)

    passes = [
        relax.transform.BindParams("main", {"w": tvm.nd.array(B)}),
        relax.transform.DeadCodeElimination(),
    ]
    mod = tvm.transform.Sequential(passes)(module_of(write, var("x", (3, 4)), var("w", (4, 5))))
    assert "exp" not in mod and "call_tir" not in mod.script()
    assert_same(run(mod, A).numpy(), A @ B)


def test_a_module_prints_as_tvmscript():
    def write(builder, x, other):
        return op.sum(op.add(builder.emit_te(topi.exp, x), other), axis=1)

    mod = module_of(write, var("x", (tir.Var("n", "int64"), 4)), var("x", [4]))
    assert mod.script().startswith("@I.ir_module\nclass Module:\n")
    assert mod["main"].script().splitlines() == [
        "@R.function",
        'def main(x: R.Tensor(("n", 4), dtype="float32"), x_1: R.Tensor((4,), dtype="float32"))'
        ' -> R.Tensor(("n",), dtype="float32"):',
        "    n = T.int64()",
        "    cls = Module",
        "    with R.dataflow():",
        '        lv = R.call_tir(cls.exp, (x,), out_sinfo=R.Tensor((n, 4), dtype="float32"))',
        '        lv_1: R.Tensor((n, 4), dtype="float32") = R.add(lv, x_1)',
        '        gv: R.Tensor((n,), dtype="float32") = R.sum(lv_1, axis=1, keepdims=False)',
        "        R.output(gv)",
        "    return gv",
    ]
    (block,) = mod["main"].body.blocks
    assert [binding.value.op.name for binding in block.bindings] == [
        "relax.call_tir",
        "relax.add",
        "relax.sum",
    ]


def calling_exp(shape, dtype="float32", name="exp"):
    def write(builder, x):
        builder.emit_te(topi.exp, x)
        return relax.call_tir(relax.GlobalVar(name), x, relax.TensorStructInfo(shape, dtype))

    return write


def reading_too_far(builder, x):
    return builder.emit_te(lambda a: te.compute((3,), lambda i: a[i + 1, 0]), x)


@pytest.mark.parametrize(
    ("write", "complaint"),
    [
        (lambda _, x: op.matmul(x, x), "4 columns"),
        (lambda _, x: op.add(x, 1.0), "relax.const"),
        (lambda _, x: op.sum(x, axes=1), "called as sum"),
        (lambda _, x: x[0], "only a tuple"),
        (lambda _, x: x + var("stray", [4]), "stray"),
        (lambda builder, x: builder.emit_func_output(x), "after the dataflow block"),
        (calling_exp((4, 3)), r"must have shape \[3, 4\]"),
        (calling_exp((3, 4), "int32"), "out_sinfo"),
        (calling_exp((3, 4), name="expo"), "no PrimFunc 'expo'"),
        (reading_too_far, "outside"),
    ],
)
def test_a_wrong_program_is_refused_with_its_line(write, complaint):
    with pytest.raises(baton.BatonError, match=complaint) as caught:
        run(module_of(write, var("x", (3, 4))), A)
    assert "test_relax.py" in str(caught.value)
