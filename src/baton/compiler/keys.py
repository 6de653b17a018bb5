"""The keys of the kernel cache: hashes of all that an artifact depends on."""

from __future__ import annotations

import dataclasses
import hashlib
import sys
from collections.abc import Mapping
from typing import Any

from baton.backends.interface import BACKENDS, Backend
from baton.base.dtype import DType
from baton.base.version import source_digest
from baton.graph import OPERATORS, Call, Constant, Function, Node, walk
from baton.graph.types import tensors_in
from baton.scalar import Expr, Var
from baton.scalar.printer import Printer

_PACKAGES = ("base", "runtime", "scalar", "loops", "tensor", "graph", "ops", "backends", "compiler")
"""The parts of Baton that a kernel's code can depend on."""


class _NoKey(Exception):
    """A group depends on something that has no lasting description, such as a user's function."""


class Symbols(Printer):
    """A printer that numbers variables as it meets them, so kernels that differ only in names are one."""

    def __init__(self) -> None:
        super().__init__()
        self.variables: dict[str, Var] = {}
        self._numbered: dict[Var, str] = {}

    def name(self, thing: Any) -> str:
        if not isinstance(thing, Var):
            return super().name(thing)
        name = self._numbered.setdefault(thing, f"n{len(self._numbered)}")
        self.variables[name] = thing
        return name


def digest(*texts: str) -> str:
    """Return the SHA-256 of some texts, in hexadecimal."""
    return hashlib.sha256("\0".join(texts).encode(errors="surrogatepass")).hexdigest()


def key_of_backend(backend: Backend[Any]) -> str:
    """Describe a back end by its fields, its tools and the source code of the compiler."""
    module = sys.modules[type(backend).__module__]
    source = source_digest(*_PACKAGES, *filter(None, [module.__file__]))
    return digest(source, backend.toolchain(), _text(backend, Symbols()))


def text_of_group(function: Function, symbols: Symbols, typical: Mapping[Var, int]) -> str | None:
    """Describe a fused group, naming its symbolic extents with `symbols`. Not every group can be."""
    numbers: dict[Node, int] = {}
    lines = [str(function.attrs)]
    try:
        for n in walk(*function.params, function.body):
            numbers[n] = len(numbers)
            types = tuple([(t.dtype, t.shape) for t in tensors_in(n.type)] if n.type else [])
            lines.append(f"{_text(types, symbols)} {_head(n, symbols)} {[numbers[x] for x in n.operands]}")
    except _NoKey:
        return None
    lines += [f"{name} {x.dtype} {x.signed} {typical.get(x)}" for name, x in symbols.variables.items()]
    return "\n".join(lines)


def _head(n: Node, symbols: Symbols) -> str:
    if isinstance(n, Constant):
        return n.value.tobytes().hex()
    if not isinstance(n, Call):
        return type(n).__name__
    # Any other operator runs the user's code, or a front end's.
    module = getattr(n.op.definition, "__module__", None) or ""
    is_ours = module.startswith(("baton.ops.", "baton.backends."))
    if not (
        is_ours and n.op.name.partition(".")[0] in ("core", *BACKENDS) and OPERATORS.get(n.op.name) is n.op
    ):
        raise _NoKey(n.op)
    return f"{n.op.name}({_text(tuple(sorted(n.attrs.items())), symbols)})"


def _text(value: Any, symbols: Symbols) -> str:
    if value is None or isinstance(value, int | float | str | DType):
        return repr(value)
    if isinstance(value, Expr):
        return f"<{symbols.expr(value)}>"
    if isinstance(value, tuple | frozenset):
        parts = [_text(x, symbols) for x in value]
        return f"({', '.join(parts if isinstance(value, tuple) else sorted(parts))})"
    if dataclasses.is_dataclass(value) and value.__dataclass_params__.eq:  # type: ignore[union-attr]
        fields = tuple([getattr(value, x.name) for x in dataclasses.fields(value) if x.compare])
        return type(value).__qualname__ + _text(fields, symbols)
    raise _NoKey(value)
