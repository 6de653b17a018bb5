"""Seeded random kernels under random schedules. All data is int32, so every comparison is exact."""

import contextlib
import random

import numpy as np

from baton import scalar, tensor
from baton.base.dtype import int32
from baton.base.errors import ScheduleError
from baton.loops import Builder, Kernel, ir
from baton.loops.schedule import Schedule
from baton.scalar import Buffer, Var

PRIMITIVES = (
    *("split", "fuse", "reorder", "vectorize", "unroll", "parallel"),
    *("inline", "compute_at", "cache_read", "cache_write", "rfactor"),
)


def random_scheduled_kernel(seed):
    """A kernel, the same kernel scheduled, and arrays for their parameters. Copy those before a run."""
    original, schedule, arguments = random_schedule(seed)
    return original, schedule.kernel, arguments


def random_schedule(seed):
    """As `random_scheduled_kernel`, but with the `Schedule`, which has the trace."""
    rng = random.Random(seed)
    kernel = (_written_kernel if seed % 3 == 0 else _tensor_kernel)(rng)
    sizes = {symbol: rng.choice([0, 1, 2, 3, 4, 5, 5, 7]) for symbol in kernel.scalars}
    data = np.random.default_rng(seed)
    arguments = [
        data.integers(-9, 10, [scalar.evaluate(n, sizes) for n in buffer.shape], np.int32)
        for buffer in kernel.buffers
    ]
    schedule = Schedule(kernel)
    for _ in range(rng.randint(3, 12)):
        with contextlib.suppress(ScheduleError):
            _random_step(rng, schedule)
    return kernel, schedule, arguments


def _random_step(rng, s):
    statements = list(ir.walk(s.kernel.body))
    loops = [stmt for stmt in statements if isinstance(stmt, ir.For)]
    stages = list(dict.fromkeys(target.buffer for stmt in statements for target in stmt.writes))
    if not loops:
        return
    stage, loop = rng.choice(stages), rng.choice(loops).var
    own = s.loops(stage, initial=rng.random() < 0.2) or [loop]
    match rng.choice([*PRIMITIVES, "split", "fuse", "reorder", "reorder", "compute_at", "compute_at"]):
        case "split" if rng.random() < 0.7:
            s.split(loop, rng.randint(1, 4))
        case "split":
            s.split(loop, parts=rng.randint(1, 3))
        case "fuse" if len(own) > 1:
            first = rng.randrange(len(own) - 1)
            s.fuse(*own[first : first + rng.randint(2, 3)])
        case "reorder" if len(own) > 1:
            s.reorder(*rng.sample(own, rng.randint(2, len(own))))
        case "compute_at":
            readers = [loop for loop in loops if stage in ir.read(loop)]
            s.compute_at(stage, rng.choice(readers or loops).var)
        case "cache_read":
            writes = [stmt for stmt in statements if any(target.buffer is stage for target in stmt.writes)]
            sources = [thing for thing in ir.free(writes[-1]) if isinstance(thing, Buffer)]
            s.cache_read(rng.choice(sources), [stage])
        case "inline" | "cache_write" as primitive:
            getattr(s, primitive)(stage)
        case "rfactor":
            folds = [loop for loop in loops if any(isinstance(stmt, ir.Accumulate) for stmt in ir.walk(loop))]
            s.rfactor(rng.choice((folds or loops)[-3:]).var, rng.randint(-1, 0))
        case "vectorize" | "unroll" | "parallel" as primitive:
            getattr(s, primitive)(loop)


def _random_extents(rng):
    return [Var(name) if rng.random() < 0.3 else rng.randint(1, 6) for name in "nm"]


