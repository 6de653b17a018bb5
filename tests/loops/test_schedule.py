"""Each primitive keeps NumPy's answer, or refuses with its reason and changes nothing."""

import textwrap
from pathlib import Path

import numpy as np
import pytest

from baton import loops, scalar
from baton.base.dtype import int32
from baton.base.errors import ScheduleError
from baton.loops import Builder, Kernel
from baton.loops.parser import parse
from baton.loops.schedule import Schedule
from baton.scalar import Buffer, Var
from baton.tensor import compute, lower, max_over, placeholder, sum_over

n, m = Var("n"), Var("m")
SIZES = {n: 7, m: 5}


def ints(*shape, name="x"):
    return placeholder(shape, int32, name)


def schedule(*params):
    return Schedule(lower(params))


def assert_computes(s, reference):
    """The kernel verifies, and its last parameter becomes `reference` of the others."""
    loops.verify(s.kernel)
    random = np.random.default_rng(0)
    shapes = [[scalar.evaluate(extent, SIZES) for extent in buffer.shape] for buffer in s.kernel.buffers]
    arrays = [random.integers(-9, 10, shape, np.int32) for shape in shapes]
    expected = reference(*arrays[:-1])
    loops.run(s.kernel, arrays, SIZES)
    np.testing.assert_array_equal(arrays[-1], expected)


def assert_text(s, expected):
    assert str(s) == textwrap.dedent(expected).strip()


def assert_refused(s, reason, primitive, *arguments):
    kernel, trace = s.kernel, list(s.trace)
    with pytest.raises(ScheduleError, match=f"^{primitive.__name__}: .*{reason}") as refusal:
        primitive(*arguments)
    assert (s.kernel, s.trace) == (kernel, trace)
    heading, line, *_ = refusal.value.span.excerpt()
    assert Path(__file__).name in heading
    assert line.strip() == "primitive(*arguments)"


def doubled(*shape):
    x = ints(*shape)
    y = compute(shape, lambda *i: x[i] * 2)
    return schedule(x, y), y


def matmul(rows=4, depth=6, columns=8):
    a, b = ints(rows, depth, name="a"), ints(depth, columns, name="b")
    c = compute((rows, columns), lambda i, j: sum_over(depth, lambda r: a[i, r] * b[r, j]), "c")
    return schedule(a, b, c), b, c


def stencil(length):
    x = ints(length + 2)
    t = compute(x.shape, lambda i: x[i] * 2, "t")
    y = compute([length], lambda i: t[i] + t[i + 2])
    return schedule(x, y), t, y


def stencil_reference(x):
    return 2 * (x[:-2] + x[2:])


def recurrence(up, left):
    """`y[i, j]` from `y[i - up, j - left]`, within a border."""
    y, b = Buffer("y", (6, 6), int32), Builder()
    with b.grid((4, 4), "ij") as (i, j):
        b.store(y[i + 1, j + 1], y[i + 1 - up, j + 1 - left] + 1)
    return Schedule(Kernel("main", (y,), b.finish())), i, j


def test_split_keeps_the_tail():
    s, y = doubled(10)
    assert_text(
        s,
        """
        def main(x: i32[10], y: i32[10]):
            for i in range(10):
                y[i] = x[i] * int32(2)
        """,
    )
    s.split(*s.loops(y), 4)
    assert_text(
        s,
        """
        def main(x: i32[10], y: i32[10]):
            for i_outer in range(3):
                for i_inner in range(4):
                    if i_outer * 4 + i_inner < 10:
                        y[i_outer * 4 + i_inner] = x[i_outer * 4 + i_inner] * int32(2)
        """,
    )
    assert s.trace == ["split(i, 4)"]


@pytest.mark.parametrize("extent", [0, 1, 7, 12, n, 3 * n], ids=str)
@pytest.mark.parametrize("how", [{"factor": 3}, {"parts": 3}], ids=str)
def test_split_covers_each_iteration_once(extent, how):
    x = ints(extent)
    y = compute((), lambda: sum_over(extent, lambda r: x[r]))
    s = schedule(x, y)
    outer, inner = s.split(*s.loops(y), **how)
    assert int(s.extent(inner if "factor" in how else outer)) == 3
    assert ("if " in str(s)) == (extent in (1, 7, n))
    assert_computes(s, np.sum)


