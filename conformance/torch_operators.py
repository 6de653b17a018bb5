"""Run samples from PyTorch's own database of operators through `torch.export` and `baton.compile`.

It fails if Baton gives a wrong answer or breaks. An operator that Baton refuses is listed, and is no failure.
The checks of layouts and of gradients go through `torch.compile` instead.
"""

import argparse
import contextlib
import functools
import io
import itertools
import logging
import math
import re
import sys
import textwrap
import warnings
from collections import Counter

import torch
from torch._dynamo.utils import counters
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import baton
from baton.frontends.torch.aliasing import results_of
from baton.frontends.torch.complex_values import as_reals
from baton.frontends.torch.tensors import shared_tensor
from conformance.eager import assert_same_memory, layout_of, with_axes_reversed_in_memory

# Their answers are random, are whatever was in memory, or are the memory beyond the operand.
_NO_ONE_ANSWER = re.compile(
    r"rand|dropout|bernoulli|normal$|normal\.|uniform|exponential|geometric|cauchy|multinomial|rrelu"
    r"|fractional|empty|resize_|partial_views|multi_head_attention|_unsafe"
)
# Where PyTorch's own kernels put a NaN or an infinity is an accident of theirs, and differs between devices.
_QUIRKS = re.compile(
    r"fft|stft"  # It depends on the factors of the length.
    r"|(var|std)_mean|(batch|group|instance|layer)_norm|_batch_norm"  # A running mean turns infinity to NaN.
    r"|^(byte|char|short|int|long)$|grid_sampl"  # C++ leaves the cast to an integer undefined.
    r"|conv|margin_loss|attention|softmax_backward"  # Some kernels skip a term that has a factor of 0.
    r"|bucketize|searchsorted"  # The table is no longer sorted.
)
_MOST_CANDIDATES = 200
_NARROW = {dtype: torch.finfo(dtype).eps for dtype in (torch.float16, torch.bfloat16)}
_HARD_FLOATS = (math.nan, math.inf, -math.inf, 0.0, -3.0, 300.0)
_HARD_INTEGERS = (0, -1, -100, 100)
_assert_close = functools.partial(torch.testing.assert_close, rtol=1e-4, atol=1e-4, equal_nan=True)


class Calls(torch.nn.Module):
    """Several calls of one operator, as one program whose inputs are all their tensors."""

    def __init__(self, operator, samples) -> None:
        super().__init__()
        self.operator, self.name = operator.op, operator.full_name
        self.leaves, self.spec = tree_flatten([(x.input, x.args, x.kwargs) for x in samples])
        tensors = [x for x in self.leaves if isinstance(x, torch.Tensor)]
        self.inputs = tuple([x.detach().clone() for x in tensors])
        self.is_trained = [x.requires_grad for x in tensors]

    def forward(self, *inputs):
        given = iter(inputs)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        calls = tree_unflatten(leaves, self.spec)
        results = tree_leaves([self.operator(first, *args, **keywords) for first, args, keywords in calls])
        return [x for x in results if isinstance(x, torch.Tensor)]


class Skipped(Exception):
    """PyTorch itself cannot run or capture the samples."""


class LeftToPyTorch(Exception):
    """The answers are right, but PyTorch ran what the arguments name."""


