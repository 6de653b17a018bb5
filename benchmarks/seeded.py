"""The suite's architectures with seeded weights, for a machine that has no network."""

from collections.abc import Callable

import torch
import transformers as hf

from benchmarks.models import calibrate_batch_norms

_BUILDERS: dict[str, Callable[[], torch.nn.Module]] = {
    "resnet18": lambda: hf.ResNetForImageClassification(
        hf.ResNetConfig(
            layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], num_labels=1000
        )
    ),
    "resnet50": lambda: hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000)),
    "mobilenetv2": lambda: hf.MobileNetV2ForImageClassification(hf.MobileNetV2Config(num_labels=1001)),
    "minilm": lambda: hf.BertModel(
        hf.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    ),
    "bert": lambda: hf.BertModel(hf.BertConfig()),
    "vit": lambda: hf.ViTForImageClassification(hf.ViTConfig(num_labels=1000)),
    "distilgpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=6, use_cache=False)),
}


def seeded(name: str) -> torch.nn.Module:
    torch.manual_seed(0)
    module = _BUILDERS[name]()
    if any(isinstance(layer, torch.nn.BatchNorm2d) for layer in module.modules()):
        calibrate_batch_norms(module)
    return module.eval().requires_grad_(False)
