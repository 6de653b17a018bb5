"""TVM's Python interface, as names for what Baton does. docs/from-tvm.md describes it."""

from baton.tvm import contrib, error, instrument, ir, relay, runtime, target, te, tir, transform
from baton.tvm.aliases import add_aliases
from baton.tvm.error import TVMError
from baton.tvm.importing import explain_missing_names, install
from baton.tvm.ir import IRModule
from baton.tvm.runtime import cpu, cuda, device
from baton.tvm.runtime.registry import get_global_func, register_func

__version__ = "0.19.0"
"""Of the interface. Scripts choose their spellings by it."""

add_aliases()
explain_missing_names()
