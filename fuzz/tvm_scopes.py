"""Seeded random TVMScript in which a few names are bound again and again, in nested scopes.

Each program is written twice. The second is plain Python in which every binding has a name of its own, so it
has no scopes to get wrong, and is the oracle. Values are small integers, so both are exact.
"""

import random
from dataclasses import dataclass, field

import numpy as np

SIZE = 8
GLOBALS = {"n": 3, "vj": 5}
"""Names from outside the function, which it may shadow too."""

_NAMES = ["a", "i", "vi", "vj", "n", "X", "A"]

_MACRO = """
@T.macro
def mix(X, i, a):
    vi = (a + n) % 89
    for i in range(i % 2, 2):
        X[i] = (X[i] + vi) % 89
"""
_PLAIN_MACRO = f"""
def mix(buffer, start, value):
    for position in range(start % 2, 2):
        buffer[position] = (buffer[position] + (value + {GLOBALS["n"]}) % 89) % 89
"""


def random_scoped_script(seed):
    """The TVMScript of a function `main(A, OUT)`, the same as a Python function, and its two arguments."""
    writer = _Writer(random.Random(seed))
    names = {name: ("number", str(value)) for name, value in GLOBALS.items()}
    top = _Scope(names | {"A": ("buffer", "A"), "OUT": ("buffer", "OUT")}, {"A", "OUT"})
    lines = indented(writer.statements(top, depth=3))
    buffer = f'T.Buffer(({SIZE},), "int32")'
    script = [_MACRO, "@T.prim_func", f"def main(A: {buffer}, OUT: {buffer}):", *(x for x, _ in lines if x)]
    plain = [_PLAIN_MACRO, "def main(A, OUT):", *(x for _, x in lines if x)]
    exec("\n".join(plain), defined := {"np": np})
    arguments = np.random.default_rng(seed).integers(0, 89, (2, SIZE), "int32")
    return "\n".join(script) + "\n", defined["main"], list(arguments)


@dataclass
class _Scope:
    visible: dict[str, tuple[str, str]]
    """For each name, whether it is a number or a buffer, and what the Python calls it."""
    own: set[str] = field(default_factory=set)

    def inner(self):
        return _Scope(dict(self.visible))

    def all(self, kind):
        return [(name, plain) for name, (actual, plain) in self.visible.items() if actual == kind]


def in_both(template, *parts):
    """Fill the template in each language. A part is a pair of texts: TVMScript's, then Python's."""
    return tuple(template.format(*(part[side] for part in parts)) for side in range(2))


def indented(lines):
    return [tuple(text and "    " + text for text in pair) for pair in lines]


