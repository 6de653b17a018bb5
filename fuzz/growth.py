"""Programs that repeat one block on a symbolic length, and a measure of the work of compiling them.

Work is counted in Python calls, which unlike a clock do not depend on the machine or on its load.
"""

import os
import random
import sys
import tempfile
from unittest import mock

import numpy as np

import baton
from baton import graph, ops, scalar

FEW, MANY = 3, 9
"""How many times the block is repeated."""

_ALLOWANCE = 2
"""How much more a later block may cost than an early one, whose extents are simpler."""

_MOST_CALLS_PER_OPERATOR = 2_000_000
_CHANNELS = 2
_LONGEST = 2000


class _Builder:
    """Holds the inputs made so far, with a value for each and for its symbolic length."""

    def __init__(self):
        self.inputs, self._lengths = {}, {}

    def input(self, length):
        symbol = scalar.Var(f"n{len(self.inputs)}")
        x = graph.Var(f"x{len(self.inputs)}", type=graph.f32[1, _CHANNELS, symbol])
        self._lengths[symbol] = length
        self.inputs[x] = np.random.default_rng(len(self.inputs)).random((1, _CHANNELS, length), np.float32)
        return x

    def length(self, x):
        return scalar.evaluate(x.shape[2], self._lengths)


def _cut(x, start, stop, step=1):
    first, size = ops.slice_bounds(x.shape[2], start, stop, step)
    return ops.slice_(x, starts=[0, 0, first], sizes=[1, _CHANNELS, size], steps=[1, 1, step])


def _pad(x, before, after, mode="constant"):
    return ops.pad(x, 0, padding=[(0, 0), (0, 0), (before, after)], mode=mode)


def _conv(x, stride=1):
    weights = graph.constant(np.full((_CHANNELS, _CHANNELS, 3), 0.125), x.dtype)
    return ops.conv(x, weights, strides=[stride])


def python_slice(b, x, rng):
    bounds = [rng.choice([None, 1, 2, -1000]), rng.choice([None, -1, -3, 1000])]
    step = rng.choice([1, 1, 2, 3, -1, -2])
    return _cut(x, *(bounds if step > 0 else bounds[::-1]), step)


def padding(b, x, rng):
    return _pad(x, rng.randint(0, 2), rng.randint(-1, 2), rng.choice(["constant", "edge", "reflect"]))


def pool(b, x, rng):
    return ops.max_pool(x, size=[rng.randint(2, 3)], strides=[rng.randint(1, 3)])


def convolution(b, x, rng):
    return _conv(x, rng.randint(1, 2))


def cropped_residual(b, x, rng):
    return ops.add(_conv(x), _cut(x, *rng.choice([(1, -1), (2, None), (None, -2)])))


def centre_crop(b, x, rng):
    """As in a U-Net, whose skip connection is cut to the length of what comes back up."""
    up = ops.tile(ops.max_pool(x, size=[3], strides=[2]), repeats=[1, 1, 2])
    start = (x.shape[2] - up.shape[2]) // 2
    return ops.add(_cut(x, start, start + up.shape[2]), up)


def swapped_halves(b, x, rng):
    half = x.shape[2] // rng.randint(2, 3)
    return ops.concatenate(*graph.items(ops.split(x, sizes=[half, x.shape[2] - half], axis=2))[::-1], axis=2)


def doubling(b, x, rng):
    return ops.concatenate(x, ops.negative(x), axis=2)


def ragged_concatenation(b, x, rng):
    return ops.concatenate(x, *(b.input(rng.randint(0, 20)) for _ in range(rng.choice([1, 2, 6]))), axis=2)


def unnamed_broadcast(b, x, rng):
    return ops.add(x, b.input(rng.choice([1, b.length(x)])))


_STEPS = [
    *(python_slice, python_slice, padding, pool, convolution, cropped_residual, centre_crop),
    *(swapped_halves, doubling, ragged_concatenation, unnamed_broadcast),
]


class RepeatedBlock:
    def __init__(self, seed):
        rng = random.Random(seed)
        self.steps = [(rng.choice(_STEPS), rng.random()) for _ in range(rng.randint(1, 3))]
        """Each with the seed of its own choices, so that it makes the same ones in every block."""
        self._length = rng.randint(4, 200)

    def __str__(self):
        return ", ".join(step.__name__ for step, _ in self.steps)

    def repeated(self, count):
        """Return a module of `count` blocks, and inputs for it."""
        b = _Builder()
        x = b.input(self._length)
        for step, seed in self.steps * count:
            if not 4 <= b.length(x) <= _LONGEST:
                x = _pad(x, 2, 2) if b.length(x) < 4 else _cut(x, None, _LONGEST // 2)
            x = step(b, x, random.Random(seed))
        return graph.Module.of(list(b.inputs), x), list(b.inputs.values())


class _TooMuchWork(BaseException):
    """It is not an `Exception`, so that the compiler does not report it as a fault of one of its steps."""


def calls_made_by(function, most=float("inf")):
    """Count the Python calls that `function` makes on this thread, and fail as soon as they pass `most`."""
    calls = 0

    def count(frame, event, _):
        nonlocal calls
        calls += event == "call"
        if calls > most:
            raise _TooMuchWork

    before = sys.getprofile()
    sys.setprofile(count)
    try:
        function()
    except _TooMuchWork:
        raise AssertionError(f"it makes more than {most} calls") from None
    finally:
        sys.setprofile(before)
    return calls


def work_of_compiling(module):
    """Count the calls that compiling makes with an empty cache. It fails if they are far too many."""
    size = sum(isinstance(n, graph.Call) for n in graph.walk(module["main"]))
    # The verifier proves everything a second time, which is not the work that a user waits for.
    # The calls of other processes would go uncounted.
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, BATON_CACHE_DIR=cache, BATON_VERIFY="0", BATON_COMPILE_JOBS="1"),
    ):
        return calls_made_by(lambda: baton.compile(module, threads=1), size * _MOST_CALLS_PER_OPERATOR)


def check_growth(build, description):
    """`build(count)` gives a module of `count` blocks. The work of compiling it must grow in proportion."""
    few, many = (work_of_compiling(build(count)) for count in (FEW, MANY))
    if many > few * MANY / FEW * _ALLOWANCE:
        raise AssertionError(f"{MANY} blocks of {description} take {many / few:.1f} times the work of {FEW}")
