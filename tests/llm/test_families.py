"""Each family's logits against transformers', from a folder and from a GGUF file."""

import json

import gguf
import numpy as np
import pytest
import torch

import baton
import baton.llm
from baton.llm.checkpoint import StoredTensor
from baton.llm.ggml_types import BLOCK_TYPES
from tests.llm.checkpoints import TOKENS, assert_near, logits_of, save_folder, save_gguf, seeded_model

SHORT, LONG = np.linspace(1, 2, 8).tolist(), np.linspace(1, 9, 8).tolist()
ORIGINAL = {"original_max_position_embeddings": 16}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0} | ORIGINAL
YARN = {"rope_type": "yarn", "factor": 20.0} | ORIGINAL
LONGROPE = {"rope_type": "longrope", "short_factor": SHORT, "long_factor": LONG}
LINEAR = {"rope_type": "linear", "factor": 8.0}
WINDOW = {"sliding_window": 5}
GEMMA2 = {"head_dim": 8, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0} | WINDOW
GEMMA3 = {"head_dim": 8, "num_hidden_layers": 6, "rope_scaling": LINEAR} | WINDOW

FOLDERS = {
    "llama with biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama 3": ("llama", {"rope_scaling": LLAMA3, "tie_word_embeddings": True}),
    "dynamic scaling": ("llama", {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}),
    "mistral": ("mistral", {"head_dim": 24} | WINDOW),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 2}),
    "qwen2": ("qwen2", {"use_sliding_window": True, "max_window_layers": 1} | WINDOW),
    "qwen3 with yarn": ("qwen3", {"head_dim": 32, "rope_scaling": YARN}),
    "gemma": ("gemma", {"head_dim": 8}),
    "gemma2": ("gemma2", {"query_pre_attn_scalar": 3} | GEMMA2),
    "gemma3": ("gemma3_text", {"query_pre_attn_scalar": 3} | GEMMA3),
    "phi3 turning half": ("phi3", {"partial_rotary_factor": 0.5} | WINDOW),
    "phi3 with longrope": ("phi3", {"rope_scaling": LONGROPE} | ORIGINAL),
}


def check(llm, model, bound=1e-4):
    assert_near(llm.session().feed(TOKENS[:20], all_logits=True), logits_of(model, TOKENS[:20]), bound)
    session = llm.session()
    for first, end in [(0, 15), (15, 16), (16, 17), (17, 18)]:
        assert_near(session.feed(TOKENS[first:end]), logits_of(model, TOKENS[:end])[-1], bound)


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_gives_the_logits_of_transformers(name, tmp_path):
    model = seeded_model(FOLDERS[name][0], **FOLDERS[name][1])
    check(baton.llm.load(save_folder(model, tmp_path), "reference"), model)


@pytest.mark.parametrize(("name", "level"), [("gemma2", 3), ("phi3 turning half", 3), ("qwen3 with yarn", 0)])
def test_native_code_is_right_on_shards_of_bfloat16(name, level, tmp_path):
    model = seeded_model(FOLDERS[name][0], **FOLDERS[name][1])
    for weights in model.parameters():
        weights.data = weights.data.to(torch.bfloat16)
    save_folder(model, tmp_path, max_shard_size="50KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    check(baton.llm.load(tmp_path, opt_level=level), model.float())


def test_an_older_config_that_leaves_out_gemmas_defaults_means_the_same(tmp_path):
    model = seeded_model("gemma3_text", **GEMMA3)
    config = json.loads((path := save_folder(model, tmp_path) / "config.json").read_text())
    kept = {
        name: x for name, x in config.items() if name.startswith(("num_", "max_")) or name.endswith("size")
    }
    nested = {"model_type": "gemma3", "text_config": kept | GEMMA3}
    path.write_text(json.dumps(nested, indent=1), "utf-8-sig", newline="\r\n")
    check(baton.llm.load(tmp_path, "reference"), model)


def llama3_divisors():
    plain, scaled = (
        seeded_model("llama", **x).model.rotary_emb.inv_freq for x in ({}, {"rope_scaling": LLAMA3})
    )
    return {"rope_freqs.weight": (plain / scaled).numpy()}


def scaling(kind, factor):
    return {"rope.scaling.type": kind, "rope.scaling.factor": factor} | ORIGINAL_FIELD


ORIGINAL_FIELD, WINDOW_FIELD = {"rope.scaling.original_context_length": 16}, {"attention.sliding_window": 5}
CAPS = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}
FILES = {
    "llama 3": ("Q4_0", {}, llama3_divisors),
    "qwen3 with yarn": ("Q5_1", scaling("yarn", 20.0), dict),
    "gemma": ("F16", {}, dict),
    "gemma2": ("Q8_0", CAPS | WINDOW_FIELD, dict),
    "gemma3": ("BF16", scaling("linear", 8.0) | WINDOW_FIELD, dict),
    "phi3 turning half": ("Q4_1", {"rope.dimension_count": 8} | WINDOW_FIELD, dict),
    "phi3 with longrope": (
        "F32",
        {"rope.scaling.attn_factor": float(np.sqrt(1 + np.log(20) / np.log(16)))} | ORIGINAL_FIELD,
        lambda: {"rope_factors_short.weight": SHORT, "rope_factors_long.weight": LONG},
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_gguf_file_gives_the_logits_of_its_dequantised_weights(name, tmp_path):
    (family, settings), (kind, fields, tensors) = FOLDERS[name], FILES[name]
    model = seeded_model(family, **settings | ({"query_pre_attn_scalar": 8} if family[-1] in "2t" else {}))
    check(baton.llm.load(save_gguf(model, tmp_path / "m.gguf", kind, fields, tensors()), "reference"), model)


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_every_tensor_type_means_what_the_gguf_library_says(name):
    record, kind = BLOCK_TYPES[name].record, gguf.GGMLQuantizationType[name]
    size, length = gguf.GGML_QUANT_SIZES[kind]
    rng = np.random.default_rng(0)
    raw = rng.integers(0, 256, (5, 512 // size * length), np.uint8)
    for field in {"scale", "minimum"} & set(record.names):
        raw.view(record)[field] = rng.standard_normal((5, 512 // size))
    matrix = StoredTensor("w", (5, 512), name, lambda first, end: raw.view(record)[first:end]).packed()
    words, *terms = (x.value for x in matrix.stored)
    np.testing.assert_array_equal(matrix.format.matrix(words, terms), gguf.dequantize(raw, kind))
