"""Products by packed weights of random formats, and random attention, against float64."""

import random

import numpy as np

import baton
from baton import graph, ops
from baton.graph import f32, i64, symbol
from baton.ops.packed_weights import PackedMatrix
from baton.ops.weight_format import Format
from fuzz.targets import runnable_targets

_FLOATS = {"float16": 16, "bfloat16": 16, "float32": 32}
_EXTENTS = [1, 2, 3, 7, 16, 31, 32, 33, 48, 64, 65, 96, 130, 256, 300]
_TOLERANCE = 1e-5
"""Of the sum of the magnitudes of a result's terms."""


def random_matrix(rng, data, rows, columns, like=None):
    """Return a packed matrix, its weights in float64, and the sum of the magnitudes of each one's terms."""
    if like:
        how, dtypes = Format(**vars(like.format) | {"rows": rows}), [x.dtype.numpy for x in like.stored[1:]]
    elif rng.random() < 0.15:
        name = rng.choice([*_FLOATS])
        how, dtypes = Format(rows, columns, _FLOATS[name], encoding=name), []
    else:
        bits, blocks = rng.choice([*range(1, 9), 4, 4, 8]), [16, 32, 32, 32, 64, 128, 256, columns]
        roles = [role for role in ("zero", "scale", "offset") for _ in range(rng.choice([0, 1, 1, 2]))]
        terms = tuple([(role, rng.choice(blocks + [4, 8, 20, 48] * (rng.random() < 0.2))) for role in roles])
        how = Format(rows, columns, bits, terms, rng.choice([0, 1 << bits - 1, rng.randrange(256)]))
        dtypes = [rng.choice(["u1", "i1", "f2", "f4"]) for _ in terms]
    if how.floats:
        codes = data.standard_normal((rows, columns)).astype(how.floats.numpy)
    else:
        codes = data.integers(0, 1 << how.bits, (rows, columns), np.uint8)
    parts, stored = {"zero": how.zero, "scale": 1, "offset": int(how.has("offset"))}, [how.words_of(codes)]
    zeros = how.zero
    for (role, block), dtype in zip(how.terms, dtypes, strict=True):
        low, high = {"u": (0, 16), "i": (-9, 9), "f": (-1, 1)}[np.dtype(dtype).kind]
        stored.append(term := data.uniform(low, high, (rows, -(-columns // block), 1)).astype(dtype))
        spread = term[..., 0].astype(np.float64)[:, np.arange(columns) // block]
        parts[role] = parts[role] + spread if role == "zero" else parts[role] * spread
        zeros = zeros + np.abs(spread) * (role == "zero")
    codes = codes.astype(np.float64)
    weights = (codes - parts["zero"]) * parts["scale"] + parts["offset"]
    sizes = (np.abs(codes) + zeros) * np.abs(parts["scale"]) + np.abs(parts["offset"])
    return PackedMatrix(how, tuple(map(graph.constant, stored))), weights, sizes


def _half_steps(x):
    """Return how far rounding to bytes may move each activation, given the range of its block of 32."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % 32)])
    blocks = padded.reshape(*x.shape[:-1], padded.shape[-1] // 32, 32)
    return np.ptp(blocks, axis=-1).repeat(32, axis=-1)[..., : x.shape[-1]] / 254 / 2


def _require_close(actual, expected, allowed, what):
    assert actual.shape == expected.shape, what
    if (wrong := ~(np.abs(actual - expected) <= allowed)).any():
        at = tuple(map(int, np.argwhere(wrong)[0]))
        raise AssertionError(
            f"{wrong.sum()} of {wrong.shape} differ; {at} is {actual[at]}, not {expected[at]}: {what}"
        )


def _epilogues(bias):
    """Return each as a graph and in NumPy. None magnifies an error."""
    return [
        (lambda y: y, lambda y: y),
        (ops.relu, lambda y: np.maximum(y, 0)),
        (ops.tanh, np.tanh),
        (lambda y: ops.add(y, graph.constant(bias)), lambda y: y + bias),
        (lambda y: ops.transpose(y, axes=range(y.rank)[::-1]), np.transpose),
        (lambda y: ops.reduce_max(y, axes=(y.rank - 1,), keepdims=True), lambda y: y.max(-1, keepdims=True)),
    ]


def _products(rng, data, options):
    """One input times one or more matrices, with rows taken from the first."""
    columns, count = rng.choice([*_EXTENTS, 512, 1000, 2080]), symbol("count")
    leading = rng.choice([[count], [count], [2, count], [1], [rng.choice(_EXTENTS)]])
    x, ids = graph.Var("x", type=f32[*leading, columns]), graph.Var("ids", type=i64[3])
    layers, outputs = [], []
    for _ in range(rng.choice([1, 1, 2, 3])):
        like = layers[0][0] if layers and rng.random() < 0.7 else None
        matrix, weights, sizes = random_matrix(rng, data, rng.choice(_EXTENTS), columns, like)
        in_graph, in_numpy = rng.choice(_epilogues(data.standard_normal(len(weights), np.float32)))
        outputs.append(in_graph(ops.matmul(x, ops.transpose(matrix.dequantized(), axes=(1, 0)))))
        layers.append((matrix, weights, sizes, in_numpy))
    table, table_weights, table_sizes, _ = layers[0]
    module = graph.Module.of([x, ids], [*outputs, ops.take(table.dequantized(), ids, axis=0)])
    model = baton.compile(module, **options)
    for size in (1, rng.choice([0, 2, 3, 5]), rng.choice([9, 40, 131])):
        given = data.standard_normal([n if isinstance(n, int) else size for n in x.shape], np.float32)
        given[..., rng.randrange(columns)] *= rng.choice([0, 1, 1, 300])
        rows = data.integers(-len(table_weights), len(table_weights), 3)
        *results, taken = model(given, rows)
        _require_close(
            taken, table_weights[rows], _TOLERANCE * table_sizes[rows], f"{table.format}, {options}"
        )
        for y, (matrix, weights, sizes, epilogue) in zip(results, layers, strict=True):
            product, bound = given @ weights.T, _TOLERANCE * np.abs(given) @ sizes.T
            if options["precision"] == "int8":
                # A kernel may multiply the offsets by unrounded activations, so the scaled codes count alone.
                bound = bound + 1.01 * _half_steps(given) @ sizes.T
            # Every epilogue is monotonic, so the ends of the product's range give those of the result's.
            low, high = epilogue(product - bound), epilogue(product + bound)
            middle, what = (low + high) / 2, f"{given.shape} by {matrix.format}, {options}"
            _require_close(y, middle, (high - low) / 2 + _TOLERANCE * np.abs(middle) + 1e-30, what)


def _attended(q, k, v, starts, lengths, bias=None, *, scale, softcap, left, right):
    """Return attention with a mask that is spelled out, and the weighted magnitudes of its values."""
    k, v = (x.astype(np.float64).repeat(q.shape[2] // k.shape[1], 1) for x in (k, v))
    scores = q.astype(np.float64).transpose(0, 2, 1, 3) @ k.swapaxes(2, 3) * scale
    scores = (np.tanh(scores / softcap) * softcap if softcap else scores) + (0 if bias is None else bias)
    key = np.arange(k.shape[2])
    ahead = key - (starts[:, None] + np.arange(q.shape[1]))[:, None, :, None]
    seen = (key < lengths[:, None, None, None]) & ((ahead <= right) | (right < 0))
    scores = np.where(seen & ((-ahead <= left) | (left < 0)), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e30))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    return [(weights @ x).transpose(0, 2, 1, 3) for x in (v, np.abs(v))]


def _attention(rng, data, options):
    shared, group = rng.randint(1, 3), rng.choice([1, 1, 2, 3, 7, 8, 20])
    depth, heads = rng.choice([1, 5, 8, 16, 24, 64, 80, 128]), shared * group
    batch, queries, keys = (
        rng.choice([symbol(name), symbol(name), rng.choice(sizes)])
        for name, sizes in (("batch", [1, 2]), ("queries", [1, 3, 33]), ("keys", [1, 17, 200]))
    )
    cache, each = rng.choice(["float32", "float32", "float16", "bfloat16"]), rng.choice([1, batch])
    types = [f32[batch, queries, heads, depth]]
    types += [graph.tensor_type([batch, shared, keys, n], cache) for n in (depth, rng.choice([depth, 3, 40]))]
    types += [i64[each], i64[rng.choice([1, batch])]]
    if rng.random() < 0.3:
        types.append(f32[*(rng.choice([1, n]) for n in (batch, heads, queries)), keys])
    attrs = {"scale": rng.choice([1, 0.3, -1]) / depth**0.5, "softcap": rng.choice([0.0, 0.0, 2.0])}
    attrs |= {"left": rng.choice([-1, -1, 0, 5, 70]), "right": rng.choice([-1, 0, 0, 2, 70])}
    params = [graph.Var(f"x{i}", type=t) for i, t in enumerate(types)]
    model = baton.compile(graph.Module.of(params, ops.attention(*params, **attrs)), **options)
    for count in (1, rng.choice([0, 2, 5]), rng.choice([17, 70, 150])):
        sizes = {"batch": rng.randint(1, 3), "queries": count, "keys": rng.choice([0, 1, 9, 64, 130, 600])}
        shapes = [[n if isinstance(n, int) else sizes[n.name] for n in t.shape] for t in types]
        given = [data.standard_normal(s).astype(t.dtype.numpy) for s, t in zip(shapes, types, strict=True)]
        length = shapes[1][2]
        given[3] = data.choice([0, length - shapes[0][1], length // 2, -3, length + 80], shapes[3])
        given[4] = data.choice([length, length, length // 2, 0, length + 5], shapes[4])
        for bias in given[5:]:
            bias[data.random(bias.shape) < rng.choice([0, 0.3, 0.95])] = -np.inf
        expected, magnitudes = _attended(*given, **attrs)
        # What lies beyond an item's length is the spare room of a cache, and may be anything.
        for item, end in enumerate(np.broadcast_to(given[4], shapes[1][:1])):
            given[1][item, :, end:] = given[2][item, :, end:] = np.nan
        _require_close(model(*given), expected, _TOLERANCE * magnitudes, f"{shapes}, {attrs}, {options}")


def packed(seed, script=False):
    rng, data = random.Random(seed), np.random.default_rng(seed)
    options = {
        "target": rng.choice([*runnable_targets(), "cpu"]),
        "opt_level": rng.choice([0, 1, 2, 3, 3, 3, 3]),
        "precision": rng.choice([None, "int8"]),
        "threads": rng.randint(1, 2),
    }
    (_attention if seed % 3 == 0 else _products)(rng, data, options)