def test_split_needs_a_positive_number_and_a_plain_loop_that_exists():
    s, y = doubled(8)
    (i,) = s.loops(y)
    assert_refused(s, "one positive number", s.split, i, 0)
    assert_refused(s, "one positive number", s.split, i)
    _, inner = s.split(i, 4)
    assert_refused(s, "there is no loop i", s.split, i, 2)
    s.vectorize(inner)
    assert_refused(s, "already vectorized", s.split, inner, 2)


@pytest.mark.parametrize(
    "shape", [(2, 3, 4), (3, 5, 2, 3), (n, 3, 4), (2, n, m), (n, 3), (3, n), (n, m), (2, 0)], ids=str
)
def test_fused_loops_can_be_split_and_run_in_parallel(shape):
    s, y = doubled(*shape)
    fused = s.fuse(*s.loops(y))
    assert s.loops(y) == [fused]
    assert_computes(s, lambda x: x * 2)
    s.parallel(s.split(fused, 4)[0])
    assert_computes(s, lambda x: x * 2)


def test_fuse_needs_a_rectangle_of_adjacent_loops():
    s, y = doubled(2, 3, 4)
    i, j, k = s.loops(y)
    assert_refused(s, "i, k are not nested directly", s.fuse, i, k)
    assert_refused(s, "outermost first", s.fuse, j, i)
    x = ints(4)
    y = compute([4], lambda i: sum_over(i + 1, lambda r: x[r]))
    s = schedule(x, y)
    i, r = s.loops(y)
    assert_refused(s, "depends on a loop being fused", s.fuse, i, r)
    assert_refused(s, r"r cannot go outside i: its extent is i \+ 1", s.reorder, r, i)


@pytest.mark.parametrize("shape", [(4, 6, 8), (5, 3, 7), (n, m, 6)], ids=str)
def test_a_tiled_matmul_with_every_kind_of_loop(shape):
    s, _, c = matmul(*shape)
    i, j, r = s.loops(c)
    (io, ii), (jo, ji) = s.split(i, 2), s.split(j, 4)
    s.reorder(io, jo, r, ii, ji)
    assert s.loops(c) == [io, jo, r, ii, ji]
    s.parallel(io)
    s.unroll(ii)
    s.vectorize(ji)
    for line in ("i_outer in parallel(", "i_inner in unroll(2)", "j_inner in vectorize(4)"):
        assert line in str(s)
    assert_computes(s, np.matmul)


def test_reorder_keeps_a_write_before_its_read():
    s, i, j = recurrence(up=1, left=-1)
    assert_refused(s, r"j cannot go outside i: a write of y\[i \+ 1, j \+ 1\] must come", s.reorder, j, i)
    s, i, j = recurrence(up=1, left=1)
    s.reorder(j, i)
    y = np.zeros((6, 6), np.int32)
    loops.run(s.kernel, [y])
    np.testing.assert_array_equal(y[:5, :5], np.minimum.outer(range(5), range(5)))


def test_reorder_ignores_a_dependence_that_an_outer_loop_carries():
    y, b = Buffer("y", (4, 4, 4), int32), Builder()
    with b.grid((3, 3, 3), "tij") as (t, i, j):
        b.store(y[t + 1, i + 1, j], y[t, i, j + 1])
    s = Schedule(Kernel("main", (y,), b.finish()))
    s.reorder(t, j, i)
    assert s.loops(y) == [t, j, i]
    assert_refused(s, "j cannot go outside t", s.reorder, j, t)


def test_reorder_needs_distinct_loops_of_one_nest():
    s, _, c = matmul()
    i, j, _ = s.loops(c)
    assert_refused(s, "names a loop twice", s.reorder, i, i)
    assert_refused(s, "not in one nest", s.reorder, j, s.loops(c, initial=True)[0])


