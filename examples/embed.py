"""Rank sentences by how near they are in meaning to a query, with MiniLM's ONNX file as it is published.

    pip install -r requirements-bench.txt
    python examples/embed.py [QUERY [SENTENCE ...]]

The first run downloads the model (90 MB). Its batch and length are symbolic, so one compile serves any text.
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import baton

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
LONGEST = 512
SENTENCES = [
    "The stock market fell sharply on Monday.",
    "Knead the dough, let it rise for an hour, and put it in a hot oven.",
    "A compiler turns a program into machine code.",
    "Sourdough needs only flour, water and salt.",
    "The cat slept all afternoon.",
]


def embed(model: baton.Model, tokenizer: Tokenizer, texts: list[str]) -> np.ndarray:
    """A unit vector for each text: the mean of its tokens' states, padding aside."""
    encoded = tokenizer.encode_batch(texts)
    ids, mask = np.array([x.ids for x in encoded]), np.array([x.attention_mask for x in encoded])
    states = model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
    totals = (states * mask[..., None]).sum(axis=1)
    return totals / np.linalg.norm(totals, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Rank sentences by how near they are to a query.")
    parser.add_argument("query", nargs="?", default="How do I bake bread?")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(LONGEST)
    model = baton.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx"))

    (query,) = embed(model, tokenizer, [arguments.query])
    cosines = embed(model, tokenizer, arguments.sentences) @ query
    print(arguments.query)
    for index in np.argsort(-cosines):
        print(f"{cosines[index]:6.3f}  {arguments.sentences[index]}")


if __name__ == "__main__":
    main()
