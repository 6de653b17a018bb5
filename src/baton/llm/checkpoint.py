"""A model as its files hold it. A tensor is read only when the compiled program is put together."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from baton.base.dtype import Array, DType, bfloat16, dtype_of, float16, float32, uint32
from baton.base.errors import FormatError, UnsupportedError
from baton.graph import Constant, TensorType, constant
from baton.graph.deferred import SMALLEST_DEFERRED, DeferredConstant
from baton.llm.architecture import Architecture
from baton.llm.ggml_types import BLOCK_TYPES, Term
from baton.llm.text import Text
from baton.ops.packed_weights import PackedMatrix
from baton.ops.weight_format import Format

FLOAT_TYPES = {"F32": float32, "F16": float16, "BF16": bfloat16}

_WEIGHTS_AT_A_TIME = 1 << 20


@dataclass(frozen=True)
class StoredTensor:
    name: str
    """The name that the file has for it, for messages."""
    shape: tuple[int, ...]
    type: str
    read: Callable[[int, int], Array]
    """It gives the rows from one to before another: as floats, or as records of a `BlockType`."""

    def rows(self, first: int, end: int) -> StoredTensor:
        count = max(min(end, self.shape[0]) - first, 0)
        return replace(
            self, shape=(count, *self.shape[1:]), read=lambda i, j: self.read(first + i, first + j)
        )

    def floats(self) -> Array:
        self.require_type(FLOAT_TYPES)
        return self.read(0, self.shape[0]).astype(np.float32)

    def require_type(self, known: Mapping[str, object]) -> None:
        if self.type not in known:
            problem = f"the tensor {self.name} has the type {self.type}, which baton.llm does not read"
            raise UnsupportedError(problem, hint=f"it reads {', '.join(known)}")

    def packed(self) -> PackedMatrix:
        self.require_type(FLOAT_TYPES | BLOCK_TYPES)
        rows, columns = self.shape
        if dtype := FLOAT_TYPES.get(self.type):
            how = Format(rows, columns, 8 * dtype.size, encoding=dtype.name)
            return PackedMatrix(how, (self._converted(uint32, (how.groups, how.bits), how.words_of),))
        kind = BLOCK_TYPES[self.type]
        how = Format(rows, columns, kind.bits, tuple((x.role, x.block) for x in kind.terms), kind.zero)

        def words_of(blocks: Array) -> Array:
            return how.words_of(kind.codes(blocks.ravel()).reshape(len(blocks), columns))

        def values_of(term: Term) -> Constant:
            dtype = dtype_of(term.read(np.zeros(1, kind.record)).dtype)
            return self._converted(dtype, (columns // term.block,), lambda blocks: term.read(blocks.ravel()))

        words = self._converted(uint32, (how.groups, how.bits), words_of)
        return PackedMatrix(how, (words, *map(values_of, kind.terms)))

    def _converted(self, dtype: DType, row: tuple[int, ...], convert: Callable[[Array], Array]) -> Constant:
        """Return a constant in panels of one row. Converting a few rows at a time keeps them in the cache."""
        rows, columns = self.shape
        shape, step = (rows, *row, 1), max(_WEIGHTS_AT_A_TIME // columns, 1)

        def produce(destination: Array | None) -> Array:
            result = np.empty(shape, dtype.numpy) if destination is None else destination
            for first in range(0, rows, step):
                part = convert(self.read(first, min(first + step, rows)))
                result[first : first + step] = part.reshape(-1, *shape[1:])
            return result

        type = TensorType(shape, dtype)
        return (
            constant(produce(None))
            if int(type.bytes) < SMALLEST_DEFERRED
            else DeferredConstant(type, produce)
        )


@dataclass(frozen=True)
class Checkpoint:
    place: str
    architecture: Architecture
    text: Text
    tensors: Mapping[str, StoredTensor]
    """By GGUF's names, such as `blk.0.attn_q.weight`, but with the rows in transformers' order."""


class Weights:
    """Hands out a checkpoint's tensors, each once it is seen to have the shape that the settings give it."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._place, self._unused = checkpoint.place, dict(checkpoint.tensors)

    def has(self, name: str) -> bool:
        return name in self._unused

    def take(self, name: str, *shape: int) -> StoredTensor:
        if not (tensor := self._unused.pop(name, None)):
            raise FormatError(f"{self._place} has no tensor for {name}")
        if tensor.shape != shape:
            problem = f"the tensor {tensor.name} of {self._place} has the shape {list(tensor.shape)}"
            raise FormatError(f"{problem}, but the model's settings give it {list(shape)}")
        return tensor

    def split(self, name: str, columns: int, parts: Mapping[str, int]) -> None:
        """Hand out the rows of one matrix under several names."""
        whole, first = self.take(name, sum(parts.values()), columns), 0
        for part, rows in parts.items():
            self._unused[part], first = whole.rows(first, first + rows), first + rows

    def require_all_used(self) -> None:
        """A tensor that is left over belongs to some computation that the decoder lacks."""
        for tensor in self._unused.values():
            raise UnsupportedError(
                f"{self._place} has the tensor {tensor.name}, which baton.llm has no use for"
            )
