"""`relax.transform`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from baton import graph
from baton.base.errors import UnsupportedError
from baton.base.span import here, located
from baton.frontends.relax.ops.kernel_call import CALL_TIR
from baton.frontends.relax.ops.normalization import decomposed_batch_norm
from baton.frontends.relay.language.dead_code import eliminate_dead_code
from baton.graph.operator import typing_of
from baton.ops.tracing import apply_to_tensors
from baton.tvm.error import TVMValueError
from baton.tvm.ir.base import unwrapped
from baton.tvm.ir.module import IRModule
from baton.tvm.relax.block_builder import BlockBuilder
from baton.tvm.relax.expr import shown
from baton.tvm.relax.kernels import traced
from baton.tvm.relay.build_module import bind_params_by_name
from baton.tvm.tir.function import Block
from baton.tvm.transform import ModulePass, Pass, PassInfo, Sequential


def _module_pass(name: str, change: Callable[[IRModule], IRModule]) -> Pass:
    return ModulePass(PassInfo(0, name), lambda mod, _: change(mod))


def LegalizeOps(
    customize_legalize_map: Mapping[str, Any] | None = None, enable_warning: bool = False
) -> Pass:
    """Make each operator a `call_tir` of a new kernel, which can then be scheduled. `build` does not need it.

    One whose shape depends on data stays. The map gives, by an operator's name, `rule(builder, call)`.
    """

    def legalize_module(mod: IRModule) -> IRModule:
        builder, rules = BlockBuilder(mod), customize_legalize_map or {}

        def legalize(n: graph.Node) -> graph.Node:
            if not isinstance(n, graph.Call) or n.op is CALL_TIR or n.type is None:
                return n
            with located(n.span):
                if n.op.name in rules:
                    return unwrapped(rules[n.op.name](builder, shown(n)))  # type: ignore[no-any-return]
                return n if typing_of(n).is_staged or len(n.type.parts) == 1 else _as_kernel_call(builder, n)

        legalized = mod.native.with_each(lambda f: graph.transform(f, legalize))
        result = builder.get()
        result.native = legalized
        return result

    return _module_pass("LegalizeOps", legalize_module)


def _as_kernel_call(builder: BlockBuilder, call: graph.Call) -> graph.Node:
    kernel, calling = traced(
        lambda *args: apply_to_tensors(call.op, *unwrapped(args), **call.attrs), shown(call.args), {}
    )
    name = call.op.name.rpartition(".")[2]
    kernel.origin, kernel.blocks = call, {name: Block(kernel.native.buffers[-1])}
    result: graph.Node = calling(builder.add_func(kernel, name)).native
    return result


def DeadCodeElimination(entry_functions: Any = None) -> Pass:
    """Drop the bindings that nothing uses, and then the kernels that nothing calls."""

    def prune(mod: IRModule) -> IRModule:
        mod.native = eliminate_dead_code(mod.native)
        calls = [n for n in graph.walk(*mod.native.functions.values()) if isinstance(n, graph.Call)]
        wanted = {*(n.attrs["kernel"] for n in calls if n.op is CALL_TIR), *(entry_functions or ())}
        mod.prim_funcs = {
            name: f for name, f in mod.prim_funcs.items() if name in wanted or "global_symbol" in f.attrs
        }
        return mod

    return _module_pass("DeadCodeElimination", prune)


def BindParams(func_name: str, params: Mapping[Any, Any]) -> Pass:
    def bind(mod: IRModule) -> IRModule:
        values = {getattr(key, "name_hint", key): value for key, value in params.items()}
        for name in values.keys() - {param.name_hint for param in mod[func_name].params}:
            raise TVMValueError(f"{func_name} has no parameter {name!r}", span=here())
        mod[func_name] = bind_params_by_name(mod[func_name], values)
        return mod

    return _module_pass("BindParams", bind)


def DecomposeOpsForInference(func_name: str | None = None) -> Pass:
    """Write each `nn.batch_norm` as arithmetic on its moving statistics, in one function or in all."""
    return _decomposing("DecomposeOpsForInference", func_name, training=False)


def DecomposeOpsForTraining(func_name: str | None = None) -> Pass:
    """Write each `nn.batch_norm` as arithmetic on the batch's statistics, in one function or in all."""
    return _decomposing("DecomposeOpsForTraining", func_name, training=True)


def _decomposing(name: str, func_name: str | None, training: bool) -> Pass:
    def decompose(n: graph.Node) -> graph.Node:
        if not (isinstance(n, graph.Call) and n.op.name == "relax.nn.batch_norm"):
            return n
        with located(n.span):
            return decomposed_batch_norm(*n.args, **{**n.attrs, "training": training})

    def decompose_module(mod: IRModule) -> IRModule:
        for each in list(mod.native.functions) if func_name is None else [func_name]:
            mod[each] = shown(graph.transform(mod[each].native, decompose))
        return mod

    return _module_pass(name, decompose_module)


_LEFT_TO_BUILD = """
    AnnotateTIROpPattern AttachGlobalSymbol CallTIRRewrite CanonicalizeBindings FoldConstant FuseTIR
    LambdaLift Normalize RemovePurityChecking RewriteDataflowReshape StaticPlanBlockMemory ToNonDataflow
""".split()  # noqa: SIM905
"""`relax.build` does the work of these on any module, so they give theirs back as it is."""


def _left_to_build(name: str) -> Pass:
    return _module_pass(name, lambda mod: mod)


globals().update({name: functools.partial(_left_to_build, name) for name in _LEFT_TO_BUILD})


def ConvertToDataflow(min_size: int = 2) -> Pass:
    return _left_to_build("ConvertToDataflow")


def EliminateCommonSubexpr(call_only: bool = False) -> Pass:
    return _left_to_build("EliminateCommonSubexpr")


def FuseOps(fuse_opt_level: int = -1) -> Pass:
    return _left_to_build("FuseOps")


_PIPELINES = ("zero", "default", "default_build", "static_shape_tuning")


def get_pipeline(name: str = "zero", **_: object) -> Pass:
    """Return one of TVM's pipelines. Their options are for warnings and tuning, which change no value."""
    return Sequential([*meaning_of_pipeline(name), LegalizeOps()], name=name)


def meaning_of_pipeline(name: str) -> list[Pass]:
    """Return those of a pipeline's passes that change values. `build` does the work of the rest."""
    if name not in _PIPELINES:
        hint = f"the pipelines are {', '.join(map(repr, _PIPELINES))}"
        raise UnsupportedError(f"there is no pipeline {name!r}", span=here(), hint=hint)
    return [DecomposeOpsForInference()] if name == "static_shape_tuning" else []
