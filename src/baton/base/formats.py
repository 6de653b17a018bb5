"""The formats of model files: those that Baton reads, and how to convert the common ones that it does not."""

from __future__ import annotations

import os
from pathlib import Path

from baton.base.errors import FormatError

SOURCE_SUFFIXES = (".onnx", ".onnxtxt", ".pt2", ".relay")
LISTED_SUFFIXES = f"{', '.join(SOURCE_SUFFIXES[:-1])} or {SOURCE_SUFFIXES[-1]}"

_TF2ONNX = "convert it with tf2onnx: `python -m tf2onnx.convert {} --output model.onnx`"
_OPTIMUM = "export its folder with optimum-onnx: `optimum-cli export onnx --model FOLDER --task TASK OUT`"
_TORCH_EXPORT = "`torch.export.save(torch.export.export(model, inputs), 'model.pt2')`"

_SAVED_MODEL = ("a TensorFlow SavedModel", _TF2ONNX.format("--saved-model FOLDER"))
_BY_SUFFIXES = {
    (".h5", ".hdf5", ".keras"): (
        "a Keras model",
        "convert it with Keras 3: `keras.saving.load_model(FILE).export('model.onnx', format='onnx')`",
    ),
    (".pb",): (
        "a TensorFlow graph",
        _TF2ONNX.format("--graphdef FILE --inputs NAME:0 --outputs NAME:0")
        + ". If it is an ONNX model already, give it the suffix .onnx",
    ),
    (".tflite",): ("a TensorFlow Lite model", _TF2ONNX.format("--tflite FILE")),
    (".safetensors",): (
        "weights without a graph",
        "run a language model's folder with `baton chat` or `baton.llm.load`. "
        f"For another Hugging Face model, {_OPTIMUM}. Otherwise load them in PyTorch, then {_TORCH_EXPORT}",
    ),
    (".pt", ".pth", ".ckpt"): (
        "a PyTorch checkpoint or a TorchScript module",
        f"load it in PyTorch, then {_TORCH_EXPORT}, or for TorchScript `torch.onnx.export` with dynamo=False",
    ),
    (".gguf",): (
        "a GGUF model",
        "run a language model with `baton chat` or `baton.llm.load`. For an architecture that they lack, "
        f"load it with transformers' `from_pretrained(FOLDER, gguf_file=FILE)`, save it, and {_OPTIMUM}",
    ),
    (".mlmodel",): (
        "a Core ML model",
        "convert it to ONNX with `onnxmltools.convert_coreml(coremltools.utils.load_spec(FILE))`",
    ),
    (".mlpackage", ".ort", ".engine"): (
        "a model that was converted for another runtime",
        "export the model that it was made from to ONNX, as `torch.onnx.export` and tf2onnx do",
    ),
    (".pdmodel",): ("a PaddlePaddle model", "convert it to ONNX with paddle2onnx"),
    (".joblib", ".pkl"): (
        "a pickled model",
        f"load it in Python, then use `skl2onnx.to_onnx` for scikit-learn, or for PyTorch {_TORCH_EXPORT}",
    ),
}
_FOREIGN = {suffix: advice for suffixes, advice in _BY_SUFFIXES.items() for suffix in suffixes}


def is_source(path: Path) -> bool:
    """A model may be saved under any other name, so it is the sources that are known by their suffixes."""
    return path.suffix.lower() in SOURCE_SUFFIXES


def refuse_foreign_format(path: Path) -> None:
    """If the name is that of another tool's format, raise an error that says how to convert it."""
    if found := _format_of(path):
        what, advice = found
        raise FormatError(
            f"{path} looks like {what}, which is no graph that Baton reads", hint=advice
        ) from None


def _format_of(path: Path) -> tuple[str, str] | None:
    if path.name == "saved_model.pb" or os.path.exists(path / "saved_model.pb"):
        return _SAVED_MODEL
    if os.path.exists(path / "config.json") and any(path.glob("*.safetensors")):
        return _FOREIGN[".safetensors"]
    return _FOREIGN.get(path.suffix.lower())
