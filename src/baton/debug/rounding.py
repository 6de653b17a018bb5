"""Tell a wrong answer from rounding.

Outputs agree if they are within the error that their operators allow. Beyond that, the reference is run again
with each operator that rounds made to err by its tolerance, in a random direction and then in the opposite
one. How far that moves an element is how far rounding could, through any depth, any cancellation and any step
such as argmax or floor.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton import ops
from baton.base.accuracy import (
    TOLERANCE,
    Accuracy,
    allowed_error,
    as_float64,
    distance,
    magnitudes,
    smallest_normal,
)
from baton.base.dtype import Array, dtype_of
from baton.base.errors import BatonError, InputError
from baton.base.span import Span
from baton.compiler.results import leaves
from baton.debug.case import Case
from baton.graph import Attrs, Call, Fusion, Module, Operator, Var, walk
from baton.graph.accuracy import accuracy_of, accuracy_of_call
from baton.graph.interpreter import Interpreter
from baton.graph.reference import Evaluator, Value, apply_operator, type_of_value
from baton.graph.types import Type, tensors_in
from baton.ops.weight_format import GROUP

_MARGIN = 4
"""A few random runs do not find the farthest that an element can move."""

_PATIENCE = 4
"""An element crosses a step or does not, and no margin helps. An output with steps gets more runs instead."""

_NARROWED = {
    None: 0.0,
    "autocast": 0.0,
    "bf16": TOLERANCE["bfloat16"],
    "fp16": TOLERANCE["float16"],
    "tf32": TOLERANCE["float16"],
    "int8": TOLERANCE["float16"],  # That of a KV cache. Activations are rounded by blocks instead.
}
_EXTREMES = {ops.reduce_max, ops.reduce_min, ops.max_pool, ops.roi_pool}
_BASIC = {ops.add, ops.subtract, ops.multiply, ops.divide}
_PRODUCTS = {ops.matmul, ops.conv, ops.packed_dense, ops.attention}
_BY_BYTES = {ops.matmul, ops.packed_dense}


@dataclass(frozen=True)
class Difference:
    output: int
    text: str


class Oracle:
    def __init__(
        self, case: Case, precision: str | None, pairs: int, apply: Evaluator = apply_operator
    ) -> None:
        """It makes up to `pairs` pairs of disturbed runs, in which products are as narrow as `precision`."""
        self.expected = case.outputs(apply)
        self._case, self._precision, self._apply = case, precision, apply
        self._pairs, self._pairs_made = pairs, 0
        self._allowed = list(map(allowed_error, self.expected, _accuracies(case, len(self.expected))))
        self._reach: list[Array | float] = [0.0] * len(self.expected)

    def is_close(self, actual: Sequence[Array]) -> bool:
        """Within the tolerance of one operator."""
        return _first_difference(actual, self.expected, self._allowed, [0.0] * len(actual)) is None

    def difference(self, actual: Sequence[Array]) -> Difference | None:
        """The first that rounding does not explain."""
        while found := _first_difference(actual, self.expected, self._allowed, self._reach):
            has_steps = found.output < len(self._reach) and np.isinf(self._reach[found.output]).any()
            if self._pairs_made >= self._pairs * (_PATIENCE if has_steps else 1):
                break
            for direction in (1, -1):
                with contextlib.suppress(InputError):
                    disturbed = _Disturbed(self._pairs_made, direction, self._precision, self._apply)
                    self.allow(self._case.outputs(disturbed))
            self._pairs_made += 1
        return found

    def allow(self, moved: Sequence[Array]) -> None:
        """Outputs that rounding is known to lead to."""
        self._reach = list(map(_widened, self._reach, moved, self.expected)) or self._reach


def largest_error(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """In any finite float, as a fraction of its output's largest magnitude."""
    errors = [0.0]
    for a, e in zip(actual, expected, strict=False):
        if _is_float(e) and a.shape == e.shape and (scale := _largest(e)):
            errors.append(_largest(distance(a, e)) / scale)
    return max(errors)


def may_round(op: Operator, values: Sequence[Value], attrs: Attrs, result: Value) -> bool:
    inner = _rounding_in(op, values, attrs)
    # Models compute extents and positions in floats, and those are exact.
    is_whole = inner <= _BASIC and _is_float(result) and np.array_equal(result, np.rint(result))
    return bool(inner) and not is_whole


def may_give_either_zero(op: Operator, types: tuple[Type, ...], attrs: Attrs) -> bool:
    """Return whether a call takes the greatest or least of many floats, among which +0 and -0 tie."""
    return not _EXTREMES.isdisjoint(_giving_floats(op, types, attrs))


def is_rounding(actual: Array, expected: Array, accuracy: Accuracy) -> Array:
    """Return where two results of one operator differ, but by no more than its accuracy allows."""
    error = distance(actual, expected)
    return np.asarray((error > 0) & (error <= allowed_error(expected, _in_a_program(accuracy))))


