"""What the names in a script stand for.

A name is a plain binding until it turns out to need storage: when it is assigned inside a loop or branch
that it was defined outside, or is read after the branch that defined it. Then the script is traced again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from baton import scalar
from baton.base.dtype import DType, index, int64
from baton.base.errors import ShapeError, UnsupportedError, did_you_mean
from baton.loops import ir
from baton.scalar import Buffer, Const, Expr, Var
from baton.scalar.build import unify
from baton.tensor.script.expressions import Evaluator
from baton.tensor.script.intrinsics import Trace, tracing
from baton.tensor.script.source import Source

T = TypeVar("T")


class NeedsStorage(Exception):
    """The name first assigned at `site` must be a variable of `dtype`."""

    def __init__(self, site: Hashable, dtype: DType) -> None:
        self.site, self.dtype = site, dtype


def traced(write: Callable[[Trace], T]) -> tuple[T, Trace]:
    """Call `write` until it is known which names need storage."""
    stored: dict[Hashable, DType] = {}
    while True:
        token = tracing.set(trace := Trace(stored))
        try:
            return write(trace), trace
        except NeedsStorage as need:
            stored[need.site] = need.dtype
        finally:
            tracing.reset(token)


@dataclass
class _Binding:
    value: Any
    site: Hashable
    depth: int
    is_stored: bool = False
    ended_with: str | None = None
    """The kind of block that it was defined in, once that is over."""
    is_new_tensor: bool = False
    read_at: int = 0
    shadows: bool = False
    """Whether it hides a value of another kind, so that no storage could hold both."""
    inherits_site: bool = False
    """Whether an earlier branch's value of the name is still the one on the paths that skip this block."""


