import pytest

import baton
from baton import graph, ops
from baton.graph import f32
from baton.passes.propagate_layout import propagate_layout
from tests.passes.graphs import assert_rewrites, kernels, module_of, var, weights
from tests.support import assert_same

image = var(f32[2, 16, 6, 6])


def conv(x):
    return ops.conv(x, weights(16, x.shape[1], 1, 1))


def conversions(y, level=3):
    return [op for kernel in kernels(y, level=level) for op in kernel.split() if op.endswith("_blocks")]


@pytest.mark.parametrize(
    "between",
    [
        ops.relu,
        lambda y: ops.add(y, conv(y)),
        lambda y: ops.multiply(y, ops.sigmoid(conv(ops.reduce_mean(y, axes=[2, 3], keepdims=True)))),
        lambda y: ops.max_pool(y, size=[2, 2], strides=[2, 2]),
        lambda y: ops.average_pool(y, size=[3, 3], padding=[(1, 1), (1, 1)]),
        lambda y: ops.conv(y, weights(16, 1, 3, 3), groups=16),
        lambda y: ops.pad(y, 0, padding=[(0, 0), (0, 0), (1, 1), (2, 0)], mode="reflect"),
        lambda y: ops.concatenate(y, ops.relu(y), axis=1),
        lambda y: ops.slice_(y, starts=[0, 8, 1, 0], sizes=[2, 8, 3, 6], steps=[1, 1, 2, 1]),
        lambda y: ops.take(y, graph.constant([0, 0, 5, -1]), axis=3),
    ],
)
def test_a_chain_converts_once_at_each_end(between):
    y = conv(between(conv(image)))
    assert conversions(y) == ["to_blocks", "from_blocks"]
    given = weights(*image.shape).value - 1
    assert_same(baton.compile(module_of(y))(given), baton.compile(module_of(y), "reference")(given))


def test_below_level_3_each_convolution_converts():
    assert conversions(conv(ops.relu(conv(image))), level=2) == ["to_blocks", "from_blocks"] * 2


def test_a_slice_through_a_block_leaves_the_layout():
    cut = ops.slice_(conv(image), starts=[0, 4, 0, 0], sizes=[2, 8, 6, 6], steps=[1, 1, 1, 1])
    assert conversions(conv(cut)) == ["to_blocks", "from_blocks"] * 2


@pytest.mark.parametrize(("block", "size"), [(0, 0), ("b", 0), ("b", 3)])
def test_a_programs_own_blocks_may_be_empty_or_symbolic(block, size):
    y = ops.from_blocks(x := graph.Var("x", type=f32[2, 2, 3, block]))
    second = ops.slice_(y, starts=[1, 0, 0], sizes=[1, *y.shape[1:]], steps=[1, 1, 1])
    module = graph.Module.of([x], [ops.add(y, ops.exp(y)), ops.concatenate(y, y, axis=1), second])
    given = weights(2, 2, 3, 3).value[..., :size]
    assert_same(baton.compile(module)(given), baton.compile(module, "reference")(given))


BLOCKS = "%b: Tensor[(1, 2, 4, 4, 8), float32], %c: Tensor[(1, 1, 4, 4, 8), float32]"
PROPAGATED = {
    "conversions cancel": ("core.to_blocks(core.from_blocks(%b), block=8)", "%b"),
    "a pool carries the block along": (
        "core.max_pool(core.tanh(core.from_blocks(%b)), size=[2, 3], strides=[2, 1])",
        "core.from_blocks(core.max_pool(core.tanh(%b), size=[2, 3], strides=[2, 1]))",
    ),
    "channels are joined in whole blocks": (
        "core.concatenate(core.from_blocks(%c), core.from_blocks(%b), axis=1)",
        "core.from_blocks(core.concatenate(%c, %b, axis=1))",
    ),
    "a slice counts in blocks": (
        "core.slice(core.from_blocks(%b), starts=[0, 8, 1, 0], sizes=[1, 8, 2, 4], steps=[1, 1, 2, 1])",
        """
        %cut = core.slice(%b, starts=[0, 1, 1, 0, 0], sizes=[1, 1, 2, 4, 8], steps=[1, 1, 2, 1, 1]);
        core.from_blocks(%cut)
        """,
    ),
}


@pytest.mark.parametrize(("before", "after"), PROPAGATED.values(), ids=PROPAGATED)
def test_a_conversion_moves_down_the_graph(before, after):
    assert_rewrites(propagate_layout, BLOCKS, before, after)
