"""A compiled language model, and a sequence of tokens in it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from baton.base.dtype import Array
from baton.base.errors import BoundsError, FormatError, InputError
from baton.base.forks import Lock
from baton.base.overwrites import protecting_inputs
from baton.llm.generation import Generation, Generator
from baton.llm.text import Prompt, Text
from baton.runtime import archive
from baton.runtime.model import Model, NativeModel
from baton.runtime.session import Session

_CHUNK = 256
"""Tokens in one call. Longer calls are no faster, need more memory, and keep Ctrl-C waiting."""


@dataclass(frozen=True)
class Description:
    """What a saved language model holds beside its program."""

    vocabulary: int
    context: int
    short_context: int
    """A sequence that is longer is computed with other rotary frequencies, from its start."""
    text: Text

    @staticmethod
    def decode(data: bytes, path: Path) -> Description:
        if not data:
            raise FormatError(
                f"{path} is a saved model, but no language model", hint="open it with `baton.load`"
            )
        try:
            fields = json.loads(data)
            return Description(**fields | {"text": Text(**fields["text"])})
        except (ValueError, TypeError, LookupError) as error:
            hint = "if a newer Baton saved it, upgrade"
            raise FormatError(f"cannot use the description in {path}: {error}", hint=hint) from None


class LanguageModel:
    """A language model, as `baton.llm.load` returns it. Any number of sessions may share it."""

    def __init__(self, model: Model, description: Description, sources: Iterable[Path] = ()) -> None:
        self.model, self._description, self._sources = model, description, tuple(sources)
        self.text, self.vocabulary, self.context = (
            description.text,
            description.vocabulary,
            description.context,
        )
        self._generator = Generator(self.text, lambda: TokenSession(model, description), self.context)

    def session(self) -> TokenSession:
        """Return an empty sequence, with a KV cache of its own."""
        return TokenSession(self.model, self._description)

    def generate(self, prompt: Prompt, **settings: Any) -> Generation:
        """Continue a text, or answer a list of messages, a piece at a time. See docs/language-models.md."""
        return self._generator.generate(prompt, **settings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the compiled model and its tokenizer to one file, atomically, for `baton.llm.load`."""
        if isinstance(native := getattr(self.model, "inner", None), NativeModel):
            attachment = json.dumps(asdict(self._description)).encode()
            with protecting_inputs(self._sources):
                archive.write(replace(native.program, attachment=attachment), path)
        else:
            self.model.save(path)  # The reference target says why it cannot.

    def __reduce__(self) -> tuple[Any, ...]:
        return LanguageModel, (self.model, self._description)

    def __repr__(self) -> str:
        return f"<baton.llm.LanguageModel with {self.vocabulary} tokens and a context of {self.context}>"


class TokenSession:
    """A sequence of tokens, with its KV cache. After an error or Ctrl-C it is as it was before that call."""

    def __init__(self, model: Model, description: Description) -> None:
        self._model, self._description, self._lock = model, description, Lock()
        self._cache, self._is_long = model.session(), False
        self._tokens: list[int] = []

    @property
    def tokens(self) -> tuple[int, ...]:
        return tuple(self._tokens)

    def feed(self, tokens: Sequence[int] | Array, all_logits: bool = False) -> Array:
        """Append tokens, and return the logits after the last, or with `all_logits` after each."""
        with self._lock:
            new, length = self._checked(tokens), len(self._tokens)
            before, is_long = (
                (self._cache, self._is_long),
                length + len(new) > self._description.short_context,
            )
            try:
                if is_long != self._is_long:
                    self._cache, self._is_long = self._model.session(), is_long
                    self._run(np.array(self._tokens, np.int64), 0)
                logits = self._run(new, len(new) if all_logits else 1)
                self._tokens += new.tolist()
                return logits if all_logits else logits[0]
            except BaseException:
                self._cache, self._is_long = before
                self._forget_after(length)
                raise

    def truncate(self, length: int) -> None:
        """Forget all but the first `length` tokens."""
        with self._lock:
            self._forget_after(length)

    def __repr__(self) -> str:
        return f"<baton.llm.TokenSession of {len(self._tokens)} tokens>"

    def _forget_after(self, length: int) -> None:
        if not (hasattr(length, "__index__") and 0 <= length <= len(self._tokens)):
            raise InputError(f"the session has {len(self._tokens)} tokens, so it cannot keep {length!r}")
        try:
            self._cache.truncate(length)
        finally:
            del self._tokens[length:]

    def _checked(self, tokens: Sequence[int] | Array) -> Array:
        limits = self._description
        try:
            new = np.asarray(tokens)
        except ValueError:
            new = np.asarray(None)
        if new.ndim != 1 or not len(new) or new.dtype.kind not in "iu":
            hint = "`llm.text.encode` turns a text into tokens" if isinstance(tokens, str) else None
            raise InputError(f"feed takes a list of one or more token ids, not {tokens!r:.60}", hint=hint)
        if (total := len(self._tokens) + len(new)) > limits.context:
            problem = f"{total} tokens are more than the model's context of {limits.context}"
            raise InputError(problem, hint="truncate the session, or give fewer")
        for token in new[(new < 0) | (new >= limits.vocabulary)]:
            raise BoundsError(f"the token {token} is outside the vocabulary, which has {limits.vocabulary}")
        return new.astype(np.int64)

    def _run(self, tokens: Array, wanted: int) -> Array:
        """Append tokens in chunks, and return the logits of the last `wanted`."""
        logits, first = np.empty((wanted, self._description.vocabulary), np.float32), len(tokens) - wanted
        for start in range(0, len(tokens), _CHUNK):
            chunk = tokens[start : start + _CHUNK]
            rows = logits[max(start - first, 0) : max(start + len(chunk) - first, 0)]
            rows[...] = _step(self._cache, chunk, len(rows), self._is_long)
        return logits


def _step(cache: Session, tokens: Array, wanted: int, is_long: bool) -> Array:
    inputs = {"tokens": tokens, "wanted": np.empty((wanted, 0), np.uint8), "is_long": np.array(is_long)}
    return cache.run(inputs)["logits"]
