"""Turn prompts into tokens, and tokens back into text."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baton.base.errors import FormatError, InputError
from baton.base.files import refuse_lfs_pointer
from baton.base.forks import cached_property

if TYPE_CHECKING:
    from tokenizers import Tokenizer

Messages = Sequence[Mapping[str, Any]]
Prompt = str | Messages

_SPECIAL_TOKENS = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]


@dataclass(frozen=True)
class Text:
    """All that a language model knows about text. Every field can be stored as JSON."""

    tokenizer_json: str = field(repr=False)
    """The tokenizer, in the format of the `tokenizers` library."""
    chat_template: str | None = field(default=None, repr=False)
    special_tokens: dict[str, str] = field(default_factory=dict)
    """By the names that a chat template knows them by, such as `bos_token`."""
    stop_tokens: list[int] = field(default_factory=list)
    """The tokens that end a text or a turn."""

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return _parsed_tokenizer(self.tokenizer_json, "the model's tokenizer")

    def encode(self, prompt: Prompt) -> list[int]:
        """Return the tokens of a string as it is, or of messages as the chat template lays them out."""
        if isinstance(prompt, str):
            start = self.special_tokens.get("bos_token")
            text, needs_start = prompt, not (start and prompt.startswith(start))
        else:
            text, needs_start = self.render(prompt), False  # The template writes it, if the model wants it.
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"the prompt is not valid Unicode: it holds {text[error.start]!a}") from None
        tokens: list[int] = self.tokenizer.encode(text, add_special_tokens=needs_start).ids
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text of `tokens`. Special ones have none, nor do those that only pad a vocabulary."""
        for token in (x for x in tokens if not 0 <= x < 1 << 32):
            raise InputError(f"the token {token} is outside the vocabulary")
        text: str = self.tokenizer.decode(list(tokens), skip_special_tokens=True)
        return text

    def render(self, messages: Messages) -> str:
        """Return a conversation as the model is to read it, up to the start of its answer."""
        from baton.llm.chat_templates import render  # Continuing a string needs no Jinja.

        _check_messages(messages)
        if self.chat_template is None:
            hint = "give it a string to continue, or use a model that is tuned for chat (an 'Instruct' one)"
            raise InputError("this model has no chat template, so it cannot take messages", hint=hint)
        return render(self.chat_template, messages, self.special_tokens)


def _check_messages(messages: object) -> None:
    hint = "a conversation looks like [{'role': 'user', 'content': 'Hello'}]"
    if not isinstance(messages, list | tuple):
        kind = type(messages).__name__
        raise InputError(f"a prompt is a string or a list of messages, not a {kind}", hint=hint)
    if not messages:
        raise InputError("the conversation has no messages", hint=hint)
    for index, message in enumerate(messages):
        if not isinstance(message, Mapping):
            raise InputError(f"message {index} is a {type(message).__name__}, not a dict", hint=hint)
        for key in ("role",) if message.get("tool_calls") else ("role", "content"):
            if not isinstance(message.get(key), str):
                raise InputError(f"message {index} needs a string as its {key!r}", hint=hint)


def text_of_folder(folder: Path) -> Text:
    """Read the tokenizer, the chat template and the stop tokens of a model in Hugging Face's layout."""
    source = _read(folder / "tokenizer.json")
    if source is None:
        hint = "transformers writes one: AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)"
        raise FormatError(f"{folder} has no tokenizer: tokenizer.json is missing", hint=hint)
    tokenizer = _parsed_tokenizer(source, folder / "tokenizer.json")
    # A file may keep these from training, and they would silently cut or pad a prompt.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    config = read_json(folder / "special_tokens_map.json") | read_json(folder / "tokenizer_config.json")
    try:
        _add_missing_tokens(tokenizer, config.get("added_tokens_decoder") or {})
        special = {name: _content(config[name]) for name in _SPECIAL_TOKENS if config.get(name)}
        template = _chat_template(folder, config)
        end = tokenizer.token_to_id(special.get("eos_token", ""))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        problem = f"{type(error).__name__}: {error}"
        raise FormatError(f"the tokenizer's settings in {folder} are damaged: {problem}") from None
    stops = {end, *_end_tokens(folder / "generation_config.json"), *_end_tokens(folder / "config.json")}
    return Text(tokenizer.to_str(), template, special, sorted(x for x in stops if x is not None))


def _parsed_tokenizer(source: str, name: object) -> Tokenizer:
    from tokenizers import Tokenizer

    try:
        return Tokenizer.from_str(source)
    except Exception as error:  # The library raises nothing narrower.
        raise FormatError(f"cannot read {name}: {error}") from None


def _add_missing_tokens(tokenizer: Tokenizer, added: Mapping[str, Mapping[str, Any]]) -> None:
    """Some models list their newest special tokens only in tokenizer_config.json."""
    from tokenizers import AddedToken

    known = tokenizer.get_added_tokens_decoder()
    tokenizer.add_tokens([AddedToken(**added[x]) for x in sorted(added, key=int) if int(x) not in known])


def _content(token: str | Mapping[str, str]) -> str:
    return token if isinstance(token, str) else token["content"]


def _chat_template(folder: Path, config: Mapping[str, Any]) -> str | None:
    template = (
        _read(folder / "chat_template.jinja")
        or config.get("chat_template")
        or read_json(folder / "chat_template.json").get("chat_template")
    )
    if isinstance(template, list):
        template = {named["name"]: named["template"] for named in template}
    if isinstance(template, dict):
        template = template.get("default")
    if not isinstance(template, str | None):
        raise TypeError(f"chat_template is {template!r}")
    return template


def _end_tokens(path: Path) -> list[int | None]:
    value = read_json(path).get("eos_token_id")
    tokens = value if isinstance(value, list) else [value]
    if not all(isinstance(token, int | None) for token in tokens):
        raise FormatError(f"eos_token_id in {path} must be a token's number or a list of them, not {value!r}")
    return tokens


def read_json(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file, or an empty one if there is no such file."""
    try:
        value = {} if (source := _read(path)) is None else json.loads(source)
    except ValueError as error:
        raise FormatError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise FormatError(f"{path} must hold a JSON object, not a {type(value).__name__}")
    return value


def _read(path: Path) -> str | None:
    try:
        source = path.read_text("utf-8-sig")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise FormatError(f"{path} is not text in UTF-8") from None
    refuse_lfs_pointer(source[:64].encode(), path)
    return source
