from concurrent.futures import ThreadPoolExecutor

import pytest

import baton
from baton.llm.generation import Generator
from tests.llm.tiny_text import SAMPLES, FakeSession, ScriptedSession, byte_level_text, sentencepiece_text

HELLO = [{"role": "user", "content": "Hello"}]
each_tokenizer = pytest.mark.parametrize("make_text", [byte_level_text, sentencepiece_text])


def tokens_of(text, string):
    return text.tokenizer.encode(string, add_special_tokens=False).ids


def saying(text, script, context=1000):
    session = ScriptedSession(text, script)
    return Generator(text, lambda: session, context), session


def babbling():
    text, sessions = byte_level_text(), []

    def new_session():
        sessions.append(session := FakeSession(text))
        return session

    return Generator(text, new_session, 1000), sessions


def alone(prompt):
    return list(babbling()[0].generate(prompt, max_tokens=30, seed=1))


@each_tokenizer
@pytest.mark.parametrize("sample", SAMPLES)
def test_the_pieces_are_whole_characters_and_add_up_to_the_text(make_text, sample):
    text = make_text()
    script = [*tokens_of(text, sample), 2]
    generation = saying(text, script)[0].generate(HELLO)
    pieces = list(generation)
    assert "".join(pieces) == sample
    assert len(pieces) > 5 and all(pieces)
    assert generation.statistics.stop_reason == "stop_token"
    assert generation.statistics.generated_tokens == len(script)


def test_a_continuation_keeps_its_first_space():
    text = sentencepiece_text()
    generator, _ = saying(text, [*tokens_of(text, "the hero"), 2])
    assert "".join(generator.generate("語")) == " the hero"


@each_tokenizer
def test_a_character_that_max_tokens_cuts_is_dropped(make_text):
    script = tokens_of(make_text(), "ab𝄞")
    generation = saying(make_text(), script)[0].generate(HELLO, max_tokens=len(script) - 1)
    assert "".join(generation) == "ab"
    assert generation.statistics.stop_reason == "max_tokens"


@pytest.mark.parametrize(
    ("stop", "expected", "reason"),
    [
        ("xxy", "a x", "stop_string"),
        (["z", "y 語"], "a xxx", "stop_string"),
        ("a", "", "stop_string"),
        ("xxxx", "a xxxy 語 z", "stop_token"),
        (" z!", "a xxxy 語 z", "stop_token"),
    ],
)
def test_a_stop_string_and_what_may_become_one_are_held_back(stop, expected, reason):
    text = byte_level_text()
    generation = saying(text, [*tokens_of(text, "a xxxy 語 z"), 2])[0].generate(HELLO, stop=stop)
    assert "".join(generation) == expected
    assert generation.statistics.stop_reason == reason


def test_text_is_released_as_soon_as_it_cannot_start_a_stop_string():
    text = byte_level_text()
    generator, _ = saying(text, [*map(text.tokenizer.token_to_id, "axxb"), 2])
    assert list(generator.generate("go", stop="xy")) == ["a", "x", "xb"]


def test_generation_ends_where_the_context_does():
    text = byte_level_text()
    generator, session = saying(text, tokens_of(text, "q") * 20, context=8)
    generation = generator.generate("zzzzz")
    assert "".join(generation) == "qqqq"
    assert (generation.statistics.stop_reason, len(session.tokens)) == ("context", 8)
    with pytest.raises(baton.InputError, match="has 9 tokens, but the model's context holds 8"):
        generator.generate("z" * 9)


def test_no_tokens_cost_nothing():
    generator, sessions = babbling()
    assert list(generator.generate("a", max_tokens=0)) == sessions == []


def test_the_next_turn_reads_only_what_is_new():
    text = byte_level_text()
    generator, session = saying(text, [*tokens_of(text, "Hi"), 2, 2])
    answer = {"role": "assistant", "content": "".join(generator.generate(HELLO))}
    read_before = len(session.tokens)
    generation = generator.generate([*HELLO, answer, *HELLO])
    assert list(generation) == []
    prompt = text.encode([*HELLO, answer, *HELLO])
    assert (list(session.tokens), session.reads[-1]) == (prompt, prompt[read_before:])
    assert generation.statistics.reused_tokens == read_before


def test_a_reused_cache_gives_what_a_fresh_one_does():
    generator, sessions = babbling()
    for prompt in ["one two", "one two", "one", "one three", "four"]:
        assert list(generator.generate(prompt, max_tokens=30, seed=1)) == alone(prompt)
    assert len(sessions) == 1
    assert list(generator.generate("four", max_tokens=30, seed=2)) != alone("four")


def test_interleaved_and_concurrent_generations_do_not_disturb_each_other():
    generator, _ = babbling()
    first, second = (generator.generate(prompt, max_tokens=30, seed=1) for prompt in ("one", "two"))
    assert list(zip(first, second, strict=False)) == list(zip(alone("one"), alone("two"), strict=False))
    prompts = [f"prompt {i}" for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        texts = list(pool.map(lambda x: list(generator.generate(x, max_tokens=30, seed=1)), prompts))
    assert texts == list(map(alone, prompts))


def test_a_closed_or_dropped_generation_gives_its_session_back():
    generator, sessions = babbling()
    next(generator.generate("one"))
    next(kept := generator.generate("two"))
    kept.close()
    assert list(generator.generate("one", max_tokens=30, seed=1)) == alone("one")
    assert len(sessions) == 1


def test_the_cache_survives_an_interrupt():
    generator, _ = saying(byte_level_text(), [50, KeyboardInterrupt(), 2])
    with pytest.raises(KeyboardInterrupt):
        list(generator.generate("zzzz"))
    assert list(generation := generator.generate("zzzz")) == []
    assert generation.statistics.reused_tokens == 3


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ("", {}, "prompt is empty"),
        ("caf\udce9", {}, "not valid Unicode"),
        (b"a", {}, "not a bytes"),
        ([], {}, "no messages"),
        (HELLO[0], {}, "not a dict"),
        (["Hello"], {}, "message 0 is a str"),
        ([{"role": "user"}], {}, "message 0 needs a string as its 'content'"),
        ("a", {"max_tokens": -1}, "max_tokens"),
        ("a", {"max_tokens": 1.5}, "max_tokens"),
        ("a", {"temperature": -1}, "temperature"),
        ("a", {"temperature": float("nan")}, "temperature"),
        ("a", {"top_k": True}, "top_k"),
        ("a", {"top_p": 90}, "top_p"),
        ("a", {"min_p": "0.1"}, "min_p"),
        ("a", {"repetition_penalty": 0}, "repetition_penalty"),
        ("a", {"seed": "x"}, "seed"),
        ("a", {"stop": ["x", ""]}, "stop must be"),
        ("a", {"stop": [2]}, "stop must be"),
        ("a", {"max_new_tokens": 2}, "did you mean 'max_tokens'"),
    ],
)
def test_a_bad_argument_is_refused_at_the_call(prompt, settings, message):
    with pytest.raises(baton.InputError, match=message):
        babbling()[0].generate(prompt, **settings)
