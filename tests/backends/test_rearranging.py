"""Transposed tiles and shuffled loads, against NumPy's own indexing."""

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.base.steps import watching
from baton.graph import f16, f32, f64, i8, i64
from baton.graph.samples import draw
from baton.graph.types import symbols_in
from tests.support import assert_same, llvm_ir_of, runnable_targets

RANDOM = np.random.default_rng(0)
TARGETS = runnable_targets()


def check(build, expected, *types, target="cpu", sizes=(5,), is_turned=True):
    params = [graph.Var(f"x{i}", type=t) for i, t in enumerate(types)]
    with watching() as steps:
        model = baton.compile(graph.Module.of(params, build(*params)), target)
    assert any(step.name == "transposing" for step in steps) == is_turned
    for size in sizes:
        inputs = [draw(t, dict.fromkeys(symbols_in(*types), size), RANDOM) for t in types]
        assert_same(model(*inputs), np.asarray(expected(*inputs)))


@pytest.mark.sampled(every=2, per="axes")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("t", "axes"),
    [
        (f32[32, 48], (1, 0)),
        (f32[2, 37, 5, 7], (0, 2, 3, 1)),
        (i8[19, 3, 9], (2, 1, 0)),
        (f64[3, 5, 7, 13], (0, 3, 1, 2)),
        (f16["n", 2, "m"], (1, 2, 0)),
        (i64[300, 130], (1, 0)),
    ],
)
def test_a_transposition_keeps_its_tails(t, axes, target):
    sizes = (0, 1, 16, 35) if symbols_in(t) else (1,)
    check(lambda x: ops.transpose(x, axes=axes), lambda x: x.transpose(axes), t, target=target, sizes=sizes)


def test_only_the_operands_that_lie_the_other_way_are_turned():
    def build(x, y, z):
        return ops.where(ops.transpose(ops.greater(x, z), axes=(1, 0)), y, ops.transpose(z, axes=(1, 0)))

    check(build, lambda x, y, z: np.where((x > z).T, y, z.T), f32[21, 40], f32[40, 21], f32[21, 40])


def test_a_turned_operand_is_not_read_in_its_padding():
    padding = ((2, 3), (1, 20))
    check(
        lambda x: ops.pad(ops.transpose(x, axes=(1, 0)), 0, padding=padding),
        lambda x: np.pad(x.T, padding),
        f32[21, 18],
    )


@pytest.mark.parametrize("channels", [48, 24])
def test_blocks_of_channels_are_made_and_undone_by_tiles(channels):
    block = 16 if channels % 16 == 0 else channels
    blocks = f32[2, channels // block, 5, 7, block]
    check(ops.from_blocks, ops.from_blocks.reference, blocks)
    check(
        lambda x: ops.to_blocks(x, block=block),
        lambda x: ops.to_blocks.reference(x, block=block),
        f32[2, channels, 5, 7],
    )


@pytest.mark.sampled(every=3, per="step")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("t", [f32, i8, f64])
@pytest.mark.parametrize("step", [2, 3, 7, -1, -2])
def test_every_so_many_elements(step, t, target):
    def build(x):
        count = len(range(0, 77, abs(step)))
        taken = ops.slice_(x, starts=[0, 76 * (step < 0)], sizes=[2, count], steps=[1, step])
        return ops.pad(taken, 0, padding=((0, 0), (3, 5)))

    check(build, lambda x: np.pad(x[:, ::step], ((0, 0), (3, 5))), t[2, 77], target=target, is_turned=False)


def test_elements_that_neighbouring_lanes_share():
    def build(x):
        return ops.reshape(ops.broadcast_to(x, shape=(37, 2)), shape=(74,))

    check(build, lambda x: x.repeat(2), f32[37, 1], is_turned=False)


def test_near_elements_are_not_gathered():
    x = graph.Var("x", type=f32["n", 64])
    odd = ops.pad(
        ops.slice_(x, starts=[0, 1], sizes=[x.shape[0], 30], steps=[1, 2]), 0, padding=((0, 0), (1, 1))
    )
    written = llvm_ir_of(graph.Module.of([x], odd))
    assert "llvm.masked.load" in written
    assert "gather" not in written


@pytest.mark.parametrize("channels", [32, 19])
def test_an_image_is_interpolated_on_blocks(channels):
    positions, weights = RANDOM.integers(9, size=(20, 2)), RANDOM.random((20, 2), np.float32)

    def build(x):
        return ops.weighted_take(x, graph.constant(positions), graph.constant(weights), axis=-1)

    check(build, lambda x: (x[..., positions] * weights).sum(-1), f32[2, channels, 3, 9])
