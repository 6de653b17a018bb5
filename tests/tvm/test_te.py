"""Tensor expressions, built without a schedule, against NumPy."""

import ctypes
import math

import numpy as np
import pytest

import baton
from baton import loops, tvm
from baton.tvm import te, tir

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def built(args, **options):
    outputs = [x.op for x in args if isinstance(x, te.Tensor) and not isinstance(x.op, te.PlaceholderOp)]
    return tvm.build(te.create_schedule(outputs), args, "llvm", **options)


def run(function, *values):
    arrays = [tvm.nd.array(x) if isinstance(x, np.ndarray) else x for x in values]
    function(*arrays)
    return [x.numpy() for x in arrays if isinstance(x, tvm.nd.NDArray)]


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def test_one_function_serves_every_extent_and_a_negative_scalar():
    n, m, shift, scale = te.var("n"), te.size_var("m"), te.var("shift"), te.var("scale", "float32")
    A = te.placeholder((n, m), name="A")
    B = te.compute((n, m), lambda i, j: te.if_then_else(i + shift < 0, 0.0, A[i][j] * scale), name="B")
    function = built([A, B, shift, scale])
    for shape in [(5, 3), (2, 7), (0, 2)]:
        a = normal(*shape)
        close(run(function, a, a, -2, 1.5)[1], a * 1.5 * (np.arange(shape[0]) >= 2)[:, None])


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ([normal(3)], "takes 2 arguments"),
        ([normal(3), np.zeros(3)], "must be float32, but is float64"),
        ([normal(3), normal(4)], r"has shape \[4\], but must have \[n\], where n is 3"),
        ([normal(3, 1), normal(3)], r"must have shape \[n\]"),
    ],
)
def test_arguments_are_checked(values, complaint):
    A = te.placeholder((te.var("n"),), name="A")
    with pytest.raises(tvm.TVMError, match=complaint):
        run(built([A, te.compute(A.shape, lambda i: A[i] + 1)]), *values)


def test_scalars_promote_as_in_tvm():
    byte, half, double = (te.placeholder((1,), dtype)[0] for dtype in ("int8", "float16", "float64"))
    i, wide = te.var("i"), te.var("w", "int64")
    found = [byte + 1, half * 2.0, half + i, double * 0.1, i >> 1, i + wide, byte + wide, i < 2, i * 0.5]
    wanted = "int32 float32 float16 float64 int32 int64 int64 bool float32"
    assert [e.dtype for e in found] == wanted.split()
    with pytest.raises(tvm.TVMError, match="how to round"):
        i / 2


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        (te.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
        (te.round, lambda x: np.trunc(x + np.copysign(0.5, x))),
        (te.nearbyint, np.rint),
        (lambda x: te.fmod(x, 2.0), lambda x: np.fmod(x, 2)),
        (lambda x: tir.copysign(3.0, x), lambda x: np.copysign(3, x)),
        (lambda x: te.rsqrt(te.abs(x)) + te.max(x, 0), lambda x: abs(x) ** -0.5 + np.maximum(x, 0)),
        (lambda x: te.truncdiv(x.astype("int32"), 2), lambda x: np.trunc(np.trunc(x) / 2)),
        (lambda x: tir.call_pure_extern("float32", "cbrtf", x), np.cbrt),
    ],
)
def test_scalar_functions(ours, numpys):
    a = np.array([-3.5, -2.5, -0.4, 0.5, 1.5, 2.7], "float32")
    A = te.placeholder(a.shape)
    B = te.compute(a.shape, lambda i: ours(A[i]))
    s = te.create_schedule(B.op)
    s[B].vectorize(B.op.axis[0])
    close(run(tvm.build(s, [A, B]), a, np.zeros(6, B.dtype))[1], numpys(a))


def test_a_reduction_takes_a_start_a_condition_and_a_range():
    A, k = te.placeholder((3, 6)), te.reduce_axis((1, 5), "k")
    B = te.compute((3,), lambda i: te.sum(A[i, k], axis=k, where=k % 2 == 1, init=A[i, 0]))
    a = normal(3, 6)
    assert [axis.same_as(k) for axis in B.op.reduce_axis] == [True]
    close(run(built([A, B]), a, normal(3))[1], a[:, [0, 1, 3]].sum(1))


