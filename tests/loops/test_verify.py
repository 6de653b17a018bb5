"""The verifier names the broken rule and marks the statement."""

import numpy as np
import pytest

from baton import loops, scalar
from baton.base.dtype import float32, int32
from baton.base.errors import InputError, VerifyError
from baton.loops import Builder, Kernel, LoopKind, ir
from baton.loops.bounds import guard_accesses
from baton.scalar import Buffer, Var
from baton.tensor import sum_over

n = Var("n")
x, y = Buffer("x", [n], int32), Buffer("y", [n], int32)


def each_element(write, kind=LoopKind.SERIAL, assumes=()):
    b = Builder()
    with b.loop(n, "i", kind) as i:
        write(b, i)
    return Kernel("main", (x, y), b.finish(), assumes)


def test_the_message_shows_the_users_line_and_marks_the_statement():
    def shift(b, i):
        b.store(y[i], x[i])
        b.store(y[i], x[i + 1])

    with pytest.raises(VerifyError, match="the index on axis 0 of x may be out of bounds") as error:
        loops.verify(each_element(shift))
    assert error.value.span.excerpt()[1] == "  b.store(y[i], x[i + 1])"
    assert error.value.notes[-2:] == ["        y[i] = x[i]", "        y[i] = x[i + 1]  # <-- here"]


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        (lambda i: ir.Store(y[i], x[Var("k")]), r"k is used in `x\[k\]` but is not defined"),
        (lambda i: ir.Store(y[i], Buffer("z", [n], int32)[i]), "z is used in"),
        (lambda i: ir.Prefetch(Buffer("z", [n], int32), (i,)), "z is used in"),
        (lambda i: ir.For(i, n, ir.NOTHING), "i is defined again"),
        (lambda i: ir.Store(y[i], x[i].cast(float32)), "is float32 where int32 is needed"),
        (lambda i: ir.If(x[i], ir.NOTHING), "is int32 where bool is needed"),
        (lambda i: ir.For(Var("j"), x[i], ir.NOTHING), "is int32 where index is needed"),
        (lambda i: ir.Store(y[i], sum_over(n, lambda r: x[r])), "was not lowered"),
        (lambda i: ir.Store(y[i - 1], x[i]), "axis 0 of y may be out of bounds"),
        (lambda i: ir.If(i < n - 1, ir.NOTHING, ir.Store(y[i + 1], x[i])), "out of bounds"),
    ],
)
def test_a_broken_rule_is_named(statement, problem):
    with pytest.raises(VerifyError, match=problem):
        loops.verify(each_element(lambda b, i: b.emit(statement(i))))


def test_a_variable_ends_with_its_loop():
    b = Builder()
    with b.loop(n) as i:
        b.store(y[i], 0)
    b.store(y[i], 1)
    with pytest.raises(VerifyError, match="i is used in"):
        loops.verify(Kernel("main", (y,), b.finish()))


def test_conditions_and_assumptions_prove_accesses():
    def write(b, i):
        b.store(y[i], scalar.select(i > 0, x[i - 1], x[3]))

    loops.verify(each_element(write, assumes=(n > 3,)))
    with pytest.raises(VerifyError, match="`3` spans"):
        loops.verify(each_element(write, assumes=(n > 2,)))


def test_an_unproved_access_is_checked_when_it_runs():
    kernel = guard_accesses(each_element(lambda b, i: b.store(y[i], x[2 * i])))
    loops.verify(kernel)
    with pytest.raises(InputError, match=r"axis 0 of x is 4, outside \[0, 3\)\n.*test_verify.py"):
        loops.run(kernel, [np.zeros(3, np.int32), np.zeros(3, np.int32)])


@pytest.mark.parametrize(
    "write",
    [
        lambda b, i: b.store(y[i // 2], x[i]),
        lambda b, i: b.add_to(y[0], x[i]),
        lambda b, i: b.store(y[i], y[n - 1 - i]),
        lambda b, i: b.store(y[scalar.checked(x[i], n, "a position")], 1),
        lambda b, i: b.store(y[b.let("half", i // 2)], 1),
    ],
    ids=["shared element", "total", "reversal in place", "scatter", "through a name"],
)
def test_a_parallel_loop_must_not_race(write):
    loops.verify(each_element(write))
    with pytest.raises(VerifyError, match=r"(?s)loop i may race.*parallel\(n\):  # <-- here") as error:
        loops.verify(each_element(write, LoopKind.PARALLEL))
    assert "with b.loop(" in error.value.span.excerpt()[1]


def test_a_quotient_and_a_remainder_by_a_symbol_tell_iterations_apart():
    image = Buffer("image", [n, n + 1], int32)

    def tiles(stride):
        b = Builder()
        with b.loop(n, "i", LoopKind.PARALLEL) as i, b.loop(4, "r") as r:
            pixel = i * stride + r
            b.store(image[scalar.checked(pixel // (n + 1), n, "row"), pixel % (n + 1)], x[i])
        return Kernel("main", (x, image), b.finish())

    loops.verify(tiles(4))
    with pytest.raises(VerifyError, match="may race"):
        loops.verify(tiles(3))


def test_a_buffer_races_only_if_iterations_share_it():
    def through(cell, b, i):
        b.store(cell[()], x[i])
        b.store(y[i], cell[()] + y[i])

    loops.verify(each_element(lambda b, i: through(b.allocate("t", (), int32), b, i), LoopKind.PARALLEL))
    shared = Buffer("t", (), int32)
    loop = each_element(lambda b, i: through(shared, b, i), LoopKind.PARALLEL).body
    with pytest.raises(VerifyError, match="may race"):
        loops.verify(Kernel("main", (x, y), ir.Allocate((shared,), loop)))
