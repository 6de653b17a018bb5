"""`@T.prim_func`, on the front end of Baton's kernel script."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from baton import scalar
from baton.base.dtype import DType, dtype_of, index
from baton.base.errors import ShapeError, UnsupportedError
from baton.base.span import here
from baton.loops import Kernel, Stmt, ir
from baton.loops.binding import bound_where_safe
from baton.loops.schedule.folds import with_reductions
from baton.loops.views import resolve_views
from baton.scalar import Buffer, Facts, Var
from baton.scalar.parser import parse_extent
from baton.tensor.script.bindings import traced
from baton.tensor.script.intrinsics import Trace, allocate, as_index, tracing
from baton.tensor.script.source import Dialect, Source
from baton.tensor.script.statements import Tracer
from baton.tvm.error import DiagnosticError, raised_as
from baton.tvm.runtime.ndarray import dtype_name
from baton.tvm.script.annotations import annotations_of
from baton.tvm.script.blocks import Draft, draft, drafting
from baton.tvm.te.hybrid import adopt
from baton.tvm.tir.function import PrimFunc
from baton.tvm.tir.reduction import listed

_HINTS = ("reads", "writes", "block_attr")
"""Baton works these out from the accesses. They hold slices, so they are not even evaluated."""


@dataclass(frozen=True)
class ScalarType:
    """`T.float32`: an annotation, a constant or cast, or with no argument a new variable."""

    dtype: DType

    @property
    def of_variables(self) -> DType:
        return index if self.dtype.name in ("int32", "int64") else self.dtype

    def __call__(self, value: Any = None, *, is_size_var: bool = False) -> Any:
        if value is None:
            var = Var("v", self.of_variables)
            if trace := tracing.get():
                trace.unnamed.add(var)
            return var
        value = float(value) if isinstance(value, str) else adopt(value)
        is_position = isinstance(value, int) or getattr(value, "dtype", None) is index
        return value if is_position and self.of_variables is index else scalar.cast(value, self.dtype)


class BufferType:
    """`T.Buffer`: a parameter's type, or with `data=` a view of another buffer."""

    def __new__(cls, *args: Any, **named: Any) -> Any:
        return super().__new__(cls) if named.get("data") is None else decl_buffer(*args, **named)

    def __init__(self, shape: Any, dtype: Any = "float32", *layout: Any, **named: Any) -> None:
        self.shape, self.dtype = adopt(listed(shape)), dtype_of(dtype_name(getattr(dtype, "dtype", dtype)))

    def __class_getitem__(cls, given: Any) -> BufferType:
        return cls(*given) if isinstance(given, tuple) and isinstance(given[-1], str) else cls(given)

    def buffer(self, name: str) -> Buffer:
        extents = [parse_extent(n, draft().symbol) if isinstance(n, str) else as_index(n) for n in self.shape]
        draft().trace.writable.add(buffer := Buffer(name, extents, self.dtype))
        return buffer


class Handle:
    """`T.handle`: a parameter that `match_buffer` gives a type."""

    def __init__(self, *_: object) -> None:
        self.buffer: Buffer | None = None


def match_buffer(
    param: Any,
    shape: Any,
    dtype: Any = "float32",
    data: Any = None,
    strides: Any = None,
    elem_offset: Any = None,
    **_: object,
) -> Buffer:
    """Arrays are dense and start at their first element, which is what gives `strides` and `elem_offset`."""
    if not isinstance(param, Handle) or param.buffer is not None:
        raise ShapeError("`match_buffer` takes a `T.handle` parameter, once", span=here())
    function = draft()
    function.trace.unnamed.add(buffer := BufferType(shape, dtype).buffer("buffer"))
    dense = [scalar.volume(buffer.shape[axis + 1 :]) for axis in range(buffer.rank)] if strides else []
    function.known.update(scalar.variables(*buffer.shape))
    layout = [*(strides or ()), 0 if elem_offset is None else elem_offset]
    for declared, actual in zip(layout, [*dense, 0], strict=True):
        if isinstance(declared, Var) and declared not in function.known:
            function.known.add(function.builder.let(declared, actual))
        elif (test := scalar.equal(declared, actual)) is not scalar.TRUE:
            function.builder.check(test, f"the array is dense, so `{declared}` must be {actual}")
    param.buffer = buffer
    return buffer


def decl_buffer(
    shape: Any,
    dtype: Any = "float32",
    data: Any = None,
    strides: Any = None,
    elem_offset: Any = None,
    **_: object,
) -> Any:
    """New storage, or another shape for that of `data`."""
    kind = BufferType(shape, dtype)
    if data is None:
        return allocate(kind.shape, kind.dtype)
    function = draft()
    if (
        not isinstance(data, Buffer)
        or data.dtype is not kind.dtype
        or strides
        or elem_offset not in (None, 0)
    ):
        raise ShapeError(
            "`data` must be that of a buffer of the same dtype, with no strides or offset", span=here()
        )
    function.trace.unnamed.add(view := kind.buffer("view"))
    function.views[view] = base = function.views.get(data, data)
    fits = scalar.as_expr(scalar.volume(view.shape)) <= scalar.volume(base.shape)
    if fits is not scalar.TRUE:
        function.builder.check(fits, f"a view of {base} cannot have the shape {list(view.shape)}")
    return view


