"""A small language model with packed weights and a KV cache, on the GPU, against NumPy in float64."""

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.base.dtype import int64
from baton.ops.creation import extent_as_value
from baton.runtime.model import native_of
from tests.backends.test_packed_weights import dense, random_matrix

WIDTH, HEADS, KEY_HEADS, DEPTH, HIDDEN, VOCABULARY, LAYERS = 64, 4, 2, 16, 96, 50, 2
IDS = np.random.default_rng(0).integers(0, VOCABULARY, 70)
ANGLES = np.arange(len(IDS))[:, None, None] * 100.0 ** -np.linspace(0, 1, DEPTH // 2)
GAINS = np.random.default_rng(1).uniform(0.02, 0.05, (2 * LAYERS + 1, WIDTH)).astype("f")
STATE = {f"past_{kind}{i}": f"{kind}{i}" for i in range(LAYERS) for kind in "kv"}

_MATRICES = {
    "q": ("q4_0", HEADS * DEPTH, WIDTH),
    "k": ("q4_0", KEY_HEADS * DEPTH, WIDTH),
    "v": ("q4_0", KEY_HEADS * DEPTH, WIDTH),
    "out": ("q5_1", WIDTH, HEADS * DEPTH),
    "gate": ("q3", HIDDEN, WIDTH),
    "up": ("q3", HIDDEN, WIDTH),
    "down": ("q3", WIDTH, HIDDEN),
}
EMBEDDING = random_matrix("q4_0", VOCABULARY, WIDTH)
BLOCKS = [
    {name: random_matrix(*how, seed=10 * i + j + 1) for j, (name, how) in enumerate(_MATRICES.items())}
    for i in range(LAYERS)
]


def by_numpy(ids):
    def norm(x, gain):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain

    def rotated(x):
        transposed = (x[..., : DEPTH // 2] + 1j * x[..., DEPTH // 2 :]) * np.exp(1j * ANGLES[: len(ids)])
        return np.concatenate([transposed.real, transposed.imag], -1)

    x = EMBEDDING[1][ids]
    for i, block in enumerate(BLOCKS):
        w = {name: weights.T for name, (_, weights) in block.items()}
        q, k, v = ((norm(x, GAINS[2 * i]) @ w[name]).reshape(len(ids), -1, DEPTH) for name in "qkv")
        k, v = (y.repeat(HEADS // KEY_HEADS, 1) for y in (rotated(k), v))
        weights = np.tril(np.exp(np.einsum("thd,shd->hts", rotated(q), k) / DEPTH**0.5))
        mixed = np.einsum("hts,shd->thd", weights / weights.sum(-1, keepdims=True), v)
        x = x + mixed.reshape(len(ids), -1) @ w["out"]
        gate, up = (norm(x, GAINS[2 * i + 1]) @ w[name] for name in ("gate", "up"))
        x = x + gate / (1 + np.exp(-gate)) * up @ w["down"]
    return norm(x, GAINS[-1]) @ EMBEDDING[1].T


def decoder():
    new, past = graph.symbol("new"), graph.symbol("past")
    ids = graph.Var("ids", type=graph.i64[1, new])
    pasts = {name: graph.Var(name, type=graph.f32[1, KEY_HEADS, past, DEPTH]) for name in STATE}
    start, length = (ops.reshape(extent_as_value(n, int64), shape=(1,)) for n in (past, past + new))
    cos, sin = (
        ops.slice_(
            graph.constant(f(ANGLES), "float32"),
            starts=(past, 0, 0),
            sizes=(new, 1, DEPTH // 2),
            steps=(1,) * 3,
        )
        for f in (np.cos, np.sin)
    )

    def norm(x, gain):
        mean = ops.divide(ops.reduce_sum(ops.multiply(x, x), axes=(-1,), keepdims=True), float(WIDTH))
        return ops.multiply(ops.divide(x, ops.sqrt(ops.add(mean, 1e-6))), graph.constant(gain))

    def rotated(x):
        a, b = (
            ops.slice_(x, starts=(0, 0, 0, n), sizes=(*x.shape[:3], DEPTH // 2), steps=(1,) * 4)
            for n in (0, DEPTH // 2)
        )
        real = ops.subtract(ops.multiply(a, cos), ops.multiply(b, sin))
        return ops.concatenate(real, ops.add(ops.multiply(a, sin), ops.multiply(b, cos)), axis=3)

    def heads(x):
        return ops.reshape(x, shape=(1, new, x.shape[2] // DEPTH, DEPTH))

    x, presents = ops.take(EMBEDDING[0].dequantized(), ids, axis=0), {}
    for i, block in enumerate(BLOCKS):
        w, normed = {name: matrix for name, (matrix, _) in block.items()}, norm(x, GAINS[2 * i])
        q, k, v = (heads(dense(normed, w[name])) for name in "qkv")
        for name, y in ((f"k{i}", rotated(k)), (f"v{i}", v)):
            presents[name] = ops.concatenate(
                pasts[f"past_{name}"], ops.transpose(y, axes=(0, 2, 1, 3)), axis=2
            )
        k, v = presents[f"k{i}"], presents[f"v{i}"]
        mixed = ops.attention(rotated(q), k, v, start, length, scale=DEPTH**-0.5, right=0)
        x = ops.add(x, dense(ops.reshape(mixed, shape=(1, new, HEADS * DEPTH)), w["out"]))
        normed = norm(x, GAINS[2 * i + 1])
        gate, up = dense(normed, w["gate"]), dense(normed, w["up"])
        x = ops.add(x, dense(ops.multiply(ops.multiply(gate, ops.sigmoid(gate)), up), w["down"]))
    return graph.Module.of(
        [ids, *pasts.values()], {"logits": dense(norm(x, GAINS[-1]), EMBEDDING[0]), **presents}
    )


@pytest.mark.parametrize(
    ("precision", "tolerance"), [(None, 1e-5), pytest.param("int8", 1e-2, marks=pytest.mark.exhaustive)]
)
def test_a_prompt_and_then_each_token(precision, tolerance, gpu):
    model, expected = baton.compile(decoder(), "cuda", state=STATE, precision=precision), by_numpy(IDS)
    assert len(native_of(model).program.segments[0].aliases) == len(STATE)
    session = model.session()

    def assert_right(start, end):
        logits = session.run({"ids": IDS[None, start:end]})["logits"][0]
        np.testing.assert_allclose(
            logits, expected[start:end], atol=tolerance * np.abs(expected).max(), rtol=0
        )

    assert_right(0, 62)
    with pytest.raises(baton.BoundsError, match=str(VOCABULARY)):
        session.run({"ids": [[VOCABULARY]]})
    for position in range(62, 66):  # The cache outgrows its first room on the way.
        assert_right(position, position + 1)
    session.truncate(0)
    for position in range(3):
        assert_right(position, position + 1)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(("architecture", "precision"), [(75, None), (90, "int8")])
def test_nvrtc_compiles_the_decoder(architecture, precision):
    model = baton.compile(decoder(), f"cuda -arch=sm_{architecture}", state=STATE, precision=precision)
    code = native_of(model).program.device
    assert code.cubins.startswith(b"\x7fELF")
    assert all(name.encode() in code.cubins for module in code.modules for name in module)
