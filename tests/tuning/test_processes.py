"""Real processes: ones that crash, ones that are killed, and a Dask cluster."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from functools import partial
from itertools import pairwise

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import baton
from baton.api.compile import tunable_for
from baton.cli.main import app
from baton.tuning import cluster, records
from baton.tuning.records import Outcome
from baton.tuning.runners import Job, LocalRunner
from tests.frontends.onnx.models import model_of
from tests.tuning import cases
from tests.tuning.cases import BACKEND, W1, X, is_alive, measuring_processes, one_product, wait_until


@pytest.fixture(autouse=True)
def bytecode_is_kept(monkeypatch):
    """A dozen processes import the compiler, which would otherwise be most of these tests' time."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "records.jsonl"


@pytest.fixture
def start(tmp_path):
    """Starts Python in a folder of its own, and kills it after the test."""
    started = []

    def run(*words, **options):
        (folder := tmp_path / f"process{len(started)}").mkdir()
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        environment = os.environ | {"PYTHONPATH": paths, "TMPDIR": str(folder)}
        started.append(
            subprocess.Popen([sys.executable, *map(str, words)], cwd=folder, env=environment, **options)
        )
        return started[-1]

    yield run
    for process in started:
        with process:
            process.kill()


def test_candidates_that_crash_hang_or_lie_are_recorded_and_the_search_goes_on(path):
    class Impatient(LocalRunner):
        def next_result(self):
            job = self._waiting[0]
            if getattr(getattr(job.work, "plan", None), "band", None) == cases.HANGS:
                self._waiting[0] = Job(job.work, 0.2)
            return job, super().next_result()[1]

    runner = Impatient(cases.FaultyBackend(**vars(BACKEND)))
    try:
        report = cases.run_session(one_product(), runner, path)
    finally:
        runner.close()
    found = {x.plan["band"]: x for x in records.read(path) if x.plan and x.outcome is not Outcome.CHOSEN}
    assert (report.trials, report.failed) == (6, 4)
    assert found[cases.CRASHES].outcome is found[cases.RAISES].outcome is Outcome.CRASHED
    assert "Abort" in found[cases.CRASHES].detail and "no such tile" in found[cases.RAISES].detail
    assert (found[cases.HANGS].outcome, found[cases.LIES].outcome) == (Outcome.HUNG, Outcome.WRONG)
    assert found[cases.WORKS].ratio > 0
    assert not measuring_processes()


def test_the_command_resumes_after_a_kill_and_after_ctrl_c(path, tmp_path, start):
    onnx.save(model_of("float[12, 16] x", "y = MatMul(x, w)", w=W1), source := tmp_path / "m.onnx")
    main = (
        "import signal as s; s.signal(s.SIGINT, s.default_int_handler); import baton.cli.main as m; m.main()"
    )
    command, known = ["-c", main, "tune", source, "-o", path, "--threads", 1], []
    for stop, status in [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)]:
        process = start(*command, stderr=subprocess.PIPE, text=True)
        wait_until(lambda known=known: path.exists() and len(records.read(path)) >= len(known) + 2)
        (child,) = measuring_processes(process.pid)
        process.send_signal(stop)
        assert process.wait() == status
        wait_until(lambda child=child: not is_alive(child))
        assert records.read(path)[: len(known)] == known
        known = records.read(path)
    said = process.stderr.read()
    assert "searching: " in said and "again to resume" in said and "Traceback" not in said
    assert len({str(x.plan) for x in known}) == len(known)

    finishing = CliRunner().invoke(app, [*map(str, command[2:]), "--seconds", "0", "--json"])
    report = json.loads(finishing.stdout)
    assert (report["trials"], report["resumed"]) == (0, len(known))
    np.testing.assert_allclose(baton.compile(source, threads=1, tuning=path)(X), X @ W1, atol=1e-5)


def test_a_cluster_times_one_job_at_a_time_and_outlives_a_worker(path, tmp_path, start, monkeypatch):
    import distributed

    local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    start("-m", "dask", "scheduler", *local, "--port", 0, "--scheduler-file", file := tmp_path / "at.json")
    address = json.loads(
        wait_until(lambda: file.exists() and file.read_text().endswith("}") and file.read_text())
    )["address"]
    workers = [start("-m", "dask", "worker", address, *local, "--nthreads", 2, "--no-nanny") for _ in "ab"]
    with distributed.Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)

    runner = cluster.ClusterRunner(address, partial(tunable_for, "cpu", 1, 3, None))
    try:
        nap = partial(eval, "[(t := __import__('time')).monotonic(), t.sleep(0.1) or t.monotonic()]")
        for _ in range(3):
            runner.submit(Job(nap, 30))
        spans = sorted(runner.next_result()[1] for _ in range(3))
    finally:
        runner.close()
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))

    def kill_the_busy_worker(report):
        if report.trials == 2 and report.latest:
            (busy,) = [worker for worker in workers if measuring_processes(worker.pid)]
            orphans.extend(measuring_processes(busy.pid))
            # It dies with the next job in hand.
            orphans[0].suspend()
            threading.Timer(0.5, lambda: (busy.kill(), orphans[0].resume())).start()

    orphans = []
    report = baton.tune(
        one_product(), path, trials=4, threads=1, scheduler=address, progress=kill_the_busy_worker
    )
    assert (report.trials, report.failed, len(orphans)) == (4, 0, 1)
    wait_until(lambda: not is_alive(orphans[0]) and not measuring_processes())
    tuned = baton.compile(one_product(), threads=1, tuning=path)
    np.testing.assert_allclose(tuned(X), np.maximum(X @ W1, 0), atol=1e-5)

    for worker in workers:
        worker.kill()
        worker.wait()
    monkeypatch.setattr(cluster, "SECONDS_WITHOUT_WORKERS", 0)
    with distributed.Client(address, set_as_default=False) as client:
        wait_until(lambda: not client.nthreads())
    with pytest.raises(baton.BatonError, match="no usable worker"):
        baton.tune(one_product(), path, scheduler=address)


def test_a_scheduler_that_is_not_there(path, monkeypatch):
    monkeypatch.setattr(cluster, "SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(baton.BatonError, match="cannot reach a Dask scheduler"):
            baton.tune(one_product(), path, scheduler=f"127.0.0.1:{unheard.getsockname()[1]}")


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"seconds": float("nan")}, "seconds must"),
        ({"trials": 1.5}, "trials must"),
        ({"timeout": 0}, "timeout must"),
        ({"target": "reference"}, "no kernels to tune"),
        ({"inputs": {"y": X}}, "no input 'y'"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(path, options, problem):
    with pytest.raises(baton.BatonError, match=problem):
        baton.tune(one_product(), path, **options)
    assert not path.exists()
