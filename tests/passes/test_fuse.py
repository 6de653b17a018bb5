import numpy as np
import pytest

import baton
from baton import ops
from baton.compiler.options import Observer
from baton.graph import f32, i64, symbol
from baton.passes.fuse import LARGEST_GROUP, fuse
from tests.passes.graphs import assert_rewrites, function_of, groups, kernels, module_of, var
from tests.support import assert_same

x, w, row = var(f32[8, 8]), var(f32[8, 8], "w"), var(f32[8], "row")
indices = var(i64[8], "indices")


def fused(*results):
    return groups(fuse(function_of(*results)))


def test_a_diamond_is_one_kernel():
    shared = ops.exp(x)
    assert fused(ops.add(ops.tanh(shared), ops.negative(shared))) == ["exp tanh negative add"]


def test_level_0_fuses_nothing():
    assert kernels(ops.tanh(ops.exp(x)), level=0) == ["exp", "tanh"]


def test_a_value_that_is_also_an_output_is_computed_once():
    shared = ops.exp(x)
    assert fused(shared, ops.tanh(shared)) == ["exp", "tanh"]


def test_a_contraction_takes_its_epilogue_and_not_its_operands():
    assert fused(ops.tanh(ops.add(ops.matmul(ops.exp(x), w), row))) == ["exp", "matmul add tanh"]


def test_two_contractions_never_share_a_kernel():
    assert fused(ops.add(ops.matmul(x, w), ops.matmul(w, x))) == ["matmul", "matmul add"]


def test_a_broadcast_operand_is_not_computed_for_each_use():
    assert fused(ops.add(x, ops.exp(row))) == ["exp", "add"]


def test_a_piece_that_is_concatenated_twice_is_computed_once():
    piece = ops.exp(x)
    assert fused(ops.concatenate(piece, piece, axis=0)) == ["exp", "concatenate"]
    pieces = ops.tanh(piece), ops.negative(piece)
    assert fused(ops.concatenate(*pieces, axis=0)) == ["exp", "tanh negative concatenate"]


def test_a_reduction_takes_what_it_folds():
    assert fused(ops.reduce_sum(ops.multiply(x, w), axes=[0])) == ["multiply reduce_sum"]


def test_a_softmax_or_a_norm_is_one_kernel():
    assert len(kernels(ops.softmax(ops.add(x, w), axis=-1))) == 1
    assert len(kernels(ops.layer_norm(x, row, row, axes=[-1], epsilon=1e-5))) == 1


def test_a_reshape_between_kernels_needs_none():
    assert fused(ops.matmul(ops.reshape(ops.matmul(x, w), shape=[4, 16]), var(f32[16, 2]))) == ["matmul"] * 2


def test_a_long_chain_is_cut_into_groups():
    y = x
    for _ in range(LARGEST_GROUP + 2):
        y = ops.sin(y)
    assert [len(group.split()) for group in fused(y)] == [2, LARGEST_GROUP]


def rotated(y):
    return ops.slice_(ops.concatenate(y, y, axis=1), starts=[0, 1], sizes=y.shape, steps=[1, 1])


def shuffled(y):
    return ops.reshape(ops.transpose(ops.reshape(y, shape=[y.shape[0], 2, 4]), axes=[2, 0, 1]), shape=y.shape)


class KernelText(Observer):
    length = 0

    def after_kernel(self, kernel, done, total):
        self.length += len(str(kernel))


@pytest.mark.parametrize(
    "link",
    [
        lambda y: ops.multiply(y, y),
        lambda y: ops.where(ops.less(y, 0), ops.add(y, y), y),
        lambda y: ops.take(y, indices, axis=1),
        rotated,
        shuffled,
    ],
)
def test_a_chain_whose_links_use_their_operand_twice_stays_small(link):
    y = var(f32[symbol("n"), 8])
    for _ in range(40):
        y = link(y)
    module, text = module_of(y), KernelText()
    inputs = [np.linspace(-1, 1, 24, dtype="float32").reshape(3, 8), np.arange(8) * 3 % 8 - 4]
    inputs = inputs[: len(module.main.params)]
    assert_same(baton.compile(module, observer=text)(*inputs), baton.compile(module, "reference")(*inputs))
    assert text.length < 20_000


def test_a_group_takes_as_arguments_what_it_does_not_compute():
    matrix = "Tensor[(8, 8), float32]"
    assert_rewrites(
        fuse,
        f"%x: {matrix}, %w: {matrix}",
        "%e = core.exp(%x); core.subtract(%e, core.matmul(%w, %e))",
        f"""
        %first = fn (%a: {matrix}, Primitive=1) {{ core.exp(%a) }};
        %second = fn (%a: {matrix}, %b: {matrix}, Primitive=1) {{ core.subtract(%b, core.matmul(%a, %b)) }};
        %second(%w, %first(%x))
        """,
    )


def test_the_square_of_a_residual_joins_its_norm_and_not_the_product_before():
    residual = ops.add(ops.matmul(x, w), x)
    squares = ops.reduce_sum(ops.multiply(residual, residual), axes=(1,), keepdims=True)
    assert fused(ops.divide(residual, squares)) == ["matmul add", "multiply reduce_sum divide"]
