"""`relay.frontend`: models from other frameworks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from baton import graph
from baton.base.errors import UnsupportedError, did_you_mean
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.base.span import here
from baton.frontends.random_keys import with_fixed_seed
from baton.frontends.relay.passes.from_core import respell_as_relay
from baton.graph.control import under_lets
from baton.graph.expr import substitute
from baton.graph.types import forgetting, symbols_in
from baton.tvm.error import OpNotImplemented, TVMTypeError, TVMValueError, raised_as
from baton.tvm.ir.base import face_of, unwrapped
from baton.tvm.ir.module import IRModule
from baton.tvm.relay.transform.standard import typed
from baton.tvm.runtime.ndarray import NDArray, array
from baton.tvm.tir.expr import native_shape

if TYPE_CHECKING:
    import onnx


@reporting_lack_of_memory()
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
        main = respell_as_relay(with_fixed_seed(import_model(edited, keeps_float32=False).main))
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


@reporting_lack_of_memory()
def from_pytorch(
    script_module: Any,
    input_infos: Sequence[tuple[str, Any]],
    custom_convert_map: Mapping[str, Callable[..., Any]] | None = None,
    default_dtype: str = "float32",
    use_parser_friendly_name: bool = False,
    keep_quantized_weight: bool = False,
    export_renamed_c_graph_path: object = None,
    preserve_pytorch_scopes: bool = False,
) -> tuple[IRModule, dict[str, NDArray]]:
    """Weights are parameters, with the names that they have in the module."""
    from baton.frontends.torch.torchscript import import_script, is_script

    if export_renamed_c_graph_path:
        problem = "Baton renames nothing in the script's graph, so it has none to export"
        raise UnsupportedError(problem, span=here(), hint="write `str(script_module.graph)` to the file")
    if not is_script(script_module):
        problem = f"expected TorchScript, not a {type(script_module).__name__}"
        raise TVMTypeError(problem, span=here(), hint="make it with `torch.jit.trace` or `torch.jit.script`")
    if not isinstance(input_infos, list | tuple) or not all(map(_is_input_info, input_infos)):
        problem = (
            f"input_infos must be a list of (name, shape) or (name, (shape, dtype)), not {input_infos!r}"
        )
        raise TVMTypeError(problem, span=here())
    types = {name: _described_type(info, default_dtype) for name, info in input_infos}
    custom = {name: _as_converter(convert) for name, convert in (custom_convert_map or {}).items()}
    with raised_as(OpNotImplemented, UnsupportedError):
        module, weights = import_script(
            script_module, types, custom, "_" if use_parser_friendly_name else "."
        )
    main = _with_any_extents(respell_as_relay(module.main))
    return IRModule.over(typed(graph.Module({"main": main}))), {k: array(x) for k, x in weights.items()}


def _is_input_info(info: object) -> bool:
    return isinstance(info, tuple | list) and len(info) == 2 and isinstance(info[1], Iterable)


def _described_type(info: Any, dtype: str) -> graph.Type:
    """Of a shape, a shape with a dtype, or a tuple of those."""
    info = list(info)
    if len(info) == 2 and isinstance(info[1], str | np.dtype):
        info, dtype = info
    elif info and all(isinstance(part, tuple | list) for part in info):
        return graph.TupleType(tuple([_described_type(part, dtype) for part in info]))
    return graph.tensor_type(native_shape(info), dtype)


def _as_converter(convert: Callable[..., Any]) -> Callable[..., Any]:
    from baton.frontends.torch.private import tree_leaves, tree_map_only

    def converter(_: object, *args: Any) -> Any:
        dtypes = [x.dtype.name if isinstance(x, graph.Node) else None for x in args]
        # What Relay's functions build has no type until it is inferred, as the body of a function.
        params = {
            x: graph.Var("operand", type=x.type) for x in tree_leaves(args) if isinstance(x, graph.Node)
        }
        operands = tree_map_only(graph.Node, params.__getitem__, args)
        function = graph.Function(tuple(params.values()), unwrapped(convert(face_of(operands), dtypes)))
        function = typed(graph.Module({"main": function})).main
        result = substitute(function.body, dict(zip(function.params, params, strict=True)))
        return graph.items(result) if isinstance(getattr(result, "type", None), graph.TupleType) else result

    return converter


def _with_any_extents(main: graph.Function) -> graph.Function:
    """The parameters have `Any` for each symbol, and a `let` gives the body its symbols back."""
    types = {param: param.type for param in main.params if param.type and symbols_in(param.type)}
    if not types:
        return main
    outer = {x: graph.Var(x.name, type=forgetting(t, symbols_in(t)), span=x.span) for x, t in types.items()}
    body = under_lets(list(outer.items()), main.body)
    return graph.Function(tuple([outer.get(x, x) for x in main.params]), body, attrs=main.attrs)
