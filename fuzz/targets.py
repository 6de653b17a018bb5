"""The targets whose code can be run here."""

from baton.backends.cpu.target import CpuTarget
from baton.runtime import jit


def runnable_targets():
    """This host, and each narrower x86-64 CPU whose code it can run."""
    named = ["llvm -mcpu=haswell", "llvm -mcpu=x86-64"] if jit.host_triple().startswith("x86") else []
    return ["cpu", *(name for name in named if CpuTarget.parse(name, 1).features <= jit.host_features())]
