"""Call a function in another process, which may die."""

import multiprocessing

from conformance.cases import Outcome, Verdict


class Isolated:
    """`function(item)`, or a verdict on how it crashed or hung. A new process takes the next item."""

    def __init__(self, function, seconds: float) -> None:
        self._function, self._seconds, self._process = function, seconds, None

    def __call__(self, item) -> Outcome:
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(self._function, theirs), daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._pipe.send(item)
            if self._pipe.poll(self._seconds):
                return self._pipe.recv()
            problem = f"no answer in {self._seconds} seconds"
        except (EOFError, ConnectionError):
            self._process.join()
            problem = f"the process ended with status {self._process.exitcode}"
        self.close()
        return Outcome(Verdict.CRASHED, problem)

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None


def _serve(function, pipe) -> None:
    while True:
        pipe.send(function(pipe.recv()))