class _Writer:
    """A line is a pair of texts too, and is empty in a language that does not need it."""

    def __init__(self, rng):
        self.rng, self.bindings = rng, 0

    def bind(self, scope, kind="number"):
        """TVMScript refuses a name twice in one scope, so a crowded one gets a new name."""
        self.bindings += 1
        name = self.rng.choice([x for x in _NAMES if x not in scope.own] or [f"extra{self.bindings}"])
        scope.own.add(name)
        scope.visible[name] = kind, f"v{self.bindings}"
        return name, f"v{self.bindings}"

    def number(self, scope, depth=1):
        rng = self.rng
        match rng.randrange(5 if depth else 2):
            case 0 | 1 if scope.all("number"):
                return rng.choice(scope.all("number"))
            case 2:
                return self.element(scope, depth - 1)
            case 3 | 4:
                parts = self.number(scope, depth - 1), self.number(scope, 0)
                return in_both(f"({{}} {rng.choice('+*-')} {{}}) % 89", *parts)
        return (str(rng.randrange(9)),) * 2

    def element(self, scope, depth=0):
        return in_both(
            f"{{}}[({{}}) % {SIZE}]", self.rng.choice(scope.all("buffer")), self.number(scope, depth)
        )

    def condition(self, scope):
        return in_both(f"({{}}) % 3 {self.rng.choice(['<', '!='])} 1", self.number(scope))

    def statements(self, scope, depth):
        simple, nested = [self.let, self.allocation, self.store, self.macro], [self.loop, self.block]
        nested += [self.branch, self.block, self.reduction, self.repetition, self.attribute]
        lines = []
        for _ in range(self.rng.randint(1, 3)):
            is_nested = depth and self.rng.random() < 0.6
            lines += (
                self.rng.choice(nested)(scope, depth - 1) if is_nested else self.rng.choice(simple)(scope)
            )
            lines += self.witness(scope)
        return lines

    def witness(self, scope):
        """Fold what two of the names stand for into the output, where a wrong one is not written over."""
        place = f"OUT[{self.rng.randrange(SIZE)}]"
        return [
            in_both(f"{place} = ({place} * 3 + {{}} + {{}}) % 89", self.number(scope, 0), self.element(scope))
        ]

    def store(self, scope):
        return [in_both("{} = {}", self.element(scope), self.number(scope, 2))]

    def macro(self, scope):
        buffer = self.rng.choice(scope.all("buffer"))
        return [in_both("mix({}, {}, {})", buffer, self.number(scope, 0), self.number(scope, 0))]

    def let(self, scope):
        value = self.number(scope, 2)
        return [in_both("{}{} = {}", self.bind(scope), (self.rng.choice(["", ": T.int32"]), ""), value)]

    def allocation(self, scope):
        if self.rng.random() < 0.3:
            base, plain = self.rng.choice(scope.all("buffer"))
            view = f'T.Buffer(({SIZE},), "int32", data={base}.data)'
            return [in_both("{} = {}", self.bind(scope, "buffer"), (view, plain))]
        new = f'T.alloc_buffer(({SIZE},), "int32")', f"np.empty({SIZE}, 'int32')"
        buffer = self.bind(scope, "buffer")
        return [
            in_both("{} = {}", buffer, new),
            in_both(f"for each in range({SIZE}):"),
            in_both(f"    {{}}[each] = each + {self.rng.randrange(9)}", buffer),
        ]

    def loop(self, scope, depth):
        rng, inner, extent = self.rng, scope.inner(), self.rng.randint(1, 3)
        stop = in_both("({}) % 3 + 1", self.number(scope))
        sequence = rng.choice(
            [
                in_both("range({})", stop),
                (f"T.serial(1, {extent + 1})", f"range(1, {extent + 1})"),
                (f"T.unroll({extent})", f"range({extent})"),
                (f"T.grid({extent}, 2)", f"np.ndindex({extent}, 2)"),
            ]
        )
        names = (
            in_both("{}, {}", self.bind(inner), self.bind(inner))
            if "grid" in sequence[0]
            else self.bind(inner)
        )
        return [in_both("for {} in {}:", names, sequence), *indented(self.statements(inner, depth))]

    def branch(self, scope, depth):
        lines = [in_both("if {}:", self.condition(scope)), *indented(self.statements(scope.inner(), depth))]
        if self.rng.random() < 0.5:
            lines += [in_both("else:"), *indented(self.statements(scope.inner(), depth))]
        return lines

    def repetition(self, scope, depth):
        self.bindings += 1
        turns = f"turns{self.bindings}"
        return [
            (f'{turns} = T.alloc_buffer((1,), "int32")', f"{turns} = [0]"),
            in_both(f"{turns}[0] = 0"),
            in_both(f"while {turns}[0] < 2:"),
            *indented([*self.statements(scope.inner(), depth), in_both(f"{turns}[0] = {turns}[0] + 1")]),
        ]

    def attribute(self, scope, depth):
        body = self.statements(scope.inner(), depth)
        return [('with T.attr(0, "pragma_unroll_explicit", 1):', "if True:"), *indented(body)]

    def block(self, scope, depth):
        inner, lines, test = scope.inner(), [], ("", "True")
        if self.rng.random() < 0.3:
            test = self.condition(scope)
            lines.append((f"T.where({test[0]})", ""))
        for _ in range(self.rng.randint(1, 2)):
            value = in_both(f"({{}}) % {SIZE}", self.number(inner, 0))
            lines.append(
                in_both("{} = {}", self.bind(inner), (f"T.axis.spatial({SIZE}, {value[0]})", value[1]))
            )
        header = f'with T.block("b{self.bindings}"):', f"if {test[1]}:"
        return [header, *indented([*lines, *self.statements(inner, depth)])]

    def reduction(self, scope, depth):
        target, loops = self.rng.choice(scope.all("buffer"))[0], scope.inner()
        loops.own.add(target)
        i, k = self.bind(loops), self.bind(loops)
        inner = loops.inner()
        inner.own.add(target)
        vi, vk = self.bind(inner), self.bind(inner)
        total = in_both("{}[{}]", (target, scope.visible[target][1]), vi)
        start = inner.inner()
        start.own.update([target, vi[0]])
        first = [*self.let(start), in_both("{} = {}", total, self.number(start, 0))]
        body = [
            in_both("{}, {} = {}", vi, vk, (f'T.axis.remap("SR", [{i[0]}, {k[0]}])', f"{i[1]}, {k[1]}")),
            ("with T.init():", f"if {vk[1]} == 0:"),
            *indented(first),
            in_both("{0} = ({0} + {1}) % 89", total, self.number(inner, depth=1)),
        ]
        return [
            in_both("for {}, {} in {}:", i, k, ("T.grid(3, 2)", "np.ndindex(3, 2)")),
            *indented([(f'with T.block("b{self.bindings}"):', "if True:"), *indented(body)]),
        ]
