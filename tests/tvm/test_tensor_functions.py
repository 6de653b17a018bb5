"""The functions of `relay` itself, by position and by keyword, against NumPy."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from baton import tvm
from baton.tvm import relay
from tests.tvm.calls import Dynamic, case, check, f32, floats, i32, refused, value_of

x, matrix, unit = floats(2, 3, 4), floats(3, 4), floats(5, low=0.1, high=0.9)
row, odd = floats(4), f32([np.nan, np.inf, -2.5, 0.5, 1.5])
a, b = i32([7, -7, 7, -7]), i32([2, 2, -2, 3])
p, q = np.array([True, True, False, False]), np.array([True, False, True, False])
ties, flags = f32([[1, 3, 3, 0], [2, 0, 0, 2]]), x > -1.5
erf = np.vectorize(math.erf)


def numpys(names):
    return {name: getattr(np, name) for name in names.split()}


def changed(array, where, values, combine=None):
    result = array.copy()
    if combine:
        combine.at(result, where, values)
    else:
        result[where] = values
    return result


UNARY = numpys("abs negative sign ceil floor trunc exp log log2 log10 sqrt sin cos tan sinh cosh tanh")
UNARY |= numpys("asin acos atan asinh atanh copy zeros_like ones_like")
UNARY |= {"erf": erf, "fast_erf": erf, "fast_exp": np.exp, "fast_tanh": np.tanh, "rsqrt": lambda v: v**-0.5}
UNARY |= {"sigmoid": lambda v: 1 / (1 + np.exp(-v))}
BINARY = numpys(
    "add subtract multiply divide maximum minimum equal not_equal less less_equal greater greater_equal"
)
ON_INTEGERS = numpys("bitwise_and bitwise_or bitwise_xor floor_divide") | {"floor_mod": np.mod}
ON_INTEGERS |= dict.fromkeys(["mod", "trunc_mod"], np.fmod)
ON_INTEGERS |= dict.fromkeys(["divide", "trunc_divide"], lambda m, n: np.trunc(m / n).astype("int32"))
OTHERS = {"axis": 1, "keepdims": True, "exclude": True}
mean, spread = x.mean((0, 2), keepdims=True), x.var((0, 2), keepdims=True, ddof=1)
spectrum, signal = np.fft.ifft(matrix + 1j * matrix[::-1]), floats(2, 12)
frames = np.fft.rfft(sliding_window_view(signal, 4, 1)[:, ::2] * row).transpose(0, 2, 1) / 2
picks = i32([[2, 0, 1, 1], [0, 1, 1, 2]])
at_picks, updates = (picks, np.arange(4)), floats(2, 4)

CASES = [
    *(case(name, f(unit), data=unit) for name, f in UNARY.items()),
    *(case(name, f(odd), data=odd) for name, f in numpys("isnan isinf isfinite").items()),
    case("acosh", np.arccosh(unit + 1), data=unit + 1),
    case("round", f32([np.nan, np.inf, -3, 1, 2]), data=odd),
    case("logical_not", ~p, data=p),
    case("bitwise_not", ~a, data=a),
    *(case(name, f(x, x[0, 0]), lhs=x, rhs=x[0, 0]) for name, f in BINARY.items()),
    *(case(name, f(a, b), lhs=a, rhs=b) for name, f in ON_INTEGERS.items()),
    *(case(name, f(p, q), lhs=p, rhs=q) for name, f in numpys("logical_and logical_or logical_xor").items()),
    *(case(name, f(a, abs(b)), lhs=a, rhs=abs(b)) for name, f in numpys("left_shift right_shift").items()),
    case("power", unit ** unit[::-1], lhs=unit, rhs=unit[::-1]),
    # Reductions.
    *(case(name, f(x), data=x) for name, f in numpys("sum prod max min mean std").items()),
    *(
        case(name, f(x, (0, 2), keepdims=True), data=x, **OTHERS)
        for name, f in numpys("sum prod max min mean").items()
    ),
    *(
        case(name, f(flags, (0, 2), keepdims=True), data=flags, **OTHERS)
        for name, f in numpys("all any").items()
    ),
    case("variance", spread, data=x, **OTHERS, unbiased=True),
    case("std", spread**0.5, data=x, **OTHERS, unbiased=True),
    case("mean_variance", [mean, spread], data=x, **OTHERS, unbiased=True),
    case("mean_std", [mean, x.std((0, 2), keepdims=True)], data=x, **OTHERS),
    case("argmax", i32([[2], [3]]), data=ties, axis=0, keepdims=True, exclude=True, select_last_index=True),
    case("argmin", i32([3, 2]), data=ties, axis=1, keepdims=False, exclude=False, select_last_index=True),
    case("logsumexp", np.log(np.exp(x).sum(1, keepdims=True)), data=x, axis=1, keepdims=True),
    case("cumsum", f32([0, 7, 0, 7]), data=a, axis=0, dtype="float32", exclusive=True),
    case("cumprod", np.cumprod(matrix), data=matrix, axis=None, dtype=None, exclusive=None),
    case("einsum", x @ matrix.T, data=[x, matrix], equation="bik,jk->bij"),
    # Making and converting.
    case("zeros", np.zeros((2, 3), "int8"), shape=Dynamic((2, 3)), dtype="int8"),
    case("ones", np.ones((2, 3)), shape=Dynamic([2, 3]), dtype="float32"),
    case("full", np.full((2, 3), 2, "int8"), fill_value=f32(2), shape=Dynamic((2, 3)), dtype="int8"),
    case("full", i32([5, 5]), fill_value=i32(5), shape=Dynamic((2,))),
    case("full_like", np.full_like(x, 3), data=x, fill_value=f32(3)),
    case("arange", np.arange(1, 8, 3), start=i32(1), stop=i32(8), step=i32(3), dtype="int32"),
    case("arange", np.arange(3.0), start=relay.const(3.0)),
    case(
        "one_hot",
        f32([[0, 5, 0], [5, 0, 0]]),
        indices=i32([1, 0, 9]),
        on_value=f32(5),
        off_value=f32(0),
        depth=Dynamic(2, "int32"),
        axis=0,
        dtype="float32",
    ),
    case("meshgrid", np.meshgrid(row, unit, indexing="xy"), data=[row, unit], indexing="xy"),
    case("cast", x.astype("int8"), data=x, dtype="int8"),
    case("reinterpret", x.view("int32"), data=x, dtype="int32"),
    case("cast_like", x.astype("int32"), data=x, dtype_like=a),
    case("clip", x.clip(-1, 0.5), a=x, a_min=-1, a_max=0.5),
    case("shape_of", np.array(x.shape, "int16"), data=x, dtype="int16"),
    case("ndarray_size", i32(24), data=x, dtype="int32"),
    case("fixed_point_multiply", i32([4, -3, 4, -3]), data=a, multiplier=1 << 30, shift=0),
    # Shapes.
    case("reshape", x.reshape(2, 12), data=x, newshape=Dynamic((0, -1)), allowzero=False),
    case("reshape", x.reshape(6, 2, 2), data=x, newshape=(-3, -4, 2, -1)),
    case("reshape", x.ravel(), data=x, newshape=-1),
    case("reverse_reshape", x.reshape(6, 4), data=x, newshape=(-1, 0)),
    case(
        "reshape_like",
        x.reshape(2, 4, 3),
        data=x,
        shape_like=floats(5, 4, 3, 7),
        lhs_begin=1,
        lhs_end=3,
        rhs_begin=1,
        rhs_end=3,
    ),
    case("expand_dims", x[:, None, None], data=x, axis=Dynamic(1, "int32"), num_newaxis=2),
    case("squeeze", x[:1, 0], data=x[:1, :1], axis=Dynamic([1])),
    case("squeeze", x[0, 0], data=x[:1, :1]),
    case("transpose", x.transpose(1, 2, 0), data=x, axes=(1, 2, 0)),
    case("concatenate", np.concatenate([x, -x], 1), data=[x, -x], axis=1),
    case("stack", np.stack([a, b], 1), data=relay.Tuple([relay.const(a), relay.const(b)]), axis=1),
    case("split", np.split(x, 2, 2), data=x, indices_or_sections=2, axis=2),
    case("split", np.split(x, [1, 2], 1), data=x, indices_or_sections=[1, 2], axis=1),
    case("tile", np.tile(matrix, (2, 3)), data=matrix, reps=Dynamic((2, 3))),
    case("repeat", x.repeat(2, 1), data=x, repeats=2, axis=1),
    case("reverse", x[:, ::-1], data=x, axis=1),
    case("broadcast_to", np.broadcast_to(row, (3, 4)), data=row, shape=Dynamic((3, 4))),
    case("broadcast_to_like", np.broadcast_to(row, x.shape), data=row, broadcast_type=x),
    case("collapse_sum_to", x.sum((0, 2))[:, None], data=x, shape=(3, 1)),
    case("collapse_sum_to", x.sum((0, 1)), data=x, shape=relay.const([4])),
    case("collapse_sum_like", x.sum(0), data=x, collapse_type=matrix),
    case(
        "layout_transform",
        x.reshape(2, 3, 2, 2).transpose(0, 2, 1, 3),
        data=x,
        src_layout="NWC",
        dst_layout="NCW2c",
    ),
    case(
        "sliding_window",
        sliding_window_view(x, 2, 2)[:, :, ::2],
        data=x,
        axis=2,
        window_shape=[2],
        strides=[2],
    ),
    # Indexing.
    case(
        "strided_slice",
        x[1:, 2:0:-1],
        data=x,
        begin=Dynamic([1, 2]),
        end=Dynamic([2, 0]),
        strides=Dynamic([1, -1]),
    ),
    case("strided_slice", x[1:, :2], data=x, begin=Dynamic([1, 0]), end=Dynamic([2, 2])),
    case("strided_slice", x[1:, :2], data=x, begin=i32([1, 0]), end=[2, 2]),
    case("strided_slice", x[..., 1:3], data=x, begin=[1], end=[2], strides=None, axes=[2], slice_mode="size"),
    case(
        "strided_set",
        changed(matrix, np.s_[::2], updates),
        data=matrix,
        v=updates,
        begin=[0, 0],
        end=[3, 4],
        strides=[2, 1],
    ),
    case(
        "strided_set", changed(matrix, np.s_[1:], updates), data=matrix, v=updates, begin=[1, 0], end=[3, 4]
    ),
    case("slice_like", x[:, :2], data=x, shape_like=floats(1, 2, 1), axes=[1]),
    case("take", x.take(a, 1, mode="wrap"), data=x, indices=a, axis=1, batch_dims=0, mode="wrap"),
    case("take", x.take([7, 0, 7, 0]), data=x, indices=a),
    case("gather", matrix[at_picks], data=matrix, axis=0, indices=picks),
    case("adv_index", matrix[picks[0], picks[1]], inputs=[matrix, picks[0], picks[1]]),
    case("gather_nd", matrix[picks[0], picks[1]], data=matrix, indices=picks, batch_dims=0, index_rank=2),
    case(
        "scatter_nd",
        changed(matrix, tuple(picks), row, np.add),
        data=matrix,
        indices=picks,
        updates=row,
        mode="add",
    ),
    case(
        "scatter_elements",
        changed(matrix, at_picks, updates, np.multiply),
        data=matrix,
        indices=picks,
        updates=updates,
        axis=0,
        reduction="mul",
    ),
    case(
        "scatter",
        changed(matrix, (picks[0], range(4)), row),
        data=matrix,
        indices=picks[:1],
        updates=row[None],
        axis=0,
    ),
    case(
        "scatter_add",
        changed(matrix, at_picks, updates, np.add),
        data=matrix,
        indices=picks,
        updates=updates,
        axis=0,
    ),
    case("where", np.where(p, x, row), condition=p, x=x, y=row),
    case("argwhere", np.argwhere(ties), condition=ties),
    case("trilu", np.tril(matrix, 1), data=matrix, k=1, upper=False),
    case(
        "matrix_set_diag",
        changed(matrix, (range(3), range(1, 4)), row[:3]),
        data=matrix,
        diagonal=row[:3],
        k=1,
        align="LEFT_RIGHT",
    ),
    case(
        "reverse_sequence",
        f32([[3, 1, 3, 0], [0, 0, 2, 2]]),
        data=ties,
        seq_lengths=i32([2, 3]),
        seq_axis=1,
        batch_axis=0,
    ),
    case(
        "sequence_mask",
        f32([[1, 9, 9, 9], [2, 0, 0, 9]]),
        data=ties,
        valid_length=i32([1, 3]),
        mask_value=9,
        axis=1,
    ),
    case(
        "unravel_index", np.array(np.unravel_index([5, 11], (3, 4))), indices=i32([5, 11]), shape=i32([3, 4])
    ),
    case("invert_permutation", i32([1, 2, 0]), data=i32([2, 0, 1])),
    case(
        "segment_sum",
        f32([matrix[0] + matrix[1], 0 * row, matrix[2]]),
        data=matrix,
        segment_ids=i32([0, 0, 2]),
        num_segments=3,
    ),
    # Order.
    case("sort", -np.sort(-x, 1), data=x, axis=1, is_ascend=0),
    case("argsort", np.argsort(-x, 1).astype("int16"), data=x, axis=1, is_ascend=0, dtype="int16"),
    case(
        "topk",
        [np.sort(x, 1)[:, :2], np.argsort(x, 1)[:, :2].astype("int16")],
        data=x,
        k=Dynamic(2, "int32"),
        axis=1,
        ret_type="both",
        is_ascend=True,
        dtype="int16",
    ),
    case("topk", x.max(-1, keepdims=True), data=x, k=1, axis=-1, ret_type="values"),
    case(
        "searchsorted",
        np.array([4, 2, 4, 2], "int16"),
        sorted_sequence=np.sort(a),
        values=a,
        right=True,
        dtype="int16",
    ),
    case(
        "unique",
        [i32([3, 1, 2]), i32([0, 1, 2]), i32([0, 1, 2]), i32([3]), i32([1, 1, 1])],
        data=i32([3, 1, 2]),
        is_sorted=False,
        return_counts=True,
    ),
    # The rest.
    case(
        "stft",
        np.stack([frames.real, frames.imag], -1),
        data=signal,
        n_fft=4,
        hop_length=2,
        win_length=4,
        window=row,
        normalized=True,
        onesided=True,
    ),
    case("dft", [spectrum.real, spectrum.imag], re_data=matrix, im_data=matrix[::-1], inverse=True),
    case("annotation.stop_fusion", x, data=x),
    case("annotation.checkpoint", x, data=x),
    case("annotation.on_device", x, body=x, device=tvm.cpu()),
    case("device_copy", x, data=x, src_device=tvm.cpu(), dst_device="cpu"),
]


@pytest.mark.parametrize(("path", "expected", "arguments"), CASES)
def test_function_agrees_with_numpy(path, expected, arguments):
    check(path, expected, arguments)


def evaluated(expr):
    return value_of(relay.create_executor().evaluate(expr))


def test_random_values_have_their_distributions():
    key = relay.random.threefry_key(seed=3)
    _, uniform = evaluated(relay.random.uniform(key=key, shape=(4000,), dtype="float32", low=2, high=4))
    assert 2 <= uniform.min() < 2.01 and 3.99 < uniform.max() < 4
    _, normal = evaluated(relay.random.normal(key=key, shape=(4000,), dtype="float64", mean=2, scale=3))
    np.testing.assert_allclose([normal.mean(), normal.std()], [2, 3], atol=0.15)
    np.testing.assert_array_equal(evaluated(relay.random.normal(key, (4000,), "float64", 2, 3))[1], normal)
    _, drawn = evaluated(
        relay.random.multinomial(key=key, probs=relay.const([0.2, 0, 0.8]), num_samples=4000)
    )
    np.testing.assert_allclose(np.bincount(drawn) / 4000, [0.2, 0, 0.8], atol=0.03)


def test_split_keys_give_different_bits():
    keys = relay.random.threefry_split(key=relay.random.threefry_key(3))
    draws = [relay.random.threefry_generate(key=relay.TupleGetItem(keys, i), shape=(8,)) for i in (0, 1, 0)]
    left, right, again = (evaluated(draw)[1] for draw in draws)
    assert left.dtype == "uint64" and (left != right).all() and (left == again).all()


v = relay.var("v", shape=(2, 3))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: relay.add(v, 1), TypeError, "relay.const"),
        (lambda: v * 2.0, TypeError, "relay.const"),
        (lambda: relay.add(v), TypeError, "needs 'rhs'"),
        (lambda: relay.exp(v, v), TypeError, "got 2 arguments"),
        (lambda: relay.sum(v, axes=1), TypeError, "did you mean 'axis'"),
        (lambda: relay.sum(v, 1, axis=1), TypeError, "twice"),
        (lambda: relay.repeat(v, v, 0), TypeError, "must be known while compiling"),
        (lambda: relay.matrix_set_diag(v, v, align="UP"), ValueError, "RIGHT_LEFT"),
        (lambda: relay.split(v, v), TypeError, "must be known while compiling"),
        (lambda: relay.reshape(v, [v, 1]), TypeError, "must be known while compiling"),
        (lambda: evaluated(relay.const(1) + relay.const(1.0)), tvm.error.DiagnosticError, "add"),
        (lambda: relay.testing.run_infer_type(relay.sum(v, 5)), tvm.error.DiagnosticError, "sum: "),
    ],
)
def test_a_wrong_call_is_refused(call, kind, message):
    with refused(message, kind):
        call()
