"""Small models of many architectures, from the configurations in `transformers`."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import transformers

Inputs = Callable[[], dict[str, torch.Tensor]]


@dataclass(frozen=True)
class Architecture:
    model_class: str
    inputs: Inputs
    config: dict = field(default_factory=dict)
    outputs: tuple[str, ...] = ("logits",)


class Trial(torch.nn.Module):
    """A seeded model that takes tensors by position and gives a tuple, with inputs to run it on."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        torch.manual_seed(0)
        model_class = getattr(transformers, architecture.model_class)
        config = model_class.config_class(**architecture.config)
        config.use_cache = False
        self.model, self.outputs = model_class(config), architecture.outputs
        for weight in self.model.parameters():
            # Many start as zeros or ones, which would hide a fault in what they multiply.
            weight.data += 0.05 * torch.randn_like(weight)
        given = architecture.inputs()
        self.names, self.inputs = list(given), tuple(given.values())
        self.eval()

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.names, inputs, strict=True)))
        return tuple([result[name] for name in self.outputs])


def tokens(length: int = 12) -> torch.Tensor:
    return torch.randint(3, 99, (2, length))


def text() -> dict[str, torch.Tensor]:
    """The second sentence is padded."""
    return {"input_ids": tokens(), "attention_mask": (torch.arange(12) < torch.tensor([[12], [9]])).long()}


def decoder_text() -> dict[str, torch.Tensor]:
    """Without a mask, `transformers` calls `diff`, which the older exporter does not have."""
    return {"decoder_input_ids": tokens(5), "decoder_attention_mask": torch.ones(2, 5, dtype=torch.long)}


def translation() -> dict[str, torch.Tensor]:
    return {**text(), **decoder_text()}


def image(side: int = 32) -> Inputs:
    return lambda: {"pixel_values": torch.randn(2, 3, side, side)}


ENCODER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 48}
TEXT = {**ENCODER, "vocab_size": 100, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = {**TEXT, "num_key_value_heads": 2, "head_dim": 8}
BOTH = {
    "d_model": 32,
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")},
}
SPECIAL_TOKENS = {"vocab_size": 100, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
HIDDEN = ("last_hidden_state",)
BOXES = ("logits", "pred_boxes")

ARCHITECTURES = {
    "whisper": Architecture(
        "WhisperForConditionalGeneration",
        lambda: {"input_features": torch.randn(2, 8, 40), **decoder_text()},
        {
            **BOTH,
            **SPECIAL_TOKENS,
            "num_mel_bins": 8,
            "max_source_positions": 20,
            "decoder_start_token_id": 1,
        },
    ),
    "t5": Architecture(
        "T5ForConditionalGeneration",
        translation,
        {"vocab_size": 100, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4},
    ),
    "detr": Architecture(
        "DetrForObjectDetection",
        image(),
        {**BOTH, "num_queries": 6, "backbone_config": {**RESNET, "out_features": ["stage2"]}},
        BOXES,
    ),
    "segformer": Architecture(
        "SegformerForSemanticSegmentation",
        image(),
        {
            "num_encoder_blocks": 2,
            "depths": [1, 1],
            "hidden_sizes": [8, 16],
            "sr_ratios": [2, 1],
            "num_attention_heads": [1, 2],
            "decoder_hidden_size": 16,
        },
    ),
    "mamba": Architecture(
        "MambaForCausalLM",
        lambda: {"input_ids": tokens(4)},
        {"vocab_size": 100, "hidden_size": 16, "state_size": 4, "num_hidden_layers": 1},
    ),
    "mixtral": Architecture("MixtralForCausalLM", text, {**DECODER, "num_local_experts": 4}),
    "wav2vec2": Architecture(
        "Wav2Vec2ForCTC",
        lambda: {"input_values": torch.randn(2, 400)},
        {
            **ENCODER,
            "conv_dim": (16, 16),
            "conv_stride": (5, 2),
            "conv_kernel": (10, 3),
            "num_conv_pos_embeddings": 8,
            "num_conv_pos_embedding_groups": 2,
        },
    ),
    "gemma3": Architecture("Gemma3ForCausalLM", text, {**DECODER, "sliding_window": 4}),
    "swin": Architecture(
        "SwinForImageClassification",
        image(),
        {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2], "window_size": 4},
    ),
    "rwkv": Architecture(
        "RwkvForCausalLM",
        lambda: {"input_ids": tokens(3)},
        {"vocab_size": 100, "hidden_size": 16, "num_hidden_layers": 2},
    ),
    "deberta-v2": Architecture(
        "DebertaV2Model",
        text,
        {**TEXT, "relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]},
        HIDDEN,
    ),
    "yolos": Architecture(
        "YolosForObjectDetection",
        image(),
        {**ENCODER, "image_size": [48, 48], "patch_size": 8, "num_detection_tokens": 4},
        BOXES,
    ),
    "qwen3": Architecture("Qwen3ForCausalLM", text, DECODER),
    "bart": Architecture("BartForConditionalGeneration", translation, {**BOTH, **SPECIAL_TOKENS}),
    "convnextv2": Architecture(
        "ConvNextV2ForImageClassification",
        image(),
        {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]},
    ),
    "bloom": Architecture(
        "BloomForCausalLM", text, {"vocab_size": 100, "hidden_size": 32, "n_layer": 1, "n_head": 4}
    ),
    "upernet": Architecture(
        "UperNetForSemanticSegmentation",
        image(48),
        {
            "backbone_config": {**RESNET, "out_features": ["stage1", "stage2"]},
            "hidden_size": 8,
            "pool_scales": [1, 2, 3],
            "use_auxiliary_head": False,
        },
    ),
    "modernbert": Architecture(
        "ModernBertModel", text, {**TEXT, "num_hidden_layers": 2, "local_attention": 4}, HIDDEN
    ),
    "phi3": Architecture("Phi3ForCausalLM", text, {**TEXT, "num_key_value_heads": 2}),
    "gptj": Architecture(
        "GPTJForCausalLM", text, {**SPECIAL_TOKENS, "n_embd": 32, "n_layer": 1, "n_head": 4, "rotary_dim": 4}
    ),
}
