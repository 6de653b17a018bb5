"""Time ONNX files with `MatMulNBits` against ONNX Runtime: `make bench-nbits`.

Both engines update the decoder's cache in place: Baton in a session, and ONNX Runtime in buffers that are
bound as both past and present, as its GenAI library does. A wrong answer or a missed goal fails the run.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from benchmarks import nbits_files
from benchmarks.agreement import TOLERANCE, relative_error
from benchmarks.engines import DEFAULT_THREADS, Baton, Engine, Inputs, OnnxRuntime, Outputs, Run
from benchmarks.nbits_files import BERT_BASE, SMOLLM2_135M, Shape
from benchmarks.timing import compare

GOAL = 1.5
PROMPT, CONTEXT = 128, 512

ROUNDING_ALLOWANCE = 1.25
"""With activations of 8 bits, Baton's error may be so many times ONNX Runtime's, since both are noise."""


@dataclass(frozen=True)
class BatonDecoder(Baton):
    """Each call gives the same tokens again, after a context that is as long as the rest of the mask."""

    shape: Shape = SMOLLM2_135M

    def load(self, path: Path) -> Run:
        import baton

        session = baton.compile(path, threads=self.threads, state=self.shape.state).session()
        is_primed = False

        def run(inputs: Inputs) -> Outputs:
            nonlocal is_primed
            if not is_primed and _past(inputs):
                session.run(_tokens(_past(inputs)))
            is_primed = True
            session.truncate(_past(inputs))
            return [session.run(inputs)["logits"]]

        return run


@dataclass(frozen=True)
class RuntimeDecoder(OnnxRuntime):
    shape: Shape = SMOLLM2_135M

    def load(self, path: Path) -> Run:
        import onnxruntime

        session = self.session(path)
        binding, is_primed = session.io_binding(), False
        binding.bind_output("logits")
        for past, present in self.shape.state.items():
            room = np.zeros((1, self.shape.key_heads, CONTEXT + 1, self.shape.depth), np.float32)
            binding.bind_ortvalue_input(past, cache := onnxruntime.OrtValue.ortvalue_from_numpy(room))
            binding.bind_ortvalue_output(present, cache)

        def feed(inputs: Inputs) -> Outputs:
            for name, x in inputs.items():
                binding.bind_cpu_input(name, x)
            binding.bind_output("logits")  # Its shape may differ from the last call's.
            session.run_with_iobinding(binding)
            return [binding.get_outputs()[0].numpy()]

        def run(inputs: Inputs) -> Outputs:
            nonlocal is_primed
            if not is_primed and _past(inputs):
                feed(_tokens(_past(inputs)))
            is_primed = True
            return feed(inputs)

        return run


def _tokens(count: int, past: int = 0) -> Inputs:
    ids = np.random.default_rng(past).integers(0, 1000, (1, count))
    return {"input_ids": ids, "attention_mask": np.ones((1, past + count), np.int64)}


def _past(inputs: Inputs) -> int:
    return int(inputs["attention_mask"].shape[1] - inputs["input_ids"].shape[1])


@dataclass(frozen=True)
class Case:
    name: str
    level: int
    path: Path
    inputs: Inputs
    ours: Engine
    theirs: Engine


def cases(folder: Path, threads: int, layers: int | None) -> Iterator[Case]:
    """Yield each case, at accuracy_level 0 before 4."""
    small, bert = (replace(x, layers=layers or x.layers) for x in (SMOLLM2_135M, BERT_BASE))
    decoders = BatonDecoder(threads, shape=small), RuntimeDecoder(threads, shape=small)
    for level in (0, 4):
        onnx.save(nbits_files.decoder(small, level), path := folder / f"decoder-{level}.onnx")
        yield Case(f"SmolLM2-135M, a prompt of {PROMPT}", level, path, _tokens(PROMPT), *decoders)
        yield Case(f"SmolLM2-135M, a token after {CONTEXT}", level, path, _tokens(1, CONTEXT), *decoders)
        onnx.save(nbits_files.encoder(bert, level), path := folder / f"encoder-{level}.onnx")
        yield Case(
            f"BERT-base, {PROMPT} tokens", level, path, _tokens(PROMPT), Baton(threads), OnnxRuntime(threads)
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=DEFAULT_THREADS)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--layers", type=int, help="fewer than the models have, for a quick trial")
    settings = parser.parse_args()
    exact: dict[str, Outputs] = {}
    speedups, is_right = [], True
    print("| model | accuracy_level | Baton, ms | ONNX Runtime, ms | speed-up | control | error | limit |")
    print("| --- " * 8 + "|")
    with TemporaryDirectory() as folder:
        for case in cases(Path(folder), settings.threads, settings.layers):
            found = compare(case.ours, [case.theirs], case.path, case.inputs, rounds=settings.rounds, sets=1)
            expected = exact.setdefault(case.name, found.outputs[case.theirs])
            error, their_error = (
                relative_error(found.outputs[x], expected) for x in (case.ours, case.theirs)
            )
            limit = max(TOLERANCE, ROUNDING_ALLOWANCE * their_error)
            speedups.append(found.lead)
            is_right &= error <= limit
            print(
                f"| {case.name} | {case.level} | {found.latency[case.ours] * 1e3:.1f} "
                f"| {found.latency[case.theirs] * 1e3:.1f} | {found.lead:.2f} | {found.control:.2f} "
                f"| {error:.1e} | {limit:.1e} |",
                flush=True,
            )
    print("\nAn error is from ONNX Runtime's outputs at accuracy_level 0, over the largest of them.")
    print(f"The geometric mean of the speed-ups is {geometric_mean(speedups):.2f}, and the goal {GOAL}.")
    return int(not is_right or geometric_mean(speedups) < GOAL)


if __name__ == "__main__":
    sys.exit(main())
