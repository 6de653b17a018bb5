"""Run one segment on the GPU.

The host's code checks the extents and lays out the arena, as for a CPU, and leaves each launch's arguments in
the call block. Inputs and outputs are copied through fixed places beside the arena. So all the launches for
one set of shapes are one CUDA graph that never changes, and every address is aligned for vectors.
Only a session's state is used where it lies, since Baton allocated it and it seldom moves.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton.base.errors import DeviceError, InputError
from baton.base.forks import Lock
from baton.runtime import memory
from baton.runtime.abi import Status, Word
from baton.runtime.cuda import heap
from baton.runtime.cuda.allocator import Memory
from baton.runtime.cuda.arrays import DeviceArray, copy
from baton.runtime.cuda.driver import can_run, device
from baton.runtime.program import DeviceCode, Launch, Program, Segment
from baton.runtime.segment import NativeSegment

_ALIGNMENT = 256
FAULT_WORDS = slice(Word.FAULT_STEP, Word.FAULT_LIMIT + 1)
_MOST_GRAPHS = 32
_USUAL_SHARED_BYTES = 47 << 10
"""A function that takes more shared memory than this must ask the driver for it."""


def require_architecture(wanted: int) -> None:
    """Raise a `DeviceError` unless this machine's GPU runs code for the architecture `wanted`."""
    gpu = device()
    if not can_run(gpu.architecture, wanted):
        problem = f"the model is for sm_{wanted}, but this GPU, {gpu.name}, is sm_{gpu.architecture}"
        raise DeviceError(problem, hint=f"compile it for the target 'cuda -arch=sm_{gpu.architecture}'")


