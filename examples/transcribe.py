"""Turn speech into text with Whisper, whose decoder keeps its key-value cache as state.

    pip install -r requirements-bench.txt
    espeak-ng -v en-us -s 130 -w speech.wav "Hello, this is a test of the speech recognition system."
    python examples/transcribe.py speech.wav [--weights int8] [--check]

The first run downloads the weights (150 MB). The file is 16-bit PCM, in English, of at most 30 seconds.

Two models are compiled. The encoder runs once, and gives the keys and values of the sound for each layer of
the decoder. The decoder runs for each token. A session keeps the tokens' keys and values, and appends to them
in place.
"""

import argparse
import sys
import wave
from collections.abc import Iterator

import numpy as np
import torch
from torch.export import Dim
from transformers import DynamicCache, EncoderDecoderCache, WhisperForConditionalGeneration, WhisperProcessor

import baton

CHECKPOINT = "openai/whisper-tiny"
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
RATE, SECONDS = 16000, 30


class Part(torch.nn.Module):
    def __init__(self, network: WhisperForConditionalGeneration) -> None:
        super().__init__()
        self.network = network


class Encoder(Part):
    """From a spectrogram to the keys and values that each layer of the decoder attends to."""

    def forward(self, features: torch.Tensor) -> list[torch.Tensor]:
        states = self.network.model.encoder(features).last_hidden_state
        attentions = [layer.encoder_attn for layer in self.network.model.decoder.layers]
        return [
            project(states).unflatten(2, (x.num_heads, -1)).transpose(1, 2).contiguous()
            for x in attentions
            for project in (x.k_proj, x.v_proj)
        ]


class Decoder(Part):
    """From new tokens, the sound and the cache, to the next token's logits and a longer cache."""

    def forward(
        self, ids: torch.Tensor, sound: list[torch.Tensor], past: list[torch.Tensor]
    ) -> list[torch.Tensor]:
        cache = EncoderDecoderCache(own := cache_of(past), cache_of(sound))
        # The encoder's states are not read, since the cache has their keys and values.
        states = self.network.model.decoder(ids, encoder_hidden_states=sound[0][:, 0], past_key_values=cache)
        logits = self.network.proj_out(states.last_hidden_state[0, -1])
        return [logits, *(x for layer in own.layers for x in (layer.keys, layer.values))]


def cache_of(tensors: list[torch.Tensor]) -> DynamicCache:
    cache = DynamicCache()
    for layer, (keys, values) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        cache.update(keys, values, layer)
    return cache


def compile_decoder(network: WhisperForConditionalGeneration, weights: str | None) -> baton.Model:
    config = network.config
    count, heads = 2 * config.decoder_layers, config.decoder_attention_heads
    sound, past = (
        [torch.zeros(1, heads, length, config.d_model // heads) for _ in range(count)]
        for length in (config.max_source_positions, 5)
    )
    new, old = (Dim(name, max=config.max_target_positions) for name in ("new", "old"))
    program = torch.export.export(
        Decoder(network),
        (torch.zeros(1, 3, dtype=torch.long), sound, past),
        dynamic_shapes=({1: new}, [None] * count, [{2: old}] * count),
    )
    state = {f"past_{i}": f"output_{i + 1}" for i in range(count)}
    return baton.compile(program, state=state, weights=weights, typical={"new": 1})


def decode(
    decoder: baton.Model, sound: list[np.ndarray], ids: list[int], end: int, limit: int
) -> Iterator[int]:
    """The likeliest token of text, again and again. The tokens after `end` are timestamps and other marks."""
    session, given = decoder.session(), {f"sound_{i}": x for i, x in enumerate(sound)}
    for _ in range(limit - len(ids)):
        ids = [int(session.run({"ids": [ids], **given})["output_0"][: end + 1].argmax())]
        if ids == [end]:
            return
        yield ids[0]


def samples_of(path: str) -> np.ndarray:
    """Read a WAV file as one channel at Whisper's rate."""
    try:
        with wave.open(path) as file:
            channels, width, rate, count, *_ = file.getparams()
            data = file.readframes(count)
    except (OSError, EOFError, wave.Error) as error:
        sys.exit(f"cannot read {path} as a WAV file: {error}")
    seconds = (count := len(data) // (channels * width)) / rate
    if width != 2 or not 1 / RATE <= seconds <= SECONDS:
        sys.exit(
            f"expected 16 bits and up to {SECONDS} s, but {path} has {8 * width} bits and {seconds:.1f} s"
        )
    samples = np.frombuffer(data, "<i2", count * channels).reshape(count, channels).mean(1) / 2**15
    # Cutting off the spectrum resamples without aliasing.
    return np.fft.irfft(np.fft.rfft(samples), round(seconds * RATE)) * RATE / rate


def main() -> None:
    parser = argparse.ArgumentParser(description="Transcribe English speech with whisper-tiny.")
    parser.add_argument("sound", help="a WAV file")
    parser.add_argument("--weights", choices=["int8", "int4"], help="quantise the weights")
    parser.add_argument(
        "--check", action="store_true", help="compare the tokens with what transformers gives"
    )
    arguments = parser.parse_args()

    samples = samples_of(arguments.sound)
    processor = WhisperProcessor.from_pretrained(CHECKPOINT)
    network = WhisperForConditionalGeneration.from_pretrained(CHECKPOINT).eval()
    features = processor(samples, sampling_rate=RATE, return_tensors="pt").input_features
    prompt, end = processor.tokenizer.convert_tokens_to_ids(PROMPT), processor.tokenizer.eos_token_id

    encoder = baton.compile(torch.export.export(Encoder(network), (features,)), weights=arguments.weights)
    decoder = compile_decoder(network, arguments.weights)
    tokens = list(decode(decoder, encoder(features), prompt, end, network.config.max_target_positions))
    print(processor.tokenizer.decode(tokens, clean_up_tokenization_spaces=False).strip())

    if arguments.check:
        # With no cache, one pass gives the token that transformers would choose after each of these.
        logits = network(features, decoder_input_ids=torch.tensor([prompt + tokens]), use_cache=False).logits
        expected = logits[0, len(prompt) - 1 :, : end + 1].argmax(1).tolist()
        if expected != [*tokens, end]:
            sys.exit(f"transformers gives other tokens: {processor.tokenizer.decode(expected)}")
        print(f"transformers gives the same {len(tokens)} tokens.", file=sys.stderr)


if __name__ == "__main__":
    main()
