"""`tvm.runtime`."""

from baton.tvm.runtime import container, ndarray, vm
from baton.tvm.runtime.container import ADT, ShapeTuple, String
from baton.tvm.runtime.devices import Device, cpu, cuda, device
from baton.tvm.runtime.library import load_module
from baton.tvm.runtime.module import Module
from baton.tvm.runtime.ndarray import NDArray
from baton.tvm.runtime.params import (
    load_param_dict,
    load_param_dict_from_file,
    save_param_dict,
    save_param_dict_to_file,
)
from baton.tvm.tir.expr import const, convert


def enabled(target: str) -> bool:
    return device(target).exist
