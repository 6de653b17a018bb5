"""Once CUDA has started, no process that is forked can use it. So Baton starts it only to run something."""

import subprocess
import sys
from pathlib import Path

from tests.cuda import emulation

SCRIPT = """
import ctypes, sys
[ctypes.CDLL(path, ctypes.RTLD_GLOBAL) for path in sys.argv[2:]]
import numpy as np
import baton
from baton import graph, ops
from baton.runtime.cuda.arrays import DeviceArray
from tests.support import in_a_child

def use_the_gpu():
    try:
        print(DeviceArray.of(np.arange(3)).numpy(), flush=True)
    except baton.DeviceError as error:
        print(error.hint, flush=True)

x = graph.Var("x", type=graph.f32[4])
baton.compile(module := graph.Module.of([x], ops.negative(x)), "cuda -arch=sm_90")
in_a_child(use_the_gpu)

baton.compile(module, "cuda -arch=sm_90", tuning=sys.argv[1])
in_a_child(use_the_gpu)

from cuda.bindings import driver
driver.cuInit(0)  # As another library would.
in_a_child(use_the_gpu)

use_the_gpu()
in_a_child(use_the_gpu)
"""


def test_a_child_has_the_gpu_unless_cuda_had_started_and_is_then_told_why(gpu, tmp_path):
    (records := tmp_path / "records.jsonl").touch()
    command = [sys.executable, "-c", SCRIPT, records, *([emulation.driver_path()] if gpu else [])]
    said = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True).splitlines()
    works, refused = "[0 1 2]", "start processes with the 'spawn' method"
    assert said == [works, works, refused, works, refused]
