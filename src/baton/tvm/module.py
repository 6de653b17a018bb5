"""`tvm.module`, the old name for part of `tvm.runtime`."""

from baton.tvm.runtime import Module, enabled
from baton.tvm.runtime import load_module as load

__all__ = ["Module", "enabled", "load"]
