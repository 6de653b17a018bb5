"""Primitives as LLVM instructions. Wherever LLVM leaves a result undefined, this defines it."""

from __future__ import annotations

from baton.backends.cpu.codegen.text import FunctionText, Value, literal, suffix, type_name
from baton.base.dtype import DType, bool_, float16, float32, int32
from baton.scalar import Expr, Op, meaning

_INTEGER = {Op.ADD: "add", Op.SUB: "sub", Op.MUL: "mul", Op.AND: "and", Op.OR: "or", Op.XOR: "xor"}
_FLOAT = {Op.ADD: "fadd", Op.SUB: "fsub", Op.MUL: "fmul", Op.DIV: "fdiv", Op.TRUNCMOD: "frem"}
_FLOAT_TESTS = {Op.LT: "olt", Op.LE: "ole", Op.EQ: "oeq", Op.NE: "une"}
_FLOAT_INTRINSICS = {
    Op.ABS: "fabs",
    Op.FLOOR: "floor",
    Op.CEIL: "ceil",
    Op.TRUNC: "trunc",
    Op.RINT: "rint",
    Op.SQRT: "sqrt",
    Op.FMA: "fmuladd",  # `llvm.fma` would call libm on a CPU without the instruction.
}


def calls_libm(e: Expr) -> bool:
    return e.head in meaning.FLOAT_FUNCTIONS and e.head not in _FLOAT and e.head not in _FLOAT_INTRINSICS


def primitive(code: FunctionText, op: Op, args: list[Value], result: DType) -> Value:
    """Emit the instructions of one primitive operation. Scalar operands are broadcast to the lanes."""
    lanes = max(arg.lanes for arg in args)
    args = [code.splat(arg, lanes) for arg in args]
    if op is Op.SELECT:
        text = _select(code, *args)
    elif op is Op.CAST:
        text = _cast(code, args[0], result)
    elif op is Op.BITCAST:
        text = code.pure(f"bitcast {args[0]} to {type_name(result, lanes)}")
    else:
        text = _on_floats(code, op, args) if args[0].dtype.is_float else _on_integers(code, op, args)
    return Value(text, result, lanes)


def _select(code: FunctionText, test: Value, a: Value, b: Value) -> str:
    """Emit a choice.

    On x86 a maximum is exactly a choice between the floats compared, so LLVM may see that.
    """
    if code.target.is_x86:
        a, b = code.as_fenced(a), code.as_fenced(b)
    return code.pure(f"select {test}, {a}, {b}")


def _compare_floats(code: FunctionText, op: Op, a: Value, b: Value) -> str:
    """Compare floats behind a fence, so that LLVM does not know where they come from.

    It would take a comparison and a choice for a maximum, careless of NaN and -0. It would then drop the
    second of two, or use Arm's instruction, which differs on those.
    """
    return code.pure(f"fcmp {_FLOAT_TESTS[op]} {code.fence(a)}, {code.fence(b).text}")


def _on_floats(code: FunctionText, op: Op, args: list[Value]) -> str:
    a, b = args[0], args[-1]
    if op in _FLOAT:
        return code.pure(f"{_FLOAT[op]} {a}, {b.text}")
    if op in _FLOAT_TESTS:
        return _compare_floats(code, op, a, b)
    if op is Op.NEG:
        return code.pure(f"fneg {a}")
    if op in _FLOAT_INTRINSICS:
        return code.call(a.type, f"llvm.{_FLOAT_INTRINSICS[op]}.{suffix(a.dtype, a.lanes)}", *args)
    function = op.value + ("f" if a.dtype is float32 else "")
    calls = [
        code.call(type_name(a.dtype), function, *(code.lane(x, n) for x in args)) for n in range(a.lanes)
    ]
    return code.pack([Value(call, a.dtype) for call in calls]).text


