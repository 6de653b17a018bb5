"""`tvm.lower` and `tvm.build`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from baton import scalar
from baton.base.dtype import index
from baton.base.span import here
from baton.compiler.kernel import compile_kernels
from baton.loops import Kernel, ir
from baton.loops.simplify import simplify
from baton.tvm.error import TVMValueError
from baton.tvm.ir.module import IRModule
from baton.tvm.runtime.kernels import KernelModule
from baton.tvm.target import native_target
from baton.tvm.te.schedule import Schedule
from baton.tvm.tir.buffer import Buffer, bind_layouts
from baton.tvm.tir.function import PrimFunc, native_param
from baton.tvm.tir.reduction import listed


def lower(
    inp: Any,
    args: Sequence[Any] | None = None,
    name: str = "main",
    binds: Mapping[Any, Buffer] | None = None,
    simple_mode: bool = False,
) -> IRModule:
    functions = _functions(inp, args, name, binds)
    return IRModule(
        {key: f.with_kernel(simplify(_with_signed_scalars(f.native))) for key, f in functions.items()}
    )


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
    if isinstance(inputs, Mapping):
        target, inputs = next(iter(inputs)), list(inputs.values())
    functions = {key: f for each in listed(inputs) for key, f in _functions(each, args, name, binds).items()}
    if not functions:
        raise TVMValueError("there is no PrimFunc to build", span=here(), hint="Relay goes to `relay.build`")
    kernels = [_with_signed_scalars(function.named(key).native) for key, function in functions.items()]
    return KernelModule(compile_kernels(kernels, native_target(target)))


def _functions(
    given: Any, args: Sequence[Any] | None, name: str, binds: Mapping[Any, Buffer] | None
) -> dict[str, PrimFunc]:
    if isinstance(given, IRModule):
        return dict(given.prim_funcs)
    if isinstance(given, PrimFunc):
        return {name: given.with_attr("global_symbol", name)}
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


def _with_signed_scalars(kernel: Kernel) -> Kernel:
    """TVM has one kind of integer variable. One that is not an extent may be given a negative value."""
    extents = scalar.variables(*kernel.assumes, *(n for buffer in kernel.buffers for n in buffer.shape))
    signed = {
        param: scalar.Var(param.name, signed=True)
        for param in kernel.params
        if isinstance(param, scalar.Var) and param.dtype is index and param not in extents
    }
    params = [signed.get(param, param) if isinstance(param, scalar.Var) else param for param in kernel.params]
    return (
        replace(kernel, params=tuple(params), body=ir.substitute(kernel.body, signed)) if signed else kernel
    )
