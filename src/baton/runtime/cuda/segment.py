"""Run one segment on the GPU.

The host's code checks the extents and lays out the arena, as for a CPU, and leaves each launch's arguments in
the call block. All the launches are one CUDA graph. Tensors on the device are used where they lie.
Those on the host are copied through places beside the arena.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from baton.base.forks import Lock
from baton.runtime import memory
from baton.runtime.abi import Status, Word
from baton.runtime.cuda import heap
from baton.runtime.cuda.allocator import Memory
from baton.runtime.cuda.arrays import VECTOR_BYTES, DeviceArray, copy, in_reach
from baton.runtime.cuda.driver import device
from baton.runtime.cuda.launches import Graph, Launcher, launchers, require_launchable
from baton.runtime.cuda.loading import Loaded
from baton.runtime.program import Segment
from baton.runtime.segment import ForeignInputs, NativeSegment, NewOutputs

T = TypeVar("T")

_ALIGNMENT = 256
FAULT_WORDS = slice(Word.FAULT_STEP, Word.FAULT_LIMIT + 1)
_MOST_GRAPHS = 32

_type_of = operator.attrgetter("shape", "dtype", "__class__")


@dataclass(eq=False)
class _Run:
    """The call block, the places and the CUDA graph for one set of input shapes."""

    block: Any
    shapes: list[tuple[int, ...]]
    """Those of the outputs."""
    places: dict[int, DeviceArray]
    """For the inputs and outputs that are copied. The outputs are numbered after the inputs."""
    needed: int
    """The bytes of all those and of the arena."""
    graph: Graph | None = None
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
        self._runs: dict[Hashable, _Run] = {}
        self._shared_graphs: dict[Hashable, Graph] = {}
        """For shapes that are new, by which of the launches have blocks."""
        self._may_fail = any(step.checks for step in segment.steps)
        self._fault, self._is_fault_clear = np.zeros(4, np.int64), True
        self._reported = DeviceArray.of(self._fault)
        weights = dict(
            enumerate(map(loaded.constants.__getitem__, segment.constants), self._layout.constants)
        )
        self._launchers = launchers(segment.steps, loaded, self._reported.address, weights)
        self._block_counts = np.array([x.launch.blocks for x in self._launchers], np.intp)

    def use_constants(self, constants: Sequence[Any]) -> None:
        """Point the call block at the weights that were uploaded, ignoring `constants`."""
        places = [self._loaded.constants[i].start for i in self.segment.constants]
        self._blank[self._layout.constants : self._layout.private] = places

    def __call__(self, inputs: Sequence[Any], into: Sequence[Any] = ()) -> list[Any]:
        """Run the segment. The outputs are always new arrays, so `into` is ignored."""
        return self._call(inputs, self._replay)

    def with_fixed_inputs(
        self, fixed: Mapping[int, Any], kept: Collection[int]
    ) -> Callable[[Sequence[Any]], list[Any]]:
        return functools.partial(self._call, launch=self._replay, fixed=frozenset(fixed), kept=kept)

    def at_addresses(self, inputs: ForeignInputs, new_outputs: NewOutputs[T]) -> T:
        """Run the segment on another library's tensors, in the order of that library's stream."""
        assert not self._aliases, "an input that is copied could not be overwritten"
        gpu, stream, addresses = self._gpu, inputs.stream, list(inputs.addresses)
        with gpu.current(), self._lock:
            gpu.catch_up()
            if not (run := self._known_run(key := tuple(inputs.types))):
                described = inputs.describe()
                run = self._new_run(key, described, [i for i, x in enumerate(described) if x.is_on_host])
            for i, place in run.places.items():
                gpu.call("cuMemcpyHtoDAsync", place.address, addresses[i], place.nbytes, stream)
                addresses[i] = place.address
            copies = []
            if functools.reduce(operator.or_, addresses, 0) % VECTOR_BYTES:
                for i, x in enumerate(inputs.describe()):
                    if addresses[i] % VECTOR_BYTES:
                        copies.append(place := DeviceArray.empty(tuple(x.shape), x.dtype))
                        gpu.wait()  # The allocation is in the order of Baton's own stream.
                        gpu.call("cuMemcpyDtoDAsync", place.address, addresses[i], place.nbytes, stream)
                        addresses[i] = place.address
            outputs, written = new_outputs(run.shapes)
            run.block[self._addresses] = addresses + written
            try:
                self._start(run, self._replay, stream)
            finally:  # Even after Ctrl-C, the arena must be idle before another stream may use it.
                self._finish(run, stream, inputs.describe)
        return outputs

    def end_period(self) -> None:
        """Free the memory if no call of this period has needed half of it, as on a CPU."""
        with self._lock:
            if 2 * self._most_needed < self._memory.size:
                self._free_memory()
            self._most_needed = 0

    def _free_memory(self) -> None:
        """Free the memory, and the call blocks that hold its addresses."""
        self._runs.clear()
        self._memory = Memory(0)

    def run_by_steps(
        self, inputs: Sequence[Any], clock: Callable[[], float], note: Callable[[int, float], None]
    ) -> list[Any]:
        """Run the segment, and tell `note` how long each step took, by the GPU's clock and not `clock`."""

        def by_steps(run: _Run, stream: Any) -> None:
            gpu = self._gpu
            events = [gpu.call("cuEventCreate", 0) for _ in range(len(self.segment.steps) + 1)]
            # Outside a graph, a short kernel would wait for Python to launch it.
            Graph(self._with_blocks(run), run.block, events).replay(run.block, stream)
            gpu.wait()
            for step, pair in enumerate(itertools.pairwise(events)):
                note(step, gpu.call("cuEventElapsedTime", *pair) / 1e3)
            for event in events:
                gpu.call("cuEventDestroy", event)

        return self._call(inputs, by_steps)

    def _call(
        self,
        inputs: Sequence[Any],
        launch: Callable[[_Run, Any], None],
        fixed: Collection[int] = (),
        kept: Collection[int] | None = None,
    ) -> list[Any]:
        """Only the inputs at `fixed` may be overwritten. The outputs at `kept` stay on the device."""
        gpu, count = self._gpu, len(inputs)
        if kept is None:
            kept = range(len(self._dtypes)) if DeviceArray in map(type, inputs) else ()
        # In this order a forked child is refused, rather than left waiting for a lock that no thread holds.
        with gpu.current(), self._lock:
            gpu.catch_up()
            key = tuple(map(_type_of, inputs)), frozenset(fixed), frozenset(kept)
            if not (run := self._known_run(key)):
                run = self._new_run(key, inputs, self._copied(inputs, fixed, kept))
            arrays = list(inputs)
            for i, x in enumerate(inputs):
                if i in run.places:
                    arrays[i] = run.places[i]
                    copy(arrays[i], x)
                elif i not in fixed:
                    arrays[i] = in_reach(x)
            for i, (shape, dtype) in enumerate(zip(run.shapes, self._dtypes, strict=True)):
                given = arrays[self._aliases[i]] if i in self._aliases else run.places.get(count + i)
                arrays.append(given or DeviceArray.empty(shape, dtype))
            run.block[self._addresses] = [x.address for x in arrays]
            outputs = arrays[count:]
            try:
                self._start(run, launch, gpu.stream)
                # From here on, Python's time is hidden behind the GPU's.
                for i, x in enumerate(outputs):
                    if x.owner is self._memory:
                        make: Any = DeviceArray.empty if i in kept else memory.allocate
                        outputs[i] = make(run.shapes[i], x.dtype)
                        copy(outputs[i], x)
            finally:
                self._finish(run, gpu.stream, lambda: inputs)
        return outputs

    def _copied(self, inputs: Sequence[Any], fixed: Collection[int], kept: Collection[int]) -> list[int]:
        """Return the inputs and outputs that are on the host, and the inputs that must not be overwritten."""
        spared = set(self._aliases.values()).difference(fixed)
        return [
            *(i for i, x in enumerate(inputs) if i in spared or not isinstance(x, DeviceArray)),
            *(len(inputs) + i for i in range(len(self._dtypes)) if i not in kept and i not in self._aliases),
        ]

    def _start(self, run: _Run, launch: Callable[[_Run, Any], None], stream: Any) -> None:
        if not self._is_fault_clear:
            self._gpu.call("cuMemsetD8Async", self._reported.address, 0, self._fault.nbytes, stream)
        self._is_fault_clear = False
        launch(run, stream)

    def _finish(self, run: _Run, stream: Any, inputs: Callable[[], Sequence[Any]]) -> None:
        """Wait for the kernels, and raise if one of their checks failed."""
        gpu, fault = self._gpu, self._fault
        if self._may_fail:
            gpu.call("cuMemcpyDtoHAsync", memory.address(fault), self._reported.address, fault.nbytes, stream)
        gpu.call("cuStreamSynchronize", stream)
        if any(words := fault.tolist()):
            run.block[FAULT_WORDS] = words
            raise heap.explained(self._failure(Status.FAILED_CHECK, run.block, inputs()))
        self._is_fault_clear = True

    def _known_run(self, key: Hashable) -> _Run | None:
        if run := self._runs.pop(key, None):
            self._remember(key, run)
        return run

    def _remember(self, key: Hashable, run: _Run) -> None:
        self._runs[key], self._most_needed = run, max(self._most_needed, run.needed)
        _forget_oldest(self._runs)

    def _new_run(self, key: Hashable, inputs: Sequence[Any], copied: Sequence[int]) -> _Run:
        """Lay out the arena, and before it a place for each input and output that is `copied`."""
        block = type(self._blank).from_buffer_copy(self._blank)
        shapes, count = self._bind(block, inputs), len(inputs)
        types = [
            (tuple(inputs[i].shape), inputs[i].dtype)
            if i < count
            else (shapes[i - count], self._dtypes[i - count])
            for i in copied
        ]
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in types]
        *offsets, arena = itertools.accumulate([n + -n % _ALIGNMENT for n in sizes], initial=0)
        if self._memory.size < (needed := arena + block[Word.ARENA_BYTES]):
            self._free_memory()  # Let go of the old before asking for the new.
            self._memory = Memory(needed)
            self._gpu.wait()  # Another library's stream may be the first to use it.
        start = self._memory.address
        places = {
            i: DeviceArray(start + at, shape, dtype, self._memory)
            for i, at, (shape, dtype) in zip(copied, offsets, types, strict=True)
        }
        block[Word.ARENA] = start + arena
        self._entry(block)
        require_launchable(self._blocks(block).tolist())
        self._remember(key, run := _Run(block, shapes, places, needed))
        return run

    def _blocks(self, block: Any) -> Any:
        return np.frombuffer(block, np.int64)[self._block_counts]

    def _with_blocks(self, run: _Run) -> list[Launcher]:
        return list(itertools.compress(self._launchers, self._blocks(run.block) > 0))

    def _replay(self, run: _Run, stream: Any) -> None:
        """Launch the kernels. A set of shapes gets a graph of its own when it comes a second time.

        Shapes that come only once, as when a KV cache grows, share one, of which few nodes need an update.
        """
        if run.is_new:
            run.is_new, key = False, (self._blocks(run.block) > 0).tobytes()
            graph = self._shared_graphs.pop(key, None) or Graph(self._with_blocks(run), run.block)
            self._shared_graphs[key] = graph
            _forget_oldest(self._shared_graphs)
        else:
            graph = run.graph = run.graph or Graph(self._with_blocks(run), run.block)
        graph.replay(run.block, stream)


def _forget_oldest(recent: dict[Hashable, Any]) -> None:
    if len(recent) > _MOST_GRAPHS:
        del recent[next(iter(recent))]
