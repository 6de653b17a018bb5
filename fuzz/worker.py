"""Run trials in other processes, each of which is replaced if it dies or hangs."""

import contextlib
import functools
import gc
import pickle
import queue
from collections import deque
from concurrent.futures import ThreadPoolExecutor

from baton.base.isolation import Failure, Isolated
from fuzz import trials

_SECONDS = 600
_AHEAD = 50
"""Jobs that may be done while a slow one is waited for."""


class Worker(Isolated):
    def outcome(self, function, *args):
        result = self.run(pickle.dumps(functools.partial(_serve, function, *args)), _SECONDS)
        return (
            trials.Outcome(problem=f"the worker failed: {result.detail}")
            if isinstance(result, Failure)
            else result
        )

    def trial(self, kind, seed, script):
        """A failure is looked into by a second run. It counts even if that one passes."""
        first = self.outcome(trials.glance, kind, seed)
        if not first.problem:
            return first
        with contextlib.closing(Worker()) as fresh:
            second = fresh.outcome(trials.run, kind, seed, script)
        return second if second.problem else trials.Outcome(problem=f"only once: {first.problem}")


def _serve(function, *args):
    _collect_seldom()
    return function(*args)


@functools.cache
def _collect_seldom():
    """The compiler's memos fill the heap, and every full collection walks them all."""
    gc.freeze()
    gc.set_threshold(100_000, 10, 10)


def in_order(job, items, processes):
    """`job(worker, item)` for each item."""
    idle, pending = queue.SimpleQueue(), deque()

    def run(item):
        worker = idle.get()
        try:
            return job(worker, item)
        finally:
            idle.put(worker)

    with contextlib.ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(processes))
        for _ in range(processes):
            idle.put(stack.enter_context(contextlib.closing(Worker())))
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        for item in items:
            pending.append(threads.submit(run, item))
            while pending and (pending[0].done() or len(pending) > _AHEAD):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