def test_loops_that_race_are_neither_parallel_nor_vectorized():
    s, _, c = matmul()
    assert_refused(s, r"may race: one iteration writes c\[i, j\]", s.parallel, s.loops(c)[-1])
    s, i, j = recurrence(up=0, left=1)
    assert_refused(s, "the vectorized loop j may race", s.vectorize, j)
    s.parallel(i)


def test_reorder_cannot_make_a_parallel_loop_race():
    s, i, j = recurrence(up=1, left=1)
    s.parallel(j)
    assert_refused(s, "the parallel loop j may race", s.reorder, j, i)


def test_vector_and_unrolled_loops_are_short_and_constant():
    s, y = doubled(n, 1 << 20, 4, 4)
    symbolic, long, outer, inner = s.loops(y)
    assert_refused(s, "its extent, n, is not a constant", s.vectorize, symbolic)
    assert_refused(s, "its extent, n, is not a constant", s.unroll, symbolic)
    assert_refused(s, "1048576 lanes", s.vectorize, long)
    assert_refused(s, "1048576 copies", s.unroll, long)
    s.vectorize(outer)
    assert_refused(s, "contains the vectorized loop", s.vectorize, inner)


def test_inline_removes_the_buffer():
    s, t, _ = stencil(4)
    s.inline(t)
    assert_text(
        s,
        """
        def main(x: i32[6], y: i32[4]):
            for i in range(4):
                y[i] = x[i] * int32(2) + x[i + 2] * int32(2)
        """,
    )
    assert_computes(s, stencil_reference)


def test_inline_keeps_to_the_part_that_was_computed():
    x = ints(4)
    t = compute([4], lambda i: x[i] * 2, "t")
    y = compute([4], lambda i: t[i] + scalar.select(i < 3, t[i + 1], 0))
    s = schedule(x, y)
    s.compute_at(t, s.loops(y)[0])
    s.inline(s.cache_write(t))
    assert_computes(s, lambda x: 2 * x + 2 * np.append(x[1:], 0))


def test_only_a_plain_temporary_is_inlined():
    x = ints(3, 4)
    total = compute([3], lambda i: sum_over(4, lambda r: x[i, r]), "total")
    y = compute([3], lambda i: total[i] + 1)
    s = schedule(x, y)
    assert_refused(s, "a reduction cannot be inlined", s.inline, total)
    assert_refused(s, "y is a parameter", s.inline, y)
    assert_refused(s, "nothing in main computes x", s.inline, x)


def test_a_stage_does_not_move_past_a_write_to_its_source():
    x, b = Buffer("x", [4], int32), Builder()
    t = b.allocate("t", [4], int32)
    with b.loop(4) as i:
        b.store(t[i], x[3 - i])
    with b.loop(4, "j") as j:
        b.store(x[j], t[j])
    s = Schedule(Kernel("main", (x,), b.finish()))
    assert_refused(s, "x, which is overwritten afterwards", s.inline, t)
    assert_refused(s, "x, which is overwritten afterwards", s.compute_at, t, j)


def test_a_stage_that_is_prefetched_does_not_move():
    y, b = Buffer("y", [4], int32), Builder()
    t = b.allocate("t", [4], int32)
    with b.loop(4) as i:
        b.store(t[i], i)
    b.prefetch(t[0])
    with b.loop(4, "j") as j:
        b.store(y[j], t[j])
    s = Schedule(Kernel("main", (y,), b.finish()))
    assert_refused(s, "t is prefetched", s.inline, t)
    assert_refused(s, "t is prefetched", s.compute_at, t, j)


def test_compute_at_keeps_a_tile_and_its_halo():
    s, t, y = stencil(8)
    s.compute_at(t, s.split(*s.loops(y), 4)[0])
    assert_text(
        s,
        """
        def main(x: i32[10], y: i32[8]):
            for i_outer in range(2):
                t = allocate(i32[6])
                for i in range(6):
                    t[i] = x[i + i_outer * 4] * int32(2)
                for i_inner in range(4):
                    y[i_outer * 4 + i_inner] = t[i_inner] + t[i_inner + 2]
        """,
    )
    assert_computes(s, stencil_reference)


