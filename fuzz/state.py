"""Random models with state, run in a session, against the stateless reference fed back by hand.

The states hold small whole numbers, so they must agree exactly. Only attention and random operators round.
"""

import contextlib
import math
import pickle
import random

import numpy as np

import baton
from baton import graph, ops
from baton.debug.case import Case
from baton.debug.rounding import Oracle
from baton.debug.trials import SURE
from baton.graph import f32, i64, symbol
from baton.graph.inference import infer_types
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import as_dtype
from baton.runtime.model import native_of
from fuzz.operators import RandomProgram
from fuzz.targets import runnable_targets

_ROWS, _WIDTH, _PLACES = 6, 4, 3
_TABLE = (_ROWS, _WIDTH)
_CALLS = 9


class RandomStatefulModel:
    """Each kind of state adds inputs and outputs, and may read what the earlier ones have made."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.x, self.at = graph.Var("x", type=f32[_TABLE]), graph.Var("at", type=i64[_PLACES])
        self.pick, self.flag = graph.Var("pick", type=i64[()]), graph.Var("flag", type=graph.boolean[()])
        self.new = graph.Var("tokens", type=f32[1, 2, symbol("new"), _WIDTH])
        self.params = [self.x, self.at, self.pick, self.flag, self.new]
        self.outputs, self.state, self.fixed = {}, {}, {}
        self.values = [self.x]
        """Tables that later steps may read: old states, new ones, and values in between."""
        self.rounded = {"random"}
        """The outputs that need not be exact."""
        self.axes = {}
        """For each state that grows, the axis."""
        self.has_control, self.may_fail = rng.random() < 0.3, rng.random() < 0.4
        kinds = [self.appended, self.cached, *[self.scattered] * 4, self.swapped, self.passed, self.plain]
        for _ in range(rng.randint(1, 4)):
            rng.choice(kinds)()
        for number in range(rng.randint(0, 2)):
            self.outputs[f"y{number}"] = self.table() if rng.random() < 0.6 else rng.choice(self.values)
        if rng.random() < 0.2:
            self.random_operators(seed)
        outputs = dict(rng.sample([*self.outputs.items()], len(self.outputs)))
        self.module = infer_types(graph.Module.of(rng.sample(self.params, len(self.params)), outputs))

    def declare(self, shape, dtype="float32"):
        self.params.append(x := graph.Var(f"s{len(self.params)}", type=graph.tensor_type(shape, dtype)))
        return x

    def feed(self, old, new):
        self.state[old.name], self.outputs[f"next_{old.name}"] = f"next_{old.name}", new

    def table(self):
        """Return a table of whole numbers from 0 to 4, made from the values so far."""
        rng = self.rng
        a, b = (as_dtype(rng.choice(self.values[-3:] + self.values), self.x.dtype) for _ in range(2))
        ways = [
            lambda: a,
            lambda: ops.add(a, b),
            lambda: ops.maximum(a, ops.negative(b)),
            lambda: ops.cumulative_sum(a, axis=0),
            lambda: ops.matmul(ops.matmul(self.x, ops.transpose(a, axes=(1, 0))), self.x),
            lambda: ops.reshape(ops.transpose(a, axes=(1, 0)), shape=_TABLE),
        ]
        if self.may_fail:
            ways += [lambda: ops.add(a, ops.take(b, self.pick, axis=0))] * 2
        if self.has_control:
            ways += [
                lambda: graph.If(self.flag, a, ops.add(b, 1), type=a.type),
                lambda: ops.add(a, _sum(as_dtype(ops.nonzero(b), a.dtype))),
            ]
        return ops.floor_mod(rng.choice(ways)(), 5)

    def entries(self):
        """Return what a call appends. Its length is that of the input `tokens`."""
        return ops.add(self.new, _part(self.table(), (1, _WIDTH))) if self.rng.random() < 0.7 else self.new

    def summarize(self, x):
        self.values.append(ops.add(self.x, ops.floor_mod(_sum(as_dtype(x, self.x.dtype)), 5)))

    def appended(self):
        rng, order = self.rng, self.rng.choice([(0, 1, 2, 3), (2, 0, 1, 3), (0, 1, 3, 2)])
        dtype, axis = rng.choice(["float32", "float32", "float16", "int32"]), order.index(2)
        length = symbol(rng.choice(["past", f"past{len(self.params)}"]))
        old = self.declare([(1, 2, length, _WIDTH)[i] for i in order], dtype)
        count = 1 if length.name == "past" else rng.randint(1, 2)
        parts = [as_dtype(ops.transpose(self.entries(), axes=order), old.dtype) for _ in range(count)]
        if dtype == "float16" and rng.random() < 0.5:
            joined = ops.concatenate(*(as_dtype(x, self.x.dtype) for x in (old, *parts)), axis=axis)
        else:
            joined = ops.concatenate(old, *parts, axis=axis - rng.choice([0, 4]))
        self.feed(old, as_dtype(joined, old.dtype))
        self.axes[old.name] = axis
        for x in rng.sample([old, joined], rng.randint(0, 2)):
            self.summarize(x)
        if rng.random() < 0.3:
            self.outputs[f"seen_{old.name}"] = rng.choice([old, joined])

    def cached(self):
        past, new = symbol("past"), self.new.shape[2]
        olds = [self.declare([1, 2, past, _WIDTH]) for _ in range(2)]
        k, v = (ops.concatenate(old, self.entries(), axis=2) for old in olds)
        for old, joined in zip(olds, (k, v), strict=True):
            self.feed(old, joined)
            self.axes[old.name] = 2
        # A length beyond the keys must not reach the buffer's spare room.
        ends = past, past + new + self.rng.choice([0, 0, 9, -1])
        start, length = (ops.reshape(extent_as_value(n, self.at.dtype), shape=(1,)) for n in ends)
        window = {"left": self.rng.choice([-1, 3]), "right": self.rng.choice([-1, 0])}
        q, v = ops.transpose(self.new, axes=(0, 2, 1, 3)), self.rng.choice([v, v, k])
        self.rounded.add(name := f"attended_{olds[0].name}")
        self.outputs[name] = ops.attention(q, k, v, start, length, scale=0.1, **window)

    def scattered(self):
        rng = self.rng
        self.values.append(new := (old := self.declare(_TABLE, rng.choice(["float32"] * 3 + ["int32"]))))
        for _ in range(rng.randint(1, 3)):
            new = self.scatter(self.disguised(new) if rng.random() < 0.25 else new)
            self.values += [new] * (rng.random() < 0.6)
        if self.has_control and rng.random() < 0.3:
            new = graph.If(self.flag, new, old, type=old.type)
        self.feed(old, rng.choice([new] * 8 + [old, as_dtype(self.table(), old.dtype)]))
        if rng.random() < 0.15:
            self.feed(self.declare(_TABLE, old.dtype), rng.choice([old, new]))
        if rng.random() < 0.5:
            self.values.remove(old)

    def disguised(self, x):
        """Return `x` by a way that only the passes see through."""
        twice = ops.transpose(ops.transpose(x, axes=(1, 0)), axes=(1, 0))
        return self.rng.choice([twice, ops.multiply(x, 1), ops.cast(x, dtype=x.dtype)])

    def scatter(self, x):
        rng, reduction = self.rng, self.rng.choice(["update", "update", "add", "mul", "min", "max"])
        shape = rng.choice([_TABLE, _TABLE, (_ROWS, 2, 2), (_ROWS * _WIDTH,)])
        at = rng.choice([self.at, self.at, ops.add(self.at, 1), ops.negative(self.at)])
        if rng.random() < 0.15:
            at = ops.add(at, ops.floor_mod(as_dtype(_sum(self.table()), at.dtype), 2))
        sizes = (_PLACES, *shape[1:])
        updates = as_dtype(ops.reshape(self.table(), shape=shape), x.dtype)
        updates = _part(ops.minimum(updates, 1) if reduction == "mul" else updates, sizes)
        if reduction in ("update", "min") and rng.random() < 0.15:
            updates = _part(ops.reshape(x, shape=shape), sizes)
        x = x if shape == _TABLE else ops.reshape(x, shape=shape)
        if rng.random() < 0.5:
            y = ops.scatter_nd(x, ops.reshape(at, shape=(_PLACES, 1)), updates, reduction=reduction)
        else:
            places = ops.broadcast_to(ops.reshape(at, shape=(_PLACES, *[1] * len(shape[1:]))), shape=sizes)
            y = ops.scatter_elements(x, places, updates, axis=0, reduction=reduction)
        if rng.random() < 0.15:
            y = ops.update_slice(y, updates, axis=0, start=rng.randint(0, _ROWS - _PLACES))
        return y if shape == _TABLE else ops.reshape(y, shape=_TABLE)

    def swapped(self):
        self.values += [a := self.declare(_TABLE), b := self.declare(_TABLE)]
        self.feed(a, b)
        self.feed(b, self.rng.choice([a, self.x, self.scatter(a), self.scatter(b)]))

    def passed(self):
        self.values.append(old := self.declare(_TABLE))
        self.feed(old, self.rng.choice([old, self.disguised(old), self.x]))

    def plain(self):
        self.values.append(old := self.declare(_TABLE))
        self.feed(old, self.rng.choice([self.table(), self.table(), graph.constant(np.ones(_TABLE, "f"))]))

    def random_operators(self, seed):
        """Add a program of any operators, one of whose inputs is made of a state."""
        program = RandomProgram(seed, wanted=3)
        given = {}
        for x in program.inputs:
            if not given and x.tensor_type.is_static and x.dtype.is_float:
                places = graph.constant(np.arange(math.prod(x.shape)).reshape(x.shape) % math.prod(_TABLE))
                flat = ops.reshape(self.rng.choice(self.values), shape=(math.prod(_TABLE),))
                given[x] = as_dtype(ops.take(flat, places, axis=0), x.dtype)
        self.fixed = {x.name: value for x, value in program.inputs.items()}
        self.params += program.inputs
        with contextlib.suppress(baton.ShapeError):
            self.outputs["random"] = graph.substitute(program.results[-1], given)

    def inputs(self, data):
        """Return a call's inputs. Now and then an index is out of range."""
        reach = self.rng.choice([_ROWS - 2] * 3 + [_ROWS, _ROWS + 2])
        tokens = self.rng.choice([0, 1, 1, 1, 2, 5, 70])
        return self.fixed | {
            "x": data.integers(0, 5, _TABLE).astype("f"),
            "at": data.integers(-reach, reach, _PLACES),
            "pick": np.array(self.rng.choice([0, 1, -1, 5, _ROWS])),
            "flag": np.array(self.rng.random() < 0.5),
            "tokens": data.integers(0, 3, (1, 2, tokens, _WIDTH)).astype("f"),
        }

    def start(self, data=None):
        """Return the values of a new session's states, or with `data`, random ones."""
        length, values = 0 if data is None else self.rng.choice([0, 3, 64]), {}
        for x in self.params:
            if x.name in self.state:
                shape = [n if isinstance(n, int) else length for n in x.shape]
                values[x.name] = (data.integers(0, 5, shape) if data else np.zeros(shape)).astype(
                    x.dtype.numpy
                )
        return values


