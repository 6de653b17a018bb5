"""Load lanes that lie near each other as whole vectors and shuffles. A gather takes a load for each."""

from __future__ import annotations

from collections.abc import Sequence

from baton.backends.cpu.codegen.memory import Place, load
from baton.backends.cpu.codegen.text import FunctionText, Value, literal, type_name
from baton.base.dtype import bool_, index

_LANES_PER_LOAD = 2
"""Each load must serve this many lanes, or the shuffles cost more than they save."""


def load_shuffled(
    code: FunctionText,
    origin: Place,
    offsets: Sequence[int],
    readable: range,
    mask: Value | None,
    *,
    unchanging: bool,
) -> Value | None:
    """Load lane i from `offsets[i]` elements after `origin`, or return None if they are too far apart."""
    lanes = len(offsets)
    length = 1 << min(len(readable), lanes).bit_length() - 1
    # The last piece moves back to fit.
    homes = [min(x - (x - readable.start) % length, readable.stop - length) for x in offsets]
    is_shared = mask is not None and len(set(offsets)) < lanes
    if length == 1 or len(set(homes)) * _LANES_PER_LOAD > lanes or is_shared:
        return None
    result = None
    for start in sorted(set(homes)):
        wanted = {lane: offsets[lane] - start for lane in range(lanes) if homes[lane] == start}
        pointer = code.pure(f"getelementptr {type_name(origin.stored)}, ptr {origin.pointer}, i64 {start}")
        place = Place(pointer, origin.dtype, length, literal(1, index))
        piece = load(code, place, mask and _for_elements(code, mask, wanted, length), unchanging=unchanging)
        spread = _shuffle(code, piece, piece, [wanted.get(lane) for lane in range(lanes)])
        merge = [lane + lanes * (lane in wanted) for lane in range(lanes)]
        result = _shuffle(code, result, spread, merge) if result else spread
    return result


def _for_elements(code: FunctionText, mask: Value, wanted: dict[int, int], length: int) -> Value:
    """Return the mask of the elements of a piece that an active lane reads."""
    readers = {element: lane for lane, element in wanted.items()}
    picks = [readers.get(element, mask.lanes) for element in range(length)]
    return _shuffle(code, mask, literal(0, bool_, mask.lanes), picks)


def _shuffle(code: FunctionText, a: Value, b: Value, picks: Sequence[int | None]) -> Value:
    numbers = ", ".join(f"i32 {'poison' if pick is None else pick}" for pick in picks)
    return Value(code.pure(f"shufflevector {a}, {b}, <{len(picks)} x i32> <{numbers}>"), a.dtype, len(picks))
