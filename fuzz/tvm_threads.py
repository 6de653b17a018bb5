"""Seeded random TVMScript whose threads exchange values through shared memory.

The oracle is the same program in NumPy, with an element for each thread and a mask of those that are active.
So all threads finish a statement before any begins the next, as if there were a barrier after each.
"""

import random

import numpy as np

from fuzz.tvm_scopes import in_both, indented

_BLOCKS, _COLUMNS = 2, 4


def random_threaded_script(seed):
    """The TVMScript of a function `main(A, OUT)`, the same as a Python function, and its two arguments."""
    rng = random.Random(seed)
    rows = rng.choice([1, 2])
    threads = rows * _COLUMNS
    levels = [
        'for b in T.thread_binding(2, "blockIdx.x"):',
        f'for x in T.thread_binding({_COLUMNS}, "threadIdx.x"):',
    ]
    levels += [f'for y in T.thread_binding({rows}, "threadIdx.y"):'] * (rows > 1)
    rng.shuffle(levels)
    # A buffer may be allocated at any depth, since its scope alone says who has it in common.
    buffers = [("S", threads, "shared"), ("U", threads, "shared"), ("L", 2, "local")]
    homes = [(rng.randint(0, len(levels)), *buffer) for buffer in buffers]
    array = f'T.Buffer(({_BLOCKS}, {threads}), "int32")'
    script = ["@T.prim_func", f"def main(A: {array}, OUT: {array}):"]
    for depth, line in enumerate([*levels, f"t = y * {_COLUMNS} + x" if rows > 1 else "t = x"]):
        own = [
            f'{x} = T.alloc_buffer({n}, "int32", scope="{scope}")' for at, x, n, scope in homes if at == depth
        ]
        script += ["    " * (depth + 1) + text for text in [*own, line]]

    writer = _Writer(rng, threads)
    first = [("S", "t", "A[b, t]"), ("U", "t", "t"), ("L", "0", "b"), ("L", "1", "t + 1")]
    lines = [writer.assignment(*store, "True") for store in first] + writer.statements(["t"], "True", depth=2)
    script += ["    " * (len(levels) + 1) + text for text, _ in lines if text]
    plain = [
        "def main(A, OUT):",
        f"    t = np.arange({threads})",
        "    S, U, L = t * 0, t * 0, np.stack([t, t])",
        f"    for b in range({_BLOCKS}):",
        *("        " + text for _, text in lines if text),
    ]
    exec("\n".join(plain), defined := {"np": np})
    arguments = np.random.default_rng(seed).integers(0, 89, (2, _BLOCKS, threads), "int32")
    return "\n".join(script) + "\n", defined["main"], list(arguments)


class _Writer:
    """An expression reads the same in both languages. `mask` is NumPy's for the threads that are active."""

    def __init__(self, rng, threads):
        self.rng, self.threads, self.names = rng, threads, 0

    def fresh(self):
        self.names += 1
        return f"v{self.names}"

    def value(self, numbers, shared="SU"):
        rng = self.rng
        position = rng.choice(
            [f"{self.threads - 1} - t", "0", f"({rng.choice(numbers)} + 1) % {self.threads}"]
        )
        parts = [f"{rng.choice(shared)}[{position}]", f"L[{rng.randrange(2)}]", rng.choice(numbers), "b"]
        return f"({' + '.join(rng.sample(parts, rng.randint(1, 3)))}) % 89"

    def assignment(self, buffer, position, value, mask):
        place = f"{buffer}[{position}]"
        return f"{place} = {value}", f"{place} = np.where({mask}, {value}, {place})"

    def statements(self, numbers, mask, depth):
        rng, lines, numbers = self.rng, [], list(numbers)
        for _ in range(rng.randint(2, 4)):
            match rng.randrange(9 if depth else 5):
                case 0 | 1:  # One statement must not race with itself, so it reads only the other buffer.
                    target, other = rng.sample("SU", 2)
                    position = f"(t + {rng.randrange(3)}) % {self.threads}"
                    value = f"({target}[{position}] + {self.value(numbers, other)}) % 89"
                    lines.append(self.assignment(target, position, value, mask))
                case 2:
                    lines.append(self.assignment("L", rng.randrange(2), self.value(numbers), mask))
                case 3:
                    lines.append(in_both(f"{(name := self.fresh())} = {self.value(numbers)}"))
                    numbers.append(name)
                case 4:
                    lines.append(('T.tvm_storage_sync("shared")', ""))
                case kind:
                    write = [self.branch, self.loop, self.repetition, self.cooperation][kind - 5]
                    lines += write(numbers, mask, depth - 1)
        value = f"(OUT[b, t] * 3 + {self.value(numbers)}) % 89"
        return [*lines, self.assignment("OUT", "b, t", value, mask)]

    def branch(self, numbers, mask, depth):
        test, taken = f"{self.value(numbers)} % 3 < 2", self.fresh()
        lines = [("", f"{taken} = np.full({self.threads}, {test})"), (f"if {test}:", "if True:")]
        lines += indented(self.statements(numbers, f"{mask} & {taken}", depth))
        if self.rng.random() < 0.5:
            lines += [("else:", "if True:"), *indented(self.statements(numbers, f"{mask} & ~{taken}", depth))]
        return lines

    def loop(self, numbers, mask, depth):
        extent, counter, stop = (
            self.rng.choice(["2", f"{self.value(numbers)} % 3"]),
            self.fresh(),
            self.fresh(),
        )
        return [
            ("", f"{stop} = {extent}"),
            (f"for {counter} in range({extent}):", f"for {counter} in range(2):"),
            *indented(self.statements([*numbers, counter], f"{mask} & ({counter} < {stop})", depth)),
        ]

    def repetition(self, numbers, mask, depth):
        left = self.fresh()
        return [
            (
                f'{left} = T.alloc_buffer(1, "int32", scope="local")',
                f"{left} = np.zeros((1, {self.threads}), int)",
            ),
            self.assignment(left, 0, f"{self.value(numbers)} % 3", mask),
            (f"while {left}[0] > 0:", f"while ({left}[0] > 0).any():"),
            *indented(
                [*self.statements(numbers, f"({left}[0] > 0)", depth), in_both(f"{left}[0] = {left}[0] - 1")]
            ),
        ]

    def cooperation(self, numbers, mask, depth):
        """A second loop with the tag of one round it is the same threads."""
        again = self.fresh()
        header = (
            f'for {again} in T.thread_binding({_COLUMNS}, "threadIdx.x"):',
            f"for {again} in [t % {_COLUMNS}]:",
        )
        return [header, *indented(self.statements([*numbers, again], mask, depth))]