class _Tracer(Tracer):
    counts_from_the_end = False

    def __init__(self, source: Source, trace: Trace) -> None:
        super().__init__(source, trace)
        self._parts: dict[str, Any] = {}

    def _statement(self, node: ast.stmt) -> Any:
        match node:
            case ast.Expr(ast.Call(ast.Attribute(_, name))) if name in _HINTS:
                return None
            case ast.AnnAssign(ast.Name(name) as target, annotation, ast.expr() as value):
                e, declared = scalar.as_expr(self.value(value)), self.value(annotation)
                e = scalar.as_expr(declared(e)) if isinstance(declared, ScalarType) else e
                return self._assign(target, self._b.let(name, e))
        return super()._statement(node)

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.NamedExpr(ast.Name(name), part):  # How the printer writes a long part only once.
                self._parts[name] = self.value(part)
                return self._parts[name]
            case ast.Name(name) if name in self._parts:
                return self._parts[name]
            case ast.Attribute(owner, "data") if isinstance(buffer := self.value(owner), Buffer):
                return buffer
        return super()._value(node)

    def _define(self, name: str, site: Hashable, value: Any) -> None:
        if isinstance(value, Var) and value in self._trace.unnamed and value.dtype is index:
            value = draft().symbols.get(name, value)  # A shape in the signature may have named it.
        super()._define(name, site, value)

    def parameters(self, annotations: dict[str, Any]) -> dict[str, Any]:
        calls = [n for n in ast.walk(self.source.tree) if isinstance(n, ast.Call)]
        matches = [call for call in calls if getattr(call.func, "attr", "") == "match_buffer"]
        in_shapes = {n.id for call in matches for n in ast.walk(call) if isinstance(n, ast.Name)}
        params: dict[str, Any] = {}
        for arg in self.source.tree.args.args:
            name, kind = arg.arg, annotations.get(arg.arg)
            with self.at(arg):
                if isinstance(kind, BufferType):
                    params[name] = kind.buffer(name)
                    draft().known.update(scalar.variables(*params[name].shape))
                elif isinstance(kind, ScalarType):
                    params[name] = Var(name, kind.of_variables, signed=name not in in_shapes)
                    draft().known.add(params[name])
                elif kind is Handle or isinstance(kind, Handle):
                    params[name] = Handle()
                else:
                    hint = 'write `T.Buffer(shape, "float32")`, `T.handle` or a type such as `T.int32`'
                    raise ShapeError(f"the parameter {name} needs a type", hint=hint)
        return params


def _loops_in(body: Stmt) -> list[ir.For]:
    return [stmt for stmt in ir.walk(body) if isinstance(stmt, ir.For)]


def macro(func: Callable[..., Any] | None = None, *, hygienic: bool = True) -> Any:
    """A function whose statements are written where it is called. It sees the names around its definition."""
    if not hygienic:
        raise UnsupportedError("a macro cannot see its caller's names", span=here(), hint="pass them in")
    if func is None:
        return macro
    source = Source(func, Dialect(adopt=adopt))

    def expand(*args: Any, **named: Any) -> Any:
        (bound := inspect.signature(func).bind(*args, **named)).apply_defaults()
        return _Tracer(source, draft().trace).call(bound.arguments)

    return expand


def prim_func(
    func: Callable[..., Any] | None = None, private: bool = False, check_well_formed: bool = True
) -> Any:
    if func is None:
        return lambda function: prim_func(function, private)
    annotations = annotations_of(func)

    def write(trace: Trace) -> PrimFunc:
        token = drafting.set(function := Draft(trace))
        try:
            tracer = _Tracer(source, trace)
            tracer.run(params := tracer.parameters(annotations))
        finally:
            drafting.reset(token)
        for name, param in params.items():
            if isinstance(param, Handle) and param.buffer is None:
                problem = f"the handle {name} is never given to `T.match_buffer`"
                raise ShapeError(problem, span=source.span(source.tree))
        buffers: Any = tuple([p.buffer if isinstance(p, Handle) else p for p in params.values()])
        facts = Facts().assuming(*function.assumes)
        body = with_reductions(resolve_views(trace.builder.finish(), function.views, facts), function.inits)
        # The nest that starts a total has copies of its loops, which are bound alike.
        wishes = {x.span: trace.wishes[x.var] for x in _loops_in(body) if x.var in trace.wishes}
        body = bound_where_safe(
            body, {x.var: wishes[x.span] for x in _loops_in(body) if x.span in wishes}, facts
        )
        attrs = {**({} if private else {"global_symbol": source.tree.name}), **function.attrs}
        blocks = {name: function.views.get(x, x) for name, x in function.blocks.items()}
        return PrimFunc.over(Kernel(source.tree.name, buffers, body, tuple(function.assumes)), attrs, blocks)

    with raised_as(DiagnosticError):
        source = Source(func, Dialect(adopt=adopt))
        return traced(write)[0]
