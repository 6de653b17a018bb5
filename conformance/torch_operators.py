"""Run samples from PyTorch's own database of operators through `torch.export` and `baton.compile`.

It fails if Baton gives a wrong answer or breaks. An operator that Baton refuses is listed, and is no failure.
"""

import argparse
import contextlib
import functools
import io
import itertools
import logging
import re
import sys
import textwrap
import warnings
from collections import Counter

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import baton
from baton.frontends.torch.complex_values import as_reals
from baton.frontends.torch.tensors import shared_tensor

# Their answers are random, are whatever was in memory, or are the memory beyond the operand.
_NO_ONE_ANSWER = re.compile(
    r"rand|dropout|bernoulli|normal$|normal\.|uniform|exponential|geometric|cauchy|multinomial|rrelu"
    r"|fractional|empty|resize_|partial_views|multi_head_attention"
)
_MOST_CANDIDATES = 200
_assert_close = functools.partial(torch.testing.assert_close, rtol=1e-4, atol=1e-4, equal_nan=True)


class Calls(torch.nn.Module):
    """Several calls of one operator, as one program whose inputs are all their tensors."""

    def __init__(self, operator, samples) -> None:
        super().__init__()
        self.operator = operator
        self.leaves, self.spec = tree_flatten([(x.input, x.args, x.kwargs) for x in samples])
        self.inputs = tuple([x.detach().clone() for x in self.leaves if isinstance(x, torch.Tensor)])

    def forward(self, *inputs):
        given = iter(inputs)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        calls = tree_unflatten(leaves, self.spec)
        results = tree_leaves([self.operator(first, *args, **keywords) for first, args, keywords in calls])
        return [x for x in results if isinstance(x, torch.Tensor)]


def judge(operator, dtype: torch.dtype, count: int, target: str) -> tuple[str, str]:
    torch.manual_seed(0)
    try:
        samples = list(itertools.islice(operator.sample_inputs("cpu", dtype), _MOST_CANDIDATES))
        calls = Calls(operator.op, samples[:: -max(len(samples) // count, 1)][:count])
        expected = calls(*(x.clone() for x in calls.inputs))
        with contextlib.redirect_stderr(io.StringIO()):
            program = torch.export.export(calls, tuple([x.clone() for x in calls.inputs]))
    except Exception as error:
        return "not exported", str(error)
    if not expected:
        return "not exported", "it gives no tensors"
    try:
        actual = baton.compile(program, target).run_in_order([*map(as_reals, calls.inputs)])[: len(expected)]
        _assert_close(list(map(shared_tensor, actual)), [*map(as_reals, expected)])
    except baton.UnsupportedError as error:
        return "refused", error.message
    except Exception as error:
        try:
            _assert_close(program.module()(*calls.inputs), expected)
        except Exception as same:
            return "not exported", f"the program fails in PyTorch too: {same}"
        return "FAILED", f"{type(error).__name__}: {error}"
    return "passed", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="run only the operators whose names match this"
    )
    parser.add_argument("--target", default="cpu")
    parser.add_argument(
        "--dtype", choices=["float32", "float64", "complex64", "int64", "int32", "bool"], default="float32"
    )
    parser.add_argument("--samples", type=int, default=3, help="how many to take for each operator")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    dtype, counts = getattr(torch, arguments.dtype), Counter()
    for operator in op_db:
        name = operator.full_name
        is_wanted = re.search(arguments.pattern, name) and not _NO_ONE_ANSWER.search(name)
        if is_wanted and operator.supports_dtype(dtype, "cpu"):
            verdict, detail = judge(operator, dtype, arguments.samples, arguments.target)
            counts[verdict] += 1
            if verdict != "passed":
                print(f"{verdict}: {name}: {textwrap.shorten(detail, 300)}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return int("FAILED" in counts)


if __name__ == "__main__":
    sys.exit(main())
