"""One trial of each kind, from a seed. Each raises if Baton is wrong, and gives what it reached."""

import contextlib
import os
import random
import tempfile
import traceback
import warnings
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

import baton
from baton import loops, scalar, tensor
from baton.api.compile import checked_module
from baton.backends.cpu.target import CpuTarget
from baton.base.dtype import float32, int64
from baton.base.steps import CompilerPart, watching
from baton.compiler.kernel import compile_kernel
from baton.compiler.options import Options
from baton.compiler.pipeline import optimize
from baton.debug import guarded
from baton.debug.case import Case
from baton.debug.culprit import Blame
from baton.debug.rounding import Oracle
from baton.debug.segments import Lowered
from baton.debug.trials import SURE
from baton.frontends.onnx import import_model
from baton.frontends.relay.text import parse
from baton.graph.inference import infer_types
from baton.graph.printer import text_of
from fuzz.chains import random_chains
from fuzz.definitions import definition
from fuzz.growth import RepeatedBlock, check_growth
from fuzz.kernels import random_scheduled_kernel
from fuzz.mutations import mutated_bytes, mutated_text
from fuzz.operators import RandomProgram
from fuzz.packed import packed
from fuzz.programs import random_program
from fuzz.scripts import random_script
from fuzz.state import state
from fuzz.targets import runnable_targets
from fuzz.terms import long_sum, outliers
from fuzz.tvm_scopes import GLOBALS, random_scoped_script
from fuzz.tvm_threads import random_threaded_script

_MUTANTS = 30


class Found(Exception):
    def __init__(self, report):
        super().__init__(str(report))
        self.culprit = report.culprit


@dataclass(frozen=True)
class Outcome:
    reached: frozenset[str] = frozenset()
    problem: str | None = None
    culprit: str | None = None


def _check(model, inputs, seed, script):
    rng = random.Random(seed)
    targets, level = runnable_targets(), rng.choice([0, 1, 2, 3, 3, 3, 3, 3])
    target = rng.choice([*targets, "cpu", "cpu"])
    report = baton.check(model, inputs, target=target, opt_level=level, threads=2, seconds=30, script=script)
    if not report.ok:
        raise Found(report)


def operators(seed, script):
    program = RandomProgram(seed)
    _check(program.module, [*program.inputs.values()], seed, script)
    return [f"operator {call.op.name}" for call in program.calls()]


def passes(seed, script=False):
    program = RandomProgram(seed)
    module = checked_module(program.module, None, ())
    case = Case(module, {x.name: value for x, value in program.inputs.items()})
    level = random.Random(seed).choice([0, 2, 3])
    if difference := Oracle(case, None, SURE).difference(_Optimised(case, level).outputs):
        raise AssertionError(f"at level {level}, {difference.text}\n{module}")


class _Optimised(Lowered):
    """Each segment goes through the passes, all but packing, whose operators have no references."""

    def __init__(self, case, level):
        self._options = Options(CpuTarget.host(2), level, disabled=["pack_contractions"])
        super().__init__(case)

    def _segment(self, function):
        return super()._segment(optimize(function, self._options).fused)


def chains(seed, script):
    _check(*random_chains(seed), seed, script)


def control(seed, script):
    _check(*random_program(seed), seed, script)


def compile_cost(seed, script):
    program = RepeatedBlock(seed)
    _check(*program.repeated(2), seed, script)
    check_growth(lambda count: program.repeated(count)[0], str(program))


def onnx_model(seed, script):
    from fuzz.onnx_models import RandomModel

    case = RandomModel(seed)
    oracle = Oracle(Case(import_model(case.model), case.inputs), None, SURE)
    if difference := oracle.difference(case.expected()):
        raise AssertionError(f"by ONNX Runtime, {difference.text}")
    _check(case.model, case.inputs, seed, script)


