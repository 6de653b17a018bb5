"""Seeded programs of 5 to 50 operators. Calls come from the operators' own samples, so all are reached."""

import contextlib
import math
import random

import numpy as np

import baton
import baton.frontends.relax.ops
import baton.frontends.relay.ops
from baton import graph, ops
from baton.base.dtype import ELEMENT_TYPES, dtype_of
from baton.base.node import post_order
from baton.base.numerics import convert
from baton.debug.case import tensors_among
from baton.graph.reference import apply_operator
from baton.graph.samples import draw, type_of_operand
from baton.graph.types import symbols_in
from baton.ops.edge_values import edges
from fuzz.graphs import DTYPES
from fuzz.motifs import Motifs

FEWEST, MOST = 5, 50
SAMPLED = {
    op: samples
    for _, op in sorted(graph.OPERATORS.items())
    if op.definition.__module__.startswith("baton.")
    # Programs here are of tensors, and only a back end's own passes call its operators.
    and not op.name.startswith(("container.", "cpu.", "cuda."))
    and (samples := [x for x in op.samples if x.rejection is None])
}
_CORE = [op for op in SAMPLED if op.name.startswith("core.")]
_REFUSALS = baton.ShapeError, baton.InputError, baton.UnsupportedError
_LARGEST = 40_000
_LARGEST_MAGNITUDE = 1e6
"""A reference may compute in float64, and so not overflow where compiled code may."""


