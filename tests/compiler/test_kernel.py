import gc
import weakref

import numpy as np
import pytest

import baton
from baton import scalar
from baton.base.dtype import bool_, float16, float32, int8
from baton.compiler.kernel import compile_kernel
from baton.loops import Builder, Kernel, LoopKind, ir
from baton.scalar import Buffer, Var

n, a = Var("n"), Var("a", float32)
x, y = Buffer("x", [n + 1], float32), Buffer("y", [n], float32)


def floats(count):
    return np.arange(count, dtype="float32")


def kernel_of(params, store, extent=n, kind=LoopKind.PARALLEL, assumes=()):
    b = Builder()
    with b.loop(extent, "i", kind) as i:
        b.store(*store(i))
    return Kernel("sample", params, b.finish(), assumes)


@pytest.fixture(scope="module")
def axpy():
    return compile_kernel(kernel_of((a, x, y), lambda i: (y[i], a * x[i + 1] + y[i]), assumes=(n < 5000,)))


@pytest.mark.parametrize("count", [0, 1, 4999])
def test_results_are_written_in_place(axpy, count):
    result = floats(count)
    axpy(0.5, floats(2 * count + 2)[::2], result)
    np.testing.assert_array_equal(result, 2 * floats(count) + 1)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((1, floats(3)), r"takes 3 arguments \(a, x, y\), but got 2"),
        ((1, np.arange(3.0), floats(2)), "'x' must be float32, but is float64"),
        ((floats(2), floats(3), floats(2)), "'a' must be a number"),
        ((1, floats(3), floats(2)[None]), r"'y' must have shape \[n\], but has \[1, 2\]"),
        ((1, floats(3), floats(3)), r"'x' has shape \[3\], but must have \[n \+ 1\], where n is 3"),
        ((1, floats(5001), floats(5000)), "assumes `n < 5000`, where n is 5000"),
        ((1, (whole := floats(4))[:3], whole[2:]), "'x' and 'y' overlap"),
        ((1, floats(3), floats(4)[::2]), "'y' is written, so it must be a contiguous, writable"),
        ((1, floats(3), np.frombuffer(bytes(8), "float32")), "'y' is written"),
        ((1, floats(3), [0.0, 1.0]), "'y' is written"),
    ],
)
def test_wrong_arguments_are_refused(axpy, arguments, complaint):
    with pytest.raises(baton.InputError, match=complaint):
        axpy(*arguments)


def test_numbers_of_any_type_reach_the_kernel():
    small, half, flag, step = (
        Var("small", int8),
        Var("half", float16),
        Var("flag", bool_),
        Var("step", signed=True),
    )
    value = scalar.select(flag, small.cast(float32) * half.cast(float32), step.cast(float32))
    fill, result = compile_kernel(kernel_of((small, half, flag, step, y), lambda i: (y[i], value))), floats(1)
    fill(-3, 1.5, True, -7, result)
    assert result == -4.5
    fill(-3, 1.5, False, -7, result)
    assert result == -7


def test_an_index_that_is_not_proved_is_checked_where_it_was_written():
    shift = Var("shift")
    copy = compile_kernel(kernel_of((x, y, shift), lambda i: (y[i], x[i + shift])))
    with pytest.raises(baton.InputError, match=r"axis 0 of x is 4, outside \[0, 4\)\n.*test_kernel.py"):
        copy(floats(4), floats(3), 2)
    with pytest.raises(baton.InputError, match="shift is -1"):
        copy(floats(4), floats(3), -1)
    copy(floats(4), result := floats(3), 1)
    assert result.tolist() == [1, 2, 3]


def test_a_race_is_refused_even_when_verification_is_off(monkeypatch):
    monkeypatch.setenv("BATON_VERIFY", "0")
    with pytest.raises(baton.VerifyError, match="may race"):
        compile_kernel(kernel_of((x, y), lambda i: (x[i], x[i + 1])))


def test_an_extent_that_no_argument_gives_is_refused():
    with pytest.raises(baton.ShapeError, match="the extent n is not that of any axis"):
        compile_kernel(kernel_of((x,), lambda i: (x[i], 0)))


def test_the_size_of_a_local_buffer_may_be_any_expression_of_data():
    wanted, b = Buffer("wanted", [], int8), Builder()
    size = b.let("size", scalar.checked(b.let("count", wanted[()]) // 3, 100, "a size"))
    local = b.allocate("local", [size], float32)
    with b.loop(size, "i") as i:
        b.store(local[i], x[i])
    with b.loop(size, "i") as i:
        b.store(y[i], local[size - 1 - i])
    result = np.zeros(4, "float32")
    compile_kernel(Kernel("sample", (wanted, x, y), b.finish()))(np.array(10, "int8"), floats(5), result)
    assert result.tolist() == [2, 1, 0, 0]


def test_no_index_is_inside_a_temporary_of_negative_extent():
    b, place = Builder(), Var("place")
    rest = b.allocate("rest", [n - 3], float32)
    b.store(rest[place], 5)
    b.store(y[0], rest[place])
    through = compile_kernel(Kernel("through", (y, place), b.finish()))
    through(result := floats(5), 1)
    assert result[0] == 5
    with pytest.raises(baton.InputError, match=r"of rest is 1, outside \[0, 0\)"):
        through(floats(2), 1)


def test_a_callback_lives_as_long_as_its_kernel():
    def double(values):
        values *= 2

    kernel = compile_kernel(Kernel("twice", (y,), ir.Call.of("double", [y], [y], double)))
    function = weakref.ref(double)
    del double
    gc.collect()
    kernel(values := floats(3))
    assert values.tolist() == [0, 2, 4]
    del kernel
    gc.collect()
    assert function() is None
