"""GroupQueryAttention and MultiHeadAttention, and caches that a session updates in place."""

import numpy as np
import pytest

import baton
from baton import FormatError, InputError, ShapeError, UnsupportedError, ops
from baton.backends.fused import group_of, steps_of
from baton.backends.groups import IN_PLACE
from baton.compiler.options import Observer
from baton.graph import items, walk
from benchmarks import nbits_files
from tests.frontends.onnx.models import assert_agrees, by_reference, by_runtime, model_of, random_inputs, run
from tests.support import assert_same

STATE = {"pk": "nk", "pv": "nv"}
ANGLES = np.outer(np.arange(32), 10.0 ** -np.linspace(0, 2, 8))


class Steps(Observer):
    def after_pass(self, name, function):
        if name == "update_in_place":
            self.groups = [group_of(step) for step in steps_of(function)]

    def assert_caches_are_not_copied(self, caches, shape_of_a_cache):
        """Only a step in place may give a tensor that is as large as a cache."""
        writers = [x for x in self.groups for y in items(x.body) if shape_of_a_cache(y.shape)]
        assert [IN_PLACE in x.attrs for x in writers] == [True] * caches
        assert any(n.head is ops.attention for x in self.groups for n in walk(x.body))


def is_long(shape):
    return any(n == 12 or "past" in str(n) or "total" in str(n) for n in shape[2:3])


def grouped(attrs="", past="past", is_packed=False, more="", after="", dtype="float", depth=16):
    """Four query heads share two others."""
    qkv = [("q", 8)] if is_packed else [("q", 4), ("k", 2), ("v", 2)]
    inputs = [f"{dtype}[b, m, {heads * depth}] {name}" for name, heads in qkv]
    inputs += [f"{dtype}[b, 2, {past}, {depth}] {name}" for name in STATE] + [
        "int32[b] last, int32 total" + more
    ]
    operands = ('q, "", ""' if is_packed else "q, k, v") + f", pk, pv, last, total{after}"
    body = f"y, nk, nv = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2{attrs}>({operands})"
    tables = {f.__name__: f(ANGLES).astype("f4" if dtype == "float" else "f2") for f in (np.cos, np.sin)}
    return model_of(", ".join(inputs), body, "y, nk, nv", **tables)


def call(model, lengths, m, past, total=None):
    total = total or max(lengths)
    inputs = random_inputs(model, b=len(lengths), m=m, past=past, t=total)
    return inputs | {"last": np.int32(lengths) - 1, "total": np.array(total, "i4")}


def in_use(outputs, lengths):
    """What lies in a cache beyond an item's length is not specified."""
    y, *caches = outputs
    return [y, *(x[item, :, :length] for x in caches for item, length in enumerate(lengths))]


@pytest.mark.parametrize(
    "form",
    [
        {"attrs": ", do_rotary=1", "is_packed": True, "after": ", cos, sin"},
        {"attrs": ", do_rotary=1, rotary_interleaved=1, scale=0.1", "after": ", cos, sin", "depth": 32},
        {"attrs": ", local_window_size=3, softcap=2.0"},
        {"attrs": ", causal=0", "more": ", float[b, 1, m, t] bias", "after": ', "", "", "", bias'},
    ],
    ids=["packed", "partly rotary", "window", "bias"],
)
def test_group_query_attention_agrees_with_onnx_runtime(form):
    compiled = baton.compile(model := grouped(**form))
    # A prompt, a token, a later chunk, tokens of unequal positions, and those in a buffer with spare room.
    for lengths, m, past in [([5, 5], 5, 0), ([6], 1, 5), ([9], 3, 6), ([7, 3], 1, 6), ([4, 7], 1, 12)]:
        inputs = call(model, lengths, m, past)
        ours, theirs = list(compiled.run(inputs).values()), by_runtime(model, inputs)
        assert ours[1].shape == theirs[1].shape
        assert_same(in_use(ours, lengths), in_use(theirs, lengths))


def test_padded_prompt_without_a_past_and_with_position_ids():
    inputs = "float[2, 4, 64] q, int32[2] last, int64[2, 4] ids, float[9, 8] c, float[9, 8] s"
    node = "GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1>"
    node += '(q, "", "", "", "", last, total, c, s, ids)'
    model = model_of(inputs, f"y, nk, nv = com.microsoft.{node}", "y, nk, nv", total=np.int32(4))
    inputs = random_inputs(model) | {"last": np.int32([3, 1]), "ids": np.tile(np.arange(2, 6), (2, 1))}
    assert_same(in_use(run(model, inputs), [4, 2]), in_use(by_runtime(model, inputs), [4, 2]))


