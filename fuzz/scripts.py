"""Seeded random kernel scripts, as source. Plain Python is their oracle.

Integers are int64 and kept small, so that Python's and NumPy's agree. Floats are multiples of a quarter,
also small, so that every result is exact in any precision.
"""

import linecache
import random

import numpy as np

from baton import script

ROWS, COLUMNS = 3, 5

_HELPERS = """
@kernel
def clamp(value, low, high):
    if value < low:
        value = low
    elif value > high:
        value = high
    return value

@kernel
def bump(row, at):
    row[at] = (row[at] + 1) % 50
    return row[at]
"""


def random_script(seed):
    """A script, its source and its arguments. It gives a tensor of integers and one of floats."""
    source = _HELPERS + "\n".join(_Writer(random.Random(seed)).function()) + "\n"
    file = f"random_script_{seed}.py"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), names := {**vars(script), "__name__": "random_script"})
    data = np.random.default_rng(seed)
    x = data.integers(-9, 10, (ROWS, COLUMNS))
    w = (data.integers(-9, 10, COLUMNS) / 4).astype("float32")
    return names["main"], source, (x, w, data.integers(-9, 10, 3).tolist())


class _Scope:
    """The names that are certain to be defined."""

    def __init__(self, outer=None):
        self.integers, self.floats, self.counters, self.known, self.rows = (
            [list(names) for names in vars(outer).values()] if outer else [[], [], [], [], ["y"]]
        )


