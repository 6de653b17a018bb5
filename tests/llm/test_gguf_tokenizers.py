import json

import pytest
import transformers
from tokenizers import Regex, Tokenizer, pre_tokenizers
from transformers.convert_slow_tokenizer import TikTokenConverter

import baton
from baton.llm.gguf_tokenizers import SPLITTINGS, text_of_gguf
from tests.llm.tiny_text import SAMPLES, byte_level_tokenizer, sentencepiece_fields

ORIGINAL = byte_level_tokenizer(size=450).to_str()
VOCABULARY = json.loads(ORIGINAL)["model"]["vocab"]
MERGES = [tuple(pair) for pair in json.loads(ORIGINAL)["model"]["merges"]]


def byte_level_fields(**more):
    fields = {
        "model": "gpt2",
        "tokens": sorted(VOCABULARY, key=VOCABULARY.get),
        "token_type": [3] * 3 + [1] * (len(VOCABULARY) - 3),
        "merges": [" ".join(pair) for pair in MERGES],
        "bos_token_id": 0,
    }
    return {f"tokenizer.ggml.{name}": value for name, value in (fields | more).items()}


def splitting_with(*steps):
    tokenizer = Tokenizer.from_str(ORIGINAL)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(list(steps))
    return tokenizer


def llama3():
    words = pre_tokenizers.Split(Regex(TikTokenConverter().pattern), "isolated")
    tokenizer = splitting_with(words, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False))
    tokenizer.model.ignore_merges = True
    return tokenizer


PEERS = {
    "gpt-2": lambda: transformers.GPT2Tokenizer(vocab=VOCABULARY, merges=MERGES).backend_tokenizer,
    "qwen2": lambda: transformers.Qwen2Tokenizer(vocab=VOCABULARY, merges=MERGES).backend_tokenizer,
    "llama-bpe": llama3,
    "smollm": lambda: splitting_with(
        pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)
    ),
}


@pytest.mark.parametrize("name", PEERS)
def test_byte_level_words_and_tokens_are_those_of_the_original(name):
    text, peer = text_of_gguf(byte_level_fields(pre=name, add_bos_token=False)), PEERS[name]()
    for sample in SAMPLES:
        assert text.tokenizer.pre_tokenizer.pre_tokenize_str(sample) == peer.pre_tokenizer.pre_tokenize_str(
            sample
        )
        assert text.encode(sample) == peer.encode(sample, add_special_tokens=False).ids


@pytest.mark.parametrize("name", SPLITTINGS)
def test_byte_level_tokens_decode_to_their_text(name):
    text = text_of_gguf(byte_level_fields(pre=name))
    sample = "".join(SAMPLES).replace("\u0301", "")
    tokens = text.encode(sample + "<|im_end|>")
    assert text.decode(tokens) == sample
    assert [tokens[-1]] == text.stop_tokens
    assert (tokens[0] == 0) == (name in ("llama-bpe", "llama3", "tekken"))


def sentencepiece(string, fields):
    """The algorithm as it is defined: join the neighbours of the best score, the leftmost among equals."""
    tokens = fields["tokenizer.ggml.tokens"]
    scores = dict(zip(tokens, fields["tokenizer.ggml.scores"], strict=True))
    pieces = list(string.replace(" ", "▁"))
    while places := [i for i in range(len(pieces) - 1) if pieces[i] + pieces[i + 1] in scores]:
        i = max(places, key=lambda i: scores[pieces[i] + pieces[i + 1]])
        pieces[i : i + 2] = [pieces[i] + pieces[i + 1]]
    spelled = [[x] if x in scores else [f"<0x{byte:02X}>" for byte in x.encode()] for x in pieces]
    return [tokens.index(piece) for group in spelled for piece in group]


@pytest.mark.parametrize("prefix", [" ", ""])
def test_sentencepiece_merges_by_score_and_falls_back_to_bytes(prefix):
    fields = sentencepiece_fields(add_space_prefix=bool(prefix))
    text = text_of_gguf(fields)
    for sample in [*SAMPLES, *(f"x{' ' * n}y" for n in range(9))]:
        assert text.encode(sample) == [1, *sentencepiece(prefix + sample, fields)]
        assert text.decode(text.encode(sample)) == sample


def test_markers_are_whole_tokens_and_only_control_tokens_are_hidden():
    text = text_of_gguf(sentencepiece_fields(eot_token_id=0))
    assert text.encode("<s><think><|end|>") == [1, 4, 3]
    assert text.decode([1, 4, 3]) == "<think>"
    assert text.stop_tokens == [0, 2, 3]
    assert text.special_tokens == {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}


def test_the_markers_of_phi3_swallow_white_space():
    plain, phi3 = (
        text_of_gguf(sentencepiece_fields() | {"general.architecture": x}) for x in ("llama", "phi3")
    )
    assert phi3.encode("<|end|>\nthe") == plain.encode("<|end|>the") != plain.encode("<|end|>\nthe")


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({}, baton.FormatError, "has no tokenizer"),
        (sentencepiece_fields(model="t5"), baton.UnsupportedError, "unknown kind 't5'"),
        (byte_level_fields(pre="viking"), baton.UnsupportedError, "unknown pre-tokenizer 'viking'"),
        (byte_level_fields(), baton.UnsupportedError, "does not name its pre-tokenizer"),
        (byte_level_fields(pre="qwen2", merges=None), baton.FormatError, "tokenizer.ggml.merges"),
        (byte_level_fields(pre="qwen2", merges=["no such"]), baton.FormatError, "out of vocabulary"),
        (sentencepiece_fields(scores=[0.0]), baton.FormatError, "scores has 1 entries"),
        (sentencepiece_fields(eos_token_id=9999), baton.FormatError, "eos_token_id is 9999"),
    ],
)
def test_an_unknown_or_damaged_tokenizer_is_refused_by_name(fields, error, message):
    with pytest.raises(error, match=message):
        text_of_gguf(fields).encode("a")
