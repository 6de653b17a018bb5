"""The LLVM IR of a kernel or of a program's entry points, and whole modules that are made of such parts."""

from __future__ import annotations

import re
from collections.abc import Iterable

from baton.backends.cpu.codegen.legalize import LEGALIZE
from baton.backends.cpu.target import CpuTarget
from baton.base.names import Names
from baton.runtime.abi import Word
from baton.runtime.callbacks import Callback
from baton.scalar import Expr

_DECLARATION = re.compile(r"^declare .*?@([^(]+)\(.*\n?", re.MULTILINE)
_DEFINITION = re.compile(r"^define .*?@([^(]+)\(", re.MULTILINE)

# Several threads may fail at once. The first to claim the site gives the whole report.
_REPORT_FAULT = f"""
define internal void @baton.fault(ptr %call, i64 %site, i64 %value, i64 %limit) cold noinline {{
  %site.word = getelementptr i64, ptr %call, i64 {Word.FAULT_SITE:d}
  %claim = cmpxchg ptr %site.word, i64 0, i64 %site monotonic monotonic
  %first = extractvalue {{i64, i1}} %claim, 1
  br i1 %first, label %report, label %exit
report:
  %value.word = getelementptr i64, ptr %call, i64 {Word.FAULT_VALUE:d}
  %limit.word = getelementptr i64, ptr %call, i64 {Word.FAULT_LIMIT:d}
  store i64 %value, ptr %value.word
  store i64 %limit, ptr %limit.word
  br label %exit
exit:
  ret void
}}
!0 = !{{!"branch_weights", i32 1, i32 100000}}
attributes #0 = {{ nounwind "no-builtins" }}
"""


class ModuleText:
    """Collects functions, and the declarations that they need."""

    def __init__(self, target: CpuTarget) -> None:
        self.target = target
        self.names = Names()
        self.declarations: dict[str, None] = {}
        self.definitions: list[str] = []
        self.callbacks: list[Callback] = []

    def legalize(self, e: Expr) -> Expr:
        return LEGALIZE.rewrite(e, self.target)

    def __str__(self) -> str:
        return "\n\n".join([*self.definitions, "\n".join(self.declarations)])


def whole_module(parts: Iterable[str], target: CpuTarget) -> str:
    """Join the texts of `ModuleText`s into a module that LLVM can compile."""
    text = "\n\n".join(parts)
    defined = set(_DEFINITION.findall(text))
    declared = {x[1]: x[0].rstrip() for x in _DECLARATION.finditer(text) if x[1] not in defined}
    header = f'target triple = "{target.triple}"'
    return "\n\n".join([header, _DECLARATION.sub("", text), "\n".join(declared.values()), _REPORT_FAULT])