class _Writer:
    def __init__(self, rng):
        self.rng, self.count = rng, 0

    def function(self):
        outputs = ["y = output((x.shape[1],), 'int64')", "z = output(w.shape, w.dtype)"]
        body = [*outputs, *self.block(_Scope(), 3, self.rng.randint(3, 6)), "return y, z"]
        return ["@kernel", "def main(x, w, items):", *_indented(body)]

    def fresh(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def block(self, scope, depth, length=None):
        """Each ends by folding its variables into the outputs, so that a wrong one shows."""
        lines = [
            line for _ in range(length or self.rng.randint(1, 3)) for line in self.statement(scope, depth)
        ]
        at = self.position(scope, COLUMNS, 0)
        total = " + ".join([*scope.integers[-3:], *scope.counters[-1:], f"{scope.rows[-1]}[{at}]"])
        lines.append(f"y[{at}] = (y[{at}] * 3 + {total}) % 101")
        return [*lines, *(f"z[{at}] += {name}" for name in scope.floats[-1:])]

    def statement(self, scope, depth):
        rng = self.rng
        simple = [self.assign, self.assign, self.assign_float, self.store, self.swap, self.allocate]
        nested = [self.branch, self.branch, self.loop, self.loop, self.repeat, self.unrolled, self.carry]
        return (
            rng.choice(nested)(scope, depth - 1)
            if depth and rng.random() < 0.55
            else rng.choice(simple)(scope)
        )

    def assign(self, scope):
        value = f"({self.integer(scope, 2)}) % 37 - 9" if self.rng.random() < 0.7 else self.integer(scope, 0)
        if scope.integers and self.rng.random() < 0.6:
            return [f"{self.rng.choice(scope.integers)} {self.rng.choice(['=', '=', '^='])} {value}"]
        scope.integers.append(name := self.fresh("v"))
        return [f"{name} = {value}"]

    def assign_float(self, scope):
        terms = [
            *scope.floats,
            "0.5",
            f"w[{self.position(scope, COLUMNS, 1)}]",
            f"{self.integer(scope, 0)} / 4",
        ]
        a, b = self.rng.choices(terms, k=2)
        value = self.rng.choice([a, f"max({a}, {b})", f"clamp({a} - {b}, -8.0, 8.0)"])
        if not scope.floats or self.rng.random() < 0.4:
            scope.floats.append(self.fresh("f"))
            return [f"{scope.floats[-1]} = {value}"]
        return [f"{self.rng.choice(scope.floats)} = {value}"]

    def element(self, scope):
        return f"{self.rng.choice(scope.rows)}[{self.position(scope, COLUMNS, 1)}]"

    def store(self, scope):
        if self.rng.random() < 0.25:
            call = f"bump({self.rng.choice(scope.rows)}, {self.position(scope, COLUMNS, 1)})"
            value = self.rng.choice([call, f"{call} if {self.condition(scope, 1)} else 7"])
            scope.integers.append(name := self.fresh("v"))
            return [f"{name} = {value}"]
        return [f"{self.element(scope)} {self.rng.choice(['=', '+=', '-='])} ({self.integer(scope, 2)}) % 23"]

    def swap(self, scope):
        a, b = (self.rng.choice([*scope.integers, f"y[{self.rng.randrange(COLUMNS)}]"]) for _ in range(2))
        return [f"{a}, {b} = {b}, {a}"]

    def allocate(self, scope):
        scope.rows.append(name := self.fresh("row"))
        fill = [f"for k in range({COLUMNS}):", f"    {name}[k] = x[0, k] + k"]
        return [f"{name} = allocate(({COLUMNS},), 'int64')", *(fill if self.rng.random() < 0.5 else [])]

    def branch(self, scope, depth):
        heads = [f"if {self.condition(scope, 2)}:", f"elif {self.condition(scope, 1)}:", "else:"]
        heads = self.rng.choice([heads, heads[:1], heads[:2], heads[::2]])
        shared = self.fresh("v") if heads[-1] == "else:" else None
        row = self.fresh("row") if shared and self.rng.random() < 0.3 else None
        lines = []
        for head in heads:
            inner = _Scope(scope)
            lines += [head, *_indented(self.block(inner, depth))]
            lines += [f"    {shared} = {self.integer(inner, 1)} % 19"] if shared else []
            lines += (
                [f"    {row} = allocate(({COLUMNS},), 'int64')", f"    {row}[1] += {len(lines)}"]
                if row
                else []
            )
        scope.integers += [shared] if shared else []
        scope.rows += [row] if row else []
        return lines

    def loop(self, scope, depth):
        inner, name = _Scope(scope), self.fresh("i")
        low, high = (self.position(scope, 4, 1) for _ in range(2))
        bounds = ["x.shape[0]", "len(w)", high, f"{low}, {high} + 2", f"{high}, -1, -1", f"{low}, 6, 2"]
        head = self.rng.choice([*(f"range({each})" for each in bounds), "unroll(2)"])
        inner.counters.append(name)
        return [f"for {name} in {head}:", *_indented(self.block(inner, depth))]

    def carry(self, scope, depth):
        """A name that only the first iteration is sure to assign."""
        inner, name, kept = _Scope(scope), self.fresh("i"), self.fresh("v")
        inner.counters.append(name)
        first = [
            f"if {name} == 0 or {self.condition(inner, 1)}:",
            f"    {kept} = {self.integer(inner, 1)} % 19",
        ]
        inner.integers.append(kept)
        return [f"for {name} in range(3):", *_indented([*first, *self.block(inner, depth)])]

    def repeat(self, scope, depth):
        inner, name = _Scope(scope), self.fresh("n")
        inner.counters.append(name)
        test = self.rng.choice([f"{name} < 3", f"clamp({name}, 0, 9) < 2"])
        test = self.rng.choice([test, f"{test} and ({self.condition(inner, 1)})"])
        return [f"{name} = 0", f"while {test}:", *_indented([*self.block(inner, depth), f"{name} += 1"])]

    def unrolled(self, scope, depth):
        inner, name = _Scope(scope), self.fresh("k")
        inner.known.append(name)
        return [f"for {name} in const_range(1, 4):", *_indented(self.block(inner, min(depth, 1)))]

    def position(self, scope, extent, depth):
        return f"({self.integer(scope, depth)}) % {extent}"

    def integer(self, scope, depth):
        rng = self.rng
        if not depth:
            picked = [f"(items[{k}] if {k} < len(items) else items[{k} - 3])" for k in scope.known]
            return rng.choice(
                [*scope.integers, *scope.counters * 2, *scope.known, *picked, str(rng.randint(-4, 9))]
            )
        a, b = self.integer(scope, depth - 1), self.integer(scope, rng.randrange(depth))
        match rng.randrange(8):
            case 0 | 1:
                return f"x[({a}) % {ROWS}, {rng.choice([f'({b}) % {COLUMNS}', '-1'])}]"
            case 2:
                return f"{rng.choice(scope.rows)}[({a}) % {COLUMNS}]"
            case 3:
                return rng.choice([f"min({a}, {b})", f"max({a}, {b})", f"abs({a})", f"items[({a}) % 3]"])
            case 4:
                return f"({a} {rng.choice(['//', '%'])} {rng.choice([2, 3, -3])})"
            case 5:
                return f"({a} if {self.condition(scope, depth - 1)} else {b})"
        return f"({a} {rng.choice('+-*+-&|')} {b})"

    def condition(self, scope, depth):
        rng = self.rng
        a, b = self.integer(scope, min(depth, 1)), self.integer(scope, 0)
        match rng.randrange(6 if depth else 3):
            case 0:
                return f"0 <= {b} < {COLUMNS} and x[0, {b}] > {a}"
            case 3 | 4:
                parts = self.condition(scope, depth - 1), self.condition(scope, depth - 1)
                return f"({parts[0]}) {rng.choice(['and', 'or', 'and not'])} ({parts[1]})"
        return f"{a} {rng.choice(['<', '<=', '>', '>=', '==', '!='])} {b}"


def _indented(lines):
    return ["    " + line for line in lines]
