"""Call one segment of native code on NumPy arrays."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from baton.base.dtype import Array
from baton.base.errors import BoundsError, FormatError, InputError
from baton.base.forks import cached_property
from baton.base.out_of_memory import OutOfMemoryError
from baton.runtime import abi, callbacks
from baton.runtime.abi import Status, Word
from baton.runtime.destinations import place_for
from baton.runtime.memory import address, aligned_bytes, allocate
from baton.runtime.pool import Pool, shared_pool
from baton.runtime.program import CallLayout, Segment, TensorSpec
from baton.runtime.workspaces import SharedArenas, Workspace, shared_arenas

_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)  # CFUNCTYPE releases the GIL.
_type_of = operator.attrgetter("shape", "dtype")

_SMALLEST_SHARED_ARENA = 1 << 20
"""A smaller one is not worth the microsecond that borrowing it takes."""

T = TypeVar("T")
NewOutputs = Callable[[Sequence[tuple[int, ...]]], tuple[T, list[int]]]
"""Allocates contiguous tensors of these shapes, and returns them and their addresses."""

Stages = Callable[[Sequence[tuple[int, ...]]], Iterable[tuple[int, list[int]]]]
"""Given the outputs' shapes, yields where each stage's steps end, with the outputs' addresses by then."""


class ForeignInputs(NamedTuple):
    """Contiguous tensors of another library, at any alignment."""

    addresses: list[int]
    types: list[Any]
    """Anything that differs from one call to the next if a shape or a dtype does."""
    describe: Callable[[], Sequence[Any]]
    """Gives the `shape`, `ndim` and NumPy `dtype` of each, and whether it `is_on_host`."""
    stream: int = 0
    """On a GPU, the stream in whose order they are written and read."""


