"""Damage to text and to bytes, as editing, truncation and bad disks do it."""

import re

_WORDS = ["0", "-1", "1e999", "99999999999999999999", "?", "()", "[]", "None", '""', "%x", "@main", "é", "\0"]


def mutated_text(text, rng):
    tokens = re.findall(r"\w+|\s+|.", re.sub(r"/\*.*?\*/", "", text))
    places = [i for i, token in enumerate(tokens) if not token.isspace()]
    for at in rng.sample(places, rng.randint(1, 2)):
        alike = [tokens[i] for i in places if _kind(tokens[i]) == _kind(tokens[at])]
        tokens[at] = rng.choice(["", tokens[at] * 2, rng.choice(_WORDS), *rng.choices(alike, k=4)])
    return "".join(tokens[: rng.choice(places) if rng.random() < 0.05 else None])


def _kind(token):
    return token[:1].isdigit(), token[:1].isalpha()


def mutated_bytes(contents, rng):
    # A zip archive's structure is at its two ends.
    at = rng.choice([rng.randrange(len(contents)), rng.randrange(60), len(contents) - rng.randint(1, 250)])
    before, after = contents[:at], contents[at + 1 :]
    flipped = bytes([contents[at] ^ 1 << rng.randrange(8)])
    return before + rng.choice([b"", after, rng.randbytes(4) + after[3:], *[flipped + after] * 3])
