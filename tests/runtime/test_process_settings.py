"""Baton leaves the settings of the process as it found them."""

import subprocess
import sys

import numpy as np
import onnx

from tests.frontends.onnx.models import model_of

# Baton's dependencies set some of these as they are imported, so they come first.
SCRIPT = """
import gc, locale, logging, os, random, signal, sys, threading, warnings
import llvmlite.binding, numpy as np, onnx

def settings():
    os.umask(mask := os.umask(0))
    tiny = np.float32(1e-38)
    return {
        "environment": dict(os.environ),
        "collector": (gc.get_threshold(), gc.isenabled(), list(gc.callbacks)),
        "warnings": (list(warnings.filters), warnings.formatwarning, warnings.showwarning),
        "signals": (list(map(signal.getsignal, signal.valid_signals())), signal.pthread_sigmask(0, [])),
        "numpy": (np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist()),
        "subnormals and rounding": [(x / np.float32(3)).tobytes() for x in (tiny, -tiny, np.float32(1))],
        "interpreter": (sys.getrecursionlimit(), sys.getswitchinterval(), list(sys.path), sys.excepthook),
        "process": (os.getcwd(), mask, locale.setlocale(locale.LC_ALL), threading.stack_size()),
        "logging and random": (logging.root.level, list(logging.root.handlers), random.getstate()),
    }

before = settings()
import baton
baton.compile("m.onnx", threads=2).save("m.baton")
baton.load("m.baton", threads=2)(np.ones((64, 64), "float32"))
assert baton.check("m.onnx").ok
baton.explain("m.onnx", seconds=0)
changed = [name for name, value in settings().items() if value != before[name]]
assert not changed, changed
"""


def test_compiling_running_and_checking_change_no_setting(tmp_path):
    model = model_of("float[64, 64] x", "y = MatMul(x, w)", w=np.ones((64, 64), "float32"))
    onnx.save(model, tmp_path / "m.onnx")
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, check=True)
