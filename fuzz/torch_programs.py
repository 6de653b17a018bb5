"""Random PyTorch functions of views, writes and graph breaks, through `torch.compile` against eager PyTorch.

Each is called several times, with other sizes, numbers and weights. A call must leave the same values,
strides, offsets and aliasing in its inputs, its results and its module. So must the gradients.
"""

import contextlib
import logging
import random
import re
import textwrap
import warnings

import torch

import baton
from conformance.eager import assert_same_memory

# In these, {a} and {b} are tensors, {d} is an axis of {a}, and {n} is a number that may change between calls.
_VIEWS = """
    {a}[{n}:]; {a}[:{n}]; {a}[..., {n}:{n} + 2]; {a}[{n}]; {a}[..., -{n}]; {a}[::2]; {a}[..., 1::2]
    {a}[None]; {a}.t(); {a}.transpose(0, {d}); {a}.movedim({d}, -1); {a}.expand(2, *{a}.shape)
    {a}[:1].expand_as({a}); {a}.view(-1); {a}.reshape(-1, {a}.shape[0]); {a}.flatten(); {a}.unsqueeze({d})
    {a}.squeeze(); {a}.detach(); {a}.chunk(2, {d})[-1]; {a}.split(2, {d})[0]; {a}.unbind({d})[1]
    {a}.narrow({d}, {n}, 1); {a}.diagonal(); {a}.unfold({d}, 2, 1); {a}.as_strided((2, 2), (1, 2))
    {a}.as_strided((2,), (2,), {n}); {a}.contiguous(); {a}.float(); {a}.view_as({a})
    torch.view_as_real(torch.complex({a}, {a} + 1).conj().resolve_conj())[..., 1]
"""
_ARITHMETIC = """
    {a} + {b}; {a} * {b}; {a} - {n}; {a} * scale; -{a}; {a}.abs(); {a}.relu(); {a}.clone(); {a}.double()
    torch.where({a} > 0, {a}, {b}); torch.cat([{a}, {b}], {d}); torch.stack([{a}, {a}], {d}); {a}.flip({d})
    {a}.sum({d}); {a}.amax({d}, keepdim=True); {a}.cumsum({d}); {a} @ {b}.mT; {a}.roll({n}, {d}); {a}.tril()
    torch.zeros_like({a}); {a}.new_ones({n} + 1, 3); {a}[index]; {a}.index_select({d}, index); {a} // 0.75
    {a}.repeat(2, 1); torch.nn.functional.pad({a}, ({n}, 1)); {a}.sort({d}).values; {a}[{a} > 0]
    module({a}); {a} * module.weight[0, 0]; {a} + module.state[{n}]; ({a}.long() // ({n} - 1)).float()
    torch.nn.functional.one_hot(index, {n} + 2).float(); {a}.clone(memory_format=torch.contiguous_format)
"""
_WRITES = """
    {a}.add_(1); {a}.mul_(scale); {a}.zero_(); {a}.fill_({n}); {a}.copy_({b} + 1); {a}.add_(-{b})
    {a}.neg_(); {a}[{n}] = 7; {a}[..., {n}:] = -{b}[..., :1]; {a}[{a} > 0] = -1
    {a}.masked_fill_({a} < 0, 2); {a}.clamp_(-1, {n}); torch.add(-{a}, 1, out={a}); {a} += {n}; {a}.t_()
    {a}.unsqueeze_(0); module.state.add_(1); {a}[index] = 3; {a}.index_add_(0, index, -{a}[:2])
    module.state[{n}] = {a}.sum(); {a}.broadcast_to({n} - 1, *{a}.shape).add_(1)
    {a}.contiguous().view(-1)[{n}:{n} + 2].add_({a}.contiguous().view(-1)[:2])
"""
_BREAKS = "torch._dynamo.graph_break(); n = int({a}.sum().item()) % 3"
_PARAMETERS = "module, x, y, index, n, scale"
_LAYOUTS = {
    "dense": lambda new, rows: new(rows, 4),
    "transposed": lambda new, rows: new(4, rows).t(),
    "with gaps": lambda new, rows: new(rows, 8)[:, ::2],
    "further on": lambda new, rows: new(2 * rows, 4)[rows:],
    "of three axes": lambda new, rows: new(rows, 4, 3).permute(2, 0, 1),
}
_CALLS = 4
_LARGEST = 2000


