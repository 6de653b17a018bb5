"""The error of a tensor expression's sum does not grow with its length, however it is scheduled."""

import numpy as np
import pytest

from baton import tvm
from baton.tvm import relax, te, tir, topi
from baton.tvm.script import tir as T
from baton.tvm.tir.long_sums import compensate_sums

LONG = 300_007
BOUND = 2e-5


def nearly_equal(*shape, dtype="float32"):
    """Equal terms are the worst case, since every addition rounds the same way."""
    rows = 0.1 + 0.03 * (np.arange(shape[0]) % 7)
    return np.broadcast_to(rows, shape[::-1]).T.astype(dtype, order="C")


def run(function, inputs, *expected):
    outputs = [tvm.nd.empty(x.shape, inputs[0].dtype.name) for x in expected]
    function(*map(tvm.nd.array, inputs), *outputs)
    return [x.numpy() for x in outputs]


def check(function, inputs, *expected, bound=BOUND):
    for actual, wanted in zip(run(function, inputs, *expected), expected, strict=True):
        np.testing.assert_allclose(actual.astype(np.float64), wanted, rtol=bound)


def by_schedule(tensors):
    return tvm.build(te.create_schedule(tensors[-1].op), tensors)


def by_prim_func(tensors):
    return tvm.build(te.create_prim_func(tensors))


