"""Name what is in a photograph, with a pretrained ResNet-50 compiled by Baton.

    pip install -r requirements-bench.txt
    python examples/classify.py [PHOTO]

The first run downloads the weights (100 MB) and exports them to ONNX.
"""

import argparse
import logging
import sys
import warnings
from pathlib import Path

import numpy as np
import platformdirs
import skimage.data
import torch
from PIL import Image, ImageOps
from transformers import AutoConfig, AutoImageProcessor, AutoModelForImageClassification

import baton

CHECKPOINT = "microsoft/resnet-50"


def export_once() -> Path:
    path = platformdirs.user_cache_path("baton-examples", ensure_exists=True) / "resnet-50.onnx"
    if not path.exists():
        print(f"Exporting {CHECKPOINT} to {path}", file=sys.stderr)
        # The exporter warns of PyTorch's own deprecations, and of torchvision, which this does not need.
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        warnings.simplefilter("ignore", FutureWarning)
        network = AutoModelForImageClassification.from_pretrained(CHECKPOINT).eval()
        partial = path.with_suffix(".partial.onnx")  # An interrupted export must not pass for a whole one.
        torch.onnx.export(
            network, (torch.zeros(1, 3, 224, 224),), partial, external_data=False, verbose=False
        )
        partial.replace(path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description="Name what is in a photograph.")
    cat = Path(skimage.data.data_dir) / "chelsea.png"
    parser.add_argument("photo", nargs="?", type=Path, default=cat, help="an image file (default: a cat)")
    path = parser.parse_args().photo
    try:
        # Cameras store a rotation as a tag and leave the pixels as they were.
        photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    except OSError as error:
        parser.exit(1, f"Cannot read the photograph: {error}\n")
    pixels = AutoImageProcessor.from_pretrained(CHECKPOINT)(photo, return_tensors="np")["pixel_values"]

    model = baton.compile(export_once())
    logits = model(pixels)[0]

    odds = np.exp(logits - logits.max())
    labels = AutoConfig.from_pretrained(CHECKPOINT).id2label
    for index in np.argsort(-logits)[:5]:
        print(f"{odds[index] / odds.sum():6.1%}  {labels[index]}")


if __name__ == "__main__":
    main()
