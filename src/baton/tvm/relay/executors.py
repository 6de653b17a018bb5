"""`create_executor`: evaluate an expression, by the interpreter or compiled."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from baton import graph
from baton.base.errors import InputError, ShapeError
from baton.base.node import Recursion, each, post_order, trampoline
from baton.base.span import here
from baton.compiler.interface import signature_of
from baton.compiler.reference import checked_interpreter
from baton.graph.module import remove_unused_functions
from baton.runtime.arguments import in_order
from baton.tvm.error import TVMValueError
from baton.tvm.ir.base import unwrapped
from baton.tvm.ir.expr import Constant, Expr, as_node, const
from baton.tvm.ir.module import IRModule, as_module
from baton.tvm.relay.backend.interpreter import interpreted
from baton.tvm.relay.build_module import legalized, library_of, prepared
from baton.tvm.relay.transform.standard import typed
from baton.tvm.runtime.arguments import arguments_for, constructor_of
from baton.tvm.runtime.container import ADT, shown
from baton.tvm.runtime.devices import Device, existing
from baton.tvm.runtime.ndarray import NDArray

_KINDS = ("debug", "graph", "vm", "aot")
_ENTRY = "the expression"


class Executor:
    def __init__(
        self, kind: str, mod: Any, device: Device, target: Any, params: Mapping[str, Any] | None
    ) -> None:
        self.device = device
        self._kind, self.mod, self.target, self._params = kind, mod, target, params

    def evaluate(self, expr: Any = None, binds: Mapping[Any, Any] | None = None) -> Any:
        """A function gives a callable, and any other expression its value."""
        module = prepared(self.mod, self._params) if self._params else as_module(self.mod)
        root = graph.Global("main") if expr is None else as_node(expr)
        root = graph.substitute(root, {as_node(var): _as_value(x) for var, x in (binds or {}).items()})
        function = module[root.name] if isinstance(root, graph.Global) else root
        if isinstance(function, graph.Function):
            if function.type_params or any(_holds_function(param.type) for param in function.params):
                return lambda *args, **named: self._specialised(module, root, function, args, named)
            return self._callable(module, function)
        if free := graph.free_vars(root):
            raise ShapeError(
                f"%{free[0].name} has no value", span=free[0].span, hint="evaluate a function of it"
            )
        result = typed(module.with_function(_ENTRY, graph.Function((), root)))[_ENTRY].body.type
        if not isinstance(result, graph.FuncType):
            return self._callable(module, graph.Function((), root))()
        params = tuple([graph.Var(f"arg{i}", type=t) for i, t in enumerate(result.params)])
        return self._callable(module, graph.Function(params, graph.Apply(root, params)))

    def _specialised(
        self,
        module: graph.Module,
        root: graph.Node,
        function: graph.Function,
        args: Any,
        named: Mapping[str, Any],
    ) -> Any:
        """The arguments become part of the program, to give it their types or their code."""
        values = in_order([param.name for param in function.params], args, named)
        pairs = zip(values, function.params, strict=True)
        given = tuple([trampoline(_as_expression(value, param.type, module)) for value, param in pairs])
        return self._callable(module, graph.Function((), graph.Apply(root, given)))()

    def _callable(self, module: graph.Module, function: graph.Function) -> Callable[..., Any]:
        name = next((name for name, known in module.functions.items() if known is function), _ENTRY)
        module = typed(remove_unused_functions(module.with_function(name, function), [name]))
        signature = signature_of(module[name])
        if self._kind == "debug":
            interpreter = checked_interpreter(module, name)
            return lambda *args, **named: interpreted(
                interpreter.call(name, arguments_for(signature, module, name, args, named)), module
            )
        library = library_of(legalized(module), self.target, [name])
        device, machine = library.suited(self.device), library.model.machine

        def run(*args: Any, **named: Any) -> Any:
            if self._kind != "vm":
                values = in_order(signature.names, args, named)
                args, named = tuple(map(_cast_for, module[name].params, values)), {}
            result = machine.call(signature, arguments_for(signature, module, name, args, named))
            return shown(result, device) if self._kind == "vm" else _as_lists(result, device)

        return run


def _as_value(given: Any) -> graph.Node:
    return as_node(Constant(given) if isinstance(given, np.ndarray | NDArray) else given)


def _cast_for(param: graph.Var, value: Any) -> Any:
    """The graph executor casts a NumPy array to the dtype of its parameter."""
    is_array = isinstance(value, np.ndarray) and isinstance(param.type, graph.TensorType)
    return value.astype(param.dtype.numpy, copy=False) if is_array else value


def _holds_function(t: graph.Type | None) -> bool:
    return t is not None and any(isinstance(x, graph.FuncType) for x in post_order([t], lambda x: x.parts))


def _as_expression(value: Any, t: graph.Type | None, module: graph.Module) -> Recursion[graph.Node]:
    if isinstance(value, Expr):
        return as_node(value)
    if isinstance(t, graph.FuncType):
        hint = "pass a `relay.Function` or a global; a closure cannot leave the run that made it"
        raise InputError(f"expected a {t}, not {value!r}", span=here(), hint=hint)
    if not isinstance(value, tuple | list | ADT):
        is_number = isinstance(value, int | float) and isinstance(t, graph.TensorType)
        return as_node(const(value, getattr(t if is_number else value, "dtype", None)))
    constructor, types = unwrapped(getattr(value, "constructor", None)), t.parts if t else ()
    if isinstance(t, graph.DataType) and isinstance(value, ADT):
        constructor, types = constructor_of(value, t, module) or (constructor, ())
    pairs = zip(value, itertools.chain(types, itertools.repeat(None)), strict=False)
    fields = yield from each(_as_expression(*pair, module) for pair in pairs)
    return graph.Apply(constructor, fields) if constructor else graph.Tuple(fields)


def _as_lists(value: Any, device: Device) -> Any:
    return [_as_lists(x, device) for x in value] if isinstance(value, tuple) else shown(value, device)


def create_executor(
    kind: str = "debug",
    mod: Any = None,
    device: Any = None,
    target: Any = "llvm",
    params: Mapping[str, Any] | None = None,
    ctx: Any = None,
) -> Executor:
    if kind not in _KINDS:
        raise TVMValueError(
            f"there is no executor {kind!r}", span=here(), hint=f"they are {', '.join(_KINDS)}"
        )
    return Executor(kind, IRModule() if mod is None else mod, existing(device or ctx), target, params)
