"""Build the kernels of a program: each one from the cache if it is there, and the others on all cores.

From a fused group and a back end to an artifact is a pure function. So an artifact is looked up by the
group's text before any loop is built. A group that has no such text, because it calls a user's operator, is
first rendered, and then looked up by its source, as a hand-written kernel is.
"""

from __future__ import annotations

import functools
import io
import os
import pickle
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from baton import scalar
from baton.backends.artifacts import Artifact
from baton.backends.groups import Group, Member, members_of, name_of, structure_of
from baton.backends.interface import Backend
from baton.backends.typical import expecting
from baton.base import children
from baton.base.errors import BatonError, blaming
from baton.base.interrupts import interruptibly
from baton.base.names import Names
from baton.base.span import located
from baton.base.steps import is_watched
from baton.compiler.broadcast_extents import name_broadcast_extents, name_given_broadcasts
from baton.compiler.cache import Cache
from baton.compiler.keys import Symbols, digest, key_of_backend, text_of_group
from baton.compiler.options import Observer
from baton.compiler.work import bytes_moved
from baton.graph import Function, Fusion
from baton.loops import Kernel
from baton.runtime.pool import available_cores
from baton.scalar import Expr, Var
from baton.scalar.parser import parse_extent

_KERNELS_PER_PROCESS = 3
"""With fewer, a fork would take longer to start than it saves."""

_MOST_PROCESSES = 16


@dataclass(eq=False)
class Request:
    """A kernel that has been asked for. `artifact` is there once the builder has run."""

    backend: Backend[Any]
    key: str
    render: Callable[[], Artifact]
    symbols: Symbols = field(default_factory=Symbols)
    """The variables that the stored artifact's extents are written in."""
    values: Mapping[Var, Expr] = field(default_factory=dict)
    """What those of them stand for that the segment does not have."""
    effort: int = 0
    """Roughly how long it takes to build. The longest go first, so that no core waits at the end."""
    rendered: Artifact | None = None
    """The artifact without its code, if it was rendered to get a key. Then only the code is cached."""
    artifact: Artifact = field(init=False)


class KernelBuilder:
    """Collects requests for kernels, and builds them all together when it is `run`."""

    def __init__(self, observer: Observer | None = None, verify: bool = False) -> None:
        self._observer, self._verify = observer or Observer(), verify
        self._key_of = functools.cache(key_of_backend)
        self._cache = None if is_watched() else Cache()
        self._by_structure: dict[Hashable, Request] = {}
        self._waiting: list[Request] = []
        self._names = Names()

    def add_group(
        self, backend: Backend[Any], function: Function, typical: Mapping[Var, int], place: tuple[int, int]
    ) -> Request:
        """Ask for a fused group's kernel. `place` is the number of its step, and the steps in its segment."""
        if (structure := structure_of(function)) in self._by_structure:
            return self._by_structure[structure]
        symbols, name = Symbols(), name_of(function)
        needs_loops = self._cache is None or self._observer.reads_kernels
        named, values = name_given_broadcasts(function)
        # A request that referred to its builder would make a cycle, which would keep the weights alive.
        observer, verify = self._observer, self._verify

        def render(function: Function, symbol: str) -> Artifact:
            with expecting(typical):
                kernel, artifact = _render_group(backend, function, symbol, verify)
            if needs_loops:
                observer.after_kernel(kernel, *place)
            return artifact

        if needs_loops or not (text := text_of_group(named, symbols, typical)):
            request = self.add_rendered(backend, render(function, self.fresh_symbol(name)))
        else:
            key = digest(self._key_of(backend), str(verify), text)
            effort = sum(10 if x.op.fusion is Fusion.CONTRACTION else 1 for x in members_of(function))
            symbol = Names().fresh(f"{name}_{key[:12]}")
            request = Request(backend, key, lambda: render(named, symbol), symbols, values, effort)
            self._waiting.append(request)
        return self._by_structure.setdefault(structure, request)

    def add_kernel(self, backend: Backend[Any], kernel: Kernel) -> Request:
        """Ask for a hand-written kernel, which is always verified."""
        with blaming(f"generating code for {kernel.name}", kernel):
            artifact = backend.render(kernel, self.fresh_symbol(kernel.name), thorough=True)
        backend.review(kernel)
        return self.add_rendered(backend, replace(artifact, name=kernel.name))

    def add_rendered(self, backend: Backend[Any], artifact: Artifact) -> Request:
        """Ask for the code of an artifact that has only its source."""
        key = digest(self._key_of(backend), artifact.source)
        self._waiting.append(request := Request(backend, key, lambda: artifact, rendered=artifact))
        return request

    def fresh_symbol(self, name: str) -> str:
        """Return an unused symbol, whose suffix keeps it from being a function of the C library."""
        return self._names.fresh(f"{name}_kernel")

    def run(self) -> None:
        """Give an artifact to each request that has been made since the last run."""
        requests, self._waiting = self._waiting, []
        unique = {request.key: request for request in requests}
        stored = {key: found for key in unique if self._cache and (found := self._cache.load(key))}
        batches: dict[Hashable, list[Request]] = {}
        for request in sorted(unique.values(), key=lambda request: -request.effort):
            if request.key not in stored:
                label = request.backend if request.backend.compiles_in_batches else request.key
                batches.setdefault(label, []).append(request)
        jobs = [functools.partial(self._build, batch) for batch in batches.values()]
        try:
            built = children.run_all(
                jobs, _processes_for(len(jobs)), lambda n: self._observer.before_compiling(n, len(jobs))
            )
        except children.ChildDied as death:
            hint = "if it ran out of memory, set BATON_COMPILE_JOBS=1 to compile in one process"
            raise children.ChildDied(
                "a process that compiled kernels died", death.signal_number, hint
            ) from None
        for each in built:
            stored |= each
        for request in requests:
            request.artifact = _loaded(stored[request.key], request)

    def _build(self, batch: Sequence[Request]) -> dict[str, bytes]:
        artifacts = [request.render() for request in batch]
        codes = interruptibly(lambda: batch[0].backend.compile([x.source for x in artifacts]))
        built = {}
        for request, artifact, code in zip(batch, artifacts, codes, strict=True):
            built[request.key] = _dumped(replace(artifact, code=code), request)
            if self._cache:
                self._cache.store(request.key, built[request.key])
        return built


