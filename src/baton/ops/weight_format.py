"""How a matrix of weights is packed: codes of a few bits each, and the terms that turn them into floats.

A weight is `(code - zero) * scale + offset`. Each row is cut into groups of 32 weights, and a group of codes
of `bits` bits takes as many 32-bit words. The bits lie in planes of 8, 4, 2 or 1, the lowest in the widest
plane, so that one shift and one mask of each plane give a quad: four neighbouring codes, one in each byte.
That is what a dot-product instruction takes. In a plane `w` bits wide, quad `j` is in word `j % w`, from bit
`j // w * w` of each byte.

Rows lie side by side in panels, so that a vector or a warp reads one word of each at once. The words have the
shape [panels, groups, bits, width], and each term [panels, blocks, width]. Files have panels of one row.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton import scalar
from baton.base.dtype import Array, DType, dtype_of, float32, int32, uint16, uint32
from baton.scalar import Expr, Extent
from baton.tensor import Tensor, require, require_one_of, require_shape

GROUP = 32
QUADS = GROUP // 4
EACH_BYTE = 0x01010101

ROLES = ("zero", "scale", "offset")
_FLOAT_BITS = {"float16": 16, "bfloat16": 16, "float32": 32}


@dataclass(frozen=True)
class Format:
    """These fields are the attributes of each operator that reads packed weights."""

    rows: int
    columns: int
    bits: int
    terms: tuple[tuple[str, int], ...] = ()
    """For each operand after the words: its role, and how many weights of a row share one of its elements.

    The zeros are added to `zero`, the scales are multiplied together, and so are the offsets.
    """
    zero: int = 0
    encoding: str = "integer"
    """Or the name of a float type. Then the words are just those floats, in order, and there are no terms."""

    @property
    def groups(self) -> int:
        return -(-self.columns // GROUP)

    @property
    def floats(self) -> DType | None:
        return None if self.encoding == "integer" else dtype_of(self.encoding)

    def has(self, role: str) -> bool:
        return any(each == role for each, _ in self.terms)

    def check(self, words: Tensor, terms: Sequence[Tensor]) -> None:
        """Refuse operands that do not hold a matrix in this format."""
        require_one_of("encoding", self.encoding, ("integer", *_FLOAT_BITS))
        if self.floats:
            is_plain = self.bits == _FLOAT_BITS[self.encoding] and not (self.terms or self.zero)
            require(is_plain, f"{self.encoding} has {_FLOAT_BITS[self.encoding]} bits, no zero and no terms")
        else:
            require(1 <= self.bits <= 8, f"a code has 1 to 8 bits, not {self.bits}")
            require(0 <= self.zero < 256, f"the zero must be from 0 to 255, not {self.zero}")
        require(min(self.rows, self.columns) > 0, "a packed matrix cannot be empty")
        require(len(terms) == len(self.terms), f"the format has {len(self.terms)} terms, not {len(terms)}")
        is_words = words.dtype is uint32 and words.rank == 4 and isinstance(words.shape[3], int)
        require(is_words and words.shape[3] != 0, f"the words must be uint32 of rank 4, not {words}")
        width = int(words.shape[3])
        panels = -(-self.rows // width)
        require_shape(words, (panels, self.groups, self.bits, width), "the words")
        for x, (role, block) in zip(terms, self.terms, strict=True):
            require_one_of("the role of a term", role, ROLES)
            require(block > 0, f"a block has at least one weight, not {block}")
            require_shape(x, (panels, -(-self.columns // block), width), f"the {role}s")

    def planes(self) -> Iterator[tuple[int, int]]:
        """Yield the width of each plane, and its first bit, which is also the number of its first word."""
        first = 0
        for width in (8, 4, 2, 1):
            if self.bits & width:
                yield width, first
                first += width

    # As scalar expressions. `word(i)` reads one group's i-th word.

    def quad(self, word: Callable[[Extent], Expr], number: Extent) -> Expr:
        """Return four codes of a group, from the `4 * number`-th on, in the bytes of a uint32."""
        parts = []
        for width, first in self.planes():
            part = word(first + number % width) >> _as_word(number // width * width)
            parts.append((part & EACH_BYTE * ((1 << width) - 1)) << first)
        return functools.reduce(operator.or_, parts)

    def stored_float(self, word: Callable[[Extent], Expr], position: Extent) -> Expr:
        assert self.floats
        if self.bits == 32:
            return scalar.bitcast(word(position), float32)
        half = word(position // 2) >> _as_word(position % 2 * 16)
        return scalar.bitcast(half.cast(uint16), self.floats).cast(float32)

    def term(self, role: str, read: Callable[[int, Extent], Expr], column: Extent) -> Expr | None:
        """Join the terms of one role at a column. `read(i, block)` gives an element of the i-th term."""
        found = [read(i, column // n).cast(float32) for i, (x, n) in enumerate(self.terms) if x == role]
        return functools.reduce(operator.add if role == "zero" else operator.mul, found) if found else None

    def weight(self, steps: Expr, read: Callable[[int, Extent], Expr], column: Extent) -> Expr:
        """Return the weight whose code is `steps` above `self.zero`."""
        for role, join in zip(ROLES, (operator.sub, operator.mul, operator.add), strict=True):
            if (term := self.term(role, read, column)) is not None:
                steps = join(steps, term)
        return steps

    def element(self, words: Tensor, terms: Sequence[Tensor], row: Expr, column: Expr) -> Expr:
        panel, lane = row // words.shape[3], row % words.shape[3]

        def word(i: Extent) -> Expr:
            return words[panel, column // GROUP, i, lane]

        if self.floats:
            return self.stored_float(word, column % GROUP)
        code = (self.quad(word, column % GROUP // 4) >> _as_word(column % 4 * 8)) & 255
        steps = (code.cast(int32) - self.zero).cast(float32)
        return self.weight(steps, lambda i, block: terms[i][panel, block, lane], column)

    # In NumPy.

    def words_of(self, codes: Array) -> Array:
        """Pack a matrix of codes, as bytes, or of this format's floats, into panels of one row."""
        if spare := -self.columns % GROUP:
            codes = np.pad(codes, [(0, 0), (0, spare)])
        words = np.ascontiguousarray(codes).view(np.uint32)
        if self.bits < 8:
            quads, words = words.reshape(-1, QUADS), np.zeros((words.size // QUADS, self.bits), np.uint32)
            for width, first in self.planes():
                for j in range(QUADS):
                    part = (quads[:, j] >> first) & EACH_BYTE * ((1 << width) - 1)
                    words[:, first + j % width] |= part << j // width * width
        return words.reshape(len(codes), self.groups, self.bits, 1)

    def codes_of(self, words: Array) -> Array:
        """Undo `words_of`, for panels of any width."""
        words = quads = _by_rows(words).reshape(-1, self.bits)
        if self.bits < 8:
            quads = np.zeros((len(words), QUADS), np.uint32)
            for width, first in self.planes():
                for j in range(QUADS):
                    part = words[:, first + j % width] >> j // width * width
                    quads[:, j] |= (part & EACH_BYTE * ((1 << width) - 1)) << first
        codes = np.ascontiguousarray(quads).view(self.floats.numpy if self.floats else np.uint8)
        return codes.reshape(-1, self.groups * GROUP)[: self.rows, : self.columns]

    def matrix(self, words: Array, terms: Sequence[Array]) -> Array:
        """Return the weights as float32."""
        weights = self.codes_of(words).astype(np.float32) - np.float32(self.zero)
        for role, join in zip(ROLES, (np.subtract, np.multiply, np.add), strict=True):
            found = [
                _by_rows(x).astype(np.float32)[: self.rows, np.arange(self.columns) // block]
                for x, (each, block) in zip(terms, self.terms, strict=True)
                if each == role
            ]
            if found:
                weights = join(weights, functools.reduce(np.add if role == "zero" else np.multiply, found))
        return weights


def format_of(attrs: Any) -> Format:
    """Read the format from a call's attributes, among which there may be others."""
    return Format(**{name: attrs[name] for name in Format.__dataclass_fields__})


def _as_word(number: Extent) -> Expr:
    return scalar.cast(number, uint32)


def _by_rows(panels: Array) -> Array:
    return np.moveaxis(panels, -1, 1).reshape(-1, *panels.shape[1:-1])
