"""Run trials in another process, which is replaced if it dies or hangs."""

import functools
import pickle

from baton.tuning.isolation import Failure, Isolated
from fuzz import trials

_SECONDS = 600


class Worker(Isolated):
    def outcome(self, function, *args):
        result = self.run(pickle.dumps(functools.partial(function, *args)), _SECONDS)
        return (
            trials.Outcome(problem=f"the worker failed: {result.detail}")
            if isinstance(result, Failure)
            else result
        )
