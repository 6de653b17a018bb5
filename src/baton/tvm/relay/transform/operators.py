"""The passes that work on Relay's operators."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from baton import graph
from baton.base.dtype import dtype_of
from baton.base.span import here
from baton.frontends.relay.language.inline_marked import defuse
from baton.frontends.relay.language.normal_forms import bind_effects
from baton.frontends.relay.passes.canonicalize import canonicalize_casts, canonicalize_ops
from baton.frontends.relay.passes.combine_parallel import combine_parallel
from baton.frontends.relay.passes.convert_layout import convert_layout
from baton.frontends.relay.passes.dynamic_to_static import dynamic_to_static
from baton.frontends.relay.passes.fast_math import fast_math
from baton.frontends.relay.passes.fold_constants import fold_constants
from baton.frontends.relay.passes.fold_explicit_padding import fold_explicit_padding
from baton.frontends.relay.passes.fold_scale_axis import fold_scales_backward, fold_scales_forward
from baton.frontends.relay.passes.fuse_ops import LARGEST_GROUP, fuse_ops
from baton.frontends.relay.passes.mixed_precision import to_mixed_precision
from baton.frontends.relay.passes.simplify_expr import simplify_expr
from baton.frontends.relay.passes.simplify_inference import simplify_inference
from baton.graph.control import globals_in
from baton.graph.expr import rebuild
from baton.graph.types import tensors_in
from baton.tensor import placeholder
from baton.tvm.error import TVMValueError
from baton.tvm.ir.attrs import Attrs
from baton.tvm.ir.base import face_of
from baton.tvm.ir.expr import as_node
from baton.tvm.ir.op import attribute
from baton.tvm.relay.transform.standard import NativePass, on_each, standard
from baton.tvm.runtime.ndarray import dtype_name
from baton.tvm.te.tensor import Tensor
from baton.tvm.transform import PassContext


def on_values(change: Callable[[graph.Function], graph.Function]) -> NativePass:
    """For a pass that drops or reorders operands."""
    return lambda module: on_each(change)(bind_effects(module))


@standard(2)
def FoldConstant(fold_qnn: bool = False) -> NativePass:
    return on_values(fold_constants)


@standard(0)
def SimplifyInference() -> NativePass:
    return on_values(simplify_inference)


@standard(0)
def SimplifyExpr() -> NativePass:
    return on_values(simplify_expr)


@standard(0)
def FuseOps(fuse_opt_level: int = -1) -> NativePass:
    def fuse(function: graph.Function) -> graph.Function:
        context = PassContext.current()
        level = context.opt_level if fuse_opt_level == -1 else fuse_opt_level
        largest = int(context.config.get("relay.FuseOps.max_depth", LARGEST_GROUP))
        return fuse_ops(function, largest if level else 1)

    return on_values(fuse)


@standard(3)
def DefuseOps() -> NativePass:
    return on_values(defuse)


@standard(3)
def ForwardFoldScaleAxis() -> NativePass:
    return on_values(fold_scales_forward)


@standard(3)
def BackwardFoldScaleAxis() -> NativePass:
    return on_values(fold_scales_backward)


@standard(0)
def FoldScaleAxis() -> NativePass:
    return on_values(lambda function: fold_scales_forward(fold_scales_backward(function)))


@standard(0)
def FoldExplicitPadding() -> NativePass:
    return on_values(fold_explicit_padding)


@standard(2)
def DynamicToStatic() -> NativePass:
    return on_values(dynamic_to_static)


@standard(3)
def CanonicalizeOps() -> NativePass:
    return on_values(canonicalize_ops)


@standard(3)
def CanonicalizeCast() -> NativePass:
    return on_values(canonicalize_casts)


@standard(3)
def ConvertLayout(desired_layouts: Mapping[str, Sequence[str]]) -> NativePass:
    for name, layouts in desired_layouts.items():
        if isinstance(layouts, str) or len(layouts) not in (1, 2):
            hint = 'give that of the data, and that of the kernel if it has one: ["NHWC", "default"]'
            raise TVMValueError(f"{layouts!r} is not a list of layouts for {name}", span=here(), hint=hint)
    return on_values(lambda function: convert_layout(function, desired_layouts))


@standard(0)
def ToMixedPrecision(mixed_precision_type: Any = "float16", missing_op_mode: int = 1) -> NativePass:
    narrow = dtype_of(dtype_name(mixed_precision_type))
    if not narrow.is_float:
        raise TVMValueError(f"mixed_precision_type must be a float type, not {narrow}", span=here())

    def convert(module: graph.Module) -> graph.Module:
        module = bind_effects(module)
        keeps = PassContext.current().config.get("relay.ToMixedPrecision.keep_orig_output_dtype")
        called = {module[name] for name in globals_in(*module.functions.values())}
        return on_each(lambda f: to_mixed_precision(f, narrow, bool(keeps) or f in called))(module)

    return convert


@standard(4)
def FastMath() -> NativePass:
    return on_values(fast_math)


@standard(4)
def CombineParallelConv2D(min_num_branches: int = 3) -> NativePass:
    return on_values(lambda function: combine_parallel(function, "nn.conv2d", min_num_branches))


@standard(4)
def CombineParallelDense(min_num_branches: int = 3, to_batch: bool = True) -> NativePass:
    return on_values(lambda function: combine_parallel(function, "nn.dense", min_num_branches, to_batch))


@standard(4)
def CombineParallelBatchMatmul(min_num_branches: int = 3) -> NativePass:
    return on_values(lambda function: combine_parallel(function, "nn.batch_matmul", min_num_branches))


@standard(1)
def Legalize(legalize_map_attr_name: str = "FTVMLegalize") -> NativePass:
    return _by_registered(
        legalize_map_attr_name, lambda call: [face_of([*(x.type for x in call.args), call.type])]
    )


@standard(3)
def AlterOpLayout() -> NativePass:
    """It applies users' functions. Baton chooses its own layouts when it compiles."""

    def details(call: graph.Call) -> list[Any]:
        tensors = [t for x in call.args if x.type for t in tensors_in(x.type)]
        return [[Tensor(placeholder(t.shape, t.dtype, "operand")) for t in tensors], face_of(call.type)]

    return _by_registered("FTVMAlterOpLayout", details)


def _by_registered(key: str, details: Callable[[graph.Call], list[Any]]) -> NativePass:
    """Replace each call by what its operator's `f(attrs, operands, *details)` gives, unless that is None."""

    def change(old: graph.Node, new: graph.Node) -> graph.Node:
        if not (isinstance(old, graph.Call) and (registered := attribute(old.op, key))):
            return new
        result = registered(Attrs(old.attrs), face_of(new.operands), *details(old))
        return new if result is None else as_node(result)

    return on_values(lambda function: function.with_body(rebuild(function.body, change)))