def accuracy_on(op: Operator, values: Sequence[Value], attrs: Attrs) -> Accuracy:
    """Return what `op` promises on these operands."""
    return accuracy_of_call(op, tuple(map(type_of_value, values)), attrs)


def _accuracies(case: Case, count: int) -> list[Accuracy]:
    """Return the accuracy of each of a program's `count` outputs."""
    if not case.is_dataflow:
        return [Accuracy.COMPOUND] * count
    return [_in_a_program(accuracy_of(output)) for output in leaves(case.module.main.body)]


def _in_a_program(accuracy: Accuracy) -> Accuracy:
    """The terms of a sum in a program were rounded by the operators before it, or by `precision`."""
    return accuracy if accuracy <= Accuracy.RELATIVE else Accuracy.COMPOUND


def _first_difference(
    actual: Sequence[Array],
    expected: Sequence[Array],
    allowed: Sequence[Array],
    reach: Sequence[Array | float],
) -> Difference | None:
    if len(actual) != len(expected):
        return Difference(0, f"there are {len(actual)} outputs instead of {len(expected)}")
    for number, (a, e, bound, slack) in enumerate(zip(actual, expected, allowed, reach, strict=False)):
        if a.dtype != e.dtype or (a.shape != e.shape and not (isinstance(slack, float) and slack)):
            found, wanted = (f"{x.dtype}{list(x.shape)}" for x in (a, e))
            return Difference(number, f"output {number} is {found} instead of {wanted}")
        if a.shape != e.shape:
            continue
        error = distance(a, e)
        if (wrong := error > bound + _MARGIN * slack).any():
            at = np.unravel_index(np.argmax(np.where(wrong, error, -1)), e.shape)
            where = f"output {number} differs in {np.count_nonzero(wrong)} of {e.size} elements"
            return Difference(number, f"{where}: {list(map(int, at))} is {a[at]!s} instead of {e[at]!s}")
    return None


def _widened(reach: Array | float, moved: Array, expected: Array) -> Array | float:
    """A plain infinity says that even the shape depends on rounding."""
    if moved.shape != expected.shape or (isinstance(reach, float) and reach):
        return float("inf")
    return np.asarray(np.maximum(reach, distance(moved, expected)))