def _processes_for(jobs: int) -> int:
    setting = os.environ.get("BATON_COMPILE_JOBS") or str(min(available_cores(), _MOST_PROCESSES))
    if not (setting.isdecimal() and int(setting) > 0):
        raise BatonError(f"BATON_COMPILE_JOBS must be a whole number, 1 or more, not {setting!r}")
    return min(int(setting), jobs // _KERNELS_PER_PROCESS)


def _render_group(
    backend: Backend[Any], function: Function, symbol: str, verify: bool
) -> tuple[Kernel, Artifact]:
    """Return a group's loops, and its artifact in terms of the group's own symbols and members."""
    names = ", ".join(call.op.name for call in members_of(function))
    with blaming(f"scheduling {names}", function), located(Member(-1)):
        loops = backend.kernel_of(group := Group(function))
    with blaming(f"generating code for {loops.name}", loops):
        kernel, values = name_broadcast_extents(loops)
        artifact = backend.render(kernel, symbol, verify)
    return loops, replace(
        artifact,
        faults=[
            x if isinstance(x.origin, Member) else replace(x, origin=Member(-1)) for x in artifact.faults
        ],
        scratch=[scalar.substitute_extent(size, values) for size in artifact.scratch],
        grids=[replace(grid, blocks=scalar.substitute(grid.blocks, values)) for grid in artifact.grids],
        name=kernel.name,
        scalars=[values.get(x, x) for x in kernel.scalars],
        operations=group.arithmetic,
        bytes_moved=bytes_moved(function),
        choices=group.choices,
    )


class _Pickler(pickle.Pickler):
    """Extents are stored as text, so that another compilation can read them in its own variables."""

    symbols: Symbols

    def persistent_id(self, value: Any) -> str | None:
        return self.symbols.expr(value) if isinstance(value, Expr) else None


class _Unpickler(pickle.Unpickler):
    extents: Mapping[str, Expr]

    def persistent_load(self, text: str) -> Expr:
        return parse_extent(text, self.extents.__getitem__)


def _dumped(artifact: Artifact, request: Request) -> bytes:
    if request.rendered:
        return artifact.code
    pickler = _Pickler(file := io.BytesIO())
    pickler.symbols = request.symbols
    pickler.dump(artifact)
    return file.getvalue()


def _loaded(stored: bytes, request: Request) -> Artifact:
    if request.rendered:
        return replace(request.rendered, code=stored)
    unpickler = _Unpickler(io.BytesIO(stored))
    unpickler.extents = {name: request.values.get(x, x) for name, x in request.symbols.variables.items()}
    artifact: Artifact = unpickler.load()
    return artifact
