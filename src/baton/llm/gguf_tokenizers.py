"""Rebuild a tokenizer from the metadata of a GGUF file.

The file lists the tokens, but only names the rules that split a text before they are looked up. The result
is a description for the `tokenizers` library, which gives the same tokens as the model's original one.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from baton.base.errors import FormatError, UnsupportedError
from baton.llm.text import Text

Json = dict[str, Any]

# GGUF's types of token.
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4

_SPECIAL_TOKENS = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}

# A file has room for one end-of-text token, but a chat model often ends its turn with another.
_ENDINGS = {
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<|end|>",
    "<end_of_turn>",
}

_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
"""How SentencePiece writes a space."""


@dataclass(frozen=True)
class _Splitting:
    """How a byte-level tokenizer cuts a text into words, inside which it then merges bytes."""

    pattern: str
    isolates_digits: bool = False
    """Whether each digit is cut out before the pattern is tried."""
    prefers_whole_words: bool = False
    """Whether a word that is a token is taken as it is, wherever the merges would lead."""
    composes_accents: bool = False
    adds_start: bool = False
    """Whether a text starts with the BOS token, if the file does not say."""


_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORD = rf"(?:{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*)"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"

_GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_SYMBOLS}|\s+(?!\S)|\s+"
_GPT4 = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n]*|{_BLANKS}"
_GPT4O = rf"{_CASED_WORD}{_CONTRACTION}?|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n/]*|{_BLANKS}"
_QWEN2 = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}|{_SYMBOLS}[\r\n]*|{_BLANKS}"
_TEKKEN = rf"{_CASED_WORD}|\p{{N}}|{_SYMBOLS}[\r\n/]*|{_BLANKS}"

SPLITTINGS = {
    "dbrx": _Splitting(_GPT4),  # Phi-4
    "deepseek-r1-qwen": _Splitting(_QWEN2, composes_accents=True),
    "gpt-2": _Splitting(_GPT2),
    "gpt-4o": _Splitting(_GPT4O),  # Phi-4-mini
    "llama-bpe": _Splitting(_GPT4, prefers_whole_words=True, adds_start=True),  # Llama 3
    "llama3": _Splitting(_GPT4, prefers_whole_words=True, adds_start=True),
    "qwen2": _Splitting(_QWEN2, composes_accents=True),
    "smaug-bpe": _Splitting(_GPT4),  # SmolLM3
    "smollm": _Splitting(_GPT2, isolates_digits=True),
    "tekken": _Splitting(_TEKKEN, prefers_whole_words=True, adds_start=True),  # Mistral NeMo and later
}
"""By the value of `tokenizer.ggml.pre`."""


def text_of_gguf(fields: Mapping[str, Any]) -> Text:
    """`fields` is the file's metadata, as strings, numbers and lists of them."""
    kind = fields.get("tokenizer.ggml.model", "none")
    if kind in ("none", "no_vocab"):
        raise FormatError("the GGUF file has no tokenizer: tokenizer.ggml.model names none")
    if kind not in ("gpt2", "llama"):
        hint = "Baton reads 'gpt2' (byte-level BPE) and 'llama' (SentencePiece)"
        raise UnsupportedError(f"the GGUF file's tokenizer is of the unknown kind {kind!r}", hint=hint)
    tokens = _list(fields, "tokens")
    types = _list(fields, "token_type", len(tokens), default=[_NORMAL] * len(tokens))
    types = [_CONTROL if token in _ENDINGS else type_ for token, type_ in zip(tokens, types, strict=True)]
    ids = _special_ids(fields, len(tokens))
    special = {name: tokens[ids[role]] for name, role in _SPECIAL_TOKENS.items() if role in ids}

    if kind == "gpt2":
        splitting = _splitting(fields)
        parts, adds_start = _byte_level(splitting, _list(fields, "merges")), splitting.adds_start
    else:
        parts, adds_start = _sentencepiece(fields, tokens, types), True
    parts["model"] |= {"type": "BPE", "vocab": {token: index for index, token in enumerate(tokens)}}
    is_phi3 = kind == "llama" and fields.get("general.architecture") == "phi3"
    parts["added_tokens"] = [
        _added_token(index, token, type_, is_phi3)
        for index, (token, type_) in enumerate(zip(tokens, types, strict=True))
        if type_ in (_UNKNOWN, _CONTROL, _USER_DEFINED)
    ]
    if fields.get("tokenizer.ggml.add_bos_token", adds_start) and "bos" in ids:
        parts["post_processor"] = _starting_with(tokens[ids["bos"]], ids["bos"])

    stops = {ids[role] for role in ("eos", "eot", "eom") if role in ids}
    stops |= {index for index, token in enumerate(tokens) if token in _ENDINGS}
    source = json.dumps({"version": "1.0", **parts}, ensure_ascii=False, separators=(",", ":"))
    return Text(source, fields.get("tokenizer.chat_template"), special, sorted(stops))


