"""Both of TVM's schedules give the unscheduled answer, or refuse."""

import collections
import contextlib
import random

import numpy as np
import pytest

from baton import BatonWarning, loops, tvm
from baton.loops import ir
from baton.tvm import te, tir, topi
from tests.loops.test_random_schedules import backwards
from tests.tvm.test_te import argmax_of, close, normal, run


def matmul(m, n, depth):
    A, B = te.placeholder((m, depth), name="A"), te.placeholder((depth, n), name="B")
    k = te.reduce_axis((0, depth), "k")
    return A, B, te.compute((m, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")


def kinds(module):
    (function,) = module.prim_funcs.values()
    return {stmt.kind.value for stmt in ir.walk(function.as_baton().body) if isinstance(stmt, ir.For)}


def temporaries(module):
    (function,) = module.prim_funcs.values()
    return {buffer.name: buffer.shape for buffer in ir.allocated(function.as_baton().body)}


def tutorial_gemm(size, bn=32):
    A, B, k = (
        te.placeholder((size, size), name="A"),
        te.placeholder((size, size)),
        te.reduce_axis((0, size), "k"),
    )
    packed = te.compute((size // bn, size, bn), lambda big, k, little: B[k, big * bn + little], name="packed")
    C = te.compute(
        (size, size), lambda m, n: te.sum(A[m, k] * packed[n // bn, k, tir.indexmod(n, bn)], k), "C"
    )
    s = te.create_schedule(C.op)
    CC = s.cache_write(C, "global")
    mo, no, _, ni = s[C].tile(C.op.axis[0], C.op.axis[1], bn, bn)
    s[CC].compute_at(s[C], no)
    mc, nc = s[CC].op.axis
    ko, ki = s[CC].split(s[CC].op.reduce_axis[0], factor=4)
    s[CC].reorder(ko, mc, ki, nc)
    s[CC].vectorize(nc)
    s[CC].unroll(ki)
    s[C].vectorize(ni)
    s[C].parallel(mo)
    s[packed].vectorize(packed.op.axis[2])
    s[packed].parallel(packed.op.axis[0])
    return s, [A, B, C]


def test_the_gemm_tutorial():
    s, args = tutorial_gemm(64)
    lowered, a, b = tvm.lower(s, args, simple_mode=True), normal(64, 64), normal(64, 64)
    assert kinds(lowered) == {"range", "parallel", "vectorize", "unroll"}
    assert temporaries(lowered) == {"packed": (2, 64, 32), "C_global": (32, 32)}
    close(run(tvm.build(s, args, target="llvm", name="mmult"), a, b, a)[2], a @ b)


def test_a_gpu_schedule_runs_as_loops():
    A, B, C = matmul(20, 24, 10)
    s = te.create_schedule(C.op)
    AA = s.cache_read(A, "shared", [C])
    AL, CL = s.cache_read(AA, "local", [C]), s.cache_write(C, "local")
    by, bx, ty, tx = s[C].tile(*C.op.axis, 8, 8)
    for axis, tag in {by: "blockIdx.y", bx: "blockIdx.x", ty: "threadIdx.y", tx: "threadIdx.x"}.items():
        s[C].bind(axis, te.thread_axis(tag))
    s[CL].compute_at(s[C], tx)
    ko, ki = s[CL].split(CL.op.reduce_axis[0], 4)
    s[AA].compute_at(s[CL], ko)
    s[AL].compute_at(s[CL], ki)
    s[AA].bind(s[AA].split(s[AA].fuse(*AA.op.axis), nparts=8)[0], te.thread_axis("threadIdx.x"))
    s[AA].double_buffer()
    s[CL].pragma(ko, "auto_unroll_max_step", 16)
    a, b = normal(20, 10), normal(10, 24)
    close(run(tvm.build(s, [A, B, C]), a, b, normal(20, 24))[2], a @ b)


def test_rfactor_of_a_symbolic_tuple_reduction():
    A, a = te.placeholder((te.var("n"), te.var("m"))), normal(5, 37)
    where, best = argmax_of(A)
    s = te.create_schedule(where.op)
    partial, _ = s.rfactor(where, s[where].split(where.op.reduce_axis[0], factor=16)[1])
    assert int(partial.shape[0]) == 16
    s[partial].compute_at(s[where], s[where].op.axis[0])
    s[partial].parallel(partial.op.axis[0])
    results = run(tvm.build(s, [A, where, best]), a, np.zeros(5, "int32"), normal(5))
    np.testing.assert_equal(results[1:], [a.argmax(1), a.max(1)])


def test_the_stages_of_a_scan_are_scheduled():
    m, n = te.var("m"), te.var("n")
    X, state = te.placeholder((m, n)), te.placeholder((m, n))
    first = te.compute((1, n), lambda _, i: X[0, i])
    halved = te.compute((m, n), lambda t, i: state[t - 1, i] * 0.5, name="halved")
    update = te.compute((m, n), lambda t, i: halved[t, i] + X[t, i])
    Y = te.scan(first, update, state, inputs=[X])
    s = te.create_schedule(Y.op)
    s[first].bind(s[first].split(first.op.axis[1], 4)[0], te.thread_axis("blockIdx.x"))
    outer, inner = s[update].split(update.op.axis[1], factor=4)
    s[update].vectorize(inner)
    s[halved].compute_at(s[update], outer)
    assert temporaries(tvm.lower(s, [X, Y])) == {"halved": (4,)}
    x, steps = normal(6, 10), np.arange(6)
    close(run(tvm.build(s, [X, Y]), x, x)[1], np.tril(0.5 ** (steps[:, None] - steps)) @ x)


@pytest.mark.parametrize(
    ("misuse", "reason"),
    [
        (lambda s, C, D: s[C].parallel(C.op.reduce_axis[0]), "reduction axis"),
        (lambda s, C, D: s[C].compute_inline(), "reduction cannot be inlined"),
        (lambda s, C, D: s[C].split(D.op.axis[0], 2), "not an axis of"),
        (lambda s, C, D: [s[C].split(C.op.axis[0], 2) for _ in "ab"], "already been split"),
        (lambda s, C, D: s[C].fuse(C.op.axis[0], C.op.reduce_axis[0]), "not adjacent"),
        (lambda s, C, D: s.rfactor(C, s[C].fuse(C.op.axis[1], C.op.reduce_axis[0])), "over the elements"),
        (lambda s, C, D: s[D].compute_at(s[C], C.op.axis[0]), "compute_at"),
        (lambda s, C, D: s[C].tensorize(C.op.axis[0], None), "tensorize"),
    ],
)
def test_an_illegal_schedule_is_refused_at_its_line(misuse, reason):
    A, B, C = matmul(4, 4, 4)
    D = te.compute((4, 4), lambda i, j: C[i, j] + 1, name="D")
    s = te.create_schedule(D.op)
    with pytest.raises(tvm.TVMError, match=reason) as refusal:
        misuse(s, C, D)
        tvm.lower(s, [A, B, D])
    assert refusal.value.span.line == misuse.__code__.co_firstlineno


@pytest.mark.parametrize(
    "move", [lambda b, c: b.compute_inline(), lambda b, c: b.compute_at(c, c.op.axis[0])]
)
def test_a_moved_stage_that_is_an_argument_is_still_stored_whole(move):
    A = te.placeholder((6,), name="A")
    B = te.compute((6,), lambda i: A[i] + 1, name="B")
    C = te.compute((3,), lambda i: B[2 * i] * 2, name="C")
    s, a = te.create_schedule(C.op), normal(6)
    move(s[B], s[C])
    with pytest.warns(BatonWarning, match="B is among the arguments"):
        _, b, c = run(tvm.build(s, [A, B, C]), a, normal(6), normal(3))
    close(b, a + 1)
    close(c, b[::2] * 2)
    assert "B" not in {name for name, shape in temporaries(tvm.lower(s, [A, C])).items() if shape == (6,)}


@pytest.mark.parametrize("by_tags", [False, True])
def test_injective_stages_are_inlined_on_request(by_tags):
    A, B, C = matmul(4, 4, 4)
    with te.tag_scope(tag=topi.tag.ELEMWISE):
        D = te.compute(C.shape, lambda i, j: C[i, j] + 1, name="D")
    E, seen = topi.nn.relu(D), []
    s, a = te.create_schedule(E.op), normal(4, 4)
    if by_tags:
        topi.utils.traverse_inline(s, E.op, seen.append)
        assert seen == [C.op, D.op, E.op] and (C.op.tag, D.op.tag) == ("", "elemwise")
    else:
        te.schedule.AutoInlineInjective(s)
    assert list(temporaries(tvm.lower(s, [A, B, E]))) == ["C"]
    close(run(tvm.build(s, [A, B, E]), a, a, a)[2], np.maximum(a @ a + 1, 0))


@pytest.mark.parametrize("fused", [False, True])
def test_a_reduction_is_decomposed_after_its_reader_has_joined_it(fused):
    A, B, C = matmul(6, 8, 5)
    D = te.compute(C.shape, lambda i, j: te.max(C[i, j], 0), name="D")
    sch = tir.Schedule(te.create_prim_func([A, B, D]))
    product, relu = sch.get_child_blocks(sch.get_block("root"))
    i, j, k = sch.get_loops(product)
    j0, j1 = sch.split(j, [None, 4])
    sch.reorder(j0, k, j1)
    sch.reverse_compute_at(relu, j0)
    assert sch.get_child_blocks(j0) == [product, relu] and sch.get_child_blocks(k) == [product]
    if fused:
        sch.fuse(i, j0)
    sch.decompose_reduction(product, k)
    assert temporaries(sch.mod) == {"C": (1, 4)}
    assert all(f'T.block("{name}")' in sch.mod.script() for name in ("C_init", "C_update", "D"))
    a, b = normal(6, 5), normal(5, 8)
    close(run(tvm.build(sch.mod), a, b, normal(6, 8))[2], np.maximum(a @ b, 0))


def test_tir_schedule_tiles_a_matmul_with_its_epilogue():
    A, B, C = matmul(20, 32, 12)
    D = te.compute(C.shape, lambda i, j: C[i, j] + 1, name="D")
    E = te.compute(C.shape, lambda i, j: te.max(D[i, j], 0), name="E")
    sch = tir.Schedule(te.create_prim_func([A, B, E]))
    sch.reverse_compute_inline(sch.get_block("E"))
    i, j, k = sch.get_loops(block := sch.get_block("C"))
    (i0, i1, i2), (j0, j1) = sch.split(i, [None, 2, 4]), sch.split(j, factors=[2, 16])
    sch.reorder(i0, j0, i1, k, i2, j1)
    sch.reverse_compute_at(sch.get_block("D"), j0)
    sch.compute_at(cache := sch.cache_read(block, 1, "local"), k)
    assert [sch.get(x).extent for x in sch.get_loops("D")[2:] + sch.get_loops(cache)[4:]] == [8, 16, 16]
    sch.parallel(sch.fuse(i0, j0))
    sch.vectorize(j1)
    sch.unroll(sch.get_loops(sch.decompose_reduction(block, k))[-2])
    assert temporaries(sch.mod) == {"C": (8, 16), "B_local": (1, 16)}
    assert "sch.split(j, factors=[2, 16])" in str(sch.trace)
    a, b = normal(20, 12), normal(12, 32)
    close(run(tvm.build(sch.mod, target="llvm"), a, b, normal(20, 32))[2], np.maximum(a @ b + 1, 0))


def test_tir_schedule_refuses_and_stays_as_it_was():
    sch = tir.Schedule(te.create_prim_func(matmul(8, 8, 8)))
    (i, _, k), before = sch.get_loops(sch.get_block("C")), str(sch.mod)
    misuses = [lambda: sch.get_block("Z"), lambda: sch.split(i, [2, 3]), lambda: sch.split(i, [None, None])]
    for misuse in [
        *misuses,
        lambda: sch.parallel(k),
        lambda: sch.fuse(i, k),
        lambda: sch.compute_inline("C"),
    ]:
        with pytest.raises(tir.ScheduleError):
            misuse()
    assert str(sch.mod) == before


def pipeline(rng):
    """Integers, so that every order of summing gives the same answer."""
    m, n, depth = (rng.randint(1, 6) for _ in range(3))
    A, B = te.placeholder((m, depth), "int32", "A"), te.placeholder((depth, n), "int32", "B")
    k, r = te.reduce_axis((0, depth), "k"), te.reduce_axis((0, n), "r")
    P = te.compute(A.shape, lambda i, j: A[i, j] * 2 + te.if_then_else(i > 0, A[i - 1, j], 1), "P")
    C = te.compute((m, n), lambda i, j: te.sum(P[i, k] * B[k, j], k), "C")
    D = te.compute((n, m), lambda j, i: C[i, j] + j, "D")
    E = rng.choice(
        [
            te.compute((m,), lambda i: te.max(D[r, i], r), "E"),
            te.compute((n, m), lambda j, i: D[j, i] * 3, "E"),
            te.compute((n, m), lambda j, i: D[j, i] - D[n - 1 - j, te.min(i + 1, m - 1)], "E"),
        ]
    )
    return [A, B, E]


def random_te_step(rng, s, name):
    stage = rng.choice([x for x in s.stages if x.leaf_iter_vars])
    leaves, output = stage.leaf_iter_vars, stage.origin_op.output(0)
    axis, later = rng.choice(leaves), s.stages[s.stages.index(stage) + 1 :]
    match name:
        case "split":
            stage.split(axis, **{rng.choice(["factor", "nparts"]): rng.randint(1, 4)})
        case "fuse":
            stage.fuse(*leaves[(first := rng.randrange(len(leaves))) : first + 2])
        case "reorder":
            stage.reorder(*rng.sample(leaves, len(leaves)))
        case "compute_at":
            parent = rng.choice([x for x in later if x.leaf_iter_vars][:2] or [stage])
            stage.compute_at(parent, rng.choice(parent.leaf_iter_vars))
        case "compute_inline":
            stage.compute_inline()
        case "cache_read":
            s.cache_read(rng.choice(stage.op.input_tensors or [output]), "local", [output])
        case "cache_write":
            s.cache_write(output, "local")
        case "rfactor":
            s.rfactor(output, leaves[-1], rng.randint(0, 1))
        case _:
            getattr(stage, name)(axis)


def random_tir_step(rng, sch, name):
    blocks = sch.get_child_blocks("root")
    own, other = sch.get_loops(block := rng.choice(blocks)), sch.get_loops(rng.choice(blocks))
    loop = rng.choice(own or [None])
    match name:
        case "split":
            sch.split(loop, rng.sample([None, rng.randint(1, 4)], 2))
        case "fuse":
            sch.fuse(*own[(first := rng.randrange(len(own) or 1)) : first + 2])
        case "reorder":
            sch.reorder(*rng.sample(own, len(own)))
        case "compute_at" | "reverse_compute_at":
            near = (sch.get_consumers if name == "compute_at" else sch.get_producers)(block)
            getattr(sch, name)(block, rng.choice((sch.get_loops(near[0]) if near else other) or [None]))
        case "compute_inline" | "reverse_compute_inline":
            getattr(sch, name)(block)
        case "cache_read" | "cache_write":
            getattr(sch, name)(block, 0, "local")
        case "decompose_reduction":
            sch.decompose_reduction(block, loop)
        case "rfactor":
            sch.rfactor(loop, 0)
        case _:
            getattr(sch, name)(loop)


SHARED = """split split fuse reorder compute_at compute_inline cache_read cache_write rfactor parallel
    vectorize unroll"""


def scheduled_by_te(rng, args, names):
    s = te.create_schedule(args[-1].op)
    taken = [name for name in names if accepts(random_te_step, rng, s, name)]
    with contextlib.suppress(tir.ScheduleError):
        return tvm.lower(s, args), taken
    return None, []


def scheduled_by_tir(rng, args, names):
    sch = tir.Schedule(te.create_prim_func(args))
    taken = [name for name in names if accepts(random_tir_step, rng, sch, name)]
    return sch.mod, taken


def accepts(step, *args):
    with contextlib.suppress(tir.ScheduleError):
        step(*args)
        return True
    return False


def check(seed, scheduled, primitives, steps):
    rng = random.Random(seed)
    args = pipeline(rng)
    module, taken = scheduled(rng, args, rng.choices(primitives, k=steps))
    if module is not None:
        arrays = [np.random.default_rng(seed).integers(-9, 9, x.shape, "int32") for x in args]
        expected, kernel = [x.copy() for x in arrays], module["main"].as_baton()
        loops.run(te.create_prim_func(args).as_baton(), expected)
        if seed % 8 == 0:
            arrays = run(tvm.build(module), *arrays)
        else:
            loops.run(ir.Kernel("main", kernel.params, backwards(kernel.body)), arrays)
        np.testing.assert_equal(arrays, expected, f"seed {seed}\n{kernel}")
    return taken


ONLY_TIR = " reverse_compute_at reverse_compute_at reverse_compute_inline decompose_reduction"
FACES = [(scheduled_by_te, SHARED.split(), 6), (scheduled_by_tir, (SHARED + ONLY_TIR).split(), 10)]


@pytest.mark.parametrize(
    "seeds", [range(60), pytest.param(range(60, 300), marks=pytest.mark.exhaustive)], ids=str
)
@pytest.mark.parametrize(("scheduled", "primitives", "steps"), FACES, ids=["te", "tir"])
def test_random_schedules_give_the_unscheduled_answer(scheduled, primitives, steps, seeds):
    taken = collections.Counter(x for seed in seeds for x in check(seed, scheduled, primitives, steps))
    assert min(taken[name] for name in primitives) >= len(seeds) // 60, taken
