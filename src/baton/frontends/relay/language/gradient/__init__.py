"""Reverse-mode differentiation. A function becomes one that gives `(result, (each parameter's gradient))`.

The gradient is that of the sum of the result's elements. `dataflow` differentiates straight-line code into
more of it; `backpropagators` handles the whole language by recording, as the program runs, what to undo.
"""

from __future__ import annotations

from baton.base.errors import UnsupportedError
from baton.frontends.differentiation import beyond_dataflow, gradients_of
from baton.frontends.relay.language.gradient.backpropagators import seeded_part, with_backpropagators
from baton.frontends.relay.language.partial_evaluation import evaluate_partially
from baton.graph import Function, Module, TensorType, Tuple, TupleType, Type
from baton.graph.inference import infer_types
from baton.graph.module import remove_unused_functions


def differentiate(
    module: Module, name: str = "main", first_order: bool = False, of_first_field: bool = False
) -> Module:
    """The typed `module` with the gradient in place of the function `name`, and whatever that calls.

    With `of_first_field`, only the first tensor of a result that is a tuple is differentiated.
    """
    function = module[name]
    for param in function.params:
        _require_tensors(param.type, f"%{param.name}", function)
    _require_tensors(function.body.type, "the result", function)
    if first_order and beyond_dataflow(function):
        function = evaluate_partially(remove_unused_functions(module, [name]))[name]
        if found := beyond_dataflow(function):
            problem = f"a first-order gradient cannot pass through {found!r}"
            raise UnsupportedError(problem, span=found.span, hint="use the higher-order one")
    if beyond_dataflow(function):
        return infer_types(with_backpropagators(module, name, of_first_field))
    seeded, _ = seeded_part(function.body, function.body.type, of_first_field)
    body = Tuple((function.body, gradients_of(seeded, function.params)), span=function.span)
    return infer_types(module.with_function(name, Function(function.params, body, span=function.span)))


def _require_tensors(t: Type | None, what: str, function: Function) -> None:
    if not isinstance(t, TensorType | TupleType):
        raise UnsupportedError(f"only tensors have gradients, but {what} has a {t}", span=function.span)
    for part in t.parts:
        _require_tensors(part, what, function)
