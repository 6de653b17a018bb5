"""Write SmolLM2 as GGUF files that llama.cpp has quantised, for `make bench-llm`.

    python -m benchmarks.gguf_files                    # the four files of the benchmark
    python -m benchmarks.gguf_files smollm2-135m-Q8_0  # or others, by name

They go to build/models/, and one that is there already is kept.
"""

import argparse
import contextlib
import ctypes
import functools
import io
import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).resolve().parent.parent / "build" / "models"
REPOSITORIES = {
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
KINDS = ("Q4_0", "Q4_0_PURE", "IQ4_NL", "IQ4_NL_PURE", "Q4_K_M", "Q8_0")
"""llama.cpp gives the embedding more bits than the rest, except in a pure file."""
NAMES = [f"{model}-{kind}" for model in REPOSITORIES for kind in KINDS]
DEFAULT_NAMES = ["smollm2-135m-Q4_0", "smollm2-360m-Q4_0", "smollm2-360m-Q4_K_M", "smollm2-360m-Q8_0"]


@functools.cache
def original_folder(name: str) -> Path:
    """Download the safetensors and the tokenizer that the file `name` is made from."""
    from huggingface_hub import hf_hub_download

    repository = REPOSITORIES[name.rpartition("-")[0]]
    files = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
    return [Path(hf_hub_download(repository, file)) for file in [*files, "model.safetensors"]][-1].parent


def gguf_files(names: Sequence[str]) -> list[Path]:
    """Return the path of each named file, after writing those that are missing."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    paths = {name: FOLDER / f"{name}.gguf" for name in names}
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        for name in [name for name in names if not paths[name].exists()]:
            model, _, kind = name.rpartition("-")
            unquantized, partial = Path(scratch, f"{model}.gguf"), Path(scratch, "partial.gguf")
            if not unquantized.exists():
                write_unquantized(original_folder(name), unquantized)
            quantize(unquantized, partial, kind)
            partial.replace(paths[name])
    return list(paths.values())


def write_unquantized(folder: Path, path: Path) -> None:
    """Convert a folder of the Llama architecture, with SmolLM's tokenizer, to GGUF in float32."""
    import gguf

    config = json.loads((folder / "config.json").read_text("utf-8"))
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name(path.stem)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    tokenizer = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if x in special else "NORMAL"] for x in tokens])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_pad_token_id(config["pad_token_id"])
    writer.add_add_bos_token(False)
    settings = json.loads((folder / "tokenizer_config.json").read_text("utf-8"))
    writer.add_chat_template(settings["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in _tensors(folder / "model.safetensors"):
        stored = _in_llama_cpp_order(name, weights, config)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16, which safetensors asks for by name.
    from safetensors import safe_open

    with safe_open(path, "numpy") as file:
        for name in sorted(file.keys()):
            yield name, file.get_tensor(name).astype(np.float32)


def _in_llama_cpp_order(name: str, weights: np.ndarray, config: dict) -> np.ndarray:
    """transformers rotates feature i of a head with feature i + half; llama.cpp rotates 2i with 2i + 1."""
    if not name.endswith(("q_proj.weight", "k_proj.weight")):
        return weights
    heads = config["num_attention_heads" if "q_proj" in name else "num_key_value_heads"]
    halves = weights.reshape(heads, 2, -1, weights.shape[1])
    return np.ascontiguousarray(halves.swapaxes(1, 2)).reshape(weights.shape)


def dequantized(path: Path, folder: Path) -> dict[str, np.ndarray]:
    """Return the weights of a file in float32, named and ordered as in the `folder` that it was made from."""
    import gguf

    config = json.loads((folder / "config.json").read_text("utf-8"))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    stored, weights = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}, {}
    for name, original in _tensors(folder / "model.safetensors"):
        tensor = stored[names.get_name(name, try_suffixes=[".weight"])]
        rows = _in_llama_cpp_order(name, np.arange(len(original))[:, None], config).ravel()
        weights[name] = np.empty_like(original)
        weights[name][rows] = gguf.dequantize(tensor.data, tensor.tensor_type)
    return weights


def quantize(source: Path, target: Path, kind: str) -> None:
    import llama_cpp
    from llama_cpp._logger import set_verbose

    set_verbose(False)
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind.removesuffix('_PURE')}")
    options.pure = kind.endswith("_PURE")
    # It warns of each tensor whose width is no multiple of 256, and for which it takes another type.
    with contextlib.redirect_stderr(io.StringIO()) as log:
        status = llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(options))
    if status:
        raise RuntimeError(f"llama.cpp could not quantise {source} to {kind}: {log.getvalue()[-500:]}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Write SmolLM2 as quantised GGUF files in build/models/.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}")
    names = parser.parse_args().names or DEFAULT_NAMES
    if unknown := sorted(set(names) - set(NAMES)):
        parser.error(f"no file is called {', '.join(unknown)}; choose from {', '.join(NAMES)}")
    for path in gguf_files(names):
        print(f"{path.name}: {path.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
