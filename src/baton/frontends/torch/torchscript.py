"""TorchScript modules, traced or scripted, by way of `torch.export`."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from baton import graph
from baton.base.dtype import Array
from baton.base.errors import ShapeError, UnsupportedError
from baton.frontends.torch.exported import decomposed, first_line, module_of, weights_of
from baton.frontends.torch.operation import Converter
from baton.frontends.torch.tensors import array_of
from baton.graph import Function, Module, Node, TensorType, TupleType, Type, Var
from baton.graph.expr import substitute
from baton.graph.types import type_of_array

_SOME_EXTENT = 8
"""What a symbolic extent is traced at."""


def is_script(thing: object) -> bool:
    return isinstance(thing, torch.jit.ScriptModule | torch.jit.ScriptFunction)


def import_script(
    script: Any, inputs: Mapping[str, Type], custom: Mapping[str, Converter], separator: str
) -> tuple[Module, dict[str, Array]]:
    """And its weights, which are parameters after `inputs`. `separator` joins the parts of their names."""
    program = decomposed(_exported(script, list(inputs.values())), custom)
    stored = script.state_dict() if isinstance(script, torch.jit.ScriptModule) else {}
    names = {
        _identity(x): name.replace(".", separator) for name, x in stored.items() if x.is_floating_point()
    }
    weights = {key: x for key, x in weights_of(program).items() if _identity(x) in names}
    main = module_of(program, custom=custom, unfrozen=weights).main
    traced, params = iter(main.params), []
    values: dict[Var, Node] = {}
    for name, t in inputs.items():
        if isinstance(t, TupleType):
            fields = [next(traced) for _ in t.fields]
            params.append(Var(name, type=TupleType(tuple([x.tensor_type for x in fields]))))
            values.update(zip(fields, graph.items(params[-1]), strict=True))
        else:
            params.append(Var(name, type=(old := next(traced)).type))
            values[old] = params[-1]
    arrays = {names[_identity(x)]: array_of(x) for x in weights.values()}
    renamed = {name: Var(name, type=type_of_array(x)) for name, x in arrays.items()}
    values.update({next(traced): renamed[names[_identity(x)]] for x in weights.values()})
    body = substitute(main.body, values)
    return Module({"main": Function((*params, *renamed.values(), *traced), body)}), arrays


def _identity(x: torch.Tensor) -> object:
    return x.data_ptr(), x.shape, x.stride()


def _exported(script: Any, inputs: Sequence[Type]) -> ExportedProgram:
    method = script.forward if isinstance(script, torch.jit.ScriptModule) else script
    formals = [x for x in method.schema.arguments if x.name != "self" or method is script]
    if not sum(not x.has_default_value() for x in formals) <= len(inputs) <= len(formals):
        raise ShapeError(
            f"the module takes {[x.name for x in formals]}, but {len(inputs)} inputs are described"
        )
    examples, dynamic = tuple(map(_example, inputs)), tuple(map(_dynamic_axes, inputs))
    with warnings.catch_warnings(action="ignore"):  # TorchScript's deprecation, many times over.
        try:
            # Running it settles all the control flow that depends only on shapes.
            return torch.export.export(_Running(script), examples, dynamic_shapes=(dynamic,))
        except Exception as cause:
            failure = cause
        try:
            from torch._export.converter import TS2EPConverter

            if any(node.kind() == "prim::If" for node in _nodes(method.inlined_graph)):
                return TS2EPConverter(script, examples).convert()
        except Exception:  # The first failure says more.
            pass
    reason = str(failure).strip().rpartition("RuntimeError: ")[2]
    raise UnsupportedError(f"PyTorch cannot export this TorchScript: {first_line(reason)}") from failure


def _nodes(block: Any) -> Iterator[Any]:
    blocks = [block]
    for each in blocks:
        for node in each.nodes():
            blocks += node.blocks()
            yield node


def _example(t: Type) -> Any:
    if not isinstance(t, TensorType):
        return tuple(map(_example, t.parts))
    shape = [n if isinstance(n, int) else _SOME_EXTENT for n in t.shape]
    return torch.ones(shape, dtype=getattr(torch, t.dtype.name))


def _dynamic_axes(t: Type) -> Any:
    if not isinstance(t, TensorType):
        return tuple(map(_dynamic_axes, t.parts))
    return [None if isinstance(n, int) else Dim.AUTO for n in t.shape]


class _Running(torch.nn.Module):
    """`torch.export` refuses a script itself, but traces through a module that calls one."""

    def __init__(self, script: Any) -> None:
        super().__init__()
        self._script = [script]  # In a list, so that it is not a submodule.

    def forward(self, *inputs: Any) -> Any:
        return self._script[0](*inputs)