def _forms(text):
    return [form.strip() for line in text.strip().splitlines() for form in line.split(";")]


class Program:
    def __init__(self, seed):
        self._seed, rng = seed, random.Random(seed)
        self.layouts = rng.choices([*_LAYOUTS], k=2)
        self.shares_inputs, self.has_gradients = rng.random() < 0.15, rng.random() < 0.25
        self.dynamic = rng.choice([None, None, True])
        self.lines = []
        self._repeats = {"expand", "expand_as", "unfold", "as_strided"}
        """The views that may have two elements in one place, and the variables that come from them."""
        names, length = ["x", "y"], rng.randint(3, 14)
        for _ in range(20 * length):
            if len(self.lines) < length and (line := self._draw(rng, names)) and self._admits(line):
                self.lines.append(line)
                names += [line.split()[0]] * (line.startswith(f"v{len(names)} = "))
        results = rng.sample(names, min(len(names), rng.randint(1, 4)))
        # PyTorch drops a subscript that nothing uses before any backend sees it, and its bad index with it.
        risky = re.findall(r"^(\w+) = \w+\[index\]", "\n".join(self.lines), re.MULTILINE)
        self.lines.append(f"return {', '.join([*results, *(f'{name}.sum()' for name in risky)])},")

    def _draw(self, rng, names):
        def filled(forms):
            form = rng.choice(_forms(forms))
            a, b = rng.choice(names[-3:] if rng.random() < 0.6 else names), rng.choice(names)
            number = rng.choice(["n", "n", "1", "2"])
            return form.format(a=a, b=b, d=rng.choice([0, 1, -1]), n=number)

        def write():
            # What a write means depends on the order of the elements if two of them are in one place.
            line = filled(_WRITES)
            return line if self._repeats.isdisjoint(re.findall(r"\w+", line)) else "pass"

        kind = rng.choices(["view", "arithmetic", "write", "break", "branch"], [7, 6, 5, 1, 1])[0]
        if kind == "branch":
            return f"if {rng.choice(names)}.sum() > 0:\n    {write()}\nelse:\n    {write()}"
        if kind in ("write", "break"):
            return write() if kind == "write" else filled(_BREAKS)
        name, value = f"v{len(names)}", filled(_VIEWS if kind == "view" else _ARITHMETIC)
        self._repeats.discard(name)
        if kind == "view" and not self._repeats.isdisjoint(re.findall(r"\w+", value)):
            self._repeats.add(name)
        return f"{name} = {value}"

    def _admits(self, line):
        """Whether the first call runs, with modest tensors. A later one may be refused."""
        try:
            values = self.function([*self.lines, line, "return locals()"])(*self.arguments(0, Layer())[0])
        except (RuntimeError, IndexError, ValueError):
            return False
        return all(x.numel() <= _LARGEST for x in values.values() if isinstance(x, torch.Tensor))

    def source(self, lines=None):
        body = textwrap.indent("\n".join(lines or self.lines), "    ")
        return f"def function({_PARAMETERS}):\n{body}\n"

    def function(self, lines=None):
        exec(self.source(lines), namespace := {"torch": torch, "__name__": __name__})
        return namespace["function"]

    def arguments(self, call, module):
        """Return the arguments of one call, and the leaf that a gradient would reach."""
        rng = random.Random(f"{self._seed} {call}")
        generator = torch.Generator().manual_seed(rng.getrandbits(32))

        def new(*shape):
            # Sums and products of a few quarters are exact, so a branch on one goes the same way in both.
            return torch.randint(-8, 9, shape, generator=generator) / 4

        rows = rng.choice([4, 4, 4, 3, 6, 1]) if call else 4
        x, y = (_LAYOUTS[layout](new, rows) for layout in self.layouts)
        leaf = torch.ones((), requires_grad=self.has_gradients)
        x = x.mul_(leaf)
        index = torch.tensor([rng.choice([0, 1, 2, 2, 2, -1, 9] if call else [0, 2]) for _ in range(2)])
        n, scale = rng.choice([0, 1, 2, 3, 5]) if call else 2, rng.choice([0.5, 0.5, -2.0])
        return [module, x, x[1:] if self.shares_inputs else y, index, n, scale], leaf

    def __str__(self):
        settings = {name: value for name, value in vars(self).items() if name != "lines" and name[0] != "_"}
        return f"{self.source()}# {settings}"


