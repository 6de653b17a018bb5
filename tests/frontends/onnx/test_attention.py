"""Attention and rotary embeddings, against ONNX's reference evaluator."""

import numpy as np
import pytest

import baton
from baton import FormatError, ShapeError
from tests.frontends.onnx.models import (
    assert_agrees,
    assert_agrees_at,
    at_every_level,
    by_reference,
    model_of,
    random_inputs,
    run,
)
from tests.support import assert_same

HEADS = "float[b, 4, m, 6] q, float[b, 2, n, 6] k, float[b, 2, n, 5] v"


@at_every_level
def test_one_compile_serves_a_prompt_and_every_later_token(level):
    inputs = """float[b, m, 24] q, float[b, m, 12] k, float[b, m, 10] v, bool[b, 1, m, total] mask,
    float[b, 2, past, 6] pk, float[b, 2, past, 5] pv"""
    body = "y, nk, nv = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(q, k, v, mask, pk, pv)"
    model = model_of(inputs, body, "y, nk, nv", 24)
    feeds = [
        random_inputs(model, b=2, m=m, past=past, total=m + past) for m, past in [(5, 0), (1, 5), (3, 6)]
    ]
    assert_agrees_at(level, model, *feeds, oracle=by_reference)
    assert len(baton.compile(model).program.segments) == 1


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("mode", range(4))
def test_each_stage_of_the_scores_can_be_an_output(mode):
    cap = 2.0 if mode else 0.0  # The evaluator caps mode 0 too, which the specification calls raw.
    body = f'y, "", "", s = Attention<softcap={cap}, scale=0.3, qk_matmul_output_mode={mode}>(q, k, v, mask)'
    assert_agrees(model_of(f"{HEADS}, float[m, n] mask", body, "y, s", 23), by_reference, b=2, m=3, n=4)


@pytest.mark.parametrize(
    "attrs", ["is_causal=1", "left_window_size=1, right_window_size=2", "softmax_precision=11"]
)
def test_lengths_windows_and_short_masks(attrs):
    body = f'y = Attention<{attrs}>(q, k, v, mask, "", "", lengths)'
    model = model_of(f"{HEADS}, float[m, 6] mask, int64[b] lengths", body, opset=25)
    inputs = random_inputs(model, b=3, m=3, n=7) | {"lengths": np.array([6, 1, 4])}
    assert_same(run(model, inputs), by_reference(model, inputs))


def test_query_that_sees_nothing_gives_zeros():
    model = model_of("float[1, 1, 2, 1] x, bool[2, 2] mask", "y = Attention(x, x, x, mask)", opset=23)
    inputs = {"x": np.float32([[[[3], [4]]]]), "mask": np.array([[False, False], [True, False]])}
    assert_same(run(model, inputs), [np.float32([[[[0], [3]]]])])


@pytest.mark.parametrize(
    ("x", "attrs", "half"),
    [
        ("float[b, 3, m, 8]", "interleaved=0", 4),
        ("float[b, 3, m, 8]", "interleaved=1, rotary_embedding_dim=6", 3),
        ("float[b, m, 16]", "num_heads=2, rotary_embedding_dim=4", 2),
    ],
)
def test_rotary_embedding(x, attrs, half):
    inputs = f"{x} x, float[9, {half}] c, float[9, {half}] s, int64[b, m] ids"
    model = model_of(inputs, f"y = RotaryEmbedding<{attrs}>(x, c, s, ids)", opset=23)
    assert_agrees(model, by_reference, b=2, m=5)


@pytest.mark.parametrize(
    ("inputs", "call", "kind", "message"),
    [
        ("float[1, 2, 8] q", "Attention(q, q, q)", FormatError, "q_num_heads must be given"),
        ("float[1, 3, 2, 4] q, float[1, 2, 2, 4] k", "Attention(q, k, k)", ShapeError, "3 query heads"),
        ("float[1, 3, 2, 4] q", 'Attention(q, q, q, "", q)', FormatError, "given together"),
        (
            "float[1, 1, 2, 4] q, float[1, 2, 3] c",
            "RotaryEmbedding(q, c, c)",
            ShapeError,
            "cos_cache has shape",
        ),
    ],
)
def test_bad_node_is_explained(inputs, call, kind, message):
    with pytest.raises(kind, match=message):
        baton.compile(model_of(inputs, f"y = {call}", opset=23))
