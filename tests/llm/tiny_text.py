"""Small tokenizers, and sessions that stand in for a model."""

import functools
import zlib

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from baton.llm.gguf_tokenizers import text_of_gguf
from baton.llm.text import Text

SAMPLES = [
    "Hello there, the other hero's here. WE'LL see; they've gone!",
    "  two spaces,   three\tand a tab \n\n\nnew lines\r\n ",
    "12345 and 6 789 cost $10.50, in camelCase/HTTPServer/\n/",
    "naïve café, cafe\u0301, 日本語のテキスト, 🙂👍🏽",
]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
MARKERS = ["<s>", "<|im_start|>", "<|im_end|>"]


def byte_level_tokenizer(size=300):
    """Its merges cross the borders of words, so a wrong split of a text gives other tokens."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=MARKERS, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(SAMPLES, trainer)
    return tokenizer


@functools.cache
def byte_level_text():
    return Text(byte_level_tokenizer().to_str(), CHATML, {"eos_token": "<|im_end|>"}, [2])


def sentencepiece_fields(**more):
    """GGUF's metadata for a vocabulary with every letter of ASCII, a few longer pieces, and bytes."""
    letters = ["▁", *map(chr, range(33, 127))]
    pieces = ["he", "▁t", "er", "▁the", "re", "th", "ere", "here", "ll", "▁a", "nd", "▁and", "▁h", "the"]
    runs = ["▁▁", "▁▁▁"]
    bytes_ = [f"<0x{byte:02X}>" for byte in range(256)]
    fields = {
        "model": "llama",
        "tokens": ["<unk>", "<s>", "</s>", "<|end|>", "<think>", *bytes_, *pieces, *runs, *letters],
        "token_type": [2, 3, 3, 3, 4] + [6] * 256 + [1] * len(pieces + runs + letters),
        "scores": [0.0] * 261 + [-1.0 - i for i in range(len(pieces))] + [-1e9] * len(runs + letters),
    }
    return {f"tokenizer.ggml.{name}": value for name, value in (fields | more).items()}


@functools.cache
def sentencepiece_text():
    return text_of_gguf(sentencepiece_fields() | {"tokenizer.chat_template": CHATML})


class FakeSession:
    """Its logits are random, but depend on every token that it has read. It never says a marker."""

    def __init__(self, text):
        self.size, self.tokens, self.reads = text.tokenizer.get_vocab_size(), (), []

    def feed(self, tokens):
        logits = self.logits(self.tokens + tuple(tokens))
        self.tokens += tuple(tokens)
        self.reads.append(list(tokens))
        return logits

    def truncate(self, length):
        assert 0 <= length <= len(self.tokens)
        self.tokens = self.tokens[:length]

    def logits(self, tokens):
        logits = np.random.default_rng(zlib.crc32(np.array(tokens))).standard_normal(self.size, "float32")
        logits[:5] = -np.inf
        return logits


class ScriptedSession(FakeSession):
    """Says the tokens of `script`, one for each call, whatever it reads. An exception there is raised."""

    def __init__(self, text, script):
        super().__init__(text)
        self.script = iter(script)

    def logits(self, tokens):
        if isinstance(token := next(self.script), BaseException):
            raise token
        return np.where(np.arange(self.size) == token, 0, -np.inf).astype("float32")
