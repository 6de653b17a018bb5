"""Read a model from a folder that transformers wrote: `config.json`, safetensors and a tokenizer."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from baton.base.dtype import Array
from baton.base.errors import FormatError
from baton.base.files import refuse_lfs_pointer
from baton.llm.architecture import architecture_of
from baton.llm.checkpoint import Checkpoint, StoredTensor
from baton.llm.config import Config
from baton.llm.text import read_json, text_of_folder

_NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.qkv_proj": "attn_qkv",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "self_attn.o_proj": "attn_output",
    "pre_feedforward_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.gate_up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "post_feedforward_layernorm": "post_ffw_norm",
}
_NAME = re.compile(r"(?:model\.|language_model\.)*(?:layers\.(\d+)\.)?(.*)\.(weight|bias)")
_NOT_FOR_TEXT = re.compile(r"vision_tower\.|multi_modal_projector\.|rotary_emb\.inv_freq")


def read_folder(folder: Path) -> Checkpoint:
    if not (path := folder / "config.json").is_file():
        hint = "give the path of one of its .gguf files" if any(folder.glob("*.gguf")) else None
        raise FormatError(f"{folder} has no config.json", hint=hint)
    config = Config(read_json(path), str(path))
    architecture, text = architecture_of(config), text_of_folder(folder)
    # Where a layer has no norm after its attention, transformers still gives the next norm that name.
    after_attention = "post_attention_norm" if "post_attention_norm" in architecture.norms else "ffn_norm"
    names, tensors = _NAMES | {"post_attention_layernorm": after_attention}, {}
    for tensor in (x for file in _shards(folder) for x in _tensors_in(file)):
        name = tensor.name
        if (match := _NAME.fullmatch(name)) and match[2] in names:
            name = f"{f'blk.{match[1]}.' if match[1] else ''}{names[match[2]]}.{match[3]}"
        is_offset = config.get("model_type").startswith("gemma") and name.endswith("norm.weight")
        if not (_NOT_FOR_TEXT.search(name) or (architecture.is_tied and name == "output.weight")):
            tensors[name] = _plus_one(tensor) if is_offset else tensor
    return Checkpoint(str(folder), architecture, text, tensors)


def _plus_one(tensor: StoredTensor) -> StoredTensor:
    """Gemma stores the scales of its norms less one."""
    return replace(tensor, read=lambda first, end: tensor.floats()[first:end] + 1)


def _shards(folder: Path) -> list[Path]:
    if (whole := folder / "model.safetensors").exists():
        return [whole]
    if not (index := folder / "model.safetensors.index.json").exists():
        hint = "weights in PyTorch's pickles can run code, so save them again as safetensors"
        raise FormatError(
            f"{folder} has no model.safetensors", hint=hint if any(folder.glob("*.bin")) else None
        )
    listed = Config(Config(read_json(index), str(index)).get("weight_map"), f"the weight_map of {index}")
    names = sorted({str(name) for name in listed.values.values()})
    for name in (x for x in names if Path(x).name != x):
        raise FormatError(f"{index} names {name!r}, which is not in its folder")
    return [folder / name for name in names]


def _tensors_in(path: Path) -> Iterator[StoredTensor]:
    with _naming_damage(path):
        with path.open("rb") as start:
            refuse_lfs_pointer(start.peek(), path)
        file: Any = safe_open(path, "numpy", backend="pread")  # A mapping would crash if the file shrank.

    def tensor_of(name: str) -> StoredTensor:
        part = file.get_slice(name)

        def read(first: int, end: int) -> Array:
            with _naming_damage(path):
                rows: Array = part[first:end]
                return rows

        return StoredTensor(name, tuple(part.get_shape()), part.get_dtype(), read)

    return map(tensor_of, file.keys())


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror or error}") from None
    except SafetensorError as error:
        raise FormatError(f"{path} is truncated or damaged ({error})", hint="download it again") from None