def _on_integers(code: FunctionText, op: Op, args: list[Value]) -> str:
    a, b = args[0], args[-1]
    sign, overload = "s" if a.dtype.is_signed else "u", suffix(a.dtype, a.lanes)
    zero, minus_one = (literal(value, a.dtype, a.lanes) for value in (0, -1))
    flags = type_name(bool_, a.lanes)
    match op:
        case Op.LT | Op.LE:
            return code.pure(f"icmp {sign}{op.value} {a}, {b.text}")
        case Op.EQ | Op.NE:
            return code.pure(f"icmp {op.value} {a}, {b.text}")
        case Op.MIN | Op.MAX:
            return code.call(a.type, f"llvm.{sign}{op.value}.{overload}", a, b)
        case Op.NEG:
            return code.pure(f"sub {zero}, {a.text}")
        case Op.NOT:
            return code.pure(f"xor {minus_one}, {a.text}")
        case Op.ABS:
            return code.call(a.type, f"llvm.abs.{overload}", a, "i1 false") if a.dtype.is_signed else a.text
        case Op.POPCOUNT:
            return code.call(a.type, f"llvm.ctpop.{overload}", a)
        case Op.SHR if a.dtype.is_signed:
            amount = code.call(
                a.type, f"llvm.umin.{overload}", b, literal(a.dtype.bits - 1, a.dtype, a.lanes)
            )
            return code.pure(f"ashr {a}, {amount}")
        case Op.SHL | Op.SHR:
            fits = code.pure(f"icmp ult {b}, {literal(a.dtype.bits, a.dtype, a.lanes).text}")
            shifted = code.pure(f"{'shl' if op is Op.SHL else 'lshr'} {a}, {b.text}")
            return code.pure(f"select {flags} {fits}, {a.type} {shifted}, {zero}")
        case Op.TRUNCDIV | Op.TRUNCMOD:
            return _divide(code, op, a, b)
    for b in args[1:]:  # A product of indices may have many factors.
        a = a._replace(text=code.pure(f"{_INTEGER[op]} {a}, {b.text}"))
    return a.text


def _divide(code: FunctionText, op: Op, a: Value, b: Value) -> str:
    """Emit an integer division that cannot trap.

    Dividing by 0, or the lowest integer by -1, traps. Divide by 1 then, and put the result right.
    """
    zero, one, minus_one = (literal(value, a.dtype, a.lanes) for value in (0, 1, -1))
    flags = type_name(bool_, a.lanes)
    by_zero = code.pure(f"icmp eq {b}, {zero.text}")
    by_minus_one = code.pure(f"icmp eq {b}, {minus_one.text}") if a.dtype.is_signed else by_zero
    unsafe = code.pure(f"or {flags} {by_zero}, {by_minus_one}")
    divisor = code.pure(f"select {flags} {unsafe}, {one}, {b}")
    instruction = ("s" if a.dtype.is_signed else "u") + ("div" if op is Op.TRUNCDIV else "rem")
    result = code.pure(f"{instruction} {a}, {divisor}")
    if op is Op.TRUNCMOD:
        return result
    # Multiplying by 0 or -1 is just what dividing by them should give.
    return code.pure(
        f"select {flags} {unsafe}, {a.type} {code.pure(f'mul {a}, {b.text}')}, {a.type} {result}"
    )


def _cast(code: FunctionText, x: Value, to: DType) -> str:
    source, target = x.dtype, type_name(to, x.lanes)
    half = "half" if x.lanes == 1 else f"<{x.lanes} x half>"
    if to is bool_:
        return primitive(code, Op.NE, [x, literal(0, source)], bool_).text
    if source is float16:
        return code.pure(f"fpext {half} {code.pure(f'bitcast {x} to {half}')} to {target}")
    if to is float16:
        return code.pure(f"bitcast {half} {code.pure(f'fptrunc {x} to {half}')} to {target}")
    if source.is_float and to.is_float:
        return code.pure(f"{'fpext' if to.bits > source.bits else 'fptrunc'} {x} to {target}")
    if source.is_float:
        return _saturated(code, x, to)
    if to.is_float:
        return code.pure(f"{'s' if source.is_signed else 'u'}itofp {x} to {target}")
    if to.bits == source.bits:
        return x.text
    return code.pure(
        f"{'trunc' if to.bits < source.bits else 'sext' if source.is_signed else 'zext'} {x} to {target}"
    )


def _saturated(code: FunctionText, x: Value, to: DType) -> str:
    """Emit a saturating cast from float to integer.

    `llvm.fptosi.sat` means the same, but on x86 it converts one lane at a time.
    """

    def pick(test: Op, a: Value, b: Value, then: Value, otherwise: Value) -> Value:
        return primitive(code, Op.SELECT, [primitive(code, test, [a, b], bool_), then, otherwise], then.dtype)

    # The greatest integer may have more bits than the float holds.
    lost = max(int(to.highest).bit_length() - (24 if x.dtype is float32 else 53), 0)
    low, high = (literal(bound, x.dtype) for bound in (to.lowest, int(to.highest) >> lost << lost))
    above = pick(Op.LT, low, x, x, low)
    inside, wide = pick(Op.LT, above, high, above, high), int32 if to.bits < 32 else to
    whole = code.pure(f"fpto{'s' if wide.is_signed else 'u'}i {inside} to {type_name(wide, x.lanes)}")
    result = Value(_cast(code, Value(whole, wide, x.lanes), to), to, x.lanes)
    if lost:
        result = pick(Op.LT, high, x, literal(to.highest, to), result)
    return (pick(Op.NE, x, x, literal(0, to), result) if to.is_signed else result).text
