"""`save_json` and `load_json`: Relay's text and the loop IR's, inside JSON. Loading runs none of it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from baton import graph, scalar
from baton.base.errors import BatonError, FormatError, UnsupportedError
from baton.base.span import here
from baton.frontends.relay.text import parse
from baton.graph.inference import infer_types
from baton.graph.printer import text_of
from baton.loops import Kernel, ir, parser, printer
from baton.tensor import Compute
from baton.tvm.ir.base import face_of, unwrapped
from baton.tvm.ir.module import IRModule
from baton.tvm.relax.nodes import Local, Output, RelaxFunction
from baton.tvm.tir.expr import FloatImm
from baton.tvm.tir.function import Block, PrimFunc

_VERSION = 2
"""Version 1 has only `kind` and `text`. What needs no more is still marked as that."""

_VARIABLES = (graph.Var, Local, Output)


def save_json(node: Any) -> str:
    """Save a module, a function of any kind, an expression or a type."""
    more: dict[str, Any] = {}
    native: Any
    if isinstance(node, PrimFunc):
        kind, native, more = "kernel", graph.Module(), {"kernels": {node.native.name: _described(node)}}
    elif isinstance(node, IRModule):
        kind, native = "module", node.native
        more = {"kernels": {name: _described(f) for name, f in node.prim_funcs.items()}, "attrs": node.attrs}
    elif isinstance(native := unwrapped(node), graph.Type):
        kind, native = "type", graph.Var("x", type=native)
    elif isinstance(native, graph.Module | graph.Node):
        kind = "module" if isinstance(native, graph.Module) else "expression"
    else:
        problem = f"only a module, a function, a graph's expression or a type can be saved, not {node!r}"
        raise UnsupportedError(problem, span=here())
    marks = {name: _relax_marks(f) for name, f in _functions(native).items() if isinstance(f, RelaxFunction)}
    more = {key: value for key, value in {**more, "relax": marks}.items() if value}
    saved = {"format": "baton", "version": _VERSION if more else 1, "kind": kind}
    return json.dumps({**saved, "text": text_of(native, metadata=True), **more}, default=_plain)


def load_json(json_str: str) -> Any:
    try:
        saved = json.loads(json_str)
        if saved["version"] > _VERSION:
            raise FormatError(f"this JSON has format version {saved['version']}", hint="upgrade Baton")
        return _loaded(saved)
    except BatonError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError):
        hint = "from TVM, bring a module as text: `mod.astext(show_meta_data=True)`"
        raise FormatError("this is not JSON that Baton's save_json wrote", hint=hint) from None


def _loaded(saved: Mapping[str, Any]) -> Any:
    kind, marks = saved["kind"], saved.get("relax", {})
    kernels = {name: _kernel_from(x).named(name) for name, x in saved.get("kernels", {}).items()}
    if kind == "kernel":
        return next(iter(kernels.values()))
    parsed = parse(saved["text"], "<json>")
    if kind != "module" and parsed.expression is not None:
        if marks:
            return face_of(_as_relax(graph.Module({"": parsed.expression}), marks)[""])  # type: ignore[dict-item]
        return face_of(parsed.expression.type if kind == "type" else parsed.expression)
    mod = IRModule.over(_as_relax(parsed.module, marks) if marks else parsed.module)
    mod.update(kernels)
    return mod.with_attrs(saved.get("attrs", {}))


def _plain(value: object) -> Any:
    if isinstance(value, FloatImm | Mapping):
        return dict(value) if isinstance(value, Mapping) else value.value
    raise UnsupportedError(
        f"the attribute {value!r} cannot be saved", span=here(), hint="remove it with `without_attr`"
    )


def _described(function: PrimFunc) -> dict[str, Any]:
    """A block's buffer, store and loops are each given by their position in the kernel."""
    kernel = function.native
    for call in ir.calls(kernel.body):
        if call.function:
            raise UnsupportedError(
                f"{kernel.name} calls Python's {call.name!r}, so it cannot be saved", span=here()
            )
    buffers, stores, loops = _parts(kernel)
    # A tensor's formula is not saved, and neither would the block be that it prints as.
    named = {block.buffer for block in function.blocks.values()}
    computed = [x for x in buffers if isinstance(getattr(x, "definition", None), Compute) and x not in named]
    blocks = {
        name: {
            "buffer": buffers.index(block.buffer),
            "stores": [
                n for n, stmt in enumerate(stores) if block.written_at and stmt.span is block.written_at
            ],
            "parent": block.parent,
            "inner_loops": [n for n, var in enumerate(loops) if var in block.inner_loops],
            "is_initial": block.is_initial,
        }
        for name, block in {**{x.name: Block(x) for x in computed}, **function.blocks}.items()
        if block.buffer in buffers
    }
    reductions = [
        n for n, stmt in enumerate(stores) if isinstance(stmt, ir.Accumulate) and stmt.from_reduction
    ]
    return {
        "text": printer.text_of(kernel),
        "attrs": function.attrs,
        "blocks": blocks,
        "reductions": reductions,
    }