def test_a_reduction_may_have_its_range_in_memory():
    starts, data = te.placeholder((4,), "int32"), te.placeholder((6,))

    def row(i):
        k = te.reduce_axis((starts[i], starts[i + 1]))
        return te.sum(data[k], k)

    function, a = built([starts, data, te.compute((3,), row)]), normal(6)
    close(run(function, np.int32([0, 2, 2, 6]), a, normal(3))[2], [a[:2].sum(), 0, a[2:].sum()])


def argmax_of(values):
    def combine(x, y):
        return tir.Select(x[1] >= y[1], x[0], y[0]), tir.Select(x[1] >= y[1], x[1], y[1])

    argmax = te.comm_reducer(combine, lambda a, b: (tir.const(-1, a), te.min_value(b)), name="argmax")
    k = te.reduce_axis((0, values.shape[1]), "k")
    return te.compute(values.shape[:1], lambda i: argmax((k.var, values[i, k]), axis=k), name="T")


def test_a_tuple_reducer_gives_several_tensors():
    A, a = te.placeholder((te.var("n"), te.var("m"))), normal(4, 9)
    where, best = argmax_of(A)
    assert where.op == best.op and where.op.output(1) == best
    _, positions, values = run(built([A, where, best]), a, np.zeros(4, "int32"), normal(4))
    np.testing.assert_equal([positions, values], [a.argmax(1), a.max(1)])


def test_a_scan_with_two_states_and_a_reduction_in_its_cell():
    m = te.var("m")
    X, W, k = te.placeholder((m, 3)), te.placeholder((3, 3)), te.reduce_axis((0, 3))
    h, c = te.placeholder((m, 3)), te.placeholder((m, 3))
    first, zero = te.compute((1, 3), lambda _, i: X[0, i]), te.compute((1, 3), lambda _, i: 0.0)
    mixed = te.compute((m, 3), lambda t, i: te.sum(h[t - 1, k] * W[k, i], k))
    h_next = te.compute((m, 3), lambda t, i: te.tanh(mixed[t, i] + X[t, i]))
    c_next = te.compute((m, 3), lambda t, i: c[t - 1, i] + h_next[t, i])
    H, C = te.scan([first, zero], [h_next, c_next], [h, c], inputs=[X])
    x, w = normal(5, 3), normal(3, 3)
    rows = [x[0]]
    for row in x[1:]:
        rows.append(np.tanh(rows[-1] @ w + row))
    close(run(built([X, W, H, C]), x, w, x, x)[2:], [rows, np.cumsum(rows, 0) - x[0]])


def test_a_scan_may_not_read_the_row_that_it_computes():
    state = te.placeholder((4,))
    with pytest.raises(tvm.TVMError, match="earlier row"):
        te.scan(te.compute((1,), lambda _: 1.0), te.compute((4,), lambda t: state[t] + 1), state)


def test_extern_calls_back_and_cannot_be_saved(tmp_path):
    @tvm.register_func("test.scale", override=True)
    def scale(x, label, y, factor):
        if factor < 0:
            raise KeyError(label)
        y.copyfrom(x.numpy() * factor)

    A, factor = te.placeholder((te.var("n"), 2)), te.var("factor", "float32")
    B = te.extern(
        A.shape, [A], lambda ins, outs: tir.call_packed("test.scale", ins[0], "mine", outs[0], factor)
    )
    C = te.compute(A.shape, lambda i, j: B[i, j] + 1)
    function, a = built([A, C, factor]), normal(3, 2)
    close(run(function, a, a, 2.0)[1], a * 2 + 1)
    with pytest.raises(KeyError, match="mine"):
        run(function, a, a, -1.0)
    with pytest.raises(tvm.TVMError, match="cannot be saved"):
        function.export_library(tmp_path / "f.so")