class NativeSegment:
    """A loaded segment, to be called on contiguous arrays. Any number of threads may call it at once."""

    def __init__(self, segment: Segment, library: Any, constants: Sequence[Array], threads: int) -> None:
        self.segment = segment
        self._entry = _Entry(library[segment.entry])
        self._library = library  # Dropping it would unload the code.
        self._threads = threads
        self._layout = CallLayout.of(segment.inputs, segment.outputs, len(segment.constants))
        self._dtypes = [spec.dtype for spec in segment.outputs]
        self._aliases = dict(segment.aliases)
        self._addresses = slice(self._layout.inputs, self._layout.constants)
        self.new_output: Callable[[tuple[int, ...], np.dtype[Any]], Array] = allocate
        self.new_arena = aligned_bytes
        self._idle: list[Workspace] = []
        """A stack, so those at the bottom are used only while many calls are under way."""
        self._period = 0

        block: Any = (ctypes.c_int64 * segment.words)()
        self._blank = block
        block[Word.VERSION], block[Word.END_STEP] = abi.VERSION, len(segment.steps)
        block[Word.THREADS] = threads
        self.use_constants(constants)
        self.use_pool(shared_pool())

    def use_pool(self, pool: Pool) -> None:
        """Run parallel loops on this pool. No call may be under way."""
        self._pool = pool
        for block in (self._blank, *(workspace.block for workspace in self._idle)):
            block[Word.LAUNCH], block[Word.POOL] = pool.launch, pool.address

    def use_constants(self, constants: Sequence[Array]) -> None:
        """Read the program's constants from these arrays. No call may be under way."""
        self._constants, layout = constants, self._layout
        for block in (self._blank, *(workspace.block for workspace in self._idle)):
            block[layout.constants : layout.private] = [address(constants[i]) for i in self.segment.constants]

    def __call__(self, inputs: Sequence[Array], into: Sequence[Array | None] = ()) -> list[Array]:
        """Run the segment and return its outputs.

        `into` has, for each output, an array to write if it fits, or None.
        """
        workspace, outputs = self.prepare(inputs, into)
        if status := self._entry(workspace.block):
            raise self._failure(status, workspace.block, inputs)
        self._idle.append(workspace)
        return outputs

    def at_addresses(self, inputs: ForeignInputs, new_outputs: NewOutputs[T]) -> T:
        """Run the segment on another library's tensors, without the cost of an array around each."""
        workspace = self._workspace_for(inputs)
        block, (outputs, addresses) = workspace.block, new_outputs(workspace.output_shapes)
        block[self._addresses] = inputs.addresses + addresses
        if (needed := block[Word.ARENA_BYTES]) < _SMALLEST_SHARED_ARENA:
            status = self._entry(block)
        else:
            with self._shared_arenas.borrowed(needed) as block[Word.ARENA]:
                status = self._entry(block)
        if status:
            raise self._failure(status, block, inputs.describe())
        self._idle.append(workspace)
        return outputs

    def in_stages(self, inputs: ForeignInputs, stages: Stages) -> None:
        """Do as `at_addresses`, a few steps at a time, so that not all the tensors need exist at once."""
        workspace = self._workspace_for(inputs)
        block, first = workspace.block, 0
        with self._shared_arenas.borrowed(block[Word.ARENA_BYTES]) as block[Word.ARENA]:
            for end, addresses in stages(workspace.output_shapes):
                block[self._addresses] = inputs.addresses + addresses
                block[Word.FIRST_STEP], block[Word.END_STEP], first = first, end, end
                if status := self._entry(block):
                    raise self._failure(status, block, inputs.describe())
        block[Word.FIRST_STEP], block[Word.ARENA] = 0, address(workspace.arena)
        self._idle.append(workspace)

    def _workspace_for(self, inputs: ForeignInputs) -> Workspace:
        """Take a call block with the inputs' extents. It has an arena only if that is too small to share."""
        workspace = self._take_workspace()
        if workspace.input_types != inputs.types:
            workspace.output_shapes = self._bind(workspace.block, inputs.describe())
            if workspace.block[Word.ARENA_BYTES] < _SMALLEST_SHARED_ARENA:
                self._fit_arena(workspace)
            workspace.input_types = inputs.types
        self._pool.reserve(self._threads)
        return workspace

    @cached_property
    def _shared_arenas(self) -> SharedArenas:
        return shared_arenas()

    def with_fixed_inputs(
        self, fixed: Mapping[int, Any], kept: Collection[int]
    ) -> Callable[[Sequence[Any]], list[Any]]:
        """Return a function like the segment, for calls that have the arrays `fixed` at their positions.

        Its time does not grow with their number. An output that lies in one of them is that very array.
        On a device with memory of its own they are there, and so are the outputs at the positions `kept`.
        """
        return _FixedInputs(self, fixed)

    def run_by_steps(
        self, inputs: Sequence[Array], clock: Callable[[], float], note: Callable[[int, float], None]
    ) -> list[Array]:
        """Run the segment, and tell `note` how long each step took, less the cost of an empty call."""
        workspace, outputs = self.prepare(inputs)
        block, count = workspace.block, len(self.segment.steps)

        def timed(first: int, end: int) -> float:
            block[Word.FIRST_STEP], block[Word.END_STEP] = first, end
            start, status, stop = clock(), self._entry(block), clock()
            if status:
                raise self._failure(status, block, inputs)
            return stop - start

        overhead = min(timed(0, 0) for _ in range(3))
        for step in range(count):
            note(step, max(timed(step, step + 1) - overhead, 0))
        block[Word.FIRST_STEP], block[Word.END_STEP] = 0, count
        self._idle.append(workspace)
        return outputs

    def end_period(self) -> None:
        """Free the workspaces that no call of this period has used. Calls may be under way."""
        for workspace in list(self._idle):
            if workspace.period < self._period:
                with contextlib.suppress(ValueError):  # A call has just taken it.
                    self._idle.remove(workspace)
                    workspace.free_arena()
        self._period += 1

    def prepare(
        self, inputs: Sequence[Array], into: Sequence[Array | None] = ()
    ) -> tuple[Workspace, list[Array]]:
        """Take a call block, and fill it with the extents and addresses of one call. Allocate the outputs."""
        workspace = self._take_workspace()
        if workspace.input_types != list(map(_type_of, inputs)):
            self._plan(workspace, inputs)
        if self._aliases:
            outputs = [self._output(i, shape, inputs) for i, shape in enumerate(workspace.output_shapes)]
        elif into:
            outputs = list(map(place_for, workspace.output_shapes, self._dtypes, into))
        else:
            outputs = list(map(self.new_output, workspace.output_shapes, self._dtypes))
        workspace.block[self._addresses] = list(map(address, [*inputs, *outputs]))
        self._pool.reserve(self._threads)
        return workspace, outputs

    def _output(self, position: int, shape: tuple[int, ...], inputs: Sequence[Array]) -> Array:
        if position in self._aliases:
            return inputs[self._aliases[position]].reshape(shape)
        return self.new_output(shape, self._dtypes[position])

    def _take_workspace(self) -> Workspace:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(type(self._blank).from_buffer_copy(self._blank), self._period)
        if workspace.period != self._period:
            workspace.start_period(self._period)
        return workspace

    def _plan(self, workspace: Workspace, inputs: Sequence[Array]) -> None:
        workspace.output_shapes = self._bind(workspace.block, inputs)
        self._fit_arena(workspace)
        workspace.input_types = list(map(_type_of, inputs))

    def _fit_arena(self, workspace: Workspace) -> None:
        workspace.block[Word.ARENA] = workspace.fit(workspace.block[Word.ARENA_BYTES], self.new_arena)

    def _bind(self, block: Any, inputs: Sequence[Array]) -> list[tuple[int, ...]]:
        """Have the code check the inputs' extents and size the arena. Gives the outputs' shapes."""
        layout = self._layout
        for spec, x in zip(self.segment.inputs, inputs, strict=True):
            # Only a value from inside a data type gets this far without having been checked.
            if x.dtype != spec.dtype or x.ndim != len(spec.shape):
                raise InputError(f"expected {spec}, but got {x.dtype}{list(x.shape)}")
        block[Word.ARENA] = 0
        block[layout.input_extents : layout.output_extents] = [n for x in inputs for n in x.shape]
        self.enter(block, inputs)
        extents = iter(block[layout.output_extents : layout.inputs])
        return [tuple(itertools.islice(extents, len(t.shape))) for t in self.segment.outputs]

    def enter(self, block: Any, inputs: Sequence[Array]) -> None:
        """Call the entry point, which runs the prologue and then those of the block's steps that it has."""
        if status := self._entry(block):
            raise self._failure(status, block, inputs)

    def _failure(self, status: int, block: Any, inputs: Sequence[Array]) -> BaseException:
        if status == Status.CALLBACK_RAISED:
            return callbacks.raised_in(ctypes.addressof(block))
        if status == Status.WRONG_VERSION:
            return FormatError(f"the model's code does not follow calling convention {abi.VERSION}")
        step = self.segment.steps[block[Word.FAULT_STEP]] if block[Word.FAULT_STEP] >= 0 else None
        if status == Status.OUT_OF_MEMORY:
            return OutOfMemoryError(
                f"there is not enough memory for the temporaries of {step and step.kernel}"
            )
        check = (step or self.segment).checks[block[Word.FAULT_SITE] - 1]
        if check.is_index:
            value, limit = block[Word.FAULT_VALUE], block[Word.FAULT_LIMIT]
            return BoundsError(f"{check.what} is {value}, outside [0, {limit})", notes=check.place)
        given = zip(self.segment.inputs, inputs, strict=True)
        shapes = [f"{spec} was given {list(x.shape)}" for spec, x in given if spec.shape != x.shape]
        return InputError(check.what, notes=[*check.place, *shapes])


