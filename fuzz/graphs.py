"""Seeded random graphs of one dtype, in the patterns that real networks have."""

import contextlib
import functools
import math
import random

import numpy as np

import baton
from baton import graph, ops, scalar
from baton.base.dtype import dtype_of, float64

DTYPES = ["float32"] * 10 + ["float64", "float64", "float16", "bfloat16", "int32", "int32", "int64", "int8"]
_CHANNELS = [1, 2, 3, 4, 5, 8, 12, 16, 16, 17, 24, 32, 32, 40, 48, 64]
_LENGTHS = [1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 100, 130]
_LARGEST = 300_000


class RandomGraph:
    """Each step derives a value from the last one, or from any earlier one. A step may not apply."""

    def __init__(self, seed):
        self.rng, self.data = random.Random(seed), np.random.default_rng(seed)
        self.dtype = dtype_of(self.rng.choice(DTYPES))
        self.sizes, self.inputs = {}, {}
        is_image = self.rng.random() < 0.5
        self.values = [self.input(self.image_shape() if is_image else self.any_shape())]
        steps = [self.elementwise, self.combine, self.combine, self.scale, self.scale, self.concatenate]
        steps += [self.slice, self.pad, self.reduce, self.take, self.transpose, self.reshape, self.normalize]
        steps += [self.conv] * 8 + [self.pool] * 3 if is_image else [self.matmul] * 5 + [self.normalize]
        for _ in range(self.rng.randint(2, 9)):
            x = self.values[-1] if self.rng.random() < 0.8 else self.rng.choice(self.values)
            with contextlib.suppress(baton.ShapeError):
                if (y := self.rng.choice(steps)(x)) and self.keeps(y):
                    self.values.append(y)
        others = [*self.values, self.constant([3])]
        outputs = [self.values[-1], *self.rng.choices(others, k=self.rng.choice([0, 0, 1, 3]))]
        self.module = graph.Module.of(self.inputs, outputs)

    def keeps(self, y):
        return math.prod(max(self.size(n), 1) for n in y.shape) <= _LARGEST

    def size(self, extent):
        return scalar.evaluate(extent, self.sizes)

    def extent(self, n, symbolic=0.2):
        n = 0 if self.rng.random() < 0.02 else n
        if self.rng.random() >= symbolic:
            return n
        self.sizes[symbol := graph.symbol(f"n{len(self.sizes)}")] = n
        return symbol

    def image_shape(self):
        rank = self.rng.choice([1, 2, 2, 2, 3])
        image = [self.extent(self.rng.randint(1, [70, 30, 8][rank - 1]), 0.1) for _ in range(rank)]
        return [self.extent(self.rng.choice([1, 1, 2, 3])), self.rng.choice(_CHANNELS), *image]

    def any_shape(self):
        rank = self.rng.choice([0, 1, 2, 2, 2, 3, 3, 4])
        if rank == 1 and self.rng.random() < 0.5:
            return [self.extent(self.rng.randint(4000, 70_000), 0.5)]
        return [self.extent(self.rng.choice(_LENGTHS if i < 2 else _LENGTHS[:6])) for i in range(rank)][::-1]

    def array(self, shape, spread=1.0):
        shape = list(map(self.size, shape))
        values = self.data.normal(0, spread if self.dtype.is_float else 4, shape)
        return np.asarray(values).astype(self.dtype.numpy)

    def input(self, shape, spread=1.0):
        x = graph.Var(f"x{len(self.inputs)}", type=graph.TensorType(tuple(shape), self.dtype))
        self.inputs[x] = self.array(shape, spread)
        return x

    def constant(self, shape, spread=1.0):
        return graph.constant(self.array(shape, spread))

    def operand(self, shape, spread=1.0):
        """Mostly a constant, where the shape allows one."""
        is_constant = all(isinstance(n, int) for n in shape) and self.rng.random() < 0.75
        return (self.constant if is_constant else self.input)(shape, spread)

    def axis(self, x):
        return self.rng.choice([*range(-x.rank, x.rank), -1, 1])

    def elementwise(self, x):
        choices = [ops.relu, ops.relu, ops.negative, ops.abs_, lambda x: ops.clip(x, -1, 6)]
        choices += [lambda x: ops.where(ops.less(x, 0), ops.add(x, x), x), lambda x: ops.multiply(x, 1)]
        if self.dtype.is_float:
            choices += [ops.sigmoid, ops.tanh, ops.gelu, ops.hard_swish]
            choices += [lambda x: ops.cast(ops.cast(x, dtype=float64), dtype=self.dtype)]
        else:
            choices += [lambda x: ops.floor_mod(x, 7), lambda x: ops.divide(x, -3)]
        return self.rng.choice(choices)(x)

    def combine(self, x):
        """A residual, or a broadcast of an earlier value."""
        same = [y for y in self.values if y.shape == x.shape and y is not x]
        fitting = [
            y
            for y in self.values
            if all(n in (1, m) for n, m in zip(y.shape[::-1], x.shape[::-1], strict=False))
        ]
        pair = [x, self.rng.choice(same if same and self.rng.random() < 0.6 else fitting)]
        return self.rng.choice([ops.add, ops.add, ops.subtract, ops.multiply, ops.maximum])(
            *self.rng.sample(pair, 2)
        )

    def scale(self, x, axis=None):
        if not x.rank:
            return None
        axis = self.axis(x) if axis is None else axis
        for _ in range(self.rng.randint(1, 3)):
            shape = [n if i == axis % x.rank or self.rng.random() < 0.1 else 1 for i, n in enumerate(x.shape)]
            y = self.operand(shape[self.rng.choice([0, 0, 1, 1, x.rank]) :])
            x = self.rng.choice([ops.add, ops.multiply, ops.subtract])(
                *[x, y][:: self.rng.choice([1, 1, -1])]
            )
        return x

    def epilogue(self, x, axis):
        if self.dtype.is_float and self.rng.random() < 0.3:
            scale, bias, mean, variance = (self.operand([x.shape[axis]]) for _ in range(4))
            x = ops.batch_norm(x, scale, bias, mean, ops.abs_(variance), epsilon=0.5, axis=axis)
        for step in (functools.partial(self.scale, axis=axis), self.combine, self.elementwise):
            if self.keeps(x) and self.rng.random() < 0.4:
                self.values.append(x)
                x = step(x)
        return x

    def window(self, x):
        """The size of a window that fits, and its geometry."""
        size, geometry = [], {"strides": [], "padding": [], "dilation": []}
        is_same = self.rng.random() < 0.5
        for extent in x.shape[2:]:
            k, stride, dilation = map(self.rng.choice, ([1, 1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 1, 2]))
            padding = (self.rng.randrange(k), self.rng.randrange(k))
            if is_same or self.size(extent) + sum(padding) <= (k - 1) * dilation:
                stride, dilation, padding = 1, 1, (k // 2, (k - 1) // 2)
            size.append(k)
            for values, value in zip(geometry.values(), (stride, padding, dilation), strict=True):
                values.append(value)
        return size, geometry

    def conv(self, x):
        if x.rank < 3 or not isinstance(channels := x.shape[1], int) or not 0 < channels <= 128:
            return None
        divisors = [n for n in range(1, channels + 1) if channels % n == 0]
        groups = self.rng.choice([1, 1, 1, channels, self.rng.choice(divisors)])
        filters = self.rng.choice([channels, groups * math.ceil(self.rng.choice(_CHANNELS) / groups)])
        size, geometry = self.window(x)
        shape = [filters, channels // groups, *size]
        w = self.operand(shape, math.prod(shape[1:]) ** -0.5)
        return self.epilogue(ops.conv(x, w, groups=groups, **geometry), 1)

    def pool(self, x):
        size, geometry = self.window(x)
        pool = self.rng.choice([ops.max_pool, ops.sum_pool, ops.average_pool])
        return size and pool(x, size=size, **(geometry | {"dilation": None}))

    def matmul(self, x):
        if x.rank < 2 or self.size(x.shape[-1]) > 1000:
            return None
        other = self.extent(self.rng.choice(_LENGTHS), 0.1)
        batch = [self.rng.choice([n, n, 1]) if n != 1 else self.rng.choice([1, 2]) for n in x.shape[:-2]]
        batch = self.rng.choice([[], [], batch, batch, [2, *batch]])
        spread = max(self.size(x.shape[-1]), 1) ** -0.5
        match self.rng.randrange(6):
            case 0:
                y = ops.matmul(self.operand([*batch, other, x.shape[-2]], spread), x)
            case 1:
                y = ops.dense(x, self.operand([other, x.shape[-1]], spread))
            case 2:
                y = ops.matmul(x, ops.transpose(x, axes=[*range(x.rank - 2), -1, -2]))
                y = ops.multiply(y, spread**2) if self.dtype.is_float else y
            case _:
                y = ops.matmul(x, self.operand([*batch, x.shape[-1], other], spread))
        return self.epilogue(y, -1)

    def concatenate(self, x):
        if not x.rank:
            return None
        axis = self.axis(x) % x.rank
        rest = x.shape[:axis], x.shape[axis + 1 :]
        pieces = [
            y for y in self.values if y.rank == x.rank and (y.shape[:axis], y.shape[axis + 1 :]) == rest
        ]
        pieces.append(self.operand([*rest[0], self.extent(self.rng.choice([1, 3, 16])), *rest[1]]))
        pieces = [x, *self.rng.choices(pieces, k=self.rng.randint(0, 3))]
        return ops.concatenate(*self.rng.sample(pieces, len(pieces)), axis=axis)

    def slice(self, x):
        def bounds(n):
            cuts = [(1, None, 1), (None, -1, 1), (None, None, 2), (None, None, -1), (16, 32, 1), (0, 16, 1)]
            cut = self.rng.choice(cuts[: 6 if self.size(n) > 16 else 4])
            cut = cut if self.size(n) > 1 and self.rng.random() < 0.4 else (None, None, 1)
            return *ops.slice_bounds(n, *cut), cut[2]

        starts, sizes, steps = zip(*map(bounds, x.shape), strict=True) if x.rank else ((), (), ())
        return ops.slice_(x, starts=starts, sizes=sizes, steps=steps)

    def pad(self, x):
        first, mode = self.rng.choice([0, 2, 2]), self.rng.choice(["constant"] * 4 + ["edge", "reflect"])
        widths = [2 if i >= first and self.size(n) > 2 else 0 for i, n in enumerate(x.shape)]
        padding = [(self.rng.randint(0, n), self.rng.randint(0, n)) for n in widths]
        return ops.pad(x, self.rng.choice([0, 0, 1]), padding=padding, mode=mode)

    def reduce(self, x):
        some = self.rng.sample(range(x.rank), self.rng.randint(0, x.rank))
        axes = self.rng.choice([some, [-1], [-1], range(2, x.rank)])
        folds = [ops.reduce_mean if self.dtype.is_float else ops.reduce_sum]
        folds += [ops.reduce_max, ops.reduce_min] if all(map(self.size, x.shape)) else []
        y = self.rng.choice(folds)(x, axes=list(axes), keepdims=(keepdims := self.rng.random() < 0.7))
        return ops.subtract(x, y) if keepdims and self.rng.random() < 0.5 else y

    def take(self, x):
        if not x.rank or not self.size(x.shape[axis := self.axis(x) % x.rank]):
            return None
        indices = self.data.integers(0, self.size(x.shape[axis]), self.rng.choice([(), (5,), (19,), (2, 3)]))
        return ops.take(x, graph.constant(indices), axis=axis)

    def transpose(self, x):
        return ops.transpose(x, axes=self.rng.sample(range(x.rank), x.rank))

    def reshape(self, x):
        first, end = sorted(self.rng.randint(0, x.rank) for _ in range(2))
        merged = scalar.volume(x.shape[first:end])
        factor = self.rng.choice([2, 3, 4])
        middle = [merged // factor, factor] if isinstance(merged, int) and merged % factor == 0 else [merged]
        return ops.reshape(x, shape=[*x.shape[:first], *middle, *x.shape[end:]])

    def normalize(self, x):
        if not x.rank:
            return None
        last = x.shape[-1:]
        match self.rng.randrange(4):
            case 0:
                return ops.layer_norm(x, self.operand(last), self.operand(last), axes=[-1], epsilon=0.1)
            case 1:
                return ops.rms_norm(x, self.operand(last), axes=[-1], epsilon=0.1)
        return self.rng.choice([ops.softmax, ops.log_softmax])(x, axis=self.axis(x))