@pytest.mark.parametrize("length", [7, n], ids=str)
def test_compute_at_stays_inside_the_producer_in_the_tail(length):
    s, t, y = stencil(length)
    outer, _ = s.split(*s.loops(y), 4)
    s.compute_at(t, outer)
    s.parallel(outer)
    s.vectorize(*s.loops(t))
    assert s.current(t).shape == (6,)
    assert_computes(s, stencil_reference)


@pytest.mark.parametrize(
    ("shape", "factor", "kept"),
    [((3, 4), 1, (1, 1)), ((3, 4), 2, (1, 2)), ((3, 4), 4, (1, 4)), ((3, 4), 3, (2, 4)), ((n, 4), 3, (2, 4))],
    ids=str,
)
def test_compute_at_under_a_fused_loop(shape, factor, kept):
    x = ints(*shape)
    t = compute(shape, lambda i, j: x[i, j] + 1, "t")
    y = compute(shape, lambda i, j: t[i, j] * t[i, j])
    s = schedule(x, y)
    s.compute_at(t, s.split(s.fuse(*s.loops(y)), factor)[0])
    assert s.current(t).shape == kept
    assert_computes(s, lambda x: (x + 1) ** 2)


def test_compute_at_moves_a_reduction_with_its_initial_value():
    x = ints(n, m)
    peak = compute([n], lambda i: max_over(m, lambda r: x[i, r]), "peak")
    y = compute([n, m], lambda i, j: x[i, j] - peak[i])
    s = schedule(x, y)
    s.compute_at(peak, s.loops(y)[0])
    assert s.current(peak).shape == (1,)
    assert_computes(s, lambda x: x - x.max(1, keepdims=True))


def test_a_stage_is_still_known_after_its_size_is_rewritten():
    x = ints(n)
    t = compute([n], lambda i: x[i] * 2, "t")
    y = compute([n], lambda i: sum_over(i + 1, lambda r: t[r]))
    s = schedule(x, y)
    i, _ = s.loops(y)
    s.compute_at(t, i)
    s.split(i, 2)
    s.split(*s.loops(t), 3)
    assert_computes(s, lambda x: np.cumsum(x * 2))


def test_compute_at_needs_every_read_inside_the_loop():
    x = ints(4)
    t = compute([4], lambda i: x[i] * 2, "t")
    y, z = compute([4], lambda i: t[i] + 1), compute([4], lambda i: t[i] - 1, "z")
    s = schedule(x, y, z)
    assert_refused(s, "t is also read outside the loop i", s.compute_at, t, *s.loops(y))
    assert_refused(s, "does not use the finished t", s.compute_at, t, *s.loops(t))


def test_compute_at_refuses_a_running_total():
    x, y, b = Buffer("x", (3, 4), int32), Buffer("y", (3, 4), int32), Builder()
    t = b.allocate("t", (3, 4), int32)
    with b.loop(3) as i:
        running = b.variable("running", scalar.const(0, int32))
        with b.loop(4, "j") as j:
            b.add_to(running, x[i, j])
            b.store(t[i, j], running)
    with b.grid((3, 4), "pq") as (p, q):
        b.store(y[p, q], t[p, q])
    s = Schedule(Kernel("main", (x, y), b.finish()))
    assert_refused(s, "the elements of t are computed from one another", s.compute_at, t, q)


def test_cache_read_packs_a_panel():
    s, b, c = matmul(columns=7)
    panel = s.cache_read(b, [c])
    i, j, r = s.loops(c)
    jo, ji = s.split(j, 4)
    s.reorder(jo, i, r, ji)
    s.compute_at(panel, jo)
    assert s.current(panel).shape == (6, 4)
    assert_computes(s, np.matmul)