class _FixedInputs:
    """Calls a segment, and leaves the words of the fixed inputs in its call block for the next call."""

    def __init__(self, native: NativeSegment, fixed: Mapping[int, Array]) -> None:
        self._native, segment, layout = native, native.segment, native._layout
        self._mark: list[tuple[Any, ...]] = [(object(),)]
        """A workspace whose block has those words has this as its `input_types`."""
        self._outputs: list[Any] = [
            fixed.get(native._aliases.get(i, -1)) for i in range(len(segment.outputs))
        ]
        self._all_inputs = _words_of(segment.inputs, layout.input_extents, layout.inputs)
        self._other_inputs = [x for x in self._all_inputs if x[0] not in fixed]
        outputs = _words_of(segment.outputs, layout.output_extents, layout.outputs)
        self._other_outputs = [x for x in outputs if self._outputs[x[0]] is None]
        self._in_place = {word: address(x) for i, _, word in outputs if (x := self._outputs[i]) is not None}

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        native = self._native
        workspace, changed, outputs = native._take_workspace(), self._other_inputs, self._outputs.copy()
        block = workspace.block
        if workspace.input_types is not self._mark:
            changed = self._all_inputs
            for word, start in self._in_place.items():
                block[word] = start
        for i, extents, word in changed:
            block[extents], block[word] = inputs[i].shape, address(inputs[i])
        block[Word.ARENA] = 0
        native.enter(block, inputs)
        native._fit_arena(workspace)
        for i, extents, word in self._other_outputs:
            outputs[i] = native._output(i, tuple(block[extents]), inputs)
            block[word] = address(outputs[i])
        native._pool.reserve(native._threads)
        native.enter(block, inputs)
        workspace.input_types = self._mark
        native._idle.append(workspace)
        return outputs


def _words_of(specs: Sequence[TensorSpec], extents: int, addresses: int) -> list[tuple[int, slice, int]]:
    """Return each tensor's position and the words of its extents and address, given the first of each."""
    starts = itertools.accumulate([len(spec.shape) for spec in specs], initial=extents)
    return [(i, slice(*ends), addresses + i) for i, ends in enumerate(itertools.pairwise(starts))]