def _random_read(rng, source, axes):
    """An element of `source`, or a constant where that is outside it. `axes` gives each loop's extent."""
    indices, tests = [], []
    for extent in source.shape:
        fitting = [axis for axis, length in axes.items() if length == extent]
        if fitting and rng.random() < 0.6:
            i = rng.choice(fitting)
            indices.append(rng.choice([i, i, i, extent - 1 - i]))
            continue
        i, j = (rng.choice(list(axes) or [scalar.as_expr(0)]) for _ in range(2))
        position = rng.choice([i, i, i + j, i - j, 2 * i, i // 2, (i + j) % 3, i * j]) + rng.randint(-1, 1)
        if isinstance(extent, int) and rng.random() < 0.4:
            position = rng.choice(
                [position % extent, scalar.minimum(scalar.maximum(position, 0), extent - 1)]
            )
        else:
            tests.append(scalar.in_range([position], [extent]))
        indices.append(position)
    return scalar.select(scalar.all_of(tests), source[indices], rng.randint(-3, 3))


def _random_value(rng, sources, axes):
    a, b = (_random_read(rng, source, axes) for source in (sources[-1], rng.choice(sources)))
    salt = sum((k + 1) * axis for k, axis in enumerate(axes))
    return rng.choice([a * 3 + b, a * b + 1, a - scalar.cast(salt, int32), scalar.select(a > 0, b, a)])


def _tensor_kernel(rng):
    extents = _random_extents(rng)
    inputs = [tensor.placeholder(extents, int32, "x"), tensor.placeholder([rng.choice(extents)], int32, "w")]
    tensors = list(inputs)
    for name in "abcd"[: rng.randint(1, 4)]:
        shape = rng.choices([*extents, rng.randint(1, 5)], k=rng.choice([0, 1, 1, 2, 2, 2, 3]))
        tensors.append(_random_stage(rng, name, shape, extents, tensors))
    outputs = [stage for stage in tensors[2:-1] if rng.random() < 0.15] + tensors[-1:]
    return tensor.lower([*inputs, *outputs], in_place=rng.random() < 0.75)


def _random_stage(rng, name, shape, extents, sources):
    def element(*point):
        axes = dict(zip(point, shape, strict=True))
        if rng.random() < 0.5:
            return _random_value(rng, sources, axes)
        lengths = rng.choices(
            [*extents, 2, 3, *(i + 1 for i in point[:1])], k=1 + (len(shape) < rng.randint(0, 2))
        )
        total = rng.choice([tensor.sum_over, tensor.sum_over, tensor.max_over])(
            lengths, lambda *r: _random_value(rng, sources, axes | dict(zip(r, lengths, strict=True)))
        )
        return total if rng.random() < 0.8 else total + _random_value(rng, sources, axes)

    return tensor.compute(shape, element, name)


def _written_kernel(rng):
    """Nests whose order matters: recurrences, running totals, scatters, and sources that are overwritten."""
    shape = _random_extents(rng)
    x, y, z = (Buffer(name, shape, int32) for name in "xyz")
    b, sources = Builder(), [x]
    for target in [b.allocate(name, shape, int32) for name in "tu"[: rng.randint(0, 2)]]:
        rng.choice([_assign, _assign, _scan])(rng, b, target, sources)
        if rng.random() < 0.3:
            rng.choice([_recur, _scatter])(rng, b, target, sources)
        sources.append(target)
    for target in rng.choices([y, z], k=rng.randint(1, 2)):
        rng.choice([_assign, _scan, _recur, _recur, _recur, _scatter])(rng, b, target, sources)
    if rng.random() < 0.2:
        _recur(rng, b, x, [y])
    return Kernel("main", (x, y, z), b.finish())


def _assign(rng, b, target, sources):
    with b.grid(target.shape, "ij") as point:
        b.store(target[point], _random_value(rng, sources, dict(zip(point, target.shape, strict=True))))


def _scan(rng, b, target, sources):
    rows, columns = target.shape
    with b.loop(rows) as i:
        running = b.variable("running", scalar.const(1, int32))
        with b.loop(columns, "j") as j:
            b.store(running, running * 2 + _random_value(rng, sources, {i: rows, j: columns}))
            b.store(target[i, j], running)


def _recur(rng, b, target, sources):
    rows, columns = target.shape
    with contextlib.ExitStack() as stack:
        if rng.random() < 0.3:
            stack.enter_context(b.loop(2, "step"))
        i = stack.enter_context(b.loop(rows))
        j = stack.enter_context(b.loop(rng.choice([columns, columns, scalar.minimum(i + 1, columns)]), "j"))
        for _ in range(rng.choice([1, 1, 2])):
            near = [i + rng.randint(-1, 1), j + rng.randint(-1, 1)]
            near = rng.choice([near, near, near, near[::-1]])
            if rng.random() < 0.2:
                near[0] = b.let("row", near[0])
            with b.when(scalar.in_range(near, target.shape)):
                b.store(target[i, j], target[near] * 3 + _random_value(rng, sources, {i: rows, j: columns}))


def _scatter(rng, b, target, sources):
    rows, columns = target.shape
    with b.grid([rows, columns, 3], "ijr") as (i, j, r):
        value = _random_value(rng, sources, {i: rows, j: columns, r: 3})
        loaded = scalar.checked(sources[0][i, j] % scalar.cast(columns, int32), columns, "a column")
        where = [rng.choice([i, i, i // 2, i + 1]), rng.choice([j, j, j + r, scalar.as_expr(0), loaded])]
        with b.when(
            scalar.all_of(k < n for k, n in zip(where, target.shape, strict=True) if k is not loaded)
        ):
            (b.add_to if rng.random() < 0.7 else b.store)(target[where], value)
