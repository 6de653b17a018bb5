"""A program together with the inputs to run it on."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from baton import scalar
from baton.base.dtype import Array
from baton.base.forks import cached_property
from baton.base.names import Names
from baton.compiler.interface import signature_of
from baton.graph import (
    ANY,
    Call,
    Constant,
    Function,
    GetItem,
    Module,
    Node,
    TensorType,
    Tuple,
    Var,
    substitute,
    walk,
)
from baton.graph.interpreter import Interpreter
from baton.graph.reference import Evaluator, apply_operator
from baton.runtime.model import Model


@dataclass(frozen=True, eq=False)
class Case:
    module: Module
    """It is typed."""
    inputs: dict[str, Any]

    @staticmethod
    def of(function: Function, values: Sequence[Array]) -> Case:
        """From a function of tensors, whose parameters may share a name."""
        names = Names()
        params = tuple([replace(param, name=names.fresh(param.name)) for param in function.params])
        body = substitute(function.body, dict(zip(function.params, params, strict=True)))
        inputs = {param.name: value for param, value in zip(params, values, strict=True)}
        return Case(Module({"main": Function(params, body)}), inputs)

    def outputs(self, apply: Evaluator = apply_operator) -> list[Array]:
        """By the reference."""
        call = functools.partial(Interpreter(self.module, apply).call, "main")
        return tensors_among(
            Model(signature_of(self.module.main), call).run_in_order([*self.inputs.values()])
        )

    @cached_property
    def calls(self) -> list[Call]:
        return [n for n in walk(*self.module.functions.values()) if isinstance(n, Call)]

    @cached_property
    def is_dataflow(self) -> bool:
        """Whether it is operators on tensors and nothing else, so that any part of it is a program too."""
        main = self.module.main
        return (
            all(isinstance(param.type, TensorType) for param in main.params)
            and all(isinstance(n, Var | Constant | Call | Tuple | GetItem) for n in walk(main.body))
            and not any(call.op.on_containers for call in self.calls)
        )

    @cached_property
    def extents(self) -> dict[scalar.Var, int]:
        return {
            extent: n
            for param in self.module.main.params
            for extent, n in zip(param.shape, self.inputs[param.name].shape, strict=True)
            if isinstance(extent, scalar.Var) and extent is not ANY
        }

    def values(self, nodes: Iterable[Node], apply: Evaluator = apply_operator) -> dict[Node, Any]:
        """Those of some nodes of a dataflow program, by the reference."""
        wanted, params = tuple(nodes), self.module.main.params
        given: dict[Any, Any] = {param: self.inputs[param.name] for param in params}
        found = Interpreter(self.module, apply).evaluate(Tuple(wanted), given | self.extents)
        return dict(zip(wanted, found, strict=True))


def tensors_among(value: Any) -> list[Array]:
    """Those in tuples and sequences too. An absent optional has none."""
    if isinstance(value, tuple | list):
        return [x for part in value for x in tensors_among(part)]
    return [] if value is None else [value]
