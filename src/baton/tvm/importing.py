"""How `import tvm` finds `baton.tvm`, and what a name that Baton lacks says for itself."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from baton.base.errors import BatonError, UnsupportedError, did_you_mean
from baton.base.span import here
from baton.tvm.absent import ALTERNATIVES

_OURS = "baton.tvm"
_ROOTS = {"tvm": _OURS, "topi": f"{_OURS}.topi"}


class MissingAttribute(UnsupportedError, AttributeError):
    pass


class MissingModule(UnsupportedError, ImportError):
    pass


def install() -> None:
    """Make `import tvm` and `import topi` give Baton's modules from now on."""
    other = sys.modules.get("tvm")
    if other is not None and other.__name__ != _OURS:
        raise BatonError("another package called tvm has been imported", hint="call install() before that")
    if not any(isinstance(finder, _Aliases) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Aliases())


def refusing(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for one of these modules."""

    def refuse(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise _missing(MissingAttribute, module, name)

    return refuse


def alias(name: str, module: ModuleType) -> None:
    """Offer `module` under another of TVM's names for it, such as `relay.op.nn`."""
    sys.modules[full := f"{_OURS}.{name}"] = module
    parent, _, last = full.rpartition(".")
    setattr(sys.modules[parent], last, module)


def explain_missing_names() -> None:
    """`from m import x` drops an AttributeError's message, but keeps that of looking for a module `m.x`."""
    for name, module in list(sys.modules.items()):
        if name.startswith(_OURS) and module.__name__ == name:
            vars(module).setdefault("__getattr__", refusing(name))
            vars(module).setdefault("__path__", [])
    sys.meta_path.append(_NothingFound())


def _missing(kind: type[BatonError], module: str, name: str) -> BatonError:
    path = f"{module}.{name}".removeprefix(f"{_OURS}.")
    known = [each for each in vars(sys.modules[module]) if not each.startswith("_")]
    advice = next(
        (ALTERNATIVES[key] for key in (path, name, path.rpartition(".")[0]) if key in ALTERNATIVES), None
    )
    hint = (
        advice or did_you_mean(name, known) or "docs/from-tvm.md lists what there is, and what to use instead"
    )
    return kind(f"Baton does not have tvm.{path}", span=here(), hint=hint)


class _NothingFound(MetaPathFinder):
    def find_spec(self, name: str, *_: object) -> None:
        if name.startswith(f"{_OURS}."):
            module, _dot, last = name.rpartition(".")
            raise _missing(MissingModule, module, last)


class _Aliases(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name.partition(".")[0] in _ROOTS else None

    def exec_module(self, module: ModuleType) -> None:
        root, dot, rest = module.__name__.partition(".")
        sys.modules[module.__name__] = importlib.import_module(_ROOTS[root] + dot + rest)
