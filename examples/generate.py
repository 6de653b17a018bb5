"""Continue a text with distilgpt2 and a key-value cache, compiled once for every length.

    pip install -r requirements-bench.txt
    python examples/generate.py [PROMPT] [--tokens 50] [--weights int8] [--check]

The first run downloads the weights (350 MB). One compiled step reads the whole prompt, with an empty cache,
and then each new token. The cache is state: a session keeps it, and each step appends to it in place.
"""

import argparse
import sys
from collections.abc import Iterator

import torch
from torch.export import Dim
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, PreTrainedModel

import baton

CHECKPOINT = "distilbert/distilgpt2"


class Step(torch.nn.Module):
    """From new tokens and the cache, to the next token's logits and a longer cache."""

    def __init__(self, network: PreTrainedModel) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: torch.Tensor, past: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.network(ids, past_key_values=cache, use_cache=True, logits_to_keep=1).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def export(network: PreTrainedModel) -> torch.export.ExportedProgram:
    config = network.config
    ids = torch.zeros(1, 3, dtype=torch.long)
    past = [
        torch.zeros(1, config.n_head, 5, config.n_embd // config.n_head) for _ in range(2 * config.n_layer)
    ]
    new, old = (Dim(name, max=config.n_positions) for name in ("new", "old"))
    return torch.export.export(Step(network), (ids, past), dynamic_shapes=({1: new}, [{2: old}] * len(past)))


def generate(step: baton.Model, ids: list[int], count: int) -> Iterator[int]:
    """The likeliest token, again and again."""
    session = step.session()  # It keeps the cache, which starts empty.
    for _ in range(count):
        ids = [int(session.run({"ids": [ids]})["output_0"].argmax())]
        yield ids[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Continue a text with distilgpt2.")
    parser.add_argument("prompt", nargs="?", default="The history of the compiler begins with")
    parser.add_argument("--tokens", type=int, default=50, help="how many to add (default: 50)")
    parser.add_argument("--weights", choices=["int8", "int4"], help="quantise the weights")
    parser.add_argument("--check", action="store_true", help="compare them with what transformers gives")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(CHECKPOINT)
    network = AutoModelForCausalLM.from_pretrained(CHECKPOINT).eval()
    prompt = tokenizer.encode(arguments.prompt) or [tokenizer.bos_token_id]
    if not 0 < arguments.tokens <= network.config.n_positions - len(prompt):
        parser.error(f"--tokens must be positive, and with the prompt at most {network.config.n_positions}")

    # The inputs are ids, past_0, past_1... and the outputs are the logits, and then each one's next value.
    state = {f"past_{i}": f"output_{i + 1}" for i in range(2 * network.config.n_layer)}
    step = baton.compile(export(network), state=state, weights=arguments.weights)
    tokens = list(generate(step, prompt, arguments.tokens))
    print(tokenizer.decode(prompt + tokens))

    if arguments.check:
        ids = torch.tensor([prompt])
        expected = network.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=arguments.tokens,
            do_sample=False,
            eos_token_id=None,
        )
        if expected[0].tolist() != prompt + tokens:
            sys.exit(f"transformers gives other tokens: {tokenizer.decode(expected[0])}")
        print(f"transformers gives the same {len(tokens)} tokens.", file=sys.stderr)


if __name__ == "__main__":
    main()
