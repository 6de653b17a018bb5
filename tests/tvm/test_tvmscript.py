"""TVMScript: `@T.prim_func`, `@I.ir_module`, `@R.function`, and text that parses back."""

import numpy as np
import pytest

import baton
from baton import loops, tensor, tvm
from baton.base.dtype import int64
from baton.tvm import relax, te, tir, topi
from baton.tvm.script import from_source
from baton.tvm.script import ir as I
from baton.tvm.script import relax as R
from baton.tvm.script import tir as T
from fuzz.kernels import random_scheduled_kernel
from fuzz.scripts import random_script

RANDOM = np.random.default_rng(0)


def run(function, *args):
    """The last array, after the call."""
    given = [tvm.nd.array(x) if isinstance(x, np.ndarray) else x for x in args]
    tvm.build(function, target="llvm")(*given)
    return [x for x in given if hasattr(x, "numpy")][-1].numpy()


def read_back(thing):
    parsed = from_source(thing.script())
    assert parsed.script() == thing.script()
    tvm.ir.assert_structural_equal(parsed, thing)
    return parsed


@T.prim_func
def dense_relu(a: T.handle, B: T.Buffer((12, 16), "float32"), c: T.handle):
    T.func_attr({"tir.noalias": T.bool(True)})
    n = T.int32()
    A = T.match_buffer(a, (n, 12), "float32")
    C = T.match_buffer(c, (n, T.int64(16)))
    Y = T.alloc_buffer((n, 16), dtype="float32")
    for i, j, k in T.grid(n, 16, 12):
        with T.block("product"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            T.reads(A[vi, vk], B[0:12, vj])
            T.writes(Y[vi, vj])
            with T.init():
                Y[vi, vj] = T.float32(0)
            Y[vi, vj] = Y[vi, vj] + A[vi, vk] * B[vk, vj]
    for i, j in T.grid(n, 16):
        with T.block("relu"):
            vi = T.axis.spatial(n, i)
            vj = T.axis.spatial(16, j)
            C[vi, vj] = T.max(Y[vi, vj], T.float32(0))


def assert_is_dense_relu(function):
    a, b = RANDOM.normal(size=(5, 12)).astype("float32"), RANDOM.normal(size=(12, 16)).astype("float32")
    np.testing.assert_allclose(
        run(function, a, b, np.ones((5, 16), "float32")), np.maximum(a @ b, 0), atol=1e-5
    )


def test_blocks_and_symbolic_shapes():
    assert_is_dense_relu(dense_relu)
    assert_is_dense_relu(read_back(dense_relu))
    assert dense_relu.attrs == {"global_symbol": "dense_relu", "tir.noalias": True}


@pytest.mark.parametrize("function", [lambda: dense_relu, lambda: read_back(dense_relu)])
def test_a_prim_func_can_be_scheduled(function):
    s = tir.Schedule(function())
    product = s.get_block("product")
    i, j, k = s.get_loops(product)
    outer, inner = s.split(j, [None, 8])
    s.reorder(outer, k, inner)
    s.reverse_compute_at(s.get_block("relu"), outer)
    s.vectorize(inner)
    s.parallel(i)
    assert "T.vectorized(8)" in s.mod.script()
    assert_is_dense_relu(read_back(s.mod))


@pytest.mark.parametrize("fused", [False, True])
def test_init_runs_once_for_each_element(fused):
    @T.prim_func
    def sums(A: T.Buffer((3, 10), "int32"), B: T.Buffer((3,), "int32")):
        if fused:
            for f in range(30):
                with T.block("B"):
                    i, k = T.axis.S(3, f // 10), T.axis.R(10, f % 10)
                    with T.init():
                        B[i] = 1
                    B[i] += A[i, k]
        else:
            for k0, i, k1 in T.grid(3, 3, 4):
                with T.block("B"):
                    T.where(k0 * 4 + k1 < 10)
                    k = T.axis.reduce(10, k0 * 4 + k1)
                    with T.init():
                        B[i] = 1
                    B[i] = A[i, k] + B[i]

    a = np.arange(30, dtype="int32").reshape(3, 10)
    assert run(read_back(sums), a, np.full(3, 9, "int32")).tolist() == (a.sum(1) + 1).tolist()


def test_loop_kinds_scalars_strides_and_functions():
    @T.prim_func
    def mixed(a: T.handle, shift: T.int32, gain: T.float32, B: T.Buffer((2, 2, 4), "float32")):
        m, stride, offset = T.int64(), T.int64(), T.int64()
        A = T.match_buffer(a, (m, 4), strides=[stride, 1], elem_offset=offset)
        for i in T.parallel(2):
            for j in T.unroll(2):
                for _ in T.thread_binding(1, thread="threadIdx.x"):
                    for k in T.vectorized(4):
                        x: T.float32 = T.if_then_else(i + shift >= 0, T.sqrt(A[i + shift, k]), gain)
                        B[i, j, k] = x + T.Cast("float32", j * stride + offset)

    result = run(read_back(mixed), np.full((1, 4), 9, "float32"), -1, 0.5, np.zeros((2, 2, 4), "float32"))
    assert result[:, :, 0].tolist() == [[0.5, 4.5], [3, 7]]


@pytest.mark.parametrize("index", ["-1", "4", "i - 1", "i + 1", "W[0]", "W[1]"])
@pytest.mark.parametrize("statement", ["B[i] = A[{}]", "B[{}] = A[i]"])
def test_an_access_out_of_bounds_is_an_error(statement, index):
    function = from_source(f"""
        @T.prim_func
        def main(A: T.Buffer(4, "int32"), W: T.Buffer(2, "int32"), B: T.Buffer(4, "int32")):
            for i in range(4):
                {statement.format(index)}
    """)
    with pytest.raises(baton.BatonError, match=r"(?s)index on axis 0.*TVMScript \d+>:5"):
        run(function, np.zeros(4, "int32"), np.int32([-1, 4]), np.zeros(4, "int32"))


@pytest.mark.parametrize(
    ("signature", "body", "message"),
    [
        ("A", "pass", r"A needs a type"),
        ("a: T.handle", "pass", "never given"),
        ("A: T.Buffer(4)", "A[0] = missing", r"missing\n +\^{7}"),
        ("A: T.Buffer(4)", "T.axis.spatial(4, 0)", "belongs in a `with T.block"),
        ("A: T.Buffer(4)", "A[0, 0] = 1", "1 axes"),
        ("A: T.Buffer(4)", "A[0] = (", "never closed"),
    ],
)
def test_a_fault_is_a_diagnostic(signature, body, message):
    with pytest.raises(tvm.error.DiagnosticError, match=message):
        from_source(f"@T.prim_func\ndef main({signature}):\n    {body}\n")


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize("seed", range(40))
def test_random_scheduled_kernels_parse_back(seed):
    original, scheduled, arguments = random_scheduled_kernel(seed)
    expected, actual = ([array.copy() for array in arguments] for _ in range(2))
    loops.run(original, expected)
    loops.run(read_back(tir.PrimFunc.over(scheduled)).native, actual)
    assert [x.tolist() for x in actual] == [x.tolist() for x in expected]


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize("seed", range(8))
def test_random_scripts_parse_back(seed):
    function, _, (x, w, items) = random_script(seed)
    inputs = [tensor.placeholder(x.shape, int64), tensor.placeholder(w.shape)]
    kernel = read_back(tir.PrimFunc.over(tensor.lower([*inputs, *function(*inputs, items)]))).native
    expected = function(x, w, items)
    loops.run(kernel, [x, w, *(actual := [np.ones_like(array) for array in expected])])
    assert [x.tolist() for x in actual] == [x.tolist() for x in expected]


@pytest.mark.parametrize("define", [topi.nn.softmax, lambda x: topi.argmax(x, axis=1), topi.sort, topi.round])
def test_tensor_expressions_parse_back(define):
    x = te.placeholder((te.var("n"), 6), name="T")
    function = te.create_prim_func([x, y := define(x)])
    data, empty = RANDOM.normal(size=(3, 6)).astype("float32"), np.zeros((3, 6)[: y.ndim], y.dtype)
    np.testing.assert_array_equal(run(read_back(function), data, empty), run(function, data, empty))
    assert not tvm.ir.structural_equal(function, dense_relu)


@I.ir_module
class Network:
    @R.function
    def main(x: R.Tensor(("n", 12), "float32"), w: R.Tensor((12, 16), "float32")):
        n = T.int64()
        cls = Network
        with R.dataflow():
            y = R.call_tir(cls.layer, (x, w), out_sinfo=R.Tensor((n, 16), "float32"))
            y = R.emit_te(topi.negative, y)
            left, right = R.split(y, 2, axis=1)
            y = R.add(left, R.nn.relu(right * R.const(-2.0)))
            R.output(y)
        return cls.flip(y)

    @R.function(private=True)
    def flip(x: R.Tensor(("m", 8), "float32")) -> R.Tensor(("m", 8), "float32"):
        if R.sum(x) > R.const(0.0):  # noqa: SIM108
            y = R.negative(x)
        else:
            y = x
        return y

    layer = dense_relu


@pytest.mark.parametrize("module", [lambda: Network, lambda: read_back(Network)])
def test_a_module_of_kernels_and_relax_functions(module):
    x, w = RANDOM.normal(size=(5, 12)).astype("float32"), RANDOM.normal(size=(12, 16)).astype("float32")
    y = np.maximum(x @ w, 0)
    y = 2 * y[:, 8:] - y[:, :8]
    machine = relax.VirtualMachine(relax.build(module(), "llvm"), tvm.cpu())
    actual = machine["main"](tvm.nd.array(x), tvm.nd.array(w)).numpy()
    np.testing.assert_allclose(actual, -y if y.sum() > 0 else y, atol=1e-4)


def test_a_name_that_is_not_an_output_ends_with_its_dataflow_block():
    with pytest.raises(tvm.error.DiagnosticError, match=r"(?s)y is not defined.*return y"):

        @R.function
        def main(x: R.Tensor((2,), "float32")):
            with R.dataflow():
                y = x + x
            return y  # noqa: RET504


@T.macro
def put(buffer, position, value):
    buffer[position] = value


def test_views_allocations_and_macros():
    @T.prim_func
    def transpose(A: T.Buffer((2, 3), "float32"), B: T.Buffer((3, 2), "float32")):
        flat = T.Buffer((6,), data=A.data)
        storage = T.allocate([6], "float32", "global")
        turned = T.decl_buffer((3, 2), "float32", data=storage)
        count = T.meta_var(6)
        with T.attr(0, "pragma_unroll_explicit", 1):
            for i in range(count):
                turned[i % 3, i // 3] = flat[i]
        for i, j in T.grid(3, 2):
            put(B, (i, j), storage[i * 2 + j])

    a = RANDOM.random((2, 3), "float32")
    np.testing.assert_equal(run(read_back(transpose), a, np.zeros((3, 2), "float32")), a.T)


@pytest.mark.parametrize(
    ("shape", "statement", "complaint"),
    [
        ("(2, 3)", "B[0] = V[0, at]", "axis 1 of V is 3"),
        ("(2, 3)", "V[0, at] = 1", "axis 1 of V is 3"),
        ("(2, 4)", "B[0] = V[0, 0]", "cannot have the shape"),
    ],
)
def test_a_view_has_bounds_of_its_own(shape, statement, complaint):
    text = f"""
    @T.prim_func
    def f(at: T.int32, B: T.Buffer((6,))):
        V = T.Buffer({shape}, data=B.data)
        {statement}"""
    with pytest.raises(tvm.TVMError, match=complaint):
        run(from_source(text), 3, np.zeros(6, "float32"))


def test_relax_calls_a_registered_function_and_names_legalized_blocks():
    @tvm.register_func("test.running_sums", override=True)
    def running_sums(x, out):
        out.copyfrom(x.numpy().cumsum(0))

    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor((3, 3), "float32")):
            return R.call_dps_packed("test.running_sums", (R.matmul(x, x),), R.Tensor((3, 3), "float32"))

    sch, x = tir.Schedule(relax.transform.LegalizeOps()(Module)), RANDOM.random((3, 3), "float32")
    sch.parallel(sch.get_loops(sch.get_block("matmul", func_name="matmul"))[0])
    machine = relax.VirtualMachine(relax.build(sch.mod, "llvm"), tvm.cpu())
    np.testing.assert_allclose(machine["main"](tvm.nd.array(x)).numpy(), (x @ x).cumsum(0), rtol=1e-5)
