"""`IRModule`: a variable that holds one of Baton's immutable modules."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from baton import graph
from baton.base.errors import UnsupportedError, did_you_mean
from baton.base.span import here
from baton.frontends.relay.library import standard_module
from baton.tvm.error import TVMTypeError, TVMValueError
from baton.tvm.ir.adt import TypeData
from baton.tvm.ir.base import Face, face_of
from baton.tvm.ir.expr import Function, GlobalVar, as_node, astext
from baton.tvm.ir.type import GlobalTypeVar
from baton.tvm.tir.function import PrimFunc


class IRModule(Face, of=graph.Module):
    native: graph.Module
    prim_funcs: Mapping[str, PrimFunc] = MappingProxyType({})
    """The kernels beside the graph's functions. Like `native`, it is replaced and never changed."""
    attrs: Mapping[str, Any] = MappingProxyType({})
    """They are kept for the user's own passes. None changes what is built."""

    def __init__(
        self,
        functions: Mapping[Any, Any] | None = None,
        type_definitions: Mapping[Any, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
        global_infos: Mapping[str, Any] | None = None,
    ) -> None:
        if global_infos:
            problem = "a module has no global_infos: all of it is built for one device"
            raise UnsupportedError(problem, span=here(), hint="choose the device with the target")
        self.native, self.attrs = graph.Module(), dict(attrs or {})
        for key, value in [*(type_definitions or {}).items(), *(functions or {}).items()]:
            self[key] = value

    @staticmethod
    def from_expr(
        expr: Any, functions: Mapping[Any, Any] | None = None, type_defs: Mapping[Any, Any] | None = None
    ) -> IRModule:
        mod = IRModule(functions, type_defs)
        mod[expr.attrs.get("global_symbol", "main") if isinstance(expr, PrimFunc) else "main"] = expr
        return mod

    def __getitem__(self, key: Any) -> Any:
        name = _name(key)
        if name in self.prim_funcs:
            return self.prim_funcs[name]
        if isinstance(key, GlobalTypeVar) or (
            name in self.native.types and name not in self.native.functions
        ):
            return TypeData.over(self.native.definition_of(name))
        return face_of(self.native[self.get_global_var(name).name_hint])

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(value, TypeData):
            self.native = replace(self.native, types={**self.native.types, _name(key): value.native})
        elif isinstance(value, PrimFunc):
            self.prim_funcs = {**self.prim_funcs, _name(key): value.named(_name(key))}
        else:
            self.native = self.native.with_function(_name(key), as_function(as_node(value)))

    def __delitem__(self, key: Any) -> None:
        kept = {name: f for name, f in self.native.functions.items() if name != _name(key)}
        self.native = replace(self.native, functions=kept)
        self.prim_funcs = {name: f for name, f in self.prim_funcs.items() if name != _name(key)}

    def __contains__(self, key: Any) -> bool:
        return _name(key) in (self.native.types if isinstance(key, GlobalTypeVar) else self._all_functions())

    def update_func(self, var: Any, func: Any) -> None:
        self[var] = func

    def get_attr(self, attr_key: str) -> Any:
        return self.attrs.get(attr_key)

    def with_attr(self, attr_key: str, attr_value: Any) -> IRModule:
        return self.with_attrs({attr_key: attr_value})

    def with_attrs(self, attr_map: Mapping[str, Any]) -> IRModule:
        (changed := self.clone()).attrs = {**self.attrs, **attr_map}
        return changed

    def without_attr(self, attr_key: str) -> IRModule:
        (changed := self.clone()).attrs = {key: x for key, x in self.attrs.items() if key != attr_key}
        return changed

    def update(self, other: IRModule | Mapping[Any, Any]) -> None:
        other = other if isinstance(other, IRModule) else IRModule(other)
        added, self.prim_funcs = other.native, {**self.prim_funcs, **other.prim_funcs}
        self.native = graph.Module(
            {**self.native.functions, **added.functions}, {**self.native.types, **added.types}
        )

    def as_baton(self) -> graph.Module:
        """Baton's modules have no kernels beside them, so each that Relax calls becomes an operator."""
        from baton.tvm.relax.kernels import linked  # It builds on this module.

        return linked(self.native, self.prim_funcs) if self.prim_funcs else self.native

    def clone(self) -> IRModule:
        vars(twin := self.over(self.native)).update(vars(self))
        return twin

    __copy__ = clone

    def __reduce__(self) -> tuple[Any, ...]:
        from baton.tvm.saving import load_json, save_json

        return load_json, (save_json(self),)

    def __deepcopy__(self, _: object) -> IRModule:
        return self.clone()

    def import_from_std(self, file_to_import: str) -> None:
        self.update(IRModule.over(standard_module(file_to_import.removesuffix(".rly"))))

    @property
    def functions(self) -> dict[GlobalVar, Function]:
        return {var: self[var] for var in self.get_global_vars()}

    def functions_items(self) -> list[tuple[GlobalVar, Function]]:
        return sorted(self.functions.items(), key=lambda item: item[0].name_hint)

    @property
    def type_definitions(self) -> dict[GlobalTypeVar, TypeData]:
        return {var: self[var] for var in self.get_global_type_vars()}

    def get_global_var(self, name: str) -> GlobalVar:
        _require_among(name, self._all_functions(), "function")
        known = None if name in self.prim_funcs else self.native[name].type
        return GlobalVar.over(graph.Global(name, type=known))

    def get_global_vars(self) -> list[GlobalVar]:
        return list(map(self.get_global_var, self._all_functions()))

    def _all_functions(self) -> dict[str, object]:
        return {**self.native.functions, **self.prim_funcs}

    def get_global_type_var(self, name: str) -> GlobalTypeVar:
        _require_among(name, self.native.types, "type")
        return GlobalTypeVar(name)

    def get_global_type_vars(self) -> list[GlobalTypeVar]:
        return list(map(GlobalTypeVar, self.native.types))

    def get_type(self, name: str) -> tuple[Any, ...]:
        return self.get_global_type_var(name), *face_of(self.native.types[name].constructors)

    def astext(self, show_meta_data: bool = True, annotate: Callable[[Any], str] | None = None) -> str:
        """Relay's text has no kernels, so those follow it as TVMScript."""
        return "\n".join([astext(self.native, show_meta_data, annotate), *map(str, self.prim_funcs.values())])

    def script(self, **_: object) -> str:
        """TVMScript, which has kernels and Relax's functions. Relay has its own text."""
        functions = {name: self[name] for name in self.native.functions}
        if any(type(f) is Function for f in functions.values()):
            return "\n\n".join([self.native.script(), *map(str, self.prim_funcs.values())])
        parts = [
            *(f.script() for f in self.prim_funcs.values()),
            *(f.script(n) for n, f in functions.items()),
        ]
        body = "\n\n".join(part.strip() for part in parts) or "pass"
        return f"@I.ir_module\nclass Module:\n{textwrap.indent(body, '    ')}\n"

    def __str__(self) -> str:
        has_only_kernels = self.prim_funcs and not self.native.functions and not self.native.types
        if has_only_kernels or any(type(self[name]) is not Function for name in self.native.functions):
            return self.script()
        graphs = [self.native] if self.native.functions or self.native.types or not self.prim_funcs else []
        return "\n\n".join(map(str, [*graphs, *self.prim_funcs.values()])) + "\n"

    def __repr__(self) -> str:
        return f"<IRModule of {', '.join(self._all_functions()) or 'nothing'}>"


def as_function(n: graph.Node) -> graph.Function:
    """The free variables of any other expression become parameters."""
    return n if isinstance(n, graph.Function) else graph.Function(tuple(graph.free_vars(n)), n, span=n.span)


def as_module(thing: Any) -> graph.Module:
    """From a module, of TVM's kind or Baton's, or from an expression."""
    native = thing.native if isinstance(thing, IRModule) else thing
    return native if isinstance(native, graph.Module) else IRModule.from_expr(thing).native


def _name(key: Any) -> str:
    if not isinstance(name := getattr(key, "name_hint", key), str):
        raise TVMTypeError(f"a module's keys are names or global variables, not {key!r}", span=here())
    return name


def _require_among(name: str, known: Mapping[str, Any], what: str) -> None:
    if name not in known:
        hint = did_you_mean(name, known) or f"it has {', '.join(known) or 'none'}"
        raise TVMValueError(f"the module has no {what} {name!r}", span=here(), hint=hint)