def test_extern_passes_pointers_to_c_compiled_or_evaluated():
    A, a = te.placeholder((5,)), normal(5)
    size = tir.const(5 * ctypes.sizeof(ctypes.c_float), "uint64")
    B = te.extern((5,), [A], lambda i, o: tir.call_extern("handle", "memcpy", o[0].data, i[0].data, size))
    close(run(built([A, B]), a, normal(5))[1], a)
    loops.run(te.create_prim_func([A, B]).as_baton(), [a, evaluated := normal(5)])
    close(evaluated, a)
    with pytest.raises(tvm.TVMError, match="no C function 'no_such_function'"):
        built([A, te.compute((5,), lambda i: tir.call_extern("float32", "no_such_function", A[i]))])


def test_ir_builder_has_loops_branches_locals_and_threads():
    def collatz(ins, outs):
        ib = tir.ir_builder.create()
        x, y, i = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0]), te.thread_axis("threadIdx.x")
        ib.scope_attr(i, "thread_extent", 6)
        n = ib.allocate("int32", (1,), name="n", scope="local")
        n[0], y[i] = x[i], 0
        with ib.while_loop(n[0] > 1):
            y[i] += 1
            with ib.if_scope(n[0] % 2 == 0):
                n[0] = n[0] // 2
            with ib.else_scope():
                n[0] = 3 * n[0] + 1
        with ib.for_range(1, 3, kind="unroll") as j:
            y[i] += j * 100
        return ib.get()

    A, a = te.placeholder((2, 3), "int32"), np.arange(1, 7, dtype="int32").reshape(2, 3)
    result = run(built([A, te.extern(A.shape, [A], collatz)]), a, a)[1]
    np.testing.assert_equal(result.ravel() - 300, [0, 1, 7, 2, 5, 8])


def test_offsets_and_strides_are_bound_from_the_arguments():
    n, m, offset = te.var("n"), te.var("m"), te.var("elem_offset")
    A = te.placeholder((n, m))
    declared = tir.decl_buffer((n, m), strides=[te.var("row"), 1], elem_offset=offset)

    def first_column(ins, outs):
        ib = tir.ir_builder.create()
        with ib.for_range(0, n) as i:
            ib.buffer_ptr(outs[0])[i] = ib.buffer_ptr(ins[0])[offset + i * declared.strides[0]]
        return ib.get()

    a = normal(3, 4)
    close(
        run(built([A, te.extern((n,), [A], first_column, in_buffers=[declared])]), a, normal(3))[1], a[:, 0]
    )
    close(run(built([A, te.extern((n,), [A], first_column)], binds={A: declared}), a, normal(3))[1], a[:, 0])
    with pytest.raises(tvm.TVMError) as refusal:
        built([A, te.extern((n,), [A], first_column)])
    for part in [
        "the offset of the buffer",
        'te.var("elem_offset")',
        "is in an index of",
        "def default_function",
    ]:
        assert part in str(refusal.value)


def test_what_is_left_out_of_the_arguments_is_named_as_it_prints():
    A, B, (u, v) = te.placeholder((4,), name="A"), te.placeholder((4,), name="B"), map(te.var, "uu")
    with pytest.raises(tvm.TVMError) as refusal:
        built([A, te.compute((4,), lambda i: A[u] + B[v])])
    assert refusal.value.hint == "add B, u, u_1 to the arguments of default_function"
    assert "u_1 is in an index of B: f32[4]" in refusal.value.notes


def test_auto_broadcast_binds_an_extent_of_one():
    A = te.placeholder((te.var("n"),))
    B = te.compute((te.var("m"),), lambda i: A[i] + 1)
    function = built([A, B], binds={A: tir.decl_buffer(A.shape, buffer_type="auto_broadcast")})
    close(run(function, np.float32([2]), normal(3))[1], [3, 3, 3])