def test_cache_read_needs_a_reader():
    s, t, y = stencil(4)
    assert_refused(s, "t is not computed from y", s.cache_read, y, [t])


@pytest.mark.parametrize("shape", [(4, 6, 8), (n, m, 7)], ids=str)
def test_cache_write_gives_a_tile_of_totals(shape):
    s, _, c = matmul(*shape)
    tile = s.cache_write(c)
    (io, ii), (jo, ji) = (s.split(loop, 2) for loop in s.loops(c))
    s.reorder(io, jo, ii, ji)
    s.compute_at(tile, jo)
    i, j, r = s.loops(tile)
    s.reorder(r, i, j)
    s.vectorize(j)
    s.parallel(s.fuse(io, jo))
    assert s.current(tile).shape == (2, 2)
    assert_computes(s, np.matmul)


def test_cache_write_refuses_a_buffer_that_is_written_in_part():
    s, _, _ = recurrence(up=1, left=0)
    assert_refused(s, "y is not plainly written in full", s.cache_write, *s.kernel.buffers)


@pytest.mark.parametrize("length", [8, 7, n], ids=str)
@pytest.mark.parametrize(("axis", "shape"), [(0, (4, 3)), (-1, (3, 4))])
@pytest.mark.parametrize(("fold", "reference"), [(sum_over, np.sum), (max_over, np.max)])
def test_rfactor_lets_a_reduction_be_vectorized(length, axis, shape, fold, reference):
    x = ints(3, length)
    y = compute([3], lambda i: fold(length, lambda r: x[i, r] - 10))
    s = schedule(x, y)
    _, lane = s.split(s.loops(y)[-1], 4)
    assert_refused(s, "may race", s.vectorize, lane)
    assert s.rfactor(lane, axis).shape == shape
    s.vectorize(lane)
    assert_computes(s, lambda x: reference(x - 10, axis=1))


def test_rfactor_keeps_the_tail_of_an_outer_loop():
    x = ints(5, 4)
    t = compute(x.shape, lambda i, j: x[i, j] * 2, "t")
    y = compute([5], lambda i: sum_over(4, lambda r: t[i, r]))
    s = schedule(x, y)
    i, r = s.loops(y)
    outer, inner = s.split(i, 2)
    s.reorder(outer, r, inner)
    s.reorder(inner, r)
    s.compute_at(t, inner)
    s.rfactor(r)
    assert_computes(s, lambda x: 2 * x.sum(1))


def test_rfactor_needs_a_reduction_loop_and_an_axis():
    s, _, c = matmul()
    i, _, r = s.loops(c)
    assert_refused(s, "i is not a loop of a plain reduction", s.rfactor, i)
    assert_refused(s, "no axis 3", s.rfactor, r, 3)


@pytest.mark.parametrize(("before", "after"), [("z[i] = y[i]", "pass"), ("pass", "z[i] = y[3 - i]")])
def test_totals_that_are_read_early_must_start_early(before, after):
    kernel = parse(f"""def f(x: i32[4, 3], y: i32[4], z: i32[4]):
    for i in range(4):
        y[i] = int32(0)
    for i in range(4):
        {before}
        for k in range(3):
            y[i] += x[i, k]
        {after}""")
    s = Schedule(kernel)
    assert_refused(s, "may be read before", s.initialize_at, kernel.params[1])


@pytest.mark.parametrize("row", [0, 1])
def test_a_stage_may_pass_writes_to_other_elements_than_it_reads(row):
    kernel = parse(f"""def f(x: i32[4], y: i32[2, 4]):
    t = allocate(i32[4])
    for a in range(4):
        y[0, a] = x[a]
    for b in range(4):
        t[b] = y[0, 3 - b]
    for c in range(4):
        y[{row}, c] = t[c]""")
    s, (t,) = Schedule(kernel), loops.ir.allocated(kernel.body)
    if row == 0:
        assert_refused(s, "overwritten afterwards", s.inline, t)
    else:
        s.inline(t)
        assert_computes(s, lambda x: [x, x[::-1]])
