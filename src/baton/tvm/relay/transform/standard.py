"""How one of Baton's passes, or a user's pass on functions, becomes one of Relay's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

from baton import graph
from baton.graph.inference import infer_types
from baton.tvm.error import DiagnosticError, raised_as
from baton.tvm.ir.module import IRModule
from baton.tvm.transform import STANDARD_PASSES, Pass, PassContext, PassInfo, pass_decorator

P = ParamSpec("P")
NativePass = Callable[[graph.Module], graph.Module]


class FunctionPass(Pass):
    pass


def typed(module: graph.Module) -> graph.Module:
    with raised_as(DiagnosticError):
        return infer_types(module)


def standard(opt_level: int) -> Callable[[Callable[P, NativePass]], Callable[P, Pass]]:
    """Decorates a function, named as in TVM, that gives a native pass. Types are inferred on both sides."""

    def define(make: Callable[P, NativePass]) -> Callable[P, Pass]:
        @functools.wraps(make)
        def make_pass(*args: P.args, **kwargs: P.kwargs) -> Pass:
            native = make(*args, **kwargs)

            def run(mod: IRModule, _: PassContext) -> IRModule:
                before = typed(mod.native)
                after = native(before)
                mod.native = after if after is before else typed(after)
                return mod

            return FunctionPass(PassInfo(opt_level, make.__name__), run)

        STANDARD_PASSES[make.__name__] = make_pass
        return make_pass

    return define


def on_each(change: Callable[[graph.Function], Any]) -> NativePass:
    """Functions that are marked for another compiler, or to be skipped, stay as they are."""
    return lambda module: module.with_each(lambda f: f if _is_skipped(f) else change(f))


def _is_skipped(function: graph.Function) -> bool:
    return bool(function.attrs.get("Compiler") or function.attrs.get("SkipOptimization"))


def _over_functions(change: Callable[..., Any]) -> Callable[[IRModule, PassContext], IRModule]:
    def run(mod: IRModule, context: PassContext) -> IRModule:
        changed = {
            var: change(f, mod, context)
            for var, f in mod.functions.items()
            if var.name_hint not in mod.prim_funcs and not _is_skipped(f.native)
        }
        mod.update(changed)
        mod.native = typed(mod.native)
        return mod

    return run


function_pass = pass_decorator(FunctionPass, "transform_function", _over_functions)
