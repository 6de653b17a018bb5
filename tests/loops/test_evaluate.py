"""What the builder writes, how it prints, and what it means."""

import numpy as np
import pytest

from baton import loops, scalar
from baton.base.dtype import float32, int32
from baton.base.errors import InputError, ShapeError
from baton.loops import Builder, Kernel, LoopKind
from baton.scalar import Buffer, Var
from baton.tensor import sum_over

n = Var("n")
x, y = Buffer("x", [n], int32), Buffer("y", [n], int32)

COLLATZ = """\
def collatz(x: i32[n], y: i32[n]):
    for i in parallel(n):
        assert int32(0) < x[i], 'x must be positive'
        value = allocate(i32[()])
        value[()] = x[i]
        y[i] = int32(0)
        while int32(1) < value[()]:
            y[i] += int32(1)
            half = value[()] // int32(2)
            if value[()] % int32(2) == int32(0):
                value[()] = half
            else:
                value[()] = value[()] * int32(3) + int32(1)"""


def collatz():
    b = Builder()
    with b.loop(n, kind=LoopKind.PARALLEL) as i:
        b.check(x[i] > 0, "x must be positive")
        value = b.variable("value", x[i])
        b.store(y[i], 0)
        with b.repeat_while(value > 1):
            b.add_to(y[i], scalar.const(1, int32))
            half = b.let("half", value // 2)
            with b.when((value % 2).eq(0)):
                b.store(value, half)
            with b.otherwise():
                b.store(value, value * 3 + 1)
    return Kernel("collatz", (x, y), b.finish())


def run(kernel, values):
    result = np.zeros(len(values), np.int32)
    loops.verify(kernel)
    loops.run(kernel, [np.array(values, np.int32), result])
    return result.tolist()


def test_a_kernel_prints_as_it_was_written():
    assert str(collatz()) == COLLATZ


def test_control_flow():
    assert run(collatz(), [1, 2, 3, 27]) == [0, 1, 7, 111]
    assert run(collatz(), []) == []


def test_a_failed_check_names_its_line():
    with pytest.raises(InputError, match=r"(?s)x must be positive.*b\.check"):
        run(collatz(), [1, 0])


def test_variables_of_one_name_print_apart():
    b = Builder()
    with b.grid([n, n]) as (i, j):
        b.store(y[i], x[j])
    assert str(b.finish()).endswith("y[i] = x[i_1]")


def test_a_reduction_runs_only_on_the_side_that_is_picked():
    b = Builder()
    with b.loop(n) as i:
        b.store(y[i], scalar.select(i + 1 < n, sum_over(2, lambda r: x[i + r]), -1))
    assert run(Kernel("pairs", (x, y), b.finish()), [1, 2, 4]) == [3, 6, -1]


def test_the_extent_of_a_loop_is_read_once():
    b = Builder()
    with b.loop(n) as i:
        b.store(y[i], x[i])
        with b.loop(y[i], "j"):
            b.add_to(y[i], scalar.const(1, int32))
    assert run(Kernel("twice", (x, y), b.finish()), [3, 0, -2]) == [6, 0, -2]


def test_the_builder_refuses_a_wrong_type_and_a_lone_otherwise():
    b = Builder()
    with pytest.raises(ShapeError, match="cannot store a float32 in y"):
        b.store(y[0], x[0].cast(float32))
    with pytest.raises(ShapeError, match="straight after `when`"), b.otherwise():
        pass