class _Disturbed:
    """An `Evaluator` under which every operator errs as much as it may."""

    def __init__(self, seed: int, direction: int, precision: str | None, apply: Evaluator) -> None:
        self._random, self._direction = np.random.default_rng(seed), direction
        self._precision, self._apply, self._is_coarse = precision, apply, seed % 4 == 2

    def __call__(self, op: Operator, values: Sequence[Value], attrs: Attrs, span: Span | None) -> Value:
        if op.on_containers:
            return self._apply(op, values, attrs, span)
        values = list(map(self._with_other_nans, values))
        if may_give_either_zero(op, tuple(map(type_of_value, values)), attrs):
            values = list(map(self._with_one_zero, values))
        if not (inner := _rounding_in(op, values, attrs)):
            return self._apply(op, values, attrs, span)
        least = 0.0 if inner.isdisjoint(_PRODUCTS) else _NARROWED[self._precision]
        kinds = {each.fusion for each in inner}
        if attrs.get("activations") == "int8" or (self._precision == "int8" and inner & _BY_BYTES):
            values[0] = self._as_bytes(values[0])
        if Fusion.OPAQUE in kinds or (op.is_composite and Fusion.CONTRACTION in kinds) or op is ops.attention:
            # Any operand may hold terms, as an imaginary part does, or make weights, as coordinates do.
            values = [self._moved(x, least) for x in values]
        elif values and (kinds != {Fusion.ELEMENTWISE} or op.is_composite):
            # Only an error in the terms shows how much a sum cancels.
            values = [self._moved(values[0], least), *values[1:]]
        result = self._apply(op, values, attrs, span)
        if op.is_composite and values and _is_integer(result) and _is_integer(values[0]):
            return self._rounded_inside(op, values, attrs, result)
        if not may_round(op, values, attrs, result):
            return result
        usual = None if inner <= _BASIC else _usual_size(result, accuracy_on(op, values, attrs))
        moved: Value = self._moved(result, least, usual)
        return moved

    def _with_other_nans(self, x: Any) -> Any:
        """The sign and the payload of a NaN are not defined, and a bitcast would show them."""
        if not _is_float(x) or not (is_nan := np.isnan(as_float64(x))).any():
            return x
        bits = np.dtype(f"u{x.itemsize}")
        noise = self._random.integers(0, 1 << 8 * x.itemsize, x.shape, bits)
        quiet = np.abs(np.array(np.nan, x.dtype)).view(bits)
        return np.where(is_nan, noise | quiet, x.view(bits)).view(x.dtype)

    def _as_bytes(self, x: Any) -> Any:
        """Rounding to a byte moves an activation by up to half a step, which the range of its block sets."""
        if not _is_float(x) or not x.size or not x.ndim:
            return x
        with np.errstate(all="ignore"):
            padded = np.pad(as_float64(x), [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % GROUP)])
            ranges = np.ptp(padded.reshape(*x.shape[:-1], -1, GROUP), axis=-1).repeat(GROUP, axis=-1)
            noise = self._direction * self._random.uniform(-0.5, 0.5, x.shape)
            return (as_float64(x) + noise * ranges[..., : x.shape[-1]] / 254).astype(x.dtype)

    def _with_one_zero(self, x: Any) -> Any:
        """Which of +0 and -0 is the largest of many depends on their order."""
        if not _is_float(x) or len(np.unique(np.signbit(x[x == 0]))) < 2:
            return x
        return np.where(x == 0, np.array(self._direction * 0.0, x.dtype), x)

    def _rounded_inside(self, op: Operator, values: Sequence[Value], attrs: Attrs, result: Any) -> Array:
        """Integers that are worked on as floats, as in a resize, may land on either side of a tie."""
        params = [Var("operand", type=type_of_value(x)) for x in values]
        expansion, given = op.expand(params, attrs, None), dict[Any, Any](zip(params, values, strict=True))
        plain, moved = (
            Interpreter(Module({}), apply).evaluate(expansion, given) for apply in (self._apply, self)
        )
        if not plain.shape == moved.shape == result.shape:
            return np.asarray(moved)
        # Where the expansion is not in doubt, the reference stands, or a wrong expansion would be excused.
        return np.asarray(np.where(moved == plain, result, np.where(moved == result, plain, moved)))

    def _moved(self, x: Any, least: float, usual: float | None = None) -> Any:
        """Even a small element errs as much as one of the `usual` size, if that is given."""
        if isinstance(x, tuple):
            return tuple([self._moved(part, least, usual) for part in x])
        if not _is_float(x) or not x.size:
            return x
        with np.errstate(all="ignore"):
            wide, tolerance = (
                x.astype(dtype_of(x.dtype).accumulator.numpy),
                max(TOLERANCE[x.dtype.name], least),
            )
            error = tolerance * np.nan_to_num(np.abs(wide), posinf=0)
            if usual is not None:
                error = error + tolerance * usual + smallest_normal(x)
            moved = self._coarsened(wide, error) if self._is_coarse else self._scattered(wide, error)
            return np.where(error == 0, wide, moved).astype(x.dtype)

    def _scattered(self, x: Array, error: Array) -> Array:
        noise = self._direction * (2 * self._random.random(x.shape, np.float32) - 1)
        # A whole number is a step of its own, as in `0 * inf` or `(-2) ** 3`, and chance never lands on one.
        whole = np.rint(x) + 0
        return np.where((np.abs(x - whole) < error) & (noise > 0.5), whole, x + error * noise)

    def _coarsened(self, x: Array, error: Array) -> Array:
        """Rounding may also make close values equal, which `unique` or a difference would show."""
        grid = np.exp2(np.floor(np.log2(error)) + (self._direction > 0))
        return np.asarray(np.rint(x / grid) * grid)


def _usual_size(x: Any, accuracy: Accuracy) -> float:
    """Return the magnitude that even the smallest elements of a result err in proportion to."""
    if accuracy <= Accuracy.MIXED:
        return 1.0 if accuracy is Accuracy.MIXED else 0.0
    if isinstance(x, tuple):
        # The parts share one, as a real part is no more exact than its imaginary part.
        return max((_usual_size(part, accuracy) for part in x), default=0.0)
    return float((magnitudes(x) / x.size).sum()) if _is_float(x) else 0.0


def _rounding_in(op: Operator, values: Sequence[Value], attrs: Attrs) -> set[Operator]:
    """The primitives of a call that may round."""
    primitives = _giving_floats(op, tuple(map(type_of_value, values)), attrs)
    return {each for each in primitives if each.accuracy is not Accuracy.EXACT}


@functools.lru_cache(maxsize=4096)
def _giving_floats(op: Operator, types: tuple[Type, ...], attrs: Attrs) -> frozenset[Operator]:
    """The primitives of a call that do."""
    try:
        if not op.is_composite:
            gives_floats = any(t.dtype.is_float for t in tensors_in(op.typing(types, attrs).result))
            return frozenset([op] if gives_floats else [])
        expansion = op.expand([Var("operand", type=t) for t in types], attrs, None)
    except BatonError:
        return frozenset([op])
    calls = [n for n in walk(expansion) if isinstance(n, Call)]
    return frozenset().union(
        *(_giving_floats(n.op, tuple([x.type for x in n.args if x.type]), n.attrs) for n in calls)
    )


def _is_float(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.name in TOLERANCE


def _is_integer(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind in "iu"


def _largest(x: Array) -> float:
    return float(magnitudes(x).max(initial=0))
