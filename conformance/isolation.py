"""Judge a case in another process, which may die."""

import functools
import pickle

from baton.base.isolation import Failure, Isolated
from conformance.cases import Outcome, Verdict


def outcome_in(process: Isolated, function, item, seconds: float) -> Outcome:
    """Return `function(item)`, or a verdict on how it crashed or hung."""
    answer = process.run(pickle.dumps(functools.partial(function, item)), seconds)
    return Outcome(Verdict.CRASHED, answer.detail) if isinstance(answer, Failure) else answer