class Layer(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.weight = torch.nn.Parameter(torch.arange(16.0).view(4, 4) % 3 - 1, requires_grad=False)
        self.bias = torch.nn.Parameter(torch.arange(4.0), requires_grad=False)
        self.register_buffer("state", torch.zeros(6))


def _call(function, program, call, module):
    """Return every tensor that the caller can see afterwards, and the leaf."""
    arguments, leaf = program.arguments(call, module)
    results = function(*arguments)
    return [*arguments[1:3], module.weight, module.state, *results], leaf


def _gradient(tensor, leaf):
    (found,) = torch.autograd.grad(tensor.sum(), leaf, allow_unused=True, retain_graph=True)
    return torch.zeros(()) if found is None else found


def _compare(program, **settings):
    torch.compiler.reset()
    fast, plain = torch.compile(program.function(), dynamic=program.dynamic, **settings), program.function()
    ours, theirs = Layer(), Layer()
    for call in range(_CALLS):
        for module in (ours, theirs):
            module.weight.data[call] += 1
        try:
            expected, their_leaf = _call(plain, program, call, theirs)
        except (RuntimeError, IndexError, ValueError) as refusal:
            with contextlib.suppress(RuntimeError, IndexError, ValueError), _passing_on_faults():
                _call(fast, program, call, ours)
                raise AssertionError(
                    f"call {call} has an answer, but eager PyTorch refuses: {refusal}"
                ) from None
            ours, theirs = Layer(), Layer()  # The two may have stopped after different writes.
            continue
        actual, our_leaf = _call(fast, program, call, ours)
        # Autograd forbids any other use of a piece of a split whose base has since been written to.
        values = [[x.detach() for x in tensors] for tensors in (actual, expected)]
        torch.testing.assert_close(*values, msg=lambda text, call=call: f"call {call}: {text}")
        assert_same_memory(actual, expected)
        for a, e in zip(actual, expected, strict=True):
            assert a.requires_grad == e.requires_grad, f"call {call}: one requires a gradient, the other not"
            if e.requires_grad and _has_gradient(e, their_leaf):
                torch.testing.assert_close(_gradient(a, our_leaf), _gradient(e, their_leaf))


def _has_gradient(tensor, leaf):
    """Eager PyTorch has none if a tensor that it saved has since been written to."""
    with contextlib.suppress(RuntimeError):
        _gradient(tensor, leaf)
        return True
    return False


@contextlib.contextmanager
def _passing_on_faults():
    try:
        yield
    except baton.InternalError as error:
        raise AssertionError(str(error)) from error


def _kind_of(error):
    """PyTorch wraps what a backend raises."""
    return type(getattr(error, "inner_exception", error))


def compare_with_eager(seed):
    """Give what excused the program, if it did not match: a refusal by name, or a fault of PyTorch's own."""
    program = Program(seed)
    level = random.Random(seed).choice([0, 2, 3, 3])
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always", baton.BatonWarning)
            _compare(program, backend="baton", options={"opt_level": level, "threads": 2})
    except baton.UnsupportedError:
        return ["outcome refused by name"]
    except Exception as error:
        # Both run the captured graph on PyTorch's own kernels, "aot_eager" after making it functional. Baton
        # chooses to take that step, so a wrong answer from it is Baton's too.
        for excuse in ["eager"] if isinstance(error, AssertionError) else ["aot_eager", "eager"]:
            try:
                _compare(program, backend=excuse)
            except Exception as theirs:
                if _kind_of(theirs) is _kind_of(error):
                    return [f"outcome fails with the backend {excuse!r} too"]
        error.add_note(str(program))
        raise
    finally:
        logging.disable(logging.NOTSET)
    is_partial = any("PyTorch runs" in str(x.message) for x in warned)
    return ["outcome the same as eager PyTorch" + ", which ran a part" * is_partial]
