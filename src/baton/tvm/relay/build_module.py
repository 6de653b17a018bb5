"""`relay.build`. It and `relay.vm.compile` run the one pipeline, under the current `PassContext`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from baton import graph
from baton.base.errors import ShapeError, UnsupportedError
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.base.span import here
from baton.compiler.interface import require_tensors
from baton.compiler.options import Observer, Options
from baton.compiler.pipeline import compile_module
from baton.graph.module import remove_unused_functions
from baton.graph.types import admits
from baton.tvm.config import LOWER_PASSES
from baton.tvm.ir.declared import REGISTERED
from baton.tvm.ir.expr import Constant, Function, bind
from baton.tvm.ir.module import IRModule, as_module
from baton.tvm.relay.transform.standard import typed
from baton.tvm.runtime.library import Library
from baton.tvm.target import native_target, require_plain_build, source_form
from baton.tvm.transform import STANDARD_PASSES, PassContext, PassInfo, Sequential

_TVM_NAMES = {
    "fold_constants": "FoldConstant",
    "simplify": "SimplifyExpr",
    "eliminate_common_subexpressions": "EliminateCommonSubexpr",
    "fold_scales": "FoldScaleAxis",
    "propagate_layout": "AlterOpLayout",
    "fuse": "FuseOps",
}
"""Of the pipeline's passes that do what one of TVM's does."""


class _Instruments(Observer):
    def __init__(self, context: PassContext) -> None:
        self._context, self.llvm_ir = context, ""

    def before_pass(self, name: str, function: graph.Function) -> None:
        self._notify("run_before_pass", name, function)

    def after_pass(self, name: str, function: graph.Function) -> None:
        self._notify("run_after_pass", name, function)

    def before_machine_code(self, llvm_ir: str) -> None:
        self.llvm_ir = llvm_ir

    def _notify(self, event: str, name: str, function: graph.Function) -> None:
        self._context.notify(
            event, IRModule.over(as_module(function)), PassInfo(0, _TVM_NAMES.get(name, name))
        )


def bind_params_by_name(func: Function, params: Mapping[str, Any]) -> Any:
    """A name that is not a parameter's is ignored."""
    values = {
        var: Constant(np.asarray(params[var.name_hint])) for var in func.params if var.name_hint in params
    }
    for var, value in values.items():
        declared, given = var.native.type, value.native.type
        if isinstance(declared, graph.TensorType) and declared.is_static and not admits(declared, given):
            raise ShapeError(
                f"the parameter {var.name_hint!r} is declared {declared}, but is {given}", span=here()
            )
    return bind(func, values) if values else func


@reporting_lack_of_memory()
def prepared(mod: Any, params: Mapping[str, Any] | None) -> graph.Module:
    """Typed, with `params` as constants of `main`."""
    module = as_module(mod)
    if params:
        module = module.with_function("main", bind_params_by_name(Function.over(module.main), params).native)
    return typed(module)


def legalized(module: graph.Module) -> graph.Module:
    """Do what the user has asked of a Relay build, before Baton's own pipeline begins."""
    if PassContext.current().lower_passes():
        problem = f"a Relay build cannot run {LOWER_PASSES!r}: its kernels never exist as PrimFuncs"
        raise UnsupportedError(problem, span=here(), hint="`tvm.build` and `relax.build` run such passes")
    if any(key == "FTVMLegalize" for _, key in REGISTERED):
        return as_module(Sequential([STANDARD_PASSES["Legalize"]()])(IRModule.over(module)))
    return module


def library_of(
    module: graph.Module, target: Any, entries: list[str], name: str = "default", target_host: Any = None
) -> Library:
    context = PassContext.current()
    disabled, required = (
        {ours for ours, theirs in _TVM_NAMES.items() if theirs in names}
        for names in (context.disabled_pass, context.required_pass)
    )
    observer, level = _Instruments(context), max(0, min(context.opt_level, 3))
    options = Options(
        native_target(target, target_host), level, disabled=disabled, required=required, observer=observer
    )
    return Library(
        compile_module(module, options, entries), name, module, observer.llvm_ir, source_form(target)
    )


class ExecutorFactoryModule:
    """The weights are packed into the library, so there are no parameters beside it."""

    def __init__(self, library: Library) -> None:
        self.lib = self.module = library
        self.libmod_name, self.ir_mod = library.entry_name, IRModule.over(library.source)
        self.params: dict[str, Any] = {}

    @property
    def graph_json(self) -> str:
        """The inputs, then the kernels in the order that they run. It describes; nothing reads it."""
        program = self.lib.program
        inputs = [{"op": "null", "name": spec.name, "inputs": []} for spec in program.entries[0].inputs]
        names = [step.kernel for segment in program.segments for step in segment.steps]
        kernels = [{"op": "tvm_op", "name": name, "attrs": {"func_name": name}} for name in names]
        return json.dumps({"nodes": [*inputs, *kernels], "arg_nodes": list(range(len(inputs)))}, indent=1)

    def get_graph_json(self) -> str:
        return self.graph_json

    get_executor_config = get_json = get_graph_json

    def get_lib(self) -> Library:
        return self.lib

    def get_params(self) -> dict[str, Any]:
        return self.params

    def export_library(self, file_name: Any, fcompile: Any = None, addons: Any = None, **kwargs: Any) -> Any:
        return self.lib.export_library(file_name, fcompile, addons, **kwargs)

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return self.lib[name]

    def __iter__(self) -> Iterator[Any]:
        return iter([self.graph_json, self.lib, self.params])


@reporting_lack_of_memory()
def build(
    ir_mod: Any = None,
    target: Any = None,
    target_host: Any = None,
    executor: Any = None,
    runtime: Any = None,
    workspace_memory_pools: Any = None,
    constant_memory_pools: Any = None,
    params: Mapping[str, Any] | None = None,
    mod_name: str = "default",
    mod: Any = None,
) -> ExecutorFactoryModule:
    """Control flow and unknown extents are allowed, so long as `main` takes and gives tensors."""
    # Up to TVM 0.8 the first parameter was `mod`, and the fourth `params`.
    if isinstance(executor, Mapping):
        executor, params = None, executor
    pools = {"workspace_memory_pools": workspace_memory_pools, "constant_memory_pools": constant_memory_pools}
    require_plain_build(executor=executor, runtime=runtime, **pools)
    module = legalized(prepared(mod if ir_mod is None else ir_mod, params))
    require_tensors(module.main)
    return ExecutorFactoryModule(library_of(module, target, ["main"], mod_name, target_host))


def optimize(
    mod: Any, target: Any = None, params: Mapping[str, Any] | None = None
) -> tuple[IRModule, dict[str, Any]]:
    """The standard passes, on Relay's own operators. `build` does not need it first."""
    names = "SimplifyInference EliminateCommonSubexpr SimplifyExpr FoldConstant FoldScaleAxis FuseOps"
    module = remove_unused_functions(prepared(mod, params), ["main"])
    return Sequential([STANDARD_PASSES[name]() for name in names.split()])(IRModule.over(module)), {}