def causal_attention_in_float64(q, k, v, window):
    """Of [length, heads * 16] each, with rotary embeddings."""
    q, k, v = (x.astype("f8").reshape(len(x), -1, 16) for x in (q, k, v))
    turns = np.exp(1j * ANGLES[: len(q), None])
    q, k = ((x[..., :8] + 1j * x[..., 8:]) * turns for x in (q, k))
    scores = np.einsum("qhd,khd->hqk", q, k.conj().repeat(2, axis=1)).real / 4
    weights = np.exp(scores) * (np.tri(len(q)) - np.tri(len(q), k=-window))
    y = np.einsum("hqk,khd->qhd", weights / weights.sum(-1, keepdims=True), v.repeat(2, axis=1))
    return y.reshape(len(q), -1)


@pytest.mark.sampled(every=2, per="past")
@pytest.mark.parametrize(
    ("past", "dtype"), [("past", "float"), (12, "float"), ("past", "float16"), (12, "float16")]
)
def test_session_appends_to_the_cache_in_place(past, dtype):
    model = grouped(", do_rotary=1, local_window_size=5", past, after=", cos, sin", dtype=dtype)
    session = baton.compile(model, state=STATE, observer=(steps := Steps())).session()
    steps.assert_caches_are_not_copied(2, is_long)
    whole = {name: x / 2 for name, x in random_inputs(model, b=1, m=9, past=0).items() if name in "qkv"}
    expected = causal_attention_in_float64(*(x[0] for x in whole.values()), window=5).astype(whole["q"].dtype)

    def feed(start, end, **changes):
        lengths = {"last": np.int32([end - 1]), "total": np.array(end, "i4")} | changes
        return session.run({name: x[:, start:end] for name, x in whole.items()} | lengths)["y"][0]

    found = [feed(0, 4), feed(4, 5)]
    with pytest.raises(InputError, match="total_sequence_length must be"):
        feed(5, 6, total=np.array(13, "i4"))
    with pytest.raises(InputError, match="seqlens_k"):
        feed(5, 6, last=np.int32([3 if past == "past" else 12]))
    assert_same(np.concatenate([*found, feed(5, 8), feed(8, 9)]), expected)


@pytest.mark.parametrize(
    ("lengths", "total", "message"),
    [([0], 6, "seqlens_k"), ([7], 6, "seqlens_k"), ([6], 8, "total_sequence_length")],
)
def test_lengths_that_do_not_fit_the_cache_are_an_error(lengths, total, message):
    with pytest.raises(InputError, match=message):
        run(model := grouped(), call(model, lengths, 1, 5, total))


@pytest.mark.parametrize(
    ("form", "kind", "message"),
    [
        ({"attrs": ", smooth_softmax=1"}, UnsupportedError, "smooth_softmax=1"),
        ({"attrs": ", sliding_window_cache=1"}, UnsupportedError, "sliding_window_cache=1"),
        ({"attrs": ', k_quant_type="PER_TENSOR"'}, UnsupportedError, "k_quant_type='PER_TENSOR'"),
        ({"after": ', "", "", "", "", cos'}, UnsupportedError, "the input 'head_sink'"),
        ({"attrs": ", do_rotary=1"}, FormatError, "needs cos_cache"),
        ({"attrs": ", local_window_size=0"}, FormatError, "local_window_size"),
        ({"attrs": ", do_rotary=1", "after": ", cos, sin", "depth": 8}, ShapeError, "fewer than 8 pairs"),
    ],
)
def test_what_group_query_attention_does_not_do_is_refused(form, kind, message):
    with pytest.raises(kind, match=message):
        baton.compile(grouped(**form))


QKV = "float[b, m, 16] q, float[b, n, 16] k, float[b, n, 12] v"


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(
    ("inputs", "node"),
    [
        (f"{QKV}, float[44] c, int32[b, n] mask", "<num_heads=2, scale=0.2>(q, k, v, c, mask)"),
        (f"{QKV}, int32[b, m, n] mask, float[1, 2, m, n] a", '<num_heads=2>(q, k, v, "", mask, a)'),
        (f"{QKV}, int32[b] mask", '<num_heads=2, mask_filter_value=-2.0>(q, k, v, "", mask)'),
        (
            "float[b, m, 16] q, float[b, 2, n, 8] k, float[b, 2, n, 8] v, float[48] c",
            "<num_heads=2>(q, k, v, c)",
        ),
    ],
)
def test_multi_head_attention_agrees_with_onnx_runtime(inputs, node):
    model = model_of(inputs, f"y = com.microsoft.MultiHeadAttention{node}")
    inputs = random_inputs(model, b=2, m=3, n=9)
    if "mask" in inputs:
        inputs["mask"] = np.abs(inputs["mask"]) if inputs["mask"].ndim == 1 else np.int32(inputs["mask"] > 0)
    assert_same(run(model, inputs), by_runtime(model, inputs))


