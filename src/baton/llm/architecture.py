"""The settings that tell one model of Llama's family from another."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from baton.base.errors import UnsupportedError
from baton.llm.config import Config
from baton.llm.rotary import Rotary, rotary_of

_MOST_LAYERS = 1024
_DEEPEST_HEAD = 1 << 12

_FULL, _SLIDING = "full_attention", "sliding_attention"
_ACTIVATIONS = {"silu": "silu", "swish": "silu", "gelu": "gelu"}
_ACTIVATIONS |= dict.fromkeys(["gelu_pytorch_tanh", "gelu_new"], "gelu_tanh")


@dataclass(frozen=True)
class Layer:
    window: int | None
    """How many of the latest tokens a query sees, its own among them."""
    rotary: Rotary | None


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    context: int
    width: int
    inner_width: int
    heads: int
    shared_heads: int
    depth: int
    layers: tuple[Layer, ...]
    activation: str
    epsilon: float
    is_tied: bool
    """Whether the embedding also gives the logits."""
    embedding_scale: float
    score_scale: float
    score_cap: float
    logit_cap: float
    """As `score_cap`, it is 0, or the limit that a tanh keeps them within."""
    norms: tuple[str, ...]
    """Those that a layer has beyond the two of every family."""


@dataclass(frozen=True)
class _Family:
    defaults: dict[str, Any]
    """What transformers assumes of settings that a file leaves out."""
    slides: Callable[[Config, int], bool] = lambda config, layer: True
    """Whether a layer uses `sliding_window`, if the file does not list them."""
    norms: tuple[str, ...] = ()


def _all_but_every(period: int) -> Callable[[Config, int], bool]:
    return lambda config, layer: (layer + 1) % config.count("sliding_window_pattern", period) != 0


def _later_layers(config: Config, layer: int) -> bool:
    return bool(config.get("use_sliding_window")) and layer >= config.number("max_window_layers", 28)


def _unturned_layers(config: Config, layer: int) -> bool:
    return bool(config.get("use_sliding_window")) and not _is_turned(config, layer)


_GEMMA = {"tie_word_embeddings": True, "head_dim": 256, "hidden_act": "gelu_pytorch_tanh"}
_GEMMA2 = _GEMMA | {"num_attention_heads": 8, "num_key_value_heads": 4, "query_pre_attn_scalar": 256}
_GEMMA2 |= {"sliding_window": 4096}
_GEMMA3 = _GEMMA2 | {"vocab_size": 262208, "max_position_embeddings": 131072, "rope_theta": 1e6}
_SMOLLM3 = {"tie_word_embeddings": True, "rope_theta": 2e6, "no_rope_layer_interval": 4}
_OF_HEADS, _OF_RESULTS = ("attn_q_norm", "attn_k_norm"), ("post_attention_norm", "post_ffw_norm")
FAMILIES = {
    "llama": _Family({}, lambda config, layer: False),
    "mistral": _Family({"sliding_window": 4096}),
    "smollm3": _Family(_SMOLLM3, _unturned_layers),
    "qwen2": _Family({}, _later_layers),
    "qwen3": _Family({"head_dim": 128}, _later_layers, _OF_HEADS),
    "gemma": _Family(_GEMMA),
    "gemma2": _Family(
        _GEMMA2 | {"attn_logit_softcapping": 50, "final_logit_softcapping": 30},
        _all_but_every(2),
        _OF_RESULTS,
    ),
    "gemma3": _Family(_GEMMA3 | {"rope_local_base_freq": 1e4}, _all_but_every(6), _OF_HEADS + _OF_RESULTS),
    "phi3": _Family({"rms_norm_eps": 1e-5}),
}


def family_name(name: object, place: str) -> str:
    if (family := str(name).removesuffix("_text")) not in FAMILIES:
        problem = f"{place} has the architecture {name!r}, which baton.llm does not have"
        hint = f"it has {', '.join(FAMILIES)}; export any other to ONNX, and compile it with `state=`"
        raise UnsupportedError(problem, hint=hint)
    return family


def architecture_of(config: Config) -> Architecture:
    name = family_name(config.get("model_type"), config.place)
    for setting in filter(config.get, ("quantization_config", "use_bidirectional_attention")):
        hint = "load the original model with `weights=`, or a GGUF file" if "quant" in setting else None
        raise UnsupportedError(f"{config.place} has {setting}, which baton.llm does not take", hint=hint)
    family = FAMILIES[name]
    config = Config(config.get("text_config", config.values), config.place).with_defaults(family.defaults)
    width, heads = config.count("hidden_size"), config.count("num_attention_heads")
    if heads % (shared_heads := config.count("num_key_value_heads", heads)):
        raise config.misfit("num_key_value_heads", f"a divisor of {heads}")
    depth = config.count("head_dim", width // heads, _DEEPEST_HEAD)
    activation = str(config.get("hidden_activation", config.get("hidden_act", "silu")))
    if activation not in _ACTIVATIONS:
        raise UnsupportedError(f"{config.place} has the activation {activation!r}, which baton.llm lacks")
    # The first Gemma's files say "gelu", but it was trained with the approximation.
    is_approximate = name == "gemma" and activation == "gelu"
    return Architecture(
        vocabulary=config.count("vocab_size"),
        context=config.count("max_position_embeddings"),
        width=width,
        inner_width=config.count("intermediate_size"),
        heads=heads,
        shared_heads=shared_heads,
        depth=depth,
        layers=_layers(config, family, depth),
        activation="gelu_tanh" if is_approximate else _ACTIVATIONS[activation],
        epsilon=config.number("rms_norm_eps", 1e-6),
        is_tied=bool(config.get("tie_word_embeddings")),
        embedding_scale=math.sqrt(width) if name.startswith("gemma") else 1,
        score_scale=config.positive("query_pre_attn_scalar", depth) ** -0.5,
        score_cap=config.number("attn_logit_softcapping", 0),
        logit_cap=config.number("final_logit_softcapping", 0),
        norms=family.norms,
    )


def _layers(config: Config, family: _Family, depth: int) -> tuple[Layer, ...]:
    count = config.count("num_hidden_layers", most=_MOST_LAYERS)
    usual = [_SLIDING if family.slides(config, i) else _FULL for i in range(count)]
    kinds = config.sequence("layer_types", count, usual)
    for kind in (x for x in kinds if x not in (_FULL, _SLIDING)):
        raise UnsupportedError(f"{config.place} has layers of the type {kind!r}, which baton.llm lacks")
    window = config.count("sliding_window") if config.get("sliding_window") else None
    context = config.count("max_position_embeddings")
    rotaries = {kind: rotary_of(_rotary_settings(config, kind), depth, context) for kind in set(kinds)}
    return tuple(
        Layer(window if kind == _SLIDING else None, rotaries[kind] if _is_turned(config, i) else None)
        for i, kind in enumerate(kinds)
    )


def _is_turned(config: Config, layer: int) -> bool:
    if config.get("no_rope_layers"):  # Despite its name, it has 1 for each layer that does use RoPE.
        return bool(config.sequence("no_rope_layers", layer + 1)[layer])
    return (layer + 1) % config.count("no_rope_layer_interval", _MOST_LAYERS + 1) != 0


def _rotary_settings(config: Config, kind: str) -> Config:
    """Gather the rotary settings of one kind of layer, from wherever a version of transformers put them."""
    given = Config(config.get("rope_scaling") or config.get("rope_parameters", {}), config.place)
    is_local = kind == _SLIDING and config.get("rope_local_base_freq")
    outer = {name: config.get(name) for name in ("partial_rotary_factor", "original_max_position_embeddings")}
    outer["rope_theta"] = config.get("rope_local_base_freq" if is_local else "rope_theta", 1e4)
    return Config(given.get(kind, {} if is_local else given.values), config.place).with_defaults(outer)
