"""Select instructions for the steps of a sum. In the loop IR a step is just a sum of products."""

from __future__ import annotations

import operator
from dataclasses import replace

from baton import scalar
from baton.backends.cpu.codegen.text import FunctionText, Value
from baton.backends.cpu.operators import half_of
from baton.backends.cpu.target import CpuTarget
from baton.base.dtype import DType, bfloat16, float32, int8, int16, uint8, uint32
from baton.base.node import node
from baton.loops import Stmt, ir
from baton.scalar import Expr, Load, Op, Prim, Var, normal

UNSIGNED_DOT, SIGNED_DOT = "unsigned_dot", "signed_dot"
"""Intrinsics on an int32 accumulator, a word of four codes, and the first of four signed bytes.

Without VNNI, `UNSIGNED_DOT` needs codes below 128.
"""


@node
class Dot(Expr):
    """A dot-product instruction: `total` plus the products of the 32 bits that start at each load."""

    total: Expr
    left: Load
    right: Load

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.total.dtype

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.total, self.left, self.right


@node
class Reloaded(Expr):
    """A load that is repeated for each use, so that it becomes the broadcast operand of that instruction."""

    element: Load

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.element.dtype

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.element,)


def _reloading(e: Expr, lane: scalar.Var) -> Expr:
    if e.head is Op.ADD:
        return Prim(Op.ADD, tuple([_reloading(x, lane) for x in e.operands]), e.dtype)
    return Reloaded(e) if isinstance(e, Load) and lane not in e.uses else e


def as_paired(loop: ir.For, target: CpuTarget) -> Stmt | None:
    """Rewrite a step of Winograd's inner product as two multiply-adds, or return None if it is not one.

    With AVX-512 its broadcasts are memory operands, since a separate one would take a turn from the adders.
    """
    match loop.body:
        case ir.Accumulate(
            (total,),
            (Prim(Op.ADD, (Prim(Op.MUL, plain), Prim(Op.MUL, (Prim(Op.ADD), Prim(Op.ADD)) as sums))),),
            scalar.Reducer("sum"),
        ) if total.dtype is float32 and all(
            _is_plain_load(x) for side in (plain, *(s.operands for s in sums)) for x in side
        ):
            value: Expr = total
            for factors in (plain, sums):
                if "avx512f" in target.features:
                    factors = tuple([_reloading(x, loop.var) for x in factors])
                value = Prim(Op.FMA, (*factors, value), float32)
            return replace(loop, body=ir.Store(total, value))
    return None


def _is_plain_load(e: Expr) -> bool:
    plain = (Op.FLOORDIV, Op.FLOORMOD, Op.MUL, Op.MIN, Op.MAX, Var, scalar.Const, scalar.Sum)
    return isinstance(e, Load) and all(part.head in plain for part in scalar.walk(*e.indices))


def as_dot(loop: ir.For, target: CpuTarget) -> Stmt | None:
    """Rewrite a vector loop on flat buffers as one dot-product instruction, if it is one."""
    fold = loop.body
    if isinstance(fold, ir.Intrinsic) and fold.name in (UNSIGNED_DOT, SIGNED_DOT):
        return replace(loop, body=ir.Store(fold.operands[0], Dot(*fold.operands)))
    if not (isinstance(fold, ir.Accumulate) and fold.reducer.name == "sum" and len(fold.targets) == 1):
        return None
    total, products = fold.targets[0], _terms(fold.values[0])
    factors = [
        [x.operands[0] if x.head is Op.CAST else x for x in p.operands] for p in products if p.head is Op.MUL
    ]
    if (
        len(factors) != len(products)
        or total.dtype.size != 4
        or int(loop.extent) != target.lanes(total.dtype)
    ):
        return None
    left, right = (_word(side, loop.var) for side in zip(*factors, strict=True))
    if left is None or right is None or not target.dots(element_type(left), element_type(right)):
        return None
    if total.dtype.is_float != element_type(left).is_float:
        return None
    return ir.For(loop.var, loop.extent, ir.Store(total, Dot(total, left, right)), loop.kind, span=loop.span)


def _terms(e: Expr) -> list[Expr]:
    return [*_terms(e.operands[0]), e.operands[1]] if e.head is Op.ADD else [e]


def _word(parts: tuple[Expr, ...], lane: Var) -> Load | None:
    """Return the first of some adjacent loads that fill 32 bits, if each lane reads that word or the next."""
    if (word := _halved_word(parts)) is not None:
        parts = (word,)
    first = parts[0]
    if not isinstance(first, Load) or len(parts) * first.dtype.size != 4:
        return None
    (position,) = first.indices
    stride, start = normal.take_multiples(position, lane)
    if lane in start.uses or not _is_plain_load(first) or scalar.as_extent(stride) not in (0, len(parts)):
        return None
    return first if all(part is first.buffer[position + i] for i, part in enumerate(parts)) else None


def _halved_word(parts: tuple[Expr, ...]) -> Load | None:
    """Return the word that two bfloat16 are taken from, if they are its halves."""
    words = [e for e in scalar.walk(parts[0]) if isinstance(e, Load) and e.dtype is uint32]
    halves = [half_of(word, part) for word in words for part in (0, 1)]
    return words[0] if len(parts) == len(halves) == 2 and all(map(operator.is_, parts, halves)) else None


def element_type(word: Load) -> DType:
    """Return the type of the factors in an operand of `Dot`."""
    return bfloat16 if word.dtype is uint32 else word.dtype


def dot(code: FunctionText, target: CpuTarget, element: DType, total: Value, *words: Value) -> Value:
    """Return `total` plus the products of the words' parts, which are of the dtype `element`."""
    bits, name = 32 * total.lanes, "bfloat" if element is bfloat16 else f"i{element.bits}"
    parts = f"<{bits // element.bits} x {name}>"
    operands = [
        f"{parts} {code.pure(f'bitcast {code.splat(word, total.lanes)} to {parts}')}" for word in words
    ]
    if not target.is_x86:
        return total._replace(
            text=code.call(total.type, "llvm.aarch64.neon.sdot.v4i32.v16i8", total, *operands)
        )
    if element is not bfloat16 and not target.dots(uint8, int8):
        if element is not int16:
            pairs = f"<{bits // 16} x i16>"
            instruction = {
                128: "ssse3.pmadd.ub.sw.128",
                256: "avx2.pmadd.ub.sw",
                512: "avx512.pmaddubs.w.512",
            }[bits]
            operands = [
                f"{pairs} {code.call(pairs, f'llvm.x86.{instruction}', *operands)}",
                f"{pairs} splat (i16 1)",
            ]
        instruction = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[bits]
        return total._replace(
            text=code.pure(f"add {total}, {code.call(total.type, f'llvm.x86.{instruction}', *operands)}")
        )
    instruction = (
        "avx512bf16.dpbf16ps"
        if element is bfloat16
        else f"avx512.vpdp{'wssd' if element is int16 else 'busd'}"
    )
    return total._replace(text=code.call(total.type, f"llvm.x86.{instruction}.{bits}", total, *operands))
