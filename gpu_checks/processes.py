"""Run Python in another process, until it ends or the time does."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from io import BufferedReader
from pathlib import Path

from gpu_checks import ROOT


def run_python(
    arguments: Sequence[str], environment: Mapping[str, str], log: Path, deadline: float | None
) -> int | None:
    """Return the exit status, or None if `time.monotonic()` reached the deadline first.

    What it prints is shown and appended to `log` as it comes. Nothing that it started is left running.
    """
    process = subprocess.Popen(
        [sys.executable, "-u", *arguments],
        cwd=ROOT,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        process_group=0,
    )
    copier = threading.Thread(target=_copy, args=(process.stdout, log), daemon=True)
    copier.start()
    try:
        return process.wait(deadline and max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        return None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        copier.join(5)  # A process that left the group could keep the pipe open for ever.


def _copy(pipe: BufferedReader, log: Path) -> None:
    with pipe, log.open("ab") as file:
        while chunk := pipe.read1():
            for stream in (file, sys.stdout.buffer):
                stream.write(chunk)
                stream.flush()
