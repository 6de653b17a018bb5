"""`I`: modules, from a class or from text."""

from __future__ import annotations

import itertools
import linecache
import sys
import textwrap
from collections.abc import Mapping
from typing import Any

from baton.base.errors import FormatError
from baton.base.span import TextSpan
from baton.tvm.error import DiagnosticError, raised_as
from baton.tvm.ir.module import IRModule
from baton.tvm.script import relax, tir
from baton.tvm.script.graphs import Deferred, ModuleWriter
from baton.tvm.tir.function import PrimFunc

_numbers = itertools.count(1)


def ir_module(mod: type | None = None, check_well_formed: bool = True) -> Any:
    if mod is None:
        return ir_module
    members = vars(mod).items()
    kernels = {name: f for name, f in members if isinstance(f, PrimFunc)}
    with raised_as(DiagnosticError):
        written = ModuleWriter(
            mod.__name__, kernels, {n: f for n, f in members if isinstance(f, Deferred)}
        ).finish()
    return written.with_attrs(vars(mod).get("__module_attrs__", {}))


def module_attrs(attrs: Mapping[str, Any]) -> None:
    """Give attributes to the module whose class is being defined, which is the caller."""
    sys._getframe(1).f_locals["__module_attrs__"] = attrs


def from_source(
    program: str, extra_vars: Mapping[str, Any] | None = None, check_well_formed: bool = True
) -> Any:
    """The last function or module that the text defines. The text is Python, and is run as such."""
    from baton import tvm

    text, file = textwrap.dedent(program), f"<TVMScript {next(_numbers)}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    given = {"__name__": "script", "tvm": tvm, "I": tvm.script.ir, "T": tir, "R": relax, **(extra_vars or {})}
    with raised_as(DiagnosticError):
        try:
            exec(compile(text, file, "exec", dont_inherit=True), names := dict(given))
        except SyntaxError as error:
            start = (error.offset or 1) - 1
            raise FormatError(error.msg, span=TextSpan(file, error.lineno or 1, start, start + 1)) from None
        except (NameError, TypeError) as error:
            raise FormatError(f"{file}: {error}") from error
        kinds = (IRModule, PrimFunc, tvm.relax.Function)
        found = [x for name, x in names.items() if name not in given and isinstance(x, kinds)]
        if not found:
            raise FormatError("the text has no `@T.prim_func`, `@R.function` or `@I.ir_module`")
    return found[-1]
