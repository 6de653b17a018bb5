"""`BlockBuilder`: a module, written a binding at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from baton import graph
from baton.base.errors import ShapeError
from baton.base.names import Names
from baton.base.node import post_order
from baton.base.span import here
from baton.graph.control import under_lets
from baton.tvm.error import TVMError
from baton.tvm.ir.module import IRModule
from baton.tvm.relax.expr import Function, GlobalVar, Var, as_node, shown
from baton.tvm.relax.kernels import traced
from baton.tvm.relax.nodes import Local, Output
from baton.tvm.relax.struct_info import as_type
from baton.tvm.tir.reduction import listed

_current: ContextVar[BlockBuilder | None] = ContextVar("block_builder", default=None)


@dataclass
class _OpenFunction:
    name: str
    params: Sequence[Var] | None
    attrs: Mapping[str, Any]
    bindings: dict[graph.Var, graph.Node] = field(default_factory=dict)
    bound: dict[graph.Node, graph.Var] = field(default_factory=dict)
    """The variable of each expression that has been emitted, so that one which is used twice runs once."""
    names: Names = field(default_factory=Names)
    in_dataflow: bool = False
    is_finished: bool = False


class BlockBuilder:
    def __init__(self, mod: IRModule | None = None) -> None:
        self._mod = IRModule() if mod is None else mod.clone()
        self._open: list[_OpenFunction] = []

    @staticmethod
    def current() -> BlockBuilder | None:
        return _current.get()

    @contextmanager
    def function(
        self,
        name: str,
        params: Var | Sequence[Var] | None = None,
        attrs: Mapping[str, Any] | None = None,
        pure: bool = True,
        private: bool = False,
    ) -> Iterator[None]:
        """The block must call `emit_func_output`, which may be given the parameters instead."""
        marks = {**(attrs or {}), **({} if private else {"global_symbol": name})}
        self._open.append(opened := _OpenFunction(name, None if params is None else listed(params), marks))
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)
            self._open.pop()
        if not opened.is_finished:
            raise TVMError(f"the function {name} has no result", span=here(), hint="call `emit_func_output`")

    @contextmanager
    def dataflow(self) -> Iterator[None]:
        opened = self._function
        opened.in_dataflow = True
        try:
            yield
        finally:
            opened.in_dataflow = False
            opened.bound = {n: var for n, var in opened.bound.items() if not isinstance(var, Local)}

    def scope(self, write: Callable[[], Any]) -> Any:
        """What `write` gives, with the bindings that it emits kept inside: one side of an `If`."""
        self._open.append(opened := _OpenFunction("", (), {}, names=self._function.names))
        try:
            result = self._flattened(as_node(write()))
        finally:
            self._open.pop()
        return shown(under_lets(list(opened.bindings.items()), result))

    @property
    def _function(self) -> _OpenFunction:
        if not self._open or self._open[-1].is_finished:
            problem = "the function already has its result" if self._open else "no function is being built"
            raise TVMError(problem, span=here(), hint="emit inside `with builder.function(name, params):`")
        return self._open[-1]

    def current_block_is_dataflow(self) -> bool:
        return self._function.in_dataflow

    def emit(self, expr: Any, name_hint: str = "") -> Any:
        return shown(self._bind(as_node(expr), name_hint))

    def emit_output(self, output: Any, name_hint: str = "") -> Any:
        if not self._function.in_dataflow:
            raise TVMError("`emit_output` belongs in a dataflow block", span=here(), hint="use `emit`")
        return shown(self._bind(as_node(output), name_hint, Output))

    def match_cast(self, value: Any, struct_info: Any, name_hint: str = "") -> Any:
        """The value, with the symbols of `struct_info` as names for the extents that were not known."""
        return shown(self._bind(as_node(value), name_hint, declared=as_type(struct_info)))

    def normalize(self, expr: Any) -> Any:
        """An expression has its StructInfo from the start."""
        return shown(as_node(expr))

    def lookup_binding(self, var: Var) -> Any:
        return shown(value) if (value := self._function.bindings.get(var.native)) else None

    def _bind(
        self,
        value: graph.Node,
        name: str = "",
        kind: type[graph.Var] | None = None,
        declared: graph.Type | None = None,
    ) -> graph.Var:
        opened = self._function
        flat = self._flattened(value)
        kind = kind or (Local if opened.in_dataflow else graph.Var)
        var = kind(opened.names.fresh(name or ("lv" if kind is Local else "gv")), type=declared or flat.type)
        opened.bindings[var] = flat
        if _is_computed(value) and not declared:
            opened.bound[value] = var
        return var

    def _flattened(self, root: graph.Node) -> graph.Node:
        """With a variable for each call inside it."""
        bound = self._function.bound
        done: dict[graph.Node, graph.Node] = {}
        for n in post_order([root], lambda n: () if n in bound and n is not root else _eager_operands(n)):
            if n in bound and n is not root:
                done[n] = bound[n]
                continue
            done[n] = n.with_operands(tuple([done.get(x, x) for x in n.operands]))
            if n is not root and _is_computed(n):
                done[n] = bound[n] = self._bind(done[n])
        return done[root]

    def call_te(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Add the kernel of a te function to the module, and give a call of it."""
        name = kwargs.pop("primfunc_name_hint", None) or getattr(func, "__name__", "kernel")
        attrs = kwargs.pop("primfunc_attrs", None) or {}
        kernel, calling = traced(func, args, kwargs)
        return calling(self.add_func(kernel.with_attr(attrs), name))

    def emit_te(self, func: Callable[..., Any], *args: Any, name_hint: str = "", **kwargs: Any) -> Any:
        return self.emit(self.call_te(func, *args, **kwargs), name_hint)

    def emit_func_output(self, output: Any, params: Var | Sequence[Var] | None = None) -> Any:
        opened = self._function
        if opened.in_dataflow:
            raise TVMError("`emit_func_output` belongs after the dataflow block", span=here())
        if (params is None) == (opened.params is None):
            raise TVMError("give the parameters once, to `function` or to `emit_func_output`", span=here())
        result = as_node(output)
        result = self._bind(result) if _is_computed(result) else self._flattened(result)
        body = under_lets(list(opened.bindings.items()), result)
        variables = listed(params) if opened.params is None else opened.params
        opened.is_finished = True
        self._mod[opened.name] = Function(variables, body, attrs=opened.attrs)
        return self._global(opened.name)

    def add_func(self, func: Any, func_name: str) -> Any:
        """Under a name like `func_name` that the module does not have yet."""
        stem = Names().fresh(func_name.strip("<>"))
        candidates = (f"{stem}{number or ''}" for number in itertools.count())
        taken = [opened.name for opened in self._open]
        name = next(name for name in candidates if name not in self._mod and name not in taken)
        self._mod[name] = func
        return self._global(name)

    def update_func(self, gv: Any, updated_func: Any) -> None:
        self._mod[gv] = updated_func

    def _global(self, name: str) -> GlobalVar:
        return GlobalVar.over(self._mod.get_global_var(name).native)

    def get(self) -> IRModule:
        return self._mod.clone()

    finalize = get


def current_builder() -> BlockBuilder:
    if (builder := BlockBuilder.current()) is None:
        raise ShapeError("this belongs in a `@R.function`, or in a `BlockBuilder`'s function", span=here())
    return builder


def _is_computed(n: graph.Node) -> bool:
    return isinstance(n, graph.Call | graph.Apply | graph.GetItem | graph.If)


def _eager_operands(n: graph.Node) -> Sequence[graph.Node]:
    """What is in a branch must stay there."""
    if isinstance(n, graph.If):
        return (n.condition,)
    return () if isinstance(n, graph.Let | graph.Function) else n.operands