def _kernel_from(described: Mapping[str, Any]) -> PrimFunc:
    kernel = parser.parse(described["text"], "<json>")
    buffers, stores, loops = _parts(kernel)
    blocks = {
        name: Block(
            buffers[block["buffer"]],
            stores[block["stores"][-1]].span if block["stores"] else None,
            block["parent"],
            frozenset(loops[n] for n in block["inner_loops"]),
            block["is_initial"],
        )
        for name, block in described["blocks"].items()
    }
    body = _marked(kernel.body, {stores[n] for n in described.get("reductions", ())})
    return PrimFunc.over(replace(kernel, body=body), described["attrs"], blocks)


def _marked(stmt: ir.Stmt, reductions: set[ir.Stmt]) -> ir.Stmt:
    """The text of a kernel does not say which of its folds were lowered from reductions."""
    if isinstance(stmt, ir.Accumulate):
        return replace(stmt, from_reduction=stmt in reductions)
    return stmt.rebuilt(stmt.exprs, tuple([_marked(child, reductions) for child in stmt.children]))


def _parts(kernel: Kernel) -> tuple[list[scalar.Buffer], list[ir.Stmt], list[scalar.Var]]:
    statements = list(ir.walk(kernel.body))
    loops = [stmt.var for stmt in statements if isinstance(stmt, ir.For)]
    return [*kernel.buffers, *ir.allocated(kernel.body)], [stmt for stmt in statements if stmt.writes], loops


def _functions(native: graph.Module | graph.Node) -> Mapping[str, graph.Node]:
    return native.functions if isinstance(native, graph.Module) else {"": native}


def _bound_variables(function: graph.Node) -> Iterator[graph.Var]:
    return (n.var for n in graph.walk(function) if isinstance(n, graph.Let))


def _relax_marks(function: graph.Node) -> list[int]:
    """Relay's text does not say which bindings are in a dataflow block, so this does, for each in turn."""
    return [_VARIABLES.index(type(var)) for var in _bound_variables(function)]


def _as_relax(module: graph.Module, marks: Mapping[str, list[int]]) -> graph.Module:
    for name, kinds in marks.items():
        pairs = zip(_bound_variables(module[name]), kinds, strict=True)
        marked = {var: _VARIABLES[kind](var.name, type=var.type, span=var.span) for var, kind in pairs}

        def mark(n: Any, marked: Mapping[graph.Var, graph.Var] = marked) -> Any:
            return replace(n, var=marked[n.var]) if isinstance(n, graph.Let) else marked.get(n, n)

        f = graph.transform(module[name], mark)
        assert isinstance(f, graph.Function)
        module = module.with_function(name, RelaxFunction(f.params, f.body, f.result, (), f.attrs))
    # Relax's expressions are always typed, but inference also declares each result, which would be a change.
    typed = infer_types(module)
    for name in marks:
        typed = typed.with_function(name, replace(typed[name], result=module[name].result))
    return typed
