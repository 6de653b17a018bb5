"""The settings that every test runs under, and the choice of cases for the quick run."""

import collections
import gc
import math
import os
import tempfile
import zlib

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["BATON_VERIFY"] = "1"
# The workers already fill the cores, and idle BLAS threads spin.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

_cache = tempfile.TemporaryDirectory()
os.environ["BATON_CACHE_DIR"] = _cache.name


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every case of the sampled and exhaustive tests")
    parser.addoption("--emulate", choices=["aarch64", "avx2"], help="run compiled code under qemu-user")


def pytest_configure(config):
    if name := config.getoption("--emulate"):
        from tests.emulation.emulator import CPUS, emulate

        emulate(CPUS[name], pytest.MonkeyPatch())


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        dropped = {item for item in items if item.get_closest_marker("exhaustive")}
        dropped.update(_beyond_their_share([item for item in items if item not in dropped]))
        config.hook.pytest_deselected(items=list(dropped))
        items[:] = [item for item in items if item not in dropped]


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk PyTorch and ten thousand tests.


def _beyond_their_share(items):
    families = collections.defaultdict(list)
    for item in items:
        if marker := item.get_closest_marker("sampled"):
            group = item.callspec.params[marker.kwargs["per"]] if "per" in marker.kwargs else None
            families[item.function, marker.kwargs["every"], group].append(item)
    for (_, every, _), family in families.items():
        # By a hash and not by position, so that a new case displaces at most one other.
        family.sort(key=lambda item: zlib.crc32(item.name.encode()))
        yield from family[math.ceil(len(family) / every) :]
