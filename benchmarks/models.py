"""The models of the suite, exported from PyTorch on first use.

To add one, write a function that returns a transformers model and name it in `MODELS`. PyTorch is imported
only to export: it takes seconds, and every worker process imports this module.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np
import onnx

from benchmarks.engines import Inputs

if TYPE_CHECKING:
    from torch.nn import Module

EXPORTS = Path(__file__).resolve().parent.parent / "build" / "models"


@dataclass(frozen=True)
class SuiteModel:
    build: Callable[[], tuple["Module", str]]
    """Returns the module, and a few words on where its weights came from."""
    inputs: Callable[..., Inputs]
    """Returns the same arrays each time for a batch size, keyed by the module's argument names."""


@dataclass(frozen=True)
class Download:
    """A model that its makers publish in ONNX, with symbolic extents."""

    repository: str
    file: str
    inputs: Callable[..., Inputs]


@dataclass(frozen=True)
class Quantized:
    """A model of the suite, after ONNX Runtime's static quantisation to the QDQ form."""

    source: str
    inputs: Callable[..., Inputs]


def image(batch: int = 1) -> Inputs:
    return {"pixel_values": np.random.default_rng(0).standard_normal((batch, 3, 224, 224), dtype=np.float32)}


def tokens(length: int, batch: int = 1) -> Inputs:
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def sentence(batch: int = 1) -> Inputs:
    return tokens(128, batch) | {"token_type_ids": np.zeros((batch, 128), np.int64)}


def phonemes(batch: int = 1) -> Inputs:
    """About a second of speech. With its two kinds of noise scaled to 0, a voice gives one answer."""
    ids = np.random.default_rng(0).integers(1, 130, (batch, 40))
    return {"input": ids, "input_lengths": np.full(batch, 40), "scales": np.float32([0, 1, 0])}


def one_more_token(batch: int = 1) -> Inputs:
    """With the keys and values of 64 earlier ones."""
    random = np.random.default_rng(0)
    past = {f"past_{i}": random.standard_normal((batch, 12, 64, 64), dtype=np.float32) for i in range(12)}
    return {"input_ids": tokens(1, batch)["input_ids"], **past}


