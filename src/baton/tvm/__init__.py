"""TVM's Python interface, as names for what Baton does. docs/from-tvm.md describes it."""

from baton.tvm import (
    arith,
    auto_scheduler,
    autotvm,
    contrib,
    error,
    instrument,
    ir,
    module,
    relax,
    relay,
    runtime,
    script,
    target,
    te,
    testing,
    tir,
    topi,
    transform,
)
from baton.tvm.aliases import add_aliases
from baton.tvm.driver import build, lower
from baton.tvm.error import TVMError
from baton.tvm.importing import explain_missing_names, install
from baton.tvm.ir import IRModule
from baton.tvm.old_tensors import *  # noqa: F403
from baton.tvm.runtime import cpu, cuda, device
from baton.tvm.runtime.devices import metal, opencl, rocm, vulkan
from baton.tvm.runtime.registry import get_global_func, register_func
from baton.tvm.saving import load_json, save_json
from baton.tvm.transform import build_config

__version__ = "0.19.0"
"""Of the interface. Scripts choose their spellings by it."""

gpu, context = cuda, device
vars(ir).update(load_json=load_json, save_json=save_json)  # They know Relax, which is built on `ir`.

add_aliases()
explain_missing_names()