def calls_of(operator, dtype: torch.dtype, count: int, trains: bool = False) -> Calls:
    torch.manual_seed(0)
    try:
        samples = list(itertools.islice(operator.sample_inputs("cpu", dtype, trains), _MOST_CANDIDATES))
        calls = Calls(operator, samples[:: -max(len(samples) // count, 1)][:count])
        results = calls(*_copies(calls.inputs))
    except Exception as error:
        raise Skipped(str(error)) from None
    if not results:
        raise Skipped("it gives no tensors")
    return calls


def _copies(tensors):
    return tuple([x.clone() for x in tensors])


def _exported(calls: Calls, target: str):
    """Return the calls as a compiled function, once that is right on their own inputs."""
    expected = calls(*_copies(calls.inputs))
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            program = torch.export.export(calls, _copies(calls.inputs))
    except Exception as error:
        raise Skipped(str(error)) from None

    def run(*inputs):
        return list(map(shared_tensor, model.run_in_order([*map(as_reals, inputs)])))[: len(expected)]

    try:
        model = baton.compile(program, target)
        _assert_as_good(run(*calls.inputs), calls, calls.inputs)
    except baton.UnsupportedError:
        raise
    except Exception:
        try:
            _assert_close(program.module()(*_copies(calls.inputs)), expected)
        except Exception as same:
            raise Skipped(f"the program fails in PyTorch too: {same}") from None
        raise
    return run


def _assert_as_good(actual, calls: Calls, inputs) -> None:
    """A 16-bit result may be eager PyTorch's, or no further than a few roundings from the true one."""
    expected = [*map(as_reals, calls(*_copies(inputs)))]
    if not any(x.dtype in _NARROW for x in (*inputs, *expected)):
        return _assert_close(actual, expected)
    exact = calls(*(x.double() if x.dtype in _NARROW else x.clone() for x in inputs))
    for ours, theirs, true in zip(actual, expected, map(as_reals, exact), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        close = functools.partial(
            torch.isclose, rtol=4 * _NARROW.get(ours.dtype, 1e-4), atol=1e-3, equal_nan=True
        )
        wide = ours.double()
        is_good = close(wide, theirs.double()) | close(wide, true.double())
        is_good |= (wide - true.double()).abs() <= 2 * (theirs.double() - true.double()).abs()
        assert is_good.all(), f"{wide[~is_good][0]} for {true[~is_good][0]}; eager has {theirs[~is_good][0]}"
    return None


def samples(calls: Calls, target: str) -> None:
    _exported(calls, target)


def hard_values(calls: Calls, target: str) -> None:
    """Spoil one element of one input at a time. What eager PyTorch refuses, Baton must refuse too."""
    run = _exported(calls, target)
    has_quirks = _QUIRKS.search(calls.name)
    for position, x in enumerate(calls.inputs):
        is_plain = x.numel() and x.dtype is not torch.bool and not x.is_complex()
        for value in (_HARD_FLOATS if x.is_floating_point() else _HARD_INTEGERS) if is_plain else ():
            inputs = _copies(calls.inputs)
            inputs[position][tuple([n // 2 for n in x.shape])] = value if x.is_signed() else abs(value)
            with _noting(f"with {value} in input {position}"):
                try:
                    calls(*_copies(inputs))
                except Exception as refusal:
                    with contextlib.suppress(baton.InputError):
                        run(*inputs)
                        raise AssertionError(f"eager PyTorch refuses: {refusal}") from None
                else:
                    actual = run(*inputs)
                    if math.isfinite(value) or not has_quirks:
                        _assert_as_good(actual, calls, inputs)


@contextlib.contextmanager
def _noting(circumstance: str):
    try:
        yield
    except (AssertionError, baton.InputError) as error:
        raise AssertionError(f"{circumstance}: {error}") from None


def layouts(calls: Calls, target: str) -> None:
    """Through `torch.compile`, results must lie in memory as eager PyTorch's do, for inputs in two orders."""
    if any(x.layout is not torch.strided for x in calls.inputs):
        raise Skipped("its inputs have no strides")
    for arranged in (torch.Tensor.contiguous, with_axes_reversed_in_memory):
        ours, theirs = ([*map(arranged, _copies(calls.inputs))] for _ in range(2))
        torch.compiler.reset()
        try:
            expected = calls(*theirs)
            _require_predictable(calls, _copies(theirs), expected)
        except Exception as error:
            raise Skipped(str(error)) from None
        with _noting(arranged.__name__):
            actual = torch.compile(calls, backend="baton", options={"target": target})(*ours)
            _assert_close(actual, expected)
            assert_same_memory([*ours, *actual], [*theirs, *expected])


def _require_predictable(calls: Calls, inputs, expected) -> None:
    """A backend is told each result's layout by PyTorch's tracer, which is wrong about a few operators."""

    def backend(module, _):
        predicted.extend(x.meta["example_value"] for x in results_of(module.graph))
        return module

    predicted = []
    torch.compile(calls, backend=backend, fullgraph=True)(*inputs)
    for traced, actual in zip(predicted, expected, strict=True) if len(predicted) == len(expected) else ():
        if traced.shape == actual.shape and layout_of(traced) != layout_of(actual):
            raise Skipped(f"PyTorch's tracer predicts {layout_of(traced)}, not {layout_of(actual)}")


def gradients(calls: Calls, target: str) -> None:
    """Results and gradients must be eager PyTorch's, wherever they are so with the backend `aot_eager`."""

    def copied(*inputs):  # A graph that returns a view of its input would be left to PyTorch.
        return [y.clone() for y in calls(*inputs)]

    def check(**settings) -> None:
        torch.compiler.reset()
        _assert_close(_results_and_gradients(torch.compile(copied, **settings), calls), expected)

    try:
        expected = _results_and_gradients(copied, calls)
    except Exception as error:
        raise Skipped(str(error)) from None
    counters.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", baton.BatonWarning)
        try:
            check(backend="baton", options={"target": target})
        except Exception as error:
            try:
                check(backend="aot_eager")
            except Exception as same:
                raise Skipped(f"aot_eager fails too: {same}") from None
            raise AssertionError(f"{type(error).__name__}: {error}") from error  # Even a refusal is a fault.
    left = {name for x in caught for name in re.findall(r"PyTorch runs (this graph|\S+)", str(x.message))}
    if counters["graph_break"] or counters["unimplemented"] or not counters["aot_autograd"]["ok"]:
        left = left or {"what it does not capture"}
    if left:
        raise LeftToPyTorch(*sorted(left))


def _results_and_gradients(function, calls: Calls):
    pairs = zip(_copies(calls.inputs), calls.is_trained, strict=True)
    inputs = [x.requires_grad_(is_trained) for x, is_trained in pairs]
    results = function(*inputs)
    ends, sources = ([x for x in tensors if x.requires_grad] for tensors in (results, inputs))
    torch.manual_seed(0)
    weights = [torch.randn(y.shape, dtype=y.dtype) for y in ends]
    return results, torch.autograd.grad(ends, sources, weights, materialize_grads=True)


CHECKS = {check.__name__: check for check in (samples, hard_values, layouts, gradients)}


def judge(operator, dtype: torch.dtype, count: int, target: str, check=samples) -> tuple[str, str]:
    try:
        check(calls_of(operator, dtype, count, check is gradients), target)
    except Skipped as reason:
        return "skipped" if check is gradients else "not exported", str(reason)
    except LeftToPyTorch as left:
        return "right, with PyTorch's help", ", ".join(left.args)
    except baton.UnsupportedError as error:
        return "refused", error.message
    except Exception as error:
        return "FAILED", f"{type(error).__name__}: {error}"
    return "passed", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="run only the operators whose names match this"
    )
    parser.add_argument("--target", default="cpu")
    dtypes = ["float32", "float64", "float16", "bfloat16", "complex64", "int64", "int32", "bool"]
    parser.add_argument("--dtype", choices=dtypes, default="float32")
    parser.add_argument("--check", choices=CHECKS, default="samples", help="what to try with each operator")
    parser.add_argument("--samples", type=int, default=3, help="how many to take for each operator")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    dtype, counts = getattr(torch, arguments.dtype), Counter()
    for operator in op_db:
        name = operator.full_name
        is_wanted = re.search(arguments.pattern, name) and not _NO_ONE_ANSWER.search(name)
        is_wanted = is_wanted and (operator.supports_autograd or arguments.check != "gradients")
        if is_wanted and operator.supports_dtype(dtype, "cpu"):
            verdict, detail = judge(
                operator, dtype, arguments.samples, arguments.target, CHECKS[arguments.check]
            )
            counts[verdict] += 1
            if verdict != "passed":
                print(f"{verdict}: {name}: {textwrap.shorten(detail, 300)}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return int("FAILED" in counts)


if __name__ == "__main__":
    sys.exit(main())