def _sum(x):
    return ops.reduce_sum(x, axes=range(x.rank))


def _part(x, sizes):
    return ops.slice_(x, starts=[0] * x.rank, sizes=sizes, steps=[1] * x.rank)


class _Comparison:
    """A session, beside the state that it should have."""

    def __init__(self, written, model, precision, seed):
        self.written, self.session, self.precision = written, model.session(), precision
        self.rng, self.data = written.rng, np.random.default_rng(seed)
        self.names = [spec.name for spec in model.outputs]
        self.expected = written.start()
        self.callers = []
        """Every array that the caller has given or been given, with a copy."""

    def remembered(self, arrays):
        self.callers += [(x, x.copy()) for x in arrays.values()]
        return arrays

    def call(self):
        inputs = self.written.inputs(self.data)
        if self.rng.random() < 0.1:
            inputs |= self.written.start(self.data)
        values = {x.name: (self.expected | self.remembered(inputs))[x.name] for x in self.module.main.params}
        try:
            oracle = Oracle(Case(self.module, values), self.precision, SURE)
        except baton.InputError:
            with contextlib.suppress(baton.InputError):
                self.session.run(inputs)
                raise AssertionError("the reference refuses a call that the session accepts") from None
            return "a failed call"
        actual = self.remembered(self.session.run(inputs))
        results = dict(zip(self.names, oracle.expected, strict=True))
        self.expected = {name: results[output] for name, output in self.written.state.items()}
        assert actual.keys() == results.keys() - {*self.written.state.values()}
        for name in actual.keys() - self.written.rounded:
            np.testing.assert_array_equal(actual[name], results[name], f"the output {name}", strict=True)
        if difference := oracle.difference(list((results | actual).values())):
            raise AssertionError(f"{self.names[difference.output]}: {difference.text}")
        return "a call"

    @property
    def module(self):
        return self.written.module

    def wrong_shape(self):
        with contextlib.suppress(baton.InputError):
            self.session.run(self.written.inputs(self.data) | {"x": np.zeros(3, "f")})
            raise AssertionError("an input of the wrong shape is accepted")
        return "a failed call"

    def truncate(self):
        if not (axes := self.written.axes):
            return self.call()
        length = self.rng.randint(0, min(self.expected[name].shape[axis] for name, axis in axes.items()))
        self.session.truncate(length)
        self.expected |= {name: self.expected[name].take(range(length), axis) for name, axis in axes.items()}
        return "a truncation"

    def reset(self):
        given = self.remembered(self.written.start(self.data)) if self.rng.random() < 0.7 else {}
        self.session.reset(given)
        self.expected = self.written.start() | given
        return "a reset"

    def verify(self):
        # A session that has not yet run leaves out the states that it was not given.
        actual = self.written.start() | self.remembered(self.session.state)
        for name, x in self.expected.items():
            np.testing.assert_array_equal(actual[name], x, f"the state {name}", strict=True)
        for x, copy in self.callers:
            assert x.tobytes() == copy.tobytes(), "an array of the caller's has changed"


def state(seed, script=False):
    written = RandomStatefulModel(seed)
    rng, reached = written.rng, set()
    options = {
        "opt_level": rng.choice([0, 1, 2, 3, 3]),
        "precision": rng.choice([None] * 4 + ["int8", "bf16"]),
    }
    target = rng.choice([*runnable_targets(), "cpu", "cpu"])
    model = baton.compile(written.module, target, threads=2, state=written.state, **options)
    model = pickle.loads(pickle.dumps(model)) if rng.random() < 0.2 else model
    reached |= {"an update in place" for x in native_of(model).program.segments if x.aliases}
    run = _Comparison(written, model, options["precision"], seed)
    for number in range(_CALLS):
        step = rng.choice([*[run.call] * 8, run.truncate, run.truncate, run.reset, run.wrong_shape])
        try:
            reached.add(step())
            run.verify()
        except AssertionError as error:
            error.add_note(f"at step {number}, {step.__name__}, on {target} with {options}\n{written.module}")
            raise
    return [f"outcome had {what}" for what in reached]
