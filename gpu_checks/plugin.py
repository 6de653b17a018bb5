"""The pytest plugin that records results as they come, and replaces a worker that has lost the GPU.

The tests run in pytest-xdist's workers, which it starts again when they die. Its controller gets the reports.
"""

import os
import sys
from pathlib import Path

import pytest

from baton import DeviceError
from baton.runtime.cuda.driver import device
from gpu_checks.results import Results


def pytest_addoption(parser):
    parser.addoption("--results", type=Path, help="the folder that results are written to")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Recorder(Results(config.getoption("--results"))))


def pytest_collection_modifyitems(config, items):
    """Leave out the tests that use no GPU, and those that need the other kind. `make test` runs them."""
    other_kind = "emulator" if os.environ["BATON_TEST_GPU"] == "1" else "real_gpu"
    items[:] = [item for item in items if "gpu" in item.fixturenames and other_kind not in item.fixturenames]


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item):
    """After a kernel crashes, every call to the driver fails, and so would every later test of the worker."""
    try:
        with (gpu := device()).current():
            gpu.wait_for_all_streams()
    except DeviceError as error:
        with item.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
            print(f"\n{item.nodeid} lost the GPU, so its process ends: {error}", file=sys.stderr, flush=True)
        os._exit(1)


class _Recorder:
    def __init__(self, results: Results) -> None:
        self._results, self._has_listed = results, False

    def pytest_xdist_node_collection_finished(self, ids):
        if not self._has_listed:  # Every worker collects the same tests.
            self._has_listed = True
            self._results.expect(ids)

    def pytest_handlecrashitem(self, sched):
        """The test that a dead worker would have run next has been put last. Give it its place back."""
        sched.pending.sort()

    def pytest_collectreport(self, report):
        if report.failed:
            self._results.record_failure(report.nodeid, 0, report.longreprtext)

    def pytest_runtest_logreport(self, report):
        if report.failed:
            explanation = "\n".join([report.capstdout, report.capstderr, report.longreprtext])
            self._results.record_failure(report.nodeid, report.duration, explanation.strip())
        elif report.skipped or report.when == "call":
            self._results.record(report.nodeid, report.outcome, report.duration)
