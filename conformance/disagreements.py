"""The node tests whose expected outputs Baton does not give, and why."""

import re

DISAGREEMENTS = {
    r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?": (
        "The expected output is a draw from NumPy's generator, which the specification does not prescribe."
    ),
}


def reason_for(test: str) -> str | None:
    return next((reason for names, reason in DISAGREEMENTS.items() if re.fullmatch(names, test)), None)
