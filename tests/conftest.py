"""The settings that every test runs under, and the choice of cases for the quick run."""

import gc
import os
import tempfile

import pytest

from tests import sampling

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["BATON_VERIFY"] = "1"
# The workers already fill the cores, and idle BLAS threads spin.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

_cache = tempfile.TemporaryDirectory()
os.environ["BATON_CACHE_DIR"] = _cache.name
os.environ["BATON_COMPILE_JOBS"] = "1"


@pytest.fixture(autouse=True)
def cache_only_what_the_real_compiler_makes(request):
    """Tests share a kernel cache, which tries its keys. A test that may patch the compiler gets none."""
    if "monkeypatch" in request.fixturenames:
        request.getfixturevalue("monkeypatch").setenv("BATON_CACHE_DIR", os.devnull)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every case of the sampled and exhaustive tests")
    parser.addoption("--salt", help="choose the cases that an earlier run did, which printed this")
    cpus = ["aarch64", "sdot", "avx2"]
    parser.addoption("--emulate", choices=cpus, help="run compiled code under qemu-user")


def pytest_configure(config):
    # Workers of pytest-xdist must collect the same tests, even if a commit is made while they start.
    given = getattr(config, "workerinput", {}).get("salt") or config.option.salt
    config.option.salt = given or sampling.default_salt(config.rootpath)
    if name := config.getoption("--emulate"):
        from tests.emulation.emulator import CPUS, emulate

        emulate(CPUS[name], pytest.MonkeyPatch())


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["salt"] = node.config.option.salt


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        dropped = set(sampling.left_out(items, config.option.salt))
        config.hook.pytest_deselected(items=list(dropped))
        items[:] = [item for item in items if item not in dropped]


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("--all"):
        terminalreporter.write_line(f"to run the same cases again: --salt {config.option.salt}")


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk PyTorch and ten thousand tests.
