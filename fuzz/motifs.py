"""More steps for `RandomGraph`: one for each pattern that a pass, a rule or a template looks for."""

import math
from functools import partial

import numpy as np

import baton
from baton import graph, ops, scalar, tensor
from baton.base.dtype import float32, int8, int64, uint8, uint32
from baton.base.numerics import truncating_divide
from fuzz.graphs import RandomGraph


@baton.operator(
    reference=lambda x: np.where(np.arange(len(x)), truncating_divide(x, np.array(3, x.dtype)), x)
)
def thirds_but_first(x):
    """With what none of Baton's operators has: an index as a truth, and a float's truncated quotient."""

    def element(i):
        return scalar.select(i.cast("bool"), scalar.apply(scalar.Op.TRUNCDIV, x[i], 3), x[i])

    return tensor.compute(x.shape, element)


class Motifs(RandomGraph):
    def fitted(self, x, shape):
        """The elements of `x`, repeated or cut short to fill `shape`."""
        count = math.prod(map(self.size, x.shape))
        if not count or self.rng.random() < 0.4:
            return self.input(shape)
        positions = np.arange(math.prod(shape)).reshape(shape) % count
        return ops.take(self.flat(x), graph.constant(positions), axis=0)

    def flat(self, x):
        return ops.reshape(x, shape=[math.prod(x.shape)])

    def identity(self, x):
        """Something that changes nothing, or only looks as if it did not."""
        zeros, pick = [0] * x.rank, self.rng.choice
        ends = [n - 1 for n in x.shape]
        return pick(
            [
                lambda: ops.slice_(x, starts=zeros, sizes=x.shape, steps=[1] * x.rank),
                lambda: ops.slice_(x, starts=ends, sizes=x.shape, steps=[-1] * x.rank),
                lambda: ops.pad(x, 0, padding=[(0, 0)] * x.rank),
                lambda: ops.concatenate(x, self.input([0, *x.shape[1:]]), axis=0),
                lambda: ops.where(graph.constant(pick([True, False])), x, self.operand(x.shape)),
                lambda: pick([ops.add, ops.subtract, ops.multiply, ops.divide])(x, pick([0, 1])),
                lambda: ops.cast(x, dtype=x.dtype),
                lambda: ops.reshape(self.flat(x), shape=x.shape),
            ]
        )()

    def transposes(self, x):
        side = self.rng.randint(2, 4)
        return self.transpose(self.transpose(x if x.rank > 2 else self.fitted(x, [side] * 3)))

    def siblings(self, x):
        """Calls that are equal, or differ only in the order of their operands."""
        y, op = self.operand(x.shape), self.rng.choice([ops.subtract, ops.subtract, ops.maximum])
        return ops.add(ops.multiply(op(x, y), 3), op(*self.rng.sample([x, y], 2)))

    def foldable(self, x):
        op = self.rng.choice([ops.subtract, ops.multiply, ops.minimum])
        return ops.add(x, op(self.constant(x.shape[-1:]), self.constant(x.shape[-1:])))

    def tokens(self, x):
        return self.fitted(
            x, [self.rng.randint(1, 2), self.rng.choice([1, 3, 9, 17]), self.rng.choice([4, 8, 18])]
        )

    def linear(self, x, columns):
        y = ops.matmul(x, self.constant([x.shape[-1], columns], x.shape[-1] ** -0.5))
        return ops.add(y, self.constant([columns]))

    def flattened_linear(self, x):
        *rows, depth = (x := self.tokens(x)).shape
        y = self.linear(
            ops.reshape(x, shape=[math.prod(rows), depth]), columns := self.rng.choice([3, 16, 20])
        )
        return ops.relu(ops.reshape(y, shape=[*rows, columns]))

    def scaled(self, x):
        y = self.linear(self.tokens(x), columns := self.rng.choice([3, 17]))
        for op in self.rng.sample([ops.add, ops.subtract, ops.multiply, ops.divide], 3):
            y = op(y, self.constant([columns]))
        return y

    def wide_linear(self, x):
        """Large enough for Winograd's inner product."""
        return self.linear(self.fitted(x, [self.rng.randint(8, 70), self.rng.choice([256, 301])]), 260)

    def attention(self, x):
        batch, length, _ = (x := self.tokens(x)).shape
        heads, depth = self.rng.randint(1, 3), self.rng.choice([2, 5, 16])

        def projected(*axes):
            y = ops.reshape(self.linear(x, heads * depth), shape=[batch, length, heads, depth])
            return ops.transpose(y, axes=axes)

        scores = ops.matmul(projected(0, 2, 1, 3), projected(0, 2, 3, 1))
        scores = ops.add(scores, self.input([length])) if self.rng.random() < 0.5 else scores
        return ops.matmul(ops.softmax(scores, axis=-1), projected(0, 2, 1, 3))

    def image(self, x):
        sides = [self.rng.choice([3, 5, 8, 11, 16, 19]) for _ in range(2)]
        return self.fitted(x, [self.rng.choice([1, 1, 2]), self.rng.choice([16, 32]), *sides])

    def filtered(self, x, filters, side, groups=1, **geometry):
        shape = [filters, x.shape[1] // groups, side, side]
        geometry.setdefault("padding", [(side // 2, side // 2)] * 2)
        return ops.conv(x, self.constant(shape, math.prod(shape[1:]) ** -0.5), groups=groups, **geometry)

    def blocked(self, x):
        """What can be done on a convolution's result without leaving its layout."""
        y = self.filtered(self.image(x), 32, self.rng.choice([1, 3]))
        half = [y.shape[0], 16, *y.shape[2:]]
        y = self.rng.choice(
            [
                lambda: ops.slice_(
                    y, starts=[0, self.rng.choice([0, 16, 16]), 0, 0], sizes=half, steps=[1] * 4
                ),
                lambda: ops.concatenate(y, self.operand(half), axis=1),
                lambda: ops.take(y, graph.constant([2, 0]), axis=self.rng.choice([2, 3])),
                lambda: ops.reduce_max(y, axes=[2, 3], keepdims=True),
                lambda: ops.pad(y, 1, padding=[(0, 0), (0, 0), (1, 0), (0, 2)]),
                lambda: self.pool(y),
                lambda: self.resized(y),
                lambda: self.scale(y, 1),
            ]
        )()
        return self.filtered(y, 16, 1) if self.rng.random() < 0.3 else y

    def resized(self, x):
        sizes = [self.rng.choice([2 * n, 2 * n, n + 3, n // 2 + 1]) for n in x.shape[2:]]
        return ops.resize(x, axes=range(2, x.rank), sizes=sizes, mode=self.rng.choice(["nearest", "linear"]))

    def wide_pool(self, x):
        size = [self.rng.choice([4, 5, 7]), 5]
        return ops.max_pool(self.image(x), size=size, padding=[(n // 2, n // 2) for n in size])

    def regrouped(self, x):
        """Two reshapes that divide by a symbol, in one kernel."""
        n, m = (self.extent(self.rng.randint(1, 9), symbolic=1) for _ in range(2))
        y = ops.reshape(ops.negative(self.input([n, m])), shape=[n * m])
        return ops.reshape(ops.flip(y, axes=[0]), shape=self.rng.choice([[n, m], [m, n]]))

    def counted(self, x):
        """Positions that are computed rather than loaded."""
        axis, dtype = self.axis(x), self.rng.choice([uint8, uint32, int64])
        return x.rank and ops.take(x, ops.iota(extent=x.shape[axis % x.rank], dtype=dtype), axis=axis)

    def users_own(self, x):
        return self.dtype.kind != "bool" and thirds_but_first(self.flat(x))

    def separable(self, x):
        x = self.image(x)
        x = ops.relu(self.filtered(x, self.rng.choice([32, 40]), 1)) if self.rng.random() < 0.5 else x
        return self.filtered(x, x.shape[1], 3, x.shape[1], strides=[self.rng.randint(1, 2)] * 2)

    def quantized(self, x):
        """A product of dequantised bytes, which is quantised again."""

        def dequantized(y, scale):
            kind = self.rng.choice([int8, uint8])
            y, zero = ops.cast(y, dtype=kind), graph.constant(self.rng.choice([0, 5, 127]), kind)
            return ops.multiply(
                ops.subtract(ops.cast(y, dtype=float32), ops.cast(zero, dtype=float32)), scale
            )

        if self.rng.random() < 0.5:
            y, side = self.image(x), self.rng.choice([1, 3])
            shape, op = [20, y.shape[1], side, side], partial(ops.conv, padding=[(1, 0), (0, 1)])
        else:
            y, shape, op = self.fitted(x, [3, 12]), [12, 20], ops.matmul
        y = op(dequantized(y, 0.25), dequantized(self.constant(shape, 50), 2**-6))
        return ops.cast(ops.rint(ops.divide(ops.add(y, 0.5), 4.0)), dtype=x.dtype)

    def padded_window(self, x):
        x = self.fitted(x, [1, 3, 5, 6])
        x = ops.pad(x, self.rng.choice([0, 1]), padding=[(0, 0), (0, 0), (1, 2), (0, 1)])
        return self.rng.choice([self.conv, self.pool])(x)
