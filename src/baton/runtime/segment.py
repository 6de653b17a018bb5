"""Call one segment of native code on NumPy arrays."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from baton.base.dtype import Array
from baton.base.errors import BoundsError, FormatError, InputError
from baton.base.out_of_memory import OutOfMemoryError
from baton.runtime import abi, callbacks
from baton.runtime.abi import Status, Word
from baton.runtime.destinations import place_for
from baton.runtime.memory import address, aligned_bytes, allocate
from baton.runtime.pool import Pool, shared_pool
from baton.runtime.program import CallLayout, Segment
from baton.runtime.workspaces import Workspace

_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)  # CFUNCTYPE releases the GIL.
_type_of = operator.attrgetter("shape", "dtype")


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
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(type(self._blank).from_buffer_copy(self._blank), self._period)
        if workspace.period != self._period:
            workspace.start_period(self._period)
        if workspace.input_types != list(map(_type_of, inputs)):
            self._plan(workspace, inputs)
        if self._aliases:
            shapes, aliases = enumerate(workspace.output_shapes), self._aliases
            outputs = [
                inputs[aliases[i]].reshape(shape) if i in aliases else self.new_output(shape, self._dtypes[i])
                for i, shape in shapes
            ]
        elif into:
            outputs = list(map(place_for, workspace.output_shapes, self._dtypes, into))
        else:
            outputs = list(map(self.new_output, workspace.output_shapes, self._dtypes))
        workspace.block[self._addresses] = list(map(address, [*inputs, *outputs]))
        self._pool.reserve(self._threads)
        return workspace, outputs

    def _plan(self, workspace: Workspace, inputs: Sequence[Array]) -> None:
        block = workspace.block
        workspace.output_shapes = self._bind(block, inputs)
        workspace.needed = block[Word.ARENA_BYTES] + 1  # Even an empty arena needs an address.
        workspace.most_needed = max(workspace.most_needed, workspace.needed)
        if len(workspace.arena) < workspace.needed:
            workspace.arena = np.empty(0, np.uint8)  # Let go of the old before asking for the new.
            workspace.arena = self.new_arena(workspace.needed)
        block[Word.ARENA] = address(workspace.arena)
        workspace.input_types = list(map(_type_of, inputs))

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