@pytest.mark.parametrize("placing", ["root", "inline", "at"])
def test_a_read_out_of_bounds_is_an_error_wherever_its_tensor_is_computed(placing):
    A, where = te.placeholder((8,)), te.placeholder((4,), "int32")
    B = te.compute((4,), lambda i: A[i] * 2, name="B")
    for element in (lambda i: B[i + 1], lambda i: B[where[i]]):
        C = te.compute((4,), element)
        s = te.create_schedule(C.op)
        if placing != "root":
            s[B].compute_inline() if placing == "inline" else s[B].compute_at(s[C], C.op.axis[0])
        with pytest.raises(tvm.TVMError, match=r"axis 0 of B is 4, outside \[0, 4\)"):
            run(tvm.build(s, [A, where, C]), normal(8), np.int32([0, 4, 1, 2]), normal(4))


def test_gradients_agree_with_the_formulas():
    X, W = te.placeholder((4, 3)), te.placeholder((3, 5))
    k, j = te.reduce_axis((0, 3)), te.reduce_axis((0, 5))
    Y = te.compute((4, 5), lambda a, b: te.sum(X[a, k] * W[k, b], k))
    Z = te.compute((4,), lambda a: te.max(te.tanh(Y[a, j]) + te.if_then_else(j < 3, X[a, j], 0.0), j))
    head = te.placeholder((4,))
    x, w, h = normal(4, 3), normal(3, 5), normal(4)
    t = np.tanh(x @ w)
    picked = np.eye(5)[(t + np.pad(x, [(0, 0), (0, 2)])).argmax(1)] * h[:, None]
    dy = picked * (1 - t * t)
    dx, dw = run(built([X, W, head, *te.gradient(Z, [X, W], head)]), x, w, h, x, w)[3:]
    close(dx, dy @ w.T + picked[:, :3])
    close(dw, x.T @ dy)


def test_without_a_head_the_gradient_is_the_jacobian():
    X, x = te.placeholder((3,)), normal(3)
    (jacobian,) = te.gradient(te.compute((3,), lambda i: te.sin(X[2 - i])), X)
    close(run(built([X, jacobian]), x, normal(3, 3))[1], np.diag(np.cos(x))[::-1])


def test_a_module_of_kernels_is_saved_loaded_and_still_checks(tmp_path):
    n = te.var("n")
    A = te.placeholder((n,), name="A")
    functions = {
        "twice": te.create_prim_func([A, te.compute((2 * n,), lambda i: A[i // 2])]),
        "exp": te.create_prim_func([A, te.compute((n,), lambda i: te.exp(A[i]))]),
    }
    module = tvm.build(tvm.relay.transform.InferType()(tvm.IRModule(functions)), target="llvm")
    assert "define" in module.get_source()
    module.export_library(path := tmp_path / "kernels.so")
    loaded, a = tvm.runtime.load_module(path), normal(3)
    close(run(loaded["twice"], a, normal(6))[1], a.repeat(2))
    close(run(loaded["exp"], a, a)[1], np.exp(a))
    assert len(loaded.time_evaluator("exp", tvm.cpu(), number=1, repeat=2)(a, a.copy()).results) == 2
    with pytest.raises(tvm.TVMError, match=r"n \* 2"):
        run(loaded["twice"], a, a)
    with pytest.raises(baton.FormatError, match="kernels, not a model"):
        baton.load(path)


def test_old_spellings_truncate_quotients():
    n = tvm.var("n")
    A = tvm.placeholder((n,), name="A")
    B = tvm.compute((n / 2,), lambda i: tvm.exp(A[i]) + (i - 3) / 2)
    function = tvm.build(tvm.create_schedule(B.op), [A, B], "llvm")
    close(run(function, np.zeros(5, "float32"), normal(2))[1], [math.trunc(-1.5) + 1, 0])


def test_the_analyzer_uses_what_it_is_told():
    i, j, analyzer = te.var("i"), te.var("j"), tvm.arith.Analyzer()
    analyzer.bind(j, tvm.ir.Range(0, 4))
    assert analyzer.simplify((i * 4 + j) // 4).same_as(i)
    assert tir.stmt_functor.substitute(i * 4 + j, {i: 2, j: 1}).value == 9
