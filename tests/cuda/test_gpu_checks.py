"""`python -m gpu_checks`, in a checkout whose tests are planted."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from gpu_checks import ROOT
from gpu_checks.stages import STAGES
from tests.support import require_programs

WORKS = """
import numpy as np
from baton.runtime.cuda.arrays import DeviceArray

def test_works(gpu):
    assert DeviceArray.of(np.arange(3)).numpy().tolist() == [0, 1, 2]
"""

LOSES_THE_GPU = """
import ctypes
import numpy as np
from baton import graph, ops
from baton.backends.cuda.codegen import nvrtc
from tests.cuda import emulation
from tests.cuda.test_smoke_as_it_was import compiled

def test_crashes(gpu, monkeypatch):
    ctypes.c_bool.in_dll(gpu, "faults_are_sticky").value = True
    plant = lambda text: text.replace("sinf(", "((volatile f32*)fault)[1ll << 44] + sinf(")
    monkeypatch.setattr(nvrtc, "compile_all", lambda xs, sm: emulation.compile_all([*map(plant, xs)], sm))
    compiled(ops.sin, graph.f32[4])(np.zeros(4, "float32"))
"""

IMPORTS = """
def test_finds_what_was_brought_and_what_the_caller_had(gpu):
    import brought, of_the_caller

def test_without_a_gpu_is_left_out():
    assert False
"""

HANGS = """
import time

def test_hangs(gpu):
    time.sleep(1000)
"""


@pytest.fixture
def checkout(tmp_path):
    """It has the command, Baton and the emulator, but no tests."""
    require_programs("g++")
    for name in ("gpu_checks", "fuzz", "tests/cuda"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("test_*"))
    for name in (
        "src",
        "pyproject.toml",
        "tests/__init__.py",
        "tests/conftest.py",
        "tests/sampling.py",
        "tests/support.py",
    ):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "tests/cuda/test_smoke_as_it_was.py").symlink_to(ROOT / "tests/cuda/test_smoke.py")
    return tmp_path


def check(checkout, *words, flags=(), **variables):
    command = [sys.executable, *flags, "-m", "gpu_checks", "--jobs=1", "--out=results", *words]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    return subprocess.run(command, cwd=checkout, env=environment | variables, capture_output=True, text=True)


def plant(checkout, **sources):
    for subject, source in sources.items():
        (checkout / f"tests/cuda/test_{subject}.py").write_text(source)


def finished(checkout):
    """The tests' names and outcomes, in the order in which they ended."""
    records = map(json.loads, (checkout / "results/tests.jsonl").read_text().splitlines())
    return list(
        {x["test"].split("::")[-1]: x["outcome"] for x in records if x["outcome"] != "not run"}.items()
    )


def test_every_file_of_tests_is_in_a_stage():
    files = {str(path.relative_to(ROOT)) for path in (ROOT / "tests/cuda").glob("test_*.py")}
    staged = [file for stage in STAGES.values() for file in stage.files]
    assert sorted(staged) == sorted(files - {"tests/cuda/test_gpu_checks.py"})


def test_the_stages_go_on_in_order_after_a_test_loses_the_gpu(checkout):
    plant(checkout, smoke=LOSES_THE_GPU + WORKS, networks=IMPORTS)
    for folder in ("wheels", "callers"):
        (checkout / folder).mkdir()
    with zipfile.ZipFile(checkout / "wheels/brought-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("brought.py", "")
    (checkout / "callers/of_the_caller.py").touch()
    done = check(checkout, "networks", "smoke", "--emulate", "--wheels=wheels", PYTHONPATH="callers")
    assert finished(checkout) == [
        ("test_crashes", "failed"),
        ("test_works", "passed"),
        ("test_finds_what_was_brought_and_what_the_caller_had", "passed"),
    ]
    assert "a kernel crashed on the GPU" in (checkout / "results/failures.txt").read_text()
    summary = (checkout / "results/summary.txt").read_text()
    assert summary.endswith("smoke      1 failed, 1 passed\nnetworks   1 passed\n") and done.returncode == 1


def test_a_hung_test_is_ended_and_the_next_one_runs(checkout):
    plant(checkout, smoke=HANGS + WORKS)
    assert check(checkout, "smoke", "--emulate", "--test-seconds=20").returncode == 1
    assert finished(checkout) == [("test_hangs", "failed"), ("test_works", "passed")]


def test_only_a_run_in_which_all_passes_exits_with_zero(checkout):
    plant(checkout, smoke=WORKS, networks="import nowhere")
    assert check(checkout, "smoke", "--emulate").returncode == 0
    done = check(checkout, "smoke", "networks", "--emulate", "--out=more")
    assert done.returncode == 1 and "smoke      1 passed\nnetworks   1 failed" in done.stdout


def test_it_stops_when_its_time_is_up(checkout):
    plant(checkout, smoke=HANGS)
    done = check(checkout, "smoke", "--emulate", "--seconds=2")
    assert done.returncode == 1 and "The 2 seconds are up" in (checkout / "results/summary.txt").read_text()


def test_missing_packages_are_named_by_a_python_that_has_none(checkout):
    done = check(checkout, "smoke", "tools", flags=["-S"])
    assert "Missing: cuda-bindings, for smoke, tools\n" in done.stdout
    assert "Missing: lark, for tools\n" in done.stdout
    assert "Nothing was run" in done.stdout and (done.returncode, done.stderr) == (1, "")


def test_without_a_gpu_it_says_so_and_keeps_earlier_results(checkout):
    assert check(checkout, "smoke", CUDA_VISIBLE_DEVICES="").returncode == 1
    assert "there is no CUDA d" in (summary := (checkout / "results/summary.txt").read_text())
    assert "Name another folder" in check(checkout, "smoke").stderr
    assert (checkout / "results/summary.txt").read_text() == summary
