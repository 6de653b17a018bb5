"""Release text as its tokens arrive, but never a part of a character or of a stop string."""

from __future__ import annotations

from collections.abc import Sequence

from baton.llm.text import Text

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class TextStream:
    """Takes tokens one at a time, and gives the text that no later token can change."""

    def __init__(self, text: Text, stops: Sequence[str], is_continuation: bool) -> None:
        self._text, self._stops = text, stops
        # SentencePiece drops the space that starts a text. To keep the spaces within one, each token is
        # decoded after a letter, which is then cut off.
        self._letter = text.tokenizer.encode("a", add_special_tokens=False).ids
        self._letter_length = len(text.decode(self._letter))
        self._has_started = is_continuation
        self._undecoded: list[int] = []
        self._held = ""
        self.has_met_stop = False

    def add(self, token: int) -> str:
        self._undecoded.append(token)
        piece = self._decoded()
        # A character's bytes may be spread over several tokens.
        return "" if piece.endswith(_INCOMPLETE) else self._release(piece, is_last=False)

    def finish(self) -> str:
        """Return what was held back. A character that the last token left unfinished is dropped."""
        return "" if self.has_met_stop else self._release(self._decoded().rstrip(_INCOMPLETE), is_last=True)

    def _decoded(self) -> str:
        if self._has_started:
            return self._text.decode(self._letter + self._undecoded)[self._letter_length :]
        return self._text.decode(self._undecoded)

    def _release(self, piece: str, is_last: bool) -> str:
        if piece:
            self._has_started = True
        if self._has_started:
            self._undecoded.clear()
        text = self._held + piece
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self.has_met_stop = True
            return text[: min(found)]
        end = len(text) if is_last else self._start_of_possible_stop(text)
        self._held = text[end:]
        return text[:end]

    def _start_of_possible_stop(self, text: str) -> int:
        starts = (i for i in range(len(text)) if any(stop.startswith(text[i:]) for stop in self._stops))
        return next(starts, len(text))
