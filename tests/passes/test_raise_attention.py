"""Spelled-out attention over a KV cache becomes the operator, and gives what ONNX Runtime does."""

import numpy as np
import pytest

import baton
from baton import ops
from baton.frontends.onnx import import_model
from baton.graph import walk
from baton.passes.expand import expand_composites
from baton.passes.raise_attention import raise_attention
from tests.frontends.onnx.models import by_runtime, model_of, random_inputs
from tests.frontends.onnx.test_contrib_attention import STATE, Steps, is_long
from tests.support import assert_same

LOWEST = float(np.finfo("f4").min)


def repeated(x, axis=2):
    """Repeat each of two heads twice, as transformers does along axis 2."""
    return f"""u{x} = Unsqueeze(n{x}, axis{axis}); e{x} = Expand(u{x}, repeats{axis})
    r{x} = Reshape(e{x}, heads)"""


SHARED = f"{repeated('k')}; {repeated('v')}"
PRODUCT = "t = Transpose<perm=[0, 1, 3, 2]>(rk); p = MatMul(q, t)"
PLAIN = f"{PRODUCT}; s = Div(p, root); a = Add(s, bias); w = Softmax(a)"


def decoder(scores, heads=SHARED):
    inputs = """float[b, 4, m, 8] q, float[b, 2, m, 8] k, float[b, 2, m, 8] v, float[b, 2, past, 8] pk,
    float[b, 2, past, 8] pv, float[b, 1, m, total] bias, bool[m, total] seen"""
    body = f"nk = Concat<axis=2>(pk, k); nv = Concat<axis=-2>(pv, v); {heads}; {scores}; y = MatMul(w, rv)"
    shapes = {
        "axis1": [1],
        "axis2": [2],
        "repeats1": [2, 1, 1, 1],
        "repeats2": [2, 1, 1],
        "heads": [0, 4, -1, 8],
    }
    numbers = {"root": 8**0.5, "half": 0.5, "zero": 0.0, "lowest": LOWEST, "low": -5.0}
    return model_of(inputs, body, "y, nk, nv", turned=[0, 4, 8, -1], **shapes, **numbers)


def is_raised(function, state=STATE):
    return any(n.head is ops.attention for n in walk(raise_attention(function, state).body))


@pytest.mark.parametrize(
    "scores",
    [
        PLAIN,
        """t = Transpose<perm=[0, 1, 3, 2]>(rk); hq = Mul(q, half); ht = Mul(half, t); p = MatMul(hq, ht)
        a = Add(p, bias); x = Softmax(a); bad = IsNaN(x); w = Where(bad, zero, x)""",
        f"{PRODUCT}; s = Where(seen, p, lowest); a = Add(s, bias); w = Softmax(a)",
    ],
    ids=["eager", "scaled_dot_product_attention", "GPT-2"],
)
def test_session_reads_the_cache_where_it_lies(scores):
    model = decoder(scores)
    session = baton.compile(model, state=STATE, observer=(steps := Steps())).session()
    steps.assert_caches_are_not_copied(2, is_long)
    past = dict.fromkeys(STATE, np.zeros((2, 2, 0, 8), "f4"))
    for m, total in [(20, 20), (1, 21), (3, 24)]:
        inputs = random_inputs(model, b=2, m=m, past=0, total=total)
        inputs = {name: x for name, x in inputs.items() if name not in STATE}
        inputs["bias"][1, 0, 0] = -np.inf  # This query gives NaN, unless the model replaces that.
        y, past["pk"], past["pv"] = by_runtime(model, inputs | past)
        assert_same(session.run(inputs)["y"], y)


def test_expanded_softmax_is_found_too_but_only_over_state():
    main = import_model(decoder(PLAIN)).main
    assert is_raised(expand_composites(main))
    assert not is_raised(main, {"pk": "nk"})


@pytest.mark.parametrize(
    "model",
    [
        decoder(PLAIN, f"{repeated('k', 1)}; {repeated('v', 1)}"),
        decoder(f"{PRODUCT}; w = Softmax<axis=2>(p)"),
        decoder(f"{PRODUCT}; s = Where(seen, p, low); w = Softmax(s)"),
        decoder(f"{PRODUCT}; a = Add(p, bias); s = Mul(a, half); w = Softmax(s)"),
        decoder(f"{PRODUCT}; s = Div(half, p); w = Softmax(s)"),
        decoder("t = Reshape(rk, turned); p = MatMul(q, t); w = Softmax(p)"),
    ],
    ids=["heads in turn", "over queries", "a mild fill", "a scaled bias", "an inverse", "no transpose"],
)
def test_what_only_looks_like_attention_is_left_alone(model):
    assert not is_raised(import_model(model).main)
