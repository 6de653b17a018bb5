"""The folder of results. Every file is brought up to date at once, since the run may be cut off."""

import json
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

NOT_RUN = "not run"
_LONGEST_FAILURE = 20_000
"""Characters. The end of a traceback is kept, since it has the message."""


class Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.summary, self._failures = folder / "summary.txt", folder / "failures.txt"
        self._tests = folder / "tests.jsonl"

    def say(self, text: str) -> None:
        """Print a line, and add it to the summary."""
        print(text, flush=True)
        _append(self.summary, text)

    def expect(self, tests: Iterable[str]) -> None:
        """List tests before they run, so that those which never do are known."""
        for test in tests:
            self.record(test, NOT_RUN, 0)

    def record(self, test: str, outcome: str, seconds: float) -> None:
        _append(self._tests, json.dumps({"test": test, "outcome": outcome, "seconds": round(seconds, 2)}))

    def record_failure(self, test: str, seconds: float, explanation: str) -> None:
        self.record(test, "failed", seconds)
        _append(self._failures, f"==== {test}\n{explanation[-_LONGEST_FAILURE:]}\n")

    def outcomes(self, files: Collection[str]) -> Counter[str]:
        """Count the tests of `files` by the last thing that was recorded of each."""
        lines = self._tests.read_text("utf-8").splitlines() if self._tests.exists() else []
        last = {record["test"]: record["outcome"] for record in map(json.loads, lines)}
        return Counter(outcome for test, outcome in last.items() if test.partition("::")[0] in files)


def _append(path: Path, line: str) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(line + "\n")
