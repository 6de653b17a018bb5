"""Launch kernels, one by one or as a CUDA graph. Their arguments are words of a call block."""

from __future__ import annotations

import ctypes
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton.base.errors import InputError
from baton.runtime.cuda.driver import device
from baton.runtime.cuda.loading import Loaded
from baton.runtime.program import Launch, Step

_WORD_BYTES = 8

_MOST_PREFETCHED_BYTES = 8 << 20
"""Larger weights would crowd the L2 cache, and may be a table of which little is read."""

_PROGRAMMATIC = 1
"""The port and the type of an edge that lets a kernel start before the one before it ends."""


@dataclass(frozen=True, eq=False)
class Launcher:
    """A launch with its loaded function, and those of its arguments that never change."""

    launch: Launch
    step: int
    function: Any
    last_arguments: ctypes.Array[ctypes.c_int64]

    def arguments(self, words: Any) -> ctypes.Array[ctypes.c_int64]:
        """Return the address of each argument, which is how the driver takes them."""
        first, last = ctypes.addressof(words), ctypes.addressof(self.last_arguments)
        addresses = [
            *(first + word * _WORD_BYTES for word in self.launch.operands),
            *range(last, last + ctypes.sizeof(self.last_arguments), _WORD_BYTES),
        ]
        return (ctypes.c_int64 * len(addresses))(*addresses)

    def start(self, words: Any) -> None:
        """Queue the kernel on Baton's stream, unless it has no blocks."""
        if (blocks := words[self.launch.blocks]) > 0:
            gpu, table = device(), self.arguments(words)
            shape = (blocks, 1, 1, self.launch.threads, 1, 1, self.launch.shared_bytes)
            gpu.call("cuLaunchKernel", self.function, *shape, gpu.stream, ctypes.addressof(table), 0)


def launchers(
    steps: Sequence[Step], loaded: Loaded, fault: int, constants: Mapping[int, range]
) -> list[Launcher]:
    """Prepare each launch of `steps`. `constants` has the addresses of the weights, by their words.

    Each launch prefetches the weights of the next, which would otherwise begin by waiting for memory.
    """
    found = [(launch, number) for number, step in enumerate(steps) for launch in step.launches]
    weights = [
        _worth_prefetching(constants[x] for x in launch.operands if x in constants) for launch, _ in found
    ]
    return [
        Launcher(launch, step, loaded.functions[launch.function], (ctypes.c_int64 * 4)(fault, step, *later))
        for (launch, step), later in zip(found, [*weights[1:], (0, 0)], strict=False)
    ]


def _worth_prefetching(weights: Iterable[range]) -> tuple[int, int]:
    """Return the start and the size of one stretch of memory: the largest weight and its neighbours."""
    fitting = sorted((x for x in weights if len(x) <= _MOST_PREFETCHED_BYTES), key=len, reverse=True)
    start, stop = (fitting[0].start, fitting[0].stop) if fitting else (0, 0)
    for x in fitting:
        wider = min(start, x.start), max(stop, x.stop)
        if wider[1] - wider[0] <= min(2 * (stop - start + len(x)), _MOST_PREFETCHED_BYTES):
            start, stop = wider
    return start, (stop - start) // 16 * 16


def require_launchable(blocks: Iterable[int]) -> None:
    """Refuse launches that have more blocks than CUDA allows."""
    if max(blocks, default=0) >= 1 << 31:
        raise InputError("the inputs are too large: a kernel would need 2**31 blocks or more")


class Graph:
    """Launches in a row, as a CUDA graph. A replay first updates the nodes whose arguments have changed.

    It is built node by node, since capturing a stream would also catch other threads' work on it.
    """

    def __init__(self, launches: Sequence[Launcher], block: Any, events: Sequence[Any] = ()) -> None:
        """Each of `launches` must have blocks. `events` are recorded before each step and after the last."""
        self._gpu = gpu = device()
        self._words = type(block).from_buffer_copy(block)
        self._known = np.frombuffer(self._words, np.int64)
        self._readers = defaultdict[int, list[_Node]](list)
        self._graph, self._last = gpu.call("cuGraphCreate", 0), list[Any]()
        gpu.release_with(self, "cuGraphDestroy", self._graph)
        by_step = {step: list(group) for step, group in itertools.groupby(launches, lambda x: x.step)}
        for step in range(len(events)) if events else by_step:
            if events:
                self._last = [
                    gpu.call("cuGraphAddEventRecordNode", self._graph, *self._after(), events[step])
                ]
            for position, launcher in enumerate(by_step.get(step, ())):
                self._add(launcher, follows_kernel=bool(position if events else self._last))
        self._executable = gpu.call("cuGraphInstantiate", self._graph, 0)
        gpu.release_with(self, "cuGraphExecDestroy", self._executable)

    def _after(self) -> tuple[list[Any], int]:
        return self._last, len(self._last)

    def _add(self, launcher: Launcher, follows_kernel: bool) -> None:
        gpu, launch = self._gpu, launcher.launch
        table, params = launcher.arguments(self._words), gpu.api.CUDA_KERNEL_NODE_PARAMS()
        params.func, params.sharedMemBytes = launcher.function, launch.shared_bytes
        params.gridDimX, params.gridDimY, params.gridDimZ = self._words[launch.blocks], 1, 1
        params.blockDimX, params.blockDimY, params.blockDimZ = launch.threads, 1, 1
        params.kernelParams = ctypes.addressof(table)
        if launch.starts_early and follows_kernel:
            handle, edge = (
                gpu.call("cuGraphAddKernelNode", self._graph, [], 0, params),
                gpu.api.CUgraphEdgeData(),
            )
            edge.from_port = edge.type = _PROGRAMMATIC
            gpu.call("cuGraphAddDependencies", self._graph, self._last, [handle], [edge], 1)
        else:
            handle = gpu.call("cuGraphAddKernelNode", self._graph, *self._after(), params)
        self._last, node = [handle], _Node(handle, params, launcher, table)
        for word in (launch.blocks, *launch.operands):
            self._readers[word].append(node)

    def replay(self, block: Any, stream: Any) -> None:
        """Queue the launches with the arguments in `block`. The same ones must have blocks as at first."""
        if bytes(block) != bytes(self._words):
            self._update(np.frombuffer(block, np.int64))
        self._gpu.call("cuGraphLaunch", self._executable, stream)

    def _update(self, words: Any) -> None:
        changed = np.flatnonzero(words != self._known).tolist()
        self._known[:] = words
        try:
            for node in {node for word in changed for node in self._readers.get(word, ())}:
                node.params.gridDimX = self._words[node.launcher.launch.blocks]
                self._gpu.call("cuGraphExecKernelNodeSetParams", self._executable, node.handle, node.params)
        except BaseException:  # After Ctrl-C, say, no node can be trusted to have its new arguments.
            self._known[:] = -1
            raise


@dataclass(frozen=True, eq=False)
class _Node:
    handle: Any
    params: Any
    launcher: Launcher
    table: Any
    """The memory that `params` points to."""