def schedule(seed, script=False):
    original, scheduled, arguments = random_scheduled_kernel(seed)
    expected, actual = ([array.copy() for array in arguments] for _ in range(2))
    loops.run(original, expected)
    targets = runnable_targets()
    compile_kernel(scheduled, targets[seed // 3 % len(targets)], threads=2)(*actual)
    np.testing.assert_equal(actual, expected, str(scheduled))


def kernel_script(seed, script=False):
    function, source, (x, w, items) = random_script(seed)
    rows, columns = (scalar.Var("rows"), scalar.Var("columns")) if seed % 2 else x.shape
    inputs = [tensor.placeholder([rows, columns], int64, "x"), tensor.placeholder([columns], float32, "w")]
    compiled = compile_kernel(tensor.lower([*inputs, *function(*inputs, items)]), threads=1)
    expected = function(x, w, items)
    actual = [np.full_like(array, 77) for array in expected]
    compiled(x, w, *actual)
    for a, e in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(a, e, err_msg=source)


def _check_tvmscript(text, in_python, arguments, seed):
    """Every other program is printed and parsed again before it is built."""
    from baton import tvm

    function = tvm.script.from_source(text, GLOBALS)
    function = tvm.script.from_source(function.script()) if seed % 2 else function
    actual = [tvm.nd.array(array) for array in arguments]
    tvm.build(function, target="llvm")(*actual)
    in_python(*arguments)
    np.testing.assert_equal([array.numpy() for array in actual], arguments, text)


def tvm_scopes(seed, script=False):
    _check_tvmscript(*random_scoped_script(seed), seed)


def tvm_threads(seed, script=False):
    _check_tvmscript(*random_threaded_script(seed), seed)


def relay_passes(seed, script=False):
    from fuzz.relay_passes import compare_after_each_pass

    return compare_after_each_pass(seed)


def torch_program(seed, script=False):
    from fuzz.torch_programs import compare_with_eager

    return compare_with_eager(seed)


@contextlib.contextmanager
def _refusal_allowed(what):
    try:
        yield
    except Exception as error:
        if isinstance(error, baton.InternalError) or not isinstance(error, baton.BatonError):
            error.add_note(what)
            raise


def damaged_text(seed, script=False):
    rng = random.Random(seed)
    text = text_of(random_program(seed)[0] if seed % 4 == 0 else RandomProgram(seed).module)
    for _ in range(_MUTANTS):
        with _refusal_allowed(mutant := mutated_text(text, rng)):
            infer_types(parse(mutant).module)


def damaged_file(seed, script=False):
    """If it loads at all, it gives the answer that it did."""
    rng, (module, inputs) = random.Random(seed), random_program(seed)
    with tempfile.TemporaryDirectory() as folder:
        (model := baton.compile(module, threads=1)).save(path := Path(folder, "model.baton"))
        for number in range(_MUTANTS):
            (mutant := Path(folder, f"{number}.baton")).write_bytes(mutated_bytes(path.read_bytes(), rng))
            with _refusal_allowed(f"mutant {number}"):
                np.testing.assert_equal(baton.load(mutant, threads=1)(*inputs), model(*inputs))


KINDS = {
    trial.__name__: trial
    for trial in (
        operators,
        passes,
        relay_passes,
        definition,
        chains,
        control,
        compile_cost,
        onnx_model,
        schedule,
        kernel_script,
        tvm_scopes,
        tvm_threads,
        long_sum,
        outliers,
        state,
        packed,
        torch_program,
        damaged_text,
        damaged_file,
    )
}


def run(kind, seed, script=False):
    """`script` is where to write one that reproduces a fault."""
    # The verifier finds races that a run would not, but takes longer than the rest of compiling.
    # A planted fault must not reach the cache, nor a cached kernel hide one.
    verifying = mock.patch.dict(
        os.environ, BATON_VERIFY=str(int(seed % 8 == 0)), BATON_CACHE_DIR=os.devnull, BATON_COMPILE_JOBS="1"
    )
    with verifying, watching() as steps, warnings.catch_warnings(action="ignore"):
        try:
            reached = KINDS[kind](seed, script) or []
        except Found as found:
            return Outcome(problem=str(found), culprit=found.culprit)
        except Exception:
            return Outcome(problem=traceback.format_exc(limit=-6))
    return Outcome(frozenset([*reached, *(f"{step.kind} {step.name}" for step in steps)]))


def glance(kind, seed):
    """The same verdict sooner, in a process that may die: nothing is forked, and no fault is shrunk."""
    with (
        mock.patch.object(guarded, "in_child", lambda job, seconds: job()),
        mock.patch("baton.debug.check.reductions", lambda case, *_: [case]),
        mock.patch("baton.debug.check.blame", lambda *_: Blame(CompilerPart("stage", "not looked for"))),
    ):
        return run(kind, seed)