def _require_shared_memory(needed: int) -> None:
    gpu = device()
    if needed > (most := gpu.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")):
        problem = f"a kernel needs {needed:,} bytes of shared memory, but this GPU, {gpu.name}, has {most:,}"
        raise DeviceError(problem, hint=f"compile it for the target 'cuda -arch=sm_{gpu.architecture}'")


class Loaded:
    """A program's kernels and weights, on the device."""

    def __init__(self, program: Program, code: DeviceCode) -> None:
        require_architecture(code.architecture)
        launches = [x for segment in program.segments for step in segment.steps for x in step.launches]
        _require_shared_memory(max((launch.shared_bytes for launch in launches), default=0))
        gpu = device()
        self.weights = DeviceArray.of(program.weights)
        self.offsets = [constant.offset for constant in program.constants]
        self.functions: dict[str, Any] = {}
        with gpu.current():
            gpu.catch_up()
            heap.reserve_for(code.source)
            for names, cubin in code.binaries():
                module = gpu.call("cuModuleLoadData", cubin)
                gpu.release_with(self, "cuModuleUnload", module)
                self.functions |= {
                    name: gpu.call("cuModuleGetFunction", module, name.encode()) for name in names
                }
            most_shared = gpu.api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            for launch in launches:
                if (size := launch.shared_bytes) > _USUAL_SHARED_BYTES:
                    gpu.call("cuFuncSetAttribute", self.functions[launch.function], most_shared, size)

    def launch(self, launch: Launch, words: Sequence[int], fault: int, step: int) -> None:
        if (blocks := words[launch.blocks]) > 0:
            gpu, table = device(), _arguments(launch, words, fault, step)
            shape = (blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes)
            function = self.functions[launch.function]
            gpu.call("cuLaunchKernel", function, *shape, gpu.stream, ctypes.addressof(table), 0)


def _arguments(launch: Launch, words: Sequence[int], fault: int, step: int) -> Any:
    """Return a launch's arguments as the driver takes them: an array of pointers, and then the values."""
    values = [*(words[word] for word in launch.operands), fault, step]
    table = (ctypes.c_int64 * (2 * len(values)))()
    first = ctypes.addressof(table) + 8 * len(values)
    table[:] = [*range(first, first + 8 * len(values), 8), *values]
    return table


def require_launchable(blocks: Iterable[int]) -> None:
    """Refuse launches that have more blocks than CUDA allows."""
    if max(blocks, default=0) >= 1 << 31:
        raise InputError("the inputs are too large: a kernel would need 2**31 blocks or more")


@dataclass(eq=False)
class _Run:
    """The call block, the buffers and the CUDA graph for one set of input shapes."""

    block: Any
    fault: DeviceArray
    inputs: list[DeviceArray]
    outputs: list[DeviceArray]
    needed: int
    """The bytes of all those and of the arena."""
    graph: Any = None
    is_new: bool = True


class DeviceSegment(NativeSegment):
    """A segment whose kernels run on the GPU.

    Calls from several threads take turns. Outputs are on the device if any input is.
    """

    def __init__(self, segment: Segment, library: Any, loaded: Loaded) -> None:
        self._loaded, self._gpu, self._lock = loaded, device(), Lock()
        super().__init__(segment, library, (), threads=1)
        self._blank[Word.END_STEP] = 0
        self._memory = Memory(0)
        self._most_needed = 0
        """Of `_memory`, by any call of this period."""
        self._runs: dict[tuple[Any, ...], _Run] = {}
        self._may_fail = any(step.checks for step in segment.steps)
        self._fault, self._is_fault_clear = np.zeros(4, np.int64), False
        """Every run reports to the first words of `_memory`."""

    def use_constants(self, constants: Sequence[Any]) -> None:
        """Point the call block at the weights that were uploaded, ignoring `constants`."""
        places = [self._loaded.weights.address + self._loaded.offsets[i] for i in self.segment.constants]
        self._blank[self._layout.constants : self._layout.private] = places

    def __call__(self, inputs: Sequence[Any], into: Sequence[Any] = ()) -> list[Any]:
        """Run the segment. The outputs are always new arrays, so `into` is ignored."""
        return self._call(inputs, self._replay)

    def with_fixed_inputs(
        self, fixed: Mapping[int, Any], kept: Collection[int]
    ) -> Callable[[Sequence[Any]], list[Any]]:
        return functools.partial(self._call, launch=self._replay, fixed=frozenset(fixed), kept=kept)

    def end_period(self) -> None:
        """Free the memory if no call of this period has needed half of it, as on a CPU."""
        with self._lock:
            if 2 * self._most_needed < self._memory.size:
                self._free_memory()
            self._most_needed = 0

    def _free_memory(self) -> None:
        """Free the memory, and the CUDA graphs that hold its addresses."""
        self._runs.clear()
        self._memory, self._is_fault_clear = Memory(0), False

    def run_by_steps(
        self, inputs: Sequence[Any], clock: Callable[[], float], note: Callable[[int, float], None]
    ) -> list[Any]:
        """Run the segment, and tell `note` how long each step took, by the GPU's clock and not `clock`."""

        def by_steps(run: _Run) -> None:
            gpu = self._gpu
            events = [gpu.call("cuEventCreate", 0) for _ in range(len(self.segment.steps) + 1)]
            # Outside a graph, a short kernel would wait for Python to launch it.
            gpu.call("cuGraphLaunch", graph := self._graph_of(run, events), gpu.stream)
            gpu.wait()
            gpu.call("cuGraphExecDestroy", graph)
            for step, pair in enumerate(itertools.pairwise(events)):
                note(step, gpu.call("cuEventElapsedTime", *pair) / 1e3)
            for event in events:
                gpu.call("cuEventDestroy", event)

        return self._call(inputs, by_steps)

    def _call(
        self,
        inputs: Sequence[Any],
        launch: Callable[[_Run], None],
        fixed: Collection[int] = (),
        kept: Collection[int] | None = None,
    ) -> list[Any]:
        """The inputs at the positions `fixed` are not copied. The outputs at `kept` stay on the device."""
        gpu = self._gpu
        if kept is None:
            kept = range(len(self._dtypes)) if DeviceArray in map(type, inputs) else ()

        def output(position: int, place: DeviceArray) -> Any:
            if (given := self._aliases.get(position, -1)) in fixed:
                return inputs[given]
            make: Any = DeviceArray.empty if position in kept else memory.allocate
            copy(x := make(place.shape, place.dtype), place)
            return x

        # In this order a forked child is refused, rather than left waiting for a lock that no thread holds.
        with gpu.current(), self._lock:
            gpu.catch_up()
            run = self._run_for(inputs, {i: inputs[i].address for i in fixed})
            for position, (place, x) in enumerate(zip(run.inputs, inputs, strict=True)):
                if position not in fixed:
                    copy(place, x)
            if not self._is_fault_clear:
                gpu.call("cuMemsetD8Async", run.fault.address, 0, run.fault.nbytes, gpu.stream)
            self._is_fault_clear = False
            launch(run)
            # From here on, Python's time is hidden behind the GPU's.
            outputs = list(itertools.starmap(output, enumerate(run.outputs)))
            if self._may_fail:
                copy(self._fault, run.fault)
            gpu.wait()
            if any(fault := self._fault.tolist()):
                run.block[FAULT_WORDS] = fault
                raise heap.explained(self._failure(Status.FAILED_CHECK, run.block, inputs))
            self._is_fault_clear = True
        return outputs

    def _run_for(self, inputs: Sequence[Any], addresses: Mapping[int, int]) -> _Run:
        key = (*[(x.shape, x.dtype) for x in inputs], *addresses.items())
        run = self._runs.pop(key, None) or self._laid_out(inputs, addresses)
        self._runs[key], self._most_needed = run, max(self._most_needed, run.needed)
        if len(self._runs) > _MOST_GRAPHS:
            del self._runs[next(iter(self._runs))]
        return run

    def _laid_out(self, inputs: Sequence[Any], addresses: Mapping[int, int]) -> _Run:
        """Give each input and output a place, but for the inputs that have `addresses` of their own."""
        block = type(self._blank).from_buffer_copy(self._blank)
        shapes = self._bind(block, inputs)
        types = [*((x.shape, x.dtype) for x in inputs), *zip(shapes, self._dtypes, strict=True)]
        aliases = {len(inputs) + output: given for output, given in self._aliases.items()}
        sizes = [
            0 if i in addresses or i in aliases else math.prod(shape) * dtype.itemsize
            for i, (shape, dtype) in enumerate(types)
        ]
        *offsets, arena = itertools.accumulate([n + -n % _ALIGNMENT for n in sizes], initial=_ALIGNMENT)
        if self._memory.size < (needed := arena + block[Word.ARENA_BYTES]):
            self._free_memory()  # Let go of the old before asking for the new.
            self._memory = Memory(needed)
        start = self._memory.address
        starts = [addresses.get(i, start + at) for i, at in enumerate(offsets)]
        # No place owns a session's buffer, so the runs that are kept do not keep its memory.
        places = [DeviceArray(starts[aliases.get(i, i)], *t, self._memory) for i, t in enumerate(types)]
        fault = DeviceArray(start, self._fault.shape, self._fault.dtype, self._memory)
        block[Word.ARENA], block[self._addresses] = start + arena, [place.address for place in places]
        self._entry(block)
        require_launchable(block[x.blocks] for step in self.segment.steps for x in step.launches)
        return _Run(block, fault, places[: len(inputs)], places[len(inputs) :], needed)

    def _replay(self, run: _Run) -> None:
        """Launch the kernels, through a CUDA graph from the second call on.

        Shapes that come only once, as when a KV cache grows, would not repay a graph.
        """
        if run.is_new:
            run.is_new = False
            for step in range(len(self.segment.steps)):
                self._launch(run, step)
            return
        if run.graph is None:
            run.graph = self._graph_of(run)
            self._gpu.release_with(run, "cuGraphExecDestroy", run.graph)
        self._gpu.call("cuGraphLaunch", run.graph, self._gpu.stream)

    def _launches(self, run: _Run, step: int) -> list[tuple[Launch, int, Any]]:
        """Return each of a step's launches that has work, with its blocks and its arguments."""
        return [
            (launch, run.block[launch.blocks], _arguments(launch, run.block, run.fault.address, step))
            for launch in self.segment.steps[step].launches
            if run.block[launch.blocks] > 0
        ]

    def _launch(self, run: _Run, step: int) -> None:
        for launch in self.segment.steps[step].launches:
            self._loaded.launch(launch, run.block, run.fault.address, step)

    def _graph_of(self, run: _Run, events: Sequence[Any] = ()) -> Any:
        """Build a CUDA graph node by node. Capturing the stream would also catch other threads' work on it.

        `events` are recorded before each step and after the last.
        """
        gpu, last = self._gpu, list[Any]()
        graph = gpu.call("cuGraphCreate", 0)

        def add(kind: str, details: Any) -> None:
            last[:] = [gpu.call(f"cuGraphAdd{kind}Node", graph, last, len(last), details)]

        try:
            for step in range(len(self.segment.steps)):
                if events:
                    add("EventRecord", events[step])
                for launch, blocks, table in self._launches(run, step):
                    node = gpu.api.CUDA_KERNEL_NODE_PARAMS()
                    node.func, node.sharedMemBytes = (
                        self._loaded.functions[launch.function],
                        launch.shared_bytes,
                    )
                    node.gridDimX, node.gridDimY, node.gridDimZ = blocks, 1, 1
                    node.blockDimX, node.blockDimY, node.blockDimZ = launch.threads, 1, 1
                    node.kernelParams = ctypes.addressof(table)
                    add("Kernel", node)
            if events:
                add("EventRecord", events[-1])
            return gpu.call("cuGraphInstantiate", graph, 0)
        finally:
            gpu.call("cuGraphDestroy", graph)
