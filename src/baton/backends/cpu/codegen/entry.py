"""A segment's entry point: a loop over a table of kernel calls, so its code does not grow with the model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from baton.backends.cpu.codegen.module import ModuleText
from baton.backends.cpu.codegen.text import type_name
from baton.base.dtype import DType, bool_
from baton.runtime import abi
from baton.runtime.abi import Status, Word

KernelCall = tuple[str, Sequence[int]]
"""A kernel's symbol, and the word of the call block that holds each of its parameters."""


def write_entry(
    module: ModuleText,
    name: str,
    prologue: str,
    calls: Sequence[KernelCall],
    scalars: Mapping[int, tuple[int, DType]],
) -> None:
    """Define the function `name`, which runs `prologue` and then the `calls`.

    The prologue is a kernel whose one parameter is the call block, and it leaves the fault's words alone.

    Each word in `scalars` is given the number, of that dtype, whose address is in the other word.
    """
    operands: list[int] = []
    rows = []
    for symbol, words in calls:
        rows.append(f"{{ptr, i64}} {{ptr @{symbol}, i64 {len(operands)}}}")
        operands += words
        module.declarations[f"declare hidden i32 @{symbol}(ptr, ptr)"] = None
    loads = "".join(_load_scalar(word, *source) for word, source in scalars.items())
    fields = "\n".join(
        f"  %{word.name.lower()} = getelementptr i64, ptr %call, i64 {word:d}" for word in Word
    )
    module.definitions.append(f"""
@{name}.steps = private constant [{len(rows)} x {{ptr, i64}}] [{", ".join(rows)}]
@{name}.operands = private constant [{len(operands)} x i32] [{", ".join(f"i32 {word}" for word in operands)}]

define i32 @{name}(ptr %call) #0 {{
entry:
{fields}
  %given = load i64, ptr %version
  %understood = icmp eq i64 %given, {abi.VERSION}
  br i1 %understood, label %bind, label %refuse
refuse:
  ret i32 {Status.WRONG_VERSION:d}
bind:
  store i64 -1, ptr %fault_step
  store i64 0, ptr %fault_site
  %first = load i64, ptr %first_step
  %end = load i64, ptr %end_step
  %memory = load i64, ptr %arena
  %bound = call i32 @{prologue}.body(ptr %call, ptr %call)
  %valid = icmp eq i32 %bound, 0
  %placed = icmp ne i64 %memory, 0
  %ready = and i1 %valid, %placed
  br i1 %ready, label %start_steps, label %exit
start_steps:{loads}
  br label %next
next:
  %step = phi i64 [%first, %start_steps], [%following, %run]
  %more = icmp slt i64 %step, %end
  br i1 %more, label %run, label %exit
run:
  store i64 %step, ptr %fault_step
  %row.address = getelementptr {{ptr, i64}}, ptr @{name}.steps, i64 %step
  %row = load {{ptr, i64}}, ptr %row.address
  %kernel = extractvalue {{ptr, i64}} %row, 0
  %start = extractvalue {{ptr, i64}} %row, 1
  %operands = getelementptr i32, ptr @{name}.operands, i64 %start
  %result = call i32 %kernel(ptr %call, ptr %operands)
  %following = add i64 %step, 1
  %fine = icmp eq i32 %result, 0
  br i1 %fine, label %next, label %exit
exit:
  %status = phi i32 [%bound, %bind], [0, %next], [%result, %run]
  ret i32 %status
}}""")


def _load_scalar(word: int, source: int, dtype: DType) -> str:
    stored = "i8" if dtype is bool_ else type_name(dtype)
    return f"""
  %source.{word} = getelementptr i64, ptr %call, i64 {source}
  %address.{word} = load ptr, ptr %source.{word}
  %scalar.{word} = load {stored}, ptr %address.{word}
  %word.{word} = getelementptr i64, ptr %call, i64 {word}
  store {stored} %scalar.{word}, ptr %word.{word}"""
