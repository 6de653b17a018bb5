"""TVM has several paths to many of its modules."""

from __future__ import annotations

import importlib

from baton.tvm.importing import alias

_MODULES = {
    "nd": "runtime.ndarray",
    "ndarray": "runtime.ndarray",
    "hybrid": "te.hybrid",
    "container": "runtime.container",
    "contrib.graph_runtime": "contrib.graph_executor",
    "contrib.util": "contrib.utils",
    "relay.frontend.onnx": "relay.frontend",
    "relay.param_dict": "runtime.params",
    "expr": "tir",
    "stmt": "tir",
    "ir_builder": "tir.ir_builder",
    "schedule": "te.schedule",
    "tensor": "te.tensor",
    "parser": "relay.parser",
    "_ffi": "runtime.registry",
    "_ffi.base": "error",
    "ir.instrument": "instrument",
    "ir.transform": "transform",
    "relax.nn": "relax.op.nn",
    "runtime.relax_vm": "relax.vm",
    "script.parser": "script",
    "topi.nn.utils": "topi.nn",
    "topi.util": "topi.utils",
    **{f"topi.{name}": "topi.schedules" for name in ("generic", "x86", "arm_cpu", "cuda")},
    **{f"topi.{name}": "topi.vision" for name in ("vision.ssd", "vision.rcnn", "vision.nms", "cuda.ssd")},
    "relay.backend.compile_engine": "relay.backend.te_compiler",
    "relay.adt": "ir.adt",
    "relay.expr": "ir.expr",
    "relay.function": "ir.expr",
    "relay.ty": "ir.type",
    "relay.vm": "relay.backend.vm",
    **{f"relay.{name}": f"relay.op.{name}" for name in ("annotation", "image", "nn", "random", "vision")},
    **{f"relay.op.{name}": "relay.op.tensor" for name in ("algorithm", "reduce", "transform")},
}


def add_aliases() -> None:
    for name, actual in _MODULES.items():
        alias(name, importlib.import_module(f"baton.tvm.{actual}"))
