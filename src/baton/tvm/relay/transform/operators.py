"""The passes that work on Relay's operators."""

from __future__ import annotations

from collections.abc import Callable

from baton import graph
from baton.frontends.relay.passes.fold_constants import fold_constants
from baton.frontends.relay.passes.fold_scale_axis import fold_scales_backward, fold_scales_forward
from baton.frontends.relay.passes.fuse_ops import LARGEST_GROUP, fuse_ops
from baton.frontends.relay.passes.simplify_expr import simplify_expr
from baton.frontends.relay.passes.simplify_inference import simplify_inference
from baton.passes.inline_marked import defuse
from baton.passes.normal_forms import bind_effects
from baton.tvm.relay.transform.standard import NativePass, on_each, standard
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
