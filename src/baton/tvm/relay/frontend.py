"""`relay.frontend`: models from other frameworks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from baton import graph
from baton.base.errors import UnsupportedError, did_you_mean
from baton.base.span import here
from baton.frontends.relay.passes.from_core import respell_as_relay
from baton.graph.types import forgetting, symbols_in
from baton.tvm.error import OpNotImplemented, TVMTypeError, TVMValueError, raised_as
from baton.tvm.ir.module import IRModule
from baton.tvm.relay.transform.standard import typed
from baton.tvm.runtime.ndarray import NDArray, array
from baton.tvm.tir.expr import native_shape

if TYPE_CHECKING:
    import onnx


def from_onnx(
    model: onnx.ModelProto,
    shape: Mapping[str, Sequence[Any]] | None = None,
    dtype: object = "float32",
    opset: int | None = None,
    freeze_params: bool = True,
    convert_config: object = None,
) -> tuple[IRModule, dict[str, NDArray]]:
    """An input's dtype is always the one that the model declares."""
    import onnx

    from baton.frontends.onnx import import_model

    if not isinstance(model, onnx.ModelProto):
        problem = f"expected an onnx.ModelProto, not a {type(model).__name__}"
        raise TVMTypeError(problem, span=here(), hint="read the file with `onnx.load`")
    (edited := onnx.ModelProto()).CopyFrom(model)
    for entry in edited.opset_import:
        if opset is not None and entry.domain in ("", "ai.onnx"):
            entry.version = opset
    _declare_shapes(edited.graph, shape or {})
    params = {} if freeze_params else _weights_as_inputs(edited.graph)
    with raised_as(OpNotImplemented, UnsupportedError):
        main = respell_as_relay(import_model(edited).main)
    return IRModule.over(typed(graph.Module({"main": _with_any_extents(main)}))), params


def _declare_shapes(body: onnx.GraphProto, shapes: Mapping[str, Sequence[Any]]) -> None:
    """They replace what the model says, known extents too."""
    inputs = {info.name: info.type.tensor_type.shape for info in body.input}
    for name, extents in shapes.items():
        if name not in inputs:
            hint = did_you_mean(name, inputs) or f"it has {', '.join(map(repr, inputs))}"
            raise TVMValueError(f"the model has no input {name!r}", span=here(), hint=hint)
        inputs[name].Clear()
        for extent in native_shape(extents):
            inputs[name].dim.add(
                **{"dim_value": extent} if isinstance(extent, int) else {"dim_param": str(extent)}
            )


def _weights_as_inputs(body: onnx.GraphProto) -> dict[str, NDArray]:
    """Only float weights. The rest are mostly shapes and axes, which keep extents known by staying put."""
    from onnx import helper, numpy_helper

    floats = {"float16", "bfloat16", "float32", "float64"}
    moved = {
        x.name: x
        for x in body.initializer
        if helper.tensor_dtype_to_np_dtype(x.data_type).name in floats and all(x.dims)
    }
    params = {name: array(numpy_helper.to_array(x)) for name, x in moved.items()}
    declared = [helper.make_tensor_value_info(name, x.data_type, x.dims) for name, x in moved.items()]
    for listing in (body.initializer, body.input):
        for position in reversed(range(len(listing))):
            if listing[position].name in moved:
                del listing[position]
    body.input.extend(declared)
    return params


def _with_any_extents(main: graph.Function) -> graph.Function:
    """The parameters have `Any` for each symbol, and a `let` gives the body its symbols back."""
    types = {param: param.type for param in main.params if param.type and symbols_in(param.type)}
    if not types:
        return main
    outer = {x: graph.Var(x.name, type=forgetting(t, symbols_in(t)), span=x.span) for x, t in types.items()}
    body = main.body
    for inner, param in reversed(outer.items()):
        body = graph.Let(inner, param, body, span=inner.span)
    return graph.Function(tuple([outer.get(x, x) for x in main.params]), body, attrs=main.attrs)
