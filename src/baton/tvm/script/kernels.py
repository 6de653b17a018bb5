"""`@T.prim_func`, on the front end of Baton's kernel script."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from baton import scalar
from baton.base.dtype import DType, dtype_of, index
from baton.base.errors import ShapeError, UnsupportedError
from baton.base.span import here
from baton.loops import Kernel, Stmt, ir
from baton.loops.schedule.folds import with_reductions
from baton.loops.views import resolve_views
from baton.scalar import Buffer, Facts, Var
from baton.scalar.parser import parse_extent
from baton.tensor.script.bindings import traced
from baton.tensor.script.expressions import truth
from baton.tensor.script.intrinsics import Trace, allocate, as_index, tracing
from baton.tensor.script.source import Dialect, Source
from baton.tvm.error import DiagnosticError, raised_as
from baton.tvm.runtime.ndarray import dtype_name
from baton.tvm.script.annotations import annotations_of
from baton.tvm.script.blocks import Draft, draft, drafting
from baton.tvm.script.returns import Returns
from baton.tvm.script.scopes import ScopedTracer
from baton.tvm.te.hybrid import adopt
from baton.tvm.tir.function import PrimFunc
from baton.tvm.tir.reduction import listed
from baton.tvm.tir.stmt import native_stmt

_REGIONS = ("reads", "writes")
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

    def __new__(cls, shape: Any, dtype: Any = "float32", data: Any = None, *args: Any, **named: Any) -> Any:
        return super().__new__(cls) if data is None else decl_buffer(shape, dtype, data, *args, **named)

    def __init__(
        self,
        shape: Any,
        dtype: Any = "float32",
        data: Any = None,
        strides: Any = None,
        elem_offset: Any = None,
        scope: str = "global",
        align: int = 0,
        offset_factor: int = 0,
        buffer_type: str = "",
        axis_separators: Any = None,
    ) -> None:
        if buffer_type not in ("", "default"):
            problem = f"TVMScript's buffers cannot have the buffer_type {buffer_type!r}"
            raise UnsupportedError(problem, span=here(), hint="`tvm.build` takes such a buffer in `binds`")
        self.shape, self.dtype = adopt(listed(shape)), dtype_of(dtype_name(getattr(dtype, "dtype", dtype)))
        self.strides, self.offset = (
            adopt(list(strides or ())),
            0 if elem_offset is None else adopt(elem_offset),
        )
        self.scope = scope

    def __class_getitem__(cls, given: Any) -> BufferType:
        return cls(*given) if isinstance(given, tuple) and isinstance(given[-1], str) else cls(given)

    @property
    def is_dense(self) -> bool:
        return not self.strides and self.offset == 0

    def buffer(self, name: str) -> Buffer:
        draft().trace.writable.add(buffer := Buffer(name, map(_extent, self.shape), self.dtype))
        return buffer

    def parameter(self, name: str) -> Buffer:
        """Arrays are dense and start at their first element, which gives `strides` and `elem_offset`."""
        function, buffer = draft(), self.buffer(name)
        dense = [scalar.volume(buffer.shape[axis + 1 :]) for axis in range(buffer.rank) if self.strides]
        function.known.update(scalar.variables(*buffer.shape))
        for declared, actual in zip(map(_extent, [*self.strides, self.offset]), [*dense, 0], strict=True):
            if isinstance(declared, Var) and declared not in function.known:
                function.known.add(function.builder.let(declared, actual))
            elif (test := scalar.equal(declared, actual)) is not scalar.TRUE:
                function.builder.check(test, f"the array is dense, so `{declared}` must be {actual}")
        return buffer


def _extent(given: Any) -> Any:
    return parse_extent(given, draft().symbol) if isinstance(given, str) else as_index(given)


class Handle:
    """`T.handle`: a parameter that `match_buffer` gives a type."""

    def __init__(self, *_: object) -> None:
        self.buffer: Buffer | None = None


def match_buffer(
    param: Any, shape: Any, dtype: Any = "float32", data: Any = None, *args: Any, **named: Any
) -> Buffer:
    """The other arguments are those of `T.Buffer`."""
    if not isinstance(param, Handle) or param.buffer is not None:
        raise ShapeError("`match_buffer` takes a `T.handle` parameter, once", span=here())
    param.buffer = BufferType(shape, dtype, None, *args, **named).parameter("buffer")
    draft().trace.unnamed.add(param.buffer)
    return param.buffer


def decl_buffer(shape: Any, dtype: Any = "float32", data: Any = None, *args: Any, **named: Any) -> Any:
    """New storage, or another shape for that of `data`. The other arguments are those of `T.Buffer`."""
    function, kind = draft(), BufferType(shape, dtype, None, *args, **named)
    if data is None:
        buffer = allocate(kind.shape, kind.dtype, kind.scope)
        function.strided.update([] if kind.is_dense else [buffer])
        return buffer
    if (
        not isinstance(data, Buffer)
        or data.dtype is not kind.dtype
        or not kind.is_dense
        or data in function.strided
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


def evaluate(value: Any) -> None:
    """An expression has no effect, unless it calls a C function."""
    if isinstance(value, scalar.Foreign):
        draft().builder.emit(native_stmt(value))


def ret(value: Any) -> None:
    draft().returns.emit(draft().builder, value)


class _Tracer(ScopedTracer):
    counts_from_the_end = False

    def __init__(self, source: Source, trace: Trace, is_macro: bool = False) -> None:
        super().__init__(source, trace)
        self._is_macro = is_macro
        self._parts: dict[str, Any] = {}

    def _statement(self, node: ast.stmt) -> Any:
        draft().called.clear()
        match node:
            case ast.Expr(ast.Call(ast.Attribute(_, name))) if name in _REGIONS:
                return None
            case ast.Expr(value):
                return evaluate(self.value(value))
            case ast.Return(ast.expr() as value) if (
                not self._is_macro and (result := self.value(value)) is not None
            ):
                return ret(result)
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
            case ast.Call(ast.Attribute(_, "if_then_else"), [test, then, otherwise]):
                # A side that calls a C function must not run unless it is picked.
                condition = scalar.as_condition(truth(self.value(test)))
                return self.choose(
                    condition, partial(self.value, then), partial(self.value, otherwise), scalar.select
                )
            case ast.Attribute(owner, "data") if isinstance(buffer := self.value(owner), Buffer):
                return buffer
        return super()._value(node)

    def _define(self, name: str, site: Hashable, value: Any) -> None:
        if isinstance(value, Var) and value in self._trace.unnamed and value.dtype is index:
            value = draft().symbols.get(name, value)  # A shape in the signature may have named it.
        if isinstance(value, scalar.Expr) and any(isinstance(x, scalar.Foreign) for x in scalar.walk(value)):
            value = self._b.let(name, value)  # A C function may give something else each time.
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
                    params[name] = kind.parameter(name)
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
        return _Tracer(source, draft().trace, is_macro=True).call(bound.arguments)

    return expand


def prim_func(
    func: Callable[..., Any] | None = None, private: bool = False, check_well_formed: bool = True
) -> Any:
    if func is None:
        return lambda function: prim_func(function, private)
    annotations = annotations_of(func)
    result_type = getattr(annotations.get("return"), "dtype", None)

    def write(trace: Trace) -> PrimFunc:
        token = drafting.set(function := Draft(trace, Returns(result_type)))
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
        assumes = tuple(function.assumes)
        body = resolve_views(trace.builder.finish(), function.views, Facts().assuming(*assumes))
        body = with_reductions(body, function.inits)
        # The nest that starts a total has copies of its loops, which are bound alike.
        tags = {id(x.span): trace.gpu.tags[x.var] for x in _loops_in(body) if x.var in trace.gpu.tags}
        trace.gpu.tags.update({x.var: tags[id(x.span)] for x in _loops_in(body) if id(x.span) in tags})
        kernel = function.returns.added_to(Kernel(source.tree.name, buffers, body, assumes), trace.gpu.tags)
        kernel = replace(kernel, body=trace.gpu.lowered(kernel.body, assumes))
        attrs = {**({} if private else {"global_symbol": source.tree.name}), **function.attrs}
        blocks = {name: found for name, x in function.blocks.items() if (found := x.found_in(kernel.body))}
        return PrimFunc.over(kernel, attrs, blocks)

    with raised_as(DiagnosticError):
        source = Source(func, Dialect(adopt=adopt))
        return traced(write)[0]
