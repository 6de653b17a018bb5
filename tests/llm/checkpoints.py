"""Small seeded models of each family, as transformers saves them and as GGUF files."""

import json

import gguf
import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

VOCABULARY = 256
TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, 300)
_ALPHABET = sorted(pre_tokenizers.ByteLevel.alphabet())
_SIZES = {"vocab_size": VOCABULARY, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
_SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 320}
_SIZES |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def seeded_model(family, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **json.loads(json.dumps(_SIZES | settings)))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    # A new model's biases are 0 and its norms 1, which would hide their being left out.
    for weights in model.parameters():
        weights.data += 0.15 * torch.randn_like(weights)
    return model


def logits_of(model, tokens):
    with torch.no_grad():
        return model(torch.tensor(tokens)[None]).logits[0].numpy()


def save_folder(model, folder, **options):
    model.save_pretrained(folder, **options)
    tokenizer = Tokenizer(models.BPE({x: i for i, x in enumerate(_ALPHABET)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def save_chat_folder(model, folder):
    template = "{% for message in messages %}{{ message.role }}: {{ message.content }} {% endfor %}assistant:"
    (save_folder(model, folder) / "chat_template.jinja").write_text(template)
    return folder


def save_gguf(model, path, kind="F32", fields=(), tensors=()):
    """Write `model` as llama.cpp's converter would, and round its own weights to what the file holds."""
    config, family = model.config, model.config.model_type.removesuffix("_text")
    family = {"mistral": "llama"}.get(family, family)
    writer, depth = gguf.GGUFWriter(path, family), getattr(config, "head_dim", 16)
    rotary = config.rope_parameters.get("full_attention", config.rope_parameters)
    settings = {
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "block_count": config.num_hidden_layers,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": depth,
        "attention.value_length": depth,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.freq_base": float(rotary["rope_theta"]),
    }
    for name, value in (settings | dict(fields)).items():
        add = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}[type(value)]
        add(f"{family}.{name}", value)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*_ALPHABET[:-1], "".join(_ALPHABET[:2])])
    writer.add_token_merges([" ".join(_ALPHABET[:2])])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        its_kind = gguf.GGMLQuantizationType[kind if parameter.ndim == 2 else "F32"]
        stored = gguf.quantize(parameter.detach().numpy(), its_kind)
        parameter.data = torch.tensor(gguf.dequantize(stored, its_kind))
        if family in ("llama", "smollm3") and ("q_proj" in name or "k_proj" in name):
            halves = np.arange(len(stored)).reshape(-1, 2, depth // 2)
            stored = stored[np.stack([halves[:, 0], halves[:, 1]], axis=-1).ravel()]
        if family.startswith("gemma") and "norm" in name:
            stored = stored + 1
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight", ".bias"]), stored, raw_dtype=its_kind)
    for name, values in dict(tensors).items():
        writer.add_tensor(name, np.asarray(values, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def assert_near(logits, expected, bound=1e-4):
    assert logits.shape == expected.shape
    assert np.abs(logits - expected).max() <= bound * np.abs(expected).max()
