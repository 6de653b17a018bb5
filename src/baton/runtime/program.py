"""A compiled program, as plain data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from baton.base.dtype import Array, dtype_of
from baton.runtime.abi import HEADER_WORDS
from baton.runtime.callbacks import Callback

ANY_SHAPE = ("...",)


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output. A symbolic extent is a string."""

    name: str
    dtype: np.dtype[np.generic]
    shape: tuple[int | str, ...]
    """`ANY_SHAPE` for a sequence whose tensors may be of any rank."""
    is_sequence: bool = False
    """Whether the value is a list of such tensors."""
    is_optional: bool = False
    """Whether the value may be None."""

    def __str__(self) -> str:
        kind = "optional " * self.is_optional + "sequence of " * self.is_sequence
        return f"{self.name}: {kind}{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class StoredConstant:
    """Where a constant lies in a program's weights."""

    offset: int
    dtype: str
    shape: tuple[int, ...]

    def view(self, weights: Array) -> Array:
        dtype = dtype_of(self.dtype)
        end = self.offset + math.prod(self.shape) * dtype.size
        return weights[self.offset : end].view(dtype.numpy).reshape(self.shape)


@dataclass(frozen=True)
class Check:
    """What to say when a run-time check fails."""

    what: str
    is_index: bool
    """If so, `what` names an index, whose value and limit are in the call block. Else it is the message."""
    place: tuple[str, ...]


@dataclass(frozen=True)
class Launch:
    """One launch of a function on a device.

    After its operands it takes the address of the fault's words, and its step.
    """

    function: str
    threads: int
    shared_bytes: int
    blocks: int
    """The word of the call block that holds the number of blocks."""
    operands: tuple[int, ...]
    """The word of the call block that holds each argument."""
    starts_early: bool = False
    """Whether it waits for earlier launches by itself. It then also takes a range of weights to prefetch."""


@dataclass(frozen=True)
class Step:
    """One call of a kernel in a segment."""

    kernel: str
    checks: tuple[Check, ...]
    result: str = ""
    """The type of its result, as text."""
    operations: int = 0
    """Its arithmetic, with a multiply-add as two. 0 where extents are symbolic."""
    bytes: int = 0
    """The size of its results and of what it reads from its operands. 0 where extents are symbolic."""
    launches: tuple[Launch, ...] = ()
    operations_formula: str = ""
    """Where extents are symbolic, how to find `operations` from them. See `runtime.formulas`."""
    bytes_formula: str = ""
    """The same for `bytes`."""


@dataclass(frozen=True)
class Segment:
    """Straight-line code: one native call over one arena."""

    entry: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    constants: tuple[int, ...]
    """Positions in `Program.constants`."""
    words: int
    checks: tuple[Check, ...]
    steps: tuple[Step, ...]
    aliases: tuple[tuple[int, int], ...] = ()
    """The position of each output that is an input, changed where it lies, and the position of that input."""
    last_readers: tuple[int, ...] = ()
    """For each input, the last step that reads it, or -1."""
    first_writers: tuple[int, ...] = ()
    """For each output, the first step that writes it, or -1."""


@dataclass(frozen=True)
class CallLayout:
    """Where each part of a call block starts."""

    input_extents: int
    output_extents: int
    inputs: int
    outputs: int
    constants: int
    private: int

    @staticmethod
    def of(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], constants: int) -> CallLayout:
        extents = [sum(len(spec.shape) for spec in side) for side in (inputs, outputs)]
        sizes = [HEADER_WORDS, *extents, len(inputs), len(outputs), constants]
        return CallLayout(*np.cumsum(sizes).tolist())


@dataclass(frozen=True)
class Routine:
    """A function of the virtual machine. Its registers start with its closure, then its arguments."""

    name: str
    registers: int
    captured: tuple[int, ...]
    """The registers that take the values of its closure."""
    code: tuple[tuple[Any, ...], ...]
    """Each instruction is a name and its operands. docs/saved-format.md lists them."""


@dataclass(frozen=True)
class StateSlot:
    """An input that takes an output's value from the call before."""

    input: int
    output: int
    """Positions in `State.inputs` and `State.outputs`."""
    result: int
    """The position of its next value among the compiled function's outputs, or -1 if it never changes."""
    axis: int = -1
    """If it is appended to, along which axis."""
    length: int = -1
    """If it lies in a buffer with spare room, the input whose first extent says how much is in use."""
    next_length: str = ""
    """The length after a call, as a formula of the extents of the function's inputs."""


@dataclass(frozen=True)
class State:
    """A model with state, as its user wrote it. The compiled function's inputs start with these."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    results: tuple[int, ...]
    """For each output that is no state, in order, its position among the compiled function's."""
    slots: tuple[StateSlot, ...]

    @property
    def names(self) -> dict[str, str]:
        """The name of each input that is state, with that of the output which gives its next value."""
        return {self.inputs[slot.input].name: self.outputs[slot.output].name for slot in self.slots}


@dataclass(frozen=True)
class Signature:
    """How a caller's values map to tensors."""

    routine: int
    names: tuple[str, ...]
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    params: tuple[Any, ...]
    """For each parameter: a position in `inputs`, a tuple of such descriptions, or else None."""
    seeds: str = ""
    """If the last input is a seed, how calls that leave it out get theirs: `fresh` or `counted`."""
    state: State | None = None

    @property
    def as_written(self) -> Signature:
        """The signature that the user sees. With state, the compiled function has buffers in its place."""
        if not self.state:
            return self
        inputs = self.state.inputs + self.inputs[-1:] * bool(self.seeds)
        return replace(self, inputs=inputs, outputs=self.state.outputs, params=tuple(range(len(inputs))))


@dataclass(frozen=True)
class MachineCode:
    """Object files that call each other, and what a CPU needs in order to run them."""

    triple: str
    features: tuple[str, ...]
    objects: tuple[bytes, ...] = field(metadata={"is_saved": False})
    """The archive keeps each as a member of its own."""
    callbacks: tuple[Callback, ...] = field(default=(), metadata={"is_saved": False})
    """The Python functions that it calls."""


@dataclass(frozen=True)
class DeviceCode:
    """The kernels for a device. The machine code beside them only checks extents and lays out the arena."""

    architecture: int
    """A GPU's compute capability: 90 for sm_90."""
    source: str
    modules: tuple[tuple[str, ...], ...]
    """The functions in each cubin."""
    sizes: tuple[int, ...]
    cubins: bytes
    """The modules' code, one after another."""
    kind: str = "cuda"
    """The name of its device in `devices.DEVICES`."""

    def binaries(self) -> list[tuple[tuple[str, ...], bytes]]:
        """Return the functions of each module, with its code."""
        ends = itertools.accumulate(self.sizes)
        parts = zip(self.modules, self.sizes, ends, strict=True)
        return [(functions, self.cubins[end - size : end]) for functions, size, end in parts]


@dataclass(frozen=True)
class Program:
    """Everything that a model needs in order to run, which is what a saved model holds."""

    entries: tuple[Signature, ...]
    """The functions that can be called from outside. The first is the model."""
    routines: tuple[Routine, ...]
    segments: tuple[Segment, ...]
    constants: tuple[StoredConstant, ...]
    code: MachineCode
    weights: Array
    """The bytes of every constant."""
    device: DeviceCode | None = None
    attachment: bytes = b""
    """JSON that is saved with the program for its owner to read, such as a language model's tokenizer."""
