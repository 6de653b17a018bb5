import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.graph import f16, f32, i32
from baton.passes.fold_constants import LARGEST_GROWTH, fold_constants
from baton.passes.fold_scales import fold_scales
from tests.passes.graphs import assert_rewrites, calls, function_of, kernels, module_of, var, weights
from tests.support import assert_same

x, image = var(f32[2, 3]), var(f32[1, 8, 5, 5])


def test_constants_are_folded_from_level_2():
    y = ops.add(x, ops.sqrt(graph.constant([1, 4, 9], "float32")))
    assert fold_constants(function_of(y)).body.args[1].value.tolist() == [1, 2, 3]
    assert (kernels(y, level=1), kernels(y, level=2)) == (["sqrt", "add"], ["add"])


@pytest.mark.parametrize(("size", "left"), [(LARGEST_GROWTH, ""), (2 * LARGEST_GROWTH, "broadcast_to")])
def test_a_constant_that_would_be_large_is_left_to_be_computed(size, left):
    assert calls(fold_constants(function_of(ops.broadcast_to(weights(1), shape=[size // 4])))) == left


@pytest.mark.parametrize("level", [0, 3])
def test_a_constant_index_that_is_out_of_range_fails_when_it_runs(level):
    model = baton.compile(module_of(ops.take(weights(3), graph.constant([5]), axis=0)), opt_level=level)
    with pytest.raises(baton.InputError, match="5"):
        model()


def test_batch_norm_leaves_one_bias():
    convolved = ops.add(ops.conv(image, weights(8, 8, 3, 3)), weights(8, 1, 1))
    y = ops.relu(ops.batch_norm(convolved, *[weights(8)] * 4, epsilon=1e-5))
    assert kernels(y) == ["to_blocks", "blocked_conv add maximum", "from_blocks"]
    given = weights(1, 8, 5, 5).value
    assert_same(baton.compile(module_of(y))(given), baton.compile(module_of(y), "reference")(given))


def test_a_scale_moves_into_the_weights():
    w, scale = weights(3, 4), weights(4)
    folded = fold_scales(function_of(ops.multiply(scale, ops.matmul(x, w))))
    assert calls(folded) == "matmul"
    assert_same(folded.body.args[1].value, w.value * scale.value)


@pytest.mark.parametrize(
    "scale",
    [
        pytest.param([[2], [3]], id="by row"),
        pytest.param(0, id="zero"),
        pytest.param(np.inf, id="infinite"),
        pytest.param(3e38, id="the weights would overflow"),
        pytest.param(-2, id="a zero sum would lose its sign"),
    ],
)
def test_a_scale_that_would_change_the_answer_stays(scale):
    y = ops.multiply(ops.matmul(x, weights(3, 4)), graph.constant(scale, "float32"))
    assert calls(fold_scales(function_of(y))) == "matmul multiply"


def test_narrow_or_shared_products_keep_their_scale():
    narrow = ops.matmul(var(f16[2, 3]), weights(3, 4, dtype="float16"))
    assert calls(fold_scales(function_of(ops.multiply(narrow, 3)))) == "matmul multiply"
    shared = ops.matmul(x, weights(3, 4))
    assert calls(fold_scales(function_of(shared, ops.multiply(shared, 3)))) == "matmul multiply"


@pytest.mark.parametrize("options", [*({"opt_level": level} for level in range(4)), {"target": "reference"}])
def test_a_zero_divisor_draws_one_located_warning(options):
    y = ops.divide(var(i32[2]), ops.subtract(graph.constant([3, 5], "int32"), 3))
    with pytest.warns(baton.BatonWarning, match="division by zero") as caught:
        assert baton.compile(module_of(y), **options)([7, 7]).tolist() == [0, 3]
    assert [warning.filename for warning in caught] == [__file__]


def test_folding_keeps_the_order_of_operands_and_stops_at_an_input():
    assert_rewrites(
        fold_constants,
        "%x: Tensor[(3), float32]",
        "core.divide(core.subtract(10f, core.sqrt($squares)), core.add(%x, core.negative(2f)))",
        "core.divide($differences, core.add(%x, -2f))",
        squares=np.float32([1, 4, 9]),
        differences=np.float32([9, 8, 7]),
    )


def test_scales_and_shifts_become_weights_and_one_bias():
    w = weights(2, 3, 1).value
    shift, scale = np.float32([[[1], [3]], [[2], [0.5]]])
    assert_rewrites(
        fold_scales,
        "%x: Tensor[(1, 3, 4), float32]",
        "core.add(core.multiply($scale, core.subtract(core.conv(%x, $w, strides=[2]), $shift)), 5f)",
        "core.add(core.conv(%x, $scaled, strides=[2]), $bias)",
        w=w,
        shift=shift,
        scale=scale,
        scaled=w * scale[:, None],
        bias=5 - shift * scale,
    )
