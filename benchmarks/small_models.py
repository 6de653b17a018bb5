"""Small models of many architectures, from the configurations in `transformers`."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

Inputs = Callable[[], dict[str, torch.Tensor]]


@dataclass(frozen=True)
class Architecture:
    model_class: str
    inputs: Inputs
    config: dict = field(default_factory=dict)
    outputs: tuple[str, ...] = ("logits",)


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


def waveform() -> dict[str, torch.Tensor]:
    return {"input_values": torch.randn(2, 400)}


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
T5 = {"vocab_size": 100, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4}
WAVE = {
    **ENCODER,
    "conv_dim": (16, 16),
    "conv_stride": (5, 2),
    "conv_kernel": (10, 3),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}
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
    "t5": Architecture("T5ForConditionalGeneration", translation, T5),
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
    "wav2vec2": Architecture("Wav2Vec2ForCTC", waveform, WAVE),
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
    # A narrower window leaves padding with no key to see, where the newer exporter changes the answer.
    "modernbert": Architecture(
        "ModernBertModel", text, {**TEXT, "num_hidden_layers": 2, "local_attention": 8}, HIDDEN
    ),
    "phi3": Architecture("Phi3ForCausalLM", text, {**TEXT, "num_key_value_heads": 2}),
    "gptj": Architecture(
        "GPTJForCausalLM", text, {**SPECIAL_TOKENS, "n_embd": 32, "n_layer": 1, "n_head": 4, "rotary_dim": 4}
    ),
    "conformer": Architecture(
        "Wav2Vec2ConformerForCTC",
        waveform,
        {**WAVE, "vocab_size": 32, "conv_depthwise_kernel_size": 7, "max_source_positions": 64},
    ),
    "mobilevit": Architecture(
        "MobileViTForSemanticSegmentation",
        image(64),
        {
            "hidden_sizes": [8, 8, 8],
            "neck_hidden_sizes": [16, 16, 16, 16, 16, 16, 32],
            "num_attention_heads": 2,
            "expand_ratio": 2.0,
            "aspp_out_channels": 8,
            "output_stride": 16,
        },
    ),
    "qwen3-moe": Architecture(
        "Qwen3MoeForCausalLM",
        text,
        {
            **DECODER,
            "num_experts": 4,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 16,
            "experts_implementation": "batched_mm",
        },
    ),
    "deformable-detr": Architecture(
        "DeformableDetrForObjectDetection",
        image(),
        {
            **BOTH,
            "num_queries": 6,
            "decoder_layers": 2,
            "num_feature_levels": 2,
            "backbone_config": {**RESNET, "out_features": ["stage1", "stage2"]},
        },
        BOXES,
    ),
    "longt5": Architecture(
        "LongT5ForConditionalGeneration",
        translation,
        {**T5, "local_radius": 3, "global_block_size": 4, "encoder_attention_type": "transient-global"},
    ),
    "recurrent-gemma": Architecture(
        "RecurrentGemmaForCausalLM",
        lambda: {"input_ids": tokens(4), "attention_mask": torch.ones(2, 4, dtype=torch.long)},
        {**DECODER, "num_hidden_layers": 2, "lru_width": 32, "block_types": ["recurrent", "attention"]},
    ),
    "encodec": Architecture(
        "EncodecModel",
        lambda: {"input_values": torch.randn(2, 1, 96)},
        {
            "hidden_size": 8,
            "num_filters": 4,
            "upsampling_ratios": [4, 2],
            "codebook_size": 16,
            "sampling_rate": 800,
            "target_bandwidths": [0.8],
            "num_lstm_layers": 1,
        },
        ("audio_values",),
    ),
    "gemma2": Architecture("Gemma2ForCausalLM", text, {**DECODER, "attn_implementation": "eager"}),
    "speech2text": Architecture(
        "Speech2TextForConditionalGeneration",
        lambda: {"input_features": torch.randn(2, 30, 8), **decoder_text()},
        {**BOTH, **SPECIAL_TOKENS, "input_feat_per_channel": 8, "conv_channels": 16},
    ),
    "maskformer": Architecture(
        "MaskFormerForInstanceSegmentation",
        image(),
        {
            "backbone_config": {**RESNET, "out_features": ["stage1", "stage2"]},
            "decoder_config": {**BOTH, "model_type": "detr", "num_queries": 6},
            "fpn_feature_size": 32,
            "mask_feature_size": 32,
        },
        ("class_queries_logits", "masks_queries_logits"),
    ),
    "falcon": Architecture("FalconForCausalLM", text, {**TEXT, "alibi": True}),
    "owlvit": Architecture(
        "OwlViTForObjectDetection",
        lambda: {**text(), **image()()},
        {
            "text_config": TEXT,
            "vision_config": {**ENCODER, "image_size": 32, "patch_size": 8},
            "projection_dim": 32,
        },
        BOXES,
    ),
    "lfm2": Architecture(
        "Lfm2ForCausalLM",
        text,
        {**DECODER, "num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]},
    ),
    "efficientnet": Architecture(
        "EfficientNetForImageClassification",
        image(40),
        {
            "width_coefficient": 1.0,
            "depth_coefficient": 1.0,
            "kernel_sizes": [3, 5],
            "in_channels": [32, 16],
            "out_channels": [16, 24],
            "strides": [1, 2],
            "num_block_repeats": [1, 2],
            "expand_ratios": [1, 6],
            "hidden_dim": 1280,
        },
    ),
    "pegasus-x": Architecture(
        "PegasusXForConditionalGeneration",
        translation,
        {**BOTH, **SPECIAL_TOKENS, "block_size": 4, "num_global_tokens": 2},
    ),
    "moonshine": Architecture(
        "MoonshineForConditionalGeneration",
        lambda: {"input_values": torch.randn(2, 4000), **decoder_text()},
        {
            **SPECIAL_TOKENS,
            "hidden_size": 32,
            "intermediate_size": 48,
            **{f"{side}_num_hidden_layers": 1 for side in ("encoder", "decoder")},
            **{f"{side}_num_attention_heads": 2 for side in ("encoder", "decoder")},
        },
    ),
    "olmo2": Architecture("Olmo2ForCausalLM", text, {**TEXT, "num_key_value_heads": 2}),
}
