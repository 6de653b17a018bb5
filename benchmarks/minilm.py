"""Check MiniLM's published ONNX files against ONNX Runtime, each compiled once for every batch and length.

python -m benchmarks.minilm
"""

import itertools
import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import baton
from benchmarks.agreement import TOLERANCE, relative_error
from benchmarks.attention import AttentionCounter
from benchmarks.engines import Baton, Inputs, OnnxRuntime, Run
from benchmarks.models import exported

THREADS = 2
LEAST_COSINE = 0.995
LENGTHS_BY_BATCH = {
    1: (1, 2, 3, 16, 128, 511, 512),
    2: (1, 5, 64, 257),
    3: (7, 33, 129),
    4: (15, 48, 97),
    5: (2, 17, 65),
    6: (9, 31, 200),
    7: (4, 13, 63),
    8: (1, 47, 512),
}
SUBJECTS = ("The old pilot", "My neighbour's daughter", "A committee of economists", "Nobody", "She")
DEEDS = (
    "baked bread",
    "repaired the leaking roof of the village library",
    "explained why interest rates had risen to 4.75%",
    "photographed penguins, seals and a humpback whale",
    "resigned",
)
SETTINGS = (
    ".",
    " before dawn.",
    " while a storm closed the harbour.",
    ", or so Tuesday's newspaper claimed!",
)
SENTENCES = [f"{who} {what}{when}" for who, what, when in itertools.product(SUBJECTS, DEEDS, SETTINGS)]


def padded_tokens(batch: int, length: int) -> Inputs:
    """The last sentence is whole, unless it is the only one. Each of the others stops anywhere."""
    random = np.random.default_rng([batch, length])
    ends = random.integers(1, length + 1, (batch, 1))
    if batch > 1:
        ends[-1] = length
    mask = (np.arange(length) < ends).astype(np.int64)
    return {
        "input_ids": random.integers(1000, 20000, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": random.integers(0, 2, mask.shape),
    }


def check_every_size() -> bool:
    path, counter = exported("minilm-dynamic"), AttentionCounter()
    model, peer = baton.compile(path, threads=THREADS, observer=counter), OnnxRuntime(THREADS).load(path)
    print(f"float32: {len(model.program.segments)} native call, {counter}")
    errors = []
    for batch, lengths in LENGTHS_BY_BATCH.items():
        for length in lengths:
            inputs = padded_tokens(batch, length)
            errors.append(relative_error(list(model.run(inputs).values()), peer(inputs)))
            print(f"  {batch} x {length:<3}  {errors[-1]:.1e}", flush=True)
    print(f"  the largest error of {len(errors)} sizes is {np.max(errors):.1e} (at most {TOLERANCE:.0e})")
    return bool(np.max(errors) <= TOLERANCE)


def embedding(run: Run, ids: list[int]) -> np.ndarray:
    """Of one sentence alone, since dynamic quantisation takes its scales from the whole batch."""
    row = np.array([ids])
    (states,) = run({"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": row * 0})
    mean = states[0].mean(axis=0)
    return mean / np.linalg.norm(mean)


def check_quantised() -> bool:
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.no_padding()
    ours, theirs = (engine(THREADS).load(exported("minilm-int8")) for engine in (Baton, OnnxRuntime))
    cosines = [embedding(ours, x.ids) @ embedding(theirs, x.ids) for x in tokenizer.encode_batch(SENTENCES)]
    print(
        f"int8: over {len(cosines)} sentences the mean cosine is {np.mean(cosines):.5f} "
        f"(at least {LEAST_COSINE}), and the least {np.min(cosines):.5f}"
    )
    return bool(np.mean(cosines) >= LEAST_COSINE)


def main() -> None:
    if not all([check_every_size(), check_quantised()]):
        sys.exit("FAILED")


if __name__ == "__main__":
    main()