def resnet18() -> tuple["Module", str]:
    """Load timm's weights into transformers' ResNet: the same network, with no need for torchvision."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from transformers import ResNetConfig, ResNetForImageClassification

    repository = "timm/resnet18.a1_in1k"
    config = ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    module = ResNetForImageClassification(config)
    weights = load_file(hf_hub_download(repository, "model.safetensors"))
    module.load_state_dict({_rename_from_timm(name): value for name, value in weights.items()})
    return module, repository


def _rename_from_timm(name: str) -> str:
    # timm counts stages and convolutions from 1, transformers from 0.
    name = re.sub(r"^layer(\d)", lambda m: f"resnet.encoder.stages.{int(m[1]) - 1}.layers", name)
    name = re.sub(r"\.(conv|bn)(\d)", lambda m: f".layer.{int(m[2]) - 1}.{m[1]}", name)
    name = re.sub(r"^(conv|bn)1", r"resnet.embedder.embedder.\1", name)
    for old, new in {
        "downsample.0.": "shortcut.conv.",
        "downsample.1.": "shortcut.bn.",
        ".conv.": ".convolution.",
        ".bn.": ".normalization.",
        "fc.": "classifier.1.",
    }.items():
        name = name.replace(old, new)
    return name


def resnet50() -> tuple["Module", str]:
    from transformers import ResNetForImageClassification

    repository = "microsoft/resnet-50"
    return ResNetForImageClassification.from_pretrained(repository), repository


def mobilenetv2() -> tuple["Module", str]:
    import torch
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    repository = "google/mobilenet_v2_1.0_224"
    try:
        return MobileNetV2ForImageClassification.from_pretrained(repository), repository
    except OSError:
        # Not every mirror of the hub has it. Its speed does not depend on what it has learned.
        torch.manual_seed(0)
        module = MobileNetV2ForImageClassification(MobileNetV2Config(num_labels=1001))
        calibrate_batch_norms(module)
        return module, f"seeded, as {repository} could not be downloaded"


def calibrate_batch_norms(module: "Module") -> None:
    """Give an untrained network statistics that fit it, so its activations neither vanish nor explode."""
    import torch

    with torch.no_grad():
        for layer in module.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0  # Take the batch's statistics whole.
                # The defaults, 1 and 0, would hide a compiler that dropped the scale or the shift.
                layer.weight.uniform_(0.5, 1.5)
                layer.bias.uniform_(0.0, 1.0)
        module.train()(torch.randn(8, 3, 224, 224))


def pretrained(kind: str, repository: str, **options: object) -> tuple["Module", str]:
    import transformers

    return getattr(transformers, kind).from_pretrained(repository, **options), repository


def decoding_step() -> tuple["Module", str]:
    import torch
    from transformers import DynamicCache

    model, origin = pretrained("AutoModelForCausalLM", "distilbert/distilgpt2")

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, input_ids, **past):
            cache, tensors = DynamicCache(), list(past.values())
            for layer, (keys, values) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
                cache.update(keys, values, layer)
            logits = self.model(input_ids, past_key_values=cache, use_cache=True).logits
            return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    return Step(), origin


SUITE = {
    "resnet18": SuiteModel(resnet18, image),
    "resnet50": SuiteModel(resnet50, image),
    "mobilenetv2": SuiteModel(mobilenetv2, image),
    "minilm": SuiteModel(
        partial(pretrained, "AutoModel", "sentence-transformers/all-MiniLM-L6-v2"), sentence
    ),
    "bert": SuiteModel(partial(pretrained, "AutoModel", "google-bert/bert-base-uncased"), sentence),
    "vit": SuiteModel(
        partial(pretrained, "AutoModelForImageClassification", "google/vit-base-patch16-224"), image
    ),
    "distilgpt2": SuiteModel(
        partial(pretrained, "AutoModelForCausalLM", "distilbert/distilgpt2", use_cache=False),
        partial(tokens, 64),
    ),
}
MODELS: dict[str, SuiteModel | Download | Quantized] = {
    **SUITE,
    "distilgpt2-decode": SuiteModel(decoding_step, one_more_token),
    "minilm-dynamic": Download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", sentence),
    "minilm-int8": Download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", sentence),
    "piper": Download(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", phonemes
    ),
    "resnet18-int8": Quantized("resnet18", image),
    "mobilenetv2-int8": Quantized("mobilenetv2", image),
}


def exported(name: str, batch: int = 1) -> Path:
    """The ONNX file of a model. Delete it to have it exported again."""
    if isinstance(model := MODELS[name], Download):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(model.repository, model.file, local_dir=EXPORTS / name))
    path = EXPORTS / (f"{name}.onnx" if batch == 1 else f"{name}-batch{batch}.onnx")
    if not path.exists():
        quantize(model, batch, path) if isinstance(model, Quantized) else export(model, batch, path)
    return path


def origin_of_weights(path: Path) -> str:
    return onnx.load(path).doc_string or "as published"


def quantize(model: Quantized, batch: int, path: Path) -> None:
    from onnxruntime.quantization import QuantType, quantize_static

    samples = SimpleNamespace(get_next=partial(next, iter([model.inputs(batch)]), None))
    quantize_static(
        exported(model.source, batch), path, samples, per_channel=True, activation_type=QuantType.QUInt8
    )


def export(model: SuiteModel, batch: int, path: Path) -> None:
    import torch

    module, origin = model.build()
    arguments = {name: torch.from_numpy(array) for name, array in model.inputs(batch).items()}
    program = torch.onnx.export(module.eval(), kwargs=arguments, output_names=["output"], verbose=False)
    assert program is not None
    program.model.doc_string = origin

    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".partial.onnx")
    program.save(unfinished, external_data=False)
    unfinished.replace(path)
