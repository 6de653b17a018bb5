"""Twenty faults that can be planted in a running Baton."""

import contextlib
import inspect
import linecache
import os
import pkgutil
from dataclasses import dataclass
from types import CodeType
from unittest import mock

from baton.base.rewrite import Rule
from fuzz import trials


@dataclass(frozen=True)
class Plant:
    culprits: str
    """What `check` should say. Code that templates share has several right answers, between bars."""
    place: str
    old: str
    new: str

    @contextlib.contextmanager
    def planted(self):
        """The function's own code is swapped, so that it does not matter who has imported it."""
        found = pkgutil.resolve_name(f"baton.{self.place}")
        function = found.apply if isinstance(found, Rule) else found
        original, source = function.__code__, inspect.getsource(function)
        if self.old not in source:
            raise LookupError(f"{self.place} no longer has {self.old!r}: bring this plant up to date")
        whole = "".join(linecache.getlines(original.co_filename))
        changed = whole.replace(source, source.replace(self.old, self.new))
        function.__code__ = _code_of(compile(changed, original.co_filename, "exec"), original.co_qualname)
        try:
            # The cache's keys hash Baton's files, which do not have the fault.
            with mock.patch.dict(os.environ, BATON_CACHE_DIR=os.devnull):
                yield
        finally:
            function.__code__ = original


def _code_of(code, name):
    for part in name.split("."):
        code = next(x for x in code.co_consts if isinstance(x, CodeType) and x.co_name == part)
    return code


_TEMPLATES, _CODEGEN = "backends.cpu.templates", "backends.cpu.codegen"
_LOOPS = "generic|attention"

PLANTS = {
    "a shift has the wrong sign": Plant(
        "fold_scales", "passes.fold_scales:_extended", "else -vector", "else vector"
    ),
    "every operator commutes": Plant(
        "eliminate_common_subexpressions",
        "passes.common_subexpressions:_key",
        "op, args, attrs\n",
        "op, frozenset(args), attrs\n",
    ),
    "folding swaps operands": Plant(
        "fold_constants",
        "passes.fold_constants:fold",
        "_value_of, n.args",
        "_value_of, n.args[:: -1 if n.op.short_name == 'subtract' else 1]",
    ),
    "merged biases are out of order": Plant(
        "merge_projections",
        "passes.merge_projections:_merged",
        "n.args[1] for n in calls",
        "n.args[1] for n in calls[::-1]",
    ),
    "a hoisted reshape loses the bias": Plant(
        "hoist_reshapes", "passes.hoist_reshapes:hoist_reshapes", "reversed(steps)", "()"
    ),
    "packing pads the wrong side": Plant(
        "pack_contractions",
        "backends.cpu.packing:_conv",
        "*window.padding,",
        "*[x[::-1] for x in window.padding],",
    ),
    "transposes compose backwards": Plant(
        "merge_transposes",
        "passes.simplify:merge_transposes",
        'x.attrs["axes"][axis] for axis in call.attrs["axes"]',
        'call.attrs["axes"][axis] for axis in x.attrs["axes"]',
    ),
    "any padding is absorbed": Plant(
        "absorb_padding",
        "passes.simplify:absorb_padding",
        "if not is_filled_with",
        "if False and is_filled_with",
    ),
    "a reversal is dropped": Plant(
        "drop_whole_slice", "passes.simplify:drop_whole_slice", "<= {1}", "<= {1, -1}"
    ),
    "a slice of blocks starts at 0": Plant(
        "slice_blocks", "passes.propagate_layout:slice_blocks", "starts[1] // block", "0"
    ),
    "a quotient is off by one": Plant(
        "know_the_quotient", "scalar.simplify:know_the_quotient", "rest < divisor", "rest <= divisor"
    ),
    "maximum drops NaN": Plant(
        "pass_nan_on", "backends.legalize:pass_nan_on", "select(wins, b, a)", "select(wins | a.ne(a), b, a)"
    ),
    "an exact quotient is floored": Plant(
        "floor_by_truncating", "backends.legalize:floor_by_truncating", "remainder.ne(0) & ", ""
    ),
    "a last row has no tile": Plant(
        "matmul|conv|winograd", f"{_TEMPLATES}.tiles:band_of_tiles", "left_over > 0", "left_over > 1"
    ),
    "a reduction skips its last element": Plant(
        _LOOPS, f"{_TEMPLATES}.vectors:VectorBuilder._fold_by_vectors", "i < length,", "i < length - 1,"
    ),
    "a depthwise band ignores padding": Plant(
        "depthwise", f"{_TEMPLATES}.depthwise:_Writer.write", " - window.padding[0][0]", ""
    ),
    "attention repeats a query": Plant(
        "attention", f"{_TEMPLATES}.attention:_Writer.write_tiles", "self.rows - 1)", "self.rows - 2)"
    ),
    "integers widen without their sign": Plant(
        "code generation", f"{_CODEGEN}.arithmetic:_cast", "'sext'", "'zext'"
    ),
    "a last vector has no mask": Plant(
        "code generation", f"{_CODEGEN}.prepare:_unmask_full_vectors", "(0, loop.extent - 1)", "(0,)"
    ),
    "a slot is reused too soon": Plant(
        "assembly", "compiler.memory:plan_memory", "enumerate(steps) for", "reversed([*enumerate(steps)]) for"
    ),
}


def run(name, seed):
    with PLANTS[name].planted():
        return trials.run("operators", seed)
