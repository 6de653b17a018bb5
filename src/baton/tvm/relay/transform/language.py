"""The passes that work on the language, whatever its operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from baton import graph
from baton.base.span import here
from baton.frontends.relay.language.dead_code import eliminate_dead_code
from baton.frontends.relay.language.gradient import differentiate
from baton.frontends.relay.language.normal_forms import (
    to_a_normal_form,
    to_basic_block_normal_form,
    to_graph_normal_form,
)
from baton.frontends.relay.language.partial_evaluation import evaluate_partially
from baton.graph.module import remove_unused_functions
from baton.passes.common_subexpressions import eliminate_common_subexpressions
from baton.tvm.error import TVMValueError
from baton.tvm.ir.base import face_of
from baton.tvm.ir.expr import as_node
from baton.tvm.ir.module import IRModule, as_function
from baton.tvm.relay.transform.standard import NativePass, on_each, standard, typed

_EXPRESSION = "the expression"
"""What a function is called while it is in a module only to be worked on."""


@standard(0)
def InferType() -> NativePass:
    return lambda module: module


@standard(1)
def DeadCodeElimination(inline_once: bool = False, ignore_impurity: bool = False) -> NativePass:
    return lambda module: eliminate_dead_code(module, inline_once, ignore_impurity)


@standard(1)
def RemoveUnusedFunctions(entry_functions: Sequence[str] | None = None) -> NativePass:
    return lambda module: remove_unused_functions(module, list(entry_functions or ["main"]))


@standard(1)
def ToANormalForm() -> NativePass:
    return on_each(to_a_normal_form)


@standard(1)
def ToBasicBlockNormalForm() -> NativePass:
    return to_basic_block_normal_form


@standard(1)
def ToGraphNormalForm() -> NativePass:
    return to_graph_normal_form


@standard(1)
def PartialEvaluate() -> NativePass:
    return evaluate_partially


@standard(3)
def EliminateCommonSubexpr(fskip: Callable[[Any], bool] | None = None) -> NativePass:
    skip = (lambda n: isinstance(n, graph.Call) and fskip(face_of(n))) if fskip else None
    return on_each(lambda function: eliminate_common_subexpressions(function, skip))


@standard(0)
def FirstOrderGradient() -> NativePass:
    def differentiated(function: graph.Function, module: graph.Module) -> graph.Function:
        result = differentiate(module.with_function(_EXPRESSION, function), _EXPRESSION, first_order=True)
        return result[_EXPRESSION]

    return lambda module: module.with_each(lambda function: differentiated(function, module))


def InferTypeLocal(expr: Any) -> Any:
    root = as_node(expr)
    function = typed(graph.Module({"main": graph.Function(tuple(graph.free_vars(root)), root)})).main
    return face_of(function.body.type)


def gradient(expr: Any, mod: IRModule | None = None, mode: str = "higher_order") -> Any:
    """What the gradient needs of `mod`'s functions and types is added to `mod`.

    Of a tuple, the higher-order mode seeds only the first field, as in TVM. The first-order one seeds all.
    """
    if mode not in ("first_order", "higher_order"):
        raise TVMValueError(f"mode must be 'first_order' or 'higher_order', not {mode!r}", span=here())
    known, root = mod.native if mod else graph.Module(), as_node(expr)
    function = known[root.name] if isinstance(root, graph.Global) else as_function(root)
    result = differentiate(
        typed(known.with_function(_EXPRESSION, function)),
        _EXPRESSION,
        mode == "first_order",
        mode == "higher_order",
    )
    if mod is not None:
        added = {
            name: f for name, f in result.functions.items() if name not in (*known.functions, _EXPRESSION)
        }
        mod.native = graph.Module({**known.functions, **added}, result.types)
    return face_of(result[_EXPRESSION])
