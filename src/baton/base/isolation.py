"""Run jobs in a fresh process, which may crash or hang. It is reused until it does."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from baton.base.errors import BatonError, DeviceError

_SECONDS_TO_START = 120
_LONGEST_IDLE = 600


@dataclass(frozen=True)
class Failure:
    detail: str
    is_hang: bool = False
    spoils_process: bool = False
    """After a fault on the GPU, only a new process can use it."""


class Isolated:
    """A job is a pickled function of no arguments. One thread runs jobs; any may `close`."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._is_closed, self._changing = False, threading.RLock()

    def run(self, job: bytes, seconds: float) -> object:
        """What the job returns, or a `Failure`."""
        process = self._started()
        try:
            self._pipe.send_bytes(job)
            # The first message says that the job is unpickled: imports do not count against its time.
            if self._pipe.poll(_SECONDS_TO_START) and self._pipe.recv() and self._pipe.poll(seconds):
                answer = self._pipe.recv()
                if not (isinstance(answer, Failure) and answer.spoils_process):
                    return answer
            else:
                answer = Failure(f"no answer in {seconds:.3g} s", is_hang=True)
        except (EOFError, OSError):
            status = process.wait()
            answer = Failure(signal.strsignal(-status) or "" if status < 0 else f"exit status {status}")
        self._stop()
        self._pipe.close()
        return answer

    def close(self) -> None:
        self._is_closed = True
        self._stop()

    def _started(self) -> subprocess.Popen[bytes]:
        with self._changing:
            if self._is_closed:
                raise BatonError("the process that runs jobs has been closed")
            if self._process is None or self._process.poll() is not None:
                self._stop()
                self._pipe, theirs = Pipe()
                # Not `multiprocessing.Process`, which runs the user's script again and cannot start from a
                # Dask worker. In a session of its own, it is not sent the terminal's Ctrl-C.
                with theirs:
                    self._process = subprocess.Popen(
                        [sys.executable, "-P", "-c", f"import {__name__} as it; it.serve({theirs.fileno()})"],
                        stdin=subprocess.PIPE,
                        stdout=subprocess.DEVNULL,
                        pass_fds=[theirs.fileno()],
                        start_new_session=True,
                        # Thousands of candidates would push every real model out of the cache.
                        env=os.environ
                        | {"PYTHONPATH": os.pathsep.join(sys.path), "BATON_CACHE_DIR": os.devnull},
                    )
            return self._process

    def _stop(self) -> None:
        with self._changing:
            if self._process is not None:
                with self._process:
                    self._process.kill()
                self._process = None


def serve(descriptor: int) -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_end_with_parent, daemon=True).start()
    pipe = Connection(descriptor)
    with contextlib.suppress(EOFError, OSError):
        while pipe.poll(_LONGEST_IDLE):
            pipe.send(_answer(pipe))
    os._exit(0)


def _answer(pipe: Connection) -> object:
    job = pickle.loads(pipe.recv_bytes())
    pipe.send(True)
    try:
        return job()
    except DeviceError as error:
        return Failure(str(error), spoils_process=True)
    except Exception as error:  # Whatever a candidate does is its result.
        return Failure(str(error) if isinstance(error, BatonError) else f"{type(error).__name__}: {error}")


def _end_with_parent() -> None:
    """However the parent ends, its end of the pipe closes. A kernel that hangs does not hold the GIL."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)
