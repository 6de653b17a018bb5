"""Choose the next token from a model's logits.

The steps are those of transformers, in its order: the repetition penalty, the temperature, top-k, top-p
and min-p. A small model takes a few milliseconds for a token, so none of them sorts the whole vocabulary.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baton.base.errors import BatonError, InputError

Floats = NDArray[np.float32]

_BLOCK = 256
_LARGEST_FACTOR = 1e30
"""Temperatures and penalties beyond this, or its inverse, would not survive arithmetic in float32."""


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.7
    """Divides the logits. At 0 the likeliest token is always taken (greedy decoding)."""
    top_k: int | None = None
    """Keep only so many of the likeliest tokens. None or 0 keeps all."""
    top_p: float = 1.0
    """Keep only the fewest likeliest tokens whose probabilities add up to this (nucleus sampling)."""
    min_p: float = 0.0
    """Keep only the tokens that are at least this share as likely as the likeliest."""
    repetition_penalty: float = 1.0
    """Above 1, it makes the tokens of the prompt and of the text so far less likely."""
    seed: int | None = None

    def __post_init__(self) -> None:
        require_count("top_k", self.top_k)
        require_count("seed", self.seed)
        _require_real("temperature", self.temperature, "of 0 or more", lambda x: x >= 0)
        _require_real("top_p", self.top_p, "from 0 to 1", lambda x: 0 <= x <= 1)
        _require_real("min_p", self.min_p, "from 0 to 1", lambda x: 0 <= x <= 1)
        _require_real("repetition_penalty", self.repetition_penalty, "above 0", lambda x: x > 0)


def require_count(name: str, value: Any) -> None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 0):
        raise InputError(f"{name} must be a whole number of 0 or more, not {value!r}")


def _require_real(name: str, value: Any, bounds: str, is_within: Callable[[float], bool]) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or not is_within(value):
        raise InputError(f"{name} must be a finite number {bounds}, not {value!r}")


class Sampler:
    """Draws the tokens of one text, and remembers them for the repetition penalty."""

    def __init__(self, sampling: Sampling, prompt: Iterable[int] = ()) -> None:
        self._sampling = sampling
        self._random = random.Random(None if sampling.seed is None else int(sampling.seed))
        self._seen = np.array(list(set(prompt)), np.intp)

    def draw(self, logits: Floats) -> int:
        if self._sampling.repetition_penalty == 1:
            return self._choose(logits)
        token = self._choose(_penalized(logits, self._seen, self._sampling.repetition_penalty))
        if token not in self._seen:
            self._seen = np.append(self._seen, token)
        return token

    def _choose(self, logits: Floats) -> int:
        best = int(logits.argmax())  # A NaN counts as the largest.
        if not math.isfinite(logits[best]):
            hint = "its weights may be damaged, or its values too large for the precision"
            raise BatonError(f"the model gave token {best} the logit {logits[best]}", hint=hint)
        if self._sampling.temperature == 0:
            return best
        tokens, weights = candidates(logits, self._sampling)
        index = self._weighted_index(weights)
        return index if tokens is None else int(tokens[index])

    def _weighted_index(self, weights: Floats) -> int:
        """Draw a block and then a place in it, since a running sum is many times slower than a plain one."""
        start = _BLOCK * self._search(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)))
        return start + self._search(weights[start : start + _BLOCK])

    def _search(self, weights: Floats) -> int:
        totals = weights.cumsum(dtype=np.float64)
        # The point is above 0 and at most the total, so it never falls on a weight of 0.
        return int(totals.searchsorted((1 - self._random.random()) * totals[-1]))


def candidates(logits: Floats, sampling: Sampling) -> tuple[NDArray[np.intp] | None, Floats]:
    """Return the tokens that may be drawn, or None for all, and weights in proportion to their chances.

    A token that ties with one that is kept is kept too.
    """
    tokens = None
    if sampling.top_k and sampling.top_k < len(logits):
        rank = len(logits) - sampling.top_k
        tokens = np.flatnonzero(logits >= np.partition(logits, rank)[rank])
        logits = logits[tokens]
    with np.errstate(over="ignore", under="ignore"):
        weights = logits - logits.max()
        weights /= _bounded(sampling.temperature)
        np.exp(weights, out=weights)  # The likeliest token now weighs 1.
    least = max(sampling.min_p, _least_in_nucleus(weights, sampling.top_p) if sampling.top_p < 1 else 0)
    if least == 0:
        return tokens, weights
    kept = np.flatnonzero(weights >= least)
    return kept if tokens is None else tokens[kept], weights[kept]


def _least_in_nucleus(weights: Floats, share: float) -> float:
    total = float(weights.sum())
    # All the weights below this together are less than what is to be left out, so they need no sorting.
    negligible = min((1 - share) * total / len(weights), 1)
    descending = np.sort(weights[weights >= negligible])[::-1]
    last = descending.cumsum(dtype=np.float64).searchsorted(share * total)
    return float(descending[min(int(last), len(descending) - 1)])


def _penalized(logits: Floats, tokens: NDArray[np.intp], penalty: float) -> Floats:
    logits, seen, factor = logits.copy(), logits[tokens], _bounded(penalty)
    logits[tokens] = np.where(seen < 0, seen * factor, seen / factor)
    return logits


def _bounded(factor: float) -> float:
    return min(max(float(factor), 1 / _LARGEST_FACTOR), _LARGEST_FACTOR)
