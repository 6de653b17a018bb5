"""Calls out of a kernel, to C or to Python."""

from __future__ import annotations

from baton.backends.cpu.codegen.expressions import ExpressionWriter
from baton.base.dtype import bool_, index, int64
from baton.loops import ir
from baton.runtime import callbacks
from baton.scalar import Buffer, Expr, foreign


def write_call(writer: ExpressionWriter, call: ir.Call) -> None:
    """Emit a call of a C function, or of a Python function through the runtime's callback."""

    def passed(x: Expr | Buffer) -> str:
        return f"ptr {writer.pointers[x]}" if isinstance(x, Buffer) else str(writer.value(x))

    code = writer.code
    if call.function is None:
        foreign.find(call.name, [x.dtype for x in call.arguments if isinstance(x, Expr)])
        code.call("void", call.name, *map(passed, call.arguments))
        return
    pairs = list(zip(call.arguments, call.shapes, strict=True))
    items = [item for x, shape in pairs for item in (x, *shape)]
    words = code.stack(f"[{len(items) + 1} x i64]")
    for position, item in enumerate(items):
        value = passed(item)
        if isinstance(item, Expr) and item.dtype is bool_:
            value = "i8 " + code.pure(f"zext {value} to i8")
        code.do(f"store {value}, ptr {code.pure(f'getelementptr i64, ptr {words}, i64 {position}')}")
    parameters = [
        callbacks.Parameter(
            (int64 if x.dtype is index else x.dtype).numpy,
            len(shape) if isinstance(x, Buffer) else None,
            x in call.outputs,
        )
        for x, shape in pairs
    ]
    writer.module.callbacks.append(callback := callbacks.Callback(call.function, parameters))
    status = code.call(
        "i32", callbacks.SYMBOL, "ptr %call", f"i64 {callback.number}", f"ptr {words}", pure=False
    )
    with writer.leaving_if(code.effect(f"icmp ne i32 {status}, 0"), status):
        pass
