"""TorchScript modules, traced or scripted, by way of `torch.export`."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx
import torch
from torch.export import Dim, ExportedProgram
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from baton import graph
from baton.base.dtype import Array
from baton.base.errors import ShapeError, UnsupportedError
from baton.base.quiet import ignoring_warnings
from baton.frontends.onnx import import_model
from baton.frontends.random_keys import with_fixed_seed
from baton.frontends.torch import private
from baton.frontends.torch.exported import changed_weights, decomposed, first_line, module_of, weights_of
from baton.frontends.torch.operation import Converter
from baton.frontends.torch.private import tree_leaves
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
    try:
        exported = _exported(script, list(inputs.values()))
    except UnsupportedError:
        if custom or (model := _as_onnx(script, inputs)) is None:
            raise
        return import_model(model, keeps_float32=False).with_each(with_fixed_seed), {}
    program = decomposed(exported, custom)
    if changed := changed_weights(program):
        raise UnsupportedError(
            f"a Relay module keeps no state, but the program changes {', '.join(map(repr, changed))}",
            hint="call `.eval()` before tracing, or pass the state as an input",
        )
    stored = script.state_dict() if isinstance(script, torch.jit.ScriptModule) else {}
    names = {
        _identity(x): name.replace(".", separator) for name, x in stored.items() if x.is_floating_point()
    }
    weights = {key: x for key, x in weights_of(program).items() if _identity(x) in names}
    main = with_fixed_seed(module_of(program, custom=custom, unfrozen=weights).main)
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
    return Module({"main": Function((*params, *renamed.values()), body)}), arrays


def _identity(x: torch.Tensor) -> object:
    return x.data_ptr(), x.shape, x.stride()


def _exported(script: Any, inputs: Sequence[Type]) -> ExportedProgram:
    method = _method_of(script)
    formals = [x for x in method.schema.arguments if x.name != "self" or method is script]
    if not sum(not x.has_default_value() for x in formals) <= len(inputs) <= len(formals):
        raise ShapeError(
            f"the module takes {[x.name for x in formals]}, but {len(inputs)} inputs are described"
        )
    examples, dynamic = tuple(map(_example, inputs)), tuple(map(_dynamic_axes, inputs))

    def by_running() -> ExportedProgram:
        """It settles all the control flow that depends only on shapes, but fixes each size that is read."""
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            return torch.export.export(_Running(method), examples, dynamic_shapes=(dynamic,))

    def by_translating() -> ExportedProgram:
        translated = private.TS2EPConverter(script, examples).convert().module()
        return torch.export.export(translated, examples, dynamic_shapes=dynamic)

    failures: list[Exception] = []
    for export in (by_running, by_translating):
        try:
            with _quietly():
                program = export()
            _require_symbols(program, dynamic)
            return program
        except Exception as cause:
            failures.append(cause)
    reason = str(failures[0]).strip().rpartition("RuntimeError: ")[2]
    raise UnsupportedError(f"PyTorch cannot export this TorchScript: {first_line(reason)}") from failures[0]


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """PyTorch warns of TorchScript's deprecation, and prints each graph that it gives up on."""
    with ignoring_warnings(), contextlib.redirect_stderr(io.StringIO()):
        yield


def _require_symbols(program: ExportedProgram, dynamic: Any) -> None:
    names = program.graph_signature.user_inputs
    traced = [x.meta["val"] for x in program.graph.find_nodes(op="placeholder") if x.name in names]
    for number, (x, axes) in enumerate(
        zip(traced, tree_leaves(dynamic, lambda x: isinstance(x, list)), strict=True)
    ):
        for axis, (size, kind) in enumerate(zip(x.shape, axes, strict=True)):
            if kind is not Dim.STATIC and is_concrete_int(size):
                raise ShapeError(f"it fixes axis {axis} of input {number}, which was to be symbolic")


def _as_onnx(script: Any, inputs: Mapping[str, Type]) -> onnx.ModelProto | None:
    """Only PyTorch's older ONNX exporter follows loops on data, and sizes that a trace put in tensors."""
    tensors = {name: t for name, t in inputs.items() if isinstance(t, TensorType)}
    if len(tensors) < len(inputs):
        return None
    axes = {
        name: {axis: f"{name}_{axis}" for axis, n in enumerate(t.shape) if not isinstance(n, int)}
        for name, t in tensors.items()
    }
    file: Any = io.BytesIO()
    examples = tuple(map(_example, tensors.values()))
    try:
        with _quietly():
            torch.onnx.export(script, examples, file, input_names=[*inputs], dynamic_axes=axes, dynamo=False)
    except Exception:  # The failure of `torch.export` says more.
        return None
    return onnx.load_from_string(file.getvalue())


def _method_of(script: Any) -> Any:
    """A scripted module's own `forward` wraps the Python original, which a trace would call instead."""
    return script._c._get_method("forward") if isinstance(script, torch.jit.ScriptModule) else script


def _example(t: Type) -> Any:
    if not isinstance(t, TensorType):
        return tuple(map(_example, t.parts))
    shape = [n if isinstance(n, int) else _SOME_EXTENT for n in t.shape]
    return torch.ones(shape, dtype=getattr(torch, t.dtype.name))


def _dynamic_axes(t: Type) -> Any:
    if not isinstance(t, TensorType):
        return tuple(map(_dynamic_axes, t.parts))
    return [Dim.STATIC if isinstance(n, int) else Dim.AUTO for n in t.shape]


class _Running(torch.nn.Module):
    """`torch.export` refuses a script itself, but traces through a module that calls one."""

    def __init__(self, method: Any) -> None:
        super().__init__()
        self._method = method

    def forward(self, *inputs: Any) -> Any:
        return self._method(*inputs)
