"""The frequencies of rotary position embeddings (RoPE), and the ways to scale them for a longer context."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from baton.base.dtype import Array
from baton.base.errors import UnsupportedError
from baton.llm.config import Config


@dataclass(frozen=True, eq=False)
class Rotary:
    """At position `p`, features `i` and `i + len(frequencies)` of a head turn by `p * frequencies[i]`."""

    frequencies: Array
    magnitude: float = 1.0
    """What the turned features are multiplied by."""
    long_frequencies: Array | None = None
    """LongRoPE uses these, at every position, once a sequence has more than `short_context` tokens."""
    short_context: int = 0


def rotary_of(settings: Config, depth: int, context: int) -> Rotary:
    """Return the embedding that transformers' `rope_parameters` describe, for heads of `depth` features."""
    kind = str(settings.get("rope_type", settings.get("type", "default")))
    if kind not in _SCALINGS:
        problem = f"{settings.place} asks for the rotary scaling {kind!r}, which Baton does not have"
        raise UnsupportedError(problem, hint=f"it has {', '.join(_SCALINGS)}")
    turned = int(depth * settings.positive("partial_rotary_factor", 1))
    if turned % 2 or not 0 < turned <= depth:
        raise UnsupportedError(f"a rotary embedding cannot turn {turned} of a head's {depth} features")
    plain = settings.positive("rope_theta") ** -(np.arange(0, turned, 2) / turned)
    # A GGUF file of Llama 3 holds its scaling in this form.
    return _SCALINGS[kind](plain / _divisors(settings, "divisors", plain), settings, context)


def _divisors(settings: Config, name: str, plain: Array) -> Array:
    found = settings.sequence(name, len(plain), [1] * len(plain) if name == "divisors" else None)
    return np.array([Config({name: x}, settings.place).positive(name) for x in found])


def _blended(plain: Array, factor: float, slowed: Array) -> Array:
    """Divide each frequency by `factor` where `slowed` is 1 or more, and keep it where that is 0 or less."""
    return np.asarray(plain * (1 + np.clip(slowed, 0, 1) * (1 / factor - 1)))


def _llama3(plain: Array, settings: Config, context: int) -> Rotary:
    turns = plain * settings.count("original_max_position_embeddings", context) / math.tau
    low, high = settings.positive("low_freq_factor"), settings.positive("high_freq_factor")
    return Rotary(_blended(plain, settings.positive("factor"), (high - turns) / max(high - low, 1e-9)))


def _yarn(plain: Array, settings: Config, context: int) -> Rotary:
    original = settings.count("original_max_position_embeddings", context)
    factor = settings.positive("factor", context / original)

    def pair_that_turns(times: float) -> float:
        return len(plain) * math.log(original / math.tau / times) / math.log(settings.positive("rope_theta"))

    def magnitude(strength: float) -> float:
        return 1 + 0.1 * strength * math.log(max(factor, 1))

    first = pair_that_turns(settings.positive("beta_fast", 32))
    last = pair_that_turns(settings.positive("beta_slow", 1))
    if settings.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * len(plain) - 1)
    strengths = settings.number("mscale", 0), settings.number("mscale_all_dim", 0)
    usual = magnitude(strengths[0]) / magnitude(strengths[1]) if all(strengths) else magnitude(1)
    slowed = (np.arange(len(plain)) - first) / (last - first or 1e-3)
    return Rotary(_blended(plain, factor, slowed), settings.positive("attention_factor", usual))


def _longrope(plain: Array, settings: Config, context: int) -> Rotary:
    original = settings.count("original_max_position_embeddings", context)
    factor = max(settings.positive("factor", context / original), 1)
    usual = math.sqrt(1 + math.log(factor) / math.log(max(original, 2)))
    short, long = (plain / _divisors(settings, name, plain) for name in ("short_factor", "long_factor"))
    return Rotary(short, settings.positive("attention_factor", usual), long, original)


_SCALINGS: dict[str, Callable[[Array, Config, int], Rotary]] = {
    "default": lambda plain, settings, context: Rotary(plain),
    "linear": lambda plain, settings, context: Rotary(plain / settings.positive("factor")),
    # It changes the frequencies only beyond the context, where Baton does not go.
    "dynamic": lambda plain, settings, context: Rotary(plain),
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
    "su": _longrope,
}