class Bindings(Evaluator):
    def __init__(self, source: Source, trace: Trace) -> None:
        super().__init__(source)
        self._trace, self._b, self._stored = trace, trace.builder, trace.stored
        self._outer = source.outer_names
        self._names: dict[str, _Binding] = {}
        self._variables: list[list[Buffer]] = []
        self._top = trace.depth
        self._reads = 0
        self._opened_at: list[int] = []
        """For each open block, how many names had been read before it."""
        self._call = trace.calls = trace.calls + 1

    def lookup(self, name: str) -> Any:
        if (binding := self._names.get(name)) is None:
            if name not in self._outer:
                raise ShapeError(
                    f"{name} is not defined", hint=did_you_mean(name, [*self._names, *self._outer])
                )
            return self._outer[name]
        if binding.ended_with == "branch" and _is_scalar(binding.value) and not binding.shadows:
            raise NeedsStorage(binding.site, storage_type(binding.value))
        if binding.ended_with == "branch" and binding.is_new_tensor and not binding.shadows:
            raise NeedsStorage(binding.site, binding.value.dtype)
        if binding.ended_with:
            problem = f"{name} was defined inside a {binding.ended_with} that has ended"
            raise ShapeError(problem, hint=f"define it before the {binding.ended_with}")
        binding.read_at = self._reads = self._reads + 1
        return binding.value

    @contextmanager
    def _variables_of_branches(self) -> Iterator[None]:
        """A variable that a branch defines outlives it, so its storage comes before the outermost `if`."""
        pending: list[Buffer] = []
        self._variables.append(pending)
        with self._b.collecting() as statements:
            yield
        self._variables.pop()
        if self._variables:
            self._variables[-1] += pending
        elif pending:
            self._b.emit(ir.Allocate(tuple(pending), ir.NOTHING))
        self._b.emit(ir.sequence(statements))

    @contextmanager
    def _inside(self, kind: str) -> Iterator[None]:
        variables = self._variables
        self._variables = variables if kind == "branch" else []
        self._trace.depth += 1
        before = dict(self._names)
        self._opened_at.append(self._reads)
        yield
        self._opened_at.pop()
        self._trace.depth -= 1
        self._variables = variables
        for name, binding in self._names.items():
            earlier = before.get(name)
            if binding is earlier or (binding.is_stored and kind == "branch"):
                continue
            if (
                earlier
                and earlier.ended_with == "branch"
                and (kind != "branch" or binding.ended_with not in (None, "branch"))
            ):
                self._names[name] = earlier  # If it is read later, it is the earlier one that needs storage.
            elif binding.ended_with in (None, "branch"):
                binding.ended_with = kind

    def _assign_name(self, name: str, site: Hashable, value: Any, afresh: bool) -> None:
        old = None if afresh else self._names.get(name)
        if old is None or old.ended_with:
            inherits = old is not None and old.ended_with == "branch"
            self._define(name, old.site if old and inherits else site, value)
            self._names[name].inherits_site = inherits and self._trace.depth > self._top
        elif not old.is_stored and old.depth == self._trace.depth:
            # What the old value hid from the paths that skip this block, the new one hides too.
            self._define(name, old.site if old.inherits_site else site, value)
            self._names[name].inherits_site, self._names[name].shadows = old.inherits_site, old.shadows
        elif old.is_stored and self._is_new_tensor(value) and _type_of(value) == _type_of(old.value):
            with self._b.grid(value.shape) as point:
                self._b.store(old.value[point], 0)
        elif not (_is_scalar(old.value) and _is_scalar(value)):
            # If the blocks opened since have not read the old value, no later iteration can want the new.
            if all(old.read_at <= start for start in self._opened_at[old.depth - self._top :][:1]):
                self._define(name, site, value)
                self._names[name].shadows = True
                return
            raise UnsupportedError(
                f"only a number can be assigned again inside a loop or a branch, and {name} is not one"
            )
        elif (dtype := storage_type(old.value, value)) is not self._stored.get(old.site) or not old.is_stored:
            raise NeedsStorage(old.site, dtype)
        else:
            self._b.store(old.value, scalar.cast(value, dtype))

    def _define(self, name: str, site: Hashable, value: Any) -> None:
        if site in self._stored and _is_scalar(value):
            if (dtype := storage_type(scalar.const(0, self._stored[site]), value)) is not self._stored[site]:
                raise NeedsStorage(site, dtype)
            self._trace.variables.add(variable := Buffer(name, (), dtype))
            if self._variables:
                self._variables[-1].append(variable)
            else:
                self._b.emit(ir.Allocate((variable,), ir.NOTHING))
            self._b.store(variable[()], scalar.cast(value, dtype))
            self._names[name] = _Binding(variable[()], site, self._trace.depth, is_stored=True)
            return
        is_new_tensor = self._is_new_tensor(value)
        if site in self._stored and is_new_tensor and self._variables:
            self._variables[-1].append(outliving := Buffer(name, value.shape, value.dtype))
            self._trace.writable.add(outliving)
            self._names[name] = _Binding(outliving, site, self._trace.depth, is_stored=True)
            return
        if isinstance(value, Buffer | Var) and value in self._trace.unnamed:
            self._trace.unnamed.remove(value)
            value.name = name  # type: ignore[misc]
        self._names[name] = _Binding(
            self._settled(name, value), site, self._trace.depth, is_new_tensor=is_new_tensor
        )

    def _is_new_tensor(self, value: Any) -> bool:
        return isinstance(value, Buffer) and value in self._trace.unnamed

    def _settled(self, name: str, value: Any) -> Any:
        """`value` as it is now, whatever is stored later."""
        if type(value) in (tuple, list):
            return type(value)([self._settled(name, item) for item in value])
        if isinstance(value, Expr) and value.reads_memory:
            return self._b.let(Var(name, value.dtype, signed=True), value)
        return value.value if isinstance(value, Const) and value.dtype is index else value


def _type_of(value: Any) -> object:
    return (value.shape, value.dtype) if isinstance(value, Buffer) else None


def _is_scalar(value: Any) -> bool:
    return isinstance(value, Expr | int | float)


def storage_type(*values: Any) -> DType:
    dtype = unify(*values)[0].dtype
    return int64 if dtype is index else dtype