def test_multi_head_attention_of_packed_inputs_is_that_of_their_parts():
    node = "y = com.microsoft.MultiHeadAttention<num_heads=2>"
    packed = model_of("float[2, 5, 2, 3, 8] x", f"{node}(x)")
    apart = model_of(", ".join(f"float[2, 5, 16] {name}" for name in "qkv"), f"{node}(q, k, v)")
    x = random_inputs(packed)["x"]
    parts = {name: x[:, :, :, i].reshape(2, 5, 16) for i, name in enumerate("qkv")}
    assert_same(run(packed, {"x": x}), by_runtime(apart, parts))


@pytest.mark.parametrize(
    "node",
    [
        'com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v, "", "", "", pk, pv)',
        'Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(q, k, v, "", pk, pv)',
    ],
)
def test_past_and_present_become_a_cache_that_grows(node):
    inputs = [f"float[1, m, 16] {x}" for x in "qkv"] + [f"float[1, 2, past, 8] {x}" for x in STATE]
    model = model_of(", ".join(inputs), f"y, nk, nv = {node}", "y, nk, nv", 23)
    session = baton.compile(model, state=STATE, observer=(steps := Steps())).session()
    steps.assert_caches_are_not_copied(2, is_long)
    past = {name: np.zeros((1, 2, 0, 8), "f4") for name in STATE}
    for m in (4, 1, 2):
        inputs = {name: x for name, x in random_inputs(model, m=m, past=0).items() if name not in STATE}
        y, past["pk"], past["pv"] = by_runtime(model, inputs | past)
        assert_same(session.run(inputs)["y"], y)


@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_tensor_scatter_updates_a_session_in_place(dtype):
    inputs = [f"{dtype}[2, 2, m, 8] {x}" for x in "qkv"] + [f"{dtype}[2, 2, 12, 8] {x}" for x in STATE]
    body = """r = Neg(k); nk = TensorScatter(pk, r, starts); nv = TensorScatter(pv, v, starts)
    y = Attention<is_causal=1>(q, nk, nv, "", "", "", ends)"""
    model = model_of(", ".join([*inputs, "int64[2] starts, int64[2] ends"]), body, "y, nk, nv", 24)
    session = baton.compile(model, state=STATE, observer=(steps := Steps())).session()
    steps.assert_caches_are_not_copied(2, is_long)
    past = {name: 0 * x for name, x in random_inputs(model, m=1).items() if name in STATE}
    for starts, m in [([0, 0], 4), ([4, 2], 1), ([5, 3], 2)]:
        inputs = {name: x / 2 for name, x in random_inputs(model, m=m).items() if name in "qkv"}
        inputs |= {"starts": np.array(starts), "ends": np.add(starts, m)}
        y, past["pk"], past["pv"] = by_reference(model, inputs | past)
        assert_same(session.run(inputs)["y"], y)


def test_causal_attention_builds_no_mask():
    model = model_of("float[1, 2, 40, 8] x", "y = Attention<is_causal=1>(x, x, x)", opset=23)
    baton.compile(model, observer=(steps := Steps()))
    assert not any(x.body.shape.count(40) > 1 for x in steps.groups)
    assert_agrees(model)


SMALL = nbits_files.Shape(layers=2, hidden=64, heads=4, key_heads=2, inner=96, vocabulary=50)


def test_decoder_of_the_genai_builder_runs_token_by_token():
    model, ids = nbits_files.decoder(SMALL), np.random.default_rng(0).integers(0, 50, (2, 70))
    empty = dict.fromkeys(SMALL.state, np.zeros((2, 2, 0, 16), "f4"))
    logits, *caches = by_runtime(model, {"input_ids": ids, "attention_mask": np.ones_like(ids)} | empty)
    compiled = baton.compile(model, state=SMALL.state, observer=(steps := Steps()))
    steps.assert_caches_are_not_copied(4, is_long)
    session, found = compiled.session(), []
    for start, end in [(0, 60), *((i, i + 1) for i in range(60, 70))]:
        found += session.run(
            {"input_ids": ids[:, start:end], "attention_mask": np.ones((2, end), "i8")}
        ).values()
    assert_same([np.concatenate(found, axis=1), *session.state.values()], [logits, *caches])


def test_encoder_agrees_with_onnx_runtime():
    model, ids = nbits_files.encoder(SMALL), np.random.default_rng(0).integers(0, 50, (2, 11))
    inputs = {"input_ids": ids, "attention_mask": np.int64(np.arange(11) < [[11], [6]])}
    assert_same(run(model, inputs), by_runtime(model, inputs))
