"""`tvm.lower` and `tvm.build`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from baton import scalar
from baton.base.errors import UnsupportedError
from baton.base.span import here
from baton.compiler.kernel import compile_kernels
from baton.loops import Kernel, ir
from baton.loops.simplify import simplify
from baton.tvm.config import DISABLE_ASSERT
from baton.tvm.error import TVMValueError
from baton.tvm.ir.module import IRModule
from baton.tvm.runtime.kernels import KernelModule
from baton.tvm.target import native_target, require_plain_build, source_form
from baton.tvm.te.schedule import Schedule
from baton.tvm.tir.buffer import Buffer, bind_layouts
from baton.tvm.tir.function import PrimFunc, native_param
from baton.tvm.tir.long_sums import compensate_sums
from baton.tvm.tir.reduction import listed
from baton.tvm.transform import PassContext, Sequential


def lower(
    inp: Any,
    args: Sequence[Any] | None = None,
    name: str = "main",
    binds: Mapping[Any, Buffer] | None = None,
    simple_mode: bool = False,
) -> IRModule:
    return with_lower_passes(IRModule(_functions(inp, args, name, binds)), simplifies=True)


def with_lower_passes(mod: IRModule, simplifies: bool = False) -> IRModule:
    """Do to the module's kernels what the `PassContext` asks. The passes of phase 0 see them unsimplified."""
    context, kernels = PassContext.current(), IRModule(mod.prim_funcs)
    passes = context.lower_passes()
    first, later = ([x for phase, x in passes if (phase == 0) == wanted] for wanted in (True, False))
    kernels = Sequential(first)(kernels) if first else kernels
    if simplifies or later:
        kernels.update({name: f.with_kernel(simplify(f.native)) for name, f in kernels.prim_funcs.items()})
    kernels = Sequential(later)(kernels) if later else kernels
    if context.config.get(DISABLE_ASSERT):
        kernels.update(
            {name: f.with_body(_without_asserts(f.native.body)) for name, f in kernels.prim_funcs.items()}
        )
    (result := mod.clone()).prim_funcs = kernels.prim_funcs
    return result


def _without_asserts(stmt: ir.Stmt) -> ir.Stmt:
    """The checks of indices are no statements, and stay."""
    if isinstance(stmt, ir.Assert):
        return ir.NOTHING
    return stmt.rebuilt(stmt.exprs, tuple(map(_without_asserts, stmt.children)))


def build(
    inputs: Any,
    args: Sequence[Any] | None = None,
    target: Any = None,
    target_host: Any = None,
    runtime: Any = None,
    name: str = "default_function",
    binds: Mapping[Any, Buffer] | None = None,
) -> KernelModule:
    if isinstance(args, str):  # Before 0.8, a lowered function was followed by the target.
        args, target = None, args
    require_plain_build(runtime=runtime)
    if isinstance(inputs, Mapping):
        if len({native_target(each, target_host) for each in inputs}) > 1:
            problem = "one module cannot hold functions for several targets"
            raise UnsupportedError(problem, span=here(), hint="build a module for each")
        target, inputs = next(iter(inputs), None), list(inputs.values())
    functions: dict[str, PrimFunc] = {}
    for key, function in (x for each in listed(inputs) for x in _functions(each, args, name, binds).items()):
        key = str(function.attrs.get("global_symbol", key)) if key in functions else key
        if functions.setdefault(key, function) is not function:
            raise TVMValueError(f"two of the functions are called {key!r}", span=here())
    if not (functions := dict(with_lower_passes(IRModule(functions)).prim_funcs)):
        raise TVMValueError("there is no PrimFunc to build", span=here(), hint="Relay goes to `relay.build`")
    kernels = [compensate_sums(f.native) for f in functions.values()]
    first, *_ = compile_kernels(kernels, native_target(target, target_host))
    # A function answers to its `global_symbol` as well as to its name in the module.
    entries = dict(zip(functions, first.program.entries, strict=True))
    for key, function in functions.items():
        symbol = str(function.attrs.get("global_symbol", key))
        entries.setdefault(symbol, replace(entries[key], names=(symbol,)))
    program = replace(first.program, entries=tuple(entries.values()))
    return KernelModule(program, first.llvm_ir(), source_form(target))


def _functions(
    given: Any, args: Sequence[Any] | None, name: str, binds: Mapping[Any, Buffer] | None
) -> dict[str, PrimFunc]:
    if isinstance(given, IRModule):
        return dict(given.prim_funcs)
    if isinstance(given, PrimFunc):
        keeps_symbol = name == "default_function" and "global_symbol" in given.attrs
        return {name: given if keeps_symbol else given.with_attr("global_symbol", name)}
    if not isinstance(given, Schedule):
        raise TVMValueError(f"expected a schedule, a PrimFunc or an IRModule, not {given!r}", span=here())
    if args is None:
        raise TVMValueError("a schedule needs `args`, the list of its tensors and variables", span=here())
    return {name: PrimFunc.over(_scheduled(given, args, name, binds or {}), {"global_symbol": name})}


def _scheduled(schedule: Schedule, args: Sequence[Any], name: str, binds: Mapping[Any, Buffer]) -> Kernel:
    bound = [(buffer, tensor.tensor) for tensor, buffer in binds.items()]
    actual: dict[object, scalar.Buffer] = {buffer.native: tensor for buffer, tensor in bound}
    kernel = schedule.replayed([actual.get(param, param) for param in map(native_param, args)], name)
    stretched = {tensor: tensor for buffer, tensor in bound if buffer.buffer_type == "auto_broadcast"}
    body = ir.replace_buffers(kernel.body, stretched, _broadcast)
    body, values, demands = bind_layouts(body, bound)
    demands += [var.eq(value) for var, value in values.items() if var in kernel.params]
    return replace(kernel, body=body, assumes=(*kernel.assumes, *demands))


def _broadcast(buffer: scalar.Buffer, indices: Sequence[scalar.Expr]) -> list[scalar.Expr]:
    return [scalar.select(scalar.equal(n, 1), 0, i) for i, n in zip(indices, buffer.shape, strict=True)]
