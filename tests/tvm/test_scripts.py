"""Whole scripts, each in a process of its own: `python -m baton.tvm`, `install()` and `tvm.testing`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from baton import tvm

PROGRAMS = Path(__file__).parent / "programs"
ROOT = Path(__file__).parents[2]


def python(*arguments):
    command, no_gpu = [sys.executable, *map(str, arguments)], os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(command, capture_output=True, text=True, timeout=600, env=no_gpu)


@pytest.fixture
def script(tmp_path):
    def write(text, name="script.py"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "command",
    [
        pytest.param("quick_start", marks=pytest.mark.exhaustive),
        "quick_start --small",
        "divide_by_zero",
        "custom_operator",
        "multibox_prior",
        "relax_nms",
    ],
)
def test_a_program_that_failed_on_tvm_passes(command):
    name, *arguments = command.split()
    done = python("-m", "baton.tvm", "--cpu", PROGRAMS / f"{name}.py", *arguments)
    assert (done.returncode, done.stdout) == (0, "ok\n"), done.stderr


def test_a_script_gets_its_arguments_its_neighbours_and_its_exit_code(script):
    script("import tvm.relay.testing.mlp, tvm.contrib.graph_runtime", "neighbour.py")
    path = script("import sys, neighbour, tvm\nprint(__name__, sys.argv[1:], tvm.cuda().exist)\nsys.exit(7)")
    done = python("-m", "baton.tvm", path, "--cpu", "--help", "--", "x")
    assert (done.returncode, done.stdout) == (7, "__main__ ['--cpu', '--help', '--', 'x'] False\n")


@pytest.mark.parametrize(
    "failure", ["from tvm import rpc", "raise EOFError('no more')", "raise BrokenPipeError(32, 'gone')"]
)
def test_a_script_that_fails_shows_its_own_line(script, failure):
    done = python("-m", "baton.tvm", script(failure))
    assert done.returncode == 1 and 'script.py", line 1' in done.stderr
    assert "typer" not in done.stderr and "runpy" not in done.stderr


def test_a_missing_script_is_wrong_usage(tmp_path):
    assert python("-m", "baton.tvm", "--cpu", tmp_path / "missing.py").returncode == 2


def test_install_gives_the_same_modules_and_displaces_no_other_tvm(script):
    path = script("""
import sys, types, baton, baton.tvm
sys.modules["tvm"] = types.ModuleType("tvm")
try:
    baton.tvm.install()
except baton.BatonError:
    del sys.modules["tvm"]
baton.tvm.install()
baton.tvm.install()
import tvm.relay.op.nn
from tvm.relay.expr import Var
print(tvm is baton.tvm, Var is baton.tvm.relay.Var, tvm.relay.__name__)
""")
    assert python(path).stdout == "True True baton.tvm.relay\n"


def test_the_helpers_for_pytest(script):
    path = script(
        """
import tvm.testing

size = tvm.testing.parameter(1, 2)
name, length = tvm.testing.parameters(("a", 1), ("bcd", 3))

@tvm.testing.fixture(cache_return_value=True)
def text(name, size):
    return name * size

def test_columns_go_together(text, length, size):
    assert len(text) == length * size

@tvm.testing.parametrize_targets("llvm", "cuda", "hexagon")
def test_listed(target, dev):
    assert (target, dev) == ("llvm", tvm.cpu())

@tvm.testing.uses_gpu
@tvm.testing.parametrize_targets
def test_enabled(dev):
    assert dev.exist

def test_unasked(target, dev):
    assert (target, dev) in tvm.testing.enabled_targets()

@tvm.testing.requires_cuda
def test_skipped():
    raise AssertionError

tvm.testing.main() if __name__ == "__main__" else None
""",
        "test_theirs.py",
    )
    done = python("-m", "baton.tvm", path, "-q")
    assert done.returncode == 0 and "7 passed, 3 skipped" in done.stdout, done.stdout


def test_assert_allclose_minds_values_and_shapes():
    tvm.testing.assert_allclose(tvm.nd.array([1.0, 2.0]), [1, 2.01], atol=0.1)
    for wrong in (np.float64([1, 1.01]), np.float64(1)):
        with pytest.raises(AssertionError):
            tvm.testing.assert_allclose(np.ones(2), wrong)


def test_the_example_trains_its_network():
    done = python(ROOT / "examples" / "train.py")
    first, *_, last = map(float, re.findall(r"loss ([\d.]+)", done.stdout))
    (accuracy,) = re.findall(r"([\d.]+)%", done.stdout)
    assert last < first / 5 and float(accuracy) > 95
