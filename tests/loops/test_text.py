"""Printed loop IR parses back to the same program."""

import math
import struct

import numpy as np
import pytest

import baton
from baton import graph, loops, ops, scalar, tensor
from baton.backends.cpu import backend
from baton.base.dtype import ELEMENT_TYPES, float32, float64, int32, int64
from baton.loops import Builder, Kernel, ir
from baton.loops.bounds import guard_accesses
from baton.loops.equality import same_program
from baton.loops.parser import parse
from baton.scalar import Buffer, Op, Var
from fuzz.kernels import random_scheduled_kernel
from fuzz.scripts import random_script


def read_back(kernel, **options):
    parsed = parse(str(kernel), **options)
    assert same_program(kernel, parsed), f"{kernel}\n\n{parsed}"
    return parsed


def results(kernel, arguments):
    arrays = [array.copy() for array in arguments]
    loops.run(kernel, arrays)
    return [array.tobytes() for array in arrays]


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize("seed", range(60))
def test_random_kernels_and_their_schedules(seed):
    original, scheduled, arguments = random_scheduled_kernel(seed)
    read_back(original)
    assert results(read_back(scheduled), arguments) == results(original, arguments)


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize("seed", range(8))
def test_random_scripts_with_their_checks(seed):
    function, _, (x, w, items) = random_script(seed)
    inputs = [tensor.placeholder(x.shape, int64), tensor.placeholder(w.shape)]
    read_back(guard_accesses(tensor.lower([*inputs, *function(*inputs, items)])))


@pytest.mark.parametrize("batch", [2, "batch"])
def test_the_kernels_of_a_small_network(batch, monkeypatch):
    kernels, prepare = [], backend.prepare
    monkeypatch.setattr(
        backend, "prepare", lambda k, *a, **named: prepare(kernels.append(k) or k, *a, **named)
    )
    weights = [graph.constant(np.ones(shape, "float32")) for shape in [(20, 3, 3, 3), (20, 10)]]
    x = graph.Var("x", type=graph.f32[batch, 3, 13, 13])
    features = ops.reduce_mean(ops.relu(ops.conv(x, weights[0])), axes=(2, 3))
    scores = ops.softmax(ops.matmul(features, weights[1]), axis=1)
    baton.compile(graph.Module.of([x], [ops.argmax(scores, axis=1), ops.sort(scores, axis=1)]))
    assert len(kernels) >= 4 and any("vectorize" in str(kernel) for kernel in kernels)
    for kernel in kernels:
        read_back(kernel)


@pytest.mark.parametrize("dtype", ELEMENT_TYPES)
def test_constants_keep_every_bit(dtype):
    odd_nan = struct.unpack("d", struct.pack("Q", 0xFFFC << 48))[0]
    floats = [0.0, -0.0, 0.1, 1 / 3, 1e-7, 5e-324, 1e38, math.inf, -math.inf, math.nan, -math.nan, odd_nan]
    values = floats if dtype.is_float else [0, 1, -1, dtype.lowest, dtype.highest]
    y, b = Buffer("y", [len(values)], dtype), Builder()
    for i, value in enumerate(values):
        b.store(y[i], scalar.const(value, dtype))
    read_back(Kernel("main", (y,), b.finish()))


@pytest.mark.parametrize("op", [op for op in Op if op not in (Op.SELECT, Op.CAST, Op.BITCAST)])
def test_every_primitive(op):
    x = Buffer("x", [3], int32 if op in scalar.meaning.BIT_FUNCTIONS else float64)
    binary = (
        "add sub mul div pow floordiv floormod truncdiv truncmod min max and or xor shl shr lt le eq ne atan2"
        " broadcast"
    )
    count = 3 if op is Op.FMA else 1 + (op.value in binary.split())
    value = scalar.bitcast(scalar.apply(op, *(x[i] for i in range(count))).cast(float32), int32)
    read_back(Kernel("main", (x,), ir.Store(x[0], value.cast(x.dtype))))


def test_a_reducer_of_ones_own_is_spelled_out():
    def best(totals, items):
        return [
            scalar.select(items[0] > totals[0], item, total)
            for total, item in zip(totals, items, strict=True)
        ]

    x = tensor.placeholder([5])
    how = tensor.reducer("sum", best, [scalar.const(-math.inf, float32), scalar.const(-1, int64)])
    y = tensor.compute([], lambda: tensor.reduce_over(how, 5, lambda r: [x[r], r.cast(int64)])[1])
    position = np.zeros((), "int64")
    loops.run(read_back(tensor.lower([x, y])), [np.float32([1, 3, 9, 2, 4]), position])
    assert position == 2


def test_scopes_calls_and_awkward_names():
    n, shift, first, second = Var("for"), Var("min", signed=True), Var("t"), Var("t", float32)
    x, local = Buffer("allocate", [n], float32), Buffer("0 é", [], float32)
    shared = x[0]
    for _ in range(12):
        shared = shared * shared + 1
    body = [
        ir.Let(first, n - 1, ir.Allocate((local,), ir.Store(local[()], shared))),
        ir.Let(second, x[0], ir.Prefetch(x, (shift,))),
        ir.Assert(shift < n, 'a "quoted"\nline'),
        ir.Call.of("log it", [x, shift], [x], print),
    ]
    kernel = Kernel("my.kernel", (x, shift), ir.sequence(body), (n > 0,))
    read_back(kernel, callbacks={"log it": print})
    with pytest.raises(baton.FormatError, match="log it is not defined"):
        parse(str(kernel))


TEXT = """def double(x: f32[n], y: f32[n]):
    for i in range(n):
        y[i] = x[i] * 2.0"""


@pytest.mark.parametrize(
    ("old", "new"), [("2.0", "2.0000002"), ("range", "parallel"), ("= x", "= y"), (" =", " +=")]
)
def test_a_change_makes_another_program(old, new):
    assert str(parse(TEXT)) == TEXT
    assert not same_program(parse(TEXT), parse(TEXT.replace(old, new)))


@pytest.mark.parametrize(
    "wrong", ["z[i]", "x[i, i]", "x[i] +", "sqrt()", "print(1)", "x.shape", "float32('x')"]
)
def test_bad_text_is_refused_with_its_line(wrong):
    with pytest.raises(baton.BatonError, match=r"double\.txt:3"):
        parse(TEXT.replace("x[i] * 2.0", wrong), "double.txt")
