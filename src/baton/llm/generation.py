"""Generate text a token at a time, and keep the key-value (KV) cache from one prompt to the next."""

from __future__ import annotations

import collections
import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from collections.abc import Generator as Coroutine
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from baton.base.errors import InputError, did_you_mean
from baton.llm.sampling import Floats, Sampler, Sampling, require_count
from baton.llm.streaming import TextStream
from baton.llm.text import Prompt, Text

StopReason = Literal["stop_token", "stop_string", "max_tokens", "context"]


class Session(Protocol):
    """A model with its cache of the tokens that it has read."""

    @property
    def tokens(self) -> Sequence[int]: ...

    def feed(self, tokens: Sequence[int], /) -> Floats: ...

    def truncate(self, length: int, /) -> None: ...


@dataclass
class Statistics:
    """What a generation has done so far. The times leave out what the caller does between pieces."""

    prompt_tokens: int
    reused_tokens: int = 0
    """How many of the prompt's tokens were in the cache already."""
    generated_tokens: int = 0
    """A stop token counts as one."""
    prompt_seconds: float = 0.0
    """Until the first token was chosen."""
    decoding_seconds: float = 0.0
    """For all the tokens after the first."""
    stop_reason: StopReason | None = None
    """None until the text has come to its end."""

    @property
    def prompt_tokens_per_second(self) -> float:
        return (self.prompt_tokens - self.reused_tokens) / self.prompt_seconds if self.prompt_seconds else 0.0

    @property
    def tokens_per_second(self) -> float:
        return (self.generated_tokens - 1) / self.decoding_seconds if self.decoding_seconds else 0.0


class Generation(Iterator[str]):
    """The pieces of a text, each computed when it is asked for."""

    def __init__(self, pieces: Coroutine[str, None, None], statistics: Statistics) -> None:
        self._pieces, self.statistics = pieces, statistics

    def __next__(self) -> str:
        return next(self._pieces)

    def close(self) -> None:
        """Stop early, and leave the cache to the next prompt. Dropping the generation does the same."""
        self._pieces.close()


class Generator:
    """Generates from any number of prompts, in turn or at once.

    A generation has a session to itself while it runs. The session of the last one to end is kept, so the
    next turn of a conversation reads only the tokens that are new.
    """

    def __init__(self, text: Text, new_session: Callable[[], Session], context: int) -> None:
        self._text, self._new_session, self._context = text, new_session, context
        self._idle = collections.deque[Session](maxlen=1)  # Its `pop` and `append` need no lock.

    def generate(
        self,
        prompt: Prompt,
        *,
        max_tokens: int | None = None,
        stop: str | Sequence[str] | None = None,
        **sampling: Any,
    ) -> Generation:
        """Continue a string, or answer a list of messages. `sampling` holds the fields of `Sampling`."""
        settings, stops = checked_settings(max_tokens, stop, sampling)
        tokens = self._text.encode(prompt)
        if not tokens:
            raise InputError("the prompt is empty, so the model has nothing to continue")
        if len(tokens) > self._context:
            raise InputError(
                f"the prompt has {len(tokens)} tokens, but the model's context holds {self._context}"
            )
        statistics = Statistics(len(tokens))
        stream = TextStream(self._text, stops, is_continuation=isinstance(prompt, str) and prompt != "")
        pieces = self._pieces(tokens, Sampler(settings, tokens), stream, max_tokens, statistics)
        return Generation(pieces, statistics)

    def _pieces(
        self,
        prompt: list[int],
        sampler: Sampler,
        stream: TextStream,
        max_tokens: int | None,
        statistics: Statistics,
    ) -> Coroutine[str, None, None]:
        if max_tokens == 0:
            statistics.stop_reason = "max_tokens"
            return
        session = self._take_session()
        try:
            # The last token is always read again, since its logits are not kept.
            statistics.reused_tokens = _common_length(session.tokens, prompt[:-1])
            session.truncate(statistics.reused_tokens)
            unread = prompt[statistics.reused_tokens :]
            while True:
                start = time.perf_counter()
                token = sampler.draw(session.feed(unread))
                is_stop_token = token in self._text.stop_tokens
                piece = "" if is_stop_token else stream.add(token)
                _count_token(statistics, time.perf_counter() - start)
                reason = "stop_token" if is_stop_token else self._limit_reached(statistics, max_tokens)
                if reason or stream.has_met_stop:
                    break
                if piece:
                    yield piece
                unread = [token]
        finally:
            self._idle.append(session)
        piece += stream.finish()
        statistics.stop_reason = "stop_string" if stream.has_met_stop else reason
        if piece:
            yield piece

    def _take_session(self) -> Session:
        try:
            return self._idle.pop()
        except IndexError:
            pass
        return self._new_session()

    def _limit_reached(self, statistics: Statistics, max_tokens: int | None) -> StopReason | None:
        if statistics.generated_tokens == max_tokens:
            return "max_tokens"
        return "context" if statistics.prompt_tokens + statistics.generated_tokens > self._context else None


def _count_token(statistics: Statistics, seconds: float) -> None:
    if statistics.generated_tokens:
        statistics.decoding_seconds += seconds
    else:
        statistics.prompt_seconds = seconds
    statistics.generated_tokens += 1


def _common_length(a: Sequence[int], b: Sequence[int]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def checked_settings(
    max_tokens: object, stop: object, sampling: dict[str, Any]
) -> tuple[Sampling, list[str]]:
    """Refuse any bad setting of `generate`, and return the sampler's settings and the stop strings."""
    require_count("max_tokens", max_tokens)
    known = ["max_tokens", "stop", *(field.name for field in dataclasses.fields(Sampling))]
    for name in sampling:
        if name not in known:
            hint = did_you_mean(name, known) or f"it has {', '.join(known)}"
            raise InputError(f"generate has no setting {name!r}", hint=hint)
    return Sampling(**sampling), _checked_stops(stop)


def _checked_stops(stop: object) -> list[str]:
    if stop is None:
        return []
    stops: list[Any] = list(stop) if isinstance(stop, list | tuple | set) else [stop]
    if not all(isinstance(string, str) and string for string in stops):
        raise InputError(f"stop must be a string or a list of strings, none of them empty, not {stop!r}")
    return stops
