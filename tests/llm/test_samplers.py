import numpy as np
import pytest
import torch
import transformers

import baton
from baton.llm.sampling import Sampler, Sampling, candidates

LOGITS = 3 * np.random.default_rng(0).standard_normal(1000, "float32")


def chances_by_transformers(logits, sampling, seen=(0,)):
    steps = [
        transformers.RepetitionPenaltyLogitsProcessor(float(sampling.repetition_penalty)),
        transformers.TemperatureLogitsWarper(float(sampling.temperature or 1)),
        transformers.TopKLogitsWarper(sampling.top_k or len(logits)),
        transformers.TopPLogitsWarper(sampling.top_p),
        transformers.MinPLogitsWarper(sampling.min_p),
    ]
    scores = torch.tensor(logits[None], dtype=torch.float64)
    return transformers.LogitsProcessorList(steps)(torch.tensor([seen]), scores).softmax(-1)[0].numpy()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 2},
        {"top_k": 1},
        {"top_k": 40},
        {"top_k": 5000},
        {"top_p": 0},
        {"top_p": 0.9},
        {"top_p": 0.99, "temperature": 3},
        {"min_p": 0.05},
        {"min_p": 1},
        {"top_k": 50, "top_p": 0.8, "min_p": 0.1, "temperature": 1.5},
    ],
    ids=str,
)
def test_the_chances_are_those_of_transformers(settings):
    tokens, weights = candidates(LOGITS, Sampling(**settings))
    chances = np.zeros(len(LOGITS))
    chances[slice(None) if tokens is None else tokens] = weights / weights.sum()
    np.testing.assert_allclose(chances, chances_by_transformers(LOGITS, Sampling(**settings)), rtol=1e-4)


@pytest.mark.parametrize("top_k", [None, 3])
def test_tokens_are_drawn_as_often_as_their_chances_say(top_k):
    logits = np.full(1000, -np.inf, "float32")
    logits[[0, 255, 256, 700, 999]] = [0.5, 1, -1, 0, 2]
    sampling, draws = Sampling(temperature=1, top_k=top_k, seed=0), 5000
    sampler, expected = Sampler(sampling), draws * chances_by_transformers(logits, sampling)
    counts = np.bincount([sampler.draw(logits) for _ in range(draws)], minlength=1000)
    assert (abs(counts - expected) <= 4 * np.sqrt(expected)).all()


@pytest.mark.parametrize("shift", [0, -20])
def test_the_penalty_falls_on_the_prompt_and_on_what_was_drawn(shift):
    logits, sampling = LOGITS + shift, Sampling(temperature=0, repetition_penalty=1.5)
    seen = [int(logits.argmax())] * 2
    sampler = Sampler(sampling, seen)
    for _ in range(20):
        seen.append(sampler.draw(logits))
        assert seen[-1] == chances_by_transformers(logits, sampling, seen[:-1]).argmax()
    assert len(set(seen)) > 3
    np.testing.assert_array_equal(logits, LOGITS + shift)


@pytest.mark.filterwarnings("error")
def test_extreme_temperatures_reach_their_limits():
    logits = np.array([0, -np.inf, 50, 1], "float32")
    cold, hot = (Sampler(Sampling(temperature, seed=0)) for temperature in (1e-300, 1e300))
    assert {cold.draw(logits) for _ in range(50)} == {2}
    assert {hot.draw(logits) for _ in range(50)} == {0, 2, 3}


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_nan_among_the_logits_is_an_error(temperature):
    with pytest.raises(baton.BatonError, match="token 1 the logit nan"):
        Sampler(Sampling(temperature)).draw(np.array([0, np.nan, 1], "float32"))