class RandomProgram(Motifs):
    """Each value is computed as it is added, and a step that the reference refuses is dropped."""

    def __init__(self, seed, wanted=None):
        self.rng, self.data = random.Random(seed), np.random.default_rng(seed)
        self.dtype, self.has_edges = dtype_of(self.rng.choice(DTYPES)), self.rng.random() < 0.25
        self.sizes, self.inputs, self.known, self.results = {}, {}, {}, []
        self.values = [self.input(self.rng.choice([self.image_shape, self.any_shape])())]
        self.values += [] if self.keeps(self.values[0]) else [self.input([3, 17])]
        steps = [
            self.elementwise,
            self.combine,
            self.scale,
            self.concatenate,
            self.slice,
            self.pad,
            self.take,
        ]
        steps += [
            self.reduce,
            self.transpose,
            self.reshape,
            self.normalize,
            self.pool,
            self.conv,
            self.matmul,
        ] * 2
        motifs = [self.attention, self.separable, self.flattened_linear, self.padded_window, self.siblings]
        motifs += [self.foldable, self.transposes, self.scaled, *[self.identity] * 4, *[self.blocked] * 3]
        motifs += [self.wide_pool, self.regrouped, self.counted, self.users_own]
        motifs += [self.quantized, *[self.wide_linear] * (self.rng.random() < 0.2)]
        wanted = round(FEWEST * (MOST / FEWEST) ** self.rng.random()) if wanted is None else wanted
        share = self.rng.choice([1, 2, 12])
        self.attempt(lambda x: self.sampled(x, [*SAMPLED][seed % len(SAMPLED)]))
        while len(self.calls()) < wanted:
            self.attempt(self.rng.choice(self.rng.choice([steps, motifs, motifs, *[[self.sampled]] * share])))
        read = {x for call in self.calls() for x in call.args}
        outputs = [y for y in self.results if y not in read or self.rng.random() < 0.1]
        used = set(graph.walk(*outputs))
        self.inputs = {x: value for x, value in self.inputs.items() if x in used or symbols_in(x.type)}
        self.values = [x for x in self.values if x in used]
        self.module = graph.Module.of(self.inputs, outputs)

    def calls(self, *more):
        return [n for n in graph.walk(*self.results, *more) if isinstance(n, graph.Call)]

    def keeps(self, y):
        return math.prod(max(self.size(n), 1) for n in y.shape) <= _LARGEST

    def attempt(self, step):
        fitting = [x for x in self.values if self.keeps(x)]
        x = fitting[-1] if self.rng.random() < 0.7 else self.rng.choice(fitting)
        self.dtype, values = x.dtype, list(self.values)
        try:
            y = step(x)
            made = [(part, self.value_of(part)) for part in _tensors(y)] if y else []
        except _REFUSALS:
            made = []
        if not made or len(self.calls(y)) > MOST:
            self.values = values
            return
        self.values = [x for x in self.values if x in values or _is_usable(x, self.value_of(x))]
        self.results += [part for part, _ in made]
        self.values += [part for part, value in made if _is_usable(part, value)]

    def value_of(self, root):
        for n in post_order([root], lambda n: () if n in self.known else n.operands):
            if n not in self.known:
                self.known[n] = self.computed(n, [self.known[x] for x in n.operands])
        return self.known[root]

    def computed(self, n, operands):
        match n:
            case graph.Call(op, _, attrs):
                if any(t.is_static and t.bytes > 64 * _LARGEST for t in graph.types.tensors_in(n.type)):
                    raise baton.ShapeError("too large to be quick")
                if not {extent for x in self.inputs for extent in x.shape}.issuperset(attrs.symbols):
                    raise baton.ShapeError("no input gives this symbol its value")
                return apply_operator(op, operands, attrs.with_extents(self.sizes))
            case graph.GetItem(_, position):
                return operands[0][position]
            case graph.Tuple():
                return tuple(operands)
        return n.value if isinstance(n, graph.Constant) else self.inputs[n]

    def array(self, shape, spread=1.0):
        values = self.data.normal(0, spread if self.dtype.is_float else 4, list(map(self.size, shape)))
        values = convert(np.asarray(values > 0 if self.dtype.kind == "bool" else values), self.dtype)
        if self.has_edges and values.size and self.rng.random() < 0.5:
            places = self.data.integers(0, values.size, min(values.size // 8 + 1, 6))
            values.reshape(-1)[places] = self.data.choice(edges(self.dtype)[:10], len(places))
        return np.asarray(values)

    def sampled(self, x, op=None):
        op = op or self.rng.choice(self.rng.choice([_CORE, [*SAMPLED]]))
        sample = self.rng.choice(SAMPLED[op])
        types = [type_of_operand(part) for part in _flat(sample.operands)]
        for symbol in symbols_in(*types):
            self.sizes.setdefault(symbol, self.rng.choice([5, 7, 9]))
        ways = [self.as_sampled]
        if types and (op.fusion is graph.Fusion.ELEMENTWISE or sample.operands[0] is types[0]):
            ways = (
                [self.on_value] * (self.rng.random() < 0.7)
                + [self.retyped] * (self.rng.random() < 0.4)
                + ways
            )
        for way in ways:
            with contextlib.suppress(*_REFUSALS):
                self.value_of(call := op(*way(x, op, sample.operands, types), **sample.attrs))
                return call
        return None

    def as_sampled(self, x, op, operands, types):
        return _mapped(operands, lambda operand: self.drawn(x, operand))

    def retyped(self, x, op, operands, types):
        old, new = types[0].dtype, self.rng.choice(ELEMENT_TYPES)
        return _mapped(operands, lambda operand: self.drawn(x, _retyped(operand, old, new)))

    def on_value(self, x, op, operands, types):
        """With `x` in place of the first operand, and tensors like it in place of those like that."""
        self.dtype = x.dtype

        def other(operand):
            t = type_of_operand(operand)
            if operand is types[0] or (op.fusion is graph.Fusion.ELEMENTWISE and t.dtype is types[0].dtype):
                alike = [y for y in self.values if y.type is x.type] or [x]
                return self.rng.choice(alike) if self.rng.random() < 0.5 else self.operand(x.shape)
            return self.drawn(x, _retyped(operand, types[0].dtype, x.dtype))

        return [x, *_mapped(operands[1:], other)]

    def drawn(self, x, operand):
        t = type_of_operand(operand)
        if operand is t and t.is_static and math.prod(t.shape) and self.rng.random() < 0.5:
            source = self.fitted(x, t.shape)
            source = source if source.dtype is t.dtype else ops.cast(source, dtype=t.dtype)
            if _is_moderate(source, self.value_of(source)):
                return source
        value = np.array(draw(operand, self.sizes, self.data), order="C")
        if t.is_static and self.rng.random() < 0.25:
            return graph.constant(value)
        self.inputs[var := graph.Var(f"x{len(self.inputs)}", type=t)] = value
        return var


def _flat(operands):
    return [x for operand in operands for x in (operand if isinstance(operand, tuple) else [operand])]


def _mapped(operands, change):
    return [graph.Tuple(tuple(map(change, x))) if isinstance(x, tuple) else change(x) for x in operands]


def _retyped(operand, old, new):
    is_changed = isinstance(operand, graph.TensorType) and operand.dtype is old
    return graph.TensorType(operand.shape, new) if is_changed else operand


def _tensors(y):
    return (
        [x for part in graph.items(y) for x in _tensors(part)] if isinstance(y.type, graph.TupleType) else [y]
    )


def _is_usable(x, value):
    """As an operand of later steps. A tensor that is mostly NaN would hide their faults."""
    if graph.ANY in symbols_in(x.type):
        return False
    size = _magnitudes(value)
    return _is_moderate(x, value) and 2 * np.isfinite(size).sum() >= size.size


def _is_moderate(x, value):
    size = _magnitudes(value)
    return not x.dtype.is_float or size[np.isfinite(size)].max(initial=0) < _LARGEST_MAGNITUDE


def _magnitudes(value):
    with np.errstate(invalid="ignore"):
        (size,) = (np.abs(part.astype("float64")) for part in tensors_among(value))
    return size