def _list(
    fields: Mapping[str, Any], name: str, length: int | None = None, default: list[Any] | None = None
) -> Sequence[Any]:
    values = fields.get(f"tokenizer.ggml.{name}", default)
    if not isinstance(values, list | tuple):
        raise FormatError(f"the GGUF file's tokenizer lacks the list tokenizer.ggml.{name}")
    if length not in (None, len(values)):
        raise FormatError(f"tokenizer.ggml.{name} has {len(values)} entries for {length} tokens")
    return values


def _special_ids(fields: Mapping[str, Any], count: int) -> dict[str, int]:
    # SentencePiece's own defaults hold where a file is silent.
    ids = {"unknown": 0, "bos": 1, "eos": 2} if fields["tokenizer.ggml.model"] == "llama" else {}
    for role in [*_SPECIAL_TOKENS.values(), "eot", "eom"]:
        key = f"tokenizer.ggml.{role}_token_id"
        if (index := fields.get(key, ids.get(role))) is None:
            continue
        if not isinstance(index, int) or not 0 <= index < count:
            raise FormatError(f"{key} is {index!r}, but the GGUF file has {count} tokens")
        ids[role] = index
    return ids


def _splitting(fields: Mapping[str, Any]) -> _Splitting:
    name = fields.get("tokenizer.ggml.pre")
    if name in SPLITTINGS:
        return SPLITTINGS[name]
    problem = "does not name its pre-tokenizer" if name is None else f"has the unknown pre-tokenizer {name!r}"
    raise UnsupportedError(
        f"the GGUF file {problem} (tokenizer.ggml.pre)",
        hint=f"Baton knows {', '.join(SPLITTINGS)}; the model's safetensors come with a whole tokenizer",
    )


def _byte_level(splitting: _Splitting, merges: Sequence[str]) -> Json:
    digits = [{"type": "Digits", "individual_digits": True}] * splitting.isolates_digits
    words = {
        "type": "Split",
        "pattern": {"Regex": splitting.pattern},
        "behavior": "Isolated",
        "invert": False,
    }
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    return {
        "normalizer": {"type": "NFC"} if splitting.composes_accents else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*digits, words, to_bytes]},
        "model": {"merges": merges, "ignore_merges": splitting.prefers_whole_words},
        "decoder": to_bytes,
    }


def _sentencepiece(fields: Mapping[str, Any], tokens: Sequence[str], types: Sequence[int]) -> Json:
    normalizers: list[Json] = [{"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}]
    decoders: list[Json] = [
        {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if fields.get("tokenizer.ggml.add_space_prefix", True):
        normalizers.insert(0, {"type": "Prepend", "prepend": _SPACE})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    scored = zip(tokens, _list(fields, "scores", len(tokens)), types, strict=True)
    merges = _merges({token: score for token, score, type_ in scored if type_ in (_NORMAL, _USER_DEFINED)})
    unknown = tokens[_special_ids(fields, len(tokens))["unknown"]]
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "model": {"merges": merges, "byte_fallback": True, "unk_token": unknown, "fuse_unk": True},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def _merges(scores: Mapping[str, float]) -> list[tuple[str, str]]:
    """SentencePiece joins the two neighbours that make the piece of the highest score. List them in order.

    Among equal scores, as runs of spaces have, it joins the leftmost, which is the one that has grown most.
    """
    ranked = [
        (-score, -cut, piece[:cut], piece[cut:])
        for piece, score in scores.items()
        for cut in range(1, len(piece))
        if piece[:cut] in scores and piece[cut:] in scores
    ]
    return [(left, right) for _, _, left, right in sorted(ranked)]


def _added_token(index: int, token: str, type_: int, is_phi3: bool) -> Json:
    """Describe a token that is found in a text as a whole, before the text is split."""
    return {
        "id": index,
        "content": token,
        "special": type_ != _USER_DEFINED,
        "normalized": False,
        "single_word": False,
        "lstrip": False,
        # Phi-3's markers swallow the white space after them, which GGUF has no field for.
        "rstrip": is_phi3 and token not in ("<unk>", "<s>", "<|endoftext|>"),
    }


def _starting_with(token: str, index: int) -> Json:
    start = {"SpecialToken": {"id": token, "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "type": "TemplateProcessing",
        "single": [start, first],
        "pair": [start, first, start, second],
        "special_tokens": {token: {"id": token, "ids": [index], "tokens": [token]}},
    }