def normalised(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


PLANE, IMAGE = (2, 3), (1, 2, 500, 601)
TOPI = {
    "sum": (lambda x: topi.sum(x, PLANE), lambda x: x.sum(PLANE)),
    "global_pool": (lambda x: topi.nn.global_pool(x, "avg"), lambda x: x.mean(PLANE, keepdims=True)),
    "adaptive_pool": (
        lambda x: topi.nn.adaptive_pool(x, (1, 1), "avg"),
        lambda x: x.mean(PLANE, keepdims=True),
    ),
    "pool2d": (
        lambda x: topi.nn.pool2d(x, IMAGE[2:], (1, 1), (1, 1), (0, 0, 0, 0), "avg"),
        lambda x: x.mean(PLANE, keepdims=True),
    ),
    "collapse_sum_to": (
        lambda x: topi.collapse_sum_to(x, (2, 1, 1)),
        lambda x: x.sum(PLANE).reshape(2, 1, 1),
    ),
    "softmax": (
        lambda x: topi.nn.softmax(topi.nn.flatten(x)),
        lambda x: np.exp(x).reshape(1, -1) / np.exp(x).sum(),
    ),
    "log_softmax": (
        lambda x: topi.nn.log_softmax(topi.nn.flatten(x)),
        lambda x: x.reshape(1, -1) - np.log(np.exp(x).sum()),
    ),
    "layer_norm": (
        lambda x: topi.nn.layer_norm(x, None, None, (1, 2, 3)),
        lambda x: normalised(x, (1, 2, 3)),
    ),
    "group_norm": (
        lambda x: topi.nn.group_norm(x, None, None, 1, 1, PLANE),
        lambda x: normalised(x, (1, 2, 3)),
    ),
    "rms_norm": (
        lambda x: topi.nn.rms_norm(x, None, PLANE),
        lambda x: x / np.sqrt((x * x).mean(PLANE, keepdims=True) + 1e-5),
    ),
    "cumsum": (topi.cumsum, np.cumsum),
    "dense": (
        lambda x: topi.nn.dense(*[topi.reshape(x, (2, -1))] * 2),
        lambda x: x.reshape(2, -1) @ x.reshape(2, -1).T,
    ),
    "conv2d": (lambda x: topi.nn.conv2d(x, x, 1, 0, 1), lambda x: (x * x).sum(keepdims=True)),
    "einsum": (lambda x: topi.einsum("abcd->b", x), lambda x: x.sum((0, 2, 3))),
}


@pytest.mark.parametrize("build", [by_schedule, by_prim_func])
@pytest.mark.parametrize("name", TOPI)
def test_a_topi_function_keeps_its_precision(name, build):
    function, reference = TOPI[name]
    x, image = te.placeholder(IMAGE), nearly_equal(*IMAGE[1:])[None]
    check(build([x, function(x)]), [image], reference(image.astype(np.float64)))


def row_sums(shape, dtype="float32", reducer=te.sum):
    x = te.placeholder(shape, dtype, "x")
    doubled = te.compute(shape, lambda i, j: x[i, j] * 2, "doubled")
    k = te.reduce_axis((0, shape[1]), "k")
    return x, doubled, te.compute(shape[:1], lambda i: reducer(doubled[i, k], axis=k), "y")


def unscheduled(s, doubled, y):
    pass


def split(s, doubled, y):
    s[y].split(y.op.reduce_axis[0], 1000)


def split_into_parts(s, doubled, y):
    s[y].split(y.op.reduce_axis[0], nparts=3)


def unrolled(s, doubled, y):
    s[y].unroll(s[y].split(y.op.reduce_axis[0], 80)[1])


def reduction_outermost(s, doubled, y):
    s[y].reorder(y.op.reduce_axis[0], y.op.axis[0])


def tiled(s, doubled, y):
    io, ii = s[y].split(y.op.axis[0], 4)
    ko, ki = s[y].split(y.op.reduce_axis[0], 5)
    s[y].reorder(io, ko, ki, ii)
    s[y].parallel(io)
    s[y].vectorize(ii)


def tiles_of_tiles(s, doubled, y):
    io, ii = s[y].split(y.op.axis[0], 5)
    im, ii = s[y].split(ii, 2)
    ko, ki = s[y].split(y.op.reduce_axis[0], 100)
    s[y].reorder(ko, io, im, ki, ii)
    s[y].parallel(io)


def vectorized_rows(s, doubled, y):
    s[y].vectorize(s[y].split(y.op.axis[0], 4)[1])


def vectorized_reduction(s, doubled, y):
    lanes = s.rfactor(y, s[y].split(y.op.reduce_axis[0], 8)[1], factor_axis=1)
    lane = s[lanes].op.axis[1]
    s[lanes].reorder(s[lanes].op.reduce_axis[0], lane)
    s[lanes].vectorize(lane)


def factored(s, doubled, y):
    s[s.rfactor(y, s[y].split(y.op.reduce_axis[0], 4)[1])].compute_at(s[y], s[y].op.axis[0])


def factored_into_many(s, doubled, y):
    s.rfactor(y, s[y].split(y.op.reduce_axis[0], 4)[0])


def producer_inside(s, doubled, y):
    s[doubled].compute_at(s[y], s[y].split(y.op.reduce_axis[0], 16)[0])


def cached(s, doubled, y):
    cache = s.cache_write(y, "local")
    s[cache].compute_at(s[y], s[y].split(y.op.axis[0], 4)[0])
    s[cache].reorder(s[cache].op.reduce_axis[0], s[cache].op.axis[0])


def bound_to_threads(s, doubled, y):
    s[doubled].compute_inline()
    io, ii = s[y].split(y.op.axis[0], 4)
    s[y].reorder(io, y.op.reduce_axis[0], ii)
    s[y].bind(io, te.thread_axis("blockIdx.x"))
    s[y].bind(ii, te.thread_axis("threadIdx.x"))


def fused_with_rows(s, doubled, y):
    s[y].split(s[y].fuse(y.op.axis[0], y.op.reduce_axis[0]), 8)


def rows_fused_inside(s, doubled, y):
    ko, ki = s[y].split(y.op.reduce_axis[0], 500)
    s[y].reorder(ko, ki, y.op.axis[0])
    s[y].fuse(ki, y.op.axis[0])


SCHEDULES = [
    *(unscheduled, split, split_into_parts, unrolled, reduction_outermost, tiled, tiles_of_tiles),
    *(vectorized_rows, vectorized_reduction, factored, factored_into_many, producer_inside, cached),
    *(bound_to_threads, fused_with_rows, rows_fused_inside),
]


@pytest.mark.parametrize("is_symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_scheduled_sum_keeps_its_precision(schedule, is_symbolic):
    x, doubled, y = row_sums((te.var("m"), te.var("n")) if is_symbolic else (7, LONG))
    schedule(s := te.create_schedule(y.op), doubled, y)
    function = tvm.build(s, [x, y])
    for length in (LONG, 65, 3, 0) if is_symbolic else (LONG,):
        rows = nearly_equal(7, length)
        check(function, [rows], 2 * rows.sum(1, np.float64))


def test_a_tiled_matrix_product_keeps_its_precision():
    a, b, k = te.placeholder((5, LONG)), te.placeholder((LONG, 11)), te.reduce_axis((0, LONG))
    c = te.compute((5, 11), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), "c")
    sch = tir.Schedule(te.create_prim_func([a, b, c]))
    i, j, k = sch.get_loops("c")
    (io, ii), (jo, ji), (ko, ki) = (sch.split(*x) for x in [(i, [None, 2]), (j, [None, 8]), (k, [None, 4])])
    sch.reorder(io, jo, ko, ii, ki, ji)
    sch.vectorize(ji)
    sch.decompose_reduction("c", ko)
    left, right = nearly_equal(5, LONG), nearly_equal(11, LONG).T.copy()
    check(tvm.build(sch.mod), [left, right], left.astype(np.float64) @ right)


def test_a_sum_whose_length_depends_on_the_row_keeps_its_precision():
    x = te.placeholder((7, LONG))

    def mean_of_a_prefix(i):
        k = te.reduce_axis((0, LONG - 1000 * i))
        return te.sum(x[i, k], axis=k) / (LONG - 1000 * i)

    rows = nearly_equal(7, LONG)
    check(by_prim_func([x, te.compute((7,), mean_of_a_prefix)]), [rows], rows[:, 0])


def test_a_sum_computed_inside_another_keeps_its_precision():
    x, rows = te.placeholder((300, 3000)), nearly_equal(300, 3000)
    i, k = te.reduce_axis((0, 300)), te.reduce_axis((0, 3000))
    of_rows = te.compute((300,), lambda row: te.sum(x[row, k], axis=k))
    total = te.compute((1,), lambda _: te.sum(of_rows[i], axis=i))
    s = te.create_schedule(total.op)
    s[of_rows].compute_at(s[total], i)
    check(tvm.build(s, [x, total]), [rows], rows.sum(dtype=np.float64)[None], bound=2e-6)


@pytest.mark.parametrize("rows", [64, te.var("rows")], ids=["static", "symbolic"])
def test_a_matrix_product_of_usual_length_keeps_its_loops(rows):
    a, b, k = te.placeholder((rows, 1024)), te.placeholder((1024, 48)), te.reduce_axis((0, 1024))
    c = te.compute((rows, 48), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
    s = te.create_schedule(c.op)
    s[c].reorder(k, s[c].fuse(*c.op.axis))
    kernel = tvm.lower(s, [a, b, c])["main"].native
    assert str(compensate_sums(kernel)) == str(kernel)


def test_the_sums_in_a_users_reducer_keep_their_precision():
    both = te.comm_reducer(
        lambda a, b: (a[0] + b[0], te.max(a[1], b[1])), lambda s, t: (tir.const(0, s), te.min_value(t))
    )
    x, k, rows = te.placeholder((7, LONG)), te.reduce_axis((0, LONG)), nearly_equal(7, LONG)
    total, largest = te.compute((7,), lambda i: both((x[i, k], x[i, k]), axis=k))
    check(by_schedule([x, total, largest]), [rows], rows.sum(1, np.float64), rows.max(1))


@pytest.mark.parametrize(("dtype", "length", "bound"), [("float16", 30_000, 4e-3), ("float64", LONG, 1e-14)])
def test_sums_of_other_floats_keep_their_precision(dtype, length, bound):
    (x, _, y), rows = row_sums((7, length), dtype), nearly_equal(7, length, dtype=dtype)
    check(by_schedule([x, y]), [rows], 2 * length * rows[:, 0].astype(np.float64), bound=bound)


def test_infinities_and_nans_are_where_a_plain_sum_puts_them():
    (x, _, y), rows = row_sums((4, 1000)), np.ones((4, 1000), np.float32)
    rows[0, 3], rows[1, 500], rows[2, [3, 900]] = np.inf, np.nan, [np.inf, -np.inf]
    check(by_schedule([x, y]), [rows], np.array([np.inf, np.nan, np.nan, 2000]))


def test_lowering_shows_the_users_loops_and_building_those_keeps_the_precision():
    (x, _, y), rows = row_sums((7, LONG)), nearly_equal(7, LONG)
    lowered = tvm.lower(te.create_schedule(y.op), [x, y])
    assert "y[i_1] = y[i_1] + doubled[i_1, k]" in str(lowered)
    assert "carried" not in str(lowered)
    for mod in (lowered, tvm.ir.load_json(tvm.ir.save_json(lowered))):
        check(tvm.build(mod), [rows], 2 * rows.sum(1, np.float64))


def test_a_scheduled_kernel_in_a_relax_function_keeps_its_precision():
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorStructInfo((7, LONG), "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit_te(topi.sum, x, 1))
    sch = tir.Schedule(builder.get())
    sch.split(sch.get_loops("sum")[-1], [None, 4])
    machine, rows = relax.VirtualMachine(relax.build(sch.mod, "llvm"), tvm.cpu()), nearly_equal(7, LONG)
    np.testing.assert_allclose(
        machine["main"](tvm.nd.array(rows)).numpy(), rows.sum(1, np.float64), rtol=BOUND
    )


def test_a_loop_in_tvmscript_adds_in_the_order_written():
    @T.prim_func
    def total(x: T.Buffer((LONG,), "float32"), y: T.Buffer((1,), "float32")):
        y[0] = T.float32(0)
        for k in range(LONG):
            y[0] = y[0] + x[k]

    terms = np.full(LONG, 0.1, np.float32)
    for function in (total, tvm.ir.load_json(tvm.ir.save_json(total))):
        check(tvm.build(function), [terms], np.cumsum(terms)[-1:], bound=0)
