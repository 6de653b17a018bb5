"""Read a model from a GGUF file. Its metadata is put in transformers' words, which `architecture` reads."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from baton.base.children import Child
from baton.base.dtype import Array
from baton.base.errors import BatonError, FormatError, UnsupportedError
from baton.llm.architecture import architecture_of, family_name
from baton.llm.checkpoint import FLOAT_TYPES, Checkpoint, StoredTensor
from baton.llm.config import Config
from baton.llm.ggml_types import BLOCK_TYPES
from baton.llm.gguf_tokenizers import text_of_gguf
from baton.llm.hub import parts_of

_SETTINGS = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "block_count": "num_hidden_layers",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.sliding_window": "sliding_window",
    "attention.sliding_window_pattern": "sliding_window_pattern",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "rope.freq_base": "rope_theta",
}
_SCALING = {
    "rope.scaling.type": "rope_type",
    "rope.scaling.factor": "factor",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
}
_ROTARY_TENSORS = {
    "rope_freqs.weight": "divisors",
    "rope_factors_short.weight": "short_factor",
    "rope_factors_long.weight": "long_factor",
}
_ADJACENT_PAIRS = ("llama", "smollm3")
"""Their files reorder each head of queries and keys, so that features which turn together are adjacent."""


@dataclass(frozen=True)
class _Entry:
    name: str
    shape: tuple[int, ...]
    type: str
    offset: int


def read_gguf(path: Path, stack: ExitStack) -> Checkpoint:
    """Read a file's header. Its tensors can be read until `stack` closes."""
    fields: dict[str, Any] = {}
    tensors: dict[str, StoredTensor] = {}
    for part in parts_of(path):
        # The library maps the file, and makes several arrays for each token. A child gives all that back.
        with Child(lambda part=part: _header_of(part)) as child:  # type: ignore[misc]
            if isinstance(header := child.result(), BatonError):
                raise header
        fields, file = header[0] | fields, stack.enter_context(part.open("rb"))
        tensors |= {entry.name: _tensor_of(entry, file.fileno(), part) for entry in header[1]}
    family = family_name(fields.get("general.architecture"), str(path))
    architecture = architecture_of(_config_of(family, fields, tensors, str(path)))
    for name in tensors if family in _ADJACENT_PAIRS else ():
        if re.search(r"\.attn_[qk]\.", name):
            tensors[name] = _with_pairs_apart(tensors[name], architecture.depth)
    return Checkpoint(str(path), architecture, text_of_gguf(fields), tensors)


def _header_of(path: Path) -> tuple[dict[str, Any], list[_Entry]] | BatonError:
    try:
        reader = gguf.GGUFReader(path)
        fields = {name: field.contents() for name, field in reader.fields.items()}
    except OSError as error:
        return FormatError(f"cannot read {path}: {error.strerror}")
    except Exception as error:  # The library has no errors of its own.
        if unknown := re.search(r"(\d+)\)? is not a valid GGMLQuantizationType", str(error)):
            return UnsupportedError(
                f"{path} has a tensor of the type {unknown[1]}, which Baton does not know"
            )
        return FormatError(
            f"{path} is truncated or damaged", notes=[f"gguf: {error}"], hint="download it again"
        )
    if reader.byte_order != "I":
        return UnsupportedError(f"{path} is big-endian")
    return fields, [
        _Entry(x.name, tuple(map(int, x.shape[::-1])), x.tensor_type.name, x.data_offset)
        for x in reader.tensors
    ]


def _tensor_of(entry: _Entry, descriptor: int, path: Path) -> StoredTensor:
    def read(first: int, end: int) -> Array:
        kind = BLOCK_TYPES.get(entry.type)
        record = kind.record if kind else FLOAT_TYPES[entry.type].numpy
        row = [n // (kind.size if kind else 1) for n in entry.shape[1:]]
        row_bytes = math.prod(row) * record.itemsize
        data = os.pread(descriptor, (end - first) * row_bytes, entry.offset + first * row_bytes)
        if len(data) < (end - first) * row_bytes:
            raise FormatError(f"{path} was truncated while it was being read")
        return np.frombuffer(data, record).reshape(end - first, *row)

    return StoredTensor(entry.name, entry.shape, entry.type, read)


def _with_pairs_apart(tensor: StoredTensor, depth: int) -> StoredTensor:
    def read(first: int, end: int) -> Array:
        start, stop = first // depth * depth, -(-end // depth) * depth
        rows = tensor.read(start, stop)
        return (
            rows.reshape(-1, depth // 2, 2, *rows.shape[1:])
            .swapaxes(1, 2)
            .reshape(rows.shape)[first - start : end - start]
        )

    return replace(tensor, read=read)


def _config_of(
    family: str, fields: Mapping[str, Any], tensors: dict[str, StoredTensor], place: str
) -> Config:
    """Return the settings that transformers would have. The rotary factors move there from `tensors`."""
    given = Config({name.removeprefix(f"{family}."): x for name, x in fields.items()}, place)
    if given.get("expert_count"):
        raise UnsupportedError(f"{place} is a mixture of experts, which baton.llm does not have")
    settings = {name: given.get(key) for key, name in _SETTINGS.items() if key in given.values}
    scaling = {name: given.get(key) for key, name in _SCALING.items() if key in given.values}
    scaling |= {
        name: tensors.pop(key).floats().tolist() for key, name in _ROTARY_TENSORS.items() if key in tensors
    }
    if "long_factor" in scaling:
        scaling |= {"rope_type": "longrope", "attention_factor": given.get("rope.scaling.attn_factor", 1)}
    elif scaling.setdefault("rope_type", "linear") == "none" or not scaling.get("factor"):
        scaling["rope_type"] = (
            "default" if scaling["rope_type"] in ("none", "linear") else scaling["rope_type"]
        )
    even_depth = given.count("embedding_length") // given.count("attention.head_count")
    depth = given.count("attention.key_length", even_depth)
    if family in _ADJACENT_PAIRS and given.count("rope.dimension_count", depth) != depth:
        raise UnsupportedError(f"{place} turns only a part of each head, which baton.llm lacks for {family}")
    # Gemma's largest models, known by their layers, scale their scores as if the heads shared out the width.
    is_largest = (family, given.get("block_count")) in (("gemma2", 46), ("gemma3", 62))
    embedding = tensors.get("token_embd.weight")
    settings |= {
        "model_type": family,
        "head_dim": depth,
        "vocab_size": embedding.shape[0] if embedding and embedding.shape else None,
        "tie_word_embeddings": "output.weight" not in tensors,
        "query_pre_attn_scalar": even_depth if is_largest else depth,
        "partial_rotary_factor": (given.count("rope.dimension_count", depth) + 0.5) / depth,
        "rope_scaling": scaling,
    }
    if family == "gemma3":
        settings["rope_local_base_freq"] = given.get("rope.freq_base_swa", 1e4)
    return Config(settings, place)
