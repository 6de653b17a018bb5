"""ONNX's standard backend interface, over `baton.compile`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from baton.api.compile import compile
from baton.base.errors import BatonError, InputError, UnsupportedError
from baton.frontends.onnx import import_model
from baton.runtime.model import Model

_OPTIONS = frozenset(inspect.signature(compile).parameters) - {"model"}


class PreparedModel(BackendRep):
    """A compiled model, behind ONNX's `BackendRep` interface."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run on a list, a mapping or a single array. The outputs can be indexed by position or name."""
        if isinstance(inputs, Mapping):
            outputs = self.model(**inputs)
        else:
            outputs = self.model(*inputs) if isinstance(inputs, list | tuple) else self.model(inputs)
        names = [spec.name for spec in self.model.outputs]
        named: Any = namedtupledict("Outputs", names)
        result: tuple[Any, ...] = named(outputs) if len(names) == 1 else named(*outputs)
        return result


class BatonBackend(Backend):
    """Baton as an ONNX backend.

    Keywords that are options of `baton.compile` are passed to it. Others, such as a test's tolerances, are
    ignored.
    """

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Return whether the device is the CPU, and the model can be imported."""
        try:
            import_model(model, kwargs.get("shapes"))
        except BatonError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Compile a model, so that it can be run many times."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"the backend has no device {device!r}", hint="use 'CPU'")
        return PreparedModel(compile(model, **{name: kwargs[name] for name in _OPTIONS & kwargs.keys()}))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Compile and run one node on arrays, in the newest opset unless there is an `opset_version`."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping) and len(inputs) != len(names):
            raise InputError(f"the node has {len(names)} inputs, but {len(inputs)} were given")
        given = inputs.items() if isinstance(inputs, Mapping) else zip(names, inputs, strict=True)
        arrays = {name: np.asarray(x) for name, x in given}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", declared, outputs), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(arrays)
